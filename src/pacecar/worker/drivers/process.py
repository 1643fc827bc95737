"""Runs a map's calls in a runner process. `worker/runner_protocol.py` says what passes between the two."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import time
from collections import deque

from pacecar.core import code_digests
from pacecar.core.debug_log import Logger
from pacecar.core.journal import to_json
from pacecar.core.messages import Assignment, EndingDetail
from pacecar.worker import runner_protocol
from pacecar.worker.capture import EventsFile
from pacecar.worker.child import Child, Pipe
from pacecar.worker.context import JobContext
from pacecar.worker.drivers.calls import CallDriver
from pacecar.worker.runner_protocol import BEGAN, ENDED, CallResult

_log = Logger(__name__)
_POLL_SECONDS = 0.004  # while calls are short, being woken for each one would cost more than the calls
_SELF_STOP_SECONDS = 0.5  # for a trial to reach its next `pacecar.log`, before it gets SIGTERM


class MarkedStream:
    """One output stream, cut at the runner's markers. The first part belongs to the current call."""

    def __init__(self, marker: bytes) -> None:
        self._marker, self._carry = marker, b""
        self._parts = deque([b""])

    def feed(self, data: bytes) -> None:
        first, *more = (self._carry + data).split(self._marker)
        parts = [self._parts.pop() + first, *more]
        start = parts[-1].rfind(self._marker[:1], -len(self._marker))
        torn = start != -1 and self._marker.startswith(parts[-1][start:])
        parts[-1], self._carry = (parts[-1][:start], parts[-1][start:]) if torn else (parts[-1], b"")
        self._parts.extend(parts)

    def finished(self) -> bytes:
        """Return the remaining output of a call that has ended."""
        return self._parts.popleft() if len(self._parts) > 1 else self.partial()

    def partial(self) -> bytes:
        """Return what the current call has printed since the last look."""
        part, self._parts[0] = self._parts[0], b""
        return part

    def rest(self) -> bytes:
        return b"".join(self._parts) + self._carry


class RunnerConnection:
    """The sockets and the pipe to one runner."""

    def __init__(self) -> None:
        self.marker = b"\0" + os.urandom(8).hex().encode()
        self.stdout, self.stderr = MarkedStream(self.marker), MarkedStream(self.marker)
        self.reports = Pipe()
        self.unread = b""
        self.unsent = b""
        self._chunks, self._far_chunks = socket.socketpair()
        self._tokens, self._far_tokens = socket.socketpair()
        self._chunks.setblocking(False)
        self._serial = 0
        self.far_ends = (self._far_chunks.fileno(), self._far_tokens.fileno(), self.reports.far_end)

    def send(self, message: bytes = b"") -> None:
        self.unsent += runner_protocol.with_length(message) if message else b""
        with contextlib.suppress(BlockingIOError):
            while self.unsent:
                self.unsent = self.unsent[self._chunks.send(self.unsent) :]

    def send_chunk(self, chunk: Assignment) -> None:
        self._serial = (self._serial + 1) % 256
        self.send(chunk.encode())
        self.grant(len(chunk.tasks))

    def grant(self, count: int) -> None:
        self._tokens.sendall(bytes([self._serial]) * count)

    def withdraw(self) -> int:
        count = 0
        with contextlib.suppress(BlockingIOError):
            while tokens := self._far_tokens.recv(65536, socket.MSG_DONTWAIT):
                count += len(tokens)
        return count

    def disconnect(self) -> None:
        self._tokens.close()

    def close(self) -> None:
        for end in (self._chunks, self._far_chunks, self._tokens, self._far_tokens):
            end.close()
        os.close(self.reports.fd)
        os.close(self.reports.far_end)


