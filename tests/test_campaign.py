"""The state machine, on a fake board. Only tests/lab shows that the real one works."""

import errno
import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoosd.bench.quick import BusyError
from autoosd.errors import AutoosdError, DiskFull
from autoosd.kexec.image import Kernel
from autoosd.search.champion import champion
from autoosd.trial.interrupt import leave
from tests.fakes import Crash, PowerCut, World

TUNED = "CONFIG_SCHEDSTATS=n"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def outcomes(trials):
    return [trial.outcome for trial in trials]


def test_gains_are_stacked_and_the_machine_ends_at_home(world):
    world.board.speed = lambda words: 1 + 0.05 * ("psi=0" in words) + 0.1 * (TUNED in words)
    campaign, trials = world.run()
    assert (campaign.status, campaign.note) == ("finished", "its budget of trials is spent")
    assert [t.against_stock.ratio for t in trials] == pytest.approx([1.05, 1.15], abs=0.005)
    best = champion(trials)
    assert {"psi=0", TUNED} <= {change.setting for change in best.changes}
    assert list(world.board.kernels.values()) == [best.kernels["candidate"]]
    assert world.board.running().at_home


def test_kernels_take_turns_and_stock_is_entered_by_kexec_too(world):
    world.run()
    roles = "".join(entry.partition(":")[2][0] for entry in world.board.entered)
    assert roles == "sccssc" + "sbccbssbc"


def test_no_gain_gives_no_champion(world):
    _, trials = world.run()
    assert [trial.against_baseline.verdict for trial in trials] == ["same", "same"]
    assert champion(trials) is None
    assert world.board.kernels == {}


def test_beating_a_slow_rebuild_is_not_enough(world):
    world.board.speed = lambda w: 0.95 if TUNED in w else 0.8 if "CONFIG_PSI=y" in w else 1
    _, trials = world.run()
    assert (trials[1].against_baseline.verdict, trials[1].against_stock.verdict) == (
        "better",
        "worse",
    )
    assert champion(trials) is None


def test_a_trial_that_adds_nothing_does_not_replace_the_champion(world):
    world.board.speed = lambda words: 1.05 if "psi=0" in words else 1
    _, trials = world.run()
    assert trials[1].against_stock.verdict == "better"
    assert champion(trials).id == 1


def test_builds_are_submitted_before_the_first_jump(world):
    world.start_daemon()
    assert [config["CONFIG_SCHEDSTATS"] for config in world.builder.submitted] == ["y", "n"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("hangs", "watchdog reset before the daemon started"),
        ("sick", "the health check failed: link:eth0 was up and is gone"),
        ("unloadable", "the kernel does not load: kexec failed; see dmesg"),
    ],
)
def test_a_bad_candidate_fails_its_trial_and_the_campaign_goes_on(world, fault, cause):
    setattr(world.board, fault, lambda words: "psi=0" in words)
    campaign, trials = world.run()
    assert (campaign.status, outcomes(trials)) == ("finished", ["failed", "measured"])
    assert trials[0].cause == cause
    assert world.board.entered.count("1:candidate") <= 1


@pytest.mark.parametrize("effect", ["ailments", "measure"])
def test_a_system_call_that_fails_blames_the_kernel_and_a_full_disk_does_not(world, effect):
    works, errors = getattr(world.board, effect), [errno.ENOSYS, errno.ENOSPC]

    def broken(*arguments):
        if "psi=0" in world.board.words:
            raise OSError(errors.pop(), "it went wrong")
        return works(*arguments)

    setattr(world.board, effect, broken)
    with pytest.raises(DiskFull):
        world.run()
    _, trials = world.run()
    assert outcomes(trials) == ["failed", "measured"]
    assert trials[0].cause.endswith("failed: it went wrong")


def test_a_candidate_that_cannot_be_left_is_blamed(world):
    world.board.hangs = lambda words: "psi=0" in world.board.words and "psi=0" not in words
    _, trials = world.run()
    assert outcomes(trials) == ["failed", "measured"]
    assert trials[0].cause.startswith("the jump out of the candidate failed")


def test_stock_that_does_not_survive_kexec_ends_the_campaign(world):
    world.board.hangs = lambda words: True
    campaign, trials = world.run()
    assert world.board.entered == ["1:stock", "1:stock"]
    assert (campaign.status, outcomes(trials)) == ("failed", ["abandoned", "abandoned"])


def test_a_failed_build_costs_no_reboot(world):
    world.builder.breaks = lambda config: config["CONFIG_SCHEDSTATS"] == "n"
    _, trials = world.run()
    assert outcomes(trials) == ["measured", "failed"]
    assert trials[1].cause == "the build failed: main.c: error; see the log"
    assert not trials[1].boots


