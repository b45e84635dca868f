"""What a command answers, for a person and for a script."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from autoosd.errors import one_line


@dataclass(frozen=True)
class Reply:
    data: dict[str, Any]
    text: str
    ok: bool = True

    def show(self, as_json: bool) -> None:
        print(json.dumps(self.data) if as_json else self.text, flush=True)


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[one_line(str(cell), limit=2000) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(lines)
