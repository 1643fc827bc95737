"""The display for a log file or a CI page: whole lines, now and then."""

from __future__ import annotations

import sys
import time

from pacecar.client.display.progress import ProgressTracker, elapsed, join, metrics_text, progress_text, search_lines
from pacecar.core.units import show_duration


class PlainDisplay:
    def __init__(self, tracker: ProgressTracker) -> None:
        self._tracker, self._view = tracker, tracker.view
        self._began = time.monotonic()
        self._due = self._began + 5
        self._printed = self._was_stale = False
        tracker.time_left()  # starts measuring the pace

    def update(self) -> None:
        tracker, view = self._tracker, self._view
        for _, line in tracker.new_failures():
            self._print(line)
        if view.staleness and not self._was_stale:
            self._print(view.staleness)
        self._was_stale = view.staleness is not None
        if (now := time.monotonic()) < self._due or tracker.finished() == tracker.total():
            return
        self._due = now + min(300.0, max(15.0, (now - self._began) / 4))
        if view.kind.scored:
            parts = [f"{s.name} {s.done:,}/{s.total:,} ({s.active:,} active)" for s in view.kind.stages(view.state)]
            parts += [tracker.score_text(), tracker.time_left()]
        else:
            parts = [view.kind.describe(view.state), tracker.time_left(), tracker.waiting_reason()]
            parts += [line for _, line in search_lines(view)]
            parts += [join(" ", task.title, progress_text(task), metrics_text(task, 1)) for task in tracker.running(2)]
        self._print(f"[{show_duration(round(elapsed(view)))}] {join('; ', *parts)}")

    def close(self, with_summary: bool) -> None:
        if with_summary and (self._printed or self._view.failed):
            from pacecar.client.display import console, summary

            console.show(summary.lines(self._view, brief=True), sys.stderr)

    def _print(self, line: str) -> None:
        self._printed = True
        print(f"{self._view.name}: {line}", file=sys.stderr, flush=True)
