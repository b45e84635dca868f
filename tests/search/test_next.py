"""The one search, on made-up experiments: with one slot as on a board, with 16 as on a hub."""

import math
import random
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from autoosd.agent.advisor import Advice
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.bench.verdict import Comparison
from autoosd.build.kconfig import config as configs
from autoosd.change import STAGES, Change
from autoosd.experiment import Experiment, Result, SearchState
from autoosd.knobs.catalog import entries
from autoosd.search.champion import succession
from autoosd.search.history import (
    AskSuspects,
    Budget,
    BuildAhead,
    Finish,
    History,
    Propose,
    Start,
)
from autoosd.search.next import next_experiments
from autoosd.search.searcher import Configs, Searcher, Target
from autoosd.settings import BenchSettings, Settings
from tests.fleet.simulation import CatalogKernel

STOCK = {f"CONFIG_KNOB_{number}": "y" for number in range(12)}
DEFENCES = {
    f"CONFIG_{name}": "y" for name in ("FORTIFY_SOURCE", "DEBUG_LIST", "SLAB_FREELIST_RANDOM")
}
VALUES = {e.change().knob: e.set for e in entries().values() if e.price == "free"}
KNOBS = [
    [text for text in VALUES.values() if text.startswith("sysctl:")][:12],
    [f"cmdline:knob_{number}=0" for number in range(12)],
    [f"{symbol}=n" for symbol in STOCK],
]
MARGIN = 1.01


class RandomAdvisor(CatalogAdvisor):
    def __init__(self, chance):
        self.chance = chance

    def advise(self, context):
        drawn = [text for stage in KNOBS for text in self.chance.sample(stage, 2)]
        return Advice([change for change in map(Change.parse, drawn) if context.is_open(change)])


class Simulation:
    """Each change has a true gain, or breaks its kernel. Experiments end in a random order."""

    def __init__(
        self,
        seed,
        slots,
        noise=0.005,
        breaking=0.06,
        gains=(0.97, 1, 1.05),
        policy="keep",
        **limits,
    ):
        self.chance, self.slots, self.noise = random.Random(seed), slots, noise
        self.settings = Settings.load({"campaign": limits, "security": {"policy": policy}})
        self.budget = replace(Budget.of(self.settings), probes=slots == 1)
        self.gain = {text: self.chance.choice(gains) for stage in KNOBS for text in stage}
        self.bad = {text for text in self.gain if self.chance.random() < breaking}
        self.results, self.state, self.lessons, self.hours = [], SearchState(), [], 0
        self.configs, self.built, self.late, self.most_running = {}, set(), [], 0
        stock = STOCK | DEFENCES
        self.target = Target("throughput", STAGES, stock, self.save(stock))

    def save(self, config):
        self.configs[key := configs.digest(config)] = config
        return key

    @property
    def history(self):
        return History(list(self.results), self.state, self.hours)

    def true_ratio(self, result):
        return math.prod(self.gain.get(change.assignment, 1) for change in result.changes)

    def measure(self, result):
        ratio = self.true_ratio(result) * math.exp(self.chance.gauss(0, self.noise))
        low, high = ratio * (1 - 3 * self.noise), ratio * (1 + 3 * self.noise)
        verdict = "better" if low > MARGIN else "unsure"
        return Comparison(verdict=verdict, ratio=ratio, low=low, high=high)

    def advance(self, result):
        """Take a running experiment one step further, as a board or a hub does."""
        self.hours += 0.2
        experiment = result.experiment
        if culprits := sorted(self.bad & {change.assignment for change in result.changes}):
            result.observe(culprits=culprits if self.slots > 1 else [])
            result.end("failed", "watchdog reset")
        elif experiment.purpose == "probe":
            result.end("passed")
        elif self.chance.random() < self.noise * 5:
            result.end("abandoned", "too few boards could take it")
        elif experiment.is_screened and not result.observation.screening:
            screening = self.measure(result)
            promising = screening.ratio > experiment.to_beat * MARGIN
            result.observe(screening=screening, against_stock=screening, promising=promising)
        elif experiment.is_screened and not (self.slots == 1 and result.observation.promising):
            result.end("measured")
        else:
            result.judge(score := self.measure(result), score, BenchSettings(layout_percent=0))

    def take(self, step):
        stored = Configs(CatalogKernel, self.save, self.configs.__getitem__)
        target, advisor = replace(self.target, lessons=self.lessons), RandomAdvisor(self.chance)
        searcher = Searcher(self.settings, target, stored, self.history, lambda event, text: None)
        if isinstance(step, Propose):
            return searcher.propose(step, advisor)
        if isinstance(step, Start):
            self.late += [step.experiment] if self.hours >= self.budget.hours else []
            return searcher.start(step)
        if isinstance(step, BuildAhead):
            known, update = set(self.configs), searcher.build_ahead(step)
            self.built |= self.configs.keys() - known
            return update
        if isinstance(step, AskSuspects):
            return searcher.ask_suspects(step, advisor, [])
        return searcher.learn(step)

    def store(self, update):
        self.state, self.lessons = update.state, [*self.lessons, *update.lessons]
        for result in update.results:
            number = result.id or len(self.results) + 1
            experiment = result.experiment.but(id=number)
            self.results[number - 1 : number] = [
                Result(**vars(result) | {"experiment": experiment})
            ]

    def contents(self):
        return [result.dump() for result in self.results], self.state.dump()

    def run(self, checks_purity=False):
        for _ in range(2000):
            before = checks_purity and self.contents()
            steps = next_experiments(self.history, self.budget, self.slots)
            if checks_purity:
                assert steps == next_experiments(self.history, self.budget, self.slots)
            if steps and isinstance(steps[0], Finish):
                return steps[0].reason
            updates = [self.take(step) for step in steps]
            assert not checks_purity or self.contents() == before
            for update in updates:
                self.store(update)
            running = self.history.running
            self.most_running = max(self.most_running, len(running))
            if not steps:
                assert running, "it waits for nothing"
                self.advance(self.chance.choice(running))
        raise AssertionError("it never ends")


