"""Conversations with llama.cpp's real server. A tiny model shows the wire, and no good advice.

Build 7880 makes native calls with any model. Build 9222 needs one whose template has tools.

AUTOOSD_TEST_GGUF=SmolLM2-360M-Instruct.gguf pytest -m long tests/agent/test_llama_server.py
"""

import json
import os
import socket
import time
from contextlib import suppress

import httpx
import pytest

from autoosd.agent.advisor import Advice
from autoosd.agent.conversation import NotHeld
from autoosd.agent.llm.client import Client
from autoosd.agent.llm.ledger import Ledger
from autoosd.agent.model import ModelAdvisor
from autoosd.host import process
from autoosd.settings import LlmSettings

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def server():
    if not (os.environ.get("AUTOOSD_TEST_GGUF") and process.which("llama-server")):
        pytest.skip("it needs llama-server, and a model in AUTOOSD_TEST_GGUF")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv = ["llama-server", "--model", os.environ["AUTOOSD_TEST_GGUF"], "--port", str(port)]
    argv += ["--host", "127.0.0.1", "--ctx-size", "8192", "--threads", "1", "--parallel", "1"]
    argv += ["--jinja", "--repeat-penalty", "1.2"]  # or a tiny model never ends a list
    # Much faster where the server was built for any x86-64 processor.
    argv += ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    with process.started(argv, output=None) as child:
        while child.poll() is None:
            with suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}/health").is_success:
                    break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"


@pytest.mark.parametrize(
    ("api", "native_tools"), [("openai", True), ("anthropic", True), ("openai", False)]
)
def test_a_conversation_completes(server, toy, tmp_path, api, native_tools):
    settings = LlmSettings(
        api=api,
        base_url=server,
        model="tiny",
        method="conversation",
        native_tools=native_tools,
        conversation_calls=3,
        temperature=0,
        reply_tokens=400,
        timeout_seconds=900,
    )
    client = Client.here(settings, tmp_path)
    try:
        advice = ModelAdvisor(settings, client).advise(toy)
    except NotHeld as error:  # so small a model invents its knobs
        advice = Advice([])
        assert "nothing passes" in error.cause
    finally:
        exchanges = list(Ledger(tmp_path).exchanges())
        print(client.usage, *(x.answer or x.reply for x in exchanges), sep="\n")
    print(advice)
    called = [call["tool"] for x in exchanges if x.answer for call in json.loads(x.answer)["calls"]]
    assert "submit" in called
    assert ("tools" in json.loads(exchanges[-1].request)) == native_tools
    assert client.usage.cached_tokens > 0 or api == "anthropic"  # where build 7880 reports none
    assert client.usage.prompt_tokens - client.usage.cached_tokens <= 40_000
    assert all(toy.is_open(change) for plan in advice.plans for change in plan.changes)
