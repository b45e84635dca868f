"""The pages that every viewer may read."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection
from starlette.responses import Response

from autoosd.fleet.hub import classes, controls, desired, jobs, leases, operations, tables
from autoosd.fleet.hub.console import boards, paging, progress, tasks
from autoosd.fleet.hub.console.visit import Visit, html, redirect
from autoosd.fleet.hub.database import Refusal
from autoosd.report import document

_FEW = 5  # rows of a list on the fleet's page, which links to the rest
_IS_LIVE = tables.operations.c.status.in_(operations.LIVE)
_CLASSES = sa.select(tables.classes.c.id, tables.classes.c.name, tables.classes.c.desired)
_AUDIT = sa.select(tables.audit).order_by(tables.audit.c.id.desc())


def board_class(db: Connection, key: str) -> Any:
    """Return the ID, the name and the desired rollout of the class whose ID starts with `key`."""
    return db.execute(_CLASSES.where(tables.classes.c.id == classes.named(db, key))).one()


def fleet_state(db: Connection) -> dict[str, Any]:
    """Return whether the fleet is `paused`, its `caps`, and the `cap` that holds for all boards."""
    caps = controls.caps(db)
    return {"paused": controls.is_paused(db), "caps": caps, "cap": controls.fleet_cap(db, caps)}


def _fleet(visit: Visit) -> Response:
    hub = visit.hub
    with hub.transaction() as db:
        counts = boards.counts(hub, db)
        total = sum(counts.values(), Counter[str]())
        return visit.page(
            "fleet.html",
            **fleet_state(db),
            total=total,
            counts=counts,
            blocked=controls.blocked(db),
            classes=db.execute(_CLASSES.order_by(tables.classes.c.name)).all(),
            under_way=progress.listed(hub, db, _IS_LIVE),
            ended=progress.listed(hub, db, sa.not_(_IS_LIVE), most=_FEW),
            in_need=boards.first_in_need(hub, db, _FEW) if total["need_a_person"] else [],
            builds=jobs.unfinished_builds(db),
        )


def _class(visit: Visit, key: str) -> Response:
    hub = visit.hub
    with hub.transaction() as db:
        own = board_class(db, key)
        query = progress.OPERATIONS.where(tables.operations.c.board_class == own.id)
        history = paging.fetch(db, query, visit.page_number)
        shown = [progress.view_of(hub, row) for row in history.rows]
        lessons = classes.lessons(db, own.id).lessons
        return visit.page(
            "class.html",
            **fleet_state(db),
            own=own,
            total=boards.counts(hub, db, own.id)[own.id],
            waiting=desired.status(db, own.id),
            desired=own.desired and progress.rollout(hub, db, own.desired),
            found_in=progress.last_with_champion(hub, db, own.id),
            under_way=progress.listed(hub, db, _IS_LIVE, tables.operations.c.board_class == own.id),
            history=history,
            operations=shown,
            timeline=progress.class_timeline(shown),
            failures=[lesson for lesson in lessons if lesson.finding == "fails"],
            lessons=lessons,
        )


def _lessons(visit: Visit, key: str) -> Response:
    with visit.hub.transaction() as db:
        own = board_class(db, key)
        lessons = classes.lessons(db, own.id).lessons
    lessons.sort(key=lambda lesson: (lesson.finding != "fails", -lesson.id))
    return visit.page("lessons.html", own=own, lessons=paging.cut(lessons, visit.page_number))


def _class_report(visit: Visit, key: str) -> Response:
    """Go to the report of the class's champion, or else of its latest campaign."""
    with visit.hub.transaction() as db:
        key = classes.named(db, key)
        found = progress.last_with_champion(visit.hub, db, key)
        latest = operations.listed(db, "campaign", tables.operations.c.board_class == key, most=1)
    if not latest:
        raise Refusal(404, "this class has had no campaign to report on", "start one")
    return redirect(f"/campaigns/{(found or latest[0]).id}/report")


