"""Errors and exit status. A command's own module is imported only when it is run."""

import argparse
import importlib
import json
import os
import sys

from autoosd.cli.parser import make_parser
from autoosd.errors import EXPECTED, AutoosdError, explain
from autoosd.settings import STATE_DIR


def _fail(error: AutoosdError, as_json: bool) -> int:
    print(f"autoosctl: {error}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": error.cause, "hint": error.hint}))
    return error.exit_status


def main(argv: list[str] | None = None) -> int:
    """Run one command, print its reply or its error, and return the exit status."""
    words = sys.argv[1:] if argv is None else argv
    arguments = argparse.Namespace(json="--json" in words, settings=None, state_dir=STATE_DIR)
    try:
        make_parser(words[0] if words else None).parse_args(words, arguments)
        module, function = arguments.handler.split(".")
        reply = getattr(importlib.import_module(f"autoosd.cli.{module}"), function)(arguments)
        if reply:
            reply.show(arguments.json)
        return 0 if not reply or reply.ok else reply.failure_status
    except BrokenPipeError:
        # The reader has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail(AutoosdError("interrupted", "run it again to go on"), arguments.json)
    except EXPECTED as error:
        return _fail(explain(error), arguments.json)
