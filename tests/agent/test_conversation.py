"""Conversations over HTTP with a scripted model, on the toy tree."""

import json
from dataclasses import replace

import pytest

from autoosd.agent.llm.client import Client
from autoosd.agent.llm.ledger import Ledger
from autoosd.agent.llm.privacy import Scrubber
from autoosd.agent.llm.question import BadRequest, Unavailable, UnusableReply
from autoosd.agent.model import ModelAdvisor
from autoosd.build.kconfig.tree import Menu
from autoosd.change import Change
from autoosd.errors import NewerFormat
from autoosd.experiment import Expectation, Experiment, Observation, Result
from autoosd.knobs.catalog import entries
from autoosd.machine.profile import HotSymbol, WorkloadProfile
from autoosd.settings import LlmSettings, WorkloadSettings
from tests.agent.fake_chat import Chat, call, experiment, said, submit
from tests.agent.test_advisors import context_in, option
from tests.fake_llm import take_everything

LOOK = [call("options", names=["SCHEDSTATS"], help=True)]
DONE = [submit(experiment("CONFIG_SCHEDSTATS=n"))]
MUCH = [call("source", query=str(line), path="kernel/long.c") for line in (1, 61)]
FULL = {f"CONFIG_{symbol}": "y" for entry in entries().values() for symbol in entry.needs.split()}
DOWN = (503, {"error": {"message": "overloaded"}})


@pytest.fixture
def connect(model, tmp_path):
    """Each advisor is as after a reboot: it knows only what is stored."""

    def connect(play=None, caches=True, **more):
        if play:
            model.respond = Chat(play, caches)
        settings = LlmSettings(base_url=model.url, model="m", **more)
        scrubber = Scrubber({"gateway7": "host", "vm": "host"})
        client = Client(settings, Ledger(tmp_path), scrubber, lambda seconds: None)
        return ModelAdvisor(settings, client, tmp_path / "conversations")

    return connect


def assignments(advice):
    return [[change.assignment for change in plan.changes] for plan in advice.plans]


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("native_tools", [True, False])
def test_a_whole_conversation(connect, model, toy, api, native_tools):
    plan = experiment(
        ["CONFIG_SCHEDSTATS=n", "vm.swappiness=1"],
        sweeps=["sysctl:net.core.busy_poll=0..100"],
        metric="switch",
        percent=2.5,
    )
    advisor = connect([LOOK, [submit(plan, notes="Try HZ.")]], api=api, native_tools=native_tools)
    advice = advisor.advise(toy)
    assert assignments(advice) == [["CONFIG_SCHEDSTATS=n", "sysctl:vm.swappiness=1"]]
    (plan,) = advice.plans
    assert (plan.expected, advice.notes) == (Expectation(metric="switch", percent=2.5), "Try HZ.")
    assert (plan.sweeps[0].values[-1], plan.changes[0].reason) == ("100", "It helps.")
    first, second = model.requests
    assert ("tools" in first, "Counts what the scheduler does" in said(second)) == (
        native_tools,
        True,
    )
    assert advisor.usage.prompt_tokens - advisor.usage.cached_tokens == model.respond.uncached
    assert advisor.usage.cached_tokens > advisor.usage.prompt_tokens / 3


