"""Batches that are not known at their start: an Executor's, and a search's."""

import concurrent.futures
import contextlib
import json
import os
import sys
import time
from pathlib import Path

import pacecar
from chaos.workloads import NAME, PATIENT, Map, draw, outside, witness
from pacecar.store import home
from pacecar.store.batch_view import BatchView


def note(name, *words):
    with outside(name).open("a") as file:
        print(json.dumps(words), file=file)


def notes(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()] if os.path.exists(name) else []


def may_have_forgotten(faults):
    return faults["power_cut"] or faults["damage"]


class OpenBatch(Map):
    """Its owner submits the map's calls while the faults come. If the owner dies, the batch ends with those so far."""

    OWNED = True

    @property
    def COUNT(self):
        return len(BatchView(home.find(NAME)).state.codes)

    @staticmethod
    def own():
        futures = []
        # On a full disk it stops submitting, and still wants what it has submitted.
        with pacecar.Executor(name=NAME, workers=2, gates=["fine == 1"], **PATIENT) as executor:
            with contextlib.suppress(OSError, pacecar.PacecarError, concurrent.futures.BrokenExecutor):
                for index in range(Map.COUNT):
                    futures.append(executor.submit(Map.work, index))
                    note("submitted", index)
                    time.sleep(0.3 * (index % 15 == 14))
            for index, future in enumerate(futures):
                if not future.exception():
                    note("resolved", index, future.result()[0])

    def start(self):
        return [sys.executable, "-c", "from chaos.growing import *; OpenBatch.own()"]

    def check(self, batch, faults):
        super().check(batch, faults)
        # The owner may have died between a submit and its note of it.
        submitted = len(notes("submitted"))
        assert len(batch) <= submitted + 1, f"{submitted} calls became {len(batch)} tasks"
        if not may_have_forgotten(faults):
            assert len(batch) >= submitted, f"{submitted} calls became {len(batch)} tasks"
            for index, number in notes("resolved"):
                assert batch[index].result()[0] == number, f"future {index} has the result of another try"


class Search(Map):
    """A trial's curve lies at the height of its x, so most are pruned."""

    COUNT = 30
    ALSO_SOUND = ("pruned",)
    PROGRESS = "tries"  # a pruned try leaves no witness

    @staticmethod
    def must_fail(index):
        return False

    @staticmethod
    def work(params):
        note("tries", index := int(os.environ["PACECAR_TASK"]), params)
        for step in range(20):
            pacecar.log(loss=params["x"] + 1 / (step + 1), step=step)
            time.sleep(0.05)
        return witness(index, draw()), params

    def start(self):
        options = {"trials": self.COUNT, "minimize": "loss", "prune": "asha", "prune_after": 2, "seed": 0}
        pacecar.search(self.work, {"x": "uniform(0, 1)"}, name=NAME, pool=self.POOL, workers=2, **options, **PATIENT)

    def check(self, batch, faults):
        xs = [task.params["x"] for task in batch]
        assert len(set(xs)) == self.COUNT, f"a trial was repeated: {xs}"
        for index, params in () if may_have_forgotten(faults) else notes("tries"):
            assert params["x"] == xs[index], f"trial {index} began with {params}, which was lost"
        passed = [task for task in batch if task.state == "passed"]
        assert 0 < len(passed) < self.COUNT, f"{len(passed)} trials were not pruned"
        for task in passed:
            assert task.result()[1]["x"] == xs[task.index], f"trial {task.index} has the result of other params"
        assert batch.best().params["x"] == min(task.params["x"] for task in passed)
        assert batch.status()["passed"]


ALL = (OpenBatch, Search)
