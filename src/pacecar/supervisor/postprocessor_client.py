"""The supervisor's end of its postprocessor, and the requests that it sends there.

The postprocessor is a process for work that is slow, or needs more than the standard library. A request is a line of
JSON with its kind and arguments, and so is the reply. One request is in flight at a time.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypedDict, TypeVar

from pacecar.analysis import gates
from pacecar.core import processes, strict_json
from pacecar.core.debug_log import Logger
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder
from pacecar.core.journal import to_json
from pacecar.core.plan import MAX_RECORDED
from pacecar.core.processes import ProcessIdentity
from pacecar.core.state import OPEN, State
from pacecar.core.verdicts import GateResult, Verdict
from pacecar.store.batch_state import BatchState
from pacecar.store.ingest import JournalIngester
from pacecar.supervisor import installation

_TRIES = 3
_log = Logger(__name__)
Reply = TypeVar("Reply")


class RequestKind(str, Generic[Reply]):
    """A kind of request with a reply of one type, so that mypy checks both who sends the reply and who reads it."""

    def encode_reply(self, reply: Reply) -> bytes:
        return strict_json.dumps(reply).encode() + b"\n"


class RecordReply(TypedDict, total=False):
    warnings: list[str]
    triaged: dict[str, str]  # the triage of each failure that has one, by signature


PREPARE = RequestKind[None]("prepare")  # load what RECORD will need
JUDGE_ATTEMPT = RequestKind[Verdict]("attempt")  # its argument is a task's index
JUDGE_BATCH = RequestKind[list[GateResult]]("batch")
RECORD = RequestKind[RecordReply]("record")  # write the batch to history, and send its alerts


@dataclass
class _PendingRequest:
    message: list[str | int]
    on_reply: Callable[[Any], None]
    tries: int = 0


class PostprocessorClient:
    """Queues requests. The postprocessor reads the batch folder, so call `send` only after writing the ledger."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        with contextlib.suppress(OSError, ValueError):  # a dead supervisor's postprocessor exits, unless stopped
            place, process = json.loads(folder.examiner.read_bytes())
            if place == folder.place:
                ProcessIdentity(*process).kill()
        self._requests: deque[_PendingRequest] = deque()
        self._process: subprocess.Popen[bytes] | None = None
        self.socket: socket.socket | None = None
        self._in_flight = False
        self._unread = b""

    @property
    def busy(self) -> bool:
        return bool(self._requests)

    def ask(self, kind: RequestKind[Reply], *tasks: int, on_reply: Callable[[Reply | None], None]) -> None:
        """Queue a request. `on_reply` gets None if the postprocessor kept dying on it."""
        self._requests.append(_PendingRequest([kind, *tasks], on_reply))

    def send(self) -> None:
        if self._requests and not self._in_flight:
            self._in_flight = True
            self._requests[0].tries += 1
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # `listen` finds it dead
                (self.socket or self.start()).sendall(to_json(self._requests[0].message) + b"\n")

    def listen(self) -> None:
        if not self.socket or not self._process:
            return
        try:
            data = self.socket.recv(1 << 20, socket.MSG_DONTWAIT)
        except BlockingIOError:
            if self._in_flight:
                self._process.send_signal(signal.SIGCONT)  # the batch would wait for ever for a stopped process
            return
        except ConnectionResetError:
            data = b""
        self._unread += data
        if not data:
            _log.debug("the postprocessor died, with %d requests waiting", len(self._requests))
            self.close()
            if self._requests and self._requests[0].tries >= _TRIES:
                self._requests.popleft().on_reply(None)
        elif data.endswith(b"\n"):
            reply, self._unread, self._in_flight = json.loads(self._unread), b"", False
            self._requests.popleft().on_reply(reply)

    def start(self) -> socket.socket:
        self.socket, far = socket.socketpair()
        with far, self._folder.own_log.open("ab") as log:
            self._process = subprocess.Popen(
                processes.python_command("pacecar.automation.postprocessor.main", str(self._folder.path), site=True),
                stdin=far.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,  # Ctrl-C in an inline batch's caller is not meant for it
            )
        with contextlib.suppress(OSError):
            self._folder.examiner.write_bytes(to_json([self._folder.place, ProcessIdentity.of(self._process.pid)]))
        return self.socket

    def close(self) -> None:
        if self.socket and self._process:
            self.socket.close()
            self._process.kill()
            self._process.wait()
        self.socket = self._process = None
        self._in_flight, self._unread = False, b""


