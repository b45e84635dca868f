"""Queries and commands for systemd."""

from collections.abc import Sequence
from pathlib import Path

from autoosd.host import process
from autoosd.host.files import read_attribute, write_text

DAEMON_UNIT = "autoosd.service"
GUARD_UNIT = "autoosd-guard.service"
RESET_TEST_UNIT = "autoosd-reset-test.service"
RUNTIME_GUARD_UNIT = "autoosd-runtime-guard.service"
RESUME_UNIT = "autoosd-resume.service"
RESTORE_UNIT = "autoosd-restore.service"
NOTIFY_UNIT = "autoosd-notify.service"
CHAMPION_UNIT = "autoosd-champion.service"
FOLLOW_UNIT = "autoosd-follow.service"
# Each waits, at every boot, for a condition that only a campaign or a promotion makes true.
ENABLED_UNITS = (
    GUARD_UNIT,
    RESUME_UNIT,
    RESTORE_UNIT,
    NOTIFY_UNIT,
    "autoosd-fleet.service",
    "autoosd-enter.service",
    CHAMPION_UNIT,
    FOLLOW_UNIT,
)
_NO_WATCHDOG = Path("/run/systemd/system.conf.d/zz-autoosd.conf")


def is_init() -> bool:
    """Whether the machine was booted with systemd."""
    return Path("/run/systemd/system").is_dir()


def systemctl(*arguments: str, check: bool = True) -> str:
    """Run systemctl, with no pager and no password prompt, and return its output."""
    return process.run(
        ["systemctl", "--no-pager", "--no-ask-password", *arguments],
        check=check,
        hint=f"see `journalctl -u {DAEMON_UNIT}`",
    )


def unit_properties(units: Sequence[str], *names: str) -> list[dict[str, str]]:
    """Return the named properties of each unit.

    systemctl fetches every property of each unit, whatever is asked for, so name few units.
    """
    shown = systemctl("show", f"--property={','.join(names)}", "--", *units) if units else ""
    blocks = shown.strip().split("\n\n")
    return [dict(line.partition("=")[::2] for line in b.splitlines()) for b in blocks if b]


def unit_states() -> dict[str, str]:
    """Return the state, such as `running` or `failed`, of each unit that is not just inactive."""
    rows = map(str.split, systemctl("list-units", "--plain", "--no-legend", "--full").splitlines())
    return {row[0]: "failed" if row[2] == "failed" else row[3] for row in rows if len(row) > 3}


def queued_units() -> set[str]:
    """Return the units that have a job. During a shutdown these include shutdown.target."""
    rows = (line.split() for line in systemctl("list-jobs", "--no-legend").splitlines())
    return {row[1] for row in rows if len(row) > 1 and row[0].isdigit()}


def container() -> str | None:
    """Return the kind of container that this process is in, if any."""
    if process.which("systemd-detect-virt"):
        kind = process.run(["systemd-detect-virt", "--container"], check=False).strip()
        return None if kind in ("", "none") else kind
    flags = {"/.dockerenv": "docker", "/run/.containerenv": "podman"}
    return next((kind for path, kind in flags.items() if Path(path).exists()), None)


_started = False  # once true, it stays so for the rest of the boot


def is_starting() -> bool:
    """Whether systemd has yet to finish the boot."""
    global _started
    if not _started:
        state = systemctl("is-system-running", check=False).strip()
        _started = state in ("running", "degraded")
        return state in ("initializing", "starting")
    return False


def start_up_seconds() -> float:
    """Return the time from the kernel's start to the end of start-up, or 0 if unknown yet."""
    return _manager_seconds("FinishTimestampMonotonic")


def firmware_seconds() -> float:
    """Return the time spent in the firmware and the bootloader, or 0 if they do not tell."""
    return _manager_seconds("FirmwareTimestampMonotonic")


def early_boot_seconds() -> float:
    """Return the time from the kernel's start to sysinit.target, or 0 if unknown."""
    return _manager_seconds("ActiveEnterTimestampMonotonic", "sysinit.target")


def _manager_seconds(name: str, *unit: str) -> float:
    query = ("show", "--value", f"--property={name}", *unit)
    text = systemctl(*query, check=False).strip() if is_init() else ""
    return int(text) / 1e6 if text.isdigit() else 0


def is_service(unit: str) -> bool:
    """Whether this process belongs to that unit."""
    groups = (read_attribute(Path("/proc/self/cgroup")) or "").splitlines()
    return any(group.endswith(f"/{unit}") for group in groups)


def is_active(unit: str) -> bool:
    """Whether a unit's state is `active`, which one that is still starting is not."""
    return systemctl("is-active", unit, check=False).strip() == "active"


def _is_set(timeout: str) -> bool:
    return systemctl("show", "--value", f"--property={timeout}").strip() not in ("0", "")


def holds_watchdog() -> bool:
    """Whether PID 1 is set to feed the watchdog (RuntimeWatchdogSec)."""
    return _is_set("RuntimeWatchdogUSec")


def touches_watchdog() -> bool:
    """Whether PID 1 holds the watchdog, or would open it and set its own timeout at a kexec."""
    return holds_watchdog() or _is_set("KExecWatchdogUSec")


def release_watchdog() -> None:
    """Have PID 1 close the watchdog for the rest of this boot. This works before D-Bus is up."""
    if not _NO_WATCHDOG.exists():
        write_text(_NO_WATCHDOG, "[Manager]\nRuntimeWatchdogSec=0\nKExecWatchdogSec=0\n")
        systemctl("daemon-reload")


def hold_watchdog(timeout: int) -> None:
    """Have PID 1 feed the watchdog. Only D-Bus can override the kernel command line in this."""
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
    setting = ("org.freedesktop.systemd1.Manager", "RuntimeWatchdogUSec", "t", f"{timeout}000000")
    process.run(["busctl", "set-property", *manager, *setting], timeout=timeout / 2)
