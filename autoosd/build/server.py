"""The server of `autoosctl builder serve`. docs/builder.md lists its routes."""

import hmac
import json
import re
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException as RoutingError
from starlette.requests import ClientDisconnect

from autoosd.build import jobs
from autoosd.build.jobs import JobKind, Question
from autoosd.build.kconfig import config as configs
from autoosd.build.native import NativeBuilder
from autoosd.build.queue import BuildQueue, QueueFull
from autoosd.build.remote import DIGEST_HEADER
from autoosd.build.wire import Body, Build
from autoosd.errors import EXPECTED, InputError, explain
from autoosd.host import files
from autoosd.schema import SchemaError

_LEAST_TOKEN_LENGTH = 16


async def _bytes(request: Request) -> bytes:
    """Read a request's body. FastAPI would read it before the token has been checked."""
    length = request.headers.get("Content-Length", "")
    if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > configs.SIZE_LIMIT:
        raise InputError("the request is too large, or has no length", "send at most 4 MiB")
    try:
        return await request.body()
    except ClientDisconnect:
        raise InputError("the request is cut short", "send it again") from None


async def _body(request: Request) -> Body:
    try:
        return Body.load_json(await _bytes(request))
    except SchemaError as error:
        hint = "run the same version of autoosd on the board and the builder"
        raise InputError(f"bad request: {error}", hint) from None


_BYTES, _BODY = Depends(_bytes), Depends(_body)


def _question(kind: JobKind, body: Body) -> Question:
    return Question(
        kind=kind, target="", config=body.config, names=body.modules, all_modules=body.all_modules
    )


def _routes(builder: NativeBuilder) -> APIRouter:
    routes, queue = APIRouter(prefix="/v1"), BuildQueue(builder)

    @routes.get("/toolchain")
    def toolchain() -> Any:
        return builder.toolchain()

    @routes.post("/resolve")
    def resolve(body: Body = _BODY) -> Any:
        return {"config": jobs.answer(builder, _question("resolve", body))}

    @routes.post("/cut")
    def cut(body: Body = _BODY) -> Any:
        return {"config": jobs.answer(builder, _question("cut", body))}

    @routes.post("/tree")
    def tree(body: Body = _BODY) -> Response:
        menu = jobs.answer(builder, _question("tree", body))
        return Response(menu, media_type="application/json")

    @routes.post("/symbols")
    def symbols(body: Body = _BODY) -> Any:
        return {"symbols": json.loads(jobs.answer(builder, _question("symbols", body)))}

    @routes.post("/excerpts")
    def excerpts(body: Body = _BODY) -> Any:
        return {"excerpts": json.loads(jobs.answer(builder, _question("excerpts", body)))}

    @routes.post("/profiles")
    def add_profile(packed: bytes = _BYTES) -> Any:
        return {"digest": builder.add_profile(packed)}

    @routes.post("/builds")
    def submit(body: Body = _BODY) -> Build:
        question = _question("build", body)
        return queue.submit(question.checked_config(), question.modules)

    @routes.get("/builds/{key}")
    def build(key: str) -> Build:
        if found := re.fullmatch("[0-9a-f]{16}", key) and queue.get(key):
            return found
        raise HTTPException(404)

    @routes.get("/builds/{key}/bundle")
    def bundle(key: str) -> Response:
        if build(key).state != "built":
            raise HTTPException(404)
        path = builder.bundle_path(key)
        headers = {DIGEST_HEADER: files.sha256(path), "Content-Length": str(path.stat().st_size)}
        # Not FileResponse, which needs aiofiles in an older Starlette.
        return StreamingResponse(files.blocks(path), 200, headers, "application/x-tar")

    return routes


def _explain(request: Request, error: Any) -> Response:
    if isinstance(error, RoutingError) and error.status_code == 401:
        hint = "give the board the builder's token (builder.token_file)"
        status, cause = 401, "the token was refused"
    elif isinstance(error, RoutingError):
        status, cause, hint = 404, "not found", "check builder.url"
    else:
        status = (
            400 if isinstance(error, InputError) else 503 if isinstance(error, QueueFull) else 500
        )
        cause, hint = explain(error).cause, explain(error).hint
    return JSONResponse({"cause": cause, "hint": hint}, status)


def application(builder: NativeBuilder, token: str) -> FastAPI:
    """Return the builder's ASGI application, and start its queue."""
    if len(token) < _LEAST_TOKEN_LENGTH:
        raise InputError(
            f"the builder needs a token of at least {_LEAST_TOKEN_LENGTH} characters",
            "make one with `openssl rand -hex 32`, and name its file with --token-file",
        )

    async def check_token(request: Request) -> None:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, f"Bearer {token}".encode()):
            raise HTTPException(401)

    app = FastAPI(openapi_url=None)
    app.include_router(_routes(builder), dependencies=[Depends(check_token)])
    for kind in (*EXPECTED, RoutingError):
        app.add_exception_handler(kind, _explain)
    return app
