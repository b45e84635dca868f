"""Campaigns and rollouts, on simulated boards."""

import math
import random

import pytest
from scipy import stats

from autoosd.change import Change
from autoosd.fleet.hub import campaigns, classes, controls, reports, rollouts
from autoosd.fleet.hub.database import Refusal
from autoosd.fleet.protocol import wire
from autoosd.host.connection import pause_after
from autoosd.knobs.kinds import stage_of
from autoosd.search.pool import pool
from tests.fleet.simulation import Fleet

PSI = [Change.parse("cmdline:psi=0")]
CHEAP = {"trials": 2, "kconfig": False}


def tried(fleet, assignment):
    return [
        b for b in fleet.boards for x in b.taken if assignment in (c.assignment for c in x.changes)
    ]


def test_gains_of_two_rounds_are_fused_and_each_kernel_is_built_once(hub):
    fleet = Fleet(hub, 6, builders=2, step=200, campaign={"trials": 3})
    gains = {"sysctl": 1.05, "kconfig": 1.08}
    fleet.gain = lambda names: math.prod(
        gains.get(k, 1) for k in {stage_of(Change.parse(n)) for n in names}
    )
    fleet.cap(fleet=4, labels={"rack": 2})
    campaign = fleet.campaign()
    best = campaign["trials"][campaign["champion"] - 1]
    assert best["against_stock"]["ratio"] == pytest.approx(1.134, abs=0.01)
    assert len(fleet.built) == len(set(fleet.built)) == 2
    assert fleet.most_down == {None: 4, "0": 2, "1": 2}


@pytest.mark.parametrize("misled", [False, True])
def test_idle_boards_confirm_on_first_results_and_the_later_ones_correct_that(hub, misled):
    fleet = Fleet(hub, 12, builders=0, campaign=CHEAP)
    gains = {"sysctl": 1.05, "cmdline": 1.08}

    def gain(names):
        kinds = {stage_of(Change.parse(name)) for name in names}
        first = kinds == {"cmdline"} and len(tried(fleet, "cmdline:psi=0")) == 1
        return 0.9 if misled and first else math.prod(map(gains.get, kinds))

    def note_overlap():
        measured = [trial["outcome"] for trial in fleet.shown()["campaigns"][0]["trials"]]
        overlaps.append(measured[1:] == [None, None])

    fleet.gain, overlaps = gain, []
    fleet.cap(fleet=12)
    campaigns.start(hub, "test", fleet.board_class)
    campaign = fleet.run("campaigns", note_overlap)
    assert any(overlaps)
    assert campaign["champion"] == len(campaign["trials"]) == 3 + misled
    assert campaign["trials"][-1]["against_stock"]["ratio"] == pytest.approx(1.134, abs=0.01)


@pytest.mark.parametrize("boards", [2, 3, 9])
def test_one_wild_board_makes_no_champion(hub, boards):
    fleet = Fleet(hub, boards, builders=0, step=200, campaign=CHEAP)
    fleet.boards[0].bias = 50
    assert fleet.campaign()["champion"] is None


@pytest.mark.parametrize("boards", [2, 3, 4, 5, 9])
def test_with_a_wild_board_and_no_gain_the_pool_seldom_says_better(boards):
    chance, verdicts = random.Random(boards), []
    for _ in range(300):
        ratios = {b: [math.exp(chance.gauss(0, 0.05)) for _ in range(3)] for b in range(boards)}
        verdicts.append(pool(ratios | {0: [9.0] * 3}, margin_percent=1).verdict)
    assert verdicts.count("better") <= 15


def test_the_pools_interval_is_yuens():
    logs = [0.01, 0.02, 0.025, 0.03, 0.05, 0.055, 0.4]
    found = pool({board: [math.exp(log)] for board, log in enumerate(logs)}, margin_percent=1)
    expected = stats.ttest_ind(logs, [0] * 7, equal_var=False, trim=0.2)
    half = math.log(found.high / found.ratio)
    assert math.log(found.ratio) / half * stats.t.ppf(0.975, 4) == pytest.approx(expected.statistic)


