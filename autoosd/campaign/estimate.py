"""What a campaign will cost, from this machine's own times."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autoosd.bench import verdict
from autoosd.bench.stages import confidence_after, confidence_of_a_look, least_to_pass, looks
from autoosd.build.limits import BUILD_SPACE_MIB
from autoosd.change import BOOT, BUILD, RUNTIME, Stage
from autoosd.deploy.whole import Needs
from autoosd.host import systemd
from autoosd.search import pgo
from autoosd.search.history import Budget
from autoosd.settings import Settings
from autoosd.trial.records import Trial

_KERNELS: dict[Stage, int] = {RUNTIME: 2, BOOT: 2, BUILD: 3}
_DRILL_JUMPS, _DRILL_RESETS = 3, 3
_KERNEL_MIB = 3 * 150  # the baseline, the champion and a candidate, each with modules and initramfs
_SOURCE_MIB = 1500
_NINE_IN_TEN = 1.5  # standard errors, which leave room for both ways of missing a gain
_GUESSED_BOOT_SECONDS, _GUESSED_RUN_SECONDS, _GUESSED_BUILD_SECONDS = 60, 10, 1500
# The shutdown, the loading and the daemon's start, and two health checks, as multiples of a boot.
_JUMP, _HEALTH = 2.0, 0.2


@dataclass(frozen=True)
class Pace:
    """How many seconds each step of a trial takes on this machine, and how noisy its scores are."""

    jump: float
    reboot: float
    screening: float  # one boot's health checks and benchmark
    measuring: float
    build: float
    noise: float | None = None  # the deviation of the log of a score
    from_boots: bool = False  # whether that was seen from boot to boot

    @classmethod
    def guessed(
        cls,
        screening: float = _GUESSED_RUN_SECONDS,
        measuring: float = _GUESSED_RUN_SECONDS,
        build: float | None = None,
    ) -> "Pace":
        """Return a pace from the length of this boot, and the seconds of each suite and a build."""
        boot = systemd.start_up_seconds() or _GUESSED_BOOT_SECONDS
        return cls(
            jump=_JUMP * boot,
            reboot=_JUMP * boot + systemd.firmware_seconds(),
            screening=screening + _HEALTH * boot,
            measuring=measuring + _HEALTH * boot,
            build=build or _GUESSED_BUILD_SECONDS,
        )

    def learn(self, trials: Sequence[Trial]) -> "Pace":
        """Replace guesses with what trials under the same benchmark have taken."""
        pace, booted = self, [t for t in trials if not t.live and t.measured]
        if runs := sum(trial.measured for trial in trials):
            spent = sum(t.seconds.get(phase, 0) for t in trials for phase in ("health", "measure"))
            screened = sum(min(trial.measured, trial.screened) for trial in trials)
            # The two suites keep their proportion, since a trial adds up the time of both.
            factor = spent / (screened * self.screening + (runs - screened) * self.measuring)
            pace = replace(
                pace, screening=factor * self.screening, measuring=factor * self.measuring
            )
        if booted:
            jump = sum(t.seconds.get("jump", 0) for t in booted) / sum(len(t.boots) for t in booted)
            pace = replace(pace, jump=jump)
        if judged := [trial for trial in booted if trial.outcome == "measured"]:
            noise = verdict.spread([t.samples(role) for t in judged for role in set(t.schedule)])
            pace = replace(pace, noise=noise, from_boots=True)
        if builds := [
            t.seconds["build"]
            for t in booted
            if t.experiment.config and not t.experiment.whole and "build" in t.seconds
        ]:
            # The first has built the baseline as well.
            pace = replace(pace, build=sum(builds) / (len(builds) + 1))
        return pace


@dataclass
class Cost:
    """The reboots, builds and time of a campaign."""

    reboots: int = 0
    builds: int = 0
    down_seconds: float = 0  # out of service
    seconds: float = 0


def drill_seconds(settings: Settings, pace: Pace) -> float:
    """Return the length of a drill that passes."""
    # The first reset comes within seconds. The others wait for a timeout, of about two jumps.
    waits = (_DRILL_RESETS - 1) * min(2 * pace.jump, settings.watchdog.timeout_seconds)
    return _DRILL_JUMPS * pace.jump + _DRILL_RESETS * pace.reboot + waits


def estimate(
    settings: Settings,
    stages: Sequence[Stage],
    pace: Pace,
    drilled: bool,
    confirmed: float,
    whole: Needs,
) -> Cost:
    """Return a campaign's cost, if the share `confirmed` of its trials pass their screening."""
    bench, budget, cost = settings.bench, settings.campaign, Cost()
    # A builder works while the machine is busy with earlier trials.
    head_start = 0.0

    def spend(stage: Stage, screening_boots: float, boots: float) -> None:
        nonlocal head_start
        runs = _KERNELS[stage] * (screening_boots + boots)
        seconds = _KERNELS[stage] * (screening_boots * pace.screening + boots * pace.measuring)
        if stage != RUNTIME:
            seconds += runs * pace.jump + pace.reboot
            cost.reboots += math.ceil(runs) + 1
            cost.down_seconds += seconds
        cost.seconds += seconds
        head_start += seconds
        if stage == BUILD:
            builds = 1 if cost.builds else 2
            cost.builds += builds
            cost.seconds += max(builds * pace.build - (head_start if settings.builder else 0), 0)
            head_start = 0

    if not drilled and set(stages) != {RUNTIME}:
        cost.reboots = _DRILL_JUMPS + _DRILL_RESETS
        cost.seconds = cost.down_seconds = head_start = drill_seconds(settings, pace)
    may_train = BUILD in stages and budget.pgo and budget.builds >= pgo.LEAST_BUILDS
    if may_train:
        rest = pgo.rest_of(Budget.of(settings))
        budget = budget.but(builds=rest.builds, hours=rest.hours)
    trials = 0
    for stage in itertools.islice(itertools.cycle(stages), len(stages) * budget.trials):
        affordable = stage != BUILD or max(cost.builds, 1) < budget.builds
        if affordable and trials < budget.trials and cost.seconds < budget.hours * 3600:
            if bench.screen:
                spend(stage, bench.screen_boots, bench.boots * confirmed)
            else:
                spend(stage, 0, bench.boots)
            trials += 1
    may_sweep = RUNTIME in stages and (settings.llm or settings.suite == "workload")
    if may_sweep and trials > len(stages):  # from the second round on
        cost.seconds += confirmed * budget.sweep_runs * pace.screening
    for _ in range(budget.trim_trials if confirmed else 0):
        if cost.seconds < budget.hours * 3600:
            spend(RUNTIME if set(stages) == {RUNTIME} else BOOT, 0, bench.boots)
    if may_train:
        training = pace.jump + pace.measuring + pace.reboot
        cost.builds, cost.reboots = cost.builds + 1, cost.reboots + 2
        cost.down_seconds += training
        cost.seconds += training + pace.build
        head_start = 0
        spend(
            BUILD, bench.screen_boots * bench.screen, bench.boots * (confirmed or not bench.screen)
        )
    if confirmed and whole.builds:
        cost.builds += 1
        cost.seconds += whole.builds * pace.build
        if whole.boots:
            spend(BOOT, 0, bench.boots)  # two kernels, as with boot parameters
    return cost


