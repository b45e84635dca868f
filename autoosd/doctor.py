"""Which kinds of knob this machine can tune, and what would unlock the rest."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from autoosd.agent.policy import untraded
from autoosd.bench.suites import choose_suite
from autoosd.build import kbuild, origin, traps
from autoosd.build.builder import Builder, Toolchain
from autoosd.build.kernels import initramfs_tool
from autoosd.build.native import NativeBuilder
from autoosd.build.sanitize import sanitize
from autoosd.errors import EXPECTED, AutoosdError, explain
from autoosd.host import files, installation, kernel, process, systemd
from autoosd.host.accounts import BUILD_USER, Account
from autoosd.host.arch import this_arch
from autoosd.kconfig import config as configs
from autoosd.kconfig.config import Config
from autoosd.kexec import image, jump
from autoosd.knobs import KINDS, Kind
from autoosd.schema import Model
from autoosd.settings import STATE_DIR, Settings
from autoosd.trial.board import machine_identity, running
from autoosd.trial.drilling import refusal
from autoosd.watchdog import arming
from autoosd.watchdog.drill import Drill

_STATE_SPACE_MIB = 32


class Check(Model):
    name: str
    ok: bool
    detail: str
    remedy: str = ""
    needed_for: Kind  # and for every dearer kind


def tunable_kinds(checks: list[Check]) -> list[Kind]:
    blocked = [KINDS.index(check.needed_for) for check in checks if not check.ok]
    return list(KINDS[: min(blocked, default=len(KINDS))])


def find_source(settings: Settings) -> Path:
    if source := settings.build.source or origin.find(kernel.release(), settings.build.cache_dir):
        return source
    raise AutoosdError(
        "there is no kernel source",
        "run `autoosctl source --fetch`, or set build.source or [builder]",
    )


def _is_built_for(settings: Settings) -> bool:
    return bool(settings.builder or (settings.fleet.url and not settings.build.source))


def _source_version(settings: Settings) -> str:
    stated = configs.source_version(image.stock_config(settings.stock))
    return stated or kernel.release().partition("-")[0]


def source_target(settings: Settings) -> str:
    return f"{_source_version(settings)} {this_arch().kbuild}"


def choose_builder(settings: Settings) -> Builder:
    build = settings.build
    if settings.builder:
        from autoosd.build.remote import RemoteBuilder  # httpx is slow to import

        return RemoteBuilder(settings.builder, build.cache_dir)
    if _is_built_for(settings):
        from autoosd.uplink import builder, connection, enrolment

        own = enrolment.current(STATE_DIR)
        hub = connection.Connection(settings.fleet, own.credential)
        return builder.HubBuilder(hub, own.public_key, source_target(settings), build.cache_dir)
    source = find_source(settings)
    account = Account.named(
        build.user, f"correct build.user; `autoosctl install` adds {BUILD_USER}"
    )
    return NativeBuilder(source, this_arch(), build.cache_dir, build, account=account)


def check_match(toolchain: Toolchain, settings: Settings) -> None:
    wanted = _source_version(settings)
    if (toolchain.version, toolchain.arch) != (wanted, this_arch().kbuild):
        raise AutoosdError(
            f"the source is Linux {toolchain.version} for {toolchain.arch}, and this machine "
            f"runs {wanted} for {this_arch().kbuild}",
            "use the running kernel's own source, or a newer version would pass for a gain",
        )


class Doctor:
    """Each check returns what it found, or raises what is wrong."""

    def __init__(
        self,
        settings: Settings,
        last_drill: Drill | None = None,
        state_dir: Path = STATE_DIR,
        root: Path = installation.ROOT,
    ) -> None:
        self._settings, self._last_drill = settings, last_drill
        self._state_dir, self._root = state_dir, root

    def examine(self, up_to: Kind = "kconfig", with_builder: bool = True) -> list[Check]:
        steps: dict[Kind, list[Callable[[], str]]] = {
            "sysctl": [self.machine, self.systemd, self.suite, self.disk],
            "cmdline": [
                self.state,
                self.unlocking,
                self.stock,
                self.kexec,
                self.watchdog,
                self.drill,
            ],
            "kconfig": [self.lockdown, self.modules, self.selinux, self.initramfs],
        }
        wanted = KINDS[: KINDS.index(up_to) + 1]
        checks = [self._run(check, kind) for kind in wanted for check in steps[kind]]
        if up_to == "kconfig" and with_builder:
            checks.append(self._run(self.source, up_to))
            checks += [self._run(self.toolchain, up_to)] if checks[-1].ok else []
        return checks

    @staticmethod
    def _run(check: Callable[[], str], kind: Kind) -> Check:
        try:
            return Check(name=check.__name__, ok=True, detail=check(), needed_for=kind)
        except EXPECTED as error:
            why = explain(error)
            return Check(
                name=check.__name__, ok=False, detail=why.cause, remedy=why.hint, needed_for=kind
            )

    @cached_property
    def _config(self) -> Config:
        return configs.read(image.stock_config(self._settings.stock))

    @cached_property
    def _builder(self) -> Builder:
        return choose_builder(self._settings)

    def _stock_has(self, symbol: str) -> bool | None:
        """None where there is no config, which another check tells."""
        with suppress(AutoosdError):
            return self._config.get(f"CONFIG_{symbol}") == "y"
        return None

    def machine(self) -> str:
        if kind := systemd.container():
            raise AutoosdError(
                f"this is a container ({kind}), and the kernel is its host's",
                "run autoosd on the host",
            )
        return f"{this_arch().triplet}, not a container"

    def systemd(self) -> str:
        if not systemd.is_init():
            raise AutoosdError("systemd is not this machine's init", "boot with systemd")
        for unit in systemd.ENABLED_UNITS:
            if systemd.systemctl("is-enabled", unit, check=False).strip() != "enabled":
                raise AutoosdError(f"{unit} is not enabled", "run `autoosctl install`")
        return "autoosd's units are enabled"

    def suite(self) -> str:
        names = dict.fromkeys([self._settings.screen_suite, self._settings.suite])
        for name in names:
            choose_suite(self._settings, name).check()
        return f"{' and '.join(names)} can run"

    def disk(self) -> str:
        for folder in (self._state_dir, self._settings.build.cache_dir):
            if installation.is_read_only(folder):
                raise AutoosdError(f"{folder} is read-only", "mount a writable file system there")
            files.require_space(folder, _STATE_SPACE_MIB)
        return "there is room for a campaign"

    def state(self) -> str:
        for folder in (self._state_dir, self._settings.build.cache_dir):
            if installation.is_volatile(folder):
                raise AutoosdError(f"{folder} would not outlive a reboot", "mount a disk there")
        return "it outlives a reboot"

    def unlocking(self) -> str:
        volumes = ", ".join(installation.passphrase_volumes(self._root))
        if volumes and not self._settings.stock.unlocks_itself:
            raise AutoosdError(
                f"each boot would wait for the passphrase of {volumes}",
                "if Clevis or the like answers for you, set stock.unlocks_itself = true",
            )
        return "no boot waits for a passphrase"

    def stock(self) -> str:
        return f"{image.stock_kernel(self._settings.stock).image}, {len(self._config)} symbols"

    def kexec(self) -> str:
        return jump.preflight(self._stock_has("KEXEC_FILE") is not False, self._root)

    def watchdog(self) -> str:
        recipes = arming.possible_recipes(self._settings.watchdog)
        return ", ".join(sorted({recipe.module for recipe in recipes}))

    def drill(self) -> str:
        drill = self._last_drill
        outdated = drill and running().at_home and drill.machine != machine_identity(self._settings)
        if not drill or not drill.ended or outdated:
            return "still to be passed; a campaign starts with it, and so does `autoosctl drill`"
        if drill.stage == "failed":
            raise refusal(drill)
        return f"passed by {drill.recipe}"

    def lockdown(self) -> str:
        if enforcer := installation.signature_enforcer(self._root):
            raise AutoosdError(
                f"{enforcer} lets only signed kernels load", f"turn {enforcer} off for built ones"
            )
        if self._stock_has("KEXEC_SIG_FORCE"):
            raise AutoosdError(
                "this kernel lets only signed kernels load", "boot one without KEXEC_SIG_FORCE"
            )
        return "unsigned kernels may load"

    def modules(self) -> str:
        forgone = {name.replace("-", "_") for name in self._settings.build.forgo}
        added = installation.added_modules(kernel.release(), self._root) - forgone
        if foreign := sorted(added | kernel.out_of_tree_modules(self._root)):
            raise AutoosdError(
                f"a built kernel would lack {', '.join(foreign)}, from DKMS or another source",
                "if the machine can do without them, unload them, and name them in build.forgo",
            )
        if installation.is_read_only(kernel.MODULES_DIR):
            raise AutoosdError(
                f"{kernel.MODULES_DIR} is read-only, and a built kernel's modules go there",
                "mount a writable overlay on it, before udev starts",
            )
        return "every module is part of the kernel's source"

    def selinux(self) -> str:
        if not installation.has_selinux(self._root):
            return "it is off"
        if not process.which("restorecon"):
            raise AutoosdError("built kernels could not be labelled", "install policycoreutils")
        return "built kernels get their labels"

    def initramfs(self) -> str:
        with suppress(AutoosdError):
            if not image.stock_kernel(self._settings.stock).initrd:
                return "the stock kernel boots without one"
        if tool := initramfs_tool():
            return tool
        raise AutoosdError("nothing can make an initramfs", "install initramfs-tools or dracut")

    def source(self) -> str:
        settings = self._settings
        if not settings.campaign.kconfig:
            raise AutoosdError("builds are turned off", "set campaign.kconfig = true")
        builder = self._builder
        if not _is_built_for(settings):
            missing = [tool for tool in kbuild.TOOLS if not process.which(tool)]
            if missing := missing or traps.missing_programs(self._config):
                raise AutoosdError(f"a build needs {', '.join(missing)}", "install what is missing")
        check_match(toolchain := builder.toolchain(), settings)
        return (
            f"Linux {toolchain.version}, built {'remotely' if _is_built_for(settings) else 'here'}"
        )

    def toolchain(self) -> str:
        stock, builder, build = self._config, self._builder, self._settings.build
        rebuilt, compiler = builder.resolve(sanitize(stock)), builder.toolchain().compiler
        if lost := untraded(traps.lost_defences(stock, rebuilt), self._settings.security):
            raise AutoosdError(
                f"{compiler} cannot build these defences of the stock kernel: {', '.join(lost)}",
                "build with the distribution's compiler, or give them up in security.trade",
            )
        if build.btf:
            traps.with_btf(stock, rebuilt, builder)
        return "; ".join([compiler, *traps.differences(stock, rebuilt, compiler, build.btf)])
