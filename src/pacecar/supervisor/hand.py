"""The supervisor's end of one worker."""

from __future__ import annotations

import time
from typing import Any

from pacecar.core import journal, records
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Resources
from pacecar.core.state import Worker
from pacecar.engines.base import Engine
from pacecar.supervisor.intake import News
from pacecar.worker.links import Bell

_DRAIN_MARGIN = 5.0


class Hand:
    def __init__(self, folder: Folder, worker: Worker, engine: Engine, news: News) -> None:
        self.worker, self.engine, self.news = worker, engine, news
        self.resources = Resources(**worker.resources)
        self.remote = not engine.shares_files(engine.pool)
        self.bell: Bell | None = None
        self.env: dict[str, str] = {}
        self.job: Job | None = None  # whose settings it has, or for which it was hired
        self.introduced = False
        self.chunk = 0  # the size of its last assignment
        self.dismissed = False
        self.adopted = False  # and not heard from since
        self.lifetime: float | None = None
        self.silent = 0.0
        self.idle_since: float | None = None
        self.active = self.read_at = time.monotonic()
        self._folder = folder
        self._inbox: journal.Writer | None = None
        self._unsent: list[tuple[int, bytes]] = []

    @property
    def pending(self) -> bool:
        """Still in a cluster's hands."""
        return self.engine.CLUSTER and self.worker.host is None

    @property
    def usable(self) -> bool:
        return not (self.dismissed or self.pending or self.news.adopting)

    def fits(self, job: Job) -> bool:
        alike = self.job is job or (self.worker.pool == job.pool and self.resources == job.resources)
        return alike and not self.dismissed

    def must_drain(self, job: Job) -> bool:
        """Whether another task might not end within its time limit. A new worker always gets one."""
        worker = self.worker
        left = (worker.granted or worker.born + worker.skew) + (self.lifetime or 0) - time.time()
        return bool(self.news.ended) and left < (job.timeout or 1.5 * self.news.longest) + _DRAIN_MARGIN

    def say(self, kind: int, payload: bytes | dict[str, Any]) -> None:
        """Sent at the next flush, after the ledger has what led to it."""
        self._unsent.append((kind, payload if isinstance(payload, bytes) else journal.to_json(payload)))
        self.active = self.read_at = time.monotonic()

    def dismiss(self) -> None:
        """It leaves when it has ended what it holds."""
        if not self.dismissed:
            self.dismissed = True
            self.say(records.DISMISS, {})

    def flush(self) -> None:
        if not self._unsent:
            return
        number = 1
        while self._inbox is None:
            try:
                self._inbox = journal.Writer(self._folder.inbox(self.worker.id, number), durable=False)
            except FileExistsError:
                number += 1
        for message in self._unsent:
            self._inbox.append(*message)
        self._unsent.clear()
        self._inbox.flush()
        if self.bell:
            self.bell.ring()

    def hang_up(self) -> None:
        if self.bell:
            self.bell.socket.close()
        if self._inbox:
            self._inbox.close()

    def delete_links(self) -> None:
        """They hold only copies."""
        for path in (self._folder.events, self._folder.child, self._folder.watched):
            path(self.worker.id).unlink(missing_ok=True)
        number = 1
        while (inbox := self._folder.inbox(self.worker.id, number)).exists():
            inbox.unlink()
            number += 1
