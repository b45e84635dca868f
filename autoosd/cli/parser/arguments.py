"""What the parsers of all commands are made from."""

import argparse
from pathlib import Path
from typing import Any

from autoosd.settings import STATE_DIR


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that every command takes."""
    # They may stand before or after the command, so none may bring a default of its own.
    shared: dict[str, Any] = {"default": argparse.SUPPRESS}
    parser.add_argument("--json", action="store_true", help="print one JSON document", **shared)
    parser.add_argument(
        "--settings", type=Path, metavar="FILE", help="use only this settings file", **shared
    )
    parser.add_argument(
        "--state-dir", type=Path, metavar="DIR", help=f"default: {STATE_DIR}", **shared
    )


def command(group: Any, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
    """Add a command, whose handler is `module.function` in `autoosd.cli`."""
    parser: argparse.ArgumentParser = group.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler)
    add_shared_options(parser)
    return parser


def family(group: Any, name: str, summary: str) -> Any:
    """Add a command that has commands of its own, and return their group."""
    return command(group, name, "", summary).add_subparsers(required=True, metavar="COMMAND")


def positive(text: str) -> int:
    """Parse a positive whole number."""
    if not (text.isascii() and text.isdigit() and 0 < int(text[:12]) < 1 << 31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)
