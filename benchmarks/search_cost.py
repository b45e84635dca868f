"""What one conversation and one walk cost on Debian's amd64 config, whatever the model replies.

The models are scripted, and tokens are autoosd's own estimate, schemas included. The server of the
conversations counts nine tenths of that. With --settings, the [llm] table's real model walks as
well, and its server counts the tokens.

    .venv/bin/python -m benchmarks.search_cost [--settings FILE]
"""

import argparse
import itertools
import json
import random
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autoosd.agent.llm.client import Client
from autoosd.agent.llm.ledger import Ledger
from autoosd.agent.llm.privacy import Scrubber
from autoosd.agent.llm.question import BadRequest, Question, Unavailable
from autoosd.agent.model import ModelAdvisor
from autoosd.build.kconfig import config as configs
from autoosd.cli.output import table
from autoosd.search import proposal
from autoosd.settings import LlmSettings, Settings
from autoosd.settings_files import load_settings
from tests.agent.fake_chat import Chat, call, experiment, said, submit
from tests.agent.test_bad_conversations import BadModel
from tests.agent.test_bad_replies import bad_reply
from tests.conftest import serving
from tests.fake_llm import ScriptedModel, completion, everything, take_everything
from tests.trees.conftest import builder_for, fetched

PUBLISHED_TOKENS = 166_000 * 24  # the AutoOS program's 24 searches


def schema_of(request):
    return request["response_format"]["json_schema"]["schema"]


def size(request):
    system, prompt = (message["content"] for message in request["messages"])
    return Question("", system, prompt, schema_of(request)).tokens


def scripts():
    chance, count = random.Random(0), itertools.count()

    def choosy(request):
        answer = everything(schema_of(request))
        return completion(
            json.dumps({k: v[:1] if k == "options" else v for k, v in answer.items()})
        )

    def keeps_all_menus(request):
        return take_everything(request) if "menus" in str(schema_of(request)) else completion("{}")

    return {
        "takes everything": take_everything,
        "takes one option a call": choosy,
        "keeps every menu, takes nothing": keeps_all_menus,
        "malformed and ruinous": lambda request: bad_reply(schema_of(request), chance),
        "HTTP 503 to every other call": lambda r: choosy(r) if next(count) % 2 else (503, {}),
    }


def conversations():
    """Models that converse. Each is a function that makes a new one."""
    look = [call("options", names=["*DEBUG*", "HZ_*", "*NUMA*"], help=True)]
    read = [
        call("source", query=str(line), path="kernel/sched/core.c") for line in range(1, 480, 60)
    ]
    done = [submit(experiment("CONFIG_SCHEDSTATS=n"))]

    def until_told(calls):
        return lambda request: done if "must call `submit`" in said(request) else calls

    return {
        "looks once": lambda: [look, done],
        "asks little, until told to stop": lambda: until_told([call("options", names=["HZ"])]),
        "reads all it can, until told to stop": lambda: until_told(read),
        "never submits": lambda: lambda request: read,
        "malformed and ruinous": lambda: BadModel(random.Random(3)),
    }


def conversation_costs(context):
    rows = [["MODEL", "SERVER CACHES", "REQUESTS", "UNCACHED PROMPT TOKENS", "CHANGES"]]
    for (name, make), caches in itertools.product(conversations().items(), (True, False)):
        with serving(ScriptedModel()) as model:
            model.respond = server = Chat(make(), caches)
            llm = LlmSettings(base_url=model.url, model="scripted", method="conversation")
            _, changes = search(llm, context)
        rows.append(
            [name, "yes" if caches else "no", len(model.requests), server.uncached, changes]
        )
    return table(rows)


def search(llm, context):
    with tempfile.TemporaryDirectory() as folder:
        client = Client(llm, Ledger(Path(folder)), Scrubber({}), sleep=lambda seconds: None)
        changes = 0
        with suppress(Unavailable, BadRequest):
            changes = len(proposal.propose(ModelAdvisor(llm, client), context).changes)
        return client.usage, changes


def row(name, context, calls, tokens, changes):
    saving = f"1/{PUBLISHED_TOKENS / tokens:.0f}" if context.first and tokens else "-"
    return [name, "first" if context.first else "later", calls, tokens, saving, changes]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--settings", type=Path, help="with an [llm] table")
    arguments = parser.parse_args()
    builder = builder_for("6.1")
    config = builder.resolve(configs.read(fetched("6.1") / "amd64.config"))
    first = proposal.new_context(Settings(), config, builder, {})
    print(f"A conversation:\n{conversation_costs(first)}\n", flush=True)
    rounds = (first, replace(first, first=False, seed=1))
    rows = [["MODEL", "SEARCH", "CALLS", "PROMPT TOKENS", "OF PUBLISHED", "CHANGES"]]
    for (name, respond), context in itertools.product(scripts().items(), rounds):
        with serving(ScriptedModel()) as model:
            model.respond = respond
            _, changes = search(
                LlmSettings(base_url=model.url, model="scripted", method="walk"), context
            )
        sent = model.requests
        rows.append(row(name, context, len(sent), sum(map(size, sent)), changes))
    if llm := arguments.settings and load_settings(arguments.settings).llm:
        for context in rounds:
            usage, changes = search(llm.but(method="walk"), context)
            name = f"{llm.model} ({usage.unusable_replies} unusable)"
            rows.append(row(name, context, usage.calls, usage.prompt_tokens, changes))
    print(f"The walk:\n{table(rows)}")


if __name__ == "__main__":
    main()
