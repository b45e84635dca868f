"""Debian 12's two kernel sources and Debian's newest, fetched with apt and kept between runs."""

import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

from autoosd.build.native import NativeBuilder
from autoosd.host import files
from autoosd.host.arch import arch_named

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "autoosd/trees")
SERIES = ("6.1", "6.12")
NEWEST = "newest"
_FETCH = """
series=$1; shift
apt-get -qq "$@" download linux-source-$series linux-config-$series
for package in *.deb; do dpkg -x $package .; rm $package; done
xzcat usr/src/linux-config-$series/config.amd64_none_amd64.xz >amd64.config
tar -xf usr/src/linux-source-$series.tar.xz --transform 's,^linux-source-[0-9.]*,linux,S'
rm -r usr
touch whole
"""


def _output(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


@cache
def _newest():
    """The last series in sid or experimental, and the options with which apt sees it."""
    debian = ["Origin: Debian", "Label: Debian", "Identifier: Packages"]
    mirrors = _output("apt-get", "indextargets", "--format=$(REPO_URI)", *debian).split()
    if not mirrors:
        pytest.skip("apt knows no Debian mirror")
    folder = CACHE / "apt"
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    lines = (f"deb [arch=amd64] {mirrors[0]} {suite} main\n" for suite in ("sid", "experimental"))
    (folder / "sources.list").write_text("".join(lines))
    options = [
        f"-oDir::Etc::SourceList={folder}/sources.list",
        "-oDir::Etc::SourceParts=/dev/null",
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
    ]
    with files.locked(folder / "update.lock"):  # apt itself does not wait for another test run
        _output("apt-get", *options, "-qq", "--error-on=any", "update")
    names = _output("apt-cache", *options, "pkgnames", "linux-source-")
    found = re.findall(r"^linux-source-(\d+)\.(\d+)$", names, re.MULTILINE)
    return ".".join(max(found, key=lambda pair: tuple(map(int, pair)))), options


def fetched(series):
    """The folder with `linux` and `amd64.config`."""
    series, options = _newest() if series == NEWEST else (series, [])
    folder = CACHE / series
    if not (folder / "whole").exists():
        if not options and platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
            pytest.skip("only Debian 12's archive has these sources")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["sh", "-ec", _FETCH, "sh", series, *options], cwd=folder, check=True)
    return folder


def builder_for(series, arch="x86"):
    folder = fetched(series)
    return NativeBuilder(folder / "linux", arch_named(arch), folder / "cache")


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.trees)
