"""The batches that are harmed. Each try at a task draws a number, by which its outcome can be traced to it.

As its last act a try writes its number to a witness file, which no fault touches. A pass must have a witness.
"""

import asyncio
import json
import os
import random
import sys
import time
from pathlib import Path

import pacecar
from pacecar.client import results

NAME = "chaos"
MAX_FAULTS = 30  # in one batch
# A killed task cannot be told from one that crashed, so each fault may cost a retry of either kind.
PATIENT = {"retries": 2 * MAX_FAULTS, "infra_retries": 2 * MAX_FAULTS, "backoff": 0, "timeout": 8, "grace": 1}


def draw():
    return random.SystemRandom().getrandbits(40)


def outside(name):
    """A file in the scenario's folder. A remote task's working folder is only a copy of that."""
    return Path(os.environ["CHAOS_TOP"], name)


def witness(index, number):
    with outside("witness").open("a") as file:
        file.write(f"{index} {number}\n")
    return number


class Map:
    """Mostly short calls, which share frames; some slow, some with a result in a file, some that must fail."""

    COUNT = 600
    POOL = "local"
    PROGRESS = "witness"  # a file that grows as the work goes on
    OWNED = False  # it stays open while its first caller lives
    ALSO_SOUND = ()  # the states, besides a pass, in which a task that need not fail may end

    @staticmethod
    def must_fail(index):
        return index % 200 in (57, 123)

    @staticmethod
    def witnessed():
        return {tuple(map(int, line.split())) for line in Path("witness").read_text().splitlines()}

    @staticmethod
    def work(index):
        print("try", number := draw())
        time.sleep(0.25 if index % 20 == 0 else 0.002)
        pacecar.log(fine=int(index % 200 != 57))
        if index % 200 == 123:
            raise ValueError("this task always fails")
        return witness(index, number), bytes(300_000 if index % 100 == 7 else 0)

    def start(self):
        options = {"name": NAME, "pool": self.POOL, "workers": 2, "gates": ["fine == 1"], **PATIENT}
        pacecar.map(self.work, range(self.COUNT), **options)

    def resume_command(self):
        return [sys.executable, "-m", "pacecar", "resume", NAME, "--detach"]

    def number(self, task):
        return results.value(task)[0]

    def check(self, batch, faults):
        for task in batch[::7]:
            if not self.must_fail(task.index) and "is damaged]" not in (log := task.logs()):
                assert log.startswith(f"try {task.result()[0]}\n"), f"task {task.index} has the log of another try"


class Suite(Map):
    """Commands with needs and stray children. The postprocessor judges them by their files."""

    COUNT = 31
    SCRIPT = """
        number=$RANDOM$RANDOM; sleep 1000 >/dev/null 2>&1 & stray=$!
        echo "{\\"number\\": $number, \\"n\\": $n}" > "$PACECAR_OUTPUT_DIR/$number.json"
        sleep 0.3; [ $((n % 10)) = 0 ] || kill $stray
        echo "$n $number" >> "$CHAOS_TOP/witness"
    """

    @staticmethod
    def must_fail(index):
        return index >= 29

    def start(self):
        jobs = {
            "first": {"run": self.SCRIPT, "matrix": {"n": [0, 1]}, "gates": ["n < 29"]},
            "then": {"run": self.SCRIPT, "matrix": {"n": list(range(2, 31))}, "gates": ["n < 29"], "needs": ["first"]},
        }
        suite = {"name": NAME, "workers": 2, "defaults": {"pool": self.POOL, **PATIENT}, "jobs": jobs}
        Path("pacecar.yaml").write_text(json.dumps(suite))
        pacecar.run()

    def number(self, task):
        files = os.listdir(task.output_dir())
        assert len(files) == 1, f"task {task.index} was judged on the files of several tries: {files}"
        return int(files[0].removesuffix(".json"))

    def check(self, batch, faults):
        for task in batch:
            assert f"{task.metrics['number']['last']:.0f}.json" in os.listdir(task.output_dir)


class Evaluation(Map):
    """On the local pool, where rollouts and their scores meet different workers."""

    ROWS = 150
    COUNT = 2 * ROWS

    @staticmethod
    def must_fail(index):
        return False

    @staticmethod
    async def rollout(row):
        await asyncio.sleep(0.15)
        return witness(row, draw())

    @staticmethod
    async def score(row, output):
        return {"score": 1, "output": output, "number": witness(Evaluation.ROWS + row, draw())}

    def evaluate(self):
        options = {"name": NAME, "resume": True, "max_rollouts": 4, "display": False, **PATIENT}
        options |= {"pool": self.POOL, "workers": 2} if self.POOL else {}
        pacecar.evaluate(range(self.ROWS), Evaluation.rollout, Evaluation.score, **options)

    def start(self):
        return self.resume_command()

    def resume_command(self):
        return [sys.executable, "-c", f"from {self.__module__} import *; {type(self).__name__}().evaluate()"]

    def number(self, task):
        value = results.value(task)
        return value["number"] if task.index >= self.ROWS else value

    def check(self, batch, faults):
        for sample in batch.evaluation.samples:
            assert sample.metrics["output"] == sample.output, f"row {sample.index} has the score of another output"


class InlineEvaluation(Evaluation):
    """Its supervisor and its worker die with their caller."""

    POOL = None


ALL = (Map, Suite, Evaluation, Map, Suite, InlineEvaluation)
