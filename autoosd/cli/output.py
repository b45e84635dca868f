"""What a command answers, for a person and for a script."""

import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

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
    grid, output = Table.grid(padding=(0, 2, 0, 0)), io.StringIO()
    for row in rows:
        grid.add_row(*(Text(one_line(str(cell), limit=_LONGEST_CELL)) for cell in row))
    Console(file=output, width=100 * _LONGEST_CELL, color_system=None).print(grid)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def duration(seconds: float) -> str:
    """Return a length of time as a person would say it, such as "12 minutes" or "3.5 hours"."""
    minutes = max(round(seconds / 60), 1)
    if minutes < 90:
        return f"{minutes} minute{'s' if minutes > 1 else ''}"
    return f"{seconds / 3600:.1f} hours"
