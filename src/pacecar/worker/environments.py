"""Finds or builds a job's environment on this machine. An agent runs it as a process of its own, which may be stopped.

It prints one JSON object: a `Found`, or the `reason` why there is none.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import TypedDict

from pacecar.core import nfs, packages
from pacecar.core.errors import PacecarError, cannot_write
from pacecar.core.plan import Environment
from pacecar.core.terminal import one_line

BUILT = "pacecar-built"  # in a whole environment. It is touched at each use, for `gc`
_PROBE = "import json, sys; print('\\n' + json.dumps([sys.version, sys.path]))"


class Found(TypedDict):
    python: str
    programs: list[str]  # folders for the front of PATH
    venv: str | None
    packages: dict[str, str]


def main(top: str, given: str) -> None:
    """`top` is the folder of this machine's environments. The working folder is the job's."""
    try:
        print(json.dumps(_prepare(Path(top), Environment(**json.loads(given)))))
    except PacecarError as error:
        print(json.dumps({"reason": str(error)}))
    except OSError as error:
        print(json.dumps({"reason": f"its environment cannot be made: {cannot_write(error, error.filename or top)}"}))


def _prepare(top: Path, environment: Environment) -> Found:
    named = environment.python and os.path.expanduser(environment.python)
    if environment.source:
        venv = _built(top, environment, named)
        python, programs = str(venv / "bin/python"), [str(venv / "bin")]
    elif named:
        if not (found := shutil.which(named)):
            raise PacecarError(f"its `python`, {environment.python}, is not a program on {os.uname().nodename}")
        python = os.path.abspath(found)  # not the real path, which would leave a virtual environment
        programs = [_aliases(top, python), os.path.dirname(python)]
    else:
        python, programs = sys.executable, []
    version, import_path = json.loads(_run([python, "-c", _PROBE], f"{python} does not run").splitlines()[-1])
    prefix = Path(python).parent.parent
    active = str(prefix) if programs and (prefix / "pyvenv.cfg").exists() else None
    return Found(python=python, programs=programs, venv=active, packages=packages.installed(version, import_path))


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _aliases(top: Path, python: str) -> str:
    """Return a folder in which `python` and `python3` are this Python. Its own folder may hold other versions."""
    (folder := top / f"python-{_key(python)}").mkdir(0o700, parents=True, exist_ok=True)
    for name in ("python", "python3"):
        if not os.access(alias := folder / name, os.X_OK):
            (draft := folder / f".{os.urandom(6).hex()}").write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
            draft.chmod(0o755)
            draft.replace(alias)
    return str(folder)


def _built(top: Path, environment: Environment, python: str | None) -> Path:
    """Return the environment's folder. The first to ask builds it, and the others wait for that."""
    if not python and environment.source != "project":  # a project says which Python it needs
        python = sys.executable
    base = python and os.path.realpath(shutil.which(python) or "/")
    try:  # the files may have been edited since the submission, and machines of other kinds may share the folder
        key = _key(packages.digest(environment, "."), python, base, sysconfig.get_platform(), _libc())
    except OSError as error:
        raise PacecarError(f"its `packages` need {error.filename}: {error.strerror}") from None
    venv, done = top / key, top / key / BUILT
    top.mkdir(0o700, parents=True, exist_ok=True)
    with (top / f"{key}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not done.exists():
                _note("waiting for another task to build the environment")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not (nfs.exists(done) and (venv / "bin/python").exists()):  # its Python may have been uninstalled
            _note(f"building the environment in {venv}")
            shutil.rmtree(venv, ignore_errors=True)
            for command in _commands(environment, python, venv):
                _run([_uv(), "--quiet", "--color=never", *command], "uv could not build its environment", lock.fileno())
        done.touch()
    return venv


def _libc() -> str | None:
    return os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else None


def _commands(environment: Environment, python: str | None, venv: Path) -> list[list[str]]:
    chosen = ["--python", python] if python else []
    if environment.source == "project":
        # The project's own code is not installed, since the environment outlives this version of it.
        os.environ["UV_PROJECT_ENVIRONMENT"] = str(venv)
        project = os.path.dirname(environment.files[0]) or "."
        return [["sync", "--locked", "--no-install-local", "--project", project, *chosen]]
    wanted = ["-r", environment.files[0]] if environment.source == "requirements" else environment.packages
    install = [["pip", "install", "--python", str(venv / "bin/python"), *wanted]] if wanted else []
    return [["venv", "--no-project", *chosen, str(venv)], *install]


def _uv() -> str:
    usual = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable), os.path.expanduser("~/.local/bin")]
    if not (found := shutil.which("uv", path=os.pathsep.join(usual))):
        raise PacecarError(f"its `packages` need uv, which {os.uname().nodename} lacks. Run `pip install uv` there")
    return found


def _run(command: list[str], failure: str, *locks: int) -> str:
    """Return what a command prints. It inherits the locks, so that they last even if this process is killed."""
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", pass_fds=locks)
    except OSError as error:
        raise PacecarError(f"{failure}: {error.strerror}") from None
    if done.returncode == -signal.SIGKILL:  # as for memory, which says nothing of the job's settings
        os.kill(os.getpid(), signal.SIGKILL)
    if done.returncode or not (done.stdout or locks):
        sys.stderr.write(done.stderr)
        said = " ".join(re.sub("[\u00d7\u2500-\u25ff]", " ", done.stderr).split())  # without uv's tree drawing
        raise PacecarError(f"{failure}: {one_line(said.removeprefix('error: '), 600) or 'it printed nothing'}")
    return done.stdout


def _note(text: str) -> None:
    print(f"[pacecar: {text}]", file=sys.stderr, flush=True)
