"""The `lab` commands."""

from pathlib import Path
from typing import Any

from autoosd.cli.parser.arguments import command, family, positive
from autoosd.settings import CACHE_DIR


def add_commands(group: Any) -> None:
    """Add these commands to autoosctl's."""
    lab = family(group, "lab", "try autoosd on a virtual board")
    run = command(
        lab, "run", "lab.run", "run a campaign on the board, or resume the unfinished one"
    )
    shell = command(lab, "shell", "lab.shell", "log in to a throwaway copy of the last run")
    clean = command(lab, "clean", "lab.clean", "delete the runs")
    faults = command(
        lab, "faults", "lab.faults", "break the board in many ways, and check that it recovers"
    )
    cuts = command(
        lab, "power-cuts", "lab.power_cuts", "cut the board's power all through a campaign"
    )
    for parser in (faults, cuts):
        parser.add_argument("--fresh", action="store_true", help="discard earlier results")
    faults.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    watchdogs = ["i6300esb", "tco", "late-hand-over", "early-feeder", "ipmi"]
    faults.add_argument("--watchdog", choices=watchdogs, help="default: all")
    faults.add_argument("--jobs", type=positive, metavar="N", help="guests at once")
    cuts.add_argument("--cuts", type=positive, default=50, metavar="N", help="default: 50")
    cuts.add_argument("--seed", type=int, default=0, metavar="N", help="varies the moments")
    for parser in (run, shell, clean, faults, cuts):
        parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    for parser in (run, shell):
        boards = ["debian", "lean", "fedora", "ubuntu"]
        parser.add_argument("--board", choices=boards, help="default: by --arch")
        parser.add_argument("--arch", choices=["x86_64", "arm64", "riscv64"], help="the guest's")
    run.add_argument(
        "--full", action="store_true", default=None, help="also build kernels; takes hours"
    )
    run.add_argument("--package", metavar="FILE", help="install this .deb, and not a copy")
    run.add_argument("--vendor-config", metavar="FILE", help="build the stock kernel from it")
    run.add_argument("--fresh", action="store_true", help="discard an unfinished run")
    run.add_argument("--trials", type=positive, metavar="N", help="default: 1, or 3 with --full")
    run.add_argument("--boots", type=positive, metavar="N", help="of each kernel; default: 3")
    run.add_argument("--seed", type=int, metavar="N", help="varies the search")
    run.add_argument("--watchdog", choices=["i6300esb", "tco", "ipmi"], help="default: by --board")
    run.add_argument("--hang", type=positive, metavar="N", help="make trial N's candidate hang")
    run.add_argument("--set", action="append", metavar="NAME=VALUE", help="a setting, in TOML")
    run.add_argument("--llm-url", metavar="URL", help="an OpenAI-style server on loopback")
    run.add_argument("--llm-model", metavar="NAME", help="the model's name there")
    clean.add_argument("--all", action="store_true", help="the Debian root and the builds as well")
