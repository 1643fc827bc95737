"""The dashboard's grid of a suite's tasks against its batches or days, and how flaky the tasks have been."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from pacecar.history import health, queries
from pacecar.history.database import History
from pacecar.history.health import Health
from pacecar.history.model import BatchRow, Run
from pacecar.history.schema import batches, runs
from pacecar.store.queue_times import day_of

REPEATED = ("suite", "import", "evaluation", "command")  # the kinds of batch that are tracked over time, by name
# The worst first: of a day's runs, the grid shows the worst.
MARKS = (
    *("failed", "regression", "timeout", "infrastructure", "missed", "flaky"),
    *("running", "queued", "waiting", "held", "learning", "passed", "cancelled", "skipped", "pruned"),
)
BAD = MARKS[:4]
_RANKS = {name: rank for rank, name in enumerate(MARKS)}
_BY_CAUSE = {"timeout": "timeout", "infrastructure": "infrastructure", "preempted": "infrastructure"}
_MAX_COMMANDS = 8  # of the latest, since each script that was ever run has a name
_MAX_BATCHES = 2000  # behind a grid of days


class GridBatch(NamedTuple):
    """The part of a batch's row that a grid's column needs."""

    id: str
    created: float
    commit: str | None
    branch: str | None
    official: bool
    smoke: bool
    state: str
    passed: bool = False


@dataclass
class GridRow:
    task: str
    cells: list[Run | None]
    health: Health | None
    active: bool


@dataclass
class Grid:
    columns: list[list[GridBatch]]  # newest first; a day may hold several batches
    rows: list[GridRow]


def mark(state: str, cause: str | None = None, regressed: bool = False, retried: bool = False) -> str:
    """Return the one of `MARKS` that stands for this outcome."""
    if state == "failed":
        return "regression" if regressed else _BY_CAUSE.get(cause or "", "failed")
    return "flaky" if retried else state


def mark_of(run: Run, learning: bool = False) -> str:
    """`learning` says that a gate had too little history to judge the run by."""
    found = mark(run.state, run.cause, run.regressed, run.retried)
    return "learning" if learning and found == "passed" else found


def suites(history: History) -> list[BatchRow]:
    """Return the latest batch of each name that is tracked over time, sorted by name."""
    latest = queries.latest_of_each_name(history)
    old = [batch.name for batch in latest if batch.kind == "command"][:-_MAX_COMMANDS]
    return sorted(
        (batch for batch in latest if batch.kind in REPEATED and batch.name not in old), key=attrgetter("name")
    )


def latest_batches(
    history: History, name: str, most: int, everything: bool = False, since: float = 0
) -> list[GridBatch]:
    """Return the official batches that are not smoke runs, oldest first. With none, or `everything`, return all."""
    query = sa.select(*(batches.c[field] for field in GridBatch._fields))
    query = query.where(batches.c.name == name, batches.c.created >= since)
    query = query.order_by(batches.c.created.desc()).limit(most)
    official = [] if everything else history.fetch(GridBatch, query.where(batches.c.official, ~batches.c.smoke))
    return (official or history.fetch(GridBatch, query))[::-1]


def batches_of_days(history: History, name: str, days: int, everything: bool) -> list[GridBatch]:
    """Return the batches of the latest days that have one."""
    latest = latest_batches(history, name, _MAX_BATCHES, everything)
    kept = set(sorted({day_of(batch.created) for batch in latest})[-days:])
    return [batch for batch in latest if day_of(batch.created) in kept]


def runs_of(history: History, name: str, chosen: Sequence[GridBatch]) -> dict[str, list[Run]]:
    """Return the runs of these batches by task, in the order of `health.by_task`.

    Nearly all runs are plain passes, and reading those whole is most of a grid's cost. So the passes of a batch
    share one Run, which has no task or position.
    """
    if not chosen:
        return {}
    within = runs.c.name == name, runs.c.created.between(chosen[0].created, chosen[-1].created)
    plain = sa.and_(runs.c.state == "passed", ~runs.c.retried)
    passes = {
        row.id: Run(row.id, 0, name, "", "", row.created, "passed", row.official, smoke=row.smoke, commit=row.commit)
        for row in chosen
    }
    by_task: dict[str, list[Run]] = defaultdict(list)
    positions: dict[str, int] = {}  # in each task's latest batch
    setups: dict[str, dict[str, str | None]] = defaultdict(dict)  # by batch and task
    with history.reading() as connection:
        query = sa.select(runs.c.batch, runs.c.position, runs.c.task, runs.c.setup).where(*within, plain)
        for batch, position, task, setup in connection.execute(query.order_by(runs.c.created)).all():
            if batch in passes:
                by_task[task].append(passes[batch])
                positions[task], setups[batch][task] = position, setup
    for run in history.fetch(Run, sa.select(runs).where(*within, ~plain)):
        if run.batch in passes:
            task_runs = by_task[run.task]
            task_runs.insert(at := bisect_right(task_runs, run.created, key=attrgetter("created")), run)
            if task_runs[-1] is run:
                positions[run.task] = run.position
            elif not (after := task_runs[at + 1]).task and (setup := setups[after.batch][run.task]):
                task_runs[at + 1] = replace(after, setup=setup)  # which tells a fixed failure from a flake
    return dict(sorted(by_task.items(), key=lambda item: (-item[1][-1].created, positions[item[0]])))


def arrange(chosen: Sequence[GridBatch], by_task: dict[str, list[Run]], by_day: bool, reader: health.Reader) -> Grid:
    """Lay out the grid. Health is as of the newest run, so that a suite that has stopped still shows its tasks."""
    groups: dict[str, list[GridBatch]] = defaultdict(list)
    for batch in reversed(chosen):
        groups[day_of(batch.created) if by_day else batch.id].append(batch)
    places = {batch.id: place for place, group in enumerate(groups.values()) for batch in group}
    ran = [batch.created for batch in chosen if batch.state != "missed" and batch.official and not batch.smoke]
    rows = []
    for task, task_runs in by_task.items():
        cells: list[Run | None] = [None] * len(groups)
        for run in task_runs:
            other = cells[place := places[run.batch]]
            if other is None or _RANKS.get(mark_of(run), 0) <= _RANKS.get(mark_of(other), 0):
                cells[place] = run
        state = reader.of_runs(task, task_runs, max(ran, default=0))
        inactive = state and state.status in ("stale", "removed") and places[task_runs[-1].batch] != 0
        rows.append(GridRow(task, cells, state, not inactive))
    return Grid(list(groups.values()), rows)


def flakiness(by_task: Iterable[Sequence[Run]]) -> list[dict[str, Any]]:
    """Count for each day the runs that were judged, the flakes among them, and the other failures."""
    days: dict[float, str] = {}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for task_runs in map(health.judged, by_task):
        for run, flake in zip(task_runs, health.flakes(task_runs), strict=True):
            day = counts[days.get(run.created) or days.setdefault(run.created, day_of(run.created))]
            day["flakes" if flake else run.state] += 1
    return [
        {"day": day, "runs": count.total(), "flakes": count["flakes"], "failures": count["failed"]}
        for day, count in sorted(counts.items())
    ]
