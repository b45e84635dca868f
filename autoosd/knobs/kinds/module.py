"""Parameters of modules and of built-in code, as `module:NAME.PARAMETER`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from autoosd.change import PARAMETER_PREFIX, Change
from autoosd.host import cmdline, configuration
from autoosd.host.configuration import Setting
from autoosd.knobs.control import Control
from autoosd.knobs.domain import Choices, Domain
from autoosd.knobs.kind import Export, FileKind, KernelFacts, Risk
from autoosd.knobs.kinds.cmdline import BootParameters

_NAME = re.compile(r"\w+\.\w+", re.ASCII)
_OPTIONS = re.compile(r"^\s*options[ \t]+(\S+)[ \t]+(.+)", re.MULTILINE)


def _as_boot_parameter(change: Change) -> Change:
    """Return the boot parameter that sets the same thing, and has the same risk."""
    return change.but(knob=PARAMETER_PREFIX + change.name)


def _modprobe_d(changes: Sequence[Change]) -> str:
    lines = (f"options {change.setting.replace('.', ' ', 1)}\n" for change in changes)
    return "".join(lines) + "# Built-in code takes them on the command line, as NAME.PARAMETER=.\n"


class ModuleParameters(FileKind):
    """The kind of writable files in /sys/module/*/parameters."""

    prefix = "module:"
    noun = "module parameter"
    exports = (Export("modprobe", "autoosd-modprobe.conf", _modprobe_d),)
    suggestions = (
        {
            "set": "module:tcp_cubic.hystart=0",
            "price": "free",
            "workloads": "network",
            "rank": 3,
            "needs": "TCP_CONG_CUBIC",
            "why": "Slow start ends at a loss, and no longer at a rise of the delay.",
        },
    )

    def path(self, name: str) -> str:
        return f"sys/module/{name.replace('.', '/parameters/')}"

    def applies_to(self, name: str, path: Path) -> bool:
        return bool(path.stat().st_mode & 0o200)  # the others are fixed once the module is loaded

    def domain(self, values: Mapping[Control, str]) -> Domain:
        is_bool = set(values.values()) <= {"Y", "N"}
        return Choices(("Y", "N")) if is_bool else super().domain(values)

    def settings(self, root: Path) -> Iterator[Setting]:
        folders = (root / prefix / "modprobe.d" for prefix in configuration.PREFIXES)
        for path in configuration.drop_ins(folders):
            text = configuration.read(root, path).replace("\\\n", " ")
            for module, options in _OPTIONS.findall(text):
                for name, value in cmdline.parameters(options).items():
                    knob = f"{self.prefix}{module.replace('-', '_')}.{name}"
                    yield Setting(knob, value, f"/{path.relative_to(root)}")
        given = cmdline.parameters(configuration.read(root, root / "proc/cmdline"))
        if any(name.startswith("autoosd") for name in given):
            return  # after a jump, they may be the candidate's own
        for name in filter(_NAME.fullmatch, given):
            yield Setting(self.prefix + name, given[name], "the kernel command line")

    def malformed(self, change: Change) -> str | None:
        if change.name.startswith("kernel."):  # which is no module, and no prefix at boot
            return f"the kernel's own parameters are set as {PARAMETER_PREFIX}NAME"
        is_plain = _NAME.fullmatch(change.name) and change.new and " " not in change.new
        return super().malformed(change) if is_plain else "it is no plain NAME.PARAMETER=VALUE"

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        return BootParameters().lowers_defence(_as_boot_parameter(change), kernel, among)

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        return BootParameters().risk(_as_boot_parameter(change), kernel, among)
