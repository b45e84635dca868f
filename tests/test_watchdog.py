"""The logic around the watchdog. The device itself is opened only in the lab's guests."""

import pytest

from autoosd.errors import AutoosdError
from autoosd.watchdog import lease
from autoosd.watchdog.chips import find_device
from autoosd.watchdog.guard import feed_until_lapse


def sysfs(folder, *identities):
    for number, identity in enumerate(identities):
        (folder / f"watchdog{number}").mkdir()
        if identity:
            (folder / f"watchdog{number}/identity").write_text(f"{identity}\n")
    return folder


def test_the_device_is_found_by_its_chip_whatever_its_number(tmp_path):
    sysfs(tmp_path, "Software Watchdog", "iTCO_wdt", "i6300ESB timer")
    assert find_device(sysfs=tmp_path).node.name == "watchdog2"
    assert find_device("iTCO_wdt", tmp_path).node.name == "watchdog1"


@pytest.mark.parametrize(
    ("identities", "message"),
    [
        ((), "there is no watchdog"),
        (("Software Watchdog",), "not known to survive a kexec: Software Watchdog"),
        ((None,), "CONFIG_WATCHDOG_SYSFS"),
    ],
)
def test_no_known_chip_means_no_jump(tmp_path, identities, message):
    with pytest.raises(AutoosdError, match=message):
        find_device(sysfs=sysfs(tmp_path, *identities))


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
