"""Whether each of the promoted champion's changes is in effect, and if not, who overrode it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from autoosd.change import RUNTIME, Change
from autoosd.deploy.record import Promotion
from autoosd.host import administered, cmdline, configuration
from autoosd.host.files import read_attribute
from autoosd.host.installation import ROOT
from autoosd.kexec.reboot import CHAMPION_PARAMETER
from autoosd.knobs import catalog, runtime
from autoosd.knobs.constraints import place_of
from autoosd.knobs.kinds import launch_of, runtime_kind_of, stage_of
from autoosd.schema import Frozen

State = Literal["in effect", "overridden", "missing", "not applied"]
UNKNOWN_AUTHOR = "a program or a person (no configuration file sets it)"


class Finding(Frozen):
    """What the running kernel has made of one change."""

    knob: str
    wanted: str
    state: State
    found: str = ""  # what it has instead
    by: str = ""  # who has overridden it


def verify(promotion: Promotion, root: Path = ROOT) -> list[Finding]:
    """Read each change back from the kernel whose /proc and /sys are under `root`."""
    facts = root / "proc/sys/kernel"
    parameters = cmdline.parameters(configuration.read(root, root / "proc/cmdline"))
    is_entered = parameters.get(CHAMPION_PARAMETER) == str(promotion.trial)
    is_entered |= promotion.healthy_boot == (read_attribute(facts / "random/boot_id") or "")
    is_built = read_attribute(facts / "osrelease") == promotion.kernel.release
    findings = []
    for change in promotion.tuning.changes:
        if stage_of(change) == RUNTIME:
            finding = _value(change, root, promotion.launch.values)
        elif words := launch_of([change]).parameters:
            is_given = cmdline.parameters(" ".join(words)).items() <= parameters.items()
            finding = _parameter(change, root) if is_given else _finding(change, "not applied")
        else:
            finding = _finding(change, "in effect" if is_built else "not applied")
        if finding.state != "in effect" and not is_entered:
            finding = finding.but(state="not applied", by="")
        findings.append(finding)
    return findings


def drift(promotion: Promotion, root: Path = ROOT) -> list[Finding]:
    """Return the changes of a running champion that have been overridden since it was entered."""
    return [finding for finding in verify(promotion, root) if finding.state == "overridden"]


def _finding(change: Change, state: State, found: str = "") -> Finding:
    return Finding(knob=change.knob, wanted=change.new, state=state, found=found)


def _value(change: Change, root: Path, among: Sequence[Change] = ()) -> Finding:
    values = set(runtime.read_back(among or [change], root)[change.assignment])
    if values <= {change.new}:
        return _finding(change, "in effect" if values else "missing")
    found = ", ".join(sorted(values))
    return _finding(change, "overridden", found).but(by=_author(change, root))


def _parameter(change: Change, root: Path) -> Finding:
    """Check a boot parameter that was given. Some only give a runtime value its first value."""
    for twin in catalog.runtime_changes():
        is_twin = catalog.entries()[twin.assignment].like == change.assignment
        if is_twin and (finding := _value(twin, root)).state == "overridden":
            return finding.but(knob=change.knob, wanted=change.new)
    return _finding(change, "in effect")


def _author(change: Change, root: Path) -> str:
    """Return the configuration that gives this knob another value, if there is any."""
    kind = runtime_kind_of(change.knob)
    settings = (*administered.settings(root), *kind.settings(root))
    others = {setting.knob: setting.where for setting in settings if setting.value != change.new}
    return others.get(change.knob) or place_of(change.knob, others) or UNKNOWN_AUTHOR
