"""A task that logs a million points, and one sample of a large evaluation. Times are CPU seconds, as in history.py."""

import statistics
import sys
import tempfile
from pathlib import Path

from harness import RELEASED, Table, cost, ratio, show, with_released

ROUNDS, FEW, MANY, ROWS = 3, 1000, 1_000_000, 100_000
PACECAR = ["-m", "pacecar"]
LOGGER = "import pacecar\nfor step in range({}): pacecar.log({{'loss': 1 / (step + 1)}}, step=step)"
PAGE = """
from pacecar.web import rendering
from pacecar.web.context import Dashboard
from pacecar.web.pages.batch import batch
from pacecar.web.query import Query
query = Query([("id", "last")])
rendering.page("batch", query, batch(Dashboard(), query) | {"access": None})
"""
READERS = {"`status`": [*PACECAR, "status"], "`tasks`": [*PACECAR, "tasks"], "The batch page": ["-c", PAGE]}
EVALUATE = (
    f"import pacecar; pacecar.evaluate([{{'n': n}} for n in range({ROWS})], lambda row: 'x' * 5000, lambda row, out: 1)"
)


def logging(source, folder, points):
    return cost(source, folder, *PACECAR, "run", "--", sys.executable, "-c", LOGGER.format(points)).cpu


def add(table, title, against, pairs, most):
    middle, text = ratio(pairs)
    theirs, ours = (show(statistics.median(side)) for side in zip(*pairs, strict=True))
    table.add(title, ours, f"{against}: {theirs}", text, table.target(f"{most:g}", middle <= most))


def main():
    table = Table("sizes", "Work", "Measured", "To compare", f"Ratio (range of {ROUNDS})", "Target")
    with with_released() as (old, new), tempfile.TemporaryDirectory() as scratch:
        before, few, many, rows = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(4))
        logging(new, few, FEW)
        released = logging(old, before, MANY)  # once, since it is slow
        runs = [(released, logging(new, many, MANY)) for _ in range(ROUNDS)]
        add(table, "Running a task that logs a million points", f"at {RELEASED}", runs, 0.2)
        for title, command in READERS.items():
            pairs = [[cost(new, folder, *command).cpu for folder in (few, many)] for _ in range(ROUNDS)]
            add(table, f"{title} after that", "after a thousand", pairs, 2)
        cost(new, rows, "-c", EVALUATE)
        opening = "import pacecar; result = pacecar.load('last').evaluation; "
        reads = [opening + "[one.output for one in result.samples]", opening + "result.samples[0].output"]
        costs = [[cost(new, rows, "-c", code) for code in reads] for _ in range(ROUNDS)]
        (every, one), (_, text) = costs[0], ratio([[side.cpu for side in pair] for pair in costs])
        both = (f"{show(side.cpu)}, {side.megabytes:.0f} MB" for side in (one, every))
        table.add(f"`samples[0]` of {ROWS:,} rows with 5 KB outputs", next(both), f"all: {next(both)}", text, "")
    return table.publish()


if __name__ == "__main__":
    sys.exit(main())
