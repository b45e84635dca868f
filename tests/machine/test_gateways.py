"""Gateways, probed between network namespaces that the test makes for itself."""

import json
import subprocess
import sys

import pytest

from autoosd.machine import health
from autoosd.machine.snapshot import Snapshot

# The router's namespace belongs to a child, so both end with the script.
SCRIPT = """
import json, socket, subprocess, sys, time
from pathlib import Path
from pyroute2 import IPRoute
from autoosd.machine import gateways

ROUTER = '''
import sys
from pyroute2 import IPRoute
print(flush=True)
for line in sys.stdin:
    with IPRoute() as ip:
        exec(line)
    print(flush=True)
'''
router = subprocess.Popen(
    ["unshare", "--net", sys.executable, "-c", ROUTER], stdin=-1, stdout=-1, text=True
)

def on_router(code):
    print(code, file=router.stdin, flush=True)
    assert router.stdout.readline()

router.stdout.readline()
gateways._PATIENCE_SECONDS = 2
with IPRoute() as ip:
    ip.link("add", ifname="own", kind="veth", peer={"ifname": "far", "net_ns_pid": router.pid})
    own = ip.link_lookup(ifname="own")[0]
    on_router("far = ip.link_lookup(ifname='far')[0]; ip.link('set', index=far, state='up')")
    on_router("ip.addr('add', index=far, address='192.0.2.1', prefixlen=24)")
    ip.link("set", index=own, state="up")
    ip.addr("add", index=own, address="192.0.2.2", prefixlen=24)
    ip.route("add", dst="0.0.0.0/0", gateway="192.0.2.1")
    ip.route("add", dst="198.51.100.0/24", multipath=[{"gateway": "192.0.2.9", "oif": own}])
    if socket.has_ipv6 and Path("/proc/net/if_inet6").exists():
        on_router("ip.addr('add', index=far, address='fe80::1', prefixlen=64, flags=2)")
        ip.addr("add", index=own, address="fe80::2", prefixlen=64, flags=2)
        ip.route("add", dst="::/0", gateway="fe80::1", oif=own, family=socket.AF_INET6)
    stock = gateways.answering()
    found = {"stock": stock, "same": gateways.silent(stock)}
    # Without a route back, the router answers ARP and no ping.
    on_router("ip.route('add', dst='192.0.2.2/32', type='blackhole')")
    found["no pings"] = gateways.silent(stock)
    quiet = found["quiet"] = gateways.answering()
    found["still quiet"] = gateways.silent(quiet)
    on_router("ip.link('set', index=far, arp=False)")
    # Nothing is deleted: pyroute2 0.6 deletes with a flag that recent kernels read as NLM_F_BULK.
    ip.neigh("set", dst="192.0.2.1", ifindex=own, state="failed")
    found["dead"] = gateways.silent(quiet)
    ip.route("replace", dst="0.0.0.0/0", gateway="192.0.2.7")
    found["moved"] = [text for text in gateways.silent(quiet) if "192" in text]
print(json.dumps(found))
"""
ENTRY = "gateway:own:192.0.2.1"


def test_a_gateway_must_go_on_answering_in_the_way_that_it_did():
    namespace = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*namespace, "true"], check=False).returncode:
        pytest.skip("this user may not make a network namespace")
    found = json.loads(subprocess.check_output([*namespace, sys.executable, "-c", SCRIPT]))
    assert found["stock"][ENTRY] == "answers pings"
    assert found["stock"].get("gateway:own:fe80::1") in (None, "answers pings")
    assert "gateway:own:192.0.2.9" not in found["stock"]
    assert found["no pings"] == [f"{ENTRY} no longer answers pings"]
    assert found["quiet"][ENTRY] == "answers ARP or NDP"
    assert f"{ENTRY} no longer answers ARP or NDP" in found["dead"]
    assert found["same"] == found["still quiet"] == found["moved"] == []


def test_gateways_are_no_regression_of_a_snapshot_and_can_be_ignored(monkeypatch):
    before = Snapshot(entries={ENTRY: "answers pings"})
    assert health.regressions(before, Snapshot(entries={})) == []
    monkeypatch.setattr("autoosd.machine.gateways.silent", list)
    assert health.silent_gateways(before) == [ENTRY]
    assert health.silent_gateways(before, ["gateway:own:*"]) == []
