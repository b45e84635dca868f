"""Commands that steer a campaign: pause, resume, stop and drill."""

from argparse import Namespace
from contextlib import suppress

from autoosd.cli.output import Reply
from autoosd.errors import InputError
from autoosd.host import systemd
from autoosd.monitor import metrics
from autoosd.settings_files import load_settings
from autoosd.trial import control, this_machine
from autoosd.trial.records import Request, Status
from autoosd.watchdog import arming


def _halt(arguments: Namespace, status: Status) -> Reply:
    campaign = control.halt(arguments.state_dir, status, f"{status} with autoosctl")
    with suppress(InputError):
        metrics.publish(arguments.state_dir, load_settings(arguments.settings))
    reboots = this_machine.running().temporary
    text = f"Campaign {campaign.id} is {status}."
    if reboots:
        text += " The machine is about to reboot into the stock kernel."
    return Reply({"campaign": campaign.id, "status": status, "reboots": reboots}, text)


def pause(arguments: Namespace) -> Reply:
    """Pause the campaign. A machine in a trial's boot reboots into stock."""
    return _halt(arguments, "paused")


def stop(arguments: Namespace) -> Reply:
    """End the campaign. A machine in a trial's boot reboots into stock."""
    return _halt(arguments, "stopped")


def resume(arguments: Namespace) -> Reply:
    """Start the daemon on the campaign that is under way."""
    campaign = control.under_way(arguments.state_dir)
    systemd.systemctl("start", systemd.DAEMON_UNIT)
    return Reply({"campaign": campaign.id, "status": "active"}, f"Campaign {campaign.id} goes on.")


def drill(arguments: Namespace) -> Reply:
    """Start the watchdog's drill afresh."""
    arming.possible_recipes(load_settings(arguments.settings))  # refuse here, if at all
    control.request(arguments.state_dir, Request(purpose="drill"))
    text = "The drill has begun, and reboots the machine six times. See `autoosctl status`."
    return Reply({"status": "active"}, text)
