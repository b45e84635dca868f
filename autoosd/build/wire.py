"""What a board and a builder say to each other. docs/builder.md lists the routes."""

from typing import Literal

from autoosd.schema import Model

CREDENTIAL = "builder-token"
TOKEN_VARIABLE = "AUTOOSD_BUILDER_TOKEN"
DIGEST_HEADER = "X-Autoosd-Sha256"


class Question(Model):
    config: str
    modules: list[str] = []


class Answer(Model):
    config: str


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
