"""The supervisor keeps turning while it packs, unpacks and deletes. site/apart.py makes that work last."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import cli, go, kill, pid_in, processes_of, status, suite, tasks, until, write

from pacecar.core import archives, journal, messages
from pacecar.core.folder import SUBFOLDERS, Folder
from pacecar.core.messages import Assignment, Ending
from pacecar.engines import relay_server
from pacecar.engines.base import Status
from pacecar.engines.relay_server import RelayServer
from pacecar.store import ledger
from pacecar.supervisor.ownership import Ownership
from pacecar.supervisor.transfers import Transfers
from pacecar.worker.mailbox import Wakeup
from pacecar.worker.remote import relay, sync_agent, transfer


@pytest.fixture
def cluster(monkeypatch):
    """Returns the working folder, which is also where tasks and the engine leave signs."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("site")))
    monkeypatch.setenv("TEST_CLUSTER", os.getcwd())
    yield Path.cwd()
    for path in Path.cwd().glob("slow.*"):
        path.unlink()
    cli("cancel", "last", cold=True, status=None)


def answers_during(work):
    """Waits until the supervisor is in the middle of that work, and has it hold and release the batch meanwhile."""
    until(Path(f"in.{work}").exists, f"the supervisor to {work}")
    for request, phase in (("hold", "held"), ("release", "running")):
        cli(request, "last")
        assert status()["state"] == phase


def let_finish(work):
    Path(f"slow.{work}").unlink()


@pytest.mark.slow
def test_an_ending_waits_for_its_files_and_a_task_for_its_needs_while_the_batch_goes_on(cluster):
    suite(f"""
        jobs:
          make: {{run: 'echo weights > "$PACECAR_OUTPUT_DIR/model"', pool: apart}}
          use: {{run: 'cp "$PACECAR_NEEDS_DIR/make/model" {cluster}/used', pool: apart, needs: [make]}}
        """)
    for work in ("unpack", "pack", "rmtree"):
        go(f"slow.{work}")
    cli("run", "--detach", cold=True)
    answers_during("unpack")
    assert tasks()["make"]["state"] != "passed"
    let_finish("unpack")
    answers_during("rmtree")
    let_finish("rmtree")
    answers_during("pack")
    assert [task["state"] for task in tasks().values()] == ["passed", "queued"]
    assert len(list(cluster.glob("*/job"))) == 1, "no worker waits for the packing"
    let_finish("pack")
    cli("wait", "last")
    assert Path("used").read_text() == "weights\n"
    assert not os.listdir(Path(status()["folder"], "parcels"))


@pytest.mark.slow
def test_a_lost_workers_checkpoint_is_in_place_before_its_attempt_is_settled_even_after_a_crash(cluster):
    write(
        "train.sh",
        f"""
        cd "$PACECAR_CHECKPOINT_DIR"
        [ $PACECAR_ATTEMPT != 1 ] || {{ echo 1 > step; echo $PPID > {cluster}/agent; exec sleep 600; }}
        cp -p step {cluster}/resumed
        kill -KILL $PPID
        """,
    )
    suite("jobs: {train: {run: exec sh train.sh, pool: apart, infra_retries: 0, backoff: 0}}")
    go("slow.unpack")
    cli("run", "--detach", cold=True)
    os.kill(pid_in("agent"), signal.SIGKILL)
    answers_during("unpack")
    kill("supervisor")
    let_finish("unpack")
    go("slow.pack")
    cli("resume", "last", "--detach", cold=True)
    answers_during("pack")
    let_finish("pack")
    cli("wait", "last", status=None)
    # The first attempt advanced the checkpoint, and so spent no retry. The second did not.
    assert (len(tasks()["train"]["attempts"]), Path("resumed").read_text()) == (2, "1\n")
    saved = Path(status()["folder"], "checkpoints/0/step")
    assert saved.stat().st_mtime_ns == Path("resumed").stat().st_mtime_ns


