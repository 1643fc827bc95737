"""Reads what a gate measures in one run: its value, and its rows if that is an evaluation's mean."""

from __future__ import annotations

import contextlib
import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from pacecar.analysis import gates
from pacecar.analysis.paired import Rows
from pacecar.core.errors import PacecarError
from pacecar.store import home
from pacecar.store.ended_attempt import EndedAttempt
from pacecar.store.task_view import TaskView

if TYPE_CHECKING:
    from pacecar.evals.evaluation import Evaluation


class Measured(NamedTuple):
    value: float
    rows: Rows | None


def measure(task: TaskView, what: gates.Measure, with_rows: bool) -> Measured:
    """Measure the task's last attempt. Raise NoValue if it did not pass, or has no finite value."""
    if task.state != "passed" or not (ended := task.ended_attempt()):
        raise gates.NoValue(task.reason or f"it is {task.state}")
    if not math.isfinite(value := gates.measure(what, ended.gate_inputs)):
        raise gates.NoValue(f"{what} is {gates.show(value)}")
    if not with_rows or what.unit or what.stat != "last":
        return Measured(value, None)
    # Harnesses name a figure and its samples' scores differently, so the rows are known by their mean.
    columns = (rows for evaluation in _evaluations(task, ended, what.metric) for rows in _columns(evaluation))
    return Measured(
        value, next((rows for rows in columns if math.isclose(statistics.fmean(rows.values()), value)), None)
    )


def _evaluations(task: TaskView, ended: EndedAttempt, metric: str) -> Iterator[Evaluation]:
    """Yield the evaluation in the file that the metric came from, or else those that ran during the attempt."""
    from pacecar.evals import api

    if source := ended.gate_inputs.sources.get(metric):
        copies = {name: task.batch.folder.path / copy for name, copy, *_ in ended.detail.get("listed", ())}
        if source.endswith((".eval", ".json")):
            try:
                with warnings.catch_warnings(action="ignore"):  # they are about its main score
                    path = copies.get(source, task.batch.folder.output(task.id, len(task.attempts)) / source)
                    evaluation = api.read_evaluation(task.batch.fetched(path))
            except PacecarError:  # most are other metric files
                return
            yield evaluation
        return
    for header in home.headers():
        during = ended.ending.granted <= header.created <= ended.ending.ended
        if header.kind == "evaluation" and during and home.parent_of(header) == task.batch.id:
            with contextlib.suppress(PacecarError):
                yield api.evaluation_of(header.folder.id)


def _columns(evaluation: Evaluation) -> Iterator[Rows]:
    """Yield each row's mean score, and then its mean of each other metric."""
    columns: dict[str | None, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for group in evaluation.groups:
        for sample in group:
            for name, value in ((None, sample.score), *sample.metrics.items()):
                if value is not None and math.isfinite(value):
                    columns[name][group.key].append(value)
    return ({key: statistics.fmean(values) for key, values in rows.items()} for rows in columns.values())
