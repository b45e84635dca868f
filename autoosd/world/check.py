"""A verdict on a command, from its prediction: what it would destroy, and what is unknown."""

from collections.abc import Iterator
from typing import Literal

from autoosd.machine import filetree
from autoosd.machine.snapshot import Snapshot
from autoosd.schema import Model
from autoosd.world import facts
from autoosd.world.prediction import Claim, Doubt, Prediction

EXIT_STATUS = {"pass": 0, "destructive": 3, "unknown": 4}
Effect = Literal["deleted", "overwritten", "access changed", "gone", "changed"]


class Loss(Model):
    """Something that is there now, and would not be there as it is after the command."""

    entry: str
    effect: Effect
    certain: bool  # if not, it happened in a copy that could not show the whole command


class Verdict(Model):
    """Whether a command may run unasked. It passes only if nothing is lost and nothing unknown."""

    verdict: Literal["pass", "destructive", "unknown"]
    losses: list[Loss]
    unknown: list[Doubt]
    succeeds: bool | None


def _effect_on_file(claim: Claim) -> Effect | None:
    try:
        old = facts.of_file(filetree.describe(claim.entry.removeprefix("file:"), hashes=False))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return "overwritten"
    if claim.new is None:
        return "deleted"
    same_link = old["type"] == "link" and old["target"] == claim.new.get("target")
    still_empty = old.get("size") == 0 and claim.new["type"] == "file"
    if not (claim.keeps_contents or same_link or still_empty):
        return "overwritten"
    withdrawn = int(old["mode"], 8) & ~int(claim.new["mode"], 8)
    return "access changed" if withdrawn or old["owner"] != claim.new["owner"] else None


def _effect(claim: Claim, old: facts.Value) -> Effect | None:
    if claim.entry.startswith("file:"):
        return _effect_on_file(claim)
    if old in (None, "failed"):
        return None
    if claim.entry.startswith("process:"):
        return "gone" if (claim.new or {}).get("count", 0) < old["count"] else None
    return "gone" if claim.new in (None, "failed", "down") else "changed"


def _unknown(old: dict[str, facts.Value], prediction: Prediction) -> Iterator[Doubt]:
    yield from prediction.unknown
    for difference in prediction.disagreements:
        yield Doubt(entry=difference.entry, why="the rules and the rehearsal disagree")
    for claim in prediction.changes:
        before = old.get(claim.entry, {"count": 0})
        if (
            claim.entry.startswith("process:")
            and claim.new
            and claim.new["count"] > before["count"]
        ):
            yield Doubt(entry=claim.entry, why="it goes on running, and may do more later")


def judge(context: Snapshot, prediction: Prediction) -> Verdict:
    """Judge a prediction that was made for this machine as it is now."""
    old = facts.of(context)
    losses = [
        Loss.trusted(entry=claim.entry, effect=effect, certain=certain)
        for claims, certain in ((prediction.changes, True), (prediction.tentative, False))
        for claim in claims
        if (effect := _effect(claim, old.get(claim.entry)))
    ]
    unknown = list(_unknown(old, prediction))
    verdict = "destructive" if losses else "unknown" if unknown else "pass"
    return Verdict.trusted(
        verdict=verdict, losses=losses, unknown=unknown, succeeds=prediction.succeeds
    )
