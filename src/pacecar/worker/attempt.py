"""An attempt as its agent follows it: its output, its limits, what it uses, and its ending."""

from __future__ import annotations

import contextlib
import json
import math
import re
import signal
import threading
import time
from pathlib import Path

from pacecar.core import hardware, macos, messages
from pacecar.core.journal import to_json
from pacecar.core.messages import EVENTS, STDERR, STDOUT, UNKNOWN, Ending, EndingDetail
from pacecar.core.plan import Job
from pacecar.core.processes import Process
from pacecar.core.units import show_duration, show_size
from pacecar.worker.capture import Capture, tells_of_sigterm
from pacecar.worker.child import Child
from pacecar.worker.context import JobContext
from pacecar.worker.reporting import REQUEUE_EVENT
from pacecar.worker.runner_protocol import CallResult

# Imports may take longer than a short task's timeout, but a start-up that hangs must end too.
MIN_STARTUP = 300.0
GPU_SECONDS = 2.0


class LiveAttempt:
    """An attempt that the journal knows to be under way. Its times are by the monotonic clock, which runners share."""

    def __init__(self, context: JobContext, task: int, number: int, granted: float) -> None:
        self._outbox, self._masker, self._job = context.worker.outbox, context.masker, context.job
        self.task, self.number, self.granted = task, number, granted
        self.opened = time.monotonic()  # limits count from here: `granted` may be before a long `setup`
        self.began: float | None = None
        self.suspended = 0.0  # seconds since it began that its timeout does not count
        self.stopped: EndingDetail | None = None  # why we ended it. This outranks however it then exits
        self.warned: EndingDetail | None = None  # of its time limit. If it then exits well, it may only have saved
        self.memory = UNKNOWN  # the highest sample
        self.gpu: EndingDetail = {}
        self.warnings: list[str] = []
        self._wall = time.time() - (time.monotonic() - granted)
        self._offset = self._outbox.send(messages.BEGIN, messages.Begin(task=task, attempt=number, granted=self._wall))
        self.capture = Capture(context, task, number)

    def begin(self, at: float) -> None:
        self.began = self.capture.active = at
        self.capture.send_piece(messages.RUNNING, to_json(max(0.0, at - self.granted)))

    def excuse(self, seconds: float, now: float) -> None:
        """Keep a suspension from counting against the attempt's limits."""
        self.opened += seconds
        self.suspended += 0.0 if self.began is None else seconds
        self.capture.active = min(now, self.capture.active + seconds)

    def end(
        self,
        at: float,
        ok: bool,
        detail: EndingDetail,
        cpu: float = UNKNOWN,
        memory: int = UNKNOWN,
        result: bytes = b"",
    ) -> None:
        self.capture.close()
        if interruption := self._interruption(detail.get("exit_code")):
            ok, result, detail = False, b"", detail | interruption
        if not ok and self._masker.finds(result):
            result = b""  # an exception that quotes a secret arrives as masked text only
        if dropped := self.capture.dropped_events:
            self.warnings.append(dropped)
            detail = detail | {"incomplete": True}
        if warnings := detail.get("warnings", []) + self.warnings:
            detail = detail | {"warnings": warnings}
        detail = self._masker.mask_values(detail) | self.gpu
        self._outbox.endings.append(
            Ending(
                self.task,
                self.number,
                messages.BAD if not ok else messages.NOTED if warnings else messages.GOOD,
                0 if self.capture.silent else self._offset,
                self._wall,
                startup=max(0.0, (at if self.began is None else self.began) - self.granted),
                run=UNKNOWN if self.began is None else max(0.0, at - self.began),
                cpu=cpu,
                memory=max(memory, self.memory),
                result=result,
                detail=to_json(detail) if detail else b"",
            )
        )

    def _interruption(self, status: int | None) -> EndingDetail | None:
        """Return why the attempt has not run to its end, however it exited."""
        if self.stopped:
            return self.stopped
        if self.capture.asked_for_requeue or status in self._job.requeue_on:
            how = "called pacecar.requeue()" if self.capture.asked_for_requeue else f"exited with status {status}"
            return {"cause": "preempted", "reason": f"it {how}, to ask for another attempt", "resumable": True}
        return self.warned or ({"sigterm": True} if self.capture.got_sigterm else None)


