"""Commands that steer a campaign: pause, resume, stop and drill."""

from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path

from autoosd.cli.output import Reply
from autoosd.errors import AutoosdError, InputError
from autoosd.host import runtime, systemd
from autoosd.monitor import metrics
from autoosd.settings import STATE_DIR, load_settings
from autoosd.trial import board
from autoosd.trial.interrupt import leave, release_machine, return_to_service
from autoosd.trial.records import Campaign, Request, Status
from autoosd.trial.store import Store, writer_lock
from autoosd.watchdog import arming


def _unfinished(store: Store) -> Campaign:
    campaign = store.campaign()
    if not campaign or campaign.ended:
        raise AutoosdError("no campaign is under way", "`systemctl start autoosd` starts one")
    return campaign


def _peek(state_dir: Path) -> Campaign:
    with closing(Store(state_dir)) as store:
        return _unfinished(store)


def is_served(state_dir: Path) -> bool:
    """The units serve one state directory, and another is none of their business."""
    return state_dir.resolve() == STATE_DIR.resolve() and systemd.is_init()


def _halt(arguments: Namespace, status: Status) -> Reply:
    state_dir = arguments.state_dir
    campaign = _peek(state_dir)
    served = is_served(state_dir)
    if served:
        # Also cancels a start that this boot has queued, which would resume the campaign.
        systemd.systemctl("stop", systemd.RESUME_UNIT, systemd.DAEMON_UNIT)
    with writer_lock(state_dir), closing(Store(state_dir, writable=True)) as store:
        leave(store, _unfinished(store), status, f"{status} with autoosctl")
        if served:
            runtime.undo()  # a daemon that was killed has left that to its timer
            return_to_service(store)
    with suppress(InputError):
        metrics.publish(state_dir, load_settings(arguments.settings).monitor)
    text = f"Campaign {campaign.id} is {status}."
    reboots = board.running().temporary
    if reboots:
        release_machine()
        text += " The machine is about to reboot into the stock kernel."
    return Reply({"campaign": campaign.id, "status": status, "reboots": reboots}, text)


def pause(arguments: Namespace) -> Reply:
    return _halt(arguments, "paused")


def stop(arguments: Namespace) -> Reply:
    return _halt(arguments, "stopped")


def resume(arguments: Namespace) -> Reply:
    campaign = _peek(arguments.state_dir)
    systemd.systemctl("start", systemd.DAEMON_UNIT)
    return Reply({"campaign": campaign.id, "status": "active"}, f"Campaign {campaign.id} goes on.")


def request(state_dir: Path, wish: Request) -> None:
    """Start the daemon on something other than tuning."""
    if not systemd.is_init():
        raise AutoosdError("systemd is not this machine's init", "see `autoosctl doctor`")
    with writer_lock(state_dir), closing(Store(state_dir, writable=True)) as store:
        campaign = store.campaign()
        if campaign and campaign.status == "active":
            raise AutoosdError("a campaign is running", "`autoosctl pause` it first")
        # A paused campaign that is asked for a drill goes on after it.
        if campaign and not campaign.ended and wish.purpose != "drill":
            raise AutoosdError("a campaign is paused", "resume it, or `autoosctl stop` it")
        store.request.save(wish)
    try:
        systemd.systemctl("start", systemd.DAEMON_UNIT)
    except AutoosdError:
        store.request.delete()
        raise


def drill(arguments: Namespace) -> Reply:
    arming.possible_recipes(load_settings(arguments.settings).watchdog)  # refuse here, if at all
    request(arguments.state_dir, Request(purpose="drill"))
    text = "The drill has begun, and reboots the machine five times. See `autoosctl status`."
    return Reply({"status": "active"}, text)
