"""Boot parameters, as `cmdline:NAME`. A change of one takes a reboot."""

from collections.abc import Sequence

from autoosd.change import BOOT, PARAMETER_PREFIX, Change
from autoosd.host import cmdline, configuration
from autoosd.host.data import packaged_toml
from autoosd.knobs import hardening
from autoosd.knobs.domain import Knob, Text
from autoosd.knobs.kind import Export, KernelFacts, KnobKind, Launch, Risk, matches_any
from autoosd.knobs.kinds.sysctl import Sysctls


def _words(changes: Sequence[Change]) -> str:
    return " ".join(change.setting for change in changes) + "\n"


class BootParameters(KnobKind):
    """The kind of boot parameters."""

    prefix = PARAMETER_PREFIX
    noun = "boot parameter"
    stage = BOOT
    exports = (Export("cmdline", "cmdline", _words, takes_comments=False),)

    def discover(self, knob: str, kernel: KernelFacts) -> Knob | None:
        # A kernel lists no parameters but those that it was given.
        given = cmdline.parameters(configuration.read(kernel.root, kernel.root / "proc/cmdline"))
        value = given.get(knob.removeprefix(self.prefix).replace("-", "_"))
        return None if value is None else Knob(knob, value, Text())

    def malformed(self, change: Change) -> str | None:
        return None if cmdline.is_plain(change.setting) else "it is no plain boot parameter"

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        return hardening.lowers_defence(change)

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        if hardening.raises_defence(change):
            sysctl = hardening.as_sysctl(change)
            return Sysctls().risk(sysctl, kernel, among) if sysctl else "free"
        name, lists = change.name.replace("-", "_").lower(), packaged_toml("knobs/policy.toml")
        if matches_any(name, lists["cmdline"]["data"].split()):
            return "data"
        is_reserved = matches_any(name, lists["cmdline"]["reserved"].split())
        return "reserved" if is_reserved else "unclassified"

    def add_to(self, launch: Launch, change: Change) -> None:
        launch.parameters.append(change.setting)
