"""What is done differently for the sake of size gives the same results. benchmarks/history.py has the speed."""

import contextlib
import gzip
import shutil
import sqlite3
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import pytest
from helpers import folder_of, write

import pacecar
from pacecar import ConfigError
from pacecar.analysis import row_files
from pacecar.client.submit.gate_options import HistoryGateOptions
from pacecar.core import dates
from pacecar.history import baselines, importer, queries, recorder, reports, shelf
from pacecar.history.database import HistoryUnreachable, connected
from pacecar.history.model import TaskIdentity
from pacecar.store import home

NAMED = {"name": "n", "task": None}


@pytest.fixture
def history(database):
    with connected() as opened:
        yield opened


def load(history, lines, header="task,date,a,b"):
    return importer.load(history, write("past.csv", "\n".join([header, *lines])), NAMED, None)


def outcome(read):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            return list(read()), [str(one.message) for one in said]
        except ConfigError as error:
            return str(error)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *(("a.csv", text.encode()) for text in ("", "a;b\r\n1,5;é\r\n", "\ufeffa,b\n1,2", "\ufeff\ufeffa,b\n1,2")),
        *(("a.csv", text.encode()) for text in ("sep=;\na;b\n1;2", "a,b\r\r\n1,2\r\r\n", "a,b\n1,2\n\x1a", '{"a":1}')),
        *(("a.csv", text.encode()) for text in ('Title\n\na,b\n"1\n2",3\n,\n4,5', "a,b\n1,2\n3", "a,b;c\n1,2;3")),
        *(("a.csv", ("a,b\n" + "1,2\n" * 2000 + "é,3").encode(codec)) for codec in ("cp1252", "utf_16", "utf_16_le")),
        *(("a.jsonl", text.encode()) for text in ("", '{"a":1}\n\n{"a":2}\r\n', '{"a":\n1}', '[{"a":1}]', "{}\n1")),
        *(("a.jsonl", text.encode()) for text in ('{"a":1}\n{"a"', "{}\r\r\n{}", "{}\n \n\ufeff{} {}")),
        ("a.tsv.gz", gzip.compress(b"a\tb\n1\t2", mtime=0)),  # or its id would differ between pytest's workers
        ("a.csv", gzip.compress(b"a,b\n1,2", mtime=0)),
        ("a.jsonl.gz", gzip.compress(b"{}", mtime=0)[:-4]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_streamed_file_reads_as_a_whole_one_does(name, data, capsys):
    (path := Path(name)).write_bytes(data)
    whole = outcome(lambda: row_files.read(path, one_column=False)), capsys.readouterr()
    assert (outcome(lambda: row_files.stream(path)), capsys.readouterr()) == whole


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_longer_file_takes_no_more_memory(suffix):
    def peak(nights):
        rows = [{"task": f"t{n % 50}", "date": 1_700_000_000 + n // 50, "a": n} for n in range(50 * nights)]
        row_files.write(rows, path := Path(f"{nights}.{suffix}"))
        tracemalloc.start()
        try:
            with connected() as history:
                importer.load(history, path, NAMED | {"name": str(nights)}, None)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # loads the modules
    assert peak(60) < peak(6) + 500_000


def test_the_rows_of_a_batch_may_be_anywhere_and_the_last_row_says_how_to_read_the_first(history):
    lines = [f'{task},{day}/01/2025,{metric},"1,{day}0"' for metric in "ab" for task in "xy" for day in ("02", "13")]
    done = load(history, [*lines, 'y,13/01/2025,c,"1,5"'], "task,date,metric,value")
    assert (done.batches, done.runs) == (2, 4)
    first, _ = queries.batches_of(history, "n", 9)
    assert time.localtime(first.created)[:3] == (2025, 1, 2)
    one = {"count": 1, "last": 1.02}
    found = [(run.position, run.task, detail.metrics) for run, detail in queries.runs_of_batch(history, first.id)]
    assert found == [(0, "x", {"a": one, "b": one}), (1, "y", {"a": one, "b": one})]


def test_an_import_that_runs_out_of_temporary_space_changes_nothing(history, monkeypatch):
    values, reads = shelf.Shelf.values, []

    def failing(self, group):
        reads.append(group)
        if reads.count("batches") == 2 and reads[-3] == "batches":  # the first batch has been written
            raise sqlite3.OperationalError("database or disk is full")
        return values(self, group)

    monkeypatch.setattr(shelf.Shelf, "values", failing)
    with pytest.raises(ConfigError, match=r"disk is full.*TMPDIR"):
        load(history, ["x,2025-01-01,1,2", "x,2025-01-02,1,2"])
    assert queries.latest_batches(history, 9) == []


def test_many_tasks_are_read_as_each_is_alone(history, monkeypatch):
    monkeypatch.setattr(queries, "_TASKS_AT_ONCE", 2)
    days = {"x": range(1, 21), "y": range(1, 3), "z": range(5, 21)}
    load(
        history, [f"{task},2025-01-{day:02},{10 * (day > 10) + day % 3 / 10},1" for task in days for day in days[task]]
    )
    assert list(queries.runs_of_tasks(history, "n", [*days], 4)) == [
        queries.runs_of_task(history, "n", task, 4) for task in days
    ]
    together = reports.name_report(history, "n", None, "a", 30)["tasks"]
    assert together == [reports.name_report(history, "n", task, "a", 30)["tasks"][0] for task in "xzy"]
    assert [len(task["changes"]) for task in together] == [1, 1, 0]


def test_gates_that_share_their_runs_keep_their_own_options(history):
    load(history, [f"{task},2025-01-0{day},{day + 10 * (task == 'y')},-{day}" for task in "xy" for day in range(1, 5)])
    options = [{}, {"metric": "b"}, {"window": "2"}, {"since": dates.parse("2025-01-02")}, {"baseline": "y"}]
    gates = [HistoryGateOptions.of(**{"metric": "a", "better": "lower"} | own).gate() for own in options]
    found = baselines.for_gates(history, TaskIdentity("n", "x", {}, None, False), gates, "", time.time())
    assert [past.values for past in found] == [[1, 2, 3, 4], [-1, -2, -3, -4], [3, 4], [2, 3, 4], [11, 12, 13, 14]]


@pytest.fixture
def five_maps(monkeypatch):
    """They have ended, and are not recorded yet. They are saved two at a time."""
    monkeypatch.delenv("PACECAR_DB", raising=False)
    batch = pacecar.map(abs, [1], display=False)
    batch.wait()
    first = folder_of(batch)
    for number in range(4):
        shutil.copytree(first, first.with_name(f"a{number:09}"))
    monkeypatch.setattr(recorder, "_GROUP_BATCHES", 2)
    monkeypatch.setattr(recorder, "_GROUP_SECONDS", 600)


@pytest.mark.slow
@pytest.mark.usefixtures("five_maps")
def test_a_batch_is_marked_as_recorded_only_once_its_group_is_committed(monkeypatch):
    save, calls = recorder.save, []

    def second_fails(connection, *records):
        save(connection, *records)
        calls.append(records)
        if len(calls) == 2:
            raise HistoryUnreachable("down")

    monkeypatch.setattr(recorder, "save", second_fails)
    with connected() as history:
        for expected in (pytest.raises(HistoryUnreachable), contextlib.nullcontext()):
            with expected:
                recorder.catch_up(history)
            marked = {folder.id for folder in home.folders() if recorder.is_recorded(folder)}
            assert marked == {batch.id for batch in queries.latest_batches(history, 9)}
    assert (len(marked), list(map(len, calls))) == (5, [2, 2, 2, 1])


@pytest.mark.slow
@pytest.mark.usefixtures("five_maps")
@pytest.mark.parametrize("terminal", [True, False])
def test_catching_up_shows_a_bar_only_on_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(recorder, "_LEAST_FOR_BAR", 5)
    with recorder.caught_up():
        out, err = capsys.readouterr()
    assert (out, bool(err), "Adding batches to history" in err, "5/5" in err) == ("", *[terminal] * 3)
