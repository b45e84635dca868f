"""A scripted chat endpoint on loopback."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer


def completion(content, finish_reason="stop"):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}


def message(text, stop_reason="end_turn"):
    """In Anthropic's style."""
    content = [{"type": "thinking", "thinking": '{"a": 0}'}, {"type": "text", "text": text}]
    usage = {"input_tokens": 10, "output_tokens": 2}
    return 200, {"content": content, "stop_reason": stop_reason, "usage": usage}


def everything(schema):
    """An answer that takes all that the schema offers."""
    ((key, listing),) = schema["properties"].items()
    if key != "options":
        return {key: listing["items"]["enum"]}
    settings = listing["items"]["properties"]["setting"]["enum"]
    return {key: [{"setting": s, "explanation": "It helps.", "effect": "raises"} for s in settings]}


def take_everything(request):
    return completion(json.dumps(everything(request["response_format"]["json_schema"]["schema"])))


class ScriptedModel(HTTPServer):
    """Gives the replies in `script`, and then whatever `respond` makes of each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.respond, self.requests = [], take_everything, []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.requests.append(request)
        model.path, model.headers = self.path, self.headers
        status, body, *headers = model.script.pop(0) if model.script else model.respond(request)
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):  # a client hangs up on a huge body
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *args):
        pass
