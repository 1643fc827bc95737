"""What an exported row has under its key `pacecar`, beyond its columns, and how an import reads that.

Nothing that could be run or sent travels: no command, suite path, recipient or waiting notification.
"""

from __future__ import annotations

import dataclasses
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pacecar.core.verdicts import GateResult
from pacecar.history import queries, triage
from pacecar.history.model import Acceptance, AlertState, BatchRow, Detail, Run, Snooze, Triage, key_of
from pacecar.history.shapes import checked, checked_fields


def _all_but(row: type, names: str) -> tuple[str, ...]:
    return tuple(one.name for one in dataclasses.fields(row) if one.name not in names.split())


KEY, FORMAT = "pacecar", 1
# The fields that travel. The others are columns, are worked out again, or stay behind.
RUN = _all_but(
    Run, "batch name task key created state official smoke commit cause reason hardware variables overridden"
)
BATCH = _all_but(BatchRow, "id name kind created revision smoke branch root recipe alerting announced")
DETAIL = _all_but(Detail, "batch position metrics measures params command")
ACCEPTED = _all_but(Acceptance, "batch position key")
TRIAGE = _all_but(Triage, "id name")
SNOOZE = _all_but(Snooze, "id name")
ALERT = _all_but(AlertState, "")
_BAND = ("level", "low", "high", "better")

Note = Acceptance | Triage | Snooze | AlertState  # a row that belongs to no batch's record


def are_in(key: str, cell: Any) -> bool:
    """Tell an export's extras from a column of the same name, such as one with pacecar's version."""
    return key == KEY and isinstance(cell, dict) and "format" in cell


@dataclass
class Reader:
    """Reads the extras of one file's rows. A fault in them raises ValueError."""

    one_task: bool  # --task gives every row its task
    notes: list[Note] = field(default_factory=list)
    packages: dict[str, dict[str, str]] = field(default_factory=dict)

    def read(self, row: dict[str, Any], batch: BatchRow, run: Run, detail: Detail) -> None:
        """Complete a run that was made from the row's columns. Those columns are named `@name` and so on."""
        given = row[f"@{KEY}"]
        if checked(given["format"], int, "format") > FORMAT:
            raise ValueError("a newer pacecar exported it. Upgrade pacecar")
        is_copy = self.one_task or row.get("@name") != run.name
        columns = {key: row[f"@{key}"] for key in ("cause", "reason") if f"@{key}" in row}
        _fill(run, given.get("run", {}), RUN, "run")
        _fill(run, columns, tuple(columns), "the row")
        # Someone may have edited the columns, to keep a run out of the baseline.
        run.in_baseline &= run.official and (run.state == "passed" or row.get("@cause") == "gate")
        _fill(detail, given.get("detail", {}), DETAIL, "detail")
        detail.metrics = checked(row.get("@metrics") or {}, dict[str, dict[str, float]], "metrics")
        detail.measures = checked(row.get("@measures") or {}, dict[str, float], "measures")
        for metric, summary in detail.metrics.items():
            if "count" not in summary or (summary["count"] == 1 and "last" not in summary):
                raise ValueError(f"the metric {metric} has no `count` and `last`. Export the file again")
        _fill(batch, given.get("batch", {}), BATCH, "batch")
        batch.own_name = None if is_copy else batch.own_name
        if versions := checked(given.get("packages", {}), dict[str, str], "packages"):
            self.packages[key_of(versions)] = versions
        self.notes += [self._acceptance(one, run) for one in _list(given, "accepted")]
        self.notes += [self._triage(one, run) for one in _list(given, "triage")]
        for one in () if self.one_task else _list(given, "snoozes"):
            fields = checked_fields(Snooze, one, SNOOZE, "snoozes", whole=True)
            self.notes.append(Snooze(key_of(run.name, fields["job"]), run.name, **fields))
        states = [
            AlertState(**checked_fields(AlertState, one, ALERT, "alerts", True)) for one in _list(given, "alerts")
        ]
        self.notes += [state for state in states if state.name == run.name and not is_copy]  # a copy told nobody

    def _acceptance(self, given: Any, run: Run) -> Acceptance:
        fields = checked_fields(Acceptance, given, ACCEPTED, "accepted", whole=True)
        one = Acceptance(batch=run.batch, position=run.position, key=run.key, **fields)
        if one.gate and any(checked(one.gate, GateResult, "accepted.gate").get(key) is None for key in _BAND):
            raise ValueError(f"accepted.gate needs {', '.join(_BAND)}. Export the file again")
        return replace(one, triage=asdict(self._triage(one.triage, run)) if one.triage else None)

    def _triage(self, given: Any, run: Run) -> Triage:
        one = Triage("", run.name, **checked_fields(Triage, given, TRIAGE, "triage", whole=True))
        job = queries.job_of(run.task) if one.job and self.one_task else one.job
        triage.check(asdict(one))
        return replace(one, id=key_of(run.name, job, one.signature), job=job)


def _list(given: dict[str, Any], key: str) -> list[Any]:
    return list(checked(given.get(key, []), list[Any], key))


def _fill(row: Any, given: Any, names: tuple[str, ...], where: str) -> None:
    for name, value in checked_fields(type(row), given, names, where).items():
        setattr(row, name, value)
