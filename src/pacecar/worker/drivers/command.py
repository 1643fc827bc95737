"""Runs a suite's commands, each after its `ready` command has succeeded."""

from __future__ import annotations

import functools
import shutil
import time
from collections.abc import Mapping
from typing import Any

from pacecar.core import code_digests, plan, ranks
from pacecar.core.debug_log import Logger
from pacecar.core.messages import EVENTS, STDERR, STDOUT, Assignment, EndingDetail, read_command_input
from pacecar.core.plan import Command
from pacecar.core.units import show_duration
from pacecar.worker import nodes, trackers
from pacecar.worker.attempt import LiveAttempt
from pacecar.worker.capture import EventsFile
from pacecar.worker.context import JobContext
from pacecar.worker.drivers.base import Driver
from pacecar.worker.metric_copies import MetricFiles

_log = Logger(__name__)


def argv_for(command: Command, env: Mapping[str, str]) -> list[str]:
    """Return the arguments that run the command.

    Values reach a shell only as variables, and a list only as whole text, so they are never code.
    """
    if isinstance(command, str):
        return [*_shell(), command]
    return [plan.fill_placeholders(part, env) for part in command]


@functools.cache
def _shell() -> list[str]:
    bash = shutil.which("bash")
    return [bash, "-eo", "pipefail", "-c"] if bash else ["/bin/sh", "-e", "-c"]


class CommandDriver(Driver):
    attempt: LiveAttempt | None = None

    def __init__(self, context: JobContext) -> None:
        super().__init__(context)
        self._events = EventsFile(self.worker.folder.events(self.worker.id))
        self._env: dict[str, str] = {}
        self._probe_at = self._keep_at = 0.0
        self._files: MetricFiles | None = None

    def start(self, assignment: Assignment, granted: float) -> None:
        (task,), (number,), (payload,) = assignment.tasks, assignment.attempts, assignment.inputs
        self.attempt = self.context.opened.pop(task, None) or LiveAttempt(self.context, task, number, granted)
        self.worker.outbox.flush(busy=True)  # on record before it can have any effect
        output, checkpoint = self.worker.folder.output(task, number), self.worker.folder.checkpoint(task)
        output.mkdir(parents=True, exist_ok=True)
        checkpoint.mkdir(parents=True, exist_ok=True)
        command_input = read_command_input(payload)
        self._env = self.context.env | command_input["variables"]
        self._env = nodes.with_rendezvous(self._env, self.job) if self.job.every_node else self._env
        self._env = ranks.TORCHRUN_DEFAULTS | self._env
        self._env |= {
            "PACECAR_TASK": command_input["name"],
            "PACECAR_ATTEMPT": str(number),
            "PACECAR_OUTPUT_DIR": str(output),
            "PACECAR_CHECKPOINT_DIR": str(checkpoint),
            "TEST_OUTPUT_JSON": str(output / "test_output.json"),
        }
        self._env |= trackers.variables(self.job, self._env, self.worker.folder.id, task, number)
        self._events.reset()
        self._launch(probe=self.job.ready is not None)

    def advance(self, now: float) -> None:
        attempt, child, ready = self.attempt, self.child, self.job.ready
        if attempt is None:
            return
        if ready and attempt.began is None and not attempt.stopped and now - attempt.opened > ready.timeout:
            reason = f"its `ready` command had not succeeded after {show_duration(ready.timeout)}"
            self.stop({"cause": "timeout", "reason": reason}, 0)
        if child is None:  # between two probes
            if attempt.stopped:
                self._end(now, False, {})
            elif now >= self._probe_at:
                self._launch(probe=True)
            return
        gone = child.poll(now)
        for stream, data in zip((STDOUT, STDERR), child.read(), strict=True):
            attempt.capture.write(stream, data)
        attempt.capture.write(EVENTS, self._events.take(self._events.size()))
        if self._files and self.job.prunes and now >= self._keep_at and not child.ending:
            self._files.keep_so_far(self.worker.folder, attempt.task, attempt.number, self.context.limits.metric_files)
            self._keep_at = now + max(0.2, 20 * (time.monotonic() - now))
        # A cluster signals the task and the agent together. A task that exits well on that must not be taken to
        # have passed because its exit was noticed first.
        if not gone or (self.worker.cluster and now - child.exited < 0.1):
            return
        child.close()
        self.child = None
        which = "`ready` command" if attempt.began is None else "command"
        _log.debug("the %s of task %d has ended with status %s", which, attempt.task, child.status)
        if attempt.began is not None:
            self._end(child.exited or now, child.status == 0, child.exit_detail(), child.cpu, child.memory)
        elif child.status == 0 and not attempt.stopped:
            self._launch(probe=False)
        elif ready:
            self._probe_at = now + ready.interval

    def holding(self) -> list[int]:
        return [self.attempt.task] if self.attempt else []

    def has_new_events(self) -> bool:
        return self._events.has_more()

    def stoppable(self) -> bool:
        return super().stoppable() or bool(self.attempt and self.attempt.began is None)

    def close(self) -> None:
        self.kill()
        self._events.close()

    def _launch(self, probe: bool) -> None:
        assert self.attempt
        assert self.job.command is not None
        argv = argv_for(self.job.ready.run if probe and self.job.ready else self.job.command, self._env)
        if not probe:
            self.attempt.warnings += code_digests.edited(self.job.sources)
            self._files = MetricFiles(self.job, self._env) if self.job.metric_files else None
        several = self.job.every_node and self.job.resources.nodes > 1 and not probe
        argv = nodes.launcher(argv, self.job) if several else argv
        began = time.monotonic()
        if failure := self.start_child(argv, self._env):
            self._end(time.monotonic(), False, failure)
        elif self.child and not probe:
            self.child.launches_nodes = several
            self.attempt.begin(began)

    def _end(self, at: float, ok: bool, detail: EndingDetail, *usage: Any) -> None:
        assert self.attempt
        if self._files:
            limit = self.context.limits.metric_files
            detail |= self._files.keep(self.worker.folder, self.attempt.task, self.attempt.number, limit)
        self.attempt.end(at, ok, detail, *usage)
        self.attempt = self._files = None
