"""Runs pacecar's conformance suite on a Grid Engine cell that nobody else uses."""

import subprocess

from pacecar.testing import EngineConformance


class TestGridEngine(EngineConformance):
    pool = {"engine": "gridengine", "queue": "all.q", "memory_resource": "mem_free", "poll": 0.3}
    gpus, named_resource, time_limit = 2, "tpu", 5
    preemption_cause, warns_of_preemption = "infrastructure", False  # qdel kills at once, and leaves no word of why

    def jobs(self):
        return [line.split()[0] for line in subprocess.check_output(["qstat"], text=True).splitlines()[2:]]

    def preempt(self):
        subprocess.run(["qdel", *self.jobs()], check=True)
