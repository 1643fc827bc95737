"""The page of a task over its runs, with a chart for each metric."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from pacecar.analysis.gates import Measure
from pacecar.client.suite import task_names
from pacecar.history import accepting, baselines, grids, headlines, health, queries, trends, triage
from pacecar.history.model import WHOLE, Acceptance, Run
from pacecar.history.queries import MeasuredRun
from pacecar.history.schema import runs as table
from pacecar.web import charts
from pacecar.web.context import Dashboard
from pacecar.web.pages.overview import recent_outcomes
from pacecar.web.query import Missing, Query, task_url

STATS = ("last", "mean", "p50", "p95", "p99", "max")
_MAX_CHARTS = 24
_FLAKE_WINDOW = 10
_TITLES = {
    "time.total": "Wall time",
    "time.run": "Run time",
    "time.startup": "Start-up time",
    "time.queued": "Queue time",
    "memory.peak": "Peak memory",
}


def job(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    name, task, most = query.need("name"), query.need("task"), query.number("n", 90, most=1000)
    conditions = [] if query.text("all") else [table.c.official, ~table.c.smoke]
    with dashboard.history() as history:
        if not queries.runs_without_metrics(history, name, task, 1, *conditions):
            conditions = []
        if not (runs := queries.runs_without_metrics(history, name, task, most, *conditions)):
            raise Missing(f"History has no run of {task!r} in {name!r} yet. A batch enters it when it ends.")
        measured = queries.runs_of_task(history, name, task, most, *conditions)
        state = health.Reader(history, name, task_names.in_file).of_task(task, time.time())
        accepted, triages = baselines.accepted(history, name, task), triage.of_name(history, name)
        last = state.last if state else runs[-1]
        batch, acceptance = queries.get_batch(history, last.batch), accepting.of_runs(history, [last])
        learning = {one for one, _ in headlines.learning_runs(history, [run.batch for run in runs], task)}
        loops = queries.loop_curves(history, runs[-charts.COLOURS :])
    metrics, costs = trends.ranked_measures(measured, query.choice("stat", STATS) or None)
    metrics = [one for one in metrics if query.text("q").lower() in one.key.lower()]
    return {
        "name": name,
        "task": task,
        "health": state and state.json(),
        "last": _run(last, triages, learning) | {"acceptance": acceptance},
        "key": last.key,
        "repeatable": bool(batch and batch.recipe) and last.position != WHOLE,
        "recent": recent_outcomes(None if last.position == WHOLE else task, runs, learning, 45),
        "metrics": [_metric_history(measured, one, accepted) for one in metrics[:_MAX_CHARTS]],
        "loops": charts.overlaid([(charts.date_label(run.created), curves) for run, curves in reversed(loops)]),
        "hidden": max(0, len(metrics) - _MAX_CHARTS),
        "costs": [_metric_history(measured, one, accepted) for one in costs],
        "flakiness": _flakiness(runs),
        "runs": [_run(run, triages, learning) for run in reversed(runs)],
    }


def _run(run: Run, triages: dict[str, Any], learning: set[str]) -> dict[str, Any]:
    keys = ("batch", "created", "commit", "reason", "seconds", "pool", "hardware", "official", "smoke")
    triaged = triages.get(triage.id_of(run)) if run.signature else None
    data = {key: getattr(run, key) for key in keys}
    return data | {"index": run.position, "mark": grids.mark_of(run, run.batch in learning), "triage": triaged}


def chart_line(points: Sequence[trends.Point], name: str, colour: int = 0) -> charts.ChartLine:
    return {
        "name": name,
        "colour": colour,
        "x": [charts.date_label(point.run.created) for point in points],
        "y": [point.value for point in points],
        "notes": [f"{(point.run.commit or '')[:7]} {grids.mark_of(point.run)}".strip() for point in points],
        "links": [task_url(point.run.batch, point.run.position) for point in points],
        "broken": [point.broken for point in points],
    }


def _metric_history(runs: Sequence[MeasuredRun], measure: Measure, accepted: Sequence[Acceptance]) -> dict[str, Any]:
    # A run that crashed reported only part of its work, which would stretch the axis for nothing.
    complete = [one for one in runs if one.run.state == "passed" or one.run.cause == "gate"] or runs
    points, latest = trends.points(complete, measure), (trends.comparable(runs) or runs)[-1]
    changes, results = trends.changes(runs, measure), trends.gate_results(latest, measure)
    banded = [point for point in points if point.low is not None]
    summary = latest.metrics.get(measure.metric, {})
    title = _TITLES.get(measure.key, measure.key)
    return {
        "measure": measure.key,
        "unit": measure.unit,
        "value": latest.value(measure),
        "percentiles": {stat: summary[stat] for stat in ("p50", "p95", "p99") if stat in summary},
        "unsteadiness": trends.unsteadiness(runs, measure),
        "gates": results,
        "broken": any(gate["status"] == "fail" for gate in results),
        "acceptable": trends.unaccepted_regression(latest, measure, accepted),
        "run": {"batch": latest.run.batch, "index": latest.run.position},
        "accepted": next((one for one in reversed(accepted) if one.measure == measure.key), None),
        "changes": changes,
        "points": [
            {"batch": run.batch, "created": run.created, "value": value, "low": low, "high": high}
            for run, value, low, high, _ in points
        ],
        "chart": {
            "title": title,
            "axis": "date",
            "unit": measure.unit,
            "lines": [chart_line(points, title)],
            "band": {
                "x": [charts.date_label(point.run.created) for point in banded],
                "low": [point.low for point in banded],
                "high": [point.high for point in banded],
            },
            "limits": [{"y": bound.value, "text": bound.wording} for bound in trends.thresholds(latest, measure)],
            "events": [{"x": charts.date_label(one["created"]), "text": (one["commit"] or "")[:7]} for one in changes],
        },
    }


def _flakiness(runs: list[Run]) -> charts.Chart | None:
    if not any(flakes := health.flakes(judged := health.judged(runs))):
        return None
    shares = [sum(flakes[max(0, at - _FLAKE_WINDOW) : at]) / _FLAKE_WINDOW for at in range(1, len(flakes) + 1)]
    line = charts.ChartLine(name="flaky", colour=1, x=[charts.date_label(run.created) for run in judged], y=shares)
    return {"title": f"Flakes, of the last {_FLAKE_WINDOW} runs", "axis": "date", "unit": "share", "lines": [line]}
