"""Searches, pruning, and choosing the best."""

import contextlib
import itertools
import json
import math
import os
import signal
import sys
import time
from pathlib import Path
from statistics import median

import optuna
import pytest
from helpers import AWAIT, await_file, cli, ended, go, json_of, kill, suite, until, write

import pacecar

# It knows nothing of pacecar. A bad trial would never end by itself, and each logs at steps of its own.
TRAIN = """
    import argparse, os, time
    parser = argparse.ArgumentParser()
    parser.add_argument("--quality", type=int)
    parser.add_argument("--out")
    args = parser.parse_args()
    first = not os.path.exists("first")
    open("first", "w")
    level, every = (100, 1) if first else (args.quality, 2 + args.quality % 3)
    os.makedirs(args.out, exist_ok=True)
    with open(args.out + "/metrics.csv", "w", buffering=1) as file:
        print("step,val/acc", file=file)
        for step in range(every, 61, every):
            print(f"{step},{level + step}", file=file)
    if level < 100:
        time.sleep(1000)
"""


def run(jobs, **options):
    suite(json.dumps({"name": "tune", "defaults": {"cpus": 0.1, "backoff": 0}, "jobs": jobs}))
    return pacecar.run(**options)


def report(metric):
    return f'''echo "{{\\"score\\": {metric}}}" >> "$PACECAR_EVENTS"'''


def test_prune_is_final_and_no_failure(capsys):
    def train(x):
        pacecar.log(loss=x)
        (pacecar.checkpoint_dir() / "saved").touch()
        if x == 1:
            await_file()
        return 1 / (x - 2)

    batch = pacecar.map(train, [1, 2, 3, 4], workers=1, name="sweep")
    until(lambda: batch[0].metrics)
    cli("prune", "sweep", 3)
    batch[0].prune()
    batch.wait()
    batch.retry().wait()
    again = ended(pacecar.map(lambda x: x, [1, 2, 3, 4], name="sweep", resume=True))
    assert "; 2 pruned, and not run again; 1 to go." in capsys.readouterr().err
    assert [(task.state, len(task.attempts)) for task in again] == [
        ("pruned", 1),
        ("passed", 3),
        ("passed", 1),
        ("pruned", 0),
    ]
    assert (again.status()["passed"], again.results()) == (True, [None, 2, 1, None])
    assert (batch[0].metrics.loss.last, (batch[0].checkpoint_dir / "saved").exists()) == (1, True)
    assert "2 passed, 2 pruned" in cli("wait", "sweep").stdout + cli("wait", "sweep").stderr


@pytest.mark.parametrize(
    ("out", "more"), [('"$PACECAR_OUTPUT_DIR"', {}), ("runs/$quality", {"metrics": ["runs/${quality}/*.csv"]})]
)
def test_an_unchanged_script_is_pruned_at_the_same_step_as_the_others(out, more):
    write("train.py", TRAIN)
    # The late starters are ahead of the first trial's first points, and behind it at any one step.
    search = {
        "space": {"quality": [97, 98, 99, 101]},
        "sampler": "grid",
        "maximize": "val/acc",
        "prune": "asha",
        "seed": 3,
    }
    job = {"run": f"python train.py --quality $quality --out {out}", "search": search, **more}
    batch = ended(run({"train": job}, workers=1))
    states = {task.params.quality: task.state for task in list(batch)[1:]}
    assert states == {quality: "passed" if quality > 100 else "pruned" for quality in states}
    assert (batch.status()["passed"], len(states)) == (True, 3)
    reasons = [task.reason for task in batch if task.state == "pruned"]
    assert all(reason.startswith("val/acc was 10") and reason.endswith("behind other trials") for reason in reasons)


