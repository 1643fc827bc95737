"""Gives the pages a batch and its tasks in one shape, whether they come from the batch's folder or from history."""

from __future__ import annotations

import json
import math
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from pacecar.analysis import gates
from pacecar.analysis.series import Series, flatten
from pacecar.core import ranges
from pacecar.core.errors import ConfigError
from pacecar.core.messages import Ending
from pacecar.core.plan import Command, Job, Recipe
from pacecar.core.state import FAILED, FINAL, NAMES, OPEN, PASSED, PRUNED, RUNNING, SKIPPED
from pacecar.core.terminal import one_line
from pacecar.core.verdicts import GateResult
from pacecar.evals import steps
from pacecar.evals.sample_index import SampleIndex
from pacecar.evals.steps import EvalStep
from pacecar.history import batch_summary, grids, headlines, queries
from pacecar.history.database import History
from pacecar.history.model import BATCH_GATES, WHOLE, BatchRow, Detail, FailureCount, Run, key_of
from pacecar.store import home, log_views, plain_values, searches
from pacecar.store.batch_view import BatchView, FailureGroup, group_failures
from pacecar.store.task_view import TaskView
from pacecar.web.query import Missing

T = TypeVar("T")
Curves = dict[str, list[list[Any]]]  # by metric: its steps and its values
Origin = tuple[Recipe | None, str | None]  # the recipe that compiles a batch again, and the folder in which to do so

_ENDED = tuple(NAMES[code] for code in FINAL)
_EXAMPLES = 6  # how many tasks are shown for each kind of failure
_MAX_CACHED = 6000
_MAX_TABULATED, _MAX_CELL = 8 << 10, 200  # bytes of a result that gets cells in a table, and characters of a cell
_SCORE = ("score", "interval.low", "interval.high", "samples", "errors")
_metrics: Callable[[TaskView], dict[str, dict[str, Any]]] = attrgetter("metrics")


@dataclass(frozen=True)
class Headline:
    """What is shown in place of a batch's state, where that would mislead."""

    mark: str
    text: str
    detail: str = ""


@dataclass
class BatchSummary:
    """The facts of a batch that every list shows."""

    id: str
    name: str
    kind: str
    state: str
    passed: bool | None
    created: float
    ended: float | None
    counts: dict[str, int]
    commit: str | None
    dirty: bool | None
    branch: str | None
    ci_url: str | None
    labels: dict[str, str]
    gates: list[GateResult]
    warnings: list[str]
    smoke: bool
    oneshot: bool
    history_name: str
    reason: str | None = None
    # A row of history lacks the rest, which `headlines.added` looks up.
    learning: int | None = None  # how many gates of a batch that passed had too little history to judge by
    score: dict[str, Any] | None = None  # of an evaluation that has ended
    headline: Headline | None = None
    has_check: bool = False  # it is a side of `run --against`

    @classmethod
    def from_row(cls, row: BatchRow) -> BatchSummary:
        own: dict[str, Any] = {"name": row.own_name or row.name, "history_name": row.name}
        return cls(**{name: getattr(row, name) for name in cls.__dataclass_fields__ if hasattr(row, name)} | own)

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def done(self) -> int:
        return sum(self.counts.get(state, 0) for state in _ENDED)

    @property
    def mark(self) -> str:
        return ("passed" if self.passed else "failed") if self.state == "finished" else self.state

    @property
    def seconds(self) -> float:
        return max(0.0, (self.ended or time.time()) - self.created)


def score_of(figures: dict[str, Any]) -> dict[str, Any] | None:
    return {name: figures.get(name) for name in _SCORE} if figures else None


@dataclass
class TaskSummary:
    batch: str
    index: int
    name: str
    history_name: str  # a search's trials go by their job's name there
    title: str
    state: str
    mark: str
    cause: str | None
    reason: str | None
    signature: str | None
    times: dict[str, Any]
    attempts: list[dict[str, Any]]
    params: dict[str, Any]
    latest: dict[str, Any]  # each metric's last value
    gates: list[GateResult]
    warnings: list[str]
    command: Command | None
    progress: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] = field(default_factory=dict)  # what a call returned, as a table's cells

    @property
    def learning(self) -> int:
        return headlines.count_learning(self.gates) if self.state == "passed" else 0

    @property
    def ended(self) -> bool:
        return self.state in (*_ENDED, "missed")

    def as_run(self, batch: BatchSummary) -> Run:
        """Return as much of a history run as triage needs, since triage cannot wait for the batch to be recorded."""
        key = key_of(batch.history_name, self.history_name)
        run = Run(self.batch, self.index, batch.history_name, self.history_name, key, batch.created, self.state)
        run.cause, run.signature = self.cause, self.signature
        return run


