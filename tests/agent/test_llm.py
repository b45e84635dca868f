import json
import socketserver
import sqlite3
import time
from contextlib import suppress

import pytest

from autoosd.agent.llm.client import Client
from autoosd.agent.llm.ledger import Ledger
from autoosd.agent.llm.privacy import Scrubber
from autoosd.agent.llm.question import (
    Allowance,
    AllowanceSpent,
    Question,
    Unavailable,
    UnusableReply,
)
from autoosd.errors import AutoosdError
from autoosd.settings import LlmSettings
from tests.conftest import serving
from tests.fake_llm import ScriptedModel, completion, message

GOOD = completion('{"a": 1}')
KEY = "sk-very-secret"
SCHEMA = {"type": "array", "maxItems": 2, "items": {"type": "string", "maxLength": 9}}


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def now():
    return [1e9]


@pytest.fixture
def ledger(tmp_path, now):
    return Ledger(tmp_path, clock=lambda: now[0])


@pytest.fixture
def connect(model, pauses, ledger, monkeypatch):
    monkeypatch.setenv("AUTOOSD_LLM_API_KEY", KEY)

    def connect(**more):
        settings = LlmSettings(**{"base_url": f"{model.url}/", "model": "m", "cache": False} | more)
        return Client(settings, ledger, Scrubber({"gateway7": "host"}), pauses.append)

    return connect


@pytest.fixture
def client(connect):
    return connect()


def ask(client, prompt="prompt", calls=20):
    return client.ask(Question("step", "system", prompt, SCHEMA), Allowance(calls, 40_000))


def error(status, message, *headers):
    return status, {"error": {"message": message}}, *headers


