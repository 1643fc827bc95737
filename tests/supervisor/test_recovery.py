"""Whatever dies, what had finished is kept and is not run again."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import (
    AWAIT,
    alive,
    await_file,
    batch_processes,
    cli,
    folder_of,
    go,
    kill,
    note_run,
    pid_in,
    processes_of,
    python,
    runs,
    start_cli,
    status,
    suite,
    tasks,
    until,
    write,
)

import pacecar
from pacecar.core import journal, state
from pacecar.core.processes import ProcessIdentity
from pacecar.store import ledger
from pacecar.store.batch_view import BatchView
from pacecar.store.home import find


def half_done(**options):
    """Tasks 0 to 2 have passed, two run, and three are queued."""

    def work(index):
        print("began", index)
        note_run(index)
        if index >= 3:
            await_file()
        return index * 10

    batch = pacecar.map(work, range(8), workers=2, backoff=0, **options)
    until(lambda: batch.status()["counts"]["running"] == 2 and batch.status()["counts"]["passed"] == 3)
    until(lambda: sum(map(runs, range(8))) == 5 and all("began" in task.logs() for task in batch if runs(task.index)))
    until(lambda: not BatchView(find(batch.id)).state.any(state.ASSIGNED), "tasks behind slow ones to be given back")
    return batch


def test_killing_the_submitter_changes_nothing():
    suite(f"jobs: {{job: {{run: '{AWAIT}', matrix: {{n: [1, 2, 3]}}}}}}")
    submitter = start_cli("run", start_new_session=True)
    until(lambda: pacecar.batches() and status()["counts"]["running"])
    os.killpg(submitter.pid, signal.SIGKILL)
    submitter.communicate()
    assert status()["state"] == "running"
    go()
    cli("wait", "last")
    assert [len(task["attempts"]) for task in tasks().values()] == [1, 1, 1]


@pytest.mark.parametrize("victims", ["supervisor", "agent", "runner", "supervisor agent", "supervisor agent runner"])
def test_kill_then_resume(victims):
    batch = half_done()
    running = [task.index for task in batch if task.state == "running"]
    kill(*victims.split())
    if "supervisor" in victims:
        assert (status()["state"], status()["passed"]) == ("orphaned", None)
        with pytest.raises(pacecar.PacecarError, match=f"pacecar resume {batch.id}"):
            batch.wait()
        cli("wait", batch.id, status=3)
    if victims.startswith("supervisor agent"):
        assert status()["counts"]["running"] == 0
    cli("resume", batch.id, "--detach")
    go()
    assert batch.results() == [index * 10 for index in range(8)]
    again = 1 if victims == "supervisor" else 2
    assert [runs(index) for index in range(8)] == [again if index in running else 1 for index in range(8)]
    assert batch[running[0]].logs(attempt=1) == f"began {running[0]}\n"


def test_what_ends_while_there_is_no_supervisor_is_seen_and_kept():
    batch = half_done()
    kill("supervisor")
    go()
    until(lambda: not processes_of("agent"), "the workers to finish and leave")
    assert (status()["state"], status()["counts"]["passed"]) == ("orphaned", 5)
    cli("resume", batch.id)
    assert [runs(index) for index in range(8)] == [1] * 8


def test_attempts_lost_with_the_supervisor_spend_no_retries():
    batch = half_done(infra_retries=0)
    kill("supervisor", "agent", "runner")
    go()
    cli("resume", batch.id)
    lost = next(task for task in batch if len(task.attempts) == 2)
    assert (lost.attempts[0].cause, lost.attempts[0].times["run"]) == ("infrastructure", None)


def test_a_worker_killed_after_a_hundred_lines_keeps_both_logs_and_leaves_no_process():
    suite("""
        jobs:
          job:
            backoff: 0
            run: |
              seq 100 | sed "s/^/attempt $PACECAR_ATTEMPT line /"
              if [ "$PACECAR_ATTEMPT" = 1 ]; then echo $$ > pid; exec sleep 1000; fi
    """)
    task = pacecar.run()[0]
    until(lambda: "line 100" in task.logs())
    pid = pid_in("pid")
    kill("agent")
    task.result()
    assert not alive(pid)
    for attempt in (1, 2):
        lines = cli("logs", "last", "job", "--attempt", attempt).stdout.splitlines()
        assert lines == [f"attempt {attempt} line {n}" for n in range(1, 101)]


def test_cancel_of_an_orphaned_batch_ends_its_tasks():
    batch = half_done()
    kill("supervisor")
    cli("cancel", batch.id)
    assert (status()["state"], status()["counts"]["cancelled"]) == ("cancelled", 5)
    assert not processes_of("runner")
    assert sum(map(runs, range(8))) == 5


def test_a_hold_on_an_orphaned_batch_takes_effect_at_resume():
    batch = half_done()
    kill("supervisor")
    last = max(task.index for task in batch if task.state == "queued")
    assert "takes effect" in cli("hold", batch.id, last).stderr
    cli("resume", batch.id, "--detach")
    go()
    until(lambda: status()["state"] == "held")
    assert (batch[last].state, status()["counts"]["passed"]) == ("held", 7)


@pytest.mark.slow
def test_racing_resumes_run_nothing_twice():
    batch = half_done()
    kill("supervisor")
    racers = [start_cli("resume", batch.id, "--detach") for _ in range(4)]
    assert [(racer.communicate(), racer.returncode)[1] for racer in racers] == [0] * 4
    until(lambda: len(processes_of("supervisor")) == 1)
    go()
    assert batch.wait()["passed"]
    assert [runs(index) for index in range(8)] == [1] * 8


@pytest.mark.slow
def test_a_stopped_supervisor_is_replaced():
    batch = half_done()
    (stopped,) = processes_of("supervisor")
    stopped.suspend()
    cli("retry", batch.id, 0)
    assert not alive(stopped.pid)
    go()
    assert batch.wait()["passed"]
    assert [runs(index) for index in range(8)] == [2, *[1] * 7]


def test_a_batch_whose_supervisor_stays_stopped_is_orphaned():
    batch = half_done()
    (stopped,) = processes_of("supervisor")
    stopped.suspend()
    assert status()["state"] == "running"
    os.utime(folder_of(batch) / "ledgers/1.pulse", (0, time.time() - 60))
    assert (status()["state"], status()["reason"]) == ("orphaned", "its supervisor has been stopped by a signal")
    go()
    cli("resume", batch.id)
    assert (alive(stopped.pid), [runs(index) for index in range(8)]) == (False, [1] * 8)


def test_a_task_that_someone_has_stopped_is_left_so_and_says_so():
    task = pacecar.map(lambda _: (print(os.getpid()), await_file()), [0])[0]
    process = psutil.Process(int(until(task.logs)))
    process.suspend()
    until(lambda: "stopped by a signal" in task.logs())
    go()
    assert (process.status(), task.state) == (psutil.STATUS_STOPPED, "running")
    process.resume()
    task.result()


def test_a_stopped_postprocessor_or_idle_runner_holds_nothing_up():
    def work(index):
        (pacecar.output_dir() / "metrics.json").write_text('{"x": 1}')
        await_file(f"go{index}")

    batch = pacecar.map(work, range(2), workers=1, gates=["x == 1"])
    until(lambda: batch[0].state == "running")
    cli("hold", batch.id, 1)
    go("go0")
    batch[0].result()
    for process in processes_of("postprocessor") + processes_of("runner"):
        process.suspend()
    go("go1")
    batch.release()
    assert batch.wait(60)["passed"]


@pytest.mark.slow
def test_a_resume_ends_the_stopped_searcher_of_a_dead_supervisor():
    batch = pacecar.search(lambda _: await_file("go") or 1, {"x": [1, 2]}, sampler="grid", minimize="result")
    until(lambda: batch[0].state == "running")
    (searcher,) = processes_of("searcher")
    searcher.suspend()
    kill("supervisor")
    cli("resume", batch.id, "--detach")
    until(lambda: not alive(searcher.pid), "the old searcher to end", timeout=20)
    go()
    assert batch.wait(60)["passed"]


def forget_since(batch, event):
    """As a power cut may: the ledger ends before this event."""
    until(lambda: not processes_of("supervisor"))
    ledger_path = folder_of(batch) / "ledgers/1.journal"
    frames = journal.Reader(ledger_path).read()
    os.truncate(ledger_path, next(frame.offset for frame in frames if b'"e":"%s"' % event in frame.payload))


@pytest.mark.slow
def test_files_of_an_attempt_that_the_ledger_has_lost_are_not_judged():
    suite("""
        jobs:
          job:
            run: if mkdir once; then echo '{"x":1}' > "$PACECAR_OUTPUT_DIR/metrics.json"; fi
            gates: [x == 1]
    """)
    batch = pacecar.run()
    assert batch.wait()["passed"]
    forget_since(batch, b"assign")
    cli("resume", batch.id, status=1)
    assert "x is missing" in pacecar.load(batch.id)[0].reason


@pytest.mark.slow
def test_files_of_a_lost_retry_are_not_judged_while_the_attempt_before_it_is_still_open():
    write("job.sh", """
        [ $PACECAR_ATTEMPT = 2 ] || exit 1
        if mkdir once; then echo '{"x":1}' > "$PACECAR_OUTPUT_DIR/metrics.json"; fi
    """)  # fmt: skip
    rules = "failure_rules: [{pattern: never, cause: config}]"  # so that a failure waits for the postprocessor
    suite(f"jobs: {{job: {{run: sh job.sh, gates: [x == 1], retries: 1, backoff: 0, {rules}}}}}")
    batch = pacecar.run()
    assert batch.wait()["passed"]
    forget_since(batch, b"settle")
    cli("resume", batch.id, status=1)
    assert "x is missing" in pacecar.load(batch.id)[0].reason


@pytest.mark.slow
def test_a_trial_whose_pruning_the_ledger_has_lost_is_not_taken_for_cancelled():
    def train(params):
        bad = os.environ["PACECAR_TASK"] == "1"
        for step in range(3):
            pacecar.log(loss=bad, step=step)
        await_file("never" if bad else ".")

    batch = pacecar.search(train, {"x": "uniform(0, 1)"}, trials=2, minimize="loss", prune="asha", workers=1)
    assert batch.wait()["passed"]
    forget_since(batch, b"prune")
    cli("resume", batch.id)
    assert [task.state for task in pacecar.load(batch.id)] == ["passed", "pruned"]


@pytest.mark.slow
def test_an_attempt_that_a_restart_left_unjudged_runs_again():
    suite("""jobs: {job: {run: 'echo ''{"x":1}'' > "$PACECAR_OUTPUT_DIR/metrics.json"', gates: [x == 1]}}""")
    (batch := pacecar.run()).wait()
    forget_since(batch, b"settle")
    path, boot = folder_of(batch) / "ledgers/1.journal", ProcessIdentity.of(os.getpid()).machine.split("|")[1].encode()
    frames = list(journal.Reader(path).read())
    path.write_bytes(b"".join(journal.encode(one.kind, one.payload.replace(boot, b"0" * len(boot))) for one in frames))
    cli("resume", batch.id)
    reasons = [attempt.reason for attempt in pacecar.load(batch.id)[0].attempts]
    assert reasons == ["the machine restarted before it was judged", None]


def test_damage_to_the_start_of_a_later_ledger_is_reported():
    (batch := pacecar.map(abs, [1])).wait()
    cli("retry", batch.id, 0)
    batch.wait()
    until(lambda: not processes_of("supervisor"))
    seal = list(journal.Reader(path := folder_of(batch) / "ledgers/2.journal").read())[1]
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"?", seal.end - 1)
    assert "2.journal is damaged" in status()["warnings"][0]


def test_what_a_deposed_supervisor_writes_later_does_not_count():
    batch = half_done()
    kill("supervisor")
    cli("resume", batch.id, "--detach")
    stale = journal.Writer(folder_of(batch) / "ledgers/1.journal", claimed=True)
    stale.append(ledger.EVENTS, journal.to_json([{"e": "cancel", "t": 0, "tasks": [[0, 8]], "whole": True}]))
    stale.close()
    go()
    cli("wait", batch.id)


def test_a_supervisor_on_another_host_is_judged_by_its_heartbeat():
    batch = half_done()
    kill("supervisor")
    path = folder_of(batch) / "ledgers/1.journal"
    claim, *rest = journal.Reader(path).read()
    elsewhere = claim.json() | {"process": ["another machine", 1, "1"]}
    path.write_bytes(journal.encode(ledger.CLAIM, json.dumps(elsewhere).encode()))
    with path.open("ab") as file:
        file.writelines(journal.encode(frame.kind, frame.payload) for frame in rest)
    os.utime(path.with_suffix(".pulse"))
    assert status()["state"] == "running"
    os.utime(path.with_suffix(".pulse"), (0, time.time() - 60))
    assert status()["state"] == "orphaned"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_random_kills_among_short_tasks(seed):
    def work(index):
        with open(f"ran.{os.getpid()}", "a") as file:
            file.write(f"{index}\n")
        time.sleep(0.001)
        return -index

    def all_runs():
        return [int(line) for path in Path().glob("ran.*") for line in path.read_text().split()]

    chance, safe = random.Random(seed), {}
    batch = pacecar.map(work, range(6000), workers=2, backoff=0, infra_retries=100)
    for _ in range(10):
        count = len(all_runs())
        until(lambda: len(all_runs()) > count + 150 or batch.status()["state"] != "running")  # noqa: B023
        passed = [index for index in chance.sample(range(6000), 300) if batch[index].state == "passed"]
        so_far = all_runs()
        safe = {index: so_far.count(index) for index in passed} | safe
        for process in processes_of(chance.choice(["supervisor", "agent", "runner"]))[:1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            until(lambda: not alive(process.pid))  # noqa: B023
        cli("resume", batch.id, "--detach")
    assert batch.results() == [-index for index in range(6000)]
    in_the_end = all_runs()
    assert safe
    assert {index: in_the_end.count(index) for index in safe} == safe


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "zeros", "flip"])
@pytest.mark.parametrize("which", ["workers/1-1.journal", "ledgers/1.journal"])
def test_a_damaged_journal_gives_no_wrong_result_and_resume_mends_it(which, damage):
    batch = pacecar.map(lambda x: x * 2, range(300), workers=1)
    batch.wait()
    until(lambda: not processes_of("supervisor"))
    path = folder_of(batch) / which
    data, middle = path.read_bytes(), path.stat().st_size // 2
    tail = {"cut": b"", "zeros": bytes(len(data) - middle), "flip": bytes([data[middle] ^ 1]) + data[middle + 1 :]}
    path.write_bytes(data[:middle] + tail[damage])
    with pytest.raises(pacecar.PacecarError, match="pacecar resume"):
        pacecar.load(batch.id).results()
    cli("resume", batch.id)
    assert pacecar.load(batch.id).results() == [x * 2 for x in range(300)]
    if damage == "flip" or which.startswith("workers"):
        assert "damaged" in " ".join(status()["warnings"])


def test_deleting_the_folder_of_a_running_batch_ends_its_processes(tmp_path):
    batch = half_done()
    folder = folder_of(batch)
    shutil.rmtree(folder.rename(tmp_path / "deleted"))
    until(lambda: not batch_processes(tmp_path), "the processes to end")
    with pytest.raises(pacecar.PacecarError, match="has been removed"):
        batch.wait()


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    monkeypatch.setenv("PACECAR_HOME", str(disk / "home"))

    def fill():
        with pytest.raises(OSError, match="No space"), open(disk / "filler", "wb", buffering=0) as file:  # noqa: PT012
            while True:
                file.write(bytes(4096))
        return (disk / "filler").unlink

    yield fill
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.root
def test_a_full_disk_is_named_and_the_batch_can_be_resumed(small_disk):
    def work(index):
        note_run(index)
        if index >= 2:
            await_file()
        print("x" * 20_000)
        return index

    batch = pacecar.map(work, range(6), workers=2, infra_retries=0)
    until(lambda: batch.status()["counts"]["passed"] == 2 and batch.status()["counts"]["running"] == 2)
    free = small_disk()
    go()
    with pytest.raises(pacecar.PacecarError, match=r"is full.*pacecar resume"):
        batch.wait()
    assert "is full" in cli("wait", batch.id, status=3).stdout
    assert "is full" in cli("resume", batch.id, status=3).stderr
    with pytest.raises(pacecar.PacecarError, match="is full"):
        pacecar.map(abs, [1])
    until(lambda: not processes_of("agent"))
    free()
    cli("resume", batch.id)
    assert (batch.results(), runs(0), runs(1), len(pacecar.batches())) == (list(range(6)), 1, 1, 1)


@pytest.mark.root
def test_rm_frees_a_full_disk(small_disk):
    batch = half_done()
    kill("supervisor", "agent", "runner")
    small_disk()
    cli("rm", batch.id)
    assert pacecar.batches() == []


def test_a_file_size_limit_stops_the_batch_like_a_full_disk():
    """Needs no root, unlike a small file system."""
    script = """
        import resource, pacecar
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        pacecar.map(lambda x: print("x" * 50_000), range(8), workers=1).wait()
    """
    assert "is full" in python(script, status=1).stderr
    cli("resume", "last")


def test_a_newer_format_is_refused_untouched():
    batch = pacecar.map(abs, [1])
    header = folder_of(batch) / "batch.json"
    batch.wait()
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format": 99}))
    assert "Upgrade pacecar" in cli("status", batch.id, status=3).stderr


@pytest.mark.slow
def test_a_batch_inside_a_task_reports_to_its_own_tasks_and_ends_with_that_task():
    write("inner.py", """
        import os, time, pacecar
        def work(_):
            pacecar.log(inner=1)
            open("pid", "w").write(str(os.getpid()))
            time.sleep(1000)
        pacecar.map(work, [0], name="inner").wait()
    """)  # fmt: skip
    cli("run", "--name", "outer", "--detach", "--", sys.executable, "inner.py")
    pid = pid_in("pid")
    until(lambda: pacecar.load("inner")[0].metrics)
    cli("cancel", "outer")
    assert (alive(pid), pacecar.load("outer")[0].metrics) == (False, {})


def test_a_command_that_dropped_its_environment_does_not_outlive_its_agent():
    suite("jobs: {job: {run: [env, -i, sh, -c, 'echo $$ > pid; exec sleep 1000'], infra_retries: 0}}")
    batch = pacecar.run()
    pid = pid_in("pid")
    kill("agent")
    batch.wait()
    assert not alive(pid)


def test_a_process_from_before_a_reboot_is_dead_and_one_from_another_host_is_unknown():
    host, boot, space = (me := ProcessIdentity.of(os.getpid())).machine.split("|")
    others = (f"{host}|earlier|{space}", f"elsewhere|{boot}x|{space}", f"{host}|{boot}|another namespace")
    assert [me._replace(machine=machine).alive() for machine in others] == [False, None, None]


@pytest.mark.slow
def test_acting_on_a_copy_of_a_batch_spares_the_original(home, tmp_path):
    batch = half_done()
    shutil.copytree(home / "batches", tmp_path / "copy/batches")
    copy = start_cli("cancel", batch.id, env=os.environ | {"PACECAR_HOME": str(tmp_path / "copy")})
    until((tmp_path / "copy/batches" / batch.id / "ledgers/2.journal").exists)
    go()
    copy.communicate()
    assert (batch.wait()["passed"], [runs(index) for index in range(8)]) == (True, [1] * 8)


def test_a_damaged_large_result_is_made_again():
    batch = pacecar.map(bytes, [1 << 20])
    batch.wait()
    next(folder_of(batch).glob("results/*")).write_bytes(b"")
    cli("resume", batch.id)
    assert batch.results() == [bytes(1 << 20)]


def test_one_unreadable_batch_does_not_hide_the_others():
    odd, good = (pacecar.map(abs, [1]).wait() for _ in range(2))
    until(lambda: not processes_of("supervisor"))
    path = Path(odd["folder"], "ledgers/1.journal")
    readable = path.read_bytes()
    path.write_bytes(readable + journal.encode(ledger.EVENTS, b'[{"e": "unheard of", "t": 0}]'))
    listed = cli("ls")
    assert (good["id"] in listed.stdout, "cannot be read" in listed.stderr) == (True, True)
    cli("queue")
    path.write_bytes(readable)
