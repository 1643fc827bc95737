"""A supervisor's workers: it launches or adopts them, reads their journals, and reaps them."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from pacecar.core import journal, messages, nfs, ranges
from pacecar.core.debug_log import Logger
from pacecar.core.folder import Folder
from pacecar.core.messages import Body, JsonFrame
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.state import HELD, QUEUED, State, Worker
from pacecar.engines.base import DISK_FULL, THROTTLED, Blocked, Engine, Exit, Request, Status
from pacecar.store import kinds
from pacecar.store.batch_state import BatchState
from pacecar.store.ingest import FindLoss, JournalIngester, WorkerStatus
from pacecar.supervisor import ownership, transfers
from pacecar.worker.mailbox import Wakeup

_log = Logger(__name__)

_DRAIN_MARGIN = 5.0
_ANSWER_SECONDS = 4.0  # an agent reads its inbox twice a second


class WorkerHandle:
    """The supervisor's side of one worker."""

    def __init__(self, folder: Folder, worker: Worker, engine: Engine, status: WorkerStatus) -> None:
        self.worker, self.engine, self.status = worker, engine, status
        self.resources = Resources(**worker.resources)
        self.remote = not engine.shares_files(engine.pool)
        self.wakeup: Wakeup | None = None
        self.env: dict[str, str] = {}
        self.job: Job | None = None  # whose spec it has, or for which it was launched
        self.has_job_spec = False
        self.chunk = 0  # the size of its last assignment
        self.dismissed = False
        self.exit: Exit | None = None  # it is reaped once it has stopped, and its last files are in place
        self._stopped_at: int | None = None  # how much of its journal had been read when it was sent STOP
        self.adopted = False  # and not heard from since
        self.lifetime: float | None = None
        self.silent = 0.0
        self.idle_since: float | None = None
        self.active = self.read_at = time.monotonic()
        self._folder = folder
        self._networked = nfs.is_networked(folder.path)
        self._inbox: journal.Writer | None = None
        self._unsent: list[tuple[int, bytes]] = []

    @property
    def pending(self) -> bool:
        """Whether the worker's cluster job has yet to start its agent."""
        return self.engine.CAPABILITIES.cluster and self.worker.host is None

    @property
    def usable(self) -> bool:
        return not (self.dismissed or self.pending or self.status.adopting)

    @property
    def damaged(self) -> bool:
        """Whether the rest of its journal can never be read. Another host's writes over NFS may leave passing gaps."""
        written_here = not self.engine.CAPABILITIES.cluster or (self.remote and not self._networked)
        return self.status.reader.damaged and written_here

    def fits(self, job: Job) -> bool:
        alike = self.job is job or (self.worker.pool == job.pool and self.resources == job.resources)
        return alike and not self.dismissed and (self.job or job).environment == job.environment

    def must_drain(self, job: Job) -> bool:
        """Tell whether another task might outlast the worker's time limit. A new worker always gets one."""
        worker = self.worker
        left = (worker.granted or worker.born + worker.skew) + (self.lifetime or 0) - time.time()
        return bool(self.status.ended) and left < (job.timeout or 1.5 * self.status.longest) + _DRAIN_MARGIN

    def send(self, kind: JsonFrame[Body], body: Body) -> None:
        self.send_bytes(kind, journal.to_json(body))

    def send_bytes(self, kind: int, payload: bytes) -> None:
        """Queue a frame. It is sent at the next flush, after the ledger has the decision that led to it."""
        self._unsent.append((kind, payload))
        self.active = self.read_at = time.monotonic()

    def dismiss(self) -> None:
        """Have the worker leave once the tasks that it holds have ended."""
        if not self.dismissed:
            self.dismissed = True
            self.send(messages.DISMISS, messages.Empty())

    def has_stopped(self) -> bool:
        """Tell whether a worker that its cluster has given up is out of its tasks' folders, and ask it to get out.

        A node that has lost its scheduler may still have the file system, so a retry would run beside the old attempt.
        """
        if (
            not self.engine.CAPABILITIES.cluster
            or self.remote
            or self.pending
            or self.status.left
            or not self.worker.tasks
        ):
            return True
        if self._stopped_at is None:
            self._stopped_at, self.silent = self.status.reader.offset, 0.0
            self.send(messages.STOP, messages.Empty())
        answered = self.status.reader.offset > self._stopped_at
        return self.silent > _ANSWER_SECONDS + messages.BEAT_SECONDS * answered

    def flush(self) -> None:
        if not self._unsent:
            return
        number = 1
        while self._inbox is None:
            try:
                self._inbox = journal.Writer(self._folder.inbox(self.worker.id, number), durable=False)
            except FileExistsError:
                number += 1
        for message in self._unsent:
            self._inbox.append(*message)
        self._unsent.clear()
        self._inbox.flush()
        if self.wakeup:
            self.wakeup.send()
        elif self._networked:
            self._inbox.hurry()

    def disconnect(self) -> None:
        if self.wakeup:
            self.wakeup.socket.close()
        if self._inbox:
            self._inbox.close()

    def delete_scratch_files(self) -> None:
        """Delete the worker's inboxes and scratch files, which hold only copies."""
        for path in (self._folder.events, self._folder.child, self._folder.watched):
            path(self.worker.id).unlink(missing_ok=True)
        number = 1
        while (inbox := self._folder.inbox(self.worker.id, number)).exists():
            inbox.unlink()
            number += 1


