"""The user's own command as the benchmark."""

import os
import re
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoosd.bench.sample import Sample
from autoosd.bench.suite import Suite
from autoosd.errors import one_line
from autoosd.host import process
from autoosd.host.accounts import Account
from autoosd.host.process import ProgramError
from autoosd.schema import SchemaError, parse_json
from autoosd.settings import Metric, WorkloadSettings

_OUTPUT_LIMIT = 8 << 20
_HINT = "try it with `autoosctl bench workload`"
_NUMBER = re.compile(r"\+?(\d{1,3}(,\d{3})+|\d*)(\.\d*)?([eE][+-]?\d{1,2})?", re.ASCII)


def extract(name: str, metric: Metric, output: str, seconds: float) -> float:
    found: object = seconds
    if metric.pattern:
        matches = list(re.finditer(metric.pattern, output, re.MULTILINE))
        found = matches[-1][1] if matches else None
    elif metric.json_key:
        found = _look_up(output, metric.json_key)
    if found is None:
        raise ProgramError(f"the workload printed no {name}: {_last_lines(output)}", _HINT)
    text = str(found).strip()
    with suppress(ValueError):
        if _NUMBER.fullmatch(text) and (value := float(text.replace(",", ""))) < 1e20:
            return value
    raise ProgramError(f"the workload's {name} is {text[:40]!r}, and no plain number", _HINT)


def _look_up(output: str, key: str) -> object:
    """In the whole output, or else in its last line that is JSON and has the key."""
    lines = (line for line in reversed(output.splitlines()) if line.lstrip()[:1] in ("{", "["))
    for text in (output[max(output.find("{"), 0) : output.rfind("}") + 1], output, *lines):
        with suppress(SchemaError, LookupError, TypeError, ValueError):
            return _descend(parse_json(text), key)
    return None


def _descend(value: Any, key: str) -> object:
    """A name may have dots of its own, as fio's "99.000000" does."""
    while key:
        if isinstance(value, dict) and key in value:
            return value[key]
        step, _, key = key.partition(".")
        value = value[int(step)] if isinstance(value, list) else value[step]
    return value


def _last_lines(output: str) -> str:
    return one_line(" / ".join(output[-2000:].strip().splitlines()[-3:]), 300) or "no output"


@dataclass(frozen=True)
class Workload(Suite):
    settings: WorkloadSettings
    name = "workload"

    @property
    def seconds(self) -> int:
        return 3 * self.settings.timeout_seconds

    def check(self) -> None:
        self._user()

    def _user(self) -> Account:
        return Account.named(self.settings.user, "correct workload.user")

    def run(self) -> Sample:
        settings = self.settings
        with self._user().scratch("/var/tmp") as home, ExitStack() as running:
            try:
                self._step("set-up", settings.setup, home, running)
                output, seconds = self._step("command", settings.command, home, running)
            except BaseException:
                with suppress(ProgramError):  # the first failure is the one to tell
                    self._step("tear-down", settings.teardown, home, running)
                raise
            self._step("tear-down", settings.teardown, home, running)
        wanted = {"metric": settings, **settings.metrics}
        values = {name: extract(name, metric, output, seconds) for name, metric in wanted.items()}
        if (value := values["metric"]) < 1e-20:
            raise ProgramError("the workload's metric is 0, which cannot be compared", _HINT)
        return Sample(
            score=1 / value if settings.lower_is_better else value,
            metrics=values,
            lower=[name for name, metric in wanted.items() if metric.lower_is_better],
        )

    def _step(self, step: str, script: str, home: Path, running: ExitStack) -> tuple[str, float]:
        """What it leaves in the background lives until `running` is closed."""
        if not script:
            return "", 0
        argv = self._user().command(["sh", "-ec", script], inside=home)
        environment = {"PATH": process.SYSTEM_PATH, "HOME": str(home), "LC_ALL": "C.UTF-8"}
        # A file, since a server in the background would hold a pipe open.
        log = running.enter_context(tempfile.TemporaryFile(dir=home))  # noqa: SIM115
        started = time.monotonic()
        child = running.enter_context(process.started(argv, output=log, env=environment))
        running.callback(process.kill_group, child)
        failure = ""
        while not failure:
            status = process.await_end(child, 1)
            seconds = time.monotonic() - started
            if os.fstat(log.fileno()).st_size > _OUTPUT_LIMIT:
                failure = f"printed more than {_OUTPUT_LIMIT >> 20} MiB"
            elif status is not None:
                break
            elif seconds > self.settings.timeout_seconds:
                failure = f"did not finish in {self.settings.timeout_seconds} s"
        output = os.pread(log.fileno(), _OUTPUT_LIMIT, 0).decode(errors="replace")
        if failure or status:
            process.kill_group(child)
            process.check_disk_full(output, "the workload")
            failure = failure or f"ended with status {status}"
            raise ProgramError(f"the workload's {step} {failure}: {_last_lines(output)}", _HINT)
        return output.replace("\r\n", "\n"), seconds
