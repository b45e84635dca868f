"""Campaigns and rollouts as the pages show them: how far they are, and what they have found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.errors import AutoosdError
from autoosd.experiment import Result
from autoosd.fleet.hub import classes, operations
from autoosd.fleet.hub.campaigns import Campaign
from autoosd.fleet.hub.console import tasks
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.rollouts import WITHDRAWN, Rollout
from autoosd.fleet.hub.tables import classes as class_table
from autoosd.fleet.hub.tables import operations as table
from autoosd.knobs.policy import untraded
from autoosd.machine import features
from autoosd.report import trials
from autoosd.report.document import Report
from autoosd.report.plot import Point, Timeline
from autoosd.search.history import History

OPERATIONS = (
    sa.select(table, class_table.c.name)
    .select_from(table.join(class_table, table.c.board_class == class_table.c.id))
    .order_by(table.c.id.desc())
)


@dataclass(frozen=True)
class Operation:
    """What the pages show of both campaigns and rollouts."""

    id: int
    kind: str
    board_class: str
    class_name: str
    status: str

    @property
    def address(self) -> str:
        """The address of its page."""
        return f"/{self.kind}s/{self.id}"

    @property
    def is_live(self) -> bool:
        """Whether it may still give out leases."""
        return self.status in operations.LIVE


@dataclass(frozen=True)
class RolloutView(Operation):
    """A rollout with its record."""

    record: Rollout

    @property
    def has_turned_back(self) -> bool:
        """Whether its boards are leaving it, or have left it."""
        return self.status in WITHDRAWN


@dataclass(frozen=True)
class CampaignView(Operation):
    """A campaign with its record, judged under the hub's present settings."""

    record: Campaign
    hub: Hub

    @cached_property
    def _history(self) -> History:
        return self.record.history(self.hub)

    @cached_property
    def champion(self) -> Result | None:
        """Its best confirmed trial."""
        return self._history.champion()

    @property
    def hours(self) -> float:
        """The time that it has taken, without pauses."""
        return self._history.hours

    @property
    def trials_done(self) -> int:
        """How many of the trials that count toward its budget have ended."""
        return sum(bool(trial.counts and trial.outcome) for trial in self.record.trials)

    @cached_property
    def rows(self) -> list[trials.TrialRow]:
        """Its trials, each with what its own changes did."""
        margin, barred = self.hub.settings.bench.margin_percent, self._history.barred
        return trials.rows(self.record.trials, self.champion, barred, margin, not self.is_live)

    @property
    def _ended_after(self) -> dict[int, float]:
        started = self.record.started
        return {t.id: (t.ended - started) / 3600 for t in self.record.trials if t.ended}

    @property
    def timeline(self) -> Timeline:
        """The plot of its trials."""
        return trials.timeline(self.rows, self._ended_after)

    def report(self, db: Connection) -> Report:
        """Return what the report says about it."""
        record, best, security = self.record, self.champion, self.hub.settings.security
        profile = classes.profile(db, self.board_class)
        ruled_out = {
            trial.id: AutoosdError(
                f"it lowers {', '.join(lowered)}, which the hub's security.trade does not give up",
                'name them there, and set security.policy = "trade"',
            )
            for trial in record.trials
            if trial.observation.proved
            and (lowered := untraded(trial.experiment.costs.defences, security))
        }
        return Report(
            campaign=self.id,
            status=self.status,
            note=record.note,
            started=record.started,
            hours=self.hours,
            release=profile.stock.partition(" ")[0],
            suite=profile.suite,
            objective=profile.objective,
            search=record.search,
            margin_percent=self.hub.settings.bench.margin_percent,
            trials=record.trials,
            ended_after=self._ended_after,
            ruled_out=ruled_out,
            champion=best,
            lineage=record.trials,
            measurements=record.trials[best.id - 1].boards if best else 0,
            metrics=tasks.pooled_metrics(db, self.id, best.id) if best else [],
            losses=[features.describe(n) for n in best.experiment.costs.features] if best else [],
            board_class=self.board_class,
            class_name=self.class_name,
        )


def view_of(hub: Hub, row: Any) -> CampaignView | RolloutView:
    """Return the view of a row of OPERATIONS."""
    shared = (row.id, row.kind, row.board_class, row.name, row.status)
    if row.kind == "campaign":
        return CampaignView(*shared, Campaign.load_json(row.record), hub)
    return RolloutView(*shared, Rollout.load_json(row.record))


def listed(hub: Hub, db: Connection, *conditions: Any, most: int | None = None) -> list[Any]:
    """Return the campaigns and rollouts that meet the conditions, the latest first."""
    return [view_of(hub, row) for row in db.execute(OPERATIONS.where(*conditions).limit(most))]


def _one(hub: Hub, db: Connection, kind: str, number: int) -> Any:
    if not (found := listed(hub, db, table.c.id == number, table.c.kind == kind)):
        raise Refusal(404, f"there is no {kind} {number}", "see the page of its class")
    return found[0]


def campaign(hub: Hub, db: Connection, number: int) -> CampaignView:
    """Return one campaign. Refuses a number that none has."""
    found: CampaignView = _one(hub, db, "campaign", number)
    return found


def rollout(hub: Hub, db: Connection, number: int) -> RolloutView:
    """Return one rollout. Refuses a number that none has."""
    found: RolloutView = _one(hub, db, "rollout", number)
    return found


def to_undo(hub: Hub, db: Connection, key: str) -> RolloutView | None:
    """Return what a rollback of this class would undo: its active rollout, or else its champion."""
    live = operations.live(db, "rollout", key)
    number = live[0].id if live else classes.desired(db, key)
    found = rollout(hub, db, number) if number else None
    return None if found and found.has_turned_back else found


def last_with_champion(hub: Hub, db: Connection, key: str) -> CampaignView | None:
    """Return the campaign whose champion a rollout to this class would take."""
    rows = db.execute(OPERATIONS.where(table.c.board_class == key, table.c.kind == "campaign"))
    views = (view_of(hub, row) for row in rows.all())
    return next((view for view in views if isinstance(view, CampaignView) and view.champion), None)


def class_timeline(shown: Sequence[CampaignView | RolloutView]) -> Timeline:
    """Return the plot of the gains of a class's champions and rollouts."""
    points, origin = [], min((each.record.started for each in shown), default=0)
    for each in shown:
        tone: trials.Tone = "plain"
        if isinstance(each, CampaignView):
            score = each.champion.observation.against_stock if each.champion else None
        else:
            score = each.record.gain
            tone = (
                "bad" if each.has_turned_back else "good" if each.status == "finished" else "busy"
            )
        if score:
            hours = ((each.record.ended or each.record.started) - origin) / 3600
            description = f"{each.kind.capitalize()} {each.id}: {each.status}"
            points.append(Point(hours, str(each.id), description, score, tone, tone == "good"))
    return Timeline.of(points)
