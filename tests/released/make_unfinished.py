"""Writes `unfinished-N/`: a home of batches that a later pacecar must finish, with the pickles that a release made.

Paths and the host's name are stored. So install the release's wheel, with the extras llm, mcp and search, in TOP/venv,
copy this file and tests/servers.py to TOP, and run `TOP/venv/bin/python TOP/make_unfinished.py FOLDER`.
A pickle holds bytecode, so the functions load only in the same minor version of Python.
"""

import contextlib
import functools
import json
import os
import pickle
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pacecar
from pacecar import llm, log, track

TOP = "/tmp/sample"
PORT = 54321  # five digits, like any port that a test is given, so that it can be replaced in a pickle
ROWS = [{"id": f"q{number}", "question": f"Say {number}.", "answer": str(number)} for number in range(4)]
SUITE = """
name: orphan
jobs:
  first: {run: 'echo data > "$PACECAR_OUTPUT_DIR/data.txt"'}
  second: {needs: first, run: 'until test -e go; do sleep 0.1; done; cat "$PACECAR_NEEDS_DIR/first/data.txt"'}
  third: {needs: second, run: 'echo "{\\"speed\\": 5}" > "$PACECAR_OUTPUT_DIR/speed.json"', gates: [speed > 1]}
"""


class Point:
    def __init__(self, x):
        self.x = x


def train(x):
    for step in track(range(2)):
        log({"loss": x + step}, step=step)
    if x and not Path("mended").exists():
        raise pacecar.ConfigError("not mended")
    return Point(x)


def nested(x):
    """cloudpickle also stores each `pacecar.NAME` module whose NAME this code uses as an attribute."""
    assert Path("mended").exists()
    evaluation = pacecar.evaluate([x], lambda row: row, lambda row, output: 1.0, display=False)
    return evaluation.metrics.score, len(evaluation.batch), pacecar.map(abs, [-x], pool="inline").results()


def public_values(sweep):
    """One of each kind that a user's function can return, or a user can pickle."""
    first = pacecar.evaluate(ROWS, lambda row: row["answer"], llm.exact, name="first")
    first.write("rows.jsonl")
    read = pacecar.read_evaluation("rows.jsonl")
    other = pacecar.evaluate(ROWS, lambda row: "0", llm.exact, name="other")
    return {
        "batch": sweep,
        "task": sweep[0],
        "times": sweep[0].times,
        "status": first.batch.wait(),
        "evaluation": read,
        "evaluations": type(pacecar.evaluate(ROWS, {"a": str}, llm.exact))(a=read),
        "group": first.groups[0],
        "comparison": pacecar.compare(first, other),
        "changes": pacecar.find_changes([1, 1.1] * 10 + [5, 5.1] * 10),
        "judgement": pacecar.judge([1, 1.1] * 10, 9, "lower"),
        "error": pacecar.TaskFailed("it failed"),
        "judge": llm.Judge(llm.Chat("judge", f"http://127.0.0.1:{PORT}/v1")),
        "functions": {name: getattr(module, name) for module in (pacecar, llm) for name in module.__all__},
    }


def reply(request, broken=()):
    """What the model's server answers."""
    number = json.loads(request.body)["messages"][-1]["content"][4]
    if number in broken:
        return 400, {}, {"error": {"message": "no"}}
    return 200, {}, {"choices": [{"message": {"role": "assistant", "content": number}, "finish_reason": "stop"}]}


def relative(header):
    """A handle holds its folder's path. A relative one leads to the batch in any copy of the home."""
    return header._replace(folder=type(header.folder)(Path("../home/batches", header.folder.id)))


def fill():
    """What every release's sample holds, and all of unfinished-1."""
    from servers import serving

    pacecar.map(train, [0, 1], name="sweep").wait()
    pacecar.map(nested, [3], name="nested").wait()
    with serving(lambda request: reply(request, "23"), PORT) as url:
        pacecar.evaluate(ROWS, llm.Chat("model", f"{url}/v1"), llm.last_number, name="chat", pool="local")

    sweep = pacecar.Batch(relative(pacecar.load("sweep")._header))
    values = public_values(sweep)
    Path("values.pickle").write_bytes(pickle.dumps(values))
    pacecar.map(lambda value: value, [sweep, values], name="holder").wait()

    Path("pacecar.yaml").write_text(SUITE)
    orphan = pacecar.run()
    while orphan["second"].state != "running":
        time.sleep(0.1)
    orphan._view._ledger.owners[-1].process.kill()
    Path("go").touch()  # so that an ending is in a worker's journal, and not in the ledger
    time.sleep(3)


@contextlib.asynccontextmanager
async def shelf(row):
    yield {"asked": int(row["answer"])}


