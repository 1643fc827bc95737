"""Loads and calls the user's function, and turns what comes of the call into an `Outcome`."""

from __future__ import annotations

import contextlib
import errno
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from types import CoroutineType, FunctionType
from typing import TYPE_CHECKING, Any

import cloudpickle

from pacecar.core.errors import is_disk_full
from pacecar.core.folder import Folder
from pacecar.core.journal import to_json
from pacecar.core.messages import IN_FILE, EndingDetail
from pacecar.core.units import show_size
from pacecar.worker import http_errors, pickling
from pacecar.worker.reporting import Stopped
from pacecar.worker.runner_protocol import Outcome, RunnerSetup

if TYPE_CHECKING:
    import asyncio

UNAWAITED = "returned a coroutine. Add the missing await"


def load_function(folder: Folder, setup: RunnerSetup) -> Any:
    sys.path[:] = dict.fromkeys(setup["path"] + sys.path)
    _check_version(setup["version"])
    function = pickling.load(b"", lambda: folder.submitted(setup["function"]))
    for each in pickling.functions_in(function):
        _add_to_main(each)
    if setup["logging"]:
        __import__("logging").basicConfig(**setup["logging"])
    return function


def _check_version(submitted: str) -> None:
    """Refuse a function from another version of Python, whose bytecode would crash the process."""
    if (version := f"{sys.version_info.major}.{sys.version_info.minor}") != submitted:
        raise RuntimeError(
            f"it was pickled by Python {submitted}, but the worker has Python {version} ({sys.executable}). "
            f"Use an image, or a `python`, with Python {submitted}"
        )


def _add_to_main(function: Any) -> None:
    """Put the main script's functions and classes where plain pickle looks, as multiprocessing needs."""
    function = getattr(function, "func", function)
    for value in (function, *getattr(function, "__globals__", {}).values()):
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            setattr(sys.modules["__main__"], value.__name__, value)


def load_input(folder: Folder, payload: bytes) -> Any:
    return pickling.load(b"" if payload[:1] == IN_FILE else payload, lambda: folder.submitted(payload[1:].decode()))


class Caller:
    """Calls a map's function, which may be a coroutine function, on one input at a time."""

    def __init__(self, folder: Folder, function: Callable[..., Any], star: bool, result_limit: int) -> None:
        self._folder, self._function, self._star, self._limit = folder, function, star, result_limit
        self._loop: asyncio.AbstractEventLoop | None = None
        self._awaited: asyncio.Task[Any] | None = None

    def call(self, argument: Any, task: int, attempt: int) -> Outcome:
        try:
            value = self._function(*argument) if self._star else self._function(argument)
            if isinstance(value, CoroutineType):
                value = self._await(value)
        except Stopped:
            return False, b"", b""
        except BaseException as error:
            return failure(error)
        return store_result(value, lambda: self._folder.result(task, attempt), self._limit)

    def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        # One loop for all calls, since an async client that the function keeps is tied to its loop.
        loop = self._loop = self._loop or asyncio.new_event_loop()
        self._awaited = loop.create_task(coroutine)
        try:
            return loop.run_until_complete(self._awaited)
        finally:
            self._awaited = None
            if leftovers := asyncio.all_tasks(loop):
                for leftover in leftovers:
                    leftover.cancel()
                loop.run_until_complete(asyncio.wait(leftovers, timeout=1))

    def cancel(self) -> bool:
        """Cancel the running call from another thread.

        Return False if it is no coroutine, and so cannot be cancelled.
        """
        if (awaited := self._awaited) and self._loop:
            self._loop.call_soon_threadsafe(awaited.cancel)
        return awaited is not None

    def close(self) -> None:
        if self._loop:
            self._loop.close()


def store_result(value: Any, path: Callable[[], Path], limit: int) -> Outcome:
    """Pickle a call's value: into the outcome if it is small, or else into the file at `path`."""
    if isinstance(value, CoroutineType):
        value.close()
        return failure_with_reason("code", f"it {UNAWAITED}")
    try:
        if result := pickling.dump(value, path, limit, to_caller=True):
            return True, result, b""
        return True, b"", to_json(EndingDetail(result_size=path().stat().st_size))
    except pickling.TooLarge:
        advice = "Write it to pacecar.output_dir(), or raise limits.result in config.yaml"
        return failure_with_reason("config", f"its result is over the limit of {show_size(limit)}. {advice}")
    except Exception as error:
        if is_disk_full(error):
            return failure_with_reason("infrastructure", f"its result cannot be stored: the disk is full ({error})")
        return failure(error, f"its result (of type {type(value).__name__}) cannot be pickled")


def failure_with_reason(cause: str, reason: str) -> Outcome:
    return False, b"", to_json(EndingDetail(cause=cause, reason=reason))


def failure(error: BaseException, during: str = "", cause: str | None = None) -> Outcome:
    """Print the traceback to the task's log, and return the outcome of a call that raised.

    The exception goes as text too, in case its pickle is of no use.
    """
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("pacecar.worker.", "asyncio.")):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    text = text if len(text) < 1 << 16 else f"{text[: 1 << 15]}\n[...]\n{text[-(1 << 15) :]}"
    with contextlib.suppress(Exception):
        sys.stderr.write(text)
    shown = http_errors.deciding(error)
    try:
        message = str(shown)[:2000]
    except Exception:
        message = "<its message cannot be made>"
    line = f"{type(shown).__name__}: {message}".removesuffix(": ")
    detail = EndingDetail(exception=f"{during}: {line}" if during else line, traceback=text)
    detail |= http_errors.classify(error)
    if isinstance(error, SystemExit):
        detail["exception"] = f"it called sys.exit({error.code!r}) and returned no result"
        detail |= {"exit_code": error.code} if isinstance(error.code, int) else {}
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        cause = "out_of_memory"
    if cause:
        detail["cause"] = cause
    try:
        pickled = cloudpickle.dumps(error)
    except Exception:
        pickled = b""
    return False, pickled if len(pickled) <= pickling.SMALL else b"", to_json(detail)
