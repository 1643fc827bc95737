"""A very short run of chaos on each cluster; `make chaos-clusters` is the long one.

This file comes last by its name, since a daemon that it kills takes a while to be back.
"""

import dataclasses
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from chaos.clusters import workloads
from chaos.clusters.sites import Site
from chaos.clusters.watch import Watch
from drivers import CLUSTERS, only
from helpers import folder_of, until

from pacecar.core.folder import Folder
from pacecar.engines.base import Request
from pacecar.engines.registry import engine_class
from pacecar.store import plans

pytestmark = pytest.mark.slow


@only(*CLUSTERS)
def test_a_job_that_outlasts_its_batch_is_a_leak(monkeypatch):
    """The other checks need no cluster to show that they can fail: see tests/project/test_chaos_checks.py."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    workloads.furnish()
    with tempfile.TemporaryDirectory(dir="/tmp") as witnesses:
        watch = Watch(workloads.Suite([0], Path(witnesses, "witness")), site := Site())
        watch.await_end()
        plan = plans.load(folder := Folder(folder_of(watch.batch)), 1)
        (pool,) = plan.pools.values()
        pool = dataclasses.replace(pool, settings=pool.settings | {"setup": ["exec sleep 1000"]})
        engine = engine_class(pool.engine)(folder, pool)
        engine.submit(engine.spec(Request("9-9", plan.job(0), [])))
        try:
            (job,) = until(lambda: site.jobs(watch.id))
            with pytest.raises(AssertionError, match=f"leak: .*'{job}'"):
                watch.await_nothing_left(patience=0)
        finally:
            engine.cancel_all()


@only(*CLUSTERS)
def test_a_few_faults_break_no_promise():
    command = [sys.executable, Path(__file__).with_name("run_chaos.py"), "--brief", "--faults", "4"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"faults [4-9].*batches [2-9].*findings 0", done.stdout)
