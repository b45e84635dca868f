"""Trials on a made-up machine, judged by the real code.

A model of noise yields each boot's log score, in units of the machine's noise. The thresholds in
autoosd/bench were chosen with `skewed` and `normal`, and the others test them.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from autoosd.bench.sample import Sample
from autoosd.change import Change
from autoosd.experiment import Experiment
from autoosd.search.champion import champion, ratio_of
from autoosd.search.history import Budget, History, Start
from autoosd.settings import BenchSettings, Settings
from autoosd.trial import state_machine
from autoosd.trial.judging import judge
from autoosd.trial.records import Boot, Trial

BENCH, BUDGET = BenchSettings(), Budget.of(Settings())


def skewed(chance):
    """Skewed toward slow, with a slight drift, and 3 boots in 100 slower by 3 to 10 deviations."""
    slope = chance.uniform(-0.1, 0.1)
    for turn in itertools.count():
        accident = chance.uniform(3, 10) * (chance.random() < 0.03)
        yield slope * turn - (chance.gammavariate(2, 1) - 2) / math.sqrt(2) - accident


def normal(chance):
    while True:
        yield chance.gauss(0, 1)


def heavy_tailed(chance):
    """Student's t with 4 degrees of freedom, so some boots are far too fast as well."""
    while True:
        yield chance.gauss(0, 1) / math.sqrt(chance.gammavariate(2, 1))


def wandering(chance):
    """Each boot keeps 0.7 of the last one's deviation, as with a room's temperature."""
    level = chance.gauss(0, 1)
    while True:
        yield level
        level = 0.7 * level + chance.gauss(0, math.sqrt(1 - 0.7**2))


def two_speeds(chance):
    """One boot in four is slow, as when memory is placed badly."""
    while True:
        yield chance.gauss(0, 0.5) - 2 * (chance.random() < 0.25)


def spells(chance):
    """Quiet and noisy spells of about five boots each, as beside a busy neighbour."""
    deviations = chance.sample([0.45, 1.34], 2)
    while True:
        yield chance.gauss(0, deviations[0])
        if chance.random() < 0.2:
            deviations.reverse()


MODELS = (skewed, normal, heavy_tailed, wandering, two_speeds, spells)


@dataclass
class Machine:
    chance: object
    noise: float
    model: Callable = skewed
    drift: float = 0  # in each boot, up or down
    layout: float = 0  # the deviation between builds. With any, each candidate is a build.

    def trial(self, gain, earlier=(), luck=None):
        history, number = History(earlier), len(earlier) + 1
        own = [Change.parse(f"CONFIG_S{number}=n")] if self.layout else []
        experiment = Experiment(id=number, wave=number, advisor="", own=own)
        best = champion(earlier)
        started = Start.on_top(experiment, [best] if best else [], history, BUDGET)
        trial = Trial(experiment=started.experiment)
        levels = {**(luck or {"stock": 0}), "candidate": math.log1p(gain) + self._luck()}
        trial.schedule = state_machine.schedule(list(levels), BENCH.screen_boots)
        trial.screened = len(trial.schedule)
        noises, slope = self.model(self.chance), self.chance.choice((-1, 1)) * self.drift
        while not trial.outcome:
            for turn, role in list(enumerate(trial.schedule))[trial.measured :]:
                level = levels[role] + slope * turn + self.noise * next(noises)
                sample = Sample.trusted(score=math.exp(level), turn=turn)
                trial.boots.append(Boot.trusted(role=role, phase="measured", sample=sample))
            judge(trial, BENCH, ratio_of(best))
        return trial

    def _luck(self):
        return self.chance.gauss(0, self.layout)

    def campaign(self, gains):
        luck = {"stock": self._luck(), "baseline": self._luck()} if self.layout else None
        trials = []
        for gain in gains:
            trials.append(self.trial(gain, trials, luck))
        return trials

    def false_champions(self, runs):
        return sum(bool(champion(self.campaign([0] * 20))) for _ in range(runs)) / runs

    def power(self, gain, runs, after=0):
        """The share of such gains that are crowned, `after` so many trials that gain nothing."""
        ends = (self.campaign([*[0] * after, gain]) for _ in range(runs))
        return sum(champion(trials) is trials[-1] for trials in ends) / runs

    def boots(self, gain, runs):
        """The boots of each kernel that each of so many trials takes."""
        return [self.trial(gain).schedule.count("candidate") for _ in range(runs)]

    def coverage(self, gain, runs):
        """Of the intervals that the user is shown, whichever stage they come from."""
        scores = (self.trial(gain).observation.against_stock for _ in range(runs))
        return sum(score.low <= 1 + gain <= score.high for score in scores) / runs
