"""The pages across all suites: the overview of what fails, runs, and is flaky or stale; and the queues."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from pacecar.client.suite import task_names
from pacecar.history import accepting, grids, headlines, health, reports, short_names, triage
from pacecar.history.database import History
from pacecar.history.health import Health
from pacecar.history.model import BATCH_GATES, BatchRow, Run
from pacecar.store import queue_times
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView
from pacecar.web.charts import Chart, ChartLine
from pacecar.web.context import Dashboard
from pacecar.web.pages import batch
from pacecar.web.query import Query

_LISTED = ("failing", "flaky", "stale", "removed")
_COMMAND_SECONDS = 8 * 86400  # after which a command that nobody has run again is no longer news
_WINDOW = 2 * health.RECENT
_OUTCOMES_SHOWN = 14
_NAME_WIDTH = 56  # characters


@dataclass
class SuiteHealth:
    name: str
    kind: str
    health: dict[str, Health]
    runs: dict[str, list[Run]]  # each task's recent ones
    outcomes: list[dict[str, Any]]  # the worst outcome of each of its last batches, oldest first
    learning: set[tuple[str, str]]  # the batch and the task of each recent pass whose gates were learning


def suite_healths(dashboard: Dashboard, history: History, now: float) -> list[SuiteHealth]:
    return [
        dashboard.cached(("health", latest.id, latest.ended), partial(_suite_health, history, latest, now))
        for latest in grids.suites(history)
        if latest.kind != "command" or now - latest.created < _COMMAND_SECONDS
    ]


def _suite_health(history: History, latest: BatchRow, now: float) -> SuiteHealth:
    batches = grids.latest_batches(history, latest.name, _WINDOW)
    by_task = grids.runs_of(history, latest.name, batches)
    recent = {task: runs[-health.RECENT :] for task, runs in by_task.items()}
    marks: dict[str, dict[str, Run]] = defaultdict(dict)
    learning = headlines.learning_runs(history, [one.id for one in batches[-health.RECENT :]])
    for task, runs in recent.items():
        for run in runs:
            marks[run.batch][grids.mark_of(run, (run.batch, task) in learning)] = run
    outcomes = []
    for one in batches[-health.RECENT :]:
        worst = next((mark for mark in grids.MARKS if mark in marks[one.id]), "skipped")
        reason = marks[one.id][worst].reason if marks[one.id] else None
        outcomes.append({"batch": one.id, "created": one.created, "mark": worst, "reason": reason})
    reader = health.Reader(history, latest.name, task_names.in_file)
    states = {task: reader.of_runs(task, runs, now, cut=len(batches) == _WINDOW) for task, runs in by_task.items()}
    known = {task: one for task, one in states.items() if one}
    return SuiteHealth(latest.name, latest.kind, known, recent, outcomes, learning)


def recent_outcomes(
    task: str | None, runs: list[Run], learning: Collection[str], most: int = _OUTCOMES_SHOWN
) -> list[dict[str, Any]]:
    """Return the marks of the last few runs. `task` is None where each run is a whole batch.

    `learning` holds the batches in which the task's gates were learning.
    """
    return [
        {"batch": run.batch, "task": task, "created": run.created, "reason": run.reason}
        | {"mark": grids.mark_of(run, run.batch in learning)}
        for run in runs[-most:]
    ]


def _empty_sections() -> dict[str, Any]:
    return {key: [] for key in ("suites", "missed", "uncounted", *_LISTED)}


def _from_history(dashboard: Dashboard, history: History) -> dict[str, Any]:
    sections = _empty_sections()
    for suite in suite_healths(dashboard, history, time.time()):
        counts, last = health.counts(suite.health.values()), suite.outcomes[-1]
        learning = sum((state.last.batch, task) in suite.learning for task, state in suite.health.items())
        sections["suites"].append(
            {"name": suite.name, "kind": suite.kind, "health": counts, "learning": learning, "recent": suite.outcomes}
        )
        sections["missed"] += [{"name": suite.name, **last}] if last["mark"] == "missed" else []
        sections["uncounted"] += [{"name": suite.name, **last}] if not counts and last["mark"] in grids.BAD else []
        triages = triage.of_name(history, suite.name) if counts["failing"] else {}
        short = short_names.shortened(suite.health, _NAME_WIDTH)
        for task, state in suite.health.items():
            if facts := [fact for fact in state.facts if fact in _LISTED]:
                entry = _entry(suite, task) | {
                    "short_name": short[task],
                    "triage": triages.get(triage.id_of(state.last)),
                }
                entry["acceptance"] = accepting.of_runs(history, [state.last])
                for fact in facts:
                    sections[fact].append(entry)
    sections["failing"].sort(key=lambda entry: (bool(entry["triage"] or entry["acceptance"]), -entry["error"]["since"]))
    sections["flaky"].sort(key=lambda entry: -entry["flaky_rate"])
    for key in ("stale", "removed"):
        sections[key].sort(key=lambda entry: -entry["last_run"])
    return sections


def _entry(suite: SuiteHealth, task: str) -> dict[str, Any]:
    run, task_name = suite.health[task].last, None if suite.kind == "evaluation" or task == BATCH_GATES else task
    learning = [one.batch for one in suite.runs[task] if (one.batch, task) in suite.learning]
    return (
        {"name": suite.name, "task": task, "batch": run.batch, **suite.health[task].json()}
        | ({"index": run.position} if run.state == "failed" else {})
        | {"mark": grids.mark_of(run, run.batch in learning), "reason": run.reason, "stable": run.stable}
        | {"recent": recent_outcomes(task_name, suite.runs[task], learning)}
    )


def overview(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    running = []
    for source in dashboard.running():
        summary = source.summary()
        running.append({"batch": summary, "tasks": source.active(4) if summary.state == "running" else []})
    latest = [summary for summary in batch.latest_batches(dashboard, 6 + len(running)) if summary.ended][:6]
    sections = dashboard.try_history(partial(_from_history, dashboard)) or _empty_sections()
    return sections | {"running": running, "latest": latest}


def pool_figures(dashboard: Dashboard, days: int) -> dict[str, dict[str, Any]]:
    def read() -> dict[str, dict[str, Any]]:
        pools = dashboard.try_history(lambda history: reports.queue_times_by_pool(history, days))
        return reports.queue_times_by_pool(None, days) if pools is None else pools

    return dashboard.cached(("queues", days), read)


def queues(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    days = query.number("days", 30, most=366)
    pools = pool_figures(dashboard, days)
    return {
        "days": days,
        "pools": pools,
        "charts": {pool: _queue_chart(pool, waits["days"]) for pool, waits in pools.items()},
        "waiting": [one for source in dashboard.running() for one in _waiting(source.view)],
    }


def _queue_chart(pool: str, days: list[dict[str, Any]]) -> Chart:
    dates, notes = [day["day"] for day in days], [f"of {day['count']:,} attempts" for day in days]
    lines = [
        ChartLine(name=stat, colour=colour, x=dates, y=[day[stat] for day in days], notes=notes)
        for colour, stat in enumerate(("p50", "p95"))
    ]
    return {"title": f"Queue time on {pool}", "axis": "date", "unit": "seconds", "zero": True, "lines": lines}


def _waiting(view: BatchView) -> Iterator[dict[str, Any]]:
    for group in queue_times.waiting(view):
        first = TaskView(view, group.first)
        yield {
            "batch": view.id,
            "name": view.name,
            "job": first.job.name if first.job.command else None,
            "pool": group.pool,
            "count": group.tasks,
            "seconds": group.seconds,
            "reason": first.reason,
        }
