"""Runs the shipped conformance suite on the cluster that is up, and then what only some clusters can show."""

import json
import os
import time
from pathlib import Path

import pytest
from drivers import DRIVER, ENGINE, only, sh
from helpers import (
    cli,
    ended,
    folder_of,
    kill,
    suite,
    until,
    write,
)

import pacecar
from pacecar.testing import EngineConformance

pytestmark = pytest.mark.slow  # with no cluster up, they run on the local engine


@pytest.fixture(autouse=True)
def pool(home, monkeypatch):
    """The pool `here`. Every test must leave the cluster empty."""
    write(home / "config.yaml", json.dumps({"pools": {"here": DRIVER.pool}}))
    if ENGINE == "local":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    yield
    for batch in pacecar.batches():
        batch.cancel()
    assert DRIVER.jobs() == []


def run(jobs, pool=None, **top):
    defaults = {"pool": DRIVER.pool | pool if pool else "here", "cpus": DRIVER.cpus, "grace": 2, "backoff": 0}
    suite(json.dumps({"defaults": defaults, "jobs": jobs, **top}))
    return pacecar.run()


def submit(function, inputs, pool=None, **options):
    return pacecar.map(
        function, inputs, pool=DRIVER.pool | (pool or {}), cpus=DRIVER.cpus, grace=2, backoff=0, **options
    )


class TestConformance(type(DRIVER), EngineConformance):
    named_resource, preemption_cause = DRIVER.tpu, DRIVER.preempted
    warns_of_preemption = ENGINE != "ray"
    time_limit = 8 if ENGINE in ("htcondor", "kubernetes") else None  # Slurm counts minutes, and Ray has no limit

    def test_a_request_that_can_never_fit_fails_as_config(self, home):
        if ENGINE == "kubernetes":  # it takes the right to list nodes
            write(home / "config.yaml", json.dumps({"pools": {"here": self.pool | {"context": "test"}}}))
        super().test_a_request_that_can_never_fit_fails_as_config()


# The tests that the suite would skip on each engine are not collected, so that any other skip fails --no-skips.
NOT_FOR = {
    "test_what_is_ignored_stays_and_outputs_limit_what_comes_back": "local slurm",
    "test_what_the_engine_cannot_give_is_refused": "slurm",
    "test_the_engines_own_time_limit_is_a_timeout_not_a_preemption": "local slurm ray",
    "test_a_request_that_can_never_fit_fails_as_config": "local",
    "test_a_dry_run_shows_the_request_and_submits_nothing": "local",
    "test_setup_runs_first_and_its_variables_are_not_stored": "local",
    "test_workers_that_keep_dying_stop_a_map": "local",
    "test_a_suite_whose_workers_keep_dying_does_not_spend_every_retry": "local",
    "test_cancel_by_label_needs_no_batch_folder": "local",
    "test_workers_drain_before_their_time_limit": "local",
}
for name in (name for name, engines in NOT_FOR.items() if ENGINE in engines.split()):
    setattr(TestConformance, name, None)


@only("htcondor", "kubernetes")  # Ray's test nodes do see this machine's files
def test_the_test_cluster_hides_our_files():
    outside = write("kept.txt", "").absolute()
    assert ended(run({"job": {"run": f"ls {outside} 2>/dev/null || echo unseen"}}))[0].logs() == "unseen\n"


@only("kubernetes", "ray")
def test_a_cluster_that_is_not_there_is_reported_soon():
    batch = submit(abs, [1], {"context": "absent"} if ENGINE == "kubernetes" else {"address": "127.0.0.1:1"})
    batch.wait(timeout=40)
    assert (batch[0].cause, "absent" in batch[0].reason or "cannot connect" in batch[0].reason) == ("config", True)


@only("kubernetes")
def test_kubernetes_shows_a_failing_pull_at_once():
    task = run({"job": {"run": "true", "image": "localhost/absent:1"}})[0]  # a registry on the cluster's own loopback
    until(lambda: "ImagePull" in (task.reason or ""))


@only("htcondor")
def test_an_attempt_whose_files_do_not_come_back_has_not_passed():
    batch = run({
        "locked": {"run": 'cd "$PACECAR_OUTPUT_DIR"; touch weights; chmod 000 weights'},
        "damaged": {"run": 'sleep $((PACECAR_ATTEMPT == 1 ? 5 : 0)); seq 9999 > "$PACECAR_OUTPUT_DIR/numbers"'},
    })  # fmt: skip
    until(lambda: batch["damaged"].state == "running")
    kill("supervisor")  # so that the archive waits

    def archives():
        return [path for path in folder_of(batch).glob("parcels/from-*.zip") if b"9999\n" in path.read_bytes()]

    (archive,) = until(archives)
    archive.write_bytes(archive.read_bytes().replace(b"\n5000\n", b"\n5001\n"))
    cli("resume", batch.id, status=1)
    assert (batch["locked"].cause, "weights could not be read" in batch["locked"].reason) == ("config", True)
    assert [attempt.cause for attempt in batch["damaged"].attempts] == ["infrastructure", None]
    assert "\n5000\n" in (batch["damaged"].output_dir / "numbers").read_text()


