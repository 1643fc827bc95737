"""Slurm behind a real SSH login, from a laptop that sees neither the cluster nor the home there."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
import ssh_host
from drivers import DRIVER, only
from helpers import ROOT, status, until, write

pytestmark = pytest.mark.slow


@only("slurm")
def test_the_readmes_sweep_survives_a_minute_without_the_link(home, tmp_path, monkeypatch):
    profile = f"export SLURM_CONF={os.environ['SLURM_CONF']}"
    with ssh_host.running(hidden=tmp_path, beside_cluster=True, profile=profile) as host:
        monkeypatch.setenv("PATH", f"{host.programs}:{os.environ['PATH']}")
        monkeypatch.delenv("SLURM_CONF")
        # Its tasks take no time, so each worker waits until the link has been cut.
        setup = ["module load cuda", "until [ -e ~/go ]; do sleep 0.1; done"]
        write(home / "config.yaml", json.dumps({"pools": {"a100": host.pool(**DRIVER.pool, setup=setup)}}))
        sweep = re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())[1]
        write("sweep.py", sweep.replace('name="sweep"', 'name="sweep", pool="a100"'))
        hidden = f'mount -t tmpfs none {host.top}/homes && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", hidden, "sh", sys.executable, "sweep.py"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as script:
            try:
                until(lambda: host.run(f"{profile}; squeue -h -t R -p main") or script.poll(), "a worker")
                host.cut()
                mend_at = time.monotonic() + 60
                host.path("go").touch()
                until(lambda: not host.run(f"{profile}; squeue -h -p main"), "the sweep to end without the laptop")
                seen = status("sweep")
                assert (seen["state"], "as last seen" in seen["warnings"][0]) == ("running", True)
                time.sleep(max(0, mend_at - time.monotonic()))
                assert script.poll() is None
                host.mend()
                out, errors = script.communicate(timeout=90)
            finally:
                script.kill()
    assert out.endswith("[0.002, 0.02] 0.01\n"), errors
    assert "this is as last seen" in errors
    assert "orphaned" not in errors
