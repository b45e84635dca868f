"""A throwaway copy of this machine: bubblewrap on overlays, under strace, in a scope of systemd's.

The overlays are mounted by mount(8), since bubblewrap can do so only from version 0.11.
"""

import marshal
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import process
from autoosd.world.rehearsal import seccomp, trace
from autoosd.world.rehearsal.limits import Limits, Scope
from autoosd.world.rehearsal.overlays import SCRATCH, SHARED_MEMORY, Overlays
from autoosd.world.rehearsal.trace import OWN_FOLDER, Findings, Trace

INPUT = f"{OWN_FOLDER}/input"
_INSIDE = Path(__file__).with_name("inside")
_PROGRAMS = ("bwrap", "strace", "unshare", "mount")
_SET_UP_SECONDS = 60
# None of these reaches past the sandbox's files, processes and network.
_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETFCAP", "KILL", "SETUID", "SETGID"]
_CAPABILITIES += ["SYS_CHROOT", "NET_BIND_SERVICE"]
# Between its two mounts, this waits for the folders and the fstab.
_MOUNT = f"""
mount -n -t tmpfs -o "size=$1,mode=755,strictatime" autoosd {SCRATCH}
echo mounted
read -r _
mount -n -a -T {SCRATCH}/fstab
shift
exec "$@" 9<{SCRATCH}/seccomp
"""


class NoSandbox(AutoosdError):
    """The sandbox cannot be set up whole, so the command is not run."""

    def __init__(self, cause: str) -> None:
        hint = "see what a rehearsal needs, in /usr/share/doc/autoosd/world.md"
        if os.geteuid():
            hint = f"run this as root, with --user, or {hint}"
        super().__init__(f"nothing was run, since there is no sandbox: {cause}", hint)


@dataclass(frozen=True)
class Program:
    """A program to start in the sandbox."""

    argv: list[str]
    user: str | tuple[int, int, list[int]]  # a name in the copy, or a UID, a GID and groups
    folder: str
    umask: int
    environment: dict[str, str]