@pytest.mark.parametrize("how", ["logs", "writes a file", "handles SIGTERM"])
def test_a_pruned_function_keeps_its_process_if_it_can_be_stopped_where_it_logs(how):
    def train(params):
        print(os.getpid())
        if how == "handles SIGTERM":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved")))
        bad = os.environ["PACECAR_TASK"] == "1"
        try:
            if bad and how == "writes a file":
                (pacecar.output_dir() / "metrics.csv").write_text("step,loss\n0,1\n1,1\n")
                time.sleep(1000)
            for step in itertools.count() if bad else range(3):
                with contextlib.suppress(Exception):
                    pacecar.log(loss=bad, step=step)
                time.sleep(0.01)
        finally:
            print("cleaned up")

    batch = ended(pacecar.search(train, SPACE, trials=3, minimize="loss", prune="asha", workers=1))
    assert [task.state for task in batch] == ["passed", "pruned", "passed"]
    (pid, *said), next_pid = batch[1].logs().splitlines(), batch[2].logs().split()[0]
    assert said[:1] == {"logs": ["cleaned up"], "writes a file": [], "handles SIGTERM": ["saved"]}[how]
    assert (pid == next_pid, said[1:] if how == "logs" else []) == (how == "logs", [])


def test_a_trial_is_not_judged_by_what_the_last_one_left_in_a_listed_file():
    write("train.sh", f"""
        [ -e metrics.csv ] || echo step,loss > metrics.csv
        case $PACECAR_TASK in *=0]) level=5;; *=1]) level=9;; *) level=1; echo 0,1 >> metrics.csv; {AWAIT};; esac
        for step in 1 2 3; do echo $step,$level; done >> metrics.csv
        [ $level != 9 ] || sleep 1000
    """)  # fmt: skip
    search = {"space": {"x": "uniform(0, 1)"}, "trials": 3, "minimize": "loss", "prune": "asha"}
    batch = run({"train": {"run": "sh train.sh", "metrics": "metrics.csv", "search": search}}, workers=1)
    assert until(lambda: batch[2].metrics)["loss"]["max"] == 1
    go()
    assert [task.state for task in ended(batch)] == ["passed", "pruned", "passed"]


def test_a_slow_starter_that_leads_is_spared_and_a_diverged_trial_is_not():
    def train(params):
        trial = int(os.environ["PACECAR_TASK"])
        for step, value in enumerate([[5, 5, 5], [5, 1, 9], [9, 9, math.nan]][trial]):
            pacecar.log(acc=value, step=step)
        await_file(["go", "go1", "never"][trial])

    batch = pacecar.search(train, SPACE, trials=3, maximize="acc", prune="asha", workers=2, cpus=0.1)
    until(lambda: batch[1].metrics and batch[1].metrics.acc.last == 9)
    go()
    until(lambda: batch[2].state == "pruned")
    go("go1")
    assert (batch.wait()["passed"], batch.best().index, batch[2].reason) == (True, 1, "acc was NaN at step 2")


def test_trials_that_begin_with_nan_do_not_stop_the_search():
    batch = pacecar.search(
        lambda _: [math.nan, 1][os.environ["PACECAR_TASK"] == "4"], SPACE, trials=5, minimize="result"
    )
    assert batch.best().index == 4


def test_a_resume_that_may_find_another_best_runs_what_needs_it_and_loses_no_trial():
    def jobs(trials):
        search = {"space": {"x": [1, 2]}, "sampler": "grid", "maximize": "score", "trials": trials}
        train = {"run": f"[ $x = 1 ] || [ -e go ]; {report('$x')}", "search": search}
        return {"train": train, "test": {"run": "echo $x", "needs": "train"}}

    assert ended(run(jobs(2)))["test"].logs() == "1\n"
    go()
    assert ended(run(jobs(2), resume=True))["test"].logs() == "2\n"
    with pytest.raises(pacecar.ConfigError, match="train has run 2 trials, and fewer would lose some"):
        run(jobs(1), resume=True)