@pytest.mark.slow
def test_a_worker_that_ends_during_the_unpacking_is_settled_after_it(cluster):
    save = 'echo 1 > "$PACECAR_CHECKPOINT_DIR/step"; kill -KILL $PPID'
    write("train.sh", f'[ -e "$PACECAR_CHECKPOINT_DIR/step" ] || {{ {save}; }}')
    suite("jobs: {train: {run: exec sh train.sh, pool: apart, infra_retries: 0, backoff: 0}}")
    go("slow.unpack")
    cli("run", "--detach", cold=True, env=os.environ | {"PACECAR_LOG": "debug"})
    log = Path(status()["folder"], "pacecar.log")
    until(lambda: "its job ended" in log.read_text(), "the engine to report the worker's end")
    answers_during("unpack")
    let_finish("unpack")
    cli("wait", "last")
    assert [attempt["state"] for attempt in tasks()["train"]["attempts"]] == ["failed", "passed"]


@pytest.mark.slow
def test_a_worker_that_outlives_a_power_cut_is_replaced_if_its_journal_has_a_gap(cluster):
    write("train.sh", f"if mkdir {cluster}/first; then echo begun; sleep 600; fi")
    suite("jobs: {train: {run: exec sh train.sh, pool: apart, backoff: 0}}")
    cli("run", "--detach", cold=True)
    path = Path(status()["folder"], "workers/1-1.journal")
    until(lambda: path.exists() and b"begun" in path.read_bytes(), "the task's output")
    kill("supervisor")
    os.truncate(path, 0)
    cli("resume", "last", "--detach", cold=True)
    until(lambda: status()["passed"], "the task to run again")


@pytest.mark.slow
def test_a_gap_inside_one_frame_of_metrics_is_noticed_too(cluster):
    wait = f"until [ -e {cluster}/go ]; do sleep 0.1; done"
    write("train.sh", f"""echo '{{"loss": 1}}' >> "$PACECAR_EVENTS"; {wait}""")
    suite("jobs: {train: {run: exec sh train.sh, pool: apart, backoff: 0}}")
    cli("run", "--detach", cold=True)
    path = Path(status()["folder"], "workers/1-1.journal")
    until(lambda: path.exists() and b'"loss": 1}' in path.read_bytes(), "the task's metric")
    kill("supervisor")
    path.write_bytes(path.read_bytes().replace(b'"loss": 1}', bytes(10)))
    go()
    cli("resume", "last", cold=True)
    assert tasks()["train"]["metrics"]["loss"]["last"] == 1


@pytest.mark.slow
def test_damage_to_a_remote_workers_journal_is_reported_while_the_batch_is_orphaned(cluster):
    suite("jobs: {train: {run: echo begun; sleep 600, pool: apart}}")
    cli("run", "--detach", cold=True)
    path = Path(status()["folder"], "workers/1-1.journal")
    until(lambda: path.exists() and b"begun" in path.read_bytes(), "the task's output")
    kill("supervisor")
    path.write_bytes(b"?" * path.stat().st_size)
    assert "1-1.journal is damaged" in " ".join(status()["warnings"])


@pytest.mark.slow
def test_files_of_a_forgotten_run_are_not_judged_when_a_worker_that_never_spoke_gives_its_task_back(cluster):
    run = f"""if mkdir {cluster}/once; then echo '{{"x":1}}' > "$PACECAR_OUTPUT_DIR/metrics.json"; fi"""
    write("pacecar.yaml", json.dumps({"jobs": {"job": {"run": run, "pool": "apart", "gates": ["x == 1"]}}}))
    cli("run", cold=True)
    until(lambda: not processes_of("supervisor"))
    folder = Folder(Path(status()["folder"]))
    frames = journal.Reader(folder.ledger(1)).read()
    os.truncate(folder.ledger(1), next(frame.end for frame in frames if b'"e":"assign"' in frame.payload))
    folder.journal("1-1").unlink()
    cli("resume", "last", cold=True, status=1)
    assert "x is missing" in tasks()["job"]["reason"]


