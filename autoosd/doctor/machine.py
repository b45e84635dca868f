"""Checks of what any campaign needs: systemd, the benchmark and a disk."""

from dataclasses import dataclass
from pathlib import Path

from autoosd.bench.suites import choose_suite
from autoosd.errors import AutoosdError
from autoosd.host import files, installation, systemd
from autoosd.host.arch import this_arch
from autoosd.settings import Settings

_STATE_SPACE_MIB = 32


@dataclass
class MachineChecks:
    """The basic checks. Each returns what it found, or raises what is wrong."""

    settings: Settings
    state_dir: Path

    def machine(self) -> str:
        """Check that this is no container, and that its architecture is supported."""
        if kind := systemd.container():
            raise AutoosdError(
                f"this is a container ({kind}), and the kernel is its host's",
                "run autoosd on the host",
            )
        return f"{this_arch().triplet}, not a container"

    def systemd(self) -> str:
        """Check that systemd is init, and that autoosd's units are enabled."""
        if not systemd.is_init():
            raise AutoosdError("systemd is not this machine's init", "boot with systemd")
        for unit in systemd.ENABLED_UNITS:
            if systemd.systemctl("is-enabled", unit, check=False).strip() != "enabled":
                raise AutoosdError(f"{unit} is not enabled", "run `autoosctl install`")
        return "autoosd's units are enabled"

    def suite(self) -> str:
        """Check that the suites for screening and for confirming can run."""
        names = dict.fromkeys([self.settings.screen_suite, self.settings.suite])
        for name in names:
            choose_suite(self.settings, name).check()
        return f"the {' and '.join(names)} benchmark can run"

    def disk(self) -> str:
        """Check that the state and cache folders are writable, and have room."""
        for folder in (self.state_dir, self.settings.build.cache_dir):
            if installation.is_read_only(folder):
                raise AutoosdError(f"{folder} is read-only", "mount a writable file system there")
            files.require_space(folder, _STATE_SPACE_MIB)
        return "there is room for a campaign"

    def state(self) -> str:
        """Check that the state and cache folders outlive a reboot."""
        for folder in (self.state_dir, self.settings.build.cache_dir):
            if installation.is_volatile(folder):
                raise AutoosdError(f"{folder} would not outlive a reboot", "mount a disk there")
        return "the state and cache folders survive a reboot"
