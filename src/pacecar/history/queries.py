"""Reads batches and runs from history. Lists are oldest first, unless a function says otherwise."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from pacecar.analysis.gates import Measure
from pacecar.core.errors import ConfigError, suggest
from pacecar.core.verdicts import GateResult
from pacecar.history import schema
from pacecar.history.database import History
from pacecar.history.model import WHOLE, BatchRow, Detail, LogRow, Run, Waits, key_of
from pacecar.history.schema import batches, details, runs

_SAME_RUN = sa.and_(runs.c.batch == details.c.batch, runs.c.position == details.c.position)
_MEASURED = sa.select(runs, details.c.metrics, details.c.measures, details.c.gates).join(details, _SAME_RUN)
_NEWEST_FIRST = runs.c.created.desc(), runs.c.batch.desc()
_TASKS_AT_ONCE = 100


class MeasuredRun(NamedTuple):
    """A run with its numbers."""

    run: Run
    metrics: dict[str, dict[str, Any]]
    measures: dict[str, Any]
    gates: list[GateResult]

    def value(self, measure: Measure) -> float | None:
        """Return what a gate measured at the time, or else the statistic from the metric's summary."""
        if self.measures and (key := measure.key) in self.measures:
            return float(self.measures[key])
        summary, stat = self.metrics.get(measure.metric), "p50" if measure.stat == "median" else measure.stat
        if not summary or measure.target or (measure.skip and self.run.variables is not None):  # None if imported
            return None
        if summary["count"] == 1 and stat not in summary:
            return None if stat == "std" else float(summary["last"])
        return float(summary[stat]) if stat in summary else None

    def finite(self, measure: Measure) -> float | None:
        value = self.value(measure)
        return value if value is not None and math.isfinite(value) else None


def latest_of_each_name(history: History) -> list[BatchRow]:
    latest = (
        sa.select(batches.c.name, sa.func.max(batches.c.created).label("created")).group_by(batches.c.name).subquery()
    )
    query = sa.select(batches).join(latest, (batches.c.name == latest.c.name) & (batches.c.created == latest.c.created))
    return list({row.name: row for row in history.fetch(BatchRow, query.order_by(batches.c.created))}.values())


def batches_of(history: History, name: str, most: int) -> list[BatchRow]:
    query = sa.select(batches).where(batches.c.name == name).order_by(batches.c.created.desc()).limit(most)
    return history.fetch(BatchRow, query)[::-1]


def find_batch(history: History, reference: str) -> BatchRow:
    """Find a batch by id, name, `last` or the start of an id. `NAME~2` is the second batch before the latest."""
    newest = sa.select(batches).order_by(batches.c.created.desc())
    back = re.fullmatch(r"(.+)~(\d{1,6})", reference)
    own_name = sa.func.coalesce(batches.c.own_name, batches.c.name)
    named = newest.where(batches.c.name == reference)
    candidates = [newest.where(batches.c.id == reference), named.where(batches.c.own_name.is_(None)), named]
    candidates += [newest.where(batches.c.own_name == reference)]
    candidates += [newest] if reference == "last" else []
    candidates += [newest.where(own_name == back[1]).offset(int(back[2]))] if back else []
    for query in candidates:
        if batch := history.first(BatchRow, query):
            return batch
    prefixed = history.fetch(BatchRow, newest.where(batches.c.id.startswith(reference, autoescape=True)).limit(2))
    if len(prefixed) == 1 and reference:
        return prefixed[0]
    known = [row.name for row in latest_of_each_name(history)]
    if back and back[1] in known:
        raise ConfigError(f"History has no batch of {back[1]} that far back.")
    hint = "Several ids start so: type more of it." if prefixed else suggest(reference, known, "names")
    raise ConfigError(f"History has no batch {reference!r}. {hint}")


def runs_of_batch(history: History, batch: str) -> list[tuple[Run, Detail]]:
    query = sa.select(runs, details).join(details, _SAME_RUN).where(runs.c.batch == batch).order_by(runs.c.position)
    with history.reading() as connection:
        return [(Run(*row[: len(runs.c)]), Detail(*row[len(runs.c) :])) for row in connection.execute(query)]


def runs_of_name(history: History, name: str, most_batches: int, *conditions: Any) -> list[Run]:
    """Return the runs that meet the conditions, from the latest batches that have such a run."""
    return history.fetch(Run, _of_latest_batches(history, name, most_batches, *conditions))


def tasks_of_name(history: History, name: str, most_batches: int) -> list[str]:
    """Return the tasks of the latest batches, in the order of `health.by_task`."""
    query = _of_latest_batches(history, name, most_batches)
    with history.reading() as connection:
        rows = connection.execute(query.with_only_columns(runs.c.task, runs.c.created, runs.c.position))
        places = {task: (-created, position) for task, created, position in rows}
    return sorted(places, key=places.__getitem__)


