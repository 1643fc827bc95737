"""The JSON behind `pacecar history` and `compare`, and the queue times of each pool."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from pacecar.analysis import gates
from pacecar.analysis.gates import Measure
from pacecar.analysis.series import flatten
from pacecar.core.errors import ConfigError
from pacecar.history import accepting, baselines, comparing, health, queries, trends, triage
from pacecar.history.database import History
from pacecar.history.model import WHOLE, AutoBisect, BatchRow, Detail, Run
from pacecar.history.queries import MeasuredRun
from pacecar.history.schema import auto_bisects
from pacecar.store import queue_times

_RUN_KEYS = (
    *("batch", "created", "commit", "state", "cause", "reason", "signature", "regressed", "retried"),
    *("official", "unofficial", "smoke", "in_baseline", "hardware", "variables", "pool"),
)
_ABOUT_A_SCORE = ("stderr", "interval.low", "interval.high", "rows", "samples")
_MAX_MEASURES = 20
_FOR_CHANGES = 100  # runs


def overview(history: History, list_tasks: health.TaskLister | None = None) -> dict[str, Any]:
    """Report each name's latest batch, and how many of its tasks have each health."""
    names = []
    for batch in reversed(queries.latest_of_each_name(history)):
        statuses = health.counts(health.of_name(history, batch.name, time.time(), list_tasks).values())
        names.append(
            {"name": batch.name, "kind": batch.kind, "batch": batch.id, "last_run": batch.created, "health": statuses}
        )
    return {"names": names}


def name_report(
    history: History,
    reference: str,
    task: str | None,
    metric: str | None,
    most: int,
    list_tasks: health.TaskLister | None = None,
    all_changes: bool = True,
) -> dict[str, Any]:
    """Report the last `most` runs of a name's tasks. A task that lacks `metric` is left out, unless all do.

    Finding shifts is slow, and a table of several tasks shows none. Without `all_changes` only the first task has them.
    """
    name = queries.find_batch(history, reference).name
    tasks = queries.tasks_of_name(history, name, _FOR_CHANGES if task else most)
    tasks = queries.find_tasks(tasks, task, name) if task else tasks
    reporter = _TaskReporter(history, name, list_tasks)
    reports: list[dict[str, Any]] = []
    problems = []
    most_measures = _MAX_MEASURES if len(tasks) == 1 else 1
    for runs in queries.runs_of_tasks(history, name, tasks, max(most, _FOR_CHANGES)):
        try:
            measures = [trends.choose(runs, metric)] if metric else _default_measures(runs)[:most_measures]
            reports.append(reporter.report(runs, measures, most, with_changes=all_changes or not reports))
        except ConfigError as problem:
            problems.append(problem)
    if problems and not reports:
        raise problems[0]
    return {"name": name, "tasks": reports}


def _default_measures(runs: list[MeasuredRun]) -> list[Measure]:
    """Leave out what only qualifies an evaluation's score, and the built-in metrics but `time.run` and gated ones."""
    kept = {"time.run", *(key for row in runs[-10:] for key in row.measures)}
    minor = {*gates.BUILT_IN, *(_ABOUT_A_SCORE if runs[-1].run.position == WHOLE else ())}
    return [measure for measure in trends.measures_of(runs) if measure.key in kept or measure.metric not in minor]


