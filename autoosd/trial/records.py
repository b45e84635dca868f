"""What a board stores about a campaign. A change here is a change of the stored format."""

from collections.abc import Iterable
from typing import Literal

from autoosd.bench.sample import Sample
from autoosd.build.builder import Toolchain
from autoosd.change import STAGES, Change, Stage
from autoosd.experiment import Outcome, Result, SearchState
from autoosd.kexec.image import Kernel
from autoosd.machine.forecast import Forecast
from autoosd.machine.snapshot import Snapshot
from autoosd.machine.survey import Survey
from autoosd.schema import Frozen, Model

# The `training` kernel is the candidate with counters, for a profile-guided build.
Role = Literal["stock", "baseline", "candidate", "training"]
Status = Literal["active", "paused", "finished", "stopped", "failed"]
# What a kernel that was built for a quick trial goes without.
Part = Literal["modules", "btf"]
# A `void` boot was cut short by something that says nothing about its kernel.
BootPhase = Literal["jumping", "checking", "measuring", "measured", "trained", "failed", "void"]


class Request(Frozen):
    """What a person or a hub has asked a campaign to do."""

    version: Literal[2] = 2
    # A `sample` is this board's share of a fleet's experiment.
    # A `carry` confirms a promoted tuning's changes on a new stock kernel.
    purpose: Literal["tune", "drill", "reprove", "try", "sample", "complete", "carry"] = "tune"
    given: list[Change] = []  # what to try, where no advisor is asked
    lease: int | None = None
    boots: int = 0  # of each kernel before the first verdict, if not as the settings say
    to_beat: float = 1  # the ratio of what a carry has brought back so far
    modules: list[str] = []  # that the hub has built
    whole: bool = False  # it is to be promoted
    completes: int | None = None  # the trial that is to be completed, and then promoted
    approved: bool = False  # with its unclassified changes
    now: bool = False  # once it is promoted, it is not to wait for the next boot
    profiled: bool = False  # the hub wants the candidate's profile


class Setup(Frozen):
    """All that is fixed when a campaign begins."""

    stages: list[Stage] = list(STAGES)
    objective: str
    suite: str = "quick"
    benchmark_id: str = ""  # changes with anything that would make scores incomparable
    started: float
    stock: Kernel
    stock_identity: str = ""
    cmdline: str
    modules: list[str] = []  # those that every built kernel must have
    wanted_modules: list[str] | None = None  # those that are built, if not all in the config
    can_train: bool = False  # a profile can be taken here, and the builder can use it
    lost_defences: list[str] = []  # that the toolchain cannot build, so no built kernel has
    keep: dict[str, str] = {}  # the symbols that this machine was seen to need, and why
    drivers: dict[str, list[str]] = {}  # the same symbols, by the name of what they build


class Campaign(Model):
    """Trials toward one objective, within one budget."""

    id: int = 0
    request: Request = Request()
    setup: Setup
    search: SearchState = SearchState()
    status: Status = "active"
    note: str = ""  # why it is not active, or what it waits for
    baseline: str | None = None  # a stored config; None while no kernel can be built
    survey: Survey | None = None
    resets: int = 0  # since a candidate was last measured
    working_in: str | None = None  # the boot on stock that is not expected to end

    @property
    def ended(self) -> bool:
        """Whether it can never go on."""
        return self.status not in ("active", "paused")


class Boot(Model):
    """One run of one kernel in a trial. For runtime values, it is a turn with no reboot."""

    role: Role
    nonce: str
    phase: BootPhase = "jumping"
    origin: str  # the boot ID that the jump started from
    jumped_at: float
    boot_id: str | None = None
    cause: str = ""
    sample: Sample | None = None
    old_pstore: list[str] = []  # the records that were there before the jump

    @property
    def open(self) -> bool:
        """Whether it has yet to end."""
        return self.phase in ("jumping", "checking", "measuring")


class Trial(Result):
    """An experiment on this machine, with how far it has got."""

    kernels: dict[str, Kernel] = {}  # by role; empty until all are installed
    toolchain: Toolchain | None = None  # of its training kernel
    lacks: list[Part] = []
    not_built: list[str] = []  # descriptions of what stock has, and even its whole kernel has not
    incomplete: str = ""  # why the last try at completing it came to nothing
    schedule: list[Role] = []
    screened: int = 0  # so many boots at the start of the schedule only decide whether to go on
    reference: float | None = None  # for a point, stock's score as an earlier point measured it
    boots: list[Boot] = []
    before: Snapshot | None = None  # what a healthy boot must bring back
    forecast: Forecast | None = None
    sysctls: list[str] = []  # the baseline's, until the candidate's have been compared with them
    seconds: dict[str, float] = {}

    @property
    def phase(self) -> Literal["queued", "building", "booting", "ended"]:
        """How far it has got."""
        if self.outcome:
            return "ended"
        if not self.experiment.wave:
            return "queued"
        return "booting" if self.kernels else "building"

    @property
    def wants_baseline(self) -> bool:
        """Whether stock, rebuilt, is measured beside it if that can be had."""
        experiment = self.experiment
        is_judged = experiment.purpose not in ("probe", "point")
        return bool(experiment.config) and not experiment.whole and is_judged

    @property
    def needs_baseline(self) -> bool:
        """Whether it has Kconfig changes of its own, which must beat more than a rebuild."""
        return self.wants_baseline and any(change.is_built_in for change in self.own)

    @property
    def open_boot(self) -> Boot | None:
        """The boot that is under way."""
        return self.boots[-1] if self.boots and self.boots[-1].open else None

    @property
    def measured(self) -> int:
        """How many boots of the schedule are done."""
        return sum(boot.phase == "measured" for boot in self.boots)

    @property
    def is_screening(self) -> bool:
        """Whether its next boot belongs to the screening."""
        return self.measured < self.screened

    def samples(self, role: Role, with_screening: bool = False) -> list[Sample]:
        """Return the samples of one kernel that its verdict rests on, or all of them."""
        measured = [boot for boot in self.boots if boot.phase == "measured"]
        latest = measured[0 if with_screening else self.screened :] or measured
        return [boot.sample for boot in latest if boot.role == role and boot.sample]

    def spend(self, phase: str, seconds: float) -> None:
        """Charge it with some time."""
        self.seconds[phase] = round(self.seconds.get(phase, 0.0) + max(seconds, 0.0), 1)

    def end(self, outcome: Outcome, cause: str = "") -> None:
        """Give it its outcome, and drop what only its boots needed."""
        super().end(outcome, cause)
        self.before, self.sysctls = None, []


def hours_of(trials: Iterable[Trial]) -> float:
    """Return the hours that these trials have taken, in all their phases."""
    return sum(sum(trial.seconds.values()) for trial in trials) / 3600
