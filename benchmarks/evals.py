"""Times `pacecar.evaluate` beside plain asyncio and Inspect, and in an RL loop. Each run is a fresh process."""

import asyncio
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time

from harness import Table, fresh, show, typical

# The peer, the rows of 4 samples, whether calls sleep, and the most that the ratio may be.
CASES = [("asyncio", 500, "sleeps", 1.1), ("asyncio", 5000, "no sleeps", 3), ("Inspect", 250, "no sleeps", 1)]
LOOPS, STEP_SECONDS, FLAT_MEGABYTES = 3, 0.04, 5


def functions(count, case):
    rng = random.Random(0)
    delays = [[rng.lognormvariate(math.log(0.05), 1) for _ in range(4)] for _ in range(count)]

    async def rollout(row, sample):
        await asyncio.sleep(delays[row["id"]][sample] if case == "sleeps" else 0)
        return "42"

    async def score(row, output):
        await asyncio.sleep(0.01 if case == "sleeps" else 0)
        return output == row["answer"]

    return [{"id": number, "answer": "42"} for number in range(len(delays))], rollout, score


def with_asyncio(rows, rollout, score):
    async def main():
        rollouts, evals = asyncio.Semaphore(64), asyncio.Semaphore(16)

        async def one(row, sample):
            async with rollouts:
                output = await rollout(row, sample)
            async with evals:
                return await score(row, output)

        return statistics.mean(await asyncio.gather(*(one(row, sample) for row in rows for sample in range(4))))

    return lambda: asyncio.run(main())


def with_inspect(rows, rollout, score):
    """Its solver never calls the model. It sends telemetry only with INSPECT_TELEMETRY, which `fresh` removes."""
    import inspect_ai
    from inspect_ai import dataset, scorer, solver

    @solver.solver
    def rolled_out():
        async def solve(state, generate):
            state.output.completion = await rollout(state.metadata, state.epoch - 1)
            return state

        return solve

    @scorer.scorer(metrics=[scorer.mean()])
    def scored():
        async def judge(state, target):
            return scorer.Score(value=float(await score(state.metadata, state.output.completion)))

        return judge

    def run():
        samples = [dataset.Sample(input="?", id=row["id"] + 1, metadata=row) for row in rows]
        task = inspect_ai.Task(samples, solver=rolled_out(), scorer=scored(), epochs=4)
        (log,) = inspect_ai.eval(task, model="mockllm/model", max_samples=64, display="none")
        assert log.results.completed_samples == 4 * len(rows)
        return log.results.scores[0].metrics["mean"].value

    return run


def with_pacecar(*given):
    from pacecar import evaluate

    return lambda: evaluate(*given, samples=4, max_rollouts=64, max_evals=16, display=False).score


def loop():
    import pacecar

    def resident():
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024

    _, rollout, score = functions(1016, "no sleeps")
    seconds, memory = [], []
    for step in range(1000):
        rows = [{"id": step + number, "answer": "42"} for number in range(16)]
        began = time.perf_counter()
        result = pacecar.evaluate(rows, rollout, score, samples=4, name="loop", step=step, keep=3, display=False)
        assert [group.scores for group in result.groups] == [[1] * 4] * 16
        seconds.append(time.perf_counter() - began)
        memory += [resident()] if step in (99, 999) else []
    assert len(pacecar.batches()) == 1
    return statistics.mean(seconds), *memory


def apart(*arguments):
    with fresh() as place:
        command = [sys.executable, os.path.abspath(__file__), *map(str, arguments)]
        return json.loads(subprocess.check_output(command, **place))


def main():
    table = Table("evals", "Work", "pacecar", "Peer", "Its time", "Ratio (range)", "Target")
    for peer, rows, case, most in CASES:
        turns = [[apart(tool, rows, case) for tool in ("pacecar", peer.lower())] for _ in range(5)]
        ours, theirs = zip(*turns, strict=True)
        table.add(
            f"{4 * rows:,} samples, {case}", typical(ours), peer, typical(theirs), *table.ratio(ours, theirs, most)
        )
    steps, *memory = zip(*(apart("loop") for _ in range(LOOPS)), strict=True)
    early, late = map(statistics.median, memory)
    target = table.target(show(STEP_SECONDS), statistics.median(steps) <= STEP_SECONDS)
    table.add(
        "A step of an RL loop", f"{typical(steps)} ({show(min(steps))} to {show(max(steps))})", "", "", "", target
    )
    target = table.target("flat", late < early + FLAT_MEGABYTES)
    table.add("Its memory at steps 100 and 1,000", f"{early:.0f} MB, {late:.0f} MB", "", "", "", target)
    sys.exit(table.publish())


if __name__ == "__main__":
    if sys.argv[1:] == ["loop"]:
        print(json.dumps(loop()))
    elif sys.argv[1:]:
        tool, count, case = sys.argv[1:]
        work = globals()[f"with_{tool}"](*functions(int(count), case))
        began = time.perf_counter()
        assert work() == 1
        print(time.perf_counter() - began)
    else:
        main()
