"""The health check: what has the machine lost since the snapshot?"""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from autoosd.world.snapshot import Snapshot


def regressions(before: Snapshot, after: Snapshot, ignore: Sequence[str] = ()) -> list[str]:
    """What is gone, changed or newly failed. What is new or mended does no harm."""
    found = []
    for entry in sorted({*before.entries, *after.entries}):
        was, now = before.entries.get(entry), after.entries.get(entry)
        harmless = was in (now, "failed") or (was is None and now != "failed")
        if not harmless and not any(fnmatchcase(entry, pattern) for pattern in ignore):
            found.append(f"{entry} was {was or 'absent'} and is {now or 'gone'}")
    return found