def test_a_job_that_needs_a_search_gets_the_best_and_history_keeps_only_that():
    train = f'[ $optim_lr != 3 ] || exit 1; {report("$optim_lr")}; echo $optim_lr > "$PACECAR_OUTPUT_DIR/model"'
    jobs = {
        "train": {"run": train, "search": {"space": {"optim.lr": "int(1, 3)"}, "sampler": "grid", "maximize": "score"}},
        "test": {"run": ["sh", "-c", 'echo ${optim_lr} $(cat "$PACECAR_NEEDS_DIR/train/model")'], "needs": "train"},
    }
    batch = ended(run(jobs))
    status, best = batch.status(), batch.best()
    assert (status["passed"], status["counts"]["failed"], batch["test"].logs()) == (True, 1, "2 2\n")
    assert status["searches"]["train"]["best"] == {"index": best.index, "value": 2, "params": {"optim.lr": 2}}
    assert cli("best", "tune").stdout == f"{best.name}: score is 2\n  optim.lr: 2\n"
    assert Path(cli("best", "tune", "--path").stdout.strip(), "model").read_text() == "2\n"
    assert "best: score=2, trial" in cli("status", "tune").stdout
    exported = [json.loads(line) for line in cli("export", "tune").stdout.splitlines()]
    assert [(row["task"], row["state"], row["params"]) for row in exported] == [
        ("train", "passed", {"optim.lr": 2}),
        ("test", "passed", {"optim.lr": 2}),
    ]
    assert ended(run(jobs, max_failures=1)).status()["passed"] is False


@pytest.mark.parametrize(
    ("command", "counts", "why"),
    [
        ("exit 1", {"failed": 6, "skipped": 1}, "no trial passed"),
        (report(1), {"passed": 3, "skipped": 4}, "trial 0 ended without acc. It gave score"),
    ],
)
def test_a_search_with_no_best_trial_fails(command, counts, why):
    search = {"space": {"x": "uniform(0, 1)"}, "trials": 6, "maximize": "acc"}
    run({"train": {"run": command, "search": search}, "test": {"run": "true", "needs": "train"}}, workers=1)
    done = cli("wait", "last", "--junit", "junit.xml", status=1)
    assert f"train: no best trial: {why}" in done.stdout + done.stderr
    assert {state: count for state, count in json_of("status")["counts"].items() if count} == counts
    assert "<failure" in Path("junit.xml").read_text()
    assert json.loads(cli("export", "tune").stdout.splitlines()[0])["state"] == "failed"


SPACE = {"x": "uniform(-5, 5)", "n": "logint(1, 64)", "act": ["relu", "gelu"]}


def parabola(params):
    return (params["x"] - 2) ** 2


@pytest.mark.slow
def test_a_seeded_search_learns_and_is_the_same_after_kills_and_a_resume():
    def slow_at_times(params):
        if os.environ["PACECAR_TASK"] in ("12", "15"):
            await_file("go" + os.environ["PACECAR_TASK"])
        return parabola(params)

    options = {"minimize": "result", "seed": 1, "workers": 1}
    whole = ended(pacecar.search(parabola, SPACE, trials=40, **options))
    assert whole.best().result() < 0.05
    tried = [task.input for task in whole]
    assert median(map(parabola, tried[20:])) < 2  # at random it would be 6.25
    cut = pacecar.search(slow_at_times, SPACE, trials=20, name="cut", **options)
    for trial, roles in ((12, ["searcher"]), (15, ["supervisor", "searcher", "agent", "runner"])):
        until(lambda: cut[trial].state == "running")  # noqa: B023
        kill(*roles)
        go(f"go{trial}")
    cli("resume", "cut")
    cut.wait()
    more = ended(pacecar.search(slow_at_times, SPACE, trials=40, name="cut", resume=True, **options))
    assert [task.input for task in more] == tried
    with pytest.raises(pacecar.ConfigError, match="its space, its metric or its kind of sampler has changed"):
        pacecar.search(parabola, {"x": [1]}, trials=40, name="cut", resume=True, **options)


