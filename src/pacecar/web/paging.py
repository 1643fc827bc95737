"""Chooses the page of a list in which one item may be open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pacecar.web.query import Query

T = TypeVar("T")

_PER_PAGE = 50


@dataclass
class Page(Generic[T]):
    number: int
    shown: list[T]
    more: bool
    before: T | None  # the open item's neighbours
    after: T | None


def around(items: Sequence[T], opened: T | None, query: Query) -> Page[T]:
    """Return the page that has the open item, or else the one that is asked for. An item that is not listed leads."""
    at = items.index(opened) if opened is not None and opened in items else None
    number = query.number("page", 1) if at is None else at // _PER_PAGE + 1
    stray, stop = [opened] if opened is not None and at is None else [], number * _PER_PAGE
    before, after = items[at - 1] if at else None, items[at + 1] if at is not None and at + 1 < len(items) else None
    return Page(number, [*stray, *items[stop - _PER_PAGE : stop]], len(items) > stop, before, after)
