"""Assigns queued tasks to workers, in chunks that grow while tasks are short and shrink towards the end."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterator

from pacecar.core import messages, nfs
from pacecar.core.debug_log import Logger
from pacecar.core.journal import to_json
from pacecar.core.messages import Assignment
from pacecar.core.plan import Job, JobSpec
from pacecar.core.state import QUEUED, State
from pacecar.engines import leases
from pacecar.engines.base import Blocked, Engine
from pacecar.store import searches
from pacecar.store.batch_state import BatchState
from pacecar.store.plans import Inputs
from pacecar.supervisor import job_spec
from pacecar.supervisor.workers import WorkerHandle, WorkerManager

_log = Logger(__name__)

CHUNK_SECONDS = 0.05
MAX_CHUNK = 2048  # its tokens must fit in a socket's buffer
IDLE_SECONDS = 2.0  # a warm worker is kept this long, for a retry or for tasks that another gives back
CLUSTER_IDLE_SECONDS = 10.0  # longer, since another would have to queue
OPEN_CLUSTER_IDLE_SECONDS = 100.0  # while more tasks may come. A cluster's agent leaves by itself soon after
PREPARING = Blocked("its files are being packed or unpacked")

_SLOW_LINK = 5  # a cluster's chunks are this much longer, as each is polled for
_FIRST_WORKERS, _RAMP_SECONDS = 8, 3.0
_FAR = 100_000  # tasks. Counting further ahead would change no decision
_QUEUED_RUN = re.compile(b"%s+" % re.escape(bytes([QUEUED])))


def chunk_size(pace: float | None, last: int) -> int:
    return 1 if pace is None else max(1, min(MAX_CHUNK, last * 8, int(CHUNK_SECONDS / max(pace, 1e-6))))


class Dispatcher:
    def __init__(self, batch: BatchState, manager: WorkerManager, write_ledger: Callable[[], None]) -> None:
        self._batch, self._state, self._plan = batch, batch.state, batch.plan
        self._manager, self._write_ledger = manager, write_ledger
        self._inputs = Inputs(batch.folder, self._plan)
        self._job_specs: dict[int, JobSpec] = {}
        self._began = time.monotonic()

    def dispatch(self) -> None:
        """Assign every queued task that some worker can take, and record why the others wait."""
        blocked: dict[str, Blocked] = {}
        wanted: list[Job] = []
        at, job, remote, candidates = 0, None, False, iter(list[WorkerHandle | Blocked]())
        while (task := self._state.codes.find(QUEUED, at)) != -1:
            previous, job = job, self._plan.job(task)
            if job is not previous:
                engine = self._manager.engine_for(job)
                remote = not engine.shares_files(engine.pool)
                candidates = self._candidates(job) if self._files_ready(job, engine) else iter([PREPARING])
            if remote and not self._prepare_checkpoint(task, remote):  # the tasks behind it need not wait
                blocked[job.name], at = PREPARING, job.stop if self._manager.transfers.saturated else task + 1
                wanted.append(job)
            elif isinstance(found := next(candidates), Blocked):
                blocked[job.name], at = found, job.stop
                wanted.append(job)
            else:
                at = self._assign(found, job, task)
        for name in blocked.keys() | self._state.blocked.keys():
            why, outside = blocked.get(name) or (None, False)
            if why != self._state.blocked.get(name):
                self._batch.record(State.on_blocked, job=name, why=why, outside=outside)
        self._release_idle(wanted)

    def _files_ready(self, job: Job, engine: Engine) -> bool:
        return job_spec.files_ready(self._batch, self._inputs, job, engine, self._manager.transfers)

    def _release_idle(self, wanted: list[Job]) -> None:
        now = time.monotonic()
        for handle in list(self._manager.handles.values()):
            busy = handle.worker.tasks or (not handle.usable and any(map(handle.fits, wanted)))
            handle.idle_since = None if busy else handle.idle_since or now
            if handle.idle_since and now - handle.idle_since > self._idle_limit(handle):
                _log.debug(
                    "worker %s is released, since it has been idle for %.0f s",
                    handle.worker.id,
                    now - handle.idle_since,
                )
                self._manager.release(handle)

    def _idle_limit(self, handle: WorkerHandle) -> float:
        if handle.engine.CAPABILITIES.cluster:
            return OPEN_CLUSTER_IDLE_SECONDS if self._batch.is_open else CLUSTER_IDLE_SECONDS
        # An Executor's owner may itself be waiting for the batch that waits for this worker's resources.
        holds = handle.resources.cpus or handle.resources.memory or handle.resources.gpus
        return math.inf if self._batch.is_open and not (holds and leases.are_wanted()) else IDLE_SECONDS

    def _candidates(self, job: Job) -> Iterator[WorkerHandle | Blocked]:
        """Yield the worker for each of the job's next chunks, and at last the reason why there is none."""
        manager, cluster = self._manager, self._manager.engine_for(job).CAPABILITIES.cluster
        while cluster and job.command is not None:  # an engine job for each task
            yield manager.launch(job, self._write_ledger)
        fitting = [handle for handle in manager.handles.values() if handle.usable and handle.fits(job)]
        for handle in fitting:
            if handle.lifetime and handle.must_drain(job):
                handle.dismiss()
        idle = [handle for handle in fitting if not handle.worker.tasks and not handle.dismissed]
        yield from sorted(idle, key=lambda handle: handle.job is not job)
        while isinstance(
            launched := self._grow(job) if cluster else manager.launch(job, self._write_ledger), WorkerHandle
        ):
            yield launched
        for handle in () if launched.outside else manager.handles.values():
            if not handle.worker.tasks and handle.usable:  # it holds what this job waits for
                handle.dismiss()
        for handle in fitting:
            while self._may_prefetch(handle, job):
                yield handle
        yield launched

    def _grow(self, job: Job) -> Blocked:
        """Launch cluster workers for a map. They get tasks only once they are up, so none waits on a slow start."""
        coming = [handle for handle in self._manager.handles.values() if not handle.usable and handle.fits(job)]
        # A few at first, which is enough for a map of short calls, then twice as many every few seconds.
        ramp = _FIRST_WORKERS * 2 ** min(20, int((time.monotonic() - self._began) / _RAMP_SECONDS))
        first = self._state.codes.find(QUEUED, job.start)
        most = min(ramp, self._state.codes.count(QUEUED, first, min(job.stop, first + _FAR)))
        blocked = Blocked("waiting for a worker")
        while len(coming) < most:
            launched = self._manager.launch(job, self._write_ledger)
            if isinstance(launched, Blocked):
                blocked = launched
                break
            coming.append(launched)
        why = next((handle.worker.waiting for handle in coming if handle.worker.waiting), None)
        return Blocked(why) if why else blocked

    def _may_prefetch(self, handle: WorkerHandle, job: Job) -> bool:
        """Tell whether the worker gets a chunk ahead, so that one with short tasks never waits for us."""
        pace = self._pace(handle, job)
        short = pace is not None and pace < CHUNK_SECONDS
        return short and not handle.dismissed and not handle.status.behind and len(handle.worker.tasks) <= handle.chunk

    def _pace(self, handle: WorkerHandle, job: Job) -> float | None:
        # With max_failures, each outcome must be known before the next task starts.
        return handle.status.pace if handle.job is job and self._plan.max_failures is None else None

    def _assign(self, handle: WorkerHandle, job: Job, start: int) -> int:
        """Send the worker a chunk from `start` on, and return the task after it."""
        if handle.job is not job or not handle.has_job_spec:
            self._send_job_spec(handle, job)
        codes, pace, shares = self._state.codes, self._pace(handle, job), 2 * len(self._manager.handles)
        size = chunk_size(pace and pace / (_SLOW_LINK if handle.engine.CAPABILITIES.cluster else 1), handle.chunk)
        if size > 1:  # no more than half of its share of what is left
            size = max(1, codes.count(QUEUED, start, min(job.stop, start + shares * size)) // shares)
        run = _QUEUED_RUN.match(codes, start, min(job.stop, start + size))
        assert run
        stop = run.end()
        if self._plan.overrides:
            stop = next((task for task in range(start, stop) if self._plan.job(task) is not job), stop)
        payloads = self._inputs.payloads(start, stop)
        tasks = list(range(start, start + len(payloads)))
        if job.search:
            payloads = [searches.payload(self._state, job, *pair) for pair in zip(tasks, payloads, strict=True)]
        attempts = list(map(self._state.next_attempt, tasks))
        if max(attempts) > 1:
            ready = self._prepare_checkpoints(tasks, handle.remote)
            tasks, attempts, payloads = tasks[:ready], attempts[:ready], payloads[:ready]
        handle.chunk = len(tasks)
        ids = list(map(self._plan.id_of, tasks)) if self._plan.ids else tasks
        handle.send_bytes(messages.ASSIGN, Assignment(ids, attempts, payloads).encode())
        if handle.engine.CAPABILITIES.cluster and job.command is not None:
            handle.dismiss()
        self._batch.record(State.on_assign, worker=handle.worker.id, tasks=[(start, start + len(tasks))])
        return start + len(tasks)

    def _prepare_checkpoints(self, tasks: list[int], remote: bool) -> int:
        """Prepare the tasks' checkpoints, and return how many of the tasks, from the first on, are ready."""
        ready = [self._prepare_checkpoint(task, remote) for task in tasks]
        return [*ready, False].index(False)

    def _prepare_checkpoint(self, task: int, remote: bool) -> bool:
        """Set aside what an attempt saved if it is outdated or failed a gate, and pack the rest for a remote worker.

        From a finished run's checkpoint, a script would do no work, and pass a gate on its time.
        """
        if (attempt := self._state.next_attempt(task)) == 1:
            return True
        checkpoint = self._batch.folder.checkpoint(task_id := self._plan.id_of(task))
        aside, last = checkpoint.with_suffix(f".{attempt - 1}"), self._state.attempts(task)[-1]
        if (last.outdated or last.cause == "gate") and nfs.exists(checkpoint) and not aside.exists():
            checkpoint.rename(aside)
        return not remote or self._manager.transfers.packed(f"checkpoint-{task_id}", attempt, lambda: checkpoint)

    def _job_spec(self, handle: WorkerHandle, job: Job) -> JobSpec:
        if id(job) not in self._job_specs:
            self._job_specs[id(job)] = job_spec.for_job(self._batch, self._inputs, job, handle.engine)
        return self._job_specs[id(job)]

    def _send_job_spec(self, handle: WorkerHandle, job: Job) -> None:
        spec = self._job_spec(handle, job)
        handle.job, handle.has_job_spec, handle.status.pace = job, True, None
        handle.send_bytes(messages.JOB, to_json(spec._replace(env=spec.env | handle.env).to_json()))
