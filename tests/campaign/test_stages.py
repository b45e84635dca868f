"""Screening, confirmation, guards and trimming."""

import functools
import random

import pytest

from autoosd.bench.stages import confidence_after, confidence_of_a_look, looks
from autoosd.search.champion import champion
from autoosd.search.shares import shares
from tests.fakes import World
from tests.simulation import Machine, normal

TUNED = "CONFIG_SCHEDSTATS=n"


def test_the_simulated_rates_of_error():
    """Small samples, so with slack. benchmarks/verdicts.py has the figures."""
    chance = random.Random(1)
    assert Machine(chance, 0.03, normal).false_champions(15) <= 0.1
    assert Machine(chance, 0.01, normal, layout=0.01).false_champions(30) <= 0.1
    assert Machine(chance, 0.03, normal, drift=0.005).power(0.05, 80) >= 0.86
    assert Machine(chance, 0.01).coverage(0.03, 80) >= 0.9
    assert set(Machine(chance, 0.03, normal).boots(-0.1, 40)) == {3}


def test_all_looks_of_all_confirmations_together_stay_within_the_chance_of_error():
    assert looks(5, 24) == [5, 8, 12, 18, 24]
    assert looks(5, 3) == [5]
    each = [1 - confidence_of_a_look(confidence_after(k), 5) for k in range(8)]
    assert 0.015 < 5 * sum(each) / 2 < 0.02


def test_an_undecided_gain_gets_more_boots_until_its_budget_is_spent(tmp_path):
    def boots(folder, most):
        world = World(tmp_path / folder, trials=1)
        world.settings.bench.most_boots = most
        world.board.noise = functools.partial(random.Random(3).gauss, 1, 0.03)
        world.board.speed = lambda words: 1.06 if "psi=0" in words else 1
        (trial,) = world.run()[1]
        return len(trial.samples("candidate")), trial.observation.proved

    assert boots("brief", 4) == (4, False)
    count, proved = boots("patient", 24)
    assert (4 < count < 24, proved) == (True, True)


@pytest.mark.parametrize(
    ("word", "layout", "crowned"), [(TUNED, 1, False), (TUNED, 0, True), ("psi=0", 1, True)]
)
def test_a_small_gain_of_a_new_build_may_be_its_code_layout(tmp_path, word, layout, crowned):
    world = World(tmp_path)
    world.settings.bench.screen, world.settings.bench.layout_percent = False, layout
    world.board.speed = lambda words: 1.025 if word in words else 1
    trials = world.run()[1]
    assert bool(champion(trials)) == crowned
    assert crowned or "code layout" in trials[1].observation.cause


def test_a_build_must_beat_the_champion_by_more_than_its_layout_could(tmp_path):
    world = World(tmp_path)
    world.settings.bench.screen = False
    world.board.speed = lambda words: 1.1 ** ("psi=0" in words) * 1.025 ** (TUNED in words)
    parameters, built = trials = world.run()[1]
    assert (built.observation.proved, champion(trials)) == (True, parameters)


def test_a_lucky_screening_is_not_crowned_and_makes_the_next_stricter(tmp_path):
    world = World(tmp_path, kconfig=False)
    world.board.speed = lambda words: (
        1.1 if "psi=0" in words and len(world.board.entered) <= 6 else 1
    )
    lucky, second = world.run()[1]
    assert (lucky.observation.screening.verdict, lucky.observation.against_stock.verdict) == (
        "better",
        "same",
    )
    assert (champion([lucky]), second.experiment.confidence) == (None, confidence_after(1))
    assert (len(lucky.boots), len(second.boots)) == (12, 6)


def test_a_short_suite_screens_and_a_long_one_confirms(tmp_path):
    world = World(tmp_path, trials=1)
    world.settings.bench.suite, world.settings.bench.screen_suite = "unixbench", "quick"
    world.board.speed = lambda words: 1.1 if "psi=0" in words else 1
    world.run()
    assert world.board.suites == ["quick"] * 6 + ["unixbench"] * 6


@pytest.mark.parametrize(
    ("guards", "broken"),
    [
        ({"p99": 25}, []),
        ({"p99": 10}, ["p99 went from 5 to 6, past its 10%"]),
        ({"p9": 50}, ["p9 was not measured"]),
    ],
)
def test_a_gain_that_breaks_a_guard_is_not_crowned(tmp_path, guards, broken):
    world = World(tmp_path, trials=1)
    world.settings.bench.guards = guards
    world.board.speed = lambda words: 1.1 if "psi=0" in words else 1
    world.board.latency = lambda words: 6 if "psi=0" in words else 5
    trials = world.run()[1]
    assert (trials[0].observation.broken_guards, bool(champion(trials))) == (broken, not broken)


def test_the_champion_keeps_only_what_carries_its_gain(tmp_path):
    world = World(tmp_path, trim_trials=9)
    world.board.speed = lambda words: 1.05 ** ("psi=0" in words) * 1.1 ** (TUNED in words)
    trials = world.run()[1]
    best = champion(trials)
    assert {change.setting for change in best.changes} == {"psi=0", TUNED}
    assert list(world.board.kernels.values()) == [best.kernels["candidate"]]
    assert (
        len({trial.experiment.config for trial in trials} - {None}) == 1
    )  # it took no further build
    parts = [(share.changes[0].setting, share.part) for share in shares(best, trials)]
    assert parts == [
        (TUNED, pytest.approx(0.66, abs=0.03)),
        ("psi=0", pytest.approx(0.34, abs=0.03)),
    ]


def test_small_losses_do_not_add_up_in_trimming(tmp_path):
    small = ("psi=0", "noautogroup", "slub_min_objects=32")
    world = World(tmp_path, trim_trials=9)
    world.board.speed = lambda w: 1.006 ** sum(word in w for word in small) * 1.1 ** (TUNED in w)
    assert len(champion(world.run()[1]).changes) == 3


def test_values_found_last_are_fused_with_the_booted_champion(tmp_path):
    world = World(tmp_path, trials=2, kconfig=False)
    world.board.speed = lambda w: 1 + 0.05 * ("vm.numa_stat=0" in w) + 0.1 * ("psi=0" in w)
    while not champion(world.read()[1]):
        world.start_daemon()
    world.board.runtime = {"sysctl:vm.numa_stat": "1"}
    best = champion(world.run()[1])
    assert (best.experiment.advisor, best.observation.against_stock.ratio) == (
        "fusion",
        pytest.approx(1.15, abs=0.005),
    )


@pytest.mark.parametrize(
    ("speed", "why"),
    [(1.005, "under the margin of 1%"), (0.9, "no better than stock")],
)
def test_a_rejection_in_screening_gives_its_reason_and_asks_for_no_more_boots(
    tmp_path, capsys, speed, why
):
    world = World(tmp_path, trials=1)
    world.settings.bench.screen_boots = 2
    world.board.speed = lambda words: speed if "psi=0" in words else 1
    (trial,) = world.run()[1]
    logged = capsys.readouterr().err
    assert why in trial.observation.against_stock.note
    assert why in logged
    assert "a verdict needs" not in logged


def test_without_screening_a_candidate_is_confirmed_at_once(tmp_path):
    world = World(tmp_path, trials=2)
    world.settings.bench.screen = False
    world.board.speed = lambda words: 1.1 if TUNED in words else 1
    useless, useful = trials = world.run()[1]
    assert (len(useless.boots), champion(trials)) == (6, useful)
    assert useful.experiment.confidence == confidence_after(1)
