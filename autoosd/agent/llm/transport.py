"""One HTTP request, with limits on its whole time and on the size of its reply."""

import asyncio
import email.utils
import re
import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache

import httpx

MOST_BYTES = 1 << 20
_SECONDS = r"[0-9]{1,9}(?:\.[0-9]+)?"


@dataclass(frozen=True)
class Response:
    """What a server has answered."""

    status: int
    body: str  # empty if it was too large
    pause: float | None  # the seconds that the server asks a client to wait


@cache
def _trusted() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # slow, so it is shared


def post(url: str, headers: Mapping[str, str], content: str, seconds: float) -> Response:
    """Send JSON, and return the response within `seconds`, or raise `httpx.RequestError`."""
    outcome = Future[Response]()

    def request() -> None:
        # httpx limits only each read, so a server that drips its headers would never time out.
        try:
            outcome.set_result(asyncio.run(asyncio.wait_for(_post(url, headers, content), seconds)))
        except asyncio.TimeoutError:
            outcome.set_exception(httpx.ReadTimeout(f"no whole reply came in {seconds:g} s"))
        except Exception as error:
            outcome.set_exception(error)

    # In this thread, an event loop could swallow the exception by which SIGTERM stops the daemon.
    threading.Thread(target=request, daemon=True).start()
    return outcome.result()


async def _post(url: str, headers: Mapping[str, str], content: str) -> Response:
    headers, body = {**headers, "Content-Type": "application/json"}, bytearray()
    async with (
        httpx.AsyncClient(verify=_trusted(), timeout=httpx.Timeout(None, connect=15)) as client,
        client.stream("POST", url, headers=headers, content=content) as response,
    ):
        async for block in response.aiter_bytes():
            body += block
            if len(body) > MOST_BYTES:
                body.clear()
                break
    text = body.decode(errors="replace")
    return Response(response.status_code, text, _pause(response.headers, text))


def _pause(headers: httpx.Headers, body: str) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(_SECONDS, value := headers.get(name, "")):
            return float(value) * scale
    if delay := re.search(rf'"retryDelay": ?"({_SECONDS})s"', body):  # Gemini
        return float(delay[1])
    try:
        moment = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(0.0, float(moment.timestamp() - time.time()))
