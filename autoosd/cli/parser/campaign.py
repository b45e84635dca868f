"""The commands that prepare, steer and show a campaign."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, positive


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    command(group, "doctor", "machine.doctor", "check what this machine can tune")
    command(group, "plan", "plan.plan", "show what a campaign would try, and what it would cost")
    explain = command(
        group, "explain", "explaining.explain", "say what a knob does, and why it was tried or not"
    )
    explain.add_argument(
        "knob", metavar="KNOB[=VALUE]", help="such as psi, vm.swappiness or CONFIG_HZ_100=y"
    )
    _add_try(group)
    status = command(group, "status", "status.status", "show the campaign's progress and result")
    status.add_argument("--watch", action="store_true", help="keep showing it until it ends")
    command(group, "trials", "reading.trials", "list the trials")
    show = command(group, "show", "reading.show", "show one trial in full")
    show.add_argument("trial", type=positive, metavar="N", help="the trial's number")
    command(group, "pause", "steering.pause", "pause the campaign, and return to the stock kernel")
    command(group, "resume", "steering.resume", "continue a paused campaign")
    command(group, "stop", "steering.stop", "end the campaign, and return to the stock kernel")
    command(group, "drill", "steering.drill", "test the watchdog; reboots the machine six times")
    command(group, "install", "machine.install", "install the systemd units, and start nothing")
    command(group, "uninstall", "machine.uninstall", "undo all tuning, and remove the units")


def _add_try(group: Any) -> None:
    own = command(group, "try", "trying.try_changes", "measure your own changes; may reboot")
    own.add_argument("--cmdline", default="", metavar="ARGS", help="boot parameters to add")
    own.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KNOB=VALUE",
        help="a knob of any kind, such as sysctl:vm.swappiness=10; may be repeated",
    )
    symbols = own.add_mutually_exclusive_group()
    symbols.add_argument("--fragment", type=Path, metavar="FILE", help="some Kconfig lines")
    symbols.add_argument("--config", type=Path, metavar="FILE", help="a whole kernel config")
    symbols.add_argument(
        "--tuning", type=Path, metavar="FILE", help="what `export --format tuning` wrote elsewhere"
    )
    own.add_argument(
        "--other-kernel", action="store_true", help="accept a tuning from another kernel release"
    )
    own.add_argument("--dry-run", action="store_true", help="check the changes; start nothing")
    own.add_argument("--yes", action="store_true", help="do not ask if some changes are refused")
