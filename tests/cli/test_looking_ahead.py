"""What try, plan, explain and doctor say before anything happens."""

import gzip
import lzma
import re
import struct

import pytest

from autoosd.bench.sample import Sample
from autoosd.cli import plan
from autoosd.doctor import Check, Doctor
from autoosd.host.topology import Topology
from autoosd.kexec import parameters
from autoosd.knobs.constraints import Constraints

STRINGS = b"\0nohz_full=\0noautogroup\0psi=\0mitigations\0no-kvmapf\0printk.time\0"


def bz_image(packed):
    """A boot sector, one sector of set-up, a decompressor with a parameter, and the payload."""
    header = bytearray(1024)
    header[0x1F1], header[0x202:0x206] = 1, b"HdrS"
    struct.pack_into("<II", header, 0x248, 16, len(packed))
    return bytes(header) + bytes(16) + packed + b"\0nokaslr\0"


@pytest.mark.parametrize(
    "image",
    [
        STRINGS + b"nokaslr\0",
        gzip.compress(STRINGS + b"nokaslr\0"),
        bz_image(gzip.compress(STRINGS)),
        bz_image(lzma.compress(STRINGS) + bytes(4)),
    ],
    ids=["plain", "gzip", "bzImage with gzip", "bzImage with xz"],
)
def test_a_kernels_image_tells_which_parameters_it_lacks(tmp_path, image):
    (tmp_path / "image").write_bytes(image)
    (tmp_path / "modules.builtin.modinfo").write_text("printk.parmtype=time:bool\0")
    known = ["nohz_full", "nohz-full", "no_kvmapf", "nokaslr", "printk.time", "systemd.unit"]
    wrong = ["nohz_ful", "printk.tim"]
    assert parameters.unknown([*known, *wrong], tmp_path / "image", tmp_path) == wrong


def test_an_image_that_cannot_be_read_refuses_no_parameter(tmp_path):
    (tmp_path / "image").write_bytes(bz_image(b"packed in a way that is not known"))
    assert parameters.unknown(["anything"], tmp_path / "image", tmp_path) == []


@pytest.fixture
def idle(world, ctl, monkeypatch):
    """The board, with no campaign under way and no drill passed."""
    monkeypatch.setattr("autoosd.kexec.formats.uncompressed", lambda image: STRINGS)
    ctl("stop")
    with world.store() as store:
        store.drill.delete()
    return world


def test_try_names_each_refusal_and_the_cost_before_it_starts(ctl, idle):
    asked = "noautogroup mitigations=off nohz_ful=1"
    status, reply, said = ctl("try", "--cmdline", asked, "--json")
    refusals = [line for line in said.splitlines() if line.startswith("Refused")]
    assert [line.split()[1] for line in refusals] == ["nohz_ful=1:", "mitigations=off:"]
    assert "reboots the machine 13 to 23 times" in said
    assert "drill" in said
    assert "up to 24 times" in said
    assert (status, reply["started"], len(reply["refused"])) == (0, True, 2)
    assert [change.setting for change in idle.requests[0].given] == ["noautogroup"]


@pytest.mark.parametrize("asked", ["nohz_ful=1", "mitigations=off"])
def test_try_starts_nothing_when_nothing_is_left(ctl, idle, asked):
    status, _, said = ctl("try", "--cmdline", asked)
    assert (status, idle.requests) == (2, [])
    assert f"Refused {asked}" in said


@pytest.mark.parametrize(("typed", "meant"), [("noautogrup", ["noautogroup"]), ("zebra=1", [])])
def test_try_suggests_the_parameter_that_was_misspelt(ctl, idle, typed, meant):
    assert re.findall(r"did you mean (\w+)", ctl("try", "--cmdline", typed)[2]) == meant


def test_a_dry_run_starts_and_stores_nothing(ctl, idle, tmp_path):
    before = {path: path.read_bytes() for path in (tmp_path / "state").glob("*.*")}
    status, _, said = ctl("try", "--cmdline", "psi=0", "--dry-run")
    assert (status, idle.requests) == (0, [])
    assert "gives up" in said
    assert before == {path: path.read_bytes() for path in before}
    assert not (tmp_path / "state/constraints.json").exists()


