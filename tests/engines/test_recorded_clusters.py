"""Slurm, HTCondor and Kubernetes, by what real ones answered. tests/clusters/record.sh runs these on the real ones."""

import contextlib
import os

import pytest
from drivers import sh
from helpers import until
from recorded_cluster import POOLS, RECORD_INTO, Record, Replay, StandIns

from pacecar.engines import SubmitError

ENGINES = [os.environ["TEST_ENGINE"]] if RECORD_INTO else list(POOLS)
ALL_GPUS = {"slurm": 4, "htcondor": 4, "kubernetes": 2}


def only(*engines):
    return pytest.mark.parametrize("cluster", [name for name in ENGINES if name in engines], indirect=True)


@pytest.fixture(params=ENGINES)
def cluster(request, tmp_path, monkeypatch):
    """Each test has a recording of its own name."""
    scenario = request.node.originalname.removeprefix("test_")
    stand_ins = StandIns(tmp_path / "bin", monkeypatch)
    with contextlib.closing((Record if RECORD_INTO else Replay)(request.param, scenario, tmp_path, stand_ins)) as made:
        yield made


def waiting(status):
    return status is not None and status.waiting is not None


def running(status):
    return status is not None and status.queued is not None and not (status.waiting or status.exit)


def ended(status):
    return status is not None and status.exit is not None


def gone(status):
    return status is None or status.over


def test_pending_running_finished(cluster):
    cluster.submit(worker="1-2", cpus=0.1, gpus=ALL_GPUS[cluster.name])
    cluster.wait_for(running, "1-2")
    cluster.submit("sleep 3; exit 0", cpus=1.5, memory=300 << 20, gpus=1, pool={"time_limit": 600})
    why = {
        "slurm": "waiting for Slurm: Resources",
        "htcondor": "waiting for HTCondor to match it",
        "kubernetes": "waiting for Kubernetes: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu.",
    }
    assert cluster.wait_for(lambda status: waiting(status) and status.waiting == why[cluster.name]).exit is None
    cluster.from_outside(lambda _: sh("sleep", 3))  # so that there is a wait to measure
    cluster.cancel("1-2")
    status = cluster.wait_for(running)
    assert 3 <= status.queued < 60
    assert 570 < status.lifetime <= 600 if cluster.name == "kubernetes" else status.lifetime == 600
    exit = cluster.wait_for(ended).exit
    how = {"slurm": "COMPLETED)", "htcondor": "(return value 0)", "kubernetes": "(Completed, exit 0)"}
    assert (exit.cause, exit.reason.endswith(how[cluster.name])) == (None, True)


def test_failed_setup(cluster):
    cluster.submit("echo no such module >&2; exit 3")
    exit = cluster.wait_for(ended).exit
    how = {"slurm": "FAILED, exit 3", "htcondor": "return value 3", "kubernetes": "Error, exit 3"}
    assert (exit.cause, exit.reason.endswith(f"{how[cluster.name]}): no such module")) == (None, True)


def test_out_of_memory(cluster):
    cluster.submit("exec python3 -c \"import time; x = b'x' * (400 << 20); time.sleep(1000)\"", memory=128 << 20)
    assert cluster.wait_for(ended).exit.cause == "out_of_memory"


@only("htcondor")
def test_out_of_disk(cluster):
    cluster.submit("head -c 50000000 /dev/urandom > big; sleep 1000", pool={"options": ["request_disk = 10MB"]})
    exit = cluster.wait_for(ended).exit
    assert (exit.cause, exit.reason.endswith("Set `request_disk` in the pool's `options`")) == ("config", True)


@only("htcondor")
def test_a_time_limit_among_the_options_is_reported(cluster):
    cluster.submit(pool={"time_limit": 600, "options": ["allowed_execute_duration = 300"]})
    assert cluster.wait_for(running).lifetime == 300


@only("slurm")
def test_a_named_cluster_is_named_in_every_command(cluster):
    cluster.use(options=["-M test"])
    cluster.submit(pool={"options": ["-M test"]})
    cluster.wait_for(running)
    cluster.cancel()
    cluster.wait_for(gone)
    cluster.from_outside(lambda _: until(lambda: "CANCELLED" in sh("sacct", "-X").splitlines()[-1], "accounting"))
    assert cluster.why_forgotten().cause == "cancelled"


