"""Runs scenarios until so many faults have been done. From tests/: python -m chaos [--faults N] [--seed N]"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait

from chaos import disk, remote, workloads
from chaos.scenario import WEIGHTS, WORKLOADS, play, workload_of

COLUMNS = ["scenarios", "failed", "results", "faults", *WEIGHTS]


def print_table(rows):
    print(f"\n{'':16}", *(f"{column:>9}" for column in COLUMNS))
    for name, counts in rows.items():
        print(f"{name:16}", *(f"{counts[column]:9,}" for column in COLUMNS))


def main():
    names = list(dict.fromkeys(one.__name__ for one in WORKLOADS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first scenario; each next has one more")
    parser.add_argument("--at-once", type=int, default=4)
    most = workloads.MAX_FAULTS
    parser.add_argument("--per-batch", type=int, default=most, choices=range(1, most + 1), metavar="FAULTS")
    parser.add_argument("--leave-out", nargs="*", default=[], choices=list(WEIGHTS))
    parser.add_argument("--only", nargs="+", default=names, choices=names, help="skips the other seeds")
    options = parser.parse_args()
    seeds = itertools.count(options.seed)
    seeds = (seed for seed in seeds if workload_of(seed).__name__ in options.only)
    by_workload, total, at_risk, going = {name: Counter() for name in options.only}, Counter(), [], {}
    began = time.monotonic()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or thousands of processes compile the same modules
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(options.at_once) as executor:
        recorder = disk.build_recorder(folder)
        remote.share_bundle(folder)
        while (more := total["faults"] < options.faults and total["failed"] < 3) or going:
            while more and len(going) < options.at_once:
                seed = next(seeds)
                future = executor.submit(play, seed, recorder, options.leave_out, options.per_batch)
                going[future] = workload_of(seed).__name__
            for future in wait(going, return_when=FIRST_COMPLETED).done:
                counts, ages = future.result()
                by_workload[going.pop(future)] += counts
                total, at_risk = total + counts, at_risk + ages
            print(", ".join(f"{name} {total[name]:,}" for name in ("faults", "scenarios", "failed")), flush=True)
    print_table(by_workload | {"All": total})
    print(", ".join(f"{name} {total[name]:,}" for name in sorted(total.keys() - set(COLUMNS))))
    print(f"That took {(time.monotonic() - began) / 60:.1f} minutes.")
    if at_risk:
        middle, most = statistics.median(at_risk), max(at_risk)
        print(
            f"The oldest result that a power cut could take was {middle:.1f} s old as a rule, and {most:.1f} s at most."
        )
    return total["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
