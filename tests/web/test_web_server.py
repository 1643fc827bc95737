"""The dashboard over HTTP: its safety rules, its JSON, and what it does without a folder or without history."""

import contextlib
import itertools
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from urllib.parse import quote

import pytest
from dashboard import Place, invented, server_of_place, serving  # noqa: F401 (a fixture)
from helpers import AWAIT, ROOT, bring_history, cli, ended, go, json_of, suite, until

import pacecar
from pacecar.core.plan import fill_placeholders
from pacecar.store.log_views import PagedLog
from pacecar.web import actions, api, app, colours
from pacecar.web.context import Dashboard

TRIAGE = {"batch": "files", "index": 0, "label": "known"}
CHANGES = {"cancel": {"batch": "files"}, "accept": {"batch": "files"}, "triage": TRIAGE}
COMMANDS = {"retry": {"batch": "files"}, "again": {"batch": "files", "index": 0, "command": "touch ran"}}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    with contextlib.closing(Place(tmp_path_factory.mktemp("server"))) as place:
        place.write("private.txt", "private")
        place.write(
            "files.sh",
            """
            here=$PWD; cd "$PACECAR_OUTPUT_DIR"; mkdir sub; echo '<script>1</script>' > sub/page.html
            ln -s "$here/private.txt" link; ln -s "$here" folder; mkfifo pipe
            echo '{"loss": "nan"}' >> "$PACECAR_EVENTS"; echo 'ValueError: no such shard'; exit 1
            """,
        )
        place.start("files", "jobs: {files: {run: sh files.sh}}")
        place.seed(nights=8)
        place.cli("wait", "files", status=1)
        yield place


def admitted(server):
    """What a browser has after it has opened the printed link: the cookie, and the key."""
    answer = server.ask(f"grid?name=nightly&token={server.token}", token=False)
    target, _, key = answer.headers["location"].partition("#key=")
    assert (answer.status, target) == (303, "./grid?name=nightly")
    cookie = answer.headers["set-cookie"]
    assert re.fullmatch(r"[\w-]+=\w+; HttpOnly; SameSite=lax", cookie)
    assert server.token not in cookie + key
    return cookie.partition(";")[0], key


def test_everything_needs_the_token(server):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", server.url)
    cookie, _ = admitted(server)
    for path in ("", "api/overview", "metrics", "static/page.js", "download/log?batch=files"):
        assert server.ask(path, token=False).status == 401
        assert server.ask(path, token=False, Cookie=cookie + "0").status == 401
        assert server.ask(path, token=False, Cookie=cookie).status == 200
    assert server.ask("?token=%C3%A9", token=False).status == 401
    assert server.ask(f"api/overview?token={server.token}", token=False).status == 200


def test_a_change_needs_the_key_and_our_own_origin(server):
    cookie, key = admitted(server)

    def post(**headers):
        return server.ask("do/triage", TRIAGE, token=False, **headers).status

    assert key not in server.ask("task?batch=files", token=False, Cookie=cookie).text
    assert (post(), post(X_Pacecar_Key=key), post(Cookie=cookie)) == (401, 401, 403)
    assert post(Cookie=cookie, X_Pacecar_Key=cookie.partition("=")[2]) == 403
    for origin in ("https://example.com", f"http://127.0.0.1:{server.port + 1}", "null"):
        assert post(Cookie=cookie, X_Pacecar_Key=key, Origin=origin) == 403
        assert server.ask("api/overview", Origin=origin).status == 403
    assert post(Cookie=cookie, X_Pacecar_Key=key, Sec_Fetch_Site="same-site") == 403
    assert post(Cookie=cookie, X_Pacecar_Key=key, Origin=f"http://127.0.0.1:{server.port}") == 200
    assert server.ask("do/cancel?batch=files").status == 405


def test_it_answers_only_to_its_own_names(server):
    for host in ("example.com", "localhost.example.com", "example.com/@localhost", "192.0.2.1", ""):
        assert server.ask("", Host=host).status == 400
    for host in ("localhost:9999", "[::1]:9999", "127.0.0.1"):  # as through a tunnel
        assert server.ask("do/triage", TRIAGE, Host=host, Origin=f"http://{host}").status == 200


