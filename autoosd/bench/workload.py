"""The user's own command as the benchmark."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from autoosd.bench import printed
from autoosd.bench.numbers import UnclearNumber
from autoosd.bench.output_pipe import OutputPipe
from autoosd.bench.sample import Sample
from autoosd.bench.suite import Suite
from autoosd.errors import one_line
from autoosd.host import embedded_json, process
from autoosd.host.accounts import Account
from autoosd.host.process import ProgramError
from autoosd.settings import Metric, WorkloadSettings

_OUTPUT_LIMIT = 8 << 20
_HINT = "try it with `autoosctl bench workload`"
_WHOLE_TEXT = re.compile(r"(.*)", re.DOTALL)
# These programs count a failed request as a request, and still exit with 0.
_FAILED_REQUESTS = re.compile(
    r"^[ \t]*(Socket errors: connect .*"  # wrk
    r"|Non-2xx(?: or 3xx)? responses: +[1-9].*)",  # wrk and ab
    re.MULTILINE,
)


def extract(name: str, metric: Metric, output: str, seconds: float) -> float:
    """Return one metric of a command that printed `output`, and ran for `seconds`."""
    if failed := _FAILED_REQUESTS.search(output):
        raise ProgramError(f"requests of the workload failed: {one_line(failed[1], 200)}", _HINT)
    match = None
    if metric.pattern:
        last = deque(re.finditer(metric.pattern, output, re.MULTILINE), maxlen=1)
        match = last[0] if last else None
    elif not metric.json_key:
        return seconds
    elif (found := _look_up(output, metric.json_key)) is not None:
        match = _WHOLE_TEXT.match(str(found))
    if not match or match[1] is None:
        raise ProgramError(f"the workload printed no {name}: {_last_lines(output)}", _HINT)
    try:
        value = printed.read(match)
    except UnclearNumber as error:
        raise ProgramError(f"the workload's {name} {error}", _HINT) from None
    if value >= 1e20:
        raise ProgramError(f"the workload's {name} is {value:g}, which is too large", _HINT)
    return value


def _look_up(output: str, key: str) -> object:
    """Return the value in the last JSON document that has the key."""
    found = None
    for document in embedded_json.documents(output):
        with suppress(LookupError, TypeError, ValueError):
            found = _descend(document, key)
    return found


def _descend(value: Any, key: str) -> object:
    """Follow a dotted key. A name may have dots of its own, as fio's "99.000000" does."""
    while key:
        if isinstance(value, dict) and key in value:
            return value[key]
        step, _, key = key.partition(".")
        value = value[int(step)] if isinstance(value, list) else value[step]
    return value


def _last_lines(output: str) -> str:
    return one_line(" / ".join(output[-2000:].strip().splitlines()[-3:]), 300) or "no output"


def _kill_detached(folder: Path) -> None:
    """Kill servers that have left their script's process group: they would slow later runs."""
    owner = folder.stat().st_uid
    for candidate in psutil.process_iter():
        with suppress(psutil.Error):
            # One with a terminal is a person's, who is looking into the folder.
            if candidate.uids().real != owner or candidate.terminal():
                continue
            # A daemon may leave the folder or overwrite its environment, but seldom does both.
            if candidate.cwd() == str(folder) or candidate.environ().get("HOME") == str(folder):
                candidate.kill()


@dataclass(frozen=True)
class Workload(Suite):
    """The suite that runs the user's set-up, command and tear-down in a scratch folder."""

    settings: WorkloadSettings
    name = "workload"

    @property
    def seconds(self) -> int:
        return 3 * self.settings.timeout_seconds

    def check(self) -> None:
        self._user()

    def _user(self) -> Account:
        return Account.named(self.settings.user, "correct workload.user")

    @contextmanager
    def set_up(self) -> Iterator[Callable[[], tuple[str, float]]]:
        settings = self.settings
        with self._user().scratch("/var/tmp") as folder, ExitStack() as running:
            running.callback(_kill_detached, folder.resolve())
            try:
                self._step("set-up", settings.setup, folder, running)
                yield lambda: self._step("command", settings.command, folder, running)
            except BaseException:
                with suppress(ProgramError):  # the first failure is the one to tell
                    self._step("tear-down", settings.teardown, folder, running)
                raise
            self._step("tear-down", settings.teardown, folder, running)

    def run(self) -> Sample:
        settings = self.settings
        with self.set_up() as command:
            output, seconds = command()
        wanted = {"metric": settings, **settings.metrics}
        values = {name: extract(name, metric, output, seconds) for name, metric in wanted.items()}
        if (value := values["metric"]) < 1e-20:
            raise ProgramError("the workload's metric is 0, which cannot be compared", _HINT)
        return Sample(
            score=1 / value if settings.lower_is_better else value,
            metrics=values,
            lower=[name for name, metric in wanted.items() if metric.lower_is_better],
        )

    def _step(self, step: str, script: str, folder: Path, running: ExitStack) -> tuple[str, float]:
        """Run one script, and return its output and its seconds.

        What it leaves in the background lives until `running` is closed.
        """
        if not script:
            return "", 0
        argv = self._user().command(["sh", "-ec", script], inside=folder)
        environment = {"PATH": process.SYSTEM_PATH, "HOME": str(folder), "LC_ALL": "C.UTF-8"}
        pipe = running.enter_context(OutputPipe(self._user(), _OUTPUT_LIMIT))
        started = time.monotonic()
        child = running.enter_context(process.started(argv, output=pipe.write_end, env=environment))
        running.callback(process.kill_group, child)
        failure = ""
        while not failure:
            status = process.await_end(child, 1)
            seconds = time.monotonic() - started
            if len(pipe.received()) > _OUTPUT_LIMIT:
                failure = f"printed more than {_OUTPUT_LIMIT >> 20} MiB"
            elif status is not None:
                break
            elif seconds > self.settings.timeout_seconds:
                failure = f"did not finish in {self.settings.timeout_seconds} s"
        output = pipe.received().decode(errors="replace")
        if failure or status:
            process.kill_group(child)
            process.check_disk_full(output, "the workload")
            failure = failure or f"ended with status {status}"
            raise ProgramError(f"the workload's {step} {failure}: {_last_lines(output)}", _HINT)
        return output.replace("\r\n", "\n"), seconds
