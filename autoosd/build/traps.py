"""What a distribution's config asks of a toolchain, and what another toolchain takes from it."""

from importlib.util import find_spec

from autoosd.build.baseline import BTF
from autoosd.host import process
from autoosd.kconfig import config as configs
from autoosd.kconfig.config import Config
from autoosd.kconfig.keep import KeepList
from autoosd.kconfig.tree import Menu

_PROGRAMS = {
    "KERNEL_BZIP2": "bzip2",
    "KERNEL_LZ4": "lz4",
    "KERNEL_LZO": "lzop",
    "KERNEL_XZ": "xz",
    "KERNEL_ZSTD": "zstd",
    "MODULE_COMPRESS_XZ": "xz",
    "MODULE_COMPRESS_ZSTD": "zstd",
    "MODULE_SIG": "openssl",
}


def missing_programs(config: Config) -> list[str]:
    wanted = {name for symbol, name in _PROGRAMS.items() if config.get(f"CONFIG_{symbol}") == "y"}
    missing = sorted(name for name in wanted if not process.which(name))
    return missing if find_spec("kconfiglib") else [*missing, "Python's kconfiglib"]


def lost_defences(stock: Config, rebuilt: Config) -> list[str]:
    """Such as Clang's control-flow integrity, which olddefconfig drops without a word."""
    keep = KeepList(Menu(title="Linux"))
    changes = configs.difference(stock, rebuilt)
    # A symbol that the stock config does not name has its default there too.
    return [c.knob for c in changes if c.knob in stock and keep.lowers_defence(c)]


def differences(stock: Config, rebuilt: Config, compiler: str, btf: bool) -> list[str]:
    """How every built kernel will differ from stock, before any tuning."""
    found = []
    original = stock.get("CONFIG_CC_VERSION_TEXT", "").strip('"')
    if original and original.partition(" ")[2] != compiler.partition(" ")[2]:
        found.append(f"stock was built by {original}")
    if stock.get(BTF) == "y" and not btf:
        found.append("no BTF, unless build.btf is set")
    if stock.get("CONFIG_RUST") == "y" and rebuilt.get("CONFIG_RUST") != "y":
        found.append("no Rust")
    if stock.get("CONFIG_SYSTEM_TRUSTED_KEYS", '""') != '""' or "CONFIG_MODULE_SIG_KEY" in stock:
        found.append("a signing key of its own, and none of the distribution's")
    return found
