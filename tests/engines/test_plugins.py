"""Engines from other packages. The one that works is the example of docs/engines/writing.md."""

import ast
import inspect
import os
import re
import shutil
import sys
import tempfile
import tomllib

import pytest
from helpers import ROOT, cli, json_of, kill, python, suite, until, write

import pacecar
from pacecar import engines
from pacecar.engines import registry

PAGE = (ROOT / "docs/engines/writing.md").read_text()
FILES = dict(re.findall(r"(?ms)^`([\w.]+)`[^\n]*:\n\n```\w+\n(.*?)^```$", PAGE))
EXAMPLE = FILES["pacecar_tmux.py"]
# Plug-ins rely on these parameters. More may follow them.
PROMISED = {
    "Capabilities": "gpus named_resources multi_node signals_tasks",
    "Exit": "reason cause",
    "Resources": "cpus memory gpus named nodes image",
    "Scheduler": "batch options",
    "Status": "waiting queued lifetime exit over suspended",
    "SubmitError": "message cause",
    "WorkerSpec": "batch worker script output cwd resources time_limit grace secrets",
    "call": "command stdin env cwd",
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package of one module, for this process and for those that it starts. Returns its folder."""

    def install(code, package="pacecar_tmux", points=None):
        points = points or tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"]["pacecar.engines"]
        site = tmp_path / package
        write(site / f"{package}.py", code)
        write(site / f"{package}-1.dist-info/METADATA", f"Name: {package}\nVersion: 1\n")
        lines = [f"{name} = {value}" for name, value in points.items()]
        write(site / f"{package}-1.dist-info/entry_points.txt", "\n".join(["[pacecar.engines]", *lines]))
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        return site

    yield install
    registry.engine_class.cache_clear()
    sys.modules.pop("pacecar_tmux", None)


@pytest.fixture
def tmux(monkeypatch):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed; tests/install.sh installs it")
    with tempfile.TemporaryDirectory() as short:  # a socket's path has about 100 bytes
        monkeypatch.setenv("TMUX_TMPDIR", short)
        yield


def refusal(pool, **options):
    with pytest.raises(pacecar.ConfigError) as error:
        pacecar.map(abs, [1], pool=pool, **options)
    assert ("\n" in str(error.value), pacecar.batches()) == (False, [])
    return str(error.value)


@pytest.mark.parametrize(
    ("pool", "options", "words"),
    [
        ({"engine": "tmux", "nicer": 1}, {}, "unknown tmux pool key 'nicer'. Did you mean 'nice'?"),
        ({"engine": "tmux", "nice": "very"}, {}, "nice: expected a whole number"),
        ({"engine": "tmuxx"}, {}, "unknown engine 'tmuxx'. Did you mean 'tmux'?"),
        ({"engine": ["tmux"]}, {}, "unknown engine"),
        ("tmux", {"gpus": 1}, "it asks for GPUs, which its pool's engine cannot give"),
        ("tmux", {"resources": {"tpu": 1}}, "it asks for tpu, but its pool's engine has no named resources"),
        ({"engine": "tmux", "time_limit": "1m"}, {"timeout": "1h"}, "longer than the pool's time_limit"),
    ],
)
def test_keys_and_capabilities_are_checked(install, pool, options, words):
    install(EXAMPLE)
    assert words in refusal(pool, **options)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import absent_library", "ModuleNotFoundError: No module named 'absent_library'"),
        ("raise SystemExit('no\\nlicence')", "SystemExit: no licence"),
        ("", "has no attribute 'Tmux'"),
        ("Tmux = 1", "it is not a subclass of pacecar.engines.Scheduler"),
        (EXAMPLE.replace("def cancel", "def remove"), "it lacks cancel"),
        (EXAMPLE + "Tmux.OPTIONS = dict", "its OPTIONS is not a subclass of pacecar.engines.ClusterOptions"),
        (EXAMPLE + "Tmux.CAPABILITIES = {'gpus': True}", "its CAPABILITIES is not a pacecar.engines.Capabilities"),
    ],
    ids=["import", "exit", "absent", "class", "method", "options", "capabilities"],
)
def test_a_broken_plug_in_is_named_with_its_reason(install, code, words):
    install(code)
    message = refusal("tmux")
    assert message.startswith("The engine 'tmux' of pacecar_tmux (pacecar_tmux:Tmux) cannot be loaded: ")
    assert words in message
    assert registry.problems() == [message]


def test_a_name_that_is_claimed_twice(install):
    install(EXAMPLE)
    install("", "rival", {"tmux": "rival:Tmux", "slurm": "rival:Slurm"})
    assert refusal("tmux") == "The engine 'tmux' is claimed by pacecar_tmux and rival. Uninstall all but one."
    assert registry.engine_class("slurm").__module__ == "pacecar.engines.slurm"
    assert registry.problems()[0] == "The engine 'slurm' of rival is ignored: pacecar has its own."


@pytest.mark.slow
def test_other_pools_never_look_for_plug_ins_and_doctor_does(install, home):
    install("raise RuntimeError('broken')")
    write(home / "config.yaml", "pools: {other: {engine: tmux, nice: 1}}")
    python("""
        import sys, pacecar
        from pacecar.cli.main import cli
        assert pacecar.map(abs, [-1]).results() == [1]
        cli(["--help"], standalone_mode=False)
        assert not {"importlib.metadata", "pacecar.engines.plugins", "pacecar.engines.scheduler"} & set(sys.modules)
    """)
    assert "RuntimeError: broken" in cli("doctor", cold=True).stdout


@pytest.mark.slow
def test_the_example_runs_the_shipped_suite_and_is_told_what_is_skipped(install, tmux):
    install(EXAMPLE)
    arguments = [str(write("test_tmux.py", FILES["test_tmux.py"])), "-rs", "-k", "map or dry_run or preemption"]
    said = python(f"import pytest; raise SystemExit(pytest.main({arguments}))").stdout
    assert "3 passed, 2 skipped" in said
    assert "TestTmux has no hook `preempt`" in said


@pytest.mark.slow
def test_a_bug_in_submit_fails_the_task_with_its_line(install, tmux):
    site = install(EXAMPLE.replace("spec.worker", "spec.wroker"))
    suite("jobs: {job: {run: 'true', pool: tmux}}")
    cli("run", status=1, cold=True)
    (task,) = pacecar.load("last")
    assert task.cause == "config"
    assert re.search(rf"the tmux engine raised AttributeError: .*wroker.* \({site}/pacecar_tmux.py:\d+\)", task.reason)


@pytest.mark.slow
def test_a_bug_in_query_ends_no_task_and_no_supervisor(install, tmux, tmp_path):
    bug = write(tmp_path / "bug", "")
    install(
        EXAMPLE.replace("def query(self):", f"def query(self):\n        assert not os.path.exists('{bug}'), 'oops'")
    )
    batch = pacecar.map(abs, [-1], pool={"engine": "tmux", "setup": f"while [ -e {bug} ]; do sleep 0.05; done"})
    until(lambda: "tmux does not answer: the tmux engine raised AssertionError: oops" in (batch[0].reason or ""))
    bug.unlink()
    assert (batch.results(), len(batch[0].attempts)) == ([1], 1)


@pytest.mark.slow
def test_a_batch_outlives_its_plug_in(install, tmux, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/web")
    from dashboard import serving

    site = install(EXAMPLE)
    suite("jobs: {job: {run: 'echo said; until [ -e go ]; do sleep 0.05; done; false', pool: tmux}}")
    batch = pacecar.run()
    until(batch[0].logs)
    kill("supervisor")
    site.rename(away := site.with_name("away"))
    try:
        assert json_of("status", batch.id, cold=True)["state"] == "orphaned"
        assert cli("logs", batch.id, cold=True).stdout == "said\n"
        with serving() as server:
            assert server.ask(f"download/log?batch={batch.id}&index=0").text == "said\n"
            pages = ("", f"batch?id={batch.id}", f"task?batch={batch.id}&index=0")
            assert [server.ask(page).status for page in pages] == [200] * 3
        write("go", "")
        for command in ("resume", "retry", "cancel"):
            (line,) = cli(command, batch.id, status=2, cold=True).stderr.splitlines()
            assert "The engine 'tmux' is not installed" in line
    finally:
        away.rename(site)
    cli("resume", batch.id, status=1, cold=True)
    shutil.rmtree(site)
    for command in (["status"], ["tasks"], ["logs"], ["history", batch.name], ["rm", batch.id]):
        assert cli(*command, cold=True).stdout


def test_the_grid_engine_example_is_short_and_uses_only_the_interface():
    sources = [path.read_text() for path in ROOT.glob("examples/gridengine/*.py")]
    assert sum(source.count("\n") for source in sources) < 200
    imports = [node for source in sources for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    assert {node.module for node in imports if "pacecar" in node.module} == {"pacecar.engines", "pacecar.testing"}


def test_the_interface_is_kept_and_the_page_names_all_of_it():
    assert set(engines.__all__) >= {
        *PROMISED,
        "ClusterOptions",
        "COUNT",
        "FLAG",
        "TEXT",
        "TEXTS",
        "THROTTLED",
        "option",
    }
    for name, parameters in PROMISED.items():
        assert (
            list(inspect.signature(getattr(engines, name)).parameters)[: len(parameters.split())] == parameters.split()
        )
    assert engines.Scheduler.__abstractmethods__ == {"submit", "query", "cancel"}
    assert [name for name in engines.__all__ if not re.search(rf"`[^`\n]*\b{name}\b[^`\n]*`", PAGE)] == []
