"""OpenAI's chat completions, which Azure, Gemini, Ollama, vLLM and llama.cpp serve too."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from autoosd.agent.llm.question import Call, Json, Question, Turn, compact, tokens
from autoosd.agent.llm.replies import arguments_of
from autoosd.agent.llm.wire import ABOUT_FORMAT, ABOUT_TOOLS, Counts, CutOff, Wire
from autoosd.settings import LlmSettings

_LATER_VERSION = re.compile(r"enabled only for api versions (\d{4}-\d\d-\d\d(?:-preview)?)")
# DeepSeek, Kimi and OpenRouter refuse a turn with calls that comes back without its thoughts.
_THOUGHTS = ("reasoning_content", "reasoning_details")


class OpenAi(Wire):
    """The style of `POST /chat/completions`. Its servers cache a prompt's start unasked."""

    def __init__(self, settings: LlmSettings, key: str | None) -> None:
        self._settings, self._version = settings, settings.api_version
        self.url = self._url()
        header = {"api-key": key} if self._version else {"Authorization": f"Bearer {key}"}
        self.headers = {name: value for name, value in header.items() if key and value}
        self.thinks = settings.reasoning_effort not in (None, "none")
        self.has_tools = settings.native_tools
        self._limit = "max_tokens"  # the only one that Ollama reads
        self._formats = ["json_schema", "json_object"]
        self._requires_calls = True

    def _url(self) -> str:
        base = self._settings.base_url.rstrip("/")
        if not self._version:
            return f"{base}/chat/completions"
        if "/deployments/" not in base:
            deployment = quote(self._settings.model, safe="")
            base = f"{base.removesuffix('/openai')}/openai/deployments/{deployment}"
        return f"{base}/chat/completions?api-version={quote(self._version, safe='')}"

    def request(self, question: Question, reply_tokens: int) -> Json:
        request = Json(model=self._settings.model, messages=list(_messages(question)))
        request[self._limit] = reply_tokens
        if effort := self._settings.reasoning_effort:
            request["reasoning_effort"] = effort
        if question.tools:
            # llama.cpp ignores a tool_choice that names a tool.
            offered = (tool for tool in question.tools if question.must_call in (None, tool.name))
            request["tools"] = [Json(type="function", function=vars(tool)) for tool in offered]
            if self._requires_calls:
                request["tool_choice"] = "required"
        elif self._formats:
            request["response_format"] = form = Json(type=self._formats[0])
            if self._formats[0] == "json_schema":
                form["json_schema"] = {"name": "answer", "strict": True, "schema": question.schema}
        return request

    def fall_back(self, complaint: str, question: Question) -> bool:
        later = _LATER_VERSION.search(complaint)
        # vLLM names both parameters when it finds the limit too large.
        renamed = "max_completion_tokens" in complaint and "too large" not in complaint
        about_choice = re.search("tool.choice", complaint)
        if later and self._version and later[1] > self._version:
            self._version = later[1]
            self.url = self._url()
        elif renamed and self._limit == "max_tokens":
            self._limit, self.thinks = "max_completion_tokens", True
        elif question.tools and about_choice and self._requires_calls:
            self._requires_calls = False
        elif question.tools and ABOUT_TOOLS.search(complaint):
            self.has_tools = False
        elif not question.tools and self._formats and ABOUT_FORMAT.search(complaint):
            del self._formats[0]
        else:
            return False
        return True

    def turn(self, reply: Any) -> Turn | None:
        choice = reply["choices"][0]
        if choice.get("finish_reason") == "length":
            raise CutOff
        message = choice["message"]
        if choice.get("finish_reason") == "content_filter" or message.get("refusal"):
            return None
        text = message.get("content") or ""
        if not isinstance(text, str):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        thoughts = {name: message[name] for name in _THOUGHTS if message.get(name)}
        native = Json(role="assistant", content=text, **thoughts)
        turn = Turn(text=text, thought_tokens=tokens(compact(thoughts)) if thoughts else 0)
        for number, given in enumerate(message.get("tool_calls") or ()):
            function = given["function"]
            call = Call(
                id=str(given.get("id") or f"call_{number}"),
                tool=str(function["name"]),
                arguments=arguments_of(function.get("arguments")),
            )
            turn.calls.append(call)
            # Servers parse the arguments again, so malformed ones must not go back.
            function = {"name": call.tool, "arguments": compact(call.arguments or {})}
            echo = Json(id=call.id, type="function", function=function)
            if signature := given.get("extra_content"):  # Gemini's, of its thoughts
                echo["extra_content"] = signature
            native.setdefault("tool_calls", []).append(echo)
        turn.native = native
        return turn

    def counts(self, reply: Any) -> Counts:
        usage = reply["usage"]
        prompt = usage["prompt_tokens"]
        cached = (
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            or usage.get("prompt_cache_hit_tokens")  # DeepSeek
            or (reply.get("timings") or {}).get("cache_n")  # llama.cpp
        )
        # Gemini counts its thoughts in the total alone.
        completion = max(usage["completion_tokens"], (usage.get("total_tokens") or 0) - prompt)
        return Counts(prompt, completion, cached or 0)


def _messages(question: Question) -> Iterator[Json]:
    yield {"role": "system", "content": question.system}
    yield {"role": "user", "content": question.prompt}
    for turn in question.turns:
        if turn.native and turn.calls:
            yield turn.native
            for call, result in zip(turn.calls, turn.results, strict=True):
                yield {"role": "tool", "tool_call_id": call.id, "content": result}
        else:
            yield {"role": "assistant", "content": turn.text}
            yield {"role": "user", "content": turn.remark}
