"""What changes give up, and what made-up machines use."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoosd.build.kconfig.config import difference
from autoosd.change import Change
from autoosd.host import configuration, units
from autoosd.host.data import packaged_toml
from autoosd.knobs.catalog import entries
from autoosd.machine import feature_use, features
from tests.conftest import write_tree

DATA = packaged_toml("machine/features.toml")
SYSTEM = "etc/systemd/system"
VENDOR = "usr/lib/systemd/system"


def given_up(*assignments, old=None):
    return features.given_up(Change.parse(assignment, old) for assignment in assignments)


def users(root, texts):
    write_tree(root, texts)
    return features.users(root)


def link(root, name, target):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).symlink_to(target)


def process(root, pid, name, target, fdinfo=""):
    write_tree(root, {f"proc/{pid}/comm": f"{name}\n", f"proc/{pid}/fdinfo/3": fdinfo})
    link(root, f"proc/{pid}/fd/3", target)


@pytest.mark.parametrize(
    ("assignment", "lost"),
    [
        ("cmdline:psi=0", "psi"),
        ("cmdline:psi=off", "psi"),
        ("cmdline:psi=N", "psi"),
        ("cmdline:psi=false", "psi"),
        ("CONFIG_PSI=n", "psi"),
        ("CONFIG_PSI_DEFAULT_DISABLED=y", "psi"),
        ("cmdline:cgroup_disable=pressure", "psi"),
        ("cmdline:cgroup-disable=cpuacct,pressure", "cpuacct psi"),
        ("cmdline:cgroup_disable=memory", "kernel-memory-accounting memory-cgroup"),
        ("cmdline:cgroup_disable=blkio", "io-accounting io-limits io-weights"),
        ("cmdline:cgroup.memory=nosocket,nokmem", "kernel-memory-accounting"),
        ("cmdline:no-steal-acc", "steal-time"),
        ("cmdline:noautogroup", "autogroup"),
        ("CONFIG_CGROUP_CPUACCT=n", "cpuacct"),
        ("CONFIG_BLK_DEV_THROTTLING=n", "io-limits"),
        ("CONFIG_FUNCTION_TRACER=n", "function-tracing live-patching"),
        ("CONFIG_DEBUG_INFO_BTF=n", "btf"),
        ("CONFIG_NO_HZ_IDLE=y", "nohz-full"),
        ("sysfs:block/*/queue/iostats=0", "disk-statistics"),
        ("sysfs:block/sda/queue/iostats=0", "disk-statistics"),
        ("sysctl:kernel.task_delayacct=0", "delay-accounting"),
        ("cmdline:psi=1", ""),
        ("cmdline:psi=on", ""),
        ("CONFIG_PSI=y", ""),
        ("CONFIG_PSI_DEFAULT_DISABLED=n", ""),
        ("CONFIG_CPU_FREQ_GOV_ONDEMAND=m", ""),
        ("CONFIG_DEBUG_VM=n", ""),
        ("cmdline:transparent_hugepage=madvise", ""),
        ("sysctl:kernel.numa_balancing=2", ""),
        ("sysctl:vm.swappiness=0", ""),
    ],
)
def test_what_a_change_gives_up(assignment, lost):
    assert given_up(assignment) == lost.split()


def test_what_was_already_off_is_not_given_up():
    assert given_up("CONFIG_PSI=n", old="n") == []
    assert given_up("CONFIG_PSI=n", old="y") == ["psi"]
    assert given_up("cmdline:psi=0", old="off") == []
    assert given_up("sysfs:block/*/queue/iostats=0", old="0") == []
    assert given_up("sysfs:block/*/queue/iostats=0", old="0, 1") == ["disk-statistics"]
    assert given_up("cmdline:cgroup_disable=cpuacct,pressure", old="cpuacct") == ["psi"]


def test_a_choice_gives_up_only_the_member_that_it_leaves():
    idle = {"CONFIG_NO_HZ_IDLE": "y"}
    assert features.given_up(difference({"CONFIG_NO_HZ_FULL": "y"}, idle)) == ["nohz-full"]
    assert features.given_up(difference({"CONFIG_HZ_PERIODIC": "y"}, idle)) == []


@given(st.lists(st.sampled_from(sorted(entries())), max_size=6))
@settings(max_examples=30)
def test_changes_give_up_together_what_they_give_up_alone(assignments):
    alone = {name for assignment in assignments for name in given_up(assignment)}
    assert given_up(*assignments) == sorted(alone)


def test_every_feature_of_the_catalog_is_named_or_is_only_for_debugging():
    debugging = DATA["no_feature"]["debugging"].split()
    unnamed = [
        entry.set
        for entry in entries().values()
        if entry.price == "feature"
        and not given_up(entry.set)
        and not any(fnmatchcase(entry.set, f"CONFIG_{glob}=n") for glob in debugging)
    ]
    assert unnamed == []


def test_every_follower_is_a_feature_or_is_listed_as_none():
    known = " ".join(DATA["no_feature"].values()).split()
    for feature in DATA["feature"].values():
        known += feature.get("symbols", "").split()
        known += re.findall(r"CONFIG_(\w+)", feature.get("lost_by", ""))
    followers = packaged_toml("knobs/policy.toml")["kconfig"]["followers"].split()
    assert [glob for glob in followers if not any(fnmatchcase(s, glob) for s in known)] == []


def test_the_data_has_no_mistyped_name():
    fields = {"what", "why", "symbols", "lost_by", *get_args(feature_use.Kind)}
    facts, cgroup_files = set(), set()
    for name, feature in DATA["feature"].items():
        assert re.fullmatch(r"[a-z][a-z0-9]*(-[a-z]+)*", name)
        assert {"what", "why"} <= set(feature) <= fields, name
        facts.update(feature.get("facts", "").split())
        cgroup_files.update(feature.get("cgroup_files", "").split())
    assert facts == {*DATA["fact"], "numa", "memory-past-64-tib"}
    for glob in cgroup_files:
        assert any(fnmatchcase(file, glob) for file in DATA["cgroup_default"]), glob


def test_a_feature_is_described():
    assert "psi" in features.names()
    assert features.describe("psi") == "pressure stall information (/proc/pressure)"
    assert features.describe("of-a-later-release") == "of-a-later-release"


def test_an_empty_or_missing_root_uses_nothing(tmp_path):
    assert features.users(tmp_path) == features.users(tmp_path / "missing") == {}


@pytest.mark.parametrize(
    ("path", "text", "feature", "phrase"),
    [
        ("usr/lib/systemd/systemd-oomd", "", "psi", "systemd-oomd is installed"),
        ("usr/sbin/dockerd", "", "cpuacct", "dockerd is installed"),
        ("usr/local/bin/k3s", "", "io-limits", "k3s is installed"),
        ("opt/tools/bin/bpftrace", "", "btf", "bpftrace is installed"),
        ("usr/sbin/kpatch", "", "live-patching", "kpatch is installed"),
        ("usr/sbin/criu", "", "soft-dirty", "criu is installed"),
        ("usr/sbin/iotop-c", "", "task-io", "iotop-c is installed"),
        (
            f"{SYSTEM}/backup.service",
            "[Service]\nIOReadBandwidthMax = /dev/sda \\\n 1M\n",
            "io-limits",
            "backup.service sets IOReadBandwidthMax=",
        ),
        (
            f"{SYSTEM}/web.service.d/lock.conf",
            "RestrictFileSystems=ext4",
            "btf",
            "web.service sets RestrictFileSystems=",
        ),
        (f"{SYSTEM}/service.d/a.conf", "IOWeight=50", "io-weights", "service.d sets IOWeight="),
        ("run/systemd/transient/a.scope", "MemoryKSM=yes", "ksm", "a.scope sets MemoryKSM="),
        (
            "run/systemd/generator/a.service",
            "ManagedOOMMemoryPressure=kill",
            "psi",
            "a.service sets ManagedOOMMemoryPressure=",
        ),
        (
            "run/user/7/systemd/transient/a.scope",
            "MemoryMax=1G",
            "memory-cgroup",
            "a.scope sets MemoryMax=",
        ),
        (
            "etc/systemd/system.conf.d/a.conf",
            "DefaultIOAccounting=yes",
            "io-accounting",
            "system.conf sets DefaultIOAccounting=",
        ),
        (
            f"{SYSTEM}/a.service",
            "ExecStart=sh -c 'echo 1 >/sys/kernel/mm/ksm/run'\nExecStart=true",
            "ksm",
            "a.service names /sys/kernel/mm/ksm/run",
        ),
        (
            "etc/sysctl.d/a.conf",
            "kernel.task_delayacct = 1",
            "delay-accounting",
            "/etc/sysctl.d/a.conf sets kernel.task_delayacct",
        ),
        (
            "etc/cron.d/load",
            "* * * * * root cat /proc/pressure/cpu >>/var/log/load",
            "psi",
            "/etc/cron.d/load names /proc/pressure/cpu",
        ),
        (
            "usr/local/bin/top-writers",
            "#!/bin/sh\nfor pid in $(pgrep .); do grep write /proc/$pid/io; done",
            "task-io",
            "/usr/local/bin/top-writers names /proc/*/io",
        ),
        ("proc/cmdline", "nohz_full=1-3", "nohz-full", "the kernel command line has nohz_full="),
        (
            "proc/cmdline",
            "isolcpus=domain,nohz,1",
            "nohz-full",
            "the kernel command line has isolcpus=",
        ),
        ("proc/cmdline", "preempt=full", "preempt-dynamic", "the kernel command line has preempt="),
        (
            "sys/fs/cgroup/a/b/io.max",
            "8:0 rbps=max wbps=max riops=max wiops=max\n8:16 rbps=5 wbps=max\n",
            "io-limits",
            "the cgroup /a/b sets io.max",
        ),
        ("sys/fs/cgroup/a/cpu.uclamp.min", "20.00", "uclamp", "the cgroup /a sets cpu.uclamp.min"),
        ("sys/kernel/livepatch/fix/enabled", "1\n", "function-tracing", "a live patch is applied"),
        ("sys/kernel/mm/ksm/run", "1\n", "ksm", "KSM is switched on"),
        ("sys/hypervisor/guest_type", "PV\n", "xen-pv", "this machine is a Xen PV guest"),
        ("proc/mounts", "resctrl /sys/fs/resctrl resctrl rw 0 0", "resctrl", "resctrl is mounted"),
        (
            "proc/iomem",
            "100000000-4000000fffff : System RAM",
            "five-level-paging",
            "this machine has memory past 64 TiB",
        ),
        (
            "proc/meminfo",
            f"MemTotal:  {65 << 30} kB",
            "five-level-paging",
            "this machine has memory past 64 TiB",
        ),
        ("sys/fs/bpf/a/pin", "", "btf", "/sys/fs/bpf/a/pin pins a BPF object of unknown type"),
    ],
)
def test_one_file_shows_a_use(tmp_path, path, text, feature, phrase):
    assert users(tmp_path, {path: text})[feature] == phrase


def test_defaults_and_values_that_mean_off_use_nothing(tmp_path):
    unit = """
        # IOReadBandwidthMax=/dev/sda 1M
        Description=IOWeight=5 \\
            IOWeight=5
        IOSchedulingClass=idle
        MemoryMax=infinity
        MemoryDenyWriteExecute=yes
        MemoryKSM=no
        ManagedOOMSwap=auto
        Delegate=yes
        ConditionPathExists=/sys/kernel/tracing
        ExecStart=/opt/gone/dockerd
    """
    texts = {
        f"{SYSTEM}/a.service": unit,
        f"{SYSTEM}/a.service.bak": "IOWeight=5",
        f"{SYSTEM}/autoosd.service": "IOWeight=5",
        "usr/bin/top": "",
        "usr/bin/docker": "",
        "etc/sysctl.d/a.conf": "kernel.numa_balancing = 0",
        "etc/fstab": "# resctrl /sys/fs/resctrl resctrl defaults 0 0",
        "proc/cmdline": "psi=0 isolcpus=1 -- preempt=full",
        "proc/iomem": "0-3fffffffffff : System RAM\n0-7fffffffffff : PCI Bus 0000:00",
        "sys/hypervisor/guest_type": "PVH\n",
        "sys/devices/system/node/node0/cpulist": "0-3",
        "sys/fs/bpf/progs.debug": "",
        "sys/fs/cgroup/a/io.max": "",
        "sys/fs/cgroup/a/io.weight": "default 100\n",
        "sys/fs/cgroup/a/cpu.max": "max 100000\n",
        "sys/fs/cgroup/a/memory.max": "max\n",
        "sys/fs/cgroup/a/memory.limit_in_bytes": "9223372036854771712\n",
        "sys/fs/cgroup/a/net_prio.ifpriomap": "lo 0\neth0 0\n",
        "sys/fs/cgroup/autoosd.service/io.weight": "default 5\n",
        "sys/kernel/tracing/current_tracer": "nop\n",
        "sys/kernel/mm/ksm/run": "0\n",
    }
    assert users(tmp_path, texts) == {}


def test_a_second_numa_node_uses_balancing(tmp_path):
    texts = {f"sys/devices/system/node/node{number}/cpulist": "" for number in (0, 8)}
    assert users(tmp_path, texts) == dict.fromkeys(
        ["numa", "numa-balancing", "numa-platforms"], "this machine has 2 NUMA nodes"
    )


def test_a_unit_that_is_overridden_reset_or_masked_uses_nothing(tmp_path):
    texts = {f"{VENDOR}/{name}.service": "IOWeight=5" for name in "abc"}
    texts[f"{VENDOR}/d.service.d/x.conf"] = "IOWeight=5"
    assert "io-weights" in users(tmp_path, texts)
    link(tmp_path, f"{SYSTEM}/c.service", "/dev/null")
    link(tmp_path, f"{SYSTEM}/d.service.d/x.conf", "/dev/null")
    link(tmp_path, f"{SYSTEM}/alias.service", f"/{VENDOR}/b.service")
    texts = {f"{SYSTEM}/a.service": "Nice=1", f"{SYSTEM}/b.service.d/x.conf": "IOWeight="}
    assert users(tmp_path, texts) == {}


def test_a_unit_may_be_linked_from_elsewhere_and_run_a_program_from_anywhere(tmp_path):
    link(tmp_path, f"{SYSTEM}/metrics.service", "/srv/metrics.service")
    texts = {"srv/metrics.service": "ExecStart=-/srv/node_exporter -v", "srv/node_exporter": ""}
    assert users(tmp_path, texts)["psi"] == "metrics.service runs node_exporter"


def test_units_in_local_homes_count_and_a_fifo_is_passed_over(tmp_path):
    texts = {
        "etc/passwd": "a:x:1:1::/home/a:/bin/sh\nb:x:2:2::/net/b:/bin/sh\n",
        "proc/mounts": "auto /net autofs rw 0 0\n",
        "home/a/.config/systemd/user/a.service": "IOAccounting=yes",
        "net/b/.config/systemd/user/b.service": "IOWeight=5",
    }
    write_tree(tmp_path, texts)
    os.mkfifo(tmp_path / "home/a/.config/systemd/user/fifo.service")
    link(tmp_path, "home/a/.config/systemd/user/loop.service", "loop.service")
    assert features.users(tmp_path) == {"io-accounting": "a.service sets IOAccounting="}


def test_a_remote_mount_is_not_entered_but_a_unit_that_runs_a_program_there_counts(tmp_path):
    mounts = "a:/ / nfs4 rw\na:/b /opt/far nfs4 rw\nx /opt/near autofs rw\n/dev/a /opt/near ext4 rw"
    texts = {
        "proc/mounts": mounts,
        "opt/far/bin/criu": "",
        "opt/near/bin/accton": "",
        f"{SYSTEM}/a.service": "ExecStart=/opt/far/ksmtuned",
    }
    expected = {"ksm": "a.service runs ksmtuned", "process-accounting": "accton is installed"}
    assert users(tmp_path, texts) == expected


def test_a_condition_on_io_pressure_uses_psi_alone(tmp_path):
    texts = {f"{SYSTEM}/a.service": "ConditionPathExists=/proc/pressure/io"}
    assert users(tmp_path, texts) == {"psi": "a.service names /proc/pressure/io"}


def test_a_file_that_systemd_holds_open_counts(tmp_path):
    process(tmp_path, 1, "systemd", "/sys/fs/cgroup/init.scope/memory.pressure")
    phrase = "systemd holds /sys/fs/cgroup/init.scope/memory.pressure open"
    assert features.users(tmp_path)["psi"] == phrase


def test_a_running_program_counts_and_the_looking_process_does_not(tmp_path):
    process(tmp_path, 5, "prometheus-node", "socket:[1]")
    link(tmp_path, "proc/5/exe", "/srv/prometheus-node-exporter (deleted)")
    process(tmp_path, 6, "python3", "/proc/lock_stat")
    process(tmp_path, 7, "vmm", "anon_inode:[userfaultfd]")
    link(tmp_path, "proc/self", "6")
    found = features.users(tmp_path)
    assert found["schedstats"] == "prometheus-node-exporter is running"
    assert found["userfaultfd"] == "vmm holds [userfaultfd] open"
    assert "lock-statistics" not in found


@pytest.mark.parametrize(
    ("target", "fdinfo", "used"),
    [
        ("bpf-prog", "prog_type:\t29\nprog_jited:\t1\n", "btf function-tracing"),
        ("bpf-prog", "prog_type:\t2\n", "btf kprobes uprobes"),
        ("bpf-prog", "prog_type:\t17\n", "btf tracepoints"),
        ("bpf_link", "link_type:\tperf\nevent_type:\turetprobe\n", "btf uprobes"),
        ("bpf_link", "link_type:\tkprobe_multi\n", "btf function-tracing kprobes"),
        ("bpf-prog", "prog_type:\t15\n", ""),  # systemd's filter of devices
        ("bpf_link", "link_type:\tcgroup\n", ""),
        ("bpf-map", "map_type:\t3\nowner_prog_type:\t2\n", ""),
    ],
)
def test_a_bpf_program_uses_what_its_type_needs(tmp_path, target, fdinfo, used):
    process(tmp_path, 9, "agent", f"anon_inode:{target}", f"pos:\t0\n{fdinfo}")
    assert list(features.users(tmp_path)) == used.split()


def test_a_name_from_the_machine_stays_on_one_plain_line(tmp_path):
    process(tmp_path, 9, "a\x1b[2J\nb\u202e", "/proc/pressure/io")
    found = users(tmp_path, {os.fsdecode(b"etc/systemd/system/\xff.service"): "IOWeight=5"})
    assert found["psi"] == "a?[2J?b? holds /proc/pressure/io open"
    assert found["io-weights"] == "?.service sets IOWeight="


@given(st.text())
def test_any_name_becomes_short_and_printable(name):
    shown = configuration.plain(name * 30)
    assert shown.isprintable()
    assert len(shown) <= 103


@given(
    st.lists(st.sampled_from(["", "1", "20"]), min_size=1, max_size=3),
    st.sampled_from(["", " ", "\t", " \\\n", "\\\n# a remark\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
@settings(max_examples=40)
def test_the_last_drop_in_decides_in_any_layout(tmp_path_factory, values, gap, end):
    root = tmp_path_factory.mktemp("root")
    for number, value in enumerate(values):
        text = f"[Service]\n;IOWeight=9\n  IOWeight{gap}={gap}{value} \n".replace("\n", end)
        write_tree(root, {f"{(VENDOR, SYSTEM)[number % 2]}/a.service.d/{number}.conf": text})
    expected = [("a.service", "IOWeight", values[-1])] if values[-1] else []
    assert list(units.directives(root)) == expected


def test_the_manual_lists_every_feature():
    manual = (Path(__file__).parents[2] / "docs/features.md").read_text()
    rows = re.findall(r"^\| `([a-z0-9-]+)` \| (.+?) \|", manual, re.MULTILINE)
    assert sorted(rows) == [(name, features.describe(name)) for name in features.names()]
