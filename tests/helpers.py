"""Drives pacecar as a user does. Tasks import this too, so it loads little."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACECAR = [sys.executable, "-m", "pacecar"]
# What is in the command line of each kind of process. tests/project/test_harness.py fails if one goes out of date.
ROLES = {
    "supervisor": "pacecar.supervisor.main",
    "postprocessor": "pacecar.automation.postprocessor.main",
    "searcher": "pacecar.automation.searcher.main",
    "agent": "pacecar.worker.agent",
    "runner": "pacecar.worker.runner",
    "evaluation runner": "pacecar.worker.evals.main",
}

command_server = None  # conftest.py sets it


def until(condition, what="a condition", timeout=60):
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        # A costly condition is asked less often, or it would take the CPU from what it waits for.
        time.sleep(min(0.25, 0.01 + 2 * (time.monotonic() - began)))


def await_file(name="go"):
    """For a task that must still be running when the test looks."""
    until(Path(name).exists, f"the file {name}", timeout=150)


def go(name="go"):
    Path(name).touch()


AWAIT = "until [ -e go ]; do sleep 0.02; done"


def note_run(name):
    """Returns how often this has now happened."""
    with open(f"ran.{name}", "a") as file:
        file.write("x")
    return runs(name)


def stamp(name, change):
    with open(name, "a") as file:
        file.write(f"{time.monotonic()} {change}\n")


def runs(name):
    path = Path(f"ran.{name}")
    return path.stat().st_size if path.exists() else 0


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def suite(text):
    return write("pacecar.yaml", text)


def cli(*arguments, status=0, text=True, env=None, cwd=".", input=None, cold=False):
    """Runs a command. With `cold` it is a new Python with pipes, as a user's is, and several times slower."""
    arguments, env = list(map(str, arguments)), os.environ if env is None else env
    if cold or not (command_server and command_server.can_run(env)):
        options = {"env": env, "cwd": cwd, "input": input, "text": text}
        done = subprocess.run([*PACECAR, *arguments], capture_output=True, timeout=120, **options)
    else:
        code, *output = command_server.run(arguments, env, cwd, input)
        done = subprocess.CompletedProcess(arguments, code, *(data.decode() if text else data for data in output))
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def start_cli(*arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*PACECAR, *map(str, arguments)], text=True, **streams | options)


def python(script, status=0, **options):
    done = subprocess.run([sys.executable, write("script.py", script)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def ended(batch):
    batch.wait()
    return batch


def frameworks():
    """Return the variables under which `python` and `torchrun` have the real training frameworks, all offline."""
    programs = Path(sys.prefix, "frameworks/bin")
    if not programs.exists():
        import pytest

        pytest.skip("the training frameworks are not installed; `make test-slow` installs them")
    quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    quiet |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "KERAS_BACKEND": "torch"}
    return {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", **quiet}


def strict_json(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


def status(batch="last"):
    return strict_json(cli("status", batch, "--json").stdout)


def tasks(batch="last"):
    return {task["name"]: task for task in map(strict_json, cli("tasks", batch, "--json").stdout.splitlines())}


def folder_of(batch):
    return Path(batch.status()["folder"])


def batch_processes(top):
    """Every other process whose PACECAR_HOME is under this folder, whatever it runs."""
    import psutil

    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get("PACECAR_HOME", "").startswith(f"{top}/") and process.pid != os.getpid():
                found.append(process)
        except psutil.Error:
            continue
    return found


def role_of(process):
    """One of ROLES, or None for any other process."""
    import psutil

    try:
        command = " ".join(process.cmdline())
    except psutil.Error:
        return None
    return next((role for role, module in ROLES.items() if module in command), None)


def processes_of(role):
    """This test's processes with one of ROLES."""
    assert role in ROLES
    return [one for one in batch_processes(Path(os.environ["PACECAR_HOME"]).parent) if role_of(one) == role]


def no_process_is_left(top, timeout=20):
    """Fails if any process of a home under this folder stays, and ends it."""
    try:
        until(lambda: not batch_processes(top), "every process to end", timeout)
    finally:
        for process in batch_processes(top):
            process.kill()


def kill(*roles):
    """All stop before any dies, so that none reacts to another's death."""
    import contextlib

    import psutil

    victims = [process for role in roles for process in processes_of(role)]
    assert victims
    for action in ("suspend", "kill"):
        for process in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                getattr(process, action)()
    until(lambda: not any(alive(process.pid) for process in victims), "the victims to die")


def alive(pid):
    import psutil

    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def pid_in(name):
    return int(until(lambda: Path(name).exists() and Path(name).read_text().strip(), f"a pid in {name}"))


def json_of(*arguments, **options):
    return strict_json(cli(*arguments, "--json", **options).stdout)


def git(*arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run([*command, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit(message="change"):
    if not Path(".git").exists():
        git("init", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--allow-empty", "-m", message)
    return git("rev-parse", "HEAD")


def bring_history(values, metric="speed", name="nightly", task="job"):
    """One run a day, up to yesterday."""
    days = enumerate(values, -len(values))
    rows = [json.dumps({"date": int(time.time()) + day * 86400, metric: value}) for day, value in days]
    cli("import", write("../past.jsonl", "\n".join(rows)), "--name", name, "--task", task)


def wheel(folder, name, version, code=""):
    import zipfile

    stem = f"{name}-{version}"
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as out:
        out.writestr(f"{name}.py", f"VERSION = {version!r}\n{code}")
        out.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        out.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        out.writestr(f"{stem}.dist-info/RECORD", "")
    return path