@only("slurm")
def test_more_than_the_partition_has(cluster):
    for worker, wanted in (("1-1", {"nodes": 9}), ("1-2", {"cpus": 999})):
        cluster.submit(worker=worker, **wanted)
        assert cluster.wait_for(ended, worker).exit.reason.startswith("Slurm can never start it: Partition")


def test_time_limit(cluster):
    cluster.submit(pool={"time_limit": 5})  # Slurm rounds it up to a minute
    assert cluster.wait_for(ended).exit.cause == "timeout"


def test_preemption(cluster):
    cluster.submit("trap 'exit 143' TERM; sleep 1000 & wait")
    cluster.wait_for(running)
    cluster.from_outside(lambda driver: driver.preempt())
    status = cluster.wait_for(lambda status: status is None or ended(status))
    assert (status.exit if status else cluster.why_forgotten()).cause == "preempted"


def test_refusal(cluster):
    pool, words = {
        "slurm": ({"partition": "nowhere"}, "invalid partition specified: nowhere"),
        "htcondor": ({"requirements": "Arch =="}, "Parse error"),
        "kubernetes": ({"namespace": "default"}, "cannot create resource"),
    }[cluster.name]
    with pytest.raises(SubmitError, match=words) as refusal:
        cluster.submit(pool=pool)
    assert refusal.value.cause == "config"


@only("slurm", "htcondor")
def test_too_large_is_refused(cluster):
    with pytest.raises(SubmitError, match=r"Requested node configuration is not available|TotalGPUs >= 9") as refusal:
        cluster.submit(gpus=9)
    assert refusal.value.cause == "config"


@only("slurm", "kubernetes")
def test_can_never_start(cluster):
    if cluster.name == "slurm":
        cluster.submit(pool={"partition": "short", "time_limit": 3600})
    else:
        cluster.use(context="test")  # it takes the right to list nodes
        cluster.submit(gpus=9)
    exit = cluster.wait_for(ended).exit
    words = {"slurm": "can never start it: PartitionTimeLimit", "kubernetes": "no node is large enough"}
    assert (exit.cause, words[cluster.name] in exit.reason) == ("config", True)


@only("kubernetes")
def test_missing_image(cluster):
    never = {"spec": {"containers": [{"name": "worker", "imagePullPolicy": "Never"}]}}
    cluster.submit(image="localhost/absent:1", pool={"options": never})
    exit = cluster.wait_for(ended).exit
    assert (exit.cause, "ErrImageNeverPull" in exit.reason) == ("config", True)


def test_cancel_while_running(cluster):
    cluster.submit()
    cluster.wait_for(running)
    cluster.cancel()
    status = cluster.wait_for(lambda status: gone(status) and (status is None or ended(status)))
    assert status is None if cluster.name == "kubernetes" else status.exit.cause == "cancelled"


def test_cancel_while_pending(cluster):
    held = {
        "slurm": {"options": ["--hold"]},
        "htcondor": {"requirements": "false"},
        "kubernetes": {"node_selector": {"pool": "none"}},
    }
    cluster.submit(pool=held[cluster.name])
    cluster.wait_for(lambda status: waiting(status) and "not scheduled yet" not in status.waiting)
    cluster.cancel()
    status = cluster.wait_for(gone)
    assert status is None if cluster.name == "kubernetes" else (status.exit.cause, status.queued) == ("cancelled", None)


def test_cancel_by_label(cluster):
    cluster.submit()
    cluster.wait_for(running)
    assert cluster.cancel_by_label() == 1
    cluster.wait_for(gone)


@only("slurm")
def test_node_failure_is_remembered_by_accounting(cluster):
    cluster.submit()
    cluster.wait_for(running)
    cluster.from_outside(lambda _: sh("scontrol", "update", "node=node1", "state=down", "reason=test"))
    exit = cluster.wait_for(ended).exit
    cluster.from_outside(lambda _: sh("sh", "-c", "scontrol update node=node1 state=resume || true"))
    cluster.from_outside(lambda _: until(lambda: "NODE_FAIL" in sh("sacct"), "accounting to hear of it"))
    assert (exit.cause, "NODE_FAIL" in exit.reason) == ("infrastructure", True)
    assert cluster.why_forgotten().cause == "infrastructure"
