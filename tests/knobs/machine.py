"""A made-up machine with four processors, two disks and two cards, and an ethtool for its cards."""

import os

from tests.conftest import write_tree

CPU, SCHED = "sys/devices/system/cpu", "sys/kernel/debug/sched"
DISK = {"queue/scheduler": "[mq-deadline] none\n", "queue/read_ahead_kb": "128\n", "device/x": ""}
CARD = {
    "queues/rx-0/rps_cpus": "00000000,00000000\n",
    "queues/rx-1/rps_cpus": "3\n",
    "device/x": "",
}
IRQS = {24: "virtio0-input.0", 25: "virtio0-input.1", 30: "ahci[0000:00:1f.2]", 31: "nvme0q1"}
FILES = {
    "proc/meminfo": "MemTotal:        2000000 kB\n",
    "proc/sys/vm/min_free_kbytes": "45056\n",
    "proc/sys/vm/dirty_ratio": "20\n",
    "proc/sys/vm/dirty_bytes": "0\n",
    "proc/sys/net/core/somaxconn": "32768\n",
    "proc/sys/net/core/busy_poll": "0\n",
    "proc/sys/net/ipv4/tcp_rmem": "4096\t131072\t6291456\n",
    "proc/sys/net/ipv4/tcp_congestion_control": "cubic\n",
    "proc/sys/net/ipv4/tcp_available_congestion_control": "reno cubic\n",
    f"{CPU}/possible": "0-7\n",
    f"{CPU}/online": "0-3\n",
    f"{CPU}/cpufreq/policy0/scaling_governor": "schedutil\n",
    f"{CPU}/cpufreq/policy0/scaling_available_governors": "userspace performance schedutil\n",
    **{f"{CPU}/cpu{n}/cpuidle/state{m}/disable": "0\n" for n in range(2) for m in range(2)},
    "sys/devices/virtual/workqueue/cpumask": "ff\n",
    f"{SCHED}/migration_cost_ns": "500000\n",
    f"{SCHED}/preempt": "none (voluntary) full \n",
    f"{SCHED}/features": "NO_NEXT_BUDDY\n",
    **{f"sys/kernel/irq/{number}/actions": f"{name}\n" for number, name in IRQS.items()},
    **{f"proc/irq/{number}/smp_affinity_list": "0-7\n" for number in IRQS},
    **{f"sys/block/{disk}/{name}": text for disk in ("vda", "vdb") for name, text in DISK.items()},
    "sys/block/vda/queue/rotational": "0\n",
    "sys/block/vdb/queue/rotational": "1\n",
    # No real card has these names, and without a `carrier` no undo ever waits for their links.
    **{f"sys/class/net/fake{n}/{name}": text for n in range(2) for name, text in CARD.items()},
    **{
        f"cards/fake{n}/{name}": text
        for n in range(2)
        for name, text in {"gro": "on", "rx": "256"}.items()
    },
    **{f"sys/class/net/fake{n}/flags": "0x1003\n" for n in range(2)},
    "sys/class/net/fake0/operstate": "down\n",  # as just after a change of its rings
    **{f"cards/fake{n}/rx-usecs": "3" for n in range(2)},
}
# It prints what ethtool 6.1 does. Like some drivers, it rounds the microseconds down to even ones.
ETHTOOL = """#!/bin/sh
cd "$(dirname "$0")/../cards/$2" || exit 1
case $1 in
-k) printf 'generic-receive-offload: %s\\nrx-gro-hw: off [fixed]\\n' "$(cat gro)" ;;
-g) printf 'Pre-set maximums:\\nRX:\\t\\t1024\\nRX Mini:\\tn/a\\nCurrent hardware settings:\\nRX:\\t\\t%s\\n' "$(cat rx)" ;;
-c) printf 'Adaptive RX: n/a  TX: n/a\\nrx-usecs: %s\\nrx-usecs-irq: 9\\nrx-frames: n/a\\n' "$(cat rx-usecs)" ;;
-C) printf %s $(($4 > 3 ? $4 / 2 * 2 : $4)) >"$3" ;;
-G) [ "$4" -le 1024 ] && printf %s "$4" >"$3" ;;
-K) printf %s "$4" >"$3" ;;
*) exit 1 ;;
esac
"""  # noqa: E501


def make(root, monkeypatch):
    write_tree(root, FILES | {"bin/ethtool": ETHTOOL})
    (root / "bin/ethtool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    return root
