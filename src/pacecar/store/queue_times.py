"""Measures how long attempts queue, by pool and day. One calculation serves every engine, live batches and history."""

from __future__ import annotations

import contextlib
import math
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from pacecar.analysis.statistics import statistic
from pacecar.core import ranges
from pacecar.core.errors import PacecarError
from pacecar.core.state import ASSIGNED, QUEUED
from pacecar.store import home, times
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView

MAX_MEASURED = 5000  # of a batch's tasks. Of more, an even sample stands for all


class QueueSample(NamedTuple):
    """One batch's attempts that became ready on one pool and local day."""

    pool: str
    day: str
    weight: float  # how many attempts each pair stands for
    pairs: list[list[float]]  # queued, and its part in the cluster
    unknown: int


class Waiting(NamedTuple):
    """The tasks of one job that are queued for one pool."""

    pool: str
    first: int  # the index of one
    tasks: int
    seconds: float  # that the oldest has waited


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))


def measured(view: BatchView) -> Iterator[QueueSample]:
    count = len(view.state.codes)
    indexes = range(count - 1, -1, -max(1, math.ceil(count / MAX_MEASURED)))  # the last tends to wait longest
    found: dict[tuple[str, str], list[list[float] | None]] = defaultdict(list)
    for task in (TaskView(view, index) for index in indexes):
        for attempt, span in task.spans:
            queued, cluster, *_ = times.of_attempt(view.state, task.job.name, attempt.ready, span).values()
            day = day_of(view.header.created if math.isnan(attempt.ready) else attempt.ready)
            pair = None if queued is None or cluster is None else [round(queued, 4), round(cluster, 4)]
            found[view.state.workers[attempt.worker].pool, day].append(pair)
    for (pool, day), pairs in found.items():
        weight = count / len(indexes)
        yield QueueSample(pool, day, weight, [pair for pair in pairs if pair], round(pairs.count(None) * weight))


def waiting(view: BatchView) -> Iterator[Waiting]:
    """Yield what is queued now. An orphaned batch's tasks wait for a person, unless a cluster has them."""
    state, plan, now = view.state, view.plan, time.time()
    codes = [ASSIGNED] if view.orphaned else [QUEUED, ASSIGNED]
    for job in (job for job in plan.jobs if job.start >= plan.span[0]):
        spans = ranges.where(state.codes, codes, [(job.start, job.stop)])
        groups = {job.pool: spans} if spans else {}
        if plan.overrides:  # a retry may have moved some tasks to another pool
            pools = {index: plan.job(index).pool for index in ranges.each(spans)}
            groups = {pool: ranges.pack(at for at in pools if pools[at] == pool) for pool in sorted({*pools.values()})}
        for pool, own in groups.items():
            oldest = min(min(state.ready[start:stop]) for start, stop in own)
            yield Waiting(pool, own[0][0], ranges.size(own), max(0.0, now - oldest))


def by_pool(first_day: str, recorded: dict[str, list[QueueSample]]) -> dict[str, dict[str, Any]]:
    """Return queue statistics for each pool. `recorded` are history's samples, by batch."""
    now, parts = time.time(), dict(recorded)
    queued: dict[str, list[Waiting]] = defaultdict(list)
    for header in home.headers():
        with contextlib.suppress(PacecarError):
            view = BatchView(header)
            if not view.ended or (view.id not in parts and day_of(view.state.ended or now) >= first_day):
                parts[view.id] = list(measured(view))
            for group in waiting(view):
                queued[group.pool].append(group)
    days: dict[str, dict[str, list[QueueSample]]] = defaultdict(lambda: defaultdict(list))
    for part in (part for own in parts.values() for part in own if part.day >= first_day):
        days[part.pool][part.day].append(part)
    return {
        pool: {
            **_figures([part for own in days[pool].values() for part in own]),
            "queued_now": sum(group.tasks for group in queued[pool]),
            "oldest_queued": max((group.seconds for group in queued[pool]), default=None),
            "today": _figures(days[pool].get(day_of(now), [])),
            "days": [{"day": day, **_figures(own)} for day, own in sorted(days[pool].items())],
        }
        for pool in sorted({*days, *queued})
    }


def _figures(parts: list[QueueSample]) -> dict[str, Any]:
    weights = [part.weight for part in parts for _ in part.pairs]
    pairs = [pair for part in parts for pair in part.pairs]
    return {
        "count": round(sum(weights)),
        **_statistics((queued for queued, _ in pairs), weights),
        "unknown": sum(part.unknown for part in parts),
        "cluster": _statistics((cluster for _, cluster in pairs), weights),
        "own_batch": _statistics((queued - cluster for queued, cluster in pairs), weights),
    }


def _statistics(given: Iterable[float], weights: list[float]) -> dict[str, float | None]:
    values = list(given)
    if not values or max(weights) == 1:
        return {name: statistic(name, values) if values else None for name in ("mean", "p50", "p95", "max")}
    ordered, total = sorted(zip(values, weights, strict=True)), sum(weights)
    reached = list(accumulate(weight for _, weight in ordered))
    shares = {name: ordered[bisect_left(reached, total * share)][0] for name, share in (("p50", 0.5), ("p95", 0.95))}
    return {"mean": sum(value * weight for value, weight in ordered) / total, **shares, "max": ordered[-1][0]}
