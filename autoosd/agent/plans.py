"""Passes an advisor's plan through the gate: its groups, its withdrawals and its sweeps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from autoosd.agent.advisor import SearchContext
from autoosd.build.kconfig.config import Config
from autoosd.change import BUILD, Change, Refusal
from autoosd.experiment import Group, Plan, Sweep
from autoosd.knobs import gate, related
from autoosd.knobs.domain import Range, common
from autoosd.knobs.kinds import stage_of

MOST_SWEEPS, MOST_VALUES = 24, 16
_NOT_TUNED = "that kind of knob is not tuned here"


@dataclass(frozen=True)
class Checked:
    """What is left of a plan, and why the rest is not."""

    plan: Plan
    refused: list[Refusal]
    config: Config  # resolved, but with the champion's symbols still in it
    effects: list[Change]  # all that really differs, with the symbols that olddefconfig has moved


class _Refused(Exception):
    """A part of a plan cannot be tried. The message says why."""


def admit(
    context: SearchContext, changes: Sequence[Change], groups: Sequence[Collection[str]] = ()
) -> gate.Outcome:
    """Pass changes through the gate. A refused one takes the other knobs of its group along."""
    refused = [
        Refusal(change=c, why=_NOT_TUNED) for c in changes if stage_of(c) not in context.stages
    ]
    left = [change for change in changes if stage_of(change) in context.stages]
    outcome = None
    while True:
        fallen = _fallen_with(refused, left, groups)
        if outcome and not fallen:
            outcome.refused = refused
            return outcome
        refused += fallen
        left = [change for change in left if all(change.knob != r.change.knob for r in fallen)]
        outcome = gate.act(context.config, left, context.resolver, context.rules)
        refused += outcome.refused
        left = outcome.changes


def _fallen_with(
    refused: Sequence[Refusal], left: Sequence[Change], groups: Sequence[Collection[str]]
) -> list[Refusal]:
    """Return a refusal for each change that is left, and whose group has lost a knob."""
    kept = {change.knob for change in left}
    lost = [r.change for r in refused if r.why != gate.ALREADY and r.change.knob not in kept]
    causes = {knob: c for c in lost for group in groups if c.knob in group for knob in group}
    return [
        Refusal(change=change, why=f"it stands or falls with {causes[change.knob].setting}")
        for change in left
        if change.knob in causes
    ]


def check(context: SearchContext, plan: Plan) -> Checked:
    """Return the part of a plan that can be tried, with the values of its sweeps filled in."""
    refused: list[Refusal] = []
    groups = [_checked_group(context, group, refused) for group in plan.groups]
    changes = [change for group in groups for change in group.changes]
    outcome = admit(context, changes, [[c.knob for c in group.changes] for group in groups])
    passed = {change.knob: change for change in outcome.changes}
    lost = {r.change.knob for r in outcome.refused if r.why != gate.ALREADY} - passed.keys()
    groups = [
        group.but(changes=[passed.pop(c.knob) for c in group.changes if c.knob in passed])
        for group in groups
        if lost.isdisjoint(change.knob for change in group.changes)
    ]
    sweeps: list[Sweep] = []
    for sweep in plan.sweeps:
        try:
            sweeps.append(_filled(context, sweep, sweeps, outcome.changes))
        except _Refused as why:
            refused.append(Refusal(change=Change(knob=sweep.knob, new=""), why=str(why)))
    groups = [group for group in groups if group.changes or group.withdraws]
    effects = outcome.effects(context.config)
    left = plan.but(groups=groups, sweeps=sweeps)
    return Checked(left, [*refused, *outcome.refused], outcome.config, effects)


def _checked_group(context: SearchContext, group: Group, refused: list[Refusal]) -> Group:
    """Return a group with its values as the kernel writes them, or an empty one if any is wrong."""
    inherited = {change.knob: change for change in context.rules.inherited}
    wrong = [
        Refusal(change=Change(knob=knob, new=""), why="the champion does not change it")
        for knob in group.withdraws
        if knob not in inherited
    ]
    changes, withdraws = [], list(group.withdraws)
    for change in group.changes:
        try:
            change = _in_domain(context, change)
        except _Refused as why:
            wrong.append(Refusal(change=change, why=str(why)))
            continue
        champions = inherited.get(change.knob)
        if champions and champions.new == change.new:
            refused.append(Refusal(change=change, why=gate.ALREADY))
        elif champions and champions.old == change.new:
            withdraws.append(change.knob)
        else:
            changes.append(change)
    if not wrong:
        return Group(changes=changes, withdraws=withdraws)
    why_all = f"it stands or falls with {wrong[0].change.setting}"
    refused += [*wrong, *(Refusal(change=change, why=why_all) for change in changes)]
    return Group()


def _in_domain(context: SearchContext, change: Change) -> Change:
    knob = context.knobs.get(related.plain(change.knob)) or context.knobs.get(change.knob)
    if change.is_symbol and not (knob and isinstance(knob.domain, Range)):
        return change  # another change may make it visible, so only olddefconfig can tell
    if not knob:
        raise _Refused("this kernel has no such knob that may be tuned")
    if (value := knob.domain.accept(change.new)) is None:
        # Naming a locked parameter's domain would invite a value that is refused too.
        locked = change.is_parameter and context.rules.policy.objection(change)
        raise _Refused(locked or f"it takes {knob.domain}")
    return change.but(knob=knob.name, old=(context.runtime or {}).get(knob.name), new=value)


def _filled(
    context: SearchContext, sweep: Sweep, earlier: Sequence[Sweep], fixed: Sequence[Change]
) -> Sweep:
    if not (knob := context.knobs.get(sweep.knob)):
        raise _Refused("this kernel has no such knob that may be tuned")
    stage = stage_of(Change(knob=knob.name, new=""))
    if stage == BUILD:
        raise _Refused("a symbol is not swept, since each value would cost a build")
    if stage not in context.stages:
        raise _Refused(_NOT_TUNED)
    if earlier and stage != stage_of(Change(knob=earlier[0].knob, new="")):
        raise _Refused("runtime values and boot parameters are not swept in one experiment")
    if knob.name in (*(other.knob for other in earlier), *(change.knob for change in fixed)):
        raise _Refused("the experiment sets or sweeps it already")
    if len(earlier) >= MOST_SWEEPS or len(sweep.values) > MOST_VALUES:
        raise _Refused(f"at most {MOST_SWEEPS} knobs are swept, over {MOST_VALUES} values each")
    domain, bounds = knob.domain, [end for end in (sweep.low, sweep.high) if end is not None]
    named = [*sweep.values, *map(str, bounds if isinstance(domain, Range) else ())]
    if any(domain.accept(text) is None for text in named):
        raise _Refused(f"it takes {domain}")
    if bounds:
        low = Range.low if sweep.low is None else sweep.low
        domain = common(Range(low, Range.high if sweep.high is None else sweep.high), domain)
    values = sweep.values or domain.levels()[:MOST_VALUES]
    values = list(dict.fromkeys(knob.domain.accept(value) or "" for value in values))
    whys = {value: context.rules.objection(Change(knob=knob.name, new=value)) for value in values}
    present, stock = knob.value or None, (context.runtime or {}).get(knob.name)
    allowed = [value for value in values if not whys[value] and value not in (present, stock)]
    if not allowed:
        raise _Refused(next(filter(None, whys.values()), "name other values, or a range, for it"))
    return Sweep(knob=knob.name, values=allowed, present=present, stock=stock)
