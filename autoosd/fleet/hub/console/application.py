"""The console's routes, with who may use each, and signing in and out."""

import re
from collections.abc import Callable
from mimetypes import guess_type
from typing import Any
from urllib.parse import parse_qsl

from sqlalchemy.exc import SQLAlchemyError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from autoosd.fleet.hub.console import pages, sessions, steering
from autoosd.fleet.hub.console.visit import LARGEST_NUMBER, Visit, redirect, static_files
from autoosd.fleet.hub.database import Hub, Refusal

LARGEST_FORM = 1 << 20
_MOST_FIELDS = 200
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")  # a browser reads //x and /\x as another host
_NOT_FOUND = ("there is no such page", "check its address")


def refuse(hub: Hub, request: Request, refusal: Refusal) -> Response:
    """Return the page for a refusal. Whoever is not signed in gets the form for that."""
    visit = Visit(hub, request, {})
    if refusal.status != 401:
        return visit.page("refusal.html", refusal.status, refusal=refusal)
    wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
    return _sign_in_form(visit, "/" if visit.is_post else wanted)


def _sign_in_form(visit: Visit, then: str, refusal: Refusal | None = None) -> Response:
    answer = visit.page("sign_in.html", 401, then=then, refusal=refusal)
    answer.headers["WWW-Authenticate"] = "Bearer"  # with Basic, the browser would ask by itself
    return answer


def _sign_in(visit: Visit) -> Response:
    if not visit.is_post:
        return redirect("/")
    then = visit.text("then") if _OWN_ADDRESS.fullmatch(visit.text("then")) else "/"
    try:
        secret = sessions.begin(visit.hub, visit.text("token"))
    except Refusal as refusal:
        return _sign_in_form(visit, then, refusal)
    answer = redirect(then)
    answer.set_cookie(
        sessions.COOKIE,
        secret,
        max_age=sessions.LIFETIME_SECONDS,
        secure=visit.request.url.scheme == "https",
        httponly=True,
        samesite="lax",
    )
    return answer


def _sign_out(visit: Visit) -> Response:
    if visit.session:
        visit.check_form_token()
        sessions.end(visit.hub, visit.session)
    answer = redirect("/")
    answer.delete_cookie(sessions.COOKIE)
    return answer


def _static(visit: Visit, name: str) -> Response:
    if name not in static_files():
        raise Refusal(404, *_NOT_FOUND)
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(static_files()[name], headers=headers, media_type=guess_type(name)[0])


def _admit_anyone(visit: Visit) -> None:
    pass


def _admit_reader(visit: Visit) -> None:
    if not visit.caller:
        raise Refusal(401, "this needs a credential", "sign in")
    if visit.caller.role not in sessions.READERS:
        cause = f"a {visit.caller.role} token cannot read the console"
        raise Refusal(403, cause, "use an operator's or a viewer's")


def _admit_operator(visit: Visit) -> None:
    _admit_reader(visit)
    if not visit.may_steer:
        raise Refusal(403, "only an operator may do this", "sign in with an operator's token")
    if visit.is_post:
        visit.check_form_token()


async def _fields(request: Request) -> dict[str, str]:
    if request.method != "POST":
        return dict(request.query_params)
    try:
        text = (await request.body()).decode()
        return dict(parse_qsl(text, keep_blank_values=True, max_num_fields=_MOST_FIELDS))
    except (ValueError, ClientDisconnect):
        raise Refusal(422, "the form cannot be read", "reload its page, and try again") from None


def application(hub: Hub) -> Starlette:
    """Return the console's ASGI application. It takes its caller from the gate."""

    def route(
        path: str, handler: Callable[..., Response], admit: Callable[[Visit], None], *methods: str
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            visit, named = Visit(hub, request, await _fields(request)), request.path_params
            if visit.is_post:
                visit.check_origin()
            admit(visit)
            if "\0" in request.scope["path"] or any(
                isinstance(value, int) and value > LARGEST_NUMBER for value in named.values()
            ):
                raise Refusal(404, *_NOT_FOUND)
            return await run_in_threadpool(handler, visit, **named)

        return Route(path, endpoint, methods=list(methods))

    def explain(request: Request, error: Any) -> Response:
        if isinstance(error, HTTPException):
            is_known = request.scope.get("caller")
            error = Refusal(error.status_code if is_known else 401, *_NOT_FOUND)
        elif isinstance(error, SQLAlchemyError):
            error = hub.refusal_for(error)
        return refuse(hub, request, error)

    routes = [
        route("/static/{name}", _static, _admit_anyone, "GET"),
        route("/sign-in", _sign_in, _admit_anyone, "GET", "POST"),
        route("/sign-out", _sign_out, _admit_anyone, "POST"),
        *(route(path, page, _admit_reader, "GET") for path, page in pages.ROUTES.items()),
        *(
            route(path, control, _admit_operator, "GET", "POST")
            for path, control in steering.ROUTES.items()
        ),
    ]
    handlers = dict.fromkeys((Refusal, HTTPException, SQLAlchemyError), explain)
    return Starlette(routes=routes, exception_handlers=handlers)
