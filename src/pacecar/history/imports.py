"""Writes imported batches and notes to history, with a record of what they replaced, and undoes that."""

from __future__ import annotations

import itertools
import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pacecar.core import strict_json
from pacecar.core.errors import ConfigError
from pacecar.history import baselines, database, queries, recorder
from pacecar.history.database import History, insert
from pacecar.history.extras import Note
from pacecar.history.model import Acceptance, BatchRecord, BatchRow, Detail, Import, Run
from pacecar.history.schema import acceptances, alert_states, batches, imports, runs, snoozes, triages

# For each kind of note, its table and the field that says which of two is the later. `Import.before` stores the kinds.
_NOTES = {
    "Acceptance": (acceptances, "created"),
    "Triage": (triages, "created"),
    "AlertState": (alert_states, "created"),
    "Snooze": (snoozes, "until"),
}


def save(
    history: History, records: Iterable[BatchRecord], notes: list[Note], path: Path, options: Mapping[str, str | None]
) -> set[str]:
    """Write the notes, and the records except of batches that history has from elsewhere. Return the ids of those."""
    with history.writing("import") as connection:
        left_out, before = set(), {}
        for record in records:
            old = queries.get_batch(history, record.batch.id)
            if old and (old.kind, old.name) != ("import", record.batch.name):
                left_out.add(old.id)
                continue
            earlier = queries.runs_of_batch(history, old.id) if old else []
            rows = _as_json(BatchRecord(old, earlier)) if old else None
            merged = _merged(record, earlier)
            if not rows or json.dumps(rows, sort_keys=True) != json.dumps(_as_json(merged), sort_keys=True):
                recorder.save(connection, merged)
                before[record.batch.id] = rows
        before |= _save_notes(connection, notes)
        if before:  # else an undo after importing twice would do nothing
            what = os.path.realpath(path), options["name"], options["task"]
            insert(connection, imports, [Import(os.urandom(12).hex(), *what, time.time(), baselines.user(), before)])
    return left_out


def _save_notes(connection: sa.Connection, notes: list[Note]) -> dict[str, Any]:
    """Write each note unless history has a later one. Return what an undo needs of those that changed."""
    changes: dict[str, Any] = {}
    for note in notes:
        table, time_field = _NOTES[kind := type(note).__name__]
        if isinstance(note, Acceptance):  # in history, its run may have another position
            position = connection.scalar(sa.select(runs.c.position).filter_by(batch=note.batch, key=note.key))
            if position is None:
                continue
            note.position = position
        new = strict_json.plain(asdict(note))
        key = {column.name: new[column.name] for column in table.primary_key}
        old = _stored(connection, table, key)
        if old is None or (old != new and old[time_field] <= new[time_field]):
            database.replace(connection, table, note)
            change = changes.setdefault(json.dumps([kind, key]), {"note": [kind, key], "old": old})
            change["new"] = _stored(connection, table, key)
    return {key: change for key, change in changes.items() if change["old"] != change["new"]}


def _stored(connection: sa.Connection, table: sa.Table, key: dict[str, Any]) -> dict[str, Any] | None:
    row = connection.execute(table.select().filter_by(**key)).mappings().first()
    return dict(row) if row else None


def _undo_note(connection: sa.Connection, change: dict[str, Any]) -> None:
    kind, key = change["note"]
    table = _NOTES[kind][0]
    if _stored(connection, table, key) == change["new"]:  # else a person or a run has changed it since
        connection.execute(table.delete().filter_by(**key))
        if change["old"]:
            connection.execute(table.insert(), change["old"])


def _known(history: History, batch_ids: Iterable[str]) -> dict[str, BatchRow]:
    ids = list(batch_ids)
    parts = (batches.select().where(batches.c.id.in_(ids[at : at + 500])) for at in range(0, len(ids), 500))
    return {batch.id: batch for query in parts for batch in history.fetch(BatchRow, query)}


def _merged(record: BatchRecord, earlier: list[tuple[Run, Detail]]) -> BatchRecord:
    """Add to a record the other tasks and metrics that an earlier file gave its batch."""
    by_task = {run.task: (run, detail) for run, detail in earlier}
    taken = {run.position for run, _ in earlier}
    free = (position for position in itertools.count() if position not in taken)
    for run, detail in record.runs:
        if run.task in by_task:
            old, before = by_task[run.task]
            detail.metrics, detail.measures = before.metrics | detail.metrics, before.measures | detail.measures
            run.position = old.position
        elif run.position in taken:
            run.position = next(free)
        taken.add(run.position)
        detail.position, by_task[run.task] = run.position, (run, detail)
    batch = record.batch
    if not batch.counts:  # an export says how its batch ended
        batch.counts = dict(Counter(run.state for run, _ in by_task.values()))
        batch.state = "missed" if batch.counts.keys() == {"missed"} else "finished"
        batch.passed = not batch.counts.keys() & {"failed", "missed"}
    return BatchRecord(batch, sorted(by_task.values(), key=lambda pair: pair[0].position), packages=record.packages)


def _as_json(record: BatchRecord) -> Any:
    pairs = [(asdict(run), asdict(detail)) for run, detail in record.runs]
    return strict_json.plain({"batch": asdict(record.batch), "runs": pairs})


def _from_json(rows: dict[str, Any]) -> BatchRecord:
    return BatchRecord(BatchRow(**rows["batch"]), [(Run(**run), Detail(**detail)) for run, detail in rows["runs"]])


def undo(history: History, path: Path, options: Mapping[str, str | None]) -> tuple[int, int]:
    """Take back the file's last import with these options. Return how many batches were removed, and restored."""
    given = {key: value for key, value in options.items() if value}
    newest = imports.select().order_by(imports.c.created.desc())
    with history.writing("import") as connection:
        if not (done := history.first(Import, newest.filter_by(file=os.path.realpath(path), **given))):
            files = connection.scalars(sa.select(imports.c.file).order_by(imports.c.created.desc()).limit(5))
            hint = f" The latest are of {listed}." if (listed := ", ".join(dict.fromkeys(files))) else ""
            raise ConfigError(f"History has no import of {path}{' with those options' * bool(given)} to undo.{hint}")
        for later in history.fetch(Import, newest.where(imports.c.created > done.created)):
            if later.before.keys() & done.before.keys():
                why = f"{later.who} has since imported {later.file} into the same batches"
                raise ConfigError(f"Nothing was undone: {why}. Undo that first.")
        for change in done.before.values():
            if change and "note" in change:
                _undo_note(connection, change)
        # An exported batch may since have been recorded from its own folder.
        ours = [batch.id for batch in _known(history, done.before).values() if batch.kind == "import"]
        for batch_id in ours:
            recorder.delete(connection, batch_id)
            if rows := done.before[batch_id]:
                recorder.save(connection, _from_json(rows))
            else:
                connection.execute(acceptances.delete().filter_by(batch=batch_id))
        connection.execute(imports.delete().filter_by(id=done.id))
    restored = sum(done.before[batch_id] is not None for batch_id in ours)
    return len(ours) - restored, restored
