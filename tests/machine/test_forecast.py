import pytest

from autoosd.change import Change
from autoosd.knobs import lessons
from autoosd.machine.forecast import BOOT, Forecaster
from autoosd.machine.processes import Process
from autoosd.machine.snapshot import Snapshot
from autoosd.report import page
from autoosd.report.findings import Findings
from autoosd.settings import Settings
from tests.fakes import World

NIC = ["address:eth0:10.0.0.2", "device:virtio:virtio_net:1", "link:eth0"]
MACHINE = Forecaster(
    Snapshot(
        entries=dict.fromkeys([*NIC, "device:virtio:virtio_blk:1", "module:virtio_net"], "on")
        | dict.fromkeys(["unit:web.service", "port:tcp:80", "sysctl:kernel.sysrq"], "on")
        | {"mount:/": "ext4 rw", "mount:/data": "xfs rw"},
        needed_by={
            "driver:virtio_net": ["device:virtio:virtio_net:1"],
            "device:virtio:virtio_net:1": ["link:eth0"],
            "device:virtio:virtio_blk:1": ["mount:/"],
        },
        processes=[Process(pid=9, name="nginx", uid=0, unit="web.service", ports=["port:tcp:80"])],
    ),
    symbols={
        "virtio_net": ["CONFIG_VIRTIO_NET"],
        "xfs": ["CONFIG_XFS_FS"],
        "ext4": ["CONFIG_EXT4_FS"],
    },
)


@pytest.mark.parametrize(
    ("assignment", "lost", "breaks"),
    [
        ("cmdline:module_blacklist=other,virtio-net", NIC, True),
        ("cmdline:module_blacklist=other", [], False),
        ("cmdline:systemd.mask=web.service", ["port:tcp:80", "unit:web.service"], True),
        ("cmdline:psi=0", [], False),
        ("CONFIG_VIRTIO_NET=n", NIC, True),
        ("CONFIG_XFS_FS=n", ["mount:/data"], True),
        ("CONFIG_EXT4_FS=n", [BOOT, "mount:/"], True),
        ("CONFIG_EPOLL=n", [BOOT], True),
        ("CONFIG_MAGIC_SYSRQ=n", ["sysctl:kernel.sysrq"], False),
    ],
)
def test_what_goes_with_a_change(assignment, lost, breaks):
    effects = [Change.parse(assignment, old="y")]
    assert list(MACHINE.forecast(effects).losses) == lost
    assert bool(MACHINE.objection(effects)) == breaks


def test_a_forecast_break_is_refused_with_its_reason_and_never_booted(tmp_path):
    world = World(tmp_path)
    world.board.entries = {"unit:systemd-oomd.service": "running"}
    campaign, trials = world.run()
    (why,) = {r.why for r in campaign.search.refused if r.change.knob == "cmdline:psi"}
    assert why.startswith("by the forecast, unit:systemd-oomd.service would go: with psi=0, it")
    assert "cmdline:psi" not in {change.knob for trial in trials for change in trial.changes}
    with world.store() as store:
        assert "Not built or booted" in page.render(Findings.of(store, Settings()))


def test_a_surprise_becomes_a_lesson_that_the_next_forecast_knows(tmp_path):
    world = World(tmp_path)
    world.board.sysctls_with = lambda words: ["sysctl:a"] * ("CONFIG_SCHEDSTATS=n" not in words)
    first, second = world.run()[1]
    assert (first.forecast.surprises, second.forecast.surprises) == ([], ["sysctl:a"])
    (lesson,) = (x for x in lessons.load(tmp_path).lessons if x.finding == "surprise")
    assert (lesson.changes, lesson.lost) == (["CONFIG_SCHEDSTATS=n"], ["sysctl:a"])
    with world.store() as store:
        assert "Against the forecast, these went: <code>sysctl:a</code>" in page.render(
            Findings.of(store, Settings())
        )
    world.next_campaign(purpose="try", given=second.own)
    again = world.run()[1][-1].forecast
    assert (list(again.losses), again.surprises) == (["sysctl:a"], [])
