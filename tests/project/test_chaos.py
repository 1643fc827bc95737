"""A short run of the harness. `make chaos` is the long one."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [0, 1, 2, 5, 6, 7, 8],
    ids=["map", "suite", "evaluation", "inline evaluation", "executor", "search", "remote map"],
)
def test_a_batch_under_random_faults(seed, tmp_path):
    """A process that is stopped for good is left out: it is given up only after a minute."""
    options = ["--seed", str(seed), "--faults", "1", "--per-batch", "8", "--at-once", "1", "--leave-out", "freeze"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-m", "chaos", *options], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"faults [1-9]", done.stdout)
