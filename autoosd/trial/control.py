"""Starting and halting a campaign from outside the daemon."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from autoosd.errors import EXPECTED, AutoosdError, explain
from autoosd.host import systemd
from autoosd.host.journal import Event, report
from autoosd.knobs import runtime
from autoosd.settings import STATE_DIR
from autoosd.trial import this_machine
from autoosd.trial.interrupt import halting_as, leave, release_machine, return_to_service
from autoosd.trial.records import Campaign, Request, Status
from autoosd.trial.store import Store, writer_lock


def under_way(state_dir: Path) -> Campaign:
    """Return the campaign that is active or paused. Raises an error if there is none."""
    with closing(Store(state_dir)) as store:
        campaign = store.campaign()
    if not campaign or campaign.ended:
        raise AutoosdError("no campaign is under way", "`systemctl start autoosd` starts one")
    return campaign


def is_served(state_dir: Path) -> bool:
    """Whether systemd's units work on this state directory. They serve only one."""
    return state_dir.resolve() == STATE_DIR.resolve() and systemd.is_init()


def require_served(state_dir: Path, subject: str) -> None:
    """Raise an error unless systemd's units work on this state directory."""
    if not is_served(state_dir):
        raise AutoosdError(
            f"{subject} takes autoosd's units, which need systemd and know only {STATE_DIR}",
            "see `autoosctl doctor`, and give no --state-dir",
        )


def is_daemon_active(state_dir: Path) -> bool:
    """Whether the daemon is running, or has a campaign to resume after a reboot."""
    state = systemd.systemctl("is-active", systemd.DAEMON_UNIT, check=False).strip()
    # It has ended just before a reboot, and has yet to start just after one.
    return state not in ("inactive", "failed") or Store(state_dir).resumes_at_boot


def daemon_error() -> str:
    """Return the error with which the daemon last ended in this boot, or "" if none."""
    (unit,) = systemd.unit_properties([systemd.DAEMON_UNIT], "ActiveState", "StatusText")
    return unit.get("StatusText", "") if unit.get("ActiveState") == "failed" else ""


def start_following(state_dir: Path) -> None:
    """Start the unit that follows kernel updates, and enters a champion that is due."""
    if is_served(state_dir):
        systemd.systemctl("start", "--no-block", systemd.FOLLOW_UNIT, check=False)


def stop_following(state_dir: Path) -> None:
    """Stop that unit, so that it does not act on a promotion that is being changed."""
    if is_served(state_dir):
        systemd.systemctl("stop", systemd.FOLLOW_UNIT, check=False)


@contextmanager
def _daemon_stopped(state_dir: Path) -> Iterator[None]:
    """Change the state in the daemon's stead. A machine in a trial then reboots into stock."""
    served = is_served(state_dir)
    if served:
        # Also cancels a start that this boot has queued, which would resume the campaign.
        systemd.systemctl("stop", systemd.RESUME_UNIT, systemd.DAEMON_UNIT)
    with writer_lock(state_dir):
        yield
        if served:
            runtime.undo()  # a daemon that was killed has left that to its timer
            return_to_service(Store(state_dir))
    if this_machine.running().temporary:
        release_machine()


def halt(state_dir: Path, status: Status, note: str) -> Campaign:
    """Pause or end the campaign that is under way."""
    campaign = under_way(state_dir)
    with (
        halting_as(status, note) if is_served(state_dir) else nullcontext(),
        _daemon_stopped(state_dir),
        closing(Store(state_dir, writable=True)) as store,
    ):
        # A daemon that was running has recorded this already.
        if (latest := store.campaign()) and not latest.ended:
            leave(store, latest, status, note)
    return campaign


def stop_any(state_dir: Path, note: str = "stopped with autoosctl") -> None:
    """See to it that no campaign runs or resumes, whatever has become of the database."""
    try:
        with closing(Store(state_dir)) as store:
            campaign = store.campaign()
        if campaign and not campaign.ended:
            halt(state_dir, "stopped", note)
    except EXPECTED as error:
        report(Event.NOTICE, f"the end of the campaign is not recorded: {explain(error).cause}")
    if (store := Store(state_dir)).resumes_at_boot:
        with _daemon_stopped(state_dir):
            store.resume_at_boot(False)
            store.request.delete()


def check_is_free(store: Store, purpose: str) -> None:
    """Raise an error if a campaign is in the way of a request with this purpose."""
    campaign = store.campaign()
    if campaign and campaign.status == "active":
        raise AutoosdError("a campaign is running", "wait for it, or end it with `autoosctl stop`")
    # A paused campaign that is asked for a drill goes on after it.
    if campaign and not campaign.ended and purpose != "drill":
        raise AutoosdError("a campaign is paused", "resume it, or end it with `autoosctl stop`")


def request(state_dir: Path, wish: Request) -> None:
    """Start the daemon on something other than tuning."""
    if not systemd.is_init():
        raise AutoosdError("systemd is not this machine's init", "see `autoosctl doctor`")
    with writer_lock(state_dir), closing(Store(state_dir, writable=True)) as store:
        check_is_free(store, wish.purpose)
        store.request.save(wish)
    try:
        systemd.systemctl("start", systemd.DAEMON_UNIT)
    except AutoosdError:
        store.request.delete()
        raise
