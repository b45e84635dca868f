"""Follows updates of the stock kernel, and enters a champion that is due before the next boot.

Like the daemon, it keeps nothing in memory that a reboot would lose. It never jumps: it asks the
daemon for campaigns, and reboots through firmware.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from autoosd import notices
from autoosd.build import flags
from autoosd.change import BUILD, RUNTIME, STAGE_NAMES, STAGES
from autoosd.deploy import carrying, history, record, updates, whole
from autoosd.deploy.champions import boots_to_find
from autoosd.deploy.keeper import Keeper
from autoosd.deploy.record import Promotion
from autoosd.deploy.updates import Carry
from autoosd.errors import EXPECTED, KernelError, explain
from autoosd.host.journal import Event, report
from autoosd.knobs.kinds import at_stage
from autoosd.machine import health_check
from autoosd.settings import Settings
from autoosd.trial.board import Board, Running
from autoosd.trial.interrupt import restore
from autoosd.trial.records import Campaign, Request, Trial
from autoosd.trial.state_machine import VOID_BOOT_LIMIT
from autoosd.trial.store import Store

if TYPE_CHECKING:
    from autoosd.campaign.searching import BoardSearch

_POLL_SECONDS = 15
# A mirror or a builder may need a day to get the new source, and a machine to be quiet.
_MOST_TRIES, _RETRY_SECONDS = 8, 3 * 3600
_INERT = "it has no effect on this kernel"


class Host(Protocol):
    """What following needs of the machine, beside its board. follower_host.py has the real one."""

    def start(self, request: Request) -> None:
        """Have the daemon start a campaign."""

    def stop(self) -> None:
        """End the campaign that is under way, if there is one."""

    def is_daemon_active(self) -> bool:
        """Whether the daemon runs, or has a campaign to resume after a reboot."""

    def daemon_error(self) -> str:
        """Return the error with which the daemon last ended in this boot, or "" if none."""

    def queued_update(self, stock: str) -> str | None:
        """Return the release of an update of this stock kernel, if this boot has installed one."""

    def is_installing(self) -> bool:
        """Whether the package manager is running."""

    def command_line(self) -> str:
        """Return the running kernel's command line."""

    def fetch_source(self, release: str) -> None:
        """Get that release's source, if builds need it here."""

    def rehearse(self, store: Store, request: Request) -> "tuple[Campaign, BoardSearch]":
        """Return the campaign that the daemon would open for a request, and its search."""


class _Interrupted(Exception):
    """A build has to make way for a campaign, or for a later update."""


