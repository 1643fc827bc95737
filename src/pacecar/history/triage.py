"""The label, note, issue link and mute flag that people put on a kind of failure."""

from __future__ import annotations

import re
import time
from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa

from pacecar.core.errors import ConfigError
from pacecar.history import baselines, queries
from pacecar.history.database import History, insert
from pacecar.history.model import Run, Triage, key_of
from pacecar.history.schema import runs, triages

LABELS = ("infrastructure flake", "regression", "bad config")  # the usual ones; any text will do
_MAX_LENGTH = {"label": 100, "note": 10_000, "issue": 1000}


def id_of(run: Run) -> str:
    """Return the id that a triage of this run's failure has."""
    return key_of(run.name, _job(run), run.signature)


def _job(run: Run) -> str | None:
    return queries.job_of(run.task) if run.cause == "gate" else None


def of_name(history: History, name: str) -> dict[str, Triage]:
    """Return the triages of the batches with this name, by id."""
    query = triages.select().filter_by(name=name).order_by("created")
    return {triage.id: triage for triage in history.fetch(Triage, query)}


def check(fields: dict[str, Any]) -> None:
    """Refuse a text that is too long, or an issue that is no web link."""
    for key, most in _MAX_LENGTH.items():
        if len(fields.get(key) or "") > most:
            raise ConfigError(f"A triage's {key} has at most {most:,} characters.")
    if fields.get("issue") and not re.fullmatch(r"https?://[^\s\x00-\x1f]+", fields["issue"]):
        raise ConfigError("An issue is a link that starts with http:// or https://.")


def put(history: History, run: Run, seen: dict[str, Any] | None = None, /, **changes: Any) -> Triage:
    """Set `label`, `note`, `issue` or `muted` for the run's failure, and keep the others. Empty text clears one.

    `seen` holds the values from which the changes were made. With it, what others have saved since is kept.
    """
    if not run.signature:
        raise ConfigError(f"{run.task} did not fail in batch {run.batch}, so there is nothing to triage.")
    check(changes := tidied(changes))
    with history.writing("triage", id_of(run)) as connection:
        row = connection.execute(triages.select().filter_by(id=id_of(run))).first()
        before = Triage(*row) if row else Triage(id_of(run), run.name, _job(run), run.signature, 0.0, "")
        if seen is not None:
            check(changes := _merged(tidied(asdict(before)), tidied(seen), changes))
        after = replace(before, created=time.time(), who=baselines.user(), **changes)
        connection.execute(triages.delete().filter_by(id=before.id))
        insert(connection, triages, [after] if after.label or after.note or after.issue or after.muted else [])
    return after


def tidied(fields: dict[str, Any]) -> dict[str, Any]:
    """Strip the texts, and end their lines as a browser's form does. An empty text becomes None."""
    return {
        key: (value.replace("\r\n", "\n").strip() or None) if isinstance(value, str) else value
        for key, value in fields.items()
    }


def _merged(saved: dict[str, Any], seen: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """Return what to change. Where two people have changed one field, the note keeps what would be lost."""
    changes = {key: value for key, value in wanted.items() if value != seen.get(key)}
    clashes = [key for key in _MAX_LENGTH if key in changes and saved[key] not in (None, seen.get(key), changes[key])]
    lines = [changes.get("note", saved["note"])]
    if "note" in clashes:
        old = {*saved["note"].splitlines(), *(seen.get("note") or "").splitlines()}
        lines = [saved["note"], *(line for line in (changes["note"] or "").splitlines() if line not in old)]
    lines += [f"Earlier {key}: {saved[key]}" for key in clashes if key != "note"]
    return changes | {"note": "\n".join(filter(None, lines)) or None}


def _occurrences(history: History, triage: Triage) -> int:
    query = sa.select(runs.c.task, sa.func.count()).filter_by(name=triage.name, signature=triage.signature)
    with history.reading() as connection:
        counts = connection.execute(query.group_by(runs.c.task))
        return sum(count for task, count in counts if triage.job in (None, queries.job_of(task)))


def as_json(history: History, triage: Triage) -> dict[str, Any]:
    keys = ("signature", "job", "label", "note", "issue", "muted", "who", "created")
    return {key: getattr(triage, key) for key in keys} | {"occurrences": _occurrences(history, triage)}


def known_failures(history: History, name: str, batch: str) -> dict[str, str]:
    """Describe the triage of each failure in the batch that has one, by signature."""
    if not (known := of_name(history, name)):
        return {}
    failed = history.fetch(Run, sa.select(runs).where(runs.c.batch == batch, runs.c.state == "failed"))
    return {
        known[key].signature: describe(as_json(history, known[key])) for key in set(map(id_of, failed)) & known.keys()
    }


def describe(triage: dict[str, Any]) -> str:
    """Put what `as_json` returns on one line."""
    parts = [triage["label"], triage["note"], triage["issue"], "muted" if triage["muted"] else None]
    times = "once" if triage["occurrences"] == 1 else f"{triage['occurrences']:,} times"
    return f"{'; '.join(filter(None, parts))} (seen {times})"
