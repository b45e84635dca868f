"""Makes a config safe to hand to Kbuild, which pastes strings into make rules and shell lines."""

import re

from autoosd.kconfig.config import Config

# Only the running kernel reads these. Any other string falls back to its default: it may name
# a file to copy into the image, or a signing key that only the distribution has.
_RUNTIME_STRINGS = frozenset(
    f"CONFIG_{name}"
    for name in (
        "ANDROID_BINDER_DEVICES",
        "CMDLINE",
        "DEFAULT_HOSTNAME",
        "DEFAULT_INIT",
        "EXFAT_DEFAULT_IOCHARSET",
        "FAT_DEFAULT_IOCHARSET",
        "LSM",
        "MODPROBE_PATH",
        "NLS_DEFAULT",
        "PM_STD_PARTITION",
        "RTC_HCTOSYS_DEVICE",
        "RTC_SYSTOHC_DEVICE",
        "STATIC_USERMODEHELPER_PATH",
        "UEVENT_HELPER_PATH",
    )
)
_INERT_STRING = re.compile(r'"[\w ,./:=@+-]*"', re.ASCII)


def sanitize(config: Config) -> Config:
    return {
        name: value
        for name, value in config.items()
        if not value.startswith('"')
        or (name in _RUNTIME_STRINGS and _INERT_STRING.fullmatch(value))
    }
