"""An OpenAI-style chat endpoint that is asked for JSON."""

import email.utils
import json
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from autoosd.errors import AutoosdError
from autoosd.host.files import read_secret
from autoosd.schema import Model, SchemaError, parse_json
from autoosd.settings import LlmSettings

CREDENTIAL = "llm-key"
KEY_VARIABLE = "AUTOOSD_LLM_API_KEY"
_ATTEMPTS = 4
_LONGEST_PAUSE = 60.0
_REPLY_LIMIT = 1 << 20
_OUTPUT_TOKENS = 1024
_REASONING_OUTPUT_TOKENS = 8192  # such a model spends most of them on thinking


class Usage(Model):
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    unusable_replies: int = 0


class Client:
    def __init__(self, settings: LlmSettings, sleep: Callable[[float], None] = time.sleep) -> None:
        self.usage = Usage()
        self._settings = settings
        self._sleep = sleep
        self._key = read_secret(settings.key_file, CREDENTIAL, KEY_VARIABLE)
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(settings.timeout_seconds, connect=15),
        )
        # Servers differ in what they accept. Start with the best, step down, and remember.
        self._formats = ["json_schema", "json_object"]
        self._limit = {"max_tokens": _OUTPUT_TOKENS}

    def ask(self, system: str, prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
        """The JSON object in the reply, unchecked. It is empty if the reply holds none."""
        while True:
            status, text = self._post(self._request(system, prompt, schema))
            if status == 200:
                return self._read(text)
            if status not in (400, 422) or not self._step_down(text):
                raise self._refusal(status, text)

    def _request(self, system: str, prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
        request: dict[str, Any] = {
            "model": self._settings.model,
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": prompt},
            ],
            **self._limit,
        }
        if self._settings.temperature is not None:
            request["temperature"] = self._settings.temperature
        if self._formats:
            request["response_format"] = form = dict[str, Any](type=self._formats[0])
            if self._formats[0] == "json_schema":
                form["json_schema"] = {"name": "answer", "strict": True, "schema": schema}
        return request

    def _step_down(self, complaint: str) -> bool:
        if "max_completion_tokens" in complaint and "max_tokens" in self._limit:
            self._limit = {"max_completion_tokens": _REASONING_OUTPUT_TOKENS}
        elif self._formats and re.search(r"response_format|schema|json_object", complaint):
            del self._formats[0]
        else:
            return False
        return True

    def _post(self, request: dict[str, Any]) -> tuple[int, str]:
        url = f"{self._settings.base_url.rstrip('/')}/chat/completions"
        attempt = 0
        while True:
            attempt += 1
            pause = None
            try:
                with self._http.stream("POST", url, json=request) as response:
                    status, text = response.status_code, self._body(response)
                transient = status in (408, 409, 429) or status >= 500
                if not transient or "insufficient_quota" in text or attempt == _ATTEMPTS:
                    return status, text
                pause = _retry_after(response.headers)
            except httpx.RequestError as error:
                if attempt == _ATTEMPTS:
                    raise AutoosdError(
                        f"cannot reach the model at {self._settings.base_url}: "
                        + self._redact(str(error) or type(error).__name__),
                        "start it, correct llm.base_url, or remove [llm] to use the catalog",
                    ) from None
            backoff = 2 ** (attempt - 1) * random.uniform(0.5, 1)
            self._sleep(backoff if pause is None else min(pause, _LONGEST_PAUSE))

    def _body(self, response: httpx.Response) -> str:
        deadline = time.monotonic() + self._settings.timeout_seconds
        body = bytearray()
        for block in response.iter_bytes():
            body += block
            if len(body) > _REPLY_LIMIT:
                return ""
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the reply never ends")
        return self._redact(body.decode(errors="replace"))

    def _redact(self, text: str) -> str:
        # Local servers are given stand-in keys such as "x", which would shred the reply.
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= 8 else text

    def _read(self, text: str) -> dict[str, Any]:
        self.usage.calls += 1
        answer = None
        with suppress(SchemaError, LookupError, TypeError, AttributeError):
            reply = parse_json(text)
            for name in ("prompt_tokens", "completion_tokens"):
                if isinstance(count := (reply.get("usage") or {}).get(name), int):
                    setattr(self.usage, name, getattr(self.usage, name) + count)
            choice = reply["choices"][0]
            if choice.get("finish_reason") not in ("length", "content_filter"):
                answer = _json_object(choice["message"]["content"])
        if answer is None:
            self.usage.unusable_replies += 1
        return answer or {}

    def _refusal(self, status: int, text: str) -> AutoosdError:
        with suppress(SchemaError, LookupError, TypeError):
            text = str(parse_json(text)["error"]["message"])
        hint = "check llm.base_url and llm.model"
        if status in (401, 403):
            # Providers quote part of a wrong key back.
            text, hint = "the key was refused", f"set llm.key_file or {KEY_VARIABLE}"
        elif status == 429 or status >= 500:
            hint = "check the server and the account's quota, then try again"
        where = self._settings.base_url
        return AutoosdError(f"the model at {where} answered HTTP {status}: {text[:200]}", hint)


def _json_object(content: str) -> dict[str, Any] | None:
    """The object in a reply, which may follow a model's thoughts or sit in a code fence."""
    text = content.rpartition("</think>")[2]
    try:
        value = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return None
    return dict(value)


def _retry_after(headers: httpx.Headers) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) * scale
    try:
        moment = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(0.0, float(moment.timestamp() - time.time()))
