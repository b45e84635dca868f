"""The compiler's options that may be tuned. Nothing outside these tables reaches a command line."""

import re
from dataclasses import dataclass

from autoosd.build.kconfig.config import Config, number
from autoosd.build.kconfig.tree import Resolver
from autoosd.change import COMPILER_PREFIX
from autoosd.errors import InputError

MARCH, LTO, PGO = (f"{COMPILER_PREFIX}{name}" for name in ("march", "lto", "pgo"))
THIN = "thin"
# A config asks for a profile with UNTRAINED. It is built once that is replaced by a profile's
# digest, or by TRAINING for the kernel that takes the profile.
UNTRAINED, TRAINING = "y", "training"
DIGEST = re.compile(r"[0-9a-f]{16}")
_FIRST_GCC_FOR_PGO = 110000  # which has -fprofile-prefix-path
_THIN_LTO = {"CONFIG_LTO_NONE": "n", "CONFIG_LTO_CLANG_THIN": "y"}
_GCOV = ("DEBUG_FS", "DEBUG_FS_ALLOW_ALL", "GCOV_KERNEL", "GCOV_PROFILE_ALL")
# arch/riscv/mm/init.c turns the MMU on with only its own code mapped, so a counter there faults.
_UNCOUNTED_OBJECTS = {"riscv": ("init.o",)}


@dataclass(frozen=True)
class InstructionSet:
    """A value of `compiler:march`."""

    arch: str  # as Kbuild names it
    kcflags: str
    probe: str  # flags that a compiler accepts only if it has these instructions


def _x86(level: str) -> InstructionSet:
    # Kbuild's -mno-sse and -mno-avx still hold, so this adds only integer instructions.
    return InstructionSet("x86", f"-march={level}", f"-march={level}")


def _riscv(extensions: str) -> InstructionSet:
    # Kbuild's own string depends on the config and on the version of Linux.
    kbuilds = "$(lastword $(filter -march=%,$(KBUILD_CFLAGS)))"
    return InstructionSet("riscv", f"{kbuilds}_{extensions}", f"-march=rv64gc_{extensions}")


# For each architecture, the largest comes first. arm64's additions are of no use to a compiler of
# kernel code, and Linux patches in the few that it can use.
INSTRUCTION_SETS = {
    **{level: _x86(level) for level in ("x86-64-v3", "x86-64-v2")},
    **{extensions: _riscv(extensions) for extensions in ("zba_zbb_zbs", "zba_zbb")},
}
VALUES = {MARCH: tuple(INSTRUCTION_SETS), LTO: (THIN,), PGO: (UNTRAINED,)}


@dataclass(frozen=True)
class Flags:
    """The compiler's options in one config. Each is None if it is left alone."""

    march: str | None = None
    lto: str | None = None
    pgo: str | None = None

    @classmethod
    def of(cls, config: Config) -> "Flags":
        """Return a config's options. Raises InputError for one that is not in the tables."""
        given = {k: v for k, v in config.items() if k.startswith(COMPILER_PREFIX) and v != "n"}
        for knob, value in given.items():
            is_trained = knob == PGO and (value == TRAINING or DIGEST.fullmatch(value))
            if not (is_trained or value in VALUES.get(knob, ())):
                raise InputError(
                    f"{knob}={value} is not one of the compiler's options",
                    "run the same version of autoosd on the board and the builder",
                )
        return cls(given.get(MARCH), given.get(LTO), given.get(PGO))

    @property
    def lines(self) -> Config:
        """The options as a part of a config."""
        options = {MARCH: self.march, LTO: self.lto, PGO: self.pgo}
        return {knob: value for knob, value in options.items() if value}

    @property
    def symbols(self) -> Config:
        """The Kconfig symbols that the options need."""
        gcov = {f"CONFIG_{name}": "y" for name in _GCOV if self.pgo == TRAINING}
        return (_THIN_LTO if self.lto else {}) | gcov

    @property
    def kcflags(self) -> str:
        """What is added to the flags of every object."""
        return INSTRUCTION_SETS[self.march].kcflags if self.march else ""

    def make_arguments(self, arch: str) -> list[str]:
        """Return the make variables that turn gcov off for objects in which it would fault."""
        uncounted = _UNCOUNTED_OBJECTS.get(arch, ()) if self.pgo == TRAINING else ()
        return [f"GCOV_PROFILE_{name}=n" for name in uncounted]

    @property
    def profile(self) -> str | None:
        """The digest of the training profile that guides the build."""
        return self.pgo if self.pgo not in (UNTRAINED, TRAINING) else None


def has_thin_lto(resolved: Config) -> bool:
    """Whether Kconfig has let ThinLTO stand."""
    return _THIN_LTO.items() <= resolved.items()


def can_be_trained(resolved: Config) -> bool:
    """Whether a kernel of this config and its compiler can take a profile, and use it."""
    is_recent_gcc = number(resolved.get("CONFIG_GCC_VERSION")) >= _FIRST_GCC_FOR_PGO
    return is_recent_gcc and resolved.get("CONFIG_ARCH_HAS_GCOV_PROFILE_ALL") == "y"


def is_untrained(config: Config) -> bool:
    """Whether a config asks for a profile that has yet to be taken."""
    return config.get(PGO) == UNTRAINED


def for_training(config: Config, resolver: Resolver) -> Config:
    """Return the config of the kernel that takes the profile for `config`."""
    return resolver.resolve(config | {PGO: TRAINING})
