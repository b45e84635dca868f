"""Signing in and out of the console, and who may do what there."""

import re

import httpx
import pytest
import sqlalchemy as sa

from autoosd.fleet.hub import access, tables
from autoosd.fleet.hub.console import pages, sessions, steering
from tests.fleet import scenes
from tests.fleet.conftest import token
from tests.fleet.simulation import OPERATOR
from tests.fleet.visitor import Visitor
from tests.pages import Page


def addresses(routes, key="a"):
    return [re.sub(r"{\w+:int}", "1", path).replace("{key}", key) for path in routes]


def count(hub, table):
    with hub.transaction() as db:
        return db.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_stranger_gets_only_the_form_and_comes_back_to_the_page_after_it(hub, url):
    stranger = Visitor(url)
    for address in [*addresses([*pages.ROUTES, *steering.ROUTES]), "/nothing", "/boards?q=a+b"]:
        answer = stranger.get(address)
        assert (answer.status_code, Page(answer.text).text("h1")) == (401, "Sign in"), address
    form = Page(answer.text)
    assert "operator-token" in form.text()
    for wrong, cause in (("guess", "not known"), (token(hub, "join"), "cannot sign in")):
        refused = stranger.submit("/sign-in", form, token=wrong)
        assert cause in Page(refused.text).text("refused")
        assert wrong not in refused.text
    assert not stranger.cookies
    answer = stranger.submit("/sign-in", form, token=f" {token(hub, 'viewer')}\n")
    assert (answer.url.path, answer.url.params["q"]) == ("/boards", "a b")
    assert "viewer" in Page(answer.text).text("who")


@pytest.mark.parametrize("then", ["//other.invalid", "/\\other.invalid", "https://other.invalid"])
def test_signing_in_leads_to_no_other_site(hub, url, then):
    answer = httpx.post(f"{url}/sign-in", data={"token": token(hub, "viewer"), "then": then})
    assert answer.headers["location"] == "/"
    assert {"httponly", "samesite=lax"} <= set(answer.headers["set-cookie"].lower().split("; "))


def test_a_session_ends_by_signing_out_by_revocation_and_by_age(hub, url):
    leaving, revoked, staying = (Visitor(url, hub, "operator") for _ in range(3))
    secret, form = leaving.cookies[sessions.COOKIE], leaving.read("/pause")
    with hub.transaction() as db:
        assert secret not in str(db.execute(sa.select(tables.sessions)).all())
    leaving.submit("/sign-out", form)
    assert not leaving.cookies
    assert httpx.get(url, cookies={sessions.COOKIE: secret}).status_code == 401
    access.revoke_token(hub, OPERATOR, access.identify(hub, revoked.token).id)
    assert revoked.get("/").status_code == 401
    hub.now.time += sessions.LIFETIME_SECONDS - 1
    assert staying.get("/").status_code == 200
    hub.now.time += 1
    assert staying.get("/").status_code == 401
    Visitor(url, hub, "viewer")
    assert count(hub, tables.sessions) == 1


def test_a_viewer_and_a_forged_form_can_use_no_control(hub, url):
    key = scenes.fleet_of(hub, 2).board_class
    viewer, operator, other = (Visitor(url, hub, role) for role in ("viewer", *["operator"] * 2))
    own, others, viewers = (
        {"form_token": each.read("/").all("input[@name='form_token']")[0].get("value")}
        for each in (operator, other, viewer)
    )
    password, entries = Visitor(url), count(hub, tables.audit)
    for address in addresses(steering.ROUTES, key):
        answers = [
            viewer.get(address),
            viewer.post(address, data=viewers),
            operator.post(address),
            operator.post(address, data=others),
            operator.post(address, data=own, headers={"Sec-Fetch-Site": "same-site"}),
            operator.post(address, data=own, headers={"Origin": "http://127.0.0.1:1"}),
            password.post(address, data=own, auth=("", operator.token)),
        ]
        assert [answer.status_code for answer in answers] == [403] * 7, address
        operator.get(address)
    assert count(hub, tables.audit) == entries
    assert operator.post("/api/v1/fleet/pause", data=own).status_code == 401
    assert operator.post("/sign-out").status_code == 403
    forged = {"data": {"token": viewer.token}, "headers": {"Sec-Fetch-Site": "cross-site"}}
    assert password.post("/sign-in", **forged).status_code == 403
    assert operator.post("/pause", data=own, headers={"Origin": url}).status_code == 200
    for address in ("/", f"/classes/{key}", "/boards/1"):
        assert not viewer.read(address).all("main//a[@class='button danger']")
        assert operator.read(address).all("main//*[@class='actions']/a")


def test_a_token_in_a_header_reads_if_it_is_a_viewers(hub, url):
    viewer, reader = token(hub, "viewer"), Visitor(url)
    assert reader.get("/", auth=("", viewer)).status_code == 200
    assert reader.get("/", headers={"Authorization": f"Bearer {viewer}"}).status_code == 200
    assert reader.get("/", auth=("", token(hub, "builder"))).status_code == 403


def test_bad_input_gets_a_page_that_names_the_cause(hub, url):
    operator = Visitor(url, hub, "operator")
    for address, status, cause in (
        ("/boards/99", 404, "no board 99"),
        (f"/boards/{1 << 70}", 404, "no such page"),
        ("/classes/%00", 404, "no such page"),
        ("/campaigns/1/trials/1", 404, "no campaign 1"),
        ("/static/visit.py", 404, "no such page"),
        ("/boards?page=two", 422, "whole number"),
        ("/boards?state=lost", 422, "no state"),
        ("/boards?q=" + "a+" * 20, 422, "too long"),
    ):
        answer = operator.get(address)
        assert (answer.status_code, cause in Page(answer.text).text()) == (status, True), address
    assert "no page 2147483647" in operator.read("/boards?q=%00&page=2147483647").text("pager")
    for body, status in ((b"\xff", 422), (b"a&" * 500, 422), (b"a" * (1 << 20) + b"a", 413)):
        assert operator.post("/pause", content=body).status_code == status
