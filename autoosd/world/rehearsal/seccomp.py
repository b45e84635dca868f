"""The seccomp filter for what neither namespaces nor the lack of capabilities would stop."""

import ctypes
import errno
import os
import socket
from pathlib import Path

_ALLOW, _TRAP, _ERRNO = 0x7FFF0000, 0x00030000, 0x00050000
_EQUAL, _GREATER, _MASKED_EQUAL = 4, 6, 7
_CLONE_NEWUSER, _CLONE_UNTRACED = 0x10000000, 0x00800000
_NETLINK_AUDIT = 9
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_NETLINK = (0, _EQUAL, socket.AF_NETLINK, 0)
# Each has an action, a system call, and comparisons of its arguments. A trap shows in the trace.
_RULES: list[tuple[int, str, list[tuple[int, int, int, int]]]] = [
    *((_TRAP, name, []) for name in ("add_key", "keyctl", "request_key", "syslog")),
    *((_TRAP, name, []) for name in ("bpf", "perf_event_open", "userfaultfd")),
    (_TRAP, "unshare", [(0, _MASKED_EQUAL, _CLONE_NEWUSER, _CLONE_NEWUSER)]),
    *((_TRAP, "clone", [(0, _MASKED_EQUAL, f, f)]) for f in (_CLONE_NEWUSER, _CLONE_UNTRACED)),
    # A filter cannot see the arguments of these, and programs do without them.
    *((_ERRNO | errno.ENOSYS, name, []) for name in ("clone3", "io_uring_setup")),
    # Another family may lead out of the network namespace, as vsock does, or load a module.
    (_TRAP, "socket", [(0, _GREATER, socket.AF_NETLINK, 0)]),
    *((_TRAP, "socket", [(0, _EQUAL, n, 0)]) for n in range(max(_FAMILIES)) if n not in _FAMILIES),
    *(
        (_TRAP, "socket", [_NETLINK, (2, _EQUAL, n, 0)])
        for n in range(1, 32)
        if n != _NETLINK_AUDIT
    ),
    # PAM and useradd then take it that the kernel has no auditing.
    (_ERRNO | errno.EPROTONOSUPPORT, "socket", [_NETLINK, (2, _EQUAL, _NETLINK_AUDIT, 0)]),
]


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"libseccomp: {os.strerror(-result)}")


def write(path: Path) -> None:
    """Compile the filter for this architecture, with the libseccomp that systemd depends on."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    try:
        for action, name, comparisons in _RULES:
            number = library.seccomp_syscall_resolve_name(name.encode())
            array = (_Comparison * len(comparisons))(*(_Comparison(*c) for c in comparisons))
            _check(library.seccomp_rule_add_array(context, action, number, len(array), array))
        with path.open("wb") as file:
            _check(library.seccomp_export_bpf(context, file.fileno()))
    finally:
        library.seccomp_release(context)
