"""The parts of a board, on the machine that autoosd runs on."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from autoosd.bench import costs, suites
from autoosd.bench.sample import Sample
from autoosd.build.additions import Additions
from autoosd.build.builder import Toolchain
from autoosd.build.kernels import Kernels
from autoosd.change import Change
from autoosd.errors import AutoosdError
from autoosd.host import cmdline, files, hardware, kernel, systemd
from autoosd.host.process import ProgramError
from autoosd.kexec import image, reboot
from autoosd.kexec.image import Kernel
from autoosd.knobs import runtime, space
from autoosd.knobs.constraints import Constraints
from autoosd.machine import health, health_check, reboot_policy, snapshot, survey, system
from autoosd.machine.reboot_policy import Blocker
from autoosd.machine.snapshot import Snapshot
from autoosd.machine.survey import Survey
from autoosd.settings import Settings, SuiteName
from autoosd.trial import evidence
from autoosd.trial.board import Board, Running
from autoosd.trial.evidence import Evidence
from autoosd.trial.records import Boot
from autoosd.watchdog import arming, binding, runtime_guard
from autoosd.watchdog.device import devices, lookup
from autoosd.watchdog.recipe import Recipe, without_driver

_LIVE_CHAMPION = Path("/run/autoosd/champion")


def running() -> Running:
    """Return the boot that this machine is in, without what is known only on stock."""
    parameters = cmdline.parameters(kernel.command_line())
    return Running(
        boot_id=kernel.boot_id(),
        release=kernel.release(),
        nonce=parameters.get(reboot.NONCE_PARAMETER),
        armed=arming.current_deadline() is not None,
        promoted=reboot.CHAMPION_PARAMETER in parameters,
        uptime=kernel.uptime(),
    )


def machine_identity(settings: Settings) -> str:
    """Return all that a drill depends on."""
    watchdog = settings.watchdog
    present = [d.name for d in devices() if d.is_hardware and not binding.was_loaded_here(d)]
    facts = [image.stock_identity(settings.stock), hardware.model(), *sorted(present)]
    facts.append(f"{watchdog.device} {watchdog.timeout_seconds}")
    facts += [str(value) for value in (watchdog.longest_seconds, watchdog.means) if value]
    return " | ".join(facts)


def board(settings: Settings) -> Board:
    """Return this machine."""
    return Board(
        booter=_Booter(settings),
        watchdog=_Watchdog(settings),
        logs=_Logs(),
        kernels=Kernels(settings.build.cache_dir, additions=Additions(settings)),
        values=Values(settings),
        health=_Health(settings),
        bench=_Bench(settings),
        policy=_RebootPolicy(settings),
        facts=_Facts(),
    )


@dataclass
class _Booter:
    _settings: Settings

    def running(self) -> Running:
        now = running()
        return replace(now, **self._identities) if now.on_stock else now

    @cached_property
    def _identities(self) -> dict[str, Any]:
        stock = image.stock_identity(self._settings.stock)
        return {"stock": stock, "machine": machine_identity(self._settings)}

    def jump(
        self, target: Kernel, stock_cmdline: str, parameters: Sequence[str], recipe: Recipe
    ) -> None:
        cache_dir = self._settings.build.cache_dir
        arming.guarded_jump(target, stock_cmdline, parameters, recipe, cache_dir)

    def cancel_jump(self) -> None:
        arming.cancel()

    def reboot_to_stock(self) -> None:
        reboot.reboot_through_firmware()

    def extend_deadline(self, seconds: float) -> None:
        arming.set_deadline(seconds + self._settings.watchdog.timeout_seconds)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass
class _Watchdog:
    _settings: Settings

    def recipes(self) -> list[Recipe]:
        return arming.possible_recipes(self._settings)

    def has_watchdog(self, recipe: Recipe) -> bool:
        return lookup(recipe.device) is not None

    def without_driver(self, recipe: Recipe) -> list[str]:
        return without_driver(recipe.module)

    def fed_since(self) -> float | None:
        return arming.held_since()

    def test_reset(self) -> None:
        arming.reboot_by_watchdog()


class _Logs:
    def pstore_marks(self) -> list[str]:
        return list(evidence.pstore_records(evidence.PSTORE))

    def evidence(self, boot: Boot, was_reset: bool) -> Evidence:
        return evidence.collect(boot, was_reset)

    def missed_deadline(self, boot_id: str) -> bool:
        return evidence.missed_deadline(boot_id)

    def unknown_parameters(self) -> set[str]:
        return health.unknown_parameters(health.kernel_log())


@dataclass
class Values:
    """The runtime values of the kernel whose /proc and /sys are under a root."""

    _settings: Settings
    _root: Path = Path("/")

    def set_values(self, changes: Sequence[Change], undo_after: float | None) -> list[Change]:
        return runtime.apply(changes, undo_after, self._root)

    def keep_values(self) -> None:
        runtime.keep()

    def restore_values(self) -> None:
        runtime.undo()

    def guard_values(self) -> AbstractContextManager[None]:
        return runtime_guard.running(self._settings.watchdog)

    def expect_champion(self) -> None:
        files.write_text(_LIVE_CHAMPION, "")

    def start_champion_unit(self) -> None:
        systemd.systemctl("start", systemd.CHAMPION_UNIT)


@dataclass
class _Health:
    _settings: Settings

    def health_failures(self, before: Snapshot) -> list[str]:
        return health_check.health_failures(before, self._settings.health)

    def sysctls(self) -> list[str]:
        return [entry for entry, _ in system.settable_sysctls()]

    def snapshot(self) -> Snapshot:
        before = health_check.settled_snapshot(self._settings.health)
        if failure := next(health.failed_probes(self._settings.health), None):
            raise AutoosdError(f"on the stock kernel, {failure}", "mend that check, or remove it")
        return before


@dataclass
class _Bench:
    _settings: Settings

    def measure(self, suite: SuiteName, image: str | None) -> Sample:
        spent = costs.of_this_boot(image) if image else {costs.MEMORY: costs.kernel_memory_mib()}
        sample = suites.measure(suites.choose_suite(self._settings, suite), self._settings.bench)
        sample.add_costs(spent)
        return sample

    def train(self, suite: SuiteName, toolchain: Toolchain) -> str:
        # Only one boot of a campaign needs these.
        from autoosd.build import gcov
        from autoosd.build.training_profile import Profiles, TrainingProfile

        with suites.choose_suite(self._settings, suite).set_up() as workload:
            gcov.reset()
            workload()
            profile = TrainingProfile.of(toolchain, gcov.read())
        return Profiles(self._settings.build.cache_dir).add(profile.pack())

    def survey(self, profiled: bool) -> Survey:
        if profiled:
            suite = suites.choose_suite(self._settings, self._settings.screen_suite)
            suite.prepare()
            # A benchmark that fails leaves no profile. It is for a trial to report that.
            with suppress(ProgramError, OSError), suite.set_up() as workload:
                return survey.take(workload)
        return survey.take(None)

    def prepare(self) -> None:
        for name in {self._settings.suite, self._settings.screen_suite}:
            suites.choose_suite(self._settings, name).prepare()


@dataclass
class _RebootPolicy:
    _settings: Settings

    def blocker(self, reboots: bool = True) -> Blocker | None:
        return reboot_policy.blocker(self._settings.manners, reboots=reboots)

    def drain(self) -> None:
        reboot_policy.run_hooks("drain", self._settings.manners)

    def restore(self) -> None:
        reboot_policy.run_hooks("restore", self._settings.manners)


class _Facts:
    def context(self) -> Snapshot:
        return self._context

    @cached_property
    def _context(self) -> Snapshot:
        return snapshot.for_forecasts()

    def runtime_values(self) -> dict[str, str]:
        return self._space.values

    def domains(self) -> dict[str, str]:
        return self._space.domains

    @cached_property
    def _space(self) -> space.Space:
        return space.read()

    def constraints(self, stock_cmdline: str, stock_release: str) -> Constraints:
        return Constraints.find(stock_cmdline, stock_release)
