"""Every command and its arguments. The man page and the completion are made from these."""

import argparse
from typing import NoReturn

from autoosd import __version__
from autoosd.cli.parser import agent, campaign, champion, fleet, kernels, lab, measuring, world
from autoosd.cli.parser.arguments import add_shared_options
from autoosd.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see `{self.prog} --help`")


def make_parser(needed: str | None = None) -> argparse.ArgumentParser:
    """Return autoosctl's parser. Each command names its handler as `module.function`.

    If `needed` names a command, others may be left out, which saves time.
    """
    parser = _Parser(
        prog="autoosctl",
        description="Inspect and steer autoosd, the kernel tuner.",
        epilog="To begin, run `autoosctl doctor`. `systemctl start autoosd` starts a campaign.",
    )
    parser.add_argument("--version", action="version", version=f"autoosctl {__version__}")
    add_shared_options(parser)
    group = parser.add_subparsers(required=True, metavar="COMMAND")
    for commands in (campaign, champion, measuring, agent, kernels, world, fleet, lab):
        commands.add_commands(group)
        if needed in group.choices:
            break
    return parser
