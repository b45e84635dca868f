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


ARCHES = (
    Arch("x86", ("x86_64", "x86-64", "amd64"), "CONFIG_X86_64", "x86_64", "bzImage", 2047),
    Arch("arm64", ("aarch64",), "CONFIG_ARM64", "aarch64", "Image", 2047),
    Arch("riscv", ("riscv64",), "CONFIG_RISCV", "riscv64", "Image", 511),
)


def arch_named(name: str) -> Arch:
    for arch in ARCHES:
        if name == arch.kbuild or name in arch.aliases:
            return arch
    raise InputError(f"unknown architecture {name!r}", "use x86_64, arm64 or riscv64")


def this_arch() -> Arch:
    return arch_named(platform.machine())
