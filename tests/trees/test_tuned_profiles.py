"""The table of tunables against the profiles of Debian's package of tuned."""

import subprocess

from autoosd.host import knob_paths, tuned
from autoosd.knobs import tunables
from autoosd.knobs.kind import FileKind
from autoosd.knobs.kinds import kind_of
from tests.conftest import write_tree

# What those profiles set, and is left out on purpose.
NOT_FOR_SPEED = """
sysctl:net.ipv4.ip_forward sysctl:net.ipv4.conf.all.arp_announce sysctl:kernel.printk
sysctl:kernel.panic_on_oops sysfs:module/nvme_core/parameters/io_timeout
sysfs:module/nvme_core/parameters/max_retries
"""
UNSAFE = """
sysctl:vm.laptop_mode sysctl:kernel.hung_task_timeout_secs sysctl:kernel.sched_rt_runtime_us
sysfs:devices/system/machinecheck/machinecheck*/ignore_ce
"""
NOT_IN_MAINLINE = "sysfs:kernel/ktimer_lockless_check"


def test_what_the_shipped_profiles_set_may_be_tuned(tmp_path):
    script = "apt-get -qq download tuned && dpkg -x tuned_*.deb ."
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    names = [path.parent.name for path in tmp_path.glob("usr/lib/tuned/**/tuned.conf")]
    set_by_tuned = set()
    for name in names:
        write_tree(tmp_path, {"etc/tuned/active_profile": name, "run/tuned/tuned.pid": "1"})
        set_by_tuned |= {setting.knob for setting in tuned.settings(tmp_path)}
    files = [
        knob_paths.of_path(f"/{kind.path(name.removeprefix(kind.prefix))}")
        for name in tunables.table()
        if isinstance(kind := kind_of(name), FileKind)
    ]
    missing = {k for k in set_by_tuned if not any(knob_paths.overlap(k, file) for file in files)}
    assert len(names) > 30 and len(set_by_tuned) > 60
    assert missing == set(f"{NOT_FOR_SPEED} {UNSAFE} {NOT_IN_MAINLINE}".split())
