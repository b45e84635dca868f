"""What every builder offers, whether it is this machine or another."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Protocol

from autoosd.kconfig.config import Config
from autoosd.kconfig.tree import Resolver
from autoosd.schema import Model

Progress = Callable[[int], None]  # receives the number of objects compiled so far


class Toolchain(Model):
    version: str  # of the kernel source
    arch: str
    compiler: str


class Builder(Resolver, Protocol):
    def toolchain(self) -> Toolchain: ...

    def cut(self, config: Config, modules: Collection[str]) -> Config:
        """`config` resolved, without debug information, and with no modules but these."""

    def submit(self, config: Config) -> None:
        """Start on `config` ahead of time, if that cannot disturb a measurement."""

    def build(self, config: Config, progress: Progress) -> Path:
        """The bundle for `config`. Raises KernelError if that config does not compile."""
