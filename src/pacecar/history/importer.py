"""Brings past results into history, from a file with a row for each run or for each value."""

from __future__ import annotations

import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pacecar.analysis import explain, gates, row_files
from pacecar.analysis.readers import numbers
from pacecar.core import dates
from pacecar.core.errors import ConfigError
from pacecar.history import extras, imports, lookalikes
from pacecar.history.database import History
from pacecar.history.model import NO_REASON, Acceptance, BatchRecord, BatchRow, Detail, Run, Triage, key_of
from pacecar.history.shelf import Shelf

_COLUMNS = {
    alias: name
    for name, aliases in {
        "name": "name suite",
        "task": "task job test",
        "date": "date created timestamp time datetime created_at",
        "commit": "commit sha git_sha git_commit",
        "state": "state status",
        **{name: name for name in ("metric", "value", "batch", "branch", "cause", "reason", "hardware")},
        **{name: name for name in ("smoke", "official", "overridden", "metrics", "measures", "params", "variables")},
    }.items()
    for alias in aliases.split()
}
_EXTRAS = f"@{extras.KEY}"
_STATES = {
    **dict.fromkeys(("", "passed", "pass", "ok", "success", "succeeded", "finished"), "passed"),
    **dict.fromkeys(("failed", "fail", "failure", "error"), "failed"),
    "cancelled": "cancelled",
    "canceled": "cancelled",
    "skipped": "skipped",
    "missed": "missed",
    "pruned": "pruned",
}
_FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "t", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0", "0.0"), False),
    "": None,
}


@dataclass
class Imported:
    """What an import added, and what it left out."""

    batches: int = 0
    runs: int = 0
    known: int = 0  # runs of batches that history had already recorded itself
    accepted: int = 0  # levels
    triaged: int = 0  # failures
    lookalikes: list[str] = field(default_factory=list)  # a warning for each group of names that are nearly the same
    names: set[str] = field(default_factory=set)
    metrics: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)  # columns of text


def load(history: History, path: Path, defaults: Mapping[str, str | None], order: str | None) -> Imported:
    """Import a whole file, or nothing. Importing it again changes nothing. `defaults` has `name` and `task`."""
    try:
        with closing(Shelf()) as rows, closing(Shelf()) as built:
            builder = _build(path, rows, built, defaults, order)
            imported, notes = builder.imported, builder.extras.notes
            imported.lookalikes = list(lookalikes.warnings(history, builder.records()))
            left_out = imports.save(history, builder.records(), notes, path, defaults)
    except sqlite3.OperationalError as error:  # history's own errors are HistoryUnreachable
        fix = "Make room in the temporary folder, or set TMPDIR to another"
        raise ConfigError(f"{path} cannot be sorted into batches: {error}. {fix}. Nothing was imported.") from None
    imported.accepted, imported.triaged = (sum(type(note) is kind for note in notes) for kind in (Acceptance, Triage))
    imported.known = sum(builder.sizes[batch_id] for batch_id in left_out)
    imported.batches, imported.runs = len(builder.sizes) - len(left_out), builder.sizes.total() - imported.known
    return imported


def _build(
    path: Path, rows: Shelf, built: Shelf, defaults: Mapping[str, str | None], order: str | None
) -> _RecordBuilder:
    """Go over the rows twice, since only all of them together say how a date or a number is to be read."""
    survey = _Survey()
    for line, given in row_files.stream(path):
        survey.add(row := _map_columns(given, path, line))
        rows.put("rows", survey.rows, (line, row))
    if not survey.rows:
        raise ConfigError(f"{path} has no rows.")
    builder = _RecordBuilder(survey, built, defaults, order)
    for line, row in rows.values("rows"):
        try:
            builder.add_row(row)
        except (ValueError, TypeError, AttributeError, LookupError, ConfigError) as error:
            why = str(error) if type(error) in (ValueError, ConfigError) else f"it is not a run ({error!r})"
            raise ConfigError(f"{path}:{line}: {why.removesuffix('.')}. Nothing was imported.") from None
    if not builder.imported.metrics and not survey.has_extras:
        raise ConfigError(f"{path} has no column of numbers. Nothing was imported.")
    return builder


def _map_columns(row: Any, path: Path, line: int) -> dict[str, Any]:
    """Rename known columns to `@name`, `@date` and so on. A second date column, such as `time`, stays a metric."""
    if not isinstance(row, dict):
        raise ConfigError(f"{path}:{line}: a row is an object with a date and metrics. Nothing was imported.")
    ranks, named = list(_COLUMNS), {}
    for key in sorted(row, key=lambda key: ranks.index(_normalise(key)) if _normalise(key) in _COLUMNS else len(ranks)):
        known = key if extras.are_in(key, row[key]) else _COLUMNS.get(_normalise(key))
        named[f"@{known}" if known and f"@{known}" not in named else key.strip()] = row[key]
    return named


