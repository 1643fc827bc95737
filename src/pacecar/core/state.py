"""A batch's state, as a pure fold of its ledger's events. `docs/architecture.md` draws the state machine.

What every task has is kept in flat arrays and changed by ranges, so that a million tasks are cheap. Only what is
unusual, such as a failed attempt, gets an object.
"""

from __future__ import annotations

import json
import math
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from pacecar.core import ranges
from pacecar.core.ranges import Ranges
from pacecar.core.verdicts import GateResult

T = TypeVar("T")
Event = dict[str, Any]  # "e" names one of State's `on_` methods, "t" is the time, the rest are its arguments

WAITING, QUEUED, ASSIGNED, RUNNING, HELD, PASSED, FAILED, CANCELLED, SKIPPED, PRUNED = range(10)
# An assigned task has no resources of its own yet, so to users it is still queued.
NAMES = ("waiting", "queued", "queued", "running", "held", "passed", "failed", "cancelled", "skipped", "pruned")
IDLE = (WAITING, QUEUED, HELD)
OPEN = (*IDLE, ASSIGNED, RUNNING)
FINAL = (PASSED, FAILED, CANCELLED, SKIPPED, PRUNED)


@dataclass(slots=True)
class Attempt:
    """The supervisor's verdict on an attempt. Its log, times and result are in its worker's journal."""

    worker: str
    state: str
    ready: float = math.nan
    begin: int = 0  # offsets in that journal; 0 where there is no such frame
    ending: int = 0
    ended: float | None = None  # when it has no ending, and its worker was seen to die
    cause: str | None = None
    reason: str | None = None
    line: int | None = None  # of its log, where the reason is
    noise: bool = False  # by one of the job's own rules
    suspect: bool = False  # of a regression, so the task was run again to confirm it
    counted: bool = True  # against the retry budget
    outdated: bool = False  # its task's definition, or what it needs, changed afterwards
    gates: list[GateResult] | None = None
    warnings: list[str] | None = None
    host: str | None = None  # that its reason names
    rank: int | None = None
    guess: bool = False  # the log did not decide the cause
    resumable: bool = False  # it asked for another attempt, or reached a time limit that its job resumes from
    checkpoint: str | None = None  # a digest of what its task's checkpoint folder held at its end
    requeued: bool = False  # it was interrupted after it had advanced the checkpoint, so it spent no retry


@dataclass(slots=True)
class Worker:
    """What the ledger says of one worker."""

    id: str
    pool: str
    revision: int  # of the tasks that it holds
    resources: dict[str, Any]
    handle: dict[str, Any] | None = None  # the engine's own way to find it again
    host: str | None = None  # known once it has said hello
    hardware: dict[str, str] | None = None
    born: float = 0.0  # when it got its resources, as far as it knows, by its own clock
    skew: float = 0.0  # to add to its clock
    submitted: float | None = None  # to a cluster
    granted: float | None = None  # as the cluster reports it
    waiting: str | None = None  # why it is not granted yet
    tasks: set[int] = field(default_factory=set)
    read: int = 0  # its journal is accounted for up to here
    packages: int = 0  # where its journal lists those of its environment, if it has one


class Closed(NamedTuple):
    """Why and when tasks ended without an attempt."""

    time: float
    reason: str
    cause: str | None = None
    cut_short: bool = False  # by max_failures, through no fault of its own or its needs