def test_a_change_that_breaks_one_board_reaches_no_other_even_in_a_later_campaign(hub):
    fleet = Fleet(hub, 6, builders=0, step=200, campaign=CHEAP)
    fleet.cap(fleet=6)
    fleet.breaks = lambda names, board: "cmdline:psi=0" in names
    assert [trial["outcome"] for trial in fleet.campaign()["trials"]] == ["measured", "failed"]
    failed = next(
        x for board in fleet.boards for x in board.taken if stage_of(x.changes[0]) == "cmdline"
    )
    fleet.breaks = lambda names, board: False
    fleet.campaign()
    same = [
        x
        for b in fleet.boards
        for x in b.taken
        if {c.knob for c in x.changes} >= {c.knob for c in failed.changes}
    ]
    assert same == [failed, failed.but(id=same[1].id)]
    with pytest.raises(Refusal, match="has failed there: watchdog reset"):
        fleet.start_rollout(failed.changes)


def test_a_lease_expires_and_its_late_result_counts_once(hub):
    fleet = Fleet(hub, 5, builders=0, step=500, campaign=CHEAP)
    fleet.cap(fleet=2)
    lost = fleet.boards[0]
    fleet.start_rollout(PSI)
    fleet.tick()
    lost.silent = True
    assert fleet.run("rollouts")["note"] == "board 1 (board-0) has not come back"
    assert fleet.shown()["down"] == 1  # for all that anyone knows
    result = wire.Result(outcome="done", against_stock=[1.1] * 3, against_baseline=[1.1] * 3)
    assert [reports.finish(hub, lost.id, lost.lease.id, result) for _ in range(2)] == [True, False]
    lost.silent, lost.rollout, lost.lease = False, 1, None
    for _ in range(3):
        fleet.tick()
    assert (lost.rollout, fleet.shown()["down"]) == (None, 0)


def test_a_rollout_grows_in_waves_that_soak(hub):
    fleet = Fleet(hub, 8, builders=0, step=200)
    fleet.cap(fleet=3, labels={"rack": 1})
    fleet.gain, counts = lambda names: 1.05, []
    fleet.start_rollout(PSI, soak_seconds=3000)
    rollout = fleet.run("rollouts", lambda: counts.append(len(tried(fleet, "cmdline:psi=0"))))
    assert (rollout["status"], rollout["boards"], rollout["gain"]["verdict"]) == (
        "finished",
        8,
        "better",
    )
    assert [count for count in sorted(set(counts)) if counts.count(count) >= 15] == [1, 4, 8]
    assert fleet.most_down == {None: 2, "0": 1, "1": 1}


@pytest.mark.parametrize(
    ("fault", "note", "reached"),
    [
        ("canary", "it failed on board 1", 1),
        ("slow", "it scores 0.9", 4),
        ("silent", "silent for 600 s", 1),
        ("operator", "everything back", 4),
    ],
)
def test_a_rollout_turns_back(hub, fault, note, reached):
    fleet = Fleet(hub, 8, builders=0, step=200)
    fleet.cap(fleet=3)
    fleet.breaks = lambda names, board: fault == "canary" and bool(names)
    for board in fleet.boards[1:] if fault == "slow" else ():
        board.bias = 0.95

    def meddle():
        fleet.boards[0].silent |= fault == "silent" and bool(fleet.boards[0].rollout)
        if fault == "operator" and sum(bool(board.rollout) for board in fleet.boards) == 4:
            rollouts.roll_back_all(hub, "test")

    fleet.start_rollout(PSI)
    rollout = fleet.run("rollouts", meddle)
    assert (rollout["status"], note in rollout["note"]) == ("rolled back", True)
    assert len({board.id for board in tried(fleet, "cmdline:psi=0")}) == reached
    fleet.boards[0].silent = False
    for _ in range(3):
        fleet.tick()
    assert not any(board.rollout for board in fleet.boards)


@pytest.mark.parametrize(("running", "status"), [(True, "active"), (False, "rolling back")])
def test_a_board_that_needs_attention_ends_a_rollout_only_if_off_the_champion(hub, running, status):
    fleet = Fleet(hub, 3, builders=0, step=200)
    fleet.start_rollout(PSI)
    while not (number := fleet.boards[0].rollout):
        fleet.tick()
    fleet.tick()
    beat = wire.Heartbeat(rollout=number, running=running, attention="its disk is full")
    reports.heartbeat(hub, 1, beat, interval=30)
    fleet.coordinator.steer()
    assert fleet.shown()["rollouts"][0]["status"] == status


