"""`Driver`: what an agent asks of each way to run attempts."""

from __future__ import annotations

import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from pacecar.core import processes
from pacecar.core.debug_log import Logger
from pacecar.core.messages import Assignment, EndingDetail
from pacecar.worker.attempt import AttemptMonitor, LiveAttempt
from pacecar.worker.child import Child, cannot_start
from pacecar.worker.context import JobContext
from pacecar.worker.runner_protocol import RunnerSetup

_log = Logger(__name__)
_QUIET_SECONDS = 4.0


class Driver(ABC):
    """Runs attempts, as a rule one at a time, and never blocks on the user's code."""

    chunked = False  # whether `start` takes more than one task
    concurrent = False  # whether it takes more while it is busy

    def __init__(self, context: JobContext) -> None:
        self.context, self.worker, self.job = context, context.worker, context.job
        self.child: Child | None = None
        self.cancelled: set[int] = set()
        self.deadline = math.inf  # when the cluster will end the worker, by the monotonic clock
        self._monitor: AttemptMonitor | None = None

    @abstractmethod
    def start(self, assignment: Assignment, granted: float) -> None: ...

    @abstractmethod
    def advance(self, now: float) -> None:
        """Read what has happened since the last call, and write it to the outbox."""

    @abstractmethod
    def holding(self) -> list[int]:
        """Return the driver's tasks that have not ended."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def attempt(self) -> LiveAttempt | None:
        """Return the one attempt that is running, if it has been announced."""
        return None

    @property
    def busy(self) -> bool:
        return self.attempt is not None

    def take_back(self) -> list[int]:
        """Withdraw the tasks that have not begun, and return them."""
        return []

    def stoppable(self) -> bool:
        """Return whether the live attempt is still what runs. Call `take_back` first."""
        return self.child is None or self.child.status is None

    def interruptible(self) -> bool:
        """Return whether the live attempt is still what runs, or its process has only just ended."""
        return True

    def enforce(self, now: float) -> None:
        """Stop what has been cancelled, or has broken a limit."""
        if (attempt := self.attempt) is None:
            return
        attempt.capture.tick(now)
        if attempt.stopped or not self.stoppable():
            return
        if self._monitor is None or self._monitor.attempt is not attempt:
            self._monitor = AttemptMonitor(attempt, self.context)
        if attempt.task in self.cancelled:
            self.stop({"cancelled": True}, self.job.grace)
        elif broken := self._monitor.broken_limit(now, self.child):
            self.stop(broken, 0 if broken["cause"] == "out_of_memory" else self.job.grace)
        elif self.child:
            self._monitor.warn_if_due(now, self.child, self.deadline)

    def excuse(self, seconds: float, now: float) -> None:
        """Keep a time in which the whole worker was suspended from counting against any limit."""
        if self.attempt:
            self.attempt.excuse(seconds, now)

    def interrupt(self, reason: str) -> None:
        """Stop the attempt because the agent was signalled. The supervisor asks the engine why before it judges."""
        if self.attempt and not self.attempt.stopped and self.interruptible():
            self.stop({"cause": "preempted", "reason": reason, "interrupted": True}, self.job.grace)

    def stop(self, why: EndingDetail, grace: float) -> None:
        assert self.attempt
        self.log_stop(self.attempt.task, why)
        self.attempt.stopped = why
        if self.child:
            self.child.terminate(grace)

    def wait_for(self) -> tuple[list[int], float]:
        """Return the descriptors to wait on, and the most seconds to wait before the next `advance`."""
        if self.child is None:
            return [], 0.05 if self.busy else 1.0
        if self.job.prunes and self.attempt and not self.child.ending:
            return self.child.fds(), min(0.1, max(0.01, (time.monotonic() - self.attempt.granted) / 50))
        silent = time.monotonic() - self.attempt.capture.active if self.attempt else 0.0
        look = min(0.5, max(0.1, silent / 20))  # output wakes us, and only its events need a look
        return self.child.fds(), 0.01 if self.child.ending else look if self.busy else 1.0

    def quiet_until(self) -> float:
        """Return until when only new events, or a descriptor, can give `advance` or `enforce` anything to do."""
        attempt, child, monitor = self.attempt, self.child, self._monitor
        if not (attempt and child and monitor) or monitor.attempt is not attempt or child.ending or child.stopped:
            return 0.0
        quiet = time.monotonic() - attempt.capture.active > _QUIET_SECONDS
        return monitor.next_due() if quiet and not (attempt.stopped or self.job.prunes) else 0.0

    def has_new_events(self) -> bool:
        return True

    def log_stop(self, task: int, why: EndingDetail) -> None:
        _log.debug("worker %s stops task %d: %s", self.worker.id, task, why.get("reason", "it was cancelled"))

    def start_child(self, argv: list[str], env: Mapping[str, str], fds: Sequence[int] = ()) -> EndingDetail | None:
        """Start `self.child`, or return why it cannot be started."""
        try:
            self.child = Child(self.worker, argv, env, self.job.cwd, fds)
        except (OSError, ValueError) as error:
            return cannot_start(error, argv[0], self.job.cwd)
        return None

    def start_runner(self, module: str, env: Mapping[str, str], fds: Sequence[int]) -> EndingDetail | None:
        """Start a runner as `start_child` does. It loads this copy of pacecar, and nothing else from that folder."""
        assert self.job.call
        boot = "import sys; sys.path.insert(0, sys.argv.pop(1)); import pacecar; del sys.path[0]"
        code = f"{boot}; __import__('pacecar.worker.{module}').worker.{module}.main()"
        python = self.job.call.python or sys.executable
        _log.debug("worker %s starts a runner with %s", self.worker.id, python)
        argv = [python, "-u", "-P", "-c", code, str(processes.PACKAGE.parent), *map(str, fds)]
        return self.start_child(argv, env, fds)

    def runner_setup(self) -> RunnerSetup:
        call = self.job.call
        assert call
        return RunnerSetup(
            folder=str(self.worker.folder.path),
            function=call.function or "",
            star=call.star,
            version=call.version,
            path=call.path,
            logging=call.logging,
            isolate=self.job.isolate,
            prunes=self.job.prunes,
            result_limit=self.context.limits.result,
        )

    def await_exit(self) -> None:
        """Wait briefly for a child that has been told to exit."""
        deadline = time.monotonic() + min(self.job.grace, 2.0)
        while self.child and not self.child.poll(time.monotonic()) and time.monotonic() < deadline:
            self.child.read()
            time.sleep(0.002)

    def kill(self) -> None:
        """Kill the child's tree and wait for that, whatever state it is in."""
        if child := self.child:
            while not child.poll(time.monotonic()):
                child.terminate(0)
                time.sleep(0.002)
            child.close()
            self.child = None
