"""What the lab prints while it works, with an estimate of the time left."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from autoosd.errors import one_line
from autoosd.lab.estimate import Built, Estimate
from autoosd.lab.plan import Plan


class Progress:
    """Prints lines with the time that has passed and the time that is left."""

    def __init__(
        self,
        plan: Plan,
        builder_dir: Path,
        stream: TextIO,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._estimate = Estimate(plan)
        self._builder_dir, self._stream, self._clock = builder_dir, stream, clock
        self._started = self._last_line = self._last_look = clock()
        self._counting_from = math.inf  # a build for the board itself is not the campaign's
        self._built = Built()

    def begin_campaign(self) -> None:
        """Count builds from now on, so that the stock kernel's is left out."""
        self._counting_from = self._clock()

    def begin(self, step: str) -> None:
        """Note that one of the estimate's steps has begun."""
        self._estimate.reached(step, self._clock())

    def say(self, message: str) -> None:
        """Print one line, with a fresh estimate."""
        self._last_line = now = self._clock()
        self._built = Built.since(self._builder_dir, self._counting_from)
        minutes, seconds = divmod(int(now - self._started), 60)
        left = max(1, round(self._estimate.seconds_left(self._built, now) / 60))
        with suppress(OSError):  # a closed terminal must not stop an orderly shutdown
            line = f"{minutes:3}:{seconds:02}  ~{left:3} min left  {one_line(message)}"
            print(line, file=self._stream, flush=True)

    def tick(self) -> None:
        """Break a long silence, if the builder is what the guest is waiting for."""
        if self._clock() - max(self._last_line, self._last_look) > 120:
            self._last_look = self._clock()
            objects = Built.since(self._builder_dir, self._counting_from).objects
            if objects != self._built.objects:
                self.say(f"the builder has compiled {objects} objects")

    @property
    def silence(self) -> float:
        """The seconds since the last line."""
        return self._clock() - self._last_line
