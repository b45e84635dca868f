"""Uses the console over HTTP as a browser would, by its links and forms."""

import httpx

from tests.fleet.conftest import token
from tests.pages import Page


class Visitor(httpx.Client):
    def __init__(self, url, hub=None, role=None):
        super().__init__(base_url=url, follow_redirects=True, timeout=60, verify=False)
        if role:
            self.token = token(hub, role)
            assert self.post("/sign-in", data={"token": self.token}).status_code == 200

    def read(self, address):
        answer = self.get(address)
        assert answer.status_code == 200, (address, Page(answer.text).text())
        return Page(answer.text)

    def submit(self, address, form=None, **typed):
        """Sends the form of a page with these fields changed. Returns the answer."""
        page = form or self.read(address)
        fields = {
            field.get("name"): field.get("value", "")
            for field in page.all("main//form//input")
            if field.get("type") not in ("checkbox", "radio") or "checked" in field.attrib
        }
        return self.post(address, data=fields | typed)