@dataclass
class Failure:
    signature: str
    cause: str | None  # None for tasks that were skipped
    count: int
    examples: list[TaskSummary]
    has_log: bool = False  # in history, apart from any task, as an evaluation's failure has


@dataclass
class Trial:
    index: int
    params: dict[str, Any]
    value: float  # the objective, or a pruned trial's last value of its metric
    pruned: bool
    ended: float


class LruCache(Generic[T]):
    """A cache of the most recently used values, safe to share among threads."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._values: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T], valid: Callable[[T], bool] = lambda _: True) -> T:
        if (value := self._values.get(key)) is None or not valid(value):
            value = make()
        with self._lock:
            self._values[key] = value
            self._values.move_to_end(key)
            while len(self._values) > self._most:
                self._values.popitem(last=False)
        return value


class _CachedGroups(NamedTuple):
    stage: tuple[int, bool] | None  # the batch's revision, and whether it had ended
    counts: tuple[int, int] | None
    valid_until: float
    groups: list[FailureGroup]


class FolderSource:
    """A batch as its folder shows it now. It caches costly reads between requests. Use it under its view's lock."""

    def __init__(self, header: home.Header, logs: LruCache[log_views.GrowingLog]) -> None:
        self.view = BatchView(header)
        self._cache: dict[tuple[Any, ...], Any] = {}
        self._logs = logs  # shared by all batches, since each may be large
        self._failure_groups = _CachedGroups(None, None, 0.0, [])
        self._samples = LruCache[SampleIndex](3)
        self.step_gates = steps.StepGates(header.folder)

    @property
    def origin(self) -> Origin:
        return self.view.plan.recipe, self.view.plan.root

    def summary(self) -> BatchSummary:
        view, plan = self.view, self.view.plan
        status: dict[str, Any] = dict(view.status())
        status |= {"kind": view.header.kind, "ci_url": plan.source.ci_url, "smoke": plan.smoke, "oneshot": plan.oneshot}
        status |= {"history_name": view.history_name, "reason": view.orphan_message() if view.orphaned else None}
        judged = (view.state.attempts(task)[-1].gates or () for task in view.state.eventful() if status["passed"])
        status |= {"learning": sum(map(headlines.count_learning, judged)), "score": score_of(status.get("metrics", {}))}
        return BatchSummary(**{name: status[name] for name in BatchSummary.__dataclass_fields__ if name in status})

    def indexes(self, state: str, skip: int, most: int) -> list[int]:
        codes, indexes = self.view.state.codes, list[int]()
        wanted = [code for code, name in enumerate(NAMES) if name == state]
        for start, stop in ranges.where(codes, wanted) if wanted else [] if state else [(0, len(codes))]:
            indexes += range(start, stop)[skip : skip + most - len(indexes)]
            skip = max(0, skip - (stop - start))
            if len(indexes) == most:
                break
        return indexes

    def find(self, name: str) -> int:
        if search := next((job for job in self.view.plan.searches if job.name == name), None):
            return self.standing_for(search)
        try:
            return self.view.select(name)[0]
        except ConfigError as error:
            raise Missing(str(error)) from None

    def standing_for(self, search: Job) -> int:
        """Return the trial that stands for a search: one that has not ended, or else the one that history keeps."""
        state = self.view.state
        first = [state.codes.find(code, search.start, search.stop) for code in (RUNNING, *OPEN, PASSED, FAILED)]
        found = (*first[:-2], searches.best(state, search), *first[-2:], search.start)
        return next(index for index in found if index is not None and index >= 0)

    def task_view(self, index: int) -> TaskView:
        if not 0 <= index < len(self.view.state.codes):
            raise Missing(f"Batch {self.view.name} ({self.view.id}) has no task {index}.")
        return TaskView(self.view, index)

    def _cached(self, index: int, read: Callable[[TaskView], T]) -> T:
        """Return `read(task)`, which is cached once the task has ended."""
        task = self.task_view(index)
        if not task.final:
            return read(task)
        state = self.view.state
        if (
            key := (read, index, task.code, len(task.attempts), state.revision, index in state.objectives)
        ) not in self._cache:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            self._cache[key] = read(task)
        value: T = self._cache[key]
        return value

    def task(self, index: int) -> TaskSummary:
        return self._cached(index, _task_summary)

    def curves(self, index: int) -> Curves:
        return self._cached(index, _curves)

    def metrics(self, index: int) -> dict[str, dict[str, Any]]:
        return self._cached(index, _metrics)

    def trial(self, index: int) -> Trial | None:
        """Return what a trial came to, or None if it has no value to show."""
        return self._cached(index, _trial)

    def active(self, most: int) -> list[TaskSummary]:
        running = ranges.each(ranges.where(self.view.state.codes, [RUNNING]))
        return [self.task(index) for index in islice(running, most)]

    def failures(self, most: int, step: EvalStep | None = None) -> list[Failure]:
        """Return the most common failures: of the batch as it is now, or of an earlier step."""
        return [
            Failure(one.signature, one.cause, len(one.tasks), [self.task(index) for index in one.tasks[:_EXAMPLES]])
            for one in (steps.failure_groups(self.view, step) if step else self._groups())[:most]
        ]

    def _groups(self) -> list[FailureGroup]:
        """Group the failures. That reads each one, so while more keep coming it gets a tenth of the time at most."""
        state, cached = self.view.state, self._failure_groups
        stage, counts = (state.revision, self.view.ended), (state.codes.count(FAILED), state.codes.count(SKIPPED))
        if stage != cached.stage or (counts != cached.counts and time.monotonic() >= cached.valid_until):
            began, groups = time.thread_time(), group_failures(self.view)
            valid_until = time.monotonic() + 10 * (time.thread_time() - began)
            self._failure_groups = _CachedGroups(stage, counts, valid_until, groups)
        return self._failure_groups.groups

    def log(self, index: int, attempt: int) -> log_views.PagedLog:
        task = self.task_view(index)
        key = self.view.id, task.id, attempt
        log = self._logs.get(key, lambda: log_views.GrowingLog(task, attempt), lambda known: known.current(task))
        log.catch_up(task)
        return log

    def samples(self, step: EvalStep) -> SampleIndex:
        view = self.view
        index = self._samples.get(step.evaluation, lambda: SampleIndex(view, step), lambda one: one.is_of(view, step))
        index.update()
        return index


