"""Writes batches to history, and catches up on those that are not there yet."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from pacecar.core import database_url, nfs
from pacecar.core.debug_log import Logger
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder
from pacecar.core.plan import Recipe
from pacecar.core.terminal import is_terminal
from pacecar.history import batch_summary, schema
from pacecar.history.database import History, connected, insert
from pacecar.history.model import BatchRecord
from pacecar.store import home, plans
from pacecar.store.batch_view import BatchView

UNRECORDED = ("bisection", "check", "comparison")  # the kinds of batch that pacecar runs for itself
# A commit costs as much as a small batch does, so batches share one. The time also bounds what waits in memory.
_GROUP_BATCHES, _GROUP_SECONDS = 50, 1.0
_LEAST_FOR_BAR = 50  # batches
_log = Logger(__name__)


class _Summary(NamedTuple):
    """A batch's rows, and how much of its folder they cover."""

    record: BatchRecord
    folder: Folder
    owners: int


@contextlib.contextmanager
def caught_up(name: str | None = None) -> Iterator[History]:
    """Open history for a command, after recording this home's ended batches: all of them, or those of one name."""
    with connected() as history:
        catch_up(history, name, bar=is_terminal(sys.stderr))
        yield history


def belongs(view: BatchView) -> bool:
    """Say whether the batch is to be recorded here. It goes only to the history that it was submitted with."""
    if view.header.kind in UNRECORDED:
        _log.debug("batch %s is not recorded: history keeps no %s", view.id, view.header.kind)
        return False
    if view.plan.database != database_url.shown():
        _log.debug("batch %s is not recorded: it was submitted with another PACECAR_DB", view.id)
        return False
    return True


def catch_up(
    history: History, name: str | None = None, besides: str | None = None, again: bool = False, bar: bool = False
) -> None:
    """Record the batches of this home that have ended and are not in history yet, except the batch `besides`."""
    headers = [one for one in reversed(home.headers()) if name in (None, one.name) and one.folder.id != besides]
    known = known_ids(history, [header.folder.id for header in headers])  # the database may have been replaced
    due = [one for one in headers if again or not (one.folder.id in known and is_recorded(one.folder))]
    group, began = [], time.monotonic()
    with _progress(len(due), bar and len(due) >= _LEAST_FOR_BAR) as advance:
        for header in due:
            try:
                if (view := BatchView(header)).ended and belongs(view):
                    group.append(_summary(view))
            except (PacecarError, OSError) as error:  # a damaged or vanishing batch must not hold up the others
                _log.debug("batch %s is not recorded: reading it raised %s", header.folder.id, type(error).__name__)
            if header is due[-1] or len(group) == _GROUP_BATCHES or time.monotonic() - began > _GROUP_SECONDS:
                _record_together(history, group)
                group, began = [], time.monotonic()
            advance()


