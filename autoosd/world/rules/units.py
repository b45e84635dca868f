"""systemctl. What a start does follows from the service's unit file."""

import posixpath
import re
from dataclasses import dataclass
from typing import Protocol

from autoosd.world.rules import sudo
from autoosd.world.rules.call import FAILED, UNKNOWN, Call, Result, Rule
from autoosd.world.rules.state import ANYTHING, EMPTY, Content, State, Unsure
from autoosd.world.services import Command, Service

_ASKING = re.compile("show|cat|is-enabled|is-failed|is-system-running|get-default|list-[a-z-]+")
_IDLE_OPTIONS = ("--no-pager", "--system", "--no-ask-password", "-l", "--full", "--")
_QUIET = ("-q", "--quiet")
_ON_SERVICES = ("start", "stop", "restart", "try-restart", "reset-failed")
# These make and remove links to unit files. With --now, each goes on to that verb.
ON_FILES = {"enable": "start", "disable": "stop", "mask": "stop", "unmask": "", "preset": ""}
_ACTIVE = ("running", "exited")
_UNIT_FOLDERS = ("file:/etc/systemd/", "file:/run/systemd/", "file:/usr/lib/systemd/")


class Manager(Protocol):
    """Carries out what systemd would do with a service's files and processes."""

    def describe(self, name: str) -> Service | None:
        """Return a service, or None if it has no file. Raises Unsure if that is not known."""

    def start(self, name: str, service: Service) -> tuple[bool, str | None]:
        """Run a service, and return whether the start succeeds, and the unit's state after it."""

    def stop(self, name: str) -> None:
        """Do what stopping a service does beyond ending the processes that the state has."""

    def link(self, words: list[str]) -> bool | None:
        """Follow one of the verbs that change files, and return whether it succeeds."""


def outcome(service: Service, succeeded: bool, lasting: bool) -> str | None:
    """Return a unit's state from how its commands have ended, and whether a process is left."""
    if service.restarts and not (succeeded and lasting):
        raise Unsure("systemd would start the service again and again")
    if not succeeded:
        return "failed"
    return "running" if lasting else "exited" if service.remains else None


@dataclass
class _ByRules:
    """The manager that follows a service's commands by the rules, and runs nothing."""

    call: Call

    def describe(self, name: str) -> Service | None:
        state = self.call.state
        touched = (
            entry for entry in (*state.bases, *state.doubts) if entry not in state.context.unknown
        )
        if name not in state.lookups.services or any(e.startswith(_UNIT_FOLDERS) for e in touched):
            raise Unsure(f"the context does not tell what {name} runs")
        state.require_known(f"file:/etc/systemd/system/{name}")
        return state.lookups.services[name]

    def _run(self, service: Service, command: Command) -> bool | None:
        folder, program = posixpath.split(command.words[0])
        if folder not in ("", "/bin", "/usr/bin") or "$" in "".join(command.words):
            raise Unsure(f"there is no rule for {command.words[0]}")
        if service.user != "root" or command.lasts != (program in ("sleep", "python3")):
            raise Unsure(f"there is no rule for {program} in such a service")
        state = self.call.state
        with state.acting_as(sudo.as_root(state.user, []), service.folder, service.umask):
            return self.call.run([program, *command.words[1:]], EMPTY, command.lasts).ok

    def start(self, name: str, service: Service) -> tuple[bool, str | None]:
        state = self.call.state
        others = list(state.processes)
        if service.folder != "/" and service.folder not in state.files:
            raise Unsure(f"{service.folder} may be missing")
        for command in service.start:
            ok = self._run(service, command)
            if command.lasts and len(state.processes) == len(others):
                raise Unsure(f"{name}'s program may end at once")
            if not (command.lasts or command.may_fail or ok):
                if ok is None:
                    raise Unsure(f"one of {name}'s commands may fail")
                return False, outcome(service, succeeded=False, lasting=False)
        born = [p.but(unit=name, parent=1) for p in state.processes[len(others) :]]
        state.processes = [*state.processes[: len(others)], *born]
        return True, outcome(service, succeeded=True, lasting=bool(born))

    def stop(self, name: str) -> None:
        if (service := self.call.state.lookups.services.get(name)) and service.stop:
            self.call.state.doubt(f"{name} runs a command when it stops", "file:*")

    def link(self, words: list[str]) -> bool | None:
        self.call.state.doubt("systemctl changes links there", "file:/etc/systemd/system/*")
        return None


