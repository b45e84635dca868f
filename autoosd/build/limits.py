"""Keeps a build within the machine's means: memory, disk and temperature."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from autoosd.errors import EXPECTED, AutoosdError
from autoosd.host import files, hardware
from autoosd.settings import BuildSettings

BUILD_SPACE_MIB = 2048
_MIB_PER_JOB = 384
_COOL_BY_CELSIUS = 5
OUT_OF_MEMORY_HINT = "lower build.jobs, raise build.memory_mib, or use a builder"


class Limits:
    """Watches a build's memory, free disk and temperature against the `build` settings."""

    def __init__(
        self,
        settings: BuildSettings,
        temperature: Callable[[], float] = hardware.hottest,
        interval: float = 2.0,
    ) -> None:
        self._settings, self._temperature, self._interval = settings, temperature, interval
        self.memory_mib = settings.memory_mib or psutil.virtual_memory().total * 3 // 4 >> 20

    @property
    def jobs(self) -> int:
        """The number for `make -j`: `build.jobs`, else what the processors and memory allow."""
        affordable = max(self.memory_mib // _MIB_PER_JOB, 1)
        return self._settings.jobs or min(len(os.sched_getaffinity(0)), affordable)

    def _check(self, leader: int, folder: Path) -> None:
        files.require_space(folder, self._settings.spare_disk_mib)
        used = 0
        with suppress(psutil.Error):
            for child in psutil.Process(leader).children(recursive=True):
                with suppress(psutil.Error):
                    used += child.memory_info().rss
        if used >> 20 > self.memory_mib:
            raise AutoosdError(
                f"the build needs more than {self.memory_mib} MiB of memory", OUT_OF_MEMORY_HINT
            )

    @contextmanager
    def enforced(self, leader: int, folder: Path) -> Iterator[None]:
        """Pause the process group of `leader` while hot, and end it if memory or disk run out."""
        done = threading.Event()
        breaches: list[Exception] = []

        def send(number: int) -> None:
            with suppress(ProcessLookupError):
                os.killpg(leader, number)

        def watch() -> None:
            hot = False
            while not breaches and not done.wait(self._interval):
                limit = self._settings.max_celsius - (_COOL_BY_CELSIUS if hot else 0)
                if hot != (self._temperature() >= limit):
                    hot = not hot
                    send(signal.SIGSTOP if hot else signal.SIGCONT)
                try:
                    self._check(leader, folder)
                except EXPECTED as error:
                    breaches.append(error)
                    send(signal.SIGTERM)
            if hot:
                send(signal.SIGCONT)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        if breaches:
            raise breaches[0]
