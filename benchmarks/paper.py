"""The AutoOS paper's table: UnixBench on a vendor's config, on the published one, and on autoosd's.

CONFIGS holds SYSTEM.vendor.config and SYSTEM.autoos.config, as the paper's authors published them.
Each is the stock config of a lean board, so each gets the virtual devices, kexec and no modules.
autoosd tunes the vendor's for the quick suite, and never sees UnixBench. Two boards run at a time,
and a run can be resumed.

    sudo .venv/bin/python -m benchmarks.paper CONFIGS SYSTEM UNIXBENCH
"""

import argparse
from functools import partial
from pathlib import Path

from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.defences import Defences
from autoosd.cli.output import table
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.search.champion import champion
from autoosd.settings import CACHE_DIR
from autoosd.trial.records import Trial, hours_of
from benchmarks import arms
from benchmarks.running import exit_with

SYSTEMS = {
    "polyos-riscv64": "riscv64",
    "fedora-riscv64": "riscv64",
    "ubuntu-22.04-x86_64": "x86_64",
}
SETTINGS = {
    # The lean board changes these two defaults, to keep its tests short.
    "build.keep": "[]",
    "campaign.pgo": "true",
    "champion.modules": '"in use"',  # the kernel that was measured is promoted
}


def measure(watch, folder):
    """The running kernel's UnixBench, and its config."""
    (sample,) = arms.unixbench_samples(watch)
    return {"unixbench": sample.dump(), "config": watch.run("zcat /proc/config.gz")}


def measure_champion(watch, folder):
    arms.enter_champion(watch)
    return measure(watch, folder)


def boards(arguments):
    """Each board's lab, its plan, what it gets on its disk, and its arms in order."""
    system, arch = arguments.system, SYSTEMS[arguments.system]
    given = {line.partition("=")[0].strip() for line in arguments.set}
    lines = [f"{name} = {value}" for name, value in SETTINGS.items() if name not in given]
    lines += arguments.set
    search = partial(arms.campaign, "systemctl start autoosd")
    equip = partial(arms.add_unixbench, built=arguments.unixbench)
    for name, stock, board_arms in (
        ("autoosd", "vendor", {"campaign": search, "autoosd": measure_champion}),
        ("vendor", "vendor", {"vendor": measure}),
        ("published", "autoos", {"published": measure}),
    ):
        config = str(arguments.configs / f"{system}.{stock}.config")
        plan = Plan(
            board="lean", arch=arch, vendor_config=config, trials=arguments.trials, set=lines
        )
        plan.check()
        yield Lab(arguments.dir, f"paper-{system}-{name}", arch), plan, equip, board_arms


def overruled(arguments, built):
    """The paper's changes that are missing from the built config, as Kconfig overruled them."""
    files = (arguments.configs / f"{arguments.system}.{n}.config" for n in ("vendor", "autoos"))
    vendor, published = map(configs.read, files)
    changes = sorted(published.items() - vendor.items())
    return [f"{symbol}={value}" for symbol, value in changes if built.get(symbol, "n") != value]


def summary(arguments, done):
    trials = [Trial.load(trial) for trial in done["campaign"]]
    vendor, published = (configs.parse(done[n]["config"], n) for n in ("vendor", "published"))
    lowered = {
        "vendor": [],
        "published": [change.knob for change in Defences(vendor).lost_in(published)],
        "autoosd": champion(trials).experiment.costs.defences,
    }
    costs = {"autoosd": [f"{hours_of(trials):.1f}", arms.builds(trials)]}
    rows = [["CONFIG", "UNIXBENCH", "GAIN", "HOURS", "BUILDS", "DEFENCES LOWERED"]]
    for name, defences in lowered.items():
        old, new = (done[each]["unixbench"]["score"] for each in ("vendor", name))
        cost = costs.get(name, "--")
        rows.append([name, f"{new:.1f}", f"{new / old - 1:+.1%}", *cost, " ".join(defences) or "-"])
    lost = " ".join(overruled(arguments, published)) or "none"
    return (
        f"{table(rows)}\nPublished changes that did not take effect: {lost}\n"
        "Scores count instructions in QEMU, and hours are the guest's."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("configs", type=Path, help="the folder with the paper's configs")
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("unixbench", type=Path, help="a UnixBench that is built for the system")
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--trials", type=int, default=10, help="of autoosd's campaign")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    check_host(SYSTEMS[arguments.system])
    print(summary(arguments, arms.run_boards(boards(arguments))))


if __name__ == "__main__":
    exit_with(main)
