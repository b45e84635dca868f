"""Records a shell from beside it. No command waits for the recorder, or is changed by it."""

import math
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

from autoosd.errors import AutoosdError, InputError
from autoosd.host import process
from autoosd.host.accounts import Account
from autoosd.host.data import PACKAGE_DIR
from autoosd.machine import snapshot
from autoosd.machine.snapshot import Snapshot
from autoosd.world import combined, lookups, score
from autoosd.world.episodes import Rehearsed, Step
from autoosd.world.lookups import Lookups
from autoosd.world.prediction import Action, Prediction
from autoosd.world.rehearsal.limits import Limits
from autoosd.world.rules.lifetimes import SETTLES_AFTER
from autoosd.world.rules.shell import Explicit

_POLL_SECONDS = 0.05
_BUSY_SECONDS = 15  # a job that is still at work then is taken as it is
_COMMAND_SECONDS = _TRACER_SECONDS = 600
_MOST_TRACED = 1000  # lines of a step


class _Tail:
    """Reads the records that another process appends to a file."""

    def __init__(self, file: IO[bytes], end: bytes, fields: int) -> None:
        self._file, self._end, self._fields, self._rest = file, end, fields, b""

    def waiting(self) -> bool:
        self._rest += self._file.read()
        return self._rest.count(self._end) >= self._fields

    def next(self) -> list[str]:
        *fields, self._rest = self._rest.split(self._end, self._fields)
        return [field.decode(errors="replace") for field in fields]

    def skip(self, most: int) -> list[str]:
        """Consume all the fields that are waiting, and return the first `most`."""
        *whole, self._rest = (self._rest + self._file.read()).split(self._end)
        return [field.decode(errors="replace") for field in whole[:most]]


def plain_environment(home: str) -> dict[str, str]:
    """Return the environment of a shell that takes nothing over from this process."""
    return {"PATH": process.SYSTEM_PATH, "HOME": home, "TERM": os.environ.get("TERM", "dumb")}


