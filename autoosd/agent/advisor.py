"""What an advisor is shown, and what it gives back."""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from autoosd.agent.llm.question import Usage
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Menu, Resolver
from autoosd.change import BOOT, BUILD, RUNTIME, STAGES, Change, Refusal, Stage
from autoosd.experiment import Plan, Result
from autoosd.knobs import catalog, evidence, space
from autoosd.knobs.catalog import Entry, entries
from autoosd.knobs.domain import Knob
from autoosd.knobs.kind import KernelFacts
from autoosd.knobs.kinds import at_stage, kind_of, stage_of
from autoosd.knobs.rules import Rules
from autoosd.machine.profile import WorkloadProfile
from autoosd.machine.survey import Survey
from autoosd.settings import BenchSettings, WorkloadSettings

# Builds are scarce, so many Kconfig changes share one. The others come cheaper.
MOST_CHANGES: Mapping[Stage, int] = {RUNTIME: 4, BOOT: 3, BUILD: 16}


@dataclass(frozen=True)
class Judge:
    """What measures the experiments, and what counts as a gain."""

    suite: str = "quick"
    bench: BenchSettings = field(default_factory=BenchSettings)
    workload: WorkloadSettings | None = None


@dataclass(frozen=True)
class SearchContext:
    """All that an advisor is shown for one round, and the rules that its advice must pass."""

    objective: str
    seed: int
    config: Config
    tree: Menu  # empty where no kernel can be built
    rules: Rules
    resolver: Resolver | None = None
    stages: Collection[Stage] = STAGES
    first: bool = True  # later rounds build on what the first has found, and ask less
    runtime: Mapping[str, str] | None = None  # live values; None without a machine to look at
    in_use: Collection[str] = ()  # the symbols that the machine needs
    passed_over: Collection[str] = ()  # assignments that were tried, or cannot be
    refused: Sequence[Refusal] = ()  # in earlier rounds; the advisor is told why
    survey: Survey = field(default_factory=Survey)  # with the champion's profile, or stock's
    results: Sequence[Result] = ()  # this campaign's, without the points of sweeps
    champion: Result | None = None
    notes: str = ""  # the advisor's own, from its last round
    trials_left: int = 1
    builds_left: int = 1
    hours_left: float | None = None
    sweep_runs: int = 0  # the most that the sweeps of one plan get
    judge: Judge = field(default_factory=Judge)
    stock_profile: WorkloadProfile | None = None
    failure_logs: Callable[[int], Sequence[str]] | None = None  # by trial; a hub has none

    @cached_property
    def kernel(self) -> KernelFacts:
        """The kernel that the advice is for."""
        return KernelFacts(self.config, self.tree)

    @cached_property
    def knobs(self) -> Mapping[str, Knob]:
        """The knobs of every kind that may be named here, with their values, domains and help."""
        return space.knobs(self.kernel, self.runtime, self.rules.domains, self.rules.inherited)

    @cached_property
    def workloads(self) -> set[str]:
        """The sorts of workload that the objective names, or that the user's own one shows."""
        profile = self.survey.profile if self.judge.suite == "workload" else None
        return {
            *catalog.workloads(self.objective),
            *(evidence.workloads(profile) if profile else ()),
        }

    @cached_property
    def _for_this_hardware(self) -> Sequence[Entry]:
        absent = self.rules.constraints.topology.absent_hardware
        return [entry for entry in entries().values() if not entry.missing_hardware(absent)]

    @cached_property
    def serving(self) -> Mapping[str, int]:
        """The rank of each catalog entry that serves here. What the profile calls for has 0."""
        profile = self.survey.profile
        remedies = evidence.remedies(profile) if profile else set()
        # No cost outweighs the objective's choice between latency and throughput.
        sides = {"latency", "throughput"} - self.workloads
        ranks = {}
        for entry in self._for_this_hardware:
            if entry.not_for in self.workloads:
                continue
            if entry.change().knob in remedies and entry.workloads not in sides:
                ranks[entry.set] = 0
            elif entry.suits(self.workloads):
                ranks[entry.set] = entry.rank
        return ranks

    @cached_property
    def ranked(self) -> Sequence[Entry]:
        """The catalog's entries for this hardware by rank, with those that serve here first."""
        # Entries that need two sorts at once are the most specific, so they lead their rank.
        specific = [entry for entry in self._for_this_hardware if "+" in entry.workloads]
        others = [entry for entry in self._for_this_hardware if "+" not in entry.workloads]
        random.Random(self.seed).shuffle(others)
        ranks = self.serving
        return sorted(
            [*specific, *others], key=lambda e: (e.set not in ranks, ranks.get(e.set, e.rank))
        )

    def is_open(self, change: Change) -> bool:
        """Whether a change is of a tuned stage, has not been passed over, and is allowed."""
        fresh = change.assignment not in self.passed_over
        return stage_of(change) in self.stages and fresh and not self.rules.objection(change)

    def move(self, entry: Entry) -> Change | None:
        """Return a catalog entry as a change, or None if it would change nothing here."""
        change = entry.change()
        stage = stage_of(change)
        if stage == BUILD:
            knob = kind_of(change.knob).discover(change.knob, self.kernel)
            return entry.change(knob.value) if knob and knob.accept(change.new) else None
        if stage == BOOT or self.runtime is None:
            differs = stage == BOOT or entry.differs
            return change if differs and entry.applies_to(self.config) else None
        now = self.runtime.get(change.knob)
        return entry.change(now) if now not in (None, change.new) else None

    def open_move(self, entry: Entry) -> Change | None:
        """Return a catalog entry as a change, if that is still to be tried here."""
        change = self.move(entry)
        return change if change and self.is_open(change) else None

    def cheapest(self, change: Change) -> Change:
        """Return an open boot parameter or runtime value that does the same, or else `change`."""
        twins = (
            self.move(entry) for entry in entries().values() if entry.like == change.assignment
        )
        for cheaper in map(self.cheapest, filter(None, twins)):
            if self.is_open(cheaper):
                return cheaper
        return change

    def one_of_each(self, changes: Iterable[Change]) -> list[Change]:
        """Return the first of the changes for each knob, and for each Kconfig choice."""
        taken: dict[str, Change] = {}
        for change in changes:
            option = self.kernel.options.get(change.knob)
            taken.setdefault((option and option.choice) or change.knob, change)
        return list(taken.values())

    def one_round(self, changes: Iterable[Change]) -> list[Change]:
        """Return as many of the changes as one round takes, each in its cheapest form."""
        taken: list[Change] = []
        for change in self.one_of_each(map(self.cheapest, changes)):
            if len(at_stage(taken, stage_of(change))) < MOST_CHANGES[stage_of(change)]:
                taken.append(change)
        return taken


@dataclass(frozen=True)
class Advice:
    """What an advisor proposes in one round."""

    changes: list[Change]  # these become one experiment for each stage, after the plans
    refused: list[Refusal] = field(default_factory=list)  # by the advisor's own checks
    plans: Sequence[Plan] = ()  # each becomes one experiment, in this order
    notes: str = ""  # which it is shown in its next round


@dataclass(frozen=True)
class Failure:
    """What an advisor is told about a failed trial."""

    changes: Sequence[Change]
    cause: str
    log: Sequence[str]


class Advisor(Protocol):
    """Proposes changes, and guesses which of them have made a trial fail."""

    @property
    def name(self) -> str:
        """The name that trials and the journal give as the source of the advice."""

    @property
    def usage(self) -> Usage:
        """What its questions to a model have cost so far."""

    def advise(self, context: SearchContext) -> Advice:
        """Return one round of changes to try."""

    def suspects(self, failure: Failure) -> list[str]:
        """Return the knobs that may have caused the failure, the likeliest first."""
