"""Options of the compiler, as `compiler:NAME`, from the fixed list in build/flags.py."""

from collections.abc import Sequence

from autoosd.build.flags import LTO, MARCH, PGO, VALUES, Flags
from autoosd.change import BUILD, COMPILER_PREFIX, Change
from autoosd.knobs.domain import Choices, Knob
from autoosd.knobs.kind import Export, KernelFacts, KnobKind, Launch, Risk

HELP = {
    MARCH: "The compiler may use newer instructions. The kernel then needs a processor with them.",
    LTO: "Clang compiles the kernel, and optimises across its files when it links them.",
    PGO: "A training kernel counts what the workload runs, and GCC optimises for those counts.",
}


def _make_variables(changes: Sequence[Change]) -> str:
    """Render them as a list of arguments for make, one to a line."""
    flags = Flags.of({change.knob: change.new for change in changes})
    lines = [f"KCFLAGS={flags.kcflags}"] if flags.march else []
    if flags.lto:
        lines += ["# Set CONFIG_LTO_CLANG_THIN=y in the config too.", "LLVM=1"]
    if flags.pgo:
        lines.append("# It was also profile-guided. Only an exported package has that.")
    return "".join(f"{line}\n" for line in lines)


class CompilerOptions(KnobKind):
    """The kind of the compiler's options."""

    prefix = COMPILER_PREFIX
    noun = "compiler option"
    stage = BUILD
    exports = (Export("make", "autoosd-make.txt", _make_variables),)

    def discover(self, knob: str, kernel: KernelFacts) -> Knob | None:
        if knob not in VALUES:
            return None
        return Knob(knob, kernel.config.get(knob, "n"), Choices(VALUES[knob]), HELP[knob])

    def malformed(self, change: Change) -> str | None:
        if change.knob not in VALUES:
            return f"the compiler's options are {', '.join(VALUES)}"
        values = VALUES[change.knob]
        return None if change.new in values else f"it takes {' or '.join(values)}"

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        return False  # what another compiler loses shows in the symbols of the resolved config

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        return "free"

    def add_to(self, launch: Launch, change: Change) -> None:
        launch.symbols.append(change)
