"""Boot safety, as pure functions. What to try is the search's business.

The daemon dies at every jump. So all that it does follows from one question: given what is
stored and the kernel that is running, what comes next?
"""

import enum
from collections.abc import Sequence

from autoosd.machine.reboot_policy import Blocker
from autoosd.settings import CampaignSettings
from autoosd.trial.board import Running
from autoosd.trial.records import Campaign, Role, Trial
from autoosd.watchdog.drill import Drill

VOID_BOOT_LIMIT = 5


class Step(enum.Enum):
    """What the daemon does next."""

    SEARCH = enum.auto()
    BUILD = enum.auto()
    JUMP = enum.auto()
    TAKE_TURN = enum.auto()
    ARRIVE = enum.auto()
    CHECK = enum.auto()
    MEASURE = enum.auto()
    JUDGE = enum.auto()
    CANCEL_JUMP = enum.auto()
    RECORD_RESET = enum.auto()
    DRILL = enum.auto()
    WATCH_DRILL = enum.auto()
    REFUSE = enum.auto()
    WAIT = enum.auto()
    REBOOT_TO_STOCK = enum.auto()
    FINISH = enum.auto()
    EXIT = enum.auto()


def decide(campaign: Campaign, trial: Trial | None, running: Running, drill: Drill | None) -> Step:
    """Return the next step. `trial` is the one that started last, which may have ended."""
    if drill and drill.attempt:
        return Step.WATCH_DRILL
    if trial and (boot := trial.open_boot):
        if running.boot_id == boot.origin:
            return Step.CANCEL_JUMP
        if running.nonce != boot.nonce or boot.boot_id not in (None, running.boot_id):
            return Step.RECORD_RESET
        return {"jumping": Step.ARRIVE, "checking": Step.CHECK}.get(boot.phase, Step.MEASURE)
    active = campaign.status == "active"
    booting = trial if trial and trial.phase == "booting" and active else None
    if booting and booting.measured == len(booting.schedule):
        return Step.JUDGE
    if not running.on_stock:
        # Only a boot that has just proved itself is trusted to start the next one.
        if active and drill and drill.healthy_boot == running.boot_id:
            return Step.DRILL
        return Step.JUMP if _was_measured(booting, running) else Step.REBOOT_TO_STOCK
    if not active:
        return Step.EXIT
    if reason_to_finish(campaign, running, drill):
        return Step.FINISH
    if campaign.request.purpose != "drill":
        if not trial or trial.outcome:
            return Step.SEARCH  # before the drill, so that a builder works during it
        if trial.live:
            return Step.TAKE_TURN if booting else Step.BUILD
    if not drill or not drill.clears(running.machine):
        failed = drill and drill.stage == "failed" and drill.machine == running.machine
        return Step.REFUSE if failed else Step.DRILL
    return Step.JUMP if booting else Step.BUILD


def reason_to_finish(campaign: Campaign, running: Running, drill: Drill | None) -> str | None:
    """Say why a campaign on stock ends, whatever its search would like."""
    if running.stock != campaign.setup.stock_identity:
        return f"the stock kernel changed to {running.release}"
    if campaign.request.purpose == "drill" and drill and drill.clears(running.machine):
        return "the drill has passed"
    return None


def _was_measured(trial: Trial | None, running: Running) -> bool:
    last = trial.boots[-1] if trial and trial.boots else None
    return bool(last and last.phase == "measured" and last.boot_id == running.boot_id)


def is_trusted(trial: Trial | None, running: Running, drill: Drill | None) -> bool:
    """Whether this boot is fit to stay in for a while."""
    drilled = drill is not None and drill.healthy_boot == running.boot_id
    # Such as a boot that an upgrade kept busy, and which must not end in the middle of that.
    boots = trial.boots if trial else []
    blameless = any(b.phase in ("void", "trained") and b.boot_id == running.boot_id for b in boots)
    return not running.temporary or drilled or blameless or _was_measured(trial, running)


def yield_to(blocker: Blocker, running: Running, linger_seconds: float) -> Step:
    """Return what becomes of a blocked reboot. Only stock or a champion waits for ever."""
    if not running.temporary:
        return Step.WAIT
    return (
        Step.WAIT
        if blocker.any_reboot and running.uptime < linger_seconds
        else Step.REBOOT_TO_STOCK
    )


def count_reset(campaign: Campaign, budget: CampaignSettings) -> None:
    """Note an unplanned reset, and fail the campaign after too many in a row."""
    campaign.resets += 1
    if campaign.resets >= budget.max_resets and campaign.status == "active":
        campaign.status = "failed"
        campaign.note = f"the machine was reset {campaign.resets} times in a row"


def schedule(roles: Sequence[Role], boots: int) -> list[Role]:
    """Order the boots forwards, then backwards, so that slow drift falls on every kernel alike."""
    return [role for turn in range(boots) for role in (roles[::-1] if turn % 2 else roles)]


def probe_schedule(failed: Trial) -> list[Role]:
    """Return the fewest boots that can show the same failure."""
    if not failed.boots:
        return []
    return ["candidate"] if failed.boots[-1].role == "candidate" else ["candidate", "stock"]


def void_boot(trial: Trial, cause: str) -> None:
    """Close the open boot, blaming no kernel."""
    boot = trial.boots[-1]
    boot.phase, boot.cause = "void", cause
    if sum(other.phase == "void" and not other.sample for other in trial.boots) >= VOID_BOOT_LIMIT:
        trial.end("abandoned", f"{VOID_BOOT_LIMIT} boots could not be measured; the last: {cause}")


def fail_boot(campaign: Campaign, trial: Trial, cause: str, landed: bool | None) -> None:
    """Close the open boot as failed, and draw the consequences.

    `landed` is whether the new kernel is known to have run, or known not to have.
    """
    boot = trial.boots[-1]
    # A jump that never lands may be the fault of the kernel that it left.
    left_candidate = landed is not True and any(
        other.role == "candidate" and other.boot_id == boot.origin for other in trial.boots
    )
    if landed is False and not left_candidate:
        void_boot(trial, cause)
        return
    boot.phase, boot.cause = "failed", cause
    if boot.role == "candidate":
        trial.end("failed", cause)
    elif left_candidate:
        trial.end("failed", f"the jump out of the candidate failed: {cause}")
    elif sum(other.phase == "failed" and other.role == boot.role for other in trial.boots) > 1:
        # Once may be a power cut. Twice is the kernel.
        give_up_on(boot.role, campaign, trial, cause)


def give_up_on(role: Role, campaign: Campaign, trial: Trial, cause: str) -> None:
    """Do without a kernel that the candidate was to be compared with, or trained by."""
    cause = f"the {role} kernel itself failed: {cause}"
    if role == "training":
        trial.end("abandoned", cause)
        return
    if role == "stock":
        trial.end("abandoned", cause)
        campaign.status, campaign.note = "failed", cause
        return
    campaign.baseline = None
    if trial.needs_baseline:
        trial.observe(refunded=True)
        trial.end("abandoned", cause)
        return
    # It starts again, against stock alone.
    trial.kernels = {}
    for boot in trial.boots:
        if boot.phase == "measured":
            boot.phase, boot.cause = "void", cause
