"""Turns what workers write in their journals into ledger events. It accepts at most one outcome for each attempt.

Reading a frame again changes nothing, so a new supervisor may start anywhere before the last frame that the ledger
accounts for.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from pacecar.core import journal, messages, nfs, ranges, retry
from pacecar.core.debug_log import Logger
from pacecar.core.journal import Frame
from pacecar.core.messages import Endings
from pacecar.core.state import PASSED, Attempt, State, Worker
from pacecar.core.verdicts import Verdict
from pacecar.engines.base import THROTTLED, Exit
from pacecar.store import checkpoints, ended_attempt, parcels
from pacecar.store.attempts import EndingReader
from pacecar.store.batch_state import BatchState
from pacecar.store.ended_attempt import EndedAttempt

_log = Logger(__name__)

FindLoss = Callable[[int, int], Verdict | None]  # by task id and attempt: why its files did not arrive
_SKEW = 2.0  # seconds by which a worker's clock may be off before it is corrected


@dataclass
class WorkerStatus:
    """What a worker's journal has shown so far, beyond what the ledger keeps."""

    reader: journal.Reader
    readable: int | None = None  # of a remote worker's journal: what follows waits for its files to be unpacked
    pace: float | None = None  # seconds for each of its latest tasks
    longest: float = 0.0
    ended: int = 0  # tasks
    behind: bool = False  # it gave tasks back, because its current one is slow
    adopting: bool = False  # it has yet to say what it holds
    removed: list[int] = field(default_factory=list)  # the ids of tasks that it holds and the plan has lost
    confirmed_by_engine: bool = False  # its task may be signalled, and exit well, without its agent knowing
    unsettled: EndedAttempt | None = None  # it waits for the engine to say how its worker ended
    interrupted: bool = False  # its agent was told to stop, and only the engine knows why
    left: bool = False


def lost_passes(batch: BatchState, endings: EndingReader) -> list[int]:
    """Return the passed tasks whose worker's record is gone, as after a power cut or on a bad disk."""
    found = ((endings.lost_passes(*record), tasks) for record, tasks in batch.state.passes())
    return [task for lost, tasks in found if lost for task in tasks if batch.plan.id_of(task) in lost]


