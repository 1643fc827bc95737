"""What the conformance tests stand on: what a subclass says of its pool, a fresh home, and ways to drive pacecar."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pytest

import pacecar
from pacecar.core.folder import Folder
from pacecar.core.plan import Pool
from pacecar.engines.base import Capabilities
from pacecar.engines.registry import engine_class
from pacecar.store.ledger import Ledger

T = TypeVar("T")

POOL = "here"  # the name under which config.yaml has the pool
# With these, a test would write to its author's own history, repository or CI report.
_UNSET = ("PACECAR_DB", "CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def write(name: str | Path, text: str) -> Path:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def output_of(*command: object, status: int = 0, **variables: str) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def cli(*arguments: object, status: int = 0, **variables: str) -> str:
    return output_of(sys.executable, "-m", "pacecar", *arguments, status=status, **variables)


def files_with(secret: str) -> list[Path]:
    """Return the stored files of this machine's batches that hold the text."""
    stored = Path(os.environ["PACECAR_HOME"]).glob("batches/**/*")
    return [path for path in stored if path.is_file() and secret.encode() in path.read_bytes()]


class PoolUnderTest:
    """A subclass sets `pool`. The other attributes and the hooks are optional: a test that lacks one is skipped."""

    pool: Mapping[str, Any]  # its settings, as in config.yaml. A property will do
    cpus: float = 0.1  # what each task asks for. Three tasks must fit at once
    gpus: int = 0  # how many the pool has, if they are all on one machine and nobody else uses them
    named_resource: str | None = None  # one that the pool has
    time_limit: float | None = None  # a short one that the cluster keeps to, in seconds
    preemption_cause: str = "preempted"  # the cause that an attempt gets from `preempt`
    warns_of_preemption: bool = True  # `preempt` leaves a task time to save
    timeout: float = 120  # the most seconds to wait for any one thing

    # Hooks, which act behind pacecar's back

    def jobs(self) -> Collection[object]:
        """Return the cluster's jobs that these tests have made and that have not ended."""
        raise NotImplementedError

    def preempt(self) -> None:
        """End the one running job, as the cluster does when it takes a machine away."""
        raise NotImplementedError

    def granted(self) -> float | None:
        """Return the Unix time at which the one running job got its resources, if the cluster records that."""
        return None

    def kill_supervisor(self, batch: pacecar.Batch) -> None:
        """Kill the batch's supervisor. Only a pool with a `host` needs a version of its own."""
        ledger = Ledger(Folder(Path(batch.status()["folder"])))
        ledger.find_owners()
        process = ledger.owners[-1].process
        assert process is not None
        assert process.alive()
        process.kill()

    # For the tests

    @pytest.fixture(autouse=True)
    def _fresh_home(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
        """Give each test a home and a working folder. It must leave the cluster empty."""
        for name in _UNSET:
            monkeypatch.delenv(name, raising=False)
        (work := tmp_path / "work").mkdir(exist_ok=True)
        monkeypatch.chdir(work)
        monkeypatch.setenv("PACECAR_HOME", str(tmp_path / "home"))
        write(tmp_path / "home/config.yaml", json.dumps({"pools": {POOL: dict(self.pool)}}))
        yield
        for batch in pacecar.batches():
            batch.cancel()
        assert not self._jobs_left()

    @property
    def _capabilities(self) -> Capabilities:
        return engine_class(self.pool["engine"]).CAPABILITIES

    @property
    def _shares_files(self) -> bool:
        """Whether workers see the files of the machine that holds the batch, which need not be this one."""
        name = self.pool["engine"]
        return engine_class(name).shares_files(Pool(name, settings=dict(self.pool)))

    def _has(self, hook: str) -> bool:
        built_in = hook == "kill_supervisor" and not self.pool.get("host")
        return built_in or getattr(type(self), hook) is not getattr(PoolUnderTest, hook)

    def _needs(self, *hooks: str, cluster: bool = False) -> None:
        __tracebackhide__ = True  # so that pytest reports the skip at the test's own line
        if cluster and not self._capabilities.cluster:
            pytest.skip("the engine is no cluster")
        if missing := [hook for hook in hooks if not self._has(hook)]:
            pytest.skip(f"{type(self).__name__} has no hook `{missing[0]}`")

    def _jobs_left(self) -> Collection[object]:
        return self.jobs() if self._has("jobs") else ()

    def _until(self, condition: Callable[[], T], what: str) -> T:
        deadline = time.monotonic() + self.timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"waited {self.timeout} s for {what}"
            time.sleep(0.1)
        return value

    def _running(self, task: pacecar.Task) -> None:
        self._until(lambda: task.state not in ("waiting", "queued"), f"{task.name} to start")
        assert task.state == "running", task.reason

    def _ended(self, batch: pacecar.Batch) -> pacecar.Batch:
        batch.wait(self.timeout)
        return batch

    def _orphan(self, batch: pacecar.Batch) -> None:
        self.kill_supervisor(batch)
        self._until(lambda: batch.status()["state"] == "orphaned", "the batch to show as orphaned")

    def _settings(self, pool: Mapping[str, Any] | None) -> dict[str, Any]:
        return {"pool": {**self.pool, **pool} if pool else POOL, "cpus": self.cpus, "grace": 2, "backoff": 0}

    def _write_suite(self, jobs: Mapping[str, Any], pool: Mapping[str, Any] | None = None, **top: Any) -> Path:
        return write("pacecar.yaml", json.dumps({"defaults": self._settings(pool), "jobs": jobs, **top}))

    def _run(self, jobs: Mapping[str, Any], pool: Mapping[str, Any] | None = None, **top: Any) -> pacecar.Batch:
        return pacecar.run(self._write_suite(jobs, pool, **top))

    def _map(
        self, fn: Callable[[Any], Any], inputs: Iterable[Any], pool: Mapping[str, Any] | None = None, **options: Any
    ) -> pacecar.Batch:
        return pacecar.map(fn, inputs, **self._settings(pool) | options)
