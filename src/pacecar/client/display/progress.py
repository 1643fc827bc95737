"""Describes a batch's progress in plain text, which every display uses."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from pacecar.core.state import FAILED, FINAL
from pacecar.core.units import show_duration
from pacecar.store import searches
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView

_MAX_FAILURES = 10  # shown one by one; after that only counted, until the summary


def number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < (1e15 if value.is_integer() else 1e9) else f"{value:.4g}"


def fraction(task: TaskView) -> float | None:
    progress = task.report.progress
    return min(1.0, max(0.0, progress["done"] / progress["total"])) if progress["total"] else None


def progress_text(task: TaskView) -> str:
    done, total = task.report.progress["done"], task.report.progress["total"]
    return f"{number(done)}/{number(total)}" if total else number(done) if done else ""


def metrics_text(task: TaskView, most: int = 3) -> str:
    return "  ".join(f"{name}={number(value)}" for name, value in list(task.latest.items())[:most])


def search_lines(view: BatchView) -> Iterator[tuple[bool, str]]:
    """Yield a line on each search's best trial, with False for a search that has ended without one."""
    for job in view.plan.searches:
        assert job.search
        whose, over = f"{job.name}: " * (len(view.plan.jobs) > 1), searches.is_over(view.state, job)
        if (best := searches.best(view.state, job)) is not None:
            found = f"{job.search.objective}={number(view.state.objectives[best])}, trial {best - job.start}"
            yield True, f"{whose}best{'' if over else ' so far'}: {found} ({TaskView(view, best).trial})"
        elif over and not view.state.cancelled:
            yield False, f"{whose}no best trial: {searches.why_no_best(view.state, job)}"


def elapsed(view: BatchView) -> float:
    """Return the seconds that the batch has run, or that the current step of an RL loop has."""
    if view.kind.step is not None:
        return max(0.0, (view.state.ended or time.time()) - view.plan.created)
    return view.state.elapsed(time.time())


def join(separator: str, *parts: str | None) -> str:
    """Join the parts that are not empty."""
    return separator.join(filter(None, parts))


class ProgressTracker:
    """Remembers what a display needs between frames: the pace, and which failures have been shown."""

    def __init__(self, view: BatchView, failures_before: int) -> None:
        self.view = view
        self._failures_read, self._failures_shown = failures_before, 0
        self._moving = False
        self._first: tuple[float, float] | None = None  # the time and the work from which the pace is measured
        self._most = 3 if view.kind.scored else _MAX_FAILURES
        self.score_text = view.kind.running_score(view)

    def total(self) -> int:
        return self.view.plan.span[1] - self.view.plan.span[0]

    def running(self, most: int) -> list[TaskView]:
        return [TaskView(self.view, index) for index in sorted(self.view.state.running)[:most]]

    def finished(self) -> int:
        return sum(self.view.state.codes.count(code, *self.view.plan.span) for code in FINAL)

    def work(self) -> float:
        """Return the work done, in tasks. A running task counts by its progress."""
        return self.finished() + (0 if self.view.kind.scored else sum(fraction(task) or 0 for task in self.running(64)))

    def time_left(self, work: float | None = None) -> str:
        """Estimate the time left from the pace so far. Return nothing until there is a pace."""
        work = self.work() if work is None else work
        now = time.monotonic()
        if self._first is None or work <= self._first[1]:
            self._first = (now if self._first is None or work < self._first[1] else self._first[0], work)
            return ""
        if not self._moving and not self.finished():  # the time before a first bar went on imports, and is no pace
            self._first = (now, work)
        self._moving = True
        since, gained = now - self._first[0], work - self._first[1]
        left = (self.total() - work) * since / gained if gained else 0
        known = left > 0 and since > 1.5 and not (self.view.state.held or self.view.staleness)
        return f"~{show_duration(max(1, round(left)))} left" if known else ""

    def waiting_reason(self) -> str:
        """Return why nothing is running, or nothing if a task is."""
        state = self.view.state
        if stale := self.view.staleness:
            return stale.partition(". ")[0]  # the summary's warning says why
        if state.cancelled:
            return "cancelling"
        if self.view.phase() == "held":
            return f"held; to go on: pacecar release {self.view.id}"
        workers = state.live_workers.values()
        if any(worker.tasks and (worker.host or worker.submitted is None) for worker in workers):
            return ""
        return next((worker.waiting for worker in workers if worker.waiting), next(iter(state.blocked.values()), ""))

    def new_failures(self) -> Iterator[tuple[bool, str]]:
        """Yield each failure that has not been shown: whether it is final, and a line that describes it."""
        failures = self.view.state.failed_attempts[self._failures_read :]
        self._failures_read = len(self.view.state.failed_attempts)
        if self.view.kind.scored:  # a rate limit that a retry cures is not worth showing
            failures = [(task, number) for task, number in failures if self._is_last(task, number)]
        for index, attempt_number in failures[: max(0, self._most + 1 - self._failures_shown)]:
            self._failures_shown += 1
            task = TaskView(self.view, index)
            attempt, final = task.attempts[attempt_number - 1], task.final and attempt_number == len(task.attempts)
            what = "failed" if final else f"attempt {attempt_number} failed, so it is run again"
            if self._failures_shown > self._most:
                yield False, "More failures are left for the summary."
            else:
                yield final, f"{task.short(48)} {what} ({attempt.cause}): {attempt.reason}"

    def _is_last(self, task: int, attempt: int) -> bool:
        return self.view.state.codes[task] == FAILED and self.view.state.next_attempt(task) == attempt + 1


_BLOCKS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float], width: int) -> str:
    """Draw values as bars. More values than fit are averaged, and one that is not finite is a `!`."""
    count = min(width, len(values))
    parts = [values[at * len(values) // count : (at + 1) * len(values) // count] for at in range(count)]
    means = [sum(part) / len(part) for part in parts]
    finite = [mean for mean in means if math.isfinite(mean)]
    low, spread = min(finite, default=0.0), max(finite, default=0.0) - min(finite, default=0.0)
    return "".join(
        _BLOCKS[round((mean - low) / spread * 7) if 0 < spread < math.inf else 3] if math.isfinite(mean) else "!"
        for mean in means
    )
