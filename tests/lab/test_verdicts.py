"""Verdicts in a real guest."""

import json

import pytest

from autoosd.lab.rig import Watch, ready_board

# The kernel ignores it, so the candidate is the stock kernel.
NOTHING = "autoosctl try --cmdline lab.nothing=1"


def one_trial(watch, script):
    watch.run(f"systemctl is-system-running --wait; {script}")
    watch.wait_for(r"^campaign \d+ finished", patience=3600)
    print(watch.run("autoosctl trials"))
    return json.loads(watch.run("autoosctl trials --json"))["trials"][-1]


@pytest.fixture
def powered(lab):
    rig, plan = ready_board(lab, "i6300esb", fresh=True, say=print)
    logs = rig.run_dir(plan.board)
    return lambda counted: rig.powered(plan, print, counted, throwaway=logs), logs


@pytest.mark.long
def test_stock_against_itself_gives_no_champion(powered):
    power_on, logs = powered
    for counted, trials in ((True, 1), (False, 3)):
        with power_on(counted) as guest:
            watch = Watch(guest, logs / "watch.log")
            watch.run("autoosctl stop; setting 'bench.screen_boots = 3'")
            outcomes = []
            for _ in range(trials):
                outcomes.append(one_trial(watch, NOTHING)["outcome"])
                assert json.loads(watch.run("autoosctl status --json"))["champion"] is None
            assert "measured" in outcomes  # on a busy host, some are rightly abandoned
