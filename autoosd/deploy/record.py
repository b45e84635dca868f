"""A promoted champion, and the rules by which it is kept or given up."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal

from autoosd.change import Change
from autoosd.deploy import tuning as tunings
from autoosd.deploy import whole
from autoosd.deploy.tuning import Tuning
from autoosd.errors import AutoosdError
from autoosd.experiment import Costs
from autoosd.host import cmdline, files
from autoosd.host.document import Document
from autoosd.kexec.image import Kernel
from autoosd.kexec.reboot import CHAMPION_PARAMETER
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.kind import Launch
from autoosd.knobs.kinds import launch_of
from autoosd.knobs.policy import lowered_defences
from autoosd.machine import features
from autoosd.machine.snapshot import Snapshot
from autoosd.schema import Model
from autoosd.settings import Settings
from autoosd.trial.records import Campaign, Part, Trial

# Over the months services come and go, and boards move to other networks. These seldom change,
# and a gateway counts only while it is routed to.
_LASTING = ("link:", "mount:", "gateway:")
PROVE_AGAIN = "`autoosctl reprove` tries the same changes again"
STOCK_UPDATED = "the stock kernel was updated, and it was proved on the old one"


class Promotion(Model):
    """A tuning with the kernel that carries it, and how its boots have gone."""

    version: Literal[2] = 2
    tuning: Tuning
    kernel: Kernel
    lacks: list[Part] = []
    stock: str  # the identity of the kernel that it was proved against
    needs: Snapshot
    rollout: int | None = None  # the hub's, that brought it
    origin: Tuning | None = None  # what the user promoted, if this was carried over from that
    since: int = 0  # when it was promoted, in seconds since 1970; 0 if that is not known
    due_in: str | None = None  # a boot that is not to wait for the next one to enter it
    dropped: str = ""  # why it is no longer entered
    outdated: bool = False  # it was dropped for an update, and through no fault of its own
    # A boot counts as a failure from before its jump until it has ended cleanly.
    failures: int = 0
    nonce: str | None = None  # of the latest jump
    unchecked: bool = False  # from its entry to the end of that boot's health check
    healthy_boot: str | None = None
    health_failure: str = ""

    @property
    def trial(self) -> int:
        """The number of the trial that proved it."""
        return self.tuning.trial

    @property
    def launch(self) -> Launch:
        """What it takes to run it."""
        return launch_of(self.tuning.changes)

    @property
    def live(self) -> bool:
        """Whether it has only runtime values, and so needs no jump."""
        return not (self.launch.symbols or self.launch.parameters)

    def follows(self, settings: Settings) -> bool:
        """Whether this machine carries it over to each new stock kernel. A hub does its own."""
        is_sound = self.outdated or not self.dropped
        return settings.updates.follow and is_sound and self.rollout is None

    def stock_cmdline(self, running: str) -> str:
        """Return the command line of a boot that may be this champion's, without its parameters."""
        if CHAMPION_PARAMETER not in cmdline.parameters(running):
            return running
        return cmdline.without(running, cmdline.parameters(" ".join(self.launch.parameters)))

    def objection(self, settings: Settings, constraints: Constraints) -> AutoosdError | None:
        """Say why its changes are no longer allowed."""
        return tunings.objection(self.tuning.changes, self.tuning.costs, settings, constraints)

    def reason_to_drop(
        self, drilled: bool, settings: Settings, constraints: Constraints
    ) -> str | None:
        """Say why this boot, on the stock kernel that it was proved against, must not enter it."""
        if not (drilled or self.live):
            return "the drill no longer holds; run `autoosctl drill`, and promote it again"
        if why := self.objection(settings, constraints):
            return str(why)
        if missing := whole.missing(self.lacks, settings):
            return f"its kernel lacks {missing}; `autoosctl promote` completes it"
        if self.failures >= settings.champion.max_failures:
            last = f" ({self.health_failure})" if self.health_failure else ""
            return f"{self.failures} boots in a row failed or ended uncleanly{last}; {PROVE_AGAIN}"
        return None


def objection(
    trial: Trial, settings: Settings, constraints: Constraints, approved: bool
) -> AutoosdError | None:
    """Say why this trial's changes may not be promoted."""
    costs = trial.experiment.costs
    if why := tunings.objection(trial.changes, costs, settings, constraints):
        return why
    if costs.unclassified and not approved:
        return AutoosdError(
            f"nothing says whether these bear on security: {', '.join(costs.unclassified)}",
            f"read `autoosctl show {trial.id}`, then run `autoosctl promote --approve`",
        )
    return None


def losses(trial: Trial, settings: Settings) -> list[str]:
    """Describe all that the machine goes without, once this trial is promoted."""
    costs = trial.experiment.costs
    found = [features.describe(name) for name in costs.features]
    found += [f"the defence {knob}" for knob in costs.defences]
    found += [whole.NAMES[part] for part in trial.lacks if part not in whole.required(settings)]
    return found + trial.not_built


def of_trial(campaign: Campaign, trial: Trial, healthy: Snapshot) -> Promotion:
    """Return the promotion of a trial, on a machine that is now as `healthy` has it."""
    # A unit that had failed already is no news.
    needs = {
        entry: value
        for entry, value in healthy.entries.items()
        if entry.startswith(_LASTING) or value == "failed"
    }
    return Promotion(
        tuning=Tuning.of(campaign, trial),
        kernel=trial.kernels["candidate"],
        lacks=trial.lacks,
        stock=campaign.setup.stock_identity,
        needs=Snapshot(entries=needs),
    )


def stored(state_dir: Path) -> Document[Promotion]:
    """Return the file of the promotion."""
    return Document(state_dir / "promotion.json", Promotion, migrations=[_from_format_1])


def _from_format_1(record: dict[str, Any]) -> None:
    """Rewrite a promotion of format 1, with costs by today's rules. No built kernel was whole."""
    changes = [Change.load(change) for change in record.pop("changes", [])]
    costs = Costs.load({"defences": record.pop("defences", [])})
    costs |= Costs(defences=lowered_defences(changes, {}), features=features.given_up(changes))
    record["tuning"] = {
        "changes": changes,
        "costs": costs,
        "trial": record.pop("trial", None),
        "against_stock": {"verdict": "better", "ratio": record.pop("ratio", None)},
        "benchmark_id": record.pop("yardstick", ""),
        "measured_on": str(record.get("stock")).partition(" ")[0],
    }
    record["health_failure"] = record.pop("ailment", "")
    record["lacks"] = ["modules", "btf"] if any(change.is_symbol for change in changes) else []
    record.pop("live", None)


def lock(state_dir: Path) -> AbstractContextManager[None]:
    """Return the lock that is held while the promotion is changed."""
    return files.locked(state_dir / "promotion.lock")


@contextmanager
def changing(state_dir: Path) -> Iterator[Promotion | None]:
    """Yield the promotion under its lock, and store it afterwards if it has changed."""
    document = stored(state_dir)
    with lock(state_dir):
        promotion = document.load()
        before = promotion and promotion.dump_json()
        yield promotion
        if promotion and promotion.dump_json() != before:
            document.save(promotion)


def make_due(state_dir: Path, boot_id: str) -> None:
    """Have the promoted champion entered without waiting for the next boot, unless it runs."""
    with changing(state_dir) as promotion:
        if promotion and promotion.healthy_boot != boot_id:
            promotion.due_in = boot_id
