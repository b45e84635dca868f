"""The domains of a made-up machine, and each kind of runtime knob on it, up to its undo."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.change import Change
from autoosd.errors import KernelError
from autoosd.host import cpulist, process, systemd
from autoosd.knobs import domain, runtime, space, tunables
from autoosd.knobs.catalog import entries, runtime_changes
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.kinds import kind_of, runtime_kind_of
from autoosd.search import proposal
from autoosd.settings import Settings
from tests.conftest import write_tree
from tests.fakes import Crash, World
from tests.knobs import machine

RPS = "sysfs:class/net/*/queues/rx-*/rps_cpus"
NEW = {
    "sched:migration_cost_ns": "50000",
    "sched:features.NEXT_BUDDY": "on",
    "irq:virtio0-input.*": "1,3",
    "irq:ahci*0000:00:1f.2*": "2",
    "sysfs:devices/virtual/workqueue/cpumask": "0-1",
    "sysfs:devices/system/cpu/cpufreq/policy*/scaling_governor": "performance",
    "sysfs:devices/system/cpu/cpu*/cpuidle/state1/disable": "1",
    "sysfs:block/vdb/queue/read_ahead_kb": "4096",
    RPS: "1-3",
    "ethtool:*/rx-gro": "off",
    "ethtool:fake1/rx-ring": "1024",
    "ethtool:fake0/rx-usecs": "50",
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_UNDO", tmp_path / "run/undo.conf")
    monkeypatch.setattr(systemd, "systemctl", lambda *words, check: "")
    return machine.make(tmp_path, monkeypatch)


def changes(*assignments):
    return list(map(Change.parse, assignments))


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The machine's values and domains."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        return space.read(machine.make(tmp_path_factory.mktemp("stock"), monkeypatch))


@pytest.fixture
def objection(tmp_path, stock):
    def ask(assignment, **campaign):
        facts = {"constraints": Constraints.find("", "6.1", tmp_path), "domains": stock.domains}
        context = proposal.new_context(Settings.load({"campaign": campaign}), {}, None, {}, **facts)
        return context.rules.objection(Change.parse(assignment))

    return ask


def test_the_machine_narrows_each_domain(stock):
    values, domains = stock
    expected = {
        "sysctl:vm.min_free_kbytes": ("45056", "45056..100000"),
        "sysctl:net.core.somaxconn": ("32768", "32768..65535"),
        "sysctl:net.ipv4.tcp_congestion_control": ("cubic", "cubic|reno"),
        "sysfs:devices/system/cpu/cpufreq/policy*/scaling_governor": (
            "schedutil",
            "performance|schedutil",
        ),
        "sysfs:devices/system/cpu/cpu*/cpuidle/state1/disable": ("0", "0|1"),
        "sysfs:block/vdb/queue/scheduler": ("mq-deadline", "none|mq-deadline"),
        "sched:preempt": ("voluntary", "none|voluntary|full"),
        "sched:features.NEXT_BUDDY": ("off", "on|off"),
        "irq:ahci*0000:00:1f.2*": ("0-7", "cpus 0-3"),
        RPS: ("0-1, none", "cpus 0-3 or none"),
        "ethtool:fake1/rx-ring": ("256", "128|256|512|1024"),
        "ethtool:*/rx-usecs": ("3", "0..500"),
    }
    assert {name: (values[name], domains[name]) for name in expected} == expected
    absent = [
        "irq:*",
        "irq:nvme0q1",
        "ethtool:*/rx-gro-hw",
        "ethtool:*/rx-frames",
        "sched:nr_migrate",
    ]
    assert values.keys().isdisjoint(absent)
    assert domains["cmdline:isolcpus"] == "cpus 1-3"


def test_ethtool_is_asked_once_for_each_card_and_option(root, monkeypatch):
    asked = []
    monkeypatch.setattr(process, "run", lambda argv, **options: asked.append(tuple(argv)) or "")
    space.read(root)
    assert len(asked) == len(set(asked)) == 2 * 4


def test_the_many_interrupts_of_a_card_are_listed_as_one(tmp_path):
    root = tmp_path
    for number in range(100, 140):
        name = f"mlx5_comp{number}@pci:0000:03:00.0"
        write_tree(root, {f"sys/kernel/irq/{number}/actions": name})
        write_tree(root, {f"proc/irq/{number}/smp_affinity_list": "0"})
    (name,) = (name for name in space.read(root).values if "mlx5" in name)
    assert len(runtime_kind_of(name).read(name, root)) == 40


@pytest.mark.parametrize("assignment", [f"{knob}={value}" for knob, value in NEW.items()])
def test_a_value_of_the_domain_is_allowed(objection, assignment):
    assert objection(assignment) is None


@pytest.mark.parametrize(
    ("assignment", "fact"),
    [
        ("sysctl:vm.min_free_kbytes=1900000", "to 100000"),
        ("sysctl:net.core.somaxconn=16384", "from 32768"),
        ("sysctl:net.core.busy_poll=050", "from 0 to 500"),  # the kernel would read it as octal
        ("sysctl:net.ipv4.tcp_rmem=1 1 1", "3 numbers"),
        ("sysctl:net.ipv4.tcp_congestion_control=bbr", "cubic, reno"),
        ("sysctl:vm.dirty_ratio=60", "risks data"),
        ("sysctl:vm.dirty_expire_centisecs=9000", "to 3000"),
        ("sysctl:vm.overcommit_memory=2", "returning to stock"),
        ("sysfs:block/vda/queue/write_cache=write through", "returning to stock"),
        ("sysfs:block/../../power/queue/nomerges=1", "plain"),
        ("sysfs:kernel/mm/ksm/run=1", "only 0"),
        ("sched:verbose=1", "returning to stock"),
        ("sched:features.LATENCY_WARN=on", "returning to stock"),
        ("irq:virtio0-input.0=none", "among 0-3"),
        ("irq:virtio0-input.0=6", "among 0-3"),
        ("irq:x) reboot ;; y=1", "plain"),
        ("cmdline:isolcpus=0-3", "among 1-3"),
        ("ethtool:fake0/rx-ring=4096", "512, 1024"),
        ("ethtool:-s/rx-gro=on", "CARD/SETTING"),
        ("ethtool:fake0/speed=10", "CARD/SETTING"),
        ("ethtool:fake0/rx-usecs=1 tx-usecs 9", "plain"),
    ],
)
def test_a_value_outside_is_refused_with_the_reason(objection, assignment, fact):
    assert fact in objection(assignment)


def test_a_card_is_left_alone_where_no_reboot_is_allowed(objection):
    assert "reboot" in objection("ethtool:*/rx-gro=off", cmdline=False, kconfig=False)


@pytest.mark.parametrize(
    ("file", "text", "assignment"),
    [
        (
            "etc/systemd/system/multi-user.target.wants/irqbalance.service",
            "",
            "irq:virtio0-input.0=1",
        ),
        ("etc/systemd/network/1.link", "[Link]\nRxBufferSize=512\n", "ethtool:fake0/rx-ring=1024"),
        ("etc/network/interfaces", "iface a\n post-up ethtool -K a gro on", "ethtool:*/rx-gro=off"),
        ("etc/sysfs.conf", "class/net/fake0/queues/rx-0/rps_cpus = f", f"{RPS}=1"),
        ("etc/sysfs.conf", "devices/pci0/net/fake0/queues/rx-0/rps_cpus = f", f"{RPS}=1"),
        ("etc/udev/rules.d/1.rules", 'KERNEL=="fake0", ATTR{queues/rx-0/rps_cpus}="f"', f"{RPS}=1"),
        ("etc/sysfs.conf", "kernel/debug/sched/migration_cost_ns = 1", "sched:migration_cost_ns=9"),
        (
            "etc/sysfs.conf",
            "bus/workqueue/devices/writeback/cpumask = 1",
            "sysfs:devices/virtual/workqueue/writeback/cpumask=1",
        ),
    ],
)
def test_what_the_administrator_has_set_is_left_alone(objection, tmp_path, file, text, assignment):
    write_tree(tmp_path, {file: text})
    assert "would override" in objection(assignment)


def test_each_kind_is_set_read_back_and_undone_by_the_timers_shell_alone(root, stock, monkeypatch):
    before, timers, run = stock.values, [], process.run

    def without_systemd(argv, **options):
        return timers.append(argv) if argv[0] == "systemd-run" else run(argv, **options)

    monkeypatch.setattr(process, "run", without_systemd)
    wanted = [Change(knob=knob, new=new) for knob, new in NEW.items()]
    assert runtime.apply(wanted, 60, root) == []
    assert [set(found) for found in runtime.read_back(wanted, root).values()] == [
        {value} for value in NEW.values()
    ]
    assert (root / "sys/class/net/fake1/queues/rx-0/rps_cpus").read_text() == "e"
    assert (root / "sys/block/vda/queue/read_ahead_kb").read_text() == "128\n"
    (timer,) = timers
    subprocess.run(timer[timer.index("sh") :], check=True)
    assert space.read(root).values == before


def test_one_devices_value_wins_over_that_for_all(root):
    both = changes(
        "sysfs:block/vda/queue/read_ahead_kb=64", "sysfs:block/*/queue/read_ahead_kb=512"
    )
    runtime.apply(both, None, root)
    assert list(runtime.read_back(both, root).values()) == [["64"], ["512"]]
    runtime.undo()
    assert space.discover("sysfs:block/*/queue/read_ahead_kb", root).value == "128"


def test_what_resets_other_knobs_is_set_first_and_undone_last(root):
    wanted = changes(f"{RPS}=1", "ethtool:fake0/rx-ring=512")
    runtime.apply(wanted, None, root)
    assert runtime._UNDO.read_text().splitlines()[-1].endswith("-G fake0 rx 256")


def test_an_amount_of_dirty_memory_is_undone_through_its_ratio(root):
    runtime.apply(changes("sysctl:vm.dirty_bytes=67108864"), None, root)
    (root / "proc/sys/vm/dirty_ratio").write_text("0")  # as the kernel does
    runtime.undo()
    assert (root / "proc/sys/vm/dirty_ratio").read_text() == "20\n"


@pytest.mark.parametrize(
    ("assignment", "fact"),
    [("ethtool:fake0/rx-usecs=51", "reads back as 50"), ("ethtool:*/rx-ring=2048", "status 1")],
)
def test_a_value_that_a_card_alters_or_refuses_is_an_error(root, stock, assignment, fact):
    (change,) = changes(assignment)
    with pytest.raises(KernelError, match=fact):
        runtime.apply([change], None, root)
    assert space.discover(change.knob, root).value == stock.values[change.knob]


@pytest.mark.parametrize("knob", [name for name in NEW if name != RPS])
def test_an_exported_line_of_sh_makes_the_same_change(root, knob):
    change = Change(knob=knob, new=NEW[knob])
    line = re.sub(r"/(sys|proc)/", rf"{root}/\1/", runtime_kind_of(knob).shell(change))
    subprocess.run(["sh", "-ec", line], check=True)
    assert set(runtime.read_back([change], root)[change.assignment]) == {change.new}


@pytest.mark.parametrize(
    ("up_after", "state", "expected"),
    [(0, "running", 0), (5, "running", 0), (99, "degraded", 1), (99, "stopping", 0)],
)
def test_the_script_waits_for_a_link_and_asks_for_a_reboot_if_it_stays_down(
    tmp_path, up_after, state, expected
):
    # The script that runs here names no real program of systemd's.
    script = runtime._RESTORE.replace("systemctl", "manager").replace("systemd-cat", "true")
    stand_ins = f"""
        waited=0
        sleep() {{ waited=$((waited + 1)); [ $waited != {up_after} ] || echo 1 >carrier; }}
        manager() {{ if [ $1 = is-system-running ]; then echo {state}; else echo "$2"; fi; }}
    """
    write_tree(tmp_path, {"carrier": str(int(not up_after)), "undo": "link carrier - - - - 1\n"})
    argv = ["sh", "-c", stand_ins + script, "sh", "undo"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["reboot"] * expected


@pytest.mark.parametrize(("undo_after", "is_awaited"), [(60, True), (None, False)])
def test_only_a_trials_undo_waits_for_a_link_that_was_up(root, monkeypatch, undo_after, is_awaited):
    monkeypatch.setattr(runtime, "_start_timer", lambda seconds: None)
    write_tree(root / "sys/class/net", {"fake0/carrier": "1\n", "fake1/carrier": "0\n"})
    runtime.apply(changes("ethtool:*/rx-gro=off", "ethtool:*/rx-ring=512"), undo_after, root)

    def links():
        return re.findall(r"^link .*/(\w+)/carrier", runtime._UNDO.read_text(), re.MULTILINE)

    assert links() == ["fake0"] * is_awaited
    runtime.keep()
    assert links() == []


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize(("stays_cut_off", "reboots"), [(False, 0), (True, 1)])
def test_a_card_that_its_old_settings_do_not_bring_back_costs_a_reboot(
    tmp_path, stays_cut_off, reboots, dies
):
    world = World(tmp_path, drilled=False)
    world.next_campaign(purpose="try", given=changes("ethtool:eth0/rx-ring=512"))
    board, broken_in = world.board, set()

    def sick(words):
        if is_set := "eth0/rx-ring=512" in words:
            is_first = not broken_in
            broken_in.add(board.running().boot_id)
            if dies and is_first:
                raise Crash
        return is_set or (stays_cut_off and board.running().boot_id in broken_in)

    board.sick = sick
    campaign, (trial,) = world.run()
    assert (trial.outcome, campaign.status, board.sick([])) == ("failed", "finished", False)
    assert board.running().boot_id == f"boot-{1 + reboots}"


def test_the_table_is_consistent():
    for name, row in tunables.table().items():
        assert row.values.spec == row.domain and bool(row.sweep) == bool(row.workloads), name
        for value in row.values.levels():
            assert kind_of(name).malformed(Change(knob=name, new=value)) is None, name
        if row.sweep not in ("", "text"):
            assert domain.common(row.values, domain.parse(row.sweep)).levels(), name
    for change in runtime_changes():
        assert tunables.holding(change), change
    for entry in entries().values():
        row = tunables.holding(entry.change())
        assert not row or row.price == entry.price, entry.set


@given(st.frozensets(st.integers(0, 200)))
def test_a_set_of_processors_survives_its_list_and_its_mask(processors):
    assert cpulist.parse(cpulist.render(processors)) == processors
    assert cpulist.parse_mask(mask := cpulist.render_mask(processors)) == processors
    assert all(len(group) == 8 for group in mask.split(",")[1:])


SPECS = st.sampled_from(sorted({row.domain for row in tunables.table().values()} | {"cpus 0-5"}))


@given(SPECS, SPECS, st.text("0123456789-, .nocpus|", max_size=12))
def test_what_two_domains_have_in_common_is_in_both(first, second, text):
    one, other = domain.parse(first), domain.parse(second)
    both = domain.common(one, other)
    domain.parse(text).accept(text)
    for value in (*one.levels(), *other.levels(), text):
        in_each = None not in (one.accept(value), other.accept(value))
        assert both.accept(value) is None or in_each
        assert both.accept(value) is not None or not in_each or type(one) is not type(other)
    assert all(both.accept(value) == value for value in both.levels())
