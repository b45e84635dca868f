"""Calls of tools in plain JSON, for a server that has no native ones."""

from dataclasses import replace

from autoosd.agent.llm import replies
from autoosd.agent.llm.question import Call, Json, Question, Tool, Turn, compact, object_of
from autoosd.schema import parse_json

_HOW = """
To call tools, answer with one JSON object and nothing else:
{"calls": [{"tool": "NAME", "arguments": {...}}, ...]}
The tools, each with the schema of its arguments:
"""


def without_tools(question: Question) -> Question:
    """Return a question with tools as one that asks for JSON, with its turns as plain text."""
    listing = (f"- {t.name}: {t.description} {compact(t.parameters)}" for t in question.tools)
    calls = [_call_of(tool) for tool in question.tools if question.must_call in (None, tool.name)]
    return replace(
        question,
        system=question.system + _HOW + "\n".join(listing),
        schema=object_of(calls=Json(type="array", items={"anyOf": calls}, minItems=1, maxItems=8)),
        tools=(),
        turns=[_as_text(turn) for turn in question.turns],
    )


def _call_of(tool: Tool) -> Json:
    return object_of(tool=Json(type="string", enum=[tool.name]), arguments=tool.parameters)


def _as_text(turn: Turn) -> Turn:
    if not turn.calls:
        return turn
    calls = [{"tool": call.tool, "arguments": call.arguments} for call in turn.calls]
    results = (f"Result {number}:\n{text}" for number, text in enumerate(turn.results, 1))
    return turn.but(text=compact({"calls": calls}), calls=[], remark="\n\n".join(results))


def read(text: str) -> Turn:
    """Return the turn that a model's text stands for. It has no calls if none is found in it."""
    answer = replies.find_answer(text, lambda found: isinstance(found.get("calls"), list))
    calls = [
        Call(
            tool=replies.storable(str(call.get("tool"))),
            arguments=replies.arguments_of(call.get("arguments")),
        )
        for call in (parse_json(answer)["calls"] if answer else ())
        if isinstance(call, dict)
    ]
    return Turn(calls=calls) if calls else Turn(text=text)
