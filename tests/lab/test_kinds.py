"""Each kind of runtime knob on Debian's kernel, with two processors and a workload over virtio-net.

The values are read with the guest's own programs, and never through autoosd.
"""

import json
import shlex

import pytest

from autoosd.host import process
from autoosd.lab.rig import Watch
from benchmarks import two_cards
from benchmarks.two_cards import SERVER

E1000E = "enp0s18"  # virtio-net has no coalescing here
INSTALLED = "/usr/lib/python3/dist-packages/autoosd"
# QEMU describes no frequencies and no idle states. These have a port that does nothing.
POWER_STATES = """
Name (_PCT, Package () {
    ResourceTemplate () { Register (SystemIO, 8, 0, 0x80) },
    ResourceTemplate () { Register (SystemIO, 8, 0, 0x80) }})
Name (_PSS, Package () {Package () {2000, 9, 10, 10, 0, 0}, Package () {1000, 5, 10, 10, 1, 1}})
Name (_CST, Package () {1,
    Package () {ResourceTemplate () { Register (FFixedHW, 0, 0, 0) }, 1, 1, 9}})
"""
CPU, SCHED, NET = "/sys/devices/system/cpu", "/sys/kernel/debug/sched", f"/sys/class/net/{SERVER}"
INPUT = f"$(basename $(readlink {NET}/device))-input.0"
IRQ = f"$(basename $(dirname $(grep -lx {INPUT} /sys/kernel/irq/*/actions)))"
# Each change, a command that shows it, and what that prints while it is in effect.
CHANGES = [
    ("sched:migration_cost_ns=50000", f"cat {SCHED}/migration_cost_ns", "50000"),
    ("sched:features.NEXT_BUDDY=on", f"grep -o '\\w*NEXT_BUDDY' {SCHED}/features", "NEXT_BUDDY"),
    ("sched:preempt=full", f"grep -o '(.*)' {SCHED}/preempt", "(full)"),
    ("irq:virtio*-input.0=1", f"cat /proc/irq/{IRQ}/smp_affinity_list", "1"),
    (
        "sysfs:devices/system/cpu/cpufreq/policy*/scaling_governor=performance",
        f"cat {CPU}/cpu1/cpufreq/scaling_governor",
        "performance",
    ),
    (
        "sysfs:devices/system/cpu/cpu*/cpuidle/state0/disable=1",
        f"cat {CPU}/cpu1/cpuidle/state0/disable",
        "1",
    ),
    (
        "sysfs:devices/system/cpu/cpu*/power/pm_qos_resume_latency_us=20",
        f"cat {CPU}/cpu1/power/pm_qos_resume_latency_us",
        "20",
    ),
    (
        "sysfs:devices/virtual/workqueue/cpumask=1",
        "cat /sys/devices/virtual/workqueue/cpumask",
        "2",
    ),
    ("sysfs:class/net/*/queues/rx-*/rps_cpus=0-1", f"cat {NET}/queues/rx-0/rps_cpus", "3"),
    (f"sysfs:class/net/{SERVER}/gro_flush_timeout=20000", f"cat {NET}/gro_flush_timeout", "20000"),
    (
        "sysfs:block/vda/queue/scheduler=mq-deadline",
        "grep -o '\\[.*]' /sys/block/vda/queue/scheduler",
        "[mq-deadline]",
    ),
    ("sysfs:block/vda/queue/nr_requests=64", "cat /sys/block/vda/queue/nr_requests", "64"),
    ("sysctl:vm.dirty_bytes=67108864", "cat /proc/sys/vm/dirty_{bytes,ratio}", "67108864 0"),
    (
        "sysctl:net.ipv4.tcp_congestion_control=bbr",
        "cat /proc/sys/net/ipv4/tcp_congestion_control",
        "bbr",
    ),
    (
        f"ethtool:{SERVER}/rx-gro=off",
        f"ethtool -k {SERVER} | awk '/^generic-rec/ {{print $2}}'",
        "off",
    ),
    (
        f"ethtool:{SERVER}/tx-ring=128",
        f"ethtool -g {SERVER} | awk '/^TX:/ {{print $2}}'",
        "256 128",
    ),
    (
        f"ethtool:{E1000E}/rx-ring=512",
        f"ethtool -g {E1000E} | awk '/^RX:/ {{print $2}}'",
        "4096 512",
    ),
    (
        f"ethtool:{E1000E}/rx-usecs=50",
        f"ethtool -c {E1000E} | awk '/^rx-usecs:/ {{print $2}}'",
        "50",
    ),
]
SET_UP = f"""
systemctl is-system-running --wait || true
ip link set {E1000E} up
mkdir -p /run/systemd/system/autoosd.service.d
printf '[Service]\\nRestart=no\\n' >/run/systemd/system/autoosd.service.d/lab.conf
systemctl daemon-reload
setting 'health.timeout_seconds = 10'
setting 'bench.quiet_seconds = 90'
setting 'campaign.correct = false'
setting 'bench.screen_boots = 2'
until grep -qx 1 /sys/class/net/{E1000E}/carrier; do sleep 1; done
"""
AWAIT_TIMER = """
until [ "$(systemctl is-active autoosd-undo.service)" = activating ]; do sleep 2; done
sleep 15
"""
PROFILE = """
from autoosd.bench.suites import choose_suite
from autoosd.machine.profiler import profile
from autoosd.settings_files import load_settings
print(profile(choose_suite(load_settings(), "workload").run).dump_json())
"""
# The daemon stands still in the candidate's health check, however long a look from outside takes.
HOLD = """
hook health.d 'if [ -e /run/autoosd/undo.conf ] && [ ! -e /run/held ]; then
    echo $PPID >/run/held; kill -STOP $PPID
fi'
"""
AWAIT_HOLD = "until [ -s /run/held ]; do sleep 1; done; bash /run/show"


