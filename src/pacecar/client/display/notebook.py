"""The display for Jupyter: an HTML table that updates in place."""

from __future__ import annotations

import sys
import time
from html import escape
from itertools import islice

from pacecar.client.display import progress
from pacecar.client.display.progress import ProgressTracker
from pacecar.core import ranges
from pacecar.core.state import FAILED, FINAL, RUNNING
from pacecar.core.units import plural, show_duration
from pacecar.store import batch_view
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView

_MAX_ROWS = 20
_COLOURS = {"passed": "#2e9e5b", "failed": "#e5484d", "running": "#3b8eea"}  # legible on light and on dark


def html(view: BatchView, time_left: str = "", score: str = "") -> str:
    if view.kind.scored:
        return _evaluation(view, time_left, score)
    codes, total = view.state.codes, len(view.state.codes)
    finished = sum(codes.count(code) for code in FINAL)
    shown: dict[int, None] = {}
    for tasks in (ranges.where(codes, [FAILED]), ranges.where(codes, [RUNNING]), [(0, total)]):
        shown |= dict.fromkeys(islice(ranges.each(tasks), _MAX_ROWS))
    indexes = sorted(islice(shown, _MAX_ROWS))
    facts = [view.phase(), view.kind.describe(view.state), show_duration(progress.elapsed(view)), time_left]
    facts += [*(line for _, line in progress.search_lines(view)), view.staleness or ""]
    titles = "".join(f'<th style="text-align:left">{title}</th>' for title in ("task", "state", "progress", "run", ""))
    rows = "".join(_row(TaskView(view, index)) for index in indexes)
    return (
        f"<div><b>{escape(view.name)}</b> <code>{view.id}</code> {_bar(finished, total)} "
        f"{escape(' · '.join(filter(None, facts)))}</div>"
        f"<table><thead><tr>{titles}</tr></thead><tbody>{rows}</tbody></table>"
        + (f"<div>and {total - len(indexes):,} more: see <code>.table()</code></div>" if total > len(indexes) else "")
        + (_failures(view) if view.ended and view.state.any(FAILED) else "")
    )


def _failures(view: BatchView) -> str:
    groups = [group for group in batch_view.group_failures(view) if group.cause and group.tasks[1:]][:5]
    lines = [f"{plural(len(group.tasks), 'task')}: {group.signature}" for group in groups]
    return _in_red(lines) + (f"<div>{escape(view.resubmit_hint())}.</div>" if view.header.kind != "command" else "")


def _in_red(lines: list[str]) -> str:
    return "".join(f'<div style="color:{_COLOURS["failed"]}">{escape(line)}</div>' for line in lines)


def _evaluation(view: BatchView, time_left: str, score: str) -> str:
    status = view.status()
    score = view.kind.describe(view.state) if view.ended else score
    facts = progress.join(" · ", score, show_duration(progress.elapsed(view)), time_left)
    rows = "".join(
        f"<tr><td>{stage.name}</td><td>{_bar(stage.done, stage.total)}</td>"
        f"<td>{stage.done:,}/{stage.total:,}</td><td>{stage.active:,} active</td></tr>"
        for stage in view.kind.stages(view.state)
    )
    broken = [gate["message"] for gate in status["gates"] if gate["status"] != "pass"]
    heading = f"<div><b>{escape(view.name)}</b> <code>{view.id}</code> {escape(facts)}</div>"
    return f"{heading}<table>{rows}</table>{_in_red(broken)}"


def _bar(done: float, total: float) -> str:
    return f'<progress value="{done:g}" max="{total or 1:g}"></progress>'


def _row(task: TaskView) -> str:
    fraction = progress.fraction(task) if task.code == RUNNING else None
    cells = (
        escape(task.title),
        f'<span style="color:{_COLOURS.get(task.state, "inherit")}">{task.state}</span>',
        ("" if fraction is None else f"{_bar(fraction, 1)} ") + progress.progress_text(task),
        show_duration(task.times["run"]),
        escape(task.reason or progress.metrics_text(task)),
    )
    return "<tr>" + "".join(f'<td style="text-align:left">{cell}</td>' for cell in cells) + "</tr>"


class NotebookDisplay:
    def __init__(self, tracker: ProgressTracker) -> None:
        self._tracker = tracker
        self._handle = sys.modules["IPython"].display.display(self._bundle(), raw=True, display_id=True)
        self._due = time.monotonic() + 0.5

    def update(self) -> None:
        if time.monotonic() >= self._due:
            self._handle.update(self._bundle(), raw=True)
            self._due = time.monotonic() + 0.5

    def close(self, with_summary: bool) -> None:
        self._handle.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, str]:
        view = self._tracker.view
        left = "" if view.ended else self._tracker.time_left()
        return {
            "text/html": html(view, left, self._tracker.score_text()),
            "text/plain": f"{view.name}: {view.kind.describe(view.state)}",
        }
