"""History at the sizes that people bring, beside the released commit. Usage: history.py [--full]

Times are CPU seconds of the whole process tree, detached supervisors included, which needs Linux. Each version works
on a home that it made itself, and gets a fresh copy of that home for every turn. The released commit is slow, so
without --full there are a quarter of the jobs and the maps.
"""

import csv
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import RELEASED, Table, cost, ratio, show, with_released

ROUNDS = 3
JOBS, GATES, NIGHTS, TASKS, MAPS, CALLS = 200, 20, 365, 10_000, 2_000, 10
MAX_GROWTH = 1.25  # of the peak memory, for a file four times as long
METRICS = [f"metric{number}" for number in range(GATES)]
PACECAR = ["-m", "pacecar"]


def write_past(path, jobs, nights):
    """A row for each job and night, as CSV or JSONL."""
    chance, now = random.Random(0), time.time()
    rows = (
        {"name": "nightly", "task": f"job{job}", "date": int(now - (nights - night) * 86400), "commit": f"c{night:039}"}
        | {metric: round(chance.gauss(100, 1), 4) for metric in METRICS}
        for night in range(nights)
        for job in range(jobs)
    )
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["name", "task", "date", "commit", *METRICS])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def night(source, folder, jobs):
    cost(source, folder, *PACECAR, "import", write_past(folder / "year.csv", jobs, NIGHTS))
    (folder / "metrics.json").write_text(json.dumps(dict.fromkeys(METRICS, 100.1)))
    job = {
        "run": 'cp metrics.json "$PACECAR_OUTPUT_DIR"',
        "gates": [{"metric": metric, "better": "lower"} for metric in METRICS],
    }
    suite = {"name": "nightly", "jobs": {f"job{number}": job for number in range(jobs)}}
    (folder / "pacecar.yaml").write_text(json.dumps(suite))
    return [*PACECAR, "run", "pacecar.yaml", "--require-history"]


def large_suite(source, folder, tasks):
    suite = {"name": "large", "jobs": {"test": {"run": "true", "matrix": {"case": list(range(tasks))}}}}
    (folder / "pacecar.yaml").write_text(json.dumps(suite))
    cost(source, folder, *PACECAR, "run", "pacecar.yaml")
    return [*PACECAR, "history", "large"]


def many_maps(source, folder, maps):
    """One real map, and copies of its folder under other ids and times."""
    cost(source, folder, "-c", f"import pacecar; pacecar.map(abs, range({CALLS})).results()")
    (first,) = (folder / "home/batches").iterdir()
    header = json.loads((first / "batch.json").read_text())
    for number in range(1, maps):
        copy = shutil.copytree(first, first.with_name(f"a{number:09x}"))
        (copy / "batch.json").unlink()
        (copy / "batch.json").write_text(json.dumps(header | {"created": header["created"] - 60 * number}))
    return [*PACECAR, "history"]


def turns(sources, prepare, size):
    """The CPU seconds of each version, in each round."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in sources]
        commands = [prepare(source, folder, size) for source, folder in zip(sources, folders, strict=True)]
        for folder in folders:
            (folder / "home").rename(folder / "prepared")

        def once(source, folder, command):
            shutil.copytree(folder / "prepared", folder / "home")
            seconds = cost(source, folder, *command).cpu
            shutil.rmtree(folder / "home")
            return seconds

        return [list(map(once, sources, folders, commands)) for _ in range(ROUNDS)]


def imported(source, file):
    with tempfile.TemporaryDirectory() as scratch:
        return cost(source, Path(scratch), *PACECAR, "import", file).megabytes


def part(size, full):
    return f"{size:,}" + f" (of {full:,})" * (size < full)


def main(share):
    jobs, maps = round(JOBS * share), round(MAPS * share)
    table = Table("history", "Work", f"At {RELEASED}", "Now", f"Ratio (range of {ROUNDS})", "Target")
    with with_released() as (old, new), tempfile.TemporaryDirectory() as scratch:
        for title, prepare, size, most in (
            (f"A night of {part(jobs, JOBS)} jobs with {GATES} history gates each", night, jobs, 0.25),
            (f"`history NAME` for a suite of {TASKS:,} tasks", large_suite, TASKS, 0.2),
            (f"The first `history` after {part(maps, MAPS)} maps of {CALLS} calls", many_maps, maps, 0.2),
        ):
            middle, text = ratio(times := turns((old, new), prepare, size))
            medians = (show(statistics.median(side)) for side in zip(*times, strict=True))
            table.add(title, *medians, text, table.target(f"{most:g}", middle <= most))
        for suffix in ("csv", "jsonl"):
            files = [write_past(Path(scratch, f"{nights}.{suffix}"), jobs, nights) for nights in (NIGHTS // 4, NIGHTS)]
            before = [imported(old, file) for file in files]
            middle, text = ratio(peaks := [[imported(new, file) for file in files] for _ in range(ROUNDS)])
            now = map(statistics.median, zip(*peaks, strict=True))
            table.add(
                f"Peak memory of importing three months and a year of {part(jobs, JOBS)} jobs, from {suffix.upper()}",
                *("{:.0f} MB, {:.0f} MB".format(*pair) for pair in (before, now)),
                text,
                table.target(f"{MAX_GROWTH:g}", middle <= MAX_GROWTH),
            )
    return table.publish()


if __name__ == "__main__":
    sys.exit(main(1.0 if "--full" in sys.argv else 0.25))
