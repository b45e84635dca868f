"""A new campaign: what this machine can tune, and all that is fixed at the start."""

import time
from pathlib import Path

from autoosd.bench import suites
from autoosd.build import baseline, flags, needs, traps
from autoosd.build.builder import Builder
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig import live
from autoosd.build.kconfig.config import Config
from autoosd.build.sanitize import sanitize
from autoosd.change import BOOT, BUILD, RUNTIME, STAGE_NAMES, STAGES, Stage
from autoosd.deploy import whole
from autoosd.doctor import Doctor, tunable_stages
from autoosd.doctor.build import choose_builder
from autoosd.errors import AutoosdError, InputError
from autoosd.experiment import SearchState
from autoosd.host import installation, journal, kernel
from autoosd.host.journal import Event, report
from autoosd.kexec import image
from autoosd.knobs.kinds import stage_of
from autoosd.search.proposal import choose_advisor
from autoosd.settings import Settings
from autoosd.trial import this_machine
from autoosd.trial.records import Campaign, Request, Setup
from autoosd.trial.store import Store
from autoosd.watchdog.chips import driver_modules

_ADVISORS = {
    "try": "user",
    "reprove": "last champion",
    "carry": "last champion",
    "sample": "hub",
    "complete": "user",
}


def _stages(settings: Settings, request: Request, state_dir: Path) -> list[Stage]:
    """Return the wanted stages that this machine can tune, or raise if a required one is not."""
    wanted = required = {stage_of(change) for change in request.given}
    if request.purpose == "drill":
        wanted = required = {BOOT}
    elif request.purpose == "complete":
        # A machine that cannot build it keeps the boot parameters and the runtime values.
        wanted, required = {BOOT, *wanted}, {BOOT}
    elif request.purpose == "tune":
        wanted = set(settings.campaign.stages)
        if settings.suite == "boot-time" and not (wanted := wanted - {RUNTIME}):
            raise InputError("no runtime value can shorten a boot", "set campaign.cmdline = true")
        # A source or builder that was asked for by name is not silently done without.
        required = wanted & {BUILD} if settings.builder or settings.build.source else set()
    checks = Doctor(settings, state_dir=state_dir).examine(max(wanted, key=STAGES.index))
    stages = [stage for stage in tunable_stages(checks) if stage in wanted]
    for check in (check for check in checks if not check.ok):
        if not stages or not required <= set(stages):
            raise AutoosdError(check.detail, check.remedy)
        names = " and ".join(STAGE_NAMES[stage] for stage in stages)
        report(Event.NOTICE, f"tuning {names} only: {check.detail}; {check.remedy}")
    return stages


def _can_train(settings: Settings, request: Request, builder: Builder, config: Config) -> bool:
    """Whether a profile-guided build is wanted, and possible here."""
    runs_code = settings.suite not in ("boot-time", "footprint")
    if not (request.purpose == "tune" and settings.campaign.pgo and runs_code):
        return False
    if installation.is_locked_down():
        why = "lockdown lets nobody read a kernel's counts"
    elif flags.PGO not in builder.resolve(config | {flags.PGO: flags.UNTRAINED}):
        why = "it needs GCC 11 or later, on this machine or on a builder of its own"
    else:
        return True
    report(Event.NOTICE, f"there will be no profile-guided build: {why}")
    return False


def new_campaign(store: Store, settings: Settings, request: Request) -> Campaign:
    """Examine the machine, and return a campaign that has not been stored yet."""
    if this_machine.running().temporary:
        raise AutoosdError(
            "the machine is on its way back to stock", "start again after the reboot"
        )
    journal.show_status("examining the machine")
    stages = _stages(settings, request, store.directory)
    if request.purpose != "drill":
        suites.check_guards(settings)
    named = {name.replace("-", "_") for name in settings.build.modules}
    named |= driver_modules(settings.watchdog.device)
    advisor = _ADVISORS.get(request.purpose) or choose_advisor(settings.llm, store.directory).name
    setup = Setup(
        stages=stages,
        objective=settings.campaign.objective,
        suite=settings.suite,
        benchmark_id=settings.benchmark_id,
        started=time.time(),
        stock=image.stock_kernel(settings.stock, needed=stages != [RUNTIME]),
        stock_identity=image.stock_identity(settings.stock),
        cmdline=kernel.command_line(),
        modules=sorted(kernel.loaded_modules() | named),
    )
    campaign = Campaign(request=request, setup=setup, search=SearchState(advisor=advisor))
    seen = store.remember_modules(kernel.loaded_modules())
    if BUILD in stages:
        journal.show_status("resolving the stock config")
        builder = choose_builder(settings)
        stock = configs.read(image.stock_config(settings.stock))
        btf = whole.with_btf(settings) if request.whole else settings.build.btf
        config = baseline.from_stock(stock, builder, btf)
        # The hub has built for its own list, and any other name would take another build.
        wanted = needs.wanted({*setup.modules, *(() if request.modules else seen)})
        in_use = live.drivers_in_use()
        drivers = builder.symbols(config, in_use)
        keep = live.module_symbols(settings.build.modules, builder, config)
        campaign.baseline = store.save_config(config)
        campaign.setup = setup.but(
            lost_defences=traps.lost_defences(stock, builder.resolve(sanitize(stock))),
            can_train=_can_train(settings, request, builder, config),
            wanted_modules=sorted({*wanted, *request.modules}),
            drivers=drivers,
            keep=keep | live.reasons(in_use, drivers),
        )
    return campaign
