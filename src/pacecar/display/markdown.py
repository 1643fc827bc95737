"""A batch's summary as Markdown, for a CI run's page."""

from __future__ import annotations

import html
from collections.abc import Iterator
from itertools import islice

from pacecar.core import markup, ranges
from pacecar.core.state import NAMES, PASSED
from pacecar.core.units import plural, show_duration
from pacecar.display import board, summary
from pacecar.view import failures, logs
from pacecar.view.batches import BatchView
from pacecar.view.tasks import TaskView

# With these, it stays under the 1 MiB that GitHub takes from a step.
_MOST_ROWS, _MOST_GROUPS, _LOG_LINES, _LOG_SIZE = 100, 10, 20, 8000
_MARKS = {"passed": "✅", "failed": "❌"}


def document(view: BatchView) -> str:
    return "\n\n".join(_blocks(view)) + "\n\n"


def _blocks(view: BatchView) -> Iterator[str]:
    word = summary.verdict(view)
    yield f"### {_MARKS.get(word, '⚠️')} {markup.code(view.name)} {word}"
    yield f"{board.how_far(view)} in {show_duration(board.elapsed(view))} (batch `{view.id}`)"
    for gate in view.state.batch_gates or ():
        yield f"Batch gate {'holds' if gate['status'] == 'pass' else '**failed**'}: {markup.code(gate['message'])}"
    for warning in summary.warnings(view):
        yield f"Warning: {markup.code(warning)}"
    for group in [group for group in failures.grouped(view) if group.cause][:_MOST_GROUPS]:
        task = TaskView(view, group.tasks[0])
        why = group.signature if group.tasks[1:] else task.reason or ""
        yield f"**{plural(len(group.tasks), 'task')}** ({group.cause}): {markup.code(why)}"
        if log := logs.text(task, _LOG_LINES)[-_LOG_SIZE:]:
            yield f"<details><summary>End of the log of {html.escape(task.short(60))}</summary>"
            yield f"{markup.block(log)}\n\n</details>"
    codes = view.state.codes
    order = [*ranges.where(codes, set(range(len(NAMES))) - {PASSED}), *ranges.where(codes, [PASSED])]
    rows = [_row(TaskView(view, index)) for index in islice(ranges.each(order), _MOST_ROWS)]
    yield "\n".join(["| Task | State | Queued | Run | Gates, or reason |", "|---|---|---|---|---|", *rows])
    if len(codes) > len(rows):
        yield f"And {len(codes) - len(rows):,} more."


def _row(task: TaskView) -> str:
    said = task.reason or "; ".join(summary.gate_messages(task.gates)) or board.metrics_text(task)
    state = f"{_MARKS.get(task.state, '')} {task.state}".strip() + (f" ({task.cause})" if task.cause else "")
    times = (show_duration(task.times[part]) for part in ("queued", "run"))
    title, said = (markup.code(text).replace("|", "\\|") for text in (task.title, said))
    return f"| {' | '.join([title, state, *times, said])} |"
