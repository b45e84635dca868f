"""A board's side of a lease. It outlives reboots, and its result waits until the hub has it."""

import random
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Literal

from autoosd.bench.metrics import shifts
from autoosd.deploy import history
from autoosd.deploy import record as promotions
from autoosd.errors import AutoosdError, one_line
from autoosd.fleet.protocol import enrolment, signing, wire
from autoosd.fleet.protocol.connection import connect
from autoosd.fleet.station import Station
from autoosd.host.connection import Connection, Refused
from autoosd.host.document import Document
from autoosd.host.journal import Event, report
from autoosd.knobs import lessons
from autoosd.machine import health_check
from autoosd.schema import Model
from autoosd.settings import Settings
from autoosd.trial.records import Campaign, Request, Role, Trial
from autoosd.trial.store import Store

_BUSY_SECONDS = 10
_WORST_REGRESSION = 0.8  # one boot of each is too little for more; the hub pools the rest
_UNTRUSTED_KEY = (
    "it does not trust the hub's new signing key, so it can take no built kernel;"
    " give it a new join token, and restart autoosd-fleet"
)


class Assignment(Model):
    """The lease that this board holds, and how far it has got, stored across reboots."""

    version: Literal[1] = 1
    lease: wire.Lease
    started: bool = False
    result: wire.Result | None = None  # kept until the hub has it
    rebooted_from: str | None = None  # the boot that was left for the kernel that the board keeps


class SentProfile(Model):
    """The board's latest profile. It can make a new one only on its stock kernel."""

    version: Literal[1] = 1
    profile: wire.Profile


def _ratios(trial: Trial, against: Role) -> list[float]:
    references = trial.samples(against) or trial.samples("stock")
    pairs = zip(references, trial.samples("candidate"), strict=False)
    return [min(max(new.score / old.score, 0.01), 100) for old, new in pairs]