def test_every_answer_has_a_strict_policy(server):
    for answer in (server.ask(""), server.ask("nowhere"), server.ask("api/grid"), server.ask("", token=False)):
        policy = dict(part.split(" ", 1) for part in answer.headers["content-security-policy"].split("; "))
        assert [policy[key] for key in ("default-src", "script-src", "frame-ancestors")] == [
            "'none'",
            "'self'",
            "'none'",
        ]
        assert answer.headers["x-content-type-options"] == "nosniff"


def test_downloads_stay_in_the_tasks_folder_and_are_never_pages(server, place):
    assert [file["path"] for file in server.json("task?batch=files")["files"]] == ["sub/page.html"]
    for path in ("download/file?batch=files&path=sub/page.html", "download/log?batch=files"):
        headers = server.ask(path).headers
        assert (headers["content-type"], headers["content-disposition"][:11]) == (
            "application/octet-stream",
            "attachment;",
        )
        assert "sandbox" in headers["content-security-policy"]
    private = str(place.work / "private.txt")
    for path in ("link", "folder/private.txt", "../../batch.json", "sub/../link", private, "pipe", "sub", "", "a\0"):
        assert server.ask(f"download/file?batch=files&path={quote(path)}").status == 404, path
    assert server.ask("static/../app.py").status == 404


def test_links_are_http_or_https(server, place):
    refused = server.ask("do/triage", TRIAGE | {"issue": "javascript:alert(1)"})
    assert (refused.status, "http://" in refused.text) == (400, True)
    # Someone else who shares the database may not have been refused.
    with contextlib.closing(sqlite3.connect(place.top / "home/history.db")) as database, database:
        database.execute("UPDATE triages SET issue = 'javascript:alert(1)' WHERE name = 'nightly'")
        database.execute("UPDATE batches SET ci_url = 'javascript:alert(1)' WHERE name = 'nightly'")
    for path in ("", "batch?id=nightly", "task?batch=nightly&index=6", "cell?batch=nightly&task=t5[size=large]"):
        assert "bad config" in (text := server.ask(path).text)
        assert 'href="javascript' not in text


def test_read_only_with_a_prefix_and_a_proxys_name(place):
    flags = "--read-only", "--prefix", "node/a/", "--allow-host", "dash.example.com"
    token = {"env": place.options["env"] | {"PACECAR_TOKEN": "one-token-for-prometheus"}}
    with serving(*flags, **place.options | token) as server:
        assert server.url.endswith("/node/a/?token=one-token-for-prometheus")
        for action, fields in (CHANGES | COMMANDS).items():
            assert server.ask(f"node/a/do/{action}", fields).status == 403
        assert server.ask("node/a?token=x", token=False).headers["location"] == "./a/?token=x"
        assert server.ask(f"node/a/?token={server.token}", token=False).headers["location"] == "./"
        for path in ("", "task?batch=files", "batch?id=files", "triage", "job?name=nightly&task=dlrm"):
            text = server.ask(f"node/a/{path}", Host="dash.example.com").text
            assert "Read-only" in text
            assert not re.search(r'data-do|(href|src|action)="/', text)
        assert server.ask("node/a/static/page.js").status == 200


@pytest.mark.parametrize("allowed", [False, True])
def test_on_another_address_commands_are_off_unless_asked_for(place, allowed):
    # It is told that it has another address, while it listens on loopback alone.
    script = f"""
        import dataclasses, json
        from pacecar.web.server import Server
        server = Server("127.0.0.1", 0, allow_commands={allowed})
        print(json.dumps(dict(url=server.url)), flush=True)
        server.access = dataclasses.replace(server.access, host="0.0.0.0")
        server.run()
    """
    with serving(command=[sys.executable, place.write("elsewhere.py", script)], **place.options) as server:
        assert server.ask("do/triage", TRIAGE, Host="192.0.2.1:8642").status == 200
        assert server.ask("", Host="example.com").status == 400
        for action in COMMANDS:
            assert server.ask(f"do/{action}", {}).status == (400 if allowed else 403)
        assert ("Run again" in server.ask("task?batch=files").text) == allowed


def test_bad_requests_say_what_is_wrong(server):
    for path, status, words in (
        ("grid?name=nightli", 404, "Did you mean"),
        ("grid?n=lots", 400, "whole number"),
        ("batch", 400, "needs `id`"),
        ("batch?id=../..", 404, "no batch"),
        ("task?batch=files&index=7", 404, "no task 7"),
        ("task?batch=files&task=flies", 404, "no task"),
        ("task?batch=files&attempt=2", 404, "no attempt 2"),
        ("job?name=nightly&task=x", 404, "no run"),
        ("compare?run=files", 400, "BATCH:INDEX"),
    ):
        for answer in (server.ask(path), server.ask(f"api/{path}")):
            assert (answer.status, words in answer.text) == (status, True), path
    assert [server.ask("do/triage", body).status for body in (b"[]", b"{")] == [400, 400]
    assert "Cannot listen" in cli("serve", "--port", server.port, status=2).stderr


