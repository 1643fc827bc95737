import os

import pytest
import ssh_host
from helpers import until, write

import pacecar
from pacecar.core import strict_json
from pacecar.store.hosts import connection


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    if not ssh_host.is_possible():
        pytest.skip("it needs root and sshd, which tests/install.sh installs")
    with ssh_host.running(tmp_path_factory.getbasetemp(), profile="export CUDA_VISIBLE_DEVICES=0,1") as running:
        yield running


@pytest.fixture
def host(sshd, home, monkeypatch):
    """The host, with the pool `box` for it in config.yaml, and no home of pacecar's there yet."""
    monkeypatch.setenv("PATH", f"{sshd.programs}:{os.environ['PATH']}")
    write(home / "config.yaml", strict_json.dumps({"pools": {"box": sshd.pool()}}))
    yield sshd
    sshd.mend()
    connection.close_all()
    for batch in pacecar.batches():
        batch.cancel()
    connection.close_all()
    until(lambda: "pacecar" not in sshd.run("ps -e -ww -o args="), "the host's processes to end")
    for log in sshd.path(".pacecar").glob("batches/*/pacecar.log"):
        assert "Traceback" not in log.read_text()
    sshd.run(f"cd {sshd.top}/homes; rm -rf */.pacecar */go")
