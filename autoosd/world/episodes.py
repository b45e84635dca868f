"""Recorded episodes: one JSON line for each step."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Literal

from autoosd.agent.llm.privacy import PLACEHOLDER
from autoosd.errors import InputError, refuse_newer
from autoosd.machine.snapshot import Snapshot
from autoosd.schema import Model, SchemaError, parse_json
from autoosd.world.lookups import Lookups
from autoosd.world.prediction import Prediction

LONGEST_LINE = 256 << 20
_HINT = "give a file that `autoosctl world shadow` wrote"


class Rehearsed(Model):
    """What a predictor that rehearses said of a step. It needs the machine, so it is recorded."""

    single: Prediction  # from the machine as it was just before
    rolled: Prediction  # from one copy, made before the episode's first step
    twin: Prediction  # of the command without its `&` or its `*`, if that was asked


class Step(Model):
    """One recorded command, with the snapshots around it and what the rules predicted."""

    version: Literal[1, 2] = 2
    episode: str
    epoch: int  # from 1
    author: str = "user"
    command: str
    idle: float = 0
    before: Snapshot | None = None  # left out where it is the last step's `after`
    prediction: Prediction | None = None  # the rules', from the context before
    lookups: Lookups = Lookups()
    rehearsed: dict[str, Rehearsed] = {}  # by predictor
    succeeded: bool | None = None
    after: Snapshot
    blurred: bool = False  # another command began before `after` was taken
    trace: list[str] = []


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as plain:
            packed = plain.peek(2)[:2] == b"\x1f\x8b"
            file: BufferedIOBase = gzip.GzipFile(fileobj=plain) if packed else plain
            yield from enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged gzip file", "copy it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None


def read(path: Path) -> Iterator[tuple[Snapshot, Step]]:
    """Yield each step of a plain or gzipped file, with the snapshot that was taken before it."""
    last: Step | None = None
    for number, raw in _lines(path):
        line = raw.removeprefix(b"\xef\xbb\xbf").strip()
        if not line or (not last and not line.startswith(b"{") and b"\0" not in line):  # a title
            continue
        try:
            data = parse_json(line)
            refuse_newer(path, data, known=2)
            step = Step.load(data)
            follows = last and (last.episode, last.epoch + 1) == (step.episode, step.epoch)
            if not (before := step.before or (last.after if last and follows else None)):
                raise SchemaError("the step before it is missing")
        except SchemaError as error:
            raise InputError(f"{path}, line {number}: {error}", _HINT) from None
        yield before, step
        last = step
    if not last:
        raise InputError(f"{path} holds no steps", _HINT)


class Anonymiser:
    """Replaces each private name by one stand-in throughout, so an export can still be replayed."""

    def __init__(self, clean: Callable[[str], str]) -> None:
        self._clean, self._known = clean, dict[str, str]()
        self._stand_ins: dict[tuple[str, str], str] = {}

    def _stand_in(self, sort: str, original: str) -> str:
        number = len(self._stand_ins) + 1
        made = (
            f"198.18.{number >> 8 & 255}.{number & 255}" if sort == "address" else f"{sort}{number}"
        )
        return self._stand_ins.setdefault((sort, original), made)

    def _text(self, text: str) -> str:
        if text not in self._known:
            self._known[text] = self._numbered(text, self._clean(text))
        return self._known[text]

    def _numbered(self, text: str, cleaned: str) -> str:
        """Turn the scrubber's markers into stand-ins, by finding each original in `text`."""
        parts = PLACEHOLDER.split(cleaned)
        result, place = parts[0], len(parts[0])
        for sort, kept in zip(parts[1::2], parts[2::2], strict=True):
            end = text.find(kept, place + 1) if kept else len(text)
            end = len(text) if end < 0 else end
            original = text[place:end].rstrip(";&|)")  # the shell's, and no part of a name
            kept, end = text[place + len(original) : end] + kept, place + len(original)
            harmless = original in ("0.0.0.0", "127.0.0.1", "::", "::1", "fe80::")
            result += (original if harmless else self._stand_in(sort, original)) + kept
            place = end + len(kept)
        return result

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def line(self, step: Step) -> str:
        """Return a step as anonymous JSON, without its predictions and most command lines.

        Hashes go too, as they would confirm a guess at a file's contents.
        """
        data = step.but(prediction=None, rehearsed={}, lookups=step.lookups.but(services={})).dump()
        for context in filter(None, (data["before"], data["after"])):
            context |= {"hashed": False, "boot_id": ""}
            for file in context["files"].values():
                file["hash"] = None
            for process in context["processes"]:
                if process["name"] != "sleep" and process["command"][1:3] != ["-m", "http.server"]:
                    process["command"] = []
        return json.dumps(self._value(data), separators=(",", ":"))
