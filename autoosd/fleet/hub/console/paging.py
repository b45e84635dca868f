"""One page of a long list."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

PAGE_SIZE = 25


@dataclass(frozen=True)
class Page:
    """Some rows of a list, with their place in it."""

    rows: list[Any]
    number: int  # from 1
    total: int

    @property
    def first(self) -> int:
        """The place of its first row in the whole list, from 1."""
        return (self.number - 1) * PAGE_SIZE + 1

    @property
    def has_next(self) -> bool:
        """Whether more rows follow."""
        return self.number * PAGE_SIZE < self.total


def fetch(db: Connection, query: Any, number: int, counted: Any = None) -> Page:
    """Return a page of an ordered query's rows. They are counted only if that is needed.

    `counted` is another query for the same rows, if that is quicker to count.
    """
    skipped = (number - 1) * PAGE_SIZE
    rows = list(db.execute(query.limit(PAGE_SIZE).offset(skipped)))
    if len(rows) < PAGE_SIZE and (rows or not skipped):
        return Page(rows, number, skipped + len(rows))
    unordered = (query if counted is None else counted).order_by(None)
    counting = unordered.with_only_columns(sa.func.count(), maintain_column_froms=True)
    return Page(rows, number, db.scalar(counting) or 0)


def cut(rows: list[Any], number: int) -> Page:
    """Return a page of a list that is in memory."""
    return Page(rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, len(rows))