@dataclass
class Follower:
    """Takes the promoted tuning to each new stock kernel, stage by stage."""

    state_dir: Path
    board: Board
    settings: Settings
    host: Host
    _requested: bool = False  # the daemon was asked for a campaign that has not been seen yet
    _not_before: float = 0  # an uptime
    _waiting_for: str = ""

    def step(self) -> float | None:
        """Take one step. Returns the seconds until the next, or None if none follows."""
        running = self.board.booter.running()
        if running.temporary:
            return None
        with closing(Store(self.state_dir)) as store:
            return self._step(store, running)

    def _step(self, store: Store, running: Running) -> float | None:
        promotion, carry = self._promotion(), updates.stored(self.state_dir).load()
        patience = 3 * health_check.longest_seconds(self.settings.health)
        if promotion and promotion.unchecked and running.uptime < patience:
            return _POLL_SECONDS
        update = self._update(promotion, carry)
        # The stock kernel's identity is not to be trusted while an update waits for its reboot.
        if running.on_stock and not update:
            carry = self._carry_to(running.stock, carry, store)
        if carry and not carry.stages:
            carry = None
        reboots_for_update = bool(update) and updates.may_reboot(self.settings)
        latest = store.campaign()
        is_awaited = carry and latest and carry.awaits(latest)
        self._requested &= not is_awaited
        if latest and not latest.ended and _is_stale(latest, carry, reboots_for_update):
            return self._stop(latest, carry, running)
        is_due = promotion and promotion.due_in == running.boot_id and not promotion.dropped
        if not (carry or is_due or reboots_for_update):
            return None
        if self.host.is_daemon_active():
            return _POLL_SECONDS
        if carry and latest and is_awaited and (latest.ended or self.host.daemon_error()):
            self._conclude(carry, latest, store, running)
            return 0
        if latest and not latest.ended:
            return self._wait(f"campaign {latest.id} is paused")
        if promotion and is_due and promotion.live and running.on_stock:
            Keeper(store, self.board, self.settings).enter_now(self.host.command_line())
            return 0
        if reboots_for_update:
            return self._reboot(store, f"to start Linux {update}")
        if promotion and is_due and not self._reboot(store, f"to enter trial {promotion.trial}"):
            return None
        seconds = self._advance(carry, store, running) if carry and not update else None
        return _POLL_SECONDS if is_due and seconds is None else seconds

    def _promotion(self) -> Promotion | None:
        return record.stored(self.state_dir).load()

    def _update(self, promotion: Promotion | None, carry: Carry | None) -> str | None:
        """Return the release of a kernel to follow, if this boot has installed one."""
        follows = promotion and promotion.follows(self.settings)
        if carry and (follows or (carry.asked and carry.stages)):
            return self.host.queued_update(carry.stock)
        return self.host.queued_update(promotion.stock) if promotion and follows else None

    def _carry_to(self, stock: str, carry: Carry | None, store: Store) -> Carry | None:
        """Return the carry to the running stock kernel, and begin it if one is called for."""
        Keeper(store, self.board, self.settings).notice_update()
        promotion, latest = self._promotion(), store.campaign()
        is_here = carry and carry.stock == stock
        if carry and carry.asked and carry.stages:
            if is_here:
                return carry
            new = Carry(tuning=carry.tuning, stock=stock, stages=carry.stages, asked=True)
        elif not (promotion and promotion.follows(self.settings)):
            if carry and carry.stages:  # such as after the failure of what it had promoted
                updates.stored(self.state_dir).delete()
            return None
        elif promotion.outdated and not (carry and is_here and carry.promoted != promotion.trial):
            tuning = promotion.origin or promotion.tuning
            boots = boots_to_find(store, tuning.trial), self.settings.updates.boots
            new = Carry(tuning=tuning, stock=stock, stages=carrying.stages(tuning.changes, *boots))
        else:
            return carry if is_here else None
        new.concluded = latest.id if latest else 0
        gone = carrying.missing_values(new.tuning.changes, self.board.facts.runtime_values())
        new.left_out = {change.assignment: carrying.GONE for change in gone}
        updates.stored(self.state_dir).save(new)
        report(Event.CHAMPION, f"carrying trial {new.tuning.trial} over to Linux {new.release}")
        return new

    def _save(self, carry: Carry) -> None:
        """Store a carry, unless a promotion or a rollback has ended it meanwhile."""
        document = updates.stored(self.state_dir)
        with record.lock(self.state_dir):
            if (now := document.load()) and now.tuning == carry.tuning:
                document.save(carry)

    def _stop(self, campaign: Campaign, carry: Carry | None, running: Running) -> float:
        if carry:
            carry.concluded = campaign.id
            self._save(carry)
        self.host.stop()
        record.make_due(self.state_dir, running.boot_id)
        return _POLL_SECONDS

    def _wait(self, why: str) -> float:
        if why != self._waiting_for:
            self._waiting_for = why
            report(Event.WAITING, f"waiting, since {why}")
        return _POLL_SECONDS

    def _reboot(self, store: Store, purpose: str) -> float | None:
        """Reboot through firmware, or return how long to wait before asking again."""
        policy = self.board.policy
        # Whatever `manners.ignore` says: the kernel that is to start may be half installed.
        if self.host.is_installing():
            return self._wait("the package manager is running")
        if not (blocker := policy.blocker()):
            store.mark_drained(True)  # the next boot runs the restore hooks
            try:
                policy.drain()
            except EXPECTED:
                restore(store, self.board)
                raise
            blocker = policy.blocker()  # draining takes time
        if blocker:
            restore(store, self.board)
            return self._wait(blocker.why)
        report(Event.REBOOTING_TO_STOCK, f"rebooting, {purpose}")
        self.board.booter.reboot_to_stock()
        return None

    def _advance(self, carry: Carry, store: Store, running: Running) -> float | None:
        """Build for the carry's present stage, or start its campaign."""
        stage = carry.stages[0]
        if self._requested:
            self._requested = False
            why = self.host.daemon_error() or "see `journalctl -u autoosd`"
            self._end_stage(carry, running, f"the campaign did not start: {why}")
            return 0
        if stage != RUNTIME and not (carry.asked or updates.may_reboot(self.settings)):
            self._hold_back(carry)
            return None
        if running.uptime < self._not_before:
            return _POLL_SECONDS
        if carry.held_by and (stage != BUILD or carry.built):
            carry.held_by = ""
            self._save(carry)
        request = Request(
            purpose="carry",
            given=carrying.up_to(carry.tuning.changes, stage),
            boots=self.settings.updates.boots,
            to_beat=carry.to_beat,
            whole=True,
        )
        if stage == BUILD and not carry.built:
            return self._try_to_build(carry, request, store, running)
        # The daemon would wait too, but on stock and without the stages that are back already.
        if blocker := self.board.policy.blocker(reboots=stage != RUNTIME or running.promoted):
            return self._wait(blocker.why)
        self.host.start(request)
        self._requested = True
        return _POLL_SECONDS

    def _hold_back(self, carry: Carry) -> None:
        names = " and ".join(STAGE_NAMES[stage] for stage in STAGES if stage in carry.stages)
        why = (
            f"its {names} can be confirmed only with reboots; run `autoosctl promote --trial"
            f" {carry.tuning.trial}`, or set manners.windows to have that done after each update"
        )
        if carry.held_by != why:
            carry.held_by = why
            self._tell(carry, "attention")
            self._save(carry)

    def _try_to_build(self, carry: Carry, request: Request, store: Store, now: Running) -> float:
        if carry.tries >= _MOST_TRIES:
            self._end_stage(carry, now, carry.held_by or "the machine was reset in each build")
            return 0
        # Counted first, since a build that overheats the board would do so in every boot.
        carry.tries, carry.held_by = carry.tries + 1, ""
        self._save(carry)
        try:
            self._build(carry, request, store, now)
        except _Interrupted:
            carry.tries -= 1
            self._not_before = now.uptime + _POLL_SECONDS
        except KernelError as error:
            self._end_stage(carry, now, error.cause)
        except EXPECTED as error:
            carry.held_by = f"its kernel cannot be built: {explain(error)}"
            self._not_before = self.board.booter.running().uptime + _RETRY_SECONDS
            report(Event.NOTICE, carry.held_by)
        self._save(carry)
        return _POLL_SECONDS if carry.held_by else 0

    def _build(self, carry: Carry, request: Request, store: Store, running: Running) -> None:
        """Fill the builder's cache for the campaign, while the earlier stages are in effect."""
        self.host.fetch_source(carry.release)
        if running.release == carry.release:  # under a built champion, the daemon has to build
            store.detach()
            campaign, search = self.host.rehearse(store, request)
            if promotion := self._promotion():
                stock_cmdline = promotion.stock_cmdline(campaign.setup.cmdline)
                campaign.setup = campaign.setup.but(cmdline=stock_cmdline)
            found = carrying.carry(request.given, search.searcher(campaign, []).advice_context())
            symbols = (refusal for refusal in found.refused if refusal.change.is_built_in)
            carry.left_out |= {refusal.change.assignment: refusal.why for refusal in symbols}
            if not at_stage(found.changes, BUILD):
                raise KernelError("none of its Kconfig changes is left", "start a new campaign")
            report(Event.BUILDING, f"building trial {carry.tuning.trial} for {carry.release}")
            has_all = "modules" in whole.required(self.settings)
            modules = None if has_all else campaign.setup.wanted_modules
            builder, config = search.builder(), found.config
            if flags.is_untrained(config):  # the guided kernel needs a boot of this one first
                config, modules = flags.for_training(config, builder), campaign.setup.wanted_modules
            builder.build(config, self._watch(carry, store), modules)
        carry.built = True

    def _watch(self, carry: Carry, store: Store) -> Callable[[int], None]:
        def check(objects: int) -> None:
            if store.resumes_at_boot or self.host.queued_update(carry.stock):
                raise _Interrupted

        return check

    def _conclude(self, carry: Carry, campaign: Campaign, store: Store, running: Running) -> None:
        """Promote what a stage's campaign has proved, have it tried once more, or go without."""
        carry.concluded = campaign.id
        trial = next(iter(store.trials(campaign)), None)
        reasons = {refusal.change.assignment: refusal.why for refusal in campaign.search.refused}
        reasons |= dict.fromkeys(trial.observation.inert if trial else (), _INERT)
        carry.left_out = reasons | carry.left_out
        score = trial.observation.against_stock if trial else None
        if campaign.status == "stopped":
            del carry.stages[1:]
            self._end_stage(carry, running, f"campaign {campaign.id} was stopped")
        elif trial and score and trial.observation.proved and (score.low or 0) > carry.to_beat:
            self._end_stage(carry, running, self._promote(carry, campaign, trial, running))
        elif trial and not carry.retried and _may_have_lost_power(trial):
            carry.retried = True
            self._save(carry)
        elif (
            trial and _was_too_busy(trial) and len(carry.stages) == 1 and carry.tries < _MOST_TRIES
        ):
            carry.tries, carry.held_by = carry.tries + 1, trial.observation.cause
            self._not_before = running.uptime + _RETRY_SECONDS
            self._save(carry)
        else:
            self._end_stage(carry, running, _disappointment(campaign, trial))

    def _promote(self, carry: Carry, campaign: Campaign, trial: Trial, running: Running) -> str:
        """Promote a stage's trial. Returns "", or the reason why it may not be."""
        setup, now = campaign.setup, self._promotion()
        constraints = self.board.facts.constraints(setup.cmdline, setup.stock.release)
        # The user's approval does not cover what the same changes take along in a newer source.
        approved = set(trial.experiment.costs.unclassified) <= set(carry.tuning.costs.unclassified)
        if why := record.objection(trial, self.settings, constraints, approved):
            return f"trial {trial.id} is not promoted: {why}"
        if not (now and now.trial == trial.id):  # as it is, if the power failed just after this
            promotion = record.of_trial(campaign, trial, self.board.health.snapshot())
            promotion.origin, promotion.due_in = carry.tuning, running.boot_id
            history.promote(self.state_dir, promotion)
        assert trial.observation.against_stock
        carry.promoted, carry.to_beat = trial.id, trial.observation.against_stock.ratio
        for change in trial.changes:
            carry.left_out.pop(change.assignment, None)
        return ""

    def _end_stage(self, carry: Carry, running: Running, failure: str) -> None:
        stage, *rest = carry.stages
        carry.retried, carry.tries, carry.held_by = False, 0, ""
        if failure:
            carry.stages, carry.failures = rest, carry.failures | {stage: failure}
        else:
            dearer = STAGES[STAGES.index(stage) + 1 :]
            carry.stages = [other for other in rest if other in dearer]
            carry.failures = {s: why for s, why in carry.failures.items() if s in dearer}
        record.make_due(self.state_dir, running.boot_id)  # a campaign leaves the machine on stock
        if carry.stages:
            report(Event.CHAMPION, updates.describe(carry))
        else:
            self._tell(carry, "attention" if carry.failures else "finished")
        self._save(carry)

    def _tell(self, carry: Carry, kind: notices.Kind) -> None:
        notices.post(self.state_dir, kind, updates.describe(carry))
        report(Event.NOTICE if kind == "attention" else Event.CHAMPION, updates.describe(carry))


def _is_stale(campaign: Campaign, carry: Carry | None, is_superseded: bool) -> bool:
    """Whether a campaign that has not ended is of no more use, and only stands in the way."""
    if campaign.request.purpose == "carry":
        return is_superseded or not (carry and carry.awaits(campaign))
    return bool(carry and campaign.setup.stock_identity != carry.stock)


def _may_have_lost_power(trial: Trial) -> bool:
    """Whether it ended in a failed boot. A power cut looks like a hang."""
    has_failed = any(boot.phase == "failed" for boot in trial.boots)
    return has_failed and not trial.observation.against_stock


def _was_too_busy(trial: Trial) -> bool:
    """Whether runtime values could not be measured. Asking again later costs no reboot."""
    return trial.live and sum(boot.phase == "void" for boot in trial.boots) >= VOID_BOOT_LIMIT


def _disappointment(campaign: Campaign, trial: Trial | None) -> str:
    if not (trial and trial.outcome):
        return campaign.note
    seen = trial.observation
    return f"trial {trial.id} " + (
        f"{trial.outcome}: {seen.cause}" if seen.cause else f"adds no gain: {seen.against_stock}"
    )