class ProcessDriver(CallDriver):
    def __init__(self, context: JobContext) -> None:
        super().__init__(context)
        self.chunked = not self.job.isolate
        self._events = EventsFile(self.worker.folder.events(self.worker.id))
        self._runner: RunnerConnection | None = None
        self._last_result: CallResult | None = None  # waits for the runner to exit, so that atexit output is in its log
        self._flooded = False
        self._terminate_at = math.inf

    def _send_chunk(self, chunk: Assignment) -> None:
        self._events.reset()
        self._terminate_at = math.inf
        if self.child and self.child.poll(time.monotonic()):
            self._discard()
        if runner := self._runner or self._spawn():
            runner.send_chunk(chunk)

    def _spawn(self) -> RunnerConnection | None:
        runner, env = RunnerConnection(), self.context.env | {"PACECAR_FOLDER": str(self.worker.folder.path)}
        if failure := self.start_runner("runner", env, runner.far_ends):
            runner.close()
            self._abort(time.monotonic(), failure)
            return None
        self._runner, self.warnings = runner, code_digests.edited(self.job.sources)
        runner.send(to_json(self.runner_setup()))
        runner.send(runner.marker)
        return runner

    def _withdraw(self) -> int:
        assert self._runner
        count = self._runner.withdraw()
        if count == self.remaining:
            self._runner.grant(1)
        return count

    def has_new_events(self) -> bool:
        return self._events.has_more()

    def stoppable(self) -> bool:
        return self._last_result is None and super().stoppable()

    def interruptible(self) -> bool:
        return self._last_result is None and super().interruptible()

    def stop(self, why: EndingDetail, grace: float) -> None:
        """Ask a pruned trial to stop by itself, since a new runner would have to import everything again."""
        attempt = self.attempt
        if self.job.prunes and why.get("cancelled") and self._runner and attempt and attempt.began is not None:
            self.log_stop(attempt.task, why)
            attempt.stopped, self._terminate_at = why, time.monotonic() + _SELF_STOP_SECONDS
            self._runner.send_chunk(Assignment([], [], []))
        else:
            super().stop(why, grace)

    def advance(self, now: float) -> None:
        child, runner = self.child, self._runner
        if not child or not runner:
            return
        runner.send()
        gone = child.poll(now)
        # In this order: all that is counted or read before a report is missing belongs to the current call.
        events_size = self._events.size()
        runner.unread += runner.reports.read()
        stdout, stderr = child.read()
        self._flooded = len(stdout) + len(stderr) + len(runner.unread) > 32 << 10
        runner.stdout.feed(stdout)
        runner.stderr.feed(stderr)
        self._read_reports(child, runner)
        if gone:
            self._runner_ended(child, runner, now)
            return
        output = runner.stdout.partial(), runner.stderr.partial(), self._events.take(events_size)
        if self._call.began is None:
            child.resume()
        if self.busy:
            self._write(*output)
            self._announce_if_slow(now)
            if now >= self._terminate_at:
                child.terminate(self.job.grace)
        if self._last_result and now - self._last_result.ended > self.job.grace:
            child.terminate(1.0)

    def _read_reports(self, child: Child, runner: RunnerConnection) -> None:
        data, at, size = runner.unread, 0, len(runner.unread)
        while at + BEGAN.size <= size:
            if not data[at]:
                self._call.begin(BEGAN.unpack_from(data, at)[1])
                at += BEGAN.size
                continue
            if at + ENDED.size > size:
                break
            flags, ended, cpu, memory, events_size, result_size, detail_size = ENDED.unpack_from(data, at)
            middle = at + ENDED.size + result_size
            if middle + detail_size > size:
                break
            result, at = data[at + ENDED.size : middle], middle + detail_size
            report = CallResult(bool(flags & runner_protocol.IS_OK), ended, cpu, memory, result, data[middle:at])
            self._write(runner.stdout.finished(), runner.stderr.finished(), self._events.take(events_size))
            if flags & runner_protocol.IS_LAST or ((live := self._call.live) and live.stopped and child.ending):
                self._last_result = report
                runner.withdraw()
                runner.disconnect()
                self.worker.outbox.give_back(self._truncate(self._position + 1), "its runner is leaving")
            else:
                self._finish(report)
        runner.unread = data[at:]

    def _runner_ended(self, child: Child, runner: RunnerConnection, now: float) -> None:
        _log.debug("the runner of worker %s has ended with status %s", self.worker.id, child.status)
        if self.busy:
            self._write(runner.stdout.rest(), runner.stderr.rest(), self._events.take(self._events.size()))
            if self._last_result:
                self._finish(self._last_result)
            else:
                self._abort(child.exited or now, child.exit_detail() | {"no_result": True})
        self._discard()

    def _discard(self) -> None:
        self.kill()
        if self._runner:
            self._runner.close()
        self._runner = self._last_result = None

    def wait_for(self) -> tuple[list[int], float]:
        fds, longest = super().wait_for()
        if not self._runner or not self.busy:
            return fds, longest
        if self._runner.unsent or (self.remaining > 8 and not self.attempt and not self._flooded):
            return [], 0.001 if self._runner.unsent else _POLL_SECONDS
        return [*fds, self._runner.reports.fd], longest if self.attempt else 0.03

    def close(self) -> None:
        if self.child and self._runner and not self.busy:
            self._runner.disconnect()  # it exits by itself, which runs atexit hooks
            self.await_exit()
        self._discard()
        self._events.close()
