"""The in-task API. Outside pacecar its functions do no harm, so the same script runs alone."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pacecar.worker.reporting import CURRENT, REQUEUE_EVENT, Stopped

T = TypeVar("T")


def progress(done: float, total: float | None = None, message: str = "") -> None:
    """Report how far this task has come. It is cheap enough for an inner loop."""
    reporter = CURRENT.get()
    if reporter.listening():
        reporter.progress(done, total, message)


def track(items: Iterable[T], total: float | None = None, message: str = "") -> Iterator[T]:
    """Yield the items, and report progress as each is finished."""
    reporter = CURRENT.get()
    if not reporter.listening():
        yield from items
        return
    if total is None and isinstance(items, Sized):
        with contextlib.suppress(TypeError):  # a DataLoader over an iterable data set
            total = len(items)
    reporter.progress(0, total, message)
    for done, item in enumerate(items, 1):
        yield item
        reporter.progress(done, total, message)


def log(metrics: Mapping[str, Any] | None = None, /, step: int | None = None, **more: Any) -> None:
    """Record metrics: numbers, NumPy scalars or 0-d tensors. Nested keys are joined with dots."""
    if not (type(metrics) is dict or metrics is None or isinstance(metrics, Mapping)):
        raise TypeError(f"pacecar.log takes a mapping, such as {{'loss': 0.3}}, not a {type(metrics).__name__}")
    reporter = CURRENT.get()
    if reporter.listening():
        reporter.send({"metrics": {**(metrics or {}), **more}, "step": step, "time": time.time()})
        if reporter.must_stop and reporter.must_stop():
            raise Stopped


def params(values: Any = None, /, **more: Any) -> None:
    """Record hyperparameters: keywords, a mapping, or an object such as an argparse namespace."""
    given = values if isinstance(values, Mapping) else {} if values is None else vars(values)
    reporter = CURRENT.get()
    if reporter.listening():
        reporter.send({"params": {**given, **more}})


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Time a named stretch of the run. Stretches of one name add up."""
    reporter, began = CURRENT.get(), time.monotonic()
    try:
        yield
    finally:
        if reporter.listening():
            reporter.send({"phase": name, "seconds": time.monotonic() - began})


def output_dir() -> Path:
    """Return this attempt's folder for files to keep. Outside pacecar, it is a temporary folder."""
    return _folder(0)


def checkpoint_dir() -> Path:
    """Return a folder that survives into this task's next attempt. Outside pacecar, it is a temporary folder."""
    return _folder(1)


def requeue() -> NoReturn:
    """Exit, and ask for another attempt. Call it after saving to `checkpoint_dir()`.

    It raises SystemExit with status 75, EX_TEMPFAIL, which outside pacecar just ends the script.
    """
    reporter = CURRENT.get()
    if reporter.listening():
        reporter.write(REQUEUE_EVENT + b"\n")
    raise SystemExit(75)


def _folder(which: int) -> Path:
    path = (CURRENT.get().folders() or _scratch())[which]
    path.mkdir(parents=True, exist_ok=True)
    return path


@functools.cache
def _scratch() -> tuple[Path, Path]:
    import tempfile

    top = Path(tempfile.mkdtemp(prefix="pacecar-"))
    return top / "output", top / "checkpoint"
