"""Runs the fault matrix: each case on a throwaway copy of a drilled board."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from autoosd.errors import EXPECTED, InputError, explain
from autoosd.host import files
from autoosd.host.data import packaged_toml
from autoosd.lab.lab import Lab
from autoosd.lab.plan import Plan
from autoosd.lab.rig import WATCHDOGS, Say, Unexpected, Watch, ready_board
from autoosd.schema import Model

_ON_STOCK = """
test "$(systemctl is-system-running --wait)" = running || { systemctl --failed; false; }
if grep autoosd /proc/cmdline; then false; fi
test "$(cat /sys/kernel/kexec_loaded)" = 0
date --date="$(systemctl show --value --property=FinishTimestamp)" +%s
"""


class Step(Model):
    """One step of a case: wait for a line, hold or pass packets, or run a script."""

    run: str = ""
    expect: str = ""
    wait: str = ""
    packets: bool | None = None


class Case(Model):
    """A fault from faults.toml: how it is injected, and the cause that autoosd must record."""

    name: str
    inject: str
    steps: list[Step] = [Step(run="systemctl start autoosd"), Step(wait="waiting to reboot")]
    cause: str
    spins: bool = False
    dead_watchdog: bool = False
    bites: bool | None = None
    watchdogs: list[str] = ["i6300esb", "tco"]


class Outcome(Model):
    """How one case went on one watchdog."""

    case: str
    watchdog: str
    ok: bool
    detail: str  # the recorded cause, or what went wrong
    watchdog_resets: int = 0
    seconds_home: int | None = None  # from the injection until stock had finished booting


def cases() -> list[Case]:
    """Return the cases of faults.toml."""
    return [Case.load(table) for table in packaged_toml("lab/faults.toml")["case"]]


def _play(case: Case, watchdog: str, watch: Watch) -> Outcome:
    if case.dead_watchdog:
        watch.guest.ignore_watchdog()
    # Times are the guest's own, which the host's other work does not stretch if it is counted.
    inject = f"systemctl is-system-running --wait; hold_on_stock\n{case.inject}\nsync; date +%s"
    began = int(watch.run(inject).split()[-1])
    for step in case.steps:
        if step.wait:
            watch.wait_for(step.wait)
        elif step.packets is not None:
            watch.guest.pass_packets(step.packets)
        elif not re.search(step.expect, output := watch.run(step.run)):
            raise Unexpected(f"expected {step.expect!r}", f"got {output}")
    returned = int(watch.run(_ON_STOCK).split()[-1])
    recorded = watch.run("autoosctl show 1; autoosctl status")
    cause = re.search(f"(?:{case.cause}).*", recorded)
    if not cause:
        raise Unexpected(f"expected the cause {case.cause!r}", f"got {recorded}")
    watch.poll()
    resets = sum(line == "WATCHDOG" for line in watch.history)
    # QEMU reports a BMC's reset as any other. Its cases hang, so nothing else can have reset them.
    if watchdog != "ipmi" and case.bites not in (None, bool(resets)):
        raise Unexpected(f"QEMU reported {resets} watchdog resets", cause[0])
    return Outcome(
        case=case.name,
        watchdog=watchdog,
        ok=True,
        detail=" ".join(cause[0].split()),
        watchdog_resets=resets,
        seconds_home=returned - began if returned > began else None,
    )


@dataclass
class Matrix:
    """Runs cases on drilled boards. A case that has passed on a board is not run again."""

    lab: Lab
    fresh: bool
    say: Say

    def __post_init__(self) -> None:
        self._boards: dict[str, tuple[Lab, Plan]] = {}
        self._preparing = {watchdog: threading.Lock() for watchdog in WATCHDOGS}

    def run(self, names: Sequence[str], watchdog: str | None, jobs: int) -> list[Outcome]:
        """Run the named cases, or all, on each of their watchdogs, `jobs` guests at a time."""
        known = {case.name: case for case in cases()}
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"there is no case {unknown[0]}", f"choose from {' '.join(known)}")
        chosen = [known[name] for name in dict.fromkeys(names or known)]
        work = [(case, own) for case in chosen for own in case.watchdogs if watchdog in (None, own)]
        if not work:
            raise InputError(f"none of these cases runs on {watchdog}", "leave --watchdog out")
        todo = iter(enumerate(work))
        done: SimpleQueue[tuple[int, Outcome | Exception]] = SimpleQueue()

        def worker() -> None:
            for number, item in todo:
                try:
                    done.put((number, self._outcome(*item)))
                except Exception as error:
                    done.put((number, error))

        # An interruption ends these with the process, and their guests with them.
        for _ in range(jobs):
            threading.Thread(target=worker, daemon=True).start()
        outcomes: dict[int, Outcome] = {}
        while len(outcomes) < len(work):
            number, outcome = done.get()
            if isinstance(outcome, Exception):
                raise outcome
            outcomes[number] = outcome
        return [outcomes[number] for number in sorted(outcomes)]

    def _outcome(self, case: Case, watchdog: str) -> Outcome:
        with self._preparing[watchdog]:
            if watchdog not in self._boards:
                self._boards[watchdog] = ready_board(self.lab, watchdog, self.fresh, self.say)
        rig, plan = self._boards[watchdog]
        logs = rig.run_dir(plan.board) / "cases" / case.name
        if passed := files.read_attribute(logs / "passed.json"):
            return Outcome.load_json(passed)
        outcome = self._try(case, watchdog, rig, plan, logs)
        if outcome.ok:
            files.write_text(logs / "passed.json", outcome.dump_json())
        self.say(f"{'ok' if outcome.ok else 'FAILED'} {case.name} on {watchdog}: {outcome.detail}")
        return outcome

    @staticmethod
    def _try(case: Case, watchdog: str, rig: Lab, plan: Plan, logs: Path) -> Outcome:
        files.remove_tree(logs)
        logs.mkdir(parents=True)
        try:
            with rig.powered(plan, lambda line: None, not case.spins, throwaway=logs) as guest:
                return _play(case, watchdog, Watch(guest, logs / "watch.log"))
        except EXPECTED as error:
            detail = str(explain(error))
            return Outcome(case=case.name, watchdog=watchdog, ok=False, detail=detail)