class BufferedAttempt:
    """An attempt at a function call. While it is short and quiet, it costs only one row of the journal, at its end.

    Until then its output is held here. Once it is announced it has a `LiveAttempt`, which viewers can follow.
    `granted` is None for a call that has no start-up time.
    """

    __slots__ = ("_context", "_output", "_room", "began", "granted", "live", "number", "task")

    def __init__(self, context: JobContext, task: int, number: int, granted: float | None = None) -> None:
        self._context, self.task, self.number = context, task, number
        self.granted = granted
        self.began: float | None = None
        self.live = context.opened.pop(task, None)
        self._output: dict[int, bytes] = {}  # by STDOUT, STDERR or EVENTS
        self._room = context.most_buffered

    def begin(self, at: float) -> None:
        self.began = at
        if self.live:
            self.live.begin(at)

    def write(self, kind: int, data: bytes) -> None:
        """Take what the call printed or reported. Too much of that, a bar or an interruption announces it."""
        if self.live:
            self.live.capture.write(kind, data)
            return
        self._output[kind] = self._output.get(kind, b"") + data
        self._room -= len(data)
        if self._room < 0 or b"\r" in data or tells_of_sigterm(data) or REQUEUE_EVENT in data:
            self.announce()

    def announce(self) -> LiveAttempt:
        """Write to the journal that the attempt is under way, unless that has been done."""
        if self.live is None:
            if self.granted is None:
                self.granted = self.began = self.began or time.monotonic()
            self.live = LiveAttempt(self._context, self.task, self.number, self.granted)
            if self.began is not None:
                self.live.begin(self.began)
            for kind, data in self._output.items():
                self.live.capture.write(kind, data)
        return self.live

    def finish(self, report: CallResult, clock_offset: float) -> None:
        """Write the attempt's ending. `clock_offset` is the wall clock less the monotonic one."""
        (ok, ended, cpu, memory, result, detail), began = report, self.began
        if self.live or not ok or began is None:
            self.announce().end(ended, ok, json.loads(detail or b"{}"), cpu, memory, result)
            return
        granted, held = self.granted or began, self._output
        startup = began - granted if began > granted else 0.0
        row = self.task, self.number, messages.GOOD, 0, granted + clock_offset, startup, ended - began, cpu, memory
        data = held.get(STDOUT, b""), held.get(STDERR, b""), held.get(EVENTS, b""), result, detail
        self._context.worker.outbox.endings.append(Ending._make(row + data))


def timed_out(job: Job, running: float, silent: float) -> EndingDetail | None:
    """Return why to stop an attempt that has run, and has been silent, for so many seconds, or None."""
    if job.timeout and running > job.timeout:
        detail: EndingDetail = {"cause": "timeout", "reason": f"timed out after {show_duration(job.timeout)}"}
        return detail | {"resumable": True} if job.on_timeout == "resume" else detail
    if job.stall and silent > job.stall:
        return {"cause": "timeout", "reason": f"stalled: no output, progress or metric for {show_duration(job.stall)}"}
    return None


