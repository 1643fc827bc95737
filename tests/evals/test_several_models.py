"""Several rollouts in one call: they run together, stop together, and load again by one name."""

import asyncio
import json
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import cli, go, json_of, python, suite, until, write

import pacecar
from pacecar.evals import several
from pacecar.store import home


def same(row, output):
    return row == output


def test_they_run_together_and_on_group_stays_on_the_callers_thread():
    meeting, threads = threading.Barrier(3, timeout=30), []

    def rollout(row):
        meeting.wait()
        return row

    results = pacecar.evaluate(
        range(4), dict.fromkeys("cab", rollout), same, on_group=lambda group: threads.append(threading.current_thread())
    )
    assert [(key, one.score) for key, one in results.items()] == [("c", 1), ("a", 1), ("b", 1)]
    assert threads == [threading.current_thread()] * 12


def two_models(name):
    """The first fails its gate, and the last passes."""
    return pacecar.evaluate(range(3), {"bad": lambda row: -1, "good": abs}, same, name=name, gates=["score > 0.5"])


def test_an_older_batch_of_the_name_does_not_pass_for_the_models():
    for name in ("base", "qa"):
        pacecar.evaluate(range(3), abs, same, name=name)
    two_models("qa")
    for command in (["compare", "base", "qa", "--check"], ["report", "qa"], ["tasks", "qa"], ["logs", "qa"]):
        assert "one of them: qa/bad, qa/good" in cli(*command, status=2).stderr
    assert "only the earlier batches of that name" in cli("history", "qa").stderr
    two_models("new")
    assert "one of them: new/bad, new/good" in cli("history", "new", status=2).stderr


@pytest.mark.parametrize("name", ["pair", None])
def test_last_covers_every_model_and_keeps_the_keys_of_one_batch(name):
    good = two_models(name)["good"]
    status = json.loads(cli("wait", "last", "--json", status=1).stdout)
    assert (status["passed"], list(status["batches"]), status["name"]) == (False, ["bad", "good"], good.name)
    assert status.keys() > good.batch.status().keys()
    assert json_of("status", "last")["passed"] is False
    assert len(json_of("compare", "last")["evaluations"]) == 2
    assert f"this is only {good.name}, of the batches" in cli("retry", "last").stderr


def test_removing_the_model_that_failed_does_not_make_the_whole_pass():
    two_models("pair")
    cli("rm", "pair/bad")
    assert "the batch of bad has been removed" in cli("wait", "pair", "--junit", "pair.xml", status=1).stderr
    assert ElementTree.parse("pair.xml").getroot().get("failures") == "1"
    status = pacecar.load("pair").status()
    assert (status["passed"], status["removed"]) == (False, ["bad"])


