"""The profile-guided build with which a campaign ends, on a fake board."""

import itertools

import pytest

from autoosd.agent.advisor import Advice
from autoosd.campaign.estimate import Pace, estimate
from autoosd.change import Change
from autoosd.deploy.whole import Needs
from autoosd.search.champion import champion
from tests.fakes import CONFIG, Crash, PowerCut, World

TUNED, TRAINING = "CONFIG_SCHEDSTATS=n", "compiler:pgo=training"


def is_guided(words):
    return any(word.startswith("compiler:pgo=0") for word in words)


def new_world(folder, **options):
    world = World(folder, **options)
    with world.store() as store:
        campaign = store.campaign()
        campaign.setup = campaign.setup.but(can_train=True)
        store.save(campaign)
    world.board.speed = lambda w: (
        1.05 ** ("psi=0" in w) * 1.1 ** (TUNED in w) * 1.08 ** is_guided(w)
    )
    return world


def test_the_trimmed_champion_is_trained_once_and_judged_on_other_boots(tmp_path):
    world = new_world(tmp_path, trim_trials=3)
    campaign, trials = world.run()
    last, (trained_with,) = trials[-1], world.board.trained_with
    assert (champion(trials), trials[-2].experiment.purpose) == (last, "trim")
    assert {TUNED, "psi=0"} <= set(trained_with)
    assert [boot.phase for boot in last.boots] == ["trained", *["measured"] * 18]
    assert last.observation.against_stock.ratio == pytest.approx(1.05 * 1.1 * 1.08, abs=0.01)
    assert (last.own[0].assignment, last.counts) == ("compiler:pgo=y", False)
    assert campaign.note == "its budget of trials is spent"
    assert list(world.board.kernels.values()) == [last.kernels["candidate"]]


@pytest.mark.parametrize(("builds", "candidates", "trainings"), [(3, 2, 0), (4, 1, 1), (6, 3, 1)])
def test_it_stays_within_the_budget_of_builds(tmp_path, builds, candidates, trainings):
    world = new_world(tmp_path, trials=9, builds=builds)
    world.advise(*([f"{symbol}=n"] for symbol in [*CONFIG, "CONFIG_A"] if symbol != "CONFIG_SMP"))
    trials = world.run()[1]
    built = {trial.experiment.config for trial in trials} - {None}
    assert (len(built) - trainings, len(world.board.trained_with)) == (candidates, trainings)


def test_a_quarter_of_the_hours_is_kept_for_it(tmp_path):
    world = new_world(tmp_path, trials=9, hours=4)
    while not any(trial.outcome for trial in world.read()[1]):
        world.start_daemon()
    with world.store() as store:
        first = store.trial(1)
        first.spend("jump", 3.1 * 3600)
        store.save(first)
    started = [trial for trial in world.run()[1] if trial.experiment.wave]
    assert [trial.experiment.advisor for trial in started] == ["catalog", "training"]


def test_it_goes_without_the_champions_clang(tmp_path):
    world = new_world(tmp_path, trials=1)
    world.advisor.advise = lambda context: Advice([Change.parse("compiler:lto=thin")])
    world.board.speed = lambda words: (
        1.06 ** ("compiler:lto=thin" in words) * 1.2 ** is_guided(words)
    )
    clang, guided = world.run()[1]
    assert (clang.observation.proved, champion([clang, guided])) == (True, guided)
    assert [change.assignment for change in guided.changes] == ["compiler:pgo=y"]


@pytest.mark.parametrize(
    ("limits", "allowed"),
    [({}, (120, 84)), ({"lease_seconds": 90}, (90, 84)), ({"longest": 60}, (60, 60))],
)
def test_only_the_training_kernel_gets_longer_to_boot(tmp_path, limits, allowed):
    world, timeouts = new_world(tmp_path), {}
    with world.store() as store:
        drill = store.drill.load()
        recipe = drill.recipe.but(timeout=40, probe_timeout=30, lease_seconds=300).but(**limits)
        store.drill.save(drill.but(recipes=[recipe]))

    def note_timeouts(words):
        armed = world.board.recipe
        timeouts.setdefault(TRAINING in words, set()).add((armed.timeout, armed.probe_timeout))
        return False

    world.board.hangs = note_timeouts
    world.run()
    assert timeouts == {True: {allowed}, False: {(40, 30)}}


@pytest.mark.parametrize("fault", ["hangs", "sick", "breaks"])
def test_a_training_kernel_that_fails_costs_only_its_trial(tmp_path, fault):
    world = new_world(tmp_path)
    if fault == "breaks":
        world.builder.breaks = lambda config: config.get("compiler:pgo") == "training"
    else:
        setattr(world.board, fault, lambda words: TRAINING in words)
    campaign, trials = world.run()
    assert (campaign.status, champion(trials)) == ("finished", trials[1])
    assert trials[-1].observation.cause.startswith("the training kernel itself failed")
    assert (world.board.running().on_stock, bool(campaign.baseline)) == (True, True)


def test_the_champion_is_completed_with_the_profile_that_it_was_measured_with(tmp_path):
    world = new_world(tmp_path, stock=CONFIG | {"CONFIG_NIC": "m", "CONFIG_TAPE": "m"})
    *_, guided, completion = world.run()[1]
    assert (completion.outcome, guided.lacks, len(world.board.trained_with)) == ("passed", [], 1)


def test_a_given_change_is_trained_anew(tmp_path):
    world = new_world(tmp_path)
    given = champion(world.run()[1]).changes
    world.builder.source = "second"
    world.next_campaign(purpose="carry", given=given, boots=3, whole=True, can_train=False)
    carried = world.run()[1][-1]
    assert (carried.observation.proved, carried.toolchain.source) == (True, "second")
    assert len(world.board.trained_with) == 2


@pytest.mark.parametrize("death", [Crash, PowerCut])
def test_a_death_at_any_moment_of_the_training_loses_nothing(tmp_path, death):
    def world_before_training(folder):
        world = new_world(folder, trials=1)
        world.advise([])
        world.settings.bench.screen = False
        return world

    for moment in itertools.count():
        world, count = world_before_training(tmp_path / str(moment)), itertools.count()

        def before_effect(moment=moment, count=count, board=world.board):
            has_guided_kernel = "compiler:pgo=0" in str(board.kernels)
            if not has_guided_kernel and next(count) == moment:
                raise death

        world.board.before_effect = before_effect
        (trial,) = world.run()[1]
        assert (trial.observation.proved, world.board.running().on_stock) == (True, True)
        if next(count) <= moment:
            break
    assert moment > 20


def test_the_plan_counts_its_builds_and_reboots(tmp_path):
    world = new_world(tmp_path)
    world.run()
    pace = Pace(jump=1, reboot=1, screening=1, measuring=1, build=1)
    cost = estimate(world.settings, ["cmdline", "kconfig"], pace, True, 1, Needs())
    assert (cost.reboots, cost.builds) == (int(world.board.running().boot_id[5:]) - 1, 4)
