"""Times `pacecar.evaluate` beside plain asyncio with two semaphores, and an RL loop. Each run is a fresh process."""

import asyncio
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time

from harness import Table, fresh, show

CASES = {"sleeps": (500, 1.1), "no sleeps": (5000, 6)}  # rows of 4 samples, and the most that the ratio may be


def functions(case):
    rng = random.Random(0)
    delays = [[rng.lognormvariate(math.log(0.05), 1) for _ in range(4)] for _ in range(CASES[case][0])]

    async def rollout(row, sample):
        await asyncio.sleep(delays[row["id"]][sample] if case == "sleeps" else 0)
        return "42"

    async def score(row, output):
        await asyncio.sleep(0.01 if case == "sleeps" else 0)
        return output == row["answer"]

    return [{"id": number, "answer": "42"} for number in range(len(delays))], rollout, score


def with_asyncio(case):
    rows, rollout, score = functions(case)

    async def main():
        rollouts, evals = asyncio.Semaphore(64), asyncio.Semaphore(16)

        async def one(row, sample):
            async with rollouts:
                output = await rollout(row, sample)
            async with evals:
                return await score(row, output)

        return statistics.mean(await asyncio.gather(*(one(row, sample) for row in rows for sample in range(4))))

    return lambda: asyncio.run(main())


def with_pacecar(case):
    from pacecar import evaluate

    given = functions(case)
    return lambda: evaluate(*given, samples=4, max_rollouts=64, max_evals=16, display=False).score


def loop():
    import pacecar

    def resident():
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024

    _, rollout, score = functions("no sleeps")
    seconds, memory = [], []
    for step in range(1000):
        rows = [{"id": step + number, "answer": "42"} for number in range(16)]
        began = time.perf_counter()
        result = pacecar.evaluate(rows, rollout, score, samples=4, name="loop", step=step, keep=3, display=False)
        assert [group.scores for group in result.groups] == [[1] * 4] * 16
        seconds.append(time.perf_counter() - began)
        memory += [resident()] if step in (99, 999) else []
    return {
        "all": statistics.mean(seconds),
        "memory": memory,
        "batches": len(pacecar.batches()),
    }


def apart(*arguments):
    with fresh() as place:
        return json.loads(subprocess.check_output([sys.executable, os.path.abspath(__file__), *arguments], **place))


def main():
    table = Table("evals", "Work", "pacecar", "asyncio", "Ratio", "Target")
    for case, (rows, most) in CASES.items():
        turns = [[apart(tool, case) for tool in ("pacecar", "asyncio")] for _ in range(5)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        target = table.target(f"at most {most}", ours / theirs <= most)
        table.add(f"{4 * rows:,} samples, {case}", show(ours), show(theirs), f"{ours / theirs:.2f}", target)
    found = apart("loop")
    early, late = found["memory"]
    assert found["batches"] == 1
    table.add("A step of an RL loop", show(found["all"]), "", "", table.target("under 50 ms", found["all"] < 0.05))
    memory = f"{early:.0f} MB, {late:.0f} MB"
    table.add("Its memory at steps 100 and 1,000", memory, "", "", table.target("flat", late < early + 5))
    sys.exit(table.publish())


if __name__ == "__main__":
    if sys.argv[1:] == ["loop"]:
        print(json.dumps(loop()))
    elif sys.argv[1:]:
        work = {"pacecar": with_pacecar, "asyncio": with_asyncio}[sys.argv[1]](sys.argv[2])
        began = time.perf_counter()
        assert work() == 1
        print(time.perf_counter() - began)
    else:
        main()
