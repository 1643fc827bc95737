"""Saves what has been parsed of a long report, so that the next reader goes on from there. It is only a cache."""

from __future__ import annotations

import contextlib
import json
from array import array
from pathlib import Path
from typing import Any

from pacecar.analysis.series import Report, Series
from pacecar.core import journal

_FACTS, _COLUMN = 1, 2
_VERSION = 1  # raise it when events are read otherwise


def save(path: Path, source: list[Any], place: list[Any], report: Report) -> None:
    """`source` says whose report it is, and `place` how far its journal has been read."""
    series = [(rank, name, one) for rank, named in report.by_rank.items() for name, one in named.items()]
    facts = [
        [_VERSION, *source],
        place,
        report.facts(),
        [[rank, name, list(one.entries)] for rank, name, one in series],
    ]
    columns = (column for _, _, one in series for column in (one.steps, one.values, one.times, one.numbered))
    frames = [journal.encode(_FACTS, journal.to_json(facts)), *(journal.encode(_COLUMN, bytes(one)) for one in columns)]
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        journal.replace(path, b"".join(frames), durable=False)


def load(path: Path, source: list[Any]) -> tuple[list[Any], Report] | None:
    frames = journal.Reader(path).read()
    if not (first := next(frames, None)) or (facts := json.loads(first.payload))[0] != [_VERSION, *source]:
        return None
    _, place, others, names = facts
    by_rank: dict[int, dict[str, Series]] = {}
    try:
        for rank, name, entries in names:
            steps, values, times, numbered = [next(frames).payload for _ in range(4)]
            arrays = array("d", steps), array("d", values), array("d", times)
            by_rank.setdefault(rank, {})[name] = Series(*arrays, bytearray(numbered), dict.fromkeys(entries))
    except StopIteration:  # it is damaged
        return None
    return place, Report.restored(others, by_rank)