class JournalIngester:
    def __init__(
        self,
        batch: BatchState,
        owner: int | None = None,
        before_endings: Callable[[Worker], FindLoss | None] = lambda worker: None,
    ) -> None:
        self._batch, self._state, self._owner, self._before_endings = batch, batch.state, owner, before_endings
        self._endings = EndingReader(batch.folder)
        self._statuses: dict[str, WorkerStatus] = {}
        self._networked = nfs.is_networked(batch.folder.path)

    def status(self, worker: Worker) -> WorkerStatus:
        if worker.id not in self._statuses:
            self._statuses[worker.id] = WorkerStatus(journal.Reader(self._batch.folder.journal(worker.id), worker.read))
        return self._statuses[worker.id]

    def read(self, worker: Worker) -> bool:
        """Ingest the worker's new frames, and tell whether there were any."""
        status, plan = self.status(worker), self._batch.plan
        before = status.reader.offset
        # A worker on another host may have outlived a power cut here, and written on behind a gap in its output.
        outlives = worker.submitted is not None and not (self._networked or worker.id.startswith(f"{self._owner}-"))
        for frame in status.reader.read(status.readable, skip=() if outlives else messages.PIECES):
            if frame.kind == messages.ENDINGS:
                self._ingest_endings(worker, frame, status, self._before_endings(worker))
            elif frame.kind == messages.BEGIN:
                task = plan.task_of((begin := messages.BEGIN.read(frame))["task"])
                if self._expected(task, worker, begin["attempt"]) and task not in self._state.running:
                    self._batch.record(State.on_begin, worker=worker.id, task=task, offset=frame.offset)
            elif frame.kind == messages.RETURNED:
                status.behind = True
                returned = plan.tasks_of(messages.RETURNED.read(frame)["tasks"])
                self._requeue(worker, worker.tasks.intersection(returned), frame.end)
            elif frame.kind == messages.ADOPTED and (held := messages.ADOPTED.read(frame))["owner"] == self._owner:
                status.adopting = False
                status.removed = [task_id for task_id in held["tasks"] if plan.task_of(task_id) is None]
                kept = plan.tasks_of([*held["tasks"], *([status.unsettled.ending.task] if status.unsettled else ())])
                self._requeue(worker, worker.tasks.difference(kept), frame.end)
            elif frame.kind == messages.HELLO and worker.host is None:
                self._record_hello(worker, messages.HELLO.read(frame))
            elif frame.kind == messages.PACKAGES and frame.offset > worker.packages:
                self._batch.record(State.on_packages, worker=worker.id, offset=frame.offset)
            elif frame.kind == messages.BYE:
                status.left = True
        status.behind = status.behind and bool(worker.tasks)
        return status.reader.offset > before

    def close(self, worker: Worker, exit: Exit, witnessed: bool) -> None:
        """Settle the tasks of a worker that is gone. If no supervisor saw it die, they spend no retries."""
        self.read(worker)
        status = self._statuses.pop(worker.id)
        if status.reader.damaged:
            self._batch.record(State.on_warn, message=f"{status.reader.path} is damaged; what it lost was run again")
        ended = self._as_of_now(status.unsettled) if status.unsettled else None
        if ended and (exit.cause == "preempted" or (exit.cause and status.interrupted)):
            self.settle(ended.task, ended.attempt, self._verdict(ended.task, exit))
        elif ended:
            self._judge(ended)
        if worker.tasks and not status.left:
            begun = sorted(worker.tasks & self._state.running.keys())
            # Blame its current task even if it was never announced: it may be what kills workers. And on a cluster,
            # a task that has a worker to itself is what was refused.
            known = witnessed or exit.cause in ("config", "cancelled")
            blamed = known and exit.cause != THROTTLED and (worker.host or worker.submitted)
            for task in begun or ([min(worker.tasks)] if blamed else []):
                lost = self._verdict(task, exit)
                lost |= {"ended": time.time()} if witnessed else {"counted": lost["cause"] not in retry.INFRA_CAUSES}
                self.settle(task, self._state.running.get(task) or Attempt(worker.id, "running"), lost)
        self._requeue(worker, set(worker.tasks), worker.read)
        self._batch.record(State.on_gone, worker=worker.id)

    def _as_of_now(self, ended: EndedAttempt) -> EndedAttempt | None:
        """Read an attempt again, since a revision may have changed or removed its task."""
        removed = self._batch.plan.task_of(ended.ending.task) is None
        return None if removed else EndedAttempt(self._batch, self._endings, ended.attempt, ended.ending)

    def _verdict(self, task: int, exit: Exit) -> Verdict:
        """Return the verdict on an attempt whose worker ended under it."""
        cause = "infrastructure" if exit.cause in (None, THROTTLED) else exit.cause
        job = self._batch.plan.job(task)
        if cause == "timeout" and job.on_timeout == "resume":
            return {"state": "failed", "cause": cause, "reason": exit.reason, "resumable": True}
        if cause in ("timeout", "cancelled") and job.call:
            cause = "preempted"  # that was meant for a worker of many tasks, not for this one
        if cause == "timeout" and job.timeout:
            cause = "infrastructure"  # the agent keeps the task's own limit, so the time went elsewhere
        if cause == "cancelled":
            return {"state": "cancelled", "cause": None, "reason": exit.reason}
        return {"state": "failed", "cause": cause, "reason": exit.reason}

    def _record_hello(self, worker: Worker, hello: messages.Hello) -> None:
        """Record a worker's hello. Its clock is corrected only if it cannot be right, as we may read late."""
        earliest, now = worker.granted or worker.submitted or 0, time.time()
        skewed = worker.submitted is not None and not earliest - _SKEW < hello["time"] < now + _SKEW
        skew = now - hello["time"] if skewed else 0.0
        self._batch.record(
            State.on_hello,
            worker=worker.id,
            host=hello["host"],
            born=hello["born"],
            skew=skew,
            hardware=hello["hardware"],
        )

    def reopen_lost_passes(self) -> None:
        """Reopen the passed tasks whose records are gone."""
        if lost := lost_passes(self._batch, self._endings):
            tasks = ranges.where(self._state.codes, [PASSED], self._batch.kind.with_dependents(ranges.pack(lost)))
            self._batch.record(State.on_void, tasks=ranges.pack(ranges.each(tasks)), reason=ended_attempt.DAMAGED)
            self._batch.record(
                State.on_warn, message=f"the results of {len(lost)} tasks were damaged, so they were run again"
            )

    def _expected(self, task: int | None, worker: Worker, attempt: int) -> TypeGuard[int]:
        return task in worker.tasks and attempt == self._state.next_attempt(task)

    def _requeue(self, worker: Worker, tasks: set[int], read: int) -> None:
        if tasks:
            self._batch.record(State.on_requeue, worker=worker.id, tasks=ranges.pack(tasks), read=read)

    def _ingest_endings(self, worker: Worker, frame: Frame, status: WorkerStatus, find_loss: FindLoss | None) -> None:
        endings, plan = Endings(frame.payload), self._batch.plan
        gated, revised = plan.judges_passes, worker.revision < self._state.revision
        passed, seconds, longest = [], 0.0, status.longest
        packed = parcels.still_packed(self._batch.folder, worker.id) if self._owner is None else ()
        for position, (task_id, number, outcome, begin, _, startup, run, _, _) in enumerate(endings.rows):
            seconds += startup + run if run > 0 else startup
            longest = run if run > longest else longest
            task = plan.task_of(task_id) if plan.ids else task_id
            if not self._expected(task, worker, number):
                continue
            if packed and (task_id, number) in packed:  # a viewer would judge it without its files
                self._batch.record(State.on_ended, worker=worker.id, task=task, begin=begin, ending=frame.offset)
                continue
            void = find_loss(task_id, number) if find_loss and outcome != messages.BAD else None
            if revised and (why := self._why_outdated(worker, task)):
                void = {"state": "cancelled", "reason": why}
            if void:
                self.settle(task, Attempt(worker.id, "running", begin=begin, ending=frame.offset), void)
                continue
            if (
                outcome == messages.GOOD
                and not (gated and plan.job(task).judges_passes)
                and not status.confirmed_by_engine
            ):
                passed.append(task)
                continue
            attempt = Attempt(worker.id, "running", self._state.ready[task], begin, frame.offset)
            ended = EndedAttempt(self._batch, self._endings, attempt, endings[position])
            status.interrupted = bool(ended.detail.get("interrupted"))
            if status.interrupted or (status.confirmed_by_engine and task not in self._state.cancelling):
                status.unsettled = ended
            else:
                self._judge(ended)
        if passed:
            self._batch.record(State.on_passed, worker=worker.id, tasks=ranges.pack(passed), offset=frame.offset)
        status.pace = seconds / len(endings.rows)
        status.longest = longest
        status.ended += len(endings.rows)

    def _why_outdated(self, worker: Worker, task: int) -> str | None:
        if task in self._state.outdated:
            return "it was outdated while it ran"
        return self._batch.kind.why_outdated(task) if worker.revision < self._state.opened[task] else None

    def _judge(self, ended: EndedAttempt) -> None:
        attempt = ended.attempt
        if self._networked:
            nfs.refresh_subfolders(self._batch.folder.path)
        if ended.needs_postprocessor:
            self._batch.record(
                State.on_ended, worker=attempt.worker, task=ended.task, begin=attempt.begin, ending=attempt.ending
            )
        else:
            self.settle(ended.task, attempt, ended_attempt.guarded(ended.verdict))

    def settle(self, task: int, ran: Attempt, verdict: Verdict) -> None:
        """Record an attempt's verdict, and when its task is to be retried, if at all."""
        state, job, worker = self._state, self._batch.plan.job(task), self._state.workers[ran.worker]
        if task in state.outdated:
            verdict = {"state": "cancelled", "reason": self._why_outdated(worker, task)}
        if job.prunes and verdict.get("reason") == "cancelled" and task not in state.cancelling:
            verdict = {"state": "cancelled", "reason": "the record of its pruning was lost", "counted": False}
        if verdict["state"] != "passed":
            verdict = verdict.copy()
            checkpoint = self._batch.folder.checkpoint(self._batch.plan.id_of(task))
            if self._networked:
                nfs.refresh_tree(checkpoint)
            verdict["checkpoint"] = checkpoints.digest(checkpoint)
        attempt: dict[str, Any] = {key: value for key, value in verdict.items() if value is not None}
        attempt |= {"worker": worker.id, "begin": ran.begin, "ending": ran.ending}
        attempt |= {"outdated": True} if task in state.outdated else {}
        for key in ("retry_after", "final", "halt", "counted"):
            attempt.pop(key, None)
        if (halt := verdict.get("halt")) and not state.halted and worker.revision == state.revision:
            self._batch.record(State.on_halt, reason=halt)
        if verdict.get("reason") == ended_attempt.DAMAGED:
            self._batch.record(State.on_warn, message=f"what task {task} reported was damaged, so it could not pass")
        if task in state.cancelling and verdict["state"] == "failed":
            attempt |= {"state": "cancelled", "cause": None, "reason": "cancelled"}
        if task in state.pruning and verdict["state"] != "passed":
            attempt |= {"state": "pruned", "cause": None, "reason": state.pruning[task]}
        earlier = state.attempts(task)[: state.next_attempt(task) - 1]
        if task in state.cancelling:
            decision = retry.Decision(None, "it is being cancelled")
        else:
            reopened = worker.revision < state.opened[task]
            decision = retry.decide(job, verdict, earlier, reopened, random.random())
        attempt |= {"requeued": True} if decision.requeued else {}
        if decision.delay is None and verdict.get("resumable") and attempt["state"] == "failed":
            attempt["reason"] += f". {retry.why_not_resumed(job, verdict, earlier)}"
        attempt |= {"counted": False} if decision.free or verdict.get("counted") is False else {}
        retry_at = None if decision.delay is None else time.time() + decision.delay
        if self._owner is not None:  # a viewer only works out what a supervisor would decide
            after = "no retry" if decision.delay is None else f"retry in {decision.delay:.1f} s"
            _log.debug("task %d %s: %s, since %s", task, attempt["state"], after, decision.why)
        self._batch.record(State.on_settle, task=task, attempt=attempt, retry_at=retry_at, stable=job.stable)
