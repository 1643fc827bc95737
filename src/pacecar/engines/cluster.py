"""What all cluster engines share: one thread that submits, polls and cancels, so a slow cluster stalls nothing.

Engine jobs are found by their batch and worker labels alone, never by a stored id, so a crash in the middle of a
submission needs no repair.
"""

from __future__ import annotations

import math
import shlex
import shutil
import threading
import time
from typing import Any, ClassVar, cast

from pacecar.core import processes, settings
from pacecar.core.debug_log import Logger
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.settings import option
from pacecar.core.terminal import one_line
from pacecar.core.units import show_duration
from pacecar.engines.base import THROTTLED, Blocked, Engine, Exit, Request, Started, Status
from pacecar.engines.scheduler import ClusterOptions, Scheduler, SubmitError, WorkerSpec

_log = Logger(__name__)


class RemoteOptions(ClusterOptions):
    """The keys of a pool whose workers may not see the batch folder."""

    linger: float = option(
        settings.TIME_LIMIT, "How long a worker keeps trying to deliver its results before it exits.", default="1h"
    )
    checkpoint_interval: float = option(
        settings.TIME_LIMIT, "How often a changed checkpoint is copied back, besides on SIGTERM.", default="5m"
    )
    autoscale: bool = option(
        settings.FLAG, "Wait for machines that the cluster does not have yet, and do not fail at once.", default=False
    )


# Stamped before `setup`, which is start-up and not queueing. `date +%N` is not everywhere.
STAMP = "pacecar_granted=$(date +%s.%N); case $pacecar_granted in *[!0-9.]*) pacecar_granted=$(date +%s).5;; esac"
STARTUP_ALLOWANCE = 600.0  # the agent keeps a task's timeout; the engine's limit is only a backstop
_PAUSE, _MAX_PAUSE = 10.0, 120.0  # after a refusal that will clear
_LISTING_TIMEOUT_SECONDS = 30.0  # a submission whose answer was lost may show up this late
_EXIT_TIMEOUT_SECONDS = 10.0  # for a worker's job to end by itself, before it is cancelled
_CLOSE_TIMEOUT_SECONDS = 120.0
_TAKEOVER_SECONDS = 600.0  # for a successor to reach the cluster, before it blames the pool's settings


