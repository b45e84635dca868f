"""The console in Chromium, against a real hub on loopback, with simulated boards."""

import re
from contextlib import closing

import pytest

from autoosd.fleet.hub import api
from autoosd.fleet.hub.database import Hub
from tests.browser.conftest import PHONE, check_accessibility, check_layout
from tests.conftest import serving_application
from tests.fleet import scenes
from tests.fleet.conftest import hub_process, token
from tests.fleet.scenes import PSI, latest_rollout, tick_until
from tests.fleet.simulation import Clock
from tests.pages import HOSTILE

pytestmark = pytest.mark.browser


@pytest.fixture
def hub(tmp_path):
    with closing(Hub(tmp_path / "hub", "", Clock())) as opened:
        yield opened


@pytest.fixture
def url(hub):
    with serving_application(api.application(hub, 30)) as address:
        yield address


def press(page, name, role="link"):
    """Reaches a link or a button with Tab alone, and activates it with Enter."""
    target = page.get_by_role(role, name=name, exact=True).first.element_handle()
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {name}")


def sign_in(page, address, secret):
    page.goto(address)
    page.wait_for_selector("input[name=token]:focus")
    page.keyboard.insert_text(secret)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def refresh(page):
    """Lets the page's own timer fire, and waits until the page has the answer."""
    page.evaluate(
        """() => { const real = setTimeout; window.refreshed = false;
        window.setTimeout = (...given) => {
            window.setTimeout = real; window.refreshed = true; return real(...given) } }"""
    )
    page.clock.fast_forward(5000)
    page.wait_for_function("() => window.refreshed")


def test_signing_in_to_the_real_program_and_out_again(page, tmp_path):
    with hub_process(tmp_path / "hub") as (_, url):
        sign_in(page, url, "a guess")
        assert "not known" in page.get_by_role("alert").inner_text()
        check_layout(page, "sign-in")
        check_accessibility(page)
        sign_in(page, url, (tmp_path / "hub/operator-token").read_text())
        assert page.inner_text("#who") == "first · operator"
        assert page.evaluate("document.cookie") == ""
        check_layout(page, "empty")
        press(page, "Make a join token", "button")
        assert re.fullmatch(r"\w+\.\w+", page.inner_text("#token"))
        check_layout(page, "new-token")
        press(page, "Sign out", "button")
        assert page.inner_text("h1") == "Sign in"
        assert page.goto(f"{url}/boards").status == 401


def test_an_operator_steers_by_keyboard_and_watches_a_rollout_turn_back(page, hub, url):
    fleet = scenes.fleet_of(hub, 13)
    page.clock.install()
    sign_in(page, f"{url}/classes/{fleet.board_class}", token(hub, "operator"))
    press(page, "Start a campaign")
    assert ("reboots boards" in page.inner_text("main"), fleet.shown()["campaigns"]) == (True, [])
    press(page, "Start the campaign", "button")
    assert page.inner_text("h1") == "Campaign 1 Under way"
    fleet.run("campaigns")
    refresh(page)
    assert page.inner_text("h1") == "Campaign 1 Finished"

    press(page, f"Class {fleet.board_class[:6]}")
    press(page, "Roll out the champion")
    page.get_by_label("Minutes to soak").fill("0")
    press(page, "Start the rollout", "button")
    tick_until(fleet, lambda: latest_rollout(fleet)["wave"] == 2)
    refresh(page)
    assert page.locator("#gain .good").inner_text().startswith("+")
    scenes.lose_in_the_third_wave(fleet)
    refresh(page)
    assert page.inner_text("h1") == "Rollout 2 Rolling back"
    assert re.fullmatch(r".(19|20)\.\d%", page.locator("#gain .bad").inner_text())
    assert page.locator("main .good").count() == 0
    check_layout(page, "rollout-turned-back")
    fleet.run("rollouts")
    refresh(page)
    assert (page.inner_text("h1"), page.inner_text("#having .figure")) == (
        "Rollout 2 Rolled back",
        "0",
    )

    press(page, "Fleet")
    press(page, "Pause")
    press(page, "Pause", "button")
    assert fleet.shown()["paused"]


