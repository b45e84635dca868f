"""Who may do what, over real HTTP."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from prometheus_client.parser import text_string_to_metric_families

from autoosd.change import Change
from autoosd.errors import NewerFormat
from autoosd.fleet.hub import access, leases, main, operations, tables
from autoosd.fleet.hub.campaigns import Campaign
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import wire
from tests.fleet.conftest import certificate, client, hub_process, token
from tests.fleet.simulation import OPERATOR, Fleet


def board(url, number):
    return client(url, f"{number:032}")


def refusal(response):
    return response.status_code, response.json()["cause"]


def test_the_migrations_make_todays_tables_and_a_newer_format_is_refused(hub, database):
    with hub.transaction() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []
        db.execute(sa.text("UPDATE alembic_version SET version_num = '3'"))
    with pytest.raises(NewerFormat, match="has format 3"):
        Hub(hub.state_dir, database)


def test_every_route_needs_a_credential_and_a_board_may_use_only_its_own(hub, url):
    Fleet(hub, 1, builders=0)
    paths = client(url, token(hub, "viewer")).get("/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"{\w+}", "2", path)) for path in paths for method in paths[path]]
    assert len(routes) > 20
    with httpx.Client(base_url=url) as stranger:
        for method, path in [
            *routes,
            ("get", "/api/v1/openapi.json"),
            ("get", "/api/v1/x"),
        ]:
            assert refusal(stranger.request(method, path)) == (401, "this needs a credential")
        for method, path in (
            route for route in routes if not re.search("jobs|kernels|toolchains", route[1])
        ):
            answer = stranger.request(method, path, json={}, headers=board(url, 0).headers)
            assert answer.status_code in (403, 422), path


def test_a_wrong_or_revoked_credential_and_anothers_name_are_refused(hub, url):
    fleet = Fleet(hub, 2, builders=0)
    fleet.start_rollout([Change.parse("cmdline:psi=0")])
    fleet.tick()
    operator, second, lease = (
        client(url, token(hub, "operator")),
        board(url, 1),
        fleet.boards[0].lease.id,
    )
    assert refusal(client(url, "guess").get("/fleet")) == (401, "the credential is not known")
    assert refusal(second.post("/devices/1/heartbeat", json={})) == (
        403,
        "a board speaks only for itself",
    )
    stolen = second.put(f"/devices/2/leases/{lease}", json={"outcome": "failed"})
    assert refusal(stolen) == (404, f"this board has no lease {lease}")
    odd = board(url, 0).put(
        f"/devices/1/leases/{lease}", json={"outcome": "done", "against_stock": [1e9] * 3}
    )
    assert refusal(odd) == (422, f"lease {lease} takes 3 ratios, from 0.01 to 100")
    assert client(url, token(hub, "viewer")).post("/fleet/pause").status_code == 403
    assert operator.delete("/devices/2").is_success
    assert refusal(second.post("/devices/2/heartbeat", json={})) == (
        401,
        "the credential has been revoked",
    )
    again = client(url, token(hub, "join")).post(
        "/devices", json={"name": "b", "credential": f"{1:032}"}
    )
    assert again.status_code == 403


def test_an_oversized_body_and_a_flood_are_refused_and_harm_no_other(hub, url):
    Fleet(hub, 2, builders=0)
    flooding, other = board(url, 0), board(url, 1)
    huge = flooding.post("/devices/1/heartbeat", content=b" " * (wire.LARGEST_BODY + 1))
    assert refusal(huge) == (413, "the request is larger than 8 MiB")
    assert flooding.post("/devices/1/heartbeat", content=iter([b"{}"])).status_code == 411
    assert other.post("/devices/2/heartbeat", json={}).is_success
    for sender in (flooding, client(url, "guess")):
        answers = (sender.get("/x") for _ in range(5000))
        assert (
            refusal(next(a for a in answers if a.status_code == 429))[1]
            == "there are too many requests"
        )
    assert other.post("/devices/2/heartbeat", json={}).is_success


@pytest.mark.parametrize(
    "words", [["--listen", "0.0.0.0:0"], ["--database", "nonsense://a:hunter2@"]]
)
def test_it_does_not_start_in_the_clear_or_with_a_bad_database(
    tmp_path, capsys, monkeypatch, words
):
    monkeypatch.setattr("os.umask", lambda mask: None)
    assert (
        main.main(["serve", "--state-dir", str(tmp_path), "--settings", "/dev/null", *words]) == 2
    )
    assert re.fullmatch(
        r"autoos-hub: (off loopback, the hub needs TLS|the database's URL)[^@]*(USER@)?[^@]*",
        capsys.readouterr().err,
    )


def test_tls_and_the_operators_commands(tmp_path, ctl):
    trusted, key = certificate(tmp_path)
    with hub_process(tmp_path / "hub", "", "--tls-cert", trusted, "--tls-key", key) as (_, url):
        access_words = ["--hub", url, "--token-file", tmp_path / "hub/operator-token"]
        assert "CERTIFICATE_VERIFY_FAILED" in ctl("fleet", "status", *access_words)[2]
        ctl.settings.write_text(f'fleet.ca_file = "{trusted}"')
        assert (
            "At most 5 may be down, 1 for each rack"
            in ctl("fleet", "cap", "5", "rack=1", *access_words)[1]
        )
        assert ctl("fleet", "pause", "--json", *access_words)[1]["paused"]
        made = ctl("fleet", "token", "join", "--json", *access_words)[1]
        assert ctl("fleet", "revoke", "token", made["id"], *access_words)[0] == 0
        assert ctl("fleet", "start", "abc", *access_words)[0] == 2
        log = ctl("fleet", "audit", *access_words)[1]
    assert "operator first  paused the fleet" in log
    assert made["token"] not in log


def test_two_processes_give_no_lease_twice_and_keep_the_caps(tmp_path, database):
    with closing(Hub(tmp_path, database)) as hub:
        for number in range(24):
            access.enrol(hub, OPERATOR, wire.Joining(name="b", credential=f"{number:032}"))
        with hub.alone() as db:
            db.execute(tables.classes.insert().values(id="c", name="", profile="", lessons=""))
            db.execute(tables.devices.update().values(board_class="c"))
            db.execute(tables.fleet.update().values(caps='{"fleet": 5, "labels": {"rack": 2}}'))
            operations.begin(db, "offers", "c", Campaign(started=0, modules=[]))
            for number in range(60):
                leases.offer(
                    db,
                    db.execute(sa.select(tables.operations)).one(),
                    number // 20,
                    wire.Lease(id=0, kind="trial"),
                )
    given = []

    def work(number):
        hubs = [board(url, number) for url in (first, second)]
        for turn in range(2000):
            beat = {"labels": {"rack": str(number % 3)}}
            if (
                lease := hubs[turn % 2]
                .post(f"/devices/{number + 1}/heartbeat", json=beat)
                .json()
                .get("lease")
            ):
                given.append(lease["id"])
                assert (
                    hubs[1 - turn % 2]
                    .put(f"/devices/{number + 1}/leases/{lease['id']}", json={"outcome": "void"})
                    .is_success
                )
            if len(given) >= 60:
                return

    with (
        hub_process(tmp_path, database) as (_, first),
        hub_process(tmp_path, database) as (_, second),
        ThreadPoolExecutor(24) as pool,
    ):
        rush = list(
            pool.map(
                lambda n: (
                    board((first, second)[n % 2], n)
                    .post(f"/devices/{n + 1}/heartbeat", json={"labels": {"rack": str(n % 3)}})
                    .json()["lease"]
                ),
                range(24),
            )
        )
        racks = [number % 3 for number, lease in enumerate(rush) if lease]
        assert (len(racks), max(map(racks.count, racks))) == (5, 2)
        list(pool.map(work, range(24)))
    assert sorted(given) == list(range(1, 61))


def test_the_metrics_take_a_token_as_the_password(hub, url):
    Fleet(hub, 3, builders=0)
    viewer = token(hub, "viewer")
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", auth=("", viewer)).text)
    assert {family.name: [s.value for s in family.samples] for family in families}[
        "autoos_hub_boards"
    ] == [3]
