"""The system's entries in a snapshot. With `lasting`, only those that a reboot brings back."""

import os
import re
import socket
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from autoosd.errors import AutoosdError
from autoosd.host import files, hardware, installation, systemd

Entries = Iterator[tuple[str, str]]
NeededBy = dict[str, list[str]]
_SELF_CHANGING = re.compile(r"ns_last_pid|perf_event_max_sample_rate|binfmt_misc|stat_refresh")
_SESSION_UNITS = ("autoosd", "user@", "getty@", "serial-getty@")
_ON_DEMAND_FILE_SYSTEMS = ("binfmt_misc", "nsfs", "fuse.")
_ON_DEMAND_MOUNTS = ("/run/", "/media/", "/sys/kernel/debug/", "/var/lib/docker/")
_SHORT_LIVED_LINKS = ("veth",)
_IFA_F_TEMPORARY = 0x01
_MAIN_TABLE = 254
# Only the bits that mean damage. An unsigned module, for one, does not.
_TAINTS = {4: "machine-check", 5: "bad-page", 7: "oops", 9: "warning", 14: "soft-lockup"}


def units(lasting: bool, needed_by: NeededBy | None = None) -> Entries:
    """Yield the failed units and the services, and note in `needed_by` what depends on each."""
    if not (lasting or systemd.is_init()):
        raise AutoosdError("systemd is not this machine's init", "")
    states = systemd.unit_states()
    yield from ((f"unit:{name}", state) for name, state in states.items() if state == "failed")
    services = {
        n: s for n, s in states.items() if n.endswith(".service") and s not in ("dead", "failed")
    }
    if lasting:
        services = {
            n: s for n, s in services.items() if s == "running" and not n.startswith(_SESSION_UNITS)
        }
    elif needed_by is None:
        yield from ((f"unit:{name}", state) for name, state in services.items())
        return
    ties = ("RequiredBy", *(() if lasting else ("BoundBy", "ConsistsOf", "TriggeredBy")))
    for unit in systemd.unit_properties(list(services), "Id", "WantedBy", *ties):
        entry, tied = f"unit:{unit['Id']}", " ".join(unit.get(tie, "") for tie in ties).split()
        # A service that nothing wants was started on demand, and need not come back by itself.
        if unit["Id"] in services and (unit.get("WantedBy") or tied or not lasting):
            yield entry, services[unit["Id"]]
            if tied and needed_by is not None:
                needed_by[entry] = [f"unit:{name}" for name in tied]


def running_units() -> Entries:
    """Yield all running and failed units. This spares systemd a question about each."""
    states = systemd.unit_states().items()
    return ((f"unit:{name}", state) for name, state in states if state in ("running", "failed"))


def modules(needed_by: NeededBy) -> Entries:
    """Yield the loaded modules, and note in `needed_by` which modules use each."""
    for line in (files.read_attribute(Path("/proc/modules")) or "").splitlines():
        name, _, count, users, *_ = line.split()
        if count != "0":
            named = [f"module:{user}" for user in users.split(",") if user not in ("", "-")]
            needed_by[f"module:{name}"] = named
        yield f"module:{name}", "loaded"


def settable_sysctls() -> Iterator[tuple[str, str]]:
    """Yield each writable sysctl's entry and path, except per-link and self-changing ones."""
    for folder, subfolders, names in os.walk("/proc/sys"):
        if folder.endswith(("/conf", "/neigh")):
            subfolders[:] = set(subfolders) & {"all", "default"}
        for path in (f"{folder}/{name}" for name in names):
            entry = "sysctl:" + path.removeprefix("/proc/sys/").replace("/", ".")
            with suppress(OSError):
                if os.stat(path).st_mode & 0o600 == 0o600 and not _SELF_CHANGING.search(entry):  # noqa: PTH116
                    yield entry, path


def sysctls(unknown: dict[str, str]) -> Entries:
    """Yield the settable sysctls' values. Secret and unreadable ones go into `unknown`."""
    for entry, path in settable_sysctls():
        try:
            with open(path, "rb", 0) as file:  # noqa: PTH123
                if os.fstat(file.fileno()).st_mode & stat.S_IROTH:
                    yield entry, " ".join(os.fsdecode(file.read(4096)).split())
                else:
                    unknown[entry] = "only root may read it, and some such are keys"
        except OSError as error:
            unknown[entry] = f"{error.strerror}"


def devices(needed_by: NeededBy | None = None) -> Entries:
    """Yield the bound devices, and note in `needed_by` their drivers, links and mounts."""
    # Counted for each driver, since buses number their devices in the order of probing.
    counts, places = Counter[str](), [] if needed_by is None else list(_places())
    for binding in hardware.bindings():
        name = f"{binding.bus}:{binding.driver}"
        counts[name] += 1
        entry = f"device:{name}:{counts[name]}"
        yield entry, "bound"
        if needed_by is not None:
            for driver in {binding.driver, binding.module or binding.driver}:
                needed_by.setdefault(f"driver:{driver.replace('-', '_')}", []).append(entry)
            device = (hardware.SYSFS / "bus" / binding.bus / "devices" / binding.device).resolve()
            below = (user for user, place in places if place.is_relative_to(device))
            needed_by[entry] = list(dict.fromkeys(below))


