"""The operator's routes in the API, and the metrics."""

from typing import Any

from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import PlainTextResponse

from autoosd.fleet.hub import access, campaigns, classes, controls, desired, rollouts, views
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.protocol import wire

NUMBERS = 1 << 31  # that the database can hold
_READERS = ("operator", "viewer")


def caller_of(request: Request, *roles: str) -> access.Caller:
    """Return who made a request. Refuses a caller that has none of these roles."""
    caller: access.Caller = request.scope["caller"]
    if caller.role not in roles:
        raise Refusal(403, f"a {caller.role}'s credential may not do this", f"use a {roles[0]}'s")
    return caller


def _reading(hub: Hub) -> APIRouter:
    routes = APIRouter(tags=["operators"])

    @routes.get(f"{wire.API}/fleet")
    def status(request: Request) -> dict[str, Any]:
        caller_of(request, *_READERS)
        with hub.transaction() as db:
            return views.overview(hub, db)

    @routes.get(f"{wire.API}/devices")
    def boards(
        request: Request,
        after: int = Query(0, ge=0, lt=NUMBERS),
        limit: int = Query(1000, ge=1, le=10_000),
        attention: bool = False,
    ) -> dict[str, Any]:
        caller_of(request, *_READERS)
        with hub.transaction() as db:
            return {"devices": views.boards(hub, db, after, limit, attention)}

    @routes.get(f"{wire.API}/audit")
    def audit(
        request: Request,
        before: int = Query(0, ge=0, lt=NUMBERS),
        limit: int = Query(1000, ge=1, le=10_000),
    ) -> dict[str, Any]:
        caller_of(request, *_READERS)
        with hub.transaction() as db:
            return {"audit": views.log(db, limit, before)}

    @routes.get(f"{wire.API}/classes/{{name}}/lessons")
    def lessons(request: Request, name: str) -> dict[str, Any]:
        caller_of(request, *_READERS)
        with hub.transaction() as db:
            return classes.lessons(db, classes.named(db, name)).dump()

    @routes.get("/metrics", response_class=PlainTextResponse)
    def metrics(request: Request) -> str:
        return views.metrics(status(request))

    return routes


def routes(hub: Hub) -> APIRouter:
    """Return the routes for operators, and the read-only ones that viewers may use too."""
    steering = APIRouter(prefix=wire.API, tags=["operators"])

    def operator(request: Request) -> str:
        return str(caller_of(request, "operator"))

    def overview() -> dict[str, Any]:
        with hub.transaction() as db:
            return views.overview(hub, db)

    @steering.get("/tokens")
    def tokens(request: Request) -> dict[str, Any]:
        operator(request)
        with hub.transaction() as db:
            return {"tokens": views.tokens(db)}

    @steering.post("/tokens")
    def issue(request: Request, body: wire.TokenRequest) -> dict[str, Any]:
        """Make a token. It is shown only this once."""
        number, token = access.issue(hub, operator(request), body)
        return {"id": number, "token": token}

    @steering.delete("/tokens/{number}")
    def revoke_token(request: Request, number: int = Path(ge=1, lt=NUMBERS)) -> None:
        access.revoke_token(hub, caller_of(request, "operator"), number)

    @steering.delete("/devices/{number}")
    def revoke_board(request: Request, number: int = Path(ge=1, lt=NUMBERS)) -> None:
        access.revoke_board(hub, caller_of(request, "operator"), number)

    @steering.post("/classes/{name}/campaigns")
    def start(request: Request, name: str) -> dict[str, int]:
        return {"campaign": campaigns.start(hub, operator(request), name)}

    @steering.delete("/classes/{name}/campaigns")
    def stop(request: Request, name: str) -> None:
        campaigns.stop_class(hub, operator(request), name)

    @steering.post("/classes/{name}/rollouts")
    def roll_out(request: Request, name: str, body: wire.RolloutRequest) -> dict[str, int]:
        return {"rollout": rollouts.start(hub, operator(request), name, body)}

    @steering.post("/classes/{name}/rollback")
    def undo(request: Request, name: str, stock: bool = False) -> dict[str, Any]:
        """Return a class to its champion before, or with `stock` to its stock kernel."""
        withdrawn = rollouts.roll_back_class(hub, operator(request), name, stock)
        with hub.transaction() as db:
            return {"rollouts": withdrawn, "desired": classes.desired(db, classes.named(db, name))}

    @steering.delete("/classes/{name}/lessons/{number}")
    def forget(request: Request, name: str, number: int) -> None:
        classes.forget(hub, operator(request), name, number)

    @steering.post("/devices/{number}/retry")
    def retry(request: Request, number: int = Path(ge=1, lt=NUMBERS)) -> None:
        """Offer a board that is held back its class's champion again."""
        desired.retry(hub, operator(request), number)

    @steering.post("/fleet/pause")
    def pause(request: Request) -> dict[str, Any]:
        """Give no more leases, except for rollbacks. Those that are held run to their end."""
        controls.set_paused(hub, operator(request), True)
        return overview()

    @steering.post("/fleet/resume")
    def resume(request: Request) -> dict[str, Any]:
        controls.set_paused(hub, operator(request), False)
        return overview()

    @steering.put("/fleet/caps")
    def cap(request: Request, caps: wire.Caps) -> dict[str, Any]:
        """Replace all caps."""
        controls.set_caps(hub, operator(request), caps)
        return overview()

    @steering.patch("/fleet/caps")
    def change_caps(request: Request, change: wire.CapsChange) -> dict[str, Any]:
        """Change the caps that are named, and keep the others."""
        controls.change_caps(hub, operator(request), change)
        return overview()

    @steering.post("/fleet/rollback")
    def roll_back(request: Request) -> dict[str, list[int]]:
        """Stop every campaign, and return every board to its stock kernel."""
        return {"rollouts": rollouts.roll_back_all(hub, operator(request))}

    both = _reading(hub)
    both.include_router(steering)
    return both
