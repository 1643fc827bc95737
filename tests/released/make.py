"""Writes the sample home of a new format version. From tests/: python -m released.make

Paths, variables and the host's name are stored. So copy this package and servers.py to a plain folder, and run it there
with the installed wheel, as make_unfinished.py does: in `unshare --uts` on the host `sample`, and with `env -i`.
"""

import contextlib
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from servers import serving

import pacecar
from pacecar.core.plan import FORMAT
from pacecar.history import database, schema
from pacecar.store import home, ledger
from released import make_unfinished

SAMPLE = Path(__file__).resolve().with_name(f"format-{FORMAT}")
INPUTS = [{"lr": 0.1, "tags": {"a", "b"}}, {"lr": 0.2}, {"lr": 0.0}, {"lr": float("nan")}]
ROWS = [{"id": f"q{number}", "a": number} for number in range(4)]
LONG = 12_000  # points, which make a report long enough to be cached
SUITE = """
name: nightly
jobs:
  prepare: {run: 'echo data > "$PACECAR_OUTPUT_DIR/data.txt"'}
  train:
    needs: [prepare]
    matrix: {size: [1, 2]}
    run: |
      cat "$PACECAR_NEEDS_DIR/prepare/data.txt"
      printf 'step,loss\\n0,2\\n1,nan\\n2,0.5\\n' > loss$size.csv
      echo "{\\"speed\\": $((size == 2 ? SPEED : 100))}" > "$PACECAR_OUTPUT_DIR/speed.json"
    metrics: ["loss${size}.csv"]
    gates: [loss < 1, {metric: speed, better: higher}]
"""
LOSS = 'echo "{\\"loss\\": $(cat loss)}" > "$PACECAR_OUTPUT_DIR/loss.json"'


def train(config):
    pacecar.progress(1, 2, "half")
    with pacecar.phase("fit"):
        pacecar.log({"loss": config["lr"] * 2}, step=3)
    for line in range(30 if config["lr"] == 0.1 else 1):
        print(line, "é" * 100)
        time.sleep(0.02)  # so that some of it is dropped
    if config["lr"] == 0.2 and os.environ["PACECAR_ATTEMPT"] == "1":
        raise RuntimeError("only at first")
    return bytes(300_000) if config["lr"] == 0.1 else 1 / config["lr"]


def rollout(row):
    return {"text": str(row["a"] + 1), "usage": {"total_tokens": 7}}


def score(row, output):
    return row["a"] != 3


def command(*words, **env):
    subprocess.run([sys.executable, "-m", "pacecar", *words], env=os.environ | env, capture_output=True)


def fill():
    (home.make("batches").parent / "config.yaml").write_text("limits: {log_head: 1K, log_tail: 1K}")
    pacecar.map(train, INPUTS, name="sweep", retries=1, backoff=0, labels={"owner": "ml"}).wait()
    command("triage", "sweep", "--label", "bad config", "--note", "a rate of zero")
    Path("pacecar.yaml").write_text(SUITE)
    for speed in (100, 101, 99, 100, 101, 80, 60):
        command("run", SPEED=str(speed))
        if speed == 80:
            command("accept", "nightly", "--note", "a larger model")
    for batch in [batch for batch in pacecar.batches() if batch.name == "nightly"][2:]:
        command("rm", batch.id)
    pacecar.evaluate(ROWS[:3], rollout, score, samples=2, name="quiz")
    pacecar.evaluate(ROWS, rollout, score, samples=2, name="quiz", resume=True)
    pacecar.evaluate(ROWS[1:], rollout, lambda row, output: row["a"] != 1, name="other-quiz")
    for step in range(3):
        pacecar.evaluate(ROWS[step:], rollout, score, name="loop", step=step, pool="local")
    command("run", "--name", "removed", "--", "echo", "gone")
    command("rm", "removed")
    edited()
    grown()
    pruned()
    evaluations()
    with contextlib.chdir(tempfile.mkdtemp(dir=".")):
        in_a_repository()
    Path("past.csv").write_text("date,loss\n2024-01-01,4\n2024-01-02,3\n")
    command("import", "past.csv", "--name", "imported", "--task", "job")
    command("snooze", "nightly", "prepare", "--until", "3650d")
    pacecar.map(chatty, [LONG], name="long").wait()
    pacecar.load("long")[0].series("loss")  # a reader writes the cache
    cut_off()


def edited():
    """A resume has moved one task, removed one, run one again and judged one again."""
    run = 'echo $seed; echo "{\\"loss\\": $seed}" > "$PACECAR_OUTPUT_DIR/loss.json"'
    for seeds, limit, last in (([9, 2, 3], 3, "echo old"), ([1, 2, 3], 4, "echo new")):
        train = {"run": run, "matrix": {"seed": seeds}, "gates": [f"loss < {limit}"]}
        jobs = {"train": train, "last": {"run": last}}
        Path("pacecar.yaml").write_text(
            json.dumps({"name": "edited", "jobs": dict(sorted(jobs.items(), reverse=limit < 4))})
        )
        command("run", "--resume")


