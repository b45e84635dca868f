"""Keeping a champion, on a fake board."""

import json

import pytest

from autoosd.build.kernels import Kernels
from autoosd.deploy import record
from autoosd.errors import AutoosdError
from autoosd.knobs.constraints import Constraints
from tests.fakes import World

TUNED = "CONFIG_SCHEDSTATS=n"


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path / "state")
    world.settings.champion.automatic = True
    world.board.speed = lambda words: 1 + 0.05 * ("psi=0" in words) + 0.1 * (TUNED in words)
    world.run()
    world.board.entered.clear()
    return world


def promotion(world):
    return record.stored(world.state_dir).load()


def end_boot(world, this_boot_too):
    with world.store() as store:
        world.keeper(store).clear_failures(this_boot_too)


def next_campaign(world, **more):
    world.next_campaign(**more)
    return world.run()


def test_promotion_is_the_users_choice(tmp_path, ctl, monkeypatch):
    world = World(tmp_path / "state")
    world.board.speed = lambda words: 1.1 if "psi=0" in words else 1
    world.run()
    assert promotion(world) is None
    monkeypatch.setattr(
        "autoosd.machine.health_check.settled_snapshot", lambda _: world.board.snapshot()
    )
    monkeypatch.setattr(Constraints, "find", lambda *_: Constraints())
    monkeypatch.setattr("autoosd.kexec.image.stock_identity", lambda _: "newer")
    assert "stock kernel has been updated" in ctl("promote")[2]
    monkeypatch.setattr("autoosd.kexec.image.stock_identity", lambda _: "stock")
    promoted = ctl("promote", "--json")[1]
    assert (promoted["trial"], promoted["completing"]) == (1, False)
    assert any("/proc/pressure" in loss for loss in promoted["gives_up"])
    assert ctl("status", "--json")[1]["promoted"]["trial"] == 1
    monkeypatch.setattr(Kernels, "remove_all", lambda self: None)
    assert ctl("rollback", "--json")[:2] == (0, {"reboots": False})
    world.boot_champion()
    assert world.board.running().on_stock


def test_clean_ends_keep_it_for_ever(world):
    for _ in range(10):
        world.boot_champion()
        assert world.board.promoted
        assert {"psi=0", TUNED} < set(world.board.words)
        end_boot(world, this_boot_too=True)


def test_unclean_ends_give_it_up_unless_it_lived_long(world):
    for _ in range(10):
        world.boot_champion()
        end_boot(world, this_boot_too=False)
    assert world.board.promoted
    for _ in range(3):
        world.boot_champion()
    assert world.board.running().on_stock
    assert promotion(world).dropped.startswith("3 boots in a row failed or ended uncleanly")


def test_the_orderly_end_of_a_sick_boot_is_no_clean_end(world):
    reboot_to_stock = world.board.reboot_to_stock
    world.board.reboot_to_stock = lambda: (end_boot(world, this_boot_too=True), reboot_to_stock())
    world.board.sick = lambda words: True
    world.boot_champion()
    assert len(world.board.entered) == 3
    assert "(link:eth0 was up and is gone)" in promotion(world).dropped


def test_a_reboot_that_turns_into_a_kexec_is_sent_through_firmware(world):
    world.boot_champion()
    world.board._boot(world.board.kernel, world.board.words)
    with world.store() as store:
        assert not world.keeper(store).confirm()
    assert world.board.running().on_stock


def test_changed_hardware_drops_it(world):
    world.board.identity = "another board"
    world.boot_champion()
    assert (world.board.entered, "the drill" in promotion(world).dropped) == ([], True)


def test_a_new_stock_kernel_drops_it_and_its_changes_can_be_proved_again(world):
    world.board.stock_identity, world.settings.updates.follow = "updated", False
    world.boot_champion()
    old = promotion(world)
    assert (world.board.entered, "`autoosctl reprove`" in old.dropped) == ([], True)
    campaign, trials = next_campaign(
        world, purpose="reprove", given=old.tuning.changes, stock_identity="updated"
    )
    assert campaign.note == "the given changes have been tried"
    assert (len(trials), trials[2].changes) == (3, old.tuning.changes)
    world.boot_champion()
    assert (world.board.promoted, promotion(world).trial) == (True, 3)


def test_a_later_campaign_keeps_its_kernel_and_does_not_replace_it_with_less(world):
    world.board.speed = lambda words: 1.05 if "psi=0" in words else 1
    next_campaign(world, stock_identity="stock")
    world.boot_champion()
    assert (world.board.promoted, promotion(world).trial) == (True, 2)


def test_a_drill_leaves_the_last_champions_kernel_to_be_promoted(world):
    record.stored(world.state_dir).delete()
    next_campaign(world, purpose="drill", stock_identity="stock")
    assert len(world.board.kernels) == 1


def test_a_newer_format_is_refused(world):
    path = record.stored(world.state_dir).path
    path.write_text(json.dumps({"version": 3}))
    with pytest.raises(AutoosdError, match="has format 3, and this autoosd knows only 2"):
        world.boot_champion()
    assert world.board.running().on_stock


def test_the_running_kernels_modules_go_at_the_next_boot(tmp_path, monkeypatch):
    running, other = (f"6.1.7-autoosd-{digit * 12}" for digit in "01")
    for name in (running, other, "6.1.0-stock"):
        (tmp_path / "modules" / name).mkdir(parents=True)
    monkeypatch.setattr("autoosd.host.kernel.release", lambda: running)
    Kernels(tmp_path, tmp_path / "modules").remove_all(tmp_path / "last.conf")
    assert {path.name for path in tmp_path.glob("modules/*")} == {running, "6.1.0-stock"}
    assert (tmp_path / "last.conf").read_text().startswith(f"R! {tmp_path}/modules/{running}\n")


def test_nothing_built_from_the_old_source_is_promoted_after_an_update(world):
    old = promotion(world)
    world.board.stock_identity = world.builder.source = "updated"
    next_campaign(world, purpose="reprove", given=old.tuning.changes, stock_identity="updated")
    new = promotion(world)
    assert (new.stock, new.tuning.changes) == ("updated", old.tuning.changes)
    assert list(world.board.kernels) == [new.kernel.release] != [old.kernel.release]
