"""One task that prints a gigabyte, a million calls, and a hundred tasks that sleep."""

import contextlib
import json
import statistics
import subprocess
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

import psutil
from harness import PACECAR, Table, fresh, processes, seconds, show

CALLS = Path(__file__).with_name("calls.py")
PRINTER = """
import sys
block = b"".join(b"step %7d loss 0.123456 accuracy 0.654321 examples/s 4127.3 lr 0.0003\\n" % n for n in range(1000))
for _ in range(int(float(sys.argv[1])) // len(block) + 1):
    sys.stdout.buffer.write(block)
"""


@contextlib.contextmanager
def peak_memory(place, module):
    """Yields a list whose one item ends up as the MB of the largest such process."""
    peak, over = [0.0], threading.Event()

    def sample():
        found = []
        while not over.wait(0.02):
            found = [process for process in found if process.is_running()] or processes(place["cwd"], module)
            with contextlib.suppress(psutil.Error):
                peak[0] = max([peak[0], *(process.memory_info().rss / 1e6 for process in found)])

    (thread := threading.Thread(target=sample)).start()
    try:
        yield peak
    finally:
        over.set()
        thread.join()


def printing(table):
    def once(size):
        with fresh() as place, peak_memory(place, "worker.agent") as peak:
            Path(place["cwd"], "pacecar.yaml").write_text(
                json.dumps({"jobs": {"job": {"run": [sys.executable, "-c", PRINTER, str(size)]}}})
            )
            return seconds([PACECAR, "run"], place), peak

    (_, small), (took, large) = once(1e8), sorted(once(1e9) for _ in range(3))[1]
    with fresh() as place:
        piped = seconds(["sh", "-c", '"$0" -c "$1" 1e9 | cat >file', sys.executable, PRINTER], place)
    work = "A task that prints 1 GB"
    speed = f"{1000 / took:.0f} MB a second, whole process; through `cat` to a file, {1000 / piped:.0f}"
    table.add(work, speed, table.target("at least 200", took <= 5))
    memory = f"its agent peaks at {large[0]:.0f} MB; for 100 MB, at {small[0]:.0f} MB"
    table.add(work, memory, table.target("flat", large[0] < small[0] + 5))


def million(table):
    def median(command, place):
        return statistics.median(seconds(command, place) for _ in range(5))

    def calls(count, place):
        return seconds([sys.executable, CALLS, "pacecar", count], place)

    tenths = []
    for _ in range(3):
        with fresh() as place:
            tenths.append(calls(100_000, place))
    with fresh() as place:
        with peak_memory(place, "supervisor.main") as peak:
            took, tenth = calls(1_000_000, place), statistics.median(tenths)
        files = [path for path in Path(place["cwd"], "home").rglob("*") if path.is_file()]
        size = sum(path.stat().st_size for path in files) / 1e6
        looks = {
            "status": median([PACECAR, "status"], place),
            "logs": median([PACECAR, "logs", "last", 765_432], place),
        }
    work = "1,000,000 calls"
    ratio = f"{show(took)}: {took / tenth:.1f} times the {show(tenth)} of 100,000"
    table.add(work, ratio, table.target("at most 12 times", took / tenth <= 12))
    table.add(work, f"the supervisor peaks at {peak[0]:.0f} MB", table.target("under 300", 0 < peak[0] < 300))
    table.add(work, f"{len(files)} files, of {size:.0f} MB in all", table.target("under 200 files", len(files) < 200))
    for title, took in zip(("`status`", "one task's `logs`"), looks.values(), strict=True):
        table.add(work, f"{title} takes {show(took)}", table.target("under 0.5 s", took < 0.5))


def sleeping(table):
    def running():
        return json.loads(subprocess.check_output([PACECAR, "status", "--json"], **place))["counts"]["running"]

    def used():
        return [sum(sum(process.cpu_times()[:2]) for process in group) for group in groups], time.monotonic()

    with fresh() as place:
        suite = {"workers": 100, "jobs": {"job": {"run": ["sleep", "1000"], "matrix": {"n": list(range(100))}}}}
        Path(place["cwd"], "pacecar.yaml").write_text(json.dumps(suite))
        seconds([PACECAR, "run", "--detach"], place)
        try:
            while running() < 100:
                time.sleep(1)
            time.sleep(20)  # a young task is sampled more often
            groups = [processes(place["cwd"], module) for module in ("supervisor.main", "worker.agent")]
            readings = [used()]
            for _ in range(3):
                time.sleep(20)
                readings.append(used())
        finally:
            seconds([PACECAR, "cancel", "last"], place)
    for who, count, most in (("the supervisor uses", 1, 2), ("with the 100 agents,", 2, 5)):
        low, middle, high = sorted(
            100 * (sum(after[:count]) - sum(before[:count])) / (ended - began)
            for (before, began), (after, ended) in pairwise(readings)
        )
        share = f"{who} {middle:.1f}% of a core ({low:.1f}% to {high:.1f}%)"
        table.add("100 sleeping tasks", share, table.target(f"under {most}%", middle < most))


def main(only):
    table = Table("scale", "Work", "Measured", "Target")
    for part in (printing, million, sleeping):
        if only in part.__name__:
            part(table)
    return table.missed if only else table.publish()


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
