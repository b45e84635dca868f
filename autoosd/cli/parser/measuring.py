"""The commands that measure and monitor this machine."""

from pathlib import Path
from typing import Any, get_args

from autoosd.cli.parser.arguments import command
from autoosd.settings import SuiteName


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    bench = command(group, "bench", "machine.bench", "measure the running kernel")
    bench.add_argument("suite", nargs="?", choices=get_args(SuiteName), help="default: bench.suite")
    compare = command(group, "compare", "machine.compare", "compare two files of benchmark results")
    compare.add_argument("a", type=Path, metavar="A", help="the old kernel's results")
    compare.add_argument("b", type=Path, metavar="B", help="the new kernel's results")

    command(group, "metrics", "monitoring.metrics", "print the state for Prometheus")
    support = command(group, "support", "monitoring.support", "write a bundle for a bug report")
    support.add_argument(
        "--out",
        type=Path,
        default="autoosd-support.tar.gz",
        metavar="FILE",
        help="default: autoosd-support.tar.gz",
    )
