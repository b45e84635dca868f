import sys
from contextlib import contextmanager

import pytest

from autoosd.host import files
from autoosd.lab.distributions import DISTRIBUTIONS
from autoosd.lab.follow import Follower
from autoosd.lab.lab import Lab
from autoosd.lab.progress import Progress
from autoosd.lab.rig import Watch, ready_board
from autoosd.settings import CACHE_DIR
from tests.packages.conftest import deb  # noqa: F401


@pytest.fixture
def lab_dir(request):
    return own_lab_dir(request.node.name)


def own_lab_dir(name):
    """A lab with runs of its own, which shares the Debian root and the builds of the usual one.

    It stays after the test, for its logs.
    """
    shared = CACHE_DIR / "lab"
    folder = shared / "runs/tests" / name
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("roots", "builder", *(f"builder-{kernel}" for kernel in ("uefi", *DISTRIBUTIONS))):
        (shared / name).mkdir(exist_ok=True)
        if not (folder / name).exists():
            (folder / name).symlink_to(shared / name)
    return folder


@pytest.fixture
def lab(lab_dir):
    return Lab(lab_dir)


@pytest.fixture(scope="session")
def packaged_board(deb):  # noqa: F811
    """With the .deb, drilled, and paused in its first trial. Tests use throwaway copies."""
    lab = Lab(own_lab_dir("package"))
    return ready_board(lab, "i6300esb", fresh=True, say=print, package=str(deb))


@pytest.fixture
def power_on(packaged_board, request):
    rig, plan = packaged_board
    logs = rig.run_dir(plan.board) / request.node.name
    files.remove_tree(logs)
    logs.mkdir()

    @contextmanager
    def powered(counted=True):
        with rig.powered(plan, print, counted, throwaway=logs) as guest:
            watch = Watch(guest, logs / "watch.log")
            watch.run("systemctl is-system-running --wait")
            yield watch

    return powered


def follower(lab, plan, guest):
    progress = Progress(plan, lab.builder_dir_of(plan), sys.stderr)
    return Follower(guest, progress, lab.run_dir(plan.board) / "events.log", patience=3600)


def shell(guest, script):
    completed = guest.run("sh", "-ec", script)
    assert completed.status == 0, completed.errors
    return completed.output.strip()
