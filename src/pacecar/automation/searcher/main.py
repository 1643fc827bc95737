"""Decides which trials of a batch's searches start and which stop, and reads what each came to."""

from __future__ import annotations

import contextlib
import math
import os
import select
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pacecar.automation.searcher import curves
from pacecar.core import ranges
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder
from pacecar.core.journal import to_json
from pacecar.core.plan import Job
from pacecar.core.state import OPEN, PASSED, QUEUED, RUNNING, WAITING
from pacecar.core.units import plural, show_duration
from pacecar.engines.registry import engine_class
from pacecar.store import home, readiness, searches
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView
from pacecar.supervisor.searcher_client import Decision

_POLL_SECONDS = 0.02, 0.2  # for new points, which the ledger does not announce: the least and the most
_FIRST_TRIALS = 3  # if these pass without the metric, the rest would too


class Searcher:
    """Runs the search of one job."""

    def __init__(self, view: BatchView, job: Job) -> None:
        from pacecar.automation.searcher.study import Study

        assert job.search
        self._view, self._job, self._search = view, job, job.search
        self._tasks = range(job.start, job.stop)
        self._study = Study(view, job)
        self._sent: set[tuple[str, int]] = set()
        self._look_at = 0.0

    def decide(self) -> Iterator[Decision]:
        """Yield each decision once. A free worker is served first."""
        for kind, task, value in self._decisions():
            if (kind, task) not in self._sent:
                self._sent.add((kind, task))
                yield kind, task, value

    def _decisions(self) -> Iterator[Decision]:
        view, state = self._view, self._view.state
        unmeasured = searches.unmeasured(state, self._job)
        for task in (task for task in unmeasured if ("objective", task) not in self._sent):
            yield "objective", task, curves.objective(TaskView(view, task))
        if unmeasured or readiness.unmet_needs(state, view.plan, self._job):
            return
        self._study.catch_up()
        if why := self._why_stop():
            yield "stop", self._job.start, why
        else:
            yield from (("suggest", task, self._study.ask(task)) for task in self._next_trials())
        if self._job.prunes and (began := time.monotonic()) >= self._look_at:
            for task in self._with_state(RUNNING):
                if task not in state.cancelling and task not in state.unjudged and (why := self._study.why_prune(task)):
                    yield "prune", task, why
            # Long curves get a quarter of the time, so that a free worker does not wait behind them.
            self._look_at = began + 4 * (time.monotonic() - began)

    def _with_state(self, *codes: int) -> list[int]:
        return list(ranges.each(ranges.where(self._view.state.codes, codes, [(self._job.start, self._job.stop)])))

    def _why_stop(self) -> str | None:
        state, budget = self._view.state, self._search.time_budget
        passed = self._with_state(PASSED)
        if len(passed) >= _FIRST_TRIALS and all(curves.LACKS in str(state.objectives[task]) for task in passed):
            return f"the search stopped after {plural(len(passed), 'trial')} without {self._search.objective}"
        readies = [attempt.ready for task in self._tasks[:_FIRST_TRIALS] for attempt in state.attempts(task)]
        began = max(min(readies, default=math.inf), self._view.plan.created)
        return (
            f"the search's time budget of {show_duration(budget)} was spent"
            if budget and time.time() - began > budget
            else None
        )

    def _next_trials(self) -> list[int]:
        """Choose as late as can be, when most is known, but early enough that no worker waits."""
        state, plan = self._view.state, self._view.plan
        pool = plan.pools[self._job.pool]
        chosen = [task for task in self._with_state(*OPEN) if task in state.trials or ("suggest", task) in self._sent]
        # A sampler that learns has nothing to learn from if all its trials start at once.
        at_once = len(self._tasks) if self._search.sampler in ("random", "grid") else max(4, len(self._tasks) // 5)
        room = min(filter(None, (plan.workers, pool.workers)), default=at_once) - len(chosen)
        if not engine_class(pool.engine).CAPABILITIES.cluster:  # only the dispatcher knows how many fit on this machine
            ready = (task for task in chosen if task not in state.retry_at)
            room = min(room, not any(state.codes[task] in (WAITING, QUEUED) for task in ready))
        return [task for task in self._with_state(WAITING) if task not in chosen][: max(0, room)]


def main(folder_path: str) -> None:
    """Send decisions on stdin, a socket, until the supervisor has gone."""
    folder = Folder(Path(folder_path))
    with contextlib.suppress(ConnectionError), socket.socket(fileno=os.dup(0)) as link:
        try:
            view = BatchView(home.read_header(folder))
            sys.path += [entry for job in view.plan.searches if job.call for entry in job.call.path]
            revision, searchers = view.state.revision, [Searcher(view, job) for job in view.plan.searches]
            decided, (least, most) = time.monotonic(), _POLL_SECONDS
            while not view.orphaned and view.state.revision == revision:
                for decision in (decision for searcher in searchers for decision in searcher.decide()):
                    link.sendall(to_json(decision) + b"\n")
                    decided = time.monotonic()
                # While trials are short, a tenth of a second is many of their steps.
                pause = min(most, max(least, (time.monotonic() - decided) / 50))
                if select.select([link], [], [], pause)[0] and not link.recv(1 << 16):
                    return
                view.refresh()
        except (PacecarError, ImportError) as error:  # the supervisor quotes this line
            sys.exit(str(error) if folder.header.exists() else None)
