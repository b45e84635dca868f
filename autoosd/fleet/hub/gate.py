"""What every request passes before its body is read: a credential, a rate and a size."""

import base64
import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from autoosd.build import bundle
from autoosd.fleet.hub import access
from autoosd.fleet.hub.console import application as console
from autoosd.fleet.hub.console import sessions
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.protocol import wire

_PER_SECOND, _BURST = 10, 200
_MOST_BUCKETS = 200_000
_UPLOAD = re.compile(rf"{wire.API}/jobs/\w+/bundle")
_FOR_PROGRAMS = ("/api/", "/metrics")  # every other path is the console's
_LARGEST_ANSWER = 64 << 20  # a builder's, such as a Kconfig tree


def refuse(refusal: Refusal) -> JSONResponse:
    """Return the HTTP response for a refusal."""
    # Basic, for the clients that send a password only once they are asked for it.
    extra = {401: {"WWW-Authenticate": 'Basic realm="autoos-hub"'}, 429: {"Retry-After": "10"}}
    body = {"cause": refusal.cause, "hint": refusal.hint}
    return JSONResponse(body, refusal.status, extra.get(refusal.status))


class _Buckets:
    """A token bucket for each credential or address, which limits its rate of requests."""

    def __init__(self) -> None:
        self._levels: OrderedDict[object, tuple[float, float]] = OrderedDict()

    def take(self, key: object, cost: int = 1) -> bool:
        now = time.monotonic()
        level, then = self._levels.pop(key, (math.inf, now))
        level = min(level + (now - then) * _PER_SECOND, _BURST)
        allowed = level >= 1
        self._levels[key] = (level - cost if allowed else level), now
        if len(self._levels) > _MOST_BUCKETS:
            self._levels.popitem(last=False)
        return allowed


def _token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(token).decode().partition(":")[2].strip()
    return token.strip() if scheme.lower() == "bearer" else ""


def _check_size(headers: Headers, limit: int) -> None:
    if "transfer-encoding" in headers:
        raise Refusal(411, "the request has no length", "send Content-Length")
    if int(headers.get("content-length", 0)) > limit:
        raise Refusal(413, f"the request is larger than {limit >> 20} MiB", "send less")


class Gate:
    """ASGI middleware that refuses a request, or hands it to the API or to the console.

    It puts the request's `caller` in the scope. Only the console takes a session's cookie, so no
    other site can make a browser use the API.
    """

    def __init__(self, api: ASGIApp, hub: Hub) -> None:
        self._api, self._console, self._hub = api, console.application(hub), hub
        self._buckets = _Buckets()
        self._known: set[str] = set()  # so that strangers behind a board's NAT cannot shut it out

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._api
        if scope["type"] == "http":
            is_program = scope["path"].startswith(_FOR_PROGRAMS)
            app = await (self._admit_program if is_program else self._admit_person)(Request(scope))
        await app(scope, receive, send)

    async def _admit_program(self, request: Request) -> ASGIApp:
        headers = request.headers
        try:
            caller = await self._identify(request, _token(headers), access.identify)
            # A browser sends its password with any page's form.
            if request.method != "GET" and headers["authorization"].lower().startswith("basic"):
                raise Refusal(403, "a password only reads", "send `Authorization: Bearer TOKEN`")
            limit = wire.LARGEST_BODY
            if caller.role == "builder":
                is_upload = _UPLOAD.fullmatch(request.scope["path"])
                limit = bundle.SIZE_LIMIT if is_upload else _LARGEST_ANSWER
            _check_size(headers, limit)
        except Refusal as refusal:
            return refuse(refusal)
        return self._api

    async def _admit_person(self, request: Request) -> ASGIApp:
        try:
            _check_size(request.headers, console.LARGEST_FORM)
            if secret := request.cookies.get(sessions.COOKIE):
                await self._identify(request, secret, sessions.identify)
            else:
                await self._identify(request, _token(request.headers), access.identify)
        except Refusal as refusal:
            # Without a caller, the console offers only to sign in.
            if refusal.status != 401:
                return console.refuse(self._hub, request, refusal)
        return self._console

    async def _identify(
        self, request: Request, secret: str, identify: Callable[[Hub, str], access.Caller]
    ) -> access.Caller:
        """Put a secret's holder in the scope, within the rate of the secret or of its address."""
        address, known = request.client.host if request.client else "", secret in self._known
        if not self._buckets.take(secret if known else address, cost=int(known)):
            raise Refusal(
                429, "there are too many requests", f"send at most {_PER_SECOND} a second"
            )
        try:
            caller = await run_in_threadpool(identify, self._hub, secret)
        except Refusal:
            self._known.discard(secret)
            self._buckets.take(address)
            raise
        except SQLAlchemyError as error:
            raise self._hub.refusal_for(error) from None
        self._known.add(secret)
        request.scope["caller"] = caller
        return caller