@pytest.mark.parametrize(("event", "synced"), [("worker", True), ("assign", True), ("begin", False)])
def test_the_ledger_is_on_the_disk_before_another_host_acts_on_it(tmp_path, monkeypatch, event, synced):
    ownership, syncs = Ownership(make_folder(tmp_path / "batch"), inline=False), []
    monkeypatch.setattr(journal, "SYNC_SECONDS", 600)
    monkeypatch.setattr(journal, "sync", syncs.append)
    ownership.write([{"e": event}], for_other_hosts=True)
    assert bool(syncs) == synced
    ownership.leave("it stopped")


def test_the_heartbeat_goes_on_while_the_loop_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "HEARTBEAT_SECONDS", 0.01)
    ownership = Ownership(folder := make_folder(tmp_path / "batch"), inline=False)
    os.utime(folder.heartbeat(1), (0, 0))
    ownership.keep_beating()
    until(lambda: folder.heartbeat(1).stat().st_mtime, "a heartbeat")
    ownership.leave("it stopped")
    until(lambda: not any(thread.name == "pacecar-heartbeat" for thread in threading.enumerate()), "the last one")


def make_folder(path):
    for name in SUBFOLDERS:
        (path / name).mkdir(parents=True)
    return Folder(path)


class DirectRelay(relay.Relay):
    """Calls the relay's server in place of a stream. With `cut`, the answer to a write of the journal is lost."""

    def __init__(self, folder):
        self._server, self.cut = RelayServer(folder, "1-1", []), False

    def _request(self, *request, data=b""):
        reply = self._server.answer(list(request), data)
        (error, answer), data = relay.Receiver(lambda: reply).message()
        if error or (self.cut and request[:2] == ("write", "workers/1-1.journal")):
            raise relay.StoreUnreachable(error)
        return answer, data


@pytest.fixture
def link(tmp_path):
    """Both ends of a remote worker that has been given the second attempt of task 0, with its checkpoint."""
    near, far = make_folder(tmp_path / "near"), make_folder(tmp_path / "far")
    archives.pack(near.transfer("checkpoint-0"), [(write("step", "1"), "step")])
    inbox, written = journal.Writer(near.inbox("1-1", 1), durable=False), journal.Writer(far.journal("1-1"), False)
    downloader = transfer.Downloader(store := DirectRelay(near), far, "1-1")
    uploader = transfer.Uploader(store, far, "1-1", downloader, meanwhile=downloader.step)

    def send(kind, payload):
        inbox.append(kind, payload)
        inbox.flush()

    def assign(attempt):
        send(messages.ASSIGN, Assignment([0], [attempt], [b"{}"]).encode())
        downloader.step()

    def end(attempt):
        written.append(messages.ENDINGS, messages.encode_endings([Ending(0, attempt, messages.BAD, 0, 0, 0, 0, 0, 0)]))
        written.flush()
        uploader.step(live_output=False)

    assign(2)
    yield SimpleNamespace(near=near, far=far, store=store, uploader=uploader, send=send, assign=assign, end=end)
    inbox.close()
    written.close()


def test_an_unchanged_checkpoint_is_not_sent_back(link):
    assert (link.far.checkpoint(0) / "step").stat().st_mtime_ns == Path("step").stat().st_mtime_ns
    link.uploader.send_checkpoints()
    link.end(2)
    assert os.listdir(link.near.path / "parcels") == ["checkpoint-0.zip"]


def test_a_cancel_reaches_the_agent_during_a_long_upload(link, monkeypatch):
    monkeypatch.setattr(transfer, "_STRIDE", transfer.BLOCK)
    (link.far.checkpoint(0) / "weights").write_bytes(weights := os.urandom(3 * transfer.BLOCK))
    link.send(messages.RECALL, b'{"cancel":[0]}')
    link.uploader.send_checkpoints()
    assert [frame.kind for frame in journal.Reader(link.far.inbox("1-1", 1)).read()][-1] == messages.RECALL
    archives.unpack(link.near.transfer("from-1-1.000000001"), Path("back"))
    assert Path("back/checkpoints/0/weights").read_bytes() == weights


