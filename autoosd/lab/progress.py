"""What the lab prints while it works, with an estimate of the time left."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from autoosd.errors import one_line
from autoosd.lab.plan import BOARDS, Plan

_OBJECTS_PER_SECOND = 2.0  # on two cores; a first guess


def compiled_since(builder_dir: Path, moment: float) -> int:
    logs = (log for log in builder_dir.glob("builds/*.log") if log.stat().st_mtime >= moment)
    return sum(log.read_bytes().count(b"\n  CC ") for log in logs)


class Estimate:
    """Assumes that trials alternate between boot parameters and Kconfig changes."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._board = plan, BOARDS[plan.board]
        self._trial, self._boot = 1, 0
        self._last_jump: float | None = None
        self._boot_times = [self._board.boot_seconds]
        self._first_object: tuple[float, int] | None = None

    def jumped(self, trial: int, boot: int, now: float) -> None:
        if self._last_jump is not None and trial == self._trial:
            self._boot_times.append(now - self._last_jump)
        self._trial, self._boot, self._last_jump = trial, boot, now

    def seconds_left(self, objects: int, now: float) -> float:
        trials = range(self._trial, self._plan.trials + 1)
        boots = sum((2 if trial % 2 else 3) * self._plan.boots + 1 for trial in trials)
        boots_left = max(boots - self._boot + 0.5, 0)
        # One entry for each build. The first trial with Kconfig changes needs the baseline too.
        builds = [2, *range(2, self._plan.trials + 1, 2)] if self._plan.trials > 1 else []
        # Cached builds compile nothing, so the trials still ahead give a second bound.
        ahead = sum(trial > self._trial for trial in builds)
        each = self._board.objects
        objects_left = max(min(len(builds) * each - objects, ahead * each), 0)
        if objects and not self._first_object:
            self._first_object = (now, objects)
        since, before = self._first_object or (now, objects)
        rate = (objects - before + 120 * _OBJECTS_PER_SECOND) / (now - since + 120)
        return boots_left * statistics.median(self._boot_times) + objects_left / rate


class Progress:
    def __init__(
        self,
        plan: Plan,
        builder_dir: Path,
        stream: TextIO,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.estimate = Estimate(plan)
        self._builder_dir, self._stream, self._clock = builder_dir, stream, clock
        self._started = self._last_line = clock()
        self._counting_from = math.inf  # a build for the board itself is not the campaign's
        self._objects = 0

    def begin_campaign(self) -> None:
        self._counting_from = self._clock()

    def say(self, message: str) -> None:
        self._last_line = now = self._clock()
        self._objects = compiled_since(self._builder_dir, self._counting_from)
        minutes, seconds = divmod(int(now - self._started), 60)
        left = max(1, round(self.estimate.seconds_left(self._objects, now) / 60))
        with suppress(OSError):  # a closed terminal must not stop an orderly shutdown
            line = f"{minutes:3}:{seconds:02}  ~{left:3} min left  {one_line(message)}"
            print(line, file=self._stream, flush=True)

    def tick(self) -> None:
        """Break a long silence, if the builder is what the guest is waiting for."""
        if self.silence > 120:
            objects = compiled_since(self._builder_dir, self._counting_from)
            if objects != self._objects:
                self.say(f"the builder has compiled {objects} objects")

    @property
    def silence(self) -> float:
        return self._clock() - self._last_line
