"""Each test of the hub runs on SQLite, and on a PostgreSQL that is started for the session."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import psycopg2
import pytest
from psycopg2.extensions import parse_dsn

from autoosd.fleet.hub import access, api
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import wire
from autoosd.host.accounts import Account
from tests.conftest import serving_application
from tests.fleet.simulation import Clock

_databases = itertools.count()


def _administer(folder, statement):
    with closing(psycopg2.connect(host=str(folder), user="hub", dbname="postgres")) as server:
        server.autocommit = True
        server.cursor().execute(statement)


@contextmanager
def postgresql_server(syncs=False):
    """Gives a function that makes a database, and returns its URL. It listens on no port."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    account = Account.named("nobody", "")
    with account.scratch(tempfile.gettempdir()) as folder:

        def run(program, *words):
            argv = account.command([programs / program, "-D", folder / "data", *words], folder)
            subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)

        def make():
            name = f"hub{next(_databases)}"
            _administer(folder, f"CREATE DATABASE {name}")
            return f"postgresql://hub@/{name}?host={folder}"

        run("initdb", "--username=hub", "--no-sync", "--encoding=UTF8", "--locale=C")
        options = f"-c fsync={syncs} -k {folder} -h ''"
        run("pg_ctl", "start", "--log", folder / "log", "-o", options)
        try:
            yield make
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="session")
def postgresql():
    with postgresql_server() as make:
        yield make


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)])
def database(request):
    if request.param == "sqlite":
        yield ""
        return
    yield (url := request.getfixturevalue("postgresql")())
    # Once their files have reached the disk, the databases of all tests take minutes to remove.
    made = parse_dsn(url)
    _administer(made["host"], f"DROP DATABASE {made['dbname']} WITH (FORCE)")


@pytest.fixture
def hub(tmp_path, database):
    with closing(Hub(tmp_path / "hub", database, Clock())) as opened:
        yield opened


def token(hub, role):
    return access.issue(hub, "a test", wire.TokenRequest(role=role, name=role))[1]


def certificate(folder):
    """Makes hub.pem and hub.key for 127.0.0.1, and returns their paths."""
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    paths = ["-out", folder / "hub.pem", "-keyout", folder / "hub.key"]
    subprocess.run(["openssl", *request.split(), *paths], check=True, capture_output=True)
    return paths[1::2]


def client(url, credential):
    return httpx.Client(
        base_url=url + wire.API, headers={"Authorization": f"Bearer {credential}"}, timeout=60
    )


@pytest.fixture
def url(hub):
    """The hub over HTTP, in a thread, with its coordinator left to the test."""
    with serving_application(api.application(hub, 30)) as address:
        yield address


@contextmanager
def hub_process(state_dir, database="", *words):
    """The real program. Gives it, and its URL."""
    argv = [sys.executable, "-m", "autoosd.fleet.hub", "serve", "--json", "--state-dir", state_dir]
    argv += ["--listen", "127.0.0.1:0", "--settings", os.devnull, *words]
    environment = os.environ | {"AUTOOS_HUB_DATABASE": database}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()