def _of_latest_batches(history: History, name: str, most_batches: int, *conditions: Any) -> sa.Select[Any]:
    times = sa.select(runs.c.created).where(runs.c.name == name, *conditions).distinct()
    with history.reading() as connection:
        since = connection.scalar(times.order_by(runs.c.created.desc()).offset(most_batches - 1).limit(1)) or 0
    query = sa.select(runs).where(runs.c.name == name, runs.c.created >= since, *conditions)
    return query.order_by(runs.c.created, runs.c.position)


def runs_of_task(history: History, name: str, task: str, most: int, *conditions: Any) -> list[MeasuredRun]:
    query = _MEASURED.where(runs.c.key == key_of(name, task), *conditions)
    return history.fetch(_measured_run, query.order_by(*_NEWEST_FIRST).limit(most))[::-1]


def runs_of_tasks(history: History, name: str, tasks: Sequence[str], most: int) -> Iterator[list[MeasuredRun]]:
    """Yield what `runs_of_task` returns for each task in turn, with far fewer queries."""
    age = sa.func.row_number().over(partition_by=runs.c.key, order_by=_NEWEST_FIRST).label("age")
    aged = sa.select(runs.c.batch, runs.c.position, age).where(runs.c.key.in_(sa.bindparam("keys"))).subquery()
    query = _MEASURED.join(aged, (aged.c.batch == runs.c.batch) & (aged.c.position == runs.c.position))
    query = query.where(aged.c.age <= most)
    for start in range(0, len(tasks), _TASKS_AT_ONCE):
        keys, by_key = [key_of(name, task) for task in tasks[start : start + _TASKS_AT_ONCE]], defaultdict(list)
        with history.reading() as connection:
            for row in connection.execute(query.order_by(aged.c.age.desc()), {"keys": keys}):
                by_key[row.key].append(_measured_run(*row))
        yield from (by_key[key] for key in keys)


def _measured_run(*columns: Any) -> MeasuredRun:
    return MeasuredRun(Run(*columns[:-3]), *columns[-3:])


def runs_without_metrics(history: History, name: str, task: str, most: int, *conditions: Any) -> list[Run]:
    query = sa.select(runs).where(runs.c.key == key_of(name, task), *conditions)
    return history.fetch(Run, query.order_by(runs.c.created.desc()).limit(most))[::-1]


def find_tasks(known: Sequence[str], reference: str, where: str) -> list[str]:
    """Return the task with this name, or else the tasks of the job with this name."""
    if tasks := [task for task in known if reference == task] or [task for task in known if reference == job_of(task)]:
        return tasks
    raise ConfigError(f"{where} has no task {reference!r}. {suggest(reference, known, 'tasks')}")


def job_of(task: str) -> str:
    return task.partition("[")[0]


def detail(history: History, batch: str, position: int) -> Detail | None:
    return history.first(Detail, details.select().filter_by(batch=batch, position=position))


def loop_curves(history: History, chosen: Sequence[Run]) -> list[tuple[Run, dict[str, list[list[Any]]]]]:
    """Return those of the runs that are RL loops, each with its steps and values by metric."""
    if not (whole := {run.batch: run for run in chosen if run.position == WHOLE}):
        return []
    query = sa.select(details.c.batch, details.c.curves).where(details.c.batch.in_(whole), details.c.position == WHOLE)
    with history.reading() as connection:
        curves = {batch: found for batch, found in connection.execute(query) if found}
    return [(run, curves[batch]) for batch, run in whole.items() if batch in curves]


def logs(history: History, batch: str, position: int) -> list[LogRow]:
    return history.fetch(LogRow, schema.logs.select().filter_by(batch=batch, position=position).order_by("attempt"))


def packages(history: History, batch: BatchRow) -> dict[str, str]:
    with history.reading() as connection:
        query = sa.select(schema.packages.c.versions).where(schema.packages.c.id == batch.packages)
        return dict(connection.scalar(query) or {})


def waits(history: History, first_day: str) -> list[Waits]:
    return history.fetch(Waits, sa.select(schema.waits).where(schema.waits.c.day >= first_day))


def get_batch(history: History, batch_id: str) -> BatchRow | None:
    return history.first(BatchRow, batches.select().filter_by(id=batch_id))


def latest_batches(history: History, most: int, containing: str = "") -> list[BatchRow]:
    """Return the latest batches whose name contains the text, or whose id it is, newest first."""
    matches = batches.c.name.icontains(containing, autoescape=True) | (batches.c.id == containing)
    query = sa.select(batches).where(matches if containing else sa.true())
    return history.fetch(BatchRow, query.order_by(batches.c.created.desc()).limit(most))


def runs_in(history: History, batch_id: str) -> list[Run]:
    return history.fetch(Run, sa.select(runs).where(runs.c.batch == batch_id).order_by(runs.c.position))


def get_run(history: History, batch_id: str, position: int) -> Run | None:
    return history.first(Run, runs.select().filter_by(batch=batch_id, position=position))


def latest_run(history: History, key: str) -> Run | None:
    """Return the latest run that passed or failed of the task with this key, preferring official runs."""
    query = sa.select(runs).where(runs.c.key == key, runs.c.state.in_(("passed", "failed")))
    return history.first(Run, query.order_by(runs.c.official.desc(), runs.c.created.desc()))
