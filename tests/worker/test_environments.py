"""A job's `python` and `packages`, with the real uv and wheels that are made here."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import cli, json_of, suite, tasks, until, wheel, write

import pacecar

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    for version in ("1.0", "2.0"):
        wheel(tmp_path / "index", "gadget", version)
    write(tmp_path / "uv.toml", f"no-index = true\nfind-links = ['{tmp_path}/index']\ncache-dir = '{tmp_path}/cache'")
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")


def builds(home):
    return list(home.glob("environments/*/pyvenv.cfg"))


SHOW = "python -c 'import gadget; print(gadget.VERSION)'"


@pytest.fixture
def held_uv(tmp_path, monkeypatch):
    """The real uv, which waits for the file `go`, and notes each run in `uv.runs`."""
    script = f'#!/bin/sh\necho $3 >>uv.runs; until [ -e go ]; do sleep 0.02; done; exec {sys.prefix}/bin/uv "$@"\n'
    write(tmp_path / "bin/uv", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")


def test_tasks_that_start_together_share_one_build_which_is_startup(home, held_uv):
    def task(x):
        import gadget

        return gadget.VERSION, __import__("importlib.util").util.find_spec("numpy")

    batch = pacecar.map(task, range(12), packages=["gadget==1.0"], workers=4, timeout=3)
    until(lambda: sum("waiting for another task" in one.logs() for one in batch) == 3)
    until(lambda: time.time() > max(one.attempts[0].started for one in batch[:4]) + 3.5)
    Path("go").touch()
    assert batch.results() == [("1.0", None)] * 12
    assert Path("uv.runs").read_text().split() == ["venv", "pip"]
    assert max(one.times.run for one in batch) < 3 < max(one.times.startup for one in batch)
    assert all(len(one.attempts) == 1 for one in batch)
    assert batch[11].packages == {"gadget": "1.0", "python": sys.version.split()[0]}

    assert pacecar.map(task, [0], packages=["gadget==1.0"]).results() == [("1.0", None)]
    assert len(Path("uv.runs").read_text().split()) == 2


def test_a_cancelled_build_is_made_again_by_the_next_task(home, held_uv):
    suite(f"jobs: {{a: {{run: {SHOW}, packages: [gadget]}}}}")
    batch = pacecar.run("pacecar.yaml")
    until(Path("uv.runs").exists)
    batch.cancel()
    assert batch[0].state == "cancelled"
    Path("go").touch()
    assert batch.retry().wait()["passed"]
    assert batch[0].logs().endswith("2.0\n")


def test_one_worker_never_serves_two_environments_and_history_has_each_jobs_packages(home):
    def night(version):
        suite(f"""
            workers: 1
            jobs:
              old: {{run: {SHOW}, packages: [gadget==1.0]}}
              new: {{run: {SHOW}, packages: [gadget=={version}]}}
              plain: {{run: python -c 'import numpy'}}
        """)
        (batch := pacecar.run("pacecar.yaml")).wait()
        return batch

    first, second = night("2.0"), night("1.0")
    assert [task.logs().split()[-1] for task in first[:2]] == ["1.0", "2.0"]
    assert first["plain"].state == "passed"
    assert [task.packages.get("gadget") for task in first] == ["1.0", "2.0", None]
    assert json_of("compare", first.id, second.id)["packages"] == {"new: gadget": ["2.0", "1.0"]}


def test_a_failed_build_is_config_with_uvs_reason_and_is_tried_once_by_a_worker(held_uv):
    Path("go").touch()
    batch = pacecar.map(abs, range(30), packages=["gadget==3.0"], workers=1, retries=2)
    batch.wait()
    assert {(task.cause, len(task.attempts)) for task in batch} == {("config", 1)}
    assert batch[29].reason.startswith("uv could not build its environment: No solution found")
    assert "gadget==3.0" in batch[29].reason
    assert len(Path("uv.runs").read_text().split()) == 2


def test_a_resume_runs_again_the_jobs_whose_requirements_changed_even_in_an_included_file():
    write("env/requirements.txt", "-r pins.txt  # ours\n")
    write("env/pins.txt", "gadget==1.0\n")
    write(".gitignore", "env\n")
    suite(f"jobs: {{a: {{run: {SHOW}, packages: env/requirements.txt, snapshot: true}}, b: {{run: 'true'}}}}")
    cli("run")
    write("env/pins.txt", "gadget==2.0\n")
    assert "changed: a (environment)" in cli("run", "--resume").stderr
    assert cli("logs", "last", "a").stdout.endswith("2.0\n")
    assert [len(task["attempts"]) for task in tasks().values()] == [2, 1]


def test_a_resumed_map_says_that_its_results_are_from_another_environment(capsys):
    pacecar.map(abs, [1], packages=["gadget==1.0"], name="n").wait()
    pacecar.map(abs, [1, 2], packages=["gadget==2.0"], name="n", resume=True).wait()
    assert "some were made in another environment" in capsys.readouterr().err


def test_a_locked_project_runs_todays_code_in_one_environment(home):
    project = "[project]\nname = 'mine'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = ['gadget<2']\n"
    write("pyproject.toml", f"{project}[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'")
    suite("jobs: {a: {run: python -m mine, packages: ., snapshot: true}}")
    assert "has no uv.lock. Run `uv lock`" in cli("run", status=2).stderr
    write("src/mine.py", "")
    subprocess.run(["uv", "lock", "--quiet"], check=True)
    for word in ("first", "second"):
        write("src/mine.py", f"import gadget; print({word!r}, gadget.VERSION)")
        cli("run")
        assert cli("logs", "last", "a").stdout.endswith(f"{word} 1.0\n")
    assert len(builds(home)) == 1

    write("pyproject.toml", project.replace("<2", ">=2"))
    cli("run", status=None)
    assert tasks()["a"]["cause"] == "config"
    assert "uv lock" in tasks()["a"]["reason"]


def test_gc_deletes_an_unused_environment_but_not_while_a_task_may_run_in_it(home):
    suite("jobs: {a: {run: 'echo up; sleep 600', packages: [gadget]}}")
    batch = pacecar.run("pacecar.yaml")
    until(lambda: "up" in batch[0].logs().split())
    cli("gc", "--older-than", "0s")
    batch.cancel()
    cli("gc", "--older-than", "1h")
    assert len(builds(home)) == 1
    assert "(an environment)" in cli("gc", "--older-than", "0s").stdout
    assert builds(home) == []


def test_a_wheel_that_is_rebuilt_gets_a_new_environment():
    for answer in (1, 2):
        path = wheel(Path("dist"), "thing", "1.0", f"ANSWER = {answer}")
        assert pacecar.map(lambda _: __import__("thing").ANSWER, [0], packages=[str(path)]).results() == [answer]


def test_python_names_the_interpreter_of_commands_maps_and_evaluations():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    Path("other/bin/python3").unlink()
    Path("other/bin/python3").symlink_to("/bin/false")
    prefix = os.path.abspath("other")
    suite("jobs: {a: {run: python3 -c 'import sys; print(sys.prefix)', python: other/bin/python, snapshot: true}}")
    cli("run")
    assert cli("logs", "last", "a").stdout == f"{prefix}\n"
    for options in ({"python": "other/bin/python"}, {"pool": {"engine": "local", "python": f"{prefix}/bin/python"}}):
        batch = pacecar.map(lambda _: sys.prefix, [0], **options)
        assert (batch.results(), list(batch[0].packages)) == ([prefix], ["python"])
    rows = [{"n": number} for number in range(20)]
    done = pacecar.evaluate(
        rows,
        lambda row: __import__("gadget").VERSION,
        lambda row, out: out == "1.0",
        pool="local",
        packages=["gadget<2"],
    )
    assert done.score == 1
    missing = pacecar.map(abs, [0], python="python2.9")
    missing.wait()
    assert (missing[0].cause, missing[0].reason.partition(" on ")[0]) == (
        "config",
        "its `python`, python2.9, is not a program",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"packages": "numpy"}, "there is no file or folder 'numpy'.*give a list"),
        ({"packages": ["requirements.txt"]}, "is no package. For a file, give its path"),
        ({"packages": "requirements.txt"}, "`-e .` installs a folder"),
        ({"packages": ["./lib"]}, "installs a folder"),
        ({"packages": "environment.yml"}, "uv cannot build from environment.yml"),
        ({"python": "3.12"}, "is a version, and not a program"),
        ({"packages": ["gadget"], "pool": "inline"}, "the inline pool runs in this process"),
    ],
)
def test_what_cannot_be_built_is_refused_at_once(options, message):
    write("requirements.txt", "gadget\n-e .\n")
    write("environment.yml", "")
    write("lib/setup.py", "")
    with pytest.raises(pacecar.ConfigError, match=message):
        pacecar.map(abs, [0], **options)


@pytest.mark.parametrize(("name", "attempts"), [("KILL", 2), ("STOP", 1)])
def test_a_signal_while_an_environment_is_prepared_does_not_cost_the_task(name, attempts):
    python = write("python", f'#!/bin/sh\nmkdir once && kill -{name} $$\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    suite(f"jobs: {{job: {{run: 'true', python: {python.absolute()}, retries: 1, backoff: 0}}}}")
    assert (batch := pacecar.run()).wait(60)["passed"]
    assert len(batch[0].attempts) == attempts
