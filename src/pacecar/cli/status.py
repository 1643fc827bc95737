"""The commands that show batches: ls, status, tasks, files and queue."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from pacecar.cli import arguments
from pacecar.core.errors import ConfigError, PacecarError
from pacecar.core.terminal import shorten

if TYPE_CHECKING:
    from pacecar.client.display.console import Cell
    from pacecar.store.batch_view import BatchView
    from pacecar.store.home import Header
    from pacecar.store.task_view import TaskView

_STATES = ("waiting", "queued", "running", "held", "passed", "failed", "cancelled", "skipped", "pruned")


@click.command()
@click.option(
    "-n", "most", type=click.IntRange(1), metavar="N", help="Only the newest N. Default: 20; all with --json."
)
@click.option("--all", "-a", "everything", is_flag=True, help="Every batch, those of bisections too.")
@arguments.as_json
def ls(most: int | None, everything: bool, as_json: bool) -> None:
    """List batches, newest first. With --json, one object a line."""
    from pacecar.store import home
    from pacecar.store.batch_view import BatchView

    headers = home.headers()
    headers = headers if everything or as_json else [one for one in headers if not _is_ended_bisection(one)]
    shown = headers[: most or (None if everything or as_json else 20)]
    rows = []
    for header in shown:
        try:
            view = BatchView(header)
            arguments.print_json(view.status()) if as_json else rows.append(_batch_row(view))
        except PacecarError as error:
            arguments.note(f"pacecar: {error}")
    if not as_json:
        arguments.print_table(rows, ("ID", "NAME", "STATE", "STARTED", "TOOK", "TASKS"))
        if not headers:
            arguments.note("There are no batches yet. Try: pacecar run -- echo hello")
        elif len(shown) < len(headers):
            arguments.note(f"and {len(headers) - len(shown):,} older: pacecar ls --all")


def _is_ended_bisection(header: Header) -> bool:
    """Return whether `ls` hides the batch. One bisection leaves a dozen, which would crowd out the user's own."""
    from pacecar.store.batch_view import BatchView

    with contextlib.suppress(PacecarError):
        return header.kind == "bisection" and BatchView(header).ended
    return False


def _batch_row(view: BatchView) -> list[Cell]:
    from pacecar.client.display import console, progress, summary
    from pacecar.core.units import show_duration

    stale = f" ({view.staleness.partition('. ')[0]})" if view.staleness else ""
    return [
        view.id,
        shorten(view.name, 30),
        console.state(summary.verdict(view)),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(view.header.created)),
        "" if view.orphaned else show_duration(progress.elapsed(view)),
        view.kind.describe(view.state) + stale,
    ]


@click.command()
@arguments.batch(default="last")
@click.option("--watch", "-w", is_flag=True, help="Keep looking until the batch ends. Ctrl-C only stops looking.")
@arguments.as_json
def status(batch: str, watch: bool, as_json: bool) -> None:
    """Show how a batch is doing (default: the last one)."""
    from pacecar.cli import run, subjects

    subject = subjects.find(batch)
    for view in subject.views if watch else ():
        run.watch(view)
    if as_json:
        arguments.print_json(subject.status())
        return
    for view in subject.views:
        _show_status(view)
        if subject.whole is not None:
            print()
    if subject.whole is not None and all(view.ended for view in subject.views):
        arguments.print_text(repr(subject.whole.evaluation))
    subject.note_failure()


def _show_status(view: BatchView) -> None:
    from pacecar.client.display import console, live, progress, summary

    if not view.ended and not view.orphaned:
        print(f"Batch {view.id} is {view.phase()}.")
        arguments.print_lines(live.Panel(progress.ProgressTracker(view, 0), console.console_for(sys.stdout)).lines())
    arguments.print_lines(summary.lines(view))


@click.command()
@arguments.batch(default="last")
@click.option("--state", "states", multiple=True, type=click.Choice(_STATES), help="Only tasks in this state.")
@click.option("--sort", metavar="NAME", help="By this metric, param or time, such as time.run, from low to high.")
@click.option("--reverse", is_flag=True, help="From high to low.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with params, last metric values and times.")
@arguments.as_json
def tasks(batch: str, states: tuple[str, ...], sort: str | None, reverse: bool, as_csv: bool, as_json: bool) -> None:
    """List a batch's tasks. With --json, one object a line."""
    from pacecar.core import ranges
    from pacecar.core.state import NAMES
    from pacecar.store.task_view import TaskView

    if as_csv and as_json:
        raise ConfigError("Choose one of --csv and --json.")
    view = arguments.open_batch(batch)
    if view.staleness:
        arguments.note(f"pacecar: {view.staleness}.")
    wanted = ranges.where(view.state.codes, [code for code, name in enumerate(NAMES) if name in (states or _STATES)])
    order = (
        _sorted(view, list(ranges.each(wanted)), sort or "index", reverse) if sort or reverse else ranges.each(wanted)
    )
    chosen = (TaskView(view, index) for index in order)
    if as_json:
        for task in chosen:
            arguments.print_json(task.json())
    elif as_csv:
        from pacecar.analysis import row_files

        row_files.write_csv([task.row() for task in chosen], sys.stdout, ["index", "name", "state"])
    else:
        title = "TASK" if view.kind.runs_commands else "INPUT"
        header = ("#", title, "STATE", "PROGRESS", "TRIES", "QUEUED", "RUN", "")
        rows = (_task_row(task, sort) for task in chosen)
        arguments.print_table(rows, (*header[:-1], *([sort] if sort else []), ""))
        if states and not wanted:
            counts = view.kind.describe(view.state) or "no tasks"
            arguments.note(f"No task is {' or '.join(states)}: the batch has {counts}.")
    if view.orphaned:
        arguments.note(view.orphan_message())


