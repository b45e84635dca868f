"""Which runtime values the scripts of made-up machines set."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoosd.change import Change
from autoosd.host import administered, scripts
from autoosd.knobs.constraints import Constraints
from tests.conftest import write_tree
from tests.host.test_administered import GOVERNOR, HUGE_PAGES, READ_AHEAD, TUNED, profile, values

SWAPPINESS, SET = "sysctl:vm.swappiness", "sysctl -w vm.swappiness=5"
THP = "/sys/kernel/mm/transparent_hugepage"


@pytest.mark.parametrize(
    ("text", "knob"),
    [
        (SET, SWAPPINESS),
        ("/sbin/sysctl -q net.core.somaxconn=9 \\\n  vm/swappiness='5'", SWAPPINESS),
        ("echo 5 >/proc/sys/vm/swappiness", SWAPPINESS),
        ('printf %s "$n"   >>  "/proc/sys/vm/swappiness" || true', SWAPPINESS),
        ("echo 1 >/proc/sys/vm/dirty_bytes", "sysctl:vm.dirty_ratio"),
        ("sysctl -w net.ipv4.conf.$IFACE.rp_filter=1", "sysctl:net.ipv4.conf.eth0.rp_filter"),
        (f"echo never | sudo tee {THP}/enabled >/dev/null", HUGE_PAGES),
        (f"if x; then\n p={THP}\nelse\n p=/sys/other\nfi\necho never > ${{p}}/enabled", HUGE_PAGES),
        (
            "for f in /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor; do\n"
            '  echo performance >"$f"\ndone',
            GOVERNOR,
        ),
        ("cpupower -c all frequency-set -g performance", GOVERNOR),
        ("blockdev --setra 4096 /dev/$disk", READ_AHEAD),
    ],
)
def test_a_command_sets_its_knob(tmp_path, text, knob):
    found = values(tmp_path, {"etc/rc.local": f"#!/bin/sh\n{text}\n"})
    assert administered.overrides(knob, found) == "/etc/rc.local"


def test_a_comment_or_a_reading_sets_nothing(tmp_path):
    text = (
        f"# {SET}\nsysctl -n vm.swappiness\ncat {THP}/enabled >/run/seen\nblockdev --getra /dev/a"
    )
    assert values(tmp_path, {"etc/rc.local": text}) == {}


@pytest.mark.parametrize(
    ("texts", "where"),
    [
        ({"etc/systemd/system/a.service": f"ExecStartPre=-/bin/sh -c '{SET}'"}, "a.service"),
        ({"etc/cron.hourly/tune": SET}, "/etc/cron.hourly/tune"),
        ({"etc/network/interfaces": f"  post-up {SET}"}, "/etc/network/interfaces"),
        (
            {
                "var/spool/cron/crontabs/root": "@reboot tune",
                "usr/local/sbin/tune": f"#!/bin/sh\n{SET}",
            },
            "/usr/local/sbin/tune",
        ),
        (
            {
                "usr/lib/systemd/system/db.service": "ExecStart=/opt/db/start",
                "opt/db/start": "#!/bin/sh\n. /opt/db/limits.sh",
                "opt/db/limits.sh": "sysctl -p /opt/db/kernel.conf; exec /opt/db/start",
                "opt/db/kernel.conf": "vm.swappiness = 5",
            },
            "/opt/db/kernel.conf",
        ),
        (
            TUNED
            | {
                profile("mine"): "[script]\nscript=${i:PROFILE_DIR}/script.sh",
                "etc/tuned/profiles/mine/script.sh": SET,
            },
            "/etc/tuned/profiles/mine/script.sh",
        ),
    ],
)
def test_what_runs_unattended_is_followed_into_its_scripts(tmp_path, texts, where):
    write_tree(tmp_path, texts)
    assert administered.settings(tmp_path) == [(SWAPPINESS, "5", where)]


def test_what_root_does_not_run_unattended_sets_nothing(tmp_path):
    texts = {
        "usr/local/bin/by-hand": f"#!/bin/sh\n{SET}",
        "var/spool/cron/crontabs/ann": f"@reboot {SET}",
        "etc/systemd/user/a.service": f"ExecStart={SET}",
        "etc/systemd/system/autoosd-undo.service": f"ExecStart={SET}",
        profile("inactive"): "[script]\nscript=script.sh",
        "etc/tuned/profiles/inactive/script.sh": SET,
        "proc/mounts": "server:/home /home nfs4 rw 0 0",
        "etc/crontab": "@daily root /home/ann/remote.sh >/root/log",
        "home/ann/remote.sh": SET,
        "root/log": SET,
    }
    assert values(tmp_path, texts) == {}


@pytest.mark.parametrize(
    ("command", "knob", "value"),
    [
        ("ethtool -G eth0 rx 4096", "ethtool:eth0/rx-ring", "512"),
        ("echo 2 >/proc/irq/$n/smp_affinity", "irq:eth0-*", "1"),
        ("echo 1 >/sys/module/tcp_cubic/parameters/hystart", "module:tcp_cubic.hystart", "0"),
        ("echo 9 >/sys/kernel/debug/sched/migration_cost_ns", "sched:migration_cost_ns", "1"),
    ],
)
def test_the_gate_leaves_a_scripts_knob_alone(tmp_path, command, knob, value):
    change = Change(knob=knob, new=value)
    write_tree(tmp_path, {"etc/cron.d/tune": "@reboot root ethtool -S eth0"})
    assert Constraints.find("", "6.1", tmp_path).overridden(change) is None
    write_tree(tmp_path, {"etc/cron.d/tune": f"@reboot root {command}"})
    refusal = Constraints.find("", "6.1", tmp_path).overridden(change)
    assert refusal == "it would override a setting in /etc/cron.d/tune"


def test_a_chain_of_scripts_is_followed_only_so_far(tmp_path, monkeypatch):
    monkeypatch.setattr(scripts, "MOST_SCRIPTS", 3)
    chain = {f"opt/{n}.sh": f"/opt/{n + 1}.sh" for n in range(9)}
    write_tree(tmp_path, chain | {"etc/rc.local": "/opt/0.sh"})
    assert len(list(scripts.unattended(tmp_path))) == 3


PIECES = ["$", "${", "a", "=", " in ", "/sys/", "/opt/", "..", ">", "'", '"', "\\", "\n", " ", "\0"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "echo ", "sysctl ", "vm.", "[", "{"])).map("".join))
def test_no_text_before_a_command_hides_it(tmp_path_factory, text):
    found = values(tmp_path_factory.mktemp("root"), {"etc/rc.local": f"{text}\n\n{SET}\n"})
    assert found[SWAPPINESS] == "/etc/rc.local"