class Member:
    """This board as a member of a fleet: it reports to the hub, and carries out its leases."""

    def __init__(self, state_dir: Path, settings: Settings, station: Station) -> None:
        self._state_dir, self.settings, self._station = state_dir, settings, station
        self._assignment = Document(state_dir / "assignment.json", Assignment)
        self._last_profile = Document(state_dir / "profile.json", SentProfile)
        self._profile_sent, self._attention, self._trusts_hub = False, "", True

    @cached_property
    def _enrolment(self) -> enrolment.Enrolment:
        return enrolment.join(self._state_dir, self.settings.fleet)

    @cached_property
    def _hub(self) -> Connection:
        return connect(self.settings.fleet, self._enrolment.credential)

    @property
    def _path(self) -> str:
        return f"/devices/{self._enrolment.device}"

    def step(self) -> float:
        """Advance the lease and send a heartbeat. Returns the seconds until the next step.

        The lease comes first, since that needs no hub.
        """
        if self._station.machine.booter.running().temporary:
            return _BUSY_SECONDS
        try:
            return self._exchange()
        except Refused as refusal:
            own = enrolment.stored(self._state_dir).load()
            if refusal.status != 401 or not (own and own.device):
                raise
            self._join_again(refusal)
            return _BUSY_SECONDS

    def _join_again(self, refusal: Refused) -> None:
        """Join a hub that has been restored from a backup of before this board joined."""
        try:
            self._enrolment = enrolment.join(self._state_dir, self.settings.fleet, again=True)
        except AutoosdError as error:
            cause = f"{refusal.cause}, and the board cannot join again: {error.cause}"
            raise AutoosdError(cause, error.hint) from None
        report(
            Event.NOTICE, f"the hub had forgotten this board; it is now {self._enrolment.device}"
        )
        self._profile_sent = False
        if last := self._last_profile.load():
            self._hub.send("PUT", f"{self._path}/profile", last.profile)

    def _exchange(self) -> float:
        assignment = self._assignment.load()
        if assignment and self._advance(assignment):
            assert assignment.result
            self._deliver(assignment.lease.id, assignment.result)
            assignment = None
        board = self._station.machine
        if not (self._profile_sent or assignment) and board.booter.running().on_stock:
            profile = self._station.profile()
            self._hub.send("PUT", f"{self._path}/profile", profile)
            self._last_profile.save(SentProfile(profile=profile))
            self._profile_sent = True
        orders = self._hub.ask(
            wire.Orders, "POST", f"{self._path}/heartbeat", self._heartbeat(assignment)
        )
        self._trusts_hub = not orders.keys or enrolment.follow_keys(
            self._state_dir, self.settings.fleet, self._enrolment, orders.keys
        )
        if assignment and orders.recalled:
            self._give_up(assignment)
        elif orders.lease and not assignment:
            report(Event.LEASED, f"lease {orders.lease.id} from the hub: a {orders.lease.kind}")
            self._assignment.save(Assignment(lease=orders.lease))
            return 0
        if assignment:
            return min(orders.interval, _BUSY_SECONDS)
        return orders.interval * random.uniform(0.9, 1.1)

    def _deliver(self, lease: int, result: wire.Result) -> None:
        try:
            self._hub.send("PUT", f"{self._path}/leases/{lease}", result)
        except Refused as refusal:
            if refusal.status != 404:  # a hub that has been restored, or set up anew
                raise
        else:
            self._hand_over(result.lessons)
        self._assignment.delete()
        self._attention = result.cause if result.outcome == "void" else ""
        report(Event.LEASED, f"lease {lease} has ended: {result.outcome}")

    def _hand_over(self, reported: list[lessons.Lesson]) -> None:
        """Drop the lessons that the hub now keeps, so that it alone has to forget them."""
        if reported:
            with lessons.changing(self._state_dir) as book:
                book.lessons = [lesson for lesson in book.lessons if lesson not in reported]

    def _latest(self) -> tuple[Campaign | None, list[Trial]]:
        with closing(Store(self._state_dir)) as store:
            campaign = store.campaign()
            return campaign, store.trials(campaign) if campaign else []

    def _heartbeat(self, assignment: Assignment | None) -> wire.Heartbeat:
        board, promotion = self._station.machine, promotions.stored(self._state_dir).load()
        with closing(Store(self._state_dir)) as store:
            campaign = store.campaign()
        unfinished = campaign if campaign and not campaign.ended else None
        paused = unfinished.note if unfinished and unfinished.status == "paused" else ""
        dropped = promotion.dropped if promotion else ""
        untrusted = "" if self._trusts_hub else _UNTRUSTED_KEY
        return wire.Heartbeat(
            labels=self.settings.fleet.labels,
            lease=assignment.lease.id if assignment else None,
            available=not (assignment or unfinished or board.policy.blocker()),
            rollout=promotion.rollout if promotion else None,
            running=bool(promotion and promotion.healthy_boot == board.booter.running().boot_id),
            attention=one_line(paused or dropped or untrusted or self._attention),
            key=signing.fingerprint(self._enrolment.public_key),
        )

    def _give_up(self, assignment: Assignment) -> None:
        if assignment.result:
            return
        campaign, _ = self._latest()
        if campaign and campaign.request.lease == assignment.lease.id and not campaign.ended:
            self._station.stop()
        assignment.result = wire.Result(outcome="void")
        self._assignment.save(assignment)

    def _advance(self, assignment: Assignment) -> bool:
        """Work on the lease. Returns whether it has a result and the board is back in service."""
        if not assignment.result:
            if assignment.lease.kind == "rollback":
                self._station.withdraw()
                assignment.result = wire.Result(outcome="done")
            else:
                assignment.result = self._try(assignment)
            if not assignment.result:
                return False
            self._assignment.save(assignment)
        return self._return_to_service(assignment)

    def _try(self, assignment: Assignment) -> wire.Result | None:
        lease, (campaign, trials) = assignment.lease, self._latest()
        if self._station.is_daemon_active():
            return None
        if not assignment.started:
            assignment.started = True
            self._assignment.save(assignment)
            request = Request(
                purpose="sample",
                given=lease.changes,
                lease=lease.id,
                boots=lease.boots,
                modules=lease.modules,
                whole=lease.kind == "rollout",
                profiled=lease.kind == "trial",
            )
            try:
                self._station.start(request)
            except AutoosdError as error:
                return wire.Result(outcome="void", cause=str(error))
            return None
        # A hub that has been set up anew counts its leases from 1 again.
        same_lease = campaign and campaign.request.lease == lease.id
        if not (campaign and same_lease and campaign.request.given == lease.changes):
            why = self._station.daemon_error() or "see `journalctl -u autoosd`"
            return wire.Result(outcome="void", cause=one_line(f"it did not start: {why}"))
        if not campaign.ended:  # it has paused, on an error or on a user's command
            self._station.stop()
            if not (trials and trials[0].outcome in ("measured", "failed")):
                return wire.Result(outcome="void", cause=campaign.note)
        if not trials:
            reasons = (f"{r.change.setting}: {r.why}" for r in campaign.search.refused)
            return wire.Result(
                outcome="declined", cause=one_line("; ".join(reasons) or campaign.note)
            )
        return self._conclude(lease, campaign, trials)

    def _conclude(self, lease: wire.Lease, campaign: Campaign, trials: list[Trial]) -> wire.Result:
        trial, trial_ids = trials[0], {trial.id for trial in trials}
        if trial.outcome == "abandoned":
            return wire.Result(outcome="void", cause=one_line(trial.observation.cause))
        if trial.outcome == "failed":
            learnt = lessons.load(self._state_dir).lessons
            culprits = [
                lesson
                for lesson in learnt
                if lesson.finding == "fails" and lesson.trial in trial_ids
            ]
            return wire.Result(
                outcome="failed", cause=one_line(trial.observation.cause), lessons=culprits
            )
        if trial.observation.broken_guards:
            return wire.Result(outcome="declined", cause=one_line(trial.observation.cause))
        ratios = _ratios(trial, "stock")
        result = wire.Result(
            outcome="done", against_stock=ratios, against_baseline=_ratios(trial, "baseline")
        )
        if lease.kind == "trial":
            moved = shifts(trial.samples("stock"), trial.samples("candidate"))
            result.metrics, result.profile = moved[: wire.MOST_METRICS], trial.observation.profile
        else:
            constraints = self._station.machine.facts.constraints(
                campaign.setup.cmdline, campaign.setup.stock.release
            )
            if why := promotions.objection(trial, self.settings, constraints, lease.approved):
                return wire.Result(outcome="declined", cause=why.cause)
            if max(ratios) < _WORST_REGRESSION:
                return result.but(outcome="failed", cause=f"it scores {max(ratios):.2f} of stock")
            promotion = promotions.of_trial(
                campaign, trial, self._station.machine.health.snapshot()
            )
            promotion.rollout = lease.rollout
            history.promote(self._state_dir, promotion)
        return result

    def _return_to_service(self, assignment: Assignment) -> bool:
        """Reboot into the kernel that the board keeps, and return whether that is over.

        A trial ends on stock, and a board that has a champion is not back until it runs that.
        """
        board, promotion = self._station.machine, promotions.stored(self._state_dir).load()
        now = board.booter.running()
        if promotion and not promotion.dropped:
            is_back = promotion.healthy_boot == now.boot_id
        else:
            is_back = not now.promoted
        if is_back:
            failure = promotion.dropped if promotion else ""
        elif assignment.rebooted_from in (None, now.boot_id):
            if not board.policy.blocker():
                self._reboot(assignment, now.boot_id)
            return False
        elif now.uptime < 3 * health_check.longest_seconds(self.settings.health):
            return False  # the champion's own unit may still be at its check
        else:
            failure = "its champion was not entered"
        # An earlier champion's failure says nothing about this lease's changes.
        if failure and promotion and promotion.rollout == (assignment.lease.rollout or 0):
            assignment.result = wire.Result(outcome="failed", cause=one_line(failure))
        return True

    def _reboot(self, assignment: Assignment, boot_id: str) -> None:
        assignment.rebooted_from = boot_id
        self._assignment.save(assignment)
        with closing(Store(self._state_dir)) as store:
            store.mark_drained(True)  # the next boot runs the restore hooks
        self._station.machine.policy.drain()
        self._station.machine.booter.reboot_to_stock()
