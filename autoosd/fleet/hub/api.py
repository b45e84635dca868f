"""The routes. Those of boards and builders are here, and the operator's in operating.py."""

import hashlib
import re
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, Header, Path, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response, StreamingResponse
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from autoosd import __version__
from autoosd.build.builder import Toolchain
from autoosd.build.jobs import Job, Question
from autoosd.errors import InputError, explain
from autoosd.fleet.hub import access, classes, jobs, keys, operating, reports
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.gate import Gate, refuse
from autoosd.fleet.hub.operating import NUMBERS, caller_of
from autoosd.fleet.protocol import signing, wire
from autoosd.host import files

_HASH = Path(min_length=64, max_length=64)


def _board(request: Request, device: int) -> int:
    if caller_of(request, "board").device != device:
        raise Refusal(403, "a board speaks only for itself", "use its own ID")
    return device


def _for_boards(hub: Hub, interval: float) -> APIRouter:
    routes = APIRouter(prefix=wire.API, tags=["boards"])

    def taker_of_builds(request: Request, *roles: str) -> int | None:
        if device := caller_of(request, *roles).device:
            with hub.transaction() as db:
                keys.check_can_take_builds(db, device)
        return device

    @routes.post("/devices")
    def enrol(request: Request, joining: wire.Joining) -> wire.Welcome:
        """Exchange a join token for a place in the fleet."""
        fingerprint = request.headers.get("authorization", "").strip().rpartition(".")[2]
        return access.enrol(hub, caller_of(request, "join"), joining, fingerprint)

    @routes.put("/devices/{device}/profile")
    def describe(request: Request, device: int, profile: wire.Profile) -> wire.Classed:
        return wire.Classed(board_class=classes.place(hub, _board(request, device), profile))

    @routes.post("/devices/{device}/heartbeat", response_model=wire.Orders)
    def heartbeat(request: Request, device: int, beat: wire.Heartbeat) -> Response:
        """Report a board's state. This renews its lease, or gives it one."""
        orders = reports.heartbeat(hub, _board(request, device), beat, interval).dump()
        if not beat.key:
            del orders["keys"]
        return JSONResponse(orders)

    @routes.put("/devices/{device}/leases/{lease}")
    def finish(
        request: Request, device: int, result: wire.Result, lease: int = Path(ge=1, lt=NUMBERS)
    ) -> dict[str, bool]:
        """Report a lease's result. It counts once, however often it is sent."""
        return {"counted": reports.finish(hub, _board(request, device), lease, result)}

    @routes.get("/toolchains/{target}")
    def toolchain(request: Request, target: str) -> Toolchain:
        taker_of_builds(request, "board", "operator")
        with hub.transaction() as db:
            if found := jobs.toolchain(db, target.replace("\0", "")):
                return found
        raise Refusal(404, f"no builder has Linux {target}", "run `autoosctl fleet build` on one")

    @routes.post("/jobs")
    def ask(request: Request, question: Question) -> Job:
        return jobs.submit(hub, question, taker_of_builds(request, "board"))

    @routes.get("/jobs/{key}")
    def job(request: Request, key: str = _HASH) -> Job:
        caller_of(request, "board", "operator")
        return jobs.get(hub, key)

    @routes.get("/kernels/{sha256}")
    def kernel(request: Request, sha256: str, range: str = Header("")) -> Response:
        """Download a kernel's tar file. `Range: bytes=N-` resumes at that byte."""
        caller_of(request, "board", "operator")
        path = hub.kernels / sha256
        if not (re.fullmatch("[0-9a-f]{64}", sha256) and path.exists()):
            raise Refusal(404, "there is no such kernel", "check the hub's state directory")
        size, wanted = path.stat().st_size, re.fullmatch("bytes=([0-9]{1,18})-", range)
        start = int(wanted[1]) if wanted and int(wanted[1]) < size else 0
        headers = {"Content-Length": str(size - start)}
        headers |= {"Content-Range": f"bytes {start}-{size - 1}/{size}"} if start else {}
        blocks = files.blocks(path, start)
        return StreamingResponse(blocks, 206 if start else 200, headers, "application/x-tar")

    return routes


def _for_builders(hub: Hub) -> APIRouter:
    routes = APIRouter(prefix=wire.API, tags=["builders"])

    @routes.post("/claims")
    def claim(request: Request, body: wire.Claim) -> wire.Work:
        caller = caller_of(request, "builder")
        if body.version < wire.BUILDER_VERSION:
            raise Refusal(409, "this builder's autoosd is too old for the hub's jobs", "upgrade it")
        return jobs.claim(hub, caller, body)

    @routes.put("/jobs/{key}")
    def report(request: Request, news: wire.Report, key: str = _HASH) -> None:
        jobs.report(hub, caller_of(request, "builder"), key, news)

    @routes.put("/jobs/{key}/bundle")
    async def upload(request: Request, key: str = _HASH) -> None:
        """Upload a built kernel's tar file, which the hub then signs."""
        caller, digest = caller_of(request, "builder"), hashlib.sha256()
        await run_in_threadpool(jobs.get, hub, key)
        arrived = hub.kernels / f".{key}-{caller.id}"
        with files.replacing(arrived) as scratch, scratch.open("wb") as file:
            async for block in request.stream():
                digest.update(block)
                await run_in_threadpool(file.write, block)
        sha256 = digest.hexdigest()
        arrived.replace(hub.kernels / sha256)
        files.sync(hub.kernels)
        signature = await run_in_threadpool(signing.sign, hub.private_key, key, sha256)
        done = wire.Report(state="done", answer=sha256)
        await run_in_threadpool(jobs.report, hub, caller, key, done, signature)

    return routes


def _explain(hub: Hub, request: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]  # never its value, which may be a credential
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        error = Refusal(422, cause, f"see {wire.API}/openapi.json")
    elif isinstance(error, HTTPException):
        error = Refusal(error.status_code, str(error.detail), f"see {wire.API}/openapi.json")
    elif isinstance(error, SQLAlchemyError):
        error = hub.refusal_for(error)
    elif isinstance(error, UnicodeError | ClientDisconnect):
        error = Refusal(422, "the request is broken off, or is not text", "send it again")
    elif not isinstance(error, Refusal):
        problem = explain(error)
        error = Refusal(422 if isinstance(error, InputError) else 503, problem.cause, problem.hint)
    return refuse(error)


def application(hub: Hub, interval: float) -> Gate:
    """Return the hub's ASGI application. Boards are told to report every `interval` seconds."""
    app = FastAPI(
        title="autoos-hub",
        version=__version__,
        description="Every route needs `Authorization: Bearer TOKEN`. An error is {cause, hint}.",
        openapi_url=f"{wire.API}/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    for routes in (_for_boards(hub, interval), _for_builders(hub), operating.routes(hub)):
        app.include_router(routes)
    kinds = (Refusal, InputError, OSError, UnicodeError, ClientDisconnect, SQLAlchemyError)
    for kind in (*kinds, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, partial(_explain, hub))
    return Gate(app, hub)
