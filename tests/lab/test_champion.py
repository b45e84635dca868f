"""A real champion on Debian's kernel, from its trials to its promotion and back."""

import json

import pytest

from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch

VALUE = "cat /proc/sys/kernel/sched_autogroup_enabled"


def reboot_into_champion(watch):
    watch.run("reboot_soon")
    watch.wait_for("the champion is running")


@pytest.mark.long
def test_promotion_and_rollback(lab):
    plan = Plan(trials=2, set=["campaign.kconfig = false"])
    lab.prepare(plan, print)
    with lab.powered(plan, print) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        watch.run("systemctl start autoosd")
        watch.wait_for("campaign 1 finished", patience=7200)
        print(watch.run("autoosctl trials; autoosctl show 1"))
        champion = json.loads(watch.run("autoosctl status --json"))["champion"]
        assert {"cmdline:psi", "sysctl:kernel.sched_autogroup_enabled"} <= {
            change["knob"] for change in champion["changes"]
        }
        assert watch.run(VALUE) == "1\n"

        watch.run("autoosctl promote")
        reboot_into_champion(watch)
        assert watch.run(f"grep -o psi=0 /proc/cmdline; {VALUE}") == "psi=0\n0\n"

        watch.run("systemd-run --quiet --on-active=5 systemctl start autoosd")
        watch.wait_for("rebooting into the stock kernel, to start from there")
        watch.wait_for("campaign 2 is running")
        assert "autoosd" not in watch.run("autoosctl stop; cat /proc/cmdline")

        reboot_into_champion(watch)
        watch.run("systemd-run --quiet --on-active=5 autoosctl rollback")
        watch.wait_for("^RESET$")
        after = watch.run(f"systemctl is-system-running --wait; cat /proc/cmdline; {VALUE}")
        assert ("autoosd" in after, after.split()[-1]) == (False, "1")
        assert json.loads(watch.run("autoosctl status --json"))["promoted"] is None
        guest.power_off()