@only("slurm")
def test_slurm_refusals_are_quoted():
    batch = run({
        "fine": {"run": "srun echo $SLURM_JOB_PARTITION $SLURM_JOB_NUM_NODES", "nodes": 1},
        "lost": {"run": "true", "pool": {"engine": "slurm", "partition": "nowhere"}, "matrix": {"n": [1, 2]}},
        "long": {"run": "true", "pool": {"engine": "slurm", "partition": "short"}, "timeout": "1h"},
        "wide": {"run": "true", "nodes": 2},
    })  # fmt: skip
    summary = cli("wait", batch.id, status=1).stdout
    assert "2 tasks: sbatch: error: invalid partition" in summary
    assert "such as lost[n=1], which failed (config): sbatch: error: invalid partition specified: nowhere" in summary
    assert batch["fine"].logs() == "main 1\n"
    assert batch["long"].reason.startswith("Slurm can never start it: Partition")
    assert batch["wide"].cause == "config"


@only("slurm")
def test_slurm_a_step_that_exits_well_in_its_grace_time_has_not_passed(monkeypatch):
    write("step.sh", """
        [ "$PACECAR_ATTEMPT" = 2 ] && exit
        trap 'exit 0' TERM
        echo up
        while true; do sleep 0.1; done
    """)  # fmt: skip
    with monkeypatch.context() as patch:
        patch.setenv("SBATCH_JOB_NAME", "from-a-profile")
        patch.setenv("SBATCH_PARTITION", "nowhere")
        task = run({"job": {"run": "srun sh step.sh"}}, {"partition": "graceful"})[0]
    until(task.logs)
    DRIVER.preempt()
    task.result()
    assert [attempt.cause for attempt in task.attempts] == ["preempted", None]


@only("ray")
def test_ray_leaves_nothing_behind_when_an_option_is_wrong():
    batch = submit(abs, [1], {"options": {"runtime_evn": {}}})
    batch.wait()
    assert (batch[0].cause, "runtime_evn" in batch[0].reason) == ("config", True)


@only("slurm")
def test_slurm_node_loss_and_a_cancel_from_outside():
    task = run({"job": {"run": "sleep 1000"}})[0]
    until(lambda: task.state == "running")
    sh("scontrol", "update", "node=node1", "state=down", "reason=test")
    until(lambda: task.attempts[0].state == "failed")
    sh("sh", "-c", "scontrol update node=node1 state=resume || true")  # it may be back already
    until(lambda: task.state == "running", timeout=120)
    sh("scancel", *DRIVER.jobs())
    task.batch.wait()
    assert [(attempt.state, attempt.cause) for attempt in task.attempts] == [
        ("failed", "infrastructure"),
        ("cancelled", None),
    ]
    assert "NODE_FAIL" in task.attempts[0].reason


@only("slurm")
def test_slurm_failing_polls_and_a_full_queue_neither_finish_nor_repeat_a_task(monkeypatch):
    """Stand-ins in front of the real commands, for faults that the real ones cannot be made to show."""
    for tool, times, words in (
        ("squeue", 3, "Unable to contact slurm controller"),
        ("sbatch", 1, "QOSMaxSubmitJobPerUserLimit"),
    ):
        count = Path(f"{tool}.count").absolute()
        real = sh("which", tool).strip()
        write(f"bin/{tool}", f'#!/bin/sh\nprintf x >> {count}\n[ $(wc -c < {count}) -gt {times} ] && exec {real} "$@"\necho {words} >&2; exit 1').chmod(0o755)  # noqa: E501  # fmt: skip
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{os.getcwd()}/bin:{os.environ['PATH']}")
        task = run({"job": {"run": "sleep 9"}})[0]
    until(lambda: "QOSMaxSubmitJobPerUserLimit" in (task.reason or ""))
    task.result()
    assert (len(task.attempts), Path("sbatch.count").read_text(), task.times.queued_cluster > 5) == (1, "xx", True)


@only("slurm")
def test_slurm_asks_accounting_about_a_job_that_it_has_forgotten(monkeypatch):
    """A stand-in hides ended jobs, as Slurm itself does after some minutes."""
    write("bin/squeue", f'#!/bin/sh\n{sh("which", "squeue").strip()} "$@" | grep -v CANCELLED; true').chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{os.getcwd()}/bin:{os.environ['PATH']}")
        task = run({"job": {"run": "sleep 1000", "infra_retries": 0}}, {"poll": 8})[0]
    until(lambda: task.state == "running")
    sh("scancel", *DRIVER.jobs())
    task.batch.wait()
    assert (task.state, task.cause) == (
        ("cancelled", None) if os.environ.get("ACCOUNTING") else ("failed", "preempted")
    )


