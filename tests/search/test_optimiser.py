"""The optimiser on made-up responses. benchmarks/optimiser.py has the full comparison."""

import itertools
import statistics
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autoosd.search
from autoosd.search import sweeping
from autoosd.search.fit import Axis, Fit, Run
from autoosd.search.optimiser import next_points
from tests.search.response import Response


def test_it_finds_the_knobs_that_matter_drops_their_bad_levels_and_leaves_the_others():
    shares, idle_but_moved, late_levels = [], 0, []
    for seed in range(4):
        response, runs = Response(seed), []
        while len(runs) < 60:
            runs += map(response.run, next_points(response.axes, runs, 10, seed + 99, None))
        winner = Fit(response.axes, runs).winner()
        shares.append(response.share_of_best_gain(winner))
        moved = {number for number, axis in enumerate(response.axes) if winner[number] != axis.home}
        idle_but_moved += len(moved - response.curves.keys())
        strongest, curve = next(iter(response.curves.items()))
        late_levels += (curve[run.point[strongest]] / max(curve) for run in runs[30:])
    assert statistics.fmean(shares) > 0.85 and statistics.fmean(late_levels) > 0.8
    assert idle_but_moved <= 4  # of 64


def test_the_fit_agrees_with_a_gaussian_process_that_is_solved_directly():
    numpy = pytest.importorskip("numpy")
    levels, scores = [0, 1, 1, 3, 4, 4, 2, 0], [0, 0.3, 0.2, 0.9, 0.5, 0.6, 0.7, 0.1]
    fit = Fit([Axis(5, 0, True)], [Run((n,), s) for n, s in zip(levels, scores, strict=True)])
    prior = 8 * 0.8 ** abs(numpy.subtract.outer(range(5), range(5)))
    inverse = numpy.linalg.inv(prior[numpy.ix_(levels, levels)] + numpy.eye(8) + 1e6)
    curve = prior[:, levels] @ inverse @ scores
    covariance = prior - prior[:, levels] @ inverse @ prior[levels]
    contrast, noise = numpy.array([-1, 0, 0, 1, 0]), scores @ inverse @ scores / 7
    expected = contrast @ curve / (noise * contrast @ covariance @ contrast) ** 0.5
    assert (fit.best(0), fit.lag(0, 0)) == (3, pytest.approx(expected, rel=1e-3))


def test_optuna_is_used_where_it_is_installed_and_finds_a_peak(monkeypatch):
    pytest.importorskip("optuna")
    axes, runs, asked = [Axis(9, 0, True), Axis(3, 0, False)], [], []

    def sampler(*arguments):
        asked.append(arguments[0].keys())
        return sweeping._sampler()(*arguments)

    while len(runs) < 18 and (points := next_points(axes, runs, 1, 0, sampler)):
        runs.append(Run(points[0], -abs(points[0][0] - 6) / 50 + len(runs) % 3 / 200))
    assert asked and Fit(axes, runs).winner()[0] == 6

    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, "autoosd.search.optuna_sampler")
    monkeypatch.delattr(autoosd.search, "optuna_sampler")
    assert sweeping._sampler() is None


AXES = st.integers(2, 6).flatmap(
    lambda size: st.builds(Axis, st.just(size), st.integers(0, size - 1), st.booleans())
)
SCORES = st.lists(st.one_of(st.none(), st.sampled_from([0, 0, 0.1, -4.6])), min_size=1, max_size=20)


@settings(max_examples=60)
@given(st.lists(AXES, min_size=1, max_size=3), SCORES, st.integers(1, 3))
def test_whatever_the_scores_its_points_are_on_the_grid_and_repeatable(axes, scores, slots):
    runs, home, left = [], tuple(axis.home for axis in axes), itertools.cycle(scores)
    while len(runs) < 20 and (points := next_points(axes, runs, slots, 1, None)):
        assert points == next_points(axes, runs, slots, 1, None)
        assert home not in points
        runs += (Run(point, next(left)) for point in points)
    worked = [home, *(run.point for run in runs if run.score is not None)]
    for number, level in enumerate(Fit(axes, runs).winner()):
        assert level in {point[number] for point in worked}
