"""With PACECAR_LOG=debug, agents, runners and engines say what they decide, outside the tasks' logs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import folder_of, until

import pacecar
from pacecar.core.folder import Folder
from pacecar.core.plan import Pool
from pacecar.engines import bundle


@pytest.fixture(autouse=True)
def debug(monkeypatch):
    monkeypatch.setenv("PACECAR_LOG", "debug")


def own_log(batch):
    path = folder_of(batch) / "pacecar.log"
    until(lambda: "leaves: the supervisor dismissed it" in path.read_text())
    return path.read_text()


def test_an_agent_and_its_runner_log_their_decisions_and_no_secret(monkeypatch):
    def work(seconds):
        print(os.environ["TOKEN"])
        subprocess.run(["sleep", str(seconds)])

    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    batch = pacecar.map(work, [0, 100], workers=1, timeout=3, grace=0, isolate=True, secrets="TOKEN")
    batch.wait()
    log = own_log(batch)
    for words in ("received ASSIGN", "starts a runner", "task 0 is isolated", "stops task 1: timed out after"):
        assert words in log
    assert ("hunter2" in log, batch[0].logs()) == (False, "***\n")


def test_an_evaluations_runner_logs_why_it_exits():
    pacecar.evaluate([1], lambda row: row, lambda row, output: 1.0, pool="local")
    assert "the runner exits, since its agent has no more calls" in own_log(pacecar.batches()[0])


def test_a_worker_that_inherits_no_environment_logs_what_it_waits_for():
    Path(bundle.ARCHIVE).write_bytes(bundle.archive())
    script = bundle.script(Pool("ray", settings={"linger": 1}), Folder(Path("id")), "1-1", "relay", sys.executable)
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env={"PATH": os.defpath})
    assert done.stderr.count("waits for the batch folder: no supervisor is connected") == 1


def test_a_cluster_command_is_logged_with_its_exit_status():
    code = "from pacecar.engines import call; call(['grep', '-q', 'x'])"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    (line,) = [line for line in stderr.splitlines() if "pacecar.engines.scheduler: " in line]
    assert line.endswith("`grep -q x` exited with status 1")
