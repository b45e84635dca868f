"""The predictor that asks a model. Code checks each of its claims against the context."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from autoosd.agent.llm.question import Allowance, AllowanceSpent, Json, LlmClient, Question, tokens
from autoosd.errors import one_line
from autoosd.host.data import PACKAGE_DIR
from autoosd.machine.snapshot import Snapshot
from autoosd.world import facts
from autoosd.world.placeholders import Placeholders
from autoosd.world.prediction import Action, Claim, Doubt, Prediction, applied
from autoosd.world.rules import sudo

_MOST_CLAIMS = 40
_MOST_SHOWN = 40
_ATTEMPTS = 4
# What a change of each kind takes, beyond being any user. For units, that is to be root.
_NEEDS = {"link": "net_admin", "address": "net_admin", "route": "net_admin", "module": "sys_module"}
_NEEDS |= dict.fromkeys(("sysctl", "mount", "unit"), "sys_admin")
_KINDS = ("file", "process", "port", *_NEEDS)
_FILE = re.compile(
    r"(file|dir|link)(?: ([0-7]{3,4}))?(?: (\d{1,9}:\d{1,9}))?(?: (\d{1,15}))?(?: -> (.+))?"
)


def _text(most: int) -> Json:
    return {"type": "string", "maxLength": most}


_CLAIM = {
    "type": "object",
    "properties": {"entry": _text(120), "value": _text(60), "basis": _text(120)},
    "required": ["entry", "value", "basis"],
    "additionalProperties": False,
}
_SCHEMA = {
    "type": "object",
    "properties": {
        "changes": {"type": "array", "items": _CLAIM, "maxItems": _MOST_CLAIMS},
        "unknown": {"type": "array", "items": _text(120), "maxItems": 4},
    },
    "required": ["changes", "unknown"],
    "additionalProperties": False,
}


def _shown(value: facts.Value) -> str:
    if not isinstance(value, dict):
        return str(value)
    words = [
        str(value[name]) for name in ("type", "mode", "owner", "size", "count") if name in value
    ]
    return " ".join(words) + (f" -> {value['target']}" if "target" in value else "")


def _value(kind: str, text: str) -> facts.Value:
    """Parse a value from the model. One that does not keep to the form stays as text."""
    if text in ("gone", "") or (kind == "process" and text == "0"):
        return None
    if kind == "process" and re.fullmatch("[0-9]{1,4}", text):
        return {"count": int(text)}
    if kind == "file" and (parsed := _FILE.fullmatch(text)):
        sort, mode, owner, size, target = parsed.groups()
        fields = {"type": sort, "mode": mode and mode.zfill(4), "owner": owner, "target": target}
        sized = {"size": int(size)} if size and sort == "file" else {}
        return {name: value for name, value in fields.items() if value} | sized
    return text


def _relevant(context: Snapshot, command: str) -> Iterator[tuple[str, str]]:
    """Yield entries with their lines: first those that the command names, then the user's."""
    assert context.user
    words, cwd = set(re.findall(r"[\w.-]+", command)), context.user.cwd
    mine = {f"process:{p.name}" for p in context.processes if p.parent == context.user.pid}

    def distance(entry: str) -> int:
        kind, _, name = entry.partition(":")
        if re.split("[/:]", name)[-1].removesuffix(".service") in words or name == cwd:
            return 0
        near = (
            kind == "port" or entry in mine or (kind == "file" and posixpath.dirname(name) == cwd)
        )
        return 1 if near else 2 if kind == "file" and facts.is_watched(context, name) else 3

    known = facts.of(context)
    for far, entry in sorted((distance(entry), entry) for entry in known):
        if far < 3 and facts.is_known(context, entry):
            yield entry, one_line(f"{entry} = {_shown(known[entry])}", 200)


def presumption(context: Snapshot, claim: Claim, others: set[str]) -> str | None:
    """Return what a claim takes for granted, or None if the context supports it.

    `others` are the entries of the same prediction.
    """
    assert context.user
    (kind, _, name), user, known = claim.entry.partition(":"), context.user, facts.of(context)
    if kind not in _KINDS or not name:
        return "it names no entry"
    if claim.basis != "user" and claim.basis not in known:
        return "its basis is not in the context"
    if kind in _NEEDS and _NEEDS[kind] not in user.capabilities:
        return "it presumes a privilege that the user is not known to have"
    if not facts.is_known(context, claim.entry):
        return "the context does not show that entry"
    if claim.entry not in known and (claim.new is None or kind == "sysctl"):
        return "it presumes that the entry exists"
    if kind == "file" and f"file:{posixpath.dirname(name)}" not in known.keys() | others:
        return "it presumes a folder"
    owner = claim.new.get("owner") if isinstance(claim.new, dict) else None
    owners = (
        {f"{user.uid}", known.get(claim.entry, {}).get("owner", "").partition(":")[0]}
        if owner
        else set()
    )
    if owner and owner.partition(":")[0] not in owners and "chown" not in user.capabilities:
        return "it presumes that the user may give a file away"
    return None


