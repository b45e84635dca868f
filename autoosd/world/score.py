"""How right a predictor is, over the entries that changed or that it said would."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Protocol

from autoosd.errors import InputError
from autoosd.machine.snapshot import Snapshot, why_unknown
from autoosd.world import facts
from autoosd.world.episodes import Rehearsed, Step
from autoosd.world.lookups import Lookups
from autoosd.world.prediction import KINDS, Action, Doubt, Prediction, Predictor, applied
from autoosd.world.rules import syntax, words
from autoosd.world.rules.state import State, Unsure

Mark = Literal["right", "wrong", "declined"]
MARKS: tuple[Mark, ...] = ("right", "wrong", "declined")
CLASSES = ("file system", "process", "unfounded", "surface bias")
MODES = ("single steps", "roll-outs")
_CLASS_OF = {"file": "file system", "process": "process", "port": "process", "unit": "process"}
Tally = dict[tuple[str, str, int], Counter[Mark]]  # by mode, class and epoch


def _mark(old: facts.Value, said: facts.Value, true: facts.Value) -> Mark:
    if not facts.agree(said, true):
        return "wrong"
    if not isinstance(true, dict):
        return "right"
    moved = {name for name in true if not isinstance(old, dict) or old.get(name) != true[name]}
    # A right size is enough, since no context holds a file's contents.
    needed = moved - {"hash"} if "size" in moved else moved
    return "right" if needed <= said.keys() else "declined"


def marks(
    before: Snapshot, after: Snapshot, believed: Snapshot, prediction: Prediction
) -> Iterator[tuple[str, str, Mark]]:
    """Yield each entry that counts, with its class and its mark.

    `believed` is the context that the predictor was given, which in a roll-out is not `before`.
    """
    old, true = facts.of(before), facts.of(after)
    said = facts.of(believed) | {claim.entry: claim.new for claim in prediction.changes}
    unknown = believed.unknown | {doubt.entry: doubt.why for doubt in prediction.unknown}
    unfounded = {claim.entry for claim in prediction.changes if claim.unfounded}
    changed = {difference.entry for difference in facts.differences(before, after)}
    claimed = {claim.entry for claim in prediction.changes}
    for entry in sorted(changed | claimed):
        # Those of the other kinds all turn on a privilege.
        kind = _CLASS_OF.get(entry.partition(":")[0], "unfounded")
        if entry in unfounded:
            yield entry, "unfounded", "wrong"
        elif entry not in claimed and why_unknown(unknown, entry):
            yield entry, kind, "declined"
        elif facts.is_known(after, entry):
            mark = _mark(old.get(entry), said.get(entry), true.get(entry))
            if entry not in claimed:
                # A roll-out that never knew of a file has not foreseen its end.
                yield entry, kind, "wrong" if mark == "right" else mark
            elif entry in changed or mark == "wrong":  # to restate what stays earns nothing
                yield entry, kind, mark


def twin(context: Snapshot, command: str) -> str | None:
    """Return the command without its trailing `&`, or with its `*` expanded; else None."""
    if bare := re.fullmatch(r"(.*[^&>\\\s])\s*&\s*", command, re.DOTALL):
        return bare[1]
    if "*" not in command:
        return None
    with suppress(InputError, Unsure):
        statements = syntax.parse(command)
        call = statements[0].get("Cmd") or {} if len(statements) == 1 else {}
        plain = call.get("Args") and not (call.get("Assigns") or statements[0].get("Redirs"))
        if plain and not statements[0].get("Negated"):
            expanded = shlex.join(words.expand(State(context), call["Args"]))
            return None if "*" in expanded else expanded
    return None


def _lasting(before: Snapshot, prediction: Prediction) -> set[str]:
    old = facts.of(before)
    return {
        claim.entry
        for claim in prediction.changes
        if claim.entry.startswith("process:")
        and claim.new
        and not facts.agree(claim.new, old.get(claim.entry))
    }


def ask(
    predictor: Predictor, context: Snapshot, command: str, idle: float, lookups: Lookups
) -> tuple[Prediction, Snapshot]:
    """Predict a recorded command. Of one that is past a limit, everything is unknown."""
    try:
        return predictor.predict(context, Action(command, idle, lookups))
    except InputError as error:
        if not error.cause.startswith("the command"):
            raise
        prediction = Prediction(
            unknown=[Doubt(entry=f"{kind}:*", why=error.cause) for kind in KINDS]
        )
        return prediction, applied(context, prediction)


class Answers(Protocol):
    """A predictor's answers for recorded steps."""

    def single(self, before: Snapshot, step: Step) -> Prediction:
        """Return its prediction from the true context."""

    def twin(self, before: Snapshot, step: Step, command: str) -> Prediction:
        """Return its prediction for the step's twin, from the true context."""

    def rolled(self, believed: Snapshot, step: Step) -> tuple[Prediction, Snapshot]:
        """Return its prediction from its own last context, and its next."""


