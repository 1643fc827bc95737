"""Checks an SQLite history for damage, and rebuilds it from what can still be read."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from pacecar.core.errors import ConfigError
from pacecar.history import database, recorder, schema
from pacecar.history.database import History

_MAX_ROWID = 1 << 40


class Rebuilt(NamedTuple):
    kept_at: Path  # the old file
    salvaged: int  # batches
    total: int  # with those that were recorded again from their folders


def check(history: History) -> None:
    """Raise HistoryUnreachable if the file is damaged anywhere. A server looks after its own files."""
    if history.sqlite:
        with history.reading() as connection:
            if (verdict := connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()) != "ok":
                raise history.damaged(str(verdict).rpartition("\n")[2])


def rebuild() -> Rebuilt:
    """Set the file aside, and make a new one of its readable rows and of the stored batches."""
    if not (path := database.sqlite_file()) or not path.exists():
        raise ConfigError("There is no SQLite history to rebuild. Restore PostgreSQL from its own backups.")
    old = path.with_name(f"{path.name}.{time.strftime('%Y%m%d-%H%M%S')}.old")
    for suffix in ("-journal", ""):
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{old}{suffix}")
    with database.connected() as history, contextlib.closing(sqlite3.connect(old)) as source:
        with history.writing("rebuild") as connection:
            for table in schema.metadata.tables.values():
                _copy(source, connection, table)
            _drop_partial_batches(connection)
        salvaged = _count(history)
        recorder.catch_up(history, again=True)  # a batch may have lost rows unseen, such as its logs
        return Rebuilt(old, salvaged, _count(history))


def _count(history: History) -> int:
    with history.reading() as connection:
        return connection.execute(sa.select(sa.func.count()).select_from(schema.batches)).scalar_one()


def _copy(source: sqlite3.Connection, connection: sa.Connection, table: sa.Table) -> None:
    """Copy the columns that both have, since the old file may be of an earlier schema."""
    try:
        names = [row[1] for row in source.execute(f"PRAGMA table_info({table.name})") if row[1] in table.c]
    except sqlite3.DatabaseError:
        return
    columns = ", ".join(f'"{name}"' for name in names)
    statement = f"INSERT OR IGNORE INTO {table.name} ({columns}) VALUES ({', '.join('?' * len(names))})"
    for row in _readable_rows(source, table.name, columns) if names else ():
        connection.exec_driver_sql(statement, row)


def _readable_rows(source: sqlite3.Connection, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
    """Yield a table's rows, and leap ever further past those that cannot be read."""
    start, leap = 0, 1
    while start < _MAX_ROWID:
        try:
            query = f"SELECT rowid, {columns} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
            row = source.execute(query, [start]).fetchone()
        except sqlite3.DatabaseError:
            start, leap = start + leap, leap * 2
            continue
        if row is None:
            return
        start, leap = max(start, row[0]) + 1, 1
        yield row[1:]


def _drop_partial_batches(connection: sa.Connection) -> None:
    """Drop each batch that is seen to have lost rows. Half a batch would mislead, and its folder may have it whole."""
    runs, details = (sa.select(table.c.batch, table.c.position) for table in (schema.runs, schema.details))
    unpaired = {
        batch
        for one, other in ((runs, details), (details, runs))
        for batch, _ in connection.execute(one.except_(other))
    }
    with_rows = set(connection.execute(sa.select(schema.runs.c.batch).distinct()).scalars())
    for batch in unpaired | (with_rows ^ set(connection.execute(sa.select(schema.batches.c.id)).scalars())):
        recorder.delete(connection, batch)