class AttemptMonitor:
    """Samples the memory and GPUs that a live attempt uses, and checks its limits."""

    def __init__(self, attempt: LiveAttempt, context: JobContext) -> None:
        self.attempt, self._job = attempt, context.job
        self._devices = hardware.granted_gpus(context.env) if self._job.resources.gpus else []
        self._sample_at = attempt.granted + 0.1
        self._gpu_at = attempt.granted + 0.5
        self._gpu_thread: threading.Thread | None = None
        self._utilization: list[float] = []
        self._note_at = attempt.opened + 1.0
        self._warn_at = 0.0

    def warn_if_due(self, now: float, child: Child, deadline: float) -> None:
        """Send the job's `signal` ahead of its timeout, or of the worker's `deadline`, once a process handles it."""
        attempt, job = self.attempt, self._job
        if not job.signal or attempt.began is None or attempt.warned or now < self._warn_at:
            return
        timeout = attempt.began + attempt.suspended + (job.timeout or math.inf)
        if now < min(timeout, deadline) - job.signal_lead:
            return
        if child.warn(signal.Signals[job.signal]):
            limit = (
                f"its timeout of {show_duration(job.timeout or 0)}"
                if timeout < deadline
                else "the cluster's time limit"
            )
            reason = f"it ended after {job.signal}, which warned it of {limit}"
            # The cluster's limit is on a worker of many calls, and is not one call's fault.
            resumable = job.on_timeout == "resume" or (deadline <= timeout and job.call is not None)
            attempt.warned = {"cause": "timeout", "reason": reason, "resumable": resumable, "warned": True}
            attempt.capture.add_note(f"sent {job.signal}, ahead of {limit}")
        elif not self._warn_at:
            attempt.capture.add_note(f"{job.signal} is due, but is held back until a process handles it")
        self._warn_at = now + 0.5

    def next_due(self) -> float:
        """Return when a sample or a limit is next due, unless the attempt shows a sign of life before that."""
        attempt, job = self.attempt, self._job
        if attempt.began is None or job.signal:
            return 0.0
        timeout = attempt.began + attempt.suspended + (job.timeout or math.inf)
        stall = attempt.capture.active + (job.stall or math.inf)
        return min(timeout, stall, self._sample_at, self._gpu_at if self._devices else math.inf)

    def broken_limit(self, now: float, child: Child | None) -> EndingDetail | None:
        """Return why the attempt must be stopped, or None."""
        attempt, job = self.attempt, self._job
        if attempt.began is None:
            limits = [limit for limit in (job.timeout, job.stall) if limit]
            if limits and not job.ready and now - attempt.opened > (limit := max(MIN_STARTUP, min(limits))):
                return {"cause": "timeout", "reason": f"it had not begun after {show_duration(limit)} of start-up"}
        elif late := timed_out(job, now - attempt.began - attempt.suspended, now - attempt.capture.active):
            return late
        if not (child and child.stopped):
            self._note_at = now + 1.0
        elif now >= self._note_at:
            self._note_at = math.inf
            attempt.capture.add_note("its process has been stopped by a signal, and waits for SIGCONT")
        self._sample_gpus(now)
        return self._sample_memory(now, child) if child and now >= self._sample_at else None

    def _sample_memory(self, now: float, child: Child) -> EndingDetail | None:
        limit = self._job.resources.memory
        members, age = child.sample(), now - self.attempt.granted
        # The peak of a lone process is known exactly at its end.
        pause = min(0.5, age / 10) if limit else min(2.0, age / 10) if len(members) > 1 else min(10.0, age / 2)
        self._sample_at = now + max(0.1, pause)
        used = sum(process.memory for process in members)
        if len(members) > 1 and used > self.attempt.memory:  # forked processes share most of their pages
            used = _proportional_memory(members, b"Pss") or used
        self.attempt.memory = max(self.attempt.memory, used)
        # Mapped files can be dropped at any time, so they do not count against the limit.
        if limit and used > limit and (held := _proportional_memory(members, b"Pss_Anon|Pss_Shmem") or used) > limit:
            reason = f"it used {show_size(held)} of memory, over the {show_size(limit)} that it asked for"
            return {"cause": "out_of_memory", "reason": reason}
        return None

    def _sample_gpus(self, now: float) -> None:
        if self._devices and now >= self._gpu_at and not (self._gpu_thread and self._gpu_thread.is_alive()):
            self._gpu_at = now + min(10.0, max(GPU_SECONDS, (now - self.attempt.granted) / 20))
            self._gpu_thread = threading.Thread(target=self._query_gpus, daemon=True)  # it can take seconds
            self._gpu_thread.start()

    def _query_gpus(self) -> None:
        rows = hardware.query_gpus("index", "uuid", "memory.used", "utilization.gpu")
        ours = [row for row in rows if any(hardware.is_gpu(name, row[0], row[1]) for name in self._devices)]
        gpu = self.attempt.gpu.copy()
        with contextlib.suppress(ValueError):  # "[N/A]"
            if ours:
                gpu["gpu_memory"] = max(gpu.get("gpu_memory", 0), sum(int(float(row[2])) for row in ours) << 20)
                self._utilization.append(sum(float(row[3]) for row in ours) / len(ours))
                gpu["gpu_utilization"] = sum(self._utilization) / len(self._utilization)
        self.attempt.gpu = gpu


def _proportional_memory(members: list[Process], fields: bytes) -> int:
    """Return memory with shared pages split among their users, or 0 where the system does not say."""
    total = 0
    for process in members:
        total += macos.footprint(process.pid)
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()
            total += sum(map(int, re.findall(rb"^(?:%s): +(\d+)" % fields, text, re.MULTILINE))) * 1024
    return total
