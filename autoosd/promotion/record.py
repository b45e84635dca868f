"""A promoted champion, and the rules by which it is kept or given up."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from autoosd.agent.policy import untraded
from autoosd.errors import AutoosdError
from autoosd.host import files
from autoosd.host.document import Document
from autoosd.kexec.image import Kernel
from autoosd.knobs import Change
from autoosd.schema import Model
from autoosd.settings import SecuritySettings, Settings
from autoosd.trial.records import Campaign, Trial
from autoosd.world.snapshot import Snapshot

# Over the months services come and go, and boards move to other networks. These seldom change,
# and a gateway counts only while it is routed to.
_LASTING = ("link:", "mount:", "gateway:")
PROVE_AGAIN = "`autoosctl reprove` tries the same changes again"


class Promotion(Model):
    version: Literal[2] = 2
    trial: int
    kernel: Kernel
    changes: list[Change]
    live: bool = False  # runtime values on the stock kernel, so there is no jump
    defences: list[str] = []
    ratio: float
    yardstick: str = ""
    stock: str  # the identity of the kernel that it was proved against
    needs: Snapshot
    rollout: int | None = None  # the hub's, that brought it
    dropped: str = ""  # why it is no longer entered
    # A boot counts as a failure from before its jump until it has ended cleanly.
    failures: int = 0
    nonce: str | None = None  # of the latest jump
    healthy_boot: str | None = None
    ailment: str = ""

    def reason_to_drop(self, stock: str, drilled: bool, settings: Settings) -> str | None:
        if stock != self.stock:
            return f"the stock kernel was updated, and it was proved on the old one; {PROVE_AGAIN}"
        if not (drilled or self.live):
            return "the drill no longer holds; run `autoosctl drill`, and promote it again"
        if why := _against_policy(self.defences, settings.security):
            return why
        if self.failures >= settings.champion.max_failures:
            last = f" ({self.ailment})" if self.ailment else ""
            return f"{self.failures} boots in a row failed or ended uncleanly{last}; {PROVE_AGAIN}"
        return None


def _against_policy(defences: list[str], security: SecuritySettings) -> str | None:
    if lowered := untraded(defences, security):
        return f"it lowers {', '.join(lowered)}, which security.trade does not give up"
    return None


def objection(trial: Trial, security: SecuritySettings, approved: bool) -> AutoosdError | None:
    if why := _against_policy(trial.defences, security):
        return AutoosdError(why, 'name them there, and set security.policy = "trade"')
    if trial.unclassified and not approved:
        return AutoosdError(
            f"nothing says whether these bear on security: {', '.join(trial.unclassified)}",
            f"read `autoosctl show {trial.id}`, then run `autoosctl promote --approve`",
        )
    return None


def of_trial(campaign: Campaign, trial: Trial, healthy: Snapshot) -> Promotion:
    return Promotion(
        trial=trial.id,
        kernel=trial.kernels["candidate"],
        changes=trial.changes,
        live=trial.live,
        defences=trial.defences,
        ratio=trial.against_stock.ratio if trial.against_stock else 1,
        yardstick=campaign.yardstick,
        stock=campaign.stock_identity,
        # A unit that had failed already is no news.
        needs=Snapshot(
            entries={
                entry: value
                for entry, value in healthy.entries.items()
                if entry.startswith(_LASTING) or value == "failed"
            }
        ),
    )


def stored(state_dir: Path) -> Document[Promotion]:
    # Version 2 adds `kernel.more_initrds`, which has a default.
    return Document(state_dir / "promotion.json", Promotion, migrations=[lambda data: None])


def lock(state_dir: Path) -> AbstractContextManager[None]:
    return files.locked(state_dir / "promotion.lock")
