"""Module parameters in a made-up /sys, from their discovery to their export."""

from functools import partial

import pytest

from autoosd.change import Change
from autoosd.errors import KernelError
from autoosd.fleet.hub import classes
from autoosd.fleet.hub.database import Hub
from autoosd.knobs import runtime, space
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.domain import Choices, Range, Text
from autoosd.knobs.kind import KernelFacts
from autoosd.knobs.kinds import kind_of
from autoosd.knobs.policy import lowered_defences
from autoosd.search.champion import champion
from autoosd.trial import control
from tests.conftest import write_tree
from tests.fakes import World, scratch_values
from tests.fleet.simulation import PROFILE, Clock, Fleet

HYSTART, MITIGATION = "module:tcp_cubic.hystart", "module:kvm.nx_huge_pages"
PARAMETERS = {
    "tcp_cubic/parameters/hystart": "1\n",
    "tcp_cubic/parameters/bic_scale": "41\n",
    "kvm/parameters/nx_huge_pages": "Y\n",
    "zswap/parameters/compressor": "lzo\n",
    "zswap/parameters/enabled": "N\n",
}


@pytest.fixture
def root(tmp_path):
    write_tree(tmp_path / "root/sys/module", PARAMETERS)
    (tmp_path / "root/sys/module/tcp_cubic/parameters/bic_scale").chmod(0o444)
    return tmp_path / "root"


def discover(knob, root):
    return kind_of(knob).discover(knob, KernelFacts(root=root))


def constraints(root):
    return Constraints.find("ro", "6.1.0", root)


@pytest.fixture
def world(tmp_path, root, monkeypatch):
    """A fake board whose runtime values are the real code's, and which is faster with hystart=0."""
    world = World(tmp_path / "state", trials=1, kconfig=False, drilled=False, cmdline=False)
    world.next_campaign(objective="network throughput")
    board, (values, world.timers) = world.board, scratch_values(monkeypatch, root)
    board.set_values, board.restore_values = values.set_values, values.restore_values
    board.keep_values = values.keep_values
    board.runtime_values = lambda: space.read(root).values
    board.constraints = lambda *stock: constraints(root)
    board.speed = lambda words: 1.1 if discover(HYSTART, root).value == "0" else 1
    return world


@pytest.fixture
def try_set(ctl, root, world, monkeypatch):
    """Runs `try --set`. Its request opens a campaign on the fake board."""

    def request(state_dir, wish):
        world.next_campaign(purpose=wish.purpose, given=wish.given)

    monkeypatch.setattr(space, "discover", partial(space.discover, root=root))
    monkeypatch.setattr(control, "request", request)
    world.stand_in_for_this_machine(monkeypatch)
    ctl("stop")
    return lambda assignment: ctl("try", "--set", assignment)


def test_a_writable_parameter_is_discovered_with_its_domain(root):
    names = [HYSTART, MITIGATION, "module:zswap.compressor"]
    knobs = [discover(name, root) for name in names]
    assert [(knob.value, knob.domain) for knob in knobs] == [
        ("1", Range()),
        ("Y", Choices(("Y", "N"))),
        ("lzo", Text()),
    ]
    for name in ("tcp_cubic.bic_scale", "tcp_cubic.absent", "absent.hystart"):
        assert discover(f"module:{name}", root) is None


def test_try_measures_a_parameter_without_a_reboot_and_puts_it_back(try_set, world, root):
    assert try_set(f"{HYSTART}=0")[0] == 0
    (trial,) = world.run()[1]
    assert [(c.knob, c.old, c.new) for c in trial.changes] == [(HYSTART, "1", "0")]
    assert trial.observation.against_stock.ratio == pytest.approx(1.1, abs=0.005)
    assert (discover(HYSTART, root).value, world.timers, world.board.entered) == ("1", [], [])


@pytest.mark.parametrize(
    ("assignment", "fact"),
    [
        ("module:tcp_cubic.bic_scale=1", "that can be set"),
        ("module:absent.hystart=0", "that can be set"),
        (f"{HYSTART}=often", "0, 1"),
        ("module:zswap.enabled=maybe", "Y, N"),
        (HYSTART, "NAME.PARAMETER=VALUE"),
        ("module:hystart=0", "NAME.PARAMETER=VALUE"),
        ("module:*.hystart=0", "NAME.PARAMETER=VALUE"),
        ("module:../tcp_cubic.hystart=0", "NAME.PARAMETER=VALUE"),
        ("module:zswap.compressor=lz4 enabled", "NAME.PARAMETER=VALUE"),
        ("module:kernel.panic=0", "cmdline:NAME"),
        ("module:zswap.compressor=$x", "no plain value"),
    ],
)
def test_try_refuses_bad_input_before_any_campaign(try_set, world, assignment, fact):
    status, _, error = try_set(assignment)
    assert (status, fact in error, world.read()[0].request.purpose) == (2, True, "tune")


