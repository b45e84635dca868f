"""The program autoos-hub. Its libraries are imported only once it is to serve."""

import argparse
import json
import logging
import os
import sys
import threading
from functools import partial
from pathlib import Path

from autoosd import __version__
from autoosd.errors import EXPECTED, AutoosdError, InputError, explain
from autoosd.host import files
from autoosd.host.server import listen
from autoosd.settings_files import load_settings

_SETTINGS_DIR, _STATE_DIR = Path("/etc/autoos-hub"), Path("/var/lib/autoos-hub")
_DATABASE_VARIABLE = "AUTOOS_HUB_DATABASE"


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of autoos-hub's command line."""
    parser = argparse.ArgumentParser(
        prog="autoos-hub", description="The server of an autoosd fleet."
    )
    parser.add_argument("--version", action="version", version=f"autoos-hub {__version__}")
    serve = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "serve", help="serve the fleet", description="serve the fleet"
    )
    serve.set_defaults(handler="serve")
    serve.add_argument(
        "--listen", default="127.0.0.1:8620", metavar="HOST:PORT", help="default: 127.0.0.1:8620"
    )
    serve.add_argument(
        "--state-dir", type=Path, default=_STATE_DIR, metavar="DIR", help=f"default: {_STATE_DIR}"
    )
    serve.add_argument(
        "--settings", type=Path, metavar="FILE", help=f"default: those in {_SETTINGS_DIR}"
    )
    serve.add_argument(
        "--database", metavar="URL", help=f"PostgreSQL's; or set {_DATABASE_VARIABLE}"
    )
    serve.add_argument("--tls-cert", type=Path, metavar="FILE", help="needed off loopback")
    serve.add_argument("--tls-key", type=Path, metavar="FILE", help="the certificate's key")
    serve.add_argument("--behind-proxy", action="store_true", help="a proxy provides TLS")
    serve.add_argument(
        "--interval",
        type=float,
        default=30,
        metavar="SECONDS",
        help="between a board's reports; default: 30",
    )
    serve.add_argument("--json", action="store_true", help="say where it listens as JSON")
    return parser


def _serve(arguments: argparse.Namespace) -> None:
    from autoosd.host.connection import LONGEST_PAUSE

    needs_tls = InputError(
        "off loopback, the hub needs TLS", "give --tls-cert and --tls-key, or --behind-proxy"
    )
    without_tls = None if arguments.behind_proxy else needs_tls
    listener = listen(arguments.listen, arguments.tls_cert, arguments.tls_key, without_tls)
    if not 0 < arguments.interval <= LONGEST_PAUSE:
        raise InputError(f"--interval is from 0 to {LONGEST_PAUSE} seconds", "leave it out")
    settings = load_settings(arguments.settings, _SETTINGS_DIR)
    try:
        from autoosd.fleet.hub import access, api, coordinator, tidying
        from autoosd.fleet.hub.database import Hub

        url = arguments.database or files.read_secret(None, "hub-database", _DATABASE_VARIABLE)
        os.umask(0o077)
        hub = Hub(arguments.state_dir, url or "", settings=settings)
        server = listener.server(api.application(hub, arguments.interval), arguments.behind_proxy)
    except ModuleNotFoundError as error:
        raise AutoosdError(
            f"the hub needs {error.name}", "install autoosd[hub], or the package autoos-hub"
        ) from None
    stop = threading.Event()
    access.ensure_operator(hub)
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    steering = coordinator.Coordinator(hub, arguments.interval)
    for work, seconds in (
        (steering.steer, min(arguments.interval, 2)),
        (steering.search, min(arguments.interval, 2)),
        (partial(tidying.tidy, hub), tidying.PERIOD_SECONDS),
    ):
        repeat = partial(steering.keep_doing, work, seconds, stop)
        threading.Thread(target=repeat, daemon=True).start()
    token_file = str(hub.state_dir / "operator-token")
    hello = f"The hub is at {listener.url}. An operator's token is in {token_file}."
    as_json = json.dumps({"url": listener.url, "token_file": token_file})
    print(as_json if arguments.json else hello, flush=True)
    try:
        server.run([listener.socket])
    finally:
        stop.set()


def main(argv: list[str] | None = None) -> int:
    """Serve until interrupted, and return the exit status."""
    try:
        _serve(make_parser().parse_args(argv))
    except KeyboardInterrupt:
        pass
    except EXPECTED as error:
        print(f"autoos-hub: {explain(error)}", file=sys.stderr)
        return explain(error).exit_status
    return 0
