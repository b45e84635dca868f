"""Campaigns on the fake board, whose reports the tests read."""

from autoosd.change import Change
from autoosd.search.champion import champion
from autoosd.settings import SecuritySettings
from tests.fakes import World
from tests.pages import HOSTILE

TUNED = "CONFIG_SCHEDSTATS=n"


def tuned(state_dir, objective=HOSTILE):
    """Has a champion with a change of each of four kinds, which makes p99 49% worse."""
    world = World(state_dir, trials=6, correct=True, trim_trials=2)
    world.settings.security = SecuritySettings(policy="price")
    world.board.runtime = {
        "sysctl:vm.numa_stat": "1",
        "sysfs:kernel/mm/transparent_hugepage/enabled": "always",
    }
    gains = {"vm.numa_stat=0": 0.03, "psi=0": 0.05, TUNED: 0.08, "mitigations=off": 0.2}
    gains["kernel/mm/transparent_hugepage/enabled=madvise"] = 0.02
    world.board.speed = lambda words: 1 + sum(gains.get(word, 0) for word in words)
    world.board.latency = lambda words: (7.45 if "psi=0" in words else 5) * world.board.noise()
    world.board.sick = lambda words: "noautogroup" in words
    world.next_campaign(objective=objective)
    trials = world.run()[1]
    for trial in trials:
        trial.spend("jump", 600)
    with world.store() as store:
        store.save(*trials)
    return world


def lengthen(world, to):
    """Adds trials that put one useless sysctl each on top of the champion."""
    with world.store() as store:
        trials = store.trials()
        best = champion(trials)
        score = best.observation.against_stock
        screened = score.but(low=score.ratio / 1.002, high=score.ratio * 1.002)
        for number in range(len(trials), to):
            experiment = best.experiment.but(
                id=0,
                wave=100 + number,
                purpose="gain",
                own=[Change(knob="sysctl:vm.swappiness", new=str(number))],
                inherited=best.changes,
                rival=best.id,
                to_beat=score.ratio,
                without=[],
                parts=[],
            )
            observation = best.observation.but(
                against_stock=screened, proved=False, confirmed=False, promising=False
            )
            store.save(best.but(experiment=experiment, observation=observation))
