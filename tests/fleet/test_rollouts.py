"""Desired states, failures and the judging of waves, on simulated boards."""

import random

import pytest

from autoosd.change import Change
from autoosd.fleet.hub import (
    access,
    campaigns,
    classes,
    controls,
    desired,
    rollouts,
    views,
    wave_verdict,
)
from autoosd.fleet.hub.database import Refusal
from autoosd.fleet.protocol import wire
from tests.fleet.simulation import OPERATOR, PROFILE, Fleet, judged_wave

PSI, TICK = [Change.parse("cmdline:psi=0")], [Change.parse("cmdline:skew_tick=1")]


def fleet_of(hub, boards, **more):
    fleet = Fleet(hub, boards, builders=0, step=400, **more)
    fleet.gain = lambda names: 1.06
    fleet.cap(fleet=boards)
    return fleet


def lessons(fleet):
    with fleet.hub.transaction() as db:
        return classes.lessons(db, fleet.board_class).lessons


def shown_board(fleet, board):
    with fleet.hub.transaction() as db:
        return views.boards(fleet.hub, db, after=board.id - 1, most=1)[0]


def failing(board, times):
    """Returns a `breaks` under which that board fails so many times."""
    left = [True] * times
    return lambda names, other: bool(names and other is board and left and left.pop())


@pytest.mark.parametrize("boards", [1, 3, 9])
def test_noise_seldom_turns_a_gain_back_and_never_hides_a_large_loss(boards):
    chance = random.Random(boards)
    assert [judged_wave(chance, boards, 1.03)[0] for _ in range(200)].count("turn back") <= 2
    assert {judged_wave(chance, boards, 0.9)[0] for _ in range(50)} == {"turn back"}


def test_one_wild_board_hides_no_loss_of_the_others():
    ratios = {1: [0.9] * 5, 2: [0.91] * 5, 3: [50] * 5}
    found = [wave_verdict.decide(ratios, 1, repeats) for repeats in range(3)]
    assert found == ["unclear", "unclear", "turn back"]


def test_an_unclear_wave_measures_again_before_another_board_gets_it(hub):
    fleet = fleet_of(hub, 3)
    scores = iter([1.1, 0.9, 1.0])
    fleet.gain = lambda names: next(scores, 1.06)
    rollout = fleet.roll_out(PSI)
    assert [[lease.boots for lease in board.taken] for board in fleet.boards] == [[3, 6], [2], [2]]
    assert (rollout["status"], [wave["repeats"] for wave in rollout["waves"]]) == (
        "finished",
        [1, 0],
    )


def test_a_slow_wave_keeps_its_score_and_its_cause_while_the_count_falls(hub):
    fleet, seen = fleet_of(hub, 5), []
    fleet.cap(fleet=2)
    for board in fleet.boards[1:]:
        board.bias = 0.8 / 1.06

    def watch():
        if (rollout := fleet.shown()["rollouts"][0])["status"] == "rolling back":
            seen.append(rollout["boards"])
            rollouts.roll_back_all(hub, "test")

    fleet.start_rollout(PSI, soak_seconds=0)
    rollout = fleet.run("rollouts", watch)
    assert (seen[0], 2 in seen, rollout["boards"]) == (4, True, 0)
    assert (rollout["gain"]["verdict"], rollout["gain"]["ratio"]) == (
        "worse",
        pytest.approx(0.8, 0.01),
    )
    assert rollout["note"].startswith("it scores 0.")


def test_one_reset_is_tried_again_while_no_other_board_gets_it(hub):
    fleet = fleet_of(hub, 4)
    fleet.cap(fleet=1)
    fleet.breaks = failing(fleet.boards[1], times=1)
    assert fleet.roll_out(PSI)["status"] == "finished"
    order = sorted((lease.id, board.id) for board in fleet.boards for lease in board.taken)
    assert [board for _, board in order] == [1, 2, 2, 3, 4]
    assert not lessons(fleet)


def test_one_reset_ends_no_trial(hub):
    fleet = fleet_of(hub, 3, campaign={"trials": 1, "kconfig": False})
    fleet.breaks = failing(fleet.boards[0], times=1)
    assert fleet.campaign()["champion"]
    assert "fails" not in {lesson.finding for lesson in lessons(fleet)}


