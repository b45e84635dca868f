"""Answers for the programs that act on the system, when a command runs them in the sandbox.

The rules say what each would do to the real machine, and the command goes on with that status.
"""

import os
import posixpath
import re
import socket
import stat
import struct
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from autoosd.host import process
from autoosd.machine.processes import User
from autoosd.world import lookups, services
from autoosd.world.rehearsal import questions, running
from autoosd.world.rehearsal.manager import CopyManager
from autoosd.world.rehearsal.questions import Query
from autoosd.world.rehearsal.sandbox import Program, Sandbox
from autoosd.world.rehearsal.trace import OWN_FOLDER, Trace
from autoosd.world.rules import administration, lifetimes, networking, sudo, units
from autoosd.world.rules.call import Call, Result
from autoosd.world.rules.state import ANYTHING, Content, State, Unsure

_RULES = {
    **administration.RULES,
    **networking.RULES,
    **{name: lifetimes.RULES[name] for name in ("kill", "pkill")},
}
_NAMES = (*_RULES, "systemctl", "sudo")
_SHARED_PROGRAMS = ("kmod", "pgrep")  # some of those are links to these
_SUDO_KEEPS = ("TERM", "LANG", "LANGUAGE", "LC_ALL", "TZ")
_LONGEST_QUESTION = 1 << 20
# Defined in the shell, since its own kill would not be asked about.
KILL_FUNCTION = f"""kill() {{
    if [[ $* == *%* ]]; then builtin kill "$@"; else {OWN_FOLDER}/kill "$@"; fi
}}"""


def programs() -> dict[str, str]:
    """Return the real path of each installed program that gets a stand-in, by its name."""
    found = {name: os.path.realpath(path) for name in _NAMES if (path := process.which(name))}
    return {
        name: path for name, path in found.items() if Path(path).name in (name, *_SHARED_PROGRAMS)
    }


@dataclass(frozen=True)
class _Question:
    real: str  # the path of the program that was replaced
    program: Program
    uid: int
    streams: list[int]

    @property
    def name(self) -> str:
        return posixpath.basename(self.program.argv[0])


def _receive(connection: socket.socket, closing: ExitStack) -> _Question:
    data, streams, _, _ = socket.recv_fds(connection, _LONGEST_QUESTION, 3)
    for stream in streams:
        closing.callback(os.close, stream)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _, uid, gid = struct.unpack("iII", credentials)
    real, folder, umask, count, *rest = os.fsdecode(data).split("\0")
    argv, variables = rest[: int(count)], rest[int(count) :]
    if not argv or len(streams) != 3:
        raise ValueError
    environment = dict(pair.partition("=")[::2] for pair in variables)
    return _Question(
        real, Program(argv, (uid, gid, []), folder, int(umask), environment), uid, streams
    )


def _is_discarded(stream: int) -> bool:
    return stat.S_ISCHR(os.fstat(stream).st_mode)


