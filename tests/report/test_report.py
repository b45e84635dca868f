"""The report, the exports and the plan, from a campaign on the fake board."""

import csv
import io
import json
import random
import re

import pytest

from autoosd.bench.metrics import Shift
from autoosd.bench.verdict import Comparison
from autoosd.campaign.estimate import Pace, estimate, smallest_gain
from autoosd.deploy.whole import Needs
from autoosd.experiment import Experiment, Observation, Result
from autoosd.report import drawbacks, trials
from autoosd.report.plot import Scale
from autoosd.search.champion import champion
from autoosd.settings import SecuritySettings, Settings
from tests.fakes import World
from tests.pages import HOSTILE, Page
from tests.report import campaigns
from tests.report.campaigns import TUNED
from tests.simulation import Machine, normal


@pytest.fixture
def world(tmp_path):
    return campaigns.tuned(tmp_path / "state")


@pytest.fixture
def report(ctl, tmp_path):
    def read():
        assert ctl("report", "--out", tmp_path / "report.html")[0] == 0
        return Page((tmp_path / "report.html").read_text())

    return read


def test_it_says_how_to_apply_and_undo_and_names_each_kind_of_change(world, report, ctl):
    page, best = report(), ctl("status", "--json")[1]["champion"]["id"]
    assert f"autoosctl promote --trial {best}" in page.text("apply")
    assert "autoosctl rollback" in page.text("undo")
    for change in (
        "vm.numa_stat=0 sysctl",
        "enabled=madvise file in /sys",
        "psi=0 boot parameter",
        f"{TUNED} Kconfig symbol",
    ):
        assert change in page.text("changes")
    assert HOSTILE in page.text()
    assert not (page.all("script") or page.all("img") or page.all("link"))


def test_the_summary_says_what_gets_worse_and_what_is_given_up(world, report):
    page = report()
    assert re.search(r"1[78]\.\d% better .* p99 gets 4[89]\.\d% worse", page.text("h1"))
    assert re.search(r"p99 goes from [45]\S* to 7\.4\d+, or \+4[89]", page.text("worse"))
    assert "pipe" not in page.text("worse")
    assert re.search(r"between \+1\d\.\d% and \+1\d\.\d% .* 3 fresh boots", page.text("sure"))
    with world.store() as store:
        lost = champion(store.trials()).experiment.costs.features
    assert len(page.all("*[@id='losses']//li")) >= len(lost) >= 2
    assert "loses nothing" not in page.text()
    (psi,) = (row for row in page.rows("changes") if row.startswith("psi=0"))
    assert any(loss in psi for loss in page.texts("*[@id='losses']//li"))


def test_a_metric_that_rises_from_zero_or_may_be_noise_is_not_hidden():
    errors = Shift(name="errors", lower_is_better=True, old=0, new=4)
    noisy = Shift(name="rps", lower_is_better=False, old=10, new=9, ratio=0.9, low=0.7, high=1.1)
    slight = noisy.but(name="slight", new=9.95, ratio=0.995, low=0.994, high=0.996)
    clear = noisy.but(name="clear", high=0.95)
    assert drawbacks.worse([noisy, slight, errors, clear], 1) == ([clear], [errors, noisy])


def test_with_no_champion_it_names_the_guard_and_the_next_step(tmp_path, report):
    world = World(tmp_path / "state")
    world.settings.bench.guards = {"p99": 10}
    world.advise(["cmdline:psi=0"], ["cmdline:noautogroup"])
    world.board.speed = lambda words: 1.078 if "psi=0" in words else 1
    world.board.latency = lambda words: 7.45 if "psi=0" in words else 5
    world.run()
    page = report()
    assert "within your guards" in page.text("h1")
    assert re.search(r"broke a guard.*\+7\.\d%, but p99 went from 5 to 7.45", page.text("why"))
    assert "1 trial did not beat stock" in page.text("why")
    assert "bench.guards" in page.text("next")
    assert "Broke a guard" in page.rows("trials")[0]
    assert not [each for each in page.all("main//*[@class]") if "good" in each.get("class")]


def test_with_no_champion_it_names_the_setting_that_rules_one_out(tmp_path, report):
    world = World(tmp_path / "state", trials=1)
    world.settings.security = SecuritySettings(policy="trade", trade=["mitigations"])
    world.advise(["cmdline:mitigations=off"])
    world.board.speed = lambda words: 1.2 if "mitigations=off" in words else 1
    world.run()
    page = report()  # under the default policy
    assert "it lowers cmdline:mitigations" in page.text("why")
    assert "security.policy" in page.text("next")
    assert "Ruled out" in page.rows("trials")[0]


def test_a_report_with_no_trial_and_in_mid_campaign(tmp_path, ctl, report):
    assert "there are no trials" in ctl("report")[2]
    world = World(tmp_path / "state")
    world.start_daemon()
    assert "still under way" in report().text("why")
    world.run()
    assert "systemctl start autoosd" in report().text("next")


