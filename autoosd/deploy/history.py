"""Replaces and withdraws the promoted champion, and keeps a list of the earlier ones."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from autoosd.deploy import record, updates
from autoosd.deploy.record import Promotion
from autoosd.deploy.tuning import Tuning
from autoosd.errors import EXPECTED, explain
from autoosd.host.document import Document
from autoosd.host.journal import Event, report
from autoosd.kexec.image import Kernel
from autoosd.schema import Model

Ending = Literal["replaced", "rolled back", "dropped"]
_MOST_KEPT = 200


class Past(Model):
    """A promotion that has ended."""

    tuning: Tuning
    kernel: Kernel
    stock: str
    since: int
    ending: Ending
    why: str = ""


class _Log(Model):
    version: Literal[1] = 1
    promotions: list[Past] = []


def _log(state_dir: Path) -> Document[_Log]:
    return Document(state_dir / "history.json", _Log)


def earlier(state_dir: Path) -> list[Past]:
    """Return the last ending of each trial that was promoted, the oldest first."""
    return (_log(state_dir).load() or _Log()).promotions


def previous(state_dir: Path) -> Past | None:
    """Return the champion that the promoted one has replaced, unless that had failed."""
    if not (now := record.stored(state_dir).load()):
        return None
    for past in reversed(earlier(state_dir)):
        if past.ending == "replaced" and past.stock == now.stock and past.tuning.trial != now.trial:
            return past
    return None


def promote(state_dir: Path, promotion: Promotion) -> None:
    """Make this the promoted champion. Unless a carry has led to it, any carry ends."""
    with record.lock(state_dir):
        if not promotion.origin:
            updates.stored(state_dir).delete()
        _note_ending(state_dir, "replaced", f"by trial {promotion.trial}")
        record.stored(state_dir).save(promotion.but(since=int(time.time())))


def retire(state_dir: Path) -> None:
    """Leave the machine with no promoted champion, and with no carry that would bring one."""
    with record.lock(state_dir):
        updates.stored(state_dir).delete()
        _note_ending(state_dir, "rolled back", "")
        record.stored(state_dir).delete()


def _note_ending(state_dir: Path, ending: Ending, why: str) -> None:
    """Add the promoted champion to the list. Neither damage nor a full disk bars its end."""
    try:
        if not (old := record.stored(state_dir).load()):
            return
        if old.dropped:
            ending, why = "dropped", old.dropped
        facts = {"tuning": old.tuning, "kernel": old.kernel, "stock": old.stock, "since": old.since}
        others = [past for past in earlier(state_dir) if past.tuning.trial != old.trial]
        ended = [*others, Past.load(facts | {"ending": ending, "why": why})]
        _log(state_dir).save(_Log(promotions=ended[-_MOST_KEPT:]))
    except EXPECTED as error:
        report(Event.NOTICE, f"the history is not kept: {explain(error)}")


def kernels_to_keep(state_dir: Path) -> list[Kernel]:
    """Return the kernels of the promoted champion and of the one before it."""
    now = record.stored(state_dir).load()
    keep = [now.kernel] if now and not now.dropped else []
    with suppress(*EXPECTED):
        if now and not now.outdated and (past := previous(state_dir)):
            keep.append(past.kernel)
    return keep