class _TaskReporter:
    """Reports the tasks of one name. What few of them have is read once for all."""

    def __init__(self, history: History, name: str, list_tasks: health.TaskLister | None) -> None:
        self._history, self._health = history, health.Reader(history, name, list_tasks)
        self._triages = triages = triage.of_name(history, name)
        self._triage_json = cache(lambda key: triage.as_json(history, triages[key]))
        self._bisections: dict[str, list[dict[str, Any]]] = defaultdict(list)  # by task
        self._accepted: dict[str, list[dict[str, Any]]] = defaultdict(list)  # by the task's key
        for row in history.fetch(AutoBisect, auto_bisects.select().filter_by(name=name).order_by("created")):
            self._bisections[row.task] += [row.result | {"batch": row.batch}] if row.result else []
        for one in baselines.accepted_under(history, name):
            self._accepted[one.key] += [
                {"metric": one.measure} | _pick(one, "value", "batch", "created", "who", "note")
            ]

    def report(self, runs: list[MeasuredRun], measures: list[Measure], most: int, with_changes: bool) -> dict[str, Any]:
        last, keys = runs[-1].run, [measure.key for measure in measures]
        state = self._health.of_runs(last.task, [row.run for row in runs], time.time(), cut=True)
        failure = triage.id_of(state.last if state else last) if self._triages else None
        return {
            "task": last.task,
            "health": state.json() if state else None,
            "triage": self._triage_json(failure) if failure in self._triages else None,
            "acceptance": accepting.of_runs(self._history, [state.last]) if state else None,
            "metrics": keys,
            "runs": [
                _pick(row.run, *_RUN_KEYS)
                | {"values": dict(zip(keys, map(row.value, measures), strict=True)), "gates": row.gates}
                for row in runs[-most:]
            ],
            "loops": [
                {"batch": run.batch, "metric": metric, "steps": list(map(int, steps)), "values": values}
                for run, curves in queries.loop_curves(self._history, [row.run for row in runs[-most:]])
                for metric, (steps, values) in curves.items()
            ],
            "changes": [change for one in measures if with_changes for change in trends.changes(runs, one)],
            "bisections": self._bisections[last.task],
            "accepted": self._accepted[last.key],
        }


def _pick(row: object, *fields: str) -> dict[str, Any]:
    return {field: getattr(row, field) for field in fields}


def queue_times_by_pool(history: History | None, days: int) -> dict[str, dict[str, Any]]:
    first_day, recorded = queue_times.day_of(time.time() - (days - 1) * 86400), defaultdict(list)
    for row in queries.waits(history, first_day) if history else ():
        recorded[row.batch].append(queue_times.QueueSample(row.pool, row.day, row.weight, row.pairs, row.unknown))
    return queue_times.by_pool(first_day, recorded)


def differing(sides: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return the keys on which the sides do not all agree, with each side's value."""
    columns = {key: [side.get(key) for side in sides] for side in sides for key in side}
    return {key: values for key, values in columns.items() if any(value != values[0] for value in values)}


def _compare_runs(history: History, sides: Sequence[tuple[Run, Detail]]) -> dict[str, Any]:
    metrics, times = [], []
    for _, detail in sides:
        last = {name: summary["last"] for name, summary in detail.metrics.items() if "last" in summary}
        metrics.append({name: value for name, value in (detail.measures | last).items() if name not in gates.BUILT_IN})
        times.append({name: value for name, value in last.items() if name in gates.BUILT_IN})
    settings = [_pick(run, "pool", "hardware") | {"command": detail.command} for run, detail in sides]
    changed_metrics, changed_times = differing(metrics), differing(times)
    return {
        "state": [run.state for run, _ in sides],
        "reason": [run.reason for run, _ in sides],
        "metrics": changed_metrics,
        "times": changed_times,
        "noise": comparing.against_noise(history, sides[0], sides[1], [*changed_metrics, *changed_times]),
        "gated": [gate["measure"] for gate in sides[1][1].gates if "measure" in gate],
        "params": differing([dict(flatten(detail.params)) for _, detail in sides]),
        "setting": differing(settings),
    }


def compare_batches(history: History, a: BatchRow, b: BatchRow) -> dict[str, Any]:
    """Report what differs. Tasks pair by name, but two batches of one task each pair whatever those are called."""
    first, second = (
        {run.task: (run, detail) for run, detail in queries.runs_of_batch(history, batch.id)} for batch in (a, b)
    )
    if len(first) == len(second) == 1:
        first = dict(zip(second, first.values(), strict=True))
    versions = [queries.packages(history, batch) for batch in (a, b)]
    return {
        "a": _pick(a, "id", "name", "created", "passed"),
        "b": _pick(b, "id", "name", "created", "passed"),
        "setting": differing([_pick(batch, "commit", "dirty", "branch") | batch.labels for batch in (a, b)]),
        "packages": differing(versions) if all(versions) else {},
        "tasks": {task: _compare_runs(history, [first[task], second[task]]) for task in second if task in first},
        "only_a": [task for task in first if task not in second],
        "only_b": [task for task in second if task not in first],
        "failed_only_b": [task for task, (run, _) in second.items() if task not in first and run.state == "failed"],
    }
