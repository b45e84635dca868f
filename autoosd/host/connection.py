"""Requests to one of autoosd's own servers: a builder, or a hub."""

import random
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import httpx
import tenacity

from autoosd.errors import AutoosdError, InputError
from autoosd.schema import M, Model, SchemaError, parse_json

T = TypeVar("T")
LONGEST_PAUSE = 300  # seconds between a board's reports, or its tries at a server that is down


class Problem(Model):
    """The body of a server's error."""

    cause: str
    hint: str


class Unreachable(AutoosdError):
    """The server is down, cut off or overloaded. A later attempt may succeed."""


class Refused(AutoosdError):
    """The server has understood the request, and will not do it."""

    def __init__(self, status: int, cause: str, hint: str) -> None:
        super().__init__(cause, hint)
        self.status = status
        self.exit_status = 2 if status in (404, 413, 422) else 1


def pause_after(failures: int, first: float, longest: float = LONGEST_PAUSE) -> float:
    """Return the seconds to wait, with jitter, so that a fleet does not come back all at once."""
    return float(min(first * 2 ** min(failures, 20), longest) * random.uniform(0.5, 1))


@dataclass
class Connection:
    """An HTTP client for one builder or hub."""

    server: str  # "builder" or "hub", for messages
    table: str  # the table of the settings that has `url` and `ca_file`, for messages
    url: str
    prefix: str  # the start of every route's path
    token: str
    ca_file: Path | None
    timeout: float
    attempts: int  # for `retrying`
    sleep: Callable[[float], None] = time.sleep

    @cached_property
    def _http(self) -> httpx.Client:
        trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if httpx.URL(self.url).scheme == "https":  # the system's certificates are slow to load
                trusted = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            cause = f"{self.table}.ca_file cannot be used: {error}"
            raise InputError(cause, "name a PEM file") from None
        return httpx.Client(
            base_url=self.url.rstrip("/") + self.prefix,
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(self.timeout, connect=15),
            # The server or a NAT may drop an idle connection just as it is used again.
            limits=httpx.Limits(max_keepalive_connections=0),
            verify=trusted,
        )

    @contextmanager
    def stream(
        self, method: str, path: str, content: str | Iterable[bytes] | None = None, **headers: str
    ) -> Iterator[httpx.Response]:
        """Make a request, and yield its response if that is no error."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            with self._http.stream(method, path, content=content, headers=named) as response:
                self._check(response)
                yield response
        except httpx.RequestError as error:
            cause = f"cannot reach the {self.server} at {self.url}: {error or type(error).__name__}"
            raise Unreachable(cause, f"start it, or correct {self.table}.url") from None

    def _check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        status = response.status_code
        try:
            problem = Problem.load_json(response.read())
        except SchemaError:  # a proxy's, or a captive portal's
            cause = f"{self.url} answers HTTP {status}"
            raise Unreachable(cause, f"check {self.table}.url") from None
        cause = f"the {self.server} says: {problem.cause}"
        if status == 429 or status > 500:  # a 500 with a cause would only be repeated
            raise Unreachable(cause, problem.hint)
        raise Refused(status, cause, problem.hint)

    def send(self, method: str, path: str, body: Model | None = None) -> Any:
        """Make a request, and return its answer's JSON."""
        content = (body.dump_json() if body else "") if method != "GET" else None
        with self.stream(method, path, content) as response:
            try:
                return parse_json(response.read())
            except SchemaError:
                cause = f"{self.url} is no {self.server}"
                raise Unreachable(cause, f"check {self.table}.url") from None

    def ask(self, answer: type[M], method: str, path: str, body: Model | None = None) -> M:
        """Make a request, and return its answer as a record."""
        try:
            return answer.load(self.send(method, path, body))
        except SchemaError as error:
            cause = f"the {self.server}'s answer cannot be read: {error}"
            raise Unreachable(cause, "run the same version of autoosd on both") from None

    def retrying(
        self, request: Callable[[], T], forever: Callable[[BaseException], None] | None = None
    ) -> T:
        """Repeat a request while the server is unreachable, up to `attempts` times.

        If `forever` is given, there is no limit, and that function is called with each error.
        """

        # Tenacity 6 knows its callbacks by the name `retry_state`.
        def tell(retry_state: tenacity.RetryCallState) -> None:
            if forever and retry_state.outcome and (error := retry_state.outcome.exception()):
                forever(error)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            stop=tenacity.stop_never if forever else tenacity.stop_after_attempt(self.attempts),
            wait=lambda retry_state: pause_after(retry_state.attempt_number - 1, 2, longest=60),
            before_sleep=tell,
            sleep=self.sleep,
            reraise=True,
        )(request)
