"""The page that shows runs, jobs or two batches side by side. All that is compared is in the URL."""

from __future__ import annotations

import contextlib
from typing import Any

from pacecar.analysis import gates
from pacecar.core.errors import ConfigError
from pacecar.history import grids, queries, recorder, reports, trends
from pacecar.history.database import History
from pacecar.history.model import WHOLE, Run, key_of
from pacecar.web import actions, charts, headlines
from pacecar.web.batch_source import FolderSource, TaskSummary
from pacecar.web.context import Dashboard
from pacecar.web.pages import batch, check, compare_evaluations, job
from pacecar.web.query import Missing, Query

_MAX_SIDES = charts.COLOURS
_TIMES = ("queued", "startup", "run", "total")


def compare(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    if reference := query.text("check"):
        return check.section(dashboard, reference)
    choices = {
        "batch_choices": [summary for summary in batch.latest_batches(dashboard, 100) if summary.ended],
        "job_choices": dashboard.try_history(_jobs) or {},
    }
    if chosen := query.all("batch"):
        return choices | _two_batches(dashboard, chosen, query)
    runs, keys = list(dict.fromkeys(query.all("run"))), list(dict.fromkeys(query.all("job")))
    if len(runs) + len(keys) > _MAX_SIDES:
        raise ConfigError(f"At most {_MAX_SIDES} can be compared at once.")
    jobs = [_latest_run(dashboard, key) for key in keys]
    sides: list[dict[str, Any]] = [_side(dashboard, f"{run.batch}:{run.position}") | {"job": run.key} for run in jobs]
    # The first is the base. Runs come in the order of the table where they were ticked, which may be newest first.
    ticked: list[dict[str, Any]] = [_side(dashboard, reference) | {"run": reference} for reference in runs]
    sides += sorted(ticked, key=lambda side: side["batch"].created)
    sides.sort(key=lambda side: query.text("base") != side.get("run", side.get("job")))
    tasks, names = [side["task"] for side in sides], [side["task"].title for side in sides]
    for side in sides:
        side["label"] = side["task"].title + f" ({side['batch'].id})" * (names.count(side["task"].title) > 1)
    differing = reports.differing([task.params for task in tasks])
    gated = [_gated(task) for task in tasks]
    values = [own | task.latest for own, task in zip(gated, tasks, strict=True)]
    metrics = dict.fromkeys(name for own in (*gated, *values) for name in own)
    return choices | {
        "sides": sides,
        "params": differing,
        "shared_params": {k: v for task in tasks[:1] for k, v in task.params.items() if k not in differing},
        "setting": reports.differing([side.pop("setting") for side in sides]),
        "metrics": {name: [own.get(name) for own in values] for name in metrics},
        "gated": {name for own in gated for name in own},
        "times": {part: [task.times.get(part) for task in tasks] for part in _TIMES} if tasks else {},
        "charts": charts.overlaid([(side["label"], side.pop("curves")) for side in sides], charts.MAX_CURVES),
        "histories": dashboard.try_history(lambda history: _histories(history, jobs)) or [],
    }


def _gated(task: TaskSummary) -> dict[str, Any]:
    """Return what the task's gates measured, such as `p50(latency)`."""
    found = {}
    for gate in task.gates:
        with contextlib.suppress(ConfigError, ValueError):  # an evaluation has gates that are only words
            found[gate.get("measure") or gates.parse(gate["gate"]).measure.key] = gate["value"]
    return found


def _two_batches(dashboard: Dashboard, chosen: list[str], query: Query) -> dict[str, Any]:
    """Compare the later batch with the earlier one, or with the `base`."""
    if len(chosen) != 2:
        raise ConfigError("Batches are compared two at a time. Choose two.")
    pair = []
    for reference in chosen:
        with dashboard.batch(reference) as source:
            pair.append(source.summary())
    pair.sort(key=lambda one: (one.id != query.text("base"), one.created))
    sides = []
    for letter, summary in zip("ab", pair, strict=True):
        with dashboard.batch(summary.id) as source:
            if isinstance(source, FolderSource) and source.view.kind.scored:
                sides.append(compare_evaluations.side(source, letter, query))
    pair = headlines.added(dashboard, pair)
    if checks := [one for one in pair if one.has_check]:  # history keeps neither side of one
        return check.section(dashboard, checks[-1].id)

    def from_history(history: History) -> dict[str, Any]:
        if not all(queries.get_batch(history, one.id) for one in pair):  # one has only just ended
            recorder.catch_up(history)
        return reports.compare_batches(history, *(queries.find_batch(history, one.id) for one in pair))

    if len(sides) < 2:
        with dashboard.history() as history:
            are_evaluations = all(one.kind == "evaluation" for one in pair)
            return {"batches": from_history(history), "summaries": pair, "are_evaluations": are_evaluations}
    paired = compare_evaluations.section(sides[0], sides[1], query) | {"summaries": pair}
    with contextlib.suppress(ConfigError):  # rows pair without history, which lacks an evaluation that is running
        if all(one.ended for one in pair) and (recorded := dashboard.try_history(from_history)):
            paired["batches"] = recorded
    return paired


def _jobs(history: History) -> dict[str, dict[str, str]]:
    """Return, by suite, the key of each task in its last few batches."""
    keys = {}
    for suite in grids.suites(history):
        tasks = grids.runs_of(history, suite.name, grids.latest_batches(history, suite.name, 5))
        keys[suite.name] = {task: key_of(suite.name, task) for task in list(tasks)[:1000]}
    return keys


def _latest_run(dashboard: Dashboard, key: str) -> Run:
    with dashboard.history() as history:
        if not (run := queries.latest_run(history, key)):
            raise Missing("History has no run of that job.")
    return run


def _side(dashboard: Dashboard, reference: str) -> dict[str, Any]:
    batch, _, place = reference.rpartition(":")
    if not batch:
        raise ConfigError(f"A run is written BATCH:INDEX, not {reference!r}.")
    index = Query([("index", place)]).number("index", 0, WHOLE)
    with dashboard.batch(batch, whole=index == WHOLE) as source:
        summary, task = source.summary(), source.task(index)
        last = task.attempts[-1] if task.attempts else {}
        setting = {"commit": summary.commit and summary.commit[:7], "branch": summary.branch, **summary.labels}
        setting |= {key: last.get(key) for key in ("pool", "hardware")}
        setting["command"] = actions.as_typed(task.command) if task.command else None
        return {"batch": summary, "task": task, "setting": setting, "curves": source.curves(index)}


def _histories(history: History, jobs: list[Run]) -> list[charts.Chart]:
    pasts = [trends.comparable(queries.runs_of_task(history, run.name, run.task, 90)) for run in jobs]
    known = dict.fromkeys(measure for past in pasts for measure in trends.measures_of(past))
    measures = [one for one in known if one.metric not in gates.BUILT_IN or one.key == "time.run"]
    return [
        {
            "title": measure.key,
            "axis": "date",
            "unit": measure.unit,
            "lines": [
                job.chart_line(trends.points(past, measure), run.task, at)
                for at, (run, past) in enumerate(zip(jobs, pasts, strict=True))
            ],
        }
        for measure in measures[: charts.MAX_CHARTS]
    ]
