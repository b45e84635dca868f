"""The example workloads on Debian's kernel, and a trial that one of them judges."""

import json
import shutil
from pathlib import Path

import pytest

from autoosd.lab.disk import install_packages
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch

EXAMPLES = Path(__file__).parents[2] / "examples"
INSTALL = """
apt-get -qq install --no-install-recommends redis-server nginx-light wrk rt-tests
systemctl disable redis-server nginx
"""


def equip(tree):
    install_packages(tree, INSTALL)
    shutil.copytree(EXAMPLES, tree / "examples")


@pytest.mark.long
def test_the_examples_measure_and_judge(lab):
    plan = Plan(trials=1, set=["campaign.cmdline = false", "campaign.kconfig = false"])
    lab.prepare(plan, print, equip)
    # The wall clock, since these run for so many seconds, and counted ones pass slowly.
    with lab.powered(plan, print, counted=False) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        watch.run("systemctl is-system-running --wait; setting 'bench.quiet_percent = 100'")
        for name, metrics in (("cyclictest", 2), ("redis", 2), ("nginx", 1)):
            watch.run(f"cp /examples/{name}.toml /etc/autoosd/conf.d/workload.toml")
            sample = json.loads(watch.run("autoosctl bench --json"))
            print(name, sample)
            assert (sample["suite"], len(sample["metrics"])) == ("workload", metrics)
        watch.run("systemctl start autoosd")
        watch.wait_for("trial 1 measured", patience=3600)
        print(watch.run("autoosctl show 1"))
        guest.power_off()
