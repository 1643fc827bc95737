"""Answers that the test clusters cannot be made to give, from stand-in commands. The wording is the engines' own."""

import json
import os
import shlex
from pathlib import Path

import pytest
from helpers import write
from recorded_cluster import load

from pacecar.core import hardware, journal, messages
from pacecar.core.folder import Folder
from pacecar.core.plan import Pool, Resources
from pacecar.engines import SubmitError, WorkerSpec, slurm
from pacecar.engines.base import THROTTLED
from pacecar.engines.registry import engine_class


@pytest.fixture(autouse=True)
def stand_ins_come_first(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.getcwd()}/bin{os.pathsep}{os.environ['PATH']}")


def command(name, script):
    write(f"bin/{name}", f'#!/bin/sh\necho {name} "$@" $SLURM_CLUSTERS >> calls\n{script}\n').chmod(0o755)


def calls(name):
    return [line for line in Path("calls").read_text().splitlines() if line.startswith(name)]


def engine(name, **settings):
    folder = Folder(Path("batch").absolute())
    folder.workers.mkdir(parents=True, exist_ok=True)
    return engine_class(name)(folder, Pool(name, settings=settings))


def spec(**resources):
    output = Path("batch/workers/1-1.out").absolute()
    return WorkerSpec(
        batch="batch", worker="1-1", script="true", output=output, cwd=".", resources=Resources(**resources)
    )


def row(state="RUNNING", reason="None", worker="1-1", cluster="home", partition="main", end="200", node=""):
    """Return a shell command that prints job 7 as squeue would."""
    return f"echo '7|{cluster}|{state}|100|130|{end}|0|N/A|{partition}|1|1|{node}|{reason}|/a|b/{worker}.out'"


def test_a_slurm_job_with_no_time_limit_has_a_queue_time():
    command("squeue", f"{row(end='NONE')}; {row(worker='1-2')}")
    statuses = engine("slurm").query()
    assert [(status.queued, status.lifetime) for status in statuses.values()] == [(30, None), (30, 70)]


@pytest.mark.parametrize("named_by", ["--clusters=far,home", "-Mall", "SLURM_CLUSTERS", "SBATCH_CLUSTERS"])
def test_slurm_cancels_a_job_only_on_its_own_cluster(named_by, monkeypatch):
    settings = {"options": [named_by]} if named_by.startswith("-") else {}
    command("sbatch", "echo '7;far'")
    command("squeue", f"case $1 in --clusters=far | --clusters=all) {row(cluster='far')};; esac")
    command("scancel", "")
    with monkeypatch.context() as patch:
        if not settings:
            patch.setenv(named_by, "far,home")
        (first := engine("slurm", **settings)).submit(spec())
        first.cancel(["1-1"])
        assert engine("slurm", **settings).cancel_all() == 1
    (successor := engine("slurm", **settings)).adopt("1-1", Resources(), None, [])
    successor.close(wait=False)
    assert list(successor.query()) == ["1-1"]
    successor.cancel(["1-1"])
    assert calls("scancel") == ["scancel --clusters=far --quiet 7"] * 3


@pytest.mark.parametrize(
    ("reason", "partition"), [("InvalidAccount", "main"), ("InvalidQOS", "main"), ("PartitionTimeLimit", "short,main")]
)
def test_slurm_gives_up_on_a_reason_that_may_pass_only_when_it_has_lasted(reason, partition, monkeypatch):
    def exit_at(seconds, shown):
        monkeypatch.setattr("time.monotonic", lambda: seconds)
        command("squeue", row("PENDING", shown, partition=partition))
        return pool.query()["1-1"].exit

    pool, hour = engine("slurm"), slurm._PATIENCE_SECONDS
    seen = [(0, reason), (hour - 1, reason), (hour, "Priority"), (hour + 1, reason), (2 * hour, reason)]
    assert [exit_at(*sighting) for sighting in seen] == [None] * 5
    assert exit_at(2 * hour + 2, reason).cause == "config"