def test_every_page_has_its_json(server):
    night, missed = invented.batch_id("nightly", 0), invented.batch_id("data", 0)
    needs = {"cell": f"batch={night}&task=dlrm", "job": "name=nightly&task=dlrm", "batch": f"id={missed}"}
    found = {page: server.json(f"{page}?{needs.get(page, 'batch=files' * (page != 'compare'))}") for page in app.PAGES}
    assert found["task"]["metrics"]["loss"]["last"] == "nan"
    docs = "".join(path.read_text() for path in sorted(ROOT.glob("docs/dashboard*.md")))
    rows = re.findall(r"^\| `api/(\w+)` \|(.*)", docs, re.MULTILINE)  # of two rows for a route, both count
    promised = {page: set() for page, _ in rows}
    for page, keys in rows:
        promised[page] |= set(re.findall(r"`(\w+)`", keys))
    assert promised == {page: set(keys) for page, keys in api.KEYS.items()}
    assert found["job"].keys() == promised["job"] | {"history_problem"}
    assert found["job"]["metrics"][0]["points"][-1]["batch"] == night
    assert not re.search(r"'(colours?|charts?|axis|page|tabs|strip|timeline)':", repr(found))
    assert (found["batch"]["batch"]["state"], found["cell"]["task"]["state"]) == ("missed", "passed")
    assert {"export-onnx", "mask-rcnn"} < {one["task"] for one in found["overview"]["failing"]}
    assert "no scheduler was running" in server.ask(f"cell?batch={missed}&task=shard").text


def test_the_links_of_batch_gates_lead_somewhere(server, place):
    batch = place.start("gated", "{batch_gates: [passed >= 2], jobs: {job: {run: 'true'}}}")
    place.cli("wait", batch, status=1)
    assert server.json(f"cell?batch={batch}&task=batch+gates")["task"]["state"] == "failed"
    (failing,) = (one for one in server.json("overview")["failing"] if one["name"] == "gated")
    assert [run["task"] for run in failing["recent"]] == [None]
    assert not server.json("job?name=gated&task=batch+gates")["repeatable"]


def test_a_search_goes_by_its_jobs_name_while_it_runs_and_in_history(server, place):
    run = """echo '{"loss": '$x'}' >> "$PACECAR_EVENTS"; until [ $x != 3 -o -e go-tuned ]; do sleep 0.02; done"""
    job = {"run": run, "search": {"space": {"x": [2, 1, 3]}, "sampler": "grid", "minimize": "loss"}}
    batch = place.start("tuned", json.dumps({"jobs": {"train": job}}))
    until(
        lambda: (
            [(row["task"], row["marks"]) for row in server.json("grid?name=tuned")["rows"]] == [("train", ["running"])]
        )
    )
    place.write("go-tuned", "")
    place.cli("wait", batch)
    (search,) = server.json(f"batch?id={batch}")["searches"]
    assert (search["name"], search["best"]["params"]) == ("train", {"x": 1})
    assert server.json(f"cell?batch={batch}&task=train")["task"]["index"] == search["best"]["index"]
    assert 'job?name=tuned&amp;task=train"' in server.ask(f"task?batch={batch}&index=1").text
    assert place.cli("report", batch).count("h0") >= 6  # a dot for each trial, in two charts

    place.cli("history")
    shutil.rmtree(place.top / "home/batches" / batch)
    assert [task["params"]["x"] for task in server.json(f"batch?id={batch}")["tasks"]] == [1]
    assert "History keeps only the best trial" in server.ask(f"batch?id={batch}").text


def test_an_executors_batch_grows_on_its_page():
    with serving() as server, pacecar.Executor(name="calls") as executor:
        assert "0 of 0 ended, and more may come" in server.ask("batch?id=calls").text
        executor.submit(pow, 2, 3).result()
        assert [task["title"] for task in server.json("batch?id=calls")["tasks"]] == ["0 (pow(2, 3))"]
        executor.shutdown()
        assert "1 of 1 ended<" in server.ask("batch?id=calls").text


