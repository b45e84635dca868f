"""Progress of a long command: one line on a terminal, and nothing in a pipe."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from autoosd.host import journal


@contextmanager
def progress(doing: str, measuring: bool = False) -> Iterator[None]:
    """Show `doing`, and then each status line that the block sets, until the block ends.

    While `measuring`, the line is redrawn only when it changes, so that it disturbs no benchmark.
    """
    if not sys.stderr.isatty():
        yield
        return
    text = TextColumn("{task.description}", markup=False)
    columns = [text] if measuring else [SpinnerColumn("line"), TimeElapsedColumn(), text]
    display = Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=not measuring,
        refresh_per_second=2,
        redirect_stdout=False,
        transient=True,
    )
    task = display.add_task(doing)
    with (
        display,
        journal.status_lines_to(lambda line: display.update(task, description=line, refresh=True)),
    ):
        yield


def count_objects(objects: int) -> None:
    """Show how far a kernel build has got."""
    journal.show_status(f"building the kernel: {objects} objects compiled")
