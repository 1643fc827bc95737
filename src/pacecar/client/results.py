"""Unpickles results and exceptions. Only the user's own process does this."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pacecar.analysis.series import Series
from pacecar.core.errors import HostError, PacecarError, TaskFailed
from pacecar.core.state import PASSED
from pacecar.core.strict_json import fields_of
from pacecar.store.attempts import EndingReader
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView
from pacecar.worker import pickling

_MAX_TABULATED = 64 << 10  # bytes of a pickled result
_MAX_TUPLE = 10  # that gets a column for each item


def value(task: TaskView) -> Any:
    """Return the result of a task that has passed. A command's is None."""
    ending, batch = task.ending(len(task.attempts)), task.batch
    damaged = f"The result of task {task.name} is damaged. To run it again: `pacecar resume {batch.id}`."
    if ending is None:
        raise PacecarError(damaged)
    if task.job.call is None:
        return None
    if not ending.result and not batch.folder.result(task.id, ending.attempt).exists():
        batch.fetched(batch.folder.result(task.id, ending.attempt))
    try:
        return pickling.load(ending.result, partial(batch.folder.result, task.id, ending.attempt))
    except Exception as error:
        lost = EndingReader(batch.folder).lost_passes(*batch.state.pass_record(task.index))
        if task.id in lost and (not batch.mirror or task.index in batch.lost_passes()):
            raise PacecarError(damaged) from error
        raise PacecarError(f"The result of task {task.name} cannot be loaded in this process: {error!r}") from error


def values(view: BatchView, instead: Callable[[int, PacecarError], Any] | None) -> list[Any]:
    """Return the result of each task that has passed, and None for the others. Each record is read once.

    `instead` gives what takes the place of a result that cannot be loaded. Without it, the error is raised.
    """
    state, id_of = view.state, view.plan.id_of
    loaded: list[Any] = [None] * len(state.codes)
    for (worker, offset), indexes in state.passes():
        frame = view.endings.frame(worker, offset)
        stored = dict(frame.results()) if frame else {}
        for index in indexes:
            try:
                loaded[index] = pickle.loads(stored[id_of(index)])
            except Exception:  # it is in a file, or `value` will say what is wrong
                try:
                    loaded[index] = value(TaskView(view, index))
                except PacecarError as error:
                    if instead is None or isinstance(error, HostError):
                        raise
                    loaded[index] = instead(index, error)
    return loaded


def table_cells(task: TaskView) -> dict[str, Any]:
    """Return a small result as a table's cells: `result` for a number or a text, or a mapping's own keys."""
    ending = task.ending(len(task.attempts)) if task.code == PASSED else None
    if not ending:
        return {"result": None}
    try:
        cells = dict(_cells(pickle.loads(ending.result), "")) if 0 < len(ending.result) < _MAX_TABULATED else {}
    except Exception:
        cells = {}
    return cells or {"result": "(see its result())"}


def _cells(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Flatten a value to named cells. Lists and arrays count as data, and get no cell."""
    if (fields := fields_of(value)) is not None:
        for key, item in fields.items():
            yield from _cells(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, tuple) and len(value) <= _MAX_TUPLE:
        yield from _cells(dict(enumerate(value)), name or "result")
    elif getattr(value, "shape", ()) == () and not isinstance(value, list | tuple | set | frozenset):
        value = value.item() if hasattr(value, "shape") else value
        yield name or "result", value if isinstance(value, int | float | None) else str(value)[:200]


def returned_numbers(task: TaskView) -> dict[str, Series]:
    cells = table_cells(task) if task.job.call else {}
    return {name: Series.of(value) for name, value in cells.items() if isinstance(value, int | float)}


def comparable_metrics(task: TaskView, wanted: str) -> dict[str, Series]:
    """Return what a task logged, returned and took, named as in a table. It may stop early once it has `wanted`."""
    if wanted in task.series:
        return task.series
    if wanted in (numbers := returned_numbers(task)):  # the times are slow to compute, and are not needed
        return numbers | task.series
    times = {f"time.{part}": Series.of(took) for part, took in task.times.items() if isinstance(took, float)}
    spelled_out = {f"result.{name}": series for name, series in numbers.items()}
    spelled_out |= {f"metrics.{name}": series for name, series in task.series.items()}
    return spelled_out | times | numbers | task.series


def failure(task: TaskView, handle: object, advice: str = "") -> TaskFailed:
    """Build the error for a task that did not pass. Its cause is the task's own exception, if that unpickles."""
    ending = task.ending(len(task.attempts)) if task.state == "failed" and task.attempts else None
    traceback = ending.details().get("traceback") if ending else None
    what = f"failed ({task.cause})" if task.cause else f"was {task.state}"
    message = f"Task {task.title} {what}: {task.reason}"
    if task.attempts:
        message += f"\nIts log: pacecar logs {task.batch.id} {task.index}"
    error = TaskFailed(
        "\n\n".join(filter(None, [message, traceback and traceback.rstrip(), advice])), handle, traceback
    )
    try:
        cause = pickle.loads(ending.result) if ending and traceback and ending.result else None
    except Exception:
        cause = None
    error.__cause__ = cause if isinstance(cause, BaseException) else None
    return error
