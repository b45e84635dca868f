"""Reads strace's output, to find where a command has reached for something that a copy lacks."""

import codecs
import os
import posixpath
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from autoosd.errors import one_line
from autoosd.world.rehearsal.overlays import SHARED_MEMORY, is_under

OWN_FOLDER = "/dev/autoosd"
_PRIVILEGED = (
    "reboot,kexec_load,?kexec_file_load,init_module,finit_module,delete_module,sethostname,"
    "setdomainname,settimeofday,clock_settime,clock_adjtime,adjtimex,unshare,setns,fsopen,fsmount,"
    "open_by_handle_at,vhangup,?iopl,?ioperm"
)
_ON_DESCRIPTORS = "fchmod,fchown,fsetxattr,fallocate,ioctl"
_ON_SOCKETS = "socket,bind,connect,sendto,sendmsg"
_ON_PROCESSES = "kill,pidfd_open,setpriority,sched_setaffinity,sched_setscheduler,ioprio_set"
# -Y names each process. With a status filter, each call is on one line.
OPTIONS = (
    *("-f", "--seccomp-bpf", "-qq", "-Y", "-s", "0", "-e", "status=successful,failed"),
    *("-e", f"trace=%file,{_PRIVILEGED},{_ON_DESCRIPTORS},{_ON_SOCKETS},{_ON_PROCESSES}"),
    *("-e", f"verbose={_ON_SOCKETS}", "-e", "signal=SIGSYS"),
)
_CALL = re.compile(r"(\d+)(?:<(.*?)>)? +(\w+)\((.*)\) += (?:-1 (E\w+))?")
_STRING = re.compile(r'"((?:[^"\\]|\\.)+)"')
_LIVE_STATE = re.compile(r"/proc/?$|/dev/?$|/proc/((self/|sys/)?net|sysvipc)(/|$)")
_OTHER_PROCESS = re.compile(r"/proc/(\d+)(/|$)")
# Log messages and the look-up of users leave no trace in a snapshot.
_HARMLESS_SOCKETS = re.compile(r"/dev/log|/run/systemd/(journal|userdb)/.*|.*/(nscd|sss/pipes)/.*")
_SYSTEM_BUS = "/run/dbus/system_bus_socket"
_INHIBITORS = ("apt", "apt-get", "dnf", "dnf5", "rpm")  # they only ask it to delay a shutdown
_MOUNT_VIEWERS = ("df", "findmnt", "mount", "mountpoint", "lsblk")
_COPY_ERRORS = {
    "EROFS": "it wrote to {}, which is read-only in the copy",
    "EBUSY": "{} is a mount point in the copy",
    "ENOSPC": "the copy had no room for {}",
    "EOVERFLOW": "only root's rehearsal can change {}, or its folder",
    "EIO": "overlayfs could not change {}",
    "ENXIO": "it opened {}, a pipe or a socket that has no other end in the copy",
}


class Machine(Protocol):
    """What the real machine has outside the copy."""

    def is_listening(self, port: int) -> bool:
        """Whether something holds that TCP or UDP port."""

    def is_running(self, pid: int) -> bool:
        """Whether there is such a process."""


@dataclass
class Findings:
    """What the trace of one command has shown."""

    reached: str | None = None  # the first thing that the copy could not show
    wanted_terminal: bool = False
    looked_for_users: bool = False  # for the processes of an account that it then changed
    read_uncertain: bool = False  # it has opened a file whose real contents are not known
    set_id_program: str | None = None  # one that root ran, and that kept root's IDs in the copy
    netlink: dict[str, str] = field(default_factory=dict)  # programs' names, by process ID


def _strings(arguments: str) -> list[str]:
    return [
        os.fsdecode(codecs.escape_decode(text)[0]) if "\\" in text else text
        for text in _STRING.findall(arguments)
    ]


def _gains_privilege(program: str) -> bool:
    with suppress(OSError):
        mode = os.stat(program).st_mode  # noqa: PTH116
        return bool(
            mode & (stat.S_ISUID | stat.S_ISGID) or os.getxattr(program, "security.capability")
        )
    return False


def _leaves_roots_ids(program: str) -> bool:
    """Whether a program is set-ID to another user or group than root."""
    with suppress(OSError):
        status = os.stat(program)  # noqa: PTH116
        mode = status.st_mode
        return bool(
            (mode & stat.S_ISUID and status.st_uid) or (mode & stat.S_ISGID and status.st_gid)
        )
    return False