class Troubles:
    """Times what keeps each worker from starting, for the kinds of trouble that may pass by themselves."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[str, float]] = {}

    def age(self, worker: str, trouble: str) -> float:
        """Return for how many seconds the worker has had this trouble and no other."""
        if self._seen.get(worker, ("",))[0] != trouble:
            self._seen[worker] = trouble, time.monotonic()
        return time.monotonic() - self._seen[worker][1]


class Cluster(Scheduler, Engine):
    """The engine for a `Scheduler`, which runs each worker as one of its jobs.

    It calls `submit`, `query` and `cancel` from a thread of its own, backs off when the cluster throttles, and cancels
    what is left over. Our own schedulers subclass it, to reach the batch folder. plugins.py wraps those of others.
    """

    LEAVES_BY_ITSELF: ClassVar[bool] = True  # nothing is left of a worker that has exited

    def __init__(self, folder: Folder, pool: Pool) -> None:
        Engine.__init__(self, folder, pool)
        Scheduler.__init__(self, folder.id, cast(ClusterOptions, self.OPTIONS.of_pool(pool)))
        self.secrets: list[str] = []
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None
        self._unsent: dict[str, Request] = {}
        self._expected: dict[str, float] = {}  # worker: from when a listing must show it
        self._statuses: dict[str, Status] = {}
        self._leaving: dict[str, float] = {}  # worker: when to cancel it if it is still there
        self._unanswered: dict[str, Exit] = {}  # why, should the job turn out not to have been made
        self._sending: str | None = None
        self._accepted: dict[str, float] = {}
        self._pause = _PAUSE
        self._paused: tuple[float, str] = (0.0, "")
        self._changed = self._polled = 0.0
        self._closed = False
        self._took_over = -math.inf
        self._crash: BaseException | None = None

    # What our own schedulers may change

    def script(self, request: Request) -> str:
        """Return what the worker's job runs. This one is for machines that see the batch folder."""
        enter = f"cd {shlex.quote(request.job.cwd)} || true"  # the agent reports a missing folder
        return "\n".join(["#!/bin/bash", "set -e", STAMP, enter, *self.start_lines(request.worker), ""])

    def start_lines(self, worker: str) -> list[str]:
        """Return the shell lines that run the pool's `setup` and then the agent. They come after STAMP."""
        python, *agent = processes.python_command("pacecar.worker.agent", str(self.folder.path), worker)
        # `exec`, because Slurm stops tracking a job's processes when its batch shell dies.
        start = f'exec {shlex.join([self.options.python or python, *agent])} "$pacecar_granted" cluster'
        return [*self.options.setup, start]

    def time_limit(self, job: Job, linger: float = 0) -> float | None:
        """Return the most seconds that a worker for this job may run. A suite's task has a worker to itself."""
        needed = job.timeout if job.command is not None else None
        needed = needed and needed + job.grace + linger + STARTUP_ALLOWANCE + (job.ready.timeout if job.ready else 0)
        return min(filter(None, [needed, self.options.time_limit]), default=None)

    def forgotten(self, worker: str) -> Exit:
        return Exit(f"{self.TITLE} no longer knows its worker", "infrastructure")

    def forget(self, worker: str) -> None:
        """Drop what this process holds for a worker that is gone."""

    def cancel_all(self) -> int:
        """Cancel the batch's jobs by their label, which needs no batch folder. Return how many there were."""
        listed = self.query()
        workers = [worker for worker, status in listed.items() if not status.over]
        if workers:
            self.cancel(workers)
        return len(workers)

    @property
    def has_just_taken_over(self) -> bool:
        """Whether an earlier supervisor had jobs here, so that a cluster which does not answer is likely to be back."""
        return time.monotonic() - self._took_over < _TAKEOVER_SECONDS

    # The supervisor's side

    @classmethod
    def check(cls, pool: Pool, job: Job) -> None:
        super().check(pool, job)
        if job.timeout and job.timeout > (limit := ClusterOptions.of_pool(pool).time_limit or job.timeout):
            raise ValueError(f"its timeout is longer than the pool's time_limit of {show_duration(limit)}")

    @classmethod
    def check_tools(cls, pool: Pool) -> None:
        for tool in cls.TOOLS:
            if not shutil.which(tool):
                raise ValueError(f"{tool}: command not found. Submit from a machine that has {cls.TITLE}'s commands")

    def spec(self, request: Request) -> WorkerSpec:
        job = request.job
        return WorkerSpec(
            batch=self.batch,
            worker=request.worker,
            script=self.script(request),
            output=self.folder.worker_output(request.worker),
            cwd=job.cwd,
            resources=job.resources,
            time_limit=self.time_limit(job),
            grace=job.grace,
            secrets=tuple(request.secrets),
        )

    def preview(self, request: Request) -> str:
        return self.render(self.spec(request))

    def accepted(self, worker: str) -> float | None:
        return self._accepted.pop(worker, None)

    def reserve(self, request: Request) -> Blocked | None:
        until, why = self._paused
        # Once a limit has been met, requests go one at a time, so that each pause costs one refusal.
        return Blocked(why, outside=True) if time.monotonic() < until or (why and self._unsent) else None

    def start(self, request: Request) -> Started:
        with self._lock:
            self.secrets = request.secrets
            self._unsent[request.worker] = request
        self._wake_thread()
        return Started({}, {}, None)

    def adopt(self, worker: str, resources: Resources, handle: dict[str, Any] | None, secrets: list[str]) -> None:
        with self._lock:
            self.secrets = secrets
            self._expected[worker], self._took_over = 0.0, time.monotonic()
        self._wake_thread()

    def poll(self, workers: list[str], urgent: bool) -> dict[str, Status]:
        if self._crash:
            raise self._crash
        if urgent:
            self._changed = time.monotonic()
        with self._lock:
            return {worker: self._statuses[worker] for worker in workers if worker in self._statuses}

    def remove(self, worker: str, clean: bool) -> None:
        with self._lock:
            self._statuses.pop(worker, None)
            self._unsent.pop(worker, None)
            if self._expected.pop(worker, None) is not None or worker == self._sending:  # else it never got there
                wait = _EXIT_TIMEOUT_SECONDS if clean and self.LEAVES_BY_ITSELF else 0
                self._leaving[worker] = time.monotonic() + wait
        self._wake_thread()

    def sweep(self, workers: list[str]) -> None:
        with self._lock:
            self._leaving |= dict.fromkeys(workers, math.inf)  # until a listing shows which are still there
            self._took_over = time.monotonic()
        self._wake_thread()

    def close(self, wait: bool) -> bool:
        deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
        while wait and self._leaving and not self._crash and time.monotonic() < deadline:
            self._changed = time.monotonic()
            time.sleep(0.05)
        self._closed = True
        self._wake.set()
        return not self._leaving

    def _wake_thread(self) -> None:
        self._changed = time.monotonic()
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, daemon=True, name=f"pacecar-{self.pool.engine}")
            self._thread.start()
        self._wake.set()

    # The thread's side

    def _work(self) -> None:
        least = self.options.poll or self.POLL[0]
        try:
            while not self._closed:
                self._wake.clear()
                self._cancel_due()
                submitted = self._submit_next()
                now = time.monotonic()
                interval = max(least, min(self.POLL[1], (now - self._changed) / 10))
                if now - self._polled >= interval and (self._expected or self._leaving):
                    self._poll()
                    self._polled = time.monotonic()
                if not submitted:
                    self._wake.wait(0.1)
        except BaseException as error:
            self._crash = error

    def _submit_next(self) -> bool:
        with self._lock:
            request = next(iter(self._unsent.values()), None)
            self._sending = request.worker if request else None
        if request is None:
            return False
        status, expected = Status(f"waiting for {self.TITLE}"), 0.0
        try:
            if time.monotonic() < self._paused[0]:
                raise SubmitError(self._paused[1], THROTTLED)
            self.submit(self.spec(request))
            self._accepted[request.worker], self._pause = time.time(), _PAUSE
        except SubmitError as error:
            if error.cause == THROTTLED and time.monotonic() >= self._paused[0]:
                self._paused = time.monotonic() + self._pause, str(error)
                self._pause = min(2 * self._pause, _MAX_PAUSE)
            status = Status(exit=Exit(str(error), error.cause)) if error.cause else Status(str(error))
            expected = _LISTING_TIMEOUT_SECONDS
            self._unanswered |= {} if error.cause else {request.worker: Exit(str(error), "infrastructure")}
        if status.exit:
            self.forget(request.worker)
        with self._lock:
            self._sending = None
            if self._unsent.pop(request.worker, None):
                self._set_status(request.worker, status)
                self._expected |= {} if status.exit else {request.worker: time.monotonic() + expected}
            elif status.exit:  # it was removed meanwhile, and there is nothing to cancel
                self._leaving.pop(request.worker, None)
        return True

    def _set_status(self, worker: str, status: Status) -> None:
        if status != self._statuses.get(worker):
            _log.debug("the %s job of worker %s now has %s", self.TITLE, worker, status)
        self._statuses[worker] = status

    def _cancel_due(self) -> None:
        now = time.monotonic()
        with self._lock:
            due = [worker for worker, when in self._leaving.items() if when <= now]
            self._leaving |= dict.fromkeys(due, now + _EXIT_TIMEOUT_SECONDS)
        try:
            if due:
                _log.debug("cancelling the %s jobs of workers %s", self.TITLE, due)
                self.cancel(due)
        except SubmitError:
            return  # tried again while they are still listed

    def _poll(self) -> None:
        asked = time.monotonic()
        try:
            listed = self.query()
        except SubmitError as error:  # no answer says nothing about any worker
            with self._lock:
                for worker in self._expected:
                    status = self._statuses.get(worker, Status())
                    self._set_status(worker, status._replace(waiting=f"{self.TITLE} does not answer: {error}"))
            return
        with self._lock:
            missing = [worker for worker, since in self._expected.items() if worker not in listed and since < asked]
        listed |= {
            worker: Status(exit=self._unanswered.pop(worker, None) or self.forgotten(worker)) for worker in missing
        }
        with self._lock:
            for worker in self._expected.keys() & listed.keys():
                self._unanswered.pop(worker, None)
                known = self._statuses.get(worker, Status())
                if not known.exit:  # the first reason for an exit is the best
                    queued = listed[worker].queued
                    self._set_status(worker, listed[worker]._replace(queued=known.queued if queued is None else queued))
            gone = [worker for worker in self._leaving if worker not in listed or listed[worker].over]
            for worker in gone:
                del self._leaving[worker]
            self._leaving |= {worker: 0.0 for worker, when in self._leaving.items() if when == math.inf}
        for worker in gone:
            self.forget(worker)


def last_output_line(folder: Folder, worker: str) -> str:
    """Return the last line that a worker's job printed, after a colon, to end a reason with."""
    try:
        with folder.worker_output(worker).open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - 4096))
            lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    except OSError:
        return ""
    return f": {one_line(lines[-1])}" if lines else ""
