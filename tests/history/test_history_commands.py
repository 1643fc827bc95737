"""history, triage, compare and import."""

import datetime
import json
import time
from pathlib import Path

import pytest
from helpers import AWAIT, cli, commit, go, json_of, kill, status, suite, until, write

import pacecar
from pacecar.cli import history_display
from pacecar.core import dates
from pacecar.history import exporter, grids, health, queries, recorder, reports
from pacecar.history.database import connected
from pacecar.history.model import Run


def test_health():
    states = {"steady": "PPPPPP", "broken": "PPPFFF", "shaky": "PFPPFP", "mended": "PPFFPP", "gone": "PP"}
    rows = [
        f"nightly,{task},{int(time.time()) - (6 - day) * 86400},c{day},{'passed' if state == 'P' else 'failed'},1"
        for task, own in states.items()
        for day, state in enumerate(own)
    ]
    cli("import", write("past.csv", "\n".join(["name,task,date,commit,state,x", *rows])))
    found = {task["task"]: task["health"] for task in json_of("history", "nightly")["tasks"]}
    assert [found[task]["status"] for task in states] == ["passing", "failing", "flaky", "passing", "stale"]
    assert (found["broken"]["last_good_commit"], found["broken"]["first_bad_commit"]) == ("c2", "c3")
    assert found["shaky"]["flaky_rate"] == pytest.approx(2 / 6)
    said = cli("history", "nightly").stdout
    assert ("✓✓✓✗✗✗" in said, "flaky (33%)" in said, "1 failing" in cli("history").stdout) == (True,) * 3


def test_a_pass_after_a_retry_is_flaky():
    suite("name: nightly\njobs: {job: {run: 'test $PACECAR_ATTEMPT = 2', retries: 1, backoff: 0}}")
    cli("run")
    assert json_of("history", "nightly")["tasks"][0]["health"]["status"] == "flaky"


def statuses():
    with recorder.caught_up() as history:
        return reports.overview(history)["names"][0]["health"]


def test_a_failure_stands_when_its_retry_is_cancelled():
    run = "test $PACECAR_ATTEMPT = 1 || sleep 600; echo 'ValueError: bad' >&2; exit 1"
    suite(json.dumps({"name": "nightly", "workers": 1, "jobs": {"a": {"run": run, "matrix": {"k": [1, 2]}}}}))
    cli("run", status=1)
    cli("retry", "last")
    cli("cancel", "last")
    found = json_of("history", "nightly")["tasks"]
    assert [(task["health"]["status"], task["runs"][-1]["reason"]) for task in found] == [
        ("failing", "ValueError: bad")
    ] * 2


def test_a_mended_function_is_not_flaky():
    for function in (lambda x: x, lambda x: pacecar.log(a=x, b=x)):
        batch = pacecar.map(function, [1], name="sweep", gates=["a > 0", "b > 0"], resume=True, display=False)
        if not batch.wait()["passed"]:
            assert batch[0].reason == (
                "a is missing. It reported no metrics; b is missing. It reported no metrics."
                " Call pacecar.log in the function: what it returns is not gated"
            )
            said = cli("status").stdout
            assert ("pacecar retry" in said, "resume=True" in said) == (False, True)
    assert (len(batch[0].attempts), statuses()) == (2, {"passing": 1})


@pytest.mark.slow
def test_a_script_that_was_mended_before_a_retry_is_not_flaky():
    suite("name: nightly\njobs: {job: {run: sh job.sh}}")
    write("job.sh", "exit 1")
    (batch := pacecar.run(display=False)).wait()
    write("job.sh", "true")
    batch.retry()
    assert (batch.wait()["passed"], statuses()) == (True, {"passing": 1})


@pytest.mark.slow
def test_a_job_that_was_mended_between_batches_is_no_flake_in_the_grid():
    commit()
    for command in ("'false'", "'true'"):
        suite(f"name: nightly\njobs: {{mended: {{run: {command}}}, shaky: {{run: test -e go}}}}")
        pacecar.run(display=False).wait()
        go()
    with connected() as history:
        by_task = grids.runs_of(history, "nightly", grids.latest_batches(history, "nightly", 9))
    assert [health.flakes(by_task[task]) for task in ("mended", "shaky")] == [[False, False], [True, False]]


@pytest.mark.parametrize(("facts", "flake"), [({}, True), ({"setup": "old"}, False), ({"regressed": True}, False)])
def test_a_lone_failure_is_a_flake_unless_it_has_a_reason(facts, flake):
    good, bad = Run("", 0, "n", "t", "", 0, "passed"), Run("", 0, "n", "t", "", 0, "failed", **facts)
    assert health.flakes([good, bad, good]) == [False, flake, False]


