"""Whether the gateways answer. A link can be up, with its addresses and routes, and be dead."""

import os
import select
import socket
import struct
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

from autoosd.machine import system

PREFIX = "gateway:"
_PINGS = "answers pings"
_NEIGHBOUR = "answers ARP or NDP"  # many routers drop pings
_MOST = 16  # a router may have thousands
# The kernel checks a neighbour that it has not heard from only 5 s after it next sends to it.
_PATIENCE_SECONDS = 8
_NUD_REACHABLE = 0x02
_RT_TABLE_MAIN = 254
# For each family: its ICMP, and the types of an echo request and of its reply.
_ICMP = {
    socket.AF_INET: (socket.IPPROTO_ICMP, 8, 0),
    socket.AF_INET6: (socket.IPPROTO_ICMPV6, 128, 129),
}


@dataclass(frozen=True)
class Gateway:
    """The next hop of a route: its address, and the link that leads to it."""

    address: str
    link: str

    @property
    def entry(self) -> str:
        """Its key in a snapshot."""
        return f"{PREFIX}{self.link}:{self.address}"

    @property
    def family(self) -> socket.AddressFamily:
        """The socket family of its address."""
        return socket.AF_INET6 if ":" in self.address else socket.AF_INET


def _gateways(routing: Any) -> list[Gateway]:
    """Return the gateways of the main table, those of default routes first."""
    found = []
    routes = (route for route in routing.get_routes() if route["table"] == _RT_TABLE_MAIN)
    for route in sorted(routes, key=lambda route: route["dst_len"]):
        hops = [(hop, hop["oif"]) for hop in route.get_attr("RTA_MULTIPATH") or ()]
        for hop, index in hops or [(route, route.get_attr("RTA_OIF"))]:
            if address := hop.get_attr("RTA_GATEWAY"):
                with suppress(OSError):  # the link has just gone
                    found.append(Gateway(address, socket.if_indextoname(index)))
    return list(dict.fromkeys(found))


def _reachable_neighbours(routing: Any) -> set[Gateway]:
    names = dict(socket.if_nameindex())
    return {
        Gateway(neighbour.get_attr("NDA_DST"), names.get(neighbour["ifindex"], ""))
        for neighbour in routing.get_neighbours(family=socket.AF_UNSPEC)
        if neighbour["state"] & _NUD_REACHABLE
    }


class _Ping:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        protocol, self._request, self._reply = _ICMP[gateway.family]
        self._identifier = os.urandom(4)  # with the sequence number
        self._socket = socket.socket(gateway.family, socket.SOCK_RAW, protocol)
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self) -> None:
        # The kernel fills in the checksum only for IPv6.
        total = (self._request << 8) + sum(struct.unpack("!HH", self._identifier))
        packet = struct.pack("!BBH", self._request, 0, -total % 0xFFFF) + self._identifier
        with suppress(OSError):  # as from a firewall, which leaves the gateway silent
            link = os.fsencode(self.gateway.link)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, link)
            self._socket.sendto(packet, (self.gateway.address, 0))

    def read_reply(self) -> bool:
        """Read one packet, and return whether it answers this ping."""
        try:
            packet = self._socket.recv(128)
        except OSError:
            return False
        if self.gateway.family == socket.AF_INET:
            packet = packet[(packet[0] & 0xF) * 4 :]  # past the IP header
        return packet[:1] == bytes([self._reply]) and packet[4:8] == self._identifier


def _probe(
    routing: Any, gateways: Collection[Gateway], unpinged: Collection[Gateway]
) -> dict[str, str]:
    """Return how each one answers. Of the `unpinged` ones, an answer to ARP or NDP is enough."""
    answers: dict[str, str] = {}
    with ExitStack() as stack:
        waiting = [stack.enter_context(closing(_Ping(gateway))) for gateway in gateways]
        for _ in range(_PATIENCE_SECONDS):
            for ping in waiting:
                ping.send()
            next_round = time.monotonic() + 1
            while waiting and (left := next_round - time.monotonic()) > 0:
                for ping in select.select(waiting, [], [], left)[0]:
                    if ping.read_reply():
                        answers[ping.gateway.entry] = _PINGS
                        waiting.remove(ping)
            if not waiting:
                break
            reachable = _reachable_neighbours(routing)
            answers |= {p.gateway.entry: _NEIGHBOUR for p in waiting if p.gateway in reachable}
            waiting = [
                p for p in waiting if p.gateway not in reachable or p.gateway not in unpinged
            ]
    return answers


def answering() -> dict[str, str]:
    """Return a snapshot's entries for the gateways that answer."""
    with system.netlink() as routing:
        return _probe(routing, _gateways(routing)[:_MOST], unpinged=())


def silent(entries: Mapping[str, str]) -> list[str]:
    """Name the gateways that answered as `entries` say, are still routed to, and no longer do."""
    if not any(entry.startswith(PREFIX) for entry in entries):
        return []
    with system.netlink() as routing:
        asked = [gateway for gateway in _gateways(routing) if gateway.entry in entries]
        unpinged = [gateway for gateway in asked if entries[gateway.entry] == _NEIGHBOUR]
        answers = _probe(routing, asked, unpinged)
    return [
        f"{gateway.entry} no longer {entries[gateway.entry]}"
        for gateway in asked
        if answers.get(gateway.entry) not in (_PINGS, entries[gateway.entry])
    ]
