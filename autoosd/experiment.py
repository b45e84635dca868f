"""The values that pass between the search and whatever runs its experiments.

A board and the hub both store them, so a change here is a change of both stored formats.
"""

from collections.abc import Sequence
from typing import Literal

from autoosd.bench import stages
from autoosd.bench.metrics import Shift
from autoosd.bench.verdict import CONFIDENCE, Comparison
from autoosd.change import BUILD, RUNTIME, Change, Refusal
from autoosd.knobs.kinds import at_stage, stage_of
from autoosd.machine.profile import WorkloadProfile
from autoosd.schema import Frozen, Model
from autoosd.settings import BenchSettings

# gain      may become champion
# price     measures what one defence costs, and is never promoted
# probe     is a part of a failed experiment, and only has to work
# trim      is the champion without some of its knobs
# sample    is one board's share of a hub's experiment, which the hub judges
# complete  is the champion with all of stock's modules and BTF
# point     is one run of a sweep, which only tells the optimiser where to look next
Purpose = Literal["gain", "price", "probe", "trim", "sample", "complete", "point"]
Outcome = Literal["measured", "passed", "failed", "abandoned"]

PGO_ADVISOR = "training"  # of the experiment with which a search ends


class Costs(Frozen):
    """What some changes give up."""

    defences: list[str] = []  # the knobs that lower one
    unclassified: list[str] = []  # the knobs whose bearing on security is not known
    features: list[str] = []

    def __or__(self, other: "Costs") -> "Costs":
        return Costs(
            defences=sorted({*self.defences, *other.defences}),
            unclassified=sorted({*self.unclassified, *other.unclassified}),
            features=sorted({*self.features, *other.features}),
        )


class Group(Frozen):
    """Changes that stand or fall together, at the gate and in a correction."""

    changes: list[Change] = []
    withdraws: list[str] = []  # the champion's knobs that go back to their stock values


class Sweep(Frozen):
    """A runtime knob or a boot parameter whose value is left to the optimiser.

    It has `values`, or else the range from `low` to `high`. What is not given is as in the knob's
    domain. Once the search has queued it, it always has `values`.
    """

    knob: str
    low: int | None = None
    high: int | None = None
    values: list[str] = []
    present: str | None = None  # the value that the knob has if it is left alone
    stock: str | None = None  # which differs from that if the champion changes it


def runs_for(sweeps: Sequence[Sweep], most: int) -> int:
    """Return how many runs these sweeps get: two for each value, within a limit."""
    return min(2 * sum(len(sweep.values) for sweep in sweeps), most)


class Expectation(Frozen):
    """What an advisor expects of an experiment, against the champion that it is put on top of."""

    metric: str = ""  # one of the suite's; empty for the score
    percent: float  # by which it gets better, whichever direction that is


class Plan(Frozen):
    """An experiment as an advisor asks for it, before the gate has seen it."""

    hypothesis: str = ""
    groups: list[Group] = []
    sweeps: list[Sweep] = []  # which are explored together
    expected: Expectation | None = None

    @property
    def changes(self) -> list[Change]:
        """The changes of all its groups."""
        return [change for group in self.groups for change in group.changes]


class Experiment(Frozen):
    """A candidate kernel, and what is to be found out about it."""

    id: int = 0
    campaign: int = 0
    wave: int = 0  # shared by those that run side by side, and their follow-ups; 0 while it waits
    purpose: Purpose = "gain"
    advisor: str
    own: list[Change]
    inherited: list[Change] = []  # from the champion that it is put on top of
    costs: Costs = Costs()
    config: str | None = None  # a stored config; None on the stock kernel
    baseline: str | None = None  # the stored config that `config` was made from
    whole: bool = False  # it is built as it would be promoted, and measured against stock alone
    rival: int | None = None  # the champion when it started
    to_beat: float = 1  # the ratio that its screening must exceed, or that a trim must keep
    confidence: float = CONFIDENCE
    corrects: int | None = None  # the failed experiment of whose changes it has a part
    without: list[str] = []  # the knobs of that one, or of a trimmed champion, that it leaves out
    parts: list[int] = []  # the experiments whose changes it combines
    hypothesis: str = ""
    expected: Expectation | None = None
    groups: list[list[str]] = []  # knobs that stand or fall together, or are withdrawn together
    withdrawn: list[str] = []  # assignments of earlier champions that it does not inherit
    sweeps: list[Sweep] = []  # the winning values join `own` when it starts
    point_of: int | None = None  # the experiment whose sweeps it explores

    @property
    def is_screened(self) -> bool:
        """Whether it begins with a few short runs, which decide what is worth confirming."""
        return self.purpose in ("gain", "point") and not self.parts


