"""Builds on this machine. Every result is cached, so no config is resolved or built twice."""

import hashlib
import json
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from autoosd import __version__
from autoosd.build import (
    baseline,
    bundle,
    compiler,
    drivers,
    headers,
    packages,
    requirements,
    signing_keys,
)
from autoosd.build.builder import BuildSpec, Modules, Progress, Toolchain
from autoosd.build.excerpts import Excerpts
from autoosd.build.kbuild import Kbuild
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Menu
from autoosd.build.limits import BUILD_SPACE_MIB, Limits
from autoosd.build.sanitize import sanitize
from autoosd.build.singles import SingleTargets
from autoosd.build.source import Source, suits_kbuild
from autoosd.errors import AutoosdError, InputError
from autoosd.host import files, process
from autoosd.host.accounts import Account
from autoosd.host.arch import Arch, this_arch
from autoosd.host.journal import show_status
from autoosd.settings import BuildSettings

_CACHED_BUILDS = 32
_CACHED_ANSWER_BYTES = 256 << 20
_PARSER_VERSION = 5  # raise it with each change to the parser, to discard the cached trees


def objects_mib(cache_dir: Path) -> int:
    """Return the size of the last build's objects, which the next one replaces."""
    du = process.run(["du", "--summarize", "--block-size=1M", cache_dir / "objects"], check=False)
    return int(du.split()[0]) if du[:1].isdigit() else 0


def _digest(*facts: str) -> str:
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()[:16]


