"""What may be accepted, the level that it leaves, and undoing an acceptance or an import."""

import contextlib
import json
import sqlite3
import tarfile
import time

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations
from helpers import ROOT, cli, json_of, write

from pacecar.analysis import explain, gates, history_gates
from pacecar.analysis.series import Series
from pacecar.client.submit.gate_options import HistoryGateOptions
from pacecar.core.errors import ConfigError
from pacecar.history import (
    accepting,
    baselines,
    exporter,
    importer,
    imports,
    queries,
    recorder,
    schema,
    triage,
)
from pacecar.history.database import connected
from pacecar.history.migrations.versions import first_schema
from pacecar.history.model import Acceptance, BatchRecord, BatchRow, Detail, Run, TaskIdentity, key_of

SMALL, LARGE = "bench[model=small]", "bench[model=large]"


class Nights:
    """Records runs as the real gates judge them, without starting processes."""

    def __init__(self, history, id_format="b{}"):
        self._id = id_format
        self.history, self.count, self.options, self.gated = history, 0, {}, ["ms"]
        for value in (10, 10.1, 9.9, 10, 10.1, 9.9):
            self.run({SMALL: value, LARGE: value})

    def judge(self, task, value, metric="ms"):
        gate, series = HistoryGateOptions.of(metric=metric, better="lower", **self.options).gate(), Series()
        series.add(value)
        (past,) = baselines.for_gates(self.history, TaskIdentity("n", task, {}, None, False), [gate], "", time.time())
        return history_gates.judge(gate, gates.GateInputs({metric: series}), past)

    def run(self, values, official=True):
        """Each task reports its value as the two metrics `ms` and `mb`."""
        self.count += 1
        batch = BatchRow(
            self._id.format(self.count), "n", "suite", "finished", True, 1e9 + self.count, 1e9 + self.count
        )
        record = BatchRecord(batch, [])
        for at, (task, value) in enumerate(values.items()):
            judged = [self.judge(task, value, metric) for metric in self.gated]
            run = Run(batch.id, at, "n", task, key_of("n", task), batch.created, "passed", official, official)
            run.variables, run.unofficial = {}, None if official else "pull request 7"
            if reason := "; ".join(gate["message"] for gate in judged if gate["status"] == "fail"):
                run.state, run.cause, run.regressed, run.in_baseline = "failed", "gate", True, False
                run.signature = explain.signature(reason)
            record.runs.append((run, Detail(batch.id, at, measures={"ms": value, "mb": value}, gates=judged)))
        with self.history.writing() as connection:
            recorder.save(connection, record)
        return [run for run, _ in record.runs]

    def accept(self, *runs, metric=None, shown=None):
        return accepting.accept(self.history, list(runs), metric, None, shown)

    def level(self, task=SMALL):
        return self.judge(task, 1)["level"]

    def notes(self):
        return [one.note for one in triage.of_name(self.history, "n").values()]


@pytest.fixture
def history(database):
    with connected() as history:
        yield history


@pytest.fixture
def nights(history):
    return Nights(history)


def test_a_triage_lasts_until_its_last_task_is_accepted_and_comes_back_with_an_undo(nights):
    small, large = nights.run({SMALL: 20, LARGE: 20})
    before = triage.put(nights.history, large, note="the loader", muted=True)
    nights.accept(small)
    assert nights.notes() == ["the loader"]
    nights.accept(large)
    assert nights.notes() == []
    (undone,) = json_of("accept", "n", "--undo")["undone"]
    assert (undone["task"], list(triage.of_name(nights.history, "n").values())) == (LARGE, [before])
    assert [nights.level(SMALL), nights.level(LARGE)] == pytest.approx([20, 10])


def test_a_triage_lasts_while_another_metric_is_red(nights):
    nights.gated = ["ms", "mb"]
    (run,) = nights.run({SMALL: 20})
    triage.put(nights.history, run, note="the loader")
    nights.accept(run, metric="ms")
    assert nights.notes() == ["the loader"]
    nights.accept(run, metric="mb")
    assert nights.notes() == []


