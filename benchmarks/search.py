"""Searches and the Executor, on 2 workers. Usage: search.py [--small] [pruning] [busy] [submit] [tune]

`tune` runs only when it is named, through tests/clusters/run.sh ray. `--small` tries the parts, and publishes nothing.
"""

import json
import os
import statistics
import sys
from pathlib import Path

from harness import Table, fresh, in_turns, seconds, show, typical

HERE = Path(__file__).resolve().parent
WORKERS = 2


def command(*arguments):
    return [sys.executable, HERE / "trials.py", *arguments]


def pruning(small):
    seeds, trials, epochs = (2, 6, 10) if small else (10, 30, 40)

    def search(prune, seed):
        with fresh() as place:
            seconds([sys.executable, HERE.parent / "examples/digits/prepare.py", "."], place)
            seconds(command("digits", prune, seed, trials, epochs), place)
            best, steps = (Path(place["cwd"], name) for name in ("best", "steps"))
            return float(best.read_text()), steps.stat().st_size / (trials * epochs)

    table = Table("search-pruning", "`prune`", "Best accuracy", "Share of the steps", "Target")
    for prune in ("none", "asha"):
        bests, shares = zip(*(search(prune, seed) for seed in range(seeds)), strict=True)
        best, noise, share = statistics.mean(bests), statistics.stdev(bests), statistics.mean(shares)
        if prune == "none":
            least, target = best - noise, ""
        else:
            target = table.target(f"at least {least:.2%}, in at most 40%", best >= least and share <= 0.4)
        spread = f" ({min(shares):.0%} to {max(shares):.0%})" * (prune != "none")
        table.add(prune, f"{best:.2%} ± {noise:.2%}", f"{share:.0%}{spread}", target)
    return table


def unequal(*arguments):
    """Returns the whole process's time, and how busy the workers were from the first step to the last."""
    with fresh() as place:
        took = seconds(command(*arguments), place)
        steps = [json.loads(line) for line in Path(place["cwd"], "steps").read_text().splitlines()]
    spans = dict(steps)  # from when each trial began, to the end of its last step
    return took, sum(end - began for began, end in spans.items()) / WORKERS / (max(spans.values()) - min(spans))


def busy(small):
    table = Table("search-busy", "`prune`", "Whole process", "Workers busy", "Target")
    for prune in ("none", "asha"):
        took, share = unequal("with_pacecar", 6 if small else 60, prune)
        table.add(prune, show(took), f"{share:.1%}", table.target("at least 95%", share >= 0.95))
    return table


def tune(small):
    if os.environ.get("TEST_ENGINE") != "ray":
        sys.exit(f"Ray Tune needs the test cluster: tests/clusters/run.sh ray {sys.executable} {__file__} tune")
    table = Table("search-tune", "The same search", "Whole process", "Workers busy", "Target")
    trials = 6 if small else 60
    (ours, our_share), (theirs, their_share) = unequal("with_pacecar", trials, "none"), unequal("with_tune", trials)
    table.add("pacecar", show(ours), f"{our_share:.1%}", table.target("sooner", ours < theirs))
    table.add("Ray Tune", show(theirs), f"{their_share:.1%}", "")
    return table


def submit(small):
    count, rounds = (100, 1) if small else (10_000, 7)
    table = Table("search-submit", "Work", "`pacecar.Executor`", "`ProcessPoolExecutor`", "Ratio (range)", "Target")
    ours, theirs = in_turns([command("submit", tool, count) for tool in ("pacecar", "stdlib")], rounds)
    table.add(f"{count:,} `submit` calls", typical(ours), typical(theirs), *table.ratio(ours, theirs, 1.5))
    return table


def main(words):
    parts, small = {part.__name__: part for part in (pruning, busy, submit, tune)}, "--small" in words
    if set(words) - {"--small", *parts}:
        sys.exit(__doc__)
    tables = (parts[name](small) for name in [word for word in words if word in parts] or list(parts)[:-1])
    return max([0 if small else table.publish() for table in tables])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
