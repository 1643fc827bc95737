"""The state that requests share: history, which may be down, and the batches that have been opened."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pacecar.core import nfs
from pacecar.core.errors import PacecarError
from pacecar.history import queries, recorder
from pacecar.history.database import History, HistoryUnreachable
from pacecar.store import home
from pacecar.store.log_views import GrowingLog
from pacecar.store.siblings import NameOfSeveral
from pacecar.web.batch_source import BatchSource, BatchSummary, FolderSource, HistorySource, LruCache
from pacecar.web.query import Missing

T = TypeVar("T")

_CATCH_UP_SECONDS = 15.0
_MAX_BACKOFF_SECONDS = 30.0


class Dashboard:
    """The state of one running dashboard. Requests on several threads use it at once."""

    def __init__(self) -> None:
        self.history_problem: str | None = None  # why history was unreachable, when it was last tried
        self._history: History | None = None
        self._retry_at = -math.inf  # until then history is not tried, so that pages do not each wait for it to fail
        self._opening = threading.Lock()
        self._open = LruCache[FolderSource](48)
        self._logs = LruCache[GrowingLog](6)
        self._ended: dict[str, tuple[tuple[Path, Path], BatchSummary]] = {}  # with the files that would reopen each
        self._cache = LruCache[tuple[float, Any]](256)

    @contextlib.contextmanager
    def history(self) -> Iterator[History]:
        """Give the history database, or raise HistoryUnreachable."""
        if (began := time.monotonic()) < self._retry_at:
            raise HistoryUnreachable(self.history_problem)
        try:
            with self._opening:
                try:
                    self._history = self._history or History()
                except (PacecarError, OSError) as error:
                    raise HistoryUnreachable(str(error)) from None
            yield self._history
        except HistoryUnreachable as error:
            now = time.monotonic()
            self.history_problem, self._retry_at = str(error), now + min(_MAX_BACKOFF_SECONDS, 5 * (now - began))
            raise
        self.history_problem = None

    def try_history(self, read: Callable[[History], T]) -> T | None:
        """Return `read(history)`, or None while history is down. It is for data that a page can do without."""
        try:
            with self.history() as history:
                return read(history)
        except HistoryUnreachable:
            return None

    def cached(self, key: Hashable, work: Callable[[], T]) -> T:
        """Return `work()`. The result is reused for ten times the CPU time that it took, by every page."""

        def timed() -> tuple[float, T]:
            began, result = time.thread_time(), work()
            return time.monotonic() + 10 * (time.thread_time() - began), result

        result: T = self._cache.get(key, timed, lambda known: time.monotonic() < known[0])[1]
        return result

    def record_in_background(self, stopping: threading.Event) -> None:
        """Record the batches that ended without being recorded, until the server stops."""
        while True:
            began = time.thread_time()
            self.try_history(recorder.catch_up)
            if stopping.wait(max(_CATCH_UP_SECONDS, 10 * (time.thread_time() - began))):
                return

    def close(self) -> None:
        if self._history:
            self._history.close()

    @contextlib.contextmanager
    def batch(self, reference: str, whole: bool = False) -> Iterator[BatchSource]:
        """Give a batch from its folder, locked, or else from history. Only history has it as one `whole` run."""
        try:
            header = None if whole else home.find(reference)
        except NameOfSeveral as error:
            raise Missing(str(error)) from None
        except PacecarError:
            header = None
        if header:
            with self._open_folder(header) as source:
                yield source
            return
        with self.history() as history:
            try:
                row = queries.get_batch(history, reference) or queries.find_batch(history, reference)
            except HistoryUnreachable:
                raise
            except PacecarError:
                raise Missing(f"There is no batch {reference!r}, here or in history.") from None
            yield HistorySource(history, row)

    @contextlib.contextmanager
    def _open_folder(self, header: home.Header) -> Iterator[FolderSource]:
        source = self._open.get(header.folder.id, lambda: FolderSource(header, self._logs))
        with source.view.lock:
            source.view.refresh()
            yield source

    def unrecorded(self) -> list[BatchSummary]:
        """Return the local batches, running ones included, that history lacks as they are now. Newest come first."""
        summaries = []
        for header in self.cached("headers", _unrecorded):
            folder = header.folder
            if (known := self._ended.get(folder.id)) and not any(map(nfs.exists, known[0])):
                summaries.append(known[1])
            else:
                with contextlib.suppress(PacecarError, OSError), self._open_folder(header) as source:
                    summaries.append(summary := source.summary())
                    if summary.ended:
                        view = source.view  # a loop's next step brings a revision, and no new supervisor
                        reopening = folder.ledger(view.owners + 1), folder.plan(view.state.revision + 1)
                        self._ended[folder.id] = reopening, summary
        return summaries

    def running(self) -> Iterator[FolderSource]:
        """Yield the batches that have not ended. Each stays locked until the next is asked for."""
        for summary in (summary for summary in self.unrecorded() if not summary.ended):
            with contextlib.ExitStack() as stack:
                try:
                    source = stack.enter_context(self._open_folder(home.find(summary.id)))
                except (PacecarError, OSError):  # it has just been removed
                    continue
                yield source


def _unrecorded() -> list[home.Header]:
    return [header for header in home.headers() if not recorder.is_recorded(header.folder)]
