"""Sysctls, as `sysctl:a.b`. Only the values of tunables.toml, and safer ones, are ever written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from autoosd.change import Change
from autoosd.host import kernel as running
from autoosd.host.data import packaged_toml
from autoosd.knobs import hardening
from autoosd.knobs.control import Control, File, read_value
from autoosd.knobs.domain import Choices, Domain
from autoosd.knobs.kind import Export, FileKind, KernelFacts, Risk

# A write to one of a pair sets the other to 0, and a 0 cannot be written back.
_TWINS = {
    f"dirty_{own}{one}": f"dirty_{own}{other}"
    for own in ("", "background_")
    for one, other in (("ratio", "bytes"), ("bytes", "ratio"))
}


class _Twin(File):
    def undo_line(self, old: str) -> str:
        twin = File(self.path.with_name(_TWINS[self.path.name]))
        return twin.undo_line(twin.read()) if old == "0" and twin.read() else super().undo_line(old)


def _congestion_controls(file: Path) -> Choices:
    """Return those that are loaded, and those that a write would load."""
    loaded = read_value(file.with_name("tcp_available_congestion_control")).split()
    folder = file.parents[4] / "lib/modules" / running.release() / "kernel/net/ipv4"
    modules = (path.name.partition(".")[0].removeprefix("tcp_") for path in folder.glob("tcp_*"))
    return Choices((*loaded, *modules))


def _sysctl_d(changes: Sequence[Change]) -> str:
    # The dash keeps a kernel that has built the feature out from failing systemd-sysctl.
    return "".join(f"-{change.name} = {change.new}\n" for change in changes)


class Sysctls(FileKind):
    """The kind of files in /proc/sys."""

    prefix = "sysctl:"
    noun = "sysctl"
    exports = (Export("sysctl", "90-autoosd.conf", _sysctl_d),)

    def path(self, name: str) -> str:
        return f"proc/sys/{name.replace('.', '/')}"

    def file(self, name: str, path: Path) -> File:
        return _Twin(path) if path.name in _TWINS else File(path)

    def domain(self, values: Mapping[Control, str]) -> Domain:
        file = next(iter(values))
        if isinstance(file, File) and file.path.name == "tcp_congestion_control":
            return _congestion_controls(file.path)
        return super().domain(values)

    def tuned(self, change: Change) -> tuple[str, str, str] | None:
        return "sysctl", change.name, change.new

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        return hardening.lowers_defence(change)

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        reserved = packaged_toml("knobs/policy.toml")["sysctl"]["reserved"].split()
        is_safer = hardening.raises_defence(change) and change.name not in reserved
        return "free" if is_safer else "reserved"
