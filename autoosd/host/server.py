"""The listening socket of a builder or a hub, with TLS, served by Uvicorn."""

import re
import socket
import ssl
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoosd.errors import AutoosdError, InputError
from autoosd.host.network import is_loopback


@dataclass(frozen=True)
class Listener:
    """A bound socket. Clients can connect at once, and are answered when `server` runs."""

    socket: socket.socket
    url: str
    certificate: Path | None
    key: Path | None

    def server(self, application: Any, behind_proxy: bool = False) -> Any:
        """Return the Uvicorn server for an ASGI application. Give its `run` the socket."""
        import uvicorn  # boards do without it

        # FastAPI hides this warning about its own fields, unless a model is compiled at first use.
        warnings.filterwarnings("ignore", "The 'alias' attribute")
        config = uvicorn.Config(
            application,
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=behind_proxy,
            forwarded_allow_ips="*",
            ssl_certfile=self.certificate,
            ssl_keyfile=self.key,
        )
        return uvicorn.Server(config)


def listen(
    address: str, certificate: Path | None, key: Path | None, without_tls: InputError | None
) -> Listener:
    """Bind to HOST:PORT. Raises `without_tls` if that is off loopback, with no certificate."""
    parts = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", address)
    if not parts or int(parts[2]) > 65535:
        raise InputError(f"cannot listen on {address!r}", "write it as HOST:PORT")
    host, port = parts[1], int(parts[2])
    if certificate:
        _check_certificate(certificate, key)
    elif without_tls and not is_loopback(host):
        raise without_tls
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        cause = f"cannot listen on {address}: {error.strerror}"
        raise AutoosdError(cause, "choose another --listen") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    scheme = "https" if certificate else "http"
    url = f"{scheme}://{address.rpartition(':')[0]}:{bound.getsockname()[1]}"
    return Listener(bound, url, certificate, key)


def _check_certificate(certificate: Path, key: Path | None) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key)
    except OSError as error:
        raise InputError(
            f"the certificate cannot be used: {error}", "give --tls-cert and --tls-key as PEM files"
        ) from None
