"""What chaos has found on real clusters, each fault by itself."""

import os
from pathlib import Path

import psutil
import pytest
from chaos.clusters.rig import Rig
from drivers import only, sh
from helpers import alive, cli, kill, pid_in, until, write
from test_conformance import pool, run  # noqa: F401

pytestmark = pytest.mark.slow
# The first attempt holds a lock for as long as any of its processes lives, and the second fails if it meets that.
ALONE = """
    exec 9>"$PACECAR_CHECKPOINT_DIR/lock"; flock --nonblock 9
    [ "$PACECAR_ATTEMPT" = 2 ] && exit
"""


@only("slurm")
def test_the_task_of_a_killed_agent_does_not_run_on_beside_its_retry():
    task = run({"job": {"run": ALONE + "kill -KILL $PPID; sleep 1000"}})[0]
    task.batch.wait()
    assert [attempt.cause for attempt in task.attempts] == ["infrastructure", None]


@only("slurm")
def test_a_task_on_a_node_that_slurm_cannot_reach_is_stopped_before_its_retry():
    script = ALONE + "trap 'sleep 7; exit' TERM; hostname; sleep 1000 & wait"
    task = run({"job": {"run": script, "grace": 20}}, {"partition": "pair"})[0]
    node = until(task.logs).strip()

    def give_up_the_node():
        sh("scontrol", "update", f"node={node}", "state=down", "reason=test")
        task.batch.wait()

    try:
        assert Rig().outage(f"link-{node}", "reset", give_up_the_node)
    finally:
        sh("sh", "-c", f"scontrol update node={node} state=resume || true")  # it may be back already
    assert [attempt.cause for attempt in task.attempts] == ["infrastructure", None]


@only("slurm")
def test_a_job_that_slurm_cancels_since_it_cannot_launch_it_is_retried():
    prolog = write(Path("prolog").absolute(), f"#!/bin/sh\n! mkdir {os.getcwd()}/has-failed-once\n")
    prolog.chmod(0o755)
    usual = (config := Path(os.environ["SLURM_CONF"])).read_text()
    try:
        config.write_text(f"{usual}Prolog={prolog}\n")
        sh("scontrol", "reconfigure")
        (task := run({"job": {"run": "true"}}, {"partition": "pair"})[0]).batch.wait()
    finally:
        config.write_text(usual)
        sh("scontrol", "reconfigure")
        sh("sh", "-c", "for node in node2 node3; do scontrol update node=$node state=resume || true; done")
    assert [attempt.cause for attempt in task.attempts] == ["infrastructure", None]


@only("htcondor")
def test_a_job_whose_shadow_dies_without_a_word_is_replaced():
    task = run({"job": {"run": "sleep $((PACECAR_ATTEMPT == 1 ? 1000 : 0))"}})[0]
    until(lambda: task.state == "running")
    assert Rig().outage("daemon-shadow", "break", lambda: task.batch.wait(timeout=90))
    assert [attempt.cause for attempt in task.attempts] == ["infrastructure", None]


@only("htcondor")
def test_an_orphaned_batch_shows_no_pass_whose_files_are_still_packed():
    batch = run({"job": {"run": 'sleep 3; touch "$PACECAR_OUTPUT_DIR/weights"'}})
    until(lambda: batch[0].state == "running")
    kill("supervisor")
    until(lambda: batch[0].state != "running" or batch[0].reason)
    assert batch[0].reason == "it has ended, and waits to be judged once the batch is resumed"
    cli("resume", batch.id)
    assert (batch[0].state, os.listdir(batch[0].output_dir)) == ("passed", ["weights"])


@only("ray")
@pytest.mark.parametrize("stage", ["setup", "task"])
def test_a_worker_leaves_when_its_actor_dies_and_no_raylet_clears_up(stage):
    """A raylet kills its dead actors' processes, unless it has died first."""
    here = Path.cwd()
    wait = f"[ -e {here}/go ] || echo $$ > {here}/pid; until [ -e {here}/go ]; do sleep 0.1; done"
    in_setup = stage == "setup"
    task = run({"job": {"run": "true" if in_setup else wait}}, {"setup": [wait] if in_setup else []})[0]
    waiting = psutil.Process(pid_in("pid"))
    family = [waiting, *waiting.parents()]
    *worker, actor, raylet = family[: [process.name() for process in family].index("raylet") + 1]
    scratch = Path(worker[-1].cwd())
    raylet.suspend()
    try:
        actor.kill()
        if in_setup:
            Path("go").touch()
        until(lambda: not any(alive(process.pid) for process in worker), "the worker to leave", 20)
    finally:
        Path("go").touch()
        raylet.resume()
    assert not scratch.exists()
    task.batch.wait()
    assert task.state == "passed"


@only("ray")
def test_the_folder_of_a_worker_that_ray_killed_goes_and_a_live_ones_stays():
    here = Path.cwd()
    script = f'echo $PWD > {here}/$PACECAR_TASK; [ "$PACECAR_ATTEMPT" = 2 ] || sleep 1000'
    batch = run({"killed": {"run": f"echo $$ > {here}/pid; {script}"}, "alive": {"run": script}})
    until(lambda: all(Path(name).exists() and Path(name).read_text() for name in ("killed", "alive")))
    scratch = {name: Path(*Path(Path(name).read_text()).parts[:3]) for name in ("killed", "alive")}
    _, sync_agent, actor, *_ = psutil.Process(pid_in("pid")).parents()
    sync_agent.suspend()  # as if it were too slow for the raylet, which kills it a moment after the actor
    actor.kill()
    until(lambda: batch["killed"].state == "passed" and not scratch["killed"].exists())
    assert (scratch["alive"] / "worker.zip").exists()