def test_an_edited_search_starts_afresh_and_a_longer_one_goes_on():
    def job(values, trials):
        search = {"space": {"x": values}, "trials": trials, "sampler": "grid", "maximize": "score"}
        return {"train": {"run": report("$x"), "search": search}, "test": {"run": "echo $x", "needs": "train"}}

    ended(run(job([1, 2, 3], 2)))
    longer = ended(run(job([1, 2, 3], 3), resume=True))
    assert sorted((task.params.x, len(task.attempts)) for task in longer[:3]) == [(1, 1), (2, 1), (3, 1)]
    assert longer["test"].logs() == "3\n"
    edited = ended(run(job([7, 8, 9], 3), resume=True))
    assert (sorted(task.params.x for task in edited[:3]), edited["test"].logs()) == ([7, 8, 9], "9\n")


def test_a_time_budget_and_a_cancelled_trial():
    search = {"space": {"x": "uniform(0, 1)"}, "maximize": "score", "time_budget": 2}
    batch = run(
        {"train": {"run": f"case $PACECAR_TASK in *=1]) {AWAIT};; esac; {report('$x')}", "search": search}}, workers=1
    )
    until(lambda: batch[1].state == "running" or batch[1].state == "skipped")
    until(lambda: batch[999].state == "skipped")
    batch[1].cancel()
    assert (batch.wait()["passed"], batch[2].reason) == (True, "the search's time budget of 2s was spent")


def test_the_users_own_study():
    study = optuna.create_study(
        storage="sqlite:///study.db", direction="minimize", sampler=optuna.samplers.RandomSampler(1)
    )
    study.optimize(lambda trial: parabola({"x": trial.suggest_float("x", -5, 5)}), 2)
    batch = pacecar.search(parabola, {"x": optuna.distributions.FloatDistribution(-5, 5)}, study=study, trials=4)
    batch.wait()
    batch.wait()
    assert sorted(trial.value for trial in study.trials[2:]) == sorted(batch.results())
    study.enqueue_trial({"x": 2})
    with pytest.warns(match="does not run a study's enqueued trials"):
        pacecar.search(parabola, {"x": "uniform(-5, 5)"}, study=study, trials=2).wait()
    assert len({trial.params["x"] for trial in study.trials if trial.params}) == 8
    with pytest.raises(pacecar.ConfigError, match="The study's direction is minimize"):
        pacecar.search(parabola, SPACE, study=study, trials=1, maximize="result")


def test_a_searcher_that_keeps_dying_fails_the_search(monkeypatch):
    write("broken/optuna.py", "raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("broken"))
    batch = pacecar.search(parabola, SPACE, trials=2, minimize="result")
    assert batch.wait()["passed"] is False
    assert batch[0].reason.endswith("which ends: half installed")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("space:\n  a: [1]\n  lr: loguniform(0, 1)", r"yaml:9: lr: in loguniform\(0, 1\), the first .* and above 0"),
        ("space: {lr: loguniform(1e-5, 1e-1)}", "yaml:7: lr: inside braces, a range needs quotes"),
        ("space: {lr: 'normal(0, 1)'}", r"yaml:7: lr: expected uniform\(low, high\)"),
        ("space: {n: 'int(1.5, 3)'}", "needs two whole numbers"),
        ("space: {n: [1, 1]}", "each of them once"),
        ("space: {n: [[1, 2]]}", "a choice is a number or a text"),
        ("space: {a.b: [1], a_b: [2]}", r"a.b and a_b would both be \$a_b"),
        ("space: {n: 'uniform(0, 1)'}\nsampler: grid", "yaml:7: n: a grid takes a list"),
        ("space: {n: [1]}\nminimize: loss", "either `maximize` or `minimize`"),
        ("space: {n: [1]}\nprune: hyperband", "yaml:8: prune: expected one of none, asha, median"),
        ("seed: 1", "needs a `space`"),
    ],
)
def test_a_bad_search_is_refused_with_its_place(lines, message):
    head = "jobs:\n  train:\n    run: 'true'\n    search:\n      trials: 2\n      maximize: acc\n"
    Path("pacecar.yaml").write_text(head + "".join(f"      {line}\n" for line in lines.splitlines()))
    with pytest.raises(pacecar.ConfigError, match=message):
        pacecar.run()
    assert pacecar.batches() == []


