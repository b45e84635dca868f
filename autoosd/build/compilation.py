"""One kernel's compilation, from a resolved config to a bundle."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from autoosd.build import bundle, headers
from autoosd.build.builder import Modules, Progress
from autoosd.build.flags import Flags
from autoosd.build.guidance import Guidance
from autoosd.build.kbuild import Kbuild
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.build.singles import SingleTargets
from autoosd.host import files, process


@dataclass(frozen=True)
class Compilation:
    """Runs make for one config, in a folder that the caller has locked."""

    kbuild: Kbuild
    objects: Path
    config: Config
    arguments: list[str]  # for each call of make
    log: Path
    progress: Progress
    guidance: Guidance | None
    # One count for all calls of make, since the image and the modules each take their own.
    _compiled: Iterator[int] = field(default_factory=lambda: itertools.count(1), init=False)

    def configure(self) -> None:
        """Put the config into the folder, and begin the log."""
        files.write_text(self.log, "")
        files.write_text(self.objects / ".config", configs.render(self.config))
        (self.objects / "modules.order").unlink(missing_ok=True)  # the last build's, maybe root's
        self.kbuild.configure(self.objects, "olddefconfig")

    def make(self, arguments: list[str], wrapper: process.Argv = ()) -> None:
        """Run make. Raises KernelError if that fails."""
        words = [*self.arguments, *arguments]
        self.kbuild.compile(self.objects, words, self.log, self._count_object, wrapper)

    def _count_object(self) -> None:
        self.progress(next(self._compiled))

    def make_kernel(self, modules: Modules) -> None:
        """Build the image, these modules, and the modules that they need."""
        image = self.kbuild.arch.image
        if self.config.get("CONFIG_MODULES") != "y":
            self.make([image])
        # A trimmed image exports only what the modules that are built with it use.
        elif modules is None or self.config.get("CONFIG_TRIM_UNUSED_KSYMS") == "y":
            self.make([image, "modules"])
        else:
            self.make([image])
            singles = SingleTargets(self.kbuild, self.kbuild.source.tree, self.objects, self.make)
            if not singles.build(modules):
                self.make([image, "modules"])
        self.check_guidance()

    def check_guidance(self) -> None:
        """Raise KernelError if there is a profile, and the compiler has not used it."""
        if self.guidance:
            self.guidance.check(self.objects)

    def pack(self, path: Path, modules: Modules) -> None:
        """Write what `make_kernel` has built as a bundle."""
        kbuild, objects, arch = self.kbuild, self.objects, self.kbuild.arch
        files.remove_tree(staging := kbuild.cache_dir / "staging")
        kbuild.account.give(staging)
        release = (objects / "include/config/kernel.release").read_text().strip()
        installed = staging / "lib/modules" / release
        if self.config.get("CONFIG_MODULES") == "y":
            install = [f"INSTALL_MOD_PATH={staging}", "INSTALL_MOD_STRIP=1", "DEPMOD=true"]
            self.make([*install, "modules_install"])
            if modules is None or headers.REQUEST in modules:
                headers.pack(kbuild, kbuild.source.tree, objects, arch.kbuild, installed)
        options = configs.render(Flags.of(self.config).lines)  # Kconfig has dropped these comments
        files.write_text(staging / "config", (objects / ".config").read_text() + options)
        image = objects / "arch" / arch.kbuild / "boot" / arch.image
        bundle.pack(path, release, staging / "config", image, installed, modules)
        files.remove_tree(staging)