@only("slurm")
def test_slurm_can_run_the_supervisor_as_a_job():
    batch = run(
        {"first": {"run": "sleep 4"}, "second": {"run": "true", "needs": "first"}}, {"supervisor": ["--time=5"]}
    )
    until(
        lambda: (
            (folder_of(batch) / "ledgers/2.journal").exists()
            and (folder_of(batch) / "ledgers/1.pulse").read_text().strip()
        )
    )
    assert batch.wait()["passed"]
    assert [len(task.attempts) for task in batch] == [1, 1]
    until(lambda: not DRIVER.jobs())


@only("kubernetes")
def test_a_worker_that_cannot_hand_over_frees_its_resources_after_lingering():
    batch = run({"job": {"run": "sleep 2"}}, {"linger": 8})
    until(lambda: batch[0].state == "running")
    kill("supervisor")
    until(lambda: DRIVER.jobs()[0]["status"]["phase"] == "Failed")
    cli("resume", batch.id)
    assert [attempt.state for attempt in batch[0].attempts] == ["failed", "passed"]


@only("htcondor")
def test_htcondor_with_shared_files_and_holds():
    write("here", "seen")
    policy = ["periodic_hold = JobStatus == 1", 'periodic_hold_reason = "site policy"']
    batch = run({
        "shared": {"run": f"cat {os.getcwd()}/here; touch there", "pool": DRIVER.pool | {"shared": True}},
        "held": {"run": "sleep 1000", "pool": DRIVER.pool | {"options": policy, "requirements": "false"}},
    })  # fmt: skip
    batch["shared"].result()
    assert (batch["shared"].logs(), Path("there").exists()) == ("seen\n", True)
    batch.wait()
    assert (batch["held"].cause, "site policy" in batch["held"].reason) == ("config", True)


@only("htcondor")
def test_htcondor_sends_output_only_when_someone_looks():
    batch = run({"job": {"run": """echo hello; echo '{"x": 1}' >> "$PACECAR_EVENTS"; sleep 1000"""}})
    until(lambda: batch[0].metrics)
    time.sleep(2)
    assert not [
        path
        for path in folder_of(batch).rglob("*")
        if path.is_file() and b"hello\n" in path.read_bytes() and "plans" not in path.parts
    ]
    assert cli("logs", batch.id).stdout == "hello\n"


@only("kubernetes")
def test_kubernetes_pod_settings_and_no_secret_in_the_manifest(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-secret")
    DRIVER.admin("create", "configmap", "data", "--from-literal=key=mounted")
    settings = {
        "service_account": "submitter", "shm": "256M", "node_selector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}],
        "volumes": [{"name": "data", "configMap": {"name": "data"}, "mountPath": "/data"}],
        "options": {"spec": {"containers": [{"name": "worker", "env": [{"name": "NATIVE", "value": "1"}]}]}},
    }  # fmt: skip
    task = run(
        {"job": {"run": "echo $(cat /data/key) $NATIVE $(df -m /dev/shm | tail -1); sleep 1000", "secrets": "TOKEN"}},
        settings,
    )[0]
    assert until(task.logs).split()[:4] == ["mounted", "1", "tmpfs", "256"]
    (pod,) = DRIVER.jobs()
    assert ("hunter2" in json.dumps(pod), pod["spec"]["serviceAccountName"]) == (False, "submitter")


@only("kubernetes")
def test_kubernetes_bad_images_namespaces_and_quotas():
    DRIVER.admin("create", "quota", "small", "--hard=requests.example.com/tpu=1")
    until(lambda: "used" in DRIVER.admin("get", "quota", "small", "-o", "json"))
    never = {"spec": {"containers": [{"name": "worker", "imagePullPolicy": "Never"}]}}
    batch = run({
        "image": {"run": "true", "image": "localhost/absent:1", "pool": DRIVER.pool | {"options": never}},
        "namespace": {"run": "true", "pool": DRIVER.pool | {"namespace": "default"}},
        "quota": {"run": "true", "resources": {DRIVER.tpu: 2}},
        "no-python": {"run": "true", "image": "localhost/pause:test", "infra_retries": 0},
    })  # fmt: skip
    batch.wait()
    DRIVER.admin("delete", "quota", "small")
    words = ("ErrImageNeverPull", "cannot create resource", "exceeded quota", "python3")
    assert [word in task.reason for task, word in zip(batch, words, strict=True)] == [True] * 4, [
        t.reason for t in batch
    ]
    assert [task.cause for task in batch][:3] == ["config"] * 3
