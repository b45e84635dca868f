"""The routes of `autoosctl builder serve`, as a board uses them. docs/builder.md lists them."""

import json
import math
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote, urlsplit

from autoosd.build.builder import Toolchain
from autoosd.build.jobs import Job, Question
from autoosd.build.kconfig.tree import Menu
from autoosd.build.remote import Download
from autoosd.errors import InputError
from autoosd.host import files
from autoosd.host.connection import Connection
from autoosd.host.network import is_loopback
from autoosd.schema import Model
from autoosd.settings import BuilderSettings

CREDENTIAL = "builder-token"
TOKEN_VARIABLE = "AUTOOSD_BUILDER_TOKEN"


class Body(Model):
    """The body of a request to a builder."""

    config: str
    modules: list[str] = []  # for `symbols`, the names of drivers and file systems; or queries
    all_modules: bool = True  # for a build; if false, only `modules` and what they need


class Resolved(Model):
    """The answer of `resolve` and of `cut`."""

    config: str


class Symbols(Model):
    """The answer of `symbols`."""

    symbols: dict[str, list[str]]


class Excerpted(Model):
    """The answer of `excerpts`."""

    excerpts: dict[str, str]


class Build(Model):
    """A build in a builder's queue. `failed` blames the config, and `error` the builder."""

    key: str
    state: Literal["queued", "building", "built", "failed", "error"]
    objects: int = 0
    cause: str = ""
    hint: str = ""

    def as_job(self) -> Job:
        """Return this build as a `Job`, which is what `RemoteBuilder` waits on."""
        state = {"building": "working", "built": "done"}.get(self.state, self.state)
        progress = {"key": self.key, "state": state, "objects": self.objects}
        return _HintedJob.load(progress | {"answer": self.cause, "hint": self.hint})


class _HintedJob(Job):
    hint: str

    def remedy(self) -> str:
        return f"on the builder, {self.hint}"


@dataclass(frozen=True)
class BuilderRoutes:
    """The routes of a builder, which queues builds and answers other questions at once."""

    connection: Connection
    longest_queue_seconds = math.inf  # a builder that answers is working through its queue
    takes_profiles = True

    @classmethod
    def of(cls, settings: BuilderSettings) -> "BuilderRoutes":
        """Return the routes of the builder that the settings name."""
        if not (token := files.read_secret(settings.token_file, CREDENTIAL, TOKEN_VARIABLE)):
            raise InputError("there is no token for the builder", "set builder.token_file")
        connection = Connection(
            server="builder",
            table="builder",
            url=settings.url,
            prefix="/v1",
            token=token,
            ca_file=settings.ca_file,
            timeout=900,
            attempts=4,
        )
        return cls(connection)

    @property
    def builds_ahead(self) -> bool:
        # A builder on this very machine would disturb the measurements.
        return not is_loopback(urlsplit(self.connection.url).hostname or "")

    def toolchain(self, target: str) -> Toolchain:
        return self.connection.retrying(lambda: self.connection.ask(Toolchain, "GET", "/toolchain"))

    def send_profile(self, packed: bytes) -> None:
        headers = {"Content_Length": str(len(packed)), "Content_Type": "application/zip"}
        with self.connection.stream("POST", "/profiles", [packed], **headers):
            pass

    def submit(self, question: Question) -> Job:
        body = Body(
            config=question.config, modules=question.names, all_modules=question.all_modules
        )
        ask, route = self.connection.ask, f"/{question.kind}"
        if question.kind == "build":
            return ask(Build, "POST", "/builds", body).as_job()
        if question.kind == "tree":
            answer = ask(Menu, "POST", route, body).dump_json()
        elif question.kind == "symbols":
            answer = json.dumps(ask(Symbols, "POST", route, body).symbols)
        elif question.kind == "excerpts":
            answer = json.dumps(ask(Excerpted, "POST", route, body).excerpts)
        else:
            answer = ask(Resolved, "POST", route, body).config
        return Job(key="", state="done", answer=answer)

    def poll(self, job: Job) -> Job:
        return self.connection.ask(Build, "GET", f"/builds/{quote(job.key, safe='')}").as_job()

    def download(self, question: Question, job: Job) -> Download:
        return Download(f"/builds/{quote(job.key, safe='')}/bundle")