def test_without_a_baseline_only_boot_parameters_are_tried(tmp_path):
    world = World(tmp_path, trials=3)
    world.builder.breaks = lambda config: True
    campaign, trials = world.run()
    assert outcomes(trials) == ["measured", "abandoned", "measured"]
    assert campaign.baseline is None


def test_a_machine_that_is_never_quiet_is_not_rebooted_for_ever(tmp_path):
    def measure():
        raise BusyError("busy", "stop other work")

    world = World(tmp_path, trials=1)
    world.board.measure = measure
    _, trials = world.run()
    assert (outcomes(trials), len(world.board.entered)) == (["abandoned"], 5)


def test_the_campaign_ends_when_the_advice_does(tmp_path):
    campaign, trials = World(tmp_path, trials=50, kconfig=False).run()
    assert campaign.note == "the advisor has nothing more to try"
    tried = [change.setting for trial in trials for change in trial.changes]
    assert len(tried) == len(set(tried)) == 5


def test_the_budget_of_hours_lets_a_trial_finish_and_starts_no_other(tmp_path):
    world = World(tmp_path, hours=1)
    world.start_daemon()
    with world.store() as store:
        trial = store.trial(1)
        trial.spend("build", 3600)
        store.save(trial)
    campaign, trials = world.run()
    assert campaign.note == "its budget of hours is spent"
    assert outcomes(trials) == ["measured", "abandoned"]


def test_a_new_stock_kernel_ends_the_campaign(world):
    world.start_daemon()
    world.board.stock = Kernel(release="6.2.0", image="/boot/new")
    world.board.reset()
    campaign, _ = world.run()
    assert campaign.note == "the stock kernel changed to 6.2.0"


def test_a_pause_in_a_candidate_goes_home_and_is_not_held_against_it(world):
    while "psi=0" not in world.board.words:
        world.start_daemon()
    with world.store() as store:
        leave(store, store.campaign(), "paused", "by a test")
    world.start_daemon()
    assert world.board.running().at_home
    with world.store() as store:
        campaign = store.campaign()
        campaign.status = "active"
        store.save(campaign)
        store.resume_at_boot(True)
    assert outcomes(world.run()[1]) == ["measured", "measured"]


def test_an_advisor_that_is_down_loses_no_finished_trial(tmp_path):
    def advise(situation):
        raise AutoosdError("cannot reach the model", "start it")

    world = World(tmp_path, trials=4)
    world.start_daemon()
    world.advisor.advise = advise
    with pytest.raises(AutoosdError, match="cannot reach"):
        world.run()
    assert outcomes(world.read()[1]) == ["measured", "measured"]
    assert world.board.running().at_home


def run_with_deaths(state_dir, deaths, hangs=False):
    """`deaths` maps the number of a commit or side effect to what strikes there."""
    world, count, finished = World(state_dir), itertools.count(), {}
    world.board.hangs = lambda words: hangs and "psi=0" in words

    def before_effect():
        if death := deaths.get(next(count)):
            finished.update({t.id: t for t in world.read()[1] if t.phase == "ended"})
            raise death

    world.board.before_effect = before_effect
    campaign, trials = world.run()
    assert campaign.ended
    assert world.board.running().at_home
    assert all(trial.phase == "ended" for trial in trials)
    assert all(trials[number - 1] == trial for number, trial in finished.items())
    assert all(t.measured == len(t.schedule) for t in trials if t.outcome == "measured")
    return world, trials, next(count)


@pytest.mark.parametrize("death", [Crash, PowerCut])
def test_one_death_at_each_commit_and_each_effect(tmp_path, death):
    moments = run_with_deaths(tmp_path / "undisturbed", {})[2]
    assert moments > 100
    for moment in range(moments):
        _, trials, _ = run_with_deaths(tmp_path / str(moment), {moment: death})
        # A power cut in a candidate cannot be told from a hang. A crash must cost nothing.
        assert outcomes(trials).count("measured") >= (2 if death is Crash else 1)


@settings(max_examples=40)
@given(st.dictionaries(st.integers(0, 150), st.sampled_from([Crash, PowerCut]), max_size=20))
def test_many_deaths_never_send_the_machine_into_a_hanging_kernel_twice(deaths):
    with tempfile.TemporaryDirectory() as folder:
        world, _, _ = run_with_deaths(Path(folder), deaths, hangs=True)
    assert world.board.entered.count("1:candidate") <= 1
