"""Carries the in-task API's metrics and progress from a task to its agent."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pacecar.core import nfs, ranks
from pacecar.core.folder import Folder
from pacecar.core.journal import to_json
from pacecar.core.strict_json import plain
from pacecar.worker.masking import Masker

PROGRESS_SECONDS = 0.1
REQUEUE_EVENT = b'{"requeue":true}'
_APPEND = os.O_WRONLY | os.O_APPEND


@functools.lru_cache(maxsize=1)
def _masker(*values: str) -> Masker:
    return Masker(values)


@functools.cache
def _opened(path: str) -> tuple[int, os.stat_result] | None:
    """Open the events file for good, except on NFS, where only a close sends a line on to the agent's host."""
    return None if nfs.is_networked(Path(path)) else (fd := os.open(path, _APPEND), os.fstat(fd))


def _held_open(path: str) -> int | None:
    """Return the events file's descriptor. The task may have closed it, and given its number to a file of its own."""
    if not (held := _opened(path)):
        return None
    try:
        if os.path.samestat(os.fstat(held[0]), held[1]):
            return held[0]
    except OSError:
        pass
    _opened.cache_clear()
    return _held_open(path)


class Stopped(BaseException):
    """Ends a search's trial from inside `pacecar.log`. It is no `Exception`, so that `except Exception` lets it by."""


class Reporter:
    """Reports for a task that has a process of its own, and learns from its environment where to write."""

    sample: int | None = None  # its number within its row, in an evaluation
    step: int | None = None  # of an RL loop
    workers = 1  # that share a limit

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.must_stop: Callable[[], bool] | None = None  # a runner's, and not its forks'
        self._lock = threading.RLock()  # a SIGTERM handler may report while the code under it does
        self._progress: tuple[Any, Any, str] | None = None
        self._progress_due = 0.0
        self._timer: threading.Timer | None = None

    def listening(self) -> bool:
        return "PACECAR_EVENTS" in os.environ

    def write(self, line: bytes) -> None:
        """Append the line in one write, so that a kill loses none, and processes' lines do not mix."""
        try:
            held = _held_open(path := os.environ["PACECAR_EVENTS"])
            fd = os.open(path, _APPEND) if held is None else held
        except (FileNotFoundError, KeyError):  # it has outlived its task
            return
        try:
            os.write(fd, line)
        finally:
            if held is None:
                os.close(fd)

    def folders(self) -> tuple[Path, Path] | None:
        """Return the attempt's output folder and checkpoint folder, or None outside a task."""
        env = os.environ
        if "PACECAR_FOLDER" in env and "PACECAR_TASK" in env:
            folder, task = Folder(Path(env["PACECAR_FOLDER"])), int(env["PACECAR_TASK"])
            return folder.output(task, int(env["PACECAR_ATTEMPT"])), folder.checkpoint(task)
        if "PACECAR_OUTPUT_DIR" in env and "PACECAR_CHECKPOINT_DIR" in env:
            return Path(env["PACECAR_OUTPUT_DIR"]), Path(env["PACECAR_CHECKPOINT_DIR"])
        return None

    def waiting(self, since: float | None = None) -> contextlib.AbstractContextManager[None]:
        """Mark a wait for a rate limit, which an evaluation counts apart from work."""
        return contextlib.nullcontext()

    def before_request(self) -> None:
        """Raise if the evaluation may make no more requests."""

    def after_request(self, usage: dict[str, float]) -> None:
        """Check that the evaluation's budget can count this request."""

    def add_messages(self, messages: list[dict[str, Any]]) -> None:
        """Add to the sample's transcript."""

    def earlier_messages(self) -> list[dict[str, Any]]:
        """Return the transcript of the sample's last attempt, if that was cut off through no fault of its own."""
        return []

    def batch_id(self) -> str | None:
        return os.environ.get("PACECAR_BATCH")

    def send(self, event: dict[str, Any]) -> None:
        event = plain(event)
        if rank := ranks.current():
            event[ranks.KEY] = rank
        if secrets := os.environ.get("PACECAR_SECRETS"):  # the agent masks too, but only after the file has it
            event = _masker(*(os.environ.get(name, "") for name in secrets.split())).mask_values(event)
        self.write(to_json(event) + b"\n")

    def progress(self, done: Any, total: Any, message: str) -> None:
        """Note progress, cheaply enough for an inner loop. The last value is always sent, if a little later."""
        self._progress = (done, total, message)
        if self._timer:
            return
        wait = self._progress_due - time.monotonic()
        if wait <= 0:
            self._send_progress()
            return
        timer = self._timer = threading.Timer(wait, self._send_progress)
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # at exit, when `finish` will send it
            timer.start()

    def _send_progress(self) -> None:
        with self._lock:
            self._progress_due, self._timer = time.monotonic() + PROGRESS_SECONDS, None
            progress, self._progress = self._progress, None
            if progress:
                self.send({"progress": dict(zip(("done", "total", "message"), progress, strict=True))})

    def finish(self) -> None:
        if self._progress_due:
            if timer := self._timer:
                timer.cancel()
            self._send_progress()
            self._progress_due = 0.0


PROCESS = Reporter()
CURRENT: ContextVar[Reporter] = ContextVar("pacecar_reporter", default=PROCESS)  # an inline task has its own

atexit.register(PROCESS.finish)
os.register_at_fork(after_in_child=PROCESS.reset)
os.register_at_fork(after_in_child=lambda: CURRENT.set(PROCESS))  # an inline task's agent is not in the child