def test_a_narrow_terminal_keeps_the_values_and_the_reason():
    row = {"date": int(time.time()), "commit": "c" * 40, "state": "failed", "reason": "the loader hung", "speed": 7}
    cli("import", write("past.json", json.dumps([row])), "--name", "n", "--task", "t")
    with connected() as history:
        report = reports.name_report(history, "n", None, None, 30)
    *_, header, run, reason, _, key, _ = (line.plain for line in history_display.task(report, 40))
    assert (header.split(), run[-1], reason.strip()) == (["DATE", "COMMIT", "speed"], "7", "the loader hung")
    assert "▼ regressed" in key


def test_shifts_come_with_their_commits_and_a_sparkline():
    rows = [
        {"date": 1.7e9 + day * 86400, "commit": f"c{day}", "speed": 100 - 30 * (day >= 20) + day % 3}
        for day in range(40)
    ]
    cli("import", write("past.json", json.dumps(rows)), "--name", "nightly", "--task", "job")
    (change,) = json_of("history", "nightly", "job", "--metric", "speed")["tasks"][0]["changes"]
    assert (change["good_commit"], change["commit"], round(change["before"]), round(change["after"])) == (
        "c19",
        "c20",
        101,
        71,
    )
    said = cli("history", "nightly", "job").stdout
    assert ("█▁" in said, "(-29.7%), in c19..c20" in said) == (True, True)
    assert "Did you mean 'speed'" in cli("history", "nightly", "--metric", "sped", status=2).stderr


def test_triage_follows_a_signature():
    suite("""
        name: nightly
        jobs:
          train: {run: 'echo "RuntimeError: CUDA out of memory. Tried $RANDOM MiB"; exit 1', matrix: {n: [1, 2]}}
          other: {run: test -e go}
    """)
    cli("run", status=1)
    assert "fail in 2 ways" in cli("triage", "nightly", "--label", "x", status=2).stderr
    assert "http://" in cli("triage", "nightly", "other", "--issue", "javascript:alert(1)", status=2).stderr
    cli("triage", "last", "train[n=1]", "--label", "bad config", "--issue", "https://example.com/7")
    cli("triage", "nightly", "train", "--note", "batch too large")
    go()
    said = cli("run", status=1).stdout
    assert "triaged: bad config; batch too large; https://example.com/7 (seen 4 times)" in said
    assert [task["triage"] and task["triage"]["occurrences"] for task in json_of("history", "nightly")["tasks"]] == [
        4,
        4,
        None,
    ]
    assert json_of("triage", "nightly", "--clear")["failures"][0]["triage"] is None


def test_compare(monkeypatch, tmp_path):
    suite("""
        name: nightly
        jobs: {job: {run: 'echo {\\"loss\\": $lr, \\"same\\": 1} >> $PACECAR_EVENTS', vars: {lr: 0.2, depth: 3}}}
    """)
    commits = []
    for version, lr in (("1.0", 0.2), ("2.0", 0.1)):
        (tmp_path / version / "site-packages" / f"widget-{version}.dist-info").mkdir(parents=True)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / version / "site-packages"))
        commits.append(commit())
        cli("run", "--set", f"lr={lr}")
    found = json_of("compare", "nightly~1", "nightly")
    assert (found["packages"], found["setting"]) == ({"widget": ["1.0", "2.0"]}, {"commit": commits})
    assert [found["tasks"]["job"][key] for key in ("metrics", "params")] == [{"loss": [0.2, 0.1]}, {"lr": [0.2, 0.1]}]
    found["tasks"]["job"]["metrics"]["jitter"] = [0.18221, 0.18219]
    assert not any("jitter" in line.plain for line in history_display.comparison(found))
    said = cli("compare", "nightly~1", "last").stdout
    assert ("(-50.0%)" in said, "time.run" in said, "depth" in said) == (True, True, False)


@pytest.mark.slow
def test_a_batch_that_has_not_ended_is_named_as_such():
    cli("run", "--name", "old", "--", "true")
    batch = cli("run", "-d", "--name", "new", "--", "sh", "-c", AWAIT).stdout.strip()
    for command in (
        ["history", "new"],
        ["compare", "old", batch],
        ["accept", batch],
        ["triage", "new"],
        ["bisect", "new"],
    ):
        assert f"pacecar wait {batch}" in cli(*command, status=2).stderr
    done = cli("compare", "old", "last", "--json")
    assert (json.loads(done.stdout)["b"]["name"], f"new ({batch}) is running" in done.stderr) == ("old", True)
    until(lambda: status()["counts"]["running"], "the task to start")
    kill("supervisor")
    assert f"pacecar resume {batch}" in cli("compare", "old", "new", status=2).stderr
    go()
    cli("resume", batch)
    done = cli("compare", "old", "last", "--json")
    assert (json.loads(done.stdout)["b"]["id"], done.stderr) == (batch, "")


def test_a_map_is_recorded_before_its_folder_is_deleted():
    batch = pacecar.map(lambda x: pacecar.log(x=x), [3], name="sweep")
    batch.wait()
    cli("rm", batch.id)
    assert json_of("history", "sweep")["tasks"][0]["runs"][0]["values"]["x"] == 3


