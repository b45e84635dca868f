"""Finds the entry that a model means, when the privacy filter has hidden a part of its name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from autoosd.agent.llm.privacy import PLACEHOLDER
from autoosd.machine.snapshot import Snapshot

_PATH = re.compile(r"(?<![\w~.])/[\w./-]+")


def _with_folders(entry: str) -> Iterator[str]:
    """Yield an entry, and then each folder that it is in."""
    while entry:
        yield entry
        entry = entry.rpartition("/")[0]


class Placeholders:
    """The entries that a question has named, by what the model saw of their names."""

    def __init__(
        self, context: Snapshot, command: str, shown: Iterable[str], clean: Callable[[str], str]
    ) -> None:
        self._context, self._words = context, set(re.findall(r"[\w.-]+", command))
        named = (*shown, *(f"file:{path}" for path in _PATH.findall(command)))
        self._meant: dict[str, set[str]] = defaultdict(set)
        for entry in {folder for name in named for folder in _with_folders(name)}:
            self._meant[clean(entry)].add(entry)

    def restore(self, name: str) -> str | None:
        """Return the real name, or None if a placeholder in it could stand for several or none."""
        if not PLACEHOLDER.search(name):
            return name
        for start in _with_folders(name):
            rest = name[len(start) :]
            if not PLACEHOLDER.search(rest) and (meant := self._likeliest(start)):
                return meant + rest
        return None

    def _likeliest(self, seen: str) -> str | None:
        """Choose the only entry that looks so, else the command's, else the user's own."""
        assert self._context.user
        alike, files, uid = self._meant[seen], self._context.files, self._context.user.uid
        in_command = {entry for entry in alike if re.split("[/:]", entry)[-1] in self._words}
        own = {e for e in alike if (file := files.get(e.removeprefix("file:"))) and file.uid == uid}
        return next((min(found) for found in (alike, in_command, own) if len(found) == 1), None)
