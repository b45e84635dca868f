"""Files in /sys, as `sysfs:a/b`. Only the values of tunables.toml are ever written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from autoosd.change import Change
from autoosd.host import files
from autoosd.knobs.control import Control, File, MaskFile, read_value
from autoosd.knobs.domain import Choices, Domain, Text
from autoosd.knobs.kind import Export, FileKind

# A rotating disk needs its scheduler, its merging and its throttling of write-back.
_SOLID_DISKS_ONLY = {f"block/*/queue/{name}" for name in ("scheduler", "nomerges", "wbt_lat_usec")}
# Files whose choices are listed in another.
_CHOICES_BESIDE = {
    "scaling_governor": "scaling_available_governors",
    "energy_performance_preference": "energy_performance_available_preferences",
    "current_governor": "available_governors",
}
_MASKS = ("cpumask", "rps_cpus", "xps_cpus")
_ALL_LINKS, _ALL_CARDS = "class/net/*/", "class/net/*/device/net/*/"


def _udev_rules(changes: Sequence[Change]) -> str:
    """Render the values for solid disks, which tmpfiles.d cannot tell from rotating ones."""
    match = 'ACTION=="add|change", SUBSYSTEM=="block", DEVPATH!="/devices/virtual/*"'
    return "".join(
        f'{match}, ATTR{{queue/rotational}}=="0",'
        f' ATTR{{{change.name.removeprefix("block/*/")}}}="{change.new}"\n'
        for change in changes
        if change.name in _SOLID_DISKS_ONLY
    )


class SysfsFiles(FileKind):
    """The kind of files in /sys."""

    prefix = "sysfs:"
    noun = "file in /sys"

    @property
    def exports(self) -> tuple[Export, ...]:
        return (
            Export("tmpfiles", "autoosd-sysfs.conf", self._tmpfiles),
            Export("udev", "90-autoosd.rules", _udev_rules),
        )

    def _tmpfiles(self, changes: Sequence[Change]) -> str:
        for_all = (
            self.written(change) for change in changes if change.name not in _SOLID_DISKS_ONLY
        )
        return "".join(f"w- {path} - - - - {text}\n" for path, text in for_all)

    def path(self, name: str) -> str:
        return f"sys/{name}"

    def file(self, name: str, path: Path) -> File:
        return MaskFile(path) if path.name in _MASKS else File(path)

    def applies_to(self, name: str, path: Path) -> bool:
        if "/devices/virtual/" in str(path) and not name.startswith("devices/virtual/"):
            return False  # such as a loop device or a bridge
        return name not in _SOLID_DISKS_ONLY or read_value(path.with_name("rotational")) == "0"

    def resets_others(self, name: str) -> bool:
        return name.endswith(("/scheduler", "/scaling_governor"))

    def domain(self, values: Mapping[Control, str]) -> Domain:
        if any(isinstance(control, MaskFile) for control in values):
            return Text()
        lists = (
            file.path.with_name(_CHOICES_BESIDE[file.path.name])
            for file in values
            if isinstance(file, File) and file.path.name in _CHOICES_BESIDE
        )
        words = " ".join(files.read_attribute(path) or "" for path in lists).split()
        return Choices(tuple(dict.fromkeys(words))) if words else super().domain(values)

    def written(self, change: Change) -> tuple[str, str]:
        # The longer glob leaves out loopback, bridges and the links of containers.
        path, text = super().written(change)
        return path.replace(_ALL_LINKS, _ALL_CARDS), text

    def tuned(self, change: Change) -> tuple[str, str, str] | None:
        return None if change.name in _SOLID_DISKS_ONLY else super().tuned(change)

    def shell(self, change: Change) -> str:
        if change.name not in _SOLID_DISKS_ONLY:
            return super().shell(change)
        is_solid = '[ "$(cat "$queue/rotational")" = 0 ] && [ -e "$queue/../device" ]'
        write = f'echo {change.new} >"$queue/{Path(change.name).name}"'
        return f"for queue in /sys/block/*/queue; do if {is_solid}; then {write}; fi; done"
