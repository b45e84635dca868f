"""The choice of compiler: the one that is named, else the one that built stock, else gcc."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from autoosd.build.kconfig.config import Config
from autoosd.errors import InputError
from autoosd.host import process
from autoosd.host.arch import Arch, this_arch

# Kbuild pastes it into shell lines.
_PROGRAM = re.compile(r"[\w/][\w./+-]*", re.ASCII)
_CLANGS = (*(f"clang-{major}" for major in range(40, 12, -1)), "clang")
_HINT = 'set build.compiler to an installed program such as "gcc-12", or unset it'


@dataclass(frozen=True)
class Compiler:
    """An installed GCC or Clang, and the binutils that go with it."""

    program: str
    prefix: str = ""  # of the binutils for another architecture

    def version(self) -> str:
        """Return the line that Kbuild records in CONFIG_CC_VERSION_TEXT."""
        return process.run([self.program, "--version"], hint=_HINT).partition("\n")[0]

    @property
    def llvm_suffix(self) -> str | None:
        """The version suffix of LLVM's tools, or None unless this is Clang with its ld.lld."""
        match = re.fullmatch(r"clang(-\d+)?", Path(self.program).name)
        suffix = match and (match[1] or "")
        return suffix if match and process.which(f"ld.lld{suffix}") else None

    @property
    def host_program(self) -> str:
        """The compiler of the build's own tools. GCC plugins load only into the one they match."""
        return "gcc" if self.prefix and "clang" not in Path(self.program).name else self.program

    def binutil(self, name: str) -> str:
        """Return this compiler's program for a tool such as `ld` or `nm`."""
        if self.llvm_suffix is None:
            return self.prefix + name
        return ("ld.lld" if name == "ld" else f"llvm-{name}") + self.llvm_suffix

    def probed_files(self) -> str:
        """Describe the other tools that Kconfig looks for, so that installing one is noticed."""
        programs = (self.program, self.binutil("ld"), "pahole", "rustc", "bindgen")
        paths = [Path(path) for path in map(process.which, programs) if path]
        paths += Path("/usr/lib").glob("gcc*/*/*/plugin/include/plugin-version.h")
        return " ".join(f"{path}@{path.stat().st_mtime:.0f}" for path in sorted(paths))

    def accepts(self, flag: str, arch: Arch) -> bool:
        """Whether it can compile for this architecture with the flag."""
        target = [f"--target={arch.triplet}-linux-gnu"] if self.llvm_suffix is not None else []
        try:
            process.run([self.program, *target, flag, "-c", "-xc", os.devnull, "-o", os.devnull])
        except process.ProgramError:
            return False
        return True

    def for_lto(self) -> "Compiler | None":
        """Return itself if it is Clang with LLVM's linker, or else the newest such."""
        others = (Compiler(name, self.prefix) for name in _CLANGS)
        usable = (c for c in (self, *others) if process.which(c.program))
        return next((c for c in usable if c.llvm_suffix is not None), None)

    def make_arguments(self) -> list[str]:
        """Return the variables that make Kbuild use this compiler, through ccache if installed."""
        arguments = [f"CC={'ccache ' if process.which('ccache') else ''}{self.program}"]
        if self.host_program != "gcc":
            arguments.append(f"HOSTCC={self.host_program}")
        if self.llvm_suffix is not None:  # LTO and CFI need LLVM's linker
            arguments.append(f"LLVM={self.llvm_suffix or 1}")
        return arguments


def identity(version_text: str) -> str:
    """Return a version line without the name that GCC was called by, which it begins with."""
    return version_text if "clang version" in version_text else version_text.partition(" ")[2]


def of_stock(stock: Config) -> str:
    """Return the version line of the compiler that built stock, or "" if its config has none."""
    return stock.get("CONFIG_CC_VERSION_TEXT", "").strip('"')


def _family_and_major(version_text: str) -> tuple[str, str] | None:
    if match := re.search(r"clang version (\d+)\.", version_text):
        return "clang", match[1]
    match = re.search(r"\) (\d+)\.\d+\.\d+", version_text)
    return ("gcc", match[1]) if match else None


def choose(arch: Arch, named: str | None, stock: Config) -> Compiler:
    """Return the compiler that is named, else the closest to stock's, else gcc."""
    cross = f"{arch.triplet}-linux-gnu-"
    # Any gcc can resolve another architecture's config, though it misjudges a few symbols.
    prefix = cross if arch != this_arch() and process.which(f"{cross}ld") else ""
    if named:
        program = prefix + named if re.fullmatch(r"gcc(-\d+)?", named) else named
        if not _PROGRAM.fullmatch(program):
            raise InputError(f"build.compiler: {named!r} is not a program's name", _HINT)
        if not process.which(program):
            raise InputError(f"build.compiler: {program} is not installed", _HINT)
        return Compiler(program, prefix)
    original = of_stock(stock)
    if wanted := _family_and_major(original):
        # The config gives only a family and a number. The name in it is never run.
        plain = prefix + "gcc" if wanted[0] == "gcc" else "clang"
        found = [Compiler(p, prefix) for p in (plain, f"{plain}-{wanted[1]}") if process.which(p)]
        versions = {compiler: compiler.version() for compiler in found}
        exact = [c for c in found if identity(versions[c]) == identity(original)]
        if alike := exact or [c for c in found if _family_and_major(versions[c]) == wanted]:
            return alike[0]
    return Compiler(f"{prefix}gcc", prefix) if process.which(f"{prefix}gcc") else Compiler("gcc")
