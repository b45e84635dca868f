"""Verdicts in a real guest."""

import json

import pytest

# The kernel ignores it, so the candidate is the stock kernel.
NOTHING = "autoosctl try --cmdline lab.nothing=1"


def one_trial(watch, script):
    watch.run(f"systemctl is-system-running --wait; {script}")
    watch.wait_for(r"^campaign \d+ finished", patience=3600)
    print(watch.run("autoosctl trials"))
    return json.loads(watch.run("autoosctl trials --json"))["trials"][-1]


@pytest.mark.long
@pytest.mark.parametrize("counted", [True, False], ids=["instructions", "wall-clock"])
def test_stock_against_itself_gives_no_champion(power_on, counted):
    with power_on(counted) as watch:
        watch.run("autoosctl stop; setting 'bench.screen_boots = 3'")
        # On a busy host, a trial on the wall clock may rightly be abandoned.
        assert any(one_trial(watch, NOTHING)["outcome"] == "measured" for _ in range(3))
        assert json.loads(watch.run("autoosctl status --json"))["champion"] is None
