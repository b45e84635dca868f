"""A builder that dials out: it takes jobs from the hub, and sends the answers back."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from autoosd.build import jobs
from autoosd.build.jobs import Question
from autoosd.build.native import NativeBuilder
from autoosd.errors import EXPECTED, KernelError, explain
from autoosd.fleet.protocol import wire
from autoosd.host import files
from autoosd.host.connection import Connection, Refused, Unreachable

T = TypeVar("T")
_IDLE_SECONDS, _RENEW_SECONDS = 2.0, 30.0
log = logging.getLogger(__name__)


@dataclass
class Worker:
    """Does a hub's jobs: either builds or questions, so that no question waits behind a build."""

    hub: Connection
    builder: NativeBuilder
    builds: bool

    def serve(self) -> None:
        """Do jobs until the hub refuses this builder."""
        while True:
            if not self.step():
                self.hub.sleep(_IDLE_SECONDS)

    def _retry_forever(self, request: Callable[[], T]) -> T:
        """Repeat a request until the hub is back: a finished kernel is worth the wait."""
        return self.hub.retrying(request, forever=lambda error: log.warning("%s", error))

    def step(self) -> bool:
        """Do one job, and return whether there was one."""
        claim = wire.Claim(
            toolchain=self.builder.toolchain(), builds=self.builds, version=wire.BUILDER_VERSION
        )
        work = self._retry_forever(lambda: self.hub.ask(wire.Work, "POST", "/claims", claim))
        if not (work.key and work.question):
            return False
        path = f"/jobs/{work.key}"
        try:
            outcome: Path | wire.Report = self._do(path, work.question)
        except EXPECTED as error:
            log.error("%s", explain(error))
            state = "failed" if isinstance(error, KernelError) else "error"
            outcome = wire.Report.load({"state": state, "answer": explain(error).cause})
        if isinstance(outcome, Path):
            self._retry_forever(partial(self._upload, path, outcome))
        else:
            self._retry_forever(partial(self.hub.send, "PUT", path, outcome))
        return True

    def _do(self, path: str, question: Question) -> Path | wire.Report:
        if question.kind != "build":
            return wire.Report(state="done", answer=jobs.answer(self.builder, question))
        renewed = time.monotonic()

        def renew(objects: int) -> None:
            nonlocal renewed
            if time.monotonic() > renewed + _RENEW_SECONDS:
                renewed = time.monotonic()
                with suppress(Unreachable, Refused):
                    self.hub.send("PUT", path, wire.Report(state="working", objects=objects))

        log.info("building %s", path)
        return self.builder.build(question.checked_config(), renew, question.modules)

    def _upload(self, path: str, archive: Path) -> None:
        size = str(archive.stat().st_size)
        with self.hub.stream("PUT", f"{path}/bundle", files.blocks(archive), Content_Length=size):
            pass
