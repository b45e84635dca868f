"""Running the kernel's own build system, always out of tree."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autoosd.build.compiler import Compiler
from autoosd.build.kconfig.tree import Menu
from autoosd.build.limits import OUT_OF_MEMORY_HINT, Limits
from autoosd.build.source import Source
from autoosd.errors import AutoosdError, KernelError
from autoosd.host import files, process
from autoosd.host.accounts import Account
from autoosd.host.arch import Arch
from autoosd.host.data import PACKAGE_DIR

TOOLS = ("make", "gcc", "ld", "flex", "bison", "bc", "perl", "ccache")
_TOOLS_HINT = "install make, gcc, flex, bison, bc, perl, ccache, libelf-dev and libssl-dev"
_OUT_OF_MEMORY = re.compile(r"Killed signal terminated|\] Killed$|out of memory|memory exhausted")
_ERROR_LINE = re.compile(r"\berror\b|undefined reference|not found|\*\*\*", re.IGNORECASE)


@dataclass(frozen=True)
class Kbuild:
    """Runs make on one source as the build's user, with a clean environment."""

    source: Source
    arch: Arch
    compiler: Compiler
    cache_dir: Path
    limits: Limits
    account: Account
    kcflags: str = ""
    makefiles: Sequence[Path] = ()  # that each make of a build reads first
    variables: Mapping[str, str] = field(default_factory=dict)  # for a build's environment

    def _command(self, argv: process.Argv, folder: Path) -> process.Argv:
        """Wrap `argv` to run as the build's user, in `folder`, where Kconfig's probes write."""
        for writable in (folder, self.cache_dir / "ccache"):
            self.account.give(writable)
        return self.account.command(argv, inside=folder)

    def _environment(self) -> dict[str, str]:
        # Built from nothing: Kbuild obeys dozens of variables, and must see no secret.
        return {
            "PATH": os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin",
            "LC_ALL": "C",
            "ARCH": self.arch.kbuild,
            "CROSS_COMPILE": self.compiler.prefix,
            "CCACHE_DIR": str(self.cache_dir / "ccache"),
            "CCACHE_BASEDIR": str(self.cache_dir),
            # Only in the preprocessor's output does ccache notice .incbin. Its direct mode would
            # trust what depend mode has stored, and may put an earlier kernel into the bzImage.
            "CCACHE_NODIRECT": "1",
            "KBUILD_BUILD_TIMESTAMP": "@0",
            "KBUILD_BUILD_USER": "autoosd",
            "KBUILD_BUILD_HOST": "autoosd",
            "KBUILD_BUILD_VERSION": "1",
        }

    def _make(self, objects: Path, *arguments: str) -> list[str]:
        tools = self.compiler.make_arguments()
        return ["make", "-C", str(self.source.tree), f"O={objects}", *tools, *arguments]

    def configure(self, objects: Path, *arguments: str) -> None:
        """Run a Kconfig target such as `olddefconfig` in the folder `objects`."""
        argv = self._command(self._make(objects, "-s", *arguments), objects)
        process.run(argv, env=self._environment(), timeout=3600, hint=_TOOLS_HINT)

    def makefiles_and(self, *more: Path) -> str:
        """Return the argument with which make reads this build's makefiles, and more."""
        return f"MAKEFILES={' '.join(map(str, (*self.makefiles, *more)))}"

    def compile(
        self,
        objects: Path,
        arguments: list[str],
        log: Path,
        on_object: Callable[[], None],
        wrapper: process.Argv = (),
    ) -> None:
        """Run make within the limits, appending to `log`. Raises KernelError if make fails.

        `on_object` is called for each object that is compiled.
        """
        # Later arguments win, so a caller may name more makefiles.
        own = [f"KCFLAGS={self.kcflags}"] if self.kcflags else []
        own += [self.makefiles_and()] if self.makefiles else []
        make_argv = self._make(objects, *own, *arguments)
        argv = [*wrapper, *self._command(make_argv, objects)]
        environment = {**self._environment(), **self.variables}
        first_error = ""
        with (
            log.open("ab", 0) as file,
            process.started(argv, env=environment, low_priority=True) as make,
            self.limits.enforced(make.pid, objects),
        ):
            for raw in make.stdout or ():
                file.write(raw)
                line = raw.decode(errors="replace")
                if line.startswith("  CC "):
                    on_object()
                # distcc's own errors only make it compile here.
                elif not re.match(r"  [A-Z]|distcc\[", line):
                    process.check_disk_full(line, "the kernel build")
                    if _OUT_OF_MEMORY.search(line):
                        raise AutoosdError("the build ran out of memory", OUT_OF_MEMORY_HINT)
                    if not first_error and _ERROR_LINE.search(line):
                        first_error = line
            make.wait()
        if make.returncode:
            cause = first_error or f"make ended with status {make.returncode}"
            raise KernelError(f"the build failed: {cause}", f"see {log}")

    def _query(self, objects: Path, makefile: str, goal: str) -> str:
        """Return what is printed for a goal that one of this package's makefiles adds to Kbuild."""
        rules = objects / makefile  # the build's user may be unable to read the package
        files.write_text(rules, (PACKAGE_DIR / "build" / makefile).read_text())
        argv = self._command(self._make(objects, "-s", goal), objects)
        environment = self._environment() | {"MAKEFILES": str(rules)}
        return process.run(argv, env=environment, timeout=3600, hint=_TOOLS_HINT, low_priority=True)

    def list_modules(self, objects: Path) -> str:
        """Return the listing of the configured modules that `ModuleList` reads."""
        return self._query(objects, "list-modules.mk", "list-modules")

    def undefined_symbols(self, objects: Path, modules: Collection[str]) -> set[str]:
        """Return the symbols that these modules cannot be loaded without."""
        nm = [self.compiler.binutil("nm"), "--undefined-only", "--portability", *modules]
        output = process.run(self._command(nm, objects), env=self._environment())
        # The module loader ignores the GOT's symbol, as modpost does.
        return set(re.findall(r"^(\S+) U\b", output, re.MULTILINE)) - {"_GLOBAL_OFFSET_TABLE_"}

    def copy(self, names: list[str], origin: Path, target: Path) -> None:
        """Copy files in this order, as the build's user, who could have made any of them a link."""
        self.account.give(target)
        self.run(["cp", "--parents", "--target-directory", target, "--", *names], origin)

    def run(self, argv: process.Argv, folder: Path) -> None:
        """Run another program than make as the build's user, in one of the build's folders."""
        process.run(self._command(argv, folder), timeout=3600)

    def run_compiler(self, argv: process.Argv, folder: Path, variables: Mapping[str, str]) -> None:
        """Run a compiler as make would, with more variables."""
        process.run(self._command(argv, folder), env={**self._environment(), **variables})

    def parse_tree(self, config_file: Path) -> Menu:
        """Return the Kconfig tree under this config, parsed in a process of its own."""
        # Kconfig files probe the toolchain through variables that each release adds to. Where one
        # is missing, kconfiglib silently drops the symbols that depend on it.
        exported = self._query(config_file.parent, "kconfig-env.mk", "envconfig")
        environment = dict(re.findall(r"(?:^|\0)(\w+)=([^\0]*)", exported))
        environment["PYTHONPATH"] = str(PACKAGE_DIR.parent)
        parser: process.Argv = [sys.executable, "-m", "autoosd.build.kconfig.parser", config_file]
        output = process.run(
            self._command(parser, config_file.parent),
            env=environment,
            timeout=3600,
            hint="this source's Kconfig files could not be read",
        )
        return Menu.load_json(output)
