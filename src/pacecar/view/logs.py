"""Reads the logs of one task or many, and goes on reading as they grow, across retries."""

from __future__ import annotations

import heapq
from array import array
from collections.abc import Iterator
from itertools import chain

from pacecar.core import ranges
from pacecar.core.state import FINAL
from pacecar.store import logs
from pacecar.store.logs import Lines, Log
from pacecar.view.batches import BatchView, Finishers
from pacecar.view.tasks import TaskView

_MOST_MERGED = 200  # each holds a file open. More tasks than this come one after another, not by time


def text(task: TaskView, tail: int | None = None, attempt: int | None = None) -> str:
    return logs.as_text(stored(task, number, tail)) if (number := task.number(attempt)) else ""


def stored(task: TaskView, number: int, tail: int | None = None) -> bytes:
    """The attempt's lines, with their escape sequences."""
    task.ask_for_output()
    everything = Log(task.batch.folder, task.index, number).whole(task.attempts[number - 1], task.ending(number))
    return b"".join(lines.data for lines in (everything if tail is None else logs.last(tail, everything)))


class Follower:
    """Starts at each task's latest attempt, or keeps to the one given."""

    def __init__(self, view: BatchView, tasks: list[int] | None, attempt: int | None, stderr_only: bool) -> None:
        self._view, self._attempt, self._stderr_only = view, attempt, stderr_only
        self._tasks = None if tasks is None else set(tasks)
        self._finishers = Finishers(view)
        self._mishaps = 0
        self._next = array("I")  # each task's attempt to read; 0 before the first look
        self._open: dict[int, Log] = {}
        self._first = True

    def read(self, flush: bool) -> Iterator[Lines]:
        """What is new. With `flush`, also lines that are not finished."""
        state = self._view.state
        self._next.extend([0] * (len(state.codes) - len(self._next)))
        if self._tasks is None:
            mishaps, self._mishaps = state.mishaps[self._mishaps :], len(state.mishaps)
            changed = {*ranges.each(self._finishers.new()), *state.running, *self._open, *(task for task, _ in mishaps)}
        else:
            changed = self._tasks
        readers = (self._read(task, flush, self._first) for task in sorted(changed))
        yield from heapq.merge(*readers) if len(changed) <= _MOST_MERGED else chain.from_iterable(readers)
        self._first = False

    def unfinished(self) -> list[Lines]:
        return [lines for log in self._open.values() for lines in log.unfinished()]

    def over(self) -> bool:
        """Whether nothing more can come, once the present state has been read."""
        state = self._view.state
        if self._tasks is None:
            return self._view.ended
        past = self._attempt or float("inf")
        return all(state.codes[task] in FINAL or state.next_attempt(task) > past for task in self._tasks)

    def _read(self, task: int, flush: bool, first: bool) -> Iterator[Lines]:
        attempts = self._view.state.attempts(task)
        self._next[task] = self._next[task] or self._attempt or (max(1, len(attempts)) if first else 1)
        while (number := self._next[task]) <= min(len(attempts), self._attempt or len(attempts)):
            attempt = attempts[number - 1]
            log = self._open.pop(task, None)
            if log is None:
                log = Log(self._view.folder, task, number, self._stderr_only)
                if number > 1 and not first:
                    after = attempts[number - 2].reason or attempts[number - 2].state
                    yield Lines(0.0, logs.NOTE, f"[pacecar: attempt {number}, after: {after}]\n".encode(), task)
            if attempt.state == "running" and not flush:
                TaskView(self._view, task).ask_for_output()
                self._open[task] = log
                yield from log.read(attempt, None)
                return
            yield from log.whole(attempt, self._view.endings.of(task, attempt))
            self._next[task] += 1
