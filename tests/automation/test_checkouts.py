"""In a comparison and a bisection, each checkout runs its own code, however the project is installed."""

import json
import os
import site
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, commit, git, json_of, suite, write

pytestmark = pytest.mark.slow

PROJECT = """
    [build-system]
    build-backend = "setuptools.build_meta"
    requires = []
    [project]
    name = "my-model"
    version = "1"
"""
INSTALL = "python -m pip install --quiet --no-index --no-build-isolation --no-deps --disable-pip-version-check"


@pytest.fixture
def python(tmp_path, monkeypatch):
    """An active virtual environment, which borrows pip and setuptools from ours."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "zz-borrowed.pth").write_text("\n".join(site.getsitepackages()))
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin:{os.environ['PATH']}")


def project(package, **top):
    write(".gitignore", "build\n*.egg-info\n__pycache__\n*.so\n")
    write(
        "pyproject.toml",
        PROJECT + f"[tool.setuptools.packages.find]\nwhere = ['{Path(package).parent}']\ninclude = ['net']",
    )
    write("scripts/train.py", "import net; print('loss', net.LOSS)")
    write(f"{package}/__init__.py", "LOSS = 1")
    job = {"run": "python scripts/train.py", "metrics": {"pattern": r"loss (?P<loss>\d+)"}}
    suite(json.dumps({"name": "pr", "jobs": {"job": job | {"gates": [{"metric": "loss", "better": "lower"}]}}} | top))
    return commit()


def values():
    (gate,) = json_of("run", "--against", "main", "--repeat", 1)["gates"]
    return gate["values"] or gate["reason"]


def culprit(good):
    cli("run")
    return json_of("bisect", "pr", "--metric", "loss", "--good", good, "--bad", "HEAD", "--repeat", 1)["commit"]


@pytest.mark.parametrize(
    ("package", "how"), [("src/net", "-e"), ("net", "-e"), ("src/net", ""), ("lib/net", "PYTHONPATH")]
)
def test_an_installed_project(package, how, python, monkeypatch):
    good = project(package)
    if how == "PYTHONPATH":
        monkeypatch.setenv(how, os.path.abspath("lib"))
    else:
        subprocess.run(f"{INSTALL} {how} .", shell=True, check=True)
    write(f"{package}/__init__.py", "LOSS = 22")
    assert values() == [[1, 22]]
    assert commit() == culprit(good)


def test_other_ways_into_the_users_checkout(python, tmp_path, monkeypatch):
    def with_command(command):
        plain = json.loads(Path("pacecar.yaml").read_text())
        plain["jobs"]["job"] |= {"run": command, "files": ["data"]}
        suite(json.dumps(plain))
        commit()

    project("src/net")
    write("data/.gitkeep", "")
    write(".gitignore", "data/rows\nenv\n*.egg-info\n__pycache__\n")
    write("data/rows", "1")
    subprocess.run(f"{INSTALL} -e .", shell=True, check=True)
    (tmp_path / "venv").rename("env")  # it is no longer active
    monkeypatch.setenv("GITHUB_WORKSPACE", os.getcwd())
    for command, refusal in [
        ('cat data/rows; cd "$GITHUB_WORKSPACE"; env/bin/python scripts/train.py', None),
        ("PYTHONPATH=. env/bin/python scripts/train.py", "has `PYTHONPATH=.`, so it would import what is installed"),
        ("echo 2 > data/rows; echo loss 1", "The base has overwritten your"),
        (f"env/bin/{INSTALL} -e .; echo loss 1", "A job installed net into"),
    ]:
        write("src/net/__init__.py", "LOSS = 1")
        with_command(command)
        write("src/net/__init__.py", "LOSS = 22")
        assert refusal in cli("run", "--against", "main", status=2).stderr if refusal else values() == [[1, 22]]


def test_a_build_that_writes_to_a_shared_file_is_refused_and_the_users_own_is_made_again():
    job = {"run": 'echo "{\\"k\\": $(cat made)}" >$TEST_OUTPUT_JSON', "files": ["made"]}
    suite(
        json.dumps({"build": "cp source made", "jobs": {"a": job | {"gates": [{"metric": "k", "better": "higher"}]}}})
    )
    write(".gitignore", "made")
    write("source", "100")
    commit()
    write("made", write("source", "50").read_text())
    assert (
        "made, which every checkout shares. Remove it from `files`" in cli("run", "--against", "main", status=2).stderr
    )
    assert Path("made").read_text() == "50"


def test_compiled_code_needs_a_build_in_place(python):
    source = """
        #include <Python.h>
        static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "fast"}};
        PyMODINIT_FUNC PyInit_fast(void) {{
            PyObject *made = PyModule_Create(&module);
            PyModule_AddIntConstant(made, "LOSS", {});
            return made;
        }}
    """
    write("fast.c", source.format(1))
    write("setup.py", "from setuptools import *; setup(ext_modules=[Extension('net.fast', ['fast.c'])])")
    project("src/net")
    write("src/net/__init__.py", "from net.fast import LOSS")
    commit()
    subprocess.run(f"{INSTALL} -e .", shell=True, check=True)
    write("fast.c", source.format(22))
    assert (
        "net has compiled parts, so each checkout must build its own"
        in cli("run", "--against", "main", status=2).stderr
    )
    plain = json.loads(Path("pacecar.yaml").read_text())
    suite(json.dumps(plain | {"build": f"{INSTALL} -e ."}))
    assert "which every checkout shares" in cli("run", "--against", "main", status=2).stderr
    assert subprocess.check_output(["python", "-c", "import net; print(net.__file__)"], text=True).startswith(
        os.getcwd()
    )
    suite(json.dumps(plain | {"build": "python setup.py build_ext --inplace --force"}))
    assert values() == [[1, 22]]


def test_submodules(tmp_path):
    top = os.getcwd()
    os.chdir(write(tmp_path / "library/net.py", "LOSS = 1").parent)
    commit()
    os.chdir(top)
    commit()
    git("-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "library"), "third party")
    project("unused")
    write("scripts/train.py", "import sys; sys.path.append('third party'); import net; print('loss', net.LOSS)")
    good = commit()
    write("third party/net.py", "LOSS = 22")
    assert values() == [[1, 22]]
    git("-C", "third party", "commit", "-am", "worse")
    assert commit() == culprit(good)
    assert len(git("-C", "third party", "worktree", "list").splitlines()) == 1
    git("rm", "--force", "third party")
    assert "has a submodule third party, which your checkout lacks" in cli("run", "--against", "main", status=2).stderr
