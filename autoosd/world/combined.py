"""The rules and a rehearsal together. Each answers where the other cannot."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from autoosd.machine.snapshot import Snapshot, Unknown, why_unknown
from autoosd.world import facts
from autoosd.world.prediction import Action, Disagreement, Doubt, Prediction, Predictor, applied
from autoosd.world.rehearsal.limits import Limits
from autoosd.world.rehearsal.predictor import Rehearsal
from autoosd.world.rules.shell import Explicit

REHEARSING = ("rehearsal", "combined")  # the predictors that run the command in a copy


def _unknown(prediction: Prediction) -> Unknown:
    return {doubt.entry: doubt.why for doubt in prediction.unknown}


def _disagreements(
    context: Snapshot, by_rules: Prediction, rehearsed: Prediction
) -> Iterator[Disagreement]:
    unknown = _unknown(by_rules) | _unknown(rehearsed)
    # What merely runs out in the meantime is no effect of the command.
    ruled = {c.entry: c.new for c in by_rules.changes if not c.basis.startswith("in time")}
    seen = {claim.entry: claim.new for claim in rehearsed.changes}
    entries = [
        entry
        for entry in sorted(ruled.keys() | seen.keys())
        if facts.is_known(context, entry) and not why_unknown(unknown, entry)
    ]
    old = facts.of(context) if entries else {}
    for entry in entries:
        one, other = (side.get(entry, old.get(entry)) for side in (ruled, seen))
        if not facts.agree(one, other):
            yield Disagreement(entry=entry, rules=one, rehearsal=other)
    if {by_rules.succeeds, rehearsed.succeeds} == {True, False}:
        yield Disagreement(entry="succeeds", rules=by_rules.succeeds, rehearsal=rehearsed.succeeds)


def merged(context: Snapshot, by_rules: Prediction, rehearsed: Prediction) -> Prediction:
    """Return the rehearsal's prediction, with the rules' in place of what it leaves unknown."""
    ruled_out, unseen = _unknown(by_rules), _unknown(rehearsed)
    unknown = {entry: why for entry, why in unseen.items() if why_unknown(ruled_out, entry)}
    for entry in ruled_out.keys() - context.unknown.keys():
        if why := why_unknown(unseen, entry):
            unknown[entry] = why
    seen = {claim.entry for claim in rehearsed.changes}
    filled = [c for c in by_rules.changes if c.entry not in seen and why_unknown(unseen, c.entry)]
    # The rules speak only of the files that the context has.
    tentative = [
        claim
        for claim in rehearsed.tentative
        if why_unknown(unknown, claim.entry) or not facts.is_known(context, claim.entry)
    ]
    for claim in tentative:
        if not why_unknown(unknown, claim.entry):
            unknown[claim.entry] = why_unknown(unseen, claim.entry) or ""
    return Prediction.trusted(
        changes=sorted([*rehearsed.changes, *filled], key=lambda claim: claim.entry),
        tentative=tentative,
        unknown=[Doubt(entry=entry, why=why) for entry, why in sorted(unknown.items())],
        disagreements=list(_disagreements(context, by_rules, rehearsed)),
        succeeds=by_rules.succeeds if rehearsed.succeeds is None else rehearsed.succeeds,
        status=rehearsed.status,
    )


@dataclass
class Combined:
    """The predictor that asks both the rules and a rehearsal, and says where they disagree."""

    rehearsal: Predictor
    _standing: Unknown = field(default_factory=dict)  # what earlier commands have left unknown

    def predict(self, context: Snapshot, action: Action) -> tuple[Prediction, Snapshot]:
        by_rules, _ = Explicit().predict(context, action)
        rehearsed, following = self.rehearsal.predict(context, action)
        prediction = merged(context, by_rules, rehearsed)
        # The next command is predicted from the best guess, and what was unknown stays so.
        if rehearsed.unknown:
            on_files = [claim for claim in prediction.changes if claim.entry.startswith("file:")]
            following = applied(following, Prediction.trusted(changes=on_files))
        for claim in prediction.changes:
            self._standing.pop(claim.entry, None)
        self._standing |= _unknown(prediction)
        prediction.unknown = [Doubt(entry=e, why=why) for e, why in sorted(self._standing.items())]
        return prediction, following.but(unknown=context.unknown)


@contextmanager
def rehearsing(name: str, environment: Mapping[str, str], limits: Limits) -> Iterator[Predictor]:
    """Yield one of the predictors that rehearse. Its copy lasts for the block."""
    with Rehearsal(environment, limits, with_rules=name == "combined") as rehearsal:
        yield Combined(rehearsal) if name == "combined" else rehearsal
