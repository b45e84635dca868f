import errno
import os
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.errors import AutoosdError, explain
from autoosd.host import cmdline, files, process

AUTOGROUP = Path("/proc/self/autogroup")


def test_the_stock_command_line_keeps_its_quoting_and_its_init_arguments():
    stock = 'ro dyndbg="file a.c  +p" panic=0 -- single "x  y"'
    extended = cmdline.extend(stock, ["panic=10"], 200)
    assert extended == 'ro dyndbg="file a.c  +p" panic=0 panic=10 -- single "x  y"'
    assert cmdline.parameters(extended) == {"ro": "", "dyndbg": "file a.c  +p", "panic": "10"}


@given(st.text(alphabet='ab="- \t'))
def test_an_added_parameter_is_always_seen_and_changes_no_other(stock):
    try:
        extended = cmdline.extend(stock, ["nonce=1"], 2047)
    except AutoosdError:
        assert stock.count('"') % 2
    else:
        assert cmdline.parameters(extended) == cmdline.parameters(stock) | {"nonce": "1"}


@pytest.mark.parametrize("word", ["a b", "a=1\n", 'a="b"', "--", "init=/bin/sh", ""])
def test_only_plain_parameters_are_added(word):
    with pytest.raises(AutoosdError, match="not a plain boot parameter"):
        cmdline.extend("ro", [word], 2047)


def test_a_module_may_start_with_a_digit_and_a_runlevel_may_not_be_given():
    words = ["8250.nr_uarts=1", "3w-9xxx.use_msi=1", "6", "1.", "3=3"]
    assert list(filter(cmdline.is_plain, words)) == words[:2]


def test_a_command_line_that_the_kernel_would_cut_is_refused():
    with pytest.raises(AutoosdError, match="longer than 9 bytes"):
        cmdline.extend("ro", ["nonce=1"], 9)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write_text(tmp_path / "f", "old")
    with pytest.raises(OSError) as raised, files.replacing(tmp_path / "f") as scratch:
        scratch.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert str(explain(raised.value)) == "the disk is full; free some space, then try again"


def test_a_failing_program_is_one_line():
    with pytest.raises(process.ProgramError, match="sh failed with status 3: a / b; "):
        process.run(["sh", "-c", "echo a >&2; echo b >&2; exit 3"])
    with pytest.raises(AutoosdError, match="no-such-program is not installed"):
        process.run(["no-such-program"])


def at_low_priority(script):
    # It waits for its input, which is sent only once its autogroup has been set.
    return process.run(["sh", "-c", f"read line; {script}"], feed=b"\n", low_priority=True)


def test_a_low_priority_program_yields_the_processor_the_disk_and_memory():
    output = at_low_priority("nice; ionice; cat /proc/self/oom_score_adj")
    assert output.split() == ["19", "idle", "1000"]


@pytest.mark.skipif(not AUTOGROUP.exists(), reason="this kernel has no autogroup")
@pytest.mark.skipif(os.geteuid() != 0, reason="other users may set ten autogroups a second")
def test_a_low_priority_program_yields_to_other_sessions_too():
    own = AUTOGROUP.read_text()
    assert at_low_priority(f"cat {AUTOGROUP}").endswith(" nice 19\n")
    assert AUTOGROUP.read_text() == own


def test_a_program_takes_its_children_with_it():
    with process.started(["sh", "-c", "sleep 600 & echo $!; wait"]) as child:
        grandchild = psutil.Process(int(child.stdout.readline()))
    deadline = time.monotonic() + 30
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if grandchild.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(grandchild.pid)
