"""Defines the parts of a parsed gate."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

COMPARE: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
BARE_NAME = r"[^\W\d][\w./@:-]*"
UNTIL = ("time_to", "steps_to")
BUILT_IN = (
    *(f"time.{part}" for part in ("queued", "startup", "run", "waiting", "total", "cpu")),
    "memory.peak",
    "attempts",
)


def quoted(name: str) -> str:
    """Put a name in quotes. One that holds both kinds of quote has its double ones doubled."""
    return f"'{name}'" if '"' in name and "'" not in name else '"' + name.replace('"', '""') + '"'


@lru_cache(maxsize=4096)
def spelled(name: str) -> str:
    """Return a metric's name as a gate must write it."""
    return name if re.fullmatch(BARE_NAME, name) else quoted(name)


def some_names(names: Collection[str], most: int = 8) -> str:
    """List metrics for a message, ready to be pasted into a gate."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(spelled, islice(names, most))) + more


class Bound(NamedTuple):
    op: str
    value: float
    wording: str  # as in "needs >= 90s"

    def holds(self, value: float) -> bool:
        return COMPARE[self.op](value, self.value)


@dataclass(frozen=True)
class Measure:
    """A way to reduce a series to one number, such as `p95(step_time, skip=10)`."""

    metric: str
    stat: str = "last"
    skip: int = 0
    target: Bound | None = None  # of time_to and steps_to

    def __str__(self) -> str:
        if self.target:
            return f"{self.stat}({self.metric} {self.target.wording})"
        return self.metric if self.stat == "last" else f"{self.stat}({self.metric})"

    @cached_property
    def key(self) -> str:
        """Return the measure's full text, under which history stores its values."""
        name = spelled(self.metric)
        inside = (
            name + (f" {self.target.wording}" if self.target else "") + (f", skip={self.skip}" if self.skip else "")
        )
        return name if inside == name and self.stat == "last" else f"{self.stat}({inside})"

    @property
    def unit(self) -> str:
        """Return "seconds" or "bytes", or "" if the metric's name does not tell."""
        if self.stat in ("count", *UNTIL):
            return "seconds" if self.stat == "time_to" else ""
        return "seconds" if self.metric.startswith("time.") else "bytes" if self.metric == "memory.peak" else ""


@dataclass(frozen=True)
class Gate:
    text: str
    measure: Measure
    bounds: tuple[Bound, ...]
    across: str | None = None  # of a batch gate: the statistic over its tasks' measures