def if_undecided(settings: Settings) -> list[str]:
    """Return a sentence on the boots that no estimate counts, if the settings allow any."""
    boots, most = settings.bench.boots, settings.bench.most_boots
    more = f"Where noise hides a gain, each kernel is measured up to {most} times, and not {boots}."
    return [more] if most > boots else []


def disk_mib(settings: Settings, stages: Sequence[Stage], whole: Needs) -> int:
    """Return the disk space that a campaign needs on this machine."""
    if BUILD not in stages:
        return 32
    building = _SOURCE_MIB + max(BUILD_SPACE_MIB, whole.build_mib)
    return _KERNEL_MIB + whole.install_mib + (0 if settings.builder else building)


def most_prompt_tokens(settings: Settings, stages: Sequence[Stage]) -> int:
    """Return the most prompt tokens that a campaign's rounds of advice may take uncached."""
    if not (llm := settings.llm):
        return 0
    if llm.converses:  # a model may submit one experiment a round
        return settings.campaign.trials * llm.search_tokens
    later = math.ceil(settings.campaign.trials / len(stages)) - 1
    return llm.search_tokens + later * llm.round_calls * (llm.search_tokens // llm.search_calls)


def smallest_gain(settings: Settings, noise: float) -> float:
    """Return the smallest gain, in percent, that nine confirmations in ten would prove."""
    bench = settings.bench
    boots = looks(bench.boots, bench.most_boots)
    confidence = confidence_of_a_look(confidence_after(0), len(boots))
    margin = math.log1p(bench.margin_percent / 100)
    first = bench.screen_boots if bench.screen else bench.boots
    # It must be let on after the first boots, and proved after the last.
    bars = (
        (first, least_to_pass(noise, first, bench.margin_percent)),
        (boots[-1], max(margin, verdict.reach(noise, boots[-1], confidence))),
    )
    return 100 * math.expm1(max(bar + _NINE_IN_TEN * noise * math.sqrt(2 / n) for n, bar in bars))