@dataclass
class StandIns:
    """Answers the stand-ins of one sandbox."""

    user: User
    state: State  # of the real machine, as the rules have changed it
    trace: Trace
    programs: dict[str, str]
    sandbox: Sandbox = field(init=False)
    deadline: float = 0  # of the present command
    _acted_on: set[str] = field(default_factory=set)  # units that may have started or stopped
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def manager(self) -> CopyManager:
        """Runs the services that are started in this sandbox."""
        return CopyManager(self.sandbox, lambda: self.state, lambda: self.deadline, self._lock)

    @cached_property
    def _sudo_allows(self) -> bool | None:
        return lookups.sudo_allows(self.user)

    def answer(self, connection: socket.socket) -> None:
        """Read one question, and reply with an exit status, or with the real program to run."""
        with connection, ExitStack() as closing:
            reply: int | str | None = None
            try:
                with suppress(OSError, ValueError):
                    reply = self._reply(_receive(connection, closing))
            finally:
                if reply is None:
                    self.trace.note("a stand-in for a system program has failed")
                with suppress(OSError):
                    connection.send(os.fsencode(str(1 if reply is None else reply)))

    def _real(self, question: _Question) -> str:
        same = (name for name, path in self.programs.items() if path == question.real)
        name = question.name if question.name in self.programs else next(same, "")
        return f"{OWN_FOLDER}/real/{name}"

    def _reply(self, question: _Question) -> int | str:
        if question.name not in _NAMES:  # such as lsmod, or reboot
            if Path(question.real).name == "systemctl" and question.name != "runlevel":
                self.trace.note(f"{question.name} reached for systemd")
                return 1
            return self._real(question)
        try:
            if question.name == "sudo":
                return self._sudo(question)
            if question.name == "kill":
                return self._kill(question)
            if question.name == "pkill":
                return self._pkill(question)
            if question.name == "systemctl":
                return self._systemctl(question)
            return self._deliver(question, self._by_rules(question))
        except Unsure as error:
            self.trace.note(str(error))
            return 1

    def _by_rules(self, question: _Question) -> Result:
        with self._lock:
            state, words = self.state, [question.name, *question.program.argv[1:]]
            user = state.user.but(uid=question.uid, capabilities=[])
            state.doing = " ".join(words)
            with state.acting_as(user if question.uid else sudo.as_root(state.user, [])):
                call = Call(state, words, ANYTHING)
                if question.name == "systemctl":
                    return units.follow(call, self.manager)
                return _RULES[question.name](call)

    def _deliver(self, question: _Question, result: Result) -> int:
        """Write a rule's output to the caller's stream, and return the exit status."""
        _, output, errors = question.streams
        if result.ok is None:
            raise Unsure(f"the exit status of {question.name} is not known")
        if result.output.data is None and not _is_discarded(output):
            raise Unsure(f"what {question.name} prints is not known")
        if not result.ok and stat.S_ISREG(os.fstat(errors).st_mode):
            raise Unsure(f"the error that {question.name} prints is not known")
        with suppress(BrokenPipeError):
            os.write(output, result.output.data or b"")
        inactive = question.name == "systemctl" and {"is-active", "status"} & {
            *question.program.argv
        }
        return 0 if result.ok else 3 if inactive else 1

    def _wait(self, program: Program, streams: list[int]) -> int:
        if (status := self.sandbox.start(program, streams).wait()) is None:
            raise Unsure(f"{program.argv[0]} was not seen to end")
        return status if status >= 0 else 128 - status

    def _answer_query(self, query: Query) -> tuple[int, bytes] | None:
        """Ask the real systemd, unless the command has changed what it would say."""
        acted = self._acted_on if query.verb == "list-units" else self._acted_on & {*query.units}
        described = [self.manager.describe(unit) for unit in query.units if query.verb == "show"]
        if not acted and described == [
            services.read(Path("/"), unit) for unit in query.units if described
        ]:
            return query.ask_systemd()
        output = query.from_file(described[0]) if len(described) == 1 and described[0] else None
        return None if output is None else (0, output)

    def _systemctl(self, question: _Question) -> int:
        program = question.program
        arguments = program.argv[1:]
        if questions.is_about_files(arguments):
            argv, offline = [self._real(question), *arguments], {"SYSTEMD_OFFLINE": "1"}
            environment = program.environment | offline
            return self._wait(
                replace(program, argv=argv, environment=environment), question.streams
            )
        query = Query.parse(arguments)
        if query and (answer := self._answer_query(query)):
            self._deliver(question, Result(True, Content(data=answer[1])))
            return answer[0]
        if any(re.fullmatch("(try-|re)*start|stop|--now|reset-failed", word) for word in arguments):
            self._acted_on |= {word if "." in word else f"{word}.service" for word in arguments}
        return self._deliver(question, self._by_rules(question))

    def _pkill(self, question: _Question) -> int | str:
        if not self._by_rules(question).ok:
            return self._real(question)  # for the copy's own processes
        pattern = question.program.argv[-1]
        for task in running.tasks(self.sandbox.root):
            if task.name not in ("pkill", "sudo") and re.search(pattern, " ".join(task.command)):
                raise Unsure("pkill matches processes both in the copy and outside it")
        return 0

    def _kill(self, question: _Question) -> int:
        own = {str(task.pid) for task in running.tasks(self.sandbox.root)}
        targets = {word for word in question.program.argv[1:] if word.isdigit()}
        if not targets or not targets <= own:
            return self._deliver(question, self._by_rules(question))
        argv = ["bash", "-c", 'kill "$@"', "kill", *question.program.argv[1:]]
        return self._wait(replace(question.program, argv=argv), question.streams)

    def _sudo(self, question: _Question) -> int:
        asked, caller = sudo.parse(question.program.argv), question.program
        if question.uid not in (0, self.user.uid):
            raise Unsure("what sudo allows that user is not known")
        if (allowed := question.uid == 0 or self._sudo_allows) is False:
            return self._deliver(question, Result(False))
        if os.geteuid():
            raise Unsure("only root's rehearsal can follow sudo")
        if not allowed:
            raise Unsure("sudo allows this user only some commands")
        kept = caller.environment if asked.keeps_environment else _SUDO_KEEPS
        environment = {
            name: caller.environment[name] for name in kept if name in caller.environment
        }
        environment |= {"PATH": process.SYSTEM_PATH, "SUDO_UID": str(question.uid)}
        environment |= {"SUDO_USER": caller.environment.get("USER", ""), **asked.variables}
        program = Program(asked.argv, asked.user, caller.folder, caller.umask | 0o022, environment)
        self.sandbox.read_trace()
        self.trace.root_commands += 1
        try:
            return self._wait(program, question.streams)
        finally:
            self.sandbox.read_trace()
            self.trace.root_commands -= 1
