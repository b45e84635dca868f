"""The steps of one trial. Each commits its transition before the side effect that follows."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

from autoosd.bench.suites import BusyError, choose_suite
from autoosd.build.builder import Builder
from autoosd.change import BOOT
from autoosd.errors import AutoosdError, DiskFull, KernelError, explain
from autoosd.host.journal import Event, report
from autoosd.host.process import ProgramError
from autoosd.kexec.reboot import NONCE_PARAMETER
from autoosd.knobs.kinds import at_stage, launch_of, resets_link
from autoosd.machine import health_check, profiler
from autoosd.machine.snapshot import Snapshot
from autoosd.settings import Settings, SuiteName
from autoosd.trial import state_machine, wording
from autoosd.trial.board import Board
from autoosd.trial.building import Building, use_profile
from autoosd.trial.evidence import Evidence
from autoosd.trial.judging import judge
from autoosd.trial.records import Boot, Campaign, Trial
from autoosd.trial.store import Store

_CHANGED = ("candidate", "training")  # the kernels that get the trial's changes
_TRAINING_SLOWDOWN = 3  # a training kernel boots slowly, with its counters and larger image
_LONGEST_JUMP = 3600.0  # more is a clock that was set, or a machine that was off


def _symptom(error: AutoosdError | OSError) -> str:
    """Return the cause of an error, which is this kernel's fault unless the disk is full."""
    problem = explain(error)
    if isinstance(problem, DiskFull):
        raise problem
    return problem.cause


