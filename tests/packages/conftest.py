"""The real packages, built once for all of these tests."""

import subprocess
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]


def output(*argv, check=True, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def build(kind, folder):
    output(TOP / "packaging" / kind / "build", folder)
    return next(folder.glob("autoosd_*.deb" if kind == "debian" else "autoosd-*.noarch.rpm"))


@pytest.fixture(scope="session")
def deb(tmp_path_factory):
    return build("debian", tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="session")
def rpm(tmp_path_factory):
    return build("rpm", tmp_path_factory.mktemp("rpm"))


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.packages)
