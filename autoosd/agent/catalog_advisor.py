"""The advisor that needs no model: the catalog's entries, by the profile and by rank."""

from collections.abc import Iterator, Sequence

from autoosd.agent.advisor import Advice, Failure, SearchContext
from autoosd.agent.llm.question import Usage
from autoosd.agent.plans import MOST_SWEEPS, check
from autoosd.build.flags import LTO, MARCH, THIN
from autoosd.build.kconfig import sizing
from autoosd.build.kconfig.config import number, with_changes
from autoosd.change import BUILD, RUNTIME, Change
from autoosd.experiment import Group, Plan, Sweep
from autoosd.knobs import domain, tunables
from autoosd.knobs.kinds import at_stage
from autoosd.knobs.kinds.compiler import HELP

_LEAST_PROCESSORS = 2  # that an SMP kernel can be built for


def suited(context: SearchContext) -> list[Change]:
    """Return the open changes that serve the workload, the best first."""
    serving = (entry for entry in context.ranked if entry.set in context.serving)
    return list(filter(None, map(context.open_move, serving)))


def fitted(context: SearchContext) -> list[Change]:
    """Return the open changes that fit the kernel to its hardware."""
    return list(filter(context.is_open, (*_sizes(context), *_instructions(context))))


def unlocked(context: SearchContext, planned: Sequence[Change]) -> list[Change]:
    """Return the serving symbols that Kconfig lets change only together with the planned ones.

    NO_HZ_FULL hides TICK_CPU_ACCOUNTING, for example, and LATENCYTOP selects SCHEDSTATS.
    """
    config, resolver = context.config, context.resolver
    unoffered = (e for e in context.ranked if e.set in context.serving and not context.move(e))
    wanted = (entry.change(config.get(entry.change().knob, "n")) for entry in unoffered)
    locked = [c for c in wanted if c.is_symbol and c.old != c.new and context.is_open(c)]
    if not (resolver and planned and locked):
        return []

    def taking_effect(changes: Sequence[Change]) -> set[str]:
        resolved = resolver.resolve(with_changes(config, changes))
        return {change.knob for change in locked if resolved.get(change.knob, "n") == change.new}

    knobs = taking_effect([*planned, *locked]) - taking_effect(planned) - taking_effect(locked)
    return [change for change in locked if change.knob in knobs]


def _round(context: SearchContext) -> list[Change]:
    """Return a few of the cheap changes, and all that take a build, since one build takes them."""
    moves = suited(context)
    cheap = [change for change in context.one_round(moves) if not change.is_built_in]
    built = context.one_of_each([*fitted(context), *at_stage(moves, BUILD)])
    return [*cheap, *built, *unlocked(context, built)]


def _instructions(context: SearchContext) -> Iterator[Change]:
    """Yield the largest instruction set that every processor has."""
    for name in context.rules.constraints.topology.instruction_sets[:1]:
        if context.config.get(MARCH) != name:
            yield Change(knob=MARCH, new=name, reason=HELP[MARCH])


def _with_clang(context: SearchContext) -> list[Plan]:
    """Return ThinLTO as an experiment of its own, once the config has been tuned."""
    change = Change(knob=LTO, new=THIN, reason=HELP[LTO])
    is_asked = any(refusal.change.knob == LTO for refusal in context.refused)
    if context.first or is_asked or not context.is_open(change):
        return []
    return [Plan(hypothesis=HELP[LTO], groups=[Group(changes=[change])])]


def _sizes(context: SearchContext) -> Iterator[Change]:
    """Yield the changes that size the kernel for its hardware."""
    config, processors = context.config, context.rules.constraints.topology.processors
    enough = max(processors, _LEAST_PROCESSORS)
    if not processors:
        return
    if config.get("CONFIG_MAXSMP") == "y":
        yield Change.parse("CONFIG_MAXSMP=n", "y", "Sets of processors get a fixed, small size.")
    if number(now := config.get(sizing.PROCESSORS)) > enough:
        why = "Sets of processors, and loops over them, shrink to what the machine can have."
        yield Change.parse(f"{sizing.PROCESSORS}={enough}", now, why)
    if config.get("CONFIG_NUMA") == "y":
        yield Change.parse("CONFIG_NUMA=n", "y", "Allocations stop choosing among one node.")


def _sweeps(context: SearchContext, taken: list[Change]) -> list[Plan]:
    """Return a sweep of the ranges that suit the user's workload, and have not been swept.

    Values that are fitted to a microbenchmark would say nothing about the machine's real work.
    """
    if context.first or context.judge.suite != "workload" or RUNTIME not in context.stages:
        return []
    done = {sweep.knob for result in context.results for sweep in result.experiment.sweeps}
    sorts, sweeps = context.workloads, []
    for name, row in tunables.table().items():
        is_new = name not in done and all(change.knob != name for change in taken)
        if is_new and name in context.rules.domains and sorts.intersection(row.workloads.split()):
            values = domain.common(context.rules.domains[name], domain.parse(row.sweep)).levels()
            sweeps += [Sweep(knob=name, values=values)] if values else []
    hypothesis = f"Other values suit this workload ({', '.join(sorted(sorts - {'any'}))})."
    plan = check(context, Plan(hypothesis=hypothesis, sweeps=sweeps[:MOST_SWEEPS])).plan
    return [plan] if plan.sweeps else []


class CatalogAdvisor:
    """Proposes the best-ranked entries that serve the workload, and suspects nothing."""

    name = "catalog"

    @property
    def usage(self) -> Usage:
        return Usage()

    def advise(self, context: SearchContext) -> Advice:
        changes = _round(context)
        return Advice(changes, plans=[*_sweeps(context, changes), *_with_clang(context)])

    def suspects(self, failure: Failure) -> list[str]:
        return []
