"""Times a passing drill on the lab's Debian board, at default settings, against a plain reboot.

Both times are the guest's, whose clock counts instructions.

    sudo .venv/bin/python -m benchmarks.drill
"""

import argparse
from pathlib import Path

from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch
from autoosd.settings import CACHE_DIR, WatchdogSettings
from benchmarks.running import exit_with, say

NOW = "systemctl is-system-running --wait >/dev/null; date +%s"


def seconds(watch, command, last_line):
    began = int(watch.run(f"{NOW}; {command} >/dev/null 2>&1"))
    watch.wait_for(last_line, patience=7200)
    return int(watch.run(NOW)) - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--watchdog", choices=["i6300esb", "tco"], default="i6300esb")
    arguments = parser.parse_args()
    check_host()
    lab = Lab(arguments.dir, "drill")
    default = f"watchdog.timeout_seconds = {WatchdogSettings().timeout_seconds}"
    plan = Plan(watchdog=arguments.watchdog, set=[default])  # the lab's own is shorter
    with lab.in_use(plan.board):
        lab.prepare(plan, say)
        with lab.powered(plan, say) as guest:
            watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
            drill = seconds(watch, "autoosctl drill", "finished: the drill has passed")
            print(watch.run("autoosctl status | grep ^Drill"), end="", flush=True)
            reboot = seconds(watch, "reboot_soon", "^RESET$")
            print(f"The drill took {drill} s, or {drill / reboot:.1f} reboots of {reboot} s.")
            guest.power_off()


if __name__ == "__main__":
    exit_with(main)
