"""Finds tasks that ran at the same time and list the same metric file."""

from __future__ import annotations

import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePath

from pacecar.store.batch_view import BatchView
from pacecar.store.ended_attempt import EndedAttempt
from pacecar.store.task_view import TaskView
from pacecar.worker import metric_copies

_ANY_ATTEMPT = "\x01"  # stands for the number, as a wildcard
_WILD = re.compile(r"\[!?\]?[^\]/]*\]|[*?\x01]")


class GlobIndex:
    """Finds the tasks whose globs may match a path. A glob is filed under its rarest run of plain text."""

    def __init__(self, globs: dict[int, list[str]]) -> None:
        pieces = [(task, _WILD.split(glob)) for task, patterns in globs.items() for glob in patterns]
        counts = Counter(piece for _, texts in pieces for piece in texts)
        self._tasks: dict[str, list[int]] = defaultdict(list)
        for task, texts in pieces:
            self._tasks[min(texts, key=lambda piece: (not piece, counts[piece], -len(piece)))].append(task)
        self._lengths = set(map(len, self._tasks))

    def candidates(self, path: str) -> list[int]:
        pieces = {path[at : at + length] for length in self._lengths for at in range(len(path) - length + 1)}
        return sorted({task for piece in pieces for task in self._tasks.get(piece, ())})


def shared_file(task: TaskView, ended: EndedAttempt) -> str | None:
    """Return why the task cannot be judged, if a task that ran at the same time lists one of its metric files."""
    view, ending = task.batch, ended.ending
    for name, _, origin, _ in ended.detail.get("listed", ()):
        if not origin:
            continue
        globs, ends = _index_globs(view, view.state.revision)
        for index in globs.candidates(origin):
            if index == task.index or ends.get(index, ending.ended) <= ending.granted or not view.state.attempts(index):
                continue
            other = TaskView(view, index)
            if other.final:
                ends[index] = max(span.end or math.inf for _, span in other.spans)
            if _overlaps(other, ending.granted, ending.ended) and _lists(other, origin):
                fix = "Give each task its own file: put a variable in the path, or write to $PACECAR_OUTPUT_DIR"
                return f"{name} is also a metric file of {other.name}, which ran at the same time. {fix}"
    return None


@lru_cache(maxsize=1)
def _index_globs(view: BatchView, revision: int) -> tuple[GlobIndex, dict[int, float]]:
    """Index the batch's globs, beside an empty cache of when tasks ended. Both hold until the next revision."""
    indexes = (index for job in view.plan.jobs if job.metric_files for index in range(job.start, job.stop))
    return GlobIndex({index: _task_globs(TaskView(view, index), _ANY_ATTEMPT) for index in indexes}), {}


def _task_globs(task: TaskView, attempt: str) -> list[str]:
    job, plan = task.job, task.batch.plan
    if plan.in_snapshot(job) and plan.snapshot:
        job = replace(job, cwd=str(task.batch.folder.snapshot(plan.snapshot) / os.path.relpath(job.cwd, plan.root)))
    built_in = {"PACECAR_BATCH": task.batch.id, "PACECAR_TASK": task.name, "PACECAR_ATTEMPT": attempt}
    return metric_copies.globs(job, {**os.environ, **job.env, **task.variables(), **built_in})


def _lists(task: TaskView, path: str) -> bool:
    parts = PurePath(path).parts
    return any(_starts(parts, PurePath(pattern).parts) for pattern in _task_globs(task, str(len(task.attempts))))


def _starts(path: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Say whether the glob matches the path, or a folder above it."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return any(_starts(path[skipped:], pattern[1:]) for skipped in range(len(path)))
    return fnmatchcase(path[0], pattern[0]) and _starts(path[1:], pattern[1:])


def _overlaps(task: TaskView, start: float, end: float) -> bool:
    return any(span.granted is not None and span.granted < end and start < (span.end or end) for _, span in task.spans)