def test_a_viewer_is_refused_and_another_sites_form_does_nothing(page, hub, url, tmp_path):
    fleet = scenes.fleet_of(hub, 2)
    fleet.start_rollout(PSI)
    sign_in(page, f"{url}/rollouts/1", token(hub, "viewer"))
    assert page.inner_text("h1") == "Rollout 1 Under way"
    assert page.locator("main :is(.button, button)").count() == 0
    assert page.goto(f"{url}/rollback").status == 403
    assert "Only an operator" in page.get_by_role("alert").inner_text()
    check_layout(page, "refused")
    with page.expect_navigation() as sent:
        page.evaluate("() => Object.assign(document.forms[0], {action: '/rollback'}).submit()")
    assert sent.value.status == 403

    press(page, "Sign out", "button")
    sign_in(page, url, token(hub, "operator"))
    (other := tmp_path / "other.html").write_text(f'<form method="post" action="{url}/rollback">')
    page.goto(other.as_uri())
    with page.expect_navigation() as sent:
        page.evaluate("() => document.forms[0].submit()")
    assert sent.value.status == 403
    assert latest_rollout(fleet)["status"] == "active"


def test_a_refresh_keeps_focus_scroll_selection_and_typing_and_says_when_it_fails(page, hub, url):
    fleet = scenes.fleet_of(hub, 2)
    fleet.start_rollout(PSI)
    boards = scenes.add_idle_boards(hub, 20)
    page.clock.install()
    page.set_viewport_size({"width": PHONE, "height": 700})
    sign_in(page, f"{url}/boards", token(hub, "viewer"))
    page.get_by_role("searchbox").fill("half a wo")
    page.focus(f"#board-{boards[12]} a")
    page.evaluate(
        f"getSelection().selectAllChildren(document.querySelector('#board-{boards[12]} a'))"
    )
    state = """() => [document.activeElement.textContent, String(getSelection()),
        Math.round(document.activeElement.getBoundingClientRect().top), search.q.value]"""
    before = page.evaluate(state)
    assert before[:2] == ["node-00012"] * 2
    assert page.evaluate("scrollY") > 500
    tick_until(fleet, lambda: any(board.lease for board in fleet.boards))
    scenes.add_hostile_board(hub)
    refresh(page)
    assert "Rollout 1" in page.inner_text("#boards")  # a line more, above the focus
    assert page.inner_text("#boards").count(HOSTILE) == 4
    assert page.evaluate(state) == pytest.approx(before, abs=1)

    page.route("**/boards", lambda route: route.abort())
    refresh(page)
    assert "does not answer" in page.get_by_role("status").inner_text()
    page.unroute("**/boards")
    hub.now.time += 86400
    refresh(page)
    assert "session has ended" in page.get_by_role("status").inner_text()
    assert page.title() == "Boards · autoos-hub"


def test_every_page_is_accessible_fits_a_phone_and_fetches_only_from_the_hub(page, hub, url):
    fleet = scenes.fleet_of(hub, 5, trials=4)
    fleet.breaks = lambda names, board: "cmdline:skew_tick=1" in names
    champion = fleet.campaign()["champion"]
    scenes.roll_out(fleet, PSI)
    scenes.start_campaign(fleet, until=lambda trials: any(trial["outcome"] for trial in trials))
    hostile, here, fetched = scenes.add_hostile_board(hub), f"/classes/{fleet.board_class}", []
    page.on("request", lambda request: fetched.append(request.url))
    sign_in(page, url, token(hub, "operator"))
    for name, address in {
        "fleet": "/",
        "class": here,
        "lessons": f"{here}/lessons",
        "campaign": "/campaigns/3",
        "trial": f"/campaigns/1/trials/{champion}",
        "class-report": f"{here}/report",
        "rollout": "/rollouts/2",
        "boards": "/boards",
        "board": "/boards/1",
        "hostile-board": f"/boards/{hostile}",
        "activity": "/activity",
        "tokens": "/tokens",
        "terms": "/terms",
        "caps": "/caps",
        "confirm-rollout": f"{here}/rollout",
        "confirm-rollback": f"{here}/rollback",
        "own-changes": f"{here}/own-rollout",
    }.items():
        assert page.goto(url + address).status == 200
        assert page.locator("main :is(img, script)").count() == 0
        check_layout(page, name)
        check_accessibility(page)
    page.emulate_media(color_scheme="dark")
    page.goto(url + here)
    check_accessibility(page)
    assert all(address.startswith(url) for address in fetched)
