"""The page of one task, with its log, attempts, curves and files, and the page that runs it again."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from pacecar.analysis import statistics
from pacecar.core.errors import ConfigError
from pacecar.history import batch_summary, triage
from pacecar.store import output_files, plain_values
from pacecar.store.log_views import PagedLog
from pacecar.store.plain_values import Stored
from pacecar.web import actions, charts, logs
from pacecar.web.batch_source import BatchSource, FolderSource, TaskSummary, curves_of, result_ending
from pacecar.web.context import Dashboard
from pacecar.web.query import Missing, Query

_MAX_FILES = 200


def outcome(dashboard: Dashboard, source: BatchSource, index: int) -> dict[str, Any]:
    """Return the data that a task's page and a cell of the grid share."""
    batch, task = source.summary(), source.task(index)
    name = batch.history_name
    triages = dashboard.try_history(lambda history: triage.of_name(history, name)) if task.signature else None
    return {
        "batch": batch,
        "task": task,
        "here": isinstance(source, FolderSource),
        "inline": isinstance(source, FolderSource) and source.view.plan.inline,
        "repeatable": bool(task.command and source.origin[0]),
        "triage": triages.get(triage.id_of(task.as_run(batch))) if triages else None,
    }


def chosen_attempt(task: TaskSummary, query: Query) -> int:
    """Return the number of the attempt that was asked for, or else of the latest. It is 0 if there is none."""
    if (number := query.number("attempt", len(task.attempts))) > len(task.attempts):
        raise Missing(f"Task {task.name} has no attempt {number}.")
    return number


def task(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    with dashboard.batch(query.need("batch")) as source:
        index = source.find(query.text("task")) if query.text("task") else query.number("index", 0, 0)
        data = outcome(dashboard, source, index)
        attempt = chosen_attempt(data["task"], query)
        files: Iterable[tuple[str, int]] = ()
        if isinstance(source, FolderSource) and attempt:
            files = output_files.of_attempt(source.task_view(index), attempt)
        listed = [{"path": path, "size": size} for path, size in islice(files, _MAX_FILES + 1)]
        return data | {
            "attempt": attempt,
            "log": log_window(source, data["task"], attempt, query),
            **_measured(source, data["task"], attempt, query),
            "result": _result(source, index),
            "sample": _sample(source, index),
            "files": listed[:_MAX_FILES],
            "more_files": len(listed) > _MAX_FILES,
        }


def _result(source: BatchSource, index: int) -> Stored | None:
    if not isinstance(source, FolderSource) or not (ending := result_ending(source.task_view(index))):
        return None
    folder = source.view.folder
    if source.view.mirror and not ending.result and not folder.result(ending.task, ending.attempt).exists():
        return {"remark": "it is large, and stays on its host until results() asks for it"}
    return plain_values.result(folder, ending)


def _sample(source: BatchSource, index: int) -> int | None:
    """Return the rollout that an evaluation's task is, or the first one that it scores."""
    if not isinstance(source, FolderSource) or not source.view.kind.scored:
        return None
    return source.view.plan.round(index).rollouts(index).start if source.view.plan.is_scoring(index) else index


def _measured(source: BatchSource, task: TaskSummary, attempt: int, query: Query) -> dict[str, Any]:
    """Return the task's ranks, metrics and curves. A metric that several ranks log gets a line for each."""
    metrics, sides = source.metrics(task.index), [(task.title, source.curves(task.index))]
    ranks = logs.ranks(source.log(task.index, attempt)) if attempt else set()
    if isinstance(source, FolderSource):
        view = source.task_view(task.index)
        logging = sorted(view.report.by_rank)
        ranks.update(logging)
        if query.text("rank"):
            series = view.series_of(rank := query.number("rank", 0, 0))
            metrics = {name: statistics.summary(one.values) for name, one in series.items()}
            sides = [(f"rank {rank}", curves_of(series))]
        elif logging[1:]:
            by_rank = [(f"rank {rank}", curves_of(view.series_of(rank))) for rank in logging[: charts.MAX_LINES]]
            in_files = {name: curve for name, curve in sides[0][1].items() if name not in view.report.series}
            sides = [(by_rank[0][0], by_rank[0][1] | in_files), *by_rank[1:]]
    return {
        "ranks": sorted(ranks | {0}) if ranks - {0} else [],
        "metrics": dict(islice(metrics.items(), batch_summary.MAX_METRICS)),
        "charts": charts.overlaid(sides, charts.MAX_CURVES),
    }


def chosen_log(source: BatchSource, task: TaskSummary, attempt: int, query: Query) -> PagedLog:
    log = source.log(task.index, attempt)
    return logs.of_rank(log, query.number("rank", 0, 0)) if query.text("rank") else log


def log_window(
    source: BatchSource, task: TaskSummary, attempt: int, query: Query, most: int = logs.WINDOW
) -> dict[str, Any] | None:
    if not attempt:
        return None
    facts = task.attempts[attempt - 1]
    facts = facts | ({"line": None} if query.text("rank") else {})  # a rank's lines are numbered by themselves
    facts = facts | ({"state": task.mark} if task.mark == "orphaned" else {})
    return logs.window(chosen_log(source, task, attempt, query), facts, query, most)


def again(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    with dashboard.batch(query.need("batch")) as source:
        data = outcome(dashboard, source, query.number("index", 0, 0))
        data["folder"], origin = source.origin[1], source.origin
    if not data["repeatable"]:
        raise ConfigError("Only a task of a suite, or a command, can be run again. A map's task can be retried.")
    shown: TaskSummary = data["task"]
    if query.text("run"):
        with dashboard.batch(query.text("run")) as source:
            summary, shown = source.summary(), source.task(source.find(shown.name))
            data["run"] = {"batch": summary, "task": shown, "attempt": len(shown.attempts)}
            data["log"] = log_window(source, shown, len(shown.attempts), query)
        return data | {"command": actions.as_typed(shown.command or "")}
    ran = actions.as_typed(shown.command or "")
    try:
        today = actions.as_typed(actions.todays_command(origin, data["batch"], shown))
    except ConfigError as error:
        return data | {"command": ran, "obstacle": str(error)}
    return data | {"command": today, "ran": ran if ran != today else None}
