"""The agent's side of an `EvalRunner`: it follows many attempts at once."""

from __future__ import annotations

import json
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from pacecar.core.evals import TaskPayload
from pacecar.core.journal import to_json
from pacecar.core.messages import UNKNOWN, Assignment, EndingDetail
from pacecar.worker.attempt import BufferedAttempt, timed_out
from pacecar.worker.context import JobContext
from pacecar.worker.drivers.base import Driver
from pacecar.worker.mailbox import Wakeup
from pacecar.worker.runner_protocol import CallResult

if TYPE_CHECKING:
    from pacecar.worker.drivers.thread import InMemory
    from pacecar.worker.runner_protocol import EvalCommand, EvalEvent

_ANNOUNCE_SECONDS = 0.25  # a call that lasts longer is announced, so that viewers can follow it
POLL_SECONDS = 0.002  # while events flow, being woken for each one would cost more than the calls
_MAX_UNREAD_EVENTS = 20_000


class _Pauses:
    """The stretches of a call that its time limits leave out."""

    def __init__(self) -> None:
        self.current: tuple[str, float] | None = None
        self._past: dict[str, float] = {}

    def change(self, why: str | None, at: float) -> None:
        self._past, self.current = self.until(at), (why, at) if why else None

    def until(self, now: float) -> dict[str, float]:
        if not self.current:
            return self._past
        why, since = self.current
        return self._past | {why: self._past.get(why, 0.0) + max(0.0, now - since)}


class EvalDriver(Driver):
    chunked = concurrent = True

    def __init__(self, context: JobContext) -> None:
        super().__init__(context)
        self.in_flight: dict[int, BufferedAttempt] = {}
        self.begun: dict[int, BufferedAttempt] = {}  # the oldest first
        self.stopping: dict[int, tuple[float, EndingDetail]] = {}  # when and why; its coroutine is cleaning up
        self._pauses: dict[int, _Pauses] = {}
        self._scoring: set[int] = set()  # kept only where scores have a time limit of their own
        seconds = context.eval_config.score_timeout if context.eval_config else None
        self._score_job = replace(self.job, timeout=seconds) if seconds != self.job.timeout and seconds else None
        self.flowing = False  # the last look found events
        self._clock_offset = 0.0
        self._withdrawing = False
        self._interrupted: str | None = None

    @abstractmethod
    def send(self, command: EvalCommand) -> None: ...

    @property
    def busy(self) -> bool:
        return bool(self.in_flight)

    def start(self, assignment: Assignment, granted: float) -> None:
        tasks = list(zip(assignment.tasks, assignment.attempts, assignment.inputs, strict=True))
        self.in_flight |= {task: BufferedAttempt(self.context, task, number) for task, number, _ in tasks}
        if self._score_job:
            self._scoring.update(task for task, _, payload in tasks if TaskPayload.decode(payload).scoring)
        self._withdrawing, self._clock_offset = False, time.time() - time.monotonic()
        self.cancelled.difference_update(assignment.tasks)
        self.send(("run", tasks))

    def holding(self) -> list[int]:
        return list(self.in_flight)

    def take_back(self) -> list[int]:
        """Ask the runner to withdraw. The tasks go back later, when it reports which had not begun."""
        if not self._withdrawing and len(self.in_flight) > len(self.begun):
            self._withdrawing = True
            self.send(("withdraw",))
        return []

    def excuse(self, seconds: float, now: float) -> None:
        for task, call in self.begun.items():
            if not ((pauses := self._pauses.get(task)) and pauses.current):  # or it is left out already
                call.announce().excuse(seconds, now)

    def interrupt(self, reason: str) -> None:
        self._interrupted = reason

    def receive(self, events: Iterable[EvalEvent]) -> None:
        returned, self.flowing = [], False
        for event in events:
            self.flowing = True
            if (call := self.in_flight.get(task := event[1])) is None:
                continue
            if event[0] == "began":
                self.begun[task] = call
                self._pauses.pop(task, None)  # of a run before a crash
                call.begin(event[2])
            elif event[0] == "stopped" or (event[0] == "ended" and task in self.stopping):
                if task in self.stopping:
                    self.abort(task, *self.stopping[task])
            elif event[0] == "ended":
                _, _, call.began, ended, (ok, result, detail) = event
                if pauses := self._pauses.get(task):
                    detail = to_json(json.loads(detail or b"{}") | {"paused": pauses.until(ended)})
                if self.context.masker:  # its scores may quote a secret
                    call.announce()
                call.finish(CallResult(ok, ended, UNKNOWN, UNKNOWN, result, detail), self._clock_offset)
                self._forget(task)
            elif event[0] == "paused":
                self._pauses.setdefault(task, _Pauses()).change(event[2], event[3])
            elif event[0] == "output":
                call.write(event[2], event[3])
            elif call.live:  # it ran before a crash, which is on record, so it cannot go back as not begun
                self.abort(task, time.monotonic(), {"cause": "infrastructure", "reason": "its process crashed"})
            else:
                returned.append(task)
                del self.in_flight[task]
        self.worker.outbox.give_back(returned, "they were withdrawn before they began")

    def enforce(self, now: float) -> None:
        for task, call in list(self.begun.items()):
            assert call.began is not None
            if call.live or now - call.began > _ANNOUNCE_SECONDS:
                call.announce().capture.tick(now)
            if task in self.stopping:
                if now - self.stopping[task][0] >= self.job.grace:
                    self.abort(task, *self.stopping[task])
                continue
            why: EndingDetail | None
            if task in self.cancelled:
                why = {"cancelled": True}
            elif self._interrupted:
                why = {"cause": "preempted", "reason": self._interrupted}
            else:
                why = self._timed_out(task, call, now)
            if why:
                self.log_stop(task, why)
                self.stopping[task] = now, why
                self.send(("stop", task))

    def _timed_out(self, task: int, call: BufferedAttempt, now: float) -> EndingDetail | None:
        pauses = self._pauses.get(task)
        if pauses and pauses.current:
            return None
        worked = now - (call.began or now) - (sum(pauses.until(now).values()) if pauses else 0.0)
        worked -= call.live.suspended if call.live else 0.0
        job = self._score_job if self._score_job and task in self._scoring else self.job
        return timed_out(job, worked, now - call.live.capture.active if call.live else 0.0)

    def abort(self, task: int, at: float, detail: EndingDetail) -> None:
        """Fail an attempt that gave no report."""
        at, detail = self.stopping.pop(task, (at, detail))
        if pauses := self._pauses.get(task):
            detail = detail | {"paused": pauses.until(at)}
        self.in_flight[task].announce().end(at, False, detail)
        self._forget(task)

    def _forget(self, task: int) -> None:
        del self.in_flight[task]
        self.begun.pop(task, None)
        self._pauses.pop(task, None)
        self._scoring.discard(task)


