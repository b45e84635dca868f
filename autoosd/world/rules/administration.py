"""sysctl and modprobe. Without the privilege, they change nothing."""

import re

from autoosd.machine.snapshot import why_unknown
from autoosd.world.rules import lifetimes
from autoosd.world.rules.call import UNKNOWN, Call, Result, Rule
from autoosd.world.rules.state import ANYTHING, Content, State

# Values that every kernel takes, for sysctls that move no other value.
_RANGES = {
    "fs.inotify.max_user_watches": (1, 1 << 30),
    "fs.inotify.max_user_instances": (1, 1 << 30),
    "kernel.panic": (0, 1 << 30),
    "kernel.pid_max": (4096, 32768),
    "net.core.netdev_max_backlog": (1, 1 << 30),
    "net.core.somaxconn": (1, 65535),
    "net.ipv4.tcp_fin_timeout": (1, 7200),
    "net.ipv4.tcp_keepalive_time": (1, 32767),
    "net.ipv4.tcp_slow_start_after_idle": (0, 1),
    "net.ipv4.tcp_syncookies": (0, 2),
    "net.ipv4.ip_unprivileged_port_start": (0, 1024),
    "vm.max_map_count": (65530, 1 << 30),
    "vm.overcommit_memory": (0, 2),
    "vm.swappiness": (0, 100),
    "vm.vfs_cache_pressure": (0, 1000),
}
# Two names for one value, in the initial user namespace.
_SAME = {
    f"fs.inotify.max_user_{what}": f"user.max_inotify_{what}" for what in ("watches", "instances")
}


def _set(state: State, name: str, value: str) -> bool | None:
    """Follow the write of one sysctl, and return whether it succeeds."""
    entry = f"sysctl:{name}"
    if state.user.uid and not state.user.capabilities:
        return False
    read_only = any(
        (state.value(f"mount:{top}") or "").endswith(" ro") for top in ("/proc", "/proc/sys")
    )
    may = state.value(entry) and state.can("sys_admin") and not read_only
    if state.value(entry) == value:
        return True if may else None
    low, high = _RANGES.get(name, (1, 0))
    if may and re.fullmatch("0|[1-9][0-9]{0,9}", value) and low <= int(value) <= high:
        state.set(entry, value, f"root may set it, and every kernel takes {low} to {high}")
        if name in _SAME and state.value(other := f"sysctl:{_SAME[name]}"):
            state.set(other, value, f"it is another name of {name}")
        return True
    state.doubt(f"the kernel may refuse {name}={value}, or change others", "sysctl:*")
    return None


def sysctl(call: Call) -> Result:
    """Predict `sysctl`. A write is certain only within a range that every kernel takes."""
    state, (options, words) = call.state, call.options("wnqa", least=0)
    results, printed = [], ""
    for name, equals, value in (word.partition("=") for word in words):
        name = name.replace("/", ".")
        results.append(_set(state, name, value) if equals else None)
        if not equals and not why_unknown(state.doubts, f"sysctl:{name}"):
            value = state.entries.get(f"sysctl:{name}", "")
            results[-1] = value.isalnum() or None  # the context has lost the blanks of others
        if results[-1] and not (equals and "q" in options):
            printed += f"{value}\n" if "n" in options else f"{name} = {value}\n"
    if False in results:
        return Result(False, ANYTHING)
    return (
        Result(True, Content.of(printed.encode()))
        if words and all(results) and "a" not in options
        else UNKNOWN
    )


def modprobe(call: Call) -> Result:
    """Predict `modprobe` and `rmmod`. Only the removal of an unused module is certain."""
    state, (options, names) = call.state, call.options("rq")
    removing = "r" in options or call.words[0] == "rmmod"
    for entry in (f"module:{name.replace('-', '_')}" for name in names):
        loaded = state.value(entry) is not None
        if not state.can("sys_module") or loaded != removing:
            continue
        lifetimes.doubt_udev_workers(state)
        why = "the context does not tell what that module needs and brings"
        # Whether it goes depends on users that no file lists, such as a link of its type.
        state.doubt(
            why, *(f"{k}:*" for k in ("device", "link", "address", "route", "sysctl", "taint"))
        )
        if not removing:
            state.doubt(why, "module:*")
        elif entry not in state.context.needed_by:
            state.set(entry, None, "it has CAP_SYS_MODULE, and nothing uses the module")
            users = state.context.needed_by.items()
            state.doubt(why, *(other for other, used in users if entry in used))
    return UNKNOWN


RULES: dict[str, Rule] = {
    **{rule.__name__: rule for rule in (sysctl, modprobe)},
    "rmmod": modprobe,
}
