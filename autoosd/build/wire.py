"""What a board and a builder say to each other. docs/builder.md lists the routes."""

import re
from typing import Literal

from autoosd.schema import Model

CREDENTIAL = "builder-token"
TOKEN_VARIABLE = "AUTOOSD_BUILDER_TOKEN"
DIGEST_HEADER = "X-Autoosd-Sha256"
MODULE_NAME = re.compile(r"[\w-]+", re.ASCII)
DRIVER_NAME = re.compile(r"[\w ,./:+-]{1,100}", re.ASCII)
MOST_NAMES = 4000


class Question(Model):
    config: str
    modules: list[str] = []  # for `symbols`, the names of drivers and file systems too
    all_modules: bool = True  # for a build; if false, only `modules` and what they need


class Answer(Model):
    config: str


class Symbols(Model):
    symbols: dict[str, list[str]]


class Job(Model):
    key: str
    # `failed` blames the config and `error` blames the builder.
    state: Literal["queued", "building", "built", "failed", "error"]
    objects: int = 0
    cause: str = ""
    hint: str = ""


class Problem(Model):
    cause: str
    hint: str