def _task_summary(task: TaskView) -> TaskSummary:
    search, value = task.job.search, task.batch.state.objectives.get(task.index)
    objective = {search.objective: value} if search and isinstance(value, float | int) else {}
    mark = grids.mark(task.state, task.cause, batch_summary.regressed(task), batch_summary.retried(task))
    return TaskSummary(
        task.batch.id,
        task.index,
        task.name,
        task.job.name if search else task.name,
        task.title,
        task.state,
        "orphaned" if task.code == RUNNING and task.batch.orphaned else mark,
        task.cause,
        task.reason,
        task.signature,
        task.times,
        task.attempts_json(),
        dict(flatten(task.params)),
        objective | task.latest,
        task.gates,
        task.warnings,
        task.job.command,
        dict(task.report.progress),
        _result_cells(task),
    )


def result_ending(task: TaskView) -> Ending | None:
    """Return the ending that holds what a map's call returned."""
    has_result = task.job.call and task.code == PASSED and not task.batch.kind.scored
    return task.ending(len(task.attempts)) if has_result else None


def _result_cells(task: TaskView) -> dict[str, Any]:
    if not (ending := result_ending(task)):
        return {}
    stored = plain_values.read(ending.result) if 0 < len(ending.result) <= _MAX_TABULATED else {"remark": "too long"}
    if (value := stored.get("value", f"({stored.get('remark')})")) is None:
        return {}
    cells = flatten(value) if isinstance(value, dict) else [("result", value)]
    return {key: cell if isinstance(cell, int | float | None) else _as_cell(cell) for key, cell in cells}


def _as_cell(value: Any) -> str:
    return one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), _MAX_CELL)