class InlineEvalDriver(EvalDriver):
    """Drives an `EvalRunner` inside the caller's process."""

    def __init__(self, context: JobContext, memory: InMemory) -> None:
        from pacecar.worker.evals.call import Shared
        from pacecar.worker.evals.executor import EvalRunner  # an agent that is a process cannot import cloudpickle

        super().__init__(context)
        assert context.eval_config
        self._wakeup, self._far_wakeup = Wakeup.pair()
        self._events: deque[EvalEvent] = deque()
        self._asleep = self._closed = False
        shared = Shared(self.worker.folder, context.eval_config, context.masker, self._emit)
        self._runner = EvalRunner(shared, memory, context.limits.result)

    def send(self, command: EvalCommand) -> None:
        self._runner.execute(command)

    def _emit(self, event: EvalEvent) -> None:
        while len(self._events) > _MAX_UNREAD_EVENTS and event[0] == "output" and not self._closed:
            time.sleep(0.001)  # as a full pipe would hold up a process
        self._events.append(event)
        if self._asleep:
            self._asleep = False
            self._far_wakeup.send()

    def advance(self, now: float) -> None:
        self._wakeup.clear()
        self.receive([self._events.popleft() for _ in range(len(self._events))])

    def wait_for(self) -> tuple[list[int], float]:
        if self.flowing and self.busy:
            return [], POLL_SECONDS
        self._asleep = True
        return [self._wakeup.socket.fileno()], 0.0 if self._events else 0.05 if self.busy else 1.0

    def close(self) -> None:
        self._asleep, self._closed = False, True
        self._runner.close()
        self._wakeup.socket.close()
        self._far_wakeup.socket.close()
