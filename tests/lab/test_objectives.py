"""Trimming, a guard and the boot-time objective, on the Debian board."""

import json

import pytest

from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch

# A larger log costs memory, and no speed.
GUARDED = """
setting 'bench.guards = {kernel_memory_mib = 20}'
autoosctl try --cmdline 'psi=0 log_buf_len=128M'
"""
# The kernel probes the serial ports that it has room for, and QEMU has one.
BOOT_TIME = """
setting 'bench.guards = {}'
setting 'bench.suite = "boot-time"'
autoosctl try --cmdline 'psi=0 8250.nr_uarts=1'
"""


def campaign(watch, number, script):
    watch.run(f"systemctl is-system-running --wait; {script}")
    watch.wait_for(f"^campaign {number} finished", patience=2 * 3600)
    print(watch.run("autoosctl trials"))
    trials = json.loads(watch.run("autoosctl trials --json"))["trials"]
    return [trial for trial in trials if trial["campaign"] == number]


def has_psi(trial):
    return any(change["knob"] == "cmdline:psi" for change in trial["changes"])


@pytest.mark.long
def test_a_champion_is_trimmed_a_guard_holds_and_boots_are_timed(lab):
    plan = Plan.chosen(full=False, set=["campaign.trim_trials = 2"])
    lab.prepare(plan, print)
    with lab.powered(plan, print) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        found, *trims = campaign(watch, 1, "systemctl start autoosd")
        champion = json.loads(watch.run("autoosctl status --json"))["champion"]
        (guarded,) = campaign(watch, 2, GUARDED)
        (timed,) = campaign(watch, 3, BOOT_TIME)
        boots = json.loads(watch.run(f"autoosctl show {timed['id']} --json"))["boots"]
    assert [trim["purpose"] for trim in trims] == ["trim", "trim"]
    # Of the catalog's boot parameters, psi=0 alone has a gain that three boots can show.
    assert [trim["verdict"] == "better" for trim in trims] == [has_psi(trim) for trim in trims]
    assert sum(len(trim["changes"]) for trim in trims) == len(found["changes"])
    assert has_psi(champion)
    assert guarded["verdict"] == "better"
    assert guarded["broken_guards"][0].startswith("kernel_memory_mib went from")
    assert timed["confirmed"]
    seconds = [boot["sample"]["metrics"]["boot_seconds"] for boot in boots]
    assert [1 / boot["sample"]["score"] for boot in boots] == pytest.approx(seconds)
