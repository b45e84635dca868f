"""The commands that report, promote and export a campaign's result."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, positive
from autoosd.knobs.kinds import KINDS


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    report = command(
        group, "report", "reporting.report", "write a campaign's results as one HTML file"
    )
    report.add_argument(
        "--out",
        type=Path,
        default="autoosd-report.html",
        metavar="FILE",
        help="default: autoosd-report.html",
    )
    export = command(
        group, "export", "reporting.export", "write the champion's changes and the results to files"
    )
    export.add_argument(
        "--out", type=Path, default="autoosd-export", metavar="DIR", help="default: autoosd-export"
    )
    formats = [file.format for kind in KINDS for file in kind.exports]
    formats += ["tuned", "tuned-script", "tuning", "json", "csv", "deb", "rpm"]
    export.add_argument(
        "--format", choices=formats, help="print only this one; deb and rpm are built into --out"
    )
    for parser in (report, export):
        parser.add_argument("--campaign", type=positive, metavar="N", help="default: the latest")
    promote = command(group, "promote", "promoting.promote", "use the champion at every boot")
    promote.add_argument("--approve", action="store_true", help="accept its unclassified changes")
    promote.add_argument("--trial", type=int, metavar="N", help="another proved trial")
    promote.add_argument(
        "--now",
        action="store_true",
        help="set its runtime values at once, and reboot when allowed if it needs that",
    )
    command(group, "history", "champions.history", "list every champion, and what became of it")
    command(group, "verify", "champions.verify", "check that the promoted changes are in effect")
    command(
        group,
        "reprove",
        "promoting.reprove",
        "try the promoted changes on the present stock kernel",
    )
    rollback = command(
        group,
        "rollback",
        "promoting.rollback",
        "undo the promotion, and return to the stock kernel",
    )
    rollback.add_argument("--no-reboot", action="store_true", help="leave a champion running")
    rollback.add_argument(
        "--previous", action="store_true", help="return to the champion before, and not to stock"
    )
    command(group, "signing-key", "signing.key", "make a key for Secure Boot; say how to enrol it")
    more = command(group, "add-modules", "modules.add", "build more modules for the champion")
    more.add_argument("names", nargs="*", metavar="MODULE", help="as lsmod prints it")
    more.add_argument("--all", action="store_true", help="every module in its config")
