"""Writes batches to history, and catches up on those that are not there yet."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from pacecar.core import database_url, nfs
from pacecar.core.debug_log import Logger
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder
from pacecar.core.plan import Recipe
from pacecar.history import batch_summary, schema
from pacecar.history.database import History, HistoryUnreachable, connected, insert
from pacecar.history.model import BatchRecord
from pacecar.store import home, plans
from pacecar.store.batch_view import BatchView

UNRECORDED = ("bisection", "check", "comparison")  # the kinds of batch that pacecar runs for itself
_log = Logger(__name__)


@contextlib.contextmanager
def caught_up(name: str | None = None) -> Iterator[History]:
    """Open history, after recording this home's ended batches: all of them, or those of one name."""
    with connected() as history:
        catch_up(history, name)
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


def catch_up(history: History, name: str | None = None, besides: str | None = None, again: bool = False) -> None:
    """Record the batches of this home that have ended and are not in history yet, except the batch `besides`."""
    headers = [one for one in reversed(home.headers()) if name in (None, one.name) and one.folder.id != besides]
    known = known_ids(history, [header.folder.id for header in headers])  # the database may have been replaced
    for header in headers:
        if again or not (header.folder.id in known and is_recorded(header.folder)):
            try:
                if (view := BatchView(header)).ended and belongs(view):
                    record(history, view)
            except HistoryUnreachable:
                raise
            except (PacecarError, OSError) as error:  # a damaged or vanishing batch must not hold up the others
                _log.debug("batch %s is not recorded: reading it raised %s", header.folder.id, type(error).__name__)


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
    summary = batch_summary.summarise(view)
    summary.batch.announced |= is_recorded(view.folder) and not _awaits_alerts(history, view.id)
    with history.writing("batch", view.id) as connection:
        save(connection, summary)
    _log.debug("recorded revision %d of batch %s, with %d runs", view.state.revision, view.id, len(summary.runs))
    with contextlib.suppress(OSError):
        view.folder.recorded.write_text(f"{view.state.revision} {view.owners}")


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


def save(connection: sa.Connection, record: BatchRecord) -> None:
    """Replace what history has of the batch, unless that is from a later revision, or counts where this does not."""
    batch = record.batch
    if known := connection.execute(schema.batches.select().where(schema.batches.c.id == batch.id)).first():
        # Work on a branch, or a trial with --set, must not rewrite what happened on the baseline branch.
        trial = not batch.official or _set_variables(batch.recipe) not in ({}, _set_variables(known.recipe))
        if known.revision > batch.revision or (known.official and trial and known.revision < batch.revision):
            _log.debug("history keeps its revision %d of batch %s", known.revision, batch.id)
            return
        _move_acceptances(connection, record)
        delete(connection, batch.id)
    insert(connection, schema.batches, [batch])
    insert(connection, schema.runs, [run for run, _ in record.runs])
    insert(connection, schema.details, [detail for _, detail in record.runs])
    insert(connection, schema.logs, record.logs)
    insert(connection, schema.waits, record.waits)
    if batch.packages:  # both databases spell this alike, and another batch may be adding the same
        statement = sa.text("INSERT INTO packages VALUES (:id, :versions) ON CONFLICT DO NOTHING")
        connection.execute(
            statement.bindparams(sa.bindparam("versions", type_=schema.Json)),
            {"id": batch.packages, "versions": record.packages},
        )