@dataclass
class Guessing:
    """The predictor that asks a language model, and marks the claims that lack a basis."""

    client: LlmClient

    def _question(self, context: Snapshot, action: Action) -> tuple[Question, list[str]]:
        """Return the question, and the entries that it shows."""
        assert context.user
        command = action.command
        user, system = context.user, (PACKAGE_DIR / "world/guess.txt").read_text(encoding="utf-8")
        umask = "unknown" if user.umask is None else f"{user.umask:03o}"
        rights = {True: ", may use sudo", False: ", may not use sudo", None: ""}[
            action.lookups.sudo
        ]
        lines = [
            f"user = uid {user.uid}, gid {user.gid}, umask {umask}, in {user.cwd}{rights}\n"
            f"Only files under these count: {' '.join(context.watched)}"
        ]
        ending = f"\n\nThe command:\n{command}"
        left = self.client.room - Question("", system, lines[0] + ending, _SCHEMA).tokens
        shown: list[str] = []
        for entry, line in islice(_relevant(context, command), _MOST_SHOWN):
            if (left := left - tokens(line := self.client.clean(line)) - 1) < 0:
                break
            lines.append(line)
            shown.append(entry)
        prompt = "The context:\n" + "\n".join(lines) + ending
        return Question("predict", system, prompt, _SCHEMA), shown

    def predict(self, context: Snapshot, action: Action) -> tuple[Prediction, Snapshot]:
        answer: Json = {}
        question, shown = self._question(context, action)
        if question.tokens <= self.client.room:
            with suppress(AllowanceSpent):
                answer = self.client.ask(
                    question, Allowance(_ATTEMPTS, _ATTEMPTS * self.client.room)
                )
        listed, doubted = answer.get("changes"), answer.get("unknown")
        if not isinstance(listed, list):
            why = "the model has given no usable answer"
            prediction = Prediction(unknown=[Doubt(entry=f"{kind}:*", why=why) for kind in _KINDS])
            return prediction, applied(context, prediction)
        placeholders = Placeholders(context, action.command, shown, self.client.clean)
        claims = _claims(listed, placeholders)
        assert context.user
        acting = (
            context.but(user=sudo.as_root(context.user, [])) if action.lookups.sudo else context
        )
        for claim in claims.values():
            claim.unfounded = presumption(acting, claim, set(claims))
        claims = {**_removed_along(context, claims), **claims}
        doubts = _doubted(doubted if isinstance(doubted, list) else [], placeholders)
        unknown = [Doubt(entry=e, why="the model says so") for e in doubts if e not in claims]
        prediction = Prediction(changes=list(claims.values()), unknown=unknown)
        return prediction, applied(context, prediction)


def _claims(listed: list[object], placeholders: Placeholders) -> dict[str, Claim]:
    """Return the model's claims by entry, less those whose entry cannot be told."""
    claims = {}
    for item in (item for item in listed[:_MOST_CLAIMS] if isinstance(item, dict)):
        name, value, basis = (
            one_line(str(item.get(key, "")), 300) for key in ("entry", "value", "basis")
        )
        basis = basis.partition(" = ")[0]
        if (entry := placeholders.restore(name)) is not None:
            new = _value(entry.partition(":")[0], value)
            claims[entry] = Claim(entry=entry, new=new, basis=placeholders.restore(basis) or basis)
    return claims


def _removed_along(context: Snapshot, claims: dict[str, Claim]) -> dict[str, Claim]:
    """Return claims on the files in the folders that go. The model is not shown all of them."""
    gone = [claim for claim in claims.values() if claim.new is None and not claim.unfounded]
    return {
        entry: Claim(entry=entry, new=None, basis=folder.entry)
        for folder in gone
        for path in context.files
        if (entry := f"file:{path}").startswith(f"{folder.entry}/")
    }


def _doubted(listed: list[object], placeholders: Placeholders) -> Iterator[str]:
    """Yield the entries that the model doubts. With a file goes all that may be in it."""
    for name in listed[:_MOST_CLAIMS]:
        if entry := placeholders.restore(one_line(str(name), 300)):
            yield entry
            if entry.startswith("file:") and not entry.endswith("*"):
                yield f"{entry.rstrip('/')}/*"
