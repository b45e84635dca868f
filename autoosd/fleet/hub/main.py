"""The program autoos-hub. Its libraries are imported only once a command needs them."""

import argparse
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autoosd import __version__
from autoosd.errors import EXPECTED, AutoosdError, InputError, explain
from autoosd.host import files
from autoosd.host.server import listen
from autoosd.settings import Settings
from autoosd.settings_files import load_settings

if TYPE_CHECKING:
    from autoosd.fleet.hub.database import Hub

_SETTINGS_DIR, _STATE_DIR = Path("/etc/autoos-hub"), Path("/var/lib/autoos-hub")
_DATABASE_VARIABLE = "AUTOOS_HUB_DATABASE"
_Handler = Callable[[argparse.Namespace], None]


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of autoos-hub's command line."""
    parser = argparse.ArgumentParser(
        prog="autoos-hub", description="The server of an autoosd fleet."
    )
    parser.add_argument("--version", action="version", version=f"autoos-hub {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: _Handler, summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary)
        own.set_defaults(handler=handler)
        own.add_argument(
            "--state-dir",
            type=Path,
            default=_STATE_DIR,
            metavar="DIR",
            help=f"default: {_STATE_DIR}",
        )
        own.add_argument(
            "--database", metavar="URL", help=f"PostgreSQL's; or set {_DATABASE_VARIABLE}"
        )
        own.add_argument("--json", action="store_true", help="answer in JSON")
        return own

    serve = command("serve", _serve, "serve the fleet")
    backup = command("backup", _backup, "write the database, the key and the kernels to one file")
    restore = command("restore", _restore, "fill a hub that has no boards from a backup")
    rotate = command("rotate-key", _rotate_key, "replace the key that signs kernels")
    for own in (backup, restore):
        own.add_argument("file", type=Path, metavar="FILE", help="the backup, a tar file")
    backup.add_argument(
        "--no-kernels", action="store_true", help="leave them out; builders make them again"
    )
    rotate.add_argument(
        "--lost", action="store_true", help="do without the old key; boards need a new join token"
    )
    serve.add_argument(
        "--listen", default="127.0.0.1:8620", metavar="HOST:PORT", help="default: 127.0.0.1:8620"
    )
    serve.add_argument(
        "--settings", type=Path, metavar="FILE", help=f"default: those in {_SETTINGS_DIR}"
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
    return parser


def _say(arguments: argparse.Namespace, data: dict[str, Any], text: str) -> None:
    print(json.dumps(data) if arguments.json else text, flush=True)


@contextmanager
def _opened(
    arguments: argparse.Namespace, may_be_new: bool, settings: Settings | None = None
) -> Iterator["Hub"]:
    from sqlalchemy.exc import SQLAlchemyError

    from autoosd.fleet.hub.database import SQLITE_FILE, Hub

    folder = arguments.state_dir
    url = arguments.database or files.read_secret(None, "hub-database", _DATABASE_VARIABLE)
    if not (may_be_new or url or (folder / SQLITE_FILE).exists()):
        raise InputError(
            f"there is no hub in {folder}",
            "give the --state-dir and --database that it serves with",
        )
    os.umask(0o077)
    with closing(Hub(folder, url or "", settings=settings)) as hub:
        try:
            yield hub
        except SQLAlchemyError as error:
            cause = f"{hub.refusal_for(error).cause}: {getattr(error, 'orig', error)}"
            raise AutoosdError(cause, "check its disk and its server, then try again") from None
        finally:
            _hand_over(folder)


def _hand_over(folder: Path) -> None:
    """Give the files that root has made to the service's user, who owns their folder."""
    owner = folder.stat()
    if os.geteuid() == 0 != owner.st_uid:
        for _, folders, names, descriptor in os.fwalk(folder.resolve()):
            for name in (*folders, *names):
                with suppress(FileNotFoundError):
                    os.chown(
                        name, owner.st_uid, owner.st_gid, dir_fd=descriptor, follow_symlinks=False
                    )


def _backup(arguments: argparse.Namespace) -> None:
    from autoosd.fleet.hub import backups

    with _opened(arguments, may_be_new=False) as hub:
        made = backups.write(hub, arguments.file, with_kernels=not arguments.no_kernels)
    text = f"{arguments.file} has {made.boards} boards, {made.kernels} kernels and the signing key."
    _say(arguments, made.dump(), f"{text} Keep it secret.")


def _restore(arguments: argparse.Namespace) -> None:
    from autoosd.fleet.hub import backups

    with _opened(arguments, may_be_new=True) as hub:
        found = backups.restore(hub, arguments.file)
    when = time.strftime("%F %T", time.localtime(found.time))
    text = (
        f"The hub is as it was on {when}, with {found.boards} boards and {found.kernels} kernels."
    )
    _say(arguments, found.dump(), text)


def _rotate_key(arguments: argparse.Namespace) -> None:
    from autoosd.fleet.hub import keys

    with _opened(arguments, may_be_new=False) as hub:
        fingerprint = keys.rotate(hub, "the administrator", arguments.lost)
    boards = "Boards take it over at their next report."
    if arguments.lost:
        boards = "Give each board a new join token, and restart autoosd-fleet there."
    text = f"The signing key is now {fingerprint}. {boards} Make a new backup."
    _say(arguments, {"fingerprint": fingerprint}, text)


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
    from autoosd.fleet.hub import access, api, coordinator, keys

    with _opened(arguments, may_be_new=True, settings=settings) as hub:
        keys.check(hub)
        access.ensure_operator(hub)
        server = listener.server(api.application(hub, arguments.interval), arguments.behind_proxy)
        logging.basicConfig(level=logging.WARNING, format="%(message)s")
        token_file = str(hub.state_dir / "operator-token")
        hello = f"The hub is at {listener.url}. An operator's token is in {token_file}."
        with coordinator.running(hub, arguments.interval):
            _say(arguments, {"url": listener.url, "token_file": token_file}, hello)
            server.run([listener.socket])


def main(argv: list[str] | None = None) -> int:
    """Carry out a command, and return the exit status."""
    arguments = make_parser().parse_args(argv)
    try:
        arguments.handler(arguments)
    except ModuleNotFoundError as error:
        hint = "install autoosd[hub], or the package autoos-hub"
        problem = AutoosdError(f"the hub needs {error.name}", hint)
    except EXPECTED as error:
        problem = explain(error)
    except KeyboardInterrupt:
        return 0 if arguments.handler is _serve else 130
    else:
        return 0
    print(f"autoos-hub: {problem}", file=sys.stderr)
    return problem.exit_status