def test_prometheus(server):
    lines = server.ask("metrics").text.splitlines()
    assert {"pacecar_history_up 1", 'pacecar_tasks{name="inference",health="failing"} 1'} < set(lines)
    assert all(re.fullmatch(r'# (HELP|TYPE) .*|pacecar_\w+(\{(\w+="[^"]*",?)+\})? [\d.e+-]+', line) for line in lines)


def test_a_report_is_one_small_file(place):
    for batch, words in (("files", "no such shard"), ("nightly", "<polyline")):  # from a folder, and from history
        place.cli("report", batch, "-o", "out/report.html")
        text = (place.work / "out/report.html").read_text()
        assert words in text
        assert len(text) < 200_000
        assert not re.search(r'<script|<form|src=|href="(?!https://|data:)', text)


@pytest.mark.postgres
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_shared_history_without_folders_and_then_an_outage(database, home):
    suite("""
        name: nightly
        jobs:
          train: {run: 'seq 100000; echo "ValueError: bad shard"; seq 10; exit 1'}
    """)
    cli("run", status=1)
    pacecar.evaluate([1, 2], lambda row: row, lambda row, output: output == 1, name="quiz", display=False)
    old, quiz = pacecar.load("nightly").id, pacecar.load("quiz").id
    cli("history")
    shutil.rmtree(home / "batches")
    with serving() as server:
        for path, words in {
            "": "bad shard",
            "grid?name=nightly&by=day": "bad shard",
            f"cell?batch={old}&task=train": "bad shard",
            f"cell?batch={quiz}&task=evaluation": "passed",
            "job?name=nightly&task=train": "Wall time",
            "job?name=quiz&task=evaluation": "score",
            "batches?q=NIGHT": old,
            f"batch?id={old}": "Timeline",
            f"batch?id={quiz}": "95% interval",
            f"task?batch={old}": 'id="L100001" class="target reason"',
            f"task?batch={old}&q=shard": 'id="L100001"',
            f"compare?run={old}:0&run={quiz}:-1": "score",
            "triage?name=nightly": "bad shard",
            "queues": 'data-pool="local"',
            f"download/log?batch={old}": "history keeps no copy",
        }.items():
            assert ((answer := server.ask(path)).status, words in answer.text) == (200, True), path
        assert server.ask("do/triage", {"batch": old, "label": "known"}).status == 200

        live = cli("run", "--detach", "--", AWAIT).stdout.strip()
        database.stop()
        try:
            for path in ("", "batches", f"batch?id={live}", f"task?batch={live}"):
                text = server.ask(path).text
                assert (live in text, "cannot be used" in text, "word-123" in text) == (True, True, False), path
            assert [server.ask(path).status for path in ("grid", "queues", "compare")] == [503, 200, 200]
            assert server.ask("").text.count("Not known while history is away") == 3
            assert "pacecar_history_up 0" in server.ask("metrics").text
        finally:
            go()
            database.start()
        until(lambda: server.ask("grid").status == 200, "history to be back")


def test_the_task_page_says_where_a_failure_happened_and_that_its_cause_is_a_guess(server, place):
    batch = place.cli("run", "--detach", "--", "echo 'node07: [rank0]: ERROR: it broke'; exit 1")
    place.cli("wait", batch, status=1)
    assert "rank 0 on node07; the cause is a guess" in server.ask(f"task?batch={batch}&index=0").text


def test_a_followed_log_that_overflows_is_numbered_as_its_reason_is(server, place):
    config = place.top / "home/config.yaml"
    config.write_text("limits: {log_head: 64K, log_tail: 64K}")
    script = f"seq 20000; {AWAIT}; seq 200000; echo 'ValueError: too long'; exit 1"
    batch = place.cli("run", "--detach", "--", script)
    config.unlink()
    try:
        until(lambda: (server.json(f"task?batch={batch}")["log"] or {}).get("count") == 20_000, "the first lines")
    finally:
        place.write("go", "")
    until(lambda: server.json(f"task?batch={batch}")["task"]["state"] == "failed", "its end")
    log = server.json(f"task?batch={batch}")["log"]
    assert dict(log["lines"])[log["reason_line"]] == "ValueError: too long"


