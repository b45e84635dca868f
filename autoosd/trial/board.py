"""The effects that a trial has on a machine."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from autoosd.bench import quick
from autoosd.bench.sample import Sample
from autoosd.build.kernels import Kernels
from autoosd.errors import AutoosdError
from autoosd.host import cmdline, kernel, systemd
from autoosd.host.arch import this_arch
from autoosd.kconfig.config import Config
from autoosd.kexec import jump
from autoosd.kexec.image import Kernel
from autoosd.settings import Settings
from autoosd.trial.machine import Running
from autoosd.watchdog import arming
from autoosd.watchdog.chips import find_device
from autoosd.world import health, snapshot
from autoosd.world.snapshot import Snapshot

NONCE_PARAMETER = "autoosd.nonce"


class Board(Protocol):
    def running(self) -> Running: ...

    def installed(self, config: Config) -> Kernel | None: ...

    def install(
        self, bundle: Path, config: Config, modules: Collection[str], initrd: bool
    ) -> Kernel: ...

    def remove_kernels_but(self, keep: Collection[Kernel]) -> None: ...

    def prepare(self) -> Snapshot:
        """Get ready to measure, and note what a healthy boot must bring back."""

    def jump(self, target: Kernel, stock_cmdline: str, parameters: Sequence[str]) -> None:
        """Start the shutdown that ends in `target`. Raises KernelError if that does not load."""

    def cancel_jump(self) -> None: ...

    def claim_boot(self) -> None:
        """Have the guard wait for the health check and the measurement, and no longer."""

    def ailments(self, before: Snapshot) -> list[str]: ...

    def measure(self) -> Sample: ...

    def reset_cause(self) -> str: ...

    def go_home(self) -> None: ...


def running() -> Running:
    return Running(
        boot_id=kernel.boot_id(),
        release=kernel.release(),
        nonce=cmdline.parameters(kernel.command_line()).get(NONCE_PARAMETER),
        armed=arming.current_lease() is not None,
    )


class ThisMachine:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kernels = Kernels(settings.build.cache_dir)

    def running(self) -> Running:
        return running()

    def installed(self, config: Config) -> Kernel | None:
        return self._kernels.find(config)

    def install(
        self, bundle: Path, config: Config, modules: Collection[str], initrd: bool
    ) -> Kernel:
        return self._kernels.install(bundle, config, modules, initrd)

    def remove_kernels_but(self, keep: Collection[Kernel]) -> None:
        self._kernels.remove_all_but(keep)

    def prepare(self) -> Snapshot:
        quick.compile_once(self._settings.build.cache_dir)
        # A snapshot of a machine that is still starting would ask too little of the candidate.
        deadline = time.monotonic() + self._settings.health.timeout_seconds
        while systemd.is_starting() and time.monotonic() < deadline:
            time.sleep(2)
        return snapshot.take()

    def jump(self, target: Kernel, stock_cmdline: str, parameters: Sequence[str]) -> None:
        terms = arming.terms(self._settings.watchdog.timeout_seconds)
        extra = [*parameters, *jump.RECOVERY_PARAMETERS, *arming.boot_parameters(terms)]
        jump.load(target, cmdline.extend(stock_cmdline, extra, this_arch().cmdline_limit))
        arming.arm(terms)
        jump.jump()

    def cancel_jump(self) -> None:
        jump.unload()

    def claim_boot(self) -> None:
        waits = self._settings.health.timeout_seconds + self._settings.bench.quiet_seconds
        arming.set_deadline(waits + quick.RUN_SECONDS + self._settings.watchdog.timeout_seconds)

    def ailments(self, before: Snapshot) -> list[str]:
        rules = self._settings.health
        deadline = time.monotonic() + rules.timeout_seconds
        while True:
            overdue = time.monotonic() > deadline
            # A unit can fail until start-up ends, so no earlier snapshot may pass.
            if overdue or not systemd.is_starting():
                found = health.regressions(before, snapshot.take(), rules.ignore)
                if not arming.is_armed():
                    found.append("the guard does not hold the watchdog")
                if overdue or not found:
                    return found
            time.sleep(2)

    def measure(self) -> Sample:
        program = quick.compile_once(self._settings.build.cache_dir)
        return quick.measure(program, self._settings.bench)

    def reset_cause(self) -> str:
        with suppress(AutoosdError):
            if find_device().caused_last_reset:
                return "watchdog reset"
        # Not every chip remembers that it bit, and a panic looks like a power cut.
        return "unknown reset"

    def go_home(self) -> None:
        jump.reboot_through_firmware()
