"""The sandbox's process 1. It starts and signals programs for `sandbox.py`, and reaps them.

Its standard output is a socket, on which the requests come. When that closes, it exits, and the
kernel kills all else in the sandbox.
"""

import marshal
import os
import pwd
import resource
import signal
import socket
import sys

_NOT_STARTED = 127
_status_pipes: dict[int, int] = {}  # by process ID


def _become(user: str | tuple[int, int, list[int]], environment: dict[str, str]) -> None:
    if isinstance(user, str):  # the command may have added this user to the copy
        entry = pwd.getpwuid(int(user)) if user.isdigit() else pwd.getpwnam(user)
        name = entry.pw_name
        for variable, value in (("HOME", entry.pw_dir), ("USER", name), ("LOGNAME", name)):
            environment.setdefault(variable, value)
        user = entry.pw_uid, entry.pw_gid, os.getgrouplist(name, entry.pw_gid)
    if os.geteuid() == 0:
        os.setgroups(user[2])
    os.setgid(user[1])
    os.setuid(user[0])


def _start(request: bytes, status_pipe: int, streams: list[int]) -> None:
    argv, user, folder, umask, environment = marshal.loads(request)
    if pid := os.fork():
        _status_pipes[pid] = status_pipe
        for stream in streams:
            os.close(stream)
        return
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for number, stream in enumerate([*streams, null, null, null][:3]):
            os.dup2(stream, number)
        os.closerange(3, 1024)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.umask(umask)
        os.chdir(folder)
        _become(user, environment)
        os.execvpe(argv[0], argv, environment)
    finally:
        os._exit(_NOT_STARTED)


def _reap(*_: object) -> None:
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not pid:
            return
        if pipe := _status_pipes.pop(pid, None):
            try:
                os.write(pipe, b"%d\n" % os.waitstatus_to_exitcode(status))
            except BrokenPipeError:
                continue
            finally:
                os.close(pipe)


def main() -> None:
    """Check the sandbox, hand its root folder over, and serve requests."""
    # Root owns the files in these, and would need no capability to change the real machine.
    for path in ("/proc", "/proc/sys", "/sys", *(["/dev/null"] if os.geteuid() == 0 else [])):
        if not os.statvfs(path).f_flag & os.ST_RDONLY:
            sys.exit(f"{path} is not read-only")
    # At a limit of 1, the kernel does not pipe a core dump to a program on the real machine.
    least = min(1, abs(resource.getrlimit(resource.RLIMIT_CORE)[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (least, least))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets no signal without a handler
    signal.signal(signal.SIGCHLD, _reap)
    control = socket.socket(fileno=1)
    socket.send_fds(control, [b"ready"], [os.open("/", os.O_PATH)])
    while True:
        request, descriptors, _, _ = socket.recv_fds(control, 1 << 20, 4)
        if not request:
            return
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        try:
            if descriptors:
                _start(request, descriptors[0], descriptors[1:])
            else:
                os.kill(*marshal.loads(request))
        except OSError:  # the limit on processes is reached, or that process has ended
            for descriptor in descriptors:
                os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


if __name__ == "__main__":
    main()
