import socket

import pytest

from autoosd.host import hardware, installation
from autoosd.machine import health, snapshot, system
from autoosd.machine.health import regressions
from autoosd.machine.snapshot import Snapshot
from autoosd.settings import HealthSettings


def test_only_losses_count():
    before = {"unit:a": "running", "unit:old": "failed", "mount:/": "ext4 rw", "port:tcp:22": "on"}
    after = {"unit:a": "failed", "unit:b": "failed", "mount:/": "ext4 ro", "link:new": "up"}
    pair = Snapshot(entries=before), Snapshot(entries=after)
    assert regressions(*pair) == [
        "mount:/ was ext4 rw and is ext4 ro",
        "port:tcp:22 was on and is gone",
        "unit:a was running and is failed",
        "unit:b was absent and is failed",
    ]
    assert regressions(*pair, ignore=["unit:*", "mount:/", "port:tcp:22"]) == []


def test_an_automount_may_be_idle_or_in_use_but_not_gone():
    idle, used = (Snapshot(entries={"mount:/efi": f"{kind} rw"}) for kind in ("autofs", "vfat"))
    assert regressions(idle, used) == regressions(used, idle) == []
    assert regressions(idle, Snapshot()) == ["mount:/efi was autofs rw and is gone"]


@pytest.mark.parametrize(
    ("stock", "candidate", "lost"),
    [
        ("none [integrity] confidentiality", "[none] integrity confidentiality", ["integrity"]),
        ("none [integrity] confidentiality", None, ["integrity"]),
        ("none integrity [confidentiality]", "[integrity] confidentiality", ["confidentiality"]),
        ("none [integrity] confidentiality", "none integrity [confidentiality]", []),
        ("[none] integrity confidentiality", None, []),
    ],
)
def test_a_kernel_must_be_locked_down_as_far_as_stock(monkeypatch, stock, candidate, lost):
    def taken(take, lockdown):
        monkeypatch.setattr(installation, "read_attribute", lambda path: lockdown)
        return take()

    for part in ("units", "running_units", "mounts", "ports", "network", "devices", "taints"):
        monkeypatch.setattr(system, part, lambda lasting=True: ())
    found = regressions(taken(snapshot.lasting, stock), taken(snapshot.for_health_check, candidate))
    assert found == [f"lockdown:{level} was on and is gone" for level in lost]


def test_units_that_need_not_come_back_are_left_out(monkeypatch):
    units = {
        "ssh.service": ("active running", "multi-user.target"),
        "packagekit.service": ("active running", ""),
        "ldconfig.service": ("active exited", "sysinit.target"),
        "user@1000.service": ("active running", "session-1.scope"),
        "data.mount": ("failed failed", ""),
    }

    def systemctl(verb, *rest):
        if verb == "list-units":
            return "".join(f"{name} loaded {state} Its job\n" for name, (state, _) in units.items())
        return "\n".join(
            f"Id={name}\nWantedBy={units[name][1]}\nRequiredBy=\n" for name in rest[2:]
        )

    monkeypatch.setattr(system.systemd, "systemctl", systemctl)
    assert dict(system.units(True)) == {"unit:ssh.service": "running", "unit:data.mount": "failed"}
    assert dict(system.running_units()).items() > dict(system.units(True)).items()


def test_this_machines_ports_mounts_and_network():
    with socket.socket() as ephemeral, socket.socket() as fixed:
        port = next(
            p for p in range(20000, 21000) if f"port:tcp:{p}" not in dict(system.ports(True))
        )
        for listener, number in ((ephemeral, 0), (fixed, port)):
            listener.bind(("127.0.0.1", number))
            listener.listen()
        entries = dict([*system.ports(True), *system.mounts(True), *system.network(True)])
        assert f"port:tcp:{ephemeral.getsockname()[1]}" not in entries
    assert entries[f"port:tcp:{port}"] == "listening"
    assert entries["mount:/proc"].startswith("proc ")
    assert (entries["link:lo"], entries["address:lo:127.0.0.1"]) == ("up", "/8")


def test_devices_are_those_that_exist_outside_the_kernel(tmp_path):
    for device in ("pci/devices/00:01", "platform/devices/alarmtimer", "platform/devices/uart"):
        (tmp_path / "bus" / device).mkdir(parents=True)
        (tmp_path / "bus" / device / "driver").symlink_to(tmp_path)
    (tmp_path / "bus/pci/devices/unbound").mkdir()
    (tmp_path / "bus/platform/devices/uart/of_node").touch()
    assert [binding.device for binding in hardware.bindings(tmp_path)] == ["00:01", "uart"]


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        ("Oops: 0002 [#1] PREEMPT SMP", ["oops"]),
        ("watchdog: BUG: soft lockup - CPU#0 stuck for 23s!", ["lockup"]),
        ("rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:", ["lockup"]),
        ("INFO: task jbd2:12 blocked for more than 120 seconds.", ["hung-task"]),
        ("Out of memory: Killed process 1 (secret-name)", ["out-of-memory"]),
        ("Memory cgroup out of memory: Killed process 7", []),
        ("Kernel command line: softlockup_panic=1 oops=panic", []),
        ("[Firmware Bug]: TSC doesn't count", []),
    ],
)
def test_faults_in_the_kernels_log(line, kinds):
    assert health.kernel_faults(["ok", line]) == [f"kernel:{kind} was logged" for kind in kinds]
    assert health.kernel_faults([line], ignore=["kernel:*"]) == []


def test_the_users_own_checks(tmp_path):
    for name, text in {"fine": "true", "slow": "sleep 60", "unmarked": "true"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o644 if name == "unmarked" else 0o755)
    with socket.create_server(("127.0.0.1", 0)) as up, socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        reach = [f"127.0.0.1:{end.getsockname()[1]}" for end in (up, down)]
        assert list(
            health.failed_probes(HealthSettings(reach=reach, timeout_seconds=1), tmp_path)
        ) == [
            f"{reach[1]} cannot be reached",
            f"{tmp_path}/slow did not finish in 1 s",
            f"{tmp_path}/unmarked is not executable",
        ]
