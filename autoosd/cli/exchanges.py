"""Commands that show what was sent to the model, and what would be."""

import json
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from autoosd.agent.advisor import Advisor, Failure
from autoosd.agent.llm.client import Rehearsal
from autoosd.agent.llm.ledger import Exchange, Ledger
from autoosd.agent.model import ModelAdvisor
from autoosd.campaign import dry_run
from autoosd.campaign.searching import BoardSearch
from autoosd.cli.machine import own_folder, settings_for_user
from autoosd.cli.output import Reply, table
from autoosd.errors import InputError, one_line
from autoosd.settings import Settings
from autoosd.trial.records import Request
from autoosd.trial.store import Store


def _data(exchange: Exchange) -> dict[str, Any]:
    shown = {key: value for key, value in exchange.dump().items() if key != "digest"}
    return shown | {
        "request": json.loads(exchange.request),
        "answer": json.loads(exchange.answer or "null"),
    }


def _content(message: dict[str, Any]) -> str:
    """Return a message's text and its calls of tools, in either style of endpoint."""
    content = message["content"]
    blocks = [{"text": content}] if isinstance(content, str) else content
    blocks = [*blocks, *(call["function"] for call in message.get("tool_calls", ()))]
    texts = (block.get("text", block.get("content", json.dumps(block))) for block in blocks)
    return "\n".join(filter(None, map(str, texts)))


def _text(exchange: Exchange) -> str:
    request = json.loads(exchange.request)
    said = [f"{message['role']}:\n{_content(message)}" for message in request.pop("messages")]
    parts = [f"POST {exchange.url}", json.dumps(request), *said]
    if exchange.status:
        parts.append(f"HTTP {exchange.status}:\n{exchange.reply}")
    lines = "\n\n".join(part.strip() for part in parts).split("\n")
    return "\n".join(one_line(line, len(line) + 1) for line in lines)


def _result(exchange: Exchange) -> str:
    if exchange.answer:
        return "ok"
    if exchange.status == 200:
        return "unusable"
    return f"HTTP {exchange.status}" if exchange.status else "no reply"


def read(arguments: Namespace) -> Reply:
    """List the exchanges with the model, or show one in full."""
    ledger = Ledger(own_folder(arguments.state_dir))
    if arguments.number:
        if not (found := list(ledger.exchanges(arguments.number))):
            raise InputError(
                f"there is no exchange {arguments.number}", "see `autoosctl exchanges`"
            )
        return Reply(_data(found[0]), _text(found[0]))
    keys = ("id", "time", "step", "status", "prompt_tokens", "completion_tokens", "cost")
    listed, rows = [], []
    for x in ledger.exchanges():
        listed.append({key: getattr(x, key) for key in keys} | {"usable": x.answer is not None})
        when = time.strftime("%F %T", time.localtime(x.time))
        rows.append([x.id, when, x.step, _result(x), x.prompt_tokens, x.completion_tokens])
    day = ledger.last_day()
    text = (
        f"{table([['EXCHANGE', 'TIME', 'STEP', 'RESULT', 'TOKENS SENT', 'RECEIVED'], *rows])}\n\n"
        f"Last 24 hours: {day.calls} calls, {day.prompt_tokens + day.completion_tokens} tokens"
        + (f", a cost of {day.cost:.4f}" if day.cost else "")
    )
    data = {"exchanges": listed, "last_day": day.dump()}
    return Reply(data, text if rows else "Nothing has been sent to a model.")


def rehearse(settings: Settings, ask: Callable[[Advisor], object]) -> Reply:
    """Call `ask` with a model advisor that sends nothing, and show the requests that it made."""
    if not settings.llm:
        return Reply({"requests": []}, "No model is set, so nothing would be sent.")
    client = Rehearsal.here(settings.llm, Path())  # it keeps no record
    ask(ModelAdvisor(settings.llm, client))
    sections = [_text(exchange) for exchange in client.unsent]
    sections.append("Nothing was sent. Real answers would steer the later requests elsewhere.")
    requests = [
        {"step": x.step, "url": x.url, "request": json.loads(x.request)} for x in client.unsent
    ]
    return Reply({"requests": requests}, f"\n\n{'-' * 80}\n".join(sections))


def preview(arguments: Namespace) -> Reply:
    """Show the requests of the next search, or the one about a failed trial."""
    settings = settings_for_user(arguments)
    with closing(Store(arguments.state_dir)) as store:
        store.detach()
        search = BoardSearch.here(store, settings)

        def next_search(model: Advisor) -> None:
            campaign = store.campaign()
            if not campaign or campaign.ended:
                campaign = dry_run.campaign(store, settings, Request())
            model.advise(search.searcher(campaign, store.trials(campaign)).advice_context())

        if not arguments.trial:
            return rehearse(settings, next_search)
        trial = store.trial(arguments.trial)
        if not trial or trial.outcome != "failed":
            raise InputError(
                f"there is no failed trial {arguments.trial}", "see `autoosctl trials`"
            )
        failure = Failure(trial.own, trial.observation.cause, search.failure_log(trial))
        return rehearse(settings, lambda model: model.suspects(failure))
