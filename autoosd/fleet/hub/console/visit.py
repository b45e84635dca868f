"""One request to the console: who makes it, what it says, and how it is answered."""

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from autoosd.errors import AutoosdError
from autoosd.fleet.hub.access import Caller
from autoosd.fleet.hub.console import sessions
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.report import templating

LARGEST_NUMBER = (1 << 31) - 1  # that the database can hold
_HERE = Path(__file__).parent
_POLICY = (
    "default-src 'none'; style-src {styles}; script-src 'self'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"))


@cache
def static_files() -> dict[str, bytes]:
    """Return the files below /static, by name."""
    paths = [templating.TEMPLATES / "style.css", *(_HERE / "static").iterdir()]
    return {path.name: path.read_bytes() for path in paths}


@cache
def _static_address(name: str) -> str:
    """Return an address that changes with the file, so that browsers may keep it for good."""
    return f"/static/{name}?{hashlib.sha256(static_files()[name]).hexdigest()[:12]}"


def _duration(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= 2 * each[0]), (1, "second"))
    return templating.counted(int(max(seconds, 0) // size), unit)


@cache
def _templates() -> jinja2.Environment:
    made = templating.environment(_HERE / "templates")
    made.filters |= {"duration": _duration, "thousands": "{:,}".format}
    made.globals["static"] = _static_address
    return made


def html(text: str, status: int = 200, styles: str = "'self'") -> Response:
    """Return a page that no cache keeps, no frame shows, and that can load nothing from outside."""
    headers = {
        "Content-Security-Policy": _POLICY.format(styles=styles),
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(text, status, headers)


def redirect(address: str) -> Response:
    """Send the browser on to a page of the console."""
    return RedirectResponse(address, 303)


@dataclass(frozen=True)
class Visit:
    """A request that has passed the gate. `fields` are those of its form, or of its query."""

    hub: Hub
    request: Request
    fields: Mapping[str, str]

    @property
    def caller(self) -> Caller | None:
        """Who is signed in, or has sent a token in a header."""
        return self.request.scope.get("caller")

    @property
    def session(self) -> str:
        """The secret of the caller's session. It is empty without one."""
        return self.request.cookies.get(sessions.COOKIE, "") if self.caller else ""

    @property
    def form_token(self) -> str:
        """The value that each of this session's forms carries."""
        return sessions.form_token(self.session)

    @property
    def may_steer(self) -> bool:
        """Whether an operator is signed in. A browser adds a password to forged requests too."""
        return bool(self.session and self.caller and self.caller.role == "operator")

    @property
    def who(self) -> str:
        """The caller, as the audit log names it."""
        return str(self.caller)

    @property
    def is_post(self) -> bool:
        """Whether a form has been sent."""
        return self.request.method == "POST"

    @property
    def page_number(self) -> int:
        """The page of a long list that is asked for, from 1."""
        return self.number("page", least=1) or 1

    def text(self, name: str) -> str:
        """Return a field without the white space around it. A missing one is empty."""
        return self.fields.get(name, "").replace("\0", "").strip()

    def number(self, name: str, least: int = 0, most: int = LARGEST_NUMBER) -> int | None:
        """Return a field as a whole number, or None if it is empty. Refuses anything else."""
        if not (text := self.text(name)):
            return None
        if not (
            text.isascii() and text.isdigit() and len(text) < 11 and least <= int(text) <= most
        ):
            cause = f"{text[:40]!r} is no value for {name}"
            raise Refusal(422, cause, f"give a whole number from {least} to {most:,}")
        return int(text)

    def address(self, **changed: object) -> str:
        """Return this page's address, with these fields of its query changed."""
        fields = {name: value for name, value in {**self.fields, **changed}.items() if value}
        return f"{self.request.url.path}?{urlencode(fields)}".removesuffix("?")

    def check_origin(self) -> None:
        """Refuse a form that the browser says comes from another site."""
        headers = self.request.headers
        # Browsers send Sec-Fetch-Site only over TLS and to loopback. It survives any proxy.
        if site := headers.get("sec-fetch-site"):
            is_own = site in ("same-origin", "none")
        else:
            origin = headers.get("origin")
            is_own = origin is None or origin.partition("://")[2] == headers.get("host")
        if not is_own:
            raise Refusal(403, "the form comes from another site", "use the console's own pages")

    def check_form_token(self) -> None:
        """Refuse a form that was not made for this session."""
        if not hmac.compare_digest(self.text("form_token").encode(), self.form_token.encode()):
            raise Refusal(
                403, "the form is not from this session", "reload its page, and try again"
            )

    def page(self, template: str, http_status: int = 200, **values: Any) -> Response:
        """Return a page of the console."""
        text = _templates().get_template(template).render(visit=self, now=self.hub.now(), **values)
        return html(text, http_status)

    def form(self, template: str, refusal: AutoosdError | None, **values: Any) -> Response:
        """Return a page with a form, and with the reason if what it last sent was refused."""
        status = refusal.status if isinstance(refusal, Refusal) else 422 if refusal else 200
        return self.page(template, status, refusal=refusal, **values)
