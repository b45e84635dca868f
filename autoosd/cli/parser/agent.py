"""The commands that show lessons, and what passes to and from the model."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, positive


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    lessons = command(group, "lessons", "lessons.list_all", "list what earlier trials have shown")
    verbs = lessons.add_subparsers(metavar="COMMAND")
    command(verbs, "list", "lessons.list_all", "list them; this is the default")
    export = command(verbs, "export", "lessons.export", "write them for another machine")
    export.add_argument("file", type=Path, nargs="?", metavar="FILE", help="default: print them")
    adopt = command(verbs, "import", "lessons.adopt", "add those of another machine")
    adopt.add_argument("file", type=Path, metavar="FILE", help="an export")
    forget = command(verbs, "forget", "lessons.forget", "delete some, or all")
    forget.add_argument("numbers", type=positive, nargs="*", metavar="N", help="their numbers")
    forget.add_argument("--all", action="store_true", help="delete every one")
    exchanges = command(
        group, "exchanges", "exchanges.read", "show what was sent to the language model"
    )
    exchanges.add_argument("number", type=positive, nargs="?", metavar="N", help="show this one")
    preview = command(
        group, "preview", "exchanges.preview", "show what would be sent to the model next"
    )
    preview.add_argument("trial", type=positive, nargs="?", metavar="N", help="about this failure")
