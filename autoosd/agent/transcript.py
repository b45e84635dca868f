"""A conversation as it is stored, so that it goes on after a reboot, an outage or a hub's wait."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from autoosd.agent.advisor import SearchContext
from autoosd.agent.llm.question import Json, Turn
from autoosd.build.kconfig import config as configs
from autoosd.errors import AutoosdError, NewerFormat
from autoosd.host.document import Document
from autoosd.schema import Model
from autoosd.settings import LlmSettings

_KEPT = 200


class Transcript(Model):
    """One round's conversation so far, and what is left of its allowance."""

    version: Literal[1] = 1
    brief: str
    turns: list[Turn] = []  # the last has no remark until its calls have been carried out
    calls_left: int
    tokens_left: int
    must_submit: bool = False  # the next request is the last
    faults: int = 0  # replies in a row with nothing that could be carried out
    submitted: Json | None = None  # the latest submission of which something passes the gate
    ended: bool = False
    cause: str = ""  # of the latest fault
    hint: str = ""


@dataclass(frozen=True)
class TranscriptFile:
    """The place of one round's transcript. Without a path, nothing is stored."""

    path: Path | None

    @classmethod
    def of(
        cls, folder: Path | None, settings: LlmSettings, context: SearchContext
    ) -> "TranscriptFile":
        """Return the file for a round, which is named by all that stays the same during it."""
        facts = [
            # A conversation goes on when a daily budget has been raised for it.
            {name: v for name, v in settings.dump().items() if not name.startswith("daily_")},
            (context.objective, context.seed, configs.digest(context.config), context.stages),
            (context.survey.hardware, context.judge, context.rules.policy.settings, context.notes),
            [(result.id, result.outcome) for result in context.results],
            [lesson.id for lesson in context.rules.lessons],
            (context.trials_left, context.builds_left, context.runtime is None),
        ]
        name = hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()[:16]
        return cls(folder / f"{name}.json" if folder else None)

    def load(self) -> Transcript | None:
        """Return the stored transcript. A damaged one is as good as none."""
        try:
            return Document(self.path, Transcript).load() if self.path else None
        except NewerFormat:
            raise
        except AutoosdError:
            return None

    def save(self, transcript: Transcript) -> None:
        """Store the transcript, which only its owner may read, and delete the oldest others."""
        if not self.path:
            return
        is_new = not self.path.exists()
        Document(self.path, Transcript, private=True).save(transcript)
        if is_new:
            with suppress(FileNotFoundError):  # another process is deleting them too
                others = set(self.path.parent.glob("*.json")) - {self.path}
                for old in sorted(others, key=os.path.getmtime)[:-_KEPT]:
                    old.unlink()

    def delete(self) -> None:
        """Forget the conversation, so that the round's next one starts anew."""
        if self.path:
            Document(self.path, Transcript).delete()
