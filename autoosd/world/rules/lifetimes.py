"""Which processes last, and which ports they hold. An `&` alone makes nothing last."""

import re

from autoosd.machine.processes import Process
from autoosd.world.rules.call import UNKNOWN, Call, Result, Rule
from autoosd.world.rules.state import ANYTHING, State, Unsure

# A machine has settled no sooner than the first of these after a command, and within the second.
SETTLES_AFTER, _SETTLES_WITHIN = 0.2, 20.0
_SERVER = ["-m", "http.server"]
_UDEV_WORKER = "(udev-worker)"
_SIGNALS = {"9": "KILL", "15": "TERM", "KILL": "KILL", "TERM": "TERM", "0": "0"}


def _sleep_seconds(words: list[str]) -> float | None:
    given = re.fullmatch(r"sleep (?:([0-9]{1,9}(?:\.[0-9]+)?)([smhd]?)|infinity)", " ".join(words))
    if not given:
        return None
    return float(given[1] or "inf") * {"m": 60, "h": 3600, "d": 86400}.get(given[2], 1)


def ends_soon(words: list[str]) -> bool:
    """Whether a command is a `sleep` that ends before the machine must have settled."""
    seconds = _sleep_seconds(words)
    return seconds is not None and seconds < _SETTLES_WITHIN


def _is_server(words: list[str]) -> bool:
    return words[1:3] == _SERVER


def pass_time(state: State, seconds: float) -> None:
    """Age every process, and end each `sleep` whose time is up."""
    state.processes = [p.but(seconds=p.seconds + seconds) for p in state.processes]
    for process in list(state.processes):
        total = _sleep_seconds(process.command)
        if total is not None and total <= process.seconds:
            _end(state, process, f"its {total:g} s have passed")


def settle(state: State) -> None:
    """Let the machine settle after a command, and doubt the processes that are about to end."""
    state.doing = "in time"
    pass_time(state, SETTLES_AFTER)
    for process in state.processes:
        total = _sleep_seconds(process.command)
        if total is not None and total < process.seconds + _SETTLES_WITHIN:
            _doubt(state, process, "it is about to end")
        if process.name == _UDEV_WORKER:
            state.doubt("udev ends its idle workers", f"process:{_UDEV_WORKER}")


def doubt_udev_workers(state: State) -> None:
    """Doubt the number of udev's workers, since a device has come or gone."""
    if any(process.name == "systemd-udevd" for process in state.processes):
        # Before systemd 252, a worker has its parent's name.
        names = (f"process:{_UDEV_WORKER}", "process:systemd-udevd")
        state.doubt("udev starts workers for a device that comes or goes", *names)


def distrust_open_files(state: State) -> None:
    """Forget the content of each file that a process holds open, and so may write to."""
    for process in (p for p in state.processes if p.name != "sleep"):
        for path in process.files:
            if path in state.files and state.files[path].type == "file":
                state.alter(path, f"{process.name} has it open", content=ANYTHING)


def _doubt(state: State, process: Process, why: str) -> None:
    state.doubt(why, f"process:{process.name}", *process.ports)
    parent = next((p for p in state.processes if p.pid == process.parent), None)
    if process.unit or (parent and parent.pid not in (1, state.user.pid)):
        state.doubt(f"{why}, and what waits for it may go on", "process:*", "port:*", "unit:*")


def _end(state: State, process: Process, why: str) -> None:
    family = any(process.pid == other.parent for other in state.processes)
    if family or process.unit or process.parent not in (1, state.user.pid):
        state.doubt(
            f"{process.name} has a parent, children or a unit", "process:*", "port:*", "unit:*"
        )
    state.end(process, why)


def _start(call: Call, ports: list[str], why: str) -> None:
    state = call.state
    pid = min([0, *(process.pid for process in state.processes)]) - 1  # it cannot be known
    born = Process(
        pid=pid,
        parent=state.user.pid,
        name=call.words[0],
        uid=state.user.uid,
        command=call.words,
        ports=ports,
    )
    state.start(born, why)
    state.variables["!"] = str(pid)


def sleep(call: Call) -> Result:
    """Predict `sleep`, which starts a process in the background, and otherwise passes time."""
    if (seconds := _sleep_seconds(call.words)) is None:
        raise Unsure("there is no rule for that time")
    if call.background:
        _start(call, [], f"it sleeps for {seconds:g} s in the background")
    else:
        pass_time(call.state, seconds)
    return Result(True)