@pytest.mark.parametrize(
    "text",
    [
        *("2025-03-31", "2025/3/31", "20250331", "31.03.2025", "31/03/2025", "03/31/25", "31 March 2025", "31-Mar-25"),
        *("March 31st, 2025", "Mon, 31 Mar 2025 12:00:00 +0000", "Mon Mar 31 12:00:00 2025 +0000", "1743422400000"),
        *("2025-03-31T12:00:00Z", "2025-03-31 12:00:00.5 UTC", "3/31/2025 12:00 PM", "Mon Mar 31 12:00:00 UTC 2025"),
    ],
)
def test_the_usual_spellings_of_a_date(text):
    assert abs(dates.parse(text) - datetime.datetime(2025, 3, 31, 6).timestamp()) < 20 * 3600


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("date,x\n2025-01-01,1\n01/02/2025,2\n", "a.csv:3: '01/02/2025' could have its day or its month first"),
        ("date,x\n2025-01-01,1\n2025-02-30,2\n", "a.csv:3: '2025-02-30' is not a date"),
        ("date,x\n2025-01-01,1\n2025-01-02,2\n2025-01-03,fast\n", "a.csv:4: x is 'fast'"),
        ('date,x\n2025-01-01,"1,234"\n', "a.csv:2: x is '1,234', whose mark may be"),
        ("date,x\n,1\n", "a.csv:2: the row has no date"),
        ("When,Values\ndate,x\n2025-01-01,1\n", "a.csv:2: the row has no date; its columns are When, Values"),
        ("date,state,x\n2025-01-01,great,1\n", "'great' is not a state"),
        ("date,x\n2025-01-01,fast\n", "no column of numbers"),
        ("date,x\n2025-01-01,1\n2092-12-24,2\n", "a.csv:3: the date 2092-12-24 is in the future"),
    ],
)
def test_import_names_the_bad_line_and_writes_nothing(text, said):
    assert said in cli("import", write("a.csv", text), "--name", "n", "--task", "t", status=2).stderr
    assert json_of("history") == {"names": []}


def test_import_takes_files_as_people_save_them():
    Path("a.csv").write_bytes(
        "Our results\r\n\r\nDate;Job;p50(speed);Note\r\n01/02/2025;t;1,5;ok\r\n13/02/2025;t;2,25;\r\n".encode("utf-16")
    )
    assert json_of("import", "a.csv", "--name", "n")["ignored"] == ["Note"]
    write("b.csv", "date,metric,value\n2025-02-01,loss,0.5\n2025-02-01,size,3\n")
    cli("import", "b.csv", "--name", "n", "--task", "t")
    runs = json_of("history", "n")["tasks"][0]["runs"]
    assert [datetime.date.fromtimestamp(run["created"]).isoformat() for run in runs] == ["2025-02-01", "2025-02-13"]
    assert [run["values"] for run in runs] == [
        {"p50(speed)": 1.5, "loss": 0.5, "size": 3},
        {"p50(speed)": 2.25, "loss": None, "size": None},
    ]


def test_import_lists_the_names_of_a_file_with_several():
    path = write("a.csv", "name,date,x\nnightly,2025-01-01,1\nNightly,2025-01-02,2\n")
    assert "They have 2 names: Nightly, nightly." in cli("import", path, "--task", "t").stdout


def test_the_statistics_are_public():
    assert pacecar.find_changes([1.0] * 20 + [2.0] * 20) == [pacecar.Change(20, 1, 2)]
    assert [pacecar.judge([1.0] * count, 2).status for count in (2, 20)] == ["learning", "regressed"]


def test_a_trial_and_a_missed_night_are_still_those_after_export_and_import():
    runs = [{"x": 1}, {"state": "missed", "batch": "m" + "0" * 15}, {"state": "failed", "overridden": True}]
    rows = [{"date": int(time.time()) - 30 + at} | run for at, run in enumerate(runs)]
    cli("import", write("past.json", json.dumps(rows)), "--name", "n", "--task", "t")
    with connected() as history:
        exported = list(exporter.rows(history, "n", None))
        assert health.of_name(history, "n", time.time())["t"].status == "passing"
        assert queries.find_batch(history, runs[1]["batch"]).state == "missed"
    assert [row["overridden"] for row in exported] == [False, False, True]


def test_an_evaluations_history_shows_its_score_and_no_line_of_one_point():
    pacecar.evaluate([0, 1], abs, lambda row, output: output, name="quiz", display=False)
    lines = [line.split() for line in cli("history", "quiz").stdout.splitlines()]
    assert lines[2:5] == [["score", "0.5"], ["pass@1", "0.5"], ["errors", "0"]]


@pytest.mark.slow
def test_a_large_suite_reaches_history_by_itself_after_its_end(home):
    suite(f"jobs: {{job: {{run: ['true'], matrix: {{n: {list(range(1001))}}}}}}}")
    cli("run")
    until(lambda: list(home.glob("batches/*/recorded")), "it to be recorded with no command's help")
    assert len(cli("export").stdout.splitlines()) == 1001
