"""Plans on a fake board: groups, withdrawals, sweeps, and the profile of each champion."""

import itertools
import math

import pytest

from autoosd.agent.advisor import Advice
from autoosd.change import Change
from autoosd.experiment import Expectation, Group, Plan, Sweep
from autoosd.machine.profile import WorkloadProfile
from autoosd.machine.reboot_policy import Blocker
from autoosd.search.champion import champion
from tests.fakes import World

POLL, BUDGET, SWAP = "net.core.busy_poll", "net.core.netdev_budget", "vm.swappiness"
STOCK = {f"sysctl:{POLL}": "0", f"sysctl:{BUDGET}": "300", f"sysctl:{SWAP}": "60"}
STOCK |= {"sysctl:vm.numa_stat": "1", "sysctl:vm.stat_interval": "1"}


def group(*assignments, withdraws=()):
    return Group(changes=list(map(Change.parse, assignments)), withdraws=list(withdraws))


def plan(*groups, **more):
    return Plan(groups=list(groups), **more)


def advised(state_dir, *rounds, **limits):
    """A world whose advisor gives these lists of plans, and which notes what it was shown."""
    world, left = World(state_dir, **{"trials": 6} | limits), iter(rounds)
    world.board.runtime, world.shown = dict(STOCK), []

    def advise(context):
        world.shown.append(context)
        return Advice([], plans=next(left, []), notes=f"round {len(world.shown)}")

    world.advisor.advise = advise
    return world


def settings_of(result):
    return sorted(change.setting for change in result.changes)


def gaining(**gains):
    return lambda words: math.prod(g for part, g in gains.items() if any(part in w for w in words))


def value(words, name, otherwise):
    return next((int(w.partition("=")[2]) for w in words if w.startswith(f"{name}=")), otherwise)


def test_each_plan_is_one_trial_and_the_next_round_sees_how_it_went(tmp_path):
    expected = Expectation(metric="pipe", percent=4)
    first = plan(group("sysctl:vm.numa_stat=0", "cmdline:psi=0"), hypothesis="h", expected=expected)
    world = advised(tmp_path, [first, plan(group("cmdline:skew_tick=1"))])
    world.board.speed = gaining(psi=1.1)
    trials = world.run()[1]
    assert [len(trial.own) for trial in trials] == [2, 1]
    context = world.shown[1]
    assert (context.notes, context.champion.id, context.trials_left) == ("round 1", 1, 4)
    seen = context.results[0]
    assert (seen.experiment.hypothesis, seen.experiment.expected) == ("h", expected)
    assert seen.observation.metrics[0].ratio == pytest.approx(1.1, abs=0.01)


@pytest.mark.parametrize(
    "bad", ["cmdline:mitigations=off", "cmdline:invented=1", f"sysctl:{SWAP}=9999", "sysctl:a.b=1"]
)
def test_a_refused_change_takes_its_group_along(tmp_path, bad):
    world = advised(tmp_path, [plan(group("cmdline:psi=0", bad), group("cmdline:skew_tick=1"))])
    campaign, (trial,) = world.run()
    assert settings_of(trial) == ["skew_tick=1"]
    assert {r.change.assignment for r in campaign.search.refused} == {"cmdline:psi=0", bad}


def test_a_guilty_change_takes_its_group_along(tmp_path):
    groups = group("cmdline:psi=0", "cmdline:noautogroup"), group("cmdline:skew_tick=1")
    world = advised(tmp_path, [plan(*groups, hypothesis="h")], correct=True)
    world.board.sick = lambda words: "psi=0" in words
    rest = world.run()[1][-1]
    assert (settings_of(rest), rest.experiment.hypothesis) == (["skew_tick=1"], "h")


@pytest.mark.parametrize(
    "harmful", ["sysctl:vm.stat_interval=10", "cmdline:skew_tick=1", "CONFIG_SCHEDSTATS=n"]
)
def test_a_withdrawn_change_leaves_the_champion_and_does_not_come_back(tmp_path, harmful):
    change = Change.parse(harmful)
    world = advised(
        tmp_path,
        [plan(group("sysctl:vm.numa_stat=0"), group(harmful)), plan(group("cmdline:psi=0"))],
        [plan(group(withdraws=[change.knob]))],
        [plan(group("cmdline:noautogroup"))],
    )
    world.board.speed = gaining(numa_stat=1.2, psi=1.1, noautogroup=1.1, **{change.setting: 0.9})
    trials = world.run()[1]
    assert settings_of(trials[2]) == ["psi=0", "vm.numa_stat=0"]
    best = champion(trials)
    assert settings_of(best) == ["noautogroup", "psi=0", "vm.numa_stat=0"]
    assert best.observation.against_stock.ratio == pytest.approx(1.2 * 1.1 * 1.1, abs=0.01)
    assert (best.experiment.config, len(trials)) == (None, 4)


def test_a_plan_that_comes_to_nothing_cannot_be_repeated_for_ever(tmp_path):
    empty = itertools.repeat([plan(group(withdraws=["cmdline:psi"]))], 50)
    world = advised(tmp_path, [plan(group("cmdline:psi=0"))], *empty, trials=3)
    world.board.speed = gaining(psi=1.1)
    assert [trial.outcome for trial in world.run()[1]] == ["measured", "abandoned", "abandoned"]