def _places() -> Iterator[tuple[str, Path]]:
    """Yield each link and mount, with each device that it lies on."""
    for link in hardware.SYSFS.glob("class/net/*"):
        yield f"link:{link.name}", link.resolve()
    for line in (files.read_attribute(Path("/proc/self/mountinfo")) or "").splitlines():
        number, _, place = line.split()[2:5]
        for disk in _disks(hardware.SYSFS / "dev/block" / number):
            yield f"mount:{place}", disk


def _disks(block: Path) -> Iterator[Path]:
    """Yield a block device and those below it, through LVM, RAID and encryption."""
    if block.exists():
        yield block.resolve()
        for lower in block.glob("slaves/*"):
            yield from _disks(lower)


def taints() -> Entries:
    """Yield the kernel's taint flags that mean damage, each as a failed entry."""
    mask = int(files.read_attribute(Path("/proc/sys/kernel/tainted")) or 0)
    yield from ((f"taint:{name}", "failed") for bit, name in _TAINTS.items() if mask >> bit & 1)


def lockdown() -> Entries:
    """Yield each level of lockdown that is in force.

    A kernel that Secure Boot has locked down may start one by kexec that is not.
    """
    yield from ((f"lockdown:{level}", "on") for level in installation.lockdown_levels())


def mounts(lasting: bool) -> Entries:
    """Yield each mount point, with its file system and whether it is writable."""
    for mount in psutil.disk_partitions(all=True):
        if not lasting or not (
            mount.fstype.startswith(_ON_DEMAND_FILE_SYSTEMS)
            or mount.mountpoint.startswith(_ON_DEMAND_MOUNTS)
        ):
            access = "ro" if "ro" in mount.opts.split(",") else "rw"
            yield f"mount:{mount.mountpoint}", f"{mount.fstype} {access}"


def listeners() -> Iterator[tuple[str, int, int | None]]:
    """Yield the entry, port and PID of each listening TCP or unconnected UDP socket."""
    for connection in psutil.net_connections("inet"):
        tcp = connection.type == socket.SOCK_STREAM
        listening = connection.status == psutil.CONN_LISTEN if tcp else not connection.raddr
        if listening and connection.laddr:
            port = connection.laddr.port
            yield f"port:{'tcp' if tcp else 'udp'}:{port}", port, connection.pid


def ports(lasting: bool) -> Entries:
    """Yield the ports that something listens on."""
    # A port from the ephemeral range gets another number at each boot.
    local_range = files.read_attribute(Path("/proc/sys/net/ipv4/ip_local_port_range"))
    first, last = map(int, (local_range or "32768 60999").split())
    for entry, port, _ in listeners():
        if not (lasting and first <= port <= last):
            yield entry, "listening"


def netlink() -> Any:
    """Return a pyroute2 socket for routes, links and neighbours. The caller closes it."""
    from pyroute2 import IPRoute  # slower to import than all the rest of the daemon

    return IPRoute()


def network(lasting: bool, needed_by: NeededBy | None = None) -> Entries:
    """Yield the links, their addresses and the main table's routes."""
    with netlink() as routing:
        names = {}
        for link in routing.get_links():
            kind = (info := link.get_attr("IFLA_LINKINFO")) and info.get_attr("IFLA_INFO_KIND")
            up = link["state"] == "up" and link.get_attr("IFLA_OPERSTATE") in ("UP", "UNKNOWN")
            if not lasting or (up and kind not in _SHORT_LIVED_LINKS):
                names[link["index"]] = name = link.get_attr("IFLA_IFNAME")
                yield f"link:{name}", "up" if up else "down"
                if kind and needed_by is not None:
                    needed_by.setdefault(f"driver:{kind}", []).append(f"link:{name}")
        for address in routing.get_addr():
            private = address["family"] == socket.AF_INET6 and address["flags"] & _IFA_F_TEMPORARY
            text = address.get_attr("IFA_LOCAL") or address.get_attr("IFA_ADDRESS")
            # A link-local address follows the MAC address, which many boards draw at each boot.
            if address["index"] in names and not private and not text.startswith("fe80:"):
                yield f"address:{names[address['index']]}:{text}", f"/{address['prefixlen']}"
        for route in routing.get_routes():
            if route["table"] == _MAIN_TABLE and (name := names.get(route.get_attr("RTA_OIF"))):
                anywhere = "::" if route["family"] == socket.AF_INET6 else "0.0.0.0"
                target = f"{route.get_attr('RTA_DST') or anywhere}/{route['dst_len']}"
                yield f"route:{name}:{target}", f"via {route.get_attr('RTA_GATEWAY') or 'link'}"