@contextlib.contextmanager
def _progress(total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Yield what to call after each batch. The bar is on stderr, and leaves nothing behind."""
    if not shown:
        yield lambda: None
        return
    from rich import console, progress

    columns = "Adding batches to history", progress.BarColumn(), progress.MofNCompleteColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        yield partial(bar.advance, bar.add_task("", total=total))


def known_ids(history: History, ids: list[str]) -> set[str]:
    """Return those of these batches that history has."""
    column = schema.batches.c.id
    queries = (sa.select(column).where(column.in_(ids[start : start + 500])) for start in range(0, len(ids), 500))
    return {batch for query in queries for batch in history.fetch(str, query)}


def is_recorded(folder: Folder) -> bool:
    """Say whether the batch was recorded, and has had no revision or supervisor since."""
    try:
        revision, owners = map(int, folder.recorded.read_text().split())
    except (OSError, ValueError):
        return False
    return plans.newest(folder, revision) == revision and not nfs.exists(folder.ledger(owners + 1))


def record(history: History, view: BatchView) -> None:
    _record_together(history, [_summary(view)])


def _summary(view: BatchView) -> _Summary:
    return _Summary(batch_summary.summarise(view), view.folder, view.owners)


def _record_together(history: History, group: list[_Summary]) -> None:
    """Save batches in one transaction. A folder is marked as recorded only once that has been committed."""
    if not group:
        return
    first, *others = sorted(summary.folder.id for summary in group)  # in one order everywhere, or writers deadlock
    with history.writing("batch", first) as connection:
        for batch_id in others:
            history.take_turn(connection, "batch", batch_id)
        for rows, folder, _ in group:
            rows.batch.announced |= is_recorded(folder) and not _awaits_alerts(history, folder.id)
        save(connection, *(summary.record for summary in group))
    for rows, folder, owners in group:
        _log.debug("recorded revision %d of batch %s, with %d runs", rows.batch.revision, folder.id, len(rows.runs))
        with contextlib.suppress(OSError):
            folder.recorded.write_text(f"{rows.batch.revision} {owners}")


def _awaits_alerts(history: History, batch_id: str) -> bool:
    """A batch that is recorded again, since history has lost some of it, must not alert again."""
    return bool(history.fetch(str, sa.select(schema.batches.c.id).filter_by(id=batch_id, announced=False)))


def delete(connection: sa.Connection, batch_id: str) -> None:
    connection.execute(schema.batches.delete().where(schema.batches.c.id == batch_id))
    for table in (schema.runs, schema.details, schema.logs, schema.waits):
        connection.execute(table.delete().where(table.c.batch == batch_id))


def _set_variables(recipe: Recipe | None) -> dict[str, str]:
    return dict(recipe["chosen"].get("vars", {})) if recipe else {}


def _move_acceptances(connection: sa.Connection, record: BatchRecord) -> None:
    """Keep each acceptance with its task, which a resume may have moved or removed."""
    batch, runs = record.batch, schema.runs
    of_batch = schema.acceptances.c.batch == batch.id
    if not (accepted := connection.execute(schema.acceptances.select().where(of_batch)).mappings().all()):
        return

    def identity(run: Any) -> str:
        return str(run.task if batch.recipe else (run.variables or {}).get("input"))  # a map's names are its indexes

    before = {run.position: identity(run) for run in connection.execute(runs.select().where(runs.c.batch == batch.id))}
    connection.execute(schema.acceptances.delete().where(of_batch))
    for row in accepted:
        alike = [run for run, _ in record.runs if identity(run) == before.get(row["position"])]
        if run := min(alike, key=lambda run: abs(run.position - row["position"]), default=None):
            moved = schema.acceptances.select().where(of_batch).filter_by(position=run.position, measure=row["measure"])
            if not connection.execute(moved).first():  # equal inputs may both lead here
                connection.execute(schema.acceptances.insert(), {**row, "position": run.position, "key": run.key})


def _make_room(connection: sa.Connection, record: BatchRecord, known: Any) -> bool:
    """Delete the batch that history knows, unless that is from a later revision, or counts where this does not."""
    batch = record.batch
    # Work on a branch, or a trial with --set, must not rewrite what happened on the baseline branch.
    trial = not batch.official or _set_variables(batch.recipe) not in ({}, _set_variables(known.recipe))
    if known.revision > batch.revision or (known.official and trial and known.revision < batch.revision):
        _log.debug("history keeps its revision %d of batch %s", known.revision, batch.id)
        return False
    _move_acceptances(connection, record)
    delete(connection, batch.id)
    return True


def save(connection: sa.Connection, *records: BatchRecord) -> None:
    """Write the batches, each in place of what history has of it, unless that is to be kept."""
    query = schema.batches.select().where(schema.batches.c.id.in_([record.batch.id for record in records]))
    known = {row.id: row for row in connection.execute(query)}
    new = [one for one in records if one.batch.id not in known or _make_room(connection, one, known[one.batch.id])]
    insert(connection, schema.batches, [one.batch for one in new])
    insert(connection, schema.runs, [run for one in new for run, _ in one.runs])
    insert(connection, schema.details, [detail for one in new for _, detail in one.runs])
    insert(connection, schema.logs, [log for one in new for log in one.logs])
    insert(connection, schema.waits, [waits for one in new for waits in one.waits])
    packages = {one.batch.packages: one.packages for one in new if one.batch.packages}
    for key in sorted(packages):  # both databases spell this alike, and another batch may be adding the same
        statement = sa.text("INSERT INTO packages VALUES (:id, :versions) ON CONFLICT DO NOTHING")
        connection.execute(
            statement.bindparams(sa.bindparam("versions", type_=schema.Json)),
            {"id": key, "versions": packages[key]},
        )