def resumed(params):
    first = 2 * (int(os.environ["PACECAR_ATTEMPT"]) - 1)
    for step in range(first, first + 3):
        pacecar.log(loss=params["x"] + first, step=step)
    (pacecar.checkpoint_dir() / str(first)).touch()
    return pacecar.requeue() if first == 0 else None


def grown():
    """A search whose trials were each requeued once, and an Executor's batch with a pruned task."""
    pacecar.search(resumed, {"x": [1, 2]}, sampler="grid", minimize="loss", name="search", backoff=0).wait()
    with pacecar.Executor(name="open", workers=1) as executor:
        executor.submit(score, ROWS[0], output="1").result()
        executor.submit(time.sleep, 1000).task.prune()


def lagging(params):
    for step in range(1, 5):
        pacecar.log(loss=params["x"], step=step)
        time.sleep(0.4)  # for the pruner to see each step


def pruned():
    """A search whose pruner stopped the trials that lagged."""
    options = {"sampler": "grid", "seed": 1, "prune": "asha", "prune_after": 1, "workers": 1}
    pacecar.search(lagging, {"x": [1, 2, 3, 4]}, minimize="loss", name="pruned", **options).wait()


def chatty(points):
    for step in range(points):
        pacecar.log(loss=step % 2, step=step)


def evaluations():
    """Transcripts and several scorers; several rollouts; groups that were written for a trainer."""
    with serving(make_unfinished.agent_reply) as url:
        make_unfinished.evaluate_agent(f"{url}/v1")
    pacecar.evaluate(
        ROWS, {"one": lambda row: 1, "same": lambda row: row["a"]}, lambda row, a: a == row["a"], name="two"
    )
    pacecar.evaluate(ROWS, rollout, score, name="delivered", groups_dir="groups")


def in_a_repository():
    """A scheduled run passes. The next commit regresses, and is alerted and bisected. An edit is compared with it."""

    def git(*words):
        subprocess.run(["git", "-c", "user.name=sample", "-c", "user.email=sample@example.com", *words], check=True)

    def commit(loss):
        Path("loss").write_text(str(loss))
        git("add", ".")
        git("commit", "-qm", f"Lose {loss}")

    git("init", "-qb", "main")
    jobs = {"train": {"run": LOSS, "bisect": True, "gates": [{"metric": "loss", "better": "lower"}]}}
    with serving(lambda request: (200, {}, {})) as url:
        suite = {"name": "watched", "schedule": "* * * * *", "notify": [f"{url}/hook"], "jobs": jobs}
        Path("pacecar.yaml").write_text(json.dumps(suite))
        commit(1)
        command("tick")
        command("wait", "watched")
        for _ in range(5):  # for the gate to learn
            command("run")
        commit(3)
        command("run")
        while [row["state"] for row in history_rows("letters")] != ["delivered"] * 2:  # the alert, and the commit
            time.sleep(1)
    Path("pacecar.yaml").write_text(json.dumps({"name": "pair", "jobs": jobs}))
    Path("loss").write_text("6")
    command("run", "--against", "main")


def history_rows(table):
    with database.connected() as history, history.reading() as connection:
        return list(connection.execute(schema.metadata.tables[table].select()).mappings())


def cut_off():
    """One task has passed and one is held when its supervisor dies."""
    Path("pacecar.yaml").write_text("{defaults: {cwd: /}, jobs: {a: {run: sleep 2}, b: {run: echo b, needs: a}}}")
    batch = pacecar.run(name="cut-off")
    while batch["a"].state != "running":
        time.sleep(0.05)
    batch.hold()
    while batch["a"].state != "passed":
        time.sleep(0.1)
    time.sleep(8)  # for its worker to leave
    (owners := ledger.Ledger(home.find(batch.id).folder)).find_owners()
    owners.owners[-1].process.kill()
    time.sleep(1)


def main():
    from released import reading

    SAMPLE.mkdir()  # one that has been released is never made again
    with tempfile.TemporaryDirectory(prefix="sample") as top:
        os.chdir(top)
        os.environ.update(PACECAR_HOME=f"{top}/home", PACECAR_HARDWARE="sample")
        fill()
        values = {command: reading.ask(command) for command in reading.VALUES}
        with tarfile.open(SAMPLE / "home.tar.gz", "w:gz") as archive:
            for name in ("batches", "history.db"):
                archive.add(f"home/{name}")
        reading.prepare()
        keys = {command: sorted(reading.keys(reading.ask(command))) for command in reading.KEYS}
    for name, answers in (("values", values), ("keys", keys)):
        lines = (f"{json.dumps(command)}: {json.dumps(answer)}" for command, answer in answers.items())
        (SAMPLE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
