"""`compare` on branches and commits, and runs whose gates judged nothing."""

import json
from pathlib import Path

from helpers import bring_history, cli, commit, git, json_of, suite


def run(ms, size=1, status=0):
    command = f"""echo '{{"ms": {ms}, "size": {size}}}' >> $PACECAR_EVENTS"""
    suite(
        json.dumps(
            {"name": "nightly", "jobs": {"job": {"run": command, "gates": [{"metric": "ms", "better": "lower"}]}}}
        )
    )
    made = commit()
    return made, cli("run", "--junit", "../junit.xml", status=status)


def test_branches_and_commits_are_compared_with_their_noise(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    first, done = run(100)
    assert ", but 1 gate judged nothing" in done.stdout
    assert "pacecar run --against main" in done.stdout
    page = (tmp_path / "summary.md").read_text()
    assert ("✅" in page, "--against main" in page, "<skipped" in Path("../junit.xml").read_text()) == (
        False,
        True,
        True,
    )
    git("switch", "-c", "slow")
    run(115)
    assert (
        "cannot judge ms of job, whose noise is not known" in cli("compare", "main", "slow", "--check", status=2).stderr
    )

    bring_history([99, 101, 100, 102, 98, 100, 101, 99] * 2, metric="ms")
    done = cli("compare", "main", "slow", "--check", status=1)
    assert ("worse, beyond the noise" in done.stdout, done.stderr) == (True, "The check fails: ms of job is worse.\n")
    assert json_of("compare", "slow", first[:8], "--check")["tasks"]["job"]["noise"]["ms"] == "better"
    git("switch", "-c", "same")
    assert "judged nothing" not in run(101, size=2)[1].stdout
    noise = json_of("compare", "HEAD~2", "same", "--check")["tasks"]["job"]["noise"]
    assert (noise["ms"], noise["size"]) == ("within", None)
    git("branch", "never", commit())
    assert "pacecar run --against never" in cli("compare", "never", "same", status=2).stderr
    assert "No branch or commit in history" in cli("compare", "mian", "same", status=2).stderr


def test_a_task_that_fails_in_b_fails_the_check_though_a_left_it_out():
    suite("{name: nightly, jobs: {a: {run: 'true'}, b: {run: 'false'}}}")
    cli("run", "-k", "a")
    cli("run", status=1)
    done = cli("compare", "nightly~1", "nightly", "--check", status=1)
    assert done.stderr == "The check fails: b, which A lacks, has failed.\n"