def test_failures_that_keep_coming_are_not_grouped_for_every_request(monkeypatch):
    suite(f"jobs: {{first: {{run: 'false'}}, second: {{run: '{AWAIT}; false'}}, last: {{run: sleep 100}}}}")
    batch = pacecar.run(display=False, workers=3)
    monkeypatch.setattr(time, "thread_time", itertools.count(0, 60).__next__)  # as if grouping took a minute
    dashboard = Dashboard()

    def counted():
        with dashboard.batch(batch.id) as source:
            return sum(failure.count for failure in source.failures(20))

    until(lambda: batch[0].state == "failed")
    assert counted() == 1
    go()
    until(lambda: batch[1].state == "failed")
    assert counted() == 1
    batch.cancel()
    batch.wait()
    assert counted() == 2


def test_a_list_is_shown_as_the_shell_line_that_does_the_same():
    command, env = ["printf", "%s|", "a b", "", "it's $HOME", "--lr=${lr}/x", "$${lr}"], {"lr": "1 e"}
    done = subprocess.run(["sh", "-c", actions.as_typed(command)], env=os.environ | env, capture_output=True, text=True)
    assert done.stdout.split("|")[:-1] == [fill_placeholders(part, env) for part in command[2:]]


def test_a_logs_lines_are_numbered_across_chunks_and_gaps():
    text = PagedLog()
    for start in range(1, 60_000, 20_000):
        text.add(b"".join(b"line \x1b[1m%d\n" % number for number in range(start, start + 20_000)))
    assert text.lines(20_000, 2) == [(20_000, "line \x1b[1m20000"), (20_001, "line \x1b[1m20001")]
    assert list(text.search("LINE 40001")) == [(40_001, "line 40001")]
    kept = PagedLog(b"1\n2\n[gap]\n10\n11\n", head=2, dropped=7)
    assert [number for number, _ in kept.lines(1, 9)] == [1, 2, 3, 10, 11]
    assert [kept.place(number) for number in (2, 3, 9, 10)] == [2, 3, 3, 4]


def test_colours():
    painter = colours.Painter()
    assert painter.pieces("a\x1b[1;31mb\x1b[38;5;46mc") == [("", "a"), ("bold c1", "b"), ("bold c2", "c")]
    assert painter.pieces("d\x1b[48;2;0;0;1me\x1b[mf") == [("bold c2", "d"), ("bold c2", "e"), ("", "f")]


def test_running_a_trial_again_runs_it_alone_with_its_params():
    search = {"space": {"optim.lr": "uniform(0, 1)", "warm": [True]}, "trials": 3, "maximize": "run_time"}
    suite(json.dumps({"jobs": {"train": {"run": "echo $optim_lr $warm", "search": search}}}))
    batch = ended(pacecar.run())
    with serving() as server:
        answer = json.loads(
            server.ask("do/again", {"batch": batch.id, "index": 2, "command": "echo $optim_lr $warm"}).text
        )
        (task,) = ended(pacecar.load(answer["batch"]))
        assert (task.name, task.logs()) == ("train[trial=2]", batch[2].logs())
        assert batch[2].logs().strip() in server.ask(answer["go"].lstrip("/")).text


def test_run_again_has_its_own_name_and_the_suites_baseline_and_a_stale_page_accepts_nothing():
    def report(value):
        return f"""echo '{{"ms": {value}}}' >> $PACECAR_EVENTS"""

    job = {"run": report(20.1), "gates": [{"metric": "ms", "better": "lower"}]}
    suite(json.dumps({"name": "nightly", "jobs": {"job": job}}))
    bring_history([10] * 5, metric="ms")
    cli("run", status=1)
    red = {"batch": json_of("status")["id"], "index": 0}
    with serving() as server:
        again = json.loads(server.ask("do/again", red | {"command": report(10)}).text)["batch"]
        cli("wait", again)
        cli("wait", "nightly", status=1)
        *_, night, rerun = json_of("history", "nightly")["tasks"][0]["runs"]
        assert (night["batch"], rerun["batch"], rerun["gates"][0]["level"]) == (red["batch"], again, 10)
        assert json_of("compare", "nightly", "nightly (again)")["a"]["id"] == red["batch"]
        cli("rm", again)
        batch = server.json(f"batch?id={again}")["batch"]
        assert (batch["name"], batch["history_name"]) == ("nightly (again)", "nightly")
        asked = [{"value": "x"}, {"value": 19}, {"value": 20.1}, {"undo": True}, {"undo": True}, {}]
        assert [server.ask("do/accept", red | more).status for more in asked] == [400, 400, 200, 200, 400, 200]
