"""The whole loop in a real guest, with the .deb, run from a wheel outside the checkout."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.packages.conftest import build


@pytest.fixture
def autoosctl(tmp_path):
    checkout = Path(__file__).parents[2]
    pip = [tmp_path / "venv/bin/pip", "--quiet"]
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout], check=True)
    subprocess.run([*pip, "install", "--use-pep517", *tmp_path.glob("*.whl")], check=True)
    return tmp_path / "venv/bin/autoosctl"


@pytest.mark.lab
def test_a_hang_an_interruption_and_a_built_kernel(autoosctl, lab_dir, tmp_path):
    run = [autoosctl, "lab", "run", "--dir", lab_dir, "--board", "lean", "--json"]
    first = ["--fresh", "--hang", "2", "--set", "campaign.correct=false"]
    first += ["--package", build("debian", tmp_path)]
    pipes = {"cwd": "/", "text": True, "stdout": subprocess.PIPE}
    children = []
    with subprocess.Popen([*run, *first], stderr=subprocess.PIPE, **pipes) as lab:
        for line in lab.stderr:
            print(line, end="", file=sys.stderr)
            if "asking the catalog" in line and not children:
                children = psutil.Process(lab.pid).children(recursive=True)
                assert any(child.name().startswith("qemu") for child in children)
                lab.send_signal(signal.SIGTERM)
        assert json.load(lab.stdout)["error"] == "interrupted"
    assert not psutil.wait_procs(children, timeout=10)[1]

    result = json.loads(subprocess.run(run, check=True, **pipes).stdout)
    live, hung, built = result["trials"]
    assert (live["outcome"], live["changes"][0]["knob"][:7]) == ("measured", "sysctl:")
    assert (result["status"], result["watchdog_resets"]) == ("finished", 4)  # three in the drill
    assert (result["drill"]["stage"], result["drill"]["recipe"]["lock"]) == ("passed", True)
    assert (hung["outcome"], hung["changes"][0]["knob"][:8]) == ("failed", "cmdline:")
    assert hung["cause"] == "watchdog reset before the daemon started"
    assert (built["outcome"], built["changes"][0]["knob"][:7]) == ("measured", "CONFIG_")
    assert hung["cause"] in (lab_dir / "runs/lean/report.html").read_text()
    assert built["low"] <= built["ratio"] <= built["high"]