class Child:
    """A program that has been started in the sandbox."""

    def __init__(self, status_pipe: int) -> None:
        self._pipe = os.fdopen(status_pipe, "rb", 0)
        self._status: int | None = None

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when the program ends."""
        return self._pipe.fileno()

    def wait(self, seconds: float | None = None) -> int | None:
        """Return its exit status, or minus its signal. None if it has not been seen to end."""
        if not self._pipe.closed and select.select([self], [], [], seconds)[0]:
            with self._pipe, suppress(ValueError):
                self._status = int(self._pipe.read(16))
        return self._status


class Sandbox:
    """A running sandbox. `opened` makes one."""

    root: Path  # leads to the copy's /
    overlays: Overlays

    def __init__(self, limits: Limits, tracer: Trace, resources: ExitStack) -> None:
        self._limits, self._scope, self._resources = limits, Scope(limits), resources
        self._trace, self._trace_lock = tracer, threading.Lock()

    def _open(self, path: Path, flags: int) -> int:
        descriptor = os.open(path, flags, 0o644)
        self._resources.callback(os.close, descriptor)
        return descriptor

    def _bubblewrap(self, stand_ins: Mapping[str, str]) -> process.Argv:
        words: list[str | Path] = ["bwrap", "--die-with-parent", "--new-session", "--as-pid-1"]
        words += [f"--unshare-{name}" for name in ("pid", "net", "ipc", "uts", "cgroup")]
        words += ["--seccomp", "9", "--cap-drop", "ALL", "--bind", SCRATCH / "root", "/"]
        if os.geteuid():
            words += ["--unshare-user", "--uid", str(os.geteuid()), "--gid", str(os.getegid())]
            words += ["--remount-ro", "/"]
        else:
            words += [word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")]
        words += ["--proc", "/proc", "--remount-ro", "/proc", "--ro-bind", "/sys", "/sys"]
        words += ["--dev", "/dev", "--bind", SCRATCH / "shm", SHARED_MEMORY]
        words += ["--ro-bind", SCRATCH / "own", OWN_FOLDER, "--bind", SCRATCH / "input", INPUT]
        for name, program in stand_ins.items():
            words += ["--ro-bind", program, f"{OWN_FOLDER}/real/{name}"]
        for program in set(stand_ins.values()):
            words += ["--ro-bind", SCRATCH / "own/kill", program]
        words += ["--remount-ro", "/dev", "--chdir", "/", "--clearenv"]
        return [*words, os.path.realpath(sys.executable), "-ISB", f"{OWN_FOLDER}/init.py"]

    def _prepare(self, scratch: Path, stand_ins: Mapping[str, str]) -> None:
        own = scratch / "own"
        (own / "real").mkdir(parents=True)
        for name in ("input", *(f"real/{name}" for name in stand_ins)):
            (own / name).touch()
        shutil.copyfile(_INSIDE / "init.py", own / "init.py")
        # Under this name it also stands in for the shell's own kill.
        script = (_INSIDE / "stand_in.py").read_text()
        (own / "kill").write_text(f"#!{os.path.realpath(sys.executable)} -ISB\n{script}")
        self._listener = self._resources.enter_context(
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        )
        self._listener.bind(str(own / "socket"))
        self._listener.listen()
        self._input = self._open(scratch / "input", os.O_RDWR | os.O_CREAT)
        for name in ("own", "own/real", "own/kill", "own/socket", "input", "shm"):
            (scratch / name).chmod(0o777)  # whatever the umask, and whoever the command's user
        seccomp.write(scratch / "seccomp")
        os.mkfifo(scratch / "trace")
        self._trace_pipe = self._open(scratch / "trace", os.O_RDWR | os.O_NONBLOCK)

    def _start(self, places: Sequence[str], stand_ins: Mapping[str, str]) -> None:
        if missing := [name for name in _PROGRAMS if not process.which(name)]:
            raise NoSandbox(f"{' and '.join(missing)} must be installed")
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        argv: process.Argv = [
            *self._scope.command(),
            *("unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])),
            *("sh", "-ec", _MOUNT, "sh", str(self._limits.memory)),
            *("strace", *trace.OPTIONS, "-o", SCRATCH / "trace"),
            *self._bubblewrap(stand_ins),
        ]
        # systemd-run finds a user's manager by these.
        kept = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
        variables = {name: os.environ[name] for name in kept if name in os.environ}
        with theirs:
            self._child = self._resources.enter_context(
                process.started(
                    argv,
                    output=theirs.fileno(),
                    errors=subprocess.PIPE,
                    env={"PATH": process.SYSTEM_PATH, **variables},
                    fed=True,
                )
            )
        self._resources.enter_context(self._control)
        self._await(b"mounted\n")
        if not self._scope.holds(self._child.pid):
            raise NoSandbox("systemd cannot limit memory and processes here, which takes cgroup v2")
        folder = self._open(Path(f"/proc/{self._child.pid}/root{SCRATCH}"), os.O_PATH)
        scratch = Path(f"/proc/self/fd/{folder}")
        self.overlays = Overlays(scratch, places)
        self._prepare(scratch, stand_ins)
        assert self._child.stdin
        os.write(self._child.stdin.fileno(), b"\n")

    def _await(self, word: bytes) -> list[int]:
        """Wait for a word from the sandbox, and return the descriptors that come with it."""
        if not select.select([self._control], [], [], _SET_UP_SECONDS)[0]:
            raise NoSandbox(f"it has not started in {_SET_UP_SECONDS} s")
        message, descriptors, _, _ = socket.recv_fds(self._control, 64, 1)
        if message != word:
            errors = self._child.communicate(timeout=_SET_UP_SECONDS)[1]
            raise NoSandbox(errors.decode(errors="replace"))
        return descriptors

    def _serve(self, stop: int, answer: Callable[[socket.socket], None]) -> None:
        """Read the trace, and have each stand-in's question answered, until `stop` is readable."""
        sources = [stop, self._trace_pipe, self._listener.fileno()]
        while stop not in (ready := select.select(sources, [], [])[0]):
            self.read_trace()
            if self._listener.fileno() in ready:
                threading.Thread(
                    target=answer, args=[self._listener.accept()[0]], daemon=True
                ).start()
            select.select(
                [stop, self._listener.fileno()], [], [], 0.01
            )  # to read many lines at once

    def read_trace(self) -> None:
        """Take in all that strace has written so far."""
        with self._trace_lock, suppress(BlockingIOError):
            self._trace.feed(os.read(self._trace_pipe, 1 << 20))

    @classmethod
    @contextmanager
    def opened(
        cls,
        limits: Limits,
        tracer: Trace,
        places: Sequence[str],
        stand_ins: Mapping[str, str],
        answer: Callable[[socket.socket], None],
    ) -> Iterator["Sandbox"]:
        """Run a sandbox for the block, or raise NoSandbox.

        `stand_ins` gives the real program for each name whose callers are to ask `answer` instead.
        """
        with ExitStack() as resources:
            sandbox = cls(limits, tracer, resources)
            sandbox._start(places, stand_ins)
            stop, stopper = map(resources.enter_context, socket.socketpair())
            server = threading.Thread(target=sandbox._serve, args=[stop.fileno(), answer])
            server.start()
            resources.callback(server.join)
            resources.callback(stopper.close)
            (root,) = sandbox._await(b"ready")
            resources.callback(os.close, root)
            sandbox.root = Path(f"/proc/self/fd/{root}")
            sandbox.findings()  # those of the set-up
            tracer.hidden, tracer.stand_ins = sandbox.overlays.hidden, list(stand_ins)
            yield sandbox

    def start(self, program: Program, streams: Sequence[int] = ()) -> Child:
        """Start a program. Those of its three streams that are not given are /dev/null."""
        reader, writer = os.pipe()
        try:
            with suppress(ConnectionError):  # then the child is never seen to end
                socket.send_fds(
                    self._control, [marshal.dumps(astuple(program))], [writer, *streams]
                )
        finally:
            os.close(writer)
        return Child(reader)

    def signal(self, pid: int, number: int) -> None:
        """Send a signal to a process, by its ID in the sandbox."""
        with suppress(ConnectionError):
            self._control.send(marshal.dumps((pid, int(number))))

    def findings(self) -> Findings:
        """Return what the command has reached for since the last call, and any limit it has hit."""
        self.read_trace()
        with self._trace_lock:
            findings = self._trace.take()
        if os.fstat(self._input).st_atime:
            findings.reached = findings.reached or "it asked for input"
        os.utime(self._input, (0, 0))  # a read sets the access time, even of an empty file
        if limit := self._scope.exceeded():
            findings.reached = f"it reached the limit of {limit}"
        elif not self.is_alive():
            findings.reached = "the sandbox was killed, most likely at its limit of memory"
        return findings

    def is_alive(self) -> bool:
        """Whether the sandbox still runs."""
        return not select.select([self._control], [], [], 0)[0]
