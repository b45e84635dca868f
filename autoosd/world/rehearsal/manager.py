"""Runs a service's commands in the sandbox, as systemd would run them on the real machine."""

import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from autoosd.host import process
from autoosd.world import services
from autoosd.world.rehearsal import running
from autoosd.world.rehearsal.sandbox import Child, Program, Sandbox
from autoosd.world.rehearsal.trace import OWN_FOLDER
from autoosd.world.rules import units
from autoosd.world.rules.state import State, Unsure
from autoosd.world.services import Command, Service

_STOP_SECONDS = 5


@dataclass
class CopyManager:
    """The manager that takes unit files from the copy, and starts their programs there."""

    sandbox: Sandbox
    state: Callable[[], State]
    deadline: Callable[[], float]
    lock: threading.Lock  # on the state; whoever calls this manager holds it
    started: dict[str, set[int]] = field(default_factory=dict)  # sessions, by service

    def describe(self, name: str) -> Service | None:
        return services.read(self.sandbox.root, name)

    def _start(self, service: Service, command: Command, **variables: str) -> Child:
        environment = {"PATH": process.SYSTEM_PATH, **variables, **service.environment}
        argv = services.expanded(command, environment)
        return self.sandbox.start(
            Program(argv, service.user, service.folder, service.umask, environment)
        )

    def _succeeds(self, child: Child) -> bool:
        self.lock.release()  # the program may run systemctl itself
        try:
            status = child.wait(max(self.deadline() - time.monotonic(), 0))
        finally:
            self.lock.acquire()
        if status is None:
            raise Unsure("a service's command was not seen to end")
        return status == 0

    def _members(self, sessions: set[int]) -> set[int]:
        return {task.pid for task in running.tasks(self.sandbox.root) if task.session in sessions}

    def _end(self, sessions: set[int]) -> None:
        """End the processes of these sessions, and their descendants."""
        pids = self._members(sessions)
        for number in (signal.SIGTERM, signal.SIGKILL):
            tasks = running.tasks(self.sandbox.root)
            while more := {task.pid for task in tasks if task.parent in pids} - pids:
                pids |= more
            for pid in pids & {task.pid for task in tasks}:
                self.sandbox.signal(pid, number)
            patience = time.monotonic() + _STOP_SECONDS
            while time.monotonic() < patience and any(
                task.pid in pids for task in running.tasks(self.sandbox.root)
            ):
                time.sleep(0.02)

    def start(self, name: str, service: Service) -> tuple[bool, str | None]:
        before = running.tasks(self.sandbox.root)
        main, ok = None, True
        for command in service.start:
            child = self._start(service, command)
            if command.lasts:
                main = child
            elif not (ok := self._succeeds(child) or command.may_fail):
                break
        if main:
            main.wait(0.1)  # by then it is at work, or has ended
        after = running.settled(self.sandbox.root, {task.pid for task in before}, self.deadline())
        sessions = {task.session for task in after} - {task.session for task in before}
        status = main.wait(0) if main else None
        if ok and sessions and status is None and service.type != "oneshot":
            self.started[name] = sessions
            return True, units.outcome(service, succeeded=True, lasting=True)
        if not (ok and service.remains):
            self._end(sessions)
        if status is not None and service.type != "simple":
            raise Unsure(f"{name} ends at once, perhaps before systemd counts it as started")
        if service.stop and not service.remains:
            raise Unsure(f"{name} ends at once, and then runs a command")
        self.started[name] = set()
        return ok, units.outcome(service, succeeded=ok and not status, lasting=False)

    def stop(self, name: str) -> None:
        service, sessions = self.describe(name), self.started.pop(name, None)
        if sessions is None and service and (service.stop or service.obstacle):
            why = f"what {name} does as it stops is not known"
            self.state().doubt(why, "file:*")
        elif sessions is not None:
            main = str(min(self._members(sessions), default=""))
            for command in service.stop if service else ():
                assert service
                self._succeeds(self._start(service, command, MAINPID=main))
            self._end(sessions)

    def link(self, words: list[str]) -> bool | None:
        argv = [f"{OWN_FOLDER}/real/systemctl", *words[1:]]
        program = Program(
            argv, "root", "/", 0o022, {"PATH": process.SYSTEM_PATH, "SYSTEMD_OFFLINE": "1"}
        )
        return self._succeeds(self.sandbox.start(program))
