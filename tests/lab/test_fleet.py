"""Three guests, a hub and a builder: a campaign, a rollout, one that fails, and a rollback."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from autoosd.host import files, process
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch
from tests.fleet.conftest import client, hub_process

INSIDE = "10.0.2.102:80"
BOARD = f"""
fleet = {{ url = "http://{INSIDE}", plain_http = true }}
watchdog.timeout_seconds = 60
campaign.correct = false
"""
# A count of instructions does not depend on the layout of the code.
HUB = """
campaign = { trials = 2, trim_trials = 0, sysctl = false }
bench = { screen_boots = 2, boots = 3, layout_percent = 0 }
"""
FLEET = [sys.executable, "-m", "autoosd.cli", "fleet"]
BREAK_IT = "hook health.d '! grep -q lab.bad /proc/cmdline'; setting 'health.timeout_seconds = 30'"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def relay(port, hub_port):
    """A guest's line to the hub, which can be cut."""
    listen = f"TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork"
    with process.started(["socat", listen, f"TCP:127.0.0.1:{hub_port}"], output=subprocess.DEVNULL):
        yield


@pytest.mark.long
def test_a_fleet_of_three(lab, lab_dir):
    state, port, plan = lab_dir / "hub", free_port(), Plan(board="lean")
    files.remove_tree(state)
    files.write_text(lab_dir / "hub.toml", HUB)
    words = [
        "--listen",
        f"127.0.0.1:{port}",
        "--settings",
        lab_dir / "hub.toml",
        "--interval",
        "10",
    ]
    with ExitStack() as running, ExitStack() as first_line:
        hub, url = running.enter_context(hub_process(state, "", *words))
        operator = client(url, (state / "operator-token").read_text().strip())
        tokens = {
            r: operator.post("/tokens", json={"role": r, "name": r}).json()["token"]
            for r in ("join", "builder")
        }

        def equip(tree):
            files.write_text(tree / "etc/autoosd/conf.d/board.toml", BOARD)
            files.write_secret(tree / "etc/credstore/fleet-token", tokens["join"])

        lab.make_root(print)
        files.write_secret(lab_dir / "builder-token", tokens["builder"])
        build = [*FLEET, "build", "--hub", url]
        build += ["--token-file", lab_dir / "builder-token", "--settings", os.devnull]
        build += ["--source", lab.root.source, "--cache-dir", lab.builder_dir]
        running.enter_context(process.started(build, output=None))
        watches, lines = [], [free_port() for _ in range(3)]
        for number, line in enumerate(lines):
            board = lab.variant(f"board-{number}")
            board.prepare(plan, print, equip)
            (running if number else first_line).enter_context(relay(line, port))
            guest = running.enter_context(
                board.powered(plan, print, forwards={INSIDE: ("127.0.0.1", line)})
            )
            watches.append(Watch(guest, board.run_dir(plan.board) / "watch.log"))

        def ctl(*words):
            access = ["--hub", url, "--token-file", state / "operator-token"]
            return process.run([*FLEET, *words, *access, "--settings", os.devnull])

        def watch_until(condition):
            deadline = time.monotonic() + 4 * 3600
            while not condition():
                assert time.monotonic() < deadline, ctl("status")
                for watch in watches:
                    watch.poll()
                time.sleep(5)

        def until(condition):
            watch_until(lambda: condition(operator.get("/fleet").json()))
            for watch in watches:
                watch.poll()
            return operator.get("/fleet").json()

        def roll_out(*words):
            print(ctl("rollout", own["id"], "--soak", "30", "--approve", *words))
            shown = until(lambda f: f["rollouts"][0]["status"] not in ("active", "rolling back"))
            print(ctl("status"), ctl("boards"), sep="\n")
            return shown

        (own,) = until(lambda fleet: sum(c["boards"] for c in fleet["classes"]) == 3)["classes"]
        ctl("cap", "2")
        print(ctl("start", own["id"]))

        # Neither the hub's death nor a cut line may lose a result that is on its way.
        until(lambda fleet: any("boot 1 of" in line for line in watches[0].history))
        first_line.close()
        hub.kill()
        cut = len(watches[0].history)
        watch_until(lambda: any("cannot reach the hub" in s for s in watches[0].history[cut:]))
        running.enter_context(hub_process(state, "", *words))
        time.sleep(60)
        running.enter_context(relay(lines[0], port))

        shown = until(lambda fleet: fleet["campaigns"][0]["status"] != "active")
        trials = shown["campaigns"][0]["trials"]
        print(ctl("status"))
        assert shown["campaigns"][0]["champion"]
        measured = sum(line.endswith(" has ended: done") for w in watches for line in w.history)
        assert measured == sum(trial["boards"] for trial in trials)

        shown = roll_out()
        assert (shown["rollouts"][0]["status"], shown["on_champion"]) == ("finished", 3)
        champion = shown["rollouts"][0]["id"]
        assert shown["classes"][0]["desired"] == champion
        # The baseline, the candidate and the champion made whole: none was built twice.
        assert set(shown["builds"]) == {"started", "done"}
        assert 2 <= shown["builds"]["started"] == shown["builds"]["done"] <= 3
        for watch in watches:
            running_now = watch.run(f"{BREAK_IT}; uname -r; cat /proc/cmdline")
            assert re.match(r"\S+-autoosd\S*\n.* autoosd.champion=", running_now)
            watch.history.clear()
        shown = roll_out("--cmdline", "lab.bad=1")
        assert (shown["rollouts"][0]["status"], shown["on_champion"]) == ("rolled back", 3)
        assert sum(any("jumping into" in line for line in w.history) for w in watches) == 1
        # With `campaign.correct` off, it is the hub that has the canary try again.
        assert "twice" in shown["rollouts"][0]["note"]
        assert shown["classes"][0]["desired"] == champion
        assert "cmdline:lab.bad=1" in ctl("lessons", own["id"])

        print(ctl("rollback", own["id"]))
        until(lambda fleet: not (fleet["on_champion"] or fleet["down"]))
        assert not any("autoosd.champion=" in watch.run("cat /proc/cmdline") for watch in watches)
