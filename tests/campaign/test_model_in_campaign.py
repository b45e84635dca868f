"""A campaign on a fake board, advised over HTTP by a scripted model."""

import pytest

from autoosd.agent.llm.question import Unavailable
from autoosd.agent.model import KeepsFailing
from autoosd.search.proposal import choose_advisor
from autoosd.settings import LlmSettings
from tests.agent.test_advisors import context_in, large_tree
from tests.fake_llm import completion, take_everything
from tests.fakes import World


def advised(tmp_path, model, **llm):
    world = World(tmp_path / "state", trials=3)
    world.settings.llm = LlmSettings(base_url=model.url, model="m", **{"method": "walk"} | llm)
    world.advisor = choose_advisor(world.settings.llm, world.state_dir)
    return world


def test_a_later_round_is_told_the_scores_and_every_exchange_can_be_read(tmp_path, model, ctl):
    world = advised(tmp_path, model)
    world.board.speed = lambda words: 1.1 if "psi=0" in words else 1
    world.run()
    prompt = model.requests[-1]["messages"][1]["content"]
    assert all(told in prompt for told in ("copy_page 9%", "of stock for throughput: cmdline:"))
    listed = ctl("exchanges", "--json")[1]
    assert len(listed["exchanges"]) == listed["last_day"]["calls"] == len(model.requests)
    assert ctl("exchanges", len(model.requests), "--json")[1]["request"] == model.requests[-1]
    assert prompt in ctl("exchanges", len(model.requests))[1]


def test_with_its_budget_spent_the_campaign_waits_and_says_so(tmp_path, model, ctl):
    world, said = advised(tmp_path, model, daily_calls=1), []

    def sleep(seconds):
        said.append(ctl("status")[1])
        world.settings.llm.daily_calls = 100

    world.board.sleep = sleep
    campaign, trials = world.run()
    assert "active: waiting: the model's budget is spent: llm.daily_calls is 1" in said[0]
    assert (campaign.status, {trial.experiment.advisor for trial in trials}) == (
        "finished",
        {"model m"},
    )
    assert model.requests.count(model.requests[0]) == 1  # the interrupted search was not paid twice


def test_or_it_goes_on_with_the_catalog_and_says_so(tmp_path, model, capsys):
    model.respond = lambda request: (429, {"error": {"message": "insufficient_quota"}})
    _, trials = advised(tmp_path, model, unavailable="catalog").run()
    assert {trial.experiment.advisor for trial in trials} == {
        "catalog, standing in for the model m"
    }
    assert "going on with the catalog: the model at" in capsys.readouterr().err


LOG_IN_PAGE = (200, "<html><title>Log in</title></html>")
CUT_OFF = completion("<think>First, the", "length")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((200, {"error": {"message": "no provider"}}), 'the error "no provider"'),
        (LOG_IN_PAGE, 'a web page, titled "Log in"'),
        (CUT_OFF, "was cut off at 8192 tokens"),
        (completion('{"status": "warming up"}'), "warming up"),
        (completion('{"options": [{"setting": "CONFIG_X=y", "effect": "raises"}]}'), "CONFIG_X"),
    ],
)
def test_the_campaign_waits_for_a_usable_reply_and_says_why(tmp_path, model, ctl, reply, cause):
    world, said = advised(tmp_path, model), []
    model.respond = lambda request: reply

    def sleep(seconds):
        said.append(ctl("status")[1])
        model.respond = take_everything

    world.board.sleep = sleep
    campaign, trials = world.run()
    assert "active: waiting: the model at" in said[0]
    assert cause in said[0]
    assert (campaign.status, {trial.experiment.advisor for trial in trials}) == (
        "finished",
        {"model m"},
    )


def test_picks_that_were_never_explained_are_not_an_empty_search(tmp_path, model):
    def respond(request):
        explaining = "short explanation" in request["messages"][1]["content"]
        return CUT_OFF if explaining else take_everything(request)

    world, model.respond = advised(tmp_path, model), respond
    world.board.sleep = lambda seconds: None
    with pytest.raises(KeepsFailing, match="cut off"):
        world.run()


def test_the_end_of_the_catalog_is_not_the_end_of_a_model_that_is_down(tmp_path, model):
    model.respond = lambda request: LOG_IN_PAGE
    advisor = advised(tmp_path, model, unavailable="catalog").advisor
    with pytest.raises(Unavailable, match="Log in"):
        advisor.advise(context_in(large_tree(depth=0), stages=["kconfig"]))


def test_unusable_replies_are_not_paid_for_without_end(tmp_path, model):
    world = advised(tmp_path, model)
    world.board.sleep = lambda seconds: None
    model.respond = lambda request: CUT_OFF
    with pytest.raises(KeepsFailing, match=r"5 searches failed: .* was cut off"):
        world.run()
    assert len(model.requests) <= 5 * 3 + 1


def test_a_model_that_finds_nothing_does_end_the_campaign(tmp_path, model):
    model.respond = lambda request: completion('{"options": [], "menus": []}')
    campaign, trials = advised(tmp_path, model).run()
    assert (campaign.note, trials) == ("the advisor has nothing more to try", [])


def test_propose_fails_with_the_cause(tmp_path, source, model, ctl):
    ctl.settings.write_text(f'{ctl.settings.read_text()}[llm]\nbase_url="{model.url}"\nmodel="m"')
    (tmp_path / "config").write_text("CONFIG_PSI=y\n")
    for reply, cause in ((LOG_IN_PAGE, "Log in"), (CUT_OFF, "cut off")):
        model.respond = lambda request, reply=reply: reply
        status, _, errors = ctl("propose", "--source", source, "--config", tmp_path / "config")
        assert (status, cause in errors) == (1, True)


def test_a_dry_run_prints_the_very_request(tmp_path, source, model, ctl):
    ctl.settings.write_text(f'{ctl.settings.read_text()}[llm]\nbase_url="{model.url}"\nmodel="m"')
    (tmp_path / "config").write_text("CONFIG_PSI=y\n")
    words = ["propose", "--source", source, "--config", tmp_path / "config", "--json"]
    unsent = ctl(*words, "--dry-run")[1]["requests"]
    assert not model.requests
    ctl(*words)
    assert unsent[0]["request"] == model.requests[0]


def test_the_question_about_a_failure_can_be_previewed(tmp_path, model, ctl):
    world = advised(tmp_path, model)
    world.board.sick = lambda words: "psi=0" in words
    world.run()
    sent = len(model.requests)
    ctl.settings.write_text(f'[llm]\nbase_url="{model.url}"\nmodel="m"')
    assert "How it failed: the health check failed: link:eth0" in ctl("preview", 1)[1]
    assert (ctl("preview", 2)[0], len(model.requests)) == (2, sent)
