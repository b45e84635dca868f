"""The hub carries a champion over when simulated boards move to a new stock kernel."""

from autoosd.change import Change
from autoosd.fleet.hub import classes, rollouts
from tests.fleet.simulation import CONFIG, PROFILE, Fleet

PSI = Change.parse("cmdline:psi=0")
KEPT, REMOVED = [Change(knob=knob, new="n") for knob in ("CONFIG_SCHEDSTATS", "CONFIG_KEPT_ONCE")]


def tuned(hub, changes, builders=0):
    fleet = Fleet(hub, 3, builders=builders, step=590, bench={"screen_boots": 2, "boots": 3})
    fleet.gain = lambda names: 1.05 ** len(names)
    fleet.cap(fleet=3)
    assert fleet.roll_out(changes)["status"] == "finished"
    return fleet


def update(fleet, boards, release, **more):
    for board in boards:
        board.dropped = "the stock kernel was updated"
        key = classes.place(fleet.hub, board.id, PROFILE.but(stock=release, **more))
    return key


def settle(fleet, key):
    for _ in range(60):
        fleet.tick()
        shown = fleet.shown()
        own = next(each for each in shown["classes"] if each["id"] == key)
        is_busy = any(each["status"] == "active" for each in shown["campaigns"] + shown["rollouts"])
        if not (is_busy or own["down"]) and ("builder" in own["waiting"] or not own["waiting"]):
            return shown, own
    raise AssertionError(shown)


def test_it_is_confirmed_once_without_what_is_gone_and_later_boards_only_take_it(hub):
    assert CONFIG[KEPT.knob] == "y"
    fleet = tuned(hub, [PSI, KEPT, REMOVED], builders=2)
    key = update(fleet, fleet.boards[:1], "6.1.1")
    fleet.tick()
    assert "takes 2 boards" in " ".join(own["waiting"] for own in fleet.shown()["classes"])
    update(fleet, fleet.boards[1:2], "6.1.1")
    shown, own = settle(fleet, key)
    (campaign,), rollout = shown["campaigns"], shown["rollouts"][0]
    assert f"{REMOVED.setting} (this kernel does not have it)" in campaign["note"]
    assert {change["knob"] for change in rollout["changes"]} == {PSI.knob, KEPT.knob}
    assert (own["desired"], own["on_champion"], own["need_a_person"]) == (rollout["id"], 2, 0)
    last = fleet.boards[2]
    last.taken.clear()
    update(fleet, [last], "6.1.1")
    assert len(settle(fleet, key)[0]["campaigns"]) == 1
    assert [(lease.kind, lease.rollout) for lease in last.taken] == [("rollout", rollout["id"])]
    assert len(fleet.built) == 2


def test_boards_stay_on_stock_if_the_gain_is_gone(hub):
    fleet = tuned(hub, [PSI])
    fleet.gain = lambda names: 1
    shown, own = settle(fleet, update(fleet, fleet.boards, "6.1.1"))
    assert [campaign["note"] for campaign in shown["campaigns"]] == [
        "rollout 1 shows no gain on this stock kernel"
    ]
    assert (own["desired"], own["need_a_person"], len(shown["rollouts"])) == (None, 0, 1)


def test_what_needs_no_build_goes_first_while_no_builder_has_the_source(hub):
    fleet = tuned(hub, [PSI, KEPT])
    key = update(fleet, fleet.boards, "6.1.1")
    fleet.tick(2)
    shown, own = settle(fleet, key)
    assert [change["knob"] for change in shown["rollouts"][0]["changes"]] == [PSI.knob]
    assert "wait for a builder of Linux 6.1.7 x86" in own["waiting"]
    fleet.builders += [None, None]
    fleet.tick()
    shown, own = settle(fleet, key)
    assert len(shown["rollouts"][0]["changes"]) == 2
    assert (own["on_champion"], own["waiting"]) == (3, "")


def test_a_second_update_that_arrives_midway_wins(hub):
    fleet = tuned(hub, [PSI])
    update(fleet, fleet.boards, "6.1.1")
    fleet.tick(2)
    shown, own = settle(fleet, update(fleet, fleet.boards, "6.1.2"))
    assert [campaign["status"] for campaign in shown["campaigns"]] == ["finished", "stopped"]
    assert own["on_champion"] == 3


def test_nothing_is_carried_to_other_hardware_or_after_a_rollback(hub):
    fleet = tuned(hub, [PSI])
    update(fleet, fleet.boards[:2], "6.1.1", hardware="another")
    update(fleet, fleet.boards[2:], "6.1.1")
    fleet.tick(2)
    rollouts.roll_back_all(hub, "test")
    update(fleet, [fleet.join()], "6.1.1")
    fleet.tick(3)
    assert not fleet.shown()["campaigns"]
    assert not any(board.rollout for board in fleet.boards)