def _stop(state: State, manager: Manager, name: str) -> None:
    if state.value(entry := f"unit:{name}") in (None, "failed"):
        return
    state.require_known("process:*")
    manager.stop(name)
    state.set(entry, None, "root may stop it, and no unit needs it")
    for process in [p for p in state.processes if p.unit == name]:
        state.end(process, f"it belongs to {name}")


def _start(state: State, manager: Manager, name: str) -> bool:
    if state.value(entry := f"unit:{name}") in _ACTIVE:
        return True
    if not (service := manager.describe(name)):
        return False
    waiting = [other for other in service.needs if state.value(f"unit:{other}") not in _ACTIVE]
    if service.obstacle or waiting:
        raise Unsure(f"{name} cannot be followed: {service.obstacle or f'it needs {waiting[0]}'}")
    ok, value = manager.start(name, service)
    state.set(entry, value, "root may start it, and its unit file says what it runs")
    return ok


def _act(state: State, manager: Manager, verb: str, name: str) -> bool | None:
    entry = f"unit:{name}"
    active = state.value(entry) in _ACTIVE
    if name.endswith(".timer") and verb != "reset-failed" and manager.describe(name):
        state.doubt("its timer is started or stopped", f"{entry.removesuffix('.timer')}.service")
        return True
    if not name.endswith(".service") or (entry in state.context.needed_by and verb != "start"):
        raise Unsure(f"other units go with {name}")
    if verb == "reset-failed":
        if state.value(entry) == "failed":
            state.set(entry, None, "root may reset it")
            return True
        return active or None
    if verb == "start":
        return _start(state, manager, name)
    if not active and verb != "restart":
        _stop(state, manager, name)
        try:
            return manager.describe(name) is not None
        except Unsure:
            return None
    if verb != "stop" and active and not manager.describe(name):
        raise Unsure(f"{name} runs, and has no unit file")
    _stop(state, manager, name)
    return verb == "stop" or _start(state, manager, name)


def _activity(state: State, verb: str, names: list[str], quiet: bool) -> Result:
    """Predict `is-active` and `status`."""
    if len(names) != 1 or not names[0].endswith(".service"):
        return UNKNOWN
    try:
        value = state.value(f"unit:{names[0]}")
    except Unsure:
        return UNKNOWN
    word = "active" if value in _ACTIVE else {None: "inactive", "failed": "failed"}.get(value)
    if not word:
        return UNKNOWN
    output = ANYTHING if verb == "status" else EMPTY if quiet else Content.of(f"{word}\n".encode())
    return Result(word == "active", output)


def follow(call: Call, manager: Manager) -> Result:
    """Predict `systemctl`, with that manager."""
    state = call.state
    options = {word for word in call.words[1:] if word.startswith("-")}
    verb, *operands = [word for word in call.words[1:] if word not in options] or ["list-units"]
    names = [name if "." in name else f"{name}.service" for name in operands]
    others = options - {*_IDLE_OPTIONS, *_QUIET}
    if verb in ("is-active", "status") and not others:
        return _activity(state, verb, names, quiet=not options.isdisjoint(_QUIET))
    if verb in ("is-active", "status") or _ASKING.fullmatch(verb):
        return UNKNOWN
    if verb in ON_FILES:
        others = {word for word in others if not re.match("--now$|--preset-mode=", word)}
    known = verb in (*_ON_SERVICES, *ON_FILES) and names
    if (
        others
        or not (known or verb == "daemon-reload")
        or not all(re.fullmatch(r"\w[\w@.-]*", name) for name in names)
    ):
        raise Unsure(f"there is no rule for systemctl {verb} with these operands")
    if state.user.uid:
        if "pkaction" in state.user.lacks:
            return FAILED
        state.doubt_all("polkit decides whether this user may", as_root=True)
        return UNKNOWN
    if verb in ON_FILES:
        linked = manager.link([word for word in call.words if word != "--now"])
        if linked is False or "--now" not in options or not (verb := ON_FILES[verb]):
            return Result(linked)
        if linked is None:
            raise Unsure("whether the unit can be enabled is not known")
    results = [_act(state, manager, verb, name) for name in names]
    return Result(False if False in results else None if None in results else True)


RULES: dict[str, Rule] = {"systemctl": lambda call: follow(call, _ByRules(call))}