def _sort_value(task: TaskView, name: str) -> Any:
    from pacecar.client import results

    row = task.row()
    value = row[name] if name in row else task.job.call and results.table_cells(task).get(name)
    return None if isinstance(value, float) and math.isnan(value) else value


def _sorted(view: BatchView, tasks: list[int], name: str, reverse: bool) -> list[int]:
    """Sort numbers before texts. Tasks with no value come last, in either direction."""
    from pacecar.core.errors import suggest
    from pacecar.store.task_view import TaskView

    values = {task: _sort_value(TaskView(view, task), name) for task in tasks}
    keys = {
        task: (0, one) if isinstance(one, int | float) else (1, str(one))
        for task, one in values.items()
        if one is not None
    }
    if tasks and not keys and view.ended:
        names = {name for task in tasks[:100] for name in TaskView(view, task).row()}
        raise ConfigError(f"No task has {name!r}. {suggest(name, sorted(names), 'columns')}")
    return [*sorted(keys, key=keys.__getitem__, reverse=reverse), *(task for task in tasks if task not in keys)]


def _task_row(task: TaskView, sort: str | None) -> list[Cell]:
    from pacecar.client.display import console, progress
    from pacecar.core.units import show_duration

    failure = f"{task.cause}: {task.reason}" + (f" ({task.remark})" if task.remark else "")
    return [
        str(task.index),
        progress.join(" ", task.label, task.trial) if task.job.command else shorten(task.label, 60),
        console.state(task.state),
        progress.progress_text(task),
        str(len(task.attempts)) if len(task.attempts) > 1 else "",
        show_duration(task.times["queued"]),
        show_duration(task.times["run"]),
        *(["" if (value := _sort_value(task, sort)) is None else progress.number(value)] if sort else []),
        failure if task.cause else task.reason or progress.metrics_text(task, 5),
    ]


@click.command()
@arguments.batch()
@arguments.task()
@click.option("--attempt", type=int, metavar="K", help="This attempt's output, counted from 1. Default: the latest.")
@arguments.as_json
def files(batch: str, task: str, attempt: int | None, as_json: bool) -> None:
    """List the paths of a task's output files and checkpoints."""
    from pacecar.store.task_view import TaskView

    view = arguments.open_batch(batch)
    for index in view.select(task):
        one = TaskView(view, index)
        folders = {"output": one.output_dir(attempt), "checkpoint": one.checkpoint_dir}
        entries = [
            {"path": str(path), "name": str(path.relative_to(folder)), "kind": kind, "size": path.lstat().st_size}
            for kind, folder in folders.items()
            for path in sorted(folder.rglob("*"))
            if not path.is_dir()
        ]
        if as_json:
            places = {f"{kind}_dir": str(folder) for kind, folder in folders.items()}
            arguments.print_json({"index": index, "name": view.task_name(index), **places, "files": entries})
        elif entries:
            print("\n".join(str(file["path"]) for file in entries))
        else:
            arguments.note(f"Task {view.task_name(index)} has written no files to {folders['output']}")


@click.command()
@click.option(
    "--days", type=click.IntRange(1, 3650), default=7, show_default=True, metavar="N", help="How far back to look."
)
@arguments.as_json
def queue(days: int, as_json: bool) -> None:
    """Show how long tasks queue, for each pool and day."""
    from pacecar.core.units import show_duration
    from pacecar.history import recorder, reports

    try:
        with recorder.caught_up() as history:
            pools = reports.queue_times_by_pool(history, days)
    except PacecarError as error:
        arguments.note(f"pacecar: warning: {error} Only the batches on this machine are counted.")
        pools = reports.queue_times_by_pool(None, days)
    if as_json:
        arguments.print_json(pools)
        return

    def row(title: str, waits: dict[str, Any]) -> list[Cell]:
        seconds = [waits[stat] for stat in ("mean", "p50", "p95", "max")]
        seconds += [waits[part]["mean"] for part in ("cluster", "own_batch")]
        return [title, f"{waits['count']:,}", *map(show_duration, seconds), str(waits["unknown"] or "")]

    header = ("DAY", "COUNT", "MEAN", "P50", "P95", "MAX", "MEAN FOR CLUSTER", "FOR OWN BATCH", "UNKNOWN")
    for name, pool in pools.items():
        oldest = f", the oldest for {show_duration(pool['oldest_queued'])}" if pool["queued_now"] else ""
        print(f"{name}: {pool['queued_now']:,} queued now{oldest}")
        rows = [*(row(day["day"], day) for day in pool["days"]), *([row("all", pool)] if pool["days"][1:] else [])]
        arguments.print_table(rows, header, indent="  ")
    if not pools:
        arguments.note("No task has been queued in that time.")
