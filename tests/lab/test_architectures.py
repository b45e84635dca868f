"""arm64 and riscv64. They need `scripts/setup arm64` and `scripts/setup riscv64`."""

import os
import sys

import pytest

from autoosd.lab.lab import Lab
from autoosd.settings import CACHE_DIR


@pytest.mark.long
@pytest.mark.parametrize("arch", ["arm64", "riscv64"])
def test_a_guest_is_rescued_from_a_hang_and_boots_a_cross_built_kernel(arch):
    vendor = os.environ.get(f"AUTOOSD_TEST_{arch.upper()}_CONFIG")
    brief = ["campaign.sysctl = false", "campaign.correct = false", "bench.margin_percent = 50"]
    choices = {
        "arch": arch,
        "board": "lean",
        "trials": 2,
        "hang": 1,
        # A vendor's config is slow to build, and its stock kernel is cross-built already.
        "set": [*brief, f"campaign.kconfig = {'false' if vendor else 'true'}"],
        "vendor_config": vendor,
    }
    result = Lab(CACHE_DIR / "lab", arch=arch).run(choices, fresh=True, stream=sys.stderr)
    hung, booted = result.trials
    # Three resets are the drill's.
    assert (result.status["status"], result.watchdog_resets) == ("finished", 4)
    assert (hung["outcome"], " reset before the daemon" in hung["cause"]) == ("failed", True)
    assert booted["outcome"] == "measured"
    assert booted["changes"][0]["knob"].startswith("cmdline:" if vendor else "CONFIG_")
