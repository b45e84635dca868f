"""Small files with the headers of real kernel images."""

import struct


def bzimage(release):
    header = b"MZ".ljust(0x202, b"\0") + b"HdrS" + bytes(8) + struct.pack("<H", 0x100)
    return header.ljust(0x300, b"\0") + f"{release} (builder) #1 SMP\0".encode()


def arm64_image(release):
    return b"MZ".ljust(56, b"\0") + b"ARM\x64" + f"\0Linux version {release} (builder)".encode()


def unified(*sections):
    """A PE file with these names and contents, each padded to 512 bytes on the disk."""
    head = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", 0x40) + b"PE\0\0"
    head += struct.pack("<HHIIIHH", 0xAA64, len(sections), 0, 0, 0, 112, 0) + bytes(112)
    start, body = len(head) + 40 * len(sections), b""
    for name, data in sections:
        padded = data + bytes(-len(data) % 512)
        head += struct.pack(
            "<8sIIII16x", name.encode(), len(data), 0, len(padded), start + len(body)
        )
        body += padded
    return head + body