def test_try_names_the_defences_that_it_is_allowed_to_lower(ctl, idle):
    ctl.settings.write_text('security = { policy = "trade", trade = ["mitigations"] }')
    said = ctl("try", "--cmdline", "mitigations=off", "--dry-run")[2]
    assert "lowers the defences cmdline:mitigations" in said


@pytest.mark.parametrize(("answer", "starts"), [("n", 0), ("y", 1)])
def test_a_person_is_asked_before_less_is_tried(ctl, idle, monkeypatch, answer, starts):
    for stream in ("stdin", "stdout"):
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda prompt="": answer)
    ctl("try", "--cmdline", "noautogroup mitigations=off")
    assert len(idle.requests) == starts


def test_plan_lists_the_changes_that_the_campaign_then_tries(ctl, world, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("CONFIG_PSI=y\n")
    monkeypatch.setattr(Doctor, "examine", lambda self: [])
    monkeypatch.setattr("autoosd.kexec.image.stock_config", lambda settings: tmp_path / "config")
    monkeypatch.setattr(plan, "machine_identity", lambda settings: "board")
    monkeypatch.setattr(plan, "_time_suite", lambda settings, name: (5, [Sample(score=1)]))
    first = {change["setting"]: change for change in ctl("plan", "--json")[1]["first_changes"]}
    tried = {change.setting for trial in world.run()[1] for change in trial.own}
    assert first.keys() == tried
    assert first["psi=0"]["features"] == ["psi"]


def value(ctl, knob):
    (described,) = ctl("explain", knob, "--json")[1]["values"]
    return described


def test_explain_says_why_a_knob_was_or_was_not_tried(ctl, world):
    assert value(ctl, "psi")["here"] == "a campaign may try it"
    world.board.in_use = {"psi": "systemd-oomd is installed"}
    assert "systemd-oomd" in value(ctl, "psi")["here"]
    world.board.in_use = {}
    world.run()
    psi, off = value(ctl, "psi=0"), value(ctl, "mitigations=off")
    assert (psi["class"], psi["gives_up"], psi["trials"]) == ("feature", ["psi"], [1])
    assert (off["class"], off["trials"]) == ("defence", [])
    world.stock_config = world.stock_config | {"CONFIG_IRQ_FORCED_THREADING": "y"}
    world.next_campaign(baseline=None, stock_identity="newer")
    assert "meant for latency" in value(ctl, "threadirqs")["here"]


def test_explain_names_the_hardware_that_is_missing(ctl, world):
    without = Constraints(topology=Topology(absent_hardware=["nvme"]))
    world.board.constraints = lambda *stock: without
    world.stock_config = world.stock_config | {"CONFIG_NVME_CORE": "m"}
    world.run()
    world.next_campaign(baseline=None, stock_identity="newer")
    here = value(ctl, "nvme_core.default_ps_max_latency_us")["here"]
    assert here == "not tried: this machine has no NVMe disk"


@pytest.mark.parametrize("name", ["CONFIG_SCHEDSTATS", "SCHEDSTATS", "config_schedstats"])
def test_explain_takes_a_symbol_in_any_spelling(ctl, world, name):
    reply = ctl("explain", name, "--json")[1]
    assert (reply["knob"], reply["value"]) == ("CONFIG_SCHEDSTATS", "y")


def test_explain_suggests_a_name(ctl, world):
    status, reply, _ = ctl("explain", "thredirqs", "--json")
    assert (status, reply["hint"]) == (2, "did you mean threadirqs?")


@pytest.mark.parametrize(
    ("failing", "last_line"),
    [
        ("kconfig", ["boot parameters", "autoosctl plan"]),
        ("sysctl", ["cannot be tuned", "the remedy", "autoosctl doctor"]),
    ],
)
def test_doctor_ends_with_what_can_be_tuned_and_what_to_do(ctl, monkeypatch, failing, last_line):
    failed = Check(name="x", ok=False, detail="", remedy="the remedy", needed_for=failing)
    monkeypatch.setattr(Doctor, "examine", lambda self: [failed])
    assert all(words in ctl("doctor")[1].splitlines()[-1] for words in last_line)
