"""Chooses the lines of a log that a page shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from pacecar.analysis.explain.lines import split
from pacecar.store import logs
from pacecar.store.log_views import PagedLog
from pacecar.store.logs import Lines, as_text
from pacecar.web import colours
from pacecar.web.query import Query

WINDOW, EXCERPT = 1000, 20  # lines
_DROPPED = "bytes of output were dropped here]"  # ends the line that stands for what was past the log limit


def window(log: PagedLog, attempt: Mapping[str, Any], query: Query, most: int = WINDOW) -> dict[str, Any]:
    """Return the log's lines that match `q`, or else those around `line`, around the reason, or at the end."""
    data = {"count": log.number(log.count), "size": log.size, "reason_line": attempt.get("line")}
    if search := query.text("q"):
        return data | _search(log, search, most)
    target = None if query.text("line") == "end" else query.number("line", 0) or data["reason_line"]
    last = min(log.count, max(most, log.place(target) + most // 2)) if target else log.count
    first, painter = max(1, last - most + 1), colours.Painter()
    lines = log.lines(first, most) + (list(_unfinished(log, True)) if last == log.count else [])
    return data | {
        "lines": [(number, painter.pieces(line)) for number, line in lines],
        "target": log.number(log.place(target)) if target else None,
        "earlier": log.number(first - 1) if first > 1 else None,
        "later": log.number(last + 1) if last < log.count else None,
        "following": attempt.get("state") == "running" and last == log.count,
    }


def _unfinished(log: PagedLog, keep_colours: bool) -> Iterator[tuple[int, str]]:
    return enumerate(as_text(log.unfinished, keep_colours).split("\n") if log.unfinished else [], log.count + 1)


def _search(log: PagedLog, words: str, most: int) -> dict[str, Any]:
    unfinished = list(_unfinished(log, False))
    matching = (pair for pair in unfinished if words.lower() in pair[1].lower())
    hits = list(islice(chain(log.search(words), matching), most + 1))
    gap = log.number(log.count) - log.count  # one line stands for those that history did not keep
    return {
        "lines": [(number, colours.matches(line, words)) for number, line in hits[:most]],
        "search": words,
        "more": len(hits) > most,
        "searched": log.count - bool(gap) + len(unfinished),
        "not_kept": gap + bool(gap),
        "over_limit": any(line.startswith("[pacecar: ") for _, line in log.search(_DROPPED)),
    }


def ranks(log: PagedLog) -> set[int]:
    """Return the ranks that a launcher has marked in the log's first and last lines."""
    lines = dict(log.lines(1, WINDOW // 4) + log.lines(max(1, log.count - WINDOW // 4), WINDOW))
    counts = Counter(line.rank for line in split("\n".join(lines.values()), 1))
    return {rank for rank, count in counts.items() if rank is not None and count > 1}  # a numbered list has no ranks


def of_rank(log: PagedLog, rank: int) -> PagedLog:
    """Return what `pacecar logs --rank` prints."""
    own = PagedLog()
    for lines in logs.of_rank(rank, (Lines(0.0, 0, chunk, 0) for chunk in log.plain())):
        own.add(lines.data)
    return own
