"""Sysctl and sysfs values, set so that they can be put back by anyone, autoosd or no autoosd."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from autoosd.errors import KernelError
from autoosd.host import files, process, systemd
from autoosd.knobs import Change

# In /run, since a reboot restores the values too. The format is that of tmpfiles.d.
_UNDO = Path("/run/autoosd/undo.conf")
# A shell reads it, because SELinux lets systemd-tmpfiles write no sysctl. A disk may have gone with
# its files, so a write that fails does not stop the others.
_RESTORE = """\
while read -r _ path _ _ _ _ value; do printf '%s\\n' "$value" >"$path"; done <"$1"
rm -f "$1"
"""
_TIMER = "autoosd-undo.timer"
# These need no quoting in that file.
_PLAIN_PATH = re.compile(r"[\w!./:-]+", re.ASCII)
_PLAIN_VALUE = re.compile(r"[\w !./:-]+", re.ASCII)


def _values(knob: str, root: Path) -> dict[Path, str]:
    """A sysfs knob may be a glob, over processors or disks."""
    tree, _, name = knob.partition(":")
    pattern = f"proc/sys/{name.replace('.', '/')}" if tree == "sysctl" else f"sys/{name}"
    found = {}
    for path in sorted(path.resolve() for path in root.glob(pattern)):
        text = " ".join((files.read_attribute(path) or "").split())
        value = chosen[1] if (chosen := re.search(r"\[(.+)\]", text)) else text
        real = "/devices/virtual/" not in str(path)  # such as a loop device
        if real and _PLAIN_VALUE.fullmatch(value) and _PLAIN_PATH.fullmatch(str(path)):
            found[path] = value
    return found


def read(knobs: Iterable[str], root: Path = Path("/")) -> dict[str, str]:
    """Those that this kernel has."""
    found = {knob: sorted(set(_values(knob, root).values())) for knob in knobs}
    return {knob: ", ".join(values) for knob, values in found.items() if values}


def administered(root: Path = Path("/")) -> set[str]:
    """The knobs on which the administrator has decided."""
    paths = [root / "etc/sysctl.conf", *root.glob("etc/sysctl.d/*.conf")]
    text = "\n".join(files.read_attribute(path) or "" for path in paths)
    names = re.findall(r"^[ \t]*-?([\w./-]+)[ \t]*=", text, re.MULTILINE)
    return {f"sysctl:{name.replace('/', '.')}" for name in names}


def apply(changes: Sequence[Change], undo_after: float | None, root: Path = Path("/")) -> None:
    """Set the values, and start a timer that puts the old ones back after `undo_after` seconds.

    A knob that this kernel lacks is passed over: its feature was built out.
    """
    undo()
    writes = [(c, path, old) for c in changes for path, old in _values(c.knob, root).items()]
    if not writes:
        return
    files.write_text(_UNDO, "".join(f"w {path} - - - - {old}\n" for _, path, old in writes))
    if undo_after is not None:
        timer = [f"--on-active={undo_after:.0f}", "--timer-property=AccuracySec=1"]
        unit = ["--quiet", "--collect", f"--unit={_TIMER}", "--description=Undo a kernel trial"]
        # In a file, since systemd would expand the variables of a script on its command line.
        script = _UNDO.with_suffix(".sh")
        files.write_text(script, _RESTORE)
        process.run(["systemd-run", *unit, *timer, "--service-type=oneshot", "sh", script, _UNDO])
    for change, path, _ in writes:
        try:
            path.write_text(change.new)
        except OSError as error:
            cause = f"the kernel refuses {change.setting}: {error.strerror}"
            raise KernelError(cause, "see `dmesg`") from None


def keep() -> None:
    """Call the timer off. `undo` still works."""
    if _UNDO.exists():
        systemd.systemctl("stop", _TIMER, check=False)


def undo() -> None:
    """Put the old values back now."""
    if _UNDO.exists():
        process.run(["sh", "-c", _RESTORE, "sh", _UNDO], check=False)
        systemd.systemctl("stop", _TIMER, check=False)