@pytest.mark.parametrize(
    ("later", "said"),
    [(10, "was 20.1 in batch b7, but is 10 in the later batch b8, which has not"), (30, "run: pacecar accept b8")],
)
def test_a_run_that_was_overtaken_is_refused(nights, later, said):
    (shown,) = nights.run({SMALL: 20.1})
    nights.run({SMALL: later})
    with pytest.raises(ConfigError, match=said):
        nights.accept(shown)
    assert nights.level() == pytest.approx(10)


def test_only_the_value_shown_of_an_official_run_with_its_own_baseline_is_accepted(nights):
    (run,) = nights.run({SMALL: 30})
    with pytest.raises(ConfigError, match="has run again, and is 30"):
        nights.accept(run, shown=20.1)
    with pytest.raises(ConfigError, match=r"does not count for baselines \(pull request 7\)"):
        nights.accept(*nights.run({SMALL: 20}, official=False))
    nights.options = {"baseline": SMALL}
    with pytest.raises(ConfigError, match="another task's history"):
        nights.accept(*nights.run({LARGE: 20}))
    assert nights.accept(run, shown=30)[0][1].value == 30


@pytest.mark.parametrize("rule", [{}, {"percent": 5}], ids=str)
def test_a_return_to_the_old_level_is_not_averaged_with_the_accepted_one(nights, rule):
    nights.options, levels = rule, []
    nights.accept(*nights.run({SMALL: 20.1}))
    for value in (10, 20.1, *[10] * 6):
        assert nights.run({SMALL: value})[0].state == "passed"
        levels.append(nights.level())
    assert levels == pytest.approx([20.1] * 6 + [10] * 2)


def test_an_undo_restores_the_baseline_without_what_the_acceptance_let_in(nights):
    before = nights.judge(SMALL, 20)
    nights.accept(*nights.run({SMALL: 20}))
    assert [nights.run({SMALL: 20})[0].state for _ in range(6)] == ["passed"] * 6
    assert "6 runs that passed only because of it left" in cli("accept", "n", "bench", "--undo").stdout
    assert nights.judge(SMALL, 20) == before
    assert "nothing to undo" in cli("accept", "n", "--undo", status=2).stderr


@pytest.fixture
def stepped(nights):
    """Nights that have settled, and then twice passed 3 standard deviations higher."""
    for value in (10, 10.1, 9.9) * 5 + (10.26, 10.26):
        assert nights.run({SMALL: value})[0].state == "passed"
    return nights


def test_the_passes_that_began_a_step_stay_out_of_its_baseline_until_it_is_over(stepped):
    assert [stepped.run({SMALL: 10.3})[0].state for _ in range(8)] == ["failed"] * 8
    assert stepped.level() == pytest.approx(10)
    assert [stepped.run({SMALL: 9.95})[0].state for _ in range(2)] == ["passed"] * 2
    assert ("evidence" in stepped.judge(SMALL, 10), stepped.level() > 10.01) == (False, True)


def test_other_branches_and_diverged_runs_leave_the_evidence_as_it_is(stepped):
    before = stepped.judge(SMALL, 10.3)
    stepped.run({SMALL: 9.8}, official=False)
    stepped.run({SMALL: float("inf")})
    assert (stepped.judge(SMALL, 10.3), before["status"]) == (before, "fail")


def test_accepting_a_small_step_clears_its_evidence(stepped):
    stepped.accept(*stepped.run({SMALL: 10.3}))
    assert [stepped.run({SMALL: value})[0].state for value in (10.3, 10.4, 10.2) * 8] == ["passed"] * 24
    assert stepped.level() == pytest.approx(10.3)


def test_acceptances_are_undone_from_the_last(nights):
    first = nights.run({SMALL: 20, LARGE: 20})
    nights.accept(*first)
    nights.accept(*(second := nights.run({SMALL: 40})))
    with pytest.raises(ConfigError, match=r"in batch b8\. Undo that first"):
        accepting.undo(nights.history, first, None)
    accepting.undo(nights.history, second, None)
    assert nights.level() == 20
    assert len(accepting.undo(nights.history, first, None)) == 2


