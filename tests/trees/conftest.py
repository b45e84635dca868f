"""Debian 12's two kernel sources, fetched with apt and kept between runs."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

from autoosd.build.native import NativeBuilder
from autoosd.host.arch import arch_named

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "autoosd/trees")
SERIES = ("6.1", "6.12")
_FETCH = """
apt-get -qq download linux-source-$1 linux-config-$1
for package in *.deb; do dpkg -x $package .; rm $package; done
xzcat usr/src/linux-config-$1/config.amd64_none_amd64.xz >amd64.config
tar -xf usr/src/linux-source-$1.tar.xz --transform 's,^linux-source-[0-9.]*,linux,S'
rm -r usr
touch whole
"""


def fetched(series):
    """The folder with `linux` and `amd64.config`."""
    folder = CACHE / series
    if not (folder / "whole").exists():
        if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
            pytest.skip("only Debian 12's archive has these sources")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["sh", "-ec", _FETCH, "sh", series], cwd=folder, check=True)
    return folder


def builder_for(series, arch="x86"):
    return NativeBuilder(fetched(series) / "linux", arch_named(arch), CACHE / series / "cache")


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.trees)