SILENCE_SECONDS = 6 * messages.BEAT_SECONDS  # a worker that writes nothing for this long is stopped or cut off
CLUSTER_SILENCE_SECONDS = 600.0  # a shared file system can stall for minutes
CLUSTER_WORKERS = 100  # unless the user says otherwise
_MAX_FAILED_STARTS = 5
_FILES_PER_WORKER, _SPARE_FILES = 2, 64  # that the supervisor holds open


class WorkerManager:
    def __init__(self, batch: BatchState, owner: int, make_engine: Callable[[Pool], Engine]) -> None:
        self._batch, self._state, self._owner, self._make_engine = batch, batch.state, owner, make_engine
        self.ingester = JournalIngester(batch, owner, before_endings=self._loss_finder)
        self.transfers = transfers.Transfers(batch.folder)
        self.handles: dict[str, WorkerHandle] = {}
        self._engines: list[tuple[str, Engine]] = []
        self._launched = 0
        self._failed_starts: dict[int, list[Exit]] = {}  # in a row, by the id of the job
        self._listened = self._last_failed_start = time.monotonic()

    @property
    def on_other_hosts(self) -> bool:
        return any(engine.CAPABILITIES.cluster for _, engine in self._engines)

    def adopt(self, revision: int, await_transfers: Callable[[], None]) -> None:
        """Take over the workers of earlier supervisors, just before `revision` is put in force.

        Only cluster workers of that revision get more work. Their place in the queue is worth keeping, while other
        workers would lack this supervisor's environment.
        """
        for worker in list(self._state.live_workers.values()):
            plan = self._batch.plan_of(worker.revision)
            handle = self._new_handle(worker, self._engine(worker.pool, plan.pools[worker.pool]))
            handle.engine.adopt(worker.id, handle.resources, worker.handle, plan.secrets)
            handle.adopted = handle.status.adopting = True
            handle.send(messages.ADOPT, messages.Adopt(owner=self._owner))
            if not handle.engine.CAPABILITIES.cluster or worker.revision != revision or kinds.of(plan).runs_commands:
                handle.dismiss()
            _log.debug("worker %s is adopted, and gets %s work", worker.id, "no more" if handle.dismissed else "more")
            self._read(handle, thorough=True)
        await_transfers()
        for handle in (handle for handle in self.handles.values() if handle.remote):
            self._read(handle)
        for worker in self._state.workers.values() if self._state.ended is None else ():
            if worker.submitted is not None and worker.id not in self.handles:
                self._engine(worker.pool, self._batch.plan_of(worker.revision).pools[worker.pool]).sweep([worker.id])
        self._ask_engines(list(self.handles.values()))

    def engine_for(self, job: Job) -> Engine:
        return self._engine(job.pool, self._batch.plan.pools[job.pool])

    def launch(self, job: Job, write_ledger: Callable[[], None]) -> WorkerHandle | Blocked:
        """Start a worker for the job, or say why none can start now."""
        if self._give_up(job):
            return Blocked("its workers do not start")
        plan, engine = self._batch.plan, self.engine_for(job)
        if len(exits := self._failed_starts.get(id(job), [])) >= _MAX_FAILED_STARTS:  # though some worker is up
            pause = min(600.0, 5.0 * 2 ** min(10, len(exits) - _MAX_FAILED_STARTS))
            if time.monotonic() - self._last_failed_start < pause:
                return Blocked(f"more workers do not start: {exits[-1].reason}")
        limited = bool(plan.workers or engine.pool.workers)
        in_pool = sum(handle.worker.pool == job.pool for handle in self.handles.values())
        pool_limit = CLUSTER_WORKERS if engine.CAPABILITIES.cluster and not limited else engine.pool.workers
        for count, most in ((len(self.handles), plan.workers), (in_pool, pool_limit)):
            if most and count >= most:
                return Blocked(f"waiting for a free worker (at most {most} run at once)")
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if files > 0 and len(self.handles) >= (most := max(1, (files - _SPARE_FILES) // _FILES_PER_WORKER)):
            return Blocked(f"waiting for a free worker (a limit of {files} open files allows {most}; see `ulimit -n`)")
        request = Request(f"{self._owner}-{self._launched + 1}", job, plan.secrets, limited)
        if blocked := engine.reserve(request):
            return blocked
        self._launched += 1
        name = request.worker
        self._batch.record(
            State.on_worker,
            worker=name,
            pool=job.pool,
            resources=asdict(job.resources),
            cluster=engine.CAPABILITIES.cluster,
        )
        write_ledger()  # the intent first, so that a successor knows to look for it
        started = engine.start(request)
        self._batch.record(State.on_started, worker=name, handle=started.handle)
        handle = self._new_handle(self._state.workers[name], engine)
        handle.wakeup, handle.env, handle.job = started.wakeup, started.env, job
        return handle

    def listen(self, woken: set[int]) -> None:
        """Read the journals of workers that woke us or are due, and reap those that have ended."""
        now = time.monotonic()
        # Everyone is read now and then. Time when we were stopped or asleep is not their silence.
        read_all = now - self._listened >= 1.0
        self._listened = now if read_all else self._listened
        remote = read_all and any(handle.remote for handle in self.handles.values())
        senders = self.transfers.senders() if remote else ()
        to_poll = []
        for handle in list(self.handles.values()):
            connected = handle.wakeup and handle.wakeup.connected
            if handle.wakeup and handle.wakeup.socket.fileno() in woken:
                handle.wakeup.clear()
            elif not read_all and (connected or (not handle.wakeup and now < handle.read_at)):
                continue
            ended = handle.status.ended
            has_written = self._read(handle, thorough=handle.worker.id in senders)
            handle.silent, handle.adopted = (
                0.0 if has_written else handle.silent + read_all,
                handle.adopted and not has_written,
            )
            handle.active = now if handle.status.ended > ended else handle.active
            handle.read_at = now + min(0.5, 0.02 + (now - handle.active) / 20)
            if handle.worker.id in self.transfers.receiving:
                handle.read_at = now + 0.02
            if read_all or not (handle.wakeup and handle.wakeup.connected):
                to_poll.append(handle)
        for handle in (handle for handle in to_poll if handle.status.removed):
            handle.send(messages.RECALL, messages.Recall(cancel=handle.status.removed))
            handle.status.removed = []
        self._ask_engines(to_poll)

    def recall(self, which: Callable[[Worker], bool]) -> None:
        """Take back what these workers have not begun, and stop their cancelled or outdated tasks."""
        plan, stopping = self._batch.plan, self._state.cancelling | self._state.outdated
        for handle in [handle for handle in self.handles.values() if which(handle.worker)]:
            if handle.pending and handle.worker.granted is None:
                self.withdraw(handle)
            else:
                stopped = sorted(map(plan.id_of, handle.worker.tasks & stopping))
                handle.send(messages.RECALL, messages.Recall(cancel=stopped))
                if handle.pending and handle.worker.tasks <= stopping:  # its start may take minutes
                    self.withdraw(handle)

    def release(self, handle: WorkerHandle) -> None:
        """Release an idle worker, or cancel its cluster job if that is still pending."""
        self.withdraw(handle) if handle.pending else handle.dismiss()

    def withdraw(self, handle: WorkerHandle) -> None:
        self._reap(handle, Exit("its worker was withdrawn", THROTTLED))

    def kill_all(self) -> None:
        for handle in self.handles.values():
            handle.engine.remove(handle.worker.id, clean=False)
        self.close(wait=True)

    def close(self, wait: bool) -> None:
        while self._engines:
            name, engine = self._engines.pop()
            if not engine.close(wait) and wait:
                advice = f"Remove them with `pacecar cancel {self._batch.folder.id} --pool {name}`"
                self._batch.record(State.on_warn, message=f"some of its jobs may still be in the cluster. {advice}")

    def _new_handle(self, worker: Worker, engine: Engine) -> WorkerHandle:
        handle = self.handles[worker.id] = WorkerHandle(
            self._batch.folder, worker, engine, self.ingester.status(worker)
        )
        handle.status.confirmed_by_engine = engine.CAPABILITIES.signals_tasks and self._batch.kind.runs_commands
        return handle

    def _engine(self, name: str, pool: Pool) -> Engine:
        for known, engine in self._engines:
            if known == name and engine.pool == pool:
                return engine
        self._engines.append((name, self._make_engine(pool)))
        return self._engines[-1][1]

    def _read(self, handle: WorkerHandle, thorough: bool = False) -> bool:
        """Ingest the worker's journal, as far as the files that it tells of are in place."""
        if handle.remote:
            thorough |= any(job.prunes for job in self._batch.plan.searches)  # files come while a journal is quiet
            handle.status.readable = self.transfers.receive(handle.worker.id, thorough)
        doubted = list(handle.worker.tasks) if handle.status.adopting else []
        found = self.ingester.read(handle.worker)
        if found and any(self._state.codes[task] in (QUEUED, HELD) for task in doubted):  # as in `_reap`
            self.transfers.discard(ownership.stray_files(self._batch))
        return found

    def _loss_finder(self, worker: Worker) -> FindLoss | None:
        folder, handle = self._batch.folder, self.handles[worker.id]
        if not handle.remote:
            return None
        if transfers.is_damaged(folder, worker.id):
            handle.dismiss()
        return partial(transfers.loss, folder, worker.id)

    def _ask_engines(self, handles: list[WorkerHandle]) -> None:
        engine_statuses: dict[str, Status] = {}
        for engine in {handle.engine for handle in handles}:
            own = [handle for handle in handles if handle.engine is engine]
            engine_statuses |= engine.poll(
                [handle.worker.id for handle in own],
                any(handle.status.left or handle.status.unsettled for handle in own),
            )
        for handle in handles:
            engine_status = engine_statuses.get(handle.worker.id, Status())
            self._record_placement(handle, engine_status)
            handle.silent = 0.0 if engine_status.suspended else handle.silent
            silence_limit = (
                SILENCE_SECONDS
                if not handle.engine.CAPABILITIES.cluster
                else None
                if handle.remote or handle.pending
                else CLUSTER_SILENCE_SECONDS
            )
            if exit := handle.exit or engine_status.exit:
                self._reap(handle, exit)
            elif handle.status.left and not handle.wakeup and not handle.status.unsettled:
                self._reap(handle, Exit("its worker left"))
            elif (silence_limit and handle.silent > silence_limit) or handle.damaged:
                self._reap(handle, Exit("its worker stopped answering"))

    def _record_placement(self, handle: WorkerHandle, engine_status: Status) -> None:
        worker = handle.worker
        if engine_status.lifetime and engine_status.lifetime != handle.lifetime:
            handle.lifetime = engine_status.lifetime
            handle.send(messages.LIFETIME, messages.Lifetime(seconds=handle.lifetime))
        if worker.submitted is None or engine_status == Status():
            return
        granted = worker.granted
        if granted is None and engine_status.queued is not None:
            accepted = handle.engine.accepted(worker.id) or worker.submitted
            granted = min(accepted + engine_status.queued, time.time())
        waiting = engine_status.waiting if handle.pending else None
        if (granted, waiting) != (worker.granted, worker.waiting):
            self._batch.record(State.on_placed, worker=worker.id, granted=granted, waiting=waiting)

    def _reap(self, handle: WorkerHandle, exit: Exit) -> None:
        """Remove a worker for good, and settle the tasks that it held."""
        worker, exit = handle.worker, handle.exit or exit
        self._read(handle, thorough=True)
        if worker.id in self.transfers.receiving or not handle.has_stopped():
            handle.exit, handle.dismissed = exit, True
            return
        why = "it has left" if handle.status.left and not exit.cause else exit.reason
        _log.debug("worker %s is removed, holding %d tasks: %s", worker.id, len(worker.tasks), why)
        handle.engine.remove(worker.id, clean=handle.status.left and not handle.status.interrupted)
        handle.disconnect()
        if exit.cause == DISK_FULL:  # left in the ledger, for a resume to settle without blame
            del self.handles[worker.id]
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if worker.host and (handle.remote or not handle.engine.CAPABILITIES.cluster):  # it may be killed before it can
            with contextlib.suppress(FileNotFoundError):
                journal.sync_path(self._batch.folder.journal(worker.id))
        held = bool(worker.tasks)
        self.ingester.close(worker, exit, witnessed=not handle.adopted)
        del self.handles[worker.id]
        handle.delete_scratch_files()
        if held and (worker.host or handle.adopted):  # the ledger may have lost another worker's run of its tasks
            self.transfers.discard(ownership.stray_files(self._batch))
        if handle.job and worker.host:
            self._failed_starts.pop(id(handle.job), None)
        elif handle.job and exit.cause not in (THROTTLED, "cancelled", "preempted"):
            self._failed_starts.setdefault(id(handle.job), []).append(exit)
            self._last_failed_start = time.monotonic()

    def _give_up(self, job: Job) -> bool:
        """Fail the queued tasks of a job whose workers never come up. Tell whether that was done."""
        exits = self._failed_starts.get(id(job))
        if not exits or any(
            (handle.job is job or handle.fits(job)) and handle.worker.host for handle in self.handles.values()
        ):
            return False
        if exits[-1].cause == "config" and job.call:  # each of a suite's tasks tries a worker of its own
            cause, reason = "config", exits[-1].reason
        elif len(exits) >= _MAX_FAILED_STARTS:
            cause = "config" if exits[-1].cause == "config" else "infrastructure"
            reason = f"workers keep dying as they start: {exits[-1].reason}"
        else:
            return False
        tasks = self._batch.kind.served_by(job, ranges.where(self._state.codes, [QUEUED], [self._batch.plan.span]))
        self._batch.record(State.on_refuse, tasks=tasks, cause=cause, reason=reason, stable=job.stable)
        return True
