import pytest

from autoosd.errors import AutoosdError
from autoosd.llm.client import Client
from autoosd.settings import LlmSettings
from tests.fake_llm import ScriptedModel, completion

GOOD = completion('{"a": 1}')
KEY = "sk-very-secret"


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def client(model, pauses, monkeypatch):
    monkeypatch.setenv("AUTOOSD_LLM_API_KEY", KEY)
    return Client(LlmSettings(base_url=model.url + "/", model="m"), sleep=pauses.append)


def ask(client):
    return client.ask("system", "prompt", {"type": "object"})


def error(status, message, *headers):
    return status, {"error": {"message": message}}, *headers


def test_the_request(client, model):
    model.script = [GOOD]
    assert ask(client) == {"a": 1}
    assert model.authorization == f"Bearer {KEY}"
    assert set(model.requests[0]) == {"model", "messages", "max_tokens", "response_format"}
    assert (client.usage.calls, client.usage.prompt_tokens) == (1, 10)


def test_a_systemd_credential_comes_before_the_environment(model, tmp_path, monkeypatch):
    (tmp_path / "llm-key").write_text("from-systemd\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("AUTOOSD_LLM_API_KEY", KEY)
    model.script = [GOOD]
    ask(Client(LlmSettings(base_url=model.url, model="m")))
    assert model.authorization == "Bearer from-systemd"


@pytest.mark.parametrize(
    "text", ['```json\n{"a": 1}\n```', '<think>{"a": 2}</think> So: {"a": 1}.']
)
def test_json_is_found_in_its_wrapping(client, model, text):
    model.script = [completion(text)]
    assert ask(client) == {"a": 1}


@pytest.mark.parametrize(
    "reply",
    [
        completion(None),
        completion('{"a": '),
        completion('{"a": 1}', "length"),
        completion('{"a":' * 50_000),
        (200, "<html>"),
        (200, []),
        (200, {"choices": [], "usage": 3}),
        (200, " " * (2 << 20)),
    ],
)
def test_an_unusable_reply_is_no_advice(client, model, reply):
    model.script = [reply]
    assert (ask(client), client.usage.unusable_replies) == ({}, 1)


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
        (error(404, f"no such model\nfor {KEY}"), 1, r"no such model for \[key\]; check llm"),
        (error(429, "insufficient_quota"), 1, "quota"),
        (error(500, "oops"), 4, "HTTP 500: oops"),
    ],
)
def test_refusals(client, model, reply, requests, message):
    model.respond = lambda request: reply
    with pytest.raises(AutoosdError, match=message) as raised:
        ask(client)
    assert len(model.requests) == requests
    assert KEY[:9] not in str(raised.value)


def test_a_model_that_is_down():
    with ScriptedModel() as closed:
        client = Client(LlmSettings(base_url=closed.url, model="m"), sleep=lambda _: None)
    with pytest.raises(AutoosdError, match=r"cannot reach the model at .*; start it"):
        ask(client)
