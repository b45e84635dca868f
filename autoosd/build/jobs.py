"""The questions that a builder on another machine is asked, and how it answers them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from autoosd.build.builder import Modules
from autoosd.build.excerpts import MOST_QUERIES, QUERY
from autoosd.build.flags import PGO, Flags
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Menu
from autoosd.build.sanitize import sanitize
from autoosd.errors import InputError
from autoosd.schema import Model

if TYPE_CHECKING:
    from autoosd.build.native import NativeBuilder

MODULE_NAME = re.compile(r"[\w-]+", re.ASCII)
DRIVER_NAME = re.compile(r"[\w ,./:+-]{1,100}", re.ASCII)
MOST_NAMES = 4000
JobKind = Literal["resolve", "cut", "tree", "symbols", "excerpts", "build"]


class Question(Model):
    """A request to a builder about one config. `target` names the source and the architecture."""

    kind: JobKind
    target: str = Field(max_length=100)
    config: str
    names: list[str] = []
    all_modules: bool = True  # for a build; if false, only `names` and what they need

    @property
    def modules(self) -> Modules:
        """The modules that a build is to make."""
        return None if self.all_modules else self.names

    def checked_config(self) -> Config:
        """Return its config, made safe to give to Kbuild. Raises InputError for bad names."""
        pattern = {"symbols": DRIVER_NAME, "excerpts": QUERY}.get(self.kind, MODULE_NAME)
        most = MOST_QUERIES if self.kind == "excerpts" else MOST_NAMES
        if len(self.names) > most:
            raise InputError("there are too many names", f"send at most {most}")
        if not all(map(pattern.fullmatch, self.names)):
            raise InputError("a name is malformed", "send names as lsmod prints them")
        config = sanitize(configs.parse(self.config, "the request"))
        Flags.of(config)  # which refuses an unknown option
        return config


class Job(Model):
    """A question's progress and answer. `failed` blames the config, and `error` the builder."""

    key: str
    state: Literal["queued", "working", "done", "failed", "error"]
    objects: int = 0
    answer: str = ""  # or the cause; for a hub's build, its bundle's SHA-256
    signature: str = ""

    def remedy(self) -> str:
        """Return what to do about it if it has failed."""
        return "see the builder's log"


def answer(builder: "NativeBuilder", question: Question) -> str:
    """Answer any question but a build, with a config or with JSON."""
    config = question.checked_config()
    if question.kind == "tree":
        return builder.tree(config).dump_json()
    if question.kind == "symbols":
        return json.dumps(builder.symbols(config, question.names))
    if question.kind == "excerpts":
        return json.dumps(builder.excerpts(config, question.names))
    if question.kind == "cut":
        return configs.render(builder.cut(config, question.names))
    return configs.render(builder.resolve(config))


class RemoteResolver(ABC):
    """A Resolver that has each of its questions answered elsewhere."""

    target: str

    @property
    def takes_profiles(self) -> bool:
        """Whether a training profile can reach the builder."""
        return False

    @abstractmethod
    def answer(self, question: Question) -> str:
        """Return what a builder has answered."""

    def question(self, kind: JobKind, config: Config, names: Modules = None) -> Question:
        """Return the question about a config. Only a build may want all modules."""
        return Question(
            kind=kind,
            target=self.target,
            config=configs.render(config),
            names=sorted(names or ()),
            all_modules=kind != "build" or names is None,
        )

    def resolve(self, config: Config) -> Config:
        config = {k: v for k, v in config.items() if k != PGO or self.takes_profiles}
        return configs.parse(self.answer(self.question("resolve", config)), "a builder's answer")

    def tree(self, config: Config) -> Menu:
        return Menu.load_json(self.answer(self.question("tree", config)))

    def symbols(self, config: Config, names: Collection[str]) -> dict[str, list[str]]:
        plain = [name for name in names if DRIVER_NAME.fullmatch(name)]
        return dict(json.loads(self.answer(self.question("symbols", config, plain))))

    def excerpts(self, config: Config, queries: Collection[str]) -> dict[str, str]:
        return dict(json.loads(self.answer(self.question("excerpts", config, queries))))
