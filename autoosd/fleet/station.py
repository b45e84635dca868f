"""What being in a fleet does to this machine. The daemon does all that is dangerous."""

import os
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil

from autoosd.build import needs
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig import live
from autoosd.deploy import withdrawal
from autoosd.doctor import Doctor, tunable_stages
from autoosd.doctor.build import source_target
from autoosd.fleet.protocol.wire import Profile
from autoosd.host import cmdline, hardware, kernel
from autoosd.kexec import image
from autoosd.machine import health_check, survey
from autoosd.machine.snapshot import Snapshot
from autoosd.settings import Settings
from autoosd.trial import control, this_machine
from autoosd.trial.board import Board
from autoosd.trial.records import Request
from autoosd.trial.store import Store
from autoosd.watchdog.chips import driver_modules

_SURVEY_SECONDS = 3  # of the board's present work


class Station(Protocol):
    """What a member needs of its machine and of the daemon there."""

    @property
    def machine(self) -> Board:
        """The machine's booter, reboot policy, health check and facts."""

    def profile(self) -> Profile:
        """Describe the machine for the hub. It must be running its stock kernel."""

    def start(self, request: Request) -> None:
        """Have the daemon start a campaign for this request."""

    def is_daemon_active(self) -> bool:
        """Return whether the daemon is running, or has a campaign to resume after a reboot."""

    def daemon_error(self) -> str:
        """Return the error with which the daemon last ended in this boot, or "" if none."""

    def stop(self) -> None:
        """End the campaign."""

    def withdraw(self) -> None:
        """End any campaign, and forget the champion and every built kernel."""


@dataclass
class ThisStation:
    """The Station of the machine that this runs on."""

    state_dir: Path
    settings: Settings

    @property
    def machine(self) -> Board:
        return this_machine.board(self.settings)

    def profile(self) -> Profile:
        settings, board = self.settings, self.machine
        health_check.await_start_up(settings.health)
        with closing(Store(self.state_dir)) as store:
            doctor = Doctor(settings, store.drill.load(), self.state_dir)
            checks = doctor.examine(with_builder=False)
        stages = [stage for stage in tunable_stages(checks) if stage in settings.campaign.stages]
        gibibytes = psutil.virtual_memory().total / (1 << 30)
        size = f"{psutil.cpu_count()} processors, {gibibytes:.0f} GiB"
        context = board.facts.context()
        constraints = board.facts.constraints(kernel.command_line(), kernel.release())
        modules = kernel.loaded_modules() | driver_modules(settings.watchdog.device)
        return Profile(
            hardware=f"{hardware.model()} {os.uname().machine}, {size}".strip()[:500],
            stock=image.stock_identity(settings.stock),
            yardstick=settings.benchmark_id,
            config=configs.render(configs.read(image.stock_config(settings.stock))),
            cmdline=sorted(cmdline.knobs(kernel.command_line())),
            suite=settings.suite,
            objective=settings.campaign.objective,
            target=source_target(settings),
            kinds=stages,
            modules=needs.wanted({*modules, *settings.build.modules}),
            in_use=live.drivers_in_use(),
            runtime=board.facts.runtime_values(),
            domains=board.facts.domains(),
            topology=constraints.topology,
            administered=sorted(constraints.administered),
            features=constraints.giving_up(settings.champion.give_up).in_use,
            survey=survey.take(lambda: time.sleep(_SURVEY_SECONDS)),
            # No process's arguments leave the board.
            context=Snapshot(entries=context.entries, needed_by=context.needed_by),
        )

    def start(self, request: Request) -> None:
        control.request(self.state_dir, request)

    def is_daemon_active(self) -> bool:
        return control.is_daemon_active(self.state_dir)

    def daemon_error(self) -> str:
        return control.daemon_error()

    def stop(self) -> None:
        control.halt(self.state_dir, "stopped", "its lease has ended")

    def withdraw(self) -> None:
        withdrawal.withdraw(self.state_dir, self.settings)
