"""A built champion keeps all that its machine uses, and does not outlive a kernel update.

Both are judged by how much the kernel's log holds. A larger one recompiles few files.
"""

import json
import shutil

import pytest

from autoosd.build import bootstrap
from autoosd.host import files, process
from autoosd.lab import kernel
from autoosd.lab.disk import install_packages
from autoosd.lab.plan import Plan
from autoosd.lab.rig import Watch
from autoosd.lab.root import DebianRoot
from tests.conftest import quietly

pytestmark = pytest.mark.long
HOURS = 3600
LOG_SIZE = "import ctypes; print(ctypes.CDLL(None).klogctl(10, None, 0))"
BY_LOG_SIZE = [
    f"workload.command = 'python3 -IS -c \"{LOG_SIZE}\"'",
    *("workload.pattern = '(\\d+)'", 'workload.better = "higher"', 'workload.user = "root"'),
    *("bench.screen = false", "bench.quiet_percent = 100", "health.timeout_seconds = 60"),
]
TRY = "printf '%s\\n' {} >/root/try.fragment; autoosctl try --fragment /root/try.fragment"
LARGE_LOG = "CONFIG_LOG_BUF_SHIFT=20"
FOR_THE_SERVICES = """
    MEMCG BLK_CGROUP BLK_DEV_THROTTLING BPF_SYSCALL BPF_JIT CGROUP_BPF PERF_EVENTS FTRACE KPROBES
    KPROBE_EVENTS FUNCTION_TRACER DYNAMIC_FTRACE BPF_LSM SECURITYFS DEBUG_KERNEL
    DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT DEBUG_INFO_BTF
"""
# One unit with all the limits, which runs the script that is named as its instance.
LIMITED = """[Service]
Type=oneshot
RestrictFileSystems=~tmpfs
MemoryMax=40M
IOReadBandwidthMax=/dev/vda 1M
ExecStart=/bin/sh /root/%i.sh
"""
SCRIPTS = {
    "nothing": "cat /etc/hostname",
    "tmpfs": "cat /run/secret",
    "memory": "exec python3 -c 'b\"x\" * (200 << 20)'",
    "disk": "dd if=/root/large of=/root/read bs=1M iflag=direct",  # /dev is a tmpfs too
}
LIMITS_HOLD = """
    echo secret >/run/secret
    dd if=/dev/urandom of=/root/large bs=1M count=8 conv=fsync
    systemctl start limited@nothing
    if systemctl start limited@tmpfs; then false; fi
    if systemctl start limited@memory; then false; fi
    test "$(systemctl show --value -p Result limited@memory)" = oom-kill
    SECONDS=0; systemctl start limited@disk; test $SECONDS -ge 6
    systemd-run --unit=hog -p MemoryHigh=20M -p ManagedOOMMemoryPressure=kill \\
        -p ManagedOOMMemoryPressureLimit=1% -p ManagedOOMMemoryPressureDurationSec=2 \\
        python3 -c 'import time; kept = b"x" * (200 << 20); time.sleep(600)'
    for _ in $(seq 120); do systemctl is-active --quiet hog && sleep 1; done
    journalctl --boot --unit=systemd-oomd | grep -q 'Killed /system.slice/hog.service'
    systemctl reset-failed
"""


def ask(watch, command):
    return json.loads(watch.run(f"autoosctl {command} --json"))


def powered_on(lab, plan, guest):
    watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
    guest.run("systemctl", "is-system-running", "--wait", patience=HOURS)
    return watch


def finish(watch, campaign, command):
    said = watch.run(command)
    watch.wait_for(f"campaign {campaign} finished", patience=6 * HOURS)
    print(watch.run("autoosctl trials; autoosctl status"))
    return said


