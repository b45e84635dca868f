"""The operator's controls. A GET asks for confirmation or input, and only a POST acts."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from autoosd.errors import AutoosdError, InputError
from autoosd.fleet.hub import (
    access,
    campaigns,
    classes,
    controls,
    desired,
    operations,
    rollouts,
    tables,
    views,
)
from autoosd.fleet.hub.console import boards, own_changes, progress
from autoosd.fleet.hub.console.pages import board_class, fleet_state
from autoosd.fleet.hub.console.visit import Visit, redirect
from autoosd.fleet.hub.database import Refusal
from autoosd.fleet.protocol import wire
from autoosd.schema import SchemaError

_MOST_BOARDS = 1 << 30
_MOST_MINUTES = 500_000


def _class_facts(visit: Visit, key: str) -> dict[str, Any]:
    """Return what a confirmation says about a class, with the `operation` that is live there."""
    hub, table = visit.hub, tables.operations
    with hub.transaction() as db:
        own = board_class(db, key)
        live = progress.listed(
            hub, db, table.c.board_class == own.id, table.c.status.in_(operations.LIVE)
        )
        size = classes.count(db, own.id)
        return fleet_state(db) | {"own": own, "size": size, "operation": next(iter(live), None)}


def _check_unchanged(visit: Visit, subject: object) -> None:
    """Refuse a confirmation that was about something else, as after a double click."""
    if visit.text("subject") != str(subject):
        raise Refusal(409, "things have changed since you were asked", "look again, and repeat it")


def _set_paused(visit: Visit, paused: bool) -> Response:
    if not visit.is_post:
        with visit.hub.transaction() as db:
            return visit.page(f"confirm/{'pause' if paused else 'resume'}.html", **fleet_state(db))
    controls.set_paused(visit.hub, visit.who, paused)
    return redirect("/")


def _caps_change(visit: Visit) -> wire.CapsChange:
    labels: dict[str, int | None] = {}
    for row in (name.removeprefix("label") for name in visit.fields if name.startswith("label")):
        label, most = visit.text(f"label{row}"), visit.number(f"most{row}", 1, _MOST_BOARDS)
        if label:
            labels[label] = most
        elif most:
            raise Refusal(422, f"the cap of {most} has no label", "name one, such as rack")
    return wire.CapsChange(fleet=visit.number("fleet", 1, _MOST_BOARDS) or 0, labels=labels)


def _caps(visit: Visit) -> Response:
    refusal = None
    if visit.is_post:
        try:
            controls.change_caps(visit.hub, visit.who, _caps_change(visit))
            return redirect("/")
        except Refusal as error:
            refusal = error
    with visit.hub.transaction() as db:
        return visit.form("confirm/caps.html", refusal, **fleet_state(db))


def _roll_back_all(visit: Visit) -> Response:
    if visit.is_post:
        rollouts.roll_back_all(visit.hub, visit.who)
        return redirect("/")
    with visit.hub.transaction() as db:
        running = boards.on_champions(db)
        return visit.page("confirm/rollback_all.html", **fleet_state(db), running=running)


def _start(visit: Visit, key: str) -> Response:
    if not visit.is_post:
        return visit.page("confirm/start.html", **_class_facts(visit, key))
    return redirect(f"/campaigns/{campaigns.start(visit.hub, visit.who, key)}")


def _stop(visit: Visit, key: str) -> Response:
    facts = _class_facts(visit, key)
    if not isinstance(live := facts["operation"], progress.CampaignView):
        raise Refusal(409, "no campaign is active there", "see the page of the class")
    if not visit.is_post:
        return visit.page("confirm/stop.html", **facts)
    _check_unchanged(visit, live.id)
    campaigns.stop_class(visit.hub, visit.who, key)
    return redirect(live.address)


def _start_rollout(visit: Visit, key: str, request: wire.RolloutRequest) -> Response:
    request.approved = bool(visit.text("approved"))
    if (soak := visit.number("soak", 0, _MOST_MINUTES)) is not None:
        request.soak_seconds = soak * 60
    if silence := visit.number("silence", 1, _MOST_MINUTES):
        request.silence_seconds = silence * 60
    return redirect(f"/rollouts/{rollouts.start(visit.hub, visit.who, key, request)}")


def _roll_out_champion(visit: Visit, key: str) -> Response:
    facts, request, refusal = _class_facts(visit, key), wire.RolloutRequest(), None
    with visit.hub.transaction() as db:
        found = progress.last_with_champion(visit.hub, db, facts["own"].id)
    if not (found and (best := found.champion)):
        raise Refusal(409, "that class has no champion", "start a campaign to find one")
    subject = f"{found.id}.{best.id}"
    if visit.is_post:
        try:
            _check_unchanged(visit, subject)
            return _start_rollout(visit, key, request)
        except Refusal as error:
            refusal = error
    offered = {"changes": best.changes, "costs": best.experiment.costs, "found_in": found}
    return visit.form(
        "confirm/rollout.html", refusal, **facts, **offered, request=request, subject=subject
    )


def _roll_out_own(visit: Visit, key: str) -> Response:
    """Take the operator's own changes, show them for review, and then roll them out."""
    facts, refusal = _class_facts(visit, key), None
    if not visit.is_post or visit.text("edit"):
        return visit.form("own_changes.html", None, **facts)
    try:
        changes = own_changes.parse(*map(visit.text, ("values", "parameters", "fragment")))
    except InputError as error:
        return visit.form("own_changes.html", error, **facts)
    request = wire.RolloutRequest(changes=changes)
    if visit.text("subject"):
        try:
            return _start_rollout(visit, key, request)
        except Refusal as error:
            refusal = error
    with visit.hub.transaction() as db:
        costs = rollouts.costs_of(db, facts["own"].id, changes)
    offered = {"changes": changes, "costs": costs, "found_in": None}
    return visit.form(
        "confirm/rollout.html", refusal, **facts, **offered, request=request, subject="own"
    )


