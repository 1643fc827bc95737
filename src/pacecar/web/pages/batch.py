"""The list of batches, and one batch's page: its failures, and its tasks, curves and timeline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

from pacecar.core.state import NAMES
from pacecar.evals import scores
from pacecar.history import queries, triage
from pacecar.history.model import WHOLE
from pacecar.store import home
from pacecar.web import charts, columns, headlines, logs
from pacecar.web.batch_source import BatchSource, BatchSummary, FolderSource, HistorySource, TaskSummary
from pacecar.web.context import Dashboard
from pacecar.web.pages import evaluation, search
from pacecar.web.query import Query

_BATCHES_PER_PAGE, _TASKS_PER_PAGE = 50, 100
_MAX_SORTED = 5000  # sorting reads every task
_KINDS = ("params", "result", "metrics")  # of column
_MAX_COLUMNS = 12  # of each kind, until the reader chooses others


def batch(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    with dashboard.batch(query.need("id")) as source:
        return page_data(dashboard, source, query)


def page_data(dashboard: Dashboard, source: BatchSource, query: Query, width: int = _MAX_COLUMNS) -> dict[str, Any]:
    (batch,) = headlines.added(dashboard, [source.summary()])
    data: dict[str, Any] = {
        "batch": batch,
        "here": isinstance(source, FolderSource),
        "inline": isinstance(source, FolderSource) and source.view.plan.inline,
        "page": query.number("page", 1),
    }
    if isinstance(source, FolderSource) and source.view.kind.scored:
        data |= evaluation.section(dashboard, source, batch, query)
    else:
        data |= {"failures": source.failures(20)} | _contents(source, batch, query, width)
    failures, name = data["failures"], batch.history_name
    triages = (dashboard.try_history(lambda history: triage.of_name(history, name)) if failures else None) or {}
    data["failures"] = [
        vars(failure)
        | {"triage": triages.get(triage.id_of(failure.examples[0].as_run(batch))) if failure.examples else None}
        for failure in failures
    ]
    for place, failure in enumerate(data["failures"]):
        if failure["has_log"] and isinstance(source, HistorySource):
            failure["log"] = logs.window(source.failure_log(place), {}, Query(), logs.EXCERPT)
    return data


def _contents(source: BatchSource, batch: BatchSummary, query: Query, width: int) -> dict[str, Any]:
    if isinstance(source, FolderSource):
        searches = [search.section(source, job) for job in source.view.plan.searches]
        is_open = source.view.batch_state.is_open and batch.state == "running"
        return {"searches": searches, "is_open": is_open} | _tasks(source, batch, query, width)
    if source.whole and batch.kind == "evaluation":
        figures, curves = source.task(WHOLE).latest, source.curves(WHOLE)
        drawn, is_loop = charts.overlaid([("score", curves)]), "score" in curves
        return {"figures": figures, "slices": scores.by_slice(figures), "charts": drawn, "last_step_only": is_loop}
    summary = {"summary": source.metrics(WHOLE)} if source.whole else {}
    return summary | {"lacks_trials": source.lacks_trials} | _tasks(source, batch, query, width)


def _tasks(source: BatchSource, batch: BatchSummary, query: Query, width: int) -> dict[str, Any]:
    state, order = query.choice("state", [*dict.fromkeys(NAMES), "missed"]), query.text("sort")
    skip = (query.number("page", 1) - 1) * _TASKS_PER_PAGE
    count = batch.counts.get(state, 0) if state else batch.total
    if order and count <= _MAX_SORTED:
        tasks = _sorted([source.task(index) for index in source.indexes(state, 0, count)], order)[skip:]
    else:
        tasks = [source.task(index) for index in source.indexes(state, skip, _TASKS_PER_PAGE + 1)]
    more, tasks = len(tasks) > _TASKS_PER_PAGE, tasks[:_TASKS_PER_PAGE]
    params = list(dict.fromkeys(key for task in tasks for key in task.params))
    shared_keys = [key for key in params if _is_shared(tasks, key)]
    shared = {key: next(task.params[key] for task in tasks if key in task.params) for key in shared_keys}
    known = {kind: list(dict.fromkeys(key for task in tasks for key in _values(task, kind))) for kind in _KINDS}
    telling = known | {"params": [key for key in params if key not in shared and not _is_sparse(tasks, key)]}
    offered = columns.choose(
        [f"{kind}.{key}" for kind, keys in known.items() for key in keys],
        {f"{kind}.{key}" for kind, keys in telling.items() for key in keys[:width]},
        query,
    )
    shown = (column.key.partition(".") for column in offered if column.shown)
    return _curves(source, tasks, {column.key for column in offered if column.shown}, query.all("hide")) | {
        "tasks": tasks,
        "count": count,
        "states": {name: own for name, own in batch.counts.items() if own or name == state}
        | ({state: count} if state else {}),
        "left_out": sum(len(keys[width:]) for keys in telling.values()),
        "more": more,
        "sortable": count <= _MAX_SORTED,
        "columns": offered,
        "cells": [(kind, key, [_values(task, kind).get(key) for task in tasks]) for kind, _, key in shown],
        "shared_params": shared,
        "timeline": charts.timeline(batch, tasks),
    }


def _values(task: TaskSummary, kind: str) -> dict[str, Any]:
    return {"params": task.params, "metrics": task.latest, "result": task.result, "time": task.times}.get(kind, {})


def _curves(source: BatchSource, tasks: Sequence[TaskSummary], shown: set[str], hidden: list[str]) -> dict[str, Any]:
    """Overlay the first tasks' curves: of the first few metrics that are not hidden, and of each that has a column."""
    drawn = sorted(tasks, key=lambda task: search.precedence(source, task))
    curved = ((task, own) for task in drawn if task.state != "pruned" and (own := source.curves(task.index)))
    lines = sorted(islice(curved, charts.MAX_LINES), key=lambda line: line[0].index)  # sorting leaves the colours alone
    pruned = [(task.title, source.curves(task.index)) for task in tasks if task.state == "pruned"]
    overlaid = charts.overlaid([(task.title, own) for task, own in lines], charts.MAX_CURVES, pruned)
    by_column = {f"metrics.{chart['title']}": chart for chart in overlaid}
    usual = set(list(by_column)[: charts.MAX_CHARTS]).difference(hidden)
    return {
        "styles": {task.index: charts.style(at) for at, (task, _) in enumerate(lines)},
        "charts": [chart for key, chart in by_column.items() if key in shown or key in usual],
        "more_curves": next(curved, None) is not None,
    }