def test_thoughts_and_their_signatures_go_back_to_openais_style(connect, model, toy):
    connect([LOOK, DONE]).advise(toy)
    *_, turn, result = model.requests[1]["messages"]
    assert turn["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "sig"}}
    assert (turn["reasoning_content"], result["tool_call_id"]) == ("Hm.", "c0")


def test_anthropic_is_told_what_to_cache_and_charges_for_it(connect, model, toy):
    prices = {"prompt_price": 1e6, "cached_price": 0, "reply_price": 0}
    advisor = connect([LOOK, LOOK, DONE], api="anthropic", **prices)
    advisor.advise(toy)
    messages = model.requests[2]["messages"]
    assert ["cache_control" in json.dumps(m) for m in messages] == [False, False, True, False, True]
    assert messages[1]["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    assert messages[2]["content"][0]["tool_use_id"] == "c0"
    assert advisor.usage.cost == pytest.approx(1.25 * model.respond.uncached, abs=1)


@pytest.mark.parametrize(
    "refusals",
    [
        [(400, {"error": "llama2 does not support tools"})],
        [(400, {"message": '"auto" tool choice requires --enable-auto-tool-choice'})] * 2,
        [(500, {"error": {"message": "tools param requires --jinja flag"}})],
        [(404, {"error": {"message": "No endpoints found that support tool use"}})],
        [(400, [{"error": {"message": "Request contains an invalid argument."}}])],
        ["I see no tools here."],
    ],
)
def test_without_tools_the_calls_are_made_in_json(connect, model, toy, refusals):
    assert connect([*refusals, LOOK, DONE]).advise(toy).plans
    assert ["tools" in request for request in model.requests] == [
        *[True] * len(refusals),
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (call("options", names=["hz_*"]), "is not locked:\n  HZ_100=n (a choice) HZ_250=y"),
        (call("options", names=["CONFIG_LOG_SHIFT"]), "LOG_SHIFT=24 (from 12 to 25)"),
        (call("options", names=["LOCALVERSION"]), "CONFIG_LOCALVERSION=(text) follows from"),
        (call("options", names=["CFI_CLANG"]), "depends on CC_IS_CLANG"),
        (call("options", names=["NIC"]), "the device of [host]"),
        (call("options", names=["CANARY"]), "is locked, as it lowers a defence"),
        (call("options", names=["WATCHDOG"], help=True), "depends on PROFILING"),
        (call("options", names=["vm.swappiness"]), "sysctl:vm.swappiness=60 (from 0 to"),
        (call("options", names=["sysctl:vm.swapiness"]), "There is sysctl:vm.swappiness"),
        (call("source", query="count()"), "[if CONFIG_SCHEDSTATS]\nvoid count(void)\n{\n vm++;"),
        (call("source", query="count", path="../outside"), "no such file or folder"),
        (call("check", changes=["CONFIG_PROFILING=n"]), "it would set CONFIG_WATCHDOG=n"),
        (call("check", changes=["CONFIG_HZ_100=y"]), "1 changes pass.\nThey also set: HZ_250=n"),
        (call("check", changes=["CONFIG_PSI=n"]), "They give up: psi"),
        (call("check", changes=["CONFIG_CFI_CLANG=y"]), "depends on CC_IS_CLANG"),
        (call("check", changes=["CONFIG_INVENTED=y"]), "CONFIG_INVENTED is not known"),
        (call("check", changes=["vm.swappiness=999"]), "it takes from 0 to"),
        (call("profile", trials=[0]), "copy_page 9.0% <- wp_page_copy"),
        (call("profile", trials=[0, 1]), "% of kernel time in copy_page: 9 to 0"),
        (call("trial", number=1), "kernel: [host] has no root"),
        (call("trial", number=9), "Error: the brief lists no trial"),
        (call("trial", number="1"), "Error: `number` must be a whole number"),
        (call("shell", command="id"), "Error: there is no such tool"),
    ],
)
def test_what_the_tools_say(connect, model, toy, wanted, expected):
    hot = HotSymbol(name="copy_page", share=0.09, callers=["wp_page_copy"])
    seen = Observation(outcome="failed", cause="a hang", profile=WorkloadProfile(seconds=1))
    context = replace(
        toy,
        stock_profile=WorkloadProfile(seconds=1, symbols=[hot]),
        results=[Result(experiment=Experiment(id=1, advisor="", own=[]), observation=seen)],
        failure_logs=lambda number: ["kernel: vm has no root"],
    )
    connect([[wanted], DONE]).advise(context)
    assert expected in said(model.requests[1])


def test_of_many_matches_only_those_that_can_be_turned_off_are_named(connect, model):
    symbols = [option(f"DEBUG_{n}", "y" if n == 7 else "n") for n in range(40)]
    tree = Menu(title="Linux", options=[*symbols, option("SLUB_DEBUG"), option("SCHEDSTATS")])
    connect([[call("options", names=["*DEBUG*"])], DONE]).advise(context_in(tree))
    told = "41 knobs match *DEBUG*, so only some are named.\n  On, and not locked: DEBUG_7\n"
    assert told in said(model.requests[1])


def test_of_all_boot_parameters_no_locked_one_is_named(connect, model):
    connect([[call("options", names=["cmdline:*"])], DONE]).advise(context_in(config=FULL))
    named = said(model.requests[1]).partition("Not locked: ")[2].split()
    assert "cmdline:psi" in named
    assert not {"cmdline:mitigations", "cmdline:cgroup.memory"}.intersection(named)


def test_a_wrong_value_of_a_locked_parameter_is_refused_for_the_lock(connect, model):
    wrong = call("check", changes=["cmdline:cgroup.memory=nosocket,nokmem"])
    connect([[wrong], DONE]).advise(context_in(config=FULL))
    assert "nokmem is refused: it lowers a defence" in said(model.requests[1])


def test_single_changes_stand_alone_and_get_a_reason(connect, toy):
    plan = experiment(changes=["SCHEDSTATS=n", "CONFIG_WATCHDOG=n", "vm.swappiness=3"])
    (plan,) = connect([[submit(plan)]] * 2).advise(toy).plans
    reasons = [entries()["CONFIG_SCHEDSTATS=n"].why, "It gains."]
    assert [change.reason for change in plan.changes] == reasons


@pytest.mark.parametrize("send_workload", [True, False])
def test_the_workloads_commands_are_sent_only_on_request(connect, model, toy, send_workload):
    load = WorkloadSettings(
        command="/opt/bin/redis-benchmark -h localhost -P 16", setup="token=abc"
    )
    judge = replace(toy.judge, suite="workload", workload=load)
    connect([DONE], send_workload=send_workload).advise(replace(toy, judge=judge))
    brief = said(model.requests[0])
    assert all(told in brief for told in ("redis-benchmark", "the loopback address"))
    assert ("-P 16" in brief, "abc" in brief) == (send_workload, False)


def test_the_default_plan_has_nothing_that_the_gate_would_refuse(connect, model, toy):
    connect([DONE]).advise(toy)
    assert toy.open_move(entries()["CONFIG_PROFILING=n"])  # it takes the watchdog along
    assert ("SCHEDSTATS=n" in said(model.requests[0]), "PROFILING" in said(model.requests[0])) == (
        True,
        False,
    )


@pytest.mark.parametrize("accepts", [True, False])
def test_a_submission_with_refusals_may_be_mended_once(connect, model, toy, accepts):
    ruinous = experiment(["CONFIG_HZ_100=y", "CONFIG_WATCHDOG=n"], "CONFIG_PSI=n")
    builds = [submit(ruinous, experiment("CONFIG_SCHEDSTATS=n"))]
    advice = connect([builds, [submit()] if accepts else builds]).advise(
        replace(toy, builds_left=1)
    )
    assert "CONFIG_HZ_100=y is refused: it stands or falls with" in said(model.requests[1])
    assert "Experiment 2: No build is left" in said(model.requests[1])
    assert (assignments(advice), len(advice.refused)) == ([["CONFIG_PSI=n"]], 2)


SLICE, NO_DEBUG = "sched:min_granularity_ns=10000000", "CONFIG_SCHED_DEBUG=n"
WITHDRAWAL = {"withdraw": ["sched:min_granularity_ns"]}


@pytest.mark.parametrize(
    ("champion", "turn", "is_told"),
    [
        ([SLICE], call("check", changes=[NO_DEBUG]), True),
        ([SLICE], submit(experiment(NO_DEBUG)), True),
        ([], submit(experiment(SLICE), experiment(NO_DEBUG)), True),
        ([SLICE], submit(experiment(NO_DEBUG, WITHDRAWAL)), False),
        (["cmdline:psi=0"], submit(experiment("CONFIG_PSI=n")), False),  # the symbol does the same
    ],
)
def test_the_model_hears_of_a_value_that_its_build_would_lose(
    connect, model, champion, turn, is_told
):
    tree = Menu(title="Linux", options=[option(s) for s in ("SCHED_DEBUG", "DEBUG_FS", "PSI")])
    context = context_in(tree, runtime={"sched:min_granularity_ns": "750000"})
    rules = replace(context.rules, inherited=[Change.parse(each) for each in champion])
    advice = connect([[turn], [submit()]]).advise(replace(context, rules=rules))
    told = f"lose {SLICE}: it can have no effect without CONFIG_SCHED_DEBUG"
    assert [told in said(request) for request in model.requests[1:]] == [True] * is_told
    assert len(advice.plans) == len(turn[1].get("experiments", []))


@pytest.mark.parametrize("caches", [True, False])
@pytest.mark.parametrize("calls", [LOOK, MUCH * 4])
@pytest.mark.parametrize("more", [{}, {"api": "anthropic"}, {"window_tokens": 16_000}])
def test_a_model_that_never_stops_is_told_when_to_submit(connect, model, toy, caches, calls, more):
    advisor = connect(lambda r: DONE if "must call `submit`" in said(r) else calls, caches, **more)
    assert advisor.advise(toy).plans
    assert 3 <= len(model.requests) <= 12
    assert model.respond.uncached <= 40_000
    if not more:
        assert [tool["function"]["name"] for tool in model.requests[-1]["tools"]] == ["submit"]


def test_after_an_outage_and_a_reboot_it_goes_on_where_it_was(connect, model, toy, tmp_path):
    with pytest.raises(Unavailable, match="overloaded"):
        connect([LOOK, *[DOWN] * 4]).advise(toy)
    advice = connect([DONE]).advise(replace(toy, runtime={}))
    assert model.requests[-1] == model.requests[1]
    assert (connect().advise(toy), len(model.requests)) == (advice, 6)
    (stored,) = (tmp_path / "conversations").iterdir()
    assert (json.loads(stored.read_text())["calls_left"], stored.stat().st_mode & 0o77) == (10, 0)


def test_a_request_during_which_the_daemon_dies_is_charged(connect, toy, monkeypatch):
    sent = []

    def die(url, headers, content, seconds):
        sent.append(content)
        raise KeyboardInterrupt

    monkeypatch.setattr("autoosd.agent.llm.transport.post", die)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            connect(method="conversation", conversation_calls=2).advise(toy)
    with pytest.raises(UnusableReply, match="submitted nothing"):
        connect(method="conversation", conversation_calls=2).advise(toy)
    assert len(sent) == 2


def test_a_damaged_transcript_is_begun_anew_and_a_newer_one_refused(connect, model, toy, tmp_path):
    connect([DONE, DONE]).advise(toy)
    (stored,) = (tmp_path / "conversations").iterdir()
    stored.write_text('{"brief"')
    assert (bool(connect().advise(toy).plans), len(model.requests)) == (True, 2)
    stored.write_text('{"version": 2}')
    with pytest.raises(NewerFormat):
        connect().advise(toy)


def walks_only(reply):
    def play(request):
        is_walk = "Answer with one JSON object." in request["messages"][0]["content"]
        return take_everything(request) if is_walk else reply

    return play


@pytest.mark.parametrize(
    "reply",
    [
        "Linux is a kernel.",
        [submit(experiment("CONFIG_INVENTED=y"))],
        (400, {"error": {"message": "the request exceeds the available context size"}}),
    ],
)
def test_a_model_that_cannot_converse_walks_in_the_same_allowance(connect, model, toy, reply):
    assert connect(walks_only(reply)).advise(toy).changes
    assert len(model.requests) <= 12
    with pytest.raises(UnusableReply):
        connect(method="conversation").advise(toy)


def test_one_that_has_spent_the_allowance_walks_at_the_next_attempt(connect, model, toy):
    with pytest.raises(UnusableReply, match="only `submit` is left"):
        connect(walks_only(LOOK)).advise(toy)
    assert len(model.requests) <= 12
    assert connect().advise(toy).changes


def test_a_transcript_that_the_server_refuses_is_not_sent_for_ever(connect, toy):
    refusal = (400, {"error": {"message": "messages.1: invalid signature"}})
    with pytest.raises(BadRequest):
        connect([refusal], method="conversation").advise(toy)
    with pytest.raises(UnusableReply, match="invalid signature"):
        connect([LOOK, refusal], method="conversation").advise(toy)
    assert connect([DONE], method="conversation").advise(toy).plans


def test_a_small_window_walks_at_once(connect, model, toy):
    assert connect(window_tokens=8000).advise(toy).changes
    assert not any("tools" in request for request in model.requests)


def test_the_brief_keeps_to_its_room(connect, model, toy):
    results = [Result(experiment=Experiment(id=n, advisor="", own=[])) for n in range(1, 2000)]
    connect([DONE]).advise(replace(toy, objective="\u541e" * 5000, results=results))
    assert "Trial 1999" in said(model.requests[0])
    assert model.respond.uncached < 10_000
