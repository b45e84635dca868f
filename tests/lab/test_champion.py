"""A real champion on Debian's kernel, from its trials to its promotion and back."""

import json

import pytest

from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch


def reboot_into_champion(watch):
    watch.run("reboot_soon")
    watch.wait_for("the champion is running")


def promote_and_roll_back(watch):
    print(watch.run("autoosctl trials; autoosctl plan; autoosctl promote"))
    reboot_into_champion(watch)
    assert "psi=0" in watch.run("cat /proc/cmdline").split()

    watch.run("systemd-run --quiet --on-active=5 systemctl start autoosd")
    watch.wait_for("rebooting into the stock kernel, to start from there")
    watch.wait_for("campaign 2 is running")
    assert "autoosd" not in watch.run("autoosctl stop; cat /proc/cmdline")

    reboot_into_champion(watch)
    watch.run("systemd-run --quiet --on-active=5 autoosctl rollback")
    watch.wait_for("^RESET$")
    assert "autoosd" not in watch.run("systemctl is-system-running --wait; cat /proc/cmdline")
    assert json.loads(watch.run("autoosctl status --json"))["promoted"] is None


@pytest.mark.long
def test_promotion_and_rollback(lab):
    plan = Plan(trials=2, set=["campaign.kconfig = false"])
    lab.prepare(plan, print)
    with lab.powered(plan, print) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        watch.run("systemctl start autoosd")
        watch.wait_for("campaign 1 finished", patience=7200)
        promote_and_roll_back(watch)
        guest.power_off()
