"""What works on one engine works on all.

Tasks share no files with these tests, and the batch may live on another host. So a test sees only what a user sees.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any

import pytest

import pacecar
from pacecar.core.processes import LINEAGE
from pacecar.testing.base import POOL, PoolUnderTest, cli, files_with, output_of, write

_FOREVER = "sleep 1000"


class EngineConformance(PoolUnderTest):
    """The conformance suite. Subclass it under a name that starts with `Test`, and set `pool`."""

    def test_doctor(self) -> None:
        assert json.loads(cli("doctor", "--pool", POOL, "--json"))["ok"]

    def test_a_map_with_a_module_beside_it_and_large_values(self) -> None:
        write("project/helper.py", "def double(x): return 2 * x")
        script = write("project/main.py", f"""
            import os, pacecar, helper
            def work(x):
                print("got", len(x))
                pacecar.log(size=len(x))
                if len(x) == 1:
                    (pacecar.output_dir() / "file").write_text("kept")
                assert x
                return helper.double(x), os.environ["{LINEAGE}"]
            inputs = [b"x" * size for size in (3_000_000, *range(300))]
            batch = pacecar.map(work, inputs, pool="{POOL}", workers=2, cpus={self.cpus})
            results = batch.results(errors="return", timeout={self.timeout})
            assert isinstance(results.pop(1).__cause__, AssertionError), batch[1].reason
            assert [value for value, _ in results] == [x * 2 for x in inputs if x]
            print(len(set(worker for _, worker in results)))
        """)  # fmt: skip
        workers = int(output_of(sys.executable, script))
        batch = pacecar.load("last")
        assert workers <= 2
        assert (batch[0].logs(), batch[2].logs(), batch[2].metrics.size.last) == ("got 3000000\n", "got 1\n", 1)
        assert (batch[2].output_dir / "file").read_text() == "kept"
        assert len({attempt.started for task in batch for attempt in task.attempts}) > 1

    def test_a_suite_with_needs_files_secrets_and_failures(self, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("TOKEN", secret := os.urandom(7).hex())
        write(".gitignore", "data/\n")
        write("data/rows", "three rows")
        write("tool.sh", '#!/bin/sh\necho "$1 $(cat "$PACECAR_NEEDS_DIR/prepare/deep/rows")"').chmod(0o755)
        batch = self._ended(self._run({
            "prepare": {"run": 'cp -r data "$PACECAR_OUTPUT_DIR/deep"', "files": "data"},
            "train": {
                "run": './tool.sh "$lr"; echo "$TOKEN ${#TOKEN}"; python3 -c "import pacecar; pacecar.log(loss=0.5)"',
                "matrix": {"lr": ["1e-3"]}, "needs": "prepare", "secrets": "TOKEN", "gates": "loss < 1",
                "memory": "300M",
            },
            "raises": {"run": ["python3", "-c", "raise ValueError('bad shape')"]},
            "slow": {"run": _FOREVER, "timeout": 1},
        }))  # fmt: skip
        assert [(task.state, task.cause, task.reason) for task in batch] == [
            ("passed", None, None),
            ("passed", None, None),
            ("failed", "code", "ValueError: bad shape"),
            ("failed", "timeout", "timed out after 1s"),
        ]
        assert batch[1].logs() == "1e-3 three rows\n*** 14\n"
        assert (batch[0].output_dir / "deep/rows").read_text() == "three rows"
        assert files_with(secret) == []
        for times in (task.times for task in batch):
            parts = [times.waiting, times.queued, times.startup, times.run]
            assert (min(parts) >= 0, sum(parts)) == (True, pytest.approx(times.total))

    def test_metric_files_come_back_and_are_judged(self) -> None:
        script = """
            mkdir -p reports; echo '{"listed": 1}' > reports/a.json; echo "speed: 3"
            echo '{"unlisted": 2}' > "$TEST_OUTPUT_JSON"
        """
        write("reports/old.json", '{"listed": 9, "old": 1}')
        job = {
            "run": script,
            "outputs": ["*.txt"],
            "metrics": ["reports/*.json", {"pattern": r"speed: (?P<speed>\d)"}],
            "gates": ["listed == 1", "unlisted == 2", {"metric": "speed", "better": "higher"}],
        }
        (task,) = self._ended(self._run({"job": job}))
        assert task.state == "passed", task.reason
        assert (sorted(task.metrics), task.gates[2].status) == (["listed", "speed", "unlisted"], "learning")

    def test_what_is_ignored_stays_and_outputs_limit_what_comes_back(self) -> None:
        if self._shares_files:
            pytest.skip("the engine shares files, so none travel")
        write(".gitignore", "*.bin\n")
        write("weights.bin", "")
        write("kept.txt", "")
        script = 'ls; cd "$PACECAR_OUTPUT_DIR"; mkdir plots; touch plots/a b.json huge.pt'
        (task,) = self._ended(self._run({"job": {"run": script, "outputs": ["*.json", "plots/"]}}))
        assert task.logs().split() == ["kept.txt", "pacecar.yaml"]
        came_back = sorted(str(path.relative_to(task.output_dir)) for path in task.output_dir.rglob("*"))
        assert came_back == ["b.json", "plots", "plots/a"]

    def test_a_snapshot_runs_what_was_submitted(self) -> None:
        write("job.sh", "echo submitted")
        batch = self._run(
            {"first": {"run": "sleep 1"}, "job": {"run": "sh job.sh", "needs": "first", "snapshot": True}}
        )
        write("job.sh", "echo edited")
        task = self._ended(batch)["job"]
        assert (task.logs(), task.warnings) == ("submitted\n", [])

    def test_an_edited_suite_resumes_with_a_task_inserted(self) -> None:
        def jobs(*seeds: int) -> dict[str, Any]:
            train = {"run": 'echo $seed | tee "$PACECAR_OUTPUT_DIR/seed"', "matrix": {"seed": seeds}}
            return {"train": train, "gather": {"run": 'cat "$PACECAR_NEEDS_DIR"/*/seed', "needs": "train"}}

        batch = self._ended(self._run(jobs(2)))
        self._write_suite(jobs(1, 2))
        cli("run", "--resume")
        assert [(task.logs(), len(task.attempts)) for task in batch] == [("1\n", 1), ("2\n", 1), ("1\n2\n", 2)]

    def test_a_branch_is_compared_with_its_base(self) -> None:
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        write("level", "1")
        job = {
            "run": "echo loss $(cat level)$PACECAR_SEED",
            "metrics": {"pattern": r"loss (?P<loss>\d+)"},
            "gates": [{"metric": "loss", "better": "lower"}],
        }
        self._write_suite({"job": job})
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        for step in (["init", "--initial-branch=main"], ["add", "--all"], ["commit", "--message=base"]):
            output_of("git", *author, *step)
        write("level", "2")
        assert json.loads(cli("run", "--against", "main", "--repeat", 1, "--json"))["gates"][0]["values"] == [[11, 21]]

    def test_an_evaluation_keeps_its_limits_across_workers(self) -> None:
        async def rollout(row: int) -> dict[str, Any]:
            print("row", row)
            began = time.time()
            await asyncio.sleep(0.2)
            return {"span": [began, time.time()], "text": "x" * (400_000 if row == 3 else 1)}

        def score(row: int, outputs: list[dict[str, Any]]) -> list[bool]:
            return [len(output["text"]) > 1 for output in outputs]

        result = pacecar.evaluate(
            range(10), rollout, score, pool=POOL, workers=2, cpus=self.cpus, samples=2, mode="groupwise", max_rollouts=5
        )
        result.check()
        edges = sorted(edge for sample in result.samples for edge in zip(sample.output["span"], (1, -1), strict=True))
        assert 2 <= max(itertools.accumulate(change for _, change in edges)) <= 5
        assert (result.score, pacecar.load("last")[6].logs()) == (0.1, "row 3\n")

    def test_an_executor_keeps_its_worker_and_a_task_can_be_pruned(self) -> None:
        def train(seconds: float, data: bytes = b"") -> tuple[int, str]:
            pacecar.log(size=len(data))
            time.sleep(seconds)
            return len(data), os.environ[LINEAGE]

        with pacecar.Executor(pool=POOL, cpus=self.cpus, workers=1, grace=2) as executor:
            _, worker = executor.submit(train, 0).result(self.timeout)
            task = executor.submit(train, 1000).task
            self._until(lambda: task.metrics, "a metric")
            task.prune()
            assert executor.submit(train, 0, data=bytes(1_000_000)).result(self.timeout) == (1_000_000, worker)
        assert (task.state, task.metrics.size.last, executor.batch.status()["passed"]) == ("pruned", 0, True)

    def test_a_search_prunes_by_the_log_or_any_file_and_hands_on_its_best(self) -> None:
        pytest.importorskip("optuna")
        write("train.sh", """
            case $PACECAR_TASK in *=0]) level=1;; *) level=9;; esac
            mkdir -p "$(dirname "$1")"
            for step in 1 2 3; do echo "{\\"step\\": $step, \\"loss\\": $level}"; done >> "$1"
            echo "$x" > "$PACECAR_OUTPUT_DIR/model"
            [ $level = 1 ] || sleep 1000
        """)  # fmt: skip
        search = {"space": {"x": "int(1, 99)"}, "trials": 2, "minimize": "loss", "prune": "asha"}
        trains: dict[str, dict[str, Any]] = {
            "train": {"run": "sh train.sh /dev/stdout", "metrics": {"pattern": r'(?P<step>\d), "loss": (?P<loss>\d)'}},
            "output": {"run": 'sh train.sh "$PACECAR_OUTPUT_DIR/logs/metrics.jsonl"'},
            "listed": {"run": "sh train.sh runs/$PACECAR_TASK.jsonl", "metrics": "runs/${PACECAR_TASK}.jsonl"},
        }
        jobs = {name: job | {"search": search} for name, job in trains.items()}
        jobs["test"] = {"run": 'echo $x $(cat "$PACECAR_NEEDS_DIR/train/model")', "needs": "train"}
        batch = self._ended(self._run(jobs, workers=1))
        assert [task.state for task in batch] == ["passed", "pruned"] * 3 + ["passed"]
        assert [task.metrics.loss.last for task in batch[:6]] == [1, 9] * 3
        assert batch["test"].logs().split() == [str(batch[0].params.x)] * 2

    def test_live_tail_and_progress_then_cancel(self) -> None:
        write("tick.py", """
            import time, pacecar
            for step in range(10_000):
                print(step)
                pacecar.progress(step, 10_000)
                time.sleep(0.2)
        """)  # fmt: skip
        (task,) = batch = self._run({"job": {"run": "python3 tick.py"}})
        self._until(lambda: (task.progress.done or 0) > 5, "progress")
        step = task.progress.done
        self._until(lambda: int(cli("tail", batch.id, "job", "-n", 1) or 0) >= step, "the latest line")
        batch.cancel()
        assert (batch.status()["state"], task.state) == ("cancelled", "cancelled")
        assert len(task.logs().splitlines()) > step

    # Failures

    def test_a_killed_worker_costs_one_attempt_of_one_task(self) -> None:
        def work(index: int) -> int:
            print("attempt", os.environ["PACECAR_ATTEMPT"])
            if index == 1 and os.environ["PACECAR_ATTEMPT"] == "1":
                time.sleep(1)  # for the line to leave this machine
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(100)
            return index

        batch = self._map(work, range(3), workers=1)
        assert batch.results(timeout=self.timeout) == [0, 1, 2]
        causes = [[attempt.cause for attempt in task.attempts] for task in batch]
        assert causes == [[None], ["infrastructure", None], [None]]
        assert batch[1].logs(attempt=1) == "attempt 1\n"

    def test_preemption_is_retried_from_the_checkpoint_on_its_own_budget(self) -> None:
        self._needs("preempt")
        write("train.py", """
            import signal, sys, time, pacecar
            saved = pacecar.checkpoint_dir() / "step"
            if saved.exists():
                print("went on from", saved.read_text())
                sys.exit()
            saved.write_text("the periodic copy")
            signal.signal(signal.SIGTERM, lambda *_: (saved.write_text("the last moment"), sys.exit(0)))
            saved.parent.with_suffix(".tmp").mkdir()
            (saved.parent.with_suffix(".tmp") / "half").touch()
            (saved.parent / "not-utf8-\\udcff").touch()
            pacecar.progress(1, 2)
            time.sleep(1000)
        """)  # fmt: skip
        periodic = None if self._shares_files else {"checkpoint_interval": 1}
        (task,) = self._run({"job": {"run": ["python3", "train.py"], "timeout": "2m", "retries": 0}}, periodic)
        self._until(lambda: task.progress.done, "the task to save")
        if periodic:
            self._until(lambda: (task.checkpoint_dir / "step").exists(), "a copy of the checkpoint")
        self.preempt()
        task.result(self.timeout)
        endings = [(attempt.state, attempt.cause) for attempt in task.attempts]
        assert endings == [("failed", self.preemption_cause), ("passed", None)]
        assert task.logs() == f"went on from the {'last moment' if self.warns_of_preemption else 'periodic copy'}\n"

    def test_too_much_memory_then_retry_with_more(self) -> None:
        hungry = ["python3", "-c", "import time; x = b'x' * (400 << 20); time.sleep(4)"]
        (task,) = batch = self._ended(self._run({"job": {"run": hungry, "memory": "200M"}}))
        assert task.cause == "out_of_memory", task.reason
        assert batch.retry(memory="900M").wait(self.timeout)["passed"]

    def test_work_goes_on_without_a_supervisor_and_resume_adopts_it(self) -> None:
        self._needs("kill_supervisor")
        short, long, after = batch = self._run({
            "short": {"run": 'echo began; sleep 3; echo done > "$PACECAR_OUTPUT_DIR/file"'},
            "long": {"run": _FOREVER},
            "after": {"run": 'cat "$PACECAR_NEEDS_DIR/short/file"', "needs": "short"},
        }, workers=3)  # fmt: skip
        self._until(lambda: short.state in ("running", "passed") and long.state == "running", "two tasks to start")
        self._orphan(batch)
        time.sleep(4)  # for `short` to end meanwhile, which not every engine can show without a supervisor
        cli("resume", batch.id, "--detach")
        after.result(self.timeout)
        assert (after.logs(), [len(task.attempts) for task in batch]) == ("done\n", [1, 1, 1])
        self._orphan(batch)
        cli("cancel", batch.id)
        assert long.state == "cancelled"

    # Resources

    def test_what_the_engine_cannot_give_is_refused(self) -> None:
        can = self._capabilities
        asks = [(can.multi_node, "nodes", 2), (can.gpus, "gpus", 1), (can.named_resources, "resources", {"tpu": 1})]
        if not (beyond := [(key, value) for able, key, value in asks if not able]):
            pytest.skip("the engine can give every kind of resource")
        for key, value in beyond:
            with pytest.raises(pacecar.ConfigError, match="it asks for"):
                self._run({"job": {"run": "true", key: value}})
        assert pacecar.batches() == []

    def test_a_request_that_can_never_fit_fails_as_config(self) -> None:
        self._needs(cluster=True)
        batch = self._ended(self._map(abs, range(3), None, **{"gpus" if self._capabilities.gpus else "cpus": 999}))
        assert [task.cause for task in batch] == ["config"] * 3
        cli("wait", batch.id, status=1)

    def test_a_named_resource_is_given(self) -> None:
        if not (self._capabilities.named_resources and self.named_resource):
            pytest.skip("it needs the capability `named_resources`, and a `named_resource`")
        (task,) = self._ended(self._run({"job": {"run": "true", "resources": {self.named_resource: 1}}}))
        assert task.state == "passed", task.reason

    def test_a_wait_for_a_gpu_is_explained_can_be_held_and_is_measured(self) -> None:
        if not (self._capabilities.gpus and self.gpus):
            pytest.skip("it needs the capability `gpus`, and their number in `gpus`")
        hog = self._run({"hog": {"run": _FOREVER, "gpus": self.gpus}}, name="hog")
        self._running(hog[0])
        waiter, held = batch = self._run(
            {name: {"run": _FOREVER, "gpus": 1} for name in ("waiter", "held")}, name="two"
        )
        ready = batch.status()["created"]
        self._until(lambda: waiter.reason not in (None, "waiting for a worker"), "a reason for the wait")
        cli("hold", batch.id, "held")
        self._until(lambda: held.state == "held", "the hold")
        queue = json.loads(cli("queue", "--json"))[POOL]
        assert (queue["queued_now"], queue["oldest_queued"] > 0, queue["count"]) == (1, True, 1)
        time.sleep(max(0, ready + 10 - time.time()))  # the wait that is to be measured
        freed = time.time()
        hog.cancel()
        half = (time.time() - freed) / 2
        self._until(lambda: waiter.times.run is not None, "the waiting task to start")
        # Where the engine keeps no record, the GPUs came free at some time during the cancel.
        truth, slack = (at - ready, 2.0) if (at := self.granted()) else (freed + half - ready, 2 + half)
        about, times = pytest.approx(truth, abs=slack), waiter.times
        assert truth >= 9
        assert (times.queued, times.queued_cluster, times.startup > 0) == (about, about, True)
        queue = json.loads(cli("queue", "--json"))[POOL]
        assert (queue["max"], queue["queued_now"]) == (about, 0)
        assert max(day["max"] for day in queue["days"]) == queue["max"]
        waiter.cancel()  # it may have been given all that the hog had
        batch.release()
        self._running(held)

    # Clusters

    def test_a_dry_run_shows_the_request_and_submits_nothing(self) -> None:
        self._needs(cluster=True)
        self._write_suite({"job": {"run": "true"}}, {"setup": "module load example"})
        assert "module load example" in json.loads(cli("run", "--dry-run", "--json"))["requests"]["job"]
        assert pacecar.batches() == []

    def test_setup_runs_first_and_its_variables_are_not_stored(self, monkeypatch: pytest.MonkeyPatch) -> None:
        self._needs(cluster=True)
        monkeypatch.setenv("TOKEN", token := os.urandom(8).hex())
        setup = ["X=${env:TOKEN}", "export FROM_SETUP=$X"]
        batch = self._map(lambda name: os.environ[name][::-1], ["FROM_SETUP"], {"setup": setup})
        assert batch.results(timeout=self.timeout) == [token[::-1]]
        assert files_with(token) == []

    def test_workers_that_keep_dying_stop_a_map(self) -> None:
        self._needs(cluster=True)
        batch = self._map(abs, range(1000), {"setup": "echo no such module >&2; false"}, workers=5)
        assert (batch.wait(self.timeout)["counts"]["failed"], batch[0].cause) == (1000, "infrastructure")
        assert "workers keep dying" in str(batch[0].reason)
        assert "no such module" in str(batch[0].reason)

    def test_a_suite_whose_workers_keep_dying_does_not_spend_every_retry(self) -> None:
        self._needs(cluster=True)
        batch = self._run({"job": {"run": "true", "matrix": {"n": list(range(20))}}}, {"setup": "false"}, workers=3)
        assert batch.wait(self.timeout)["counts"]["failed"] == 20
        assert sum(len(task.attempts) for task in batch) < 10

    def test_a_cancel_leaves_no_job(self) -> None:
        self._needs("jobs")
        batch = self._run({"job": {"run": _FOREVER}})
        self._running(batch[0])
        assert len(self.jobs()) == 1
        batch.cancel()
        assert not self.jobs()

    def test_cancel_by_label_needs_no_batch_folder(self, tmp_path: Path) -> None:
        self._needs("jobs", "kill_supervisor", cluster=True)
        batch = self._run({"job": {"run": _FOREVER}})
        self._running(batch[0])
        self._orphan(batch)
        other = write(tmp_path / "other/config.yaml", (tmp_path / "home/config.yaml").read_text()).parent
        assert "Removed 1 job" in cli("cancel", batch.id, "--pool", POOL, PACECAR_HOME=str(other))
        self._until(lambda: not self.jobs(), "the job to go")

    def test_workers_drain_before_their_time_limit(self) -> None:
        self._needs(cluster=True)

        def work(seconds: float) -> str:
            time.sleep(seconds)
            return os.environ[LINEAGE]

        batch = self._map(work, [2] * 3, {"time_limit": 60}, workers=1, timeout=52)
        assert len(set(batch.results(timeout=self.timeout))) > 1
        assert [len(task.attempts) for task in batch] == [1] * 3

    def test_the_engines_own_time_limit_is_a_timeout_not_a_preemption(self) -> None:
        if not self.time_limit:
            pytest.skip(f"{type(self).__name__} has no `time_limit`")
        (task,) = self._ended(self._run({"job": {"run": _FOREVER}}, {"time_limit": self.time_limit}))
        assert [attempt.cause for attempt in task.attempts] == ["timeout"]