@pytest.mark.parametrize(
    ("name", "program", "words", "cause"),
    [
        ("slurm", "sbatch", "QOSMaxSubmitJobPerUserLimit", THROTTLED),
        ("slurm", "sbatch", "Socket timed out on send/recv operation", None),
        ("slurm", "sbatch", "Unable to contact slurm controller (receive failure)", None),
        ("htcondor", "condor_submit", "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER", THROTTLED),
        ("kubernetes", "kubectl", "exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=2", THROTTLED),
    ],
)
def test_a_refusal_is_classified_whole_and_shown_with_its_end(name, program, words, cause):
    said = f"{'Welcome to the cluster. ' * 100}\n{words}\n"
    command(program, f"printf %s {shlex.quote(said)} >&2; exit 1")
    pool = engine(name, image="python", autoscale=True)
    with pytest.raises(SubmitError) as refusal:
        pool.submit(spec())
    pool.forget("1-1")
    assert (refusal.value.cause, len(str(refusal.value)), str(refusal.value).endswith(words)) == (cause, 400, True)


def test_kubernetes_credentials_that_never_worked_are_a_mistake():
    command("kubectl", "echo 'error: You must be logged in to the server (Unauthorized)' >&2; exit 1")
    with pytest.raises(SubmitError) as refusal:
        engine("kubernetes", image="python").submit(spec())
    assert refusal.value.cause == "config"


@pytest.mark.parametrize(
    ("resources", "worker", "shown"),
    [
        ({"named": {"google.com/tpu": 1}}, {}, ["void"]),
        ({"named": {"nvidia.com/mig-1g.5gb": 1}}, {}, []),
        ({}, {"resources": {"limits": {"nvidia.com/gpu": "1"}}}, []),
        ({}, {"resources": {"claims": [{"name": "one"}]}}, []),
        ({}, {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}, ["all"]),
    ],
)
def test_kubernetes_hides_gpus_only_from_a_pod_that_asks_for_none_in_any_way(resources, worker, shown):
    pool = engine("kubernetes", image="python", options={"spec": {"containers": [{"name": "worker", **worker}]}})
    (container,) = json.loads(pool.render(spec(**resources)))["spec"]["containers"]
    assert [variable["value"] for variable in container.get("env", ())] == shown


def test_kubernetes_a_slow_pull_shortens_a_workers_lifetime():
    pods = json.loads(load("kubernetes", "time_limit")[1][-1]["commands"][0]["stdout"])
    running = {"name": "worker", "state": {"running": {"startedAt": "2020-01-01T00:04:00Z"}}}
    pods["items"][0]["spec"]["activeDeadlineSeconds"] = 600
    pods["items"][0]["status"] |= {
        "phase": "Running",
        "startTime": "2020-01-01T00:00:00Z",
        "containerStatuses": [running],
    }
    command("kubectl", f"cat {write('pods', json.dumps(pods))}")
    assert engine("kubernetes").query()["1-1"].lifetime == 360


@pytest.mark.parametrize(
    ("env", "sampled"),
    [
        ({"NVIDIA_VISIBLE_DEVICES": "GPU-bbbb"}, ["1"]),
        ({"NVIDIA_VISIBLE_DEVICES": "5,7"}, ["0", "1"]),  # the node's numbers
        ({"NVIDIA_VISIBLE_DEVICES": "/var/run/nvidia-container-devices"}, ["0", "1"]),
        ({"NVIDIA_VISIBLE_DEVICES": "all", "CUDA_VISIBLE_DEVICES": "0"}, ["0"]),
        ({}, []),
    ],
)
def test_which_gpus_a_container_was_given(env, sampled):
    listed, names = {"0": "GPU-aaaa", "1": "GPU-bbbb"}, hardware.granted_gpus(env)
    assert [index for index in listed if any(hardware.is_gpu(name, index, listed[index]) for name in names)] == sampled