def look_up(key: str, context: dict, times: int) -> int:
    """Return what is on the shelf."""
    return context[key] * times


def is_short(row, output, messages):
    return len(messages) == 4


def evaluate_agent(url, **options):
    agent = llm.Agent(llm.Chat("agent", url), [functools.partial(look_up, times=1)], max_turns=3, context=shelf)
    judge = llm.Judge(llm.Chat("judge", url), transcript=True)
    scorers = {"number": llm.last_number, "judge": judge, "short": is_short}
    return pacecar.evaluate(ROWS, agent, scorers, name="agent", **options)


def agent_reply(request, broken=(), unjudged=()):
    """The agent's model calls the tool and repeats its result. The judge's gives half marks if it sees that call."""
    asked = json.loads(request.body)
    last = asked["messages"][-1]
    if any(f"Say {number}." in last["content"] for number in (unjudged if asked["model"] == "judge" else broken)):
        return 400, {}, {"error": {"message": "no"}}
    if asked["model"] == "judge":
        message = {"content": f"Score: {0.5 * ('calls look_up' in last['content'])}"}
    elif last["role"] == "tool":
        message = {"content": last["content"]}
    else:
        call = {"id": "call", "type": "function", "function": {"name": "look_up", "arguments": '{"key": "asked"}'}}
        message = {"content": None, "tool_calls": [call]}
    choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
    return 200, {}, {"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}}


def more_public_values():
    """The kinds that came with 0.2.0."""
    pacecar.evaluate(ROWS, {"right": lambda row: row["answer"], "zero": lambda row: "0"}, llm.exact, name="models")
    models = pacecar.load("models")
    servers = {"mcpServers": {"sums": {"command": "python", "args": ["server.py"]}}}
    return {
        "siblings": type(models)("models", {key: relative(header) for key, header in models._headers.items()}),
        "agent": llm.Agent(llm.Chat("agent", f"http://127.0.0.1:{PORT}/v1"), [llm.run_python], mcp=servers),
        "ran": llm.run_python("print(6 * 7)", allow_unsandboxed=True),
        "sample": pacecar.load("agent").evaluation.samples[0],
    }


def square(x, plus=0):
    """3 is the second trial and the second call, and runs when the supervisors die."""
    while x == 3 and not Path("left").exists():
        time.sleep(0.1)
    return x * x + plus


def trial(params):
    log(loss=square(params["x"]), step=0)


def fill_more():
    """What the samples hold from unfinished-2 on."""
    from servers import serving

    with serving(lambda request: agent_reply(request, broken="3", unjudged="2"), PORT) as url:
        evaluate_agent(f"{url}/v1", pool="local")
    values = more_public_values()
    Path("more.pickle").write_bytes(pickle.dumps(values))
    pacecar.map(lambda value: value, [values], name="more").wait()

    search = pacecar.search(trial, {"x": [1, 2, 3, 4]}, sampler="grid", minimize="loss", seed=1, workers=1, name="tune")
    executor = pacecar.Executor(name="calls", workers=1)
    executor.submit(square, 1).result()
    waiting = executor.submit(square, 3).task
    while waiting.state != "running" or not any(task.params == {"x": 3} and task.state == "running" for task in search):
        time.sleep(0.1)
    executor.batch.hold()
    executor.submit(square, 2, plus=1)
    executor.submit(Point, 4)
    while len(executor.batch) < 4:
        time.sleep(0.1)
    for batch in (search, executor.batch):
        batch._view._ledger.owners[-1].process.kill()
    Path("left").touch()
    os._exit(0)  # the Executor's owner dies too, with its batch still open


def main():
    sample = Path(sys.argv[1]).absolute()
    sample.mkdir()  # one that has been released is never made again
    Path(TOP, "work").mkdir()
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname sample; "$@"', "sh"]
    env = {"PATH": "/usr/bin:/bin", "PACECAR_HOME": f"{TOP}/home", "PACECAR_HARDWARE": "sample"}
    subprocess.run([*renamed, sys.executable, os.path.abspath(__file__)], cwd=f"{TOP}/work", env=env, check=True)
    time.sleep(15)  # for the orphans' workers to leave
    with tarfile.open(sample / "home.tar.gz", "w:gz") as archive:
        pickles = (f"work/{path.name}" for path in Path(TOP, "work").glob("*.pickle"))
        for name in ("home/batches", "work/pacecar.yaml", *pickles):
            archive.add(f"{TOP}/{name}", name)


if __name__ == "__main__":
    if sys.argv[1:]:
        main()
    else:
        fill()
        if pacecar.__version__ != "0.1.0":
            fill_more()
