"""Has Kbuild compile a profile's objects with it, and checks that the compiler has used it."""

from dataclasses import dataclass
from pathlib import Path

from autoosd.build.training_profile import TrainingProfile
from autoosd.errors import KernelError
from autoosd.host import files

_FLAGS = (
    # Processors count without locks, and code that never ran must not be compiled for size.
    *("-fprofile-correction", "-fprofile-partial-training"),
    # The kernel counts no values. Unrolled loops would grow it for little.
    *("-fno-profile-values", "-fno-vpt", "-fno-unroll-loops", "-fno-peel-loops"),
    "-fno-tree-vectorize",
    # A few functions differ in the training kernel, and are compiled without counts.
    *("-Wno-error=coverage-mismatch", "-Wno-missing-profile"),
    # -O3's limits on inlining, but for the early pass, which would change the counted arcs.
    *("--param=max-inline-insns-auto=30", "--param=max-inline-insns-single=200"),
    *("--param=inline-min-speedup=15", "--param=inline-heuristics-hint-percent=600"),
)
_CLEARLY_HOT_FRACTION = 1000  # of the largest count


@dataclass(frozen=True)
class Guidance:
    """A profile, laid out for one build."""

    profile: TrainingProfile
    folder: Path  # named for the profile, so that make notices another

    @property
    def makefile(self) -> Path:
        """The rules that Kbuild is to read first."""
        return self.folder / "guided.mk"

    def lay_out(self, objects: Path) -> None:
        """Write the counts where GCC looks for them, and the makefile."""
        files.remove_tree(self.folder.parent)
        self.folder.mkdir(parents=True)
        largest = self.profile.largest
        for name, gcda in self.profile.objects.items():
            mangled = name.removesuffix(".o").replace("/", "#")
            (self.folder / f"{mangled}.gcda").write_bytes(gcda.for_compiler(largest))
        flags = [f"-fprofile-use={self.folder}", f"-fprofile-prefix-path={objects}", *_FLAGS]
        targets = " ".join(sorted(self.profile.objects))
        # ccache would shorten the paths of the source, from which GCC derives a function's ID.
        self.makefile.write_text(
            f"{targets}: private KBUILD_CFLAGS += {' '.join(flags)}\n"
            f"{targets}: private export CCACHE_DISABLE = 1\n"
        )

    def check(self, objects: Path) -> None:
        """Raise KernelError unless most of the hottest objects have a section of hot code."""
        least = self.profile.largest // _CLEARLY_HOT_FRACTION
        names = (name for name, gcda in self.profile.objects.items() if gcda.largest >= least)
        built = [objects / name for name in names if (objects / name).is_file()]
        used = sum(b".text.hot" in path.read_bytes() for path in built)
        if 2 * used <= len(built):
            raise KernelError(
                f"the compiler has used the profile for only {used} of {len(built)} hot objects",
                "it may be from another config or another builder; train again in a new trial",
            )
