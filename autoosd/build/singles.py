"""Builds some of a config's modules as Kbuild's single targets, with all that they need."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from autoosd.build import modules
from autoosd.build.kbuild import Kbuild
from autoosd.build.modules import ModuleList
from autoosd.errors import KernelError
from autoosd.host import files
from autoosd.host.kernel import module_name


@dataclass
class SingleTargets:
    """Builds chosen modules, and their dependencies, beside an image that is already built."""

    kbuild: Kbuild
    tree: Path
    objects: Path  # where the image has just been built
    make: Callable[[list[str]], None]

    def build(self, names: Collection[str]) -> bool:
        """Build the named modules for `modules_install`. Returns False if that takes all others.

        A board names stock's dependencies too, so one call of make is the rule. Another follows
        where this config has a dependency that stock's has not.
        """
        listed = ModuleList(self.kbuild.list_modules(self.objects), self.tree)
        if not listed.targets:
            return False
        built_in = set(map(module_name, self._words("modules.builtin")))
        chosen: set[str] = set()
        wanted = listed.named(set(names) - built_in)
        undefined: set[str] = set()
        while wanted - chosen:
            chosen |= wanted
            if not self._make_targets(listed, sorted(chosen)):
                return False
            undefined = self.kbuild.undefined_symbols(self.objects, chosen)
            undefined -= set(self._words("Module.symvers"))
            soft = (modules.soft_dependencies(self.objects / target) for target in chosen)
            wanted = listed.named(set().union(*soft) - built_in) | listed.exporting(undefined)
        if undefined:  # such as a symbol whose name a macro puts together
            return False
        self._write_order([target for target in listed.targets if target in chosen])
        return True

    def _make_targets(self, listed: ModuleList, targets: list[str]) -> bool:
        try:
            # modpost sees only the modules of this call, and would stop at the first ten symbols.
            self.make(["KBUILD_MODPOST_WARN=1", self._skip_misrouted(listed, targets), *targets])
        except KernelError as error:
            # A vendor's Makefile may build a module where no single target reaches it.
            if "No rule to make target" in error.cause:
                return False
            raise
        return True

    def _skip_misrouted(self, listed: ModuleList, targets: Collection[str]) -> str:
        """Write rules that keep each directory to its own targets. Returns make's argument."""
        rules = (
            f"ifeq ($(obj),{directory})\n{target[:-3]}.o {target[:-3]}.mod: ; @:\nendif\n"
            for directory, target in listed.misrouted(targets)
        )
        files.write_text(path := self.objects / "misrouted.mk", "".join(rules))
        return self.kbuild.makefiles_and(path)

    def _words(self, name: str) -> list[str]:
        return (files.read_attribute(self.objects / name) or "").split()

    def _write_order(self, targets: list[str]) -> None:
        """Write the list for `modules_install`. Kbuild deletes its own after single targets."""
        # Since Linux 6.2, it names each module's object.
        rules = files.read_attribute(self.tree / "scripts/Makefile.modinst") or ""
        suffix = ".o" if "%.o," in rules else ".ko"
        lines = (f"{target.removesuffix('.ko')}{suffix}\n" for target in targets)
        files.write_text(self.objects / "modules.order", "".join(lines))