def two_processors(folder):
    scopes = "".join(
        f"External (\\_SB.CPUS.C00{n}, ProcessorObj) Scope (\\_SB.CPUS.C00{n}) {{{POWER_STATES}}}"
        for n in range(2)
    )
    table = f'DefinitionBlock ("", "SSDT", 1, "AUTOOS", "POWER", 1) {{{scopes}}}'
    (folder / "power.asl").write_text(table)
    process.run(["iasl", folder / "power.asl"])
    # acpi-cpufreq refuses the family of QEMU's own model.
    model = ["-smp", "2", "-cpu", "qemu64,-svm,family=6"]
    return [*model, "-acpitable", f"file={folder}/power.aml"]


def values(text):
    return dict(zip((change for change, _, _ in CHANGES), text.splitlines(), strict=True))


@pytest.mark.long
def test_each_kind_is_set_and_undone_even_without_autoosd(lab, tmp_path):
    e1000e = [
        "-netdev",
        "hubport,id=third,hubid=1",
        "-device",
        "e1000e,netdev=third,addr=0x12,romfile=",
    ]
    plan = two_cards.PLAN.but(qemu=[*two_cards.CARDS, *e1000e, *two_processors(tmp_path)])
    lab.prepare(plan, print, two_cards.equip)
    show = "".join(f'echo "$({command} 2>&1)" | xargs\n' for _, command, _ in CHANGES)
    wanted = {change: shown for change, _, shown in CHANGES}
    attempt = shlex.join(["autoosctl", "try", *(f"--set={change}" for change in wanted)])
    with lab.powered(plan, print, counted=False, throwaway=tmp_path) as guest:
        watch = Watch(guest, tmp_path / "watch.log")
        watch.run(f"{SET_UP}{HOLD}echo {shlex.quote(show)} >/run/show")
        before = values(watch.run("bash /run/show"))
        assert not before.items() & wanted.items()

        profile = json.loads(watch.run(f"python3 -c {shlex.quote(PROFILE)}"))
        print(profile)
        assert profile["rates"]["packets"] > 50 and profile["areas"]["network"] > 0.1
        assert any(symbol["callers"] for symbol in profile["symbols"])

        watch.run(attempt)
        assert values(watch.run(AWAIT_HOLD)) == wanted
        watch.run("kill -CONT $(cat /run/held); autoosctl stop; rm /run/held")
        assert values(watch.run("bash /run/show")) == before

        # The daemon is killed and removed. One card's link will not come back.
        watch.run(attempt)
        watch.run(f"{AWAIT_HOLD} >/run/during; kill -9 $(cat /run/held); rm -r {INSTALLED}")
        assert values(watch.run("cat /run/during")) == wanted
        watch.run(f"ip link set {E1000E} down; {AWAIT_TIMER}")
        assert values(watch.run("bash /run/show")) == before
        watch.wait_for("^RESET", patience=300)
        assert "WATCHDOG" not in watch.history
