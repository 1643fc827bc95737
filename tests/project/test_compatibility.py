"""The two promises: what a release stored opens whole, and a program written against it keeps working."""

import contextlib
import json
import math
import os
import re
import tarfile
from pathlib import Path

import pytest
from helpers import ROOT, cli
from released import make, reading, surface

import pacecar
from pacecar.automation.against import stored
from pacecar.core.folder import Folder
from pacecar.history import database, imports, model, schema

SAMPLES = sorted(path.name for path in ROOT.glob("tests/released/format-*"))
from_the_second = pytest.mark.parametrize("sample", SAMPLES[1:], indirect=True)


@pytest.fixture(params=SAMPLES)
def sample(request, home):
    folder = ROOT / "tests/released" / request.param
    with tarfile.open(folder / "home.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(home.parent)
    for heartbeat in home.glob("batches/*/ledgers/*.pulse"):  # it is from another host, long ago
        os.utime(heartbeat, (0, 0))
    answers = {name: json.loads((folder / f"{name}.json").read_text()) for name in ("values", "keys")}
    return answers | {"format": request.param}


def test_this_format_has_a_sample():
    assert (make.SAMPLE / "home.tar.gz").exists(), "add one with `python -m released.make`"


def test_a_stored_home_says_what_it_said(sample):
    for command, then in sample["values"].items():
        then, now = reading.leaves(then), reading.leaves(reading.ask(command))
        assert {path: now.get(path, "gone") for path in then} == pytest.approx(then), command


def test_json_keeps_its_keys(sample):
    reading.prepare()
    for command, then in sample["keys"].items():
        assert set(then) - reading.keys(reading.ask(command)) == set(), command


def test_stored_results_load(sample):
    large, five, failure, nan = (batch := pacecar.load("sweep")).results(errors="return")
    assert (large, five, type(failure.__cause__), math.isnan(nan)) == (bytes(300_000), 5, ZeroDivisionError, True)
    assert (batch[0].input, batch[0].series("loss")) == (make.INPUTS[0], [(3, 0.2)])
    assert (pacecar.load("nightly")["prepare"].output_dir / "data.txt").read_text() == "data\n"
    quiz = pacecar.load("quiz").evaluation
    assert (quiz.score, quiz.samples[-1].row, quiz.samples[-1].output["text"]) == (0.75, make.ROWS[3], "4")
    if sample["format"] != "format-1":
        assert pacecar.load("search").best().series("loss") == [(0, 1), (1, 1), (2, 3), (3, 3), (4, 3)]
        assert (pacecar.load("open").results(), pacecar.load("open")[0].input()) == ([True, None], True)
    assert pacecar.load("loop").series() == [(0, 0.75), (1, pytest.approx(2 / 3)), (2, 0.5)]


@from_the_second
def test_stored_transcripts_scorers_and_siblings_load(sample):
    agent = pacecar.load("agent").evaluation
    assert [agent.metrics[name] for name in ("number", "judge", "short", "turns")] == [1, 0.5, 1, 2]
    question, call, result, answer = agent.samples[3].messages
    assert (question["content"], call["tool_calls"][0]["function"]["name"]) == ("Say 3.", "look_up")
    assert (result["role"], result["content"], answer["content"]) == ("tool", "3", "3")
    assert {key: one.score for key, one in pacecar.load("two").evaluation.items()} == {"one": 0.25, "same": 1}
    pacecar.evaluate(make.ROWS, make.rollout, make.score, name="delivered", groups_dir="groups", resume="reuse")
    assert list(Path("groups").glob("*.jsonl")) == []  # the trainer has had them all


@from_the_second
def test_a_stored_search_comparison_and_long_report_load(sample):
    search = pacecar.load("pruned")
    assert {task.params["x"]: task.state for task in search if task.params["x"] < 3} == {1: "passed", 2: "pruned"}
    assert search.best().params == {"x": 1}
    report, state = stored.load(Folder(Path(pacecar.load("pair (branch)").status()["folder"])))
    (gate,) = report["gates"]
    assert (state, gate["verdict"], gate["base"], gate["branch"]) == (
        "finished",
        "worse",
        pytest.approx(3),
        pytest.approx(6),
    )
    assert pacecar.load("long")[0].series("loss") == [(step, step % 2) for step in range(make.LONG)]


@from_the_second
def test_stored_schedules_alerts_and_imports_load(sample):
    with database.connected() as history:
        slots = history.fetch(model.Slot, schema.slots.select().order_by("moment"))
        assert [(slot.state, slot.jobs) for slot in slots] == [("seen", ["train"]), ("started", ["train"])]
        (alert,) = history.fetch(model.AlertState, schema.alert_states.select())
        assert (alert.name, alert.task, alert.failures) == ("watched", "train", 1)
        (bisection,) = history.fetch(model.AutoBisect, schema.auto_bisects.select())
        assert (bisection.result["commit"], bisection.result["after"]) == (alert.bad_commit, 3)
        sent = history.fetch(model.Notification, schema.notifications.select().order_by("created"))
        changes = [(one.state, one.content["groups"][0]["change"]) for one in sent]
        assert changes == [("delivered", "began"), ("delivered", "bisected")]
        (snooze,) = history.fetch(model.Snooze, schema.snoozes.select())
        assert (snooze.name, snooze.job) == ("nightly", "prepare")
        (past,) = history.fetch(model.Import, schema.imports.select())
        assert imports.undo(history, Path(past.file), {}) == (2, 0)


def test_stored_batches_go_on(sample):
    assert pacecar.map(lambda config: "new", make.INPUTS, name="sweep", resume=True).results()[1:3] == [5, "new"]
    # Format 1 did not record the rollout's code, so its users' programs are not refused.
    resume = True if sample["format"] == "format-1" else "reuse"
    with pytest.warns(UserWarning, match="before the change") if resume is True else contextlib.nullcontext():
        again = pacecar.evaluate(make.ROWS, lambda row: 1 / 0, make.score, samples=2, name="quiz", resume=resume)
    assert (again.score, again.errors) == (0.75, 0)
    cli("release", "cut-off")
    cli("resume", "cut-off")
    assert [(task.logs(), len(task.attempts)) for task in pacecar.load("cut-off")] == [("", 1), ("b\n", 1)]


def test_no_public_name_has_gone_and_every_one_is_pinned():
    now, pinned = surface.lines(), surface.pinned()
    optional = {re.sub(r"=.*\)$", ")", line) for line in now}  # a parameter may gain a default
    assert sorted(pinned - now - optional) == [], "these have been released"
    assert sorted(now - pinned) == [], "pin these with `python -m released.surface`"
