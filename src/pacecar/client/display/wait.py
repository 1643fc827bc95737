"""Waits for a batch, with the display that suits the place: a notebook, a terminal or a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from typing import Protocol
from weakref import WeakKeyDictionary

from pacecar.core.terminal import is_terminal
from pacecar.store.batch_view import BatchView

_QUIET_SECONDS = 0.4  # a shorter wait shows only a failure, and otherwise loads nothing to show it with
_summarised = WeakKeyDictionary[BatchView, float | None]()  # the end that each view was last waited for


class Display(Protocol):
    def update(self) -> None: ...
    def close(self, with_summary: bool) -> None: ...


def choose(failures_before: Mapping[BatchView, int]) -> list[Display]:
    """Return the displays for these batches. On a terminal they share one."""
    from pacecar.client.display.plain import PlainDisplay
    from pacecar.client.display.progress import ProgressTracker

    trackers = [ProgressTracker(view, count) for view, count in failures_before.items()]
    if "ipykernel" in sys.modules and getattr(sys.modules["IPython"].get_ipython(), "kernel", None):
        from pacecar.client.display.notebook import NotebookDisplay

        return [NotebookDisplay(tracker) for tracker in trackers]
    if is_terminal(sys.stderr):
        from pacecar.client.display.live import LiveDisplay

        return [LiveDisplay(*trackers)]
    return [PlainDisplay(tracker) for tracker in trackers]


def wait(
    view: BatchView,
    done: Callable[[], bool],
    timeout: float | None,
    show: bool,
    summary: bool = True,
    eager: bool = False,
) -> bool:
    """Poll the batch until `done()`, and display it if `show`. Return False if it is orphaned first."""
    began, failures_before = time.monotonic(), len(view.state.failed_attempts)
    display: Display | None = None
    finished = False

    def check() -> bool:
        nonlocal finished
        return (finished := done())

    try:
        for _ in view.poll(check, timeout, eager):
            if show and time.monotonic() - began > _QUIET_SECONDS:
                display = display or choose({view: failures_before})[0]
                display.update()
    finally:
        if summary := show and summary and view.ended and _summarised.get(view) != view.state.ended:
            _summarised[view] = view.state.ended
            if not display and view.failed and not view.kind.scored:  # an evaluation prints its own failure
                display = choose({view: failures_before})[0]
        if display:
            display.close(summary)
    return finished


def still_running_message(view: BatchView) -> str:
    lifetime = " while this process lives" if view.plan.inline else ""
    return (
        f"Stopped waiting. Batch {view.name} ({view.id}) goes on{lifetime}.\n"
        f"  watch it:   pacecar status {view.id} --watch\n"
        f"  cancel it:  pacecar cancel {view.id}"
    )
