"""A profile-guided build of the lean kernel, on a builder, from counts that a guest has taken."""

import json

import pytest

TRY = """
autoosctl stop
setting 'bench.screen = false'
autoosctl try --set compiler:pgo=y
"""


@pytest.mark.long
def test_a_training_kernel_is_booted_and_the_guided_one_is_faster(power_on):
    with power_on() as watch:
        watch.run(TRY)
        watch.wait_for("counting what the benchmark runs", patience=3600)
        watch.wait_for(r"^campaign 2 finished", patience=2 * 3600)
        trial = json.loads(watch.run("autoosctl trials --json"))["trials"][-1]
        print(watch.run(f"autoosctl show {trial['id']}; ls -l /var/cache/autoosd/profiles"))
    assert (trial["verdict"], trial["changes"][0]["knob"]) == ("better", "compiler:pgo")
