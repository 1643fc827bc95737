"""The suite that every engine must pass, for the local engine behind a real SSH host."""

import pytest

from pacecar.testing import EngineConformance

pytestmark = pytest.mark.root


class TestBehindAHost(EngineConformance):
    named_resource = "tpu"

    @pytest.fixture(autouse=True)
    def _a_host(self, host):  # its name sorts before the suite's own fixture, which reads `pool`
        self.host, self.pool = host, host.pool(resources={"tpu": 2})

    def jobs(self):
        return self.host.processes("agent")

    def preempt(self):
        self.jobs()[0].terminate()

    def kill_supervisor(self, batch):
        self.host.kill_supervisors()
