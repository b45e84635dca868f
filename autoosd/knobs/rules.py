"""All that a candidate must respect, whoever advised it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from autoosd.build.kconfig.keep import KeepList
from autoosd.change import Change
from autoosd.knobs import tunables
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.domain import Domain, common
from autoosd.knobs.kinds import kind_of
from autoosd.knobs.lessons import Lesson, repeated
from autoosd.knobs.policy import Policy
from autoosd.machine import features
from autoosd.machine.forecast import Forecaster


@dataclass(frozen=True)
class Rules:
    """The keep list, the policy, the lessons, the forecasts and the constraints, as one check."""

    keep: KeepList
    policy: Policy
    lessons: Sequence[Lesson] = ()
    inherited: Sequence[Change] = field(default_factory=list)  # what every candidate has already
    forecaster: Forecaster = field(default_factory=Forecaster)
    constraints: Constraints = field(default_factory=Constraints)
    domains: Mapping[str, Domain] = field(default_factory=dict)  # as the machine narrows them
    may_reboot: bool = True

    def objection(self, change: Change) -> str | None:
        """Say why this change may not be made, even alone."""
        kind = kind_of(change.knob)
        why = kind.malformed(change) or self._outside_domain(change)
        if kind.resets_link and not self.may_reboot:
            why = why or "a link that it takes down may need a reboot, which the settings rule out"
        return why or self._forbids(change) or self._repeats([change])

    def _outside_domain(self, change: Change) -> str | None:
        # Other values of a boot parameter are unclassified, and the policy has the graver reason.
        row = tunables.holding(change) if change.is_parameter else tunables.find(change.knob)
        if not row or self.policy.classify(change) == "data":
            return None
        domain = common(row.values, self.domains.get(change.knob, row.values))
        return None if domain.accept(change.new) == change.new else f"it takes {domain}"

    def violation(self, changes: Sequence[Change]) -> str | None:
        """Say why these changes may not be made together. Give a config's resolved difference."""
        for change in changes:
            if why := self._forbids(change, changes):
                return why if len(changes) == 1 else f"it would set {change.setting}, and {why}"
        return self._repeats(changes) or self.forecaster.objection(changes)

    def _forbids(self, change: Change, among: Sequence[Change] = ()) -> str | None:
        kept = self.keep.objection(change) if change.is_symbol else None
        why = kept or self.policy.objection(change, among) or self.constraints.overridden(change)
        return why or self._missed(change)

    def _missed(self, change: Change) -> str | None:
        if not self.constraints.in_use:
            return None
        return self.constraints.missed(features.given_up([change]))

    def _repeats(self, changes: Sequence[Change]) -> str | None:
        latest = {change.knob: change.assignment for change in (*self.inherited, *changes)}
        new = {change.assignment for change in changes}
        bearing = (lesson for lesson in self.lessons if not new.isdisjoint(lesson.changes))
        if lesson := repeated(bearing, set(latest.values())):
            return f"{' with '.join(lesson.changes)} has failed before (lesson {lesson.id})"
        return None
