"""The rules that differ between kinds of batch. Code that needs one asks the batch's kind, and never inspects its plan.

A map and a suite are here. An evaluation is in `evals/kind.py`, which is loaded by name, as an engine is.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pacecar.core import ranges
from pacecar.core.plan import Job, Plan
from pacecar.core.ranges import Ranges
from pacecar.core.retry import INFRA_CAUSES
from pacecar.core.state import CANCELLED, FAILED, State
from pacecar.store import readiness, searches
from pacecar.store.plans import Inputs

if TYPE_CHECKING:
    from pacecar.store.batch_state import BatchState
    from pacecar.store.batch_view import BatchView

PASS, FAIL, INFRA_FAILURE, STOPPED = 0, 1, 3, 130  # exit statuses. 2 is bad usage, which starts no batch
_SHOWN_STATES = ("passed", "pruned", "failed", "cancelled", "skipped", "running", "queued", "waiting", "held")


def of(plan: Plan) -> BatchKind:
    if plan.eval_config:
        kind: BatchKind = importlib.import_module("pacecar.evals.kind").EvalKind(plan)
        return kind
    return BatchKind(plan) if plan.jobs[0].command is None else SuiteKind(plan)


class StageProgress(NamedTuple):
    name: str
    done: int
    total: int
    active: int


class BatchKind:
    """The rules of one revision of a map. Other kinds override them."""

    runs_commands = False  # else its tasks are calls of Python functions
    scored = False  # it is judged and shown as a whole, by its score, and not task by task
    dispatcher = "pacecar.supervisor.dispatch:Dispatcher"  # the class that assigns its tasks to workers
    step: int | None = None  # of an RL loop

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    # Tasks

    def task_name(self, inputs: Inputs, task: int) -> str:
        return str(task)

    def label(self, inputs: Inputs, task: int) -> str:
        """Describe the task in a few words."""
        return inputs.label(task)

    def params(self, inputs: Inputs, task: int) -> dict[str, Any]:
        """Return the hyperparameters that come from the task's input."""
        return inputs.params(task)

    def input_index(self, task: int) -> int:
        return task

    # Scheduling

    def queue_ready(self, batch: BatchState, now: float, thorough: bool) -> None:
        """Queue the waiting tasks that may run now, and skip those that never will."""
        readiness.queue_by_needs(batch, now)

    def why_waiting(self, state: State, task: int) -> str | None:
        needs = readiness.unmet_needs(state, self.plan, self.plan.job(task))
        if not needs and self.plan.job(task).search:
            return "waiting for its turn in the search"
        return f"waiting for {', '.join(needs)}" if needs else None

    def with_dependents(self, tasks: Ranges) -> Ranges:
        """Add the tasks that must run again whenever these do."""
        return tasks

    def why_outdated(self, task: int) -> str | None:
        """Say why an attempt does not count if a revision reopened its task while it ran. None: it still counts."""
        return None

    def served_by(self, job: Job, tasks: Ranges) -> Ranges:
        """Return those of the tasks that would run on a worker that was started for this job."""
        own = [(max(start, job.start), min(stop, job.stop)) for start, stop in tasks]
        own = [(start, stop) for start, stop in own if start < stop]
        return (
            ranges.pack(task for task in ranges.each(own) if self.plan.job(task) is job) if self.plan.overrides else own
        )

    # The outcome

    def conclude(self, batch: BatchState) -> None:
        """Record whatever is computed from all the tasks, once they have ended."""

    def exit_status(self, state: State) -> int:
        """Return the exit status of a batch that has ended."""
        if state.cancelled:
            return STOPPED
        # A search stands or falls as a whole, and whoever cancels a trial or a future means to.
        stopped = self.plan.max_failures is not None and state.failures >= self.plan.max_failures
        judged = [job for job in self.plan.jobs if not job.search or stopped or searches.best(state, job) is None]
        stable = [(job.start, job.stop) for job in judged if job.stable]
        if causes := {
            state.final_outcome(task)[0] for task in ranges.each(ranges.where(state.codes, [FAILED], stable))
        }:
            return INFRA_FAILURE if causes <= INFRA_CAUSES else FAIL
        if any(gate["status"] != "pass" for gate in state.batch_gates or ()):
            return FAIL
        if not self.plan.owner and ranges.where(state.codes, [CANCELLED], [(job.start, job.stop) for job in judged]):
            return STOPPED
        return FAIL if any(job.stable and searches.best(state, job) is None for job in self.plan.searches) else PASS

    def warnings(self, state: State) -> list[str]:
        """Return what the exit status leaves out."""
        return []

    def metrics(self, state: State) -> dict[str, Any]:
        """Return the metrics of a scored batch as a whole. They are empty until it has concluded."""
        return {}

    def series(self, state: State, metric: str) -> list[tuple[int, float]]:
        """Return one of those metrics at each step."""
        return []

    def result(self, batch: Any) -> Any:
        """Return what a scored batch that has ended gives its user, for the `Batch` handle on it."""
        raise NotImplementedError

    # Display

    def describe(self, state: State) -> str:
        """Say in one line how far the batch has come, or what it came to."""
        counts = state.counts()
        return ", ".join(f"{counts[name]:,} {name}" for name in _SHOWN_STATES if counts[name]) or "no tasks"

    def describe_metrics(self, metrics: Mapping[str, Any]) -> str:
        """Give, in one line, the metrics that `describe` leaves out."""
        return ""

    def stages(self, state: State) -> list[StageProgress]:
        """Return a progress bar's figures for each stage of a scored batch."""
        return []

    def running_score(self, view: BatchView) -> Callable[[], str]:
        """Return a function that words the score so far. Each call reads only what is new."""
        return lambda: ""


class SuiteKind(BatchKind):
    """A suite, or a single command. Its tasks have names, and on a cluster each has a worker to itself."""

    runs_commands = True

    def task_name(self, inputs: Inputs, task: int) -> str:
        return inputs.label(task)
