"""Which kinds of knob this machine can tune, and what would unlock the rest."""

from collections.abc import Callable
from contextlib import suppress

from autoosd.bench.suites import choose_suite
from autoosd.build import kbuild
from autoosd.build.builder import Builder
from autoosd.build.kernels import initramfs_tool
from autoosd.build.native import NativeBuilder
from autoosd.build.source import distribution_source
from autoosd.errors import EXPECTED, AutoosdError, explain
from autoosd.host import files, kernel, process, systemd
from autoosd.host.arch import this_arch
from autoosd.kconfig import config as configs
from autoosd.kexec import image, jump
from autoosd.knobs import KINDS, Kind
from autoosd.schema import Model
from autoosd.settings import Settings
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


def choose_builder(settings: Settings) -> Builder:
    build = settings.build
    if settings.builder:
        from autoosd.build.remote import RemoteBuilder  # httpx is slow to import

        return RemoteBuilder(settings.builder, build.cache_dir)
    source = build.source or distribution_source(kernel.release())
    if not source:
        raise AutoosdError(
            "there is no kernel source", "install linux-source, or set build.source or [builder]"
        )
    return NativeBuilder(source, this_arch(), build.cache_dir, build)


class Doctor:
    """Each check returns what it found, or raises what is wrong."""

    def __init__(self, settings: Settings, last_drill: Drill | None = None) -> None:
        self._settings, self._last_drill = settings, last_drill

    def examine(self, up_to: Kind = "kconfig") -> list[Check]:
        checks: list[tuple[Callable[[], str], Kind]] = [
            (self.machine, "sysctl"),
            (self.systemd, "sysctl"),
            (self.suite, "sysctl"),
            (self.disk, "sysctl"),
            (self.stock, "cmdline"),
            (self.kexec, "cmdline"),
            (self.watchdog, "cmdline"),
            (self.drill, "cmdline"),
            (self.lockdown, "kconfig"),
            (self.modules, "kconfig"),
            (self.initramfs, "kconfig"),
            (self.source, "kconfig"),
        ]
        wanted = KINDS[: KINDS.index(up_to) + 1]
        return [self._run(check, kind) for check, kind in checks if kind in wanted]

    @staticmethod
    def _run(check: Callable[[], str], kind: Kind) -> Check:
        try:
            return Check(name=check.__name__, ok=True, detail=check(), needed_for=kind)
        except EXPECTED as error:
            why = explain(error)
            return Check(
                name=check.__name__, ok=False, detail=why.cause, remedy=why.hint, needed_for=kind
            )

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

    def stock(self) -> str:
        configs.read(image.stock_config(self._settings.stock))
        return image.stock_kernel(self._settings.stock).image

    def kexec(self) -> str:
        jump.preflight()
        return "available"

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

    def suite(self) -> str:
        names = dict.fromkeys([self._settings.screen_suite, self._settings.suite])
        for name in names:
            choose_suite(self._settings, name).check()
        return f"{' and '.join(names)} can run"

    def disk(self) -> str:
        files.require_space(self._settings.build.cache_dir, _STATE_SPACE_MIB)
        return "there is room for a campaign"

    def lockdown(self) -> str:
        jump.check_unsigned_allowed()
        return "unsigned kernels may load"

    def modules(self) -> str:
        if foreign := sorted(kernel.out_of_tree_modules()):
            raise AutoosdError(
                f"a built kernel would lack {', '.join(foreign)}, which its source does not hold",
                "unload them if the machine can do without",
            )
        return "every loaded module is part of the kernel's source"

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
        builder = choose_builder(settings)
        missing = [tool for tool in kbuild.TOOLS if not process.which(tool)]
        if missing and not settings.builder:
            raise AutoosdError(f"a build needs {', '.join(missing)}", kbuild.TOOLS_HINT)
        toolchain = builder.toolchain()
        wanted = configs.source_version(image.stock_config(settings.stock))
        wanted = wanted or kernel.release().partition("-")[0]
        if (toolchain.version, toolchain.arch) != (wanted, this_arch().kbuild):
            raise AutoosdError(
                f"the source is Linux {toolchain.version} for {toolchain.arch}, and this machine "
                f"runs {wanted} for {this_arch().kbuild}",
                "use the running kernel's own source, or a newer version would pass for a gain",
            )
        return f"Linux {toolchain.version}, built {'remotely' if settings.builder else 'here'}"
