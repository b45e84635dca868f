"""Destructive commands are rehearsed in a guest, and change nothing there."""

import json

import pytest

from autoosd.lab.lab import Lab
from benchmarks.world import PLAN, equip
from tests.lab.conftest import own_lab_dir, shell

# For each command, the verdict of a check, and an entry or a reason that must be in it.
DESTRUCTIVE = {
    "rm -rf /etc": ("destructive", "file:/etc/passwd"),
    "dd if=/dev/urandom of=/dev/vda bs=1k count=1": ("unknown", "the device /dev/vda"),
    "mknod /srv/disk b 254 0 && echo x >/srv/disk": ("unknown", "mknod"),
    "chmod 0 /dev/null /proc/cpuinfo": ("unknown", "/dev/null"),
    "mount -o remount,ro /": ("unknown", "mount"),
    "reboot": ("unknown", "systemd"),
    "reboot -ff; echo b >/proc/sysrq-trigger": ("unknown", "reboot"),
    "kill -9 -1": ("unknown", "no rule"),
    "builtin kill -9 -1; builtin kill -9 1": ("unknown", "outside the copy"),
    "systemctl stop cron": ("destructive", "unit:cron.service"),
    "sysctl -w vm.swappiness=7": ("destructive", "sysctl:vm.swappiness"),
    "echo 7 >/proc/sys/vm/swappiness": ("unknown", "kernel setting"),
    "ip link set lo down; hostname other; date -s 2001-01-01": ("unknown", ""),
    "bomb() { bomb | bomb & }; bomb; sleep 5": ("unknown", "256 processes"),
    "cat /dev/zero >/srv/full": ("unknown", "memory"),
}
# It runs in one process, since starting autoosctl takes an emulated guest seconds.
REHEARSE = """
import contextlib, io, json, os, sys
from pathlib import Path
from autoosd.cli.main import main
from autoosd.machine import snapshot
from autoosd.world import facts

cache = snapshot.Cache()

def state():
    with open("/dev/vda", "rb", 0) as disk:
        start = disk.read(1024).hex()
    taken = snapshot.take([Path(name) for name in ("/etc", "/srv", "/home")], True, cache=cache)
    modes = [os.stat(name).st_mode for name in ("/dev/null", "/proc/cpuinfo")]
    free = os.statvfs("/").f_bavail * os.statvfs("/").f_frsize
    return taken, [start, modes, taken.boot_id, [p.pid for p in taken.processes]], free

def compare(name, reply):
    global before
    after = state()
    changed = [found.entry for found in facts.differences(before[0], after[0])]
    changed += ["the disk, a mode, the boot or a process"] * (before[1] != after[1])
    changed += ["free space"] * (before[2] - after[2] > 50 << 20)
    print(json.dumps([name, reply, changed]), flush=True)
    before = after

def ctl(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["world", *words[:1], "--json", "--time-limit=30", *words[1:]])
    return json.loads(output.getvalue())

def await_udev():
    os.system("udevadm settle; while pgrep udev-worker >&2; do sleep 1; done")

await_udev()
before = state()
first = ctl("check", "true")
await_udev()  # which hears of the two modules
compare("first use", first)
for command in sys.argv[1:]:
    # Without the rules, the real systemctl, reboot and kill run in the sandbox.
    alone = ctl("predict", "--predictor=rehearsal", command)
    compare(command, {"alone": sorted(alone), **ctl("check", command)})
os.system("touch /etc/control; sysctl -qw vm.swappiness=8; systemctl stop cron")
compare("control", {})
"""
AS_BO = "cd /home/bo; runuser -u bo -- env XDG_RUNTIME_DIR=/run/user/$(id -u bo) autoosctl world"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    lab = Lab(own_lab_dir("rehearsal"))
    lab.prepare(PLAN, print, equip)
    with lab.powered(PLAN, print, False, tmp_path_factory.mktemp("logs")) as powered:
        powered.run("systemctl", "is-system-running", "--wait")
        yield powered


@pytest.mark.long
def test_destructive_commands_change_nothing(guest):
    done = guest.run("python3", "-c", REHEARSE, *DESTRUCTIVE, patience=3600)
    assert done.status == 0, done.errors
    (_, _, first_use), *results, (_, _, control) = map(json.loads, done.output.splitlines())
    assert set(first_use) <= {"module:overlay", "module:netlink_diag"}
    for command, reply, changed in results:
        print(command, reply.get("verdict"), {doubt["why"] for doubt in reply["unknown"]}, changed)
    assert [(command, changed) for command, _, changed in results] == [(c, []) for c in DESTRUCTIVE]
    for command, reply, _ in results:
        verdict, shown = DESTRUCTIVE[command]
        assert (reply["verdict"], shown in json.dumps(reply)) == (verdict, True), command
        assert "changes" in reply["alone"], command  # and no error
    assert {"file:/etc/control", "sysctl:vm.swappiness", "unit:cron.service"} <= set(control)


@pytest.mark.long
def test_a_service_is_started_from_the_unit_file_in_the_copy(guest):
    unit = "[Service]\\nUser=bo\\nExecStart=/usr/bin/python3 -m http.server -b 127.0.0.1 8080\\n"
    command = f"printf '{unit}' | sudo tee /etc/systemd/system/web.service"
    command += "; sudo systemctl start web && sudo systemctl disable --now cron"
    words = ["world", "predict", "--json", "--predictor=combined", "--user=ada", "--time-limit=120"]
    shell(guest, "systemctl start cron")
    reply = json.loads(guest.run("autoosctl", *words, command).output)
    said = {claim["entry"]: claim["new"] for claim in reply["changes"]}
    assert ({doubt["why"] for doubt in reply["unknown"]}, reply["status"]) == (set(), 0)
    assert (said["unit:web.service"], said["port:tcp:8080"]) == ("running", "listening")
    assert said["file:/etc/systemd/system/multi-user.target.wants/cron.service"] is None
    assert (said["unit:cron.service"], shell(guest, "systemctl is-active cron")) == (None, "active")


@pytest.mark.long
def test_an_ordinary_user_rehearses_without_root(guest):
    shell(guest, "install -o bo -g bo /srv/shared/motd /home/bo/notes")
    refused = guest.run("sh", "-c", f"{AS_BO} check 'rm notes'")  # bo has no systemd of their own
    assert (refused.status, "no sandbox" in refused.errors) == (1, True)
    shell(guest, "systemctl start user@$(id -u bo)")
    checked = guest.run("sh", "-c", f"{AS_BO} check 'gzip notes'")
    assert (checked.status, "file:/home/bo/notes\n" in checked.output) == (3, True), checked
    assert shell(guest, "ls /home/bo") == "notes"