@pytest.mark.parametrize("policy", ["keep", "trade"])
def test_a_parameter_that_lowers_a_defence_is_not_tried(try_set, ctl, world, policy):
    assert lowered_defences([Change.parse(f"{MITIGATION}=N")], {}) == [MITIGATION]
    # Even a trade gives up at run time only what the catalog lists.
    ctl.settings.write_text(f'security = {{ policy = "{policy}", trade = ["{MITIGATION}"] }}')
    status, _, refusal = try_set(f"{MITIGATION}=N")
    assert (status, world.read()[0].request.purpose) == (2, "tune")
    assert ("security.trade" if policy == "keep" else "catalog") in refusal


def test_a_parameter_that_nothing_classifies_is_marked_so(try_set, world):
    try_set("module:zswap.compressor=lz4")
    assert world.run()[1][0].experiment.costs.unclassified == ["module:zswap.compressor"]


def test_the_search_crowns_it_and_the_champion_keeps_and_exports_it(world, root, ctl):
    world.settings.champion.automatic = True
    assert [change.assignment for change in champion(world.run()[1]).changes] == [f"{HYSTART}=0"]
    world.boot_champion()
    assert (discover(HYSTART, root).value, world.timers) == ("0", [])

    exported = ctl("export", "--format", "modprobe")[1]
    assert [line for line in exported.splitlines() if line[0] != "#"] == [
        "options tcp_cubic hystart=0"
    ]
    write_tree(root, {"etc/modprobe.d/autoosd.conf": exported})
    assert constraints(root).is_set(Change.parse(f"{HYSTART}=0"))


def test_undo_puts_back_every_parameter_and_a_read_only_one_is_never_written(world, root):
    names = [f"{HYSTART}=0", "module:zswap.enabled=Y", "module:tcp_cubic.bic_scale=1"]
    changes = list(map(Change.parse, names))
    assert runtime.apply(changes, 60, root) == changes[2:]
    assert [discover(change.knob, root).value for change in changes[:2]] == ["0", "Y"]
    assert world.timers == [60]
    runtime.undo()
    assert {name: (root / "sys/module" / name).read_text() for name in PARAMETERS} == PARAMETERS


def test_a_value_that_does_not_read_back_is_refused_and_put_back(world, root):
    with pytest.raises(KernelError, match="reads back as lz4"):
        runtime.apply([Change.parse("module:zswap.compressor=[lz4]")], None, root)
    assert discover("module:zswap.compressor", root).value == "lzo"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("etc/modprobe.d/tcp.conf", "options tcp_cubic hystart=1\n"),
        ("usr/lib/modprobe.d/tcp.conf", "options  tcp-cubic beta=717 \\\n hystart=1\n"),
        ("etc/modprobe.d/tcp.conf", "options loop\noptions tcp_cubic hystart=1\n"),
        ("etc/tmpfiles.d/tcp.conf", "w /sys/module/tcp_cubic/parameters/hystart - - - - 1\n"),
        ("proc/cmdline", "ro tcp_cubic.hystart=1\n"),
    ],
)
def test_the_administrators_setting_is_not_overridden(world, root, file, text):
    write_tree(root, {file: text})
    assert world.run()[1] == []
    for assignment in (f"{HYSTART}=0", "cmdline:tcp_cubic.hystart=0"):
        why = constraints(root).overridden(Change.parse(assignment))
        assert ("command line" if file == "proc/cmdline" else f"/{file}") in str(why)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("etc/modprobe.d/tcp.conf", "# options tcp_cubic hystart=1\noptions tcp_cubic beta=717\n"),
        ("etc/modprobe.d/tcp.conf.bak", "options tcp_cubic hystart=1\n"),
        ("proc/cmdline", "ro tcp_cubic.hystart=0 autoosd.nonce=1\n"),  # a champion's own
    ],
)
def test_what_is_no_setting_of_the_administrators(root, file, text):
    write_tree(root, {file: text})
    for assignment in (f"{HYSTART}=0", "cmdline:tcp_cubic.hystart=0"):
        assert constraints(root).overridden(Change.parse(assignment)) is None


@pytest.mark.parametrize("is_administered", [False, True])
def test_a_fleet_tunes_it_unless_a_board_has_set_it(tmp_path, root, world, is_administered):
    if is_administered:
        write_tree(root, {"etc/modprobe.d/tcp.conf": "options tcp_cubic hystart=1\n"})
    profile = PROFILE.but(
        objective="network throughput",
        runtime=space.read(root).values,
        administered=list(constraints(root).administered),
    )
    hub = Hub(tmp_path / "hub", now=Clock())
    fleet = Fleet(hub, 4, builders=0, step=200, campaign={"kconfig": False, "cmdline": False})
    fleet.gain = lambda names: 1.1 if f"{HYSTART}=0" in names else 1
    fleet.cap(fleet=4)
    for board in fleet.boards:
        classes.place(hub, board.id, profile)
    campaign = fleet.campaign()
    hub.close()
    leases = [lease for board in fleet.boards for lease in board.taken]
    assert (bool(campaign["champion"]), bool(leases)) == (not is_administered,) * 2
    if leases:
        world.next_campaign(purpose="sample", given=leases[0].changes, lease=1, boots=1)
        (trial,) = world.run()[1]
        (stock,), (candidate,) = trial.samples("stock"), trial.samples("candidate")
        assert candidate.score / stock.score == pytest.approx(1.1, abs=0.01)
