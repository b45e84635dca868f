"""Taking a campaign out of the daemon's hands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autoosd.host import files, systemd
from autoosd.kexec import reboot
from autoosd.machine import reboot_policy
from autoosd.trial import state_machine
from autoosd.trial.board import Board
from autoosd.trial.records import Campaign, Status
from autoosd.trial.store import Store
from autoosd.watchdog import arming

_RESTART_GRACE_SECONDS = 30
_PACKAGES_GRACE_SECONDS = 1800
_HALT = Path("/run/autoosd/halt")


@contextmanager
def halting_as(status: Status, note: str) -> Iterator[None]:
    """Tell a daemon that is stopped during the block what is to become of its campaign."""
    files.write_text(_HALT, f"{status} {note}")
    try:
        yield
    finally:
        _HALT.unlink(missing_ok=True)


def reason_for_stop() -> tuple[Status, str]:
    """Return the status and the note for the campaign of a daemon that is being stopped."""
    status, _, note = (files.read_attribute(_HALT) or "").partition(" ")
    return "stopped" if status == "stopped" else "paused", note or "the service was stopped"


def release_machine() -> None:
    """Have the guard, if there is one, reboot into stock unless the daemon comes back first."""
    reboot.unload()
    if holder := arming.current_deadline() and reboot_policy.package_manager():
        # The package manager may be removing autoosd.
        arming.set_deadline(_PACKAGES_GRACE_SECONDS, released=True)
        arming.expire_deadline_after(holder)
    else:
        arming.set_deadline(_RESTART_GRACE_SECONDS, released=True)


def restore(store: Store, board: Board) -> None:
    """Put the machine back into service, if it was drained."""
    if store.drained:
        board.policy.restore()
        store.mark_drained(False)


def return_to_service(store: Store) -> None:
    """Have the restore hooks run: now, or at the next boot if this one is about to end."""
    if store.drained and not store.resumes_at_boot:
        systemd.systemctl("start", "--no-block", systemd.RESTORE_UNIT, check=False)


def expect_reboot(store: Store, campaign: Campaign, cause: str) -> None:
    """Void the open boot and the drill's attempt, before a reboot that is no part of them.

    It is then neither held against a kernel nor credited to the watchdog.
    """
    # The reset test is itself part of a reboot, and records whether it ran.
    if (drill := store.drill.load()) and drill.attempt and drill.stage != "reset":
        drill.attempt = drill.healthy_boot = None
        store.drill.save(drill)
    campaign.working_in = None
    trial = next((t for t in store.unfinished_trials(campaign) if t.open_boot), None)
    if trial:
        state_machine.void_boot(trial, cause)
    store.save(campaign, *filter(None, [trial]))


def leave(store: Store, campaign: Campaign, status: Status, note: str) -> None:
    """Pause the campaign, or end it along with its unfinished trials."""
    expect_reboot(store, campaign, note)
    campaign.status, campaign.note = status, note
    unfinished = store.unfinished_trials(campaign) if campaign.ended else []
    for trial in unfinished:
        trial.end("abandoned", f"the campaign ended: {note}")
    store.save(campaign, *unfinished)
    store.resume_at_boot(False)
