"""Taking a campaign out of the daemon's hands."""

from autoosd.kexec import jump
from autoosd.trial import machine
from autoosd.trial.records import Campaign, Status
from autoosd.trial.store import Store
from autoosd.watchdog import arming

_RESTART_GRACE_SECONDS = 30


def release_machine() -> None:
    """Have the guard, if there is one, reboot into stock unless the daemon comes back first."""
    jump.unload()
    arming.set_deadline(_RESTART_GRACE_SECONDS)


def void_open_boot(store: Store, campaign: Campaign, cause: str) -> None:
    """So that the reboot which follows is not held against the kernel."""
    trial = machine.current_trial(store.trials(campaign))
    if trial and trial.open_boot:
        machine.void_boot(trial, cause)
        store.save(trial)


def leave(store: Store, campaign: Campaign, status: Status, note: str) -> None:
    """Pause the campaign, or end it along with its unfinished trials."""
    void_open_boot(store, campaign, note)
    campaign.status, campaign.note = status, note
    unfinished = [t for t in store.trials(campaign) if campaign.ended and t.phase != "ended"]
    for trial in unfinished:
        trial.end("abandoned", f"the campaign ended: {note}")
    store.save(campaign, *unfinished)
    store.resume_at_boot(False)
