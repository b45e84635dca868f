"""The hub behind a real nginx with TLS, set up as the manual has it."""

import os
import re
import socket
import ssl
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
import tenacity

from autoosd.build.jobs import Question
from autoosd.fleet.hub import jobs
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import enrolment, signing, wire
from autoosd.fleet.protocol.connection import connect
from autoosd.host.connection import Refused, Unreachable
from autoosd.settings import FleetSettings
from tests.fleet.conftest import certificate, hub_process, token
from tests.fleet.simulation import TOOLCHAIN

MANUAL = Path(__file__).parents[2] / "docs/fleet.md"


@contextmanager
def nginx(folder, hub_url):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    server = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    for old, new in (
        ("443", "{}:{}".format(*address)),
        ("/etc/nginx/hub.", f"{folder}/hub."),
        ("http://127.0.0.1:8620", hub_url),
    ):
        assert old in server
        server = server.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {scratch} {server} }}")
    argv = ["/usr/sbin/nginx", "-e", folder / "error.log", "-c", folder / "nginx.conf"]
    with subprocess.Popen(argv) as process:
        try:
            patiently = tenacity.Retrying(
                stop=tenacity.stop_after_delay(60), wait=tenacity.wait_fixed(0.1)
            )
            patiently(socket.create_connection, address).close()
            yield "https://{}:{}".format(*address)
        finally:
            process.terminate()


def test_boards_builders_and_browsers_reach_it(tmp_path):
    trusted, _ = certificate(tmp_path)
    with (
        hub_process(tmp_path / "hub", "", "--behind-proxy") as (process, hub_url),
        closing(Hub(tmp_path / "hub")) as hub,
        nginx(tmp_path, hub_url) as url,
    ):
        (tmp_path / "join").write_text(token(hub, "join"))
        settings = FleetSettings(url=url, ca_file=trusted, token_file=tmp_path / "join")
        own = enrolment.join(tmp_path / "board", settings)
        board, builder = connect(settings, own.credential), connect(settings, token(hub, "builder"))
        beat = wire.Heartbeat(key=signing.fingerprint(own.public_key))
        assert board.ask(wire.Orders, "POST", "/devices/1/heartbeat", beat) == wire.Orders()
        with pytest.raises(Refused, match=r"no builder has Linux 6\.1\.7 x86"):
            board.send("GET", "/toolchains/6.1.7%20x86")

        # A kernel is larger than what nginx takes by default, and its download can be resumed.
        kernel = os.urandom(3 << 20)
        question = Question(kind="build", target="6.1.7 x86", config="CONFIG_A=y\n")
        key = board.send("POST", "/jobs", question)["key"]
        claim = wire.Claim(toolchain=TOOLCHAIN, builds=True, version=wire.BUILDER_VERSION)
        builder.send("POST", "/claims", claim)
        with builder.stream(
            "PUT", f"/jobs/{key}/bundle", [kernel], Content_Length=str(len(kernel))
        ):
            pass
        with board.stream("GET", f"/kernels/{jobs.get(hub, key).answer}", Range="bytes=9-") as rest:
            assert (rest.status_code, rest.read() == kernel[9:]) == (206, True)

        with httpx.Client(
            base_url=url, verify=ssl.create_default_context(cafile=trusted)
        ) as browser:
            form = {"token": token(hub, "viewer")}
            signed_in = browser.post("/sign-in", data=form, headers={"Origin": url})
            assert "; Secure" in signed_in.headers["Set-Cookie"]
            assert browser.get("/").status_code == 200

        process.kill()
        process.wait()
        with pytest.raises(Unreachable, match="answers HTTP 502"):
            board.send("POST", "/devices/1/heartbeat", beat)
