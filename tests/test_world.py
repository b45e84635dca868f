import socket

from autoosd.world import snapshot
from autoosd.world.health import regressions
from autoosd.world.snapshot import Snapshot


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


def test_units_that_need_not_come_back_are_left_out(monkeypatch):
    shown = "\n".join(
        f"Id={name}.service\nSubState={state}\nWantedBy={wanted}\nRequiredBy=\n"
        for name, state, wanted in [
            ("ssh", "running", "multi-user.target"),
            ("packagekit", "running", ""),
            ("ldconfig", "exited", "sysinit.target"),
            ("user@1000", "running", "session-1.scope"),
        ]
    )
    answers = {"show": shown, "list-units": "data.mount loaded failed failed /data\n"}
    monkeypatch.setattr(snapshot.systemd, "systemctl", lambda verb, *rest: answers[verb])
    assert dict(snapshot.units()) == {"unit:ssh.service": "running", "unit:data.mount": "failed"}


def test_this_machines_ports_mounts_and_network():
    with socket.socket() as ephemeral, socket.socket() as fixed:
        port = next(p for p in range(20000, 21000) if f"port:tcp:{p}" not in dict(snapshot.ports()))
        for listener, number in ((ephemeral, 0), (fixed, port)):
            listener.bind(("127.0.0.1", number))
            listener.listen()
        entries = dict([*snapshot.ports(), *snapshot.mounts(), *snapshot.network()])
        assert f"port:tcp:{ephemeral.getsockname()[1]}" not in entries
    assert entries[f"port:tcp:{port}"] == "listening"
    assert entries["mount:/proc"].startswith("proc ")
    assert (entries["link:lo"], entries["address:lo:127.0.0.1"]) == ("up", "/8")
