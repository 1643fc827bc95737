"""Splits a task's time into waiting, queued, start-up and run. A time that is not known is None."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pacecar.core.messages import Ending
from pacecar.core.state import Attempt, State

PARTS = ("queued", "queued_cluster", "startup", "run")
_SKEW = 0.5  # a stamp that is earlier than it can be, by more than this, is from a clock that was set


class Span(NamedTuple):
    """An attempt's time on a worker."""

    granted: float | None = None
    startup: float | None = None
    run: float | None = None
    in_cluster: float = 0.0  # how long it was ready while its worker was in the cluster's queue

    @classmethod
    def of(cls, state: State, attempt: Attempt, ending: Ending) -> Span:
        granted, startup, _, in_cluster = cls.so_far(state, attempt, ending.granted, known(ending.startup), None)
        return cls(granted, startup, known(ending.run), in_cluster)

    @classmethod
    def so_far(
        cls, state: State, attempt: Attempt, granted: float | None, startup: float | None, until: float | None
    ) -> Span:
        """Build a span from the worker's timestamps. `until` is now, or when the worker was seen to die."""
        if granted is None:
            return cls()
        worker = state.workers[attempt.worker]
        first, granted, in_cluster = abs(granted - worker.born) < 0.01, granted + worker.skew, 0.0
        began = None if startup is None else granted + startup
        if worker.submitted is not None:
            # The cluster knows of a start that the worker does not, such as pulling its image.
            placed = min(worker.granted or math.inf, worker.born + worker.skew)
            if first:
                granted = min(max(placed, attempt.ready), began or math.inf)
                startup = None if began is None else began - granted
            in_cluster = max(0.0, placed - max(worker.submitted, attempt.ready))
        return cls(granted, startup, None if began is None or until is None else known(until - began), in_cluster)

    @property
    def end(self) -> float | None:
        return None if self.granted is None else self.granted + (self.startup or 0) + (self.run or 0)


def known(value: float) -> float | None:
    return value if value >= 0 else None


def _between(start: float, end: float | None) -> float | None:
    return None if end is None or math.isnan(start) or end - start < -_SKEW else max(0.0, end - start)


def of_attempt(state: State, job: str, ready: float, span: Span) -> dict[str, float | None]:
    queued, cluster = _between(ready, span.granted), None
    if queued is not None:
        overlaps = (min(end, ready + queued) - max(start, ready) for start, end in state.outside.get(job, ()))
        cluster = min(queued, sum((overlap for overlap in overlaps if overlap > 0), span.in_cluster))
    return {"queued": queued, "queued_cluster": cluster, "startup": span.startup, "run": span.run}


def of_task(
    state: State, job: str, task: int, attempts: Sequence[tuple[Attempt, Span]], final: bool, phases: dict[str, float]
) -> dict[str, Any]:
    """Add up a task's times over its attempts. `waiting` is the rest, so that the parts add up to `total`."""
    each = [of_attempt(state, job, attempt.ready, span) for attempt, span in attempts]
    end = attempts[-1][1].end or attempts[-1][0].ended if attempts else None
    if closed := state.closed(task):
        end = closed.time
        each.append(of_attempt(state, job, state.ready[task], Span(closed.time)))
    times: dict[str, Any] = {}
    for part in PARTS:
        values = [value for attempt in each if (value := attempt[part]) is not None]
        times[part] = sum(values) if values else None
    busy = sum(times[part] or 0 for part in ("queued", "startup", "run"))
    total = _between(state.submitted(task), end)
    total = None if total is None or total < busy - _SKEW else max(total, busy)
    waiting = None if total is None else total - busy if total - busy > 1e-6 else 0.0
    return {"waiting": waiting, **times, "total": total if final else None, "phases": dict(phases)}
