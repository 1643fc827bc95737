"""The pages of one suite: the grid of its tasks by run, one cell's details, and the triage of its failures."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from pacecar.client.suite import task_names
from pacecar.core.errors import suggest
from pacecar.core.plan import MAX_RECORDED
from pacecar.history import accepting, batch_summary, grids, headlines, health, queries, short_names, triage
from pacecar.history.database import History
from pacecar.history.grids import GridBatch, GridRow
from pacecar.history.model import WHOLE, WHOLE_TASKS, Run, Triage
from pacecar.store.task_view import TaskView
from pacecar.web.charts import Chart, ChartLine
from pacecar.web.context import Dashboard
from pacecar.web.pages import task as task_page
from pacecar.web.query import Missing, Query

_ROWS_PER_PAGE = 1000
_MAX_SIGNATURES = 100
_NAME_WIDTHS = (36, 22)  # characters, in a wide window and on a phone


def _tabs(dashboard: Dashboard, history: History, query: Query) -> tuple[str, dict[str, str | None]]:
    """Return the name to show, by default the suite that last ran, and each name on offer with its last outcome."""
    running = [
        one.history_name
        for one in dashboard.unrecorded()
        if one.kind in ("suite", "command") and one.state == "running"
    ]
    suites = grids.suites(history)
    latest = max(suites, key=lambda one: (one.kind == "suite", one.created), default=None)
    name = query.text("name") or (latest.name if latest else next(iter(running), ""))
    names = sorted({*(one.name for one in suites), *running})
    offered: dict[str, str | None] = dict.fromkeys(filter(None, [*names, name]))
    for other in offered:
        for last in grids.latest_batches(history, other, 1):
            offered[other] = ("passed" if last.passed else "failed") if last.state == "finished" else last.state
            if last.passed and _learning(dashboard, history, [last]):
                offered[other] = "learning"
    offered |= dict.fromkeys(running, "running")
    if name and not offered[name]:
        raise Missing(f"History has no batch named {name!r}. {suggest(name, names, 'suites')}")
    return name, offered


def _learning(dashboard: Dashboard, history: History, batches: list[GridBatch]) -> set[tuple[str, str]]:
    ids = [batch.id for batch in batches]
    return dashboard.cached(("learning runs", *ids), lambda: headlines.learning_runs(history, ids))


def grid(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    by_day, everything = query.choice("by", ("run", "day")) == "day", bool(query.text("all"))
    most, page = query.number("n", 90, most=400), query.number("page", 1)
    only, words = query.choice("only", ("failing", "flaky")), query.text("q").lower().split()
    with dashboard.history() as history:
        name, names = _tabs(dashboard, history, query)
        find = grids.batches_of_days if by_day else grids.latest_batches
        batches = find(history, name, most, everything)
        by_task, triages = grids.runs_of(history, name, batches), triage.of_name(history, name)
        learning = _learning(dashboard, history, batches)
        _add_running(dashboard, name, batches, by_task, everything)
        arranged = grids.arrange(batches, by_task, by_day, health.Reader(history, name, task_names.in_file))
        accepted = accepting.accepted_runs(history, (run for runs in by_task.values() for run in runs))
    rows = [row for row in arranged.rows if all(word in row.task.lower() for word in words)]
    rows = [row for row in rows if not only or (row.health and only in row.health.facts)]
    shown = rows if query.text("inactive") else [row for row in rows if row.active]
    on_page = shown[(page - 1) * _ROWS_PER_PAGE :][:_ROWS_PER_PAGE]
    newest = [group[0].id for group in arranged.columns]
    return {
        "name": name,
        "tabs": names,
        "columns": [group[0]._asdict() | {"batches": len(group)} for group in arranged.columns],
        "rows": [_row(row, newest, triages, accepted, learning) for row in on_page],
        "short": [short_names.shortened(by_task, width) for width in _NAME_WIDTHS],
        "total": len(shown),
        "inactive": sum(not row.active for row in rows),
        "page": page,
        "more": len(shown) > page * _ROWS_PER_PAGE,
    }


def _add_running(
    dashboard: Dashboard, name: str, batches: list[GridBatch], by_task: dict[str, list[Run]], everything: bool
) -> None:
    """Add a column for each batch of this name that is still running."""
    known, added = {one.id for one in batches}, False
    everything = everything or not any(one.official and not one.smoke for one in batches)
    for source in dashboard.running():
        view, plan, created = source.view, source.view.plan, source.view.header.created
        official = plan.on_baseline_branch and not plan.oneshot
        wanted = everything or (official and not plan.smoke)
        if view.history_name != name or view.id in known or not wanted or not plan.recipe or plan.count > MAX_RECORDED:
            continue
        batches.append(
            GridBatch(view.id, created, plan.source.commit, plan.source.branch, official, plan.smoke, "running")
        )
        rows = ([source.standing_for(job)] if job.search else range(job.start, job.stop) for job in plan.jobs)
        for task in (TaskView(view, index) for indexes in rows for index in indexes):
            row = task.job.name if task.job.search else task.name
            run = Run(view.id, task.index, name, row, "", created, task.state, official, smoke=plan.smoke)
            run.cause, run.reason, run.signature = task.cause, task.reason, task.signature
            run.regressed, run.retried = batch_summary.regressed(task), batch_summary.retried(task)
            by_task.setdefault(row, []).append(run)
        added = True
    batches.sort(key=lambda one: one.created)
    for runs in by_task.values() if added else ():
        runs.sort(key=lambda run: run.created)


def _row(
    row: GridRow,
    newest: list[str],
    triages: dict[str, Triage],
    accepted: Collection[tuple[str, int]],
    learning: Collection[tuple[str, str]],
) -> dict[str, Any]:
    """Return a row of the grid. Its `notes` hold, by column, the details of each cell that is not a plain pass."""
    marks = ["passed" if run else None for run in row.cells]
    notes = {}
    for place, run in enumerate(row.cells):
        # A plain pass names no task.
        if run and (run.task or run.batch != newest[place] or (run.batch, row.task) in learning):
            marks[place] = grids.mark_of(run, (run.batch, row.task) in learning)
            entry = triages.get(triage.id_of(run)) if run.signature and triages else None
            label = "accepted" if (run.batch, run.position) in accepted else entry and (entry.label or "triaged")
            notes[place] = {"batch": run.batch, "reason": run.reason, "triage": label}
    state = {"status": row.health and row.health.status, "facts": row.health.facts if row.health else []}
    return {"task": row.task, **state, "active": row.active, "marks": marks, "notes": notes}


def cell(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    def acceptance(history: History) -> dict[str, Any] | None:
        run = queries.get_run(history, data["batch"].id, data["task"].index)
        return accepting.of_runs(history, [run] if run else [])

    data = _outcome(dashboard, query.need("batch"), query.need("task"))
    return data | {"acceptance": dashboard.try_history(acceptance) if data["task"].mark == "regression" else None}


def _outcome(dashboard: Dashboard, reference: str, name: str) -> dict[str, Any]:
    if name in WHOLE_TASKS:  # unless a job is called so
        with contextlib.suppress(Missing), dashboard.batch(reference, whole=True) as source:
            if source.find(name) == WHOLE:
                return task_page.outcome(dashboard, source, WHOLE)
    with dashboard.batch(reference) as source:
        return task_page.outcome(dashboard, source, source.find(name))


def _failures(history: History, name: str, by_task: dict[str, list[Run]]) -> list[dict[str, Any]]:
    """Group the failures by signature. Those that are current come first, and of them those that nobody has seen to."""
    by_signature: dict[str, list[Run]] = defaultdict(list)
    for run in (run for task_runs in by_task.values() for run in task_runs if run.signature):
        by_signature[triage.id_of(run)].append(run)
    reader, known = health.Reader(history, name, task_names.in_file), triage.of_name(history, name)
    states = (reader.of_runs(task, runs, time.time()) for task, runs in by_task.items())
    failing = {id(state.last) for state in states if state and state.failing}
    failures: list[dict[str, Any]] = []
    for key, runs in by_signature.items():
        last, current = max(runs, key=lambda run: run.created), [run for run in runs if id(run) in failing]
        failures.append(
            {"id": key, "signature": last.signature, "reason": last.reason, "mark": grids.mark_of(last)}
            | {"batch": last.batch, "index": last.position, "tasks": list(dict.fromkeys(run.task for run in runs))}
            | {"count": len(runs), "first": min(run.created for run in runs), "last": last.created}
            | {"current": bool(current), "triage": known.get(key)}
            | {"acceptance": accepting.of_runs(history, current or [last])}
        )
    return sorted(
        failures, key=lambda one: (not one["current"], bool(one["triage"] or one["acceptance"]), -one["last"])
    )


def triage_page(dashboard: Dashboard, query: Query) -> dict[str, Any]:
    with dashboard.history() as history:
        name, tabs = _tabs(dashboard, history, query)
        by_task = grids.runs_of(history, name, grids.latest_batches(history, name, query.number("n", 90, most=400)))
        failures = _failures(history, name, by_task)
    days = grids.flakiness(by_task.values())

    def bars(key: str, label: str, colour: int) -> ChartLine:
        shares, notes = [day[key] / day["runs"] for day in days], [f"{day[key]} of {day['runs']} runs" for day in days]
        return ChartLine(name=label, colour=colour, x=[day["day"] for day in days], y=shares, notes=notes)

    lines = [bars("flakes", "flakes", 1), bars("failures", "lasting failures", 8)]
    chart = Chart(title="Flakiness by day", axis="date", unit="share", bars=True, lines=lines)
    data = {"name": name, "tabs": tabs, "failures": failures[:_MAX_SIGNATURES], "days": days, "chart": chart}
    return data | {"short": short_names.shortened(by_task, _NAME_WIDTHS[0])}
