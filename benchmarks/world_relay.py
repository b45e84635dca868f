"""Puts all of the `llm` predictor's questions to a relay at once, to be answered in batches.

A request is written as DIGEST.request.txt, and waits for DIGEST.reply.json. The names hide the
order of the steps.
"""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from socketserver import ThreadingMixIn
from tempfile import TemporaryDirectory

from autoosd.agent.llm.client import Client
from autoosd.host import files
from autoosd.settings_files import load_settings
from autoosd.world import episodes, score
from autoosd.world.guessing import Guessing
from benchmarks.relay import Relay, as_text
from benchmarks.running import say

SETTINGS = """
[llm]
base_url = "{url}"
model = "relay"
timeout_seconds = 3600
daily_calls = 100000
daily_tokens = 1000000000
cache = false
"""


class SideBySide(ThreadingMixIn, Relay):
    """A relay for requests that do not depend on each other."""

    daemon_threads, request_queue_size = True, 1024

    def answer(self, request):
        text = as_text(request, None)
        name = hashlib.sha256(text.encode()).hexdigest()[:8]
        reply = self.folder / f"{name}.reply.json"
        if not reply.exists():
            files.write_text(self.folder / f"{name}.request.txt", text)
        return {
            "choices": [{"message": self._await(reply, request, name), "finish_reason": "stop"}]
        }


@contextmanager
def answered(folder, recordings, state_dir):
    """Wait until every single step has its reply, and yield settings that lead to the replies."""
    with SideBySide(folder) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        files.write_text(settings := state_dir / "relay.toml", SETTINGS.format(url=relay.url))
        llm = load_settings(settings).llm

        def ask(before, step, command):
            with TemporaryDirectory() as own:  # hundreds would wait too long for one ledger
                score.Replayed(Guessing(Client.here(llm, Path(own)))).twin(before, step, command)

        questions = [
            (before, step, command)
            for before, step in chain(*map(episodes.read, recordings))
            for command in filter(None, (step.command, score.paired(before, step)))
        ]
        say(f"{len(questions)} questions wait in {folder}")
        with ThreadPoolExecutor(len(questions)) as pool:
            list(pool.map(ask, *zip(*questions, strict=True)))
        yield settings
        relay.shutdown()