class NativeBuilder:
    """A Builder that runs Kbuild on one source, with one compiler."""

    def __init__(
        self,
        source: Path,
        arch: Arch,
        cache_dir: Path,
        settings: BuildSettings | None = None,
        flavour: str = bundle.FLAVOUR,
        account: Account | None = None,
        stock: Config | None = None,
    ) -> None:
        """`stock` is the config of the kernel whose compiler is preferred."""
        self._cache_dir, self._account = cache_dir.resolve(), account or Account()
        self._source = Source(source, self._cache_dir, self._account)
        if not suits_kbuild(self._cache_dir):
            raise InputError(
                f"Kbuild cannot work in {self._cache_dir}",
                "set build.cache_dir to a path with no spaces or punctuation",
            )
        self._arch = arch
        settings = settings or BuildSettings()
        self._limits = Limits(settings)
        self.compiler = compiler.choose(arch, settings.compiler, stock or {})
        self._kbuild = Kbuild(
            self._source, arch, self.compiler, self._cache_dir, self._limits, self._account
        )
        self._flavour = flavour

    @property
    def source_tree(self) -> Path:
        """The folder that Kbuild reads, which may be a copy of the source in the cache."""
        return self._source.tree

    @cached_property
    def _compiler_version(self) -> str:
        return self.compiler.version()

    def check_can_compile(self, config: Config | None = None) -> None:
        """Raise an error if this machine lacks what any kernel needs, or what `config` does."""
        if self._arch != this_arch() and not self.compiler.prefix:
            name = f"{self._arch.triplet}-linux-gnu"
            raise AutoosdError(f"{name}-gcc is not installed", f"install gcc-{name}")
        requirements.check(config or {}, self.compiler)
        requirements.check_firmware(config or {}, self._source.tree)

    def toolchain(self) -> Toolchain:
        return Toolchain(
            version=self._source.version,
            arch=self._arch.kbuild,
            compiler=self._compiler_version,
            source=self._source.digest,
        )

    def _image_key(self, config: Config) -> str:
        return _digest(BuildSpec(self.toolchain(), sanitize(config)).key, self._flavour)

    def build_key(self, config: Config, modules: Modules = None) -> str:
        """Return the name of a bundle in the cache."""
        return _digest(self._image_key(config), __version__, bundle.render_request(modules))

    def resolve(self, config: Config) -> Config:
        return configs.parse(self.config_file(config), "the resolved config")

    def config_file(self, config: Config) -> str:
        """Return the .config that `olddefconfig` writes for `config`, with its header."""

        def olddefconfig(folder: Path) -> str:
            show_status("resolving a kernel config")
            self._kbuild.configure(folder, "olddefconfig")
            return (folder / ".config").read_text()

        return self._answer(config, "resolve", olddefconfig)

    def complete(self, fragment: Config) -> Config:
        """Return the smallest config that has `fragment`, by `allnoconfig`."""

        def allnoconfig(folder: Path) -> str:
            (folder / ".config").replace(folder / "fragment")
            self._kbuild.configure(folder, f"KCONFIG_ALLCONFIG={folder}/fragment", "allnoconfig")
            return (folder / ".config").read_text()

        return configs.parse(self._answer(fragment, "complete", allnoconfig), "the whole config")

    def cut(self, config: Config, modules: Collection[str]) -> Config:
        """Return what `localmodconfig` makes of `config`, for a stock kernel with few modules."""
        lsmod = "Module\n" + "".join(f"{name} 0 0\n" for name in sorted(modules))

        def localmodconfig(folder: Path) -> str:
            (folder / "lsmod").write_text(lsmod)
            self._kbuild.configure(folder, f"LSMOD={folder}/lsmod", "localmodconfig")
            return (folder / ".config").read_text()

        text = self._answer(baseline.from_stock(config, self, btf=False), lsmod, localmodconfig)
        return self.resolve(configs.parse(text, "the cut config"))

    def tree(self, config: Config) -> Menu:
        def parse(folder: Path) -> str:
            show_status("reading the kernel's Kconfig files")
            return self._kbuild.parse_tree(folder / ".config").dump_json()

        return Menu.load_json(self._answer(config, f"tree {_PARSER_VERSION}", parse))

    def symbols(self, config: Config, names: Collection[str]) -> dict[str, list[str]]:
        menu = self.tree(config)

        def look_up(folder: Path) -> str:
            tree, arch = self._source.tree, self._arch.kbuild
            return json.dumps(drivers.symbols_for(tree, arch, config, menu, names))

        return dict(json.loads(self._answer(config, f"symbols {sorted(names)}", look_up)))

    def excerpts(self, config: Config, queries: Collection[str]) -> dict[str, str]:
        def read(folder: Path) -> str:
            return json.dumps(
                Excerpts(self._source.tree, self._arch.kbuild, config).answer(queries)
            )

        return dict(json.loads(self._answer(config, f"excerpts {sorted(queries)}", read)))

    def _answer(self, config: Config, question: str, work: Callable[[Path], str]) -> str:
        # Not by BuildSpec, whose digest of a whole source tree would delay the first answer.
        toolchain = (self._source.identity, self._compiler_version, self._arch.kbuild)
        asked = (configs.digest(config), self.compiler.probed_files(), question)
        key = _digest(*toolchain, __version__, *asked)
        answer = self._cache_dir / "answers" / key
        # A folder of its own, so that questions need not wait for a build.
        folder = self._cache_dir / "configure"
        with files.locked(self._cache_dir / "configure.lock"):
            if not answer.exists():
                files.write_text(folder / ".config", configs.render(config))
                files.write_text(answer, work(folder))
                self._forget_old_answers(answer)
            os.utime(answer)
            return answer.read_text()

    @staticmethod
    def _forget_old_answers(newest: Path) -> None:
        """Delete the least recently used answers that do not fit the cache."""
        total = 0
        for path in sorted(newest.parent.iterdir(), key=os.path.getmtime, reverse=True):
            total += path.stat().st_size
            if total > _CACHED_ANSWER_BYTES and path != newest:
                path.unlink()

    def submit(self, config: Config, modules: Modules = None) -> None:
        """Do nothing: a build on this machine would disturb the measurements."""

    def bundle_path(self, key: str) -> Path:
        """Return where the bundle with this key is, or will be once it is built."""
        return self._cache_dir / "builds" / f"{key}.tar"

    def build(self, config: Config, progress: Progress, modules: Modules = None) -> Path:
        key = self.build_key(config, modules)
        path = self.bundle_path(key)
        with suppress(FileNotFoundError):  # a cached one need not wait for another's build
            os.utime(path)
            return path
        with files.locked(self._cache_dir / "build.lock"):
            if not path.exists():
                self.check_can_compile(sanitize(config))
                self._forget_old_builds(path.parent)
                files.require_space(self._cache_dir, BUILD_SPACE_MIB)
                self._compile(sanitize(config), modules, path, progress)
        return path

    def package(self, config: Config, format: str, progress: Progress, out: Path) -> list[Path]:
        """Build a kernel with all its modules, and write it to `out` as .deb or rpm packages."""
        config, cache_dir = sanitize(config), self._cache_dir
        packages.check_tools(format)
        self.check_can_compile(config)
        objects, log = cache_dir / "objects", cache_dir / "packaging.log"
        name = f"LOCALVERSION=-{packages.FLAVOUR}-{self._image_key(config)[:12]}"

        def make(arguments: list[str], wrapper: process.Argv) -> None:
            words = [f"-j{self._limits.jobs}", name, *arguments]
            self._kbuild.compile(objects, words, log, progress, wrapper)

        with files.locked(cache_dir / "build.lock"):
            files.require_space(cache_dir, BUILD_SPACE_MIB)
            files.write_text(log, "")
            self._configure(objects, self.resolve(config))
            make([], ())
            used = (objects, cache_dir / "ccache", self._source.tree)
            return packages.make(format, cache_dir, used, self._account, make, out)

    def _configure(self, objects: Path, resolved: Config) -> None:
        files.write_text(objects / ".config", configs.render(resolved))
        (objects / "modules.order").unlink(missing_ok=True)  # the last build's, and maybe root's
        self._kbuild.configure(objects, "olddefconfig")

    def _compile(self, config: Config, modules: Modules, path: Path, progress: Progress) -> None:
        # One fixed folder: a path that changes would defeat both make and ccache.
        objects, staging = self._cache_dir / "objects", self._cache_dir / "staging"
        log, image_key = path.with_suffix(".log"), self._image_key(config)[:12]
        common = [f"-j{self._limits.jobs}", f"LOCALVERSION=-{self._flavour}-{image_key}"]

        def make(arguments: list[str]) -> None:
            self._kbuild.compile(objects, [*common, *arguments], log, progress)

        files.write_text(log, "")
        resolved = self.resolve(config)
        self._configure(objects, resolved)
        files.remove_tree(staging)
        self._account.give(staging)
        with signing_keys.kept(self._kbuild, objects, self._cache_dir / "keys" / image_key):
            self._make_kernel(resolved, modules, objects, make)
        release = (objects / "include/config/kernel.release").read_text().strip()
        if resolved.get("CONFIG_MODULES") == "y":
            install = [f"INSTALL_MOD_PATH={staging}", "INSTALL_MOD_STRIP=1", "DEPMOD=true"]
            make([*install, "modules_install"])
            if modules is None or headers.REQUEST in modules:
                installed = staging / "lib/modules" / release
                headers.pack(self._kbuild, self._source.tree, objects, self._arch.kbuild, installed)
        bundle.pack(
            path,
            release=release,
            config=objects / ".config",
            image=objects / "arch" / self._arch.kbuild / "boot" / self._arch.image,
            modules=staging / "lib/modules" / release,
            requested=modules,
        )
        files.remove_tree(staging)

    def _make_kernel(
        self, config: Config, modules: Modules, objects: Path, make: Callable[[list[str]], None]
    ) -> None:
        image = self._arch.image
        if config.get("CONFIG_MODULES") != "y":
            make([image])
        # A trimmed image exports only what the modules that are built with it use.
        elif modules is None or config.get("CONFIG_TRIM_UNUSED_KSYMS") == "y":
            make([image, "modules"])
        else:
            make([image])
            if not SingleTargets(self._kbuild, self._source.tree, objects, make).build(modules):
                make([image, "modules"])

    @staticmethod
    def _forget_old_builds(folder: Path) -> None:
        bundles = sorted(folder.glob("*.tar"), key=lambda path: path.stat().st_mtime)
        for path in bundles[:-_CACHED_BUILDS]:
            path.unlink()
            path.with_suffix(".log").unlink(missing_ok=True)
