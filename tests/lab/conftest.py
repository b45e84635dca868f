import sys

import pytest

from autoosd.lab.follow import Follower
from autoosd.lab.lab import Lab
from autoosd.lab.progress import Progress
from autoosd.settings import CACHE_DIR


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
    for name in ("roots", "builder"):
        (shared / name).mkdir(exist_ok=True)
        if not (folder / name).exists():
            (folder / name).symlink_to(shared / name)
    return folder


@pytest.fixture
def lab(lab_dir):
    return Lab(lab_dir)


def follower(lab, plan, guest):
    progress = Progress(plan, lab.builder_dir, sys.stderr)
    return Follower(guest, progress, lab.run_dir(plan.board) / "events.log", patience=3600)


def shell(guest, script):
    completed = guest.run("sh", "-ec", script)
    assert completed.status == 0, completed.errors
    return completed.output.strip()
