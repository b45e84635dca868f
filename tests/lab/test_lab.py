"""The lab's logic. tests/lab runs the lab itself."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.errors import AutoosdError, InputError
from autoosd.lab import disk, installer, qemu
from autoosd.lab.distributions import DISTRIBUTIONS
from autoosd.lab.estimate import Built, Estimate, boot_step
from autoosd.lab.lab import Lab, _continued
from autoosd.lab.plan import BOARDS, Plan
from autoosd.settings import WatchdogSettings
from autoosd.settings_files import load_settings
from tests.conftest import write_tree


def test_the_estimate_learns_how_slow_this_host_is():
    estimate, boot = Estimate(Plan.chosen(full=False)), BOARDS["debian"].boot_seconds
    for number in range(1, 6):
        estimate.reached(boot_step(1, number), now=number * 3 * boot)
    # This boot, the sixth, and the way back to stock.
    left = estimate.seconds_left(Built(), now=15 * boot)
    assert left == pytest.approx(3 * 3 * boot, rel=0.15)
    assert estimate.seconds_left(Built(), now=16 * boot) == pytest.approx(left - boot)


def test_the_estimate_counts_builds_until_their_trial_boots():
    estimate, board = Estimate(Plan(trials=2, set=["campaign.sysctl = false"])), BOARDS["debian"]
    booting = estimate.seconds_left(Built(2, 0, 0), now=0)
    assert estimate.seconds_left(Built(), now=0) == booting + 2 * board.objects / 2
    assert estimate.seconds_left(Built(1, 50, 20), now=0) == booting + (board.objects - 20) / 2
    estimate.reached(boot_step(2, 1), now=0)
    assert estimate.seconds_left(Built(), now=0) == pytest.approx(16 * board.boot_seconds)


def test_a_quick_run_builds_nothing_and_lowers_no_defence(tmp_path):
    disk._write_settings(tmp_path / "autoosd", Plan.chosen(full=False), "token")
    settings = load_settings(directory=tmp_path / "autoosd")
    assert (settings.campaign.stages, settings.security.policy) == (["cmdline"], "keep")


@pytest.mark.parametrize(
    ("choices", "goes_on"),
    [
        ({"full": True}, True),
        ({"full": False}, False),
        ({"full": True, "watchdog": "tco"}, False),
    ],
)
def test_a_full_run_goes_on_from_a_finished_quick_one(tmp_path, choices, goes_on):
    write_tree(tmp_path, {"plan.json": Plan.chosen(full=False).dump_json(), "done": ""})
    plan = _continued(tmp_path, Plan.chosen(**choices), choices)
    assert bool(plan) == goes_on == (not (tmp_path / "done").exists())
    if plan:  # and once it is interrupted, it is resumed with no option
        assert (plan.earlier_trials, plan.trials) == (1, 3)
        assert _continued(tmp_path, Plan.chosen(full=False), {}) == plan


@given(st.lists(st.dictionaries(st.text(), st.text())), st.integers(1, 30))
def test_messages_survive_any_splitting_and_a_torn_line(messages, size):
    data = b'{"torn": "by a res\n' + "".join(json.dumps(m) + "\n" for m in messages).encode()
    lines = qemu._Lines()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [message for piece in pieces for message in lines.feed(piece)] == messages


@pytest.mark.parametrize("arch", ["x86_64", "arm64", "riscv64"])
def test_the_guest_reaches_nothing_but_its_forwards(tmp_path, arch):
    write_tree(tmp_path, {"a,b/disk": ""})
    forwards = {"10.0.2.100:80": ("127.0.0.1", 5)}
    argv = qemu.command_line(tmp_path / "a,b", Plan(arch=arch), forwards, True)
    assert "restrict=on" in argv[argv.index("-netdev") + 1].split(",")
    assert argv[argv.index("-drive") + 1].startswith(f"file={tmp_path}/a,,b/disk,")


def test_clean_deletes_only_from_a_lab(tmp_path):
    for name in ("runs", "builder"):
        (tmp_path / name).mkdir()
    assert Lab(tmp_path).clean(everything=True) == []
    (tmp_path / "roots.lock").touch()
    assert Lab(tmp_path).clean(everything=False) == [tmp_path / "runs"]
    assert (tmp_path / "builder").exists()


@pytest.mark.parametrize("board", DISTRIBUTIONS)
def test_a_distributions_board_boots_through_firmware_with_the_tco(tmp_path, board):
    argv = qemu.command_line(tmp_path, Plan.chosen(board=board), {}, counted=True)
    assert not {"-kernel", "-append"} & set(argv)
    assert sum("if=pflash" in word for word in argv) == 2
    assert "ICH9-LPC.noreboot=false" in argv
    assert Plan.chosen(board=board, watchdog="ipmi").watchdog == "ipmi"


@pytest.mark.parametrize("board", DISTRIBUTIONS)
def test_a_distributions_board_has_the_default_watchdog_settings(tmp_path, board):
    disk._write_settings(tmp_path / "autoosd", Plan(board=board, vendor_config="any"), "token")
    assert load_settings(directory=tmp_path / "autoosd").watchdog == WatchdogSettings()


def test_a_distributions_board_shares_no_root_and_no_objects(tmp_path):
    lab, boards = Lab(tmp_path), ["debian", *DISTRIBUTIONS]
    assert len({lab.root_of(board).folder for board in boards}) == len(boards)
    plans = [Plan(board=board, vendor_config="any") for board in boards] + [Plan(board="fedora")]
    assert len({lab.builder_dir_of(plan) for plan in plans}) == len(plans)
    assert lab.root_of("lean") == lab.root


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"board": "fedora", "arch": "arm64"}, "--board fedora is only for x86_64"),
        ({"board": "debian", "vendor_config": __file__}, "takes no --vendor-config"),
        ({"board": "ubuntu", "vendor_config": "/nowhere"}, "/nowhere does not exist"),
    ],
)
def test_options_that_do_not_suit_the_board_are_refused(choices, cause):
    with pytest.raises(InputError, match=cause):
        Plan.chosen(**choices).check()


def test_an_installer_that_stops_short_is_an_error(tmp_path, monkeypatch):
    write_tree(tmp_path, {"disk": "", "install.log": "+ echo lab: installed\nKernel panic\n"})
    monkeypatch.setattr(qemu, "one_boot", lambda *arguments, **options: ["true"])
    with pytest.raises(AutoosdError, match="the installer failed"):
        installer.install(tmp_path)
