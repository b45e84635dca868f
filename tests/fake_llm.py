"""A scripted OpenAI-style endpoint on loopback."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer


def completion(content, finish_reason="stop"):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}


def take_everything(request):
    """Picks all that the schema offers."""
    properties = request["response_format"]["json_schema"]["schema"]["properties"]
    if "menus" in properties:
        return completion(json.dumps({"menus": properties["menus"]["items"]["enum"]}))
    settings = properties["changes"]["items"]["properties"]["setting"]["enum"]
    return completion(json.dumps({"changes": [{"reason": "r", "setting": s} for s in settings]}))


class ScriptedModel(HTTPServer):
    """Gives the replies in `script`, and then whatever `respond` makes of each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.respond, self.requests = [], take_everything, []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/chat/completions"
        model = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.requests.append(request)
        model.authorization = self.headers.get("Authorization")
        status, body, *headers = model.script.pop(0) if model.script else model.respond(request)
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode() if isinstance(body, str) else json.dumps(body).encode())

    def log_message(self, *args):
        pass