def _trial(task: TaskView) -> Trial | None:
    assert task.job.search
    state, pruned = task.batch.state, task.code == PRUNED
    metric = gates.parse_measure(task.job.search.objective).metric
    value = task.latest.get(metric) if pruned else state.objectives.get(task.index)
    if not isinstance(value, float | int) or not math.isfinite(value):
        return None
    span = task.spans[-1][1]
    ended = sum(filter(None, (span.granted or task.batch.header.created, span.startup, span.run)))
    return Trial(task.index, state.trials[task.index], value, pruned, ended)


def _curves(task: TaskView) -> Curves:
    return curves_of(task.series)


def curves_of(metrics: dict[str, Series]) -> Curves:
    curved = islice((pair for pair in metrics.items() if len(pair[1].values) > 1), batch_summary.MAX_CURVES)
    return {name: series.thinned(batch_summary.CURVE_POINTS) for name, series in curved}


class HistorySource:
    """A batch as history keeps it. It lasts for one request."""

    def __init__(self, history: History, row: BatchRow) -> None:
        self._history, self._row = history, row
        self._details: dict[int, Detail] = {}
        self.origin = row.recipe, row.root

    @cached_property
    def _runs(self) -> dict[int, Run]:
        return {run.position: run for run in queries.runs_in(self._history, self._row.id)}

    @property
    def whole(self) -> bool:
        """Whether history has the batch only as one run, and not task by task."""
        return WHOLE in self._runs and self._runs[WHOLE].task != BATCH_GATES

    @property
    def lacks_trials(self) -> bool:
        """Whether the batch had a search, of which history has one trial."""
        return not self.whole and len(self._runs.keys() - {WHOLE}) < sum(self._row.counts.values())

    def summary(self) -> BatchSummary:
        summary = BatchSummary.from_row(self._row)
        if not summary.total:  # as when it was imported
            states = [run.state for run in self._runs.values()]
            summary.counts = {state: states.count(state) for state in set(states)}
        return summary

    def indexes(self, state: str, skip: int, most: int) -> list[int]:
        return [at for at, run in self._runs.items() if at != WHOLE and state in ("", run.state)][skip : skip + most]

    def find(self, name: str) -> int:
        if (index := next((at for at, run in self._runs.items() if run.task == name), None)) is None:
            raise Missing(f"Batch {self._row.name} ({self._row.id}) has no task {name!r}.")
        return index

    def _detail(self, index: int) -> Detail:
        if index not in self._runs:
            raise Missing(f"History has no task {index} of batch {self._row.name} ({self._row.id}).")
        if index not in self._details:
            self._details[index] = queries.detail(self._history, self._row.id, index) or Detail(self._row.id, index)
        return self._details[index]

    def task(self, index: int) -> TaskSummary:
        detail, run = self._detail(index), self._runs[index]
        return TaskSummary(
            run.batch,
            index,
            run.task,
            run.task,
            run.task,
            run.state,
            grids.mark_of(run),
            run.cause,
            run.reason,
            run.signature,
            detail.times or {"run": run.seconds},
            detail.attempts,
            dict(flatten(detail.params)),
            {name: summary["last"] for name, summary in self.metrics(index).items() if "last" in summary},
            detail.gates,
            detail.warnings,
            detail.command,
        )

    def curves(self, index: int) -> Curves:
        return self._detail(index).curves

    def metrics(self, index: int) -> dict[str, dict[str, Any]]:
        return {name: one for name, one in self._detail(index).metrics.items() if name not in gates.BUILT_IN}

    def failures(self, most: int) -> list[Failure]:
        def examples(group: FailureCount) -> list[TaskSummary]:
            kind = group["signature"], group["cause"]
            alike = [at for at, run in self._runs.items() if (run.signature, run.cause) == kind and at != WHOLE]
            return [self.task(index) for index in alike[:_EXAMPLES]]

        logged = {log.attempt for log in queries.logs(self._history, self._row.id, WHOLE)}
        return [
            Failure(
                one["signature"], one["cause"], one["count"], examples(one), batch_summary.failure_log(at) in logged
            )
            for at, one in enumerate(self._row.failures[:most])
        ]

    def failure_log(self, place: int) -> log_views.PagedLog:
        return self.log(WHOLE, batch_summary.failure_log(place))

    def log(self, index: int, attempt: int) -> log_views.PagedLog:
        for log in queries.logs(self._history, self._row.id, index):
            if log.attempt == attempt:
                return log_views.PagedLog(zlib.decompress(log.data), log.head, log.dropped)
        return log_views.PagedLog()


BatchSource = FolderSource | HistorySource
