"""Reads the user's inputs or rows into a list, within limits, since a generator may have no end."""

from __future__ import annotations

import resource
import time
from collections.abc import Iterable, Sized
from itertools import islice
from typing import Any

from pacecar.core.errors import ConfigError
from pacecar.core.units import show_size
from pacecar.engines import machine
from pacecar.worker.runner_protocol import RSS_UNIT

MAX_BYTES = 2 << 30
_CHECK_SECONDS = 0.001  # asking after every item would take most of the time, and memory cannot fill so soon


def take(items: Iterable[Any], most: int, what: str) -> list[Any]:
    """Return up to `most` items. Refuse an iterator whose items fill too much memory."""
    if isinstance(items, Sized):
        return list(islice(items, most))
    limit, taken, due = min(MAX_BYTES, machine.memory() // 2), [], 0.0
    allowed = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + limit // RSS_UNIT
    try:
        for item in islice(items, most):
            taken.append(item)
            if (now := time.monotonic()) < due:
                continue
            due = now + _CHECK_SECONDS
            if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > allowed:
                problem = f"take over {show_size(limit)} of memory, which is the limit for an iterator"
                break
        else:
            return taken
    except MemoryError:
        problem = "take all the memory that this process may have"
    count = len(taken)
    taken.clear()
    fix = "If it has no end, cut it with itertools.islice. Else pass paths or indexes, or make it a list yourself"
    raise ConfigError(f"The first {count:,} {what} {problem}. {fix}.")
