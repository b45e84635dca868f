"""arm64 and riscv64. They need `scripts/setup arm64` and `scripts/setup riscv64`."""

import os
import sys

import pytest

from autoosd.lab.lab import Lab
from autoosd.settings import CACHE_DIR


@pytest.mark.long
@pytest.mark.parametrize("arch", ["arm64", "riscv64"])
def test_a_guest_is_rescued_from_a_hang_and_boots_a_cross_built_kernel(arch):
    choices = {
        "arch": arch,
        "board": "lean",
        "trials": 2,
        "hang": 1,
        "set": ["campaign.sysctl = false", "campaign.correct = false", "bench.margin_percent = 50"],
        "vendor_config": os.environ.get(f"AUTOOSD_TEST_{arch.upper()}_CONFIG"),
    }
    result = Lab(CACHE_DIR / "lab", arch=arch).run(choices, fresh=True, stream=sys.stderr)
    hung, built = result.trials
    assert (result.status["status"], result.watchdog_resets) == ("finished", 3)  # two in the drill
    assert (hung["outcome"], " reset before the daemon" in hung["cause"]) == ("failed", True)
    assert (built["outcome"], built["changes"][0]["knob"][:7]) == ("measured", "CONFIG_")