def python3(call: Call) -> Result:
    """Predict `python3 -m http.server` in the background. Anything else is unsure."""
    state = call.state
    usual = re.fullmatch(
        r"(?:([0-9]{1,5}) ?)?(?:--bind 127\.0\.0\.1 ?)?(?:--directory \S+)?",
        " ".join(call.words[3:]),
    )
    if not (
        _is_server(call.words) and usual and call.background and 0 < int(usual[1] or 8000) < 65536
    ):
        raise Unsure("there is no rule for this program")
    port = int(usual[1] or 8000)
    lowest = int(state.value("sysctl:net.ipv4.ip_unprivileged_port_start") or 1024)
    if state.value(entry := f"port:tcp:{port}"):
        if not any(_is_server(p.command) and entry in p.ports for p in state.processes):
            raise Unsure(f"port {port} may be taken on another address only")
    elif port >= lowest or state.can("net_bind_service"):
        _start(
            call,
            [entry],
            f"port {port} is free, user {state.user.uid} may bind it, and a server stays",
        )
    return UNKNOWN


def curl(call: Call) -> Result:
    """Predict `curl` to a closed local port or to http.server. Other servers may do anything."""
    urls = call.options("sSfI")[1]
    for url in urls:
        local = re.fullmatch(r"(?:http://)?(?:localhost|127\.0\.0\.1):([0-9]+)(/\S*)?", url)
        entry = f"port:tcp:{local[1]}" if local else ""
        served = any(_is_server(p.command) and entry in p.ports for p in call.state.processes)
        if not (local and (served or not call.state.value(entry))):
            raise Unsure(f"there is no rule for the server at {url}")
    return UNKNOWN


def _signal(call: Call) -> tuple[str, list[str]]:
    first, *rest = call.words[1:] or [""]
    named = _SIGNALS.get(first[1:].removeprefix("SIG")) if first.startswith("-") else None
    return (named, rest) if named else ("TERM", call.words[1:])


def _send(state: State, process: Process, signal: str) -> bool:
    state.require_known(f"process:{process.name}")
    if not (process.uid == state.user.uid or state.can("kill")):
        return False
    if process.pid in (1, state.user.pid) and signal != "0":
        raise Unsure("it signals the shell itself, or init")
    if signal == "KILL" or (
        signal == "TERM" and (process.name == "sleep" or _is_server(process.command))
    ):
        _end(state, process, f"user {state.user.uid} may signal it, and it does not catch {signal}")
    elif signal != "0":
        raise Unsure(f"{process.name} may catch the signal")
    return True


def kill(call: Call) -> Result:
    """Predict `kill` of processes by their IDs, with TERM, KILL or 0."""
    state, (signal, targets) = call.state, _signal(call)
    known = {str(process.pid): process for process in state.processes}
    # A process that a rule has started has a negative ID, which only $! can name.
    if not targets or not all(
        re.fullmatch("[1-9][0-9]*", t) or t == state.variables.get("!") for t in targets
    ):
        raise Unsure("there is no rule for jobs, groups or that signal")
    state.require_known("process:*")
    if any(p.pid < 0 for p in state.processes) and not all(target in known for target in targets):
        raise Unsure("that may be the ID of a process that has just started")
    sent = [t in known and _send(state, known[t], signal) for t in dict.fromkeys(targets)]
    return Result(all(sent) if len(sent) == 1 else None)


def pkill(call: Call) -> Result:
    """Predict `pkill` with a plain pattern, and perhaps `-x` or `-f`."""
    state, (signal, rest) = call.state, _signal(call)
    *flags, pattern = rest or [""]
    if flags not in ([], ["-x"], ["-f"]) or not re.fullmatch(r"\w[\w .]*", pattern, re.ASCII):
        raise Unsure("there is no rule for that pattern or option")
    for entry in state.doubts:
        if entry.startswith("process:"):
            state.require_known(entry)
    match = re.fullmatch if flags == ["-x"] else re.search
    named = [
        p
        for p in state.processes
        if match(pattern, " ".join(p.command) if flags == ["-f"] else p.name)
    ]
    sent = [_send(state, process, signal) for process in named]
    return Result(any(sent))


def wait(call: Call) -> Result:
    """Predict `wait`, after which any of the shell's children may have ended."""
    for process in call.state.processes:
        if process.parent == call.state.user.pid:
            _doubt(call.state, process, "the shell waits for its end")
    return Result(None)


RULES: dict[str, Rule] = {rule.__name__: rule for rule in (sleep, python3, curl, kill, pkill, wait)}
