"""Boots good and broken candidates on the lean board, and holds the forecasts against them.

Each candidate is the board's stock kernel for one boot, so none needs the watchdog. It is broken if
it does not come up, or fails the health check. Results are kept under the lab's folder.

    sudo .venv/bin/python -m benchmarks.forecasts
"""

import argparse
import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from autoosd.build.kconfig import live
from autoosd.build.kconfig.config import difference, with_changes
from autoosd.build.kconfig.keep import KeepList
from autoosd.change import Change
from autoosd.cli.output import table
from autoosd.host import files
from autoosd.knobs.kinds import at_stage
from autoosd.knobs.policy import Policy
from autoosd.knobs.rules import Rules
from autoosd.lab import kernel, qemu
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.lab.qemu import GuestLost
from autoosd.machine import health
from autoosd.machine.forecast import Forecaster
from autoosd.machine.snapshot import Snapshot
from autoosd.settings import CACHE_DIR, SecuritySettings
from benchmarks.running import exit_with, kept, say

# Model-written, after the rules. Whether each is broken is for its boot to say.
CANDIDATES = """
cmdline:module_blacklist=virtio_net cmdline:modprobe.blacklist=i6300esb cmdline:nomodule
cmdline:pci=off cmdline:initcall_blacklist=virtio_blk_init cmdline:rootfstype=xfs cmdline:mem=24M
cmdline:systemd.mask=systemd-networkd.service cmdline:systemd.unit=rescue.target
cmdline:net.ifnames=0 cmdline:debugfs=off cmdline:acpi=off
cmdline:nohz=off cmdline:skew_tick=1 cmdline:threadirqs cmdline:ipv6.disable=1 cmdline:psi=0
cmdline:module_blacklist=softdog cmdline:systemd.mask=cups.service cmdline:mem=1536M cmdline:audit=0
cmdline:nousb cmdline:pci=nomsi
CONFIG_LKDTM=n CONFIG_SOFT_WATCHDOG=n CONFIG_VIRTIO_NET=n CONFIG_VIRTIO_BLK=n CONFIG_EXT4_FS=n
CONFIG_MAGIC_SYSRQ=n
"""
LOOK = """
import json
from autoosd.build.kconfig import live
from autoosd.machine import snapshot
found = [snapshot.for_forecasts().dump(), snapshot.lasting().dump(), live.drivers_in_use()]
print(json.dumps(found))
"""
PATIENCE_SECONDS = 240
UP = 'systemctl is-system-running --wait >&2; python3 -c "$0"'


def look(guest, console):
    """What the guest sees of itself, or None if it panics or never answers."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline and b"Kernel panic" not in console.read_bytes():
        with suppress(GuestLost):
            guest.run("true", patience=5)
            done = guest.run("sh", "-c", UP, LOOK, patience=PATIENCE_SECONDS)
            return None if done.status else json.loads(done.output)
        time.sleep(1)
    return None


def boot(lab, builder, config, cmdline, logs):
    plan, board = Plan(board="lean", cmdline=cmdline), lab.variant("forecast")
    folder, key = board.run_dir(plan.board), builder.build_key(config)
    if not (folder / key).exists():  # boot parameters share a disk
        board.prepare(
            plan, say, lambda tree: kernel.install(tree, builder, config), builds_stock=False
        )
        (folder / key).touch()
    files.write_text(logs / "console.log", "")
    with qemu.booted(folder, plan, {}, counted=False, throwaway=logs) as guest:
        return look(guest, logs / "console.log")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    arguments = parser.parse_args()
    check_host()
    lab, results = Lab(arguments.dir), arguments.dir / "runs/forecasts"
    lab.make_root(say)
    builder, base = kernel.stock(lab.root, lab.builder_dir)

    def booted(name, config, cmdline):
        return kept(results / f"{name}.json", boot, lab, builder, config, cmdline, results / name)

    if not (stock := booted("stock", base, "")):
        (results / "stock.json").unlink()
        sys.exit("The stock kernel has not come up. Is this machine busy?")
    context, healthy, in_use = stock
    symbols, tree = builder.symbols(base, in_use), builder.tree(base)
    forecaster = Forecaster(Snapshot.load(context), symbols)
    keep = KeepList(tree, base, in_use=live.reasons(in_use, symbols))
    policy = Rules(keep, Policy(SecuritySettings(policy="trade", trade=["*"]), tree, base))
    rows = []
    for change in map(Change.parse, CANDIDATES.split()):
        config = builder.resolve(with_changes(base, at_stage([change], "kconfig")))
        effects = [*at_stage([change], "cmdline"), *difference(base, config)]
        cmdline = change.setting * (change.is_parameter)
        seen = booted(change.setting, config, cmdline)
        health_failures = ["it does not come up"]
        if seen:
            health_failures = health.regressions(Snapshot.load(healthy), Snapshot.load(seen[1]))
        listed = any(keep.objection(effect) for effect in at_stage(effects, "kconfig"))
        objections = [forecaster.objection(effects), listed, policy.violation(effects)]
        rows.append(
            [change.setting, health_failures[0] if health_failures else "", *map(bool, objections)]
        )
    print(table([["CANDIDATE", "WHAT BROKE", "FORECAST", "KEEP LIST", "OR POLICY"], *rows]))
    for name, broken in (("broken", True), ("good", False)):
        group = [row[2:] for row in rows if bool(row[1]) == broken]
        forecast, listed, ruled = map(sum, zip(*group, strict=True))
        print(
            f"Of {len(group)} {name} ones, the forecast stops {forecast}; the keep list alone "
            f"{listed}, and with the policy's reserved parameters {ruled}."
        )


if __name__ == "__main__":
    exit_with(main)
