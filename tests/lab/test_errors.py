"""What goes wrong in practice, in a real guest: one clear line, and a machine on stock."""

import json
import os
import shlex
import shutil
import time

import pytest

from autoosd.host.journal import Event
from autoosd.lab.plan import Plan
from tests.lab.conftest import follower, shell

# A whole settings file, and what the daemon says to it.
MISTAKES = {
    "campaign.trails = 3": "unknown name campaign.trails (did you mean trials?); `man autoosd",
    'build.source = "/nowhere"': "the kernel source /nowhere does not exist; name a kernel source",
    'stock.config = "/etc/passwd"': "/etc/passwd is not a kernel config: it sets no CONFIG_",
}
NO_MODEL = 'llm = {base_url = "http://127.0.0.1:9/v1", model = "m"}\ncampaign.kconfig = false'
LOAD_AND_UNLOAD = """
kexec --load --kexec-syscall-auto /boot/vmlinuz-*
cat /sys/kernel/kexec_loaded
python3 -c 'from autoosd.kexec.reboot import unload; unload()'
cat /sys/kernel/kexec_loaded
"""
FILL_THE_DISK = """
fallocate -l $(($(stat -f -c '%f * %S' /) - 30000000)) /ballast
cat /dev/zero >>/ballast || true
"""


@pytest.fixture
def broken_compiler(tmp_path, monkeypatch):
    """Call it, and the builder's gcc fails on each of the kernel's files."""
    wrapper = tmp_path / "gcc"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *KBUILD_MODNAME*) echo "error: out of order" >&2; exit 1;; esac\n'
        f'exec {shutil.which("gcc")} "$@"\n'
    )
    wrapper.chmod(0o755)
    return lambda: monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def wait_for(guest, event, text):
    deadline = time.monotonic() + 2400
    while time.monotonic() < deadline:
        for entry in guest.journal():
            print(entry["MESSAGE"])
            assert "Traceback" not in entry["MESSAGE"]
            if entry.get("MESSAGE_ID") == event.value and text in entry["MESSAGE"]:
                return
        time.sleep(0.2)
    raise AssertionError(f"the daemon never said {text!r}")


def wait_until_home(guest):
    deadline = time.monotonic() + 900
    while "autoosd.nonce" in guest.run("cat", "/proc/cmdline").output:
        assert time.monotonic() < deadline
        time.sleep(3)
    assert "-lean-" in shell(guest, "uname -r")


@pytest.mark.long
def test_each_error_is_explained_and_loses_nothing(lab, broken_compiler):
    """Run it after the short campaign, which leaves the baseline built."""
    # The quickest way to a trial that builds.
    shortcuts = ["campaign.sysctl = false", "campaign.correct = false"]
    plan = Plan(board="lean", trials=2, hang=1, set=shortcuts)
    lab.prepare(plan, print)
    broken_compiler()
    with lab.powered(plan, print) as guest:
        assert shell(guest, LOAD_AND_UNLOAD).split() == ["1", "0"]
        settings = "/etc/autoosd/conf.d/board.toml"
        shell(guest, f"mv {settings} /root")
        for text, message in MISTAKES.items():
            shell(guest, f"echo {shlex.quote(text)} >{settings}; systemctl start autoosd || true")
            wait_for(guest, Event.ERROR, message)
        shell(guest, f"echo {shlex.quote(NO_MODEL)} >{settings}; systemctl start autoosd")
        wait_for(guest, Event.WAITING, "cannot reach the model at http://127.0.0.1:9/v1")
        assert "active: waiting: cannot reach" in shell(guest, "autoosctl status")

        # The objective makes a candidate that no earlier run has built.
        shell(guest, f"cat /root/board.toml >{settings}; autoosctl stop")
        shell(guest, f"sed -i '/^.campaign/a objective = \"latency\"' {settings}")
        shell(guest, "systemctl start autoosd")
        wait_for(guest, Event.CAMPAIGN_ENDED, "finished")
        finished = follower(lab, plan, guest).collect(None).trials

        shell(guest, "systemctl start autoosd")
        wait_for(guest, Event.CHECKING, "trial 3, boot 1")
        shell(guest, FILL_THE_DISK)
        wait_for(guest, Event.ERROR, "is full; free some space")
        wait_until_home(guest)
        shell(guest, "rm /ballast; autoosctl resume")

        wait_for(guest, Event.CHECKING, "trial 3, boot 1")
        shell(guest, "systemctl stop autoosd")
        wait_until_home(guest)
        boots = json.loads(shell(guest, "autoosctl show 3 --json"))["boots"]
        result = follower(lab, plan, guest).collect(None)
        guest.power_off()
    print(result.text)
    assert [trial["outcome"] for trial in finished] == ["failed", "failed"]
    assert finished[1]["cause"].startswith("the build failed: error: out of order; on the")
    assert (result.trials[:2], result.status["status"]) == (finished, "paused")
    assert [boot["phase"] for boot in boots] == ["void", "void"]