@dataclass
class Replayed:
    """The answers of a predictor that needs only the recording."""

    predictor: Predictor

    def single(self, before: Snapshot, step: Step) -> Prediction:
        return self.twin(before, step, step.command)

    def twin(self, before: Snapshot, step: Step, command: str) -> Prediction:
        return ask(self.predictor, before, command, step.idle, step.lookups)[0]

    def rolled(self, believed: Snapshot, step: Step) -> tuple[Prediction, Snapshot]:
        # The unit files are those of the true machine, which a roll-out is not shown.
        lookups = step.lookups.but(services={})
        return ask(self.predictor, believed, step.command, step.idle, lookups)


@dataclass
class Recorded:
    """The answers that a predictor gave while the steps were recorded."""

    name: str

    def _of(self, step: Step) -> Rehearsed:
        if self.name not in step.rehearsed:
            raise InputError(
                f"the recording has no predictions by {self.name}, which needs the machine itself",
                f"record with `world shadow --script FILE --predictor {self.name}`",
            )
        return step.rehearsed[self.name]

    def single(self, before: Snapshot, step: Step) -> Prediction:
        return self._of(step).single

    def twin(self, before: Snapshot, step: Step, command: str) -> Prediction:
        return self._of(step).twin

    def rolled(self, believed: Snapshot, step: Step) -> tuple[Prediction, Snapshot]:
        return self._of(step).rolled, applied(believed, self._of(step).rolled)


def paired(before: Snapshot, step: Step) -> str | None:
    """Return a step's twin, if it has one and no process changed. Only then are they equivalent."""
    if not (other := twin(before, step.command)):
        return None
    touched = (difference.entry for difference in facts.differences(before, step.after))
    return None if any(entry.startswith("process:") for entry in touched) else other


def _surface(before: Snapshot, prediction: Prediction, of_twin: Prediction) -> Mark:
    """Mark whether an `&` or a `*` alone made the predictor claim that a process lasts."""
    if _lasting(before, prediction) - _lasting(before, of_twin):
        return "wrong"
    declined = any(doubt.entry.startswith("process:") for doubt in prediction.unknown)
    return "declined" if declined else "right"


def score(
    answers: Answers, steps: Iterable[tuple[Snapshot, Step]], roll_outs: bool = True
) -> Tally:
    """Go through recorded steps, singly and as roll-outs, and count the predictor's marks."""
    tally: Tally = defaultdict(Counter)
    believed = Snapshot()
    for before, step in steps:
        single = answers.single(before, step)
        given = {MODES[0]: (before, single)}
        if roll_outs:
            # A step with a context of its own starts an episode, or follows something unrecorded.
            context = before if step.before else believed
            rolled, believed = answers.rolled(context, step)
            given[MODES[1]] = context, rolled
        if step.blurred:
            continue
        for mode, (context, prediction) in given.items():
            for _, kind, mark in marks(before, step.after, context, prediction):
                tally[mode, kind, step.epoch][mark] += 1
        if other := paired(before, step):
            mark = _surface(before, single, answers.twin(before, step, other))
            tally[MODES[0], "surface bias", step.epoch][mark] += 1
    return tally


def total(tally: Tally, mode: str, classes: Iterable[str]) -> Counter[Mark]:
    """Sum one mode's marks over these classes and all epochs."""
    wanted = set(classes)
    counts = (counts for key, counts in tally.items() if key[0] == mode and key[1] in wanted)
    return sum(counts, Counter())
