"""What every builder offers, whether it is this machine or another."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Resolver
from autoosd.schema import Model

Progress = Callable[[int], None]  # receives the number of objects compiled so far
Modules = Collection[str] | None  # by name or alias; None stands for all that a config has


class Toolchain(Model):
    """The kernel source, architecture and compiler that a builder uses."""

    version: str  # of the kernel source
    arch: str
    compiler: str
    source: str = ""  # a digest of the source's contents, or empty if it is not known


@dataclass(frozen=True)
class BuildSpec:
    """All that a kernel's code depends on. The config has the compiler's flags and profile too."""

    toolchain: Toolchain
    config: Config

    @property
    def key(self) -> str:
        """The name of its cached builds, and of its installed kernel."""
        text = f"{self.toolchain.dump_json()}\n{configs.digest(self.config)}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]


class Builder(Resolver, Protocol):
    """Resolves configs and builds kernels, on this machine or on another."""

    def toolchain(self) -> Toolchain:
        """Return what its kernels are built from and with."""

    def submit(self, config: Config, modules: Modules = None) -> None:
        """Start on a build ahead of time, if that cannot disturb a measurement."""

    def build(self, config: Config, progress: Progress, modules: Modules = None) -> Path:
        """Return a bundle of the image, these modules, and the modules that they need.

        One config gives one image, whichever modules are asked for, so more can be added later.
        Raises KernelError if that config does not compile.
        """