def test_a_lost_answer_does_not_cost_the_next_attempt_its_checkpoint(link):
    link.store.cut = True
    with pytest.raises(relay.StoreUnreachable):
        link.end(2)
    link.store.cut = False
    link.assign(3)
    link.uploader.step(live_output=False)
    assert (link.far.checkpoint(0) / "step").read_text() == "1"


def test_a_worker_whose_agent_died_before_its_first_word_can_leave(link):
    link.uploader.finish()  # while this raises, the sync agent tries again, for an hour
    assert not link.near.journal("1-1").exists()


def test_a_journal_and_its_results_are_put_on_the_disk_while_the_worker_runs(link, monkeypatch):
    synced = []
    monkeypatch.setattr(journal, "SYNC_SECONDS", 0)
    monkeypatch.setattr(journal, "sync", lambda fd: synced.append(os.fstat(fd).st_ino))
    write(link.far.path / "results/0.2.pickle", "large")
    link.end(2)
    (transfers := Transfers(link.near)).receive("1-1", thorough=True)
    until(lambda: transfers.background.finish() and not transfers.background.unfinished, "the unpacking")
    for path in (link.near.journal("1-1"), link.near.path / "results/0.2.pickle"):
        assert path.stat().st_ino in synced


def test_a_sync_agent_wakes_its_stopped_agent(tmp_path, monkeypatch):
    monkeypatch.setattr(sync_agent, "_AGENT_SILENCE_SECONDS", 0)
    config = {"worker": "1-1", "linger": 1, "checkpoint_interval": 600}
    syncer = sync_agent.SyncAgent(
        DirectRelay(make_folder(tmp_path / "near")), make_folder(tmp_path / "far"), config, ""
    )
    ends = Wakeup.pair()
    with subprocess.Popen(["sh", "-c", "kill -STOP $$"]) as agent, ends[0].socket, ends[1].socket:
        threading.Thread(target=syncer._sync, args=(agent, ends[0]), daemon=True).start()
        try:
            assert agent.wait(30) == 0
        finally:
            agent.kill()


def test_a_silent_sync_agent_is_given_up_and_a_busy_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(relay_server, "_SILENCE_SECONDS", 0.25)
    monkeypatch.setattr(relay_server, "_UNREACHABLE_TIMEOUT_SECONDS", 0.25)
    code = "import time; from pacecar.worker.remote import relay; relay.Relay().keep_alive('', 0.01); time.sleep(600)"
    requests = []

    @contextlib.contextmanager
    def connect():
        with socket.socket(socket.AF_UNIX) as stream:
            stream.connect(relay.SOCKET)
            yield lambda: stream.recv(1 << 20), stream.sendall

    def answer(request, data):
        requests.append(request)
        return relay.encode([None, False])

    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        connection = relay_server.RelayConnection(SimpleNamespace(answer=answer), connect)
        try:
            until(lambda: len(requests) > 3 and connection.report(Status()) == Status(), "the busy worker's requests")
            worker.send_signal(signal.SIGSTOP)
            exit = until(lambda: connection.report(Status()).exit, "the worker to be given up")
            assert exit == ("its worker cannot be reached: it has stopped answering", "infrastructure")
        finally:
            connection.closed = True
            worker.kill()


def test_the_bridge_does_not_crash_when_its_worker_is_killed():
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(relay.SOCKET)
        listener.listen()
        command = [sys.executable, "-c", "from pacecar.worker.remote.relay import bridge; bridge()"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as bridge:
            with listener.accept()[0] as worker:
                bridge.stdin.write(b"an answer")
                worker.recv(1)  # closing with the rest unread resets the connection
            assert (bridge.wait(), bridge.stderr.read()) == (0, b"")