def _roll_back_class(visit: Visit, key: str) -> Response:
    facts = _class_facts(visit, key)
    with visit.hub.transaction() as db:
        undone = progress.to_undo(visit.hub, db, facts["own"].id)
    subject = undone.id if undone else "all"
    if not visit.is_post:
        return visit.page("confirm/rollback.html", **facts, undone=undone, subject=subject)
    _check_unchanged(visit, subject)
    to_stock = not undone or visit.text("to") == "stock"
    rollouts.roll_back_class(visit.hub, visit.who, key, to_stock)
    return redirect(undone.address if undone else f"/classes/{facts['own'].id}")


def _forget(visit: Visit, key: str, number: int) -> Response:
    with visit.hub.transaction() as db:
        own = board_class(db, key)
        lesson = next((x for x in classes.lessons(db, own.id).lessons if x.id == number), None)
    if not lesson:
        raise Refusal(404, f"that class has no lesson {number}", "see its lessons")
    if not visit.is_post:
        return visit.page("confirm/forget.html", own=own, lesson=lesson)
    classes.forget(visit.hub, visit.who, key, number)
    return redirect(f"/classes/{own.id}/lessons")


def _ask_about_board(visit: Visit, template: str, number: int) -> Response:
    with visit.hub.transaction() as db:
        return visit.page(template, board=boards.one(visit.hub, db, number))


def _retry(visit: Visit, number: int) -> Response:
    if not visit.is_post:
        return _ask_about_board(visit, "confirm/retry.html", number)
    desired.retry(visit.hub, visit.who, number)
    return redirect(f"/boards/{number}")


def _revoke_board(visit: Visit, number: int) -> Response:
    if not visit.is_post:
        return _ask_about_board(visit, "confirm/revoke_board.html", number)
    assert visit.caller
    access.revoke_board(visit.hub, visit.caller, number)
    return redirect(f"/boards/{number}")


def _tokens(visit: Visit) -> Response:
    refusal: AutoosdError | None = None
    if visit.is_post:
        role = visit.text("role")
        try:
            request = wire.TokenRequest.load({"role": role, "name": visit.text("name") or role})
        except SchemaError as error:
            refusal = InputError(str(error), "correct it")
        else:
            token = access.issue(visit.hub, visit.who, request)[1]
            return visit.page("new_token.html", request=request, token=token)
    with visit.hub.transaction() as db:
        return visit.form("tokens.html", refusal, tokens=views.tokens(db))


def _revoke_token(visit: Visit, number: int) -> Response:
    assert visit.caller
    if visit.is_post:
        access.revoke_token(visit.hub, visit.caller, number)
        return redirect("/tokens")
    with visit.hub.transaction() as db:
        token = next((token for token in views.tokens(db) if token["id"] == number), None)
    if not token:
        raise Refusal(404, f"there is no token {number}", "see the list of tokens")
    return visit.page("confirm/revoke_token.html", token=token)


ROUTES: dict[str, Callable[..., Response]] = {
    "/pause": lambda visit: _set_paused(visit, True),
    "/resume": lambda visit: _set_paused(visit, False),
    "/caps": _caps,
    "/rollback": _roll_back_all,
    "/classes/{key}/start": _start,
    "/classes/{key}/stop": _stop,
    "/classes/{key}/rollout": _roll_out_champion,
    "/classes/{key}/own-rollout": _roll_out_own,
    "/classes/{key}/rollback": _roll_back_class,
    "/classes/{key}/lessons/{number:int}/forget": _forget,
    "/boards/{number:int}/retry": _retry,
    "/boards/{number:int}/revoke": _revoke_board,
    "/tokens": _tokens,
    "/tokens/{number:int}/revoke": _revoke_token,
}
