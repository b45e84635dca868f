"""Checks of whether a kernel can be built for this machine, and the choice of builder."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autoosd.build import baseline, external, origin, requirements, traps
from autoosd.build.baseline import BTF
from autoosd.build.builder import Builder, Toolchain
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.build.limits import Limits
from autoosd.build.native import NativeBuilder, objects_mib
from autoosd.build.sanitize import sanitize
from autoosd.deploy import whole
from autoosd.errors import AutoosdError
from autoosd.host import files, installation, kernel, process
from autoosd.host.accounts import BUILD_USER, Account
from autoosd.host.arch import this_arch
from autoosd.kexec import image
from autoosd.knobs.policy import untraded
from autoosd.settings import STATE_DIR, Settings


def find_source(settings: Settings, stock_release: str | None = None) -> Path:
    """Return the configured kernel source, or else one found for the release, or raise."""
    release = stock_release or kernel.release()
    if source := settings.build.source or origin.find(release, settings.build.cache_dir):
        return source
    raise AutoosdError(
        "there is no kernel source",
        "run `autoosctl source --fetch`, or set build.source or [builder]",
    )


def builds_remotely(settings: Settings) -> bool:
    """Whether kernels are built by a builder or through the hub."""
    return bool(settings.builder or (settings.fleet.url and not settings.build.source))


def _source_version(settings: Settings) -> str:
    stated = configs.source_version(image.stock_config(settings.stock))
    return stated or kernel.release().partition("-")[0]


def source_target(settings: Settings) -> str:
    """Return the kernel version and architecture by which the hub picks a builder."""
    return f"{_source_version(settings)} {this_arch().kbuild}"


def choose_builder(settings: Settings, stock_release: str | None = None) -> Builder:
    """Return the builder that the settings call for: a remote one, the hub's, or this machine.

    `stock_release` is needed only while a built kernel runs.
    """
    build = settings.build
    if settings.builder:
        from autoosd.build import remote, wire  # httpx is slow to import

        return remote.RemoteBuilder(wire.BuilderRoutes.of(settings.builder), "", build.cache_dir)
    if builds_remotely(settings):
        from autoosd.build import remote
        from autoosd.fleet.protocol import builder, connection, enrolment

        own = enrolment.current(STATE_DIR)
        hub = builder.HubRoutes(connection.connect(settings.fleet, own.credential), own.public_key)
        return remote.RemoteBuilder(hub, source_target(settings), build.cache_dir)
    source = find_source(settings, stock_release)
    account = Account.named(
        build.user, f"correct build.user; `autoosctl install` adds {BUILD_USER}"
    )
    stock = configs.read(image.stock_config(settings.stock))
    return NativeBuilder(source, this_arch(), build.cache_dir, build, account=account, stock=stock)


def check_match(toolchain: Toolchain, settings: Settings) -> None:
    """Raise an error unless the source has the stock kernel's version and architecture."""
    wanted = _source_version(settings)
    if (toolchain.version, toolchain.arch) != (wanted, this_arch().kbuild):
        raise AutoosdError(
            f"the source is Linux {toolchain.version} for {toolchain.arch}, and this machine "
            f"runs {wanted} for {this_arch().kbuild}",
            "use the running kernel's own source, or a newer version would pass for a gain",
        )