def _is_shared(tasks: Sequence[TaskSummary], key: str) -> bool:
    """Return whether all the tasks have one value of a param. A task that has not ended may have yet to report it."""
    values = [task.params.get(key) for task in tasks if key in task.params or task.ended]
    return len(values) > 1 and all(value is not None and value == values[0] for value in values)


def _is_sparse(tasks: Sequence[TaskSummary], key: str) -> bool:
    """Return whether a param would be a column of gaps, as one job's matrix is, with its values in the tasks' names."""
    having = [task for task in tasks if key in task.params]
    return 2 * len(having) < len(tasks) and all(f"{key}=" in task.name for task in having)


def _sorted(tasks: list[TaskSummary], order: str) -> list[TaskSummary]:
    """Sort by `name`, `state`, or a column such as `metrics.K`; with a minus, descending. Gaps and NaN go last."""
    kind, _, key = order.removeprefix("-").partition(".")

    def value(task: TaskSummary) -> Any:
        if kind in ("name", "state") and not key:
            return task.mark if kind == "state" else task.name if task.command else task.index
        return _values(task, kind).get(key)

    def rank(task: TaskSummary) -> tuple[bool, float, str]:
        return (False, item, "") if isinstance(item := value(task), int | float) else (True, 0, str(item))

    def gap(task: TaskSummary) -> bool:
        return (item := value(task)) in (None, "nan") or (isinstance(item, float) and math.isnan(item))

    known = sorted((task for task in tasks if not gap(task)), key=rank, reverse=order.startswith("-"))
    return known + [task for task in tasks if gap(task)]


def latest_batches(dashboard: Dashboard, most: int, containing: str = "", skip: int = 0) -> list[BatchSummary]:
    """Return the latest batches, local and in history, with those that have not ended first."""
    unrecorded = dashboard.unrecorded()
    recorded = dashboard.try_history(
        lambda history: list(map(BatchSummary.from_row, queries.latest_batches(history, most, containing)))
    )
    if recorded is None:  # history is down, but the batches that it recorded still have their folders
        recorded = []
        for header in [one for one in home.headers() if containing.lower() in one.name.lower()][: min(most, 20)]:
            with dashboard.batch(header.folder.id) as source:
                recorded.append(source.summary())
    matching = [batch for batch in unrecorded if containing.lower() in batch.name.lower() or containing == batch.id]
    by_id = {batch.id: batch for batch in (*recorded, *matching)}
    latest = sorted(by_id.values(), key=lambda batch: (batch.ended is not None, -batch.created))
    return headlines.added(dashboard, latest[skip:most])


def batches(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    page = query.number("page", 1, most=200)
    skip, stop = (page - 1) * _BATCHES_PER_PAGE, page * _BATCHES_PER_PAGE
    summaries = latest_batches(dashboard, stop + 1, query.text("q"), skip)
    return {"batches": summaries[:_BATCHES_PER_PAGE], "page": page, "more": len(summaries) > _BATCHES_PER_PAGE}
