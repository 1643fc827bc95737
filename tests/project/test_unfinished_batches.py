"""Batches that a release left unfinished are retried, resumed and read. Their pickles name that release's modules."""

import importlib
import inspect
import json
import os
import pickle
import pkgutil
import re
import sys
import tarfile
from pathlib import Path

import pytest
from helpers import ROOT, cli, go
from released.make_unfinished import PORT, ROWS, TOP, agent_reply, evaluate_agent, reply
from servers import serving

import pacecar
from pacecar import llm
from pacecar.core import checksums, processes

holds_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="its functions were pickled by Python 3.11")
SAMPLES = sorted(path.name for path in ROOT.glob("tests/released/unfinished-*"))
from_the_second = pytest.mark.parametrize("sample", SAMPLES[1:], indirect=True)


@pytest.fixture(autouse=True, params=SAMPLES)
def sample(request, home):
    """As it would be on the machine that made it: the paths in its plans lead to this test's folders and Python."""
    with tarfile.open(ROOT / "tests/released" / request.param / "home.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(home.parent)
    for plan in home.glob("batches/*/plans/*.json"):
        text = plan.read_text().replace(f"{TOP}/venv/bin/python", sys.executable)
        # On another host, an Executor's owner would count as dead only after ten minutes.
        text = re.sub(r'(?<="owner":\[)"[^"]*"', json.dumps(processes.machine()), text)
        plan.write_text(text.replace(TOP, str(home.parent)).replace("/usr/lib/python3", "/nowhere/python3"))
    for heartbeat in home.glob("batches/*/ledgers/*.pulse"):
        os.utime(heartbeat, (0, 0))


@pytest.fixture
def model(home):
    """The server at the address that the stored `Chat` has, and the questions that it is asked."""
    asked = []

    def answer(request):
        asked.append(request.body)
        return (reply if json.loads(request.body)["model"] == "model" else agent_reply)(request)

    with serving(answer) as url:
        for function in home.glob("batches/*/plans/*.function"):
            pickled = checksums.checked(stored := function.read_bytes())
            moved = pickled.replace(b":%d" % PORT, url[url.rindex(":") :].encode())
            function.write_bytes(moved if pickled == stored else checksums.appended_to(moved))  # format 1 has none
        yield f"{url}/v1", asked


@holds_bytecode
def test_a_map_that_imported_log_and_track_is_read_and_retried():
    point, failure = (sweep := pacecar.load("sweep")).results(errors="return")
    assert (point.x, type(failure.__cause__)) == (0, pacecar.ConfigError)
    go("mended")
    cli("retry", "sweep")
    assert [point.x for point in sweep.results()] == [0, 1]
    assert [len(task.attempts) for task in sweep] == [1, 2]
    assert (sweep[1].series("loss"), sweep[1].progress.done) == ([(0, 1), (1, 2)], 2)


@holds_bytecode
def test_a_function_that_was_stored_with_private_modules_is_retried():
    go("mended")
    assert pacecar.load("nested").retry().results() == [(1.0, 2, [3])]


def test_a_map_is_resumed_with_todays_function():
    resumed = pacecar.map(lambda x: "new", [0, 1], name="sweep", resume=True)
    assert (resumed[1].result(), [len(task.attempts) for task in resumed]) == ("new", [1, 2])


@holds_bytecode
def test_an_evaluation_is_retried_with_its_stored_chat_and_scorer(model):
    assert pacecar.load("chat").evaluation.errors == 2
    cli("retry", "chat")
    evaluation = pacecar.load("chat").evaluation
    assert ([sample.output for sample in evaluation.samples], evaluation.score) == (["0", "1", "2", "3"], 1)
    assert len(model[1]) == 2


def test_an_evaluation_is_resumed_and_knows_its_scorer_again(model, capsys):
    url, asked = model
    resumed = pacecar.evaluate(ROWS, llm.Chat("model", url), llm.last_number, name="chat", pool="local", resume=True)
    assert (resumed.score, resumed.errors, len(asked)) == (1, 0, 2)
    assert "reused 2 rollouts and 2 scores" in (told := capsys.readouterr().err)
    assert "the score function is unchanged" in told


def test_an_orphaned_suite_is_read_and_resumed():
    orphan = pacecar.load("orphan")
    assert (orphan.status()["state"], [task.state for task in orphan]) == ("orphaned", ["passed", "passed", "waiting"])
    cli("resume", "orphan")
    assert [(task.logs(), len(task.attempts)) for task in orphan] == [("", 1), ("data\n", 1), ("", 1)]
    assert orphan["third"].gates[0].message == "speed is 5 in speed.json"


def check_the_finished_agent(asked):
    evaluation = pacecar.load("agent").evaluation
    assert [sample.output for sample in evaluation.samples] == ["0", "1", "2", "3"]
    assert [evaluation.metrics[name] for name in ("number", "judge", "short", "tool_calls")] == [1, 0.5, 1, 1]
    episodes = [body for body in asked if json.loads(body)["model"] == "agent"]
    assert not [body for body in episodes if b"Say 0." in body or b"Say 1." in body]


@holds_bytecode
@from_the_second
def test_an_agent_is_retried_with_its_stored_tool_context_and_judge(model):
    assert pacecar.load("agent").evaluation.errors == 2
    cli("retry", "agent")
    check_the_finished_agent(model[1])


@holds_bytecode
@from_the_second
def test_an_agent_is_resumed_and_knows_its_tool_again(model, capsys):
    url, asked = model
    evaluate_agent(url, pool="local", resume=True)
    assert re.search("reused 2 rollouts.*the rollout function is unchanged", capsys.readouterr().err)
    check_the_finished_agent(asked)


@holds_bytecode
@from_the_second
def test_an_orphaned_search_is_resumed_with_no_trial_lost_or_repeated():
    search = pacecar.load("tune")
    assert search.status()["state"] == "orphaned"
    assert search.status()["counts"]["passed"] < 4
    cli("resume", "tune")
    found = sorted((task.params["x"], task.metrics["loss"]["last"], len(task.attempts)) for task in search)
    assert (found, search.best().params) == ([(1, 1, 1), (2, 4, 1), (3, 9, 1), (4, 16, 1)], {"x": 1})


@holds_bytecode
@from_the_second
def test_an_orphaned_executors_calls_are_finished():
    calls = pacecar.load("calls")
    assert calls.status()["state"] == "orphaned"
    cli("release", "calls")
    cli("resume", "calls")
    *numbers, point = calls.results()
    assert (numbers, point.x, [len(task.attempts) for task in calls]) == ([1, 9, 5], 4, [1, 1, 1, 1])


@from_the_second
@pytest.mark.parametrize("by_a_user", [False, True])
def test_the_public_values_of_agents_and_several_rollouts_load(by_a_user):
    values = pickle.loads(Path("more.pickle").read_bytes()) if by_a_user else pacecar.load("more")[0].result()
    assert {key: one.score for key, one in values["siblings"].evaluation.items()} == {"right": 1, "zero": 0.25}
    assert (type(agent := values["agent"]), agent.tools, "sums" in repr(agent)) == (llm.Agent, [llm.run_python], True)
    assert (values["ran"].ok, values["ran"].stdout) == (True, "42\n")
    assert [message["role"] for message in values["sample"].messages] == ["user", "assistant", "tool", "assistant"]


def test_a_result_that_holds_a_batch():
    batch, _ = (holder := pacecar.load("holder")).results()
    for handle in (batch, holder[0].input):
        assert (type(handle), handle.name, handle.status()["counts"]["failed"]) == (pacecar.Batch, "sweep", 1)


def stored_values():
    return pacecar.load("holder")[1].result()


def values_that_a_user_pickled():
    return pickle.loads(Path("values.pickle").read_bytes())


@pytest.mark.parametrize("load", [stored_values, values_that_a_user_pickled])
def test_every_public_value_loads(load):
    values = load()
    assert (values["task"].state, values["task"].batch.name) == ("passed", "sweep")
    assert (values["times"].run > 0, values["status"]["passed"]) == (True, True)
    assert (values["evaluation"].score, values["evaluations"]["a"].samples[3].output) == (1, "3")
    assert (type(values["group"]), values["group"].scores, values["group"][0].row) == (pacecar.Group, [1], ROWS[0])
    assert (values["comparison"].difference, values["comparison"].regressed[0].b) == (-0.75, 0)
    assert (values["changes"][0].index, values["judgement"].status) == (20, "regressed")
    assert (type(values["error"]), type(values["judge"])) == (pacecar.TaskFailed, llm.Judge)
    for name, function in values["functions"].items():
        assert function is getattr(llm if name in llm.__all__ else pacecar, name)


def test_a_map_over_batches_is_resumed():
    holder = pacecar.load("holder")
    with pytest.warns(UserWarning, match="before the change"):
        assert pacecar.map(str, [task.input for task in holder], name="holder", resume=True).id == holder.id


def test_new_pickles_name_no_private_module():
    values = stored_values()

    def uses_private_words(value):
        pacecar.log(x=1)
        return value or (value.store.home, value.client)

    batch = pacecar.map(uses_private_words, [values], name="new")
    assert batch.results()[0].keys() == values.keys()
    folder = Path(batch.status()["folder"])
    stored = b"".join(path.read_bytes() for name in ("plans", "workers") for path in (folder / name).iterdir())
    names = re.findall(rb"(?s)%s.(pacecar[a-z_.]*)" % pickle.SHORT_BINUNICODE, stored)
    assert set(names) == {b"pacecar", b"pacecar.llm", b"pacecar.log"}  # the last is a file of a batch folder


def test_every_module_of_a_release_can_be_imported():
    for name in (ROOT / "tests/released/modules.txt").read_text().split():
        importlib.import_module(name)
    with pytest.raises(ImportError):
        importlib.import_module("pacecar.core.nothing")


@pytest.mark.parametrize(
    "entry_point",
    [
        *(f"{module}:main" for module in ("worker.agent", "supervisor.main", "examiner.main", "alerts.hunting")),
        "worker.remote.courier:main",
        "worker.remote.relay:bridge",
    ],
)
def test_what_a_queued_job_or_a_running_supervisor_starts_is_still_there(entry_point):
    assert inspect.isfunction(pkgutil.resolve_name(f"pacecar.{entry_point}"))
