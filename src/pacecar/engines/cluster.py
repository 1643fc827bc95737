"""What all cluster engines share: one thread that submits, polls and cancels, so a slow cluster stalls nothing.

Engine jobs are found by their batch and worker labels alone, never by a stored id, so a crash in the middle of a
submission needs no repair.
"""

from __future__ import annotations

import math
import os
import re
import shlex
import shutil
import subprocess
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pacecar.core import settings
from pacecar.core.debug_log import Logger
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.settings import option
from pacecar.core.terminal import one_line, shorten
from pacecar.core.units import show_duration
from pacecar.engines.base import THROTTLED, Blocked, Engine, Exit, PoolOptions, Request, Started, Status

_log = Logger(__name__)


class ClusterOptions(PoolOptions):
    """The keys of any cluster's pool."""

    setup: list[str] = option(settings.TEXTS, "Shell lines to run before the worker starts.", default=[])
    time_limit: float | None = option(settings.TIME_LIMIT, "The longest that a worker may hold its resources.")
    poll: float | None = option(settings.TIME_LIMIT, "The least time between two polls of the cluster.")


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


STARTUP_ALLOWANCE = 600.0  # the agent keeps a task's timeout; the engine's limit is only a backstop
_PAUSE, _MAX_PAUSE = 10.0, 120.0  # after a refusal that will clear
_LISTING_TIMEOUT_SECONDS = 30.0  # a submission whose answer was lost may show up this late
_EXIT_TIMEOUT_SECONDS = 10.0  # for a worker's job to end by itself, before it is cancelled
_CLOSE_TIMEOUT_SECONDS = 120.0
_TAKEOVER_SECONDS = 600.0  # for a successor to reach the cluster, before it blames the pool's settings
_CALL_TIMEOUT_SECONDS = 90.0
_LONGEST_ANSWER = 1 << 16


class SubmitError(Exception):
    """The cluster refused, or did not answer. `cause` is as in `Exit`, or None if the job may exist all the same."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        self.text = one_line(message, _LONGEST_ANSWER)  # to classify by: a site's banner may come before the reason
        self.cause = cause
        super().__init__(shorten(self.text, 400))


def call(
    command: Sequence[str],
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    give_up_on: re.Pattern[str] | None = None,
) -> str:
    """Run one of the cluster's commands and return its output. Raise SubmitError if it fails.

    A command whose stderr matches `give_up_on` is killed at once, and counts as having failed.
    """
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd)
    except OSError as error:
        _log.debug("`%s` could not be run", shlex.join(command))
        raise SubmitError(f"{command[0]}: {error.strerror}", "config") from None
    with process:
        out, errors = (data.decode(errors="replace") for data in _communicate(process, command, stdin, give_up_on))
    _log.debug("`%s` exited with status %d", shlex.join(command), process.returncode)
    if process.returncode:
        raise SubmitError(errors.strip() or out.strip() or f"{command[0]} exited with {process.returncode}")
    return out


def _communicate(
    process: subprocess.Popen[bytes], command: Sequence[str], stdin: str, give_up_on: re.Pattern[str] | None
) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + _CALL_TIMEOUT_SECONDS
    unsent: bytes | None = os.fsencode(stdin)
    while True:
        try:
            return process.communicate(unsent, timeout=0.1 if give_up_on else _CALL_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as so_far:
            unsent, said = None, (so_far.stderr or b"").decode(errors="replace")
        if not (give_up_on and give_up_on.search(said)):
            if time.monotonic() < deadline:
                continue
            said = f"{command[0]} did not answer within {_CALL_TIMEOUT_SECONDS:g} seconds"
        process.kill()
        _log.debug("`%s` was given up", shlex.join(command))
        raise SubmitError(said)


class Troubles:
    """Times what keeps each worker from starting, for the kinds of trouble that may pass by themselves."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[str, float]] = {}

    def age(self, worker: str, trouble: str) -> float:
        """Return for how many seconds the worker has had this trouble and no other."""
        if self._seen.get(worker, ("",))[0] != trouble:
            self._seen[worker] = trouble, time.monotonic()
        return time.monotonic() - self._seen[worker][1]


def time_limit(pool: Pool, job: Job, linger: float = 0) -> float | None:
    """Return the most seconds that a worker for this job may run. A suite's task has a worker to itself."""
    needed = job.timeout if job.command is not None else None
    needed = needed and needed + job.grace + linger + STARTUP_ALLOWANCE + (job.ready.timeout if job.ready else 0)
    return min(filter(None, [needed, ClusterOptions.of_pool(pool).time_limit]), default=None)


class Cluster(Engine):
    """The base of an engine for a scheduler, which runs each worker as one of its jobs.

    A subclass sets `TITLE`, `TOOLS`, `POLL` and `OPTIONS`, and writes `submit`, `query` and `cancel`, with `render` for
    `--dry-run`. This class calls them from a thread of its own, backs off when the cluster throttles, and cancels what
    is left over. `Engine` lists the other steps of adding an engine.
    """

    CLUSTER = True
    TITLE: ClassVar[str]  # its name in messages
    TOOLS: ClassVar[tuple[str, ...]] = ()  # commands that must be on PATH
    POLL: ClassVar[tuple[float, float]]  # the least and the most seconds between polls
    LEAVES_BY_ITSELF: ClassVar[bool] = True  # nothing is left of a worker that has exited

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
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

    # What each engine provides. These may block, and may raise SubmitError.

    @abstractmethod
    def submit(self, request: Request) -> None:
        """Queue a job that runs the worker, labelled with the ids of the batch and the worker."""

    @abstractmethod
    def query(self) -> dict[str, Status]:
        """Return the status of each of this batch's workers that the cluster knows, in one request."""

    @abstractmethod
    def cancel(self, workers: list[str]) -> None: ...

    def forgotten(self, worker: str) -> Exit:
        """Return the exit of a worker that `query` no longer lists."""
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
        cls.check_limit(pool, job)

    @classmethod
    def check_limit(cls, pool: Pool, job: Job) -> None:
        if job.timeout and job.timeout > (limit := ClusterOptions.of_pool(pool).time_limit or job.timeout):
            raise ValueError(f"its timeout is longer than the pool's time_limit of {show_duration(limit)}")

    @classmethod
    def check_tools(cls, pool: Pool) -> None:
        for tool in cls.TOOLS:
            if not shutil.which(tool):
                raise ValueError(f"{tool}: command not found. Submit from a machine that has {cls.TITLE}'s commands")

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
        least = ClusterOptions.of_pool(self.pool).poll or self.POLL[0]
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
            self.submit(request)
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
