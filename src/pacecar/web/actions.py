"""The actions behind the dashboard's buttons."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypedDict

from pacecar.client.submit import control, start
from pacecar.client.submit.start import Submission
from pacecar.client.suite import compile
from pacecar.core.errors import ConfigError
from pacecar.core.plan import PLACEHOLDER, Command
from pacecar.core.units import plural
from pacecar.history import accepting, queries, recorder
from pacecar.history.model import WHOLE
from pacecar.store import home
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView
from pacecar.web import triage_form
from pacecar.web.batch_source import BatchSummary, Origin, TaskSummary
from pacecar.web.context import Dashboard
from pacecar.web.query import Missing, Query, url


class ActionResult(TypedDict, total=False):
    said: str  # the message that the page shows
    batch: str  # the id of a batch that was started
    go: str  # the page to open next


def _target(fields: Query) -> tuple[BatchView, list[int] | None]:
    """Open the batch and choose its tasks. The view is a new one: actions wait, and must not block the pages' view."""
    view = BatchView(home.find(fields.need("batch")))
    index = fields.number("index", WHOLE, 0, len(view.state.codes) - 1)
    if index != WHOLE and fields.text("title") not in ("", None, title := TaskView(view, index).title):
        raise ConfigError(f"A resume has moved the tasks, and this place now holds {title}. Load the page again.")
    return view, None if index == WHOLE else [index]


def cancel(dashboard: Dashboard, fields: Query) -> ActionResult:
    view, tasks = _target(fields)
    if view.ended:
        return {"said": "It has already ended."}
    accepted = control.cancel(view, tasks, wait=False)
    return {"said": "Cancelling." if accepted else "No supervisor answered. This takes effect when one does."}


def retry(dashboard: Dashboard, fields: Query) -> ActionResult:
    count = control.retry(*_target(fields), {})
    return {"said": f"Retrying {plural(count, 'task')}." if count else "There is nothing to retry."}


def accept(dashboard: Dashboard, fields: Query) -> ActionResult:
    try:
        metric, shown = fields.text("metric") or None, float(text) if (text := fields.text("value")) else None
    except ValueError:
        raise ConfigError("value must be a number: the one that is to be accepted.") from None
    with dashboard.history() as history:
        recorder.catch_up(history)  # a batch that has just ended may have overtaken this one
        if not (run := queries.get_run(history, fields.need("batch"), fields.number("index", 0, WHOLE))):
            raise Missing("History has no such run.")
        if fields.is_on("undo"):
            accepting.undo(history, [run], metric)
            return {"said": "Later runs are held against the earlier level again."}
        accepting.accept(history, [run], metric, fields.text("note") or None, shown)
    return {"said": "Later runs are held against this level."}


def _compile_again(origin: Origin, batch: BatchSummary, task: TaskSummary, command: Command | None) -> Submission:
    recipe, root = origin
    if recipe and not os.path.isdir(root or ""):
        raise ConfigError(f"It ran in {root}, which is not on this machine.")
    return compile.compile_rerun(
        recipe, root or "", task.name, batch.history_name, kind=batch.kind, command=command, params=task.params
    )


def todays_command(origin: Origin, batch: BatchSummary, task: TaskSummary) -> Command:
    """Return the task's command as its suite file has it now."""
    return _compile_again(origin, batch, task, None).plan.by_name[queries.job_of(task.name)].command or ""


def run_again(dashboard: Dashboard, fields: Query) -> ActionResult:
    with dashboard.batch(fields.need("batch")) as source:
        summary, task, origin = source.summary(), source.task(fields.number("index", 0, 0)), source.origin
    if not (typed := fields.text("command").replace("\r\n", "\n")).strip():
        raise ConfigError("There is no command to run.")
    known = [task.command] if task.command else []  # a list that was not edited stays one, and needs no shell
    with contextlib.suppress(ConfigError):  # the typed command may be what mends it
        known.insert(0, todays_command(origin, summary, task))
    rerun = _compile_again(origin, summary, task, next((one for one in known if as_typed(one) == typed), typed))
    name = summary.history_name
    # Under the suite's own name, it would stand in for the suite in `wait`, `status` and `--resume`.
    view = start.submit(
        replace(rerun, name=f"{name} (again)", named=False, plan=replace(rerun.plan, history_name=name))
    )
    return {"batch": view.id, "go": url("again", batch=summary.id, index=task.index, run=view.id)}


def as_typed(command: Command) -> str:
    """Return a command as a shell line, since an edited command runs in a shell."""
    return command if isinstance(command, str) else " ".join(map(_shell_word, command))


def _shell_word(part: str) -> str:
    pieces, at = [], 0
    for match in PLACEHOLDER.finditer(part):
        pieces += [shlex.quote(part[at : match.start()])] * (match.start() > at)
        pieces.append(shlex.quote(match[0][1:]) if match[1] else f'"{match[0]}"')
        at = match.end()
    return "".join(pieces) + (shlex.quote(part[at:]) if part[at:] or not pieces else "")


# Each action, and whether it runs a command.
ACTIONS: dict[str, tuple[Callable[[Dashboard, Query], Mapping[str, object]], bool]] = {
    "cancel": (cancel, False),
    "retry": (retry, True),
    "accept": (accept, False),
    "triage": (triage_form.save, False),
    "again": (run_again, True),
}
