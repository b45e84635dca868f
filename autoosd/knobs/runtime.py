"""Writes runtime values, so that they can be put back with or without autoosd."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from autoosd.change import Change
from autoosd.errors import KernelError
from autoosd.host import files, process, systemd
from autoosd.knobs.control import Control, read_value
from autoosd.knobs.kinds import runtime_kind_of

# In /run, since a reboot restores the values too. The last value to be set comes first. A line has
# the seven fields of tmpfiles.d, whose type `w` is the only one that the first release wrote.
_UNDO = Path("/run/autoosd/undo.conf")
# A shell reads it, because SELinux lets systemd-tmpfiles write no sysctl. A disk may have gone with
# its files, so a write that fails does not stop the others. A link that stays down although its
# card has its old settings would cut the machine off for good, and only a reboot resets the card.
_RESTORE = """\
PATH=$PATH:/usr/sbin:/sbin
lost=
while read -r type path _ _ _ _ value; do
    case $type in
    w) printf '%s\\n' "$value" >"$path" ;;
    ethtool) ethtool $value ;;
    link)
        tries=60
        until [ "$(cat "$path")" = 1 ] || [ $((tries -= 1)) = 0 ]; do sleep 1; done
        [ $tries != 0 ] || lost=$path
        ;;
    esac
done <"$1"
rm -f "$1"
if [ "$lost" ] && [ "$(systemctl is-system-running)" != stopping ]; then
    echo "rebooting, since $lost has not come back" | systemd-cat -t autoosd -p err
    systemctl --no-block reboot
fi
"""
_TIMER = "autoosd-undo.timer"


class _UndoFile:
    """The old values of one `apply`, which are on disk before each new one is written."""

    def __init__(self, undo_after: float | None) -> None:
        self._undo_after, self._values, self._links = undo_after, list[str](), list[str]()

    def add(self, old_values: dict[Control, str]) -> None:
        is_first = not self._values
        self._values[:0] = (control.undo_line(old) for control, old in old_values.items())
        # With no timer, this boot ends in a reboot anyway.
        links = (control.link() for control in old_values if self._undo_after is not None)
        self._links += (
            f"link {path} - - - - 1" for path in links if path and read_value(path) == "1"
        )
        _write_lines([*self._values, *dict.fromkeys(self._links)])
        if is_first and self._undo_after is not None:
            _start_timer(self._undo_after)


def _write_lines(lines: Iterable[str]) -> None:
    files.write_text(_UNDO, "".join(f"{line}\n" for line in lines))


def _start_timer(seconds: float) -> None:
    timer = [f"--on-active={seconds:.0f}", "--timer-property=AccuracySec=1"]
    unit = ["--quiet", "--collect", f"--unit={_TIMER}", "--description=Undo a kernel trial"]
    # In a file, since systemd would expand the variables of a script on its command line.
    script = _UNDO.with_suffix(".sh")
    files.write_text(script, _RESTORE)
    process.run(["systemd-run", *unit, *timer, "--service-type=oneshot", "sh", script, _UNDO])


def in_order(changes: Iterable[Change]) -> list[Change]:
    """Sort runtime values so that none undoes an earlier one. One device's follows all devices'."""

    def place(change: Change) -> tuple[bool, int]:
        return not runtime_kind_of(change.knob).resets_others(change.name), -change.name.count("*")

    return sorted(changes, key=place)


def apply(
    changes: Sequence[Change], undo_after: float | None, root: Path = Path("/")
) -> list[Change]:
    """Set the values, and start a timer that puts the old ones back after `undo_after` seconds.

    Returns the changes that had no effect, since this kernel lacks the knob or has that value.
    Raises KernelError for one that the kernel refuses or alters.
    """
    undo()
    record, inert = _UndoFile(undo_after), []
    for change in in_order(changes):
        present = runtime_kind_of(change.knob).read(change.knob, root)
        if to_write := {control: old for control, old in present.items() if old != change.new}:
            record.add(to_write)
        try:
            failures = [_write(control, change.new, old) for control, old in to_write.items()]
        except FileNotFoundError:  # as for a congestion control whose module was not built
            failures = []
        if not failures:
            inert.append(change)
        elif all(failures):  # one disk may lack a setting that the others have
            raise KernelError(f"the kernel refuses {change.setting}: {failures[0]}", "see `dmesg`")
    return [change for change in changes if change in inert]


def _write(control: Control, new: str, old: str) -> str | None:
    """Write a value and read it back. If it does not hold, restore the old one and return why."""
    try:
        control.write(new)
        if (taken := control.read()) == new:
            return None
        control.write(old)
    except FileNotFoundError:
        raise
    except OSError as error:
        return error.strerror or str(error)
    except process.ProgramError as error:
        return error.cause
    return f"it reads back as {taken}"


def read_back(changes: Sequence[Change], root: Path = Path("/")) -> dict[str, list[str]]:
    """Return, by assignment, the present values of the places that each change is to hold.

    A change is in effect if they all are its own value. There are none if its knob has gone.
    """
    latest: dict[Control, tuple[Change, str]] = {}
    for change in in_order(changes):
        present = runtime_kind_of(change.knob).read(change.knob, root)
        latest |= {control: (change, value) for control, value in present.items()}
    return {
        change.assignment: [value for owner, value in latest.values() if owner is change]
        for change in changes
    }


def keep() -> None:
    """Stop the timer that would put the old values back. `undo` still works."""
    if _UNDO.exists():
        systemd.systemctl("stop", _TIMER, check=False)
        # By the time of an undo, a link may be down for reasons of its own.
        lines = _UNDO.read_text().splitlines()
        _write_lines(line for line in lines if not line.startswith("link "))


def undo() -> None:
    """Put the old values back now."""
    if _UNDO.exists():
        process.run(["sh", "-c", _RESTORE, "sh", _UNDO], check=False)
        systemd.systemctl("stop", _TIMER, check=False)
