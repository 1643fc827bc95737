"""The handle through which users wait for a batch, read it and control it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

from pacecar.client import ranking, results
from pacecar.client.display import wait
from pacecar.client.submit import control
from pacecar.client.task import Task
from pacecar.core import ranges, settings
from pacecar.core.errors import ConfigError, PacecarError, TaskFailed, warn
from pacecar.core.settings import Duration
from pacecar.core.state import CANCELLED, FAILED, PASSED, SKIPPED
from pacecar.core.units import plural
from pacecar.store.batch_view import BatchView, FinishedTasks
from pacecar.store.home import Header
from pacecar.store.task_view import TaskView

if TYPE_CHECKING:
    from pacecar.evals.evaluation import Evaluation


class _Status(dict[str, Any]):
    """A batch's status, which a notebook shows in one line when it is a cell's last value."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        essentials = {key: self[key] for key in ("id", "name", "state", "passed")}
        counts = {state: count for state, count in self["counts"].items() if count}
        printer.text(f"{repr(essentials | {'counts': counts})[:-1]}, ...}}")


class Batch:
    """A batch of tasks, running or ended, with an `id` and a `name`. Iterate over it or index it to get `Task`s.

    An index may be a number, a slice or a task's name. Get a batch from `map`, `starmap`, `run` or `load`. It only
    refers to the batch's folder, so it can be pickled.
    """

    def __init__(self, header: Header, display: bool = True, view: BatchView | None = None) -> None:
        self.id, self.name = header.folder.id, header.name
        self._header, self._display = header, display
        if view:
            vars(self)["_view"] = view

    @cached_property
    def _view(self) -> BatchView:
        return BatchView(self._header)

    def __len__(self) -> int:
        self._view.refresh()
        return len(self._view.state.codes)

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Task: ...
    @overload
    def __getitem__(self, key: slice) -> list[Task]: ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> Task | list[Task]:
        """Return a task by its index or its name, or a list of tasks for a slice."""
        count = len(self)
        if isinstance(key, slice):
            return [Task(self, index) for index in range(count)[key]]
        if isinstance(key, str):
            first, *more = self._view.select(key)
            if more:
                raise ConfigError(
                    f"{key} is a job of {len(more) + 1} tasks. Name one, such as {self._view.task_name(first)}."
                )
            return Task(self, first)
        if not -count <= (index := operator.index(key)) < count:
            raise IndexError(f"Batch {self.name} has {plural(count, 'task')}, so it has no task {index}.")
        return Task(self, index % count)

    def __iter__(self) -> Iterator[Task]:
        return (Task(self, index) for index in range(len(self)))

    def status(self) -> dict[str, Any]:
        """Return the batch's state and its counts of tasks, as `pacecar status --json` gives them."""
        self._view.refresh()
        return self._view.status()

    def wait(self, timeout: Duration | None = None) -> dict[str, Any]:
        """Wait for the batch to end, and return `status()`. `timeout` is in seconds, or text such as "10m".

        Raise TimeoutError when that has passed, or PacecarError if the batch has lost its supervisor.
        """
        self._wait(lambda: self._view.ended, timeout, self._display)
        return _Status(self._view.status())

    def results(self, errors: Literal["raise", "return"] = "raise", timeout: Duration | None = None) -> list[Any]:
        """Wait for every task, and return the results in input order.

        Raise TaskFailed if a task did not pass. With `errors="return"`, that error takes the result's place instead,
        and also the place of a result that cannot be loaded. A pruned task's result is None.
        """
        if errors not in ("raise", "return"):
            raise ConfigError(f"errors must be 'raise' or 'return', not {errors!r}.")
        self.wait(timeout)
        view, failures = self._view, {}
        advice = self._failure_advice() if errors == "raise" and view.state.any(FAILED) else ""
        for code in (FAILED, CANCELLED, SKIPPED):  # a failure explains the skips, so it is raised first
            for index in ranges.each(ranges.where(view.state.codes, [code])):
                failures[index] = results.failure(TaskView(view, index), Task(self, index), advice)
                if errors == "raise":
                    raise failures[index]
        values = results.values(view, self._unloadable if errors == "return" else None)
        for index, failure in failures.items():
            values[index] = failure
        return values

    def as_completed(self) -> Iterator[Task]:
        """Yield each task as it ends, whether it passed or not."""
        view, finished_tasks = self._view, FinishedTasks(self._view)
        newly_finished: ranges.Ranges = []

        def found_more() -> bool:
            newly_finished[:] = finished_tasks.new()
            return bool(newly_finished) or view.ended

        while True:
            self._wait(found_more, None, show=False)
            if not newly_finished:
                return
            yield from (Task(self, index) for index in ranges.each(newly_finished))

    def _unloadable(self, index: int, error: PacecarError) -> TaskFailed:
        failure = TaskFailed(str(error), Task(self, index))
        failure.__cause__ = error.__cause__
        return failure

    def _failure_advice(self) -> str:
        failed, total = self._view.state.codes.count(FAILED), len(self._view.state.codes)
        others = ' For the results of the others, pass errors="return".' * self._view.state.any(PASSED)
        return f"{failed:,} of {plural(total, 'task')} failed.{others}\n{self._view.resubmit_hint()}."

    def table(self) -> list[dict[str, Any]]:
        """Return a flat dict for each task as it is now: state, params, each metric's last value, times and result.

        The list suits `pandas.DataFrame`. A result that is a dict, a dataclass or a short tuple gives a column for each
        number or text in it.
        """
        rows = []
        for task in (TaskView(self._view, index) for index in range(len(self))):
            row, cells = task.row(), results.table_cells(task) if task.job.call else {}
            rows.append(row | {f"result.{name}" if name in row else name: value for name, value in cells.items()})
        return rows

    def best(
        self,
        metric: str | None = None,
        better: Literal["lower", "higher"] | None = None,
        stat: str = "last",
        over: str | None = None,
    ) -> Task:
        """Wait for the end, and return the passed task with the best finite value of a logged or returned metric.

        `metric` may also be a time, by its column in `table()`. `better` is "lower" or "higher", and a search knows
        both already. With `over="seed"`, configurations are ranked by their mean across that param, and the best task
        of the best one is returned.
        """
        ranking.check(better, stat)
        wanted = ranking.objective(self._view, metric, better)
        self.wait()
        return Task(self, ranking.rank(self._view, *wanted, stat, over)[0].tasks[0])

    @property
    def evaluation(self) -> Evaluation:
        """The latest result of a batch that `evaluate` made. Reading it waits for the batch to end."""
        if not self._view.kind.scored:
            raise ConfigError(f"Batch {self.name} ({self.id}) is a {self._header.kind}, not an evaluation.")
        self.wait()
        evaluation: Evaluation = self._view.kind.result(self)
        return evaluation

    def series(self, metric: str = "score") -> list[tuple[int, float]]:
        """Return the `(step, value)` pairs of a metric, for an evaluation that was run with `step=`."""
        self._view.refresh()
        return self._view.kind.series(self._view.state, metric)

    def cancel(self) -> None:
        """Stop every task, and return when they have stopped. Nothing is deleted."""
        control.ask(self._view, "cancel", None)

    def hold(self) -> None:
        """Start no more tasks until `release()` is called. Running tasks go on."""
        control.ask(self._view, "hold", None)

    def release(self) -> None:
        """Let held tasks start again."""
        control.ask(self._view, "release", None)

    def retry(
        self,
        *,
        memory: str | int | None = None,
        timeout: Duration | None = None,
        pool: str | Mapping[str, Any] | None = None,
        downstream: bool = False,
    ) -> Batch:
        """Run again the tasks that failed, were cancelled or were skipped, and return this batch without waiting.

        The code runs as it was submitted. `memory`, `timeout` and `pool` replace the settings of those tasks.
        `downstream` also runs the tasks of a suite that passed before something that they need was run again.
        """
        job = self._view.plan.jobs[0]
        if job.call and callable(current := getattr(sys.modules.get("__main__"), job.name, None)):
            from pacecar.client.submit import digest

            if digest.of_code(current) != job.digest:
                advice = f"To run today's, submit it again with name={self.name!r}, resume=True"
                warn(f"{job.name} has changed, but retry runs it as it was. {advice}.")
        control.retry(self._view, None, {"memory": memory, "timeout": timeout, "pool": pool}, downstream)
        return self

    def _wait(self, done: Callable[[], bool], timeout: Duration | None, show: bool) -> None:
        view = self._view
        if timeout is not None and not isinstance(timeout, int | float):
            timeout = float(settings.parse(settings.DURATION, timeout, "timeout"))
        try:
            finished = wait.wait(view, done, timeout, show)
        except KeyboardInterrupt as interrupt:
            print(f"\n{wait.still_running_message(view)}\n  in Python:  pacecar.load({view.id!r})", file=sys.stderr)
            # The traceback would only show our polling loop.
            raise interrupt.with_traceback(None) from None
        if not finished:
            raise PacecarError(view.orphan_message())

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self._header, self._display)

    def __repr__(self) -> str:
        status = self.status()
        counts = ", ".join(f"{count} {state}" for state, count in status["counts"].items() if count)
        return f"<Batch {self.name} ({self.id}) {status['state']}: {counts or 'no tasks'}>"

    def _repr_html_(self) -> str:
        from pacecar.client.display import notebook

        self._view.refresh()
        return notebook.html(self._view)