class Postprocessing:
    """Decides what to ask the postprocessor and when, and writes its replies to the ledger."""

    def __init__(self, batch: BatchState, ingester: JournalIngester) -> None:
        self._batch, self._state, self._ingester = batch, batch.state, ingester
        self.postprocessor = PostprocessorClient(batch.folder)
        self._asked: set[int] = set()
        self._recorded = 0

    @property
    def _no_reply(self) -> str:
        return installation.why_helper_dies(self._batch.folder, "judges")

    def prepare(self) -> None:
        if self._state.any(*OPEN) and self._records_now():
            self.postprocessor.ask(PREPARE, on_reply=lambda reply: None)

    def ask_about_attempts(self) -> None:
        unjudged = self._state.unjudged  # a resume may have many judged again
        for task in sorted(unjudged - self._asked) if len(unjudged) > len(self._asked) else ():
            attempt = self._state.running[task]
            process = (self._state.workers[attempt.worker].handle or {}).get("process")
            # Its files may have lost their ends, unless it was judged before.
            if process and ProcessIdentity(*process).before_restart and attempt.gates is None:
                reason = "the machine restarted before it was judged"
                self._settle(task, {"state": "failed", "cause": "infrastructure", "reason": reason, "counted": False})
                continue
            self._asked.add(task)
            self.postprocessor.ask(JUDGE_ATTEMPT, task, on_reply=partial(self._settle, task))

    def conclude(self) -> bool:
        """Take the next step after every task has ended. Return True when nothing is left before the batch's end."""
        state, plan = self._state, self._batch.plan
        if self.postprocessor.busy or state.ended is not None:
            return not self.postprocessor.busy
        self._batch.kind.conclude(self._batch)
        if plan.batch_gates and state.batch_gates is None and not state.cancelled:
            self.postprocessor.ask(JUDGE_BATCH, on_reply=self._on_batch_judged)
        elif self._recorded < state.revision and self._records_now():
            self._recorded = state.revision
            self.postprocessor.ask(RECORD, on_reply=self._on_recorded)
        return not self.postprocessor.busy

    def record_afterwards(self) -> None:
        """Record the batch after its end. Should this fail, the next command that reads history does it."""
        if not self._should_record():
            _log.debug("not recording the batch: no alert, history gate or shared database needs it yet")
        elif self._recorded < self._state.revision:
            self.postprocessor.ask(RECORD, on_reply=self._on_recorded)

    def _should_record(self) -> bool:
        """Say whether the supervisor records the batch. A plain map is left to the next reader, to save it time."""
        plan = self._batch.plan
        if self._batch.kind.step is not None:
            return False
        return bool(plan.database or plan.recipe or plan.needs_history)

    def _records_now(self) -> bool:
        """Say whether the batch's end waits for its record. A large suite, which takes seconds, waits only at need."""
        plan = self._batch.plan
        needed = plan.database or plan.alerting or plan.inline or self._state.failures or os.environ.get("CI")
        return self._should_record() and bool(needed or plan.count <= MAX_RECORDED)

    def _on_recorded(self, reply: RecordReply | None) -> None:
        try:
            warnings = [self._no_reply] if reply is None else reply.get("warnings", [])
        except PacecarError as error:  # every verdict is in, and the next reader of history records them
            warnings = [str(error)]
        for message in warnings:
            self._batch.record(State.on_warn, message=message)
        if reply and reply.get("triaged"):
            self._batch.record(State.on_triaged, notes=reply["triaged"])

    def _settle(self, task: int, verdict: Verdict | None) -> None:
        self._asked.discard(task)
        # Not `infrastructure`: running the job again would not help.
        verdict = verdict or {"state": "failed", "cause": "config", "reason": self._no_reply}
        self._ingester.settle(task, self._state.running[task], verdict)

    def _on_batch_judged(self, judged: list[GateResult] | None) -> None:
        judged = judged or list(map(gates.NoValue(self._no_reply, "error").verdict, self._batch.plan.batch_gates))
        self._batch.record(State.on_judged, gates=judged)