def test_a_trial_is_coloured_by_its_own_changes_and_equal_forecasts_share_a_row(world, report):
    def green(page):
        return page.texts("*[@id='trials']//*[@class='badge good']")

    short = report()
    campaigns.lengthen(world, to=96)
    page = report()
    assert len(page.rows("trials")) == 96
    assert green(page) == green(short)
    assert set(green(page)) == {"Champion", "Earlier champion"}
    assert re.search(r"No difference .* 0\.0% .* \+1[78]\.\d% .*=95$", page.rows("trials")[-1])
    assert len(page.rows("forecasts")) == len(short.rows("forecasts")) <= 3


@pytest.mark.parametrize(
    ("ratio", "note", "verdict"),
    [
        (1.26, "", "better"),
        (1.2, "", "same"),
        (1.1, "", "worse"),
        (1.208, "", "unsure"),
        (1.26, "the machine drifted", "unsure"),
    ],
)
def test_a_trials_own_effect_is_against_the_champion_that_it_started_from(ratio, note, verdict):
    def result(ratio, note=""):
        bounds = {"low": ratio / 1.004, "high": ratio * 1.004, "note": note}
        score = Comparison(verdict="unsure" if note else "better", ratio=ratio, **bounds)
        seen = Observation(against_stock=score, confirmed=True)
        return Result(experiment=Experiment(advisor="", own=[]), observation=seen)

    effect = trials.own_effect(result(ratio, note), result(1.2), margin_percent=1)
    assert (effect.verdict, effect.ratio) == (verdict, pytest.approx(ratio / 1.2))
    assert effect.high / effect.ratio == pytest.approx(1.004**2**0.5)


def test_a_note_on_a_verdict_is_shown(world, report):
    with world.store() as store:
        best = champion(store.trials())
        best.observe(against_stock=best.observation.against_stock.but(note="a slow boot is out"))
        store.save(best)
    assert "a slow boot is out" in report().text(f"trial-{best.id}")


def test_it_explains_its_terms(tmp_path, report):
    World(tmp_path / "state", trials=1).run()
    page = report()
    terms = [term.lower() for term in page.texts("*[@id='terms']//dt")]
    assert {"stock", "screened only", "probe", "olddefconfig", "interval"} <= set(terms)
    assert "99.33%" in page.text("terms")


@pytest.mark.parametrize("values", [[], [0], [-3.2, 17], [-0.004], [1e6]])
def test_a_scale_holds_its_values_and_zero(values):
    scale = Scale.around(values)
    assert 0 in scale.ticks
    assert scale.low <= min([0, *values]) <= max([0, *values]) <= scale.high > scale.low


def test_export(world, ctl, tmp_path):
    out = tmp_path / "out"
    assert len(ctl("export", "--out", out, "--json")[1]["files"]) == 8
    assert (out / "autoosd.config").read_text().endswith("\n# CONFIG_SCHEDSTATS is not set\n")
    assert "psi=0" in ctl("export", "--format", "cmdline")[1].split()
    assert (out / "90-autoosd.conf").read_text().endswith("\n-vm.numa_stat = 0\n")
    assert (
        "\nw- /sys/kernel/mm/transparent_hugepage/enabled - - - - madvise\n"
        in (out / "autoosd-sysfs.conf").read_text()
    )
    trials = json.loads((out / "results.json").read_text())["trials"]
    scores = [boot["sample"]["score"] for t in trials for boot in t["boots"] if boot["sample"]]
    rows = csv.DictReader(io.StringIO((out / "results.csv").read_text()))
    assert [float(row["value"]) for row in rows if row["metric"] == "score"] == scores


def test_a_metrics_name_is_no_formula(world, ctl):
    with world.store() as store:
        trial = store.trial(1)
        trial.boots[0].sample.metrics["=1+1"] = 2
        store.save(trial)
    assert ",'=1+1," in ctl("export", "--format", "csv")[1]


@pytest.mark.parametrize("confirmed", [0, 1])
def test_the_plan_counts_the_reboots_of_a_campaign(tmp_path, confirmed):
    world = World(tmp_path, drilled=False, pgo=False)
    world.board.speed = lambda words: 1 + confirmed * 0.1 * (("psi=0" in words) + (TUNED in words))
    world.run()
    pace = Pace(jump=1, reboot=1, screening=1, measuring=1, build=1)
    cost = estimate(world.settings, ["cmdline", "kconfig"], pace, False, confirmed, Needs())
    assert (cost.reboots, cost.builds) == (int(world.board.running().boot_id[5:]) - 1, 2)


def test_the_smallest_gain_agrees_with_the_simulation():
    gain = smallest_gain(Settings(), noise=0.01) / 100
    assert 0.82 < Machine(random.Random(1), 0.01, normal).power(gain, 150) < 0.97
    assert smallest_gain(Settings(), noise=0) == pytest.approx(1, abs=0.01)
