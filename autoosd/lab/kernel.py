"""The stock kernel of a board that does not run Debian's."""

from pathlib import Path

from autoosd.build import bootstrap
from autoosd.build.native import NativeBuilder
from autoosd.host import files
from autoosd.host.arch import Arch
from autoosd.host.data import PACKAGE_DIR
from autoosd.kconfig import config as configs
from autoosd.kconfig.config import Config
from autoosd.lab.root import DebianRoot

_WATCHDOG = ["CONFIG_I6300ESB_WDT"]


def _fragment(name: str) -> Config:
    path = PACKAGE_DIR / f"lab/{name}.fragment"
    return configs.read(path) if path.exists() else {}


def stock(
    root: DebianRoot, builder_dir: Path, vendor: str | None = None
) -> tuple[NativeBuilder, Config]:
    """The smallest kernel that works, or what `bootstrap` makes of a vendor's config."""
    arch: Arch = root.arch
    # In the campaign's own folder, so that its baseline is all but built.
    builder = NativeBuilder(root.source, arch, builder_dir, flavour="lean")
    board = _fragment(arch.kbuild)
    if vendor:
        devices = _fragment("virtio") | board
        base = bootstrap.base(builder, configs.read(Path(vendor)), devices, modules=[])
        return builder, bootstrap.configure(builder, base, _WATCHDOG)
    config = builder.complete(_fragment("lean") | board)
    return builder, bootstrap.configure(builder, config, drivers=[]) if board else config


def install(tree: Path, builder: NativeBuilder, config: Config) -> None:
    """In place of Debian's, as a board's vendor would."""
    for folder in (tree / "boot", tree / "usr/lib/modules"):
        files.remove_tree(folder)
    bootstrap.lay_out(builder, config, tree, lambda objects: None)