def test_best_over_seeds_and_sorted_tasks():
    scores = {(0.1, 0): 5, (0.1, 1): 7, (0.2, 0): 9, (0.2, 1): 1}
    configs = [{"lr": lr, "seed": seed} for lr, seed in scores]
    batch = pacecar.map(lambda config: {"acc": scores[config["lr"], config["seed"]]}, configs, name="seeds")
    assert (batch.best("acc", "higher").index, batch.best("acc", "higher", over="seed").index) == (2, 1)
    found = json_of("best", "seeds", "acc", "--higher", "--over", "seed")
    assert [(one["params"], one["mean"], round(one["sd"], 2)) for one in found["ranking"]] == [
        ({"lr": 0.1}, 6, 1.41),
        ({"lr": 0.2}, 5, 5.66),
    ]
    assert cli("best", "seeds", "acc", "--lower", "--over", "seed").stdout.splitlines()[1].split() == [
        "5",
        "5.657",
        "2",
        "lr=0.2",
    ]
    assert "Did you mean 'seed'" in cli("best", "seeds", "acc", "--lower", "--over", "sed", status=2).stderr
    assert "higher or lower" in cli("best", "seeds", "acc", status=2).stderr
    listed = cli("tasks", "seeds", "--sort", "acc", "--reverse").stdout.splitlines()
    assert [line.split()[0] for line in listed[1:]] == ["2", "1", "0", "3"]
    assert "No task has 'sed'" in cli("tasks", "seeds", "--sort", "sed", status=2).stderr


def test_a_task_can_need_one_task_and_matrix_keys_can_have_dots():
    train = '[ $seed != 2 ] || [ -e go ]; echo $seed $optim_lr > "$PACECAR_OUTPUT_DIR/model"'
    jobs = {
        "train": {"run": train, "matrix": {"seed": [1, 2], "optim.lr": ["a", "b"]}},
        "test": {
            "run": 'cat "$PACECAR_NEEDS_DIR"/*/model',
            "matrix": {"seed": [1, 2]},
            "needs": ["train[seed=${seed}]"],
        },
    }
    batch = ended(run(jobs))
    assert [task.state for task in batch[4:]] == ["passed", "skipped"]
    assert (batch[0].name, batch[0].params, batch[4].logs()) == (
        "train[optim.lr=a,seed=1]",
        {"seed": 1, "optim.lr": "a"},
        "1 a\n1 b\n",
    )
    go()
    status = batch.retry().wait()
    assert (status["passed"], status["warnings"], batch[5].logs(), len(batch[4].attempts)) == (
        True,
        [],
        "2 a\n2 b\n",
        1,
    )
    cli("retry", batch.id, 0, "--downstream")
    assert [len(task.attempts) for task in ended(batch)[4:]] == [2, 1]
    chosen = ended(run(jobs, select="test[seed=2]", vars={"optim.lr": "c"}))
    assert [task.name for task in chosen] == ["train[optim.lr=c,seed=2]", "test[seed=2]"]
    for need, message in [
        ("train[seed=3]", r"test\[seed=1\] needs train\[seed=3\], but no task has that"),
        ("train[seed=${sed}]", "Did you mean 'seed'"),
        ("train[1]", "is not of the form"),
    ]:
        with pytest.raises(pacecar.ConfigError, match=message):
            run(jobs | {"test": jobs["test"] | {"needs": [need]}})
