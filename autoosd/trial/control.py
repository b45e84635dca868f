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


def stop_any(state_dir: Path) -> None:
    """See to it that no campaign runs or resumes, whatever has become of the database."""
    try:
        with closing(Store(state_dir)) as store:
            campaign = store.campaign()
        if campaign and not campaign.ended:
            halt(state_dir, "stopped", "stopped with autoosctl")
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