@pytest.mark.parametrize(
    ("codes", "message", "cause", "about_disk"),
    [
        ("34 Subcode 102", "Job has gone over cgroup memory limit of 128 megabytes.", "out_of_memory", False),
        ("34 Subcode 0", "Job has gone over cgroup memory limit of 128 megabytes.", "out_of_memory", False),
        ("34 Subcode 104", "disk usage exceeded allocated disk", "config", True),
        ("34 Subcode 0", "Job has exceeded request_disk (1.00 GB).", "config", True),
        ("12 Subcode 104", "Transfer output files failure: Connection reset by peer", "config", False),
    ],
)
def test_htcondor_holds_for_memory_and_disk_are_told_apart(codes, message, cause, about_disk):
    pool = engine("htcondor")
    submitted = "000 (7.000.000) 2020-01-01 00:00:00 Job submitted from host: <>\n    pacecar worker 1-1"
    held = f"012 (7.000.000) 2020-01-01 00:00:09 Job was held.\n\t{message}\n\tCode {codes}"
    write("batch/workers/htcondor.log", f"{submitted}\n...\n{held}\n...\n")
    exit = pool.query()["1-1"].exit
    assert (exit.cause, "Set `request_disk`" in exit.reason) == (cause, about_disk)


@pytest.mark.parametrize(
    ("born", "end", "cause"), [(105, 130, "infrastructure"), (130, 131, "cancelled"), (105, 200, "cancelled")]
)
def test_slurm_cancelling_a_job_as_it_starts_it_a_second_time_is_not_the_users_cancel(born, end, cause):
    command("squeue", row("CANCELLED", end=end, node="node2"))
    (cluster := engine("slurm")).folder.worker_output("1-1").touch()
    cluster.folder.journal("1-1").write_bytes(journal.encode(messages.HELLO, journal.to_json({"born": born})))
    assert cluster.query()["1-1"].exit.cause == cause


FORBIDDEN = 'Error from server (Forbidden): pods is forbidden: User "ml" cannot get resource "pods" in API group ""'


def test_kubernetes_forbidding_a_connection_is_final_only_if_it_lasts(monkeypatch):
    command("kubectl", f"echo '{FORBIDDEN}' >&2; exit 1")
    cluster = engine("kubernetes")
    for cause in (None, "config"):
        with pytest.raises(SubmitError) as refusal, cluster.connect("1-1"):
            pass
        assert refusal.value.cause == cause
        monkeypatch.setattr("pacecar.engines.kubernetes._FORBIDDEN_SECONDS", 0)


@pytest.mark.parametrize("answer", ["dial tcp 127.0.0.1:6443: connect: connection refused", FORBIDDEN])
def test_kubernetes_is_waited_for_by_a_supervisor_that_takes_over_during_an_outage(answer):
    command("kubectl", f"echo '{answer}' >&2; exit 1")
    first, successor = (engine("kubernetes", image="python") for _ in range(2))
    successor.sweep([])
    successor.close(wait=False)
    for cluster, cause in ((first, "config"), (successor, THROTTLED)):
        with pytest.raises(SubmitError) as refusal:
            cluster.submit(spec())
        assert refusal.value.cause == cause


@pytest.mark.parametrize(
    ("why", "cause"), [("context canceled", None), ('exec: "sh": executable file not found in $PATH', "config")]
)
def test_a_container_that_does_not_start_is_config_only_if_its_command_is_at_fault(why, cause):
    message = f"failed to create containerd task: failed to create shim task: {why}: unknown"
    state = {"terminated": {"reason": "StartError", "exitCode": 128, "message": message}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "worker", "state": state}]}
    write("pods", json.dumps({"items": [{"metadata": {"labels": {"pacecar/worker": "1-1"}}, "status": status}]}))
    command("kubectl", "cat pods")
    assert engine("kubernetes").query()["1-1"].exit.cause == cause
