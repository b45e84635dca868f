"""Builds on this machine. Every result is cached, so no config is resolved or built twice."""

import hashlib
import json
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from autoosd import __version__
from autoosd.build import (
    baseline,
    bundle,
    compiler,
    drivers,
    packages,
    requirements,
    signing_keys,
)
from autoosd.build.builder import BuildSpec, Modules, Progress, Toolchain
from autoosd.build.compilation import Compilation
from autoosd.build.compiler import Compiler
from autoosd.build.distcc import Distcc
from autoosd.build.excerpts import Excerpts
from autoosd.build.flags import (
    INSTRUCTION_SETS,
    TRAINING,
    UNTRAINED,
    Flags,
    can_be_trained,
    has_thin_lto,
)
from autoosd.build.guidance import Guidance
from autoosd.build.kbuild import Kbuild
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.tree import Menu
from autoosd.build.limits import BUILD_SPACE_MIB, Limits
from autoosd.build.sanitize import sanitize
from autoosd.build.source import Source, suits_kbuild
from autoosd.build.training_profile import Profiles, TrainingProfile
from autoosd.errors import AutoosdError, InputError, KernelError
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
        self._distcc = Distcc(settings.distcc, self._cache_dir / "distcc", self._limits.jobs)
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
        requirements.check(config or {}, self._kbuild_for(Flags.of(config or {})).compiler)
        self._distcc.check_installed()
        requirements.check_firmware(config or {}, self._source.tree)

    def _kbuild_for(self, flags: Flags) -> Kbuild:
        clang = self.compiler.for_lto() if flags.lto else None
        return replace(self._kbuild, compiler=clang or self.compiler, kcflags=flags.kcflags)

    def toolchain(self) -> Toolchain:
        return Toolchain(
            version=self._source.version,
            arch=self._arch.kbuild,
            compiler=self._compiler_version,
            source=self._source.digest,
        )

    def _image_key(self, config: Config) -> str:
        return _digest(BuildSpec(self.toolchain(), sanitize(config)).key, self._flavour)

    def _requested(self, config: Config, modules: Modules) -> Modules:
        """Return the modules to build. A config that has none gives a whole kernel for any list."""
        has_modules = modules is not None and "m" in self.resolve(sanitize(config)).values()
        return modules if has_modules else None

    def build_key(self, config: Config, modules: Modules = None) -> str:
        """Return the name of a bundle in the cache."""
        request = bundle.render_request(self._requested(config, modules))
        return _digest(self._image_key(config), __version__, request)

    def resolve(self, config: Config) -> Config:
        return configs.parse(self.config_file(config), "the resolved config")

    def config_file(self, config: Config) -> str:
        """Return the .config that `olddefconfig` writes for `config`, with its header.

        It ends with those of the compiler's options that this toolchain can follow.
        """
        flags = Flags.of(config)
        kbuild = self._kbuild_for(flags)

        def olddefconfig(folder: Path) -> str:
            show_status("resolving a kernel config")
            kbuild.configure(folder, "olddefconfig")
            text = (folder / ".config").read_text()
            possible = self._possible(flags, kbuild.compiler, configs.parse(text, "a config"))
            return text + configs.render(possible.lines)

        return self._answer(configs.with_values(config, flags.symbols), "resolve", olddefconfig)

    def _possible(self, flags: Flags, chosen: Compiler, resolved: Config) -> Flags:
        wanted = INSTRUCTION_SETS.get(flags.march or "")
        fits = (
            wanted and wanted.arch == self._arch.kbuild and chosen.accepts(wanted.probe, self._arch)
        )
        return Flags(
            march=flags.march if fits else None,
            lto=flags.lto if has_thin_lto(resolved) else None,
            pgo=flags.pgo if can_be_trained(resolved) else None,
        )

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
            return self._kbuild_for(Flags.of(config)).parse_tree(folder / ".config").dump_json()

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
        tools = self._kbuild_for(Flags.of(config)).compiler.probed_files()
        asked = (configs.digest(config), tools, question)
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

    def add_profile(self, data: bytes) -> str:
        """Check a training profile from another machine, and keep it. Returns its digest."""
        TrainingProfile.unpack(data, self.toolchain())
        return Profiles(self._cache_dir).add(data)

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
                self._compile(sanitize(config), self._requested(config, modules), path, progress)
        return path

    def package(self, config: Config, format: str, progress: Progress, out: Path) -> list[Path]:
        """Build a kernel with all its modules, and write it to `out` as .deb or rpm packages."""
        config, cache_dir = sanitize(config), self._cache_dir
        packages.check_tools(format)
        self.check_can_compile(config)
        name = f"{packages.FLAVOUR}-{self._image_key(config)[:12]}"
        with files.locked(cache_dir / "build.lock"):
            files.require_space(cache_dir, BUILD_SPACE_MIB)
            build = self._prepare(config, name, cache_dir / "packaging.log", progress)
            build.make([])
            build.check_guidance()
            aids = (cache_dir / name for name in ("ccache", "distcc", "guidance"))
            used = (build.objects, self._source.tree, *filter(Path.exists, aids))
            return packages.make(format, cache_dir, used, self._account, build.make, out)

    def _prepare(self, config: Config, name: str, log: Path, progress: Progress) -> Compilation:
        """Configure the folder of objects, and return what compiles in it."""
        flags, resolved = Flags.of(config), self.resolve(config)
        if flags.pgo == UNTRAINED or Flags.of(resolved) != flags:
            wanted = " ".join(f"{knob}={value}" for knob, value in flags.lines.items())
            raise KernelError(f"this builder cannot build with {wanted}", "start a new campaign")
        kbuild, guidance = self._kbuild_for(flags), None
        distcc = self._distcc.matching(kbuild)
        # One fixed folder: a path that changes would defeat both make and ccache.
        objects, variables = self._cache_dir / "objects", distcc.environment
        if flags.pgo == TRAINING:
            # None of its objects is of use to another kernel.
            objects, variables = self._cache_dir / "training", variables | {"CCACHE_DISABLE": "1"}
        if flags.profile:
            data = Profiles(self._cache_dir).read(flags.profile)
            profile = TrainingProfile.unpack(data, self.toolchain())
            guidance = Guidance(profile, self._cache_dir / "guidance" / flags.profile)
            guidance.lay_out(objects)
        makefiles = [guidance.makefile] if guidance else []
        kbuild = replace(kbuild, makefiles=makefiles, variables=variables)
        arguments = [f"-j{distcc.jobs}", f"LOCALVERSION=-{name}"]
        arguments += flags.make_arguments(self._arch.kbuild)
        build = Compilation(kbuild, objects, resolved, arguments, log, progress, guidance)
        build.configure()
        return build

    def _compile(self, config: Config, modules: Modules, path: Path, progress: Progress) -> None:
        key = self._image_key(config)[:12]
        build = self._prepare(config, f"{self._flavour}-{key}", path.with_suffix(".log"), progress)
        with signing_keys.kept(build.kbuild, build.objects, self._cache_dir / "keys" / key):
            build.make_kernel(modules)
        build.pack(path, modules)
        files.remove_tree(self._cache_dir / "training")

    @staticmethod
    def _forget_old_builds(folder: Path) -> None:
        bundles = sorted(folder.glob("*.tar"), key=lambda path: path.stat().st_mtime)
        for path in bundles[:-_CACHED_BUILDS]:
            path.unlink()
            path.with_suffix(".log").unlink(missing_ok=True)
