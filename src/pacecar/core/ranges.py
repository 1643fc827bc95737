"""Sets of task indexes as sorted half-open ranges, so that a million tasks fit in one short record."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

Ranges = list[tuple[int, int]]


def pack(indexes: Iterable[int]) -> Ranges:
    ordered = sorted(set(indexes))
    if not ordered:
        return []
    if ordered[-1] - ordered[0] + 1 == len(ordered):
        return [(ordered[0], ordered[-1] + 1)]
    return in_order(ordered)


def in_order(indexes: Iterable[int]) -> Ranges:
    """Pack a sequence without sorting it, so that `each` gives it back."""
    packed: Ranges = []
    for index in indexes:
        if packed and packed[-1][1] == index:
            packed[-1] = (packed[-1][0], index + 1)
        else:
            packed.append((index, index + 1))
    return packed


def each(ranges: Ranges) -> Iterator[int]:
    return chain.from_iterable(range(start, stop) for start, stop in ranges)


def size(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


def where(codes: bytes | bytearray, wanted: Iterable[int], within: Ranges | None = None) -> Ranges:
    """Return the indexes whose byte in `codes` is one of `wanted`."""
    pattern = _runs_of(bytes(wanted))
    spans = [(0, len(codes))] if within is None else within
    return [match.span() for start, stop in spans for match in pattern.finditer(codes, start, stop)]


def count(codes: bytearray, wanted: int, start: int, stop: int) -> int:
    """Do as `codes.count`. Tasks in one state tend to lie together, and finding them is far quicker than counting."""
    first = codes.find(wanted, start, stop)
    return 0 if first == -1 else codes.count(wanted, first, codes.rfind(wanted, first, stop) + 1)


@cache
def _runs_of(codes: bytes) -> re.Pattern[bytes]:
    return re.compile(b"[%s]+" % re.escape(codes))
