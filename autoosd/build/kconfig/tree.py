"""The Kconfig tree as plain data, so that a builder can send it to a board."""

from collections.abc import Collection, Iterator
from typing import Protocol

from autoosd.build.kconfig.config import Config
from autoosd.schema import Model, resolve_self_reference


class Option(Model):
    """A symbol that has a prompt, with its present value and the others worth trying."""

    knob: str
    prompt: str
    value: str
    alternatives: list[str]
    help: str = ""
    choice: str = ""  # the prompt of the choice that this option is a member of
    tristate: bool = False
    needs: list[str] = []  # the symbols that it depends on, and that are on
    span: tuple[int, int] | None = None  # the declared range of an int or a hex
    folder: str = ""  # of its Kconfig file
    guards: bool = False  # the tree speaks of it as a matter of security


class Menu(Model):
    """A Kconfig menu with its visible options and submenus. The top one is the whole tree."""

    title: str
    options: list[Option] = []
    menus: list["Menu"] = []
    hardening: Config = {}  # in the top menu: what the tree's hardening.config files ask for
    parameters: dict[str, str] = {}  # there too: the documented boot parameters, with their help

    def walk(self) -> Iterator[Option]:
        """Yield the options of this menu, and then those of every menu below it."""
        yield from self.options
        for menu in self.menus:
            yield from menu.walk()


resolve_self_reference(Menu)


class Resolver(Protocol):
    """Answers questions about a config that need the kernel's source and toolchain."""

    def resolve(self, config: Config) -> Config:
        """Return what the kernel's own `olddefconfig` makes of `config`."""

    def tree(self, config: Config) -> Menu:
        """Return the menus and options that are visible under `config`."""

    def symbols(self, config: Config, names: Collection[str]) -> dict[str, list[str]]:
        """Return the symbols in `config` that build each module, driver or file system."""

    def excerpts(self, config: Config, queries: Collection[str]) -> dict[str, str]:
        """Return the text of the source for each query. build/excerpts.py has their forms."""