def _campaign(visit: Visit, number: int) -> Response:
    with visit.hub.transaction() as db:
        shown = progress.campaign(visit.hub, db, number)
        wanted = {shown.record.baseline, *(t.experiment.config for t in shown.record.trials)}
        builds = [build for build in jobs.unfinished_builds(db) if build["key"] in wanted]
        return visit.page(
            "campaign.html", paused=controls.is_paused(db), campaign=shown, builds=builds
        )


def _report(visit: Visit, number: int) -> Response:
    with visit.hub.transaction() as db:
        report = progress.campaign(visit.hub, db, number).report(db)
    return html(document.render(report), styles="'unsafe-inline'")


def _trial(visit: Visit, number: int, trial: int) -> Response:
    with visit.hub.transaction() as db:
        shown = progress.campaign(visit.hub, db, number)
        served = {each.id: each.experiment.point_of for each in shown.record.trials}.get(trial)
        if served:  # a board's history links to the single runs of a sweep too
            return redirect(f"{shown.address}/trials/{served}")
        if not (row := next((row for row in shown.rows if row.trial.id == trial), None)):
            raise Refusal(404, f"campaign {number} has no trial {trial}", "see its page")
        return visit.page(
            "trial.html",
            campaign=shown,
            row=row,
            tasks=tasks.of_part(db, number, trial, visit.page_number),
            metrics=tasks.pooled_metrics(db, number, trial),
        )


def _rollout(visit: Visit, number: int) -> Response:
    hub, others = visit.hub, {leases.CATCH_UP: "later", leases.ROLLBACK: "rollback"}
    with hub.transaction() as db:
        shown = progress.rollout(hub, db, number)
        # By their names in the query.
        parts = {str(wave): wave for wave in range(shown.record.wave + 1)}
        parts |= {others[part]: part for part in tasks.parts_of(db, number, list(others))}
        chosen = visit.text("wave") if visit.text("wave") in parts else str(shown.record.wave)
        return visit.page(
            "rollout.html",
            paused=controls.is_paused(db),
            rollout=shown,
            may_undo=progress.to_undo(hub, db, shown.board_class) == shown,
            parts_listed=list(parts),
            chosen=chosen,
            tasks=tasks.of_part(db, number, parts[chosen], visit.page_number),
        )


def _boards(visit: Visit) -> Response:
    filters = (visit.text("q"), visit.text("class"), visit.text("state"))
    with visit.hub.transaction() as db:
        return visit.page(
            "boards.html",
            found=boards.search(visit.hub, db, *filters, visit.page_number),
            classes=db.execute(_CLASSES.order_by(tables.classes.c.name)).all(),
            states=boards.STATES,
            is_filtered=any(filters),
        )


def _board(visit: Visit, number: int) -> Response:
    with visit.hub.transaction() as db:
        board = boards.one(visit.hub, db, number)
        about = _AUDIT.where(tables.audit.c.device == number).limit(paging.PAGE_SIZE)
        return visit.page(
            "board.html",
            board=board,
            own=board["class"] and board_class(db, board["class"]),
            tasks=tasks.of_board(db, number, visit.page_number),
            entries=db.execute(about).all(),
        )


def _activity(visit: Visit) -> Response:
    before = visit.number("before")
    query = _AUDIT.where(tables.audit.c.id < before) if before else _AUDIT
    with visit.hub.transaction() as db:
        rows = db.execute(query.limit(paging.PAGE_SIZE + 1)).all()
    entries = rows[: paging.PAGE_SIZE]
    return visit.page("activity.html", entries=entries, has_older=len(rows) > len(entries))


ROUTES: dict[str, Callable[..., Response]] = {
    "/": _fleet,
    "/classes/{key}": _class,
    "/classes/{key}/lessons": _lessons,
    "/classes/{key}/report": _class_report,
    "/campaigns/{number:int}": _campaign,
    "/campaigns/{number:int}/report": _report,
    "/campaigns/{number:int}/trials/{trial:int}": _trial,
    "/rollouts/{number:int}": _rollout,
    "/boards": _boards,
    "/boards/{number:int}": _board,
    "/activity": _activity,
    "/terms": lambda visit: visit.page("terms.html"),
}
