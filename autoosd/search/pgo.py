"""The search's last experiment: the champion, as a profile-guided build.

It comes last because a profile fits only one config.
"""

from dataclasses import replace

from autoosd.build.flags import LTO, PGO, UNTRAINED
from autoosd.change import Change
from autoosd.experiment import PGO_ADVISOR, Experiment
from autoosd.search.history import Budget, History, Start

BUILDS = 2  # the training kernel, and the guided one
LEAST_BUILDS = BUILDS + 2  # the baseline and one candidate come first
_HOURS_SHARE = 0.25
_REASON = "GCC optimises the kernel for what the benchmark was seen to run."


def rest_of(budget: Budget) -> Budget:
    """Return the budget of all that comes before it."""
    return replace(budget, builds=budget.builds - BUILDS, hours=budget.hours * (1 - _HOURS_SHARE))


def has_begun(history: History) -> bool:
    """Whether it has been started."""
    return any(result.experiment.advisor == PGO_ADVISOR for result in history.results)


def start(history: History, budget: Budget) -> Start:
    """Return the step that starts it. The profile is GCC's, so it goes without Clang."""
    parents = history.parents(live=False)
    experiment = Experiment(
        wave=history.wave + 1,
        advisor=PGO_ADVISOR,
        own=[Change(knob=PGO, new=UNTRAINED, reason=_REASON)],
        withdrawn=[c.assignment for p in parents for c in p.changes if c.knob == LTO],
    )
    return Start.on_top(experiment, parents, history, budget)
