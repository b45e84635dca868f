"""Optuna's tree-structured Parzen estimator, as a sampler. Optuna need not be installed."""

from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution

from autoosd.search.fit import Axis, Run


def suggest(axes: Mapping[int, Axis], runs: Sequence[Run], seed: int) -> dict[int, int]:
    """Replay the runs into a new study of these axes, and ask it for a level on each."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = {
        str(number): IntDistribution(0, axis.size - 1)
        if axis.ordered
        else CategoricalDistribution(list(range(axis.size)))
        for number, axis in axes.items()
    }
    sampler = optuna.samplers.TPESampler(seed=seed % (1 << 32))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for run in runs:
        if run.score is not None:
            levels = {str(number): run.point[number] for number in axes}
            trial = optuna.trial.create_trial(params=levels, distributions=space, value=run.score)
            study.add_trial(trial)
    return {int(name): level for name, level in study.ask(space).params.items()}