def test_a_second_reset_is_a_lesson_until_that_is_forgotten(hub):
    fleet = fleet_of(hub, 2)
    fleet.breaks = failing(fleet.boards[1], times=2)
    rollout = fleet.roll_out(PSI)
    assert (rollout["status"], rollout["failed_board"]) == ("rolled back", 2)
    assert "board 2 (board-1)" in rollout["note"]
    with pytest.raises(Refusal, match=f"fleet forget {fleet.board_class} 1"):
        fleet.start_rollout(PSI)
    classes.forget(hub, "test", fleet.board_class, 1)
    assert fleet.roll_out(PSI)["status"] == "finished"


def test_changes_that_reset_many_boards_once_each_turn_back(hub):
    fleet, failed = fleet_of(hub, 4), set()
    fleet.breaks = lambda names, b: bool(names) and b.id not in failed and not failed.add(b.id)
    assert fleet.roll_out(PSI)["status"] == "rolled back"
    assert [lesson.changes for lesson in lessons(fleet)] == [["cmdline:psi=0"]]


def test_boards_that_join_later_get_the_champion_within_the_cap(hub):
    fleet = fleet_of(hub, 1)
    number = fleet.roll_out(PSI)["id"]
    late = [fleet.join() for _ in range(3)]
    assert "3 of its boards must still take" in fleet.shown()["classes"][0]["waiting"]
    controls.set_paused(hub, "test", True)
    fleet.tick(2)
    assert not any(board.taken for board in late)
    controls.set_paused(hub, "test", False)
    fleet.tick(8)
    assert [(board.rollout, len(board.taken)) for board in late] == [(number, 1)] * 3
    assert (fleet.most_down[None], fleet.shown()["classes"][0]["waiting"]) == (1, "")


def test_a_rollback_returns_to_the_champion_before_and_then_to_stock(hub):
    fleet = fleet_of(hub, 2)
    first = fleet.roll_out(PSI)["id"]
    fleet.roll_out(TICK)
    for expected in (first, None):
        rollouts.roll_back_class(hub, "test", fleet.board_class)
        with pytest.raises(Refusal, match="is rolling back"):
            rollouts.roll_back_class(hub, "test", fleet.board_class)
        fleet.tick(7)
        assert [board.rollout for board in fleet.boards] == [expected] * 2
        assert fleet.shown()["classes"][0]["desired"] == expected
    with pytest.raises(Refusal, match="no rollout to undo"):
        rollouts.roll_back_class(hub, "test", fleet.board_class)


def test_a_rollout_that_turns_back_leaves_the_champion_before(hub):
    fleet = fleet_of(hub, 2)
    first = fleet.roll_out(PSI)["id"]
    fleet.breaks = lambda names, board: board.id == 2 and TICK[0].assignment in names
    assert fleet.roll_out(TICK)["status"] == "rolled back"
    fleet.tick(4)
    assert [board.rollout for board in fleet.boards] == [first] * 2
    rollouts.roll_back_all(hub, "test")
    fleet.join()
    fleet.tick(6)
    assert [board.rollout for board in fleet.boards] == [None] * 3


@pytest.mark.parametrize("trouble", ["fails twice", "declines", "is rolled back by hand"])
def test_a_board_is_held_back_alone_until_an_operator_retries_it(hub, trouble):
    fleet = fleet_of(hub, 1)
    number, board = fleet.roll_out(PSI)["id"], fleet.join()
    if trouble == "is rolled back by hand":
        fleet.tick(3)
        board.rollout = None
    fleet.breaks = failing(board, times=2 * (trouble == "fails twice"))
    board.answers = ["declined"] * (trouble == "declines")
    fleet.tick(8)
    assert (board.rollout, fleet.boards[0].rollout, lessons(fleet)) == (None, number, [])
    assert shown_board(fleet, board)["held_back"] and fleet.shown()["need_a_person"] == 1
    desired.retry(hub, "test", board.id)
    fleet.tick(3)
    assert (board.rollout, fleet.shown()["need_a_person"]) == (number, 0)


