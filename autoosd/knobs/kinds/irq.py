"""The affinity of interrupts, as `irq:NAME`. Their numbers may change from boot to boot."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from autoosd.change import Change
from autoosd.host import configuration, files, scripts
from autoosd.host.configuration import Setting
from autoosd.knobs.control import Control, File
from autoosd.knobs.kind import MOST_DEVICES, Export, RuntimeKind

# The kernel keeps the interrupts of disks' queues where they are. The others are too rare.
_NOT_LISTED = re.compile(
    r"nvme|-req\.|-request|sas|^timer$|^acpi$|^rtc|^i8042$|-config$|PME|aerdrv|pciehp|^dmar", re.I
)


def _actions(root: Path) -> Iterator[tuple[str, str]]:
    """Yield each interrupt's number, with the names of its handlers."""
    for path in sorted(root.glob("sys/kernel/irq/*/actions")):
        if names := files.read_attribute(path):
            yield path.parent.name, names


class InterruptAffinities(RuntimeKind):
    """The kind of /proc/irq/*/smp_affinity_list. In a name, `*` stands for any characters."""

    prefix = "irq:"
    noun = "interrupt's affinity"

    @property
    def exports(self) -> tuple[Export, ...]:
        return (Export("irq", "autoosd-irq.sh", self.script),)

    def controls(self, name: str, root: Path) -> list[Control]:
        if name == "*":  # which would include those that cannot move
            return []
        numbers = (number for number, names in _actions(root) if fnmatchcase(names, name))
        return [File(root / "proc/irq" / number / "smp_affinity_list") for number in numbers]

    def devices(self, before: str, after: str, root: Path) -> list[str]:
        listed = (names for _, names in _actions(root) if not _NOT_LISTED.search(names))
        found = {re.sub(r"[^\w.:-]+", "*", names, flags=re.ASCII) for names in listed}
        if len(found) > MOST_DEVICES:  # one name then stands for all the queues of a card
            found = {
                re.sub(r"(?<=[a-z.-])\d+(?=\*|$)", "*", name).replace("**", "*") for name in found
            }
        return sorted(found)

    def settings(self, root: Path) -> Iterator[Setting]:
        # It would move them again within seconds.
        wanted = configuration.matching(root, "etc/systemd/system/*.wants/irqbalance.service")
        started = configuration.matching(root, "run/irqbalance/*.sock")
        if wanted or started:
            yield Setting(f"{self.prefix}*", "", "irqbalance")
        for script in scripts.unattended(root):
            if any(fnmatchcase(path, "/proc/irq/*smp_affinity*") for path in script.kernel_paths()):
                yield Setting(f"{self.prefix}*", "", script.where)

    def shell(self, change: Change) -> str:
        return (
            "for irq in /sys/kernel/irq/*; do"
            f' case $(cat "$irq/actions") in {change.name})'
            f' echo {change.new} >"/proc/irq/${{irq##*/}}/smp_affinity_list" ;; esac; done'
        )
