"""From the package to a promoted built kernel, on the boards shaped like Fedora and Ubuntu.

For the vendor runs, AUTOOSD_TEST_FEDORA_CONFIG and AUTOOSD_TEST_UBUNTU_CONFIG name the configs. A
run that was interrupted goes on where it was, and one that has passed starts afresh.
"""

import json
import os
import re
import time

import pytest

from autoosd.host import files
from autoosd.lab.lab import Lab
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch
from tests.lab.conftest import follower, own_lab_dir

HOURS = 3600
# Each command succeeds only on a board that is what the manual says.
SHAPES = {
    "fedora": """
        test "$(getenforce)" = Enforcing
        test "$(findmnt --noheadings --output SOURCE /)" = /dev/mapper/fedora-root
        systemctl is-active NetworkManager tuned dracut-shutdown
        test -e /run/initramfs/.need_shutdown
        lsinitrd "/boot/initramfs-$(uname -r).img" >/run/listing
        grep -q ' shutdown$' /run/listing
        test "$(grep -c bin/kexec /run/listing)" = 0
    """,
    "ubuntu": """
        aa-enabled
        test "$(cat /sys/kernel/kexec_crash_loaded)" = 1
        test -e "/boot/initrd.img-$(uname -r)"
        test ! -e /sys/module/iTCO_wdt
    """,
}
ANY_SHAPE = """
    test -d /sys/firmware/efi
    grep -qx CONFIG_WATCHDOG_CORE=y "/boot/config-$(uname -r)"
    test "$(dpkg-query --show --showformat '${db:Status-Status}' autoosd)" = installed
    test "$(cat /etc/autoosd/conf.d/* | grep -c watchdog)" = 0
"""
BOOT_FILES = "find /boot -type f ! -name grubenv -exec sha256sum {} + | sort"
BRIEF = ["bench.screen = false", "campaign.correct = false"]  # each boot takes minutes
# The trial of boot parameters hangs, while the builder makes the last trial's kernel.
CAMPAIGNS = {
    "lean": {"trials": 3, "hang": 2, "set": BRIEF},
    "vendor": {"trials": 2, "hang": 1, "set": [*BRIEF, "campaign.sysctl = false"]},
}


def ask(watch, command):
    return json.loads(watch.run(f"autoosctl {command} --json"))


def check_the_installation(watch, plan, run_dir):
    state = watch.guest.run("systemctl", "is-system-running", "--wait", patience=HOURS)
    assert state.output == "running\n", watch.run("systemctl --failed")
    watch.run(ANY_SHAPE + SHAPES[plan.board])
    words = watch.run("cat /proc/cmdline").split()
    assert words[0].startswith("BOOT_IMAGE=")
    assert not [word for word in words if "watchdog" in word or "wdt" in word]
    files.write_text(run_dir / "boot.sha256", watch.run(BOOT_FILES))


def run_the_campaign(watch, plan, run_dir):
    status = ask(watch, "status")["status"]
    if status not in ("active", "finished"):
        watch.run("systemctl start autoosd")
    if status != "finished":
        watch.wait_for(r"campaign \d+ finished", patience=6 * HOURS)
    print(watch.run("autoosctl trials; autoosctl status"))


def check_the_drill_and_the_hang(watch, plan, run_dir):
    assert ask(watch, "status")["drill"]["stage"] == "passed"
    hung = ask(watch, "trials")["trials"][plan.hang - 1]
    # iTCO_wdt does not report what reset the machine, so only QEMU can say that it was the timer.
    assert (hung["outcome"], hung["cause"][:13]) == ("failed", "unknown reset")
    log = (run_dir / "watch.log").read_text()
    assert re.search(rf"(?s)trial {plan.hang}, [^\n]*jumping into the candidate.*WATCHDOG", log)


def check_the_built_kernel(watch, plan, run_dir):
    built = ask(watch, "trials")["trials"][-1]
    assert built["outcome"] == "measured"
    assert any(change["knob"].startswith("CONFIG_") for change in built["changes"])
    assert built["confirmed"]
    assert built["against_stock"]["low"] > 1


def promote_it(watch, plan, run_dir):
    print(watch.run("autoosctl promote; sync"))


def enter_the_champion(watch, plan, run_dir):
    watch.wait_for("the champion is running", patience=HOURS)
    assert "-autoosd-" in watch.run("uname -r")
    assert ask(watch, "status")["promoted"]["running"]
    assert watch.run(BOOT_FILES) == (run_dir / "boot.sha256").read_text()


# QEMU is killed after each of these lists.
POWER_CYCLES = [
    [
        check_the_installation,
        run_the_campaign,
        check_the_drill_and_the_hang,
        check_the_built_kernel,
        promote_it,
    ],
    [enter_the_champion],
]


def power_cycle(lab, plan, steps):
    run_dir = lab.run_dir(plan.board)
    with lab.powered(plan, print) as guest:
        watch = Watch(guest, run_dir / "watch.log")
        try:
            guest.run("true", patience=HOURS)  # on a busy host, a boot outlasts the usual patience
            for step in steps:
                print(time.strftime("%T"), step.__name__)
                step(watch, plan, run_dir)
                (run_dir / step.__name__).touch()
        except KeyboardInterrupt:
            follower(lab, plan, guest).pause()
            raise
        guest.cut_power()


@pytest.mark.long
@pytest.mark.parametrize("stock", CAMPAIGNS)
@pytest.mark.parametrize("board", SHAPES)
def test_from_the_package_to_a_built_champion(board, stock, request):
    variable, config = f"AUTOOSD_TEST_{board.upper()}_CONFIG", None
    if stock == "vendor" and not (config := os.environ.get(variable)):
        pytest.skip(f"{variable} names no config")
    lab = Lab(own_lab_dir(f"{board}-{stock}"))
    run_dir = lab.run_dir(board)
    with lab.in_use(board):
        if (run_dir / "done").exists() or not (run_dir / "plan.json").exists():
            package = str(request.getfixturevalue("deb"))
            plan = Plan.chosen(
                board=board, vendor_config=config, package=package, **CAMPAIGNS[stock]
            )
            plan.check()
            lab.prepare(plan, print)
        plan = Plan.load_json((run_dir / "plan.json").read_text())
        for steps in POWER_CYCLES:
            if left := [step for step in steps if not (run_dir / step.__name__).exists()]:
                power_cycle(lab, plan, left)
        (run_dir / "done").touch()
