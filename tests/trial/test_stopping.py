"""A campaign that is stopped in mid-trial reads as a stop, and not as a fault."""

import pytest

from autoosd import daemon
from autoosd.trial import interrupt
from autoosd.watchdog import arming, deadline, guard
from tests.fakes import World


@pytest.fixture
def guarded_boot(tmp_path, monkeypatch):
    """A boot with a deadline, whose guard finds no device and reboots nothing."""
    held = deadline.Deadline("chip", 60, 0)
    monkeypatch.setattr(deadline, "RELEASED", tmp_path / "released")
    monkeypatch.setattr(deadline, "current", lambda command_line: held)
    monkeypatch.setattr(deadline.Deadline, "write", lambda self: None)
    monkeypatch.setattr(interrupt, "_HALT", tmp_path / "halt")
    monkeypatch.setattr(guard, "_open", lambda current, module: None)
    monkeypatch.setattr(guard, "outrank_the_workload", lambda: None)
    monkeypatch.setattr("autoosd.host.process.run", lambda argv, **options: "")
    monkeypatch.setattr("autoosd.kexec.reboot.unload", lambda: None)
    monkeypatch.setattr("autoosd.kexec.reboot.reboot_through_firmware", lambda: None)
    monkeypatch.setattr("autoosd.machine.reboot_policy.package_manager", lambda: None)


@pytest.mark.parametrize("status", ["stopped", "paused"])
def test_the_journal_tells_what_was_asked_for(guarded_boot, tmp_path, capsys, status):
    world = World(tmp_path / "state")
    world.start_daemon()
    capsys.readouterr()
    with interrupt.halting_as(status, "by a person"), world.store() as store:
        daemon._on_stop(store)
    guard.guard()
    campaign, logged = world.read()[0], capsys.readouterr().err
    assert (campaign.status, campaign.note) == (status, "by a person")
    assert f"campaign 1 {status}" in logged
    assert "was stopped" in logged
    assert guard.LAPSE not in logged
    assert interrupt.reason_for_stop()[0] == "paused"


def test_a_daemon_that_comes_back_and_then_hangs_is_a_fault_again(guarded_boot, capsys):
    interrupt.release_machine()
    arming.set_deadline(100)
    guard.guard()
    assert guard.LAPSE in capsys.readouterr().err
