"""The settings of network cards, as `ethtool:CARD/SETTING`. They need the program ethtool.

A driver may take its link down to change any of them. runtime.py and the trial see to its return.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autoosd.change import Change
from autoosd.host import configuration, process, scripts
from autoosd.host.configuration import Setting
from autoosd.knobs.control import Control, read_value
from autoosd.knobs.domain import Knob, Range, Text
from autoosd.knobs.kind import Export, KernelFacts, RuntimeKind

_SECONDS = 60
_IFF_UP = 1  # it stays set while the link is down after another setting's change
_NAME = re.compile(r"(\*|\w[\w.-]{0,14})/([a-z\d-]+)", re.ASCII)
# Files in which an administrator sets such things, each with what gives that away.
_CONFIGURATION = {
    "etc/systemd/network/*.link": r"^\s*\w*(Offload|Coalesce|BufferSize|Channels)\w*\s*=",
    "run/systemd/network/*.link": r"^\s*\w*(Offload|Coalesce|BufferSize|Channels)\w*\s*=",
    "etc/NetworkManager/system-connections/*": r"^\[ethtool\]\n\w",
    "etc/sysconfig/network-scripts/ifcfg-*": r"^ETHTOOL_OPTS=",
    "etc/network/interfaces": r"^[^#\n]*(ethtool|offload-|hardware-(irq|dma))",
    "etc/network/interfaces.d/*": r"^[^#\n]*(ethtool|offload-|hardware-(irq|dma))",
    "etc/udev/rules.d/*.rules": r"^[^#\n]*ethtool",
    "etc/tuned/**/tuned.conf": r"^\s*(features|coalesce|ring|channels)\s*=",
}
_SETTING_COMMAND = re.compile(r"\bethtool\s+(-[KCGL]|--(features|offload|coalesce|set-))")


@dataclass(frozen=True)
class _Setting:
    """How ethtool shows and sets one thing."""

    option: str  # that shows it. In upper case, it sets it.
    word: str  # that names it when it is set
    pattern: str  # that finds its value. Where it is shown twice, the first is its maximum.

    def command(self, card: str, value: str) -> list[str]:
        return ["ethtool", self.option.upper(), card, self.word, value]


def _feature(word: str, shown: str = "") -> _Setting:
    return _Setting("-k", word, rf"^\s*{shown or word}: (on|off)$")  # not one that is `[fixed]`


_SETTINGS = {
    "rx-gro": _feature("gro", "generic-receive-offload"),
    "tx-generic-segmentation": _feature("gso", "generic-segmentation-offload"),
    **{
        name: _feature(name)
        for name in ("rx-gro-hw", "tx-tcp-segmentation", "tx-tcp6-segmentation", "tx-nocache-copy")
    },
    "adaptive-rx": _Setting("-c", "adaptive-rx", r"^Adaptive RX: (on|off)"),
    "adaptive-tx": _Setting("-c", "adaptive-tx", r"^Adaptive RX: \S+\s+TX: (on|off)"),
    **{
        name: _Setting("-c", name, rf"^{name}:\s+(\d+)$")
        for name in ("rx-usecs", "rx-frames", "tx-usecs", "tx-frames")
    },
    "rx-ring": _Setting("-g", "rx", r"^RX:\s+(\d+)$"),
    "tx-ring": _Setting("-g", "tx", r"^TX:\s+(\d+)$"),
    "combined-channels": _Setting("-l", "combined", r"^Combined:\s+(\d+)$"),
}


@dataclass(frozen=True)
class _CardSetting(Control):
    card: Path  # its folder in /sys/class/net
    setting: _Setting

    def shown(self, outputs: dict[str, str]) -> list[str]:
        """Return its maximum, if it has one, and its value. `outputs` keeps what ethtool said."""
        argv = ["ethtool", self.setting.option, self.card.name]
        if (key := " ".join(argv)) not in outputs:
            outputs[key] = process.run(argv, timeout=_SECONDS, check=False)
        return re.findall(self.setting.pattern, outputs[key], re.MULTILINE)

    def read(self) -> str:
        return next(reversed(self.shown({})), "")

    def write(self, value: str) -> None:
        process.run(self.setting.command(self.card.name, value), timeout=_SECONDS)

    def undo_line(self, old: str) -> str:
        return f"ethtool - - - - - {' '.join(self.setting.command(self.card.name, old)[1:])}"

    def link(self) -> Path | None:
        return self.card / "carrier"

    def __str__(self) -> str:
        return f"{self.card.name} {self.setting.word}"


def _cards(pattern: str, root: Path) -> list[Path]:
    """Return the wired cards of this name that are up. Bridges and the like have no device."""
    found = (device.parent for device in sorted(root.glob(f"sys/class/net/{pattern}/device")))
    return [
        card
        for card in found
        if _NAME.fullmatch(f"{card.name}/x") and not (card / "wireless").exists()
        if int(read_value(card / "flags") or "0", 16) & _IFF_UP
    ]


class CardSettings(RuntimeKind):
    """The kind of offloads, interrupt coalescing, rings and channels."""

    prefix = "ethtool:"
    noun = "network card's setting"
    resets_link = True

    @property
    def exports(self) -> tuple[Export, ...]:
        return (Export("ethtool", "autoosd-ethtool.sh", self.script),)

    def controls(self, name: str, root: Path) -> list[_CardSetting]:
        card, _, setting = name.partition("/")
        if setting not in _SETTINGS or not process.which("ethtool"):
            return []
        return [_CardSetting(path, _SETTINGS[setting]) for path in _cards(card, root)]

    def devices(self, before: str, after: str, root: Path) -> list[str]:
        return [card.name for card in _cards("*", root)]

    def resets_others(self, name: str) -> bool:
        return True  # a driver may make its queues and interrupts anew

    def discover(self, knob: str, kernel: KernelFacts) -> Knob | None:
        controls = self.controls(knob.removeprefix(self.prefix), kernel.root)
        if not (shown := [found for each in controls if (found := each.shown(kernel.outputs))]):
            return None
        maxima = [int(found[0]) for found in shown if len(found) > 1]
        value = ", ".join(sorted({found[-1] for found in shown}))
        return Knob(knob, value, Range(1, min(maxima)) if maxima else Text())

    def settings(self, root: Path) -> Iterator[Setting]:
        for glob, pattern in _CONFIGURATION.items():
            for path in configuration.matching(root, glob):
                if re.search(pattern, configuration.read(root, path), re.MULTILINE):
                    yield Setting(f"{self.prefix}*", "", configuration.shown(root, path))
        for where, lines in scripts.unattended(root):
            if any(map(_SETTING_COMMAND.search, lines)):
                yield Setting(f"{self.prefix}*", "", where)

    def malformed(self, change: Change) -> str | None:
        name = _NAME.fullmatch(change.name)
        if not (name and name[2] in _SETTINGS):
            return f"it is no CARD/SETTING, with one of {', '.join(_SETTINGS)}"
        return None if re.fullmatch(r"on|off|[0-9]{1,9}", change.new) else "it is no plain value"

    def shell(self, change: Change) -> str:
        card, _, setting = change.name.partition("/")
        command = " ".join(_SETTINGS[setting].command('"${card##*/}"', change.new))
        is_wired = '[ -e "$card/device" ] && [ ! -e "$card/wireless" ]'
        return f"for card in /sys/class/net/{card}; do if {is_wired}; then {command}; fi; done"