@pytest.mark.parametrize("slots", [1, 16])
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    trials=st.integers(1, 24),
    builds=st.integers(2, 10),
    trim_trials=st.integers(0, 4),
    hours=st.sampled_from([100, 100, 4, 0.5]),
    policy=st.sampled_from(["keep", "keep", "price"]),
)
@example(seed=0, trials=18, builds=10, trim_trials=0, hours=100, policy="keep")  # two waves build
@example(seed=0, trials=24, builds=3, trim_trials=0, hours=100, policy="price")
def test_it_ends_within_its_budgets_and_crowns_only_what_was_confirmed(slots, seed, **limits):
    simulation = Simulation(seed, slots, **limits)
    simulation.run()
    started = [result for result in simulation.results if result.experiment.wave]
    assert all(result.outcome for result in started)
    assert simulation.most_running <= slots
    assert sum(result.counts for result in started) <= limits["trials"]
    assert sum(result.experiment.purpose == "trim" for result in started) <= limits["trim_trials"]
    # Once time is up, a hub still confirms the wave that it has screened, and only once.
    assert [bool(late.parts) for late in simulation.late] in ([], [slots > 1])
    # Only a correction may build beyond the budget. One build is the baseline's.
    corrected = {r.experiment.config for r in started if r.experiment.corrects}
    kernels = simulation.built | {result.experiment.config for result in started}
    assert len(kernels - corrected - {None}) + 1 <= limits["builds"]
    for best in succession(simulation.results):
        assert (best.observation.confirmed, best.experiment.costs.defences) == (True, [])
        assert best.observation.against_stock.verdict == "better"
        assert simulation.bad.isdisjoint(change.assignment for change in best.changes)


@pytest.mark.parametrize("slots", [1, 16])
def test_it_gives_the_same_steps_again_and_leaves_its_input_alone(slots):
    simulation = Simulation(1, slots, breaking=0, trials=12)
    simulation.bad = set(KNOBS[1][::2])
    simulation.run(checks_purity=True)
    experiments = [result.experiment for result in simulation.results]
    assert {"gain", "trim"} <= {experiment.purpose for experiment in experiments}
    assert any(experiment.corrects for experiment in experiments)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("slots", [1, 16])
def test_where_every_change_gains_the_champion_has_all_that_were_tried(seed, slots):
    simulation = Simulation(seed, slots, noise=0, breaking=0, gains=[1.05], trials=9, trim_trials=2)
    assert "trials" in simulation.run()
    tried = {change.assignment for result in simulation.results for change in result.own}
    assert {change.assignment for change in simulation.history.champion().changes} == tried
    assert simulation.most_running >= min(slots, 9)


@pytest.mark.parametrize("slots", [1, 16])
def test_where_no_change_gains_there_is_no_champion(slots):
    simulation = Simulation(0, slots, noise=0.01, breaking=0, gains=[1], trials=20)
    simulation.run()
    assert any(result.observation.confirmed for result in simulation.results)
    assert simulation.history.champion() is None


def test_advice_has_no_runtime_knob_that_the_champions_kernel_lacks():
    simulation = Simulation(0, slots=1)
    stock = STOCK | {"CONFIG_SCHED_DEBUG": "y", "CONFIG_DEBUG_FS": "y"}
    runtime = {"sched:base_slice_ns": "3000000", "sysctl:vm.swappiness": "60"}
    target = Target("throughput", STAGES, stock, simulation.save(stock), runtime=runtime)
    stored = Configs(CatalogKernel, simulation.save, simulation.configs.__getitem__)

    def shown():
        searcher = Searcher(simulation.settings, target, stored, simulation.history, print)
        return searcher.advice_context().runtime

    assert shown() == runtime
    config = simulation.save(stock | {"CONFIG_SCHED_DEBUG": "n"})
    own = [Change.parse("CONFIG_SCHED_DEBUG=n", "y")]
    facts = {"own": own, "config": config, "baseline": target.baseline}
    built = Result(experiment=Experiment(id=1, advisor="catalog", **facts))
    gain = Comparison(verdict="better", ratio=1.2, low=1.19, high=1.21)
    built.judge(gain, gain, BenchSettings())
    simulation.results.append(built)
    assert shown() == {"sysctl:vm.swappiness": "60"}
