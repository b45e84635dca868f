"""With no builder: the guest compiles, links and boots its own candidate."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from autoosd.lab.plan import Plan
from autoosd.settings import CACHE_DIR
from tests.lab.conftest import follower, shell

SETTINGS = """
campaign.trials = 2
bench.boots = 3
watchdog.timeout_seconds = 60
build.source = "/usr/src/linux-source.tar.xz"
"""


@pytest.mark.long
def test_the_guest_builds_for_itself(lab):
    """The seed is the host's last build, so the host must be Debian 12 like the guest."""

    def seed(tree):
        (tree / "etc/autoosd/conf.d/board.toml").write_text(SETTINGS)
        shutil.copy2(lab.root.source, tree / "usr/src")
        subprocess.run(["cp", "-a", lab.builder_dir / "objects", tree / "seed"], check=True)
        for record in [*tree.glob("seed/**/.*.cmd"), *tree.glob("seed/**/.*.d")]:
            text = record.read_text()
            record.write_text(text.replace(str(lab.builder_dir.resolve()), str(CACHE_DIR)))
        script = Path(__file__).with_name("seed_native.py").read_text()
        subprocess.run(["chroot", tree, "/usr/bin/python3", "-I", "-c", script], check=True)

    plan = Plan(board="lean")
    lab.prepare(plan, print, seed)
    with lab.powered(plan, print) as guest:
        result = follower(lab, plan, guest).run()
        print(result.text)
        assert [trial["outcome"] for trial in result.trials] == ["measured", "measured"]
        log = shell(guest, "cat $(ls -t /var/cache/autoosd/builds/*.log | head -1)")
        shown = json.loads(shell(guest, "autoosctl show 2 --json"))
        kernels = shell(guest, "journalctl -o cat -g '^Linux version' _TRANSPORT=kernel")
        guest.power_off()
    compiled = log.count("\n  CC ")
    print(f"the guest compiled {compiled} objects; seconds: {shown['seconds']}")
    assert compiled >= 20
    assert "  LD      vmlinux\n" in log
    assert kernels.count(shown["kernels"]["candidate"]["release"]) == 3
    assert (lab.run_dir("lean") / "builder.log").read_text() == ""