def test_what_the_champion_lacks_cannot_be_withdrawn(tmp_path):
    campaign, trials = advised(tmp_path, [plan(group(withdraws=["cmdline:psi"]))]).run()
    assert (trials, campaign.search.refused[0].change.knob) == ([], "cmdline:psi")


def test_each_champion_is_profiled_in_a_run_that_is_not_scored(tmp_path):
    world = advised(tmp_path, [plan(group("cmdline:psi=0"))], [plan(group("cmdline:skew_tick=1"))])
    world.board.speed = gaining(psi=1.1)
    profiled = []

    def profile(words):
        profiled.append("psi=0" in words)
        return WorkloadProfile(seconds=1, rates={"faults": 20 if "psi=0" in words else 10})

    world.board.profile = profile
    trials = world.run()[1]
    assert [context.survey.profile.rates["faults"] for context in world.shown[:2]] == [10, 20]
    assert profiled == [False, True]  # the rejected candidate has cost none
    assert len(world.board.suites) == sum(len(trial.boots) for trial in trials)


def test_the_workload_is_not_profiled_while_it_may_not_run(tmp_path):
    world = advised(tmp_path)
    world.board.in_the_way = lambda: Blocker("it is outside the window", any_reboot=True)
    world.board.profile = lambda words: pytest.fail("it has run")
    world.run()
    assert world.shown[0].survey.hardware


def peaked(words):
    """Best at busy_poll=50, by 20%. The other knobs do nothing."""
    return 1 + 0.2 * math.exp(-(((value(words, POLL, 0) - 50) / 30) ** 2))


SWEEPS = [
    Sweep(knob=f"sysctl:{POLL}", low=0, high=200),
    Sweep(knob=f"sysctl:{BUDGET}", low=100, high=900),
    Sweep(knob=f"sysctl:{SWAP}", values=["1", "10", "100"]),
]


def test_a_sweep_costs_one_run_a_point_and_only_its_winner_is_confirmed(tmp_path):
    world = advised(tmp_path, [plan(sweeps=SWEEPS)], trials=1, sweep_runs=20, drilled=False)
    world.board.speed = peaked
    winner, *points = world.run()[1]
    assert {point.experiment.point_of for point in points} == {winner.id}
    assert [len(point.boots) for point in points] == [2, *[1] * (len(points) - 1)]
    assert len(points) <= 20 and not any(point.observation.proved for point in points)
    assert f"{POLL}=50" in settings_of(winner) and winner.observation.proved
    assert (world.board.values, world.board.entered) == ([], [])


def test_a_value_that_harms_is_tried_once_and_does_not_win(tmp_path):
    world = advised(tmp_path, [plan(sweeps=SWEEPS[:1])], trials=1, correct=True)
    world.board.speed, world.board.sick = peaked, lambda words: f"{POLL}=75" in words
    winner, *points = world.run()[1]
    assert [settings_of(p) for p in points if p.outcome == "failed"] == [[f"{POLL}=75"]]
    assert (settings_of(winner), winner.observation.proved) == ([f"{POLL}=50"], True)


def test_a_sweep_ends_after_three_failures(tmp_path):
    world = advised(tmp_path, [plan(sweeps=SWEEPS)], trials=1)
    world.board.hangs = lambda words: True
    winner, *points = world.run()[1]
    assert ([p.outcome for p in points], winner.outcome) == (["failed"] * 3, "abandoned")


def test_a_boot_parameter_is_swept_with_one_boot_a_point(tmp_path):
    sweep = Sweep(knob="cmdline:slub_min_objects", values=["8", "16", "32"])
    world = advised(tmp_path, [plan(sweeps=[sweep])], trials=1)
    world.board.speed = lambda words: 1 + value(words, "slub_min_objects", 0) / 200
    winner, *points = world.run()[1]
    assert (settings_of(winner), winner.observation.proved) == (["slub_min_objects=32"], True)
    assert sum(len(point.boots) for point in points) == len(points) + 1


@pytest.mark.parametrize(
    ("sweep", "fact"),
    [
        (Sweep(knob=f"sysctl:{SWAP}", low=0, high=9999), "from 0 to 200"),
        (Sweep(knob=f"sysctl:{SWAP}", low=50, high=5), "other values"),
        (Sweep(knob=f"sysctl:{SWAP}", values=["60"]), "other values"),
        (Sweep(knob=f"sysctl:{SWAP}", values=list(map(str, range(99)))), "at most"),
        (Sweep(knob="CONFIG_SCHEDSTATS"), "build"),
        (Sweep(knob="sysctl:kernel.core_pattern", values=["x"]), "no such knob"),
        (Sweep(knob="nonsense"), "no such knob"),
        (Sweep(knob="cmdline:mitigations", values=["off"]), "defence"),
    ],
)
def test_a_sweep_that_cannot_be_run_is_refused(tmp_path, sweep, fact):
    campaign, trials = advised(tmp_path, [plan(sweeps=[sweep])]).run()
    assert (trials, fact in campaign.search.refused[0].why) == ([], True)
