"""The `fleet` commands."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, family, positive


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    fleet = family(group, "fleet", "tune many boards through a hub")
    made = {
        name: command(fleet, name, f"fleet.{name}", summary)
        for name, summary in (
            ("status", "show the classes, campaigns and rollouts"),
            ("boards", "list the boards"),
            ("audit", "show who has done what"),
            ("token", "make a token, and print it"),
            ("tokens", "list the tokens"),
            ("revoke", "shut a board or a token out"),
            ("start", "start a campaign for a class"),
            ("stop", "stop a class's campaign"),
            ("rollout", "bring a class's champion to its boards, in waves"),
            ("pause", "give out no more trials or rollouts"),
            ("resume", "give out trials and rollouts again"),
            ("cap", "show or limit how many boards may be down at once"),
            ("rollback", "return a class to its champion before, or every board to stock"),
            ("retry", "offer a board that is held back its champion again"),
            ("lessons", "list what a class's trials have shown"),
            ("forget", "delete a lesson, so that its changes may be tried again"),
            ("build", "be one of the fleet's builders"),
        )
    }
    for parser in made.values():
        parser.add_argument("--hub", metavar="URL", help="default: fleet.url")
        parser.add_argument(
            "--token-file", type=Path, metavar="FILE", help="default: fleet.token_file"
        )
    for name in ("start", "stop", "rollout", "lessons", "forget"):
        made[name].add_argument("board_class", metavar="CLASS", help="the start of its ID")
    made["forget"].add_argument("number", type=positive, metavar="N", help="the lesson's number")
    made["retry"].add_argument("number", type=positive, metavar="N", help="the board's ID")
    made["rollback"].add_argument(
        "board_class",
        nargs="?",
        metavar="CLASS",
        help="the start of its ID; default: all, to stock",
    )
    made["rollback"].add_argument(
        "--stock", action="store_true", help="return the class to stock, not to its champion before"
    )
    made["boards"].add_argument(
        "--attention", action="store_true", help="those in need of a person"
    )
    made["token"].add_argument(
        "role", choices=["join", "builder", "viewer", "operator"], help="its rights"
    )
    made["token"].add_argument("--name", metavar="TEXT", help="for the audit log")
    made["revoke"].add_argument("what", choices=["board", "token"], help="which of the two")
    made["revoke"].add_argument("number", type=positive, metavar="N", help="its ID")
    made["cap"].add_argument(
        "caps",
        nargs="*",
        metavar="[LABEL=]N",
        help="the caps to change; `default` restores a fifth, and LABEL=none removes that cap",
    )
    rollout, build = made["rollout"], made["build"]
    rollout.set_defaults(config=None)
    rollout.add_argument("--approve", action="store_true", help="accept its unclassified changes")
    rollout.add_argument(
        "--soak",
        type=int,
        default=1800,
        metavar="SECONDS",
        help="how long a wave must run it before the next begins; default: 1800",
    )
    rollout.add_argument(
        "--silence",
        type=positive,
        default=600,
        metavar="SECONDS",
        help="how long a board that has it may be silent; default: 600",
    )
    rollout.add_argument(
        "--cmdline", default="", metavar="ARGS", help="your own boot parameters instead"
    )
    rollout.add_argument(
        "--set", action="append", default=[], metavar="KNOB=VALUE", help="your own change instead"
    )
    rollout.add_argument(
        "--fragment", type=Path, metavar="FILE", help="your own Kconfig lines instead"
    )
    build.add_argument("--source", type=Path, help="default: build.source")
    build.add_argument("--arch", metavar="A", help="the boards'; default: this machine's")
    build.add_argument("--cache-dir", type=Path, metavar="DIR", help="default: build.cache_dir")
