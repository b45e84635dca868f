"""A real server and a real client on loopback, over the toy source."""

import http.client
import subprocess
import time
from contextlib import contextmanager

import pytest

from autoosd.build import bundle
from autoosd.build import server as builder_server
from autoosd.build.jobs import Job
from autoosd.build.kconfig import config as configs
from autoosd.build.queue import QueueFull
from autoosd.build.remote import RemoteBuilder
from autoosd.build.server import application
from autoosd.build.wire import BuilderRoutes
from autoosd.errors import AutoosdError, KernelError
from autoosd.settings import BuilderSettings
from tests.build.test_training_profile import packed
from tests.conftest import serving_application

TOKEN = "0123456789abcdef"
STOCK = {"CONFIG_MODULES": "y"}


@pytest.fixture
def server(builder):
    with serving_application(application(builder, TOKEN)) as url:
        yield url


@pytest.fixture
def connect(tmp_path):
    def make(url, token=TOKEN, **more):
        (tmp_path / "token").write_text(f"{token}\n")
        routes = BuilderRoutes.of(BuilderSettings(url=url, token_file=tmp_path / "token", **more))
        routes.connection.sleep = lambda _: time.sleep(0.02)
        return RemoteBuilder(routes, "", tmp_path / "board")

    return make


def test_a_remote_builder_answers_as_the_native_one_does(server, connect, builder):
    remote = connect(server)
    config = remote.resolve(STOCK)
    assert config == builder.resolve(STOCK)
    assert (remote.toolchain(), remote.tree(config)) == (builder.toolchain(), builder.tree(config))
    assert remote.excerpts(config, ["symbol WATCHDOG"]) == {
        "symbol WATCHDOG": "depends on DRIVERS; depends on PROFILING"
    }
    remote.submit(config)
    asked = (None, {"nic"}, ())
    bundles = [remote.build(config, print, modules).read_bytes() for modules in asked]
    assert bundles == [builder.build(config, print, modules).read_bytes() for modules in asked]
    assert [b"kernel/tape.ko" in tar for tar in bundles] == [True, False, False]
    assert [b"kernel/nic.ko" in tar for tar in bundles] == [True, True, False]


def test_strings_from_a_board_never_reach_the_build(server, connect, tmp_path):
    hostile = {"CONFIG_LOCALVERSION": '"$(shell id)"', "CONFIG_INITRAMFS_SOURCE": '"/etc"'}
    bundle.unpack(connect(server).build(hostile, print), tmp_path / "kernel")
    built = configs.read(tmp_path / "kernel/config")
    assert [built[name] for name in hostile] == ['""', '""']


def test_a_failed_build_blames_the_config(server, connect):
    with pytest.raises(KernelError, match="does not compile; on the builder, see") as raised:
        connect(server).build({"CONFIG_MISCOMPILE": "y"}, print)
    assert str(raised.value).count("; ") == 1


@pytest.mark.parametrize(("kind", "tries"), [(AutoosdError, 1), (QueueFull, 4)])
def test_only_a_busy_builder_is_asked_again(server, connect, builder, monkeypatch, kind, tries):
    def fail(config):
        asked.append(config)
        raise kind("it cannot", "mend it")

    asked = []
    monkeypatch.setattr(builder, "resolve", fail)
    with pytest.raises(AutoosdError, match="it cannot; mend it"):
        connect(server).resolve(STOCK)
    assert len(asked) == tries


def test_a_full_disk_blames_the_builder_and_is_tried_again(server, connect, source):
    (source / "disk_is_full").touch()
    with pytest.raises(AutoosdError, match="on the builder, free some space") as raised:
        connect(server).build(STOCK, print)
    assert not isinstance(raised.value, KernelError)
    (source / "disk_is_full").unlink()
    assert connect(server).build(STOCK, print).exists()


def test_a_wrong_token(server, connect):
    with pytest.raises(AutoosdError, match="the token was refused"):
        connect(server, token="x" * 16).toolchain()


def test_a_builder_that_is_down(builder, connect):
    with serving_application(application(builder, TOKEN)) as url:
        remote = connect(url)
    with pytest.raises(AutoosdError, match="cannot reach the builder"):
        remote.toolchain()


def test_a_builder_that_has_forgotten_its_queue_is_asked_again(server, connect, builder):
    routes = connect(server).routes

    class Forgetful(BuilderRoutes):
        def submit(self, question):
            asked.append(question)
            return routes.submit(question) if asked[1:] else Job(key="0" * 16, state="queued")

    asked, remote = [], connect(server)
    remote.routes = Forgetful(routes.connection)
    assert remote.build(STOCK, print).read_bytes() == builder.build(STOCK, print).read_bytes()
    assert len(asked) == 2