def test_a_board_that_has_dropped_the_champion_gets_it_again_only_if_retried(hub):
    fleet = fleet_of(hub, 1)
    fleet.roll_out(PSI)
    (board,) = fleet.boards
    board.dropped = "3 boots in a row failed"
    fleet.tick(2)
    assert len(board.taken) == 1
    for _ in range(2):
        desired.retry(hub, "test", board.id)
    fleet.tick(4)
    assert (len(board.taken), fleet.shown()["on_champion"]) == (2, 1)


def test_a_champion_that_fails_on_every_new_board_is_given_to_no_more(hub):
    fleet = fleet_of(hub, 1)
    fleet.roll_out(PSI)
    late = [fleet.join() for _ in range(5)]
    fleet.breaks = lambda names, board: True
    fleet.tick(16)
    assert [len(board.taken) for board in late] == [2, 2, 2, 0, 0]
    assert "lesson 1 bars" in fleet.shown()["classes"][0]["waiting"]
    assert fleet.boards[0].rollout


def test_leases_that_come_to_nothing_are_given_again_ever_later(hub):
    fleet = fleet_of(hub, 1)
    number, board = fleet.roll_out(PSI)["id"], fleet.join()
    board.answers = ["void"] * 3
    fleet.tick(10)
    assert (board.rollout, len(board.taken)) == (None, 3)
    fleet.tick(8)
    assert board.rollout == number


def test_a_rollback_says_which_dead_board_fills_the_cap(hub):
    fleet = fleet_of(hub, 3)
    fleet.roll_out(PSI)
    fleet.cap(fleet=1)
    rollouts.roll_back_all(hub, "test")
    fleet.tick()
    fleet.boards[0].silent = True
    fleet.tick(wire.LEASE_SECONDS // fleet.step + 2)
    shown = fleet.shown()
    assert shown["rollouts"][0]["waiting"] == shown["blocked"]
    assert "board 1 (board-0)" in shown["blocked"] and "fleet revoke board 1" in shown["blocked"]
    access.revoke_board(hub, OPERATOR, 1)
    assert fleet.run("rollouts")["status"] == "rolled back"
    assert [board.rollout for board in fleet.boards[1:]] == [None, None]


def test_a_campaign_shows_its_stage_its_builds_and_no_trial_outlasts_it(hub):
    fleet = Fleet(hub, 3, step=300, campaign={"trials": 1, "sysctl": False, "cmdline": False})
    fleet.gain = lambda names: 1.05
    campaigns.start(hub, "test", fleet.board_class)
    fleet.tick(2)
    shown = fleet.shown()
    assert shown["campaigns"][0]["stage"] == "building"
    assert [build["state"] for build in shown["building"]] == ["working", "queued"]
    while (campaign := fleet.shown()["campaigns"][0])["stage"] != "confirming":
        fleet.tick()
    assert (campaign["leader"], campaign["champion"]) == (1, None)
    campaigns.stop_class(hub, "test", fleet.board_class)
    trials = fleet.shown()["campaigns"][0]["trials"]
    assert all(trial["outcome"] for trial in trials)
    assert (trials[-1]["outcome"], trials[-1]["cause"]) == ("abandoned", "stopped by test")


def test_a_class_has_the_objective_of_most_of_its_boards(hub):
    fleet, found = fleet_of(hub, 4), []
    for board in fleet.boards[:3]:
        classes.place(hub, board.id, PROFILE.but(objective="latency"))
        with hub.transaction() as db:
            found.append(classes.profile(db, fleet.board_class).objective)
    assert found == [PROFILE.objective, PROFILE.objective, "latency"]


def test_boards_that_installed_one_kernel_at_different_times_are_one_class(hub):
    boards = fleet_of(hub, 3).boards
    stocks = [f"6.1.0 #1 Oct 9 2025 {stamp}" for stamp in ("900 1000", "900 2000", "901 1000")]
    first, later, other = (
        classes.place(hub, board.id, PROFILE.but(stock=stock))
        for board, stock in zip(boards, stocks, strict=True)
    )
    assert first == later != other
