"""Runs in a chroot of the guest's files: builds the baseline, so the guest can build on it."""

import os
import shutil
from pathlib import Path

from autoosd.build.kconfig import config as configs
from autoosd.build.native import NativeBuilder
from autoosd.host.arch import this_arch
from autoosd.settings import BuildSettings
from autoosd.settings_files import load_settings

build = load_settings().build
builder = NativeBuilder(
    build.source, this_arch(), build.cache_dir, BuildSettings(jobs=os.cpu_count())
)
builder.toolchain()  # unpacks the source, which clears the objects
shutil.move("/seed", build.cache_dir / "objects")
modules = {path.stem for path in Path("/lib/modules").rglob("*.ko")}
builder.build(builder.cut(configs.read(next(Path("/boot").glob("config-*"))), modules), id)

# Whatever the candidate turns out to be, the guest must compile these, with no cache to help.
for path in sorted((build.cache_dir / "objects/lib").glob("*.o"))[:20]:
    path.unlink()
shutil.rmtree(build.cache_dir / "ccache")
