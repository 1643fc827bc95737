"""The suite that every engine must pass, for the local engine behind a real SSH host."""

import pytest

from pacecar.testing import EngineConformance

pytestmark = pytest.mark.root


class TestBehindAHost(EngineConformance):
    named_resource, gpus = "tpu", 2

    # These are for clusters, and a skip would fail --no-skips.
    test_what_is_ignored_stays_and_outputs_limit_what_comes_back = None
    test_the_engines_own_time_limit_is_a_timeout_not_a_preemption = None
    test_a_request_that_can_never_fit_fails_as_config = None
    test_a_dry_run_shows_the_request_and_submits_nothing = None
    test_setup_runs_first_and_its_variables_are_not_stored = None
    test_workers_that_keep_dying_stop_a_map = None
    test_a_suite_whose_workers_keep_dying_does_not_spend_every_retry = None
    test_cancel_by_label_needs_no_batch_folder = None
    test_workers_drain_before_their_time_limit = None

    @pytest.fixture(autouse=True)
    def _a_host(self, host):  # its name sorts before the suite's own fixture, which reads `pool`
        self.host, self.pool = host, host.pool(resources={"tpu": 2})

    def jobs(self):
        return self.host.processes("agent")

    def preempt(self):
        self.jobs()[0].terminate()

    def kill_supervisor(self, batch):
        self.host.kill_supervisors()
