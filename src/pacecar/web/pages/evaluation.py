"""The part of a batch's page that shows an evaluation or a loop's step: its score, slices and samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pacecar.core.verdicts import GateResult
from pacecar.evals import sample_index, spending, steps
from pacecar.evals.sample_index import DROPPED, OPEN, SCORED, UNSCORED, SampleIndex
from pacecar.evals.steps import EvalStep
from pacecar.web import charts, columns, paging
from pacecar.web.batch_source import BatchSummary, FolderSource, Headline
from pacecar.web.context import Dashboard
from pacecar.web.query import Missing, Query, url

_NEARBY_STEPS = 60
_MAX_SLICES = 1000
_USUAL_COLUMNS = ("turns", "tokens", "time.rollout")
_FILTER_NAMES = {
    "wrong": "Below 1",
    "right": "Score of 1",
    "below": "Below the mean",
    "above": "At or above it",
    "unscored": "No score",
    "cut": "Cut short",
    "open": "Not ended",
    "dropped": "Dropped",
}


def find_step(source: FolderSource, query: Query, key: str = "step") -> EvalStep:
    number = query.number(key, 0, 0) if query.text(key) else None
    if (step := steps.find(source.view, number)) is None:
        raise Missing(f"{source.view.name} has no step {number}.")
    return step


def section(dashboard: Dashboard, source: FolderSource, batch: BatchSummary, query: Query) -> dict[str, Any]:
    view = source.view
    rollout = query.number("sample", -1, 0)
    if rollout >= view.plan.count or (rollout >= 0 and view.plan.is_scoring(rollout)):
        raise Missing(f"{view.name} has no sample {rollout}.")
    step = find_step(source, query) if rollout < 0 else steps.of_evaluation(view, view.plan.round(rollout).evaluation)
    index, figures = source.samples(step), dict(step.metrics)
    if not figures:
        figures = figures_so_far(index)
        spent = dashboard.cached(("spent", view.id), lambda: spending.spent(view.batch_state)) if step.is_latest else {}
        figures |= {f"spent.{unit}": amount for unit, amount in spent.items()}
    data: dict[str, Any] = {
        "figures": figures | {f"budget.{unit}": most for unit, most in steps.budget(view, step).items()},
        "partial": not step.metrics,
        "step": step.number,
        "is_latest": step.is_latest,
        "stages": [stage._asdict() for stage in view.kind.stages(view.state)] if step.is_latest else [],
        "failures": source.failures(20, None if step.is_latest else step),
        "charts": [],
    }
    data |= _loop(source, batch, step) if step.number is not None else {}
    data |= _slices(index, query)
    chosen, filters = _chosen(index, data["slice_key"], query)
    data |= {"count": len(chosen), "filters": filters}
    return data | _listed(index, chosen, None if rollout < 0 else index.place(rollout), query)


def figures_so_far(index: SampleIndex) -> dict[str, Any]:
    figures: dict[str, Any] = {"score": None}
    if found := index.estimate(index.rows):
        figures = {"score": found.mean, "stderr": found.stderr, "interval.low": found.low, "interval.high": found.high}
    return figures | {"samples": index.states.count(SCORED), "errors": index.states.count(UNSCORED)}


def scorers_of(index: SampleIndex) -> dict[str, bool]:
    """Return the scorers, each with whether its scores are from 0 to 1. `score` is left out if it repeats one."""
    config, columns = index.view.plan.eval_config, index.columns
    named = [name for name in (config.scorers if config else ()) if name in columns]
    repeated = "score" in columns and any(columns[name].tobytes() == columns["score"].tobytes() for name in named)
    return {name: index.are_shares(name) for name in ["score"] * (not repeated) + named}


def _loop(source: FolderSource, batch: BatchSummary, step: EvalStep) -> dict[str, Any]:
    view, judged = source.view, source.step_gates.read()
    marks = {number: _mark(judged.get(evaluation)) for number, evaluation in steps.numbered(view).items()}
    marks[view.kind.step or 0] = batch.mark
    numbers, series = list(marks), view.kind.series(view.state, "score")
    at = numbers.index(step.number or 0)
    first = max(0, min(at - _NEARBY_STEPS // 2, len(numbers) - _NEARBY_STEPS))
    line = charts.ChartLine(name="score", colour=0, x=[x for x, _ in series], y=[y for _, y in series])
    line["links"] = [url("batch", id=view.id, step=x) for x in line["x"]]
    line["broken"], line["notes"] = [marks[x] == "failed" for x in line["x"]], [marks[x] for x in line["x"]]
    mark = batch.mark if step.is_latest else _mark(gates := judged.get(step.evaluation))
    if not step.is_latest:
        headline = Headline(mark, f"step {step.number} {mark}")
        batch = replace(batch, gates=gates or [], passed=mark == "passed", headline=headline)
    return {
        "batch": batch,
        "loop_of_steps": {
            "mark": mark,
            "nearby": {number: marks[number] for number in numbers[first : first + _NEARBY_STEPS]},
            "before": numbers[at - 1] if at else None,
            "after": next(iter(numbers[at + 1 :]), None),
            "ends": (numbers[0], numbers[-1]),
            "failed": sum(mark == "failed" for mark in marks.values()),
        },
        "charts": [{"title": "Score by step", "axis": "step", "lines": [line]}] if len(series) > 1 else [],
    }


def _mark(gates: list[GateResult] | None) -> str:
    return "cancelled" if gates is None else "passed" if all(gate["status"] == "pass" for gate in gates) else "failed"


def _slices(index: SampleIndex, query: Query) -> dict[str, Any]:
    config, keys = index.view.plan.eval_config, index.slice_keys
    key = query.choice("by", keys) or next(iter(config.by if config else ()), "")
    table: dict[str, dict[str, float]] = {}
    for value, rows in list(index.slices(key).items())[:_MAX_SLICES] if key else ():
        counted, found = [row for row in rows if index.states[row.start] != DROPPED], index.estimate(rows)
        errors = sum(index.states.count(UNSCORED, row.start, row.stop) for row in rows)
        table[value] = {"rows": len(counted), "errors": errors}
        table[value] |= {"score": found.mean, "interval.low": found.low, "interval.high": found.high} if found else {}
    return {"slice_keys": keys, "slice_key": key, "slices": table}


def _chosen(index: SampleIndex, key: str, query: Query) -> tuple[Sequence[int], list[dict[str, Any]]]:
    """Return the samples that are asked for, in order, and the filters with how many each would let through."""
    places: Sequence[int] = range(len(index.states))
    if key and (value := query.text("slice")):
        places = [place for row in index.slices(key).get(value, ()) for place in row]
    if words := query.text("q"):
        places = index.containing(words, places)
    only = query.choice("only", sample_index.FILTERS)
    usual = ["wrong", "right"] if index.are_shares("score") else ["below", "above"]
    usual = [*usual, "unscored"] + ["open"] * (OPEN in index.states) + ["dropped"] * (DROPPED in index.states)
    through = {name: index.filtered(name, places) for name in _FILTER_NAMES if name in (*usual, "cut", only)}
    filters = [{"only": "", "name": "All", "count": len(places)}] + [
        {"only": name, "name": _FILTER_NAMES[name], "count": len(own)}
        for name, own in through.items()
        if own or name in (*usual, only)
    ]
    order = query.text("sort")
    return index.ordered(through.get(only, places), order.removeprefix("-"), order.startswith("-")), filters


def _listed(index: SampleIndex, chosen: Sequence[int], opened: int | None, query: Query) -> dict[str, Any]:
    page, scorers = paging.around(chosen, opened, query), scorers_of(index)
    names = list(dict.fromkeys([*scorers, *(name for name in index.columns if name != "score")]))
    offered = columns.choose(names, [*scorers, *_USUAL_COLUMNS], query)
    shown = (column.key for column in offered if column.shown)
    data = {
        "samples": list(map(index.sample, page.shown)),
        "page": page.number,
        "more": page.more,
        "scorers": scorers,
        "columns": offered,
        "cells": {name: [index.value(name, place) for place in page.shown] for name in shown},
    }
    if opened is not None:
        task, before, after = (None if at is None else index.task(at)[1] for at in (opened, page.before, page.after))
        data["opened"] = {
            "key": task,
            "before": before,
            "after": after,
            "siblings": siblings(index, index.row_of(opened)),
        }
    return data


def siblings(index: SampleIndex, places: Sequence[int], scorer: str = "score") -> dict[int, float | None]:
    """Return the scores of a row's samples, by rollout."""
    return {index.task(place)[1]: index.value(scorer, place) for place in places}
