"""Shortens the names of a matrix's tasks to the part in which they differ."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pacecar.core.terminal import shorten
from pacecar.history.queries import job_of

_SEPARATORS = "/-_ :"
_LEAST_FOR_JOB = 8  # characters


def shortened(tasks: Iterable[str], width: int) -> dict[str, str]:
    """Return each task's name in at most `width` characters. The tasks of one job are all shortened alike."""
    by_job: dict[str, list[str]] = defaultdict(list)
    for task in tasks:
        by_job[job_of(task)].append(task)
    return {task: short for job, own in by_job.items() for task, short in zip(own, _fit(job, own, width), strict=True)}


def _fit(job: str, tasks: list[str], width: int) -> list[str]:
    if max(map(len, tasks)) <= width:
        return tasks
    names = tasks
    for insides in _shorter([_variables(task[len(job) + 1 : -1]) for task in tasks]) if tasks[1:] else ():
        room = width - 2 - max(map(len, insides))
        names = [f"{shorten(job, max(room, _LEAST_FOR_JOB))}[{inside}]" for inside in insides]
        if max(map(len, names)) <= width:
            return names
    return [shorten(name, width) for name in names]


def _variables(inside: str) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in re.split(r",(?=[\w.-]+=)", inside))


def _shorter(tasks: list[dict[str, str]]) -> Iterator[list[str]]:
    """Yield the variables that differ; then without the words that their values share; then without their names."""
    keys = [key for key in dict.fromkeys(key for task in tasks for key in task) if len({t.get(key) for t in tasks}) > 1]
    own = [{key: task[key] for key in keys if key in task} for task in tasks]
    cut = {key: _without_shared_words({task[key] for task in own if key in task}) for key in keys}
    gap = "…," if any(len(task) > len(kept) for task, kept in zip(tasks, own, strict=True)) else ""
    yield [gap + ",".join(f"{key}={value}" for key, value in task.items()) for task in own]
    yield [gap + ",".join(f"{key}={cut[key][value]}" for key, value in task.items()) for task in own]
    yield [",".join(cut[key][value] for key, value in task.items()) for task in own]


def _without_shared_words(values: set[str]) -> dict[str, str]:
    def shared(texts: list[str]) -> int:
        """Return the length of the whole words with which these sorted texts all start."""
        start = next(texts[0][:at] for at in range(len(texts[0]), -1, -1) if texts[-1].startswith(texts[0][:at]))
        length = max(map(start.rfind, _SEPARATORS)) + 1
        return length if length > 4 and texts[1:] else 0  # which keeps a number such as 1e-4 whole

    head = shared(sorted(values))
    tail = shared(sorted(value[head:][::-1] for value in values))
    return {value: "…" * bool(head) + value[head : len(value) - tail] + "…" * bool(tail) for value in values}
