"""Architectures, as rows of data."""

import platform
from dataclasses import dataclass

from autoosd.errors import InputError


@dataclass(frozen=True)
class Arch:
    kbuild: str  # the value of ARCH, and the folder under arch/
    aliases: tuple[str, ...]
    symbol: str  # set in every config for this architecture
    triplet: str
    image: str  # what kexec loads
    cmdline_limit: int
    # kexec_file_load has x86 hash all the memory that the kernel will unpack into, twice. That
    # guards a crash kernel through weeks of waiting, and only kexec_load can be told to skip it.
    prefers_kexec_file: bool


ARCHES = (
    Arch("x86", ("x86_64", "x86-64", "amd64"), "CONFIG_X86_64", "x86_64", "bzImage", 2047, False),
    Arch("arm64", ("aarch64",), "CONFIG_ARM64", "aarch64", "Image", 2047, True),
    Arch("riscv", ("riscv64",), "CONFIG_RISCV", "riscv64", "Image", 511, True),
)


def arch_named(name: str) -> Arch:
    for arch in ARCHES:
        if name == arch.kbuild or name in arch.aliases:
            return arch
    raise InputError(f"unknown architecture {name!r}", "use x86_64, arm64 or riscv64")


def this_arch() -> Arch:
    return arch_named(platform.machine())
