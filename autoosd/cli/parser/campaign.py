"""The commands that prepare, steer and show a campaign."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, positive


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    command(group, "doctor", "machine.doctor", "say what this machine can tune, and why not more")
    command(group, "plan", "plan.plan", "say what a campaign would cost; runs the benchmark")
    command(group, "install", "machine.install", "install the systemd units; starts nothing")
    command(group, "uninstall", "machine.uninstall", "restore stock, and remove the units")
    command(group, "drill", "steering.drill", "prove that the watchdog resets a hung kernel")
    command(group, "status", "reading.status", "show the campaign and its champion")
    command(group, "trials", "reading.trials", "list the trials")
    show = command(group, "show", "reading.show", "show one trial in full")
    show.add_argument("trial", type=positive, metavar="N", help="the trial's number")
    command(group, "pause", "steering.pause", "pause the campaign, and return to stock")
    command(group, "resume", "steering.resume", "go on with a paused campaign")
    command(group, "stop", "steering.stop", "end the campaign, and return to stock")
    own = command(group, "try", "trying.try_changes", "take your own changes through one trial")
    own.add_argument("--cmdline", default="", metavar="ARGS", help="boot parameters")
    own.add_argument(
        "--set", action="append", default=[], metavar="KNOB=VALUE", help="a knob of any kind"
    )
    symbols = own.add_mutually_exclusive_group()
    symbols.add_argument("--fragment", type=Path, metavar="FILE", help="Kconfig lines")
    symbols.add_argument("--config", type=Path, metavar="FILE", help="a whole config")
