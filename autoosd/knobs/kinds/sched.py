"""The scheduler's values in debugfs, as `sched:NAME` and `sched:features.NAME`."""

from dataclasses import dataclass
from pathlib import Path

from autoosd.change import Change
from autoosd.knobs.control import File, read_value
from autoosd.knobs.kind import Export, FileKind

_FEATURE = "features."


@dataclass(frozen=True)
class _Feature(File):
    """One word of the file `features`, which is NAME while it is on and NO_NAME while it is off."""

    name: str

    def read(self) -> str:
        words = read_value(self.path).split()
        return next((value for value in ("on", "off") if self.encode(value) in words), "")

    def encode(self, value: str) -> str:
        return self.name if value == "on" else f"NO_{self.name}"


class SchedulerValues(FileKind):
    """The kind of files in /sys/kernel/debug/sched. A kernel in lockdown lets nobody open them."""

    prefix = "sched:"
    noun = "scheduler value"

    @property
    def exports(self) -> tuple[Export, ...]:
        return (Export("sched", "autoosd-sched.sh", self.script),)

    def path(self, name: str) -> str:
        file = "features" if name.startswith(_FEATURE) else name.replace(".", "/")
        return f"sys/kernel/debug/sched/{file}"

    def file(self, name: str, path: Path) -> File:
        is_feature = name.startswith(_FEATURE)
        return _Feature(path, name.removeprefix(_FEATURE)) if is_feature else File(path)

    def tuned(self, change: Change) -> tuple[str, str, str] | None:
        # A section of tuned's has one value for each file.
        return None if change.name.startswith(_FEATURE) else super().tuned(change)