@dataclass
class Steps:
    """Takes one trial one step further."""

    store: Store
    board: Board
    builder: Callable[[], Builder]
    settings: Settings
    campaign: Campaign
    trial: Trial

    def build(self) -> None:
        """Build and install the trial's kernels, and plan its boots."""
        parts = (self.store, self.board.kernels, self.builder, self.settings.bench)
        with self._timed("build") if self.trial.experiment.config else nullcontext():
            Building(*parts, self.campaign, self.trial).run()
        self._commit()

    def jump(self) -> bool:
        """Jump into the next kernel of the schedule. Returns whether the machine is on its way."""
        trial = self.trial
        role = trial.schedule[trial.measured]
        running, drill = self.board.booter.running(), self.store.drill.load()
        if not drill or drill.stage != "passed":
            raise AutoosdError("the record of the drill is gone", "resume, to drill again")
        if running.on_stock:
            self._prepare()
        boot = Boot(
            role=role,
            nonce=secrets.token_hex(8),
            origin=running.boot_id,
            jumped_at=time.time(),
            old_pstore=self.board.logs.pstore_marks(),
        )
        trial.boots.append(boot)
        self._commit()
        self._report(Event.JUMPING, f"jumping into the {role} kernel")
        parameters = [
            *launch_of(trial.changes if role in _CHANGED else []).parameters,
            f"autoosd.trial={trial.id}:{role}",
            f"{NONCE_PARAMETER}={boot.nonce}",
        ]
        recipe = drill.recipe
        if role == "training":  # the drill has fitted the timeouts to stock's boot
            recipe = recipe.lengthened(_TRAINING_SLOWDOWN * recipe.timeout, recipe.timeout_limit)
        try:
            self.board.booter.jump(
                trial.kernels[role], self.campaign.setup.cmdline, parameters, recipe
            )
        except KernelError as error:
            # The old kernel has done no wrong, so this counts like a failure after landing.
            self._fail(f"the kernel does not load: {error}", landed=True)
            return False
        return True

    def take_turn(self) -> bool:
        """Measure runtime values, or stock's own, with no jump. Returns False if it reboots."""
        trial, boot_id = self.trial, self.board.booter.running().boot_id
        self.board.values.restore_values()  # the daemon may have died just after the last turn
        self._prepare()
        role, healthy = trial.schedule[trial.measured], trial.before
        turn = Boot(role=role, nonce="none", origin=boot_id, jumped_at=time.time())
        turn.phase, turn.boot_id, turn.old_pstore = (
            "checking",
            boot_id,
            self.board.logs.pstore_marks(),
        )
        with self.board.values.guard_values():
            trial.boots.append(turn)
            self._commit()
            try:
                self.check()
                if turn.open:
                    self.measure()
            finally:
                self.board.values.restore_values()
        return bool(turn.sample) or not self._reboots_for_link(healthy)

    def _reboots_for_link(self, healthy: Snapshot | None) -> bool:
        """Reboot if the last turn has set a card, and its undo has not mended the machine."""
        trial = self.trial
        if not (healthy and trial.boots[-1].role == "candidate" and resets_link(trial.changes)):
            return False
        if failures := self.board.health.health_failures(healthy):
            why = f"rebooting, since the card's old settings have not mended this: {failures[0]}"
            report(Event.REBOOTING_TO_STOCK, why)
            self.board.booter.reboot_to_stock()
        return bool(failures)

    def _prepare(self) -> None:
        with self._timed("health"):
            self.board.bench.prepare()
            self.trial.before = self.board.health.snapshot()

    def arrive(self) -> None:
        """Note that the jump has landed."""
        boot = self._count_jump()
        boot.phase, boot.boot_id = "checking", self.board.booter.running().boot_id
        self._commit()
        # Once for each phase, so that a daemon which keeps crashing cannot keep a boot alive.
        self.board.booter.extend_deadline(health_check.longest_seconds(self.settings.health))

    def check(self) -> None:
        """Apply the candidate's runtime values, and check the machine's health."""
        trial, checking = self.trial, health_check.longest_seconds(self.settings.health)
        running = choose_suite(self.settings, self._suite).seconds
        if trial.boots[-1].role == "training":
            running *= 2  # its counters slow the kernel, and take time to read
        if self._is_profiled:
            running += choose_suite(self.settings, self.settings.screen_suite).seconds
            running += profiler.OWN_SECONDS
        measuring = self.settings.bench.quiet_seconds + running + checking
        if trial.boots[-1].role in _CHANGED:
            self._apply_changes(undo_after=checking + measuring if trial.live else None)
            if not trial.open_boot:
                return
        self._report(Event.CHECKING, "checking the machine's health")
        if self._is_healthy("the health check failed"):
            self._hold_against_forecast()
            trial.boots[-1].phase = "measuring"
            self._commit()
            self.board.booter.extend_deadline(measuring)

    def _apply_changes(self, undo_after: float | None) -> None:
        """Set the candidate's runtime values, and drop each change that has no effect in it."""
        trial, inert = self.trial, []
        if values := launch_of(trial.changes).values:
            try:
                inert = self.board.values.set_values(values, undo_after)
            except KernelError as error:
                self._fail_here(error.cause)
                return
        if parameters := at_stage(trial.changes, BOOT):
            unknown = self.board.logs.unknown_parameters()
            # Early code reads some mitigations' parameters by itself, and they are logged too.
            inert += [
                c
                for c in parameters
                if c.setting in unknown and c.knob not in trial.experiment.costs.defences
            ]
        if not inert or trial.experiment.purpose == "probe":
            return
        cause = f"{' '.join(change.setting for change in inert)} can have no effect on this kernel"
        self._report(Event.REFUSED, cause)
        if all(change in inert for change in trial.own):
            trial.boots[-1].phase, trial.boots[-1].cause = "void", cause
            trial.end("abandoned", cause)
        else:
            trial.observe(inert=[*trial.observation.inert, *(c.assignment for c in inert)])
        self._commit()

    def _hold_against_forecast(self) -> None:
        """Compare the first healthy candidate with the forecast. It can only have lost sysctls."""
        trial, role = self.trial, self.trial.boots[-1].role
        if trial.forecast and trial.forecast.surprises is None:
            # Against the kernel that it was made from, which may lack some of stock's.
            if role == ("baseline" if "baseline" in trial.schedule else "stock"):
                trial.sysctls = trial.sysctls or self.board.health.sysctls()
            elif role == "candidate" and trial.sysctls:
                trial.forecast.compare(trial.sysctls, self.board.health.sysctls())
                trial.sysctls = []

    def _is_healthy(self, otherwise: str) -> bool:
        assert self.trial.before
        try:
            with self._timed("health"):
                failures = self.board.health.health_failures(self.trial.before)
        except (ProgramError, OSError) as error:
            failures = [_symptom(error)]
        if failures:
            more = f"; and {len(failures) - 5} more" if len(failures) > 5 else ""
            self._fail_here(f"{otherwise}: {'; '.join(failures[:5])}{more}")
        return not failures

    def measure(self) -> None:
        """Run the benchmark, and check the machine's health once more."""
        boot = self.trial.boots[-1]
        if boot.role == "training":
            self._train()
            return
        self._report(Event.MEASURING, f"measuring the {boot.role} kernel")
        sick = "the health check after the benchmark failed"
        try:
            with self._timed("measure"):
                image = None if self.trial.live else self.trial.kernels[boot.role].image
                sample = self.board.bench.measure(self._suite, image)
                if self._is_profiled:  # in a run of its own, since perf slows the workload
                    self.trial.observe(profile=self.board.bench.survey(profiled=True).profile)
        except BusyError as error:
            if self._is_healthy(sick):  # a kernel in trouble looks busy
                self._void(str(error))
        except (ProgramError, OSError) as error:
            self._fail_here(f"the benchmark failed: {_symptom(error)}")
        else:
            if self._is_healthy(sick):
                sample.turn = len(self.trial.boots)
                boot.phase, boot.sample = "measured", sample
                if boot.role == "candidate":
                    self.campaign.resets = 0
                self._commit()

    def _train(self) -> None:
        """Run the benchmark for its counts, and send the trial back to be built with them."""
        trial = self.trial
        assert trial.toolchain
        self._report(Event.MEASURING, "counting what the benchmark runs in the training kernel")
        try:
            with self._timed("train"):
                digest = self.board.bench.train(self.settings.suite, trial.toolchain)
        except (KernelError, ProgramError, OSError) as error:
            self._fail_here(f"no profile was taken: {_symptom(error)}")
            return
        if self._is_healthy("the health check after the training failed"):
            trial.boots[-1].phase = "trained"
            use_profile(self.store, trial, digest)
            self._commit()

    def judge(self) -> None:
        """End the trial with its verdict, or give it more boots."""
        trial, request = self.trial, self.campaign.request
        bench = self.settings.bench.but(boots=request.boots or self.settings.bench.boots)
        rival = self.store.trial(trial.experiment.rival or 0)
        score = rival and trial.experiment.purpose == "gain" and rival.observation.against_stock
        judge(trial, bench, score.ratio if score else request.to_beat)
        self._commit()
        if not trial.outcome:
            is_first = trial.measured == trial.screened
            why = (
                "so more boots will confirm that"
                if is_first
                else "but that takes more boots to prove"
            )
            self._report(Event.CONFIRMING, f"the candidate looks faster, {why}")

    @property
    def _is_profiled(self) -> bool:
        """Whether this is the last boot of a candidate that the next advice may build on."""
        trial, request = self.trial, self.campaign.request
        may_be_crowned = request.purpose == "tune" and trial.experiment.purpose == "gain"
        wanted = request.profiled or (may_be_crowned and not trial.is_screening)
        is_last = "candidate" not in trial.schedule[trial.measured + 1 :]
        is_due = is_last and trial.boots[-1].role == "candidate" and not trial.observation.profile
        return wanted and is_due

    @property
    def _suite(self) -> SuiteName:
        trial = self.trial
        short = trial.is_screening or trial.experiment.purpose == "probe"
        return self.settings.screen_suite if short else self.settings.suite

    def cancel_jump(self) -> bool:
        """Void a boot that never began, or a turn cut short. Returns False if it reboots."""
        self.board.booter.cancel_jump()
        self.board.values.restore_values()
        if self.trial.live and self._reboots_for_link(self.trial.before):
            return False
        self._void("the daemon died" if self.trial.live else "the jump did not happen")
        return True

    def record_reset(self) -> None:
        """Fail a boot that has ended in a reset, with what it has left."""
        boot = self.trial.boots[-1]
        if boot.phase == "jumping":
            self._count_jump()
        evidence = self._keep_evidence(was_reset=True)
        state_machine.count_reset(self.campaign, self.settings.campaign)
        landed = {"shutdown": False, "jump": None}.get(evidence.reached, True)
        self._fail(evidence.reset_cause, landed)

    def _keep_evidence(self, was_reset: bool) -> Evidence:
        evidence = self.board.logs.evidence(self.trial.boots[-1], was_reset)
        with suppress(OSError):  # the failure itself must still be recorded
            self.store.evidence(self.trial.id, len(self.trial.boots)).save(evidence)
        return evidence

    def _count_jump(self) -> Boot:
        boot = self.trial.boots[-1]
        self.trial.spend("jump", min(time.time() - boot.jumped_at, _LONGEST_JUMP))
        return boot

    def _void(self, cause: str) -> None:
        self._report(Event.BOOT_LOST, cause)
        state_machine.void_boot(self.trial, cause)
        self._commit()

    def _fail_here(self, cause: str) -> None:
        self._keep_evidence(was_reset=False)
        self._fail(cause, landed=True)

    def _fail(self, cause: str, landed: bool | None) -> None:
        self._report(Event.BOOT_LOST, cause)
        state_machine.fail_boot(self.campaign, self.trial, cause, landed)
        self._commit()

    def _commit(self) -> None:
        trial = self.trial
        self.store.save(self.campaign, trial)
        if trial.outcome:
            verdict = trial.observation.against_baseline
            report(
                Event.TRIAL_ENDED,
                f"trial {trial.id} {trial.outcome}: {wording.finding(trial)}",
                trial=trial.id,
                outcome=trial.outcome,
                verdict=verdict.verdict if verdict else "",
            )

    def _report(self, event: Event, text: str) -> None:
        trial = self.trial
        boot, boots = trial.measured + 1, len(trial.schedule)
        message = f"trial {trial.id}, {'turn' if trial.live else 'boot'} {boot} of {boots}: {text}"
        report(event, message, trial=trial.id, boot=boot, boots=boots, role=trial.boots[-1].role)

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.trial.spend(phase, time.monotonic() - start)
