"""Updates of the stock kernel: whether one is installed, and how far a tuning has followed it."""

import re
from pathlib import Path
from typing import Literal

from autoosd.change import STAGE_NAMES, Stage
from autoosd.deploy.record import Promotion
from autoosd.deploy.tuning import Tuning
from autoosd.host.document import Document
from autoosd.host.installation import ROOT
from autoosd.kexec import image
from autoosd.schema import Model
from autoosd.settings import Settings, StockSettings
from autoosd.trial.records import Campaign

# The package hooks make it. It is in /run, so an update can ask for one reboot at most.
QUEUED = Path("/run/autoosd/kernel-installed")
STATES = ("none", "under way", "carried", "partly carried", "not carried")


class Carry(Model):
    """A tuning on its way to another stock kernel. Each stage is a campaign of one trial."""

    version: Literal[1] = 1
    tuning: Tuning
    stock: str  # the identity of the kernel that it is carried to
    stages: list[Stage]  # those that are left; each has the changes of the cheaper ones too
    asked: bool = False  # by a person, so `updates.reboots` does not apply
    concluded: int = 0  # the last campaign that needs no more attention
    # Of the first stage:
    retried: bool = False  # the next stage has had its second try
    tries: int = 0  # at building its kernel, or at finding the machine quiet
    built: bool = False
    held_by: str = ""  # what it waits for, other than the reboot policy
    # Of the stages before:
    promoted: int | None = None  # the trial
    to_beat: float = 1  # its ratio
    left_out: dict[str, str] = {}  # assignments, each with the reason
    failures: dict[Stage, str] = {}  # why a stage was not promoted

    @property
    def release(self) -> str:
        """The release of the kernel that it is carried to."""
        return image.release_in(self.stock)

    @property
    def state(self) -> str:
        """How far it has got, as one of STATES."""
        if self.stages:
            return "under way"
        if not self.promoted:
            return "not carried"
        return "partly carried" if self.failures else "carried"

    def awaits(self, campaign: Campaign) -> bool:
        """Whether this is the campaign of its present stage."""
        is_new = campaign.request.purpose == "carry" and campaign.id > self.concluded
        return bool(self.stages) and is_new and campaign.setup.stock_identity == self.stock


def describe(carry: Carry) -> str:
    """Say in one line how far a carry has got, or what has come of it."""
    subject = f"trial {carry.tuning.trial} is"
    if carry.stages:
        doing = carry.held_by or f"its {STAGE_NAMES[carry.stages[0]]} are next"
        parts = [f"{subject} being carried over to Linux {carry.release}: {doing}"]
    else:
        parts = [f"{subject} {carry.state} over to Linux {carry.release}"]
    if carry.promoted:
        parts.append(f"trial {carry.promoted} is promoted, at {carry.to_beat:.3f} of stock")
    elif not (carry.stages or carry.asked):
        parts.append("the machine stays on stock")
    parts += [f"with its {STAGE_NAMES[stage]}, {why}" for stage, why in carry.failures.items()]
    parts += [f"{change} is left out: {why}" for change, why in carry.left_out.items()]
    return "; ".join(parts)


def stored(state_dir: Path) -> Document[Carry]:
    """Return the file of the carry that is under way, or that ended last."""
    return Document(state_dir / "carry.json", Carry)


def may_reboot(settings: Settings) -> bool:
    """Whether following an update may reboot the machine, when the reboot policy allows it."""
    choice = settings.updates.reboots
    return choice == "allowed" or (choice == "in window" and bool(settings.manners.windows))


def pending_update(promotion: Promotion, settings: Settings, root: Path = ROOT) -> str | None:
    """Say that an installed kernel will end this champion at its first boot, and what follows."""
    release = None if promotion.dropped else installed_update(promotion.stock, settings.stock, root)
    if not release:
        return None
    ends = f"Linux {release} is installed, and a boot into it drops the champion"
    return f"{ends}; {outlook(promotion, settings)}"


def outlook(promotion: Promotion, settings: Settings) -> str:
    """Say what becomes of this champion after a kernel update."""
    if promotion.rollout is not None:
        return "the hub carries its changes over"
    if not settings.updates.follow:
        return "`autoosctl reprove` then tries its changes again"
    if promotion.live or may_reboot(settings):
        return "its changes are then confirmed on the new kernel, and promoted again"
    return (
        "set manners.windows if autoosd may then reboot to prove it again,"
        " or else only runtime values come back"
    )


def installed_update(stock: str, settings: StockSettings, root: Path = ROOT) -> str | None:
    """Return the release of an installed kernel that is an update of the one with this identity."""
    release, images = image.release_in(stock), image.installed_images(root)
    # A backup or a rescue image has no modules of that name.
    whole = (name for name in images if (root / "lib/modules" / name).is_dir())
    newest = max(whole, key=version_key, default=release)
    if version_key(newest) > version_key(release):
        return newest
    # Debian and vendors also replace an image and keep its release.
    own = settings.image or images.get(release)
    is_replaced = own and own.exists() and not stock.endswith(image.file_stamp(own))
    return release if is_replaced else None


def version_key(release: str) -> list[tuple[str, int]]:
    """Return a key that sorts releases as a bootloader does."""
    return [(text, int(number or 0)) for text, number in re.findall(r"(\D*)(\d*)", release)]
