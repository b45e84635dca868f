"""What a command answers, for a person and for a script."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len, set_cell_size

from autoosd.errors import one_line

_LONGEST_CELL = 2000


@dataclass(frozen=True)
class Reply:
    """A command's answer, as data for `--json` and as text."""

    data: dict[str, Any]
    text: str
    ok: bool = True
    failure_status: int = 1  # the exit status, unless `ok`

    def show(self, as_json: bool) -> None:
        """Print one of the two."""
        print(json.dumps(self.data) if as_json else self.text, flush=True)


def table(rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in columns. No cell is wrapped, so that a line can be searched and cut."""
    # Not a rich.table.Table, whose import is a tenth of the time that `status` takes.
    cells = [[one_line(str(cell), limit=_LONGEST_CELL) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip_longest(*cells, fillvalue="")]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)


def duration(seconds: float) -> str:
    """Return a length of time as a person would say it, such as "12 minutes" or "3.5 hours"."""
    minutes = max(round(seconds / 60), 1)
    if minutes < 90:
        return f"{minutes} minute{'s' if minutes > 1 else ''}"
    return f"{seconds / 3600:.1f} hours"