@dataclass
class BuildChecks:
    """The checks for building kernels. Each returns what it found, or raises what is wrong."""

    settings: Settings
    root: Path

    @cached_property
    def _config(self) -> Config:
        return configs.read(image.stock_config(self.settings.stock))

    @cached_property
    def _builder(self) -> Builder:
        return choose_builder(self.settings)

    def modules(self) -> str:
        """Check that a built kernel would lack no out-of-tree module, and can install its own."""
        forgone = {name.replace("-", "_") for name in self.settings.build.forgo}
        added = installation.added_modules(kernel.release(), self.root) - forgone
        packages = external.wanted(kernel.release(), forgone, self.root)
        rebuilt = {name for package in packages for name in package.modules}
        if foreign := sorted((added | kernel.out_of_tree_modules(self.root)) - rebuilt):
            raise AutoosdError(
                f"a built kernel would lack {', '.join(foreign)}, which DKMS has not installed",
                "if the machine can do without them, unload them, and name them in build.forgo",
            )
        if installation.is_read_only(kernel.MODULES_DIR):
            raise AutoosdError(
                f"{kernel.MODULES_DIR} is read-only, and a built kernel's modules go there",
                "mount a writable overlay on it, before udev starts",
            )
        if packages:
            if missing := [name for name in ("dkms", "make", "gcc") if not process.which(name)]:
                raise AutoosdError(
                    f"{packages[0]} cannot be rebuilt without {missing[0]}", "install that"
                )
            return f"DKMS builds {', '.join(map(str, packages))} for each built kernel"
        return "every module is part of the kernel's source"

    def source(self) -> str:
        """Check that builds are on, that the source matches, and that local tools are there."""
        settings = self.settings
        if not settings.campaign.kconfig:
            raise AutoosdError("builds are turned off", "set campaign.kconfig = true")
        builder = self._builder
        if isinstance(builder, NativeBuilder):
            self._check_tools(builder)
        check_match(toolchain := builder.toolchain(), settings)
        where = "remotely" if builds_remotely(settings) else "here"
        return f"Linux {toolchain.version}, built {where}"

    def _check_tools(self, builder: NativeBuilder) -> None:
        btf = whole.with_btf(self.settings)
        config = baseline.unresolved(self._config, btf)
        # Only the resolved config tells just what is needed, but resolving needs tools too.
        with suppress(AutoosdError):
            config = baseline.from_stock(self._config, builder, btf)
        requirements.check(config, builder.compiler, for_campaign=True)
        requirements.check_firmware(config, builder.source_tree)

    def toolchain(self) -> str:
        """Check that the compiler can build the stock kernel's defences, and BTF if needed."""
        stock, builder, build = self._config, self._builder, self.settings.build
        rebuilt, compiler = builder.resolve(sanitize(stock)), builder.toolchain().compiler
        if lost := untraded(traps.lost_defences(stock, rebuilt), self.settings.security):
            raise AutoosdError(
                f"{compiler} cannot build these defences of the stock kernel: {', '.join(lost)}",
                "build with the distribution's compiler, or give them up in security.trade",
            )
        if whole.with_btf(self.settings):
            baseline.from_stock(stock, builder, btf=True)
        return "; ".join([compiler, *traps.differences(stock, rebuilt, compiler, build.btf)])

    def room(self) -> str:
        """Check that a champion's kernel could be built whole, and installed."""
        settings, needs = self.settings, whole.needs(self._config, self.settings)
        if not needs.builds:
            return "a trial's kernel can be promoted as it is"
        ways = 'set champion.modules = "in use"'
        mebibytes = needs.install_mib
        if not builds_remotely(settings):
            ways = f"use a builder (docs/builder.md), or {ways} and give up {BTF} in security.trade"
            mebibytes += needs.build_mib
            if needs.memory_mib > (memory := Limits(settings.build).memory_mib):
                raise AutoosdError(
                    f"a promoted kernel has BTF, which takes about {needs.memory_mib} MiB of memory"
                    f" to make, and builds get {memory}",
                    ways,
                )
        # What an earlier build has left is used again.
        free = files.free_mib(settings.build.cache_dir) + objects_mib(settings.build.cache_dir)
        if free < mebibytes:
            raise AutoosdError(
                f"a promoted kernel is built whole, which takes about {mebibytes} MiB of disk, and"
                f" {settings.build.cache_dir} has {free}",
                f"free some space, or {ways}",
            )
        return f"a whole kernel takes about {mebibytes} MiB of disk"
