"""Trouble of the machine's or of our own is never a task's verdict."""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import (
    AWAIT,
    PACECAR,
    ROOT,
    batch_processes,
    cli,
    commit,
    go,
    json_of,
    processes_of,
    runs,
    start_cli,
    status,
    suite,
    tasks,
    until,
    write,
)

import pacecar

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "call", ["map(task, range(6), workers=2, **same).results()", "evaluate(ROWS, task, None, pool='local', **same)"]
)
def test_processes_that_resume_one_name_at_once_make_one_batch_and_each_call_once(call):
    script = f"""
        import helpers, pacecar
        def task(x):
            return helpers.note_run("any")
        ROWS, same = [{{"n": n}} for n in range(6)], dict(name="shared", resume=True)
        helpers.note_run("ready")
        helpers.await_file()
        pacecar.{call}
    """
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    callers = [subprocess.Popen([sys.executable, write(f"s{n}.py", script)], env=env) for n in range(3)]
    until(lambda: runs("ready") == 3)
    go()
    assert [caller.wait() for caller in callers] == [0] * 3
    assert (len(pacecar.batches()), runs("any")) == (1, 6)


@pytest.fixture
def own_install(tmp_path, home):
    """A Python with a copy of pacecar that a test can take away, and all else borrowed."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    shutil.copytree(ROOT / "src/pacecar", site / "pacecar")
    (site / "borrowed.pth").write_text(str(Path(pytest.__file__).parent.parent))
    yield [tmp_path / "venv/bin/python", "-m", "pacecar"], site
    for log in home.glob("batches/*/pacecar.log"):
        log.write_text("")  # it has the tracebacks of failed imports


def test_tasks_that_end_while_pacecar_is_being_upgraded_are_judged_when_it_is_back(own_install):
    command, site = own_install
    suite(f"""
        workers: 2
        jobs:
          good: {{run: [sh, -c, "touch a; {AWAIT}; echo '{{\\"loss\\": 0.1}}' >$TEST_OUTPUT_JSON"], gates: [loss < 1]}}
          imports: {{run: 'touch b; {AWAIT}; {command[0]} -c "import pacecar.core"', backoff: 0}}
          later: {{run: 'true'}}
    """)
    subprocess.run([*command, "run", "-d"], check=True)
    until(lambda: Path("a").exists() and Path("b").exists())
    (site / "pacecar").rename(site / "~acecar")  # as pip does
    for process in processes_of("postprocessor"):
        process.kill()
    go()
    time.sleep(4)  # long enough for three tries at anything
    assert status()["counts"]["failed"] == 0
    (site / "~acecar").rename(site / "pacecar")
    cli("wait", "last")
    assert [attempt["cause"] for attempt in tasks()["imports"]["attempts"]] == ["infrastructure", None]
    assert {task["health"]["status"] for task in json_of("history", "work")["tasks"]} == {"passing"}


def test_a_missing_dependency_leaves_a_batch_to_resume_and_no_verdict(own_install):
    command, site = own_install
    write(site / "numpy.py", "raise ImportError('numpy is half installed')")
    suite("jobs: {a: {run: 'true', gates: [{metric: time.run, better: lower}]}}")
    subprocess.run([*command, "run", "-d"], check=True)
    assert "cannot load (ImportError: numpy is half installed)" in until(lambda: status()["reason"])
    (site / "numpy.py").unlink()
    subprocess.run([*command, "resume", "last"], check=True)
    assert len(tasks()["a"]["attempts"]) == 1


def test_a_full_disk_makes_no_task_flaky():
    full = 'python -c "open(\\"/dev/full\\", \\"wb\\", 0).write(b\\"x\\")"'
    suite(f"jobs: {{a: {{run: 'test -e room$PACECAR_ATTEMPT || {full}', backoff: 0, infra_retries: 1}}}}")
    write(".gitignore", "room*")
    commit()
    for room in ("room2", "", "room1", "", "room1"):
        Path(room or "nothing").touch()
        cli("run", status=0 if room else 3)
        Path(room or "nothing").unlink()
    assert json_of("history", "work")["tasks"][0]["health"]["facts"] == ["passing"]


def test_a_batch_that_was_suspended_as_a_whole_goes_on_as_if_nothing_had_happened(tmp_path, home):
    suite("jobs: {a: {run: 'until [ -e go ]; do echo alive; sleep 1; done', stall: 8, timeout: 15}}")
    viewer = start_cli("run")
    until(lambda: cli("logs", "last", "a", status=None).stdout)
    everything = until(lambda: batch_processes(tmp_path))
    everything = [one for one in everything if one.name() != "sleep"]
    for process in everything:
        process.suspend()
    time.sleep(16)
    os.utime(next(home.glob("batches/*/ledgers/1.pulse")), (0, time.time() - 120))
    # The viewer wakes first, and the task last.
    for process in sorted(everything, key=lambda one: (one.pid != viewer.pid, one.name() == "bash")):
        process.resume()
        time.sleep(0.4)
    go()
    output = viewer.communicate(timeout=60)
    assert viewer.returncode == 0, output
    assert len(tasks()["a"]["attempts"]) == 1


def test_a_low_limit_on_open_files_allows_fewer_workers_and_says_so():
    suite(f"workers: 200\njobs: {{a: {{run: '{AWAIT.replace('0.02', '1')}', matrix: {{n: {list(range(30))}}}}}}}")
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))  # noqa: E731
    subprocess.run([*PACECAR, "run", "-d"], check=True, preexec_fn=limit)
    until(lambda: "a limit of 80 open files allows 8" in tasks()["a[n=29]"]["reason"])
    go()
    cli("wait", "last")
