"""Which columns of a table are shown. The address holds only how the choice differs from the default."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pacecar.web.query import Query

EVERYTHING = "*"


class Column(NamedTuple):
    key: str
    shown: bool
    toggled: dict[str, list[str]]  # the parameters that show it if it is hidden, or else hide it


def choose(keys: Sequence[str], usual: Collection[str], query: Query) -> list[Column]:
    show, hide = query.all("show"), query.all("hide")
    columns = []
    for key in keys:
        by_default = key in usual or EVERYTHING in show
        shown = (by_default or key in show) and key not in hide
        toggled = {
            "show": [other for other in show if other != key] + [key] * (not shown and not by_default),
            "hide": [other for other in hide if other != key] + [key] * (shown and by_default),
        }
        columns.append(Column(key, shown, toggled))
    return columns
