"""Sysctls, as `sysctl:a.b`. Only the catalog's values, and safer ones, are ever written."""

from collections.abc import Sequence

from autoosd.change import Change
from autoosd.host.data import packaged_toml
from autoosd.knobs import hardening
from autoosd.knobs.kind import Export, KernelFacts, Risk, RuntimeKind


def _sysctl_d(changes: Sequence[Change]) -> str:
    # The dash keeps a kernel that has built the feature out from failing systemd-sysctl.
    return "".join(f"-{change.name} = {change.new}\n" for change in changes)


class Sysctls(RuntimeKind):
    """The kind of files in /proc/sys."""

    prefix = "sysctl:"
    noun = "sysctl"
    exports = (Export("sysctl", "90-autoosd.conf", _sysctl_d),)

    def path(self, name: str) -> str:
        return f"proc/sys/{name.replace('.', '/')}"

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        return hardening.lowers_defence(change)

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        reserved = packaged_toml("knobs/policy.toml")["sysctl"]["reserved"].split()
        is_safer = hardening.raises_defence(change) and change.name not in reserved
        return "free" if is_safer else "reserved"
