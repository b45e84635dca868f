"""How long a run in the lab will still take, on the host's clock."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autoosd.change import BOOT, BUILD, RUNTIME
from autoosd.lab.plan import BOARDS, SCREEN_BOOTS, Plan

ROOT, DISK, POWER_ON = "root", "disk", "power-on"
_ROOT_SECONDS, _DISK_SECONDS = 60, 10
_KERNELS = {BOOT: 2, BUILD: 3}  # that a trial boots
# The length of each, as a multiple of a boot that is measured.
_POWER_ON, _TURN, _WAY_BACK = 1.6, 0.25, 1.0
_DRILL = {"reset": 1.0, "healthy": 0.8, "after-probe": 1.7, "before-probe": 1.7}
_OBJECTS_PER_SECOND = 2.0  # on two cores; a first guess
_FIRST_GUESS_SECONDS = 45  # the first guess weighs as much as this much watching


@dataclass(frozen=True)
class Built:
    """How much the builder has compiled."""

    kernels: int = 0
    objects: int = 0
    unlinked: int = 0  # those of the objects that belong to an unfinished kernel

    @classmethod
    def since(cls, builder_dir: Path, moment: float) -> "Built":
        """Count what the build logs that were written to since that moment show."""
        logs = (log for log in builder_dir.glob("builds/*.log") if log.stat().st_mtime >= moment)
        counts = {log: log.read_bytes().count(b"\n  CC ") for log in logs}
        unfinished = [n for log, n in counts.items() if not log.with_suffix(".tar").exists()]
        return cls(len(counts) - len(unfinished), sum(counts.values()), sum(unfinished))


class _Step(NamedTuple):
    name: str
    seconds: float  # on an idle host with two cores
    shows_speed: bool = True  # False if it may also wait for a download or a build


def boot_step(trial: int, boot: int) -> str:
    """Return the name of the step that begins with this jump."""
    return f"trial {trial}, boot {boot}"


class Estimate:
    """Estimates the time left, as if the stages took turns and every trial were confirmed.

    It scales a first guess at each step by how long the steps so far have taken on this host.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._board = plan, BOARDS[plan.board]
        turns, first = itertools.cycle(plan.campaign().stages), plan.earlier_trials + 1
        self._stages = {trial: next(turns) for trial in range(first, first + plan.trials)}
        self._steps = list(self._all_steps())
        self._since: float | None = None  # when the first of those began
        self._guessed = self._taken = float(_FIRST_GUESS_SECONDS)
        self._counts: list[tuple[float, int]] = []  # when the builder was seen to have moved

    def _all_steps(self) -> Iterator[_Step]:
        boot, drilled = self._board.boot_seconds, bool(self._plan.earlier_trials)
        boots = self._plan.boots + (SCREEN_BOOTS if self._plan.full else 0)
        yield _Step(ROOT, _ROOT_SECONDS, shows_speed=False)
        yield _Step(DISK, _DISK_SECONDS, shows_speed=False)
        yield _Step(POWER_ON, _POWER_ON * boot, shows_speed=not self._plan.full)
        for trial, stage in self._stages.items():
            if stage == RUNTIME:
                yield _Step(f"trial {trial}", 2 * boots * _TURN * boot, shows_speed=False)
                continue
            if not drilled:
                yield from (_Step(name, length * boot) for name, length in _DRILL.items())
                drilled = True
            *others, last = (boot_step(trial, n + 1) for n in range(_KERNELS[stage] * boots))
            yield from (_Step(name, boot) for name in others)
            yield _Step(last, (1 + _WAY_BACK) * boot, shows_speed=False)

    def reached(self, name: str, now: float) -> None:
        """Note that a step has begun: one of this module's, a stage of the drill, or a boot."""
        index = next((n for n, step in enumerate(self._steps) if step.name == name), None)
        if index is None:
            return
        if index == 1 and self._since is not None and self._steps[0].shows_speed:
            self._guessed += self._steps[0].seconds
            self._taken += now - self._since
        self._steps, self._since = self._steps[index:], now

    def seconds_left(self, built: Built, now: float) -> float:
        """Return the expected time for the steps and the builds that remain."""
        present, *later = (step.seconds * self._taken / self._guessed for step in self._steps)
        spent = 0 if self._since is None else now - self._since
        # One entry for each build. The first trial with Kconfig changes needs the baseline too.
        builds = [trial for trial, stage in self._stages.items() if stage == BUILD]
        builds += builds[:1]
        # A cached build leaves no trace, so the trials still ahead give a second bound.
        ahead = {step.name for step in self._steps[1:]}
        waiting = min(len(builds) - built.kernels, sum(boot_step(t, 1) in ahead for t in builds))
        objects = max(waiting * self._board.objects - built.unlinked, 0)
        building = objects / self._objects_per_second(built.objects, now)
        return max(present - spent, 0) + sum(later) + building

    def _objects_per_second(self, objects: int, now: float) -> float:
        if objects > (self._counts[-1][1] if self._counts else 0):
            self._counts.append((now, objects))
        if not self._counts:
            return _OBJECTS_PER_SECOND
        (start, first), (end, last) = self._counts[0], self._counts[-1]
        # The first guess weighs as much as ten minutes of watching.
        return (last - first + 600 * _OBJECTS_PER_SECOND) / (end - start + 600)
