"""The baseline: the stock config, less only what cannot be had outside the distribution."""

from autoosd.build.sanitize import sanitize
from autoosd.errors import AutoosdError
from autoosd.kconfig.config import Config
from autoosd.kconfig.tree import Resolver

BTF = "CONFIG_DEBUG_INFO_BTF"


def from_stock(stock: Config, resolver: Resolver, btf: bool) -> Config:
    """Return the baseline, resolved. It has debug information only for the sake of `btf`."""
    config = sanitize(stock) | {"CONFIG_LOCALVERSION_AUTO": "n"}
    if "CONFIG_WERROR" in config:  # another compiler has other warnings
        config["CONFIG_WERROR"] = "n"
    if not (btf and stock.get(BTF) == "y"):
        # Debug information doubles a build's time and takes ten times the disk.
        plain = {name: value for name, value in config.items() if "_DEBUG_INFO" not in name}
        return resolver.resolve(plain | {"CONFIG_DEBUG_INFO_NONE": "y"})
    config = resolver.resolve(config)
    if config.get(BTF) != "y" or config.get("CONFIG_PAHOLE_VERSION") == "0":
        raise AutoosdError(
            "BTF needs pahole", "install it where the builds run, or unset build.btf"
        )
    return config
