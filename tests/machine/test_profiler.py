"""The profile of a workload: from made-up files in /proc, and from a real run."""

import getpass

import pytest

from autoosd.host import process
from autoosd.machine import counters, profiler
from autoosd.machine.profile import RATES, TIMES, WorkloadProfile
from autoosd.settings import Settings
from autoosd.trial import this_machine
from tests.conftest import write_tree

SCRIPT = """
\tffffffff81a0 copy_page
\tffffffff81a1 do_wp_page
\tffffffff81a2 __handle_mm_fault
\tffffffff81a3 tcp_recvmsg

\tffffffff81a0 copy_page
\tffffffff81a1 do_wp_page
\tffffffff81a2 __handle_mm_fault
\tffffffff81a3 tcp_recvmsg

\tffffffff81a0 copy_page
\tffffffff81b1 skb_copy

\tffffffff81c0 f.isra.0
\tffffffffc000 [unknown]

\tffffffffc000 [unknown]
\tffffffff81a1 do_wp_page

\tffffffff81d0 pv_native_safe_halt
\tffffffff81d1 default_idle
"""


def machine(root, n):
    """The counters after `n` seconds, in which one processor works and the other idles."""
    files = {
        "proc/stat": f"cpu 9 9 9 9\ncpu0 {30 * n} 0 {60 * n} 0 0 {4 * n} {6 * n} 0 7 0\n"
        f"cpu1 0 0 0 {100 * n} 0 0 0 0 0 0\nintr {500 * n} 1 2\nctxt {900 * n}\n",
        "proc/vmstat": f"pgfault {70 * n}\nallocstall_normal {n}\nallocstall_movable {n}\n",
        "proc/net/snmp": f"Tcp: MaxConn InSegs RetransSegs\nTcp: -1 {800 * n} {3 * n}\n",
        "proc/net/netstat": f"TcpExt: ListenDrops\nTcpExt: {5 * n}\n",
        "proc/net/softnet_stat": f"0001 {16 * n:08x} {n:08x} 0\n0001 {n:08x} 0000 0\n",
        "proc/schedstat": f"version 15\ncpu0 0 0 0 0 0 0 5 {40_000 * n} {2 * n}\ndomain0 3 1 1\n",
        "proc/interrupts": f" CPU0 CPU1\n 24: {300 * n} {n} PCI-MSI 1-edge virtio0-input.0\n"
        f"TLB: {9 * n} 0 TLB shootdowns\nERR: 0\n",
        "sys/class/net/eth0/device/uevent": "",
        "sys/class/net/eth0/statistics/rx_packets": f"{250 * n}\n",
        "sys/class/net/lo/statistics/rx_packets": f"{999 * n}\n",
    }
    write_tree(root, files)
    return counters.read(root)


def test_two_readings_give_shares_and_rates(tmp_path):
    profile = profiler.between(machine(tmp_path, 3), machine(tmp_path, 13), 10)
    assert profile.time == {"user": 0.15, "kernel": 0.3, "interrupts": 0.05, "idle": 0.5}
    assert (profile.busiest_processor, profile.wakeup_microseconds) == (1, 20)
    assert profile.interrupts == {"virtio0-input.0": 301, "TLB shootdowns": 9}
    rates = {"interrupts": 500, "switches": 900, "faults": 70, "reclaim_stalls": 2, "packets": 250}
    rates |= {"segments": 800, "retransmissions": 3, "listen_drops": 5}
    assert profile.rates == rates | {"backlog_drops": 17, "squeezes": 1}
    assert profile.rates.keys() <= RATES.keys() and profile.time.keys() <= TIMES.keys()
    assert "3 retransmissions" in "\n".join(profile.summary())


def test_a_kernel_without_the_counters_has_an_empty_profile(tmp_path):
    reading = counters.read(tmp_path)
    assert profiler.between(reading, reading, 1).summary() == []


def test_hot_symbols_have_callers_and_leave_out_idle_and_addresses():
    symbols, areas = profiler.hot_symbols(profiler.call_chains(SCRIPT))
    assert [(symbol.name, symbol.share, symbol.callers) for symbol in symbols] == [
        ("copy_page", 0.75, ["do_wp_page", "__handle_mm_fault", "tcp_recvmsg"]),
        ("f.isra.0", 0.25, []),
    ]
    assert areas == {"memory": 0.5, "network": 0.25, "other": 0.25}


def test_a_difference_names_only_what_moved():
    old = WorkloadProfile(seconds=1, rates={"faults": 100, "switches": 1000, "listen_drops": 40})
    new = WorkloadProfile(seconds=1, rates={"faults": 104, "switches": 500})
    assert [line.rpartition(": ")[2] for line in new.against(old)] == ["1000 to 500", "40 to 0"]


@pytest.mark.parametrize("perf", [None, "/bin/false"])
def test_without_a_working_perf_the_profile_has_the_counters(monkeypatch, perf):
    real = process.which
    monkeypatch.setattr(process, "which", lambda name: perf if name == "perf" else real(name))
    profile = profiler.profile(lambda: process.run(["sleep", "0.3"]))
    assert (profile.symbols, sum(profile.time.values())) == ([], pytest.approx(1, abs=0.01))


@pytest.mark.parametrize("command", ["true", "false"])
def test_a_workload_is_profiled_without_its_set_up_and_may_fail(tmp_path, monkeypatch, command):
    marker, seen = tmp_path / "is-set-up", []

    def profile(workload):
        seen.append(marker.exists())
        workload()
        return WorkloadProfile(seconds=1)

    monkeypatch.setattr(profiler, "profile", profile)
    workload = {"setup": f"touch {marker}", "command": command, "user": getpass.getuser()}
    survey = this_machine.board(Settings.load({"workload": workload})).bench.survey(profiled=True)
    assert (seen, bool(survey.profile), bool(survey.hardware)) == ([True], command != "false", True)
