"""A builder's queue: one build at a time, each config once."""

import logging
import queue
import threading

from autoosd.build.builder import Modules
from autoosd.build.kconfig.config import Config
from autoosd.build.native import NativeBuilder
from autoosd.build.wire import Build
from autoosd.errors import AutoosdError, KernelError, explain

QUEUE_LIMIT = 16
log = logging.getLogger(__name__)


class QueueFull(AutoosdError):
    """The builder has no room for another build yet."""


class BuildQueue:
    """The builds that wait, run or have failed. Those that are built are in the cache."""

    def __init__(self, builder: NativeBuilder) -> None:
        self._builder = builder
        self._builds: dict[str, Build] = {}
        self._queue: queue.Queue[tuple[Build, Config, Modules]] = queue.Queue(QUEUE_LIMIT)
        self._lock = threading.Lock()
        threading.Thread(target=self._work, daemon=True).start()

    def get(self, key: str) -> Build | None:
        """Return a build as it stands, or None if it is not known."""
        if self._builder.bundle_path(key).exists():
            return Build(key=key, state="built")
        return self._builds.get(key)

    def submit(self, config: Config, modules: Modules) -> Build:
        """Queue a build, unless it is queued or has ended through no fault of the builder."""
        key = self._builder.build_key(config, modules)
        with self._lock:
            build = self.get(key)
            if build is None or build.state == "error":
                build = Build(key=key, state="queued")
                if self._queue.full():
                    raise QueueFull(f"{QUEUE_LIMIT} builds are waiting", "try again later")
                self._builds[key] = build
                self._queue.put((build, config, modules))
        return build

    def _work(self) -> None:
        while True:
            self._build(*self._queue.get())

    def _build(self, build: Build, config: Config, modules: Modules) -> None:
        build.state = "building"
        log.info("building %s", build.key)
        try:
            self._builder.build(config, lambda objects: setattr(build, "objects", objects), modules)
        except Exception as error:  # one bad build must not end the only worker
            problem = explain(error)
            log.error("%s: %s", build.key, problem)
            build.cause, build.hint = problem.cause, problem.hint
            build.state = "failed" if isinstance(error, KernelError) else "error"
        else:
            log.info("built %s from %d objects", build.key, build.objects)
            with self._lock:
                del self._builds[build.key]