def test_a_board_waits_behind_a_days_worth_of_other_builds(server, connect):
    class Busy(BuilderRoutes):
        def poll(self, job):
            return job if sum(pauses) < 86400 else super().poll(job)

        def submit(self, question):
            return super().submit(question).but(state="queued")

    pauses, remote = [], connect(server)
    remote.routes = Busy(remote.routes.connection)
    remote.routes.connection.sleep = pauses.append
    assert remote.build(STOCK, lambda objects: None).exists()


def test_a_kernel_that_is_damaged_once_is_fetched_again(server, connect, builder, monkeypatch):
    whole, remote = builder.build(STOCK, print).read_bytes(), connect(server)
    stream, damaged = remote.routes.connection.stream, []

    @contextmanager
    def damaging(method, route, *body, **headers):
        with stream(method, route, *body, **headers) as response:
            if route.endswith("/bundle") and not damaged:
                damaged.append(route)
                response.iter_bytes = lambda: [b"x" * len(whole)]
            yield response

    monkeypatch.setattr(remote.routes.connection, "stream", damaging)
    assert remote.build(STOCK, print).read_bytes() == whole
    assert damaged


def test_a_kernel_that_is_damaged_on_its_way_is_refused(server, connect, monkeypatch):
    monkeypatch.setattr(builder_server, "DIGEST_HEADER", "X-Other")
    with pytest.raises(AutoosdError, match="not the one that was built") as raised:
        connect(server).build(STOCK, print)
    assert not isinstance(raised.value, KernelError)


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status"),
    [
        ("GET", "/v1/toolchain", None, {"Authorization": ""}, 401),
        ("POST", "/v1/builds", '{"config": "CONFIG_A=y", "command": "id"}', {}, 400),
        ("POST", "/v1/builds", '{"config": "CONFIG_A=$(id)"}', {}, 400),
        ("POST", "/v1/cut", '{"config": "CONFIG_A=y", "modules": ["a|id"]}', {}, 400),
        ("POST", "/v1/resolve", "[" * 10000, {}, 400),
        ("POST", "/v1/resolve", None, {"Content-Length": "99999999"}, 400),
        ("GET", "/v1/builds/../../source.stamp", None, {}, 404),
        ("GET", "/v1/builds/0123456789abcdef/bundle", None, {}, 404),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests(server, method, path, body, headers, status):
    connection = http.client.HTTPConnection(server.removeprefix("http://"))
    connection.request(method, path, body, {"Authorization": f"Bearer {TOKEN}"} | headers)
    assert connection.getresponse().status == status
    connection.close()


@pytest.mark.parametrize(
    ("host", "token", "message"), [("127.0.0.1", "short", "a token"), ("0.0.0.0", TOKEN, "TLS")]
)
def test_an_unsafe_builder_does_not_start(ctl, source, tmp_path, host, token, message):
    (tmp_path / "token").write_text(token)
    places = ("--source", source, "--token-file", tmp_path / "token", "--listen", f"{host}:0")
    status, _, errors = ctl("builder", "serve", *places)
    assert (status, f"needs {message}" in errors) == (2, True)


def test_tls(builder, connect, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=b -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    with serving_application(application(builder, TOKEN), certificate, key) as url:
        assert connect(url, ca_file=certificate).toolchain().version == "6.1.7"
        with pytest.raises(AutoosdError, match="CERTIFICATE_VERIFY_FAILED"):
            connect(url).toolchain()


def test_a_builder_keeps_a_boards_profile_only_if_it_is_whole_and_its_own(
    server, connect, builder, tmp_path
):
    remote, own = connect(server), packed(builder.toolchain())
    remote.routes.send_profile(own)
    for bad, why in ((own[:-9], "cut short"), (packed(), "for another"), (bytes(5 << 20), "large")):
        with pytest.raises(AutoosdError, match=why):
            remote.routes.send_profile(bad)
    assert [path.read_bytes() for path in (tmp_path / "cache/profiles").iterdir()] == [own]


def test_only_listed_options_reach_the_compiler(server, connect):
    with pytest.raises(AutoosdError, match="compiler:march=native is not one of"):
        connect(server).build(STOCK | {"compiler:march": "native"}, print)
    with pytest.raises(AutoosdError, match="cannot build with compiler:pgo=y"):
        connect(server).build(STOCK | {"compiler:pgo": "y"}, print)
