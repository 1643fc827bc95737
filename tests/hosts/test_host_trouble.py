"""Bad settings, a link that is cut, and a host that misbehaves."""

import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
from helpers import ROOT, cli, start_cli, status, suite, until, write

import pacecar
from pacecar.core import strict_json
from pacecar.core.errors import HostError
from pacecar.store.hosts import connection, ssh, wire

pytestmark = pytest.mark.root


def refusal(pool):
    """Submit to the pool, and return the one line of the error."""
    suite(f"pools: {{there: {strict_json.dumps(pool)}}}\njobs: {{a: {{run: 'true', pool: there}}}}")
    done = cli("run", status=None)
    assert done.returncode in (2, 3)
    assert pacecar.batches() == []
    (line,) = done.stderr.splitlines()
    return line


def test_a_login_that_fails_names_its_cause_and_its_fix(host, tmp_path):
    def with_option(option):
        return host.pool(ssh_options=["-o", option, *host.options])

    assert "There is no host gpubx: its name cannot be resolved. Check the pool's `host`" in refusal(
        host.pool(host="gpubx")
    )
    refused = refusal(with_option("PubkeyAuthentication=no"))
    assert "gpubox refused the login: Permission denied (publickey). Load your key with ssh-add" in refused
    known = write(tmp_path / "known", "")
    assert "host key of gpubox is not known. Run `ssh " in refusal(with_option(f"UserKnownHostsFile={known}"))
    known.write_text(other := f"10.78.0.1 {(host.top / 'key.pub').read_text()}")
    changed = refusal(with_option(f"UserKnownHostsFile={known}"))
    assert "The host key of gpubox has changed" in changed
    assert "ssh-keygen -f " in changed
    assert known.read_text() == other
    assert "Connection refused" in refusal(with_option("Port=23"))
    assert "ssh refuses the settings for gpubox" in refusal(with_option("Prot=22"))
    assert "/no/python does not run on gpubox" in refusal(host.pool(python="/no/python"))


@pytest.mark.parametrize("age", ["before hosts", "an older format"])
def test_a_pacecar_that_is_too_old_is_named_with_the_command_that_mends_it(host, age):
    copy = host.path(f"{age}/pacecar")
    shutil.copytree(ROOT / "src/pacecar", copy)
    if age == "before hosts":
        shutil.rmtree(copy / "automation/host_server")
    else:
        (copy / "core/plan.py").write_text((copy / "core/plan.py").read_text() + "FORMAT = 1\n")
    script = f"#!/bin/sh\nPYTHONPATH=~/'{age}' exec {sys.executable} \"$@\"\n"
    write(copy.with_name("python"), script).chmod(0o755)
    line = refusal(host.pool(python=f"~/{age}/python"))
    assert f"has pacecar {pacecar.__version__}, which is too old" in line
    assert line.endswith("pacecar doctor --pool there --install")


def test_a_full_disk_there_starts_nothing(host):
    host.run(f"mkdir -p {host.top}/homes/root/small && mount -t tmpfs -o size=1m none {host.top}/homes/root/small")
    Path("data").write_bytes(os.urandom(3_000_000))
    line = refusal(host.pool(home="~/small"))
    assert "On gpubox: the disk that holds" in line
    assert "/small is full" in line
    assert not list(host.path("small/blocks").iterdir())


def test_what_could_never_run_there_is_refused_by_what_the_host_has(host):
    suite("jobs: {a: {run: 'true', pool: box}, b: {run: 'true'}}")
    assert "box is on gpubox:~/.pacecar, local is on this machine" in cli("run", status=2).stderr
    with pytest.raises(pacecar.ConfigError, match="On gpubox: abs: it asks for 9 GPUs, but the pool has 2"):
        pacecar.map(abs, [1], pool="box", gpus=9)
    with pytest.raises(pacecar.ConfigError, match="the inline pool runs in this process, so it has no `host`"):
        pacecar.map(abs, [1], pool={"engine": "inline", "host": "gpubox"})


def test_a_home_that_both_machines_share_is_refused(host, monkeypatch):
    monkeypatch.setenv("PACECAR_HOME", str(shared := host.top / "shared-home"))
    assert "is the folder that this machine uses too" in refusal(host.pool(home=str(shared)))


