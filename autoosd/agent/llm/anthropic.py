"""Anthropic's messages."""

from collections.abc import Iterator
from typing import Any

from autoosd.agent.llm.question import Call, Json, Question, Turn
from autoosd.agent.llm.replies import arguments_of
from autoosd.agent.llm.wire import ABOUT_FORMAT, ABOUT_TOOLS, Counts, CutOff, Wire
from autoosd.settings import LlmSettings

_THOUGHTS = ("thinking", "redacted_thinking")


class Anthropic(Wire):
    """The style of `POST /v1/messages`. It forces no call, which a thinking model would refuse."""

    def __init__(self, settings: LlmSettings, key: str | None) -> None:
        self._model, effort = settings.model, settings.reasoning_effort
        self.url = f"{settings.base_url.rstrip('/').removesuffix('/v1')}/v1/messages"
        self.headers = {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}
        self.thinks, self.has_tools = True, settings.native_tools
        self._effort = "low" if effort in ("none", "minimal") else effort
        self._asks_for_thoughts = effort not in (None, "none")
        self._with_schema = self._with_cache = True

    def request(self, question: Question, reply_tokens: int) -> Json:
        request = Json(model=self._model, system=question.system, max_tokens=reply_tokens)
        request["messages"] = list(_messages(question))
        if self._with_cache and (question.tools or question.turns):
            # The last mark writes this request to the cache, and the one before finds the last.
            for message in request["messages"][-3::2] if question.turns else request["messages"]:
                if isinstance(message["content"], str):
                    message["content"] = [Json(type="text", text=message["content"])]
                message["content"][-1]["cache_control"] = {"type": "ephemeral"}
        output = Json(effort=self._effort) if self._effort else Json()
        if question.tools:
            request["tools"] = [
                Json(name=tool.name, description=tool.description, input_schema=tool.parameters)
                for tool in question.tools
            ]
        elif self._with_schema:
            output["format"] = Json(type="json_schema", schema=_without_lengths(question.schema))
        if output:
            request["output_config"] = output
        if self._asks_for_thoughts:
            request["thinking"] = {"type": "adaptive"}
        return request

    def fall_back(self, complaint: str, question: Question) -> bool:
        if self._with_cache and "cache_control" in complaint:
            self._with_cache = False
        elif self._asks_for_thoughts and "adaptive" in complaint:
            self._asks_for_thoughts = False
        elif question.tools and ABOUT_TOOLS.search(complaint):
            self.has_tools = False
        elif not question.tools and self._with_schema and ABOUT_FORMAT.search(complaint):
            self._with_schema = False
        else:
            return False
        return True

    def turn(self, reply: Any) -> Turn | None:
        turn, blocks = Turn(), []
        for block in reply["content"]:
            if block["type"] == "text" and block["text"].strip():
                turn.text += block["text"]
                blocks.append(Json(type="text", text=block["text"]))
            elif block["type"] == "tool_use":
                arguments = arguments_of(block.get("input"))
                call = Call(id=str(block["id"]), tool=str(block["name"]), arguments=arguments)
                turn.calls.append(call)
                blocks.append(
                    Json(type="tool_use", id=call.id, name=call.tool, input=arguments or {})
                )
            elif block["type"] in _THOUGHTS:
                # It must go back unchanged. Its text is a summary, and the whole is charged.
                blocks.append(block)
                turn.thought_tokens = max(int(reply["usage"]["output_tokens"]), 0)
        if reply.get("stop_reason") == "max_tokens":
            raise CutOff
        turn.native = Json(role="assistant", content=blocks)
        return turn if reply.get("stop_reason") in ("end_turn", "tool_use") else None

    def counts(self, reply: Any) -> Counts:
        usage = reply["usage"]
        cached = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        prompt = usage["input_tokens"] + cached + written
        return Counts(prompt, usage["output_tokens"], cached, written)


def _messages(question: Question) -> Iterator[Json]:
    yield {"role": "user", "content": question.prompt}
    for turn in question.turns:
        if turn.native and turn.calls:
            yield turn.native
            results = [
                Json(type="tool_result", tool_use_id=call.id, content=result)
                for call, result in zip(turn.calls, turn.results, strict=True)
            ]
            yield {"role": "user", "content": results}
        else:
            yield {"role": "assistant", "content": turn.text}
            yield {"role": "user", "content": turn.remark}


def _without_lengths(schema: Any) -> Any:
    """Return the schema without its limits on lengths, which Anthropic refuses."""
    if isinstance(schema, list):
        return [_without_lengths(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_lengths(value)
        for key, value in schema.items()
        if key not in ("maxLength", "minItems", "maxItems")
    }
