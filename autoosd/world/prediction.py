"""What every predictor is asked, and what it answers."""

import re
from dataclasses import dataclass, field
from typing import Protocol

from autoosd.errors import InputError
from autoosd.machine.filetree import File
from autoosd.machine.processes import Process
from autoosd.machine.snapshot import Snapshot
from autoosd.schema import Model
from autoosd.world.facts import Value
from autoosd.world.lookups import Lookups

LONGEST_COMMAND = 16384
PRIVILEGED = ("unit", "mount", "link", "address", "route", "device", "taint", "module", "sysctl")
KINDS = ("file", "process", "port", *PRIVILEGED)


@dataclass(frozen=True)
class Action:
    """A shell command whose effect is to be predicted."""

    command: str
    idle: float = 0  # the seconds since the context was taken
    lookups: Lookups = field(default_factory=Lookups)

    def __post_init__(self) -> None:
        if len(self.command) > LONGEST_COMMAND:
            raise InputError(f"the command is longer than {LONGEST_COMMAND} characters", "split it")
        if re.search("[\0\ud800-\udfff]", self.command):
            raise InputError("the command is not UTF-8 text", "use a glob for an odd name")


class Claim(Model):
    """A predicted new value for one entry, and what the prediction rests on."""

    entry: str
    new: Value = None
    basis: str
    unfounded: str | None = None  # what it presumes, and the context does not say
    keeps_contents: bool = False  # a rehearsal has found all that the file held still there


class Doubt(Model):
    """An entry whose value a predictor declines to predict, and why."""

    entry: str  # one that ends in * stands for all that start so
    why: str


class Disagreement(Model):
    """An entry to which the rules and a rehearsal give different values."""

    entry: str
    rules: Value = None
    rehearsal: Value = None


class Prediction(Model):
    """What a command will have changed once all that ends by itself has ended."""

    changes: list[Claim] = []
    unknown: list[Doubt] = []
    succeeds: bool | None = None
    status: int | None = None  # the exit status in a rehearsal
    tentative: list[Claim] = []  # what a rehearsal saw of the entries that are unknown
    disagreements: list[Disagreement] = []


def applied(context: Snapshot, prediction: Prediction) -> Snapshot:
    """Return the snapshot that would follow if a prediction came true."""
    entries, files, processes = dict(context.entries), dict(context.files), context.processes
    unknown = context.unknown | {doubt.entry: doubt.why for doubt in prediction.unknown}
    for claim in prediction.changes:
        (kind, _, name), new = claim.entry.partition(":"), claim.new
        if kind == "file" and new is None:
            files.pop(name, None)
        elif kind == "file" and isinstance(new, dict) and {"mode", "owner"} <= new.keys():
            uid, gid = map(int, new["owner"].split(":"))
            rest = {key: new.get(key) for key in ("type", "size", "hash", "target")}
            files[name] = File.trusted(mode=int(new["mode"], 8), uid=uid, gid=gid, **rest)
        elif kind == "process" and not isinstance(new, str):
            assert context.user
            born = Process(pid=-1, parent=context.user.pid, name=name, uid=context.user.uid)
            count = (new or {}).get("count", 0)
            processes = [p for p in processes if p.name != name] + [born] * count
        elif kind in ("file", "process"):
            unknown[claim.entry] = "the predictor has left its value open"
        elif new:
            entries[claim.entry] = new
        else:
            entries.pop(claim.entry, None)
    return context.but(entries=entries, files=files, processes=processes, unknown=unknown)


class Predictor(Protocol):
    """Anything that predicts a command's effect, and leaves the machine as it is."""

    def predict(self, context: Snapshot, action: Action) -> tuple[Prediction, Snapshot]:
        """Return the prediction, and the snapshot that would follow, for a roll-out to go on."""


class Inert:
    """The predictor that says that nothing changes. Any score must put it last."""

    def predict(self, context: Snapshot, action: Action) -> tuple[Prediction, Snapshot]:
        return Prediction(), context
