"""A chat endpoint on loopback whose replies come from files, for a model that has no endpoint.

Request number N is written to FOLDER as N.request.json, and as text to N.request.txt. Of a
conversation, the text has only what is new. The relay then waits for N.reply.json:

    {"calls": [{"tool": "options", "arguments": {...}}, ...]}    if the request has tools
    the JSON object that the request asks for                    otherwise

A reply that is there already is given at once, so a folder that has been filled replays its run.
The counts of tokens are autoosd's own estimates, and the start that a request shares with the one
before is reported as cached.

    .venv/bin/python -m benchmarks.relay FOLDER [--port PORT]
"""

import argparse
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from autoosd.agent.llm.question import compact, tokens
from autoosd.host import files
from benchmarks.running import say

POLL_SECONDS = 0.1


def parts(request):
    """What a server would cache, in its order."""
    return [request.get("tools") or request.get("response_format"), *request["messages"]]


def size(some):
    texts = (
        part["content"] + compact(part.get("tool_calls", ""))
        if isinstance(part, dict) and "content" in part
        else compact(part)
        for part in some
    )
    return sum(tokens(text.replace('"', "").replace("\\", "")) for text in texts)


def as_text(request, earlier):
    """The request for a reader who knows the one before, if this continues it."""
    messages = request["messages"]
    if earlier and messages[:-1] and messages[: len(earlier["messages"])] == earlier["messages"]:
        said = (m for m in messages[len(earlier["messages"]) :] if m["role"] != "assistant")
        return "\n\n".join(f"--- result {n}\n{m['content']}" for n, m in enumerate(said, 1)) + "\n"
    sections = [f"--- {message['role']}\n{message['content']}" for message in messages]
    sections += [f"--- tool\n{compact(tool['function'])}" for tool in request.get("tools", ())]
    if form := request.get("response_format"):
        sections.append(f"--- format of the answer\n{compact(form)}")
    return "A new conversation.\n\n" + "\n\n".join(sections) + "\n"


def store(folder, number, request, earlier):
    files.write_text(folder / f"{number:03}.request.json", json.dumps(request, indent=1))
    files.write_text(folder / f"{number:03}.request.txt", as_text(request, earlier))


def as_message(reply, request, number):
    if "tools" not in request:
        return {"role": "assistant", "content": json.dumps(reply)}
    calls = [
        {
            "id": f"call_{number}_{index}",
            "type": "function",
            "function": {"name": call["tool"], "arguments": json.dumps(call["arguments"])},
        }
        for index, call in enumerate(reply["calls"])
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


class Relay(HTTPServer):
    """Serves one request at a time. `differing` lists the replayed ones that were not as stored."""

    def __init__(self, folder, port=0, waits=True):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.folder, self.waits, self.differing = folder, waits, []
        self._requests = []

    @contextmanager
    def running(self):
        """Serve in a thread during the block."""
        thread = threading.Thread(target=self.serve_forever, args=[POLL_SECONDS])
        thread.start()
        try:
            yield self
        finally:
            self.waits = False
            self.shutdown()
            self.server_close()
            thread.join()

    def answer(self, request):
        """The completion, or None if there is no reply and none is waited for."""
        if self._requests[-1:] != [request]:  # or else the client has lost patience, and asks again
            self._requests.append(request)
        number, earlier = len(self._requests), next(iter(self._requests[-2:-1]), None)
        stored = self.folder / f"{number:03}.request.txt"
        reply = self.folder / f"{number:03}.reply.json"
        if not reply.exists():
            store(self.folder, number, request, earlier)
        elif stored.exists() and stored.read_text() != as_text(request, earlier):
            self.differing.append(number)
            say(f"request {number} is not the one that {reply.name} answered")
        if not (message := self._await(reply, request, number)):
            return None
        old, new = parts(earlier) if earlier else [], parts(request)
        usage = {
            "prompt_tokens": size(new),
            "completion_tokens": tokens(reply.read_text()),
            "prompt_tokens_details": {"cached_tokens": size(old) if new[: len(old)] == old else 0},
        }
        return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    def _await(self, reply, request, number):
        problem = reply.with_suffix(".error")
        while True:
            try:
                message = as_message(json.loads(reply.read_text()), request, number)
            except FileNotFoundError:
                pass
            except (ValueError, LookupError, TypeError) as error:
                files.write_text(problem, f"{error!r}\n")
            else:
                problem.unlink(missing_ok=True)
                return message
            if not self.waits:
                return None
            time.sleep(POLL_SECONDS)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        answer = self.server.answer(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        missing = {"error": {"message": "no stored reply is left"}}
        with suppress(ConnectionError):
            self.send_response(200 if answer else 410)
            self.end_headers()
            self.wfile.write(json.dumps(answer or missing).encode())

    def log_message(self, *arguments):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=0)
    arguments = parser.parse_args()
    with Relay(arguments.folder, arguments.port) as relay, suppress(KeyboardInterrupt):
        say(f'set llm.base_url = "{relay.url}", and a long llm.timeout_seconds')
        relay.serve_forever()


if __name__ == "__main__":
    main()
