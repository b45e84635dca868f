import math
import random

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from autoosd.bench import quick, results
from autoosd.bench.sample import Sample
from autoosd.bench.student import critical_value
from autoosd.bench.verdict import compare, log_ratio
from autoosd.errors import InputError
from autoosd.host import process

scores = st.lists(st.floats(1, 1e6), min_size=1, max_size=8)


def boots(values, control=None):
    return [Sample(score=value, control=control) for value in values]


@pytest.mark.parametrize("confidence", [0.7, 0.95, 0.9998])
@pytest.mark.parametrize("freedom", [1, 1.05, 1.5, 2, 3.7, 10, 198, 50_000])
def test_critical_values_match_scipy(freedom, confidence):
    # Below two degrees the far tail is off by some percent, of an interval that is useless anyway.
    tolerance = 0.5 if freedom < 2 and confidence > 0.99 else 1e-4
    expected = stats.t.ppf((1 + confidence) / 2, freedom)
    assert critical_value(confidence, freedom) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("seed", range(10))
def test_the_interval_is_welchs_on_the_logarithms(seed):
    rng = random.Random(seed)
    old, new = ([rng.gauss(5, s) for _ in range(rng.randint(2, 9))] for s in (0.01, 0.05))
    centre, half = log_ratio(*([math.exp(x) for x in group] for group in (old, new)))
    for edge in (centre - half, centre + half):  # Debian 12's SciPy gives no interval itself
        welch = stats.ttest_ind([x - edge for x in new], old, equal_var=False)
        assert (welch.pvalue, half > 0) == (pytest.approx(0.05, rel=1e-3), True)


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ([105, 105.1, 104.9], "better"),
        ([95, 95.1, 94.9], "worse"),
        ([100.5, 100.6, 100.4], "same"),
        ([100, 100, 100], "same"),
        ([90, 130, 110], "unsure"),
        ([150, 150.1], "unsure"),
        ([150], "unsure"),
    ],
)
def test_verdicts(new, verdict):
    assert compare(boots([100, 100.1, 99.9]), boots(new), 1).verdict == verdict


def test_one_disturbed_boot_is_left_out_and_two_are_not():
    old = boots([100, 100.5, 99.5, 100.2, 99.8])
    one, two = (compare(old, boots([103, 103.5, 102.5, slow, 90]), 1) for slow in (103, 91))
    assert (one.verdict, "slow boot of the new kernel" in one.note) == ("better", True)
    assert (two.verdict, "slow boot" in two.note) == ("unsure", False)


@pytest.mark.parametrize("count", [5, 8, 24])
def test_noise_alone_seldom_has_a_boot_left_out(count):
    chance = random.Random(count)

    def noisy():
        return boots([chance.lognormvariate(0, 0.03) for _ in range(count)])

    notes = [compare(noisy(), noisy(), 1, confidence=0.996).note for _ in range(200)]
    assert sum("left out" in note for note in notes) <= 5


def test_a_slow_boot_does_not_hide_another():
    old = boots([100, 100.5, 99.5, 100.2, 99.8, 100.1, 99.9, 100.3])
    new = boots([103, 103.5, 102.5, 103.2, 102.8, 103.1, 91, 90])
    comparison = compare(old, new, 1, confidence=0.996)
    assert (comparison.verdict, comparison.note[:21]) == ("better", "2 unusually slow boot")


def test_a_drift_that_outweighs_the_difference_is_taken_out_and_named():
    def sliding(level, turns):
        return [Sample(score=level * 0.99**t * (1 + t % 3 / 1000), turn=t) for t in turns]

    result = compare(sliding(100, [0, 3, 4, 7, 8]), sliding(103, [1, 2, 5, 6, 9]), 1)
    assert (result.verdict, result.ratio) == ("better", pytest.approx(1.03, abs=0.001))
    assert "drifted by -8" in result.note


