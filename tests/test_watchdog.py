"""The logic around the watchdog. The device itself is opened only in the lab's guests."""

import pytest

from autoosd.errors import AutoosdError
from autoosd.settings import WatchdogSettings
from autoosd.watchdog import lease
from autoosd.watchdog.device import devices, find_device
from autoosd.watchdog.guard import feed_until_lapse
from autoosd.watchdog.recipe import recipes, usable, without_driver


def sysfs(folder, *identities):
    for number, identity in enumerate(identities):
        (folder / f"watchdog{number}/device").mkdir(parents=True)
        if identity:
            (folder / f"watchdog{number}/identity").write_text(f"{identity}\n")
            (folder / f"drivers/{identity}-driver").mkdir(parents=True)
            link = folder / f"watchdog{number}/device/driver"
            link.symlink_to(folder / f"drivers/{identity}-driver")
    return folder


def test_the_device_is_found_by_its_name_whatever_its_number(tmp_path):
    sysfs(tmp_path, "Software Watchdog", "iTCO_wdt", 'New "chip" v2')
    assert find_device("iTCO_wdt", tmp_path).node.name == "watchdog1"
    assert [d.name for d in usable(devices(tmp_path), None)] == ["New__chip__v2", "iTCO_wdt"]
    assert [d.name for d in usable(devices(tmp_path), 'New "chip" v2')] == ["New__chip__v2"]


@pytest.mark.parametrize(
    ("identities", "wanted", "message"),
    [
        ((), None, "there is no watchdog; load the driver"),
        (("Software Watchdog",), None, "softdog, which dies with the kernel; load the driver"),
        (("Software Watchdog",), "Software Watchdog", "softdog"),
        ((None,), None, "CONFIG_WATCHDOG_SYSFS"),
        (("DA9063 Watchdog",), None, "may switch the board off"),
        (("iTCO_wdt",), "other", "set watchdog.device to iTCO_wdt"),
    ],
)
def test_some_watchdogs_are_not_worth_a_drill(tmp_path, identities, wanted, message):
    with pytest.raises(AutoosdError, match=message):
        usable(devices(sysfs(tmp_path, *identities)), wanted)


def test_an_unknown_chip_gets_every_recipe_within_its_longest_timeout(tmp_path):
    (device,) = devices(sysfs(tmp_path, "novel"))
    (device.sysfs / "max_timeout").write_text("128\n")
    found = recipes(device, WatchdogSettings())
    assert len({(recipe.lock, recipe.leave_running) for recipe in found}) == 3
    assert {"novel_driver.heartbeat=128", "watchdog.open_timeout=128"} < {
        *found[0].boot_parameters()
    }


def test_a_built_in_driver_is_kept_out_by_its_initcall(tmp_path):
    (tmp_path / "kallsyms").write_text(
        "ffff d __initcall__kmod_i6300esb__231_359_esb_driver_init6\n"
        "ffff d __initcall__kmod_other__1_2_other_init6\n"
    )
    assert without_driver("i6300esb", tmp_path / "kallsyms") == [
        "module_blacklist=i6300esb",
        "initcall_blacklist=esb_driver_init",
    ]


def test_a_boot_starts_with_the_lease_from_its_command_line(tmp_path):
    path, terms = tmp_path / "lease", lease.Lease("i6300esb", 90, 1234.5)
    assert lease.current("ro quiet", path) is None
    assert lease.current(f"ro {terms.boot_parameter}", path) == lease.Lease("i6300esb", 90, 180)
    terms.write(path)
    assert lease.current(f"ro {terms.boot_parameter}", path) == terms


def test_the_guard_feeds_until_the_latest_deadline_and_no_longer():
    clock, fed = [0], []
    feed_until_lapse(
        feed=lambda: fed.append(clock[-1]),
        deadline=lambda: 5 if clock[-1] < 4 else 9,
        now=lambda: clock[-1],
        sleep=lambda seconds: clock.append(clock[-1] + seconds),
    )
    assert fed == [0, 2, 4, 6, 8]


def test_a_lease_for_good_survives_its_file_and_ends_the_guards_loop(tmp_path):
    lease.Lease("chip", 60, lease.FOR_GOOD).write(tmp_path / "lease")
    feed_until_lapse(pytest.fail, lambda: lease.current("", tmp_path / "lease").deadline)