def test_a_pause_holds_all_but_rollbacks(hub):
    fleet = Fleet(hub, 3, builders=0, step=200)
    fleet.start_rollout(PSI, soak_seconds=0)
    while not fleet.boards[0].rollout:
        fleet.tick()
    controls.set_paused(hub, "test", True)
    for _ in range(10):
        fleet.tick()
    rollouts.roll_back_all(hub, "test")
    fleet.run("rollouts")
    assert [[lease.kind for lease in board.taken] for board in fleet.boards] == [
        ["rollout", "rollback"],
        [],
        [],
    ]


def confirming_one_at_a_time(hub):
    """Three boards, of which the second is at work on the fusion, and the third has yet to be."""
    bench = {"screen_boots": 2, "boots": 3}
    fleet = Fleet(hub, 3, builders=0, step=100, campaign=CHEAP, bench=bench)
    fleet.gain = lambda names: 1.05 ** len({stage_of(Change.parse(name)) for name in names})
    fleet.cap(fleet=2)
    campaigns.start(hub, "test", fleet.board_class)
    fleet.tick()  # which starts a wave of two
    fleet.cap(fleet=1)
    while True:
        fleet.tick()
        waiting = [b for b in fleet.boards if not any(x.boots == 2 for x in b.taken)]
        if len(waiting) == 1:
            return fleet, waiting[0]


def revive_hub(fleet, late):
    """After an hour, in which those boards have backed off as far as any does."""
    fleet.hub.now.time += 3600
    fleet.restart_hub()
    for board in late:
        board.back_at = fleet.hub.now() + max(pause_after(1000, 5) for _ in range(200))


@pytest.mark.parametrize("silence", [150, 600])
def test_the_hubs_own_downtime_turns_no_rollout_back(hub, silence):
    fleet = Fleet(hub, 3, builders=0, step=100)
    fleet.start_rollout(PSI, silence_seconds=silence)
    while not fleet.boards[0].rollout:
        fleet.tick()
    revive_hub(fleet, fleet.boards)
    rollout = fleet.run("rollouts")
    assert (rollout["status"], rollout["boards"]) == ("finished", 3)


def test_a_hub_that_has_just_started_calls_no_rollback_done_early(hub):
    fleet = Fleet(hub, 3, builders=0, step=100)
    fleet.start_rollout(PSI, soak_seconds=0)
    fleet.run("rollouts")
    revive_hub(fleet, fleet.boards)
    rollouts.roll_back_all(hub, "test")
    assert fleet.run("rollouts")["status"] == "rolled back"
    assert not any(board.rollout for board in fleet.boards)


def test_boards_that_a_dead_hub_could_not_hear_are_waited_for(hub):
    fleet, last = confirming_one_at_a_time(hub)
    revive_hub(fleet, [last])
    campaign = fleet.run("campaigns")
    assert campaign["champion"] == len(campaign["trials"]) == 3
    assert campaign["trials"][-1]["boards"] == 3


def test_a_confirmation_that_loses_a_board_is_made_again_on_the_others(hub):
    fleet, last = confirming_one_at_a_time(hub)
    last.silent = True
    campaign = fleet.run("campaigns")
    assert [trial["parts"] for trial in campaign["trials"][2:]] == [[1, 2], [1, 2]]
    assert campaign["champion"] == 4


def test_a_board_that_has_just_reported_on_a_long_lease_is_present(hub):
    fleet, _ = confirming_one_at_a_time(hub)
    (busy,) = (board for board in fleet.boards if board.lease)
    hub.now.time += 3600
    reports.finish(hub, busy.id, busy.lease.id, wire.Result(outcome="void"))
    with hub.transaction() as db:
        assert classes.present(db, fleet.board_class, hub.now()) == {busy.id}


def test_a_pause_is_not_charged_to_the_budget_of_hours(hub):
    fleet = Fleet(hub, 3, builders=0, step=200, campaign=CHEAP | {"hours": 5})

    def pause(paused):
        controls.set_paused(hub, "test", paused)
        fleet.tick()

    campaigns.start(hub, "test", fleet.board_class)
    pause(True)
    hub.now.time += 6 * 3600
    pause(False)
    assert [trial["outcome"] for trial in fleet.run("campaigns")["trials"]] == ["measured"] * 2
