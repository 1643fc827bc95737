"""The agent: the half of a worker that never runs user code, so that logs, heartbeats and limits always work."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from pacecar.core import hardware, messages
from pacecar.core.debug_log import Logger
from pacecar.core.errors import is_disk_full
from pacecar.core.folder import Folder
from pacecar.core.journal import Frame
from pacecar.core.messages import Adopted, Assignment, Empty, Hello
from pacecar.core.plan import JobSpec
from pacecar.core.processes import signal_name
from pacecar.worker import startup, watchdog
from pacecar.worker.context import JobContext, WorkerContext
from pacecar.worker.drivers.base import Driver
from pacecar.worker.drivers.command import CommandDriver
from pacecar.worker.drivers.environment import EnvironmentDriver
from pacecar.worker.drivers.process import ProcessDriver
from pacecar.worker.mailbox import WAKEUP_SECONDS, Inbox, Outbox, Wakeup

_log = Logger(__name__)
SLOW_SECONDS = 0.25  # tasks behind an attempt that lasts this long go back, for an idle worker to take
SUSPENDED_SECONDS = 2.0  # longer than any wait between steps. Slurm also sends SIGCONT before each SIGTERM
FROZEN_SECONDS = 10.0  # a paused virtual machine or container, or the caller of an inline batch, gives no SIGCONT
_FRAMES = ("ADOPT", "JOB", "ASSIGN", "RECALL", "DISMISS", "LIFETIME", "STOP")
_FRAME_NAMES = {getattr(messages, name): name for name in _FRAMES}


def _process_driver(context: JobContext) -> Driver:
    if not context.eval_config:
        return ProcessDriver(context)
    from pacecar.worker.evals.process_driver import ProcessEvalDriver

    return ProcessEvalDriver(context)


class Agent:
    """Reads the inbox, gives each assignment to a driver, and writes what happens to the journal.

    `wakeup` is None on a cluster with shared files, where the agent only polls.
    """

    def __init__(
        self,
        worker: WorkerContext,
        wakeup: Wakeup | None,
        granted: float,
        call_driver: Callable[[JobContext], Driver] | None = None,
    ) -> None:
        self._worker, self._wakeup, self._call_driver = worker, wakeup, call_driver or _process_driver
        self._inbox = Inbox(worker.folder, worker.id)
        # The first attempt's start-up includes this agent's own.
        self._born = min(granted, time.time())
        self._granted: float | None = time.monotonic() - (time.time() - self._born)
        self._born_monotonic, self._deadline = self._granted, math.inf
        self._active_at = self._received_at = time.monotonic()
        self._context: JobContext | None = None
        self._queue: deque[tuple[JobContext, Assignment]] = deque()
        self._driver: Driver | None = None
        self._read_at = 0.0
        self._stepped_at = time.monotonic()
        self.continued = False  # it has had a SIGCONT since its last step
        self._dismissed = self._worked = False
        self.signal: int | None = None
        self.signal_wakeup: Wakeup | None = None

    def run(self) -> None:
        outbox = self._worker.outbox
        try:
            host, machine = os.uname().nodename, hardware.describe()
            _log.debug("worker %s of batch %s is up on %s", self._worker.id, self._worker.folder.id, host)
            outbox.send(messages.HELLO, Hello(host=host, born=self._born, time=time.time(), hardware=machine))
            ready: set[int] = set()
            while self._step(woken=bool(self._wakeup and self._wakeup.socket.fileno() in ready)):
                outbox.flush(busy=bool(self._queue))
                ready = self._wait()
            outbox.flush()
            self._close_driver()
            outbox.send(messages.BYE, Empty())
        finally:
            try:
                self._close_driver()
            finally:
                outbox.close()

    @property
    def _busy(self) -> bool:
        return bool(self._driver and self._driver.busy)

    def _can_join(self, context: JobContext) -> bool:
        """Return whether a busy driver can take more tasks of this job."""
        return bool(self._driver and self._driver.concurrent and self._driver.context is context)

    def _step(self, woken: bool) -> bool:
        """Do all that can be done without waiting. Return False when it is time to leave."""
        continued, self.continued = self.continued, False
        now = time.monotonic()
        if self._driver and (gap := now - self._stepped_at) > (SUSPENDED_SECONDS if continued else FROZEN_SECONDS):
            self._driver.excuse(gap, now)
        self._stepped_at = now
        if woken or now >= self._read_at:
            self._read_inbox(now, woken)
        if self._driver:
            if self.signal:  # before the task's exit is noticed, which the same signal may have caused
                self._give_back("it was signalled")
                self._driver.interrupt(f"its worker was told to stop ({signal_name(self.signal)})")
            self._driver.advance(now)
            slow = self._driver.attempt and now - self._driver.attempt.granted > SLOW_SECONDS
            if slow and not self._driver.context.eval_config:  # whose calls will all run at once
                self._give_back("the attempt before them is slow")
            self._driver.deadline = self._deadline
            self._driver.enforce(now)
            if (attempt := self._driver.attempt) and attempt.warned:  # its next would be warned as it began
                self._dismissed |= now > self._deadline - self._driver.job.signal_lead
        if self.signal:
            self._give_back("it was signalled")
        if isinstance(self._driver, EnvironmentDriver) and (first := self._driver.hand_over()):
            self._queue.appendleft((self._driver.context, first))
            self._close_driver()
        while self._queue and (not self._busy or self._can_join(self._queue[0][0])):
            self._start_next()
        if self._busy:
            self._active_at, self._worked = now, True
            return True
        if self._worked and not (self._wakeup and self._wakeup.connected):  # its next task is about to come
            self._received_at = self._read_at = now
        self._worked = False
        if why := self._why_leave(now):
            _log.debug("worker %s leaves: %s", self._worker.id, why)
        return not why

    def _why_leave(self, now: float) -> str | None:
        if self.signal:
            return f"it got {signal_name(self.signal)}"
        if self._dismissed:
            return "the supervisor dismissed it"
        if self._wakeup:  # with its supervisor gone it has finished what it held, but nothing more will come
            return None if self._wakeup.connected else "its supervisor is gone"
        return None if now - self._active_at < messages.IDLE_SECONDS else "it has been idle for too long"

    def _read_inbox(self, now: float, woken: bool) -> None:
        if self._wakeup:
            self._wakeup.clear()
            if self._worker.cluster and not self._wakeup.connected:  # its sync agent is dead, so nothing can get back
                self.signal = signal.SIGHUP
        connected = bool(self._wakeup and self._wakeup.connected)
        for frame in self._inbox.read(look_for_successor=not (woken and connected)):
            self._received_at = now
            _log.debug("worker %s received %s", self._worker.id, _FRAME_NAMES.get(frame.kind, frame.kind))
            self._handle(frame)
        self._read_at = now + (5.0 if connected else min(0.5, 0.02 + (now - self._received_at) / 20))

    def _handle(self, frame: Frame) -> None:
        if frame.kind == messages.JOB:
            self._context = JobContext(self._worker, JobSpec.from_json(frame.json()))
        elif frame.kind == messages.ASSIGN:
            assert self._context
            self._queue.append((self._context, Assignment.decode(frame.payload)))
        elif frame.kind == messages.RECALL:
            self._give_back("the supervisor recalled them")
            if self._driver:
                self._driver.cancelled.update(messages.RECALL.read(frame)["cancel"])
        elif frame.kind == messages.DISMISS:
            self._dismissed = True
        elif frame.kind == messages.STOP:
            self.signal = signal.SIGTERM
            self._worker.outbox.beat()  # so that the supervisor waits for the task's end
        elif frame.kind == messages.LIFETIME:
            self._deadline = self._born_monotonic + messages.LIFETIME.read(frame)["seconds"]
        elif frame.kind == messages.ADOPT:
            holding = self._driver.holding() if self._driver else []
            holding += [task for _, assignment in self._queue for task in assignment.tasks]
            owner = messages.ADOPT.read(frame)["owner"]
            self._worker.outbox.send(messages.ADOPTED, Adopted(owner=owner, tasks=holding))

    def _start_next(self) -> None:
        context, assignment = self._queue.popleft()
        if self._driver is None or self._driver.context is not context:
            self._close_driver()
            own = self._call_driver if context.job.call else CommandDriver
            self._driver = (EnvironmentDriver if context.lacks_environment else own)(context)
        if not self._driver.chunked and len(assignment.tasks) > 1:
            assignment, rest = assignment.split(1)
            self._queue.appendleft((context, rest))
        granted, self._granted = self._granted or time.monotonic(), None
        if not self._busy:
            self._driver.cancelled.clear()
        tasks, job = assignment.tasks, context.job.name
        _log.debug("worker %s starts %d tasks of job %s, from task %d", self._worker.id, len(tasks), job, tasks[0])
        self._driver.start(assignment, granted)

    def _give_back(self, why: str) -> None:
        tasks = self._driver.take_back() if self._driver else []
        while self._queue:
            tasks += self._queue.popleft()[1].tasks
        self._worker.outbox.give_back(tasks, why)

    def _wait(self) -> set[int]:
        fds, longest = self._driver.wait_for() if self._driver else ([], 1.0)
        longest = min(longest, WAKEUP_SECONDS) if self._worker.outbox.owes_a_wakeup else longest
        poll = select.poll()
        for fd in (
            *fds,
            *(wakeup.socket.fileno() for wakeup in (self._wakeup, self.signal_wakeup) if wakeup and wakeup.connected),
        ):
            poll.register(fd, select.POLLIN)
        ready = {fd for fd, _ in poll.poll(1000 * max(0.0, min(longest, self._read_at - time.monotonic())))}
        if not ready and (driver := self._driver) and not self._worker.outbox.owes_a_wakeup:
            until = min(driver.quiet_until(), self._read_at)  # a whole step costs several times as much as this look
            while not ready and (now := time.monotonic()) < until and not driver.has_new_events():
                if now - self._stepped_at > SUSPENDED_SECONDS:  # which the next step must see
                    break
                self._stepped_at = now
                ready = {fd for fd, _ in poll.poll(1000 * min(longest, until - now))}
        if self.signal_wakeup and self.signal_wakeup.socket.fileno() in ready:
            self.signal_wakeup.clear()
        return ready

    def _close_driver(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            driver.close()


def main(folder_path: str, worker_id: str, granted: str, mode: str, wakeup_fd: str = "", *leases: str) -> None:
    """Run an agent. An engine starts it with `processes.python_command`.

    `granted` is the Unix time at which the worker got its resources. `mode` is "local", "cluster", or "apart" for a
    cluster worker whose output travels on demand. `leases` are the descriptors of its leases.
    """
    folder, wakeup = Folder(Path(folder_path)), Wakeup(socket.socket(fileno=int(wakeup_fd))) if wakeup_fd else None
    if wakeup:
        wakeup.socket.set_inheritable(False)
    try:
        outbox, lease_fds = Outbox(folder, worker_id, wakeup), tuple(map(int, leases))
        cluster, logs_apart = mode != "local", mode == "apart"
        with watchdog.watching(folder, worker_id) if cluster else contextlib.nullcontext():
            worker = WorkerContext(folder, worker_id, outbox, startup.adopt_orphans(), lease_fds, cluster, logs_apart)
            agent = Agent(worker, wakeup, float(granted))
            agent.signal_wakeup, signal_end = Wakeup.pair()
            signal.set_wakeup_fd(signal_end.socket.fileno(), warn_on_full_buffer=False)
            signal.signal(signal.SIGCHLD, lambda number, frame: None)
            signal.signal(signal.SIGCONT, lambda number, frame: setattr(agent, "continued", True))
            # A handler also undoes an inherited "ignore", which tasks would inherit in turn.
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, lambda number, frame: setattr(agent, "signal", number))
            agent.run()
    except OSError as error:
        if not is_disk_full(error):
            raise
        sys.exit(messages.DISK_FULL_EXIT)
    os._exit(0)  # all is on the disk, and the batch's end waits for this