class Trace:
    """Follows the system calls of a sandbox."""

    def __init__(self, is_root: bool, machine: Machine) -> None:
        self._machine = machine
        self._findings, self._rest = Findings(), b""
        self._programs: dict[str, str] = {}  # by process ID; strace may miss a change of name
        self.root_commands = int(is_root)  # the shell, or the commands that sudo is running
        self.hidden: Iterable[str] = ()  # mount points
        self.stand_ins: Iterable[str] = ()  # programs' names
        self.uncertain: set[str] = set()  # paths of files

    def feed(self, data: bytes) -> None:
        """Take more of strace's output."""
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            if why := self._judge(line.decode(errors="replace")):
                self.note(why)

    def note(self, why: str) -> None:
        """Record that the command has reached for something that the copy lacks."""
        self._findings.reached = self._findings.reached or one_line(why, 300)

    def take(self) -> Findings:
        """Return what has been found since the last call."""
        for program in self._findings.netlink.values():
            self.note(f"{program} asked the kernel about the network")
        findings, self._findings = self._findings, Findings()
        return findings

    def _judge(self, line: str) -> str | None:
        if not (call := _CALL.match(line)):
            trapped = re.search(r"--- SIGSYS .*si_syscall=(?:__NR_)?(\w+)", line)
            return f"it called {trapped[1]}, which the sandbox forbids" if trapped else None
        pid, program, name, arguments, error = call.groups("")
        program = self._programs.get(pid, program)
        if name == "execve" and not error and (paths := _strings(arguments)):
            self._programs[pid] = posixpath.basename(paths[0])
        if name in _ON_SOCKETS.split(","):
            return self._on_socket(pid, program, name, arguments, error)
        if name in _ON_PROCESSES.split(",") and (target := re.search(r"-?(\d+)", arguments)):
            missed = error == "ESRCH" and self._machine.is_running(int(target[1]))
            if missed or (name == "kill" and target[1] == "1"):
                return f"{program} reached for a process outside the copy"
        if name == "ioctl" and re.search("FS_IOC_(SETFLAGS|FSSETXATTR)|FIFREEZE|FITRIM", arguments):
            return f"{program} reached for the file system itself"
        if error == "EPERM" and self.root_commands:
            return f"{program} called {name}, which may take a capability that the sandbox lacks"
        if error == "EINVAL" and "chown" in name:
            return "only root's rehearsal can give a file to another user or group"
        paths = _strings(arguments)[: 1 if "xattr" in name else 2]
        if "symlink" in name:
            del paths[:1]  # the link's text
        if error in _COPY_ERRORS and name != "ioctl" and paths != ["/dev/tty"]:
            return self._on_failure(paths[-1] if paths else "a file", name, error)
        reasons = (self._on_path(program, name, path, arguments, error) for path in paths)
        return next(filter(None, reasons), None)

    def _on_failure(self, path: str, name: str, error: str) -> str | None:
        if is_under(path, ["/proc", "/sys"]):
            return f"it reached for the kernel setting {path}"
        if is_under(path, ["/dev"]) and not is_under(path, [SHARED_MEMORY]):
            return f"it reached for the device {path}"
        return _COPY_ERRORS[error].format(path)

    def _on_path(self, program: str, name: str, path: str, flags: str, error: str) -> str | None:
        base, opens = posixpath.basename(path), name.startswith("open")
        if opens and self.uncertain and "O_TRUNC" not in flags:
            # The trace does not tell which folder a relative path starts from.
            ending = posixpath.normpath(f"/{path.lstrip('/')}")
            matches = str.__eq__ if path.startswith("/") else str.endswith
            self._findings.read_uncertain |= any(matches(p, ending) for p in tuple(self.uncertain))
        for point in self.hidden:
            if posixpath.basename(point) in path.split("/") and (
                not path.startswith("/") or is_under(posixpath.normpath(path), [point])
            ):
                return f"the file system on {point} cannot be copied"
        if name == "execve" and not error and base not in self.stand_ins:
            if base in _MOUNT_VIEWERS:
                return f"{base} sees the copy's mounts"
            if not self.root_commands and _gains_privilege(path):
                return f"{path} gains privileges, which nothing in the sandbox can"
            if _leaves_roots_ids(path):
                self._findings.set_id_program = path
        if name == "execve" and error == "EACCES" and base in self.stand_ins:
            return f"the stand-in for {base} could not be run"
        if not path.startswith(("/proc", "/dev")) or is_under(path, [SHARED_MEMORY, OWN_FOLDER]):
            return None
        if path == "/dev/tty":  # bash only tests for one
            self._findings.wanted_terminal |= opens and "O_NONBLOCK" not in flags
        elif (opens or name == "chdir") and _LIVE_STATE.match(path):
            if program in ("userdel", "usermod"):
                self._findings.looked_for_users = True
            elif not (program == "pkill" and program in self.stand_ins):
                return f"{program} looked at {path}, which is not the same in the copy"
        elif error == "ENOENT" and (other := _OTHER_PROCESS.match(path)):
            if other[1] != "1" and self._machine.is_running(int(other[1])):
                return f"{program} reached for a process outside the copy"
        elif error == "ENOENT" and path.startswith("/dev/") and os.path.lexists(path):
            return None if path == "/dev/log" else f"it reached for the device {path}"
        return None

    def _on_socket(self, pid: str, program: str, name: str, call: str, error: str) -> str | None:
        if name == "socket":
            if not error and call.startswith("AF_NETLINK"):
                self._findings.netlink[pid] = program
            return f"{program} reached for the network" if error == "EPERM" else None
        if name == "sendto" and ", 20, 0, {sa_family=AF_NETLINK" in call:
            self._findings.netlink.pop(pid, None)  # glibc's getaddrinfo, which only sorts by it
        elif local := re.search(r'sun_path=(@?)"(.*?)"', call):
            path = re.sub("^/var/run/", "/run/", local[2])
            inhibits = path == _SYSTEM_BUS and program in _INHIBITORS
            missing = error == "ENOENT" and not os.path.lexists(path)
            if error and not (missing or inhibits or _HARMLESS_SOCKETS.fullmatch(path)):
                is_systemd = path == _SYSTEM_BUS or path.startswith("/run/systemd/")
                return f"{program} reached for {'systemd' if is_systemd else f'the socket {path}'}"
        elif port := re.search(r"sin6?_port=htons\((\d+)\)", call):
            if error in ("ENETUNREACH", "EADDRNOTAVAIL", "EHOSTUNREACH") and port[1] != "0":
                return f"{program} reached for the network"
            if self._machine.is_listening(int(port[1])):
                return f"{program} reached for port {port[1]}, which is held outside the copy"
        return None
