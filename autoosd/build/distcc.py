"""The distcc servers that share a build. Only those whose compiler gives the same code are used."""

import filecmp
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autoosd.build.kbuild import Kbuild
from autoosd.errors import AutoosdError, InputError
from autoosd.host import files, process
from autoosd.host.journal import Event, report

# distcc's own syntax also names commands to run, and files to read.
_SERVER = re.compile(r"(?:\w[\w.-]*|\[[\da-fA-F:]+\])(?::\d{1,5})?(?:/[1-9]\d?)?", re.ASCII)
_DEFAULT_SLOTS = 4  # as distcc has it
# The object names the compiler's exact version, and has code from the optimiser and the assembler.
_PROBE = "int sum(const int *v, int n) { int s = 0; while (n--) s += v[n] / 7; return s; }\n"


@dataclass(frozen=True)
class Distcc:
    """Some servers, and the folder for distcc's locks."""

    servers: Sequence[str]
    folder: Path
    local_jobs: int

    def __post_init__(self) -> None:
        for odd in (server for server in self.servers if not _SERVER.fullmatch(server)):
            raise InputError(f"build.distcc: {odd!r} is no server", 'write "HOST[:PORT][/JOBS]"')

    @property
    def jobs(self) -> int:
        """The number for `make -j`."""
        slots = (server.partition("/")[2] or _DEFAULT_SLOTS for server in self.servers)
        return self.local_jobs + sum(map(int, slots))

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which ccache hands each compilation to distcc."""
        if not self.servers:
            return {}
        # What cannot be sent, or comes back from a dead server, must still fit this machine.
        limits = f"--localslots={self.local_jobs} --localslots_cpp={self.local_jobs}"
        hosts = " ".join([limits, *self.servers])
        return {"CCACHE_PREFIX": "distcc", "DISTCC_DIR": str(self.folder), "DISTCC_HOSTS": hosts}

    def check_installed(self) -> None:
        """Raise an error if there are servers, and a program is missing."""
        for program in ("distcc", "ccache") if self.servers else ():
            if not process.which(program):
                raise AutoosdError(f"build.distcc needs {program}", "install it")

    def matching(self, kbuild: Kbuild) -> "Distcc":
        """Return those that answer, with the very object that this build's compiler gives here."""
        if not self.servers:
            return self
        files.write_text(self.folder / "probe.c", _PROBE)
        compiler = kbuild.compiler.program
        command = [compiler, "-O2", "-c", "probe.c", "-o"]
        kbuild.run_compiler([*command, "local.o"], self.folder, {})

        def why_unfit(server: str) -> str | None:
            alone = Distcc([server], self.folder, self.local_jobs).environment
            strict = {"DISTCC_FALLBACK": "0", "DISTCC_BACKOFF_PERIOD": "0"}
            try:
                kbuild.run_compiler(["distcc", *command, "remote.o"], self.folder, alone | strict)
            except process.ProgramError as error:
                return error.cause
            is_same = filecmp.cmp(self.folder / "local.o", self.folder / "remote.o", shallow=False)
            return None if is_same else f"its {compiler} is not the same as the one here"

        whys = {server: why_unfit(server) for server in self.servers}
        for server, why in whys.items():
            if why:
                report(Event.NOTICE, f"building without the distcc server {server}: {why}")
        return Distcc([s for s in self.servers if not whys[s]], self.folder, self.local_jobs)
