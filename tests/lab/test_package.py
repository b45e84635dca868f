"""The real .deb in a guest: upgraded in mid-campaign, and removed at the worst moments."""

import json

import pytest

pytestmark = pytest.mark.long
NEWER = """
dpkg-deb --raw-extract /root/autoosd.deb /root/newer
sed -i 's/^Version:.*/&+1/' /root/newer/DEBIAN/control
dpkg-deb -Znone --build /root/newer /root/newer.deb
"""
# From a unit of its own: the health script waits for it, and is ended with the daemon.
IN_THE_TRIAL = """
health_script 'mkdir /root/once || exit 0
systemd-run --wait --unit=lab-apt sh -c "apt-get -qy {} && touch /root/apt-ended && sync"'
systemctl start autoosd
"""
ON_STOCK_FOR_GOOD = """
test "$(systemctl is-system-running --wait)" = running
test -e /root/apt-ended
if grep autoosd /proc/cmdline || test -e /usr/bin/autoosctl; then false; fi
sleep 90  # longer than the watchdog's timeout
"""


@pytest.fixture
def watch(power_on):
    with power_on() as watch:
        yield watch
        watch.poll()
        assert "WATCHDOG" not in watch.history


def test_an_upgrade_in_mid_trial_loses_nothing(watch):
    watch.run("setting 'health.timeout_seconds = 300'; setting 'campaign.trials = 1'")
    watch.run("hook notify.d 'echo $AUTOOSD_EVENT >>/root/told'")
    watch.run("setting 'monitor.metrics_file = \"/root/autoosd.prom\"'")
    watch.run(NEWER + IN_THE_TRIAL.format("install /root/newer.deb"))
    watch.wait_for("campaign 1 finished", patience=3600)
    assert watch.run("dpkg-query --show autoosd").strip().endswith("+1")
    trial = json.loads(watch.run("autoosctl show 1 --json"))
    assert {trial["outcome"], *(boot["phase"] for boot in trial["boots"])} == {"measured"}
    assert watch.run("until [ -e /root/told ]; do sleep 1; done; cat /root/told") == "finished\n"
    assert 'campaign_status{status="finished"} 1.0' in watch.run("cat /root/autoosd.prom")


def test_removal_in_a_trial_reboots_into_stock_once_apt_has_ended(watch):
    watch.run("setting 'health.timeout_seconds = 300'")
    watch.run(IN_THE_TRIAL.format("remove autoosd"))
    watch.wait_for("the trial was stopped")
    watch.wait_for("^RESET$")
    watch.run(ON_STOCK_FOR_GOOD)
    assert watch.history.count("RESET") <= 2  # QEMU reports one reboot twice


def test_removal_under_a_champion_leaves_it_fed_and_the_next_boot_on_stock(watch):
    watch.run("lab-promote 1; reboot_soon")
    watch.wait_for("the champion is running")
    watch.run("echo mistyped >/etc/autoosd/conf.d/z.toml; apt-get -qy purge autoosd")
    assert "autoosd.champion=1" in watch.run("touch /root/apt-ended; sleep 90; cat /proc/cmdline")
    watch.run("reboot_soon")
    watch.wait_for("^RESET$")
    watch.run(ON_STOCK_FOR_GOOD)
