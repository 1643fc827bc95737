"""The supervisor's end of its searcher, the process that chooses, measures and prunes a search's trials.

The searcher reads the batch folder like any viewer, and sends its decisions as lines of JSON. A byte from here tells it
that the ledger has grown. It keeps nothing that the ledger lacks, so another can take its place at any time.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
from typing import Any, Literal

from pacecar.core import processes, ranges
from pacecar.core.state import IDLE, PASSED, WAITING, State
from pacecar.store import searches
from pacecar.store.batch_state import BatchState
from pacecar.supervisor import installation
from pacecar.worker.context import worker_tag
from pacecar.worker.mailbox import Wakeup

Decision = tuple[Literal["suggest", "objective", "prune", "stop"], int, Any]  # about the task with this index
_TRIES = 3


class SearcherClient:
    def __init__(self, batch: BatchState) -> None:
        self._batch, self._state = batch, batch.state
        self._process: subprocess.Popen[bytes] | None = None
        self.link: Wakeup | None = None
        self._unread, self._deaths = b"", 0
        self._tag = worker_tag(batch.folder, "searcher")
        if self._state.revision and batch.plan.searches:  # a dead supervisor's searcher exits, unless it is stopped
            processes.kill_tagged(self._tag)

    @property
    def busy(self) -> bool:
        return not all(searches.is_over(self._state, job) for job in self._batch.plan.searches)

    def wake(self) -> None:
        """Have the searcher look at the ledger, which must have been written."""
        if self.link and self._process:
            self._process.send_signal(signal.SIGCONT)  # the batch would wait for ever for a stopped process
            self.link.send()
        elif self.busy and self._deaths < _TRIES:
            self._start()

    def listen(self) -> bool:
        """Record the searcher's decisions. Tell whether tasks were pruned, which their workers must be told."""
        if self._deaths >= _TRIES and self.busy:
            self._give_up()
        try:
            data = self.link.socket.recv(1 << 20) if self.link else None
        except BlockingIOError:
            data = None
        except ConnectionResetError:
            data = b""
        if data == b"":
            self._deaths += 1
            self.close()
        *lines, self._unread = (self._unread + (data or b"")).split(b"\n")
        decisions: list[Decision] = list(map(json.loads, lines))
        for decision in decisions:
            self._deaths = 0
            self._record(*decision)
        return any(kind == "prune" for kind, _, _ in decisions)

    def _record(self, kind: str, task: int, value: Any) -> None:
        batch, state = self._batch, self._state
        if kind == "suggest" and state.codes[task] in IDLE and task not in state.trials:
            batch.record(State.on_suggest, task=task, params=value)
        elif kind == "objective" and state.codes[task] == PASSED:
            batch.record(State.on_objective, task=task, value=value)
        elif kind == "prune":
            batch.record(State.on_prune, tasks=[(task, task + 1)], reason=value)
        elif kind == "stop":
            job = batch.plan.job(task)
            untried = (task for task in range(job.start, job.stop) if not state.attempts(task))
            batch.record(State.on_skip, tasks=ranges.pack(untried), reason=value)

    def _give_up(self) -> None:
        why = installation.why_helper_dies(self._batch.folder, "chooses trials")
        for job in self._batch.plan.searches:
            if waiting := ranges.where(self._state.codes, [WAITING], [(job.start, job.stop)]):
                self._batch.record(State.on_refuse, tasks=waiting, cause="config", reason=why, stable=job.stable)
            for task in searches.unmeasured(self._state, job):
                self._batch.record(State.on_objective, task=task, value=why)

    def _start(self) -> None:
        (near, far), folder = socket.socketpair(), self._batch.folder
        command = processes.python_command("pacecar.automation.searcher.main", str(folder.path), site=True)
        env = processes.with_tag(os.environ, self._tag)
        with far, folder.own_log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=far.fileno(), stdout=log, stderr=log, cwd="/", env=env, start_new_session=True
            )
        self.link = Wakeup(near)

    def close(self) -> None:
        if self.link and self._process:
            self.link.socket.close()
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            self._process.wait()
        self.link = self._process = None
        self._unread = b""
