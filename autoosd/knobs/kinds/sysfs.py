"""Files in /sys, as `sysfs:a/b`. Only the catalog's values are ever written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from autoosd.change import Change
from autoosd.host import files
from autoosd.knobs.domain import Choices, Domain
from autoosd.knobs.kind import Export, KernelFacts, Risk, RuntimeKind, read_value

# A rotating disk needs its scheduler, its merging and its throttling of write-back.
_SOLID_DISKS_ONLY = {f"block/*/queue/{name}" for name in ("scheduler", "nomerges", "wbt_lat_usec")}
# Files whose choices are listed in another.
_CHOICES_BESIDE = {
    "scaling_governor": "scaling_available_governors",
    "energy_performance_preference": "energy_performance_available_preferences",
}


def _tmpfiles(changes: Sequence[Change]) -> str:
    for_all = (change for change in changes if change.name not in _SOLID_DISKS_ONLY)
    return "".join(f"w- /sys/{change.name} - - - - {change.new}\n" for change in for_all)


def _udev_rules(changes: Sequence[Change]) -> str:
    """Render the values for solid disks, which tmpfiles.d cannot tell from rotating ones."""
    match = 'ACTION=="add|change", SUBSYSTEM=="block", DEVPATH!="/devices/virtual/*"'
    return "".join(
        f'{match}, ATTR{{queue/rotational}}=="0",'
        f' ATTR{{{change.name.removeprefix("block/*/")}}}="{change.new}"\n'
        for change in changes
        if change.name in _SOLID_DISKS_ONLY
    )


class SysfsFiles(RuntimeKind):
    """The kind of files in /sys."""

    prefix = "sysfs:"
    noun = "file in /sys"
    exports = (
        Export("tmpfiles", "autoosd-sysfs.conf", _tmpfiles),
        Export("udev", "90-autoosd.rules", _udev_rules),
    )

    def path(self, name: str) -> str:
        return f"sys/{name}"

    def applies_to(self, name: str, path: Path) -> bool:
        if "/devices/virtual/" in str(path):  # such as a loop device
            return False
        return name not in _SOLID_DISKS_ONLY or read_value(path.with_name("rotational")) == "0"

    def domain(self, values: Mapping[Path, str]) -> Domain:
        lists = (
            path.with_name(_CHOICES_BESIDE[path.name])
            for path in values
            if path.name in _CHOICES_BESIDE
        )
        words = " ".join(files.read_attribute(path) or "" for path in lists).split()
        return Choices(tuple(dict.fromkeys(words))) if words else super().domain(values)

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        return False

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        return "reserved"  # any file in /sys could be meant