@dataclass
class Shadow:
    """Starts a bash with hooks, and takes a snapshot after each of its commands."""

    watch: Sequence[Path]
    hashes: bool
    account: Account
    home: str
    say: Callable[[str], None]
    traced: bool = True
    rehearsers: Sequence[str] = ()  # the predictors that rehearse each line of a script
    limits: Limits = field(default_factory=Limits)
    _cache: snapshot.Cache = field(default_factory=snapshot.Cache)

    def record(self, script: Sequence[str] | None, author: str) -> Iterator[Step]:
        """Yield a step for each command that a person types, or for each line of `script`."""
        with ExitStack() as running:
            folder = running.enter_context(self.account.scratch(tempfile.gettempdir()))
            self._events = _Tail(running.enter_context((folder / "log").open("xb+")), b"\0", 5)
            if self.account.ids:
                os.chown(folder / "log", *self.account.ids)
            self._shell = running.enter_context(self._start(folder, script is not None))
            if script is not None:
                running.callback(self._end_jobs)
            if not (prompt := self._await("prompt", _COMMAND_SECONDS)):
                raise AutoosdError("the shell did not come to its prompt", "check ~/.bashrc")
            trace = self._trace(running)
            for step in self._steps(prompt, script):
                step.author = author
                lines = trace.skip(_MOST_TRACED) if trace else []
                step.trace = [
                    line for line in lines if not line.endswith((f"{folder}/log", "/dev/null"))
                ]
                yield step

    def _start(
        self, folder: Path, scripted: bool
    ) -> AbstractContextManager["subprocess.Popen[bytes]"]:
        # A copy, which an ordinary user can read wherever autoosd is installed.
        start_up = shutil.copy(PACKAGE_DIR / "world/shadow.bash", folder)
        own = not (scripted or self.account.ids)
        hooks = {"AUTOOSD_LOG": str(folder / "log"), "AUTOOSD_SCRIPTED": "1" if scripted else ""}
        options = ["--noediting"] if scripted else []
        output = subprocess.DEVNULL if scripted else None
        return process.started(
            self.account.command(["bash", "--rcfile", start_up, *options, "-i"]),
            output=output,
            errors=output,
            env={**(os.environ if own else plain_environment(self.home)), **hooks},
            interactive=not scripted,
            fed=scripted,
        )

    def _end_jobs(self) -> None:
        """Kill a script's jobs, and the shell, which would ignore a SIGTERM."""
        with suppress(psutil.Error):
            shell = psutil.Process(self._shell.pid)
            for started in (*shell.children(recursive=True), shell):
                with suppress(psutil.Error):
                    started.kill()

    def _trace(self, running: ExitStack) -> _Tail | None:
        if not self.traced:
            return None
        if os.geteuid() or not process.which("bpftrace"):
            self.say("There is no trace: that needs root and bpftrace.")
            return None
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="autoosd-")))
        log = running.enter_context((folder / "trace").open("wb"))
        argv: process.Argv = [
            "bpftrace",
            "-q",
            "-B",
            "line",
            PACKAGE_DIR / "world/trace.bt",
            str(self._shell.pid),
        ]
        tracer = running.enter_context(process.started(argv, output=log))
        tail = _Tail(running.enter_context((folder / "trace").open("rb")), b"\n", 1)
        said, deadline = [""], time.monotonic() + _TRACER_SECONDS
        while "ready" not in said:
            ended = tracer.poll() is not None or time.monotonic() > deadline
            said += tail.skip(100)
            if ended:
                self.say(f"There is no trace: bpftrace says {said[-1]!r}.")
                return None
            time.sleep(_POLL_SECONDS)
        return tail

    def _await(self, kind: str, patience: float = math.inf) -> list[str] | None:
        """Wait for the next record of that kind. None if the shell ends first."""
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            alive = self._shell.poll() is None
            while self._events.waiting():
                if (event := self._events.next())[0] == kind:
                    return event[1:]
            if not alive:
                return None
            time.sleep(_POLL_SECONDS)
        raise AutoosdError(
            f"the shell has been busy for {patience:.0f} s", "does a command wait for input?"
        )

    def _is_at_work(self) -> bool:
        with suppress(psutil.Error):
            jobs = psutil.Process(self._shell.pid).children(recursive=True)
            return any(
                job.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for job in jobs
            )
        return self._shell.poll() is None

    def _context(self, prompt: list[str]) -> Snapshot | None:
        deadline = time.monotonic() + _BUSY_SECONDS
        time.sleep(SETTLES_AFTER)
        while self._is_at_work() and time.monotonic() < deadline and not self._events.waiting():
            time.sleep(SETTLES_AFTER)
        try:
            taken = snapshot.take(self.watch, self.hashes, self._shell.pid, self._cache)
        except (OSError, KeyError):
            if process.await_end(self._shell, 0) is None:
                raise
            return None
        assert taken.user
        _, job, folder, aliases = prompt
        taken.user.last_job = int(job) if job.isdigit() else None
        taken.user.linked, taken.user.aliases = folder != taken.user.cwd, aliases.split()
        return taken

    def _rehearse(self, name: str, context: Snapshot, commands: Sequence[str]) -> list[Prediction]:
        """Rehearse commands one after another, in one copy."""
        assert context.user
        user, predictions = context.user, list[Prediction]()
        with combined.rehearsing(name, plain_environment(self.home), self.limits) as predictor:
            for command in commands:
                # A roll-out must not see the real unit files, which lag behind the copy's.
                found = lookups.for_command(user, command)
                found = found.but(services={}) if predictions else found
                prediction, context = score.ask(predictor, context, command, 0, found)
                predictions.append(prediction)
        return predictions

    def _rehearsed(
        self, name: str, before: Snapshot, command: str, rolled: Prediction
    ) -> Rehearsed:
        other = score.twin(before, command)
        # Without its `&`, a command that lasts would only run into the limit on time.
        (single,) = self._rehearse(name, before, [command])
        lasts = any(claim.entry.startswith("process:") for claim in single.changes)
        of_twin = self._rehearse(name, before, [other])[0] if other and not lasts else None
        return Rehearsed.trusted(single=single, rolled=rolled, twin=of_twin or Prediction())

    def _steps(self, prompt: list[str], script: Sequence[str] | None) -> Iterator[Step]:
        episode, epoch, number, before = secrets.token_hex(4), 0, "", self._context(prompt)
        lines, whole, mixed = iter(script or ()), True, self._events.waiting()
        # All roll-outs come first, since an overlay shows what later happens to the real files.
        roll_outs = {
            name: self._rehearse(name, before, script)
            for name in self.rehearsers
            if before and script
        }
        if roll_outs:
            before = self._context(prompt)
        while before:
            taken_at = time.monotonic()
            if script is None:
                if not (typed := self._await("command")):
                    return
                entry = re.fullmatch(r"\s*(\d+)\*?\s+(.*)", typed[0], re.DOTALL)
                # What has not reached the history is not to be recorded.
                command = entry[2] if entry and entry[1] != number else None
                number = entry[1] if entry else ""
            elif (command := next(lines, None)) is None:
                return
            assert before.user
            rehearsed = {
                name: self._rehearsed(name, before, command or "", rolled[epoch])
                for name, rolled in roll_outs.items()
            }
            found = lookups.for_command(before.user, command or "")
            idle = round(time.monotonic() - taken_at, 1)
            prediction = _predict(before, command, idle, found)
            if script is not None:
                assert self._shell.stdin
                self._shell.stdin.write(f"{command}\n".encode())
                self._shell.stdin.flush()
            ended = self._await("prompt", math.inf if script is None else _COMMAND_SECONDS)
            if not ended or not (after := self._context(ended)):
                return
            blurred, mixed = mixed or self._events.waiting(), self._events.waiting()
            if command is not None:
                epoch += 1
                yield Step.trusted(
                    episode=episode,
                    epoch=epoch,
                    command=command,
                    idle=idle,
                    before=before if whole else None,
                    prediction=prediction,
                    lookups=found,
                    rehearsed=rehearsed,
                    succeeded=ended[0] == "0",
                    after=after,
                    blurred=blurred,
                )
            before, whole = after, command is None


def _predict(
    context: Snapshot, command: str | None, idle: float, found: Lookups
) -> Prediction | None:
    with suppress(InputError):  # the user may type anything
        return Explicit().predict(context, Action(command, idle, found))[0] if command else None
    return None
