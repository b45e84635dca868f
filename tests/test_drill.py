"""The drill, on a fake chip. The lab runs it on QEMU's."""

import math

import pytest

from autoosd.errors import AutoosdError
from autoosd.trial.interrupt import expect_reboot
from tests.fakes import World

STAGES = ["healthy", "after-probe", "before-probe"]


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, trials=1, drilled=False)


def drill_of(world):
    with world.store() as store:
        return store.drill.load()


def test_it_comes_before_the_first_candidate_and_only_once(tmp_path):
    world = World(tmp_path, drilled=False)
    while not world.board.entered:
        world.start_daemon()
    assert world.board.drills == STAGES
    world.run()
    assert world.board.drills == STAGES


@pytest.mark.parametrize("lets_through", ["after-probe", "before-probe"])
def test_a_recipe_that_lets_either_hang_through_gives_way_to_the_next(world, lets_through):
    def bites_after(recipe, words):
        return 60 if recipe.lock or f"autoosd.drill={lets_through}" not in words else math.inf

    world.board.bites_after = bites_after
    world.run()
    assert world.board.drills[-3:] == STAGES
    assert world.board.recipe.lock
    assert lets_through.replace("-", " the ") in drill_of(world).failures[0]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("bites_after", lambda *_: math.inf, "no reset within 2.. s, after the probe; allow the"),
        ("bites_after", lambda *_: 25, "reset after only 20 s of 60; if the chip cannot count"),
        ("fed_since", lambda: 40, "after 52 s, and a boot needs 40; raise .* to 116 or more"),
        ("fed_since", lambda: None, "the guard found no watchdog"),
        ("lapsed", True, "the daemon died, and the guard rebooted"),
        ("hangs", lambda words: True, "reset before the daemon started"),
        ("unloadable", lambda words: True, "the stock kernel does not load"),
        ("has_watchdog", lambda recipe: True, "could not be kept from probing"),
        ("has_watchdog", lambda recipe: False, "the driver did not probe"),
    ],
)
def test_without_a_passed_drill_no_candidate_is_entered(world, name, value, message):
    setattr(world.board, name, value)
    with pytest.raises(AutoosdError, match=f"the drill failed: .*{message}"):
        world.run()
    assert (world.board.entered, world.board.hooks[-1]) == ([], "restore")
    assert world.board.running().at_home


def test_it_runs_again_when_the_machine_changes(tmp_path):
    world = World(tmp_path)
    while not world.read()[1] or not world.read()[1][0].outcome:
        world.start_daemon()
    assert world.board.drills == []
    world.board.identity = "another firmware"
    world.run()
    assert world.board.drills == STAGES


def test_an_orderly_reboot_is_not_credited_to_the_watchdog(world):
    def shut_down(seconds):
        world.board.uptime += 16
        if world.board.uptime > 60:
            raise KeyboardInterrupt

    world.board.sleep = shut_down
    with pytest.raises(KeyboardInterrupt):
        world.run()
    with world.store() as store:
        expect_reboot(store, store.campaign(), "the machine was shut down")
    world.board.reset()
    world.start_daemon()
    assert world.board.drills == ["healthy", "after-probe", "after-probe"]


def test_a_drill_alone_tries_nothing(world):
    with world.store() as store:
        campaign = store.campaign()
        campaign.purpose = "drill"
        store.save(campaign)
    campaign, trials = world.run()
    assert (campaign.status, campaign.note, trials) == ("finished", "the drill has passed", [])
