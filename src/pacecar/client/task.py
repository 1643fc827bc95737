"""One task of a batch."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacecar.client import results
from pacecar.client.submit import control
from pacecar.core.errors import ConfigError, PacecarError, suggest
from pacecar.core.settings import Duration
from pacecar.core.state import FINAL, PASSED
from pacecar.store import packages
from pacecar.store.task_view import TaskView

if TYPE_CHECKING:
    from pacecar.client.batch import Batch


class Record(dict[str, Any]):
    """A dict whose keys can also be read as attributes, as in `task.times.run`."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None


class Task:
    """One task of a `Batch`, as `batch[i]` gives it. Each property is read afresh, so it is always up to date."""

    def __init__(self, batch: Batch, index: int) -> None:
        self.batch = batch
        vars(self)["index"] = batch._view.plan.id_of(index)  # under this name in stored pickles and their digests

    @property
    def _id(self) -> int:
        return int(vars(self)["index"])

    @property
    def index(self) -> int:
        """The task's place in its batch, from 0. A resume that inserts or removes tasks changes it."""
        if (index := self.batch._view.plan.task_of(self._id)) is None:
            raise PacecarError(f"This task is no longer in the suite {self.batch.name}.")
        return index

    def _refreshed(self) -> TaskView:
        self.batch._view.refresh()
        return TaskView(self.batch._view, self.index)

    @property
    def name(self) -> str:
        """The task's name. In a map that is its index, as text."""
        return self.batch._view.task_name(self.index)

    @property
    def input(self) -> Any:
        """The function's input in a map, the variables of a command, or the row in an evaluation."""
        from pacecar.worker.invoke import load_input

        view = self.batch._view
        if view.plan.job(self.index).call is None:
            return TaskView(view, self.index).variables()
        payload = TaskView(view, self.index).payload()
        if not payload:
            raise PacecarError(f"The input of task {self.index} could not be pickled, so it was not stored.")
        return load_input(view.folder, payload)

    @property
    def state(self) -> str:
        """One of `waiting`, `queued`, `held`, `running`, `passed`, `failed`, `cancelled`, `skipped` and `pruned`."""
        return self._refreshed().state

    @property
    def cause(self) -> str | None:
        """The kind of failure, such as `code`, `timeout` or `out_of_memory`. It is None unless the task failed."""
        return self._refreshed().cause

    @property
    def reason(self) -> str | None:
        """A sentence that says why the task did not pass, or why it waits."""
        return self._refreshed().reason

    @property
    def signature(self) -> str | None:
        """The failure's reason without its particulars, so that tasks which failed alike have the same one."""
        return self._refreshed().signature

    @property
    def progress(self) -> Record:
        """What the task last reported as its progress: `done`, `total` and `message`."""
        return Record(self._refreshed().report.progress)

    @property
    def times(self) -> Record:
        """The seconds that the task has spent in each stage, such as `queued` and `run`."""
        return Record(self._refreshed().times)

    @property
    def attempts(self) -> list[Record]:
        """A record of each attempt, oldest first, with its state, cause, reason and times."""
        return [Record(attempt, times=Record(attempt["times"])) for attempt in self._refreshed().attempts_json()]

    @property
    def params(self) -> Record:
        """The task's hyperparameters: the batch's, its input's, and those that it reported."""
        return Record(self._refreshed().params)

    @property
    def metrics(self) -> Record:
        """A summary of each metric, as in `task.metrics.loss.last`."""
        return Record({name: Record(summary) for name, summary in self._refreshed().metrics.items()})

    @property
    def gates(self) -> list[Record]:
        """The result of each gate, with its `status`, `value` and `message`."""
        return [Record(gate) for gate in self._refreshed().gates]

    @property
    def warnings(self) -> list[str]:
        """Problems that did not fail the task."""
        return self._refreshed().warnings

    @property
    def packages(self) -> dict[str, str]:
        """The version of Python and of each package that the latest attempt ran with."""
        return next((packages.of_worker(self.batch._view, one.worker) for one in self._refreshed().attempts[-1:]), {})

    @property
    def output_dir(self) -> Path:
        """The latest attempt's output folder. In a map, it exists once the function has asked for it."""
        return self._refreshed().output_dir()

    @property
    def checkpoint_dir(self) -> Path:
        """The folder for checkpoints, which all of the task's attempts share."""
        return self.batch._view.fetched(self.batch._view.folder.checkpoint(self._id))

    def series(self, metric: str, rank: int | None = None) -> list[tuple[float, float]]:
        """Return a metric's `(step, value)` pairs, across the attempts that resumed. It is empty until one is logged.

        `rank` defaults to the lowest that logs the metric. Raise ConfigError if the task has ended without it, and
        has other metrics.
        """
        task = self._refreshed()
        if metric in (found := task.series if rank is None else task.series_of(rank)):
            return found[metric].points()
        if task.final and metric in task.series:
            having = [str(one) for one, logged in sorted(task.report.by_rank.items()) if metric in logged]
            others = f"These did: {', '.join(having)}" if having else "It is from a file, so leave `rank` out"
            raise ConfigError(f"Rank {rank} of task {self.name} did not log {metric!r}. {others}.")
        if task.final and task.series:
            raise ConfigError(f"Task {self.name} has no metric {metric!r}. {suggest(metric, task.series, 'metrics')}")
        return []

    def logs(self, tail: int | None = None, attempt: int | None = None, rank: int | None = None) -> str:
        """Return the output so far, or its last `tail` lines. `attempt` counts from 1, and defaults to the latest.

        With `rank`, return only the lines of that rank.
        """
        from pacecar.store import log_views

        return log_views.text(self._refreshed(), tail, attempt, rank)

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for this task, and return its function's value. Raise TaskFailed unless it passed."""
        view = self.batch._view
        self.batch._wait(lambda: view.state.codes[self.index] in FINAL, timeout, show=False)
        task = TaskView(view, self.index)
        if task.code != PASSED:
            raise results.failure(task, self)
        return results.value(task)

    def cancel(self) -> None:
        """Stop this task, and return when it has stopped. Nothing is deleted."""
        control.ask(self.batch._view, "cancel", [self.index])

    def prune(self) -> None:
        """Stop this task for good, as no failure, and return when it has stopped. Its metrics and checkpoint stay."""
        control.ask(self.batch._view, "prune", [self.index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and (self.batch.id, self._id) == (other.batch.id, other._id)

    def __hash__(self) -> int:
        return hash((self.batch.id, self._id))

    def __repr__(self) -> str:
        task = self._refreshed()
        return f"<Task {task.title} of {self.batch.name}: {task.state}>"
