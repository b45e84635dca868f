"""Commands that steer a campaign: pause, resume and stop."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path

from autoosd.cli.output import Reply
from autoosd.errors import AutoosdError
from autoosd.host import systemd
from autoosd.trial import board
from autoosd.trial.interrupt import leave, release_machine
from autoosd.trial.records import Campaign, Status
from autoosd.trial.store import Store, writer_lock


def _unfinished(store: Store) -> Campaign:
    campaign = store.campaign()
    if not campaign or campaign.ended:
        raise AutoosdError("no campaign is under way", "`systemctl start autoosd` starts one")
    return campaign


def _peek(state_dir: Path) -> Campaign:
    with closing(Store(state_dir)) as store:
        return _unfinished(store)


def _halt(state_dir: Path, status: Status) -> Reply:
    campaign = _peek(state_dir)
    if systemd.is_init():
        # Also cancels a start that this boot has queued, which would resume the campaign.
        systemd.systemctl("stop", systemd.RESUME_UNIT, systemd.DAEMON_UNIT)
    with writer_lock(state_dir), closing(Store(state_dir, writable=True)) as store:
        leave(store, _unfinished(store), status, f"{status} with autoosctl")
    text = f"Campaign {campaign.id} is {status}."
    reboots = not board.running().at_home
    if reboots:
        release_machine()
        text += " The machine reboots into the stock kernel in half a minute."
    return Reply({"campaign": campaign.id, "status": status, "reboots": reboots}, text)


def pause(arguments: Namespace) -> Reply:
    return _halt(arguments.state_dir, "paused")


def stop(arguments: Namespace) -> Reply:
    return _halt(arguments.state_dir, "stopped")


def resume(arguments: Namespace) -> Reply:
    campaign = _peek(arguments.state_dir)
    systemd.systemctl("start", systemd.DAEMON_UNIT)
    return Reply({"campaign": campaign.id, "status": "active"}, f"Campaign {campaign.id} goes on.")
