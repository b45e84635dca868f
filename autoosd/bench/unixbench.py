"""UnixBench, from a copy that the user has built."""

import os
import re
from dataclasses import dataclass

from autoosd.bench.sample import Sample
from autoosd.bench.suite import Suite, account
from autoosd.errors import InputError
from autoosd.host import process
from autoosd.settings import BenchSettings

_RUN = re.compile(r"running (\d+) parallel cop")
_INDEX = re.compile(r"^[ \t]*(\S.{0,60}?)[ \t]+[\d.,]+[ \t]+[\d.,]+[ \t]+(\d+[.,]\d)[ \t]*$", re.M)
_TOTAL = re.compile(r"System Benchmarks Index Score(?: \(Partial Only\))?\s+(\d+[.,]\d)")
_SECONDS_FOR_A_TEST = 400  # ten passes of up to 30 seconds


def parse(text: str) -> list[Sample]:
    """One for each run. Where a report has several numbers of copies, the highest counts."""
    _, *parts = _RUN.split(text)
    runs = list(zip(map(int, parts[::2]), parts[1::2], strict=True))
    most = max((copies for copies, _ in runs), default=0)
    samples = []
    for report in (report for copies, report in runs if copies == most):
        if total := _TOTAL.search(report):
            rows = _INDEX.findall(report[: total.start()])
            metrics = {name: float(index.replace(",", ".")) for name, index in rows}
            score = float(total[1].replace(",", "."))
            samples.append(Sample(score=score, metrics=metrics, suite=f"unixbench, {most} copies"))
    return samples


@dataclass(frozen=True)
class UnixBench(Suite):
    settings: BenchSettings
    name = "unixbench"

    @property
    def seconds(self) -> int:
        return _SECONDS_FOR_A_TEST * (len(self.settings.unixbench_tests) or 12)

    def check(self) -> None:
        folder = self.settings.unixbench
        if not folder or not all((folder / name).is_file() for name in ("Run", "pgms/syscall")):
            raise InputError(
                f"there is no built UnixBench{f' in {folder}' if folder else ''}",
                "set bench.unixbench to the folder that has `Run`, and run make there",
            )
        account(self.settings)

    def run(self) -> Sample:
        settings, user = self.settings, account(self.settings)
        with user.scratch("/var/tmp") as scratch:
            # `Run` would call make, and the same binaries must run under every kernel.
            environment = {"PATH": os.defpath, "MAKE": "true"}
            environment |= dict.fromkeys(("UB_RESULTDIR", "UB_TMPDIR"), str(scratch))
            options = ["-c", str(settings.unixbench_copies), *settings.unixbench_tests]
            argv = user.command(["perl", "./Run", "-q", *options], inside=settings.unixbench)
            samples = parse(process.run(argv, timeout=self.seconds, env=environment))
        if not samples or not samples[0].score:
            raise process.ProgramError("UnixBench printed no index score", "run it by hand")
        return samples[0]
