"""Converts a kernel as a bootloader takes it into one that kexec takes."""

import re
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autoosd.errors import AutoosdError, KernelError
from autoosd.host import files, process
from autoosd.host.arch import Arch
from autoosd.kexec import uki

SIZE_LIMIT = 512 << 20
_HINT = "name the kernel's plain Image in stock.image"
_GZIP, _UIMAGE, _FIT = b"\x1f\x8b", b"\x27\x05\x19\x56", b"\xd0\x0d\xfe\xed"
_PACKERS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zX": "xz",
    b"\x5d\0\0": "xz",  # its older format, lzma
    b"\x02\x21\x4c\x18": "lz4",
    b"\x89LZO": "lzop",
}
_MOST_LAYERS = 6
_PAGE = 4096
_EM_RISCV = 243
_RISCV_ALIGNMENT = 2 << 20


def unwrap(data: bytes) -> bytes:
    """Strip a kernel of a UKI's stub, U-Boot's header, the EFI decompressor and compression."""
    for _ in range(_MOST_LAYERS):
        inner = _without_outer_layer(data)
        if inner is None:
            return data
        data = inner
    raise KernelError(f"the kernel is wrapped {_MOST_LAYERS} times or more", _HINT)


def _without_outer_layer(data: bytes) -> bytes | None:
    if data.startswith(_FIT):
        raise KernelError("the kernel is a FIT image, which kexec cannot load", _HINT)
    if data.startswith(_UIMAGE):
        return data[64 : 64 + int.from_bytes(data[12:16], "big")]
    if data[4:8] == b"zimg" and len(data) >= 16:
        start, size = struct.unpack_from("<II", data, 8)
        return data[start : start + size]
    if sections := uki.sections(data, len(data)):
        return data[sections[".linux"].start : sections[".linux"].stop]
    if data.startswith(_GZIP):
        return _gunzip(data)
    programs = (program for magic, program in _PACKERS.items() if data.startswith(magic))
    return _unpack(program, data) if (program := next(programs, None)) else None


def _read(image: Path) -> bytes:
    """Return the file, or only the kernel of a UKI, whose initramfs may be far larger."""
    place = uki.sections_of(image).get(".linux", range(image.stat().st_size))
    if len(place) > SIZE_LIMIT:
        raise KernelError(f"the kernel is larger than {SIZE_LIMIT >> 20} MiB", _HINT)
    return b"".join(uki.read(image, place))


def is_release(image: Path, release: str) -> bool:
    """Whether the file holds that release of Linux. False if it cannot be read or unwrapped."""
    try:
        plain = unwrap(_read(image))
    except (OSError, KernelError):
        return False
    if plain[0x202:0x206] == b"HdrS":  # a bzImage's banner is compressed, and its header has a copy
        start = 0x200 + int.from_bytes(plain[0x20E:0x210], "little")
        return plain.startswith(f"{release} ".encode(), start)
    return f"Linux version {release} ".encode() in plain


def uncompressed(image: Path) -> bytes:
    """Return all of a kernel's code and data. Of a bzImage, that includes its decompressor."""
    plain = unwrap(_read(image))
    if plain[0x202:0x206] != b"HdrS":
        return plain
    offset, length = struct.unpack_from("<II", plain, 0x248)
    start = (plain[0x1F1] + 1) * 512 + offset
    # Kbuild appends the unpacked size to the payload. In gzip, that is a field of the format.
    payload = plain[start : start + length - 4]
    if (inner := _without_outer_layer(payload)) is None:
        raise KernelError("the kernel's compression is not known", _HINT)
    return plain[:start] + plain[start + length :] + inner


def _gunzip(data: bytes) -> bytes:
    try:
        # zboot leaves gzip's last field out of the payload, so the stream need not end.
        plain = zlib.decompressobj(wbits=31).decompress(data, SIZE_LIMIT)
    except zlib.error as error:
        raise KernelError(f"the kernel cannot be unpacked: {error}", _HINT) from None
    if len(plain) == SIZE_LIMIT:
        raise KernelError(f"the kernel is larger than {SIZE_LIMIT >> 20} MiB", _HINT)
    return plain


def _unpack(program: str, data: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="autoosd-") as scratch:
        packed, plain = Path(scratch, "packed"), Path(scratch, "plain")
        packed.write_bytes(data)
        bounded = ["prlimit", f"--fsize={SIZE_LIMIT}", "sh", "-c", '"$1" -dc <"$2" >"$3"', "sh"]
        try:
            process.run([*bounded, program, packed, plain])
        except AutoosdError as error:
            cause = f"the kernel cannot be unpacked: {error.cause}"
            raise KernelError(cause, f"install {program}, or {_HINT}") from None
        return plain.read_bytes()


def running_kernels_address(iomem: Path = Path("/proc/iomem")) -> int:
    """Return the running kernel's physical address, which is clear of the firmware, or 0."""
    found = re.search(r"^ *([0-9a-f]+)-\w+ : Kernel ", files.read_attribute(iomem) or "", re.M)
    return int(found[1], 16) // _RISCV_ALIGNMENT * _RISCV_ALIGNMENT if found else 0


def as_riscv_elf(image: bytes, lowest: int) -> bytes:
    """Wrap a RISC-V Image as an ELF file of one segment, which is entered at its start.

    It is padded, as kexec makes room by the file's size. kexec puts it at `lowest` or above. From
    0, as a vmlinux asks, it would land on OpenSBI where that does not mark its memory `no-map`, and
    the copy would fault for ever.
    """
    size = max(int.from_bytes(image[16:24], "little"), len(image))
    if size > SIZE_LIMIT:
        raise KernelError("the kernel's header is damaged", _HINT)
    size += -size % _PAGE
    identity = b"\x7fELF\x02\x01\x01".ljust(16, b"\0")  # 64 bits, little-endian, version 1
    header = struct.pack("<HHIQQQIHHHHHH", 2, _EM_RISCV, 1, lowest, 64, 0, 0, 64, 56, 1, 64, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 1, 7, _PAGE, lowest, lowest, size, size, _PAGE)
    return (identity + header + segment).ljust(_PAGE, b"\0") + image.ljust(size, b"\0")


@contextmanager
def loadable(image: Path, arch: Arch) -> Iterator[list[Path]]:
    """Yield the forms of an image that this architecture's kexec may take, the likeliest first."""
    is_uki = bool(uki.sections_of(image))
    if arch.unpacks_itself and not is_uki:
        yield [image]
        return
    data = _read(image)
    plain = unwrap(data)
    if not (plain.startswith(arch.image_magic, arch.magic_offset) or plain.startswith(b"\x7fELF")):
        raise KernelError(f"{image} is no kernel for {arch.triplet}", _HINT)
    with tempfile.TemporaryDirectory(prefix="autoosd-") as scratch:
        forms = [image]
        if is_uki or plain is not data:
            forms = [Path(scratch, arch.image)]
            forms[0].write_bytes(plain)
        if arch.needs_elf and not plain.startswith(b"\x7fELF"):
            # Second, since only the Image has a signature.
            forms.append(Path(scratch, "vmlinux"))
            forms[1].write_bytes(as_riscv_elf(plain, running_kernels_address()))
        yield forms
