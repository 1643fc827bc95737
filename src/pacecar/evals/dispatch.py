"""Assigns an evaluation's tasks to its workers, each of which runs both rollouts and scores.

A single worker enforces the concurrency limits itself, so it gets tasks in advance and never waits for the supervisor.
With several workers, the supervisor enforces them.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from pacecar.core import messages, nfs, ranges
from pacecar.core.evals import Round, TaskPayload
from pacecar.core.journal import to_json
from pacecar.core.messages import IN_FILE, Assignment, Ending
from pacecar.core.plan import Job, JobSpec
from pacecar.core.retry import INFRA_CAUSES
from pacecar.core.state import ASSIGNED, OPEN, PASSED, QUEUED, RUNNING, State
from pacecar.engines.base import Blocked
from pacecar.evals import spending
from pacecar.store.attempts import EndingReader
from pacecar.store.batch_state import BatchState
from pacecar.supervisor.dispatch import PREPARING, Dispatcher
from pacecar.supervisor.workers import WorkerHandle, WorkerManager

_MIN_AHEAD = 32


class EvalDispatcher(Dispatcher):
    def __init__(self, batch: BatchState, manager: WorkerManager, write_ledger: Callable[[], None]) -> None:
        super().__init__(batch, manager, write_ledger)
        assert self._plan.eval_config
        self._config, self._rounds = self._plan.eval_config, self._plan.current
        self._stages = [one.rollout_tasks for one in self._rounds], [one.scoring_tasks for one in self._rounds]
        first = next(ranges.each(ranges.where(self._state.codes, OPEN, [self._plan.span])), self._plan.span[0])
        self._job = self._plan.job(first)  # every job of an evaluation has the same settings
        self._endings = EndingReader(batch.folder)
        self._cut_off = False
        self._rows = lru_cache(maxsize=2)(self._read_rows)  # a row's samples are assigned one after another

    def dispatch(self) -> None:
        if self._rounds[0].partial and not self._cut_off and self._has_enough():
            self._cut_off = True
            self._batch.record(State.on_cancel, tasks=[self._plan.span], whole=False)
            self._manager.recall(lambda worker: bool(worker.tasks))
        codes = self._state.codes
        handles, blocked = self._usable_workers() if codes.find(QUEUED, *self._plan.span) != -1 else ([], None)
        reasons = [blocked and blocked.why] * 2
        if handles:
            config, size = self._config, self._config.batch_size or 1
            reasons[1] = self._assign_stage(handles, True, self._room(True, config.max_evals), 1)
            backlog = self._count(True, QUEUED, ASSIGNED, RUNNING) * self._rounds[0].width
            if backlog >= 2 * max(config.max_rollouts * size + config.max_evals * self._rounds[0].width, _MIN_AHEAD):
                reasons[0] = "waiting for scoring to catch up"
            else:
                reasons[0] = self._assign_stage(handles, False, self._room(False, config.max_rollouts * size), size)
        for spans, why in zip(self._stages, reasons, strict=True):
            if why != self._state.blocked.get(name := self._plan.job(spans[0][0]).name):
                self._batch.record(State.on_blocked, job=name, why=why, outside=bool(blocked and blocked.outside))
        if not self._state.retry_at and not any(self._count(scoring, ASSIGNED, RUNNING) for scoring in (False, True)):
            self._release_idle([self._job] if blocked else [])  # not sooner, since a worker may hold a loaded model

    def _has_enough(self) -> bool:
        """Tell whether the deadline has passed, or `take` rows have a score for every sample."""
        config, codes = self._config, self._state.codes
        if config.deadline and time.time() > self._plan.created + config.deadline:
            return True
        if not config.take or self._count(True, PASSED) * self._rounds[0].width < config.take * self._rounds[0].samples:
            return False
        firsts = ((one, first) for one in self._rounds for first in range(one.start, one.middle, one.samples))
        whole = (
            all(codes[task] == codes[one.scorer(task)] == PASSED for task in range(first, first + one.samples))
            for one, first in firsts
        )
        return sum(whole) >= config.take

    def _job_spec(self, handle: WorkerHandle, job: Job) -> JobSpec:
        """Tell a new worker what has been spent, since it may replace one that has died."""
        spec = super()._job_spec(handle, job)
        spent = spending.spent(self._batch) if self._config.budget else {}
        return spec._replace(eval_config=replace(self._config, spent=spent))

    def _usable_workers(self) -> tuple[list[WorkerHandle], Blocked | None]:
        """Launch the workers that are missing. Return those that can take tasks, or else why there are none."""
        job, blocked = self._job, None
        if not self._files_ready(job, self._manager.engine_for(job)):
            return [], PREPARING
        for handle in self._manager.handles.values():
            if not handle.fits(job) or (handle.lifetime and handle.usable and handle.must_drain(job)):
                handle.dismiss()
        most = self._config.workers
        if len(self._manager.handles) < most:
            most = min(most, self._count(False, *OPEN) + self._count(True, *OPEN))
        while not blocked and len(self._manager.handles) < most:
            launched = self._manager.launch(job, self._write_ledger)
            blocked = launched if isinstance(launched, Blocked) else None
        if usable := [handle for handle in self._manager.handles.values() if handle.usable]:
            return usable, None
        why = next((handle.worker.waiting for handle in self._manager.handles.values() if handle.worker.waiting), None)
        return [], Blocked(why) if why else blocked or Blocked("waiting for a worker")

    def _count(self, scoring: bool, *codes: int) -> int:
        return sum(ranges.count(self._state.codes, code, *span) for code in codes for span in self._stages[scoring])

    def _room(self, scoring: bool, limit: int) -> int:
        """Return how many more tasks of a stage may be assigned."""
        # A task that waits in a worker would take the slot that belongs to a started row's next sample.
        in_order = not scoring and (self._config.max_per_row or self._config.wants_earlier or self._plan.max_failures)
        ahead = 0 if self._config.workers > 1 or in_order else max(limit, _MIN_AHEAD) * (1 + scoring)
        return limit + ahead - self._count(scoring, ASSIGNED, RUNNING)

    def _assign_stage(self, handles: list[WorkerHandle], scoring: bool, room: int, size: int) -> str | None:
        """Assign queued tasks of a stage, in whole calls of `size` tasks. Return why the others wait."""
        most = max(0, room // size * size)
        tasks = list(islice(self._queued(scoring), most + 1))
        tasks, more = tasks[:most], len(tasks) > most
        if self._prepare_checkpoints(tasks, handles[0].remote) < len(tasks):
            return PREPARING.why
        shares: dict[WorkerHandle, list[int]] = {handles[0]: tasks}
        if len(handles) > 1:
            shares = {handle: [] for handle in handles}
            load = {handle: [*map(self._plan.is_scoring, handle.worker.tasks)].count(scoring) for handle in handles}
            for at in range(0, len(tasks), size):
                shares[handle := min(handles, key=load.__getitem__)] += tasks[at : at + size]
                load[handle] += size
        for handle, share in shares.items():
            if share:
                self._send(handle, share)
        limit = f"max_evals is {self._config.max_evals}" if scoring else f"max_rollouts is {self._config.max_rollouts}"
        return f"waiting for its turn ({limit})" if more else None

    def _queued(self, scoring: bool) -> Iterator[int]:
        for start, stop in self._stages[scoring]:
            while (start := self._state.codes.find(QUEUED, start, stop) + 1) > 0:
                yield start - 1

    def _send(self, handle: WorkerHandle, tasks: list[int]) -> None:
        if handle.job is not self._job or not handle.has_job_spec:
            self._send_job_spec(handle, self._job)
        attempts = list(map(self._state.next_attempt, tasks))
        payloads = [self._payload(task, handle.remote) for task in tasks]
        handle.send_bytes(messages.ASSIGN, Assignment(list(map(self._plan.id_of, tasks)), attempts, payloads).encode())
        self._batch.record(State.on_assign, worker=handle.worker.id, tasks=ranges.pack(tasks))

    def _payload(self, task: int, remote: bool) -> bytes:
        one = self._rounds[0] if len(self._rounds) == 1 else self._plan.round(task)
        scoring = task >= one.middle
        sources = (
            one.rollouts(task) if scoring else _earlier_samples(one, task) if self._config.wants_earlier else range(0)
        )
        first, sample = one.place(task)
        count = one.rows if scoring and one.mode == "all" else 1
        rows = self._rows(first, count, remote)
        outputs: dict[int, bytes] = {}
        messages: dict[int, bytes] = {}
        folder, ending = self._batch.folder, None
        for place, source in enumerate(sources if one.scored or not scoring else ()):
            if ending := self._endings.passed(self._batch, source):
                output = ending.result or self._file(folder.result(ending.task, ending.attempt), remote)
                outputs |= {place: output} if output else {}
                if output and scoring and self._config.wants_messages:
                    messages[place] = self._file(folder.messages(ending.task, ending.attempt), remote)
        if not scoring and self._state.next_attempt(task) > 1:
            messages[0] = self._interrupted_transcript(task, remote)
        known = self._known_scores(task, sources[0], ending) if scoring else b""
        return TaskPayload(scoring, sample, one.samples, one.mode, rows, outputs, messages, known).encode()

    def _interrupted_transcript(self, task: int, remote: bool) -> bytes:
        """Return the turns that were paid for, unless they led to a failure of the rollout's own or to a pass."""
        task_id = self._plan.id_of(task)
        for number, attempt in reversed(list(enumerate(self._state.attempts(task), 1))):
            halted = (ending := self._endings.of(task_id, attempt)) and ending.details().get("halt")
            if not (halted or attempt.state == "cancelled" or attempt.cause in INFRA_CAUSES):
                break
            if transcript := self._file(self._batch.folder.messages(task_id, number), remote):
                return transcript
        return b""

    def _known_scores(self, task: int, rollout: int, of_rollout: Ending | None) -> bytes:
        """Return the scores that new ones are added to, or those that today's score gave in the sample's context."""
        ending = None
        if self._config.adds_scores:
            passed = [attempt for attempt in self._state.attempts(task) if attempt.state == "passed"]
            ending = self._endings.of(self._plan.id_of(task), passed[-1]) if passed else None
        elif of_rollout and b'"scores"' in of_rollout.detail:
            made_by = self._batch.plan_of(self._state.workers[self._state.pass_record(rollout)[0]].revision)
            ending = of_rollout if made_by.jobs[-1].digest == self._plan.jobs[-1].digest else None
        return to_json(scores) if ending and (scores := ending.details().get("scores")) else b""

    def _read_rows(self, first: int, count: int, remote: bool) -> dict[int, bytes]:
        return {row: self._row(row, remote) for row in range(first, first + count)}

    def _row(self, row: int, remote: bool) -> bytes:
        payload = self._inputs.payload(row)
        in_file = payload[:1] == IN_FILE
        return self._file(self._batch.folder.submitted(payload[1:].decode()), remote) if in_file else payload

    def _file(self, path: Path, remote: bool) -> bytes:
        """Return a file's name, or its content for a worker that cannot see it, or nothing if it was deleted."""
        if not (path.exists() or nfs.exists(path)):
            return b""
        return path.read_bytes() if remote else IN_FILE + self._batch.folder.name_of(path).encode()


def _earlier_samples(one: Round, task: int) -> range:
    return range(task - (task - one.start) % one.samples, task)