@lru_cache(maxsize=4096)  # every row has the same keys
def _normalise(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def _flag(row: dict[str, Any], column: str) -> bool | None:
    """Read a column of true and false. A word that is neither must not let a run into the baseline."""
    cell = row.get(f"@{column}")
    if (word := "" if cell is None else str(cell).strip().lower()) not in _FLAGS:
        raise ValueError(f"{column} is {str(cell)[:40]!r}. Write true or false")
    return _FLAGS[word]


def _branch(row: dict[str, Any]) -> str:
    return re.sub(r"^(refs/heads/|origin/)", "", str(row.get("@branch") or "").strip())


def _no_column(row: dict[str, Any], column: str, fix: str) -> str:
    """List the columns that were read, which shows when the wrong line was taken for the header."""
    known = ", ".join(key.removeprefix("@") for key in list(row)[:10] if key)
    return f"the row has no {column}; its columns are {known}. {fix}"


class _Survey:
    """What a file's rows show together, in a size that does not grow with their number."""

    def __init__(self) -> None:
        self.rows, self.has_extras, self.has_commas = 0, False, False
        self.dates: dict[str | None, str] = {}  # an example for each order of day and month that some date proves
        self.decimal_marks: set[str] = set()
        self.numeric, self.textual = Counter[str](), Counter[str]()  # cells, by column
        self.branches: set[str] = set()
        self.official: set[bool | None] = set()

    def add(self, row: dict[str, Any]) -> None:
        self.rows += 1
        self.has_extras |= _EXTRAS in row
        date = str(row.get("@date"))
        self.dates[dates.order_of([date])] = date
        cells = {key: cell for key, cell in row.items() if key == "@value" or key[:1] != "@"}
        texts = {key: cell for key, cell in cells.items() if isinstance(cell, str) and not numbers.is_missing(cell)}
        self.decimal_marks.update(numbers.decimal_marks(texts.values()))
        self.has_commas |= any("," in cell for cell in texts.values())
        self.numeric.update(
            key for key, cell in texts.items() if numbers.number(cell) is not None or numbers.objection(cell)
        )
        self.numeric.update(key for key, cell in cells.items() if isinstance(cell, int | float))
        self.textual.update(texts.keys())
        self.branches.add(_branch(row))
        self.official.add(_FLAGS.get(str(row.get("@official")).strip().lower()))


class _RecordBuilder:
    """Sorts rows into batches. Those wait on a shelf, since the rows of one batch may be anywhere in the file."""

    def __init__(self, survey: _Survey, shelf: Shelf, defaults: Mapping[str, str | None], order: str | None) -> None:
        self._shelf, self._defaults, self._order = shelf, defaults, order or dates.order_of(survey.dates.values())
        self._marks = "".join(sorted(survey.decimal_marks)) or ("" if survey.has_commas else ".")
        ignored = {key for key, count in survey.textual.items() if 2 * survey.numeric[key] < count and key != "@value"}
        self.imported = Imported(ignored=ignored)
        self._branches = survey.branches - {""}
        self._marked = True in survey.official and False not in survey.official
        self.extras = extras.Reader(one_task=bool(defaults["task"]))
        self.sizes = Counter[str]()  # runs, by batch

    def records(self) -> Iterator[BatchRecord]:
        for batch in self._shelf.values("batches"):
            packages = self.extras.packages.get(batch.packages or "", {})
            batch.packages = batch.packages if packages else None
            yield BatchRecord(batch, list(self._shelf.values(batch.id)), packages=packages)

    def add_row(self, row: dict[str, Any]) -> None:
        name, task = (self._defaults[key] or str(row.get(f"@{key}") or "").strip() for key in ("name", "task"))
        for key, value in (("name", name), ("task", task)):
            if not value:
                fix = "Fill it in, or remove the row" if f"@{key}" in row else f"Add that column, or pass --{key}"
                raise ValueError(f"the row has no {key}. {fix}" if f"@{key}" in row else _no_column(row, key, fix))
        if row.get("@date") in (None, ""):
            raise ValueError("the row has no date" if "@date" in row else _no_column(row, "date", "Add that column"))
        try:
            created = dates.parse(row["@date"], self._order)
        except ValueError as error:
            raise ValueError(f"{error}{', or pass --dates dmy or mdy' * ('first' in str(error))}") from None
        if created > time.time() + 86400:  # it would stand as the latest run, and hide every real one
            raise ValueError(f"the date {row['@date']} is in the future")
        commit = str(row.get("@commit") or "").strip() or None
        hash(same := (name, task, created, commit, row.get("@metric")))  # refuses a metric that is a list or an object
        self._shelf.put("seen", same, seen := self._shelf.get("seen", same, 0) + 1)  # two runs of one day stay two
        # Under another name an exported batch is a copy, which must not take the original's place.
        batch_id = str(row.get("@batch") or "") if str(row.get("@name") or name).strip() == name else ""
        if not re.fullmatch(r"[0-9a-f]{10}|[im][0-9a-f]{15}", batch_id):  # one that ran, was imported or was missed
            batch_id = "i" + key_of(name, created, commit, seen)[:15]
        pair = self._shelf.get(batch_id, task)
        run, detail = pair or self._new_run(row, batch_id, name, task, created + (seen - 1) / 1000, commit)
        self.imported.names.add(name)
        if _EXTRAS in row:
            self.extras.read(row, batch := self._shelf.get("batches", batch_id), run, detail)
            self._shelf.put("batches", batch_id, batch)
            self.imported.metrics |= {*detail.metrics, *detail.measures}
        for key, summary in self._metrics(row):
            measure = gates.parse_measure(key)
            if (measure.stat != "last" or measure.skip) and "last" in summary:
                detail.measures[measure.key] = summary["last"]
            else:
                detail.metrics[measure.metric] = summary
            self.imported.metrics.add(key)
        self._shelf.put(batch_id, task, (run, detail))

    def _new_run(
        self, row: dict[str, Any], batch_id: str, name: str, task: str, created: float, commit: str | None
    ) -> tuple[Run, Detail]:
        given = str(row.get("@state") or "").strip().lower()
        if given not in _STATES:
            raise ValueError(f"{given!r} is not a state. Write passed or failed")
        state, smoke = _STATES[given], bool(_flag(row, "smoke"))
        official = self._is_official(row)
        batch = BatchRow(
            batch_id, name, "import", "finished", True, created, created, 0, official, smoke, commit=commit
        )
        batch.branch = _branch(row) or None
        run = Run(
            batch_id, 0, name, task, key_of(name, task), created, state, official, official and state == "passed", smoke
        )
        run.commit, run.hardware = commit, str(row.get("@hardware") or "") or None
        run.variables = row["@variables"] if isinstance(row.get("@variables"), dict) else None
        run.overridden = bool(_flag(row, "overridden"))
        run.in_baseline &= not run.overridden or run.variables is not None  # else it would be like any run
        if state == "failed":
            run.cause, run.reason = str(row.get("@cause") or "code")[:20], str(row.get("@reason") or NO_REASON)
            run.signature = explain.signature(run.reason)
        detail = Detail(batch_id, 0)
        detail.params = row["@params"] if isinstance(row.get("@params"), dict) else {}
        if batch_id not in self.sizes:
            self._shelf.put("batches", batch_id, batch)
        self.sizes[batch_id] += 1
        return run, detail

    def _is_official(self, row: dict[str, Any]) -> bool:
        if (said := _flag(row, "official")) is not None:
            return said
        if self._marked:  # people mark the rows that count, and leave the others empty
            return False
        if not _branch(row) or len(self._branches) == 1:
            return True
        if not (usual := self._branches & {"main", "master"}):
            raise ValueError(
                "the rows are of several branches. Keep one, or add a column `official`, true for its rows"
            )
        return _branch(row) in usual

    def _metrics(self, row: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        given = {key: cell for key, cell in row.items() if key[:1] != "@" and key not in self.imported.ignored}
        if _EXTRAS not in row:  # else they have been taken as they are
            given |= (row.get("@metrics") or {}) | (row.get("@measures") or {})
        if "@value" in row:
            given[str(row.get("@metric") or "value").strip()] = row["@value"]
        while given:
            key, cell = given.popitem()
            if isinstance(cell, dict) and "count" in cell and cell.keys() & {"last", "p99"}:  # as `export` writes
                yield key, {stat: self._number(key, value) for stat, value in cell.items()}
            elif isinstance(cell, dict):
                given |= {f"{key}.{inner}": value for inner, value in cell.items()}
            elif not (cell is None or isinstance(cell, list) or (isinstance(cell, str) and numbers.is_missing(cell))):
                yield key, {"count": 1, "last": self._number(key, cell)}

    def _number(self, key: str, cell: Any) -> float:
        value = numbers.number(cell, self._marks) if isinstance(cell, str) else cell
        if not isinstance(value, int | float) or (isinstance(value, int) and value.bit_length() > 1000):
            raise ValueError(f"{key} is {str(cell)[:40]!r}, {numbers.objection(str(cell)) or 'which is no number'}")
        return value