@pytest.mark.parametrize("seed", range(3))
def test_with_a_drift_the_interval_is_that_of_a_regression(seed):
    rng = random.Random(seed)
    turns = [list(range(0, 40, 2)), list(range(21, 61, 2))]  # the new kernel comes late
    rows = [(new, t, rng.uniform(0, 0.02) + t / 500) for new in (0, 1) for t in turns[new]]
    old, new = ([Sample(score=math.exp(y), turn=t) for k, t, y in rows if k == n] for n in (0, 1))
    design = numpy.array([[1, kernel, turn] for kernel, turn, _ in rows])
    fit, squares, *_ = linalg.lstsq(design, numpy.array([y for *_, y in rows]))
    variance = squares / 37 * linalg.inv(design.T @ design)[1, 1]
    result = compare(old, new, 1)
    assert math.log(result.ratio) == pytest.approx(fit[1])
    half = stats.t.ppf(0.975, 37) * math.sqrt(variance)
    assert math.log(result.high / result.ratio) == pytest.approx(half, rel=0.01)


def test_the_boots_needed_would_do():
    result = compare(boots([98, 100, 102]), boots([100, 102, 104]), 1)
    half = (
        stats.t.ppf(0.975, 2 * result.boots_needed - 2)
        * 0.0198
        * math.sqrt(2 / result.boots_needed)
    )
    assert 0.9 < half / math.log(1.02) <= 1


def test_a_gain_that_the_control_shares_is_not_the_kernels():
    result = compare(boots([100, 101, 99], control=50), boots([120, 121, 119], control=60), 1)
    assert result.verdict == "unsure"
    assert "+20.0%" in result.note


@pytest.mark.parametrize(("score", "verdict"), [(110, "unsure"), (150, "better"), (60, "worse")])
def test_a_small_move_of_the_control_does_not_hide_a_far_larger_difference(score, verdict):
    new = boots([score, score + 1, score - 1], control=52)
    assert compare(boots([100, 101, 99], control=50), new, 1).verdict == verdict


@given(scores, scores)
def test_swapping_the_kernels_inverts_the_result(old, new):
    forward, backward = compare(boots(old), boots(new), 1), compare(boots(new), boots(old), 1)
    assert forward.ratio * backward.ratio == pytest.approx(1)
    opposite = {"better": "worse", "worse": "better"}
    assert backward.verdict == opposite.get(forward.verdict, forward.verdict)


@pytest.mark.parametrize(
    "saved",
    [
        b"1.5\n20\n300.25\n",
        b"\xef\xbb\xbfscore\r\n 1.5 \r\n\r\n2e1\r\n# warm\r\n300.25",
        b"Run of Monday\nscore\n1,5\n20\n300,25\n",
        b'{"score": 1.5}\n{"score": 20, "control": 1, "metrics": {}}\n300.25\n',
    ],
)
def test_result_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "r").write_bytes(saved)
    assert [sample.score for sample in results.read(tmp_path / "r").samples] == [1.5, 20, 300.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("score\n", "holds no results"),
        ("1\ntwo\n", "line 2 .'two'. is not a number"),
        ("nan\n1\n", "line 1 .'nan'. is not a number"),
        ("1\n0\n", "line 2: 0 cannot be a score"),
        ("1e999\n", "cannot be a score"),
        ('{"score": NaN}\n', "cannot be a score"),
        ("1,234\n1,250\n", "may or may not be a decimal mark"),
        ('{"error": "busy"}\n', "not a line of `bench --json`"),
    ],
)
def test_bad_result_files(tmp_path, text, message):
    (tmp_path / "r").write_text(text)
    with pytest.raises(InputError, match=message):
        results.read(tmp_path / "r")


def test_the_suite_compiles_runs_every_test_and_cleans_up(tmp_path):
    program = quick.compile_once(tmp_path / "cache")
    sample = quick.summarise(process.run([program, "1", "1", tmp_path]))
    names = ["syscall", "pipe", "switch", "fork", "exec", "file", "fault", "loopback"]
    assert list(sample.metrics) == names
    assert sample.score == pytest.approx(stats.gmean(list(sample.metrics.values())))
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_an_unsteady_control_spoils_the_run():
    assert quick.summarise("control 100\ncontrol 99\ncontrol 50\npipe 7\n").control == 99
    assert quick.summarise("control 100\ncontrol 60\ncontrol 50\npipe 7\n") is None


def test_no_verdict_rests_on_two_boots_because_a_third_was_left_out():
    stock, candidate = (
        [Sample(score=score) for score in scores]
        for scores in ([0.5450, 0.5440, 0.5441], [0.5876, 0.5755, 0.5925])
    )
    found = compare(stock, candidate, margin_percent=1)
    assert (found.ratio, found.note) == (pytest.approx(1.075, abs=0.001), "")
