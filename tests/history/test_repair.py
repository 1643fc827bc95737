"""A history file that is damaged, or gone."""

import contextlib
import json
import sqlite3

import pytest
from helpers import bring_history, cli, json_of, suite

pytestmark = pytest.mark.slow


def names():
    return sorted(row["name"] for row in map(json.loads, cli("export").stdout.splitlines()) if "task" in row)


@pytest.fixture
def history(home):
    bring_history([1, 2, 3], name="imported")
    suite("jobs: {a: {run: echo hello}}")
    cli("run")
    assert names() == ["imported"] * 3 + ["work"]
    return home / "history.db"


def overwrite_first_page_of(path, name):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


@pytest.mark.parametrize(
    ("damaged", "left"),
    [
        ("logs", ["imported"] * 3 + ["work"]),
        ("runs_by_task", ["imported"] * 3 + ["work"]),
        ("details", ["work"]),
        (None, ["work"]),
    ],
)
def test_damage_is_found_keeps_gc_from_deleting_and_is_mended_by_a_rebuild(history, damaged, left):
    overwrite_first_page_of(history, damaged) if damaged else history.write_bytes(b"not a database" * 100)
    assert "pacecar doctor --rebuild-history" in cli("doctor", status=1).stdout
    assert "is kept until history has it" in cli("gc", "--older-than", "0s").stderr
    assert "The old file is" in cli("doctor", "--rebuild-history").stdout
    assert names() == left
    assert len(list(history.parent.glob("history.db.*.old"))) == 1
    assert len(json_of("gc", "--older-than", "0s")["removed"]) == 1
    with contextlib.closing(sqlite3.connect(history)) as connection:
        assert connection.execute("SELECT count(*) FROM logs").fetchone() == (1,)


def test_stored_batches_are_recorded_again_after_the_file_is_deleted(history):
    history.unlink()
    assert names() == ["work"]
    history.unlink()
    cli("gc", "--older-than", "0s")
    assert names() == ["work"]