class State:
    def __init__(self) -> None:
        self.revision = 0
        self.codes = bytearray()
        self.ready = array("d")  # when it was queued. While held: the seconds queued so far. NaN while waiting
        self.opened = array("I")  # the revision that last opened it; older attempts spend no retries
        self.holds = bytearray()
        self.cancelling: set[int] = set()
        self.pruning: dict[int, str] = {}  # those of them that are to end as pruned, with the reason
        self.trials: dict[int, dict[str, Any]] = {}  # the params that a search has chosen for each task
        self.objectives: dict[int, float | str] = {}  # of each trial that passed: its value, or why it has none
        self.appended: list[tuple[int, int, int]] = []  # to an open batch: start, stop, and the offset of their inputs
        self.appended_until = 0  # the offset up to which its owner's journal is accounted for
        self.accepts_tasks = True  # if its plan lets it grow
        self.retry_at: dict[int, float] = {}
        self.running: dict[int, Attempt] = {}
        self.unjudged: set[int] = set()  # of those: the ones that have ended, and are with the postprocessor
        self.outdated: set[int] = set()  # tasks that are stopped, to start again with a newer definition
        self.workers: dict[str, Worker] = {}
        self.live_workers: dict[str, Worker] = {}
        self.blocked: dict[str, str] = {}  # job: why its queued tasks cannot start
        self.outside: dict[str, list[list[float]]] = {}  # job: the stretches when that was not this batch's doing
        self.added: list[tuple[int, float]] = []  # when the tasks up to each index were added
        self.warnings: list[str] = []
        self.failed_attempts: list[tuple[int, int]] = []  # (task, attempt) of each failed attempt, in order
        self.failures = 0  # of stable tasks, in this revision
        self.held = self.cancelled = False  # as a whole
        self.halted: str | None = None  # why this revision starts no more rollouts
        self.ended: float | None = None
        self.batch_gates: list[GateResult] | None = None  # once they are judged
        self.triaged: dict[str, str] = {}  # by signature: what history knew of such failures at the end
        self.scores: dict[int, str] = {}  # by evaluation; as JSON, which is a fraction of the size
        self.failed_evaluations: set[int] = set()  # those of them whose gates did not all hold
        self.idle = 0.0  # seconds between an end and the next revision
        self.reopened = False
        self._settled: dict[int, list[Attempt]] = {}
        self._shared: list[tuple[str, int] | Closed | None] = [None]  # outcomes that many tasks have in common
        self._last = array("I")  # each task's place in `_shared`

    # Questions

    def attempts(self, task: int) -> list[Attempt]:
        attempts = list(self._settled.get(task, ()))
        if plain := self.plain_pass(task):
            attempts.append(Attempt(plain[0], "passed", self.ready[task], ending=plain[1]))
        if task in self.running:
            attempts.append(self.running[task])
        return attempts

    def plain_pass(self, task: int) -> tuple[str, int] | None:
        """Return the worker and the ending's offset, if the task passed with no `Attempt` of its own."""
        last = self._shared[self._last[task]]
        return None if isinstance(last, Closed) else last

    def pass_record(self, task: int) -> tuple[str, int]:
        """Return the worker and the ending's offset of a task that has passed."""
        return self.plain_pass(task) or (self._settled[task][-1].worker, self._settled[task][-1].ending)

    def passes(self, within: Ranges | None = None) -> Iterator[tuple[tuple[str, int], range]]:
        """Yield each frame of endings, as a worker and an offset, with a run of tasks that passed in it."""
        for start, stop in ranges.where(self.codes, [PASSED], within):
            for shared, run in groupby(self._last[start:stop]):
                tasks = range(start, start := start + len(list(run)))
                for alike in [tasks] if shared else (range(task, task + 1) for task in tasks):
                    yield self.pass_record(alike[0]), alike

    def closed(self, task: int) -> Closed | None:
        last = self._shared[self._last[task]]
        return last if isinstance(last, Closed) else None

    def final_outcome(self, task: int) -> tuple[str | None, str | None]:
        """Return the cause and the reason of a task that has ended."""
        last = self.closed(task) or self.attempts(task)[-1]
        return last.cause, last.reason

    def ran_to_its_end(self, task: int) -> bool:
        """Tell whether the task passed, or failed only a gate."""
        return self.codes[task] == PASSED or (self.codes[task] == FAILED and self.final_outcome(task)[0] == "gate")

    def cut_short(self) -> Ranges:
        """Return the tasks that were skipped because of `max_failures`."""
        skipped = ranges.each(ranges.where(self.codes, [SKIPPED]))
        return ranges.pack(task for task in skipped if (closed := self.closed(task)) and closed.cut_short)

    def next_attempt(self, task: int) -> int:
        return len(self._settled.get(task, ())) + 1

    def eventful(self) -> list[int]:
        """Return the tasks with an attempt that was more than a plain pass."""
        return sorted(self._settled)

    def submitted(self, task: int) -> float:
        return self.added[bisect_right(self.added, (task, math.inf))][1]

    def counts(self, *span: int) -> dict[str, int]:
        counts = dict.fromkeys(NAMES, 0)
        for code, name in enumerate(NAMES):
            counts[name] += self.codes.count(code, *span)
        return counts

    def eval_metrics(self, evaluation: int) -> dict[str, Any]:
        """Return an evaluation's metrics, which are empty until it has been scored."""
        return dict(json.loads(self.scores.get(evaluation, "{}")))

    def elapsed(self, now: float) -> float:
        return max(0.0, (self.ended or now) - self.added[0][1] - self.idle)

    def any(self, *codes: int) -> bool:
        return any(code in self.codes for code in codes)

    # Events. The names of these methods and of their parameters are the ledger's format, and a test pins them.

    def apply(self, event: Event) -> None:
        arguments = dict(event)
        getattr(self, "on_" + arguments.pop("e"))(**arguments)

    def on_revise(self, t: float, revision: int, count: int, reopen: Ranges) -> None:
        self._grow(t, revision, count)
        self.revision, self.failures, self.halted = revision, 0, None
        _fill(self.opened, reopen, revision)
        for task, attempts in self._settled.items() if reopen else ():
            for attempt in attempts:
                attempt.counted &= self.opened[task] < revision
        if self.ended is not None:
            self.idle += max(0.0, t - self.ended)
        self._reopen(reopen)
        self.held = self.held and self.any(HELD)

    def _grow(self, t: float, revision: int, count: int) -> None:
        new = count - len(self.codes)
        self.codes += bytes([WAITING]) * new
        self.holds += bytes(new)
        self.ready += array("d", [math.nan]) * new
        self.opened += array("I", [revision]) * new
        self._last += array("I", [0]) * new
        self.added.append((count, t))

    def on_append(self, t: float, count: int, offset: int, until: int) -> None:
        """Add `count` tasks to an open batch. Their inputs lie between two offsets of its owner's journal."""
        start, self.appended_until = len(self.codes), until
        if count:
            self.appended.append((start, start + count, offset))
            self._grow(t, self.revision, start + count)
            self.on_hold(t, [(start, start + count)] if self.held else [], whole=False)

    def on_close(self, t: float) -> None:
        self.accepts_tasks = False

    def on_suggest(self, t: float, task: int, params: dict[str, Any]) -> None:
        self.trials[task] = params

    def on_unsuggest(self, t: float, tasks: Ranges) -> None:
        for task in ranges.each(tasks):
            self.trials.pop(task, None)

    def on_objective(self, t: float, task: int, value: float | str) -> None:
        self.objectives[task] = value

    def on_renumber(self, t: float, order: Ranges) -> None:
        """Put the tasks in the next revision's order. An index past the last is a new task; one left out is removed."""
        self._grow(t, self.revision + 1, max(len(self.codes), *(stop for _, stop in order)))
        moved = {old: new for new, old in enumerate(ranges.each(order))}
        stretches = groupby(moved, self.submitted)
        self.added = [(0, self.added[0][1]), *((moved[list(tasks)[-1]] + 1, when) for when, tasks in stretches)]
        column: Any
        for column in (self.codes, self.holds, self.ready, self.opened, self._last):
            kept = column[:0]
            for start, stop in order:
                kept += column[start:stop]
            column[:] = kept
        for tasks in (self.cancelling, self.unjudged, self.outdated, *(one.tasks for one in self.workers.values())):
            kept = [moved[task] for task in tasks if task in moved]
            tasks.clear()
            tasks.update(kept)
        self.retry_at, self.running = _moved(self.retry_at, moved), _moved(self.running, moved)
        self._settled, self.pruning = _moved(self._settled, moved), _moved(self.pruning, moved)
        self.trials, self.objectives = _moved(self.trials, moved), _moved(self.objectives, moved)
        self.failed_attempts = [(moved[task], number) for task, number in self.failed_attempts if task in moved]

    def on_rejudge(self, t: float, tasks: Ranges) -> None:
        """Take back the verdict on each task's last attempt, which is then judged like one that has just ended."""
        for task in ranges.each(tasks):
            *self._settled[task], last = self.attempts(task)
            self.running[task] = Attempt(last.worker, "running", last.ready, last.begin, last.ending, gates=[])
            self.codes[task], self._last[task] = RUNNING, 0
            self.unjudged.add(task)
            self.objectives.pop(task, None)
        self.failed_attempts = [(task, n) for task, n in self.failed_attempts if n <= len(self._settled[task])]

    def on_outdate(self, t: float, tasks: Ranges) -> None:
        """Disown the attempts of tasks that a revision has just reopened."""
        self.outdated.update(ranges.each(ranges.where(self.codes, (ASSIGNED, RUNNING), tasks)))
        self.cancelling -= self.pruning.keys() & self.outdated
        self.pruning = {task: why for task, why in self.pruning.items() if task not in self.outdated}
        for task in self._settled.keys() & ranges.each(tasks):
            for attempt in self._settled[task]:
                attempt.outdated = True

    def on_unqueue(self, t: float, tasks: Ranges) -> None:
        self._set(tasks, WAITING)
        _fill(self.ready, tasks, math.nan)

    def on_void(self, t: float, tasks: Ranges, reason: str) -> None:
        """Reopen passes whose records did not survive."""
        self._reopen(tasks)
        for task in ranges.each(tasks):
            attempt = self._settled[task][-1]
            attempt.state, attempt.cause, attempt.reason, attempt.counted = "failed", "infrastructure", reason, False

    def _reopen(self, tasks: Ranges) -> None:
        for task in set(ranges.each(ranges.where(self.codes, [PASSED], tasks))):  # the ranges may overlap
            self._settled[task] = self.attempts(task)
        idle = ranges.where(self.codes, (*FINAL, HELD), tasks)
        self._set(idle, WAITING)
        _fill(self.ready, idle, math.nan)
        _fill(self._last, idle, 0)
        _fill(self.holds, tasks, 0)
        if self.retry_at or self.cancelling or self.objectives:
            for task in ranges.each(tasks):
                self.retry_at.pop(task, None)
                self.objectives.pop(task, None)
                self.cancelling.discard(task)
            self.cancelling.update(self.pruning)
        self.batch_gates = None
        self.cancelled, self.ended, self.reopened = False, None, self.reopened or bool(tasks)

    def on_queue(self, t: float, tasks: Ranges) -> None:
        self._set(tasks, QUEUED)
        _fill(self.ready, tasks, t)
        if self.retry_at:
            for task in ranges.each(tasks):
                self.retry_at.pop(task, None)

    def on_blocked(self, t: float, job: str, why: str | None, outside: bool) -> None:
        if why:
            self.blocked[job] = why
        else:
            self.blocked.pop(job, None)
        stretches = self.outside.setdefault(job, [])
        if stretches and stretches[-1][1] == math.inf:
            stretches[-1][1] = t
        if outside:
            stretches.append([t, math.inf])

    def on_worker(self, t: float, worker: str, pool: str, resources: dict[str, Any], cluster: bool) -> None:
        launched = Worker(worker, pool, self.revision, resources, submitted=t if cluster else None)
        self.workers[worker] = self.live_workers[worker] = launched

    def on_started(self, t: float, worker: str, handle: dict[str, Any]) -> None:
        self.workers[worker].handle = handle

    def on_hello(self, t: float, worker: str, host: str, born: float, skew: float, hardware: dict[str, str]) -> None:
        known = self.workers[worker]
        known.host, known.born, known.skew, known.hardware = host, born, skew, hardware

    def on_packages(self, t: float, worker: str, offset: int) -> None:
        self.workers[worker].packages = offset

    def on_placed(self, t: float, worker: str, granted: float | None, waiting: str | None) -> None:
        self.workers[worker].granted, self.workers[worker].waiting = granted, waiting

    def on_gone(self, t: float, worker: str) -> None:
        del self.live_workers[worker]

    def on_assign(self, t: float, worker: str, tasks: Ranges) -> None:
        self._set(tasks, ASSIGNED)
        self.workers[worker].tasks.update(ranges.each(tasks))
        self.workers[worker].revision = self.revision

    def on_begin(self, t: float, worker: str, task: int, offset: int) -> None:
        self.codes[task] = RUNNING
        self.running[task] = Attempt(worker, "running", self.ready[task], begin=offset)
        self.workers[worker].read = offset

    def on_ended(self, t: float, worker: str, task: int, begin: int, ending: int) -> None:
        """Free the worker of an attempt whose verdict the postprocessor has yet to give."""
        cancelling, pruned = task in self.cancelling, self.pruning.get(task)
        self._take_from(worker, [(task, task + 1)], ending)
        self.cancelling.update([task] if cancelling else [])
        self.pruning.update({task: pruned} if pruned else {})
        self.codes[task] = RUNNING
        self.running[task] = Attempt(worker, "running", self.ready[task], begin, ending)
        self.unjudged.add(task)

    def on_passed(self, t: float, worker: str, tasks: Ranges, offset: int) -> None:
        """Accept plain passes, which need no `Attempt` each."""
        self._take_from(worker, tasks, offset)
        self._set(tasks, PASSED)
        self._share(tasks, (worker, offset))

    def on_settle(self, t: float, task: int, attempt: dict[str, Any], retry_at: float | None, stable: bool) -> None:
        """Accept an attempt's verdict. With `retry_at`, the task waits for another attempt."""
        settled = Attempt(ready=self.ready[task], **attempt)
        self._settled.setdefault(task, []).append(settled)
        self._take_from(settled.worker, [(task, task + 1)], settled.ending)
        self.unjudged.discard(task)
        self.outdated.discard(task)
        if settled.state == "failed":
            self.failed_attempts.append((task, len(self._settled[task])))
        if retry_at is None:
            self.codes[task] = NAMES.index(settled.state)
            self.failures += stable and settled.state == "failed"
        else:
            self.codes[task] = HELD if self.holds[task] else WAITING
            self.ready[task] = math.nan
            self.retry_at[task] = retry_at

    def on_requeue(self, t: float, worker: str, tasks: Ranges, read: int) -> None:
        """Take back tasks that a worker has not begun."""
        cancelled = self.cancelling.intersection(ranges.each(tasks))
        pruned = {task: self.pruning[task] for task in cancelled & self.pruning.keys()}
        self._take_from(worker, tasks, read)
        self.outdated.difference_update(ranges.each(tasks) if self.outdated else ())
        self._set(tasks, QUEUED)
        for task, reason in pruned.items():
            self._close([(task, task + 1)], PRUNED, Closed(t, reason))
        self._close(ranges.pack(cancelled), CANCELLED, Closed(t, "cancelled before it began"))
        self._hold_idle(t, ranges.where(self.holds, [1], tasks))

    def on_hold(self, t: float, tasks: Ranges, whole: bool) -> None:
        _fill(self.holds, ranges.where(self.codes, OPEN, tasks), 1)
        self._hold_idle(t, tasks)
        self.held = self.held or whole

    def _hold_idle(self, t: float, tasks: Ranges) -> None:
        for task in ranges.each(ranges.where(self.codes, (WAITING, QUEUED), tasks)):
            self.codes[task] = HELD
            self.ready[task] = t - self.ready[task]

    def on_release(self, t: float, tasks: Ranges, whole: bool) -> None:
        _fill(self.holds, tasks, 0)
        self._unhold(t, tasks)
        self.held = False

    def _unhold(self, t: float, tasks: Ranges) -> None:
        for task in ranges.each(ranges.where(self.codes, [HELD], tasks)):
            self.ready[task] = t - self.ready[task]
            self.codes[task] = WAITING if math.isnan(self.ready[task]) else QUEUED

    def on_cancel(self, t: float, tasks: Ranges, whole: bool) -> None:
        self.cancelled = self.cancelled or (whole and self.any(*OPEN))
        self.accepts_tasks = self.accepts_tasks and not whole
        self.cancelling.update(ranges.each(ranges.where(self.codes, (ASSIGNED, RUNNING), tasks)))
        self._close(tasks, CANCELLED, Closed(t, "cancelled before it began"))

    def on_prune(self, t: float, tasks: Ranges, reason: str) -> None:
        """Stop tasks for good, as a cancel does, but with no failure."""
        active = dict.fromkeys(ranges.each(ranges.where(self.codes, (ASSIGNED, RUNNING), tasks)), reason)
        self.pruning = active | self.pruning
        self.cancelling.update(active)
        self._close(tasks, PRUNED, Closed(t, reason))

    def on_skip(self, t: float, tasks: Ranges, reason: str, cut_short: bool = False) -> None:
        self._close(tasks, SKIPPED, Closed(t, reason, cut_short=cut_short))

    def on_refuse(self, t: float, tasks: Ranges, cause: str, reason: str, stable: bool) -> None:
        """Fail tasks for which no worker can be started."""
        self.failures += stable * ranges.size(tasks)
        self._close(tasks, FAILED, Closed(t, reason, cause))

    def on_halt(self, t: float, reason: str) -> None:
        self.halted = reason

    def on_warn(self, t: float, message: str) -> None:
        self.warnings.append(message)

    def on_judged(self, t: float, gates: list[GateResult]) -> None:
        self.batch_gates = gates

    def on_scored(self, t: float, evaluation: int, metrics: dict[str, Any], gates: list[GateResult]) -> None:
        self.scores[evaluation], self.batch_gates = json.dumps(metrics), gates
        self.failed_evaluations.discard(evaluation)
        if any(gate["status"] != "pass" for gate in gates):
            self.failed_evaluations.add(evaluation)

    def on_triaged(self, t: float, notes: dict[str, str]) -> None:
        self.triaged = notes

    def on_end(self, t: float) -> None:
        self.ended = t

    def _close(self, tasks: Ranges, code: int, closed: Closed) -> None:
        if idle := tasks and ranges.where(self.codes, IDLE, tasks):
            self._unhold(closed.time, idle)
            self._set(idle, code)
            self._share(idle, closed)
            for task in [task for task in self.retry_at if self.codes[task] == code]:
                del self.retry_at[task]

    def _take_from(self, worker: str, tasks: Ranges, read: int) -> None:
        holder = self.workers[worker]
        holder.tasks.difference_update(ranges.each(tasks))
        holder.read = max(holder.read, read)
        if self.cancelling:
            self.cancelling.difference_update(ranges.each(tasks))
            self.pruning = {task: why for task, why in self.pruning.items() if task in self.cancelling}
        for task in self.running.keys() & ranges.each(tasks) if self.running else ():
            del self.running[task]

    def _set(self, tasks: Ranges, code: int) -> None:
        _fill(self.codes, tasks, code)

    def _share(self, tasks: Ranges, last: tuple[str, int] | Closed) -> None:
        _fill(self._last, tasks, len(self._shared))
        self._shared.append(last)


def _moved(by_task: dict[int, T], moved: dict[int, int]) -> dict[int, T]:
    return {moved[task]: value for task, value in by_task.items() if task in moved}


def _fill(values: Any, tasks: Ranges, value: float) -> None:
    one = array(values.typecode, [value]) if isinstance(values, array) else bytes([int(value)])
    for start, stop in tasks:
        values[start:stop] = one * (stop - start)