class Observation(Frozen):
    """What has been found out about an experiment. Until it has an outcome, that may change."""

    outcome: Outcome | None = None
    cause: str = ""
    screening: Comparison | None = None
    promising: bool = False  # by its screening
    confirmed: bool = False  # its verdict is from fresh boots
    against_baseline: Comparison | None = None
    against_stock: Comparison | None = None
    layout_luck: float = 0  # the log by which its gain over another build had to be larger
    broken_guards: list[str] = []
    proved: bool = False  # it may become champion
    inert: list[str] = []  # assignments that can have no effect in its kernel
    culprits: list[str] = []  # assignments that its runner has found to fail
    refunded: bool = False  # it was never tried, so the budget is not charged
    metrics: list[Shift] = []  # against stock
    profile: WorkloadProfile | None = None  # of a candidate that was confirmed


class Result(Model):
    """An experiment with its observation. Each runner adds its own progress."""

    experiment: Experiment
    observation: Observation = Observation()

    @property
    def id(self) -> int:
        """The number by which users know it."""
        return self.experiment.id

    @property
    def order(self) -> tuple[int, int, int]:
        """Sorts results in the order in which they started."""
        return self.experiment.campaign, self.experiment.wave, self.id

    @property
    def outcome(self) -> Outcome | None:
        """How it has ended, or None if it has not."""
        return self.observation.outcome

    @property
    def own(self) -> list[Change]:
        """Its own changes that have an effect."""
        return self._acting(self.experiment.own)

    @property
    def changes(self) -> list[Change]:
        """All its changes that have an effect, the inherited ones first."""
        return self._acting([*self.experiment.inherited, *self.experiment.own])

    @property
    def live(self) -> bool:
        """Whether it has only runtime values, and so needs no reboot."""
        changes = (*self.experiment.inherited, *self.experiment.own)
        return all(stage_of(change) == RUNTIME for change in changes)

    @property
    def counts(self) -> bool:
        """Whether it is charged to the budget of trials."""
        experiment = self.experiment
        follows_up = experiment.corrects or experiment.parts or self.observation.refunded
        follows_up = follows_up or experiment.advisor == PGO_ADVISOR
        return experiment.purpose in ("gain", "price", "sample") and not follows_up

    def _acting(self, changes: list[Change]) -> list[Change]:
        return [change for change in changes if change.assignment not in self.observation.inert]

    def observe(self, **facts: object) -> None:
        """Replace the observation by one that has these facts too."""
        self.observation = self.observation.but(**facts)

    def layout_luck(self, layout_percent: float) -> float:
        """Return what its gain must exceed, as a log, before that is credited to a new build."""
        experiment = self.experiment
        if experiment.purpose != "gain" or experiment.whole or not at_stage(self.own, BUILD):
            return 0
        return stages.layout_luck(layout_percent, experiment.confidence)

    def judge(self, baseline: Comparison, stock: Comparison, bench: BenchSettings) -> None:
        """End it with the verdict of its confirmation, against the baseline and against stock."""
        causes, luck = self.observation.broken_guards, self.layout_luck(bench.layout_percent)
        wins = baseline.verdict == stock.verdict == "better" and not causes
        if wins and baseline.least(luck) <= 1:
            wins, causes = False, [stages.why_not_credited(baseline.ratio - 1, "the baseline")]
        if self.experiment.purpose == "trim":
            wins &= stock.least() * (1 + bench.margin_percent / 100) >= self.experiment.to_beat
        proved = wins and self.experiment.purpose in ("gain", "trim", "complete")
        self.observe(against_baseline=baseline, against_stock=stock, confirmed=True, proved=proved)
        self.observe(layout_luck=luck)
        self.end("measured", "; ".join(causes))

    def end(self, outcome: Outcome, cause: str = "") -> None:
        """Give it its outcome."""
        self.observe(outcome=outcome, cause=cause)


class SearchState(Frozen):
    """What a search remembers besides its results."""

    advisor: str = ""  # who gave the latest advice
    notes: str = ""  # that it has left for its next round
    rounds: int = 0
    empty_rounds: int = 0  # in a row, with nothing to try
    refused: list[Refusal] = []
    refused_on: str | None = None  # the stored config on which they were
    learnt: list[int] = []  # the experiments whose lessons have been drawn
    suspects: dict[int, list[str]] = {}  # for a failed experiment, the advisor's guesses
    built_ahead: list[list[int]] = []  # groups of experiments whose combined kernel was asked for
