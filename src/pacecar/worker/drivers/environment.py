"""Prepares a job's environment as the start of its first attempt, which then passes to the job's own driver."""

from __future__ import annotations

import json
import signal
import time
from dataclasses import asdict

from pacecar.core import messages, processes
from pacecar.core.messages import STDERR, UNKNOWN, Assignment, EndingDetail
from pacecar.worker.attempt import LiveAttempt
from pacecar.worker.context import JobContext
from pacecar.worker.drivers.base import Driver

_WAKE_SECONDS = 2.0


class EnvironmentDriver(Driver):
    attempt: LiveAttempt | None = None

    def __init__(self, context: JobContext) -> None:
        super().__init__(context)
        self._assignment = Assignment([], [], [])
        self._answer = b""
        self._woken_at = time.monotonic()
        self._failure: EndingDetail | None = None  # which later tasks share, without another try

    def start(self, assignment: Assignment, granted: float) -> None:
        assert self.job.environment
        self._assignment, self._answer = assignment, b""
        self.attempt = LiveAttempt(self.context, assignment.tasks[0], assignment.attempts[0], granted)
        given = self.context.environments, json.dumps(asdict(self.job.environment))
        command = processes.python_command("pacecar.worker.environments", *given)
        if failure := self._failure or self.start_child(command, self.context.env):
            self._end(failure)

    def advance(self, now: float) -> None:
        if not (attempt := self.attempt) or not (child := self.child):
            return
        gone = child.poll(now)
        stdout, stderr = child.read()
        self._answer += stdout
        attempt.capture.write(STDERR, stderr)
        if not gone:
            return
        self.kill()
        if attempt.stopped or child.status:
            self._end(child.exit_detail())
        elif "reason" in (found := json.loads(self._answer)):
            self._failure = {"cause": "config", "reason": found["reason"]}
            self._end(self._failure)
        else:
            self.context.enter(found)
            self.worker.outbox.send(messages.PACKAGES, messages.Packages(versions=found["packages"]))

    def enforce(self, now: float) -> None:
        """The job's limits on time and memory are for its own code, so only a cancel stops a build."""
        if attempt := self.attempt:
            attempt.capture.tick(now)
            if attempt.task in self.cancelled and not attempt.stopped:
                self.stop({"cancelled": True}, 1.0)
        if self.child and now - self._woken_at > _WAKE_SECONDS:  # no limit would end a build that is stopped
            processes.send(self.child.members(), signal.SIGCONT)
            self._woken_at = now

    def hand_over(self) -> Assignment | None:
        """Once the environment is ready, leave the attempt for the next driver, and return its assignment."""
        if not (attempt := self.attempt) or self.child:
            return None
        if attempt.stopped:
            self._end({})
            return None
        attempt.opened, attempt.memory = time.monotonic(), UNKNOWN
        self.context.opened[attempt.task], self.attempt = attempt, None
        return self._assignment

    def holding(self) -> list[int]:
        return [self.attempt.task] if self.attempt else []

    def close(self) -> None:
        self.kill()

    def _end(self, detail: EndingDetail) -> None:
        assert self.attempt
        self.attempt.end(time.monotonic(), False, detail)
        self.attempt = None
