"""The advisor that needs no model: the catalog's entries, by the profile and by rank."""

import random
from collections.abc import Iterator
from dataclasses import replace

from autoosd.agent.advisor import Advice, Failure, SearchContext
from autoosd.agent.llm.question import Usage
from autoosd.agent.plans import MOST_SWEEPS, check
from autoosd.build.kconfig import sizing
from autoosd.build.kconfig.config import number
from autoosd.change import RUNTIME, Change
from autoosd.experiment import Plan, Sweep
from autoosd.knobs import catalog, domain, evidence, tunables
from autoosd.knobs.catalog import Entry, entries

_LEAST_PROCESSORS = 2  # that an SMP kernel can be built for


def _workloads(context: SearchContext) -> set[str]:
    """Return the sorts of workload that the objective names, or that the user's own one shows."""
    profile = context.survey.profile if context.judge.suite == "workload" else None
    return {
        *catalog.workloads(context.objective),
        *(evidence.workloads(profile) if profile else ()),
    }


def _serving(context: SearchContext) -> dict[str, int]:
    """Return the rank of each entry that serves here. What the profile calls for has rank 0."""
    profile, sorts = context.survey.profile, _workloads(context)
    remedies = evidence.remedies(profile) if profile else set()
    # No cost outweighs the objective's choice between latency and throughput.
    sides = {"latency", "throughput"} - sorts
    ranks = {}
    for entry in entries().values():
        if entry.change().knob in remedies and entry.workloads not in sides:
            ranks[entry.set] = 0
        elif sorts.intersection(entry.workloads.split()):
            ranks[entry.set] = entry.rank
    return ranks


def ranked(context: SearchContext) -> list[Entry]:
    """Return the catalog's entries by rank, with those that serve the workload first."""
    found, ranks = list(entries().values()), _serving(context)
    random.Random(context.seed).shuffle(found)
    return sorted(found, key=lambda e: (e.set not in ranks, ranks.get(e.set, e.rank)))


def _round(context: SearchContext) -> list[Change]:
    serving = ranked(context)[: len(_serving(context))]
    # Left to a later round, since any of them has the whole kernel compiled anew.
    sizes = () if context.first else filter(context.is_open, _sizes(context))
    return context.one_round([*sizes, *filter(None, map(context.open_move, serving))])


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
    sorts, sweeps = _workloads(context), []
    for name, row in tunables.table().items():
        is_new = name not in done and all(change.knob != name for change in taken)
        if is_new and name in context.rules.domains and sorts.intersection(row.workloads.split()):
            values = domain.common(context.rules.domains[name], domain.parse(row.sweep)).levels()
            sweeps += [Sweep(knob=name, values=values)] if values else []
    hypothesis = f"Other values suit this workload ({', '.join(sorted(sorts - {'any'}))})."
    plan = check(context, Plan(hypothesis=hypothesis, sweeps=sweeps[:MOST_SWEEPS])).plan
    return [plan] if plan.sweeps else []


def _compiled_out(changes: list[Change]) -> list[str]:
    """Return those that stand in for a symbol, and need another that `changes` turn off."""
    off = {change.knob.removeprefix("CONFIG_") for change in changes if change.new == "n"}
    chosen = filter(None, (entries().get(change.assignment) for change in changes))
    return [entry.set for entry in chosen if entry.like and off.intersection(entry.needs.split())]


class CatalogAdvisor:
    """Proposes the best-ranked entries that serve the workload, and suspects nothing."""

    name = "catalog"

    @property
    def usage(self) -> Usage:
        return Usage()

    def advise(self, context: SearchContext) -> Advice:
        changes = _round(context)
        # Beside PREEMPT_DYNAMIC=n, only PREEMPT_NONE=y does what preempt=none would.
        if useless := _compiled_out(changes):
            changes = _round(replace(context, passed_over={*context.passed_over, *useless}))
        return Advice(changes, plans=_sweeps(context, changes))

    def suspects(self, failure: Failure) -> list[str]:
        return []
