"""Holds `autoosctl plan` against a campaign on the lab's Debian board, and meters the daemon.

The campaign has one trial of runtime values and one of boot parameters. All times are the
guest's, whose clock counts instructions. The board is drilled once, and kept.

    sudo .venv/bin/python -m benchmarks.campaign
"""

import argparse
import json
import shutil
from pathlib import Path

from autoosd.host import files
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch
from autoosd.settings import CACHE_DIR
from benchmarks.drilled import drilled_board
from benchmarks.running import exit_with, say

METERED = "[Service]\nExecStart=\nExecStart=/usr/bin/python3 -I /root/guest_meter.py\n"
READY = "systemctl is-system-running --wait"
ENDED = f"{READY}; while systemctl -q is-active autoosd; do sleep 1; done"


def equip(tree):
    shutil.copy(Path(__file__).with_name("guest_meter.py"), tree / "root")
    files.write_text(tree / "etc/systemd/system/autoosd.service.d/meter.conf", METERED)


def measure(watch):
    planned = json.loads(watch.run(f"{READY} >/dev/null; autoosctl plan --json"))
    began = int(watch.run("rm -f /root/meter.jsonl; date +%s; systemctl start autoosd"))
    watch.wait_for(r"^campaign \d+ finished", patience=4 * 3600)
    took = int(watch.run(f"{ENDED}; date +%s").split()[-1]) - began
    runs = [json.loads(line) for line in watch.run("cat /root/meter.jsonl").splitlines()]
    print(watch.run("autoosctl trials"))
    hours = took / 3600
    least, most = (planned[case]["hours"] for case in ("least", "most"))
    print(f"The plan said {planned['hours']} hours ({least} to {most}), and it took {hours:.3f}.")
    print(f"Plan over campaign: {planned['hours'] / hours:.2f}")
    own = sum(run["seconds"] for run in runs)
    print(f"The daemon's own work: {own:.0f} s in {len(runs)} runs, {own / took:.1%} of the time")
    print(f"Its most memory while measuring: {max(run['resident_mb'] for run in runs):.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dir", type=Path, default=CACHE_DIR / "lab", help="the lab's files")
    parser.add_argument("--package", help="a .deb to install")
    arguments = parser.parse_args()
    check_host()
    lab = Lab(arguments.dir, "campaign")
    plan = Plan(trials=2, set=["campaign.kconfig = false"], package=arguments.package)
    with lab.in_use(plan.board):
        drilled_board(lab, plan, equip)
        logs = lab.run_dir(plan.board)
        with lab.powered(plan, say, throwaway=logs) as guest:
            measure(Watch(guest, logs / "watch.log"))


if __name__ == "__main__":
    exit_with(main)
