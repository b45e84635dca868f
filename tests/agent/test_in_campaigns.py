"""Conversations in whole campaigns, on a fake board and on the real hub with simulated boards."""

import json
from contextlib import closing

import pytest

from autoosd.agent.llm.ledger import Ledger
from autoosd.fleet.hub.database import Hub
from autoosd.search.champion import champion
from autoosd.search.proposal import choose_advisor
from autoosd.settings import LlmSettings
from benchmarks import advisors
from benchmarks.relay import Relay
from tests.agent.fake_chat import Chat, call, experiment, said, submit
from tests.fakes import World
from tests.fleet.simulation import CatalogKernel, Clock, Fleet

GOOD, IDLE = "CONFIG_SCHEDSTATS=n", "cmdline:psi=0"
ROUNDS = [
    [call("check", changes=[GOOD])],
    [submit(experiment(GOOD, IDLE, metric="p99", percent=30), notes="Is psi=0 of use?")],
    [call("trial", number=1)],
    [submit(experiment({"withdraw": ["cmdline:psi"]}, metric="score", percent=1))],
]


def board(folder, url):
    world = World(folder, trials=2)
    world.settings.llm = LlmSettings(base_url=url, model="m")
    world.advisor = choose_advisor(world.settings.llm, world.state_dir)
    world.board.speed = lambda words: (
        (1.2 if GOOD in words else 1) / (1.05 if "psi=0" in words else 1)
    )
    world.board.latency = lambda words: 4.0 if GOOD in words else 5.0
    return world


def test_results_return_against_what_was_expected_and_a_change_is_withdrawn(tmp_path, model, ctl):
    model.respond = Chat(ROUNDS)
    _, trials = board(tmp_path / "state", model.url).run()
    brief = said(model.requests[2])
    assert "expected +30.0% in p99, measured +25.0%" in brief
    assert all(told in brief for told in ("Is psi=0 of use?", "1 trials", "copy_page 9%", IDLE))
    assert "p99 (lower is better): 5 on stock, 4 with it" in said(model.requests[3])
    assert [change.assignment for change in champion(trials).changes] == [GOOD]
    shown = ctl("exchanges", 2)[1]
    assert all(part in shown for part in ('"name": "check"', "tool:\n1 changes pass."))


def test_a_hub_waits_for_its_builder_in_mid_conversation_and_asks_nothing_twice(
    tmp_path, model, monkeypatch
):
    others = CatalogKernel.answer

    def answer(kernel, question):
        excerpts = json.dumps(dict.fromkeys(question.names, "void schedule(void)"))
        return excerpts if question.kind == "excerpts" else others(kernel, question)

    monkeypatch.setattr(CatalogKernel, "answer", answer)
    looks = [call("check", changes=[GOOD]), call("source", query="schedule", path="")]
    model.respond = Chat([looks, [submit(experiment(GOOD, "CONFIG_HZ_100=y"))]])
    llm = {"base_url": model.url, "model": "m", "cache": False}
    with closing(Hub(tmp_path / "hub", now=Clock())) as hub:
        fleet = Fleet(hub, 4, step=500, campaign={"trials": 1}, llm=llm)
        fleet.gain = lambda names: 1.1 if GOOD in names else 1
        search = fleet.coordinator.search

        def search_as_after_a_restart():
            fleet.coordinator.advisor = None
            search()

        fleet.coordinator.search = search_as_after_a_restart
        campaign = fleet.campaign()
    assert (len(model.requests), bool(campaign["champion"])) == (2, True)
    assert all(told in said(model.requests[1]) for told in ("1 changes pass", "void schedule"))


def test_a_run_through_the_relay_is_replayed_and_summed_up(tmp_path):
    for number, calls in enumerate(ROUNDS, 1):
        reply = {"calls": [{"tool": tool, "arguments": arguments} for tool, arguments in calls]}
        (tmp_path / f"{number:03}.reply.json").write_text(json.dumps(reply))
    (tmp_path / "003.request.txt").write_text("Another request.")
    with Relay(tmp_path, waits=False).running() as relay:
        _, trials = board(tmp_path / "state", relay.url).run()
    assert champion(trials).observation.against_stock.ratio == pytest.approx(1.2, abs=0.01)
    run = {"status": "finished", "requests": 4, "differing": len(relay.differing)}
    done = {
        ("quick", arm): run | {"trials": [trial.dump() for trial in some]}
        for arm, some in (("catalog", trials[:1]), ("conversation", trials))
    }
    row = advisors.summary(done).splitlines()[2].split()
    assert (float(row[6]), row[7]) == (pytest.approx(5.7, abs=0.5), "(better)")
    assert relay.differing == [3]


def test_a_campaign_is_replayed_from_its_ledger(tmp_path, model):
    model.respond = Chat(ROUNDS)
    _, trials = (world := board(tmp_path / "first", model.url)).run()
    exchanges = [exchange.dump() for exchange in Ledger(world.state_dir).exchanges()]
    advisors.store_exchanges(tmp_path, exchanges)
    with Relay(tmp_path, waits=False).running() as relay:
        _, replayed = board(tmp_path / "second", relay.url).run()
    assert [trial.changes for trial in replayed] == [trial.changes for trial in trials]
    assert (len(exchanges), relay.differing) == (4, [])


def test_propose_shows_the_experiments_and_a_dry_run_the_opening(tmp_path, source, model, ctl):
    ctl.settings.write_text(f'{ctl.settings.read_text()}[llm]\nbase_url="{model.url}"\nmodel="m"')
    (tmp_path / "config").write_text("CONFIG_PSI=y\n")
    words = ["propose", "--source", source, "--config", tmp_path / "config"]
    (unsent,) = ctl(*words, "--dry-run", "--json")[1]["requests"]
    model.respond = Chat(lambda request: [submit(experiment(GOOD, IDLE, percent=2))])
    text = ctl(*words)[1]
    assert unsent["request"] == model.requests[0]
    assert f"Experiment 1:\n    It gains.\n    {GOOD}\n    expects +2% in the score" in text
    assert "refused psi=0: it gives up" in text
