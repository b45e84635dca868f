"""A snapshot of the things that a machine should have again after a reboot."""

import socket
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from autoosd.host import files, hardware, systemd
from autoosd.schema import Model

Entries = Iterator[tuple[str, str]]
_SESSION_UNITS = ("autoosd", "user@", "getty@", "serial-getty@")
_ON_DEMAND_FILE_SYSTEMS = ("binfmt_misc", "nsfs", "fuse.")
_ON_DEMAND_MOUNTS = ("/run/", "/media/", "/sys/kernel/debug/", "/var/lib/docker/")
_SHORT_LIVED_LINKS = ("veth",)
_IFA_F_TEMPORARY = 0x01
_MAIN_TABLE = 254
# Only the bits that mean damage. An unsigned module, for one, does not.
_TAINTS = {4: "machine-check", 5: "bad-page", 7: "oops", 9: "warning", 14: "soft-lockup"}


class Snapshot(Model):
    version: int = 1
    entries: dict[str, str]  # such as "unit:ssh.service": "running"
    boot_id: str = ""
    logged: int = 0  # the number that the kernel's next message would get


def take() -> Snapshot:
    return Snapshot(
        entries=dict([*units(), *mounts(), *ports(), *network(), *devices(), *taints()])
    )


def units() -> Entries:
    for unit in systemd.unit_properties("*.service", "Id", "SubState", "WantedBy", "RequiredBy"):
        # A service that nothing wants was started on demand, and need not come back by itself.
        wanted = unit.get("WantedBy") or unit.get("RequiredBy")
        if wanted and unit["SubState"] == "running" and not unit["Id"].startswith(_SESSION_UNITS):
            yield f"unit:{unit['Id']}", "running"
    for name in systemd.failed_units():
        yield f"unit:{name}", "failed"


def devices() -> Entries:
    # Counted for each driver, since buses number their devices in the order of probing.
    for name, count in Counter(f"{b.bus}:{b.driver}" for b in hardware.bindings()).items():
        for ordinal in range(1, count + 1):
            yield f"device:{name}:{ordinal}", "bound"


def taints() -> Entries:
    mask = int(files.read_attribute(Path("/proc/sys/kernel/tainted")) or 0)
    yield from ((f"taint:{name}", "failed") for bit, name in _TAINTS.items() if mask >> bit & 1)


def mounts() -> Entries:
    for mount in psutil.disk_partitions(all=True):
        if not (
            mount.fstype.startswith(_ON_DEMAND_FILE_SYSTEMS)
            or mount.mountpoint.startswith(_ON_DEMAND_MOUNTS)
        ):
            access = "ro" if "ro" in mount.opts.split(",") else "rw"
            yield f"mount:{mount.mountpoint}", f"{mount.fstype} {access}"


def ports() -> Entries:
    # A port from the ephemeral range gets another number at each boot.
    local_range = files.read_attribute(Path("/proc/sys/net/ipv4/ip_local_port_range"))
    first, last = map(int, (local_range or "32768 60999").split())
    for connection in psutil.net_connections("inet"):
        tcp = connection.type == socket.SOCK_STREAM
        listening = connection.status == psutil.CONN_LISTEN if tcp else not connection.raddr
        if listening and connection.laddr and not first <= connection.laddr.port <= last:
            yield f"port:{'tcp' if tcp else 'udp'}:{connection.laddr.port}", "listening"


def network() -> Entries:
    from pyroute2 import IPRoute  # slow to import, and most commands take no snapshot

    with IPRoute() as netlink:
        names = {}
        for link in netlink.get_links():
            kind = (info := link.get_attr("IFLA_LINKINFO")) and info.get_attr("IFLA_INFO_KIND")
            up = link["state"] == "up" and link.get_attr("IFLA_OPERSTATE") in ("UP", "UNKNOWN")
            if up and kind not in _SHORT_LIVED_LINKS:
                names[link["index"]] = name = link.get_attr("IFLA_IFNAME")
                yield f"link:{name}", "up"
        for address in netlink.get_addr():
            private = address["family"] == socket.AF_INET6 and address["flags"] & _IFA_F_TEMPORARY
            text = address.get_attr("IFA_LOCAL") or address.get_attr("IFA_ADDRESS")
            # A link-local address follows the MAC address, which many boards draw at each boot.
            if address["index"] in names and not private and not text.startswith("fe80:"):
                yield f"address:{names[address['index']]}:{text}", f"/{address['prefixlen']}"
        for route in netlink.get_routes():
            if route["table"] == _MAIN_TABLE and (name := names.get(route.get_attr("RTA_OIF"))):
                anywhere = "::" if route["family"] == socket.AF_INET6 else "0.0.0.0"
                target = f"{route.get_attr('RTA_DST') or anywhere}/{route['dst_len']}"
                yield f"route:{name}:{target}", f"via {route.get_attr('RTA_GATEWAY') or 'link'}"
