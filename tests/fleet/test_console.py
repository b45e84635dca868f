"""What the console's pages show, and what its controls do."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.bench.metrics import Shift
from autoosd.change import Change
from autoosd.errors import InputError
from autoosd.experiment import Experiment
from autoosd.fleet.hub import access, operations, rollouts
from autoosd.fleet.hub.campaigns import Campaign, Trial
from autoosd.fleet.hub.console import own_changes, paging
from autoosd.knobs.kinds import kind_of
from tests.fleet import scenes
from tests.fleet.conftest import client
from tests.fleet.scenes import PSI, latest_rollout, tick_until
from tests.fleet.visitor import Visitor
from tests.pages import HOSTILE, Page


@pytest.fixture
def operator(hub, url):
    return Visitor(url, hub, "operator")


def green(page, within):
    elements = page.all(f"*[@id='{within}']//*[@class]")
    return [each for each in elements if "good" in each.get("class").split()]


def test_an_empty_hub_says_how_to_enrol_and_makes_the_token(hub, url, operator):
    page = operator.read("/")
    for step in ("/etc/credstore/fleet-token", f'url = "{url}"', "start autoosd-fleet"):
        assert step in page.text("empty")
    assert not page.all("table")
    made = Page(operator.submit("/tokens", page).text).text("token")
    assert client(url, made).post("/devices", json={"name": "a", "credential": "c" * 32}).is_success
    assert operator.read("/").text("total").startswith("Boards 1")
    assert "not described itself" in operator.read("/boards/1").text()
    assert made not in operator.get("/tokens").text


def test_a_campaign_shows_its_stage_leader_and_builds_and_nothing_goes_on_after_a_stop(
    hub, operator
):
    fleet = scenes.fleet_of(hub, 6, trials=3, builders=1)
    scenes.start_campaign(fleet, until=lambda trials: sum(bool(t["outcome"]) for t in trials) > 1)
    page = operator.read("/campaigns/1")
    assert re.fullmatch(r"Stage \w+ [1-9] trials? under way", page.text("stage"))
    assert "2 of 3" in page.text("done")
    assert re.search(r"\+[5-8]\.\d% trial \d", page.text("leader"))
    assert "Building" in page.text("builds")
    assert re.search(
        r"2 of 3 trials done. The leader is trial \d", operator.read("/").text("live-1")
    )
    assert "being built" in operator.read("/campaigns/1/trials/3").text("progress")
    stopped = Page(operator.submit(f"/classes/{fleet.board_class}/stop").text)
    assert "Stopped by operator" in stopped.text("note")
    assert "Abandoned" in stopped.text("trials")
    assert "under way" not in stopped.text().lower()


def test_a_champion_is_rolled_out_and_back_and_its_class_has_the_report(hub, operator):
    fleet = scenes.fleet_of(hub, 4)
    here, result = f"/classes/{fleet.board_class}", fleet._result
    p99 = Shift(name=HOSTILE, lower_is_better=True, old=5, new=7.45, ratio=1.49)
    wild = p99.but(name="wild", new=1e308, ratio=1e308)
    fleet._result = lambda board: result(board).but(metrics=[p99, wild])
    assert operator.get(f"{here}/report").status_code == 404
    assert "reboots boards" in operator.read(f"{here}/start").text()
    assert operator.submit(f"{here}/start").url.path == "/campaigns/1"
    champion = fleet.run("campaigns")["champion"]

    report = operator.read(f"{here}/report")
    assert re.search(r"these boards score [78]\.\d% better.* gets 49.0% worse", report.text("h1"))
    assert f"fleet rollout {fleet.board_class}" in report.text("apply")
    assert "/proc/pressure" in report.text("losses")
    trial = operator.read(f"/campaigns/1/trials/{champion}")
    assert (len(trial.rows("tasks")), HOSTILE in trial.text("metrics")) == (4, True)
    assert len(operator.read("/campaigns/1").all("figure//circle")) == 3

    assert operator.submit(f"{here}/rollout", subject="1.99").status_code == 409
    assert operator.submit(f"{here}/rollout", soak="0", silence="20").url.path == "/rollouts/2"
    rollout = fleet.run("rollouts")
    assert (rollout["status"], rollout["silence_seconds"]) == ("finished", 1200)
    assert "Rollout 2" in operator.read(here).text("desired")
    history = operator.read("/boards/1").rows("tasks")
    assert history[0].startswith("Rollout 2 Done +")
    assert f"Trial {champion} of campaign 1" in history[1]

    scenes.roll_out(fleet, PSI)
    form = operator.read(f"{here}/rollback")
    assert [operator.submit(f"{here}/rollback", form).status_code for _ in "12"] == [200, 409]
    tick_until(fleet, lambda: {board.rollout for board in fleet.boards} == {2})
    operator.submit("/rollback")
    tick_until(fleet, lambda: {board.rollout for board in fleet.boards} == {None})


def test_all_of_55_changes_are_shown_and_a_lowered_defence_is_first(hub, operator):
    fleet = scenes.fleet_of(hub, 2)
    address = f"/classes/{fleet.board_class}/own-rollout"
    typed = {"parameters": " ".join([*(f"knob{n}=1" for n in range(54)), "mitigations=off"])}
    refused = Page(operator.submit(address, parameters="psi=0;reboot").text)
    assert "no plain boot parameter" in refused.text("refused")
    assert "psi=0;reboot" in refused.texts("textarea")
    review = Page(operator.submit(address, **typed).text)
    assert not fleet.shown()["rollouts"]
    for page in (review, Page(operator.submit(address, review, approved="yes").text)):
        assert len(page.rows("changes")) == 55
        assert re.fullmatch("mitigations=off .* Lowers a defence", page.rows("changes")[0])
        assert "It lowers defences: cmdline:mitigations" in page.text("security")
    assert latest_rollout(fleet)["approved"]


def test_a_failed_board_is_named_and_noted_and_its_lesson_can_be_forgotten(hub, operator):
    fleet = scenes.fleet_of(hub, 5)
    fleet.breaks = lambda names, board: bool(names) and board.id == 3
    scenes.roll_out(fleet, PSI)
    page = operator.read("/rollouts/1")
    assert "board-2" in page.text("cause")
    assert page.all("*[@id='cause']//a")[0].get("href") == "/boards/3"
    assert re.match("board-2 .* Failed .* watchdog reset", page.rows("tasks")[0])
    assert HOSTILE in page.text("changes")
    (row,) = operator.read("/boards?q=BOARD-2").rows("boards")
    assert "watchdog reset" in row
    assert "Rollout 1 Failed" in operator.read("/boards/3").rows("tasks")[0]
    here = f"/classes/{fleet.board_class}"
    assert "cmdline:psi=0" in operator.read(here).text("lessons")
    assert "There are none" in Page(operator.submit(f"{here}/lessons/1/forget").text).text()


def test_a_board_that_is_held_back_can_be_offered_the_champion_again_or_revoked(hub, operator):
    fleet = scenes.fleet_of(hub, 2)
    scenes.roll_out(fleet, PSI)
    fleet.breaks = lambda names, board: True
    fleet.boards[1].rollout = None
    tick_until(fleet, lambda: fleet.shown()["need_a_person"])
    assert "Held back" in operator.read("/").text("in-need")
    fleet.breaks = lambda names, board: False
    assert "reboots" in operator.read("/boards/2/retry").text()
    assert not Page(operator.submit("/boards/2/retry").text).text("held-back")
    tick_until(fleet, lambda: fleet.boards[1].rollout)
    assert "Revoked" in Page(operator.submit("/boards/2/revoke").text).text("h1")
    assert fleet.shown()["boards"] == 1


def test_a_rollout_that_turns_back_shows_its_loss_its_falling_count_and_its_cause(hub, operator):
    fleet = scenes.fleet_of(hub, 13)
    fleet.start_rollout(PSI, soak_seconds=0)
    tick_until(fleet, lambda: latest_rollout(fleet)["wave"] == 2)
    assert green(operator.read("/rollouts/1"), "gain")
    scenes.lose_in_the_third_wave(fleet)
    turning = operator.read("/rollouts/1")
    assert re.search(r"-(19|20)\.\d%", turning.text("gain"))
    assert not green(turning, "main")
    assert re.match("Boards still on it ([4-9]|1[0-3]) ", turning.text("having"))
    rollouts.roll_back_all(hub, "somebody")
    fleet.run("rollouts")
    page = operator.read("/rollouts/1")
    assert page.text("having").startswith("Boards still on it 0 ")
    assert page.text("cause") == turning.text("cause") != ""
    assert not green(operator.read("/"), "ended")
    assert operator.read("/rollouts/1?wave=rollback").rows("tasks")


def test_boards_are_searched_filtered_and_paged_and_those_in_need_push_nothing_down(hub, operator):
    fleet = scenes.fleet_of(hub, 2)
    fleet.start_rollout(PSI)
    scenes.add_idle_boards(hub, 198, facts=lambda number: {"attention": "the drill has failed"})
    page = operator.read("/")
    assert (len(page.rows("boards")), "See all 198" in page.text("in-need")) == (5, True)
    sections = [section.get("id") for section in page.all("section")]
    assert sections.index("under-way") < sections.index("in-need")
    for address, total in (("/boards", 200), ("/boards?state=attention", 198)):
        seen = []
        while address:
            page = operator.read(address)
            assert page.rows("boards")
            seen += page.rows("boards")
            address = next((link.get("href") for link in page.all("a[@id='next']")), None)
        assert len(set(seen)) == len(seen) == total
    for query, total in {
        "q=NODE-0019": 8,
        "q=196": 2,  # that number, and node-00196
        "q=rack=1": 21,
        "q=rack=1+site=south": 10,
        "q=%25": 0,
        "q=node_": 0,
        f"class={fleet.board_class}": 2,
        "state=stock&q=board": 2,
        "state=champion": 0,
        "state=stock": 200,
        "state=silent": 0,
    }.items():
        assert operator.read(f"/boards?{query}").text("found").startswith(f"{total} boards"), query


def test_a_waves_tasks_are_paged_with_failures_first(hub, operator, monkeypatch):
    fleet = scenes.fleet_of(hub, 13)
    fleet.breaks = lambda names, board: bool(names) and board.id == 13
    scenes.roll_out(fleet, PSI)
    whole = operator.read("/rollouts/1?wave=2").rows("tasks")
    monkeypatch.setattr(paging, "PAGE_SIZE", 4)
    pages = [operator.read(f"/rollouts/1?wave=2&page={n}").rows("tasks") for n in (1, 2, 3)]
    assert [row for page in pages for row in page] == whole
    assert (len(pages[0]), "Failed" in whole[0], "Done" in whole[-1]) == (4, True, True)


def test_a_sweeps_single_runs_are_not_listed_and_lead_to_their_trial(hub, operator):
    fleet = scenes.fleet_of(hub, 2)
    swept = Experiment(id=1, advisor="model", own=PSI, hypothesis=HOSTILE)
    point = swept.but(id=2, purpose="point", point_of=1, wave=1)
    record = Campaign(started=0, modules=[], trials=[Trial(experiment=e) for e in (swept, point)])
    with hub.transaction() as db:
        operations.begin(db, "campaign", fleet.board_class, record)
    (row,) = operator.read("/campaigns/1").rows("trials")
    assert HOSTILE in row
    assert operator.get("/campaigns/1/trials/2").url.path == "/campaigns/1/trials/1"


def test_pausing_caps_and_tokens(hub, url, operator):
    fleet = scenes.fleet_of(hub, 10)
    assert "paused" in Page(operator.submit("/pause").text).text("paused")
    assert fleet.shown()["paused"]
    operator.submit("/resume")
    assert not fleet.shown()["paused"]
    operator.submit("/caps", fleet="5", label1="rack", most1="1")
    operator.submit("/caps", fleet="8")
    assert fleet.shown()["caps"] == {"fleet": 8, "labels": {"rack": 1}}
    for wrong in ({"fleet": "0"}, {"most1": "1.5"}, {"most2": "3"}):
        assert operator.submit("/caps", **wrong).status_code == 422
    operator.submit("/caps", fleet="", most1="")
    assert fleet.shown()["caps"] == {"fleet": 2, "labels": {}}
    assert operator.submit("/tokens", role="board").status_code == 422
    made = Page(operator.submit("/tokens", role="viewer", name=HOSTILE).text).text("token")
    assert HOSTILE in operator.read("/tokens").text("tokens")
    operator.submit(f"/tokens/{access.identify(hub, made).id}/revoke")
    assert client(url, made).get("/fleet").status_code == 401
    assert "operator operator paused the fleet" in operator.read("/activity").text("audit")


def test_typed_changes_are_read_as_people_paste_them():
    changes = own_changes.parse(
        "# tuned\r\n sysctl:net.ipv4.tcp_rmem = 4096\t131072 6291456\r\n\r\n",
        "psi=0\xa0noautogroup\r\npsi=0",
        "# CONFIG_SCHEDSTATS is not set\r\nCONFIG_HZ=100 \r\n",
    )
    assert [change.assignment for change in changes] == [
        "cmdline:psi=0",
        "cmdline:noautogroup",
        "CONFIG_SCHEDSTATS=n",
        "CONFIG_HZ=100",
        "sysctl:net.ipv4.tcp_rmem=4096 131072 6291456",
    ]
    for wrong in (("vm.swappiness=1", "", ""), ("", "psi=0 psi=1", ""), ("", "", "")):
        with pytest.raises(InputError):
            own_changes.parse(*wrong)


_PIECES = st.sampled_from([*"ab1=. \n;/'\"#", "sysctl:", "sysfs:", "CONFIG_", "y"])


@given(st.lists(_PIECES, max_size=6).map("".join), st.integers(0, 2))
def test_any_typed_text_is_refused_or_gives_well_formed_changes(text, field):
    typed = ["sysctl:a=1", "a", "CONFIG_A=y"]
    typed[field] += text
    try:
        changes = own_changes.parse(*typed)
    except InputError:
        return
    assert len(changes) >= 3
    for change in changes:
        assert not kind_of(change.knob).malformed(Change.parse(change.assignment))
