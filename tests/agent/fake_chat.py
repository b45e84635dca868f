"""A scripted model that calls tools in either style, behind a server that counts its tokens."""

import json

from autoosd.agent.llm.question import tokens


def call(tool, **arguments):
    return tool, arguments


def experiment(*groups, **more):
    """Each group is an assignment, a list of them, or a whole group."""
    groups = [[group] if isinstance(group, str) else group for group in groups]
    groups = [g if isinstance(g, dict) else {"changes": g, "why": "It helps."} for g in groups]
    return {"hypothesis": "It gains.", "groups": groups, **more}


def submit(*experiments, notes=""):
    return call("submit", experiments=list(experiments), notes=notes)


def texts(value):
    """All the strings in a request, or in a part of one."""
    if isinstance(value, dict):
        value = [part for key, part in value.items() if key not in ("cache_control", "type")]
    if isinstance(value, list):
        return [text for part in value for text in texts(part)]
    return [value] if isinstance(value, str) else []


def said(request):
    """The text of its last messages, which answer the model's last turn."""
    messages = request["messages"]
    turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    return "\n".join(texts(messages[turns[-1] + 1 if turns else 0 :]))


class Chat:
    """`play` makes each request into a list of calls, a text, or a whole HTTP reply."""

    def __init__(self, play, caches=True):
        if not callable(play):
            turns = iter(play)
            play = lambda request: next(turns)  # noqa: E731
        self.play, self.caches = play, caches
        self.uncached, self._last = 0, []

    def __call__(self, request):
        turn = self.play(request)
        if isinstance(turn, tuple):
            return turn
        fixed = [request.get(key) for key in ("tools", "response_format", "system")]
        parts = ["".join(texts(part)) for part in (fixed, *request["messages"])]
        prompt = sum(map(tokens, parts)) * 9 // 10
        is_hit = self.caches and parts[: len(self._last)] == self._last
        cached = sum(map(tokens, self._last)) * 9 // 10 if is_hit else 0
        self.uncached, self._last = self.uncached + prompt - cached, parts
        if "tools" not in request and not isinstance(turn, str):
            turn = json.dumps({"calls": [{"tool": t, "arguments": a} for t, a in turn]})
        style = _anthropic if "system" in request else _openai
        return 200, style(turn, prompt, cached)


def _openai(turn, prompt, cached):
    message = {"content": turn}
    if not isinstance(turn, str):
        calls = [
            {
                "id": f"c{number}",
                "function": {"name": tool, "arguments": json.dumps(arguments)},
                "extra_content": {"google": {"thought_signature": "sig"}},
            }
            for number, (tool, arguments) in enumerate(turn)
        ]
        message = {"content": None, "tool_calls": calls, "reasoning_content": "Hm."}
    details = {"cached_tokens": cached}
    usage = {"prompt_tokens": prompt, "completion_tokens": 50, "prompt_tokens_details": details}
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def _anthropic(turn, prompt, cached):
    blocks = [{"type": "text", "text": turn}]
    if not isinstance(turn, str):
        blocks = [
            {"type": "tool_use", "id": f"c{number}", "name": tool, "input": arguments}
            for number, (tool, arguments) in enumerate(turn)
        ]
    usage = {
        "input_tokens": 1,
        "cache_creation_input_tokens": prompt - cached - 1,
        "cache_read_input_tokens": cached,
        "output_tokens": 50,
    }
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "sig"}, *blocks]
    reason = "end_turn" if isinstance(turn, str) else "tool_use"
    return {"content": content, "stop_reason": reason, "usage": usage}