def test_with_no_network_the_batch_is_shown_as_last_seen_and_followed_again_later(host):
    suite("jobs: {a: {run: 'echo one; until [ -e ~/go ]; do sleep 0.02; done; echo two', pool: box}}")
    cli("run", "-d")
    follower = start_cli("logs", "last", "a", "-f")
    assert follower.stdout.readline() == "one\n"
    host.cut()
    host.path("go").touch()
    assert "this is as last seen" in follower.stderr.readline()
    host.hang_up()
    seen = status()
    assert (seen["state"], seen["counts"]["running"]) == ("running", 1)
    assert "s ago. gpubox cannot be reached" in seen["warnings"][0]
    assert "1 running (this is as last seen, " in cli("ls").stdout
    assert "The cancel did not get through, so work goes on. gpubox cannot" in cli("cancel", "last", status=3).stderr
    host.mend()
    assert follower.communicate(timeout=60)[0] == "two\n"
    assert (status()["passed"], status()["warnings"]) == (True, [])


def test_a_transfer_that_is_cut_goes_on_where_it_stopped(host, monkeypatch):
    size = 5 * wire.CHUNK
    batch = pacecar.map(lambda n: (pacecar.output_dir() / "model").write_bytes(os.urandom(n)), [size], pool="box")
    batch.wait()
    cut_at(monkeypatch, host, "read", count=4, delivered=False)
    with pytest.raises(pacecar.PacecarError, match="has not all been fetched"):
        batch[0].output_dir  # noqa: B018
    assert not (Path(batch.status()["folder"]) / "outputs/0.1/model").exists()
    host.mend()
    before = host.traffic()[1]
    fetched = (batch[0].output_dir / "model").read_bytes()
    assert 2 * wire.CHUNK < host.traffic()[1] - before < 2.2 * wire.CHUNK
    assert fetched == host.path(f".pacecar/batches/{batch.id}/outputs/0.1/model").read_bytes()


def cut_at(monkeypatch, host, request, delivered, count=1):
    """Cut the real link at the nth request of a kind: before it leaves, or when its answer is about to arrive."""
    exchange, counted = ssh.Session.exchange, []

    def cutting(session, message, seconds):
        stream = iter([message[wire.HEAD.size :], b""])
        if wire.decode(message[: wire.HEAD.size], lambda size: next(stream)[:size])[0][0] == request:
            counted.append(request)
            if len(counted) == count:
                if delivered:
                    exchange(session, message, seconds)
                host.cut()
                host.hang_up()
        return exchange(session, message, seconds)

    monkeypatch.setattr(ssh.Session, "exchange", cutting)


@pytest.mark.parametrize(("request_name", "delivered"), [("store_blocks", True), ("start", False), ("start", True)])
def test_a_cut_during_submission_leaves_one_batch_or_none(host, monkeypatch, request_name, delivered):
    def task(x):
        with open(os.path.expanduser("~/.pacecar/calls"), "a") as file:
            return file.write("x")

    write("file", "text")
    cut_at(monkeypatch, host, request_name, delivered)
    with pytest.raises(pacecar.PacecarError, match="gpubox cannot be reached") as caught:
        pacecar.map(task, [1], pool="box", name="once")
    assert ("may have started" in str(caught.value)) == (request_name == "start")
    if request_name == "start":
        assert "it is not known whether it started" in pacecar.load("once").status()["warnings"][0]
    host.mend()
    assert pacecar.map(task, [1], pool="box", name="once", resume=True).results() == [1]
    assert len(pacecar.batches()) == len(list(host.path(".pacecar").glob("batches/*/ledgers/1.journal"))) == 1
    assert host.path(".pacecar/calls").read_text() == "x"


@pytest.mark.parametrize("name", ["../../escaped", "/tmp/escaped", "outputs/0.1/../../../escaped", "host.json"])
def test_a_name_from_the_host_cannot_leave_the_folder_that_was_asked_for(host, monkeypatch, home, name):
    batch = pacecar.map(abs, [1], pool="box")
    batch.wait()
    reply = {"files": [[name, 0, 0, 0, False]], "links": [], "is_folder": True}
    with monkeypatch.context() as patch:
        patch.setattr(connection.Connection, "exchange", lambda *given: (reply, b""))
        with pytest.raises(HostError, match="named a file that is not the batch's"):
            batch[0].output_dir  # noqa: B018
    assert not list(home.rglob("escaped"))


def test_a_batch_that_was_deleted_there_says_so(host):
    batch = pacecar.map(lambda x: threading.Event().wait(600), [1], pool="box")
    until(lambda: batch[0].state == "running")
    host.run(f"PACECAR_HOME={host.top}/homes/root/.pacecar {sys.executable} -m pacecar rm --force {batch.id}")
    connection.close_all()
    until(lambda: batch.status()["state"] != "running")
    assert batch.status()["reason"] == "its folder on gpubox has been deleted"
    cli("rm", batch.id)