def test_the_advice_on_resuming_names_the_call_and_tolerated_errors_are_skips():
    pacecar.evaluate(range(3), {"a": lambda row: row * row // row, "b": abs}, same, name="duo", max_errors=1, retries=0)
    assert "name='duo', resume=True" in cli("wait", "duo", "--junit", "duo.xml").stdout
    report = ElementTree.parse("duo.xml").getroot()
    assert (report.get("failures"), report.get("errors")) == ("0", "0")
    assert any("in an evaluation that passed" in skip.get("message") for skip in report.iter("skipped"))


def test_cancel_by_the_name_stops_every_model():
    async def stuck(row):
        Path(f"began-{row}").touch()
        await asyncio.sleep(1000)

    caller = threading.Thread(
        target=pacecar.evaluate, args=([1], dict.fromkeys("ab", stuck), same), kwargs={"name": "live"}
    )
    caller.start()
    until(lambda: home.find_several("live") and Path("began-1").exists())
    status = json_of("cancel", "live")
    caller.join()
    assert [one["state"] for one in status["batches"].values()] == ["cancelled"] * 2


def test_a_name_loads_its_latest_call():
    pacecar.evaluate(range(3), {"old": abs, "a": abs, "z": abs}, same, name="cmp")
    results = pacecar.evaluate(range(3), {"z": abs, "a": lambda row: 0}, same, name="cmp", gates=["score > 0.5"])
    loaded = pickle.loads(pickle.dumps(pacecar.load("cmp")))
    assert list(loaded.evaluation) == ["z", "a"]
    assert repr(loaded.evaluation) == repr(results) == cli("compare", "cmp").stdout.rstrip("\n")
    assert repr(results) in cli("status", "cmp").stdout
    assert json_of("compare", "cmp")["evaluations"][1]["against_first"]["difference"] == pytest.approx(-2 / 3)
    assert (loaded.wait("1m")["passed"], list(json_of("status", "cmp")["batches"])) == (False, ["z", "a"])
    waited = json.loads(cli("wait", "cmp", "--json", "--junit", "cmp.xml", status=1).stdout)
    assert [status["passed"] for status in waited["batches"].values()] == [True, False]
    report = ElementTree.parse("cmp.xml").getroot()
    assert (report.get("name"), report.get("failures")) == ("cmp/z, cmp/a", "1")
    for use in (loaded.table, lambda: pacecar.compare("cmp", "cmp/a")):
        with pytest.raises(pacecar.ConfigError, match="one of them: cmp/z, cmp/a"):
            use()
    assert "Give two batches" in cli("compare", "cmp/a", status=2).stderr

    pacecar.evaluate(range(3), {"z": abs}, same, name="cmp", resume=True)
    assert list(pacecar.load("cmp").evaluation) == ["z"]
    pacecar.evaluate(range(3), abs, same, name="cmp")
    assert pacecar.load("cmp").evaluation.score == 1


def test_the_table_has_what_was_spent():
    def made(**more):
        metrics = {"score": 1.0, "interval.low": 0.5, "interval.high": 1.0, "rows": 2, "samples": 2, "errors": 0}
        return pacecar.Evaluation("x", metrics | more, [], [])

    spent = made(**{"tokens": 5, "spent.tokens": 117_900, "cost": 1, "spent.cost": 12.5})
    results = pacecar.Evaluations({"<a>": spent, "b": made(tokens=60_000, cost=0.00123)})
    header, first, second = (line.split() for line in repr(results).splitlines())
    assert (header[5:7], first[7:9], second[7:9]) == (["tokens", "cost"], ["117,900", "12.50"], ["60,000", "0.00123"])
    assert "<a>" not in results._repr_html_()
    assert "cost" not in repr(pacecar.Evaluations({"a": made()}))


def test_a_budget_is_divided_equally():
    assert several.share_of({"cost": 20, "tokens": 1001}, 8) == {"cost": 2.5, "tokens": 125}

    def rollout(row):
        pacecar.log(tokens=100)
        return row

    results = pacecar.evaluate(range(50), {"a": rollout, "b": rollout}, same, budget={"tokens": 2000})
    assert [one.metrics["spent.tokens"] for one in results.values()] == [1000, 1000]


@pytest.mark.parametrize("pool", ["inline", pytest.param("local", marks=pytest.mark.slow)])
def test_one_that_is_refused_leaves_none_running(pool):
    async def stuck(row):
        await asyncio.sleep(600)

    pacecar.map(abs, [7], name="cmp/b", pool="inline").wait()
    with pytest.raises(pacecar.ConfigError, match=r"cmp/b.* a map"):
        pacecar.evaluate([0], {"a": stuck, "b": abs, "c": abs}, max, name="cmp", resume=True, pool=pool)
    assert {one.name: one.status()["state"] for one in pacecar.batches()} == {"cmp/a": "cancelled", "cmp/b": "finished"}


def test_an_error_in_on_group_stops_them_all():
    async def rollout(row):
        await asyncio.sleep(600 * row)

    with pytest.raises(ZeroDivisionError):
        pacecar.evaluate([0, 1], {"a": rollout, "b": rollout}, lambda *_: 1, on_group=lambda group: 1 / 0)
    assert [batch.status()["state"] for batch in pacecar.batches()] == ["cancelled"] * 2


def test_aevaluate_uses_the_callers_loop_and_can_be_cancelled():
    async def main():
        loops, waiting = set(), asyncio.Semaphore(0)

        async def note(value):
            loops.add(asyncio.get_running_loop())
            return value

        async def stuck(row):
            waiting.release()
            await asyncio.sleep(600)

        results = await pacecar.aevaluate([1], {"a": note, "b": note}, same, on_group=note)
        assert ([one.score for one in results.values()], loops) == ([1, 1], {asyncio.get_running_loop()})
        task = asyncio.create_task(pacecar.aevaluate([1], {"a": stuck, "b": stuck}, same, name="stuck"))
        for _ in "ab":
            await waiting.acquire()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert pacecar.load("stuck").status()["state"] == "cancelled"


SCRIPT = """
import asyncio, os, pacecar
async def rollout(row):
    while row and not os.path.exists("go"):
        await asyncio.sleep(0.01)
    print(row, file=open("calls", "a"))
    return row
note = lambda group: print(file=open("groups", "a"))
pacecar.evaluate([0, 1], {"a": rollout, "b": rollout}, max, name="cmp", resume=True, on_group=note).check()
"""


def test_one_ctrl_c_stops_them_all_and_they_resume():
    script = subprocess.Popen([sys.executable, write("script.py", SCRIPT)], stderr=subprocess.PIPE, text=True)
    until(lambda: Path("groups").exists() and Path("groups").read_text() == "\n\n")
    script.send_signal(signal.SIGINT)
    said = script.communicate(timeout=60)[1]
    assert (said.count("was interrupted"), said.count("call it again")) == (2, 1)
    assert "name='cmp', resume=True" in said
    assert [batch.status()["state"] for batch in pacecar.batches()] == ["cancelled"] * 2
    go()
    python(SCRIPT)
    assert Path("calls").read_text().split() == ["0", "0", "1", "1"]


def test_a_job_gets_each_ones_metrics_and_their_joint_progress():
    write("job.py", "import pacecar; pacecar.evaluate([1, 2], {'a': abs, 'b': str}, lambda row, out: row == out)")
    suite(f"jobs: {{job: {{run: {sys.executable} job.py, gates: [a.score >= 1, b.score <= 0]}}}}")
    batch = pacecar.run(display=False)
    assert batch.wait()["passed"]
    assert (batch[0].progress["done"], batch[0].progress["total"]) == (4, 4)


def test_a_check_does_not_pass_on_the_few_rows_that_a_model_did_not_crash_on():
    pacecar.evaluate(range(50), abs, same, name="base")
    pacecar.evaluate(range(50), lambda row: [0][row], same, name="crashes", retries=0)
    pacecar.evaluate(range(50), lambda row: row * row // row, same, name="nearly", retries=0, max_errors=1)
    for sides in (["base", "crashes"], ["crashes", "base"]):
        assert "cannot judge crashes" in cli("compare", *sides, "--check", status=2).stderr
    cli("compare", "base", "nearly", "--check")
