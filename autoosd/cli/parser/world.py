"""The `world` commands."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, family, positive

_REHEARSING = ("rehearsal", "combined")
_PREDICTORS = ("rules", *_REHEARSING, "llm", "nothing")


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    world = family(group, "world", "predict what shell commands would do")
    snapshot = command(world, "snapshot", "world.snapshot", "take the machine's context")
    snapshot.add_argument("--out", type=Path, metavar="FILE", help="write it there too")
    diff = command(world, "diff", "world.diff", "say what differs between two snapshots")
    diff.add_argument("a", type=Path, metavar="A", help="the earlier one")
    diff.add_argument("b", type=Path, nargs="?", metavar="B", help="default: a new one")
    predict = command(world, "predict", "world.predict", "say what commands would do")
    predict.add_argument("--context", type=Path, metavar="FILE", help="default: a new snapshot")
    predict.add_argument(
        "--predictor",
        choices=_PREDICTORS,
        default="rules",
        help="default: rules, which runs nothing; rehearsal and combined run the commands in a "
        "throwaway copy of this machine",
    )
    check = command(
        world,
        "check",
        "world.check",
        "rehearse commands, and fail if they would destroy something or may do so",
    )
    check.epilog = (
        "The exit status is 0 for a pass, 3 if something would be lost, "
        "and 4 if something is unknown."
    )
    for parser in (predict, check):
        parser.add_argument("command", nargs="+", metavar="COMMAND", help="each in quotes")
        parser.add_argument("--user", metavar="NAME", help="who runs them; default: you")
    shadow = command(world, "shadow", "world.shadow", "start a shell, and record what it does")
    shadow.add_argument("--out", type=Path, required=True, metavar="FILE", help="is appended to")
    shadow.add_argument("--user", metavar="NAME", help="whose shell; default: yours")
    shadow.add_argument("--script", type=Path, metavar="FILE", help="type its lines, and run them")
    shadow.add_argument("--author", default="user", metavar="TEXT", help="who wrote the commands")
    shadow.add_argument("--consent", action="store_true", help="agree without being asked")
    shadow.add_argument("--no-trace", action="store_true", help="do not start bpftrace")
    shadow.add_argument(
        "--predictor",
        choices=_REHEARSING,
        action="append",
        help="rehearse the script's lines too, for `world score`",
    )
    for parser in (predict, check, shadow):
        parser.add_argument(
            "--time-limit",
            type=positive,
            default=60,
            metavar="SECONDS",
            help="for a rehearsed command; default: 60",
        )
    for parser in (snapshot, predict, shadow):
        parser.add_argument(
            "--watch", type=Path, action="append", metavar="DIR", help="default: the working one"
        )
    for parser in (snapshot, shadow):
        parser.add_argument("--hashes", action="store_true", help="of the files' contents too")
    export = command(world, "export", "world.export", "write a recording without names and keys")
    export.add_argument("file", type=Path, metavar="FILE", help="a recording")
    export.add_argument("--out", type=Path, required=True, metavar="FILE", help="the export")
    score = command(world, "score", "world.score", "replay recordings against predictors")
    score.add_argument("files", type=Path, nargs="+", metavar="FILE", help="recordings")
    score.add_argument(
        "--predictor", choices=_PREDICTORS, action="append", help="default: rules, and nothing"
    )
    score.add_argument("--no-roll-outs", action="store_true", help="score only single steps")
    score.add_argument("--epochs", action="store_true", help="print a row for each epoch")
    score.add_argument("--plot", type=Path, metavar="FILE", help="draw them, as SVG")
