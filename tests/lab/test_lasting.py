"""A result is used at once, exported, and carried over a real kernel update. Nothing is tuned by
a build, and the second kernel is the lean one linked again.

The workload captures a burst of packets, and opens the capture socket anew many times. A larger
socket buffer and expedited RCU each make that several times faster.
"""

import shutil

import pytest

from autoosd.host import files
from autoosd.lab.disk import install_packages
from autoosd.lab.plan import Plan
from tests.lab.updates import Board, lean_package, release_of, without_initramfs

pytestmark = pytest.mark.long
CAPTURE = """
import socket, time
def capture():
    opened = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 20)
    opened.bind(("lo", 0x0800))
    return opened
udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 0))
began, seen = time.monotonic(), 0
with capture() as packets:
    for _ in range(1500):
        udp.sendto(bytes(1000), udp.getsockname())
    try:
        while packets.recv(64):
            seen += 1
    except BlockingIOError:
        pass
for _ in range(80):
    capture().close()
print("captured", round(seen / (time.monotonic() - began)))
"""
PLAN = Plan(
    board="lean",
    set=[
        *("campaign.kconfig = false", "bench.screen = false", 'updates.reboots = "allowed"'),
        *("bench.quiet_percent = 100", "health.timeout_seconds = 60"),
        *('workload.command = "python3 -IS /root/capture.py"', 'workload.user = "root"'),
        *("workload.pattern = 'captured (\\d+)'", 'workload.better = "higher"'),
    ],
)
VALUE, PARAMETER = "sysctl:net.core.rmem_max=16777216", "cmdline:rcupdate.rcu_expedited=1"
READ = "cat /proc/sys/net/core/rmem_max"
OTHER_PROFILE = "[sysctl]\nnet.core.rmem_max=300000\n"


def prepare(lab, update):
    def equip(tree):
        install_packages(tree, "apt-get -qq install --no-install-recommends tuned")
        (tree / "etc/systemd/system/multi-user.target.wants/tuned.service").unlink()
        files.write_text(tree / "etc/tuned/other/tuned.conf", OTHER_PROFILE)
        files.write_text(tree / "root/capture.py", CAPTURE)
        shutil.copy(update, tree / "root")
        without_initramfs(tree)

    lab.prepare(PLAN, print, equip)


def prove(board, options):
    print(board.run(f"autoosctl try {options}"))
    print(board.until(r"campaign \d+ (finished|failed)"))
    board.run("while systemctl is-active --quiet autoosd; do sleep 1; done")


def use_it_now(board):
    stock_value = board.run(f"systemctl is-system-running --wait >/dev/null; {READ}")
    prove(board, f"--set {VALUE}")
    print(board.run("autoosctl promote --now"))
    print(board.run("autoosctl verify; systemctl is-active autoosd-champion"))
    assert board.run(READ) == "16777216" != stock_value

    board.run("echo other >/etc/tuned/active_profile; echo manual >/etc/tuned/profile_mode")
    board.run("systemctl start tuned; until tuned-adm verify; do sleep 1; done")
    (change,) = board.ask("verify")["changes"]
    assert (change["state"], change["found"]) == ("overridden", "300000")
    assert change["by"] == "tuned's profile other"
    shown = board.run(
        "autoosctl verify || autoosctl status; autoosctl metrics | grep ^autoosd_chan"
    )
    print(shown)
    assert ("Overridden:" in shown, "autoosd_changes_overridden 1.0" in shown) == (True, True)

    board.run("tuned-adm off; autoosctl export --out /root/export; autoosctl rollback")
    assert board.run(READ) == stock_value
    board.run("cp -r /root/export/tuned/autoosd /etc/tuned; tuned-adm profile autoosd")
    print(board.run("cat /etc/tuned/autoosd/tuned.conf; tuned-adm verify"))
    assert board.run(READ) == "16777216"
    board.run("echo 300000 >/proc/sys/net/core/rmem_max; if tuned-adm verify; then false; fi")
    assert board.run(f"tuned-adm off >/dev/null; systemctl stop tuned; {READ}") == stock_value


def promote_a_booted_champion(board):
    prove(board, f"--tuning /root/export/autoosd-tuning.json --set {PARAMETER}")
    board.run("systemd-run --quiet autoosctl promote --now")
    board.until("rebooting, to enter trial 2")
    board.until("the champion is running")
    print(board.run("autoosctl verify"))


def follow_an_update(board, update):
    before = board.boots()
    board.update(update)
    board.until("carrying trial 2 over")
    board.cut_power()
    print(board.until("being carried over.*trial 3 is promoted"))
    board.until("the champion is running")
    print(board.until("trial 2 is carried over"))
    board.until("rebooting, to enter trial 4")
    board.until("the champion is running")
    print(board.run("autoosctl verify; autoosctl history; autoosctl status"))
    print(f"{before} boots before the update, and {board.boots() - before} after it")
    assert board.run("uname -r") == release_of(update)
    assert "rcupdate.rcu_expedited=1" in board.run("cat /proc/cmdline").split()
    assert board.run(READ) == "16777216"


def return_to_the_one_before(board):
    board.run("systemd-run --quiet autoosctl rollback --previous")
    board.until("entering the champion of trial 3")
    board.until("the champion is running")
    assert "autoosd" not in board.run("cat /proc/cmdline")
    assert board.run(READ) == "16777216"
    states = [champion["state"] for champion in board.ask("history")["champions"]]
    assert states == ["rolled back", "dropped", "running", "rolled back"]


def test_a_tuning_is_used_at_once_exported_and_carried_over_an_update(lab, lab_dir):
    lab.make_root(print)
    prepare(lab, update := lean_package(lab, lab_dir / "update"))
    with Board(lab, PLAN) as board:
        board.power_on()
        use_it_now(board)
        promote_a_booted_champion(board)
        follow_an_update(board, update)
        return_to_the_one_before(board)
