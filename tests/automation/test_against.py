"""`run --against` on real repositories."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import ROOT, cli, commit, git, json_of, start_cli, suite, until, write
from ruamel.yaml import YAML
from servers import serving

import pacecar

pytestmark = pytest.mark.slow

LOSS = {"metric": "loss", "better": "lower"}


def report(value):
    return f'echo "{{\\"loss\\": {value}}}" >> "$PACECAR_EVENTS"'


def jobs(top=None, **given):
    suite(json.dumps({"name": "pr", "jobs": given} | (top or {})))


def against(*more, status=0, ref="main"):
    found = json_of("run", "--against", ref, *more, status=status)
    return {gate["task"]: gate for gate in found["gates"]}


def branch():
    commit("base")
    git("switch", "-c", "work")


def test_a_worse_branch_is_red_in_every_report(tmp_path, monkeypatch):
    note = f'echo "$(cat level) $PACECAR_TASK $PACECAR_SEED $(ls "$PACECAR_CHECKPOINT_DIR")" >> {tmp_path}/runs'
    loss = report('$(( $(cat "$PACECAR_NEEDS_DIR"/data/*) * (100 + PACECAR_SEED) ))')
    train = f'{note}; touch "$PACECAR_CHECKPOINT_DIR/saved"; {loss}'
    write("level", "10")
    jobs(
        {"notify": ["${env:UNSET_HOOK}"]},
        data={"run": f'{note}; cp level "$PACECAR_OUTPUT_DIR"'},
        train={"run": train, "needs": "data", "gates": [LOSS, "loss < 1201"]},
        other={"run": note},
    )
    branch()
    git("switch", "main")
    write("level", "50")
    commit("main has moved on")
    git("switch", "work")
    write("level", "12")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    done = cli("run", "--against", "main", "--junit", tmp_path / "junit.xml", status=1)
    assert "pr is worse than main: 1 worse" in done.stdout
    assert "pr is worse than main" in cli("wait", "pr (branch)", "--junit", tmp_path / "later.xml", status=1).stderr
    assert ElementTree.parse(tmp_path / "later.xml").getroot().get("failures") == "1"
    assert [json_of("status", f"pr ({side})")["passed"] for side in ("base", "branch")] == [True, False]
    assert "worse train loss 1030 1236 +20.0% +20.0% to +20.0% 5" in " ".join(done.stdout.split())
    assert (
        "| `train` | `loss` | 1030 | 1236 | +20.0% | +20.0% to +20.0% | 5 | ❌ worse |"
        in (tmp_path / "summary.md").read_text()
    )
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert {case.get("name"): len(case) for case in cases} == {"data": 0, "train": 0, "other": 0, "train: loss": 1}

    runs = [line.split() for line in (tmp_path / "runs").read_text().splitlines()]
    assert sorted(runs[:5]) == [
        ["10", "data", "0"],
        ["10", "train", "0"],
        *(["12", job, "0"] for job in ("data", "other", "train")),
    ]
    assert [sorted(runs[at : at + 2]) for at in range(5, len(runs), 2)] == [
        [[level, "train", str(seed)] for level in ("10", "12")] for seed in range(1, 6)
    ]
    assert runs[5][0] != runs[7][0]
    assert (len(git("worktree", "list").splitlines()), json_of("history")["names"]) == (1, [])


def test_what_cannot_be_compared_says_so_and_only_the_branchs_own_faults_are_red():
    def job(command, *gates):
        return {"run": command, "gates": [LOSS, *gates]}

    jobs(mended=job("echo 'KeyError: lr'; exit 1"), quiet=job("true"), bound=job(report(1)), silent=job(report(1)))
    branch()
    jobs(
        mended=job(report(1)),
        quiet=job(report(1)),
        added=job(report(1)),
        bound=job(report(1), "loss < 1") | {"tags": "bad"},
        silent=job("true") | {"tags": "bad"},
    )
    done = cli("run", "--against", "main", "-k", "mended", "-k", "quiet", "-k", "added")
    assert "pr could not be compared with main: 2 broken at the base, 1 new" in done.stdout
    assert "mended, broken at the base: KeyError: lr" in done.stdout
    assert "quiet, broken at the base: loss is missing" in done.stdout
    for task, reason in (("bound", "loss is 1, needs < 1"), ("silent", "loss is missing")):
        gate = against("-k", task, status=1)[task]
        assert (gate["verdict"], gate["reason"][: len(reason)]) == ("failed", reason)


def test_a_branch_that_drops_a_gate_is_not_green(tmp_path):
    gated = {"run": report(1), "gates": [LOSS]}
    jobs(kept=gated, ungated=gated, removed=gated)
    branch()
    jobs(kept=gated, ungated={"run": report(9)})
    said = cli("run", "--against", "main", "--junit", tmp_path / "junit.xml").stdout
    assert "pr is not shown to be worse than main: 1 no change, 2 dropped" in said
    assert "ungated, dropped: only the base has a gate on loss" in said
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert [case.get("name") for case in cases if case.find("skipped") is not None] == [
        "ungated: loss",
        "removed: loss",
    ]
    assert json_of("run", "--against", "main", "-k", "kept", "--repeat", 1)["dropped"] == []


def test_the_headline_says_when_only_an_ungated_job_failed():
    jobs(job={"run": report(1), "gates": [LOSS]}, lint={"run": "false"})
    branch()
    said = cli("run", "--against", "main", "--repeat", 1, status=1).stdout
    assert "with main: 1 undecided, but the branch's own run did not pass" in said


def test_the_base_runs_its_own_command_and_a_budget_ends_it():
    jobs(job={"run": "echo loss 2"})
    branch()
    jobs(job={"run": "echo loss 1", "metrics": {"pattern": r"loss (?P<loss>\d)"}, "gates": [LOSS]})
    assert against()["job"]["verdict"] == "better"
    gate = against("--repeat", 2)["job"]
    assert (gate["verdict"], gate["values"], gate["interval"]) == ("undecided", [[2, 1]] * 2, None)
    assert gate["reason"] == "its budget was spent before the 5 pairs that a verdict needs"
    assert against("--time-limit", "1ms")["job"]["pairs"] == 0
    assert (
        "--repeat 1 is too few to find a gate worse. Give it 5" in cli("run", "--against", "main", "--repeat", 1).stderr
    )


def test_a_crash_in_a_later_pair_is_red_on_the_branch_and_costs_only_that_pair_at_the_base():
    jobs(job={"run": f"[ $PACECAR_SEED != 1 ]; {report(1)}", "gates": [LOSS]})
    branch()
    jobs(job={"run": f"[ $PACECAR_SEED != $bad ]; {report(1)}", "gates": [LOSS], "vars": {"bad": 9}})
    assert against("--set", "bad=2", status=1)["job"]["verdict"] == "failed"
    gate = against("--repeat", 2)["job"]
    assert (gate["pairs"], gate["reason"].endswith("1 failed at the base, and did not count")) == (1, True)


def test_evaluations_are_paired_by_row():
    script = "import pacecar; pacecar.evaluate([{{'id': n}} for n in {}], lambda row: {}, lambda row, output: output)"
    write("score.py", script.format("range(200)", "row['id'] < 100"))
    jobs(job={"run": "python score.py", "gates": [{"metric": "score", "better": "higher"}]})
    branch()
    write("score.py", script.format("reversed(range(200))", "row['id'] < 88"))
    gate = against(status=1)["job"]
    assert (gate["verdict"], gate["pairs"], gate["rows"], gate["change"]) == ("worse", 1, 200, pytest.approx(-0.06))
    write("score.py", script.format("range(200)", "20 <= row['id'] < 118"))
    gate = against()["job"]
    assert (gate["verdict"], gate["pairs"], "only more rows can tell" in gate["reason"]) == ("undecided", 2, True)


def test_logs_of_inspect_and_lm_eval_are_paired_by_row():
    def job(files, metric):
        run = f'cp {ROOT}/tests/analysis/samples/harnesses/{files} "$PACECAR_OUTPUT_DIR"'
        return {"run": run, "gates": [{"metric": metric, "better": "higher"}]}

    jobs(
        inspect=job("several.eval", "includes.accuracy"),
        stderr=job("several.eval", "style.digits.stderr"),
        lm_eval=job("{results,samples}_*", "sums.exact_match.flexible-extract"),
    )
    branch()
    assert {task: gate["rows"] for task, gate in against("--repeat", 1).items()} == {
        "inspect": 4,
        "stderr": None,
        "lm_eval": 6,
    }


def test_pairs_on_unlike_hardware_are_left_out():
    jobs(job={"run": report(1), "gates": [LOSS]})
    branch()
    jobs(job={"run": report(2), "gates": [LOSS], "env": {"PACECAR_HARDWARE": "other"}})
    gate = against("--repeat", 1)["job"]
    assert (gate["values"], "1 ran on unlike hardware" in gate["reason"]) == ([], True)


def test_refusals_name_the_fix():
    jobs(job={"run": report(1)})
    commit()
    assert "Give a job a gate with `better`" in cli("run", "--against", "main", status=2).stderr
    jobs(job={"run": f"sh {os.getcwd()}/job.sh", "gates": [LOSS]})
    write("job.sh", report(1))
    branch()
    commit()
    for arguments, message in [
        (["--against", "main"], "job.sh, which is in your checkout. Make that path relative"),
        (["--against", "mian"], "has no commit mian"),
        (["--against", ""], "--against is empty"),
        (["--against", "main", "--detach"], "does not go with --detach"),
        (["--repeat", "3"], "Add --against main"),
    ]:
        assert message in cli("run", *arguments, status=2).stderr
    for name, more in (("single", []), ("shallow", ["--no-single-branch"])):
        git("clone", "--depth=1", *more, f"file://{os.getcwd()}", f"../{name}")
        assert "git fetch --unshallow origin" in cli("run", "--against", "main", cwd=f"../{name}", status=2).stderr
    assert (pacecar.batches(), len(git("worktree", "list").splitlines())) == ([], 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_nothing_behind(number, tmp_path):
    jobs(
        job={"run": f"[ $PACECAR_SEED = 0 ] || {{ touch {tmp_path}/began; sleep 1000; }}; {report(1)}", "gates": [LOSS]}
    )
    branch()
    process = start_cli("run", "--against", "main")
    until((tmp_path / "began").exists)
    process.send_signal(number)
    process.communicate(timeout=60)
    assert (process.returncode, len(git("worktree", "list").splitlines())) == (130, 1)
    assert sorted(batch[0].state for batch in pacecar.batches()) == ["cancelled", "passed"]


class PullRequest:
    def __init__(self):
        self.comments, self.read_only = [], False

    def __call__(self, request):
        if request.command == "GET":
            assert request.path.startswith("/repos/team/model/issues/7/comments")
            return 200, {}, self.comments
        if self.read_only:
            return 403, {}, {"message": "Resource not accessible by integration"}
        if request.command == "POST":
            self.comments.append({"id": len(self.comments), "user": {"type": "Bot"}, "html_url": "there"})
        comment = self.comments[-1 if request.command == "POST" else int(request.path.rpartition("/comments/")[2])]
        comment.update(json.loads(request.body))
        return 200, {}, comment


def test_the_action_keeps_one_comment_and_a_forks_token_is_no_failure(tmp_path):
    action = YAML(typ="safe").load(ROOT / "action.yml")
    (step,) = action["runs"]["steps"]
    inputs = {name: one["default"] for name, one in action["inputs"].items()}
    inputs |= {"against": "main", "token": "secret-token", "repeat": "1"}
    env = os.environ | {name: inputs[value.split()[1].removeprefix("inputs.")] for name, value in step["env"].items()}
    env |= {"GITHUB_REPOSITORY": "team/model", "PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
    env["GITHUB_EVENT_PATH"] = str(write(tmp_path / "event.json", '{"pull_request": {"number": 7}}'))
    jobs(job={"run": report(1), "gates": [LOSS]})
    branch()
    git("clone", ".", "../clone")  # where main is only origin/main

    def run(loss):
        write(
            "../clone/pacecar.yaml", json.dumps({"name": "pr", "jobs": {"job": {"run": report(loss), "gates": [LOSS]}}})
        )
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, env=env, cwd="../clone", capture_output=True, text=True, check=True).stderr

    with serving(server := PullRequest()) as env["GITHUB_API_URL"]:
        run(2)
        copied = {"id": 9, "user": {"type": "User"}, "author_association": "NONE", "body": server.comments[0]["body"]}
        server.comments[0]["id"] = 1
        server.comments.insert(0, copied)
        run(3)
        assert ["+200.0%" in comment["body"] for comment in server.comments] == [False, True]
        server.read_only = True
        assert "no comment was written: it answered 403" in run(4)
