"""The predictor that runs a command in a throwaway copy of this machine, and looks at the copy."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from autoosd.errors import InputError
from autoosd.host import configuration, kernel
from autoosd.machine.processes import Process, User
from autoosd.machine.snapshot import Snapshot
from autoosd.world import facts
from autoosd.world.prediction import KINDS, Action, Claim, Doubt, Prediction, applied
from autoosd.world.rehearsal import running, stand_ins
from autoosd.world.rehearsal.changes import Change, Changes
from autoosd.world.rehearsal.limits import Limits
from autoosd.world.rehearsal.overlays import KERNEL_FOLDERS, SHARED_MEMORY, is_under
from autoosd.world.rehearsal.running import Task
from autoosd.world.rehearsal.sandbox import NoSandbox, Program, Sandbox
from autoosd.world.rehearsal.shell import Shell
from autoosd.world.rehearsal.trace import Trace
from autoosd.world.rules import lifetimes
from autoosd.world.rules.state import State

BASIS = "rehearsal"
_SETTLING_SECONDS = 15


class Rehearsal(ExitStack):
    """Predicts by rehearsing. Each prediction goes on in the same copy, until this is closed.

    `with_rules` has the rules stand in for programs that act on the system.
    """

    def __init__(self, environment: Mapping[str, str], limits: Limits, with_rules: bool) -> None:
        super().__init__()
        self._environment, self._limits, self._with_rules = dict(environment), limits, with_rules
        self._shell: Shell | None = None
        self._tasks: list[Task] = []
        self._broken: str | None = None  # why the copy is of no more use

    def open(self, context: Snapshot) -> None:
        """Set the copy up, or raise NoSandbox. The first prediction does so by itself."""
        user = context.user
        if not user or context.boot_id != kernel.boot_id():
            raise InputError(
                "a rehearsal can only be of this machine as it is", "leave --context out"
            )
        if os.geteuid() not in (0, user.uid):
            raise InputError("only root can rehearse as another user", "leave --user out")
        if not user.cwd:
            raise InputError("the working directory is gone", "change to another")
        # The real machine without its files, as the rules change it.
        self._system = context.but(files={}, watched=[])
        self._live = facts.of(self._system)  # that, with the copy's processes and ports
        self._trace = Trace(user.uid == 0, self)
        self._stand_ins = stand_ins.StandIns(
            user,
            State(self._system),
            self._trace,
            stand_ins.programs() if self._with_rules else {},
        )
        places = [user.cwd, os.path.realpath(user.home), "/tmp", "/var/tmp", *context.watched]
        self._sandbox = self._stand_ins.sandbox = self.enter_context(
            Sandbox.opened(
                self._limits, self._trace, places, self._stand_ins.programs, self._stand_ins.answer
            )
        )
        self._changes = Changes(self._sandbox.root, self._sandbox.overlays)
        self._user = user
        if is_under(user.cwd, [*self._trace.hidden, *KERNEL_FOLDERS]) and not is_under(
            user.cwd, [SHARED_MEMORY]
        ):
            raise NoSandbox(f"the file system of {user.cwd} cannot be copied")
        if not self._start_shell().pid:
            raise NoSandbox(f"bash did not start in the copy of {user.cwd}")
        self._sandbox.findings()  # those of the shell's start

    def is_listening(self, port: int) -> bool:
        """Whether something outside the copy holds that port."""
        entries = self._stand_ins.state.entries
        return f"port:tcp:{port}" in entries or f"port:udp:{port}" in entries

    def is_running(self, pid: int) -> bool:
        """Whether there is such a process outside the copy."""
        return any(process.pid == pid for process in self._stand_ins.state.processes)

    def _start_shell(self) -> Shell:
        user = self._user
        program = Program(
            ["bash", "--norc", "-s"],
            (user.uid, user.gid, user.groups),
            user.cwd or "/",
            0o022 if user.umask is None else user.umask,
            self._environment,
        )
        start_up = stand_ins.KILL_FUNCTION if self._with_rules else ""
        deadline = time.monotonic() + self._limits.seconds + _SETTLING_SECONDS
        self._shell = Shell(self._sandbox, program, start_up, deadline)
        self.callback(self._shell.close)
        return self._shell

    def predict(self, context: Snapshot, action: Action) -> tuple[Prediction, Snapshot]:
        """Rehearse a command. Only the first call's context is looked at: later, the copy is."""
        if not self._shell:
            self.open(context)
        if self._broken:
            return Prediction(unknown=_everything(self._broken)), context
        state = self._stand_ins.state = State(self._system)
        status, cut_short = self._run(action.command)
        changes = self._changes.since_last_call()
        if not self._sandbox.is_alive():  # its mounts have gone with it, so the copy looks empty
            changes = []
        findings = self._sandbox.findings()
        reached = findings.reached or cut_short or self._is_waiting()
        if findings.looked_for_users:
            reached = reached or self._busy_user()
        if status and findings.wanted_terminal:
            reached = reached or "it wanted a terminal"
        if status is None or not self._sandbox.is_alive():
            self._broken = f"an earlier command did not end in the copy: {reached}"

        unknown = {e: why for e, why in state.doubts.items() if e not in self._system.unknown}
        unknown |= self._changes.unknown
        self._system = state.following().but(unknown=self._system.unknown)
        live = self._with_copy(self._system)
        claims = [*self._on_system(live, state, unknown)]
        claims += self._on_files(context, changes, findings.read_uncertain, unknown)
        if program := findings.set_id_program:
            why = f"{program} runs as another user or group, which nothing in the sandbox can"
            unknown |= {f"file:{change.path}": why for change in changes if _is_roots_now(change)}
        claims.sort(key=lambda claim: claim.entry)
        watched = [
            c for c in claims if c.entry.startswith("file:") and facts.is_known(context, c.entry)
        ]
        following = applied(context, Prediction.trusted(changes=watched)).but(
            entries=live.entries, processes=live.processes, user=live.user, unknown=context.unknown
        )
        if reached:
            self._trace.uncertain |= {c.path for c in changes if c.new and c.new.type == "file"}
            return Prediction.trusted(tentative=claims, unknown=_everything(reached)), following
        prediction = Prediction.trusted(
            changes=[claim for claim in claims if claim.entry not in unknown],
            tentative=[claim for claim in claims if claim.entry in unknown],
            unknown=[Doubt(entry=entry, why=why) for entry, why in sorted(unknown.items())],
            succeeds=status == 0,
            status=status,
        )
        return prediction, following

    def _run(self, command: str) -> tuple[int | None, str | None]:
        """Run a command until all is quiet. Return its status, and why it is not over, if so."""
        shell = self._shell if self._shell and not self._shell.has_ended else self._start_shell()
        deadline = self._stand_ins.deadline = time.monotonic() + self._limits.seconds
        if (status := shell.run(command, deadline)) is None:
            return None, f"it did not end within the limit of {self._limits.seconds:g} s"
        known = {task.pid for task in self._tasks}
        deadline = min(deadline, time.monotonic() + _SETTLING_SECONDS)
        self._tasks = running.settled(self._sandbox.root, known, deadline, but=shell.pid)
        busy = [task.name for task in self._tasks if task.is_busy and time.monotonic() > deadline]
        return status, f"{busy[0]} was still at work when the time was up" if busy else None

    def _is_waiting(self) -> str | None:
        """Return why more is to come, if a job is only pausing for a moment."""
        pids = {task.pid for task in self._tasks}
        paused = (t for t in self._tasks if t.parent in pids and lifetimes.ends_soon(t.command))
        return "a job goes on after a short sleep" if any(paused) else None

    def _busy_user(self) -> str | None:
        """Return why userdel or usermod may refuse: an account that it changed has a process."""
        real, copied = (
            set(configuration.read(root, root / "etc/passwd").splitlines())
            for root in (Path("/"), self._sandbox.root)
        )
        uids = {str(process.uid) for process in self._stand_ins.state.processes}
        busy = [fields[0] for line in real - copied if uids & {*(fields := line.split(":"))[2:3]}]
        return f"{busy[0]} has processes outside the copy" if busy else None

    def _standing(self) -> User:
        """Return the user, where the copy's shell now stands."""
        assert self._shell
        with suppress(OSError, TypeError):
            folder = self._sandbox.root / f"proc/{self._shell.pid}"
            cwd, status = str((folder / "cwd").readlink()), (folder / "status").read_text()
            umask = int(re.findall(r"Umask:\s*(\d+)", status)[0], 8)
            self._user = self._user.but(
                cwd=None if cwd.endswith(" (deleted)") else cwd, umask=umask
            )
        return self._user.but(last_job=None)

    def _with_copy(self, system: Snapshot) -> Snapshot:
        """Return the real machine with the copy's processes and ports added."""
        assert self._shell
        user, started = self._standing(), self._stand_ins.manager.started
        units = {session: name for name, sessions in started.items() for session in sessions}
        # As with the rules, a process that is not real has a negative ID.
        parents = {1: 1, self._shell.pid: user.pid}
        processes = [
            Process.trusted(
                pid=-task.pid,
                parent=parents.get(task.parent, -task.parent),
                name=task.name,
                uid=0 if task.session in units else user.uid,
                command=task.command,
                unit=units.get(task.session, ""),
            )
            for task in self._tasks
        ]
        ports = dict.fromkeys(running.ports(self._sandbox.root) if processes else (), "listening")
        return system.but(
            entries=system.entries | ports, processes=[*system.processes, *processes], user=user
        )

    def _on_system(self, live: Snapshot, state: State, unknown: dict[str, str]) -> Iterator[Claim]:
        old, new = self._live, facts.of(live)
        self._live = new
        for task in self._tasks:
            if lifetimes.ends_soon(task.command):
                unknown["process:sleep"] = "it is about to end"
        alive = {task.session for task in self._tasks}
        for name, sessions in self._stand_ins.manager.started.items():
            if sessions and sessions.isdisjoint(alive):
                unknown[f"unit:{name}"] = "its processes have ended"
        ephemeral = live.entries.get("sysctl:net.ipv4.ip_local_port_range", "32768 60999").split()
        for entry in old.keys() | new.keys():
            if old.get(entry) == new.get(entry):
                continue
            if entry.startswith("port:") and entry not in old:
                protocol, _, number = entry.rpartition(":")
                if int(ephemeral[0]) <= int(number) <= int(ephemeral[1]):
                    unknown[entry] = unknown[f"{protocol}:*"] = "the kernel may pick another number"
            yield Claim(entry=entry, new=new.get(entry), basis=state.bases.get(entry, BASIS))

    def _on_files(
        self, context: Snapshot, changes: list[Change], vague: bool, unknown: dict[str, str]
    ) -> Iterator[Claim]:
        """Turn changes into claims. If `vague`, what was written may rest on a wrong input."""
        root = self._sandbox.root
        growing = {path for task in self._tasks for path in running.open_files(root, task.pid)}
        for change in changes:
            entry, old, new = f"file:{change.path}", change.old, change.new
            if why := self._changes.why_unreliable(change):
                unknown[entry] = why
            if old and old.inode and new:
                # overlayfs copies one name up, and leaves the others as they were.
                why = f"it is another name of {change.path}"
                names = {p for p, file in context.files.items() if file.inode == old.inode}
                unknown |= {f"file:{name}": why for name in names - {change.path}}
            value = facts.of_file(new) if new else None
            if value and new:
                # Contents often hold the time or a random number, so a hash is given only
                # where nothing else shows the change.
                if not (change.rewritten and old and old.size == new.size):
                    value.pop("hash", None)
                if (
                    vague and new.type == "file" and (change.rewritten or not old)
                ) or change.path in growing:
                    value.pop("size", None)
                    value.pop("hash", None)
                    self._trace.uncertain.add(change.path)
            yield Claim.trusted(
                entry=entry, new=value, basis=BASIS, keeps_contents=change.keeps_contents
            )


def _is_roots_now(change: Change) -> bool:
    """Whether the command has made a file, or its owner, as root does by default."""
    owners = [(file.uid, file.gid) if file else None for file in (change.old, change.new)]
    return owners[1] == (0, 0) != owners[0]


def _everything(why: str) -> list[Doubt]:
    return [Doubt(entry=f"{kind}:*", why=why) for kind in KINDS]
