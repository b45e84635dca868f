"""The lab's logic. tests/lab runs the lab itself."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.lab import qemu
from autoosd.lab.lab import Lab
from autoosd.lab.plan import BOARDS, Plan
from autoosd.lab.progress import Built, Estimate
from tests.conftest import write_tree


def test_the_estimate_learns_how_long_a_boot_takes():
    estimate = Estimate(Plan(trials=1, set=["campaign.sysctl = false"]))
    for boot in range(1, 5):
        estimate.jumped(1, boot, now=boot * 200)
    assert estimate.seconds_left(Built(), now=800) == pytest.approx(7.5 * 200)


def test_the_estimate_counts_builds_until_their_trial_boots():
    estimate, board = Estimate(Plan(trials=2, set=["campaign.sysctl = false"])), BOARDS["debian"]
    booting = 33.5 * board.boot_seconds
    assert estimate.seconds_left(Built(), now=0) == booting + 2 * board.objects / 2
    assert estimate.seconds_left(Built(1, 50, 20), now=0) == booting + (board.objects - 20) / 2
    assert estimate.seconds_left(Built(2, 60, 0), now=999) == booting
    estimate.jumped(2, 1, now=0)
    assert estimate.seconds_left(Built(), now=0) == pytest.approx(15.5 * board.boot_seconds)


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