def test_the_released_history_is_migrated_and_its_acceptance_can_be_undone(database, tmp_path):
    with tarfile.open(ROOT / "tests/released/format-1/home.tar.gz") as archive:
        name = next(name for name in archive.getnames() if name.endswith("history.db"))
        (sample := tmp_path / "released.db").write_bytes(archive.extractfile(name).read())
    with connected() as history, history.writing() as connection, contextlib.closing(sqlite3.connect(sample)) as old:
        schema.metadata.drop_all(connection)
        with Operations.context(MigrationContext.configure(connection)):
            first_schema.upgrade()
        connection.exec_driver_sql("DELETE FROM alembic_version")
        (tables := sa.MetaData()).reflect(connection)
        stored = {name: old.execute(f"SELECT * FROM {name}").fetchall() for name in tables.tables}
        for name, rows in stored.items():
            for row in rows:
                connection.execute(tables.tables[name].insert().values(row))
    with connected() as history, history.reading() as connection:
        for name in stored.keys() - {"alembic_version"}:
            assert set(map(tuple, connection.execute(tables.tables[name].select()))) == set(stored[name])
        (acceptance,) = history.fetch(Acceptance, schema.acceptances.select())
    assert (acceptance.gate["trend"], acceptance.gate["value"]) == ("regressed", acceptance.value)
    assert json_of("accept", "nightly", "--undo")["undone"][0]["value"] == acceptance.value


def load(history, file, text, name="n"):
    return importer.load(history, write(file, text), {"name": name, "task": "t"}, None)


def everything(history):
    with history.reading() as connection:
        return {
            name: set(map(repr, connection.execute(table.select()))) for name, table in schema.metadata.tables.items()
        }


def test_undoing_an_import_restores_what_it_replaced(history):
    empty = everything(history)
    load(history, "a.csv", "date,x,y\n2025-01-01,1,nan\n2025-01-02,2,5\n")
    first = everything(history)
    for _ in range(2):
        load(history, "b.csv", "date,state,x,z\n2025-01-01,failed,1000,7\n2025-01-03,passed,3000,8\n")
    assert "b.csv into the same batches. Undo that first" in cli("import", "--undo", "a.csv", status=2).stderr
    write("b.csv", "").unlink()
    assert json_of("import", "b.csv", "--name", "n", "--undo") == {"removed": 1, "restored": 1}
    assert everything(history) == first
    with pytest.raises(ConfigError, match=r"no import of a.csv with those options to undo. The latest are of .*a.csv"):
        imports.undo(history, write("a.csv", ""), {"name": "other"})
    assert (cli("import", "--undo", "a.csv").stdout, everything(history)) == ("Removed 2 batches.\n", empty)


def test_an_export_imported_under_another_name_is_a_copy(history):
    load(history, "a.csv", "date,x\n2025-01-01,1\n")
    load(history, "a.jsonl", json.dumps(*exporter.rows(history, "n", None)), name="copy")
    assert sorted(batch.name for batch in queries.latest_of_each_name(history)) == ["copy", "n"]


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("official", ["Yes", "no", "FALSE ", ""], [True, False, False, True]),
        ("official", ["TRUE", ""], [True, False]),
        ("branch", ["origin/main", "main ", "fix"], [True, True, False]),
    ],
)
def test_which_imported_rows_are_official(column, cells, expected):
    rows = [f"2025-01-0{day},{cell},1" for day, cell in enumerate(cells, 1)]
    with connected() as history:
        load(history, "a.csv", "\n".join([f"date,{column},x", *rows]))
        assert [run.in_baseline for run in queries.runs_of_name(history, "n", 9)] == expected
        with pytest.raises(ConfigError, match=":2: smoke is 'WAHR'"):
            load(history, "b.csv", "date,smoke,x\n2025-01-01,WAHR,1\n")
