"""A job's `packages` on the cluster that is up, whose machines may have neither uv nor our files."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import wheel
from test_conformance import pool, run, submit  # noqa: F401

pytestmark = pytest.mark.slow


def test_packages_are_built_where_the_tasks_run_and_recorded():
    shutil.copy(Path(sys.executable).with_name("uv"), "uv")
    for library in re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", "uv"], text=True)):
        shutil.copy(library, ".")  # the pods' image has only those that Python needs
    env = {"PATH": ".:/usr/local/bin:/usr/bin:/bin", "LD_LIBRARY_PATH": ".", "UV_NO_CACHE": "1", "UV_OFFLINE": "1"}
    given = {"packages": [str(wheel(Path("wheels"), "gadget", "1.5"))], "env": env}
    calls = submit(lambda _: __import__("gadget").VERSION, range(3), **given)
    command = run({"job": {"run": "python -c 'import gadget; print(gadget.VERSION)'", **given}})
    assert calls.results() == ["1.5"] * 3
    assert command.wait()["passed"]
    assert command[0].logs().endswith("1.5\n")
    assert calls[2].packages["gadget"] == command[0].packages["gadget"] == "1.5"