def test_a_promoted_kernel_keeps_the_limits_of_services_and_loads_any_module(lab):
    settings = [*BY_LOG_SIZE, 'champion.modules = "all"']
    plan = Plan.chosen(board="ubuntu", watchdog="i6300esb", set=settings)

    def equip(tree):
        places = (lab.root_of(plan.board), lab.builder_dir_of(plan))
        builder, lean = kernel.uefi_stock(*places, plan.distribution, vendor=None)
        more = {f"CONFIG_{symbol}": "y" for symbol in FOR_THE_SERVICES.split()}
        more |= {"CONFIG_LSM": '"apparmor,bpf"', "CONFIG_DUMMY": "m"}
        kept = {name: value for name, value in lean.items() if value != "n"}
        kernel.install(tree, builder, builder.complete(kept | more))
        install_packages(tree, "apt-get -qq install --no-install-recommends systemd-oomd libbpf1")
        files.write_text(tree / "etc/systemd/system/limited@.service", LIMITED)
        for name, script in SCRIPTS.items():
            files.write_text(tree / f"root/{name}.sh", script)

    lab.prepare(plan, print, equip, builds_stock=False)
    with lab.powered(plan, print) as guest:
        watch = powered_on(lab, plan, guest)
        watch.run(LIMITS_HOLD)
        losses = ["CONFIG_PSI=n", "CONFIG_BLK_DEV_THROTTLING=n", "CONFIG_FUNCTION_TRACER=n"]
        said = finish(watch, 1, TRY.format(" ".join([LARGE_LOG, *losses])))
        assert all(f"Refused {loss}: " in said for loss in losses)
        assert ask(watch, "status")["champion"]["lacks"] == ["modules", "btf"]
        finish(watch, 2, "autoosctl promote --approve")
        assert ask(watch, "status")["promoted"]["trial"] == 2
        guest.power_off()
    with lab.powered(plan, print) as guest:
        watch = Watch(guest, lab.run_dir(plan.board) / "watch.log")
        watch.wait_for("the champion is running", patience=HOURS)
        assert "-autoosd-" in watch.run("uname -r")
        watch.run(LIMITS_HOLD)
        watch.run("modprobe dummy; test -d /sys/module/dummy")
        watch.run("systemctl start autoosd-review.service")
        assert ask(watch, "status")["promoted"] == {"trial": 2, "running": True, "dropped": None}
        guest.power_off()


def oldest_source(folder):
    """Download the oldest 6.1 that apt offers."""
    if not (tarball := folder / "usr/src/linux-source-6.1.tar.xz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        version = process.run(["apt-cache", "madison", "linux-source-6.1"]).split("|")[-2].strip()
        script = 'cd "$1" && apt-get -qq download "linux-source-6.1=$2" && dpkg -x ./*.deb .'
        process.run(["sh", "-c", script, "sh", folder, version], timeout=HOURS)
    return tarball


def test_nothing_built_from_the_old_source_is_entered_after_an_update(lab, lab_dir, monkeypatch):
    plan = Plan(
        board="lean", set=[*BY_LOG_SIZE, "champion.automatic = true", "updates.follow = false"]
    )
    lab.make_root(print)
    update = lab_dir / "update"
    new_release = bootstrap.lay_out(*kernel.stock(lab.root, lab.builder_dir), update, quietly)
    monkeypatch.setattr(DebianRoot, "source", oldest_source(lab_dir / "old-source"))
    monkeypatch.setattr(lab, "builder_dir", lab_dir / "old-builder")
    lab.prepare(plan, print, lambda tree: shutil.copytree(update, tree / "root/update"))
    with lab.powered(plan, print) as guest:
        watch = powered_on(lab, plan, guest)
        finish(watch, 1, TRY.format(LARGE_LOG))
        watch.run("autoosctl promote --approve; reboot_soon")
        watch.wait_for("the champion is running", patience=HOURS)
        old_champion = watch.run("uname -r").strip()
        watch.run("cp -a /root/update/boot /; cp -a /root/update/lib/modules /lib/")
        guest.power_off()
    old_version, new_version = (name.partition("-")[0] for name in (old_champion, new_release))
    assert ("-autoosd-" in old_champion, old_version != new_version) == (True, True)
    shutil.copy(update / f"boot/vmlinuz-{new_release}", lab.run_dir(plan.board) / "vmlinuz")
    with lab.powered(plan, print) as guest:  # with the builder still on the old source
        watch = powered_on(lab, plan, guest)
        updated = watch.run("date '+%F %T' -d @$(awk '/btime/ {print $2}' /proc/stat)").strip()
        assert "the stock kernel was updated" in ask(watch, "status")["promoted"]["dropped"]
        watch.run("autoosctl reprove")
        watch.wait_for(f"the source is Linux {old_version}")
        guest.power_off()
    monkeypatch.undo()
    with lab.powered(plan, print) as guest:
        watch = powered_on(lab, plan, guest)
        finish(watch, 2, "autoosctl reprove")
        watch.run("autoosctl promote --approve; reboot_soon")
        watch.wait_for("the champion is running", patience=HOURS)
        assert watch.run("uname -r").startswith(f"{new_version}-autoosd-")
        log = watch.run(
            f"journalctl --since '{updated}' -o cat _TRANSPORT=kernel -g '^Linux version'"
        )
        entered = [line.split()[2] for line in log.splitlines() if line.startswith("Linux")]
        assert {release.partition("-")[0] for release in entered} == {new_version}
        assert len(entered) > 15
        guest.power_off()