def test_the_request(client, model):
    model.script = [GOOD]
    assert ask(client) == {"a": 1}
    assert (model.path, model.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert set(model.requests[0]) == {"model", "messages", "max_tokens", "response_format"}
    assert (client.usage.calls, client.usage.prompt_tokens) == (1, 10)


def test_a_systemd_credential_comes_before_the_environment(connect, model, tmp_path, monkeypatch):
    (tmp_path / "llm-key").write_text("from-systemd\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("AUTOOSD_LLM_API_KEY", KEY)
    model.script = [GOOD]
    ask(connect())
    assert model.headers["Authorization"] == "Bearer from-systemd"


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"a": 1}\n```',
        '<think>{"a": 2}</think> So: {"a": 1}.',
        'Of {these}, I take {"a": 1}',
        [{"type": "thinking"}, {"type": "text", "text": '{"a"'}, {"type": "text", "text": ": 1}"}],
    ],
)
def test_json_is_found_in_its_wrapping(client, model, text):
    model.script = [completion(text)]
    assert ask(client) == {"a": 1}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion(None), "did not answer"),
        (completion('{"a": '), "did not answer"),
        (completion('<think>Perhaps {"a": 1}, or'), 'but said "<think>Perhaps'),
        (completion('{"a": 1}', "length"), "cut off at 2000 tokens.*raise llm.reply_tokens"),
        (completion('{"a": 1}', "content_filter"), "declined"),
        (completion('{"a":' * 50_000), "did not answer"),
        ((200, []), "no chat completion"),
        ((200, {"choices": [], "usage": 3}), "no chat completion"),
        ((200, " " * (2 << 20)), "more than 1 MiB"),
    ],
)
def test_an_unusable_reply_is_an_error_that_says_why(connect, model, ledger, reply, cause):
    model.script, client = [reply], connect(reply_tokens=2000)
    with pytest.raises(UnusableReply, match=cause):
        ask(client)
    assert (client.usage.unusable_replies, ledger.last_day().calls) == (1, 1)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"error": {"message": f"no credit for {KEY}"}}, r'the error "no credit for \[key\]"'),
        ({"error": "model not loaded"}, "model not loaded"),
        ([{"error": {"message": "overloaded"}}], "overloaded"),
        ({"object": "error", "message": "engine is dead"}, "engine is dead"),
        ({"choices": [{"error": {"message": "provider failed"}}]}, "provider failed"),
        ("\n<!DOCTYPE html><title>Sign in &amp; go</title>", 'web page, titled "Sign in & go"'),
    ],
)
def test_http_200_from_no_model_is_an_outage_and_costs_nothing(client, model, ledger, body, cause):
    model.script = [(200, body)]
    with pytest.raises(Unavailable, match=cause) as raised:
        ask(client)
    assert (type(raised.value), ledger.last_day().calls) == (Unavailable, 0)


def test_a_model_that_thinks_is_given_room_from_then_on(client, model):
    model.respond = lambda request: (
        GOOD if request["max_tokens"] > 4000 else completion("", "length")
    )
    assert ask(client) == ask(client) == {"a": 1}
    assert [request["max_tokens"] for request in model.requests] == [1500, 8192, 8192]


def test_thoughts_that_are_only_in_the_total_are_charged(client, model, ledger):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 912}
    model.script = [(200, GOOD[1] | {"usage": usage})]
    ask(client)
    assert ledger.last_day().completion_tokens == 902


def test_a_limit_that_is_too_large_is_not_raised(client, model):
    said = "'max_tokens' or 'max_completion_tokens' is too large for the context length"
    model.script = [error(400, said)]
    with pytest.raises(AutoosdError, match=r"llm\.window_tokens"):
        ask(client)
    assert len(model.requests) == 1


def test_a_window_that_the_server_states_is_kept_to(connect, model):
    said = "'max_tokens' or 'max_completion_tokens' is too large: 8192. "
    model.script = [error(400, said + "This model's maximum context length is 4096 tokens"), GOOD]
    assert ask(connect(reasoning_effort="low")) == {"a": 1}
    first, second = (request["max_tokens"] for request in model.requests)
    assert (first, 4000 < second < 4096) == (8192, True)


def test_the_reasoning_effort_is_sent_in_each_style(connect, model):
    model.script = [GOOD, error(400, "adaptive thinking is not supported"), message('{"a": 1}')]
    ask(connect(reasoning_effort="high"))
    ask(connect(reasoning_effort="high", api="anthropic"))
    openai, anthropic, older = model.requests
    assert (openai["reasoning_effort"], anthropic["thinking"]) == ("high", {"type": "adaptive"})
    assert (older["output_config"]["effort"], "thinking" in older) == ("high", False)


def test_azure_is_asked_again_in_the_version_that_it_names(connect, model):
    said = "Model o3 is enabled only for api versions 2024-12-01-preview and later"
    model.script = [error(400, said), GOOD]
    assert ask(connect(api_version="2024-10-21")) == {"a": 1}
    assert model.path.endswith("?api-version=2024-12-01-preview")


def test_geminis_delay_and_its_refusal_of_a_schema(client, model, pauses):
    delay = {"message": "quota", "details": [{"retryDelay": "17s"}]}
    vague = {"message": "Request contains an invalid argument.", "status": "INVALID_ARGUMENT"}
    model.script = [(429, [{"error": delay}]), (400, [{"error": vague}]), GOOD]
    assert (ask(client), pauses) == ({"a": 1}, [17])
    assert model.requests[2]["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize(
    ("start", "drop"),
    [(b"HTTP/1.1 200 OK\r\n", b"X: y\r\n"), (b"", b"HTTP/1.1 102 Processing\r\n\r\n")],
)
def test_a_server_that_drips_is_hung_up_on(connect, start, drop):
    class Dripping(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                self.request.sendall(start)
                for _ in range(200):
                    self.request.sendall(drop)
                    time.sleep(0.1)

    with serving(socketserver.TCPServer(("127.0.0.1", 0), Dripping)) as server:
        client = connect(base_url=f"http://127.0.0.1:{server.server_address[1]}", timeout_seconds=1)
        with pytest.raises(Unavailable, match="no whole reply came in 1 s"):
            ask(client, calls=1)


def test_exchanges_from_the_future_count_for_one_day(connect, model, now):
    model.respond, client = lambda request: GOOD, connect(daily_calls=1)
    now[0] += 10**8
    ask(client)
    now[0] -= 10**8
    with pytest.raises(Unavailable, match="budget is spent"):
        ask(client)
    now[0] += 86401
    assert ask(client) == {"a": 1}


def test_it_steps_down_and_remembers(client, model):
    model.script = [
        error(400, "Use max_completion_tokens instead"),
        error(400, "response_format json_schema is not supported"),
        error(400, "response_format is not supported"),
        GOOD,
        GOOD,
    ]
    assert ask(client) == ask(client) == {"a": 1}
    assert model.requests[2]["response_format"] == {"type": "json_object"}
    assert set(model.requests[4]) == {"model", "messages", "max_completion_tokens"}


def test_it_waits_as_long_as_it_is_told(client, model, pauses):
    model.script = [
        error(429, "", ("retry-after", "7")),
        error(503, "", ("retry-after-ms", "250")),
        error(500, "", ("retry-after", "Wed, 01 Jan 2200 00:00:00 GMT")),
        GOOD,
    ]
    assert (ask(client), pauses) == ({"a": 1}, [7, 0.25, 60])


@pytest.mark.parametrize(
    ("reply", "requests", "message"),
    [
        (error(401, f"wrong key {KEY[:9]}..."), 1, "the key was refused; set llm.key_file"),
        (error(400, "API key not valid. Please pass a valid API key."), 1, "the key was refused"),
        (error(403, f"Invalid API key {KEY[:9]}"), 1, "the key was refused"),
        (error(403, f"{KEY[:9]}*** has no access to m"), 1, "no access to m; check that the acc"),
        (error(400, "Unsupported parameter: reasoning_effort"), 1, "llm.reasoning_effort"),
        (error(404, f"no such model\nfor {KEY}"), 1, r"no such model for \[key\]; check llm"),
        (error(429, "insufficient_quota"), 1, "quota"),
        (error(429, "enforced_spend_limit_reached"), 1, "quota"),
        (error(400, "the request exceeds the available context size"), 1, "llm.window_tokens"),
        (error(529, "Overloaded"), 4, "HTTP 529"),
        (error(500, "oops"), 4, "HTTP 500: oops"),
    ],
)
def test_refusals(client, model, ledger, reply, requests, message):
    model.respond = lambda request: reply
    with pytest.raises(AutoosdError, match=message) as raised:
        ask(client)
    assert len(model.requests) == requests
    assert KEY[:9] not in str(raised.value) + str(list(ledger.exchanges()))
    assert isinstance(raised.value, Unavailable) == (reply[0] >= 429)
    assert ledger.last_day().calls == 0


def test_a_model_that_is_down_costs_nothing(connect, ledger):
    with ScriptedModel() as closed:
        client = connect(base_url=closed.url)
    with pytest.raises(Unavailable, match=r"cannot reach the model at .*; start it"):
        ask(client)
    assert not list(ledger.exchanges())


@pytest.mark.parametrize("tail", ["", "/openai", "/openai/deployments/my%20gpt"])
def test_azure(connect, model, tail):
    model.script = [GOOD]
    ask(
        connect(
            base_url=model.url.removesuffix("/v1") + tail, model="my gpt", api_version="2024-10-21"
        )
    )
    assert model.path == "/openai/deployments/my%20gpt/chat/completions?api-version=2024-10-21"
    assert (model.headers["api-key"], model.headers["Authorization"]) == (KEY, None)


def test_anthropic(connect, model):
    client = connect(api="anthropic")
    good = message('{"a": 1}')
    model.script = [good, error(400, "output_config: not permitted"), good]
    assert (ask(client), ask(client), client.usage.prompt_tokens) == ({"a": 1}, {"a": 1}, 20)
    assert (model.path, model.headers["x-api-key"]) == ("/v1/messages", KEY)
    assert model.headers["anthropic-version"] == "2023-06-01"
    assert model.requests[0] == {
        "model": "m",
        "system": "system",
        "messages": [{"role": "user", "content": "prompt"}],
        "max_tokens": 8192,
        "output_config": {
            "format": {
                "type": "json_schema",
                "schema": {"type": "array", "items": {"type": "string"}},
            }
        },
    }
    assert "output_config" not in model.requests[2]


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "schema_enforcement_failed"])
def test_only_a_finished_turn_is_an_answer(connect, model, reason):
    model.script = [message('{"a": 1}', reason)]
    with pytest.raises(UnusableReply):
        ask(connect(api="anthropic"))


def test_the_reply_gets_what_the_prompt_leaves_of_the_window(connect, model):
    model.script = [message('{"a": 1}')]
    ask(connect(api="anthropic", window_tokens=4000), "word " * 1500)
    assert 2000 < model.requests[0]["max_tokens"] < 2500


def test_an_answer_is_paid_for_once_and_a_useless_one_is_not_kept(connect, model):
    model.script = [completion("no"), GOOD, GOOD]
    with pytest.raises(UnusableReply):
        ask(connect(cache=True))
    assert ask(connect(cache=True)) == ask(connect(cache=True)) == {"a": 1}
    assert len(model.requests) == 2
    ask(connect(cache=True, model="another"))
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    "budget",
    [
        {"daily_calls": 2},
        {"daily_tokens": 2100},
        {"daily_cost": 2.1, "prompt_price": 1000, "reply_price": 1000},
    ],
)
def test_a_budget_outlives_the_process_and_lasts_a_day(connect, model, now, budget):
    status, body = GOOD
    model.respond = lambda _: (
        status,
        body | {"usage": {"prompt_tokens": 50, "completion_tokens": 400}},
    )
    assert ask(connect(**budget)) == ask(connect(**budget)) == {"a": 1}
    with pytest.raises(Unavailable, match=f"budget is spent: llm.{next(iter(budget))}"):
        ask(connect(**budget))
    now[0] += 86401
    assert (ask(connect(**budget)), len(model.requests)) == ({"a": 1}, 3)


@pytest.mark.parametrize("count", [-5, 10**30, "9", None, float("nan")])
def test_a_wild_count_of_tokens_is_replaced_by_the_estimate(client, model, ledger, count):
    model.script = [
        (200, GOOD[1] | {"usage": {"prompt_tokens": count, "completion_tokens": count}})
    ]
    assert ask(client) == {"a": 1}
    assert 32 < ledger.last_day().prompt_tokens < 100


def test_refused_requests_count_against_a_search(client, model):
    model.script = [error(400, "no response_format"), error(400, "no response_format")]
    with pytest.raises(AllowanceSpent):
        ask(client, calls=2)
    assert len(model.requests) == 2


def test_the_record_has_what_was_sent_and_is_private(client, model, ledger, tmp_path):
    model.script = [GOOD]
    ask(client, f"gateway7 at 10.1.2.3 uses {KEY}")
    (exchange,) = ledger.exchanges()
    assert json.loads(exchange.request) == model.requests[0]
    assert model.requests[0]["messages"][1]["content"] == "[host] at [address] uses [key]"
    assert (tmp_path / "exchanges.sqlite").stat().st_mode & 0o777 == 0o600


def test_a_newer_record_is_refused(ledger, tmp_path):
    db = sqlite3.connect(tmp_path / "exchanges.sqlite")
    db.execute("PRAGMA user_version = 2")
    db.close()
    with pytest.raises(AutoosdError, match="has format 2"):
        ledger.last_day()
