"""What needs no cluster: requests as they are rendered, and what is refused before anything is submitted."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import cli, folder_of, strict_json, suite, until, write

import pacecar
from pacecar.client.submit import start
from pacecar.client.submit.options import RunOptions
from pacecar.client.suite.compile import compile_suite
from pacecar.core import archives, journal, messages
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.state import Attempt, State
from pacecar.engines import bundle, htcondor, kubernetes, relay_server
from pacecar.engines.base import THROTTLED, Request
from pacecar.engines.registry import engine_class
from pacecar.engines.relay_server import RelayServer
from pacecar.store import times
from pacecar.worker.remote.relay import Receiver
from pacecar.worker.remote.transfer import Downloader


def rendered(pool, **job):
    job = {"run": "true", "cpus": 1.5, "memory": "8G", "gpus": 2, "timeout": "1h", "secrets": "TOKEN", **job}
    suite(json.dumps({"jobs": {"job": job | {"pool": pool | {"setup": "module load $(cuda)"}}}}))
    done = cli("run", "--dry-run", "--json", env=os.environ | {"TOKEN": "hunter2"})
    assert ("hunter2" in done.stdout, pacecar.batches()) == (False, [])
    return strict_json(done.stdout)["requests"]["job"]


@pytest.mark.parametrize("engine", ["slurm", "kubernetes"])
def test_variables_in_a_pools_free_text_are_expanded_only_for_the_cluster(engine, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", 'hunter"2')
    monkeypatch.setenv("LIMIT", "7")
    options = (
        "['--comment=${env:HF_TOKEN}']" if engine == "slurm" else "\n      a: ${env:HF_TOKEN}\n      b: ${env:LIMIT}"
    )
    pool = f"engine: {engine}\n    setup: export A=${{env:HF_TOKEN}}\n    options: {options}"
    pool += "\n    image: base" * (engine == "kubernetes")
    path = suite(f"pools:\n  far:\n    {pool}\njobs: {{a: {{run: 'true', pool: far}}}}")
    plan = compile_suite(path, RunOptions()).plan
    assert "hunter" not in json.dumps(plan.to_json()) + cli("run", "--dry-run").stdout
    used = engine_class(engine).OPTIONS.of_pool(plan.pools["far"])
    assert used.setup == ['export A=hunter"2']
    assert used.options == (['--comment=hunter"2'] if engine == "slurm" else {"a": 'hunter"2', "b": 7})
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(pacecar.ConfigError, match=r"\$\{env:HF_TOKEN\}, which is not set"):
        start.check(plan, tools=False)


def test_slurm_script():
    pool = {"engine": "slurm", "partition": "gpu", "account": "lab", "qos": "high", "constraint": "a100|h100"}
    lines = rendered(pool | {"options": "--exclusive"}, nodes=2, resources={"tpu": 1}).splitlines()
    wanted = "partition=gpu account=lab qos=high constraint='a100|h100' nodes=2 cpus-per-task=2 mem=8192M"
    assert {
        f"#SBATCH --{option}" for option in f"{wanted} gres=gpu:2,tpu:1 time=71 exclusive no-requeue".split()
    } <= set(lines)
    assert (lines[-2], lines[-1][:5]) == ("module load $(cuda)", "exec ")


def test_kubernetes_manifest():
    pod = json.loads(rendered({"engine": "kubernetes", "image": "base"}, image="own", resources={"google.com/tpu": 4}))
    (container,) = pod["spec"]["containers"]
    assert (container["image"], pod["spec"]["restartPolicy"], pod["spec"]["activeDeadlineSeconds"]) == (
        "own",
        "Never",
        7810,
    )
    limits = {"nvidia.com/gpu": "2", "google.com/tpu": "4", "memory": str(8 << 30)}
    assert container["resources"] == {"requests": {"cpu": "1500m"}, "limits": limits}
    assert "module load $$(cuda)" in container["command"][-1]


def test_htcondor_description():
    lines = rendered({"engine": "htcondor", "requirements": "Arch\n== 1", "image": "docker://python"}).splitlines()
    wanted = {"request_cpus = 2", "request_memory = 8192MB", "request_gpus = 2", "container_image = docker://python"}
    assert wanted | {"requirements = (NumJobStarts == 0) && (Arch == 1)", "allowed_job_duration = 4210"} <= set(lines)
    assert not [line for line in lines if line.startswith("stream_")]


def test_ray_request():
    asked = json.loads(rendered({"engine": "ray", "options": {"runtime_env": {"pip": ["torch"]}}}).partition("\n\n")[0])
    assert asked["placement_group"] == [{"CPU": 1.5, "GPU": 2, "memory": 8 << 30}]
    assert (asked["actor"]["max_restarts"], asked["actor"]["runtime_env"]) == (0, {"pip": ["torch"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "slurm"}, "sbatch: command not found"),
        ({"pool": "htcondor"}, "condor_submit: command not found"),
        ({"pool": "kubernetes"}, "needs an `image`"),
        ({"pool": "kubernetes", "image": "python"}, "kubectl: command not found"),
        ({"pool": "ray"}, "Ray is not installed|needs the `address`"),
        ({"nodes": 2}, "only a Slurm pool"),
        ({"pool": {"engine": "slurm", "time_limit": "1h"}, "timeout": "2h"}, "longer than the pool's time_limit"),
        ({"pool": {"engine": "slurm", "options": "-a 1-9"}}, "remove --array from the pool's `options`"),
        ({"snapshot": True, "files": sys.executable}, "cannot be in the snapshot"),
    ],
)
def test_what_cannot_work_is_refused_at_once(options, message, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(pacecar.ConfigError, match=message):
        pacecar.map(abs, [1], **options)
    assert pacecar.batches() == []


def test_a_snapshot_leaves_out_what_is_ignored_and_has_a_limit(home):
    for name in ("kept", "sub/kept", "sub/local.log", "data/big", "env/pyvenv.cfg", "env/lib", "__pycache__/x"):
        write(name, "x" * 600)
    write(".gitignore", "data/")
    write("sub/.gitignore", "*.log")
    (found,) = pacecar.map(lambda _: sorted(os.path.join(top, f) for top, _, files in os.walk(".") for f in files), [0], snapshot=True).results()  # noqa: E501  # fmt: skip
    found = [name for name in found if not name.startswith("./.pacecar-modules/")]  # these tests' own
    assert found == ["./.gitignore", "./kept", "./sub/.gitignore", "./sub/kept"]
    write(home / "config.yaml", "limits: {snapshot: 1K}")
    with pytest.raises(pacecar.ConfigError, match=r"over the limit of 1 KiB.*\.gitignore"):
        pacecar.map(abs, [1], snapshot=True)


def test_a_module_beside_a_script_elsewhere_is_in_the_snapshot(tmp_path):
    write(tmp_path / "tools/helper.py", "def where(_): return __file__")
    write(
        tmp_path / "tools/main.py",
        "import helper, pacecar\nprint(pacecar.map(helper.where, [0], snapshot=True).results())",
    )
    cli("run", "--", sys.executable, tmp_path / "tools/main.py")
    assert "/snapshots/" in pacecar.load("main")[0].logs()


def test_another_python_version_gets_a_clear_message():
    batch = pacecar.map(lambda x: 1 / x, [0])
    batch.wait()
    plan = folder_of(batch) / "plans/1.json"
    plan.write_text(plan.read_text().replace(f'"version":"3.{sys.version_info.minor}"', '"version":"3.99"'))
    pacecar.load(batch.id).retry().wait()
    assert (batch[0].cause, "pickled by Python 3.99" in batch[0].reason) == ("config", True)


def test_a_worker_can_reach_only_its_own_files_through_the_relay(tmp_path):
    (tmp_path / "batch/workers").mkdir(parents=True)
    server = RelayServer(Folder(tmp_path / "batch"), "1-1", [])

    def refused(*request):
        return Receiver(lambda: server.answer(list(request), b"x")).message()[0][0] is not None

    assert not refused("write", "workers/1-1.journal", 0)
    assert all(
        refused("write", name, 0) for name in ("workers/1-2.journal", "ledgers/1.journal", "../x", "plans/1.json")
    )
    assert refused("read", "plans/../../x", 0, 1)
    assert refused("rename", "workers/1-1.journal", "../x")


def test_archives_follow_links_but_not_in_circles(tmp_path):
    write("top/real/file", "x")
    os.symlink("real", "top/link")
    os.symlink("..", "top/real/up")
    os.symlink("nowhere", "top/broken")
    os.mkfifo("top/pipe")
    archives.pack(tmp_path / "a.zip", archives.walk(tmp_path / "work/top", "top"))
    shutil.rmtree("top")
    archives.unpack(tmp_path / "a.zip", tmp_path / "out")
    files = sorted(str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert files == ["top/link/file", "top/real/file"]


def test_a_skewed_worker_clock_and_an_image_pull_do_not_count_as_queueing():
    state, hour = State(), 3600
    for event in (
        {"e": "revise", "t": 100, "revision": 1, "count": 1, "reopen": []},
        {"e": "worker", "t": 105, "worker": "w", "pool": "p", "resources": {}, "cluster": True},
        {"e": "placed", "t": 116, "worker": "w", "granted": 115, "waiting": None},
        {"e": "hello", "t": 146, "worker": "w", "host": "h", "born": 145 + hour, "skew": -hour, "hardware": {}},
    ):
        state.apply(event)
    span = times.Span.so_far(state, Attempt("w", "running", ready=100), 145 + hour, 2, until=150)
    assert times.of_attempt(state, "job", 100, span) == {"queued": 15, "queued_cluster": 10, "startup": 32, "run": 3}


def pod(worker, state):
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    return {
        "metadata": {"labels": {"pacecar/worker": worker}, "creationTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {},
        "status": {"conditions": [scheduled], "containerStatuses": [{"name": "worker", "state": state}]},
    }


def test_a_pool_opens_no_connection_to_another_pools_worker(tmp_path, monkeypatch):
    lines, pods = [], [pod(worker, {"running": {}}) for worker in ("1-1", "1-2")]
    monkeypatch.setattr(kubernetes, "call", lambda _: json.dumps({"items": pods}))
    monkeypatch.setattr(relay_server, "RelayServer", lambda folder, worker, secrets: lines.append(worker))
    monkeypatch.setattr(relay_server, "RelayConnection", lambda *_: SimpleNamespace(report=lambda status: status))
    engine = kubernetes.Kubernetes(Folder(tmp_path), Pool("kubernetes"))
    engine.adopt("1-2", Resources(), None, [])
    until(lambda: engine.poll(["1-2"], urgent=True))
    engine.close(wait=False)
    assert lines == ["1-2"]


def test_a_worker_runs_the_bundle_and_not_an_installed_pacecar():
    Path(bundle.ARCHIVE).write_bytes(bundle.archive())
    script = bundle.script(Pool("ray", settings={"linger": 1}), Folder(Path("id")), "1-1", "relay", sys.executable)
    # Python's -v names each file that it imports. With no supervisor, the worker soon gives up.
    said = subprocess.run(["sh", "-ec", script.replace(" -I ", " -I -v ")], capture_output=True, text=True).stderr
    assert ("bundle/lib/pacecar/worker/remote/sync_agent.py" in said, "could not be reached" in said) == (True, True)


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("ErrImagePull", "connection reset"),
        ("CreateContainerConfigError", 'secret "late" not found'),
        ("CreateContainerError", "context deadline exceeded"),
    ],
)
def test_a_pod_that_fails_to_start_is_given_time(reason, message, tmp_path, monkeypatch):
    pods = [pod("1-1", {"waiting": {"reason": reason, "message": message}})]
    monkeypatch.setattr(kubernetes, "call", lambda _: json.dumps({"items": pods}))
    engine = kubernetes.Kubernetes(Folder(tmp_path), Pool("kubernetes"))
    assert engine.query()["1-1"].exit is None
    monkeypatch.setattr(kubernetes, "_PATIENCE_SECONDS", -1)
    assert engine.query()["1-1"].exit.cause == "config"


def test_htcondor_waits_for_room_for_a_workers_files(tmp_path, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(bundle, "archive", full)
    monkeypatch.setattr(htcondor.HTCondor, "_private", lambda _, worker: tmp_path / worker)
    engine = htcondor.HTCondor(Folder(tmp_path), Pool("htcondor", settings={"autoscale": True}))
    engine.start(Request("1-1", Job(name="job", start=0, stop=1, cwd=".", pool="htcondor"), []))
    status = until(lambda: engine.poll(["1-1"], urgent=False))["1-1"]
    engine.close(wait=False)
    assert (status.exit.cause, (tmp_path / "1-1").exists()) == (THROTTLED, False)


def test_a_sync_agent_goes_past_an_empty_inbox(tmp_path):
    far = Folder(tmp_path)
    (tmp_path / "workers").mkdir()
    write("workers/w.2.inbox", "")
    (inbox := journal.Writer(Path("workers/w.3.inbox"))).append(messages.DISMISS, b"{}")
    inbox.close()

    def read(path, offset, size):
        return Path(path).read_bytes()[offset : offset + size] if Path(path).exists() else None

    inbound = Downloader(SimpleNamespace(read=read), far, "w")
    assert [inbound.step(), inbound.step()] == [False, True]
    assert [frame.kind for frame in journal.Reader(far.inbox("w", 1)).read()] == [messages.DISMISS]
