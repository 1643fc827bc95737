"""A cluster whose jobs are plain processes, which share the batch folder. Its own files are in TEST_CLUSTER."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

from pacecar.core import journal, processes
from pacecar.core.processes import ProcessIdentity
from pacecar.engines.base import Exit, Status
from pacecar.engines.cluster import Cluster
from pacecar.engines.scheduler import ClusterOptions
from pacecar.worker.context import worker_tag

TOP = Path(os.environ["TEST_CLUSTER"])


class Nodes(Cluster):
    TITLE = "the test cluster"
    POLL = (0.1, 0.1)
    OPTIONS = ClusterOptions

    def submit(self, spec):
        """Start the worker on the host that the file `node` names."""
        agent = processes.python_command("pacecar.worker.agent", str(self.folder.path), spec.worker)
        host = ["nsenter", "--mount", "--uts", "--target", (TOP / "node").read_text()]
        self.run(spec.worker, [*host, *agent, str(time.time()), "cluster"])

    def scratch(self, worker):
        return TOP / f"{self.folder.id}.{worker}"

    def run(self, worker, command):
        (scratch := self.scratch(worker)).mkdir(exist_ok=True)
        env = processes.with_tag(os.environ, worker_tag(self.folder, worker))
        # As on a real cluster, a job runs only once it is listed, whenever its submitter is killed.
        gated = ["sh", "-c", 'read listed && exec "$@"', "sh", *command]
        job = subprocess.Popen(gated, cwd=scratch, env=env, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        journal.replace(scratch / "job", json.dumps(ProcessIdentity.of(job.pid)).encode(), durable=False)
        with job.stdin, contextlib.suppress(BrokenPipeError):
            job.stdin.write(b"\n")

    def query(self):
        jobs = TOP.glob(f"{self.folder.id}.*/job")
        return {job.parent.suffix[1:]: self.status(job.parent.suffix[1:], job.read_text()) for job in jobs}

    def status(self, worker, job):
        _, pid, started = json.loads(job)
        running = (process := processes.look_up(pid)) and process.started == started
        return Status(queued=0) if running else Status(exit=Exit("its job ended", "preempted"), over=True)

    def cancel(self, workers):
        for worker in workers:
            processes.kill_tagged(worker_tag(self.folder, worker))
