"""Prints the grids of benchmarks/README.md. Usage: trends.py [SERIES.jsonl SCORE.py]

The two files are the labelled series and their scorer; without them only the seeded simulations run.
"""

import itertools
import runpy
import sys
import time

import numpy as np

from pacecar.analysis import gates, history_gates
from pacecar.analysis.series import Series
from pacecar.analysis.trends import changes, find_changes, judge, judge_by_mean
from pacecar.core.plan import HistoryGate

NOISES = {
    "normal": lambda rng, n: rng.normal(100, 1, n),
    "normal, sd 25% of the level": lambda rng, n: rng.normal(1, 0.25, n),
    "log-normal 0.25": lambda rng, n: rng.lognormal(0, 0.25, n),
    "log-normal 0.5": lambda rng, n: rng.lognormal(0, 0.5, n),
    "Student's t (3)": lambda rng, n: 100 + rng.standard_t(3, n),
    "normal, 3% wild": lambda rng, n: draws("normal", rng, n, wild=0.03, sd=1),
    "mean of the last 3 normals": lambda rng, n: np.convolve(rng.normal(100, 1, n + 2), np.ones(3) / 3, "valid"),
    "rounded to 1 sd": lambda rng, n: rng.normal(0.903, 0.01, n).round(2),
    "rounded to 3 sd": lambda rng, n: rng.normal(0.912, 0.0033, n).round(2),
    "accuracy 0.99 of 1,000": lambda rng, n: rng.binomial(1000, 0.99, n) / 1000,
    "accuracy 0.998 of 1,000": lambda rng, n: rng.binomial(1000, 0.998, n) / 1000,
}
WORSE = {"lower": 1, "higher": -1}
CASES = [
    ("normal", "lower"),
    ("normal", "higher"),
    ("normal, sd 25% of the level", "higher"),
    ("log-normal 0.25", "lower"),
    ("log-normal 0.25", "higher"),
    ("log-normal 0.5", "lower"),
    ("Student's t (3)", "lower"),
    ("rounded to 1 sd", "higher"),
    ("rounded to 3 sd", "higher"),
    ("accuracy 0.99 of 1,000", "higher"),
    ("accuracy 0.998 of 1,000", "higher"),
]
GATE_CASES = [
    ("normal", "lower"),
    ("log-normal 0.25", "lower"),
    ("log-normal 0.5", "lower"),
    ("Student's t (3)", "lower"),
    ("normal, 3% wild", "lower"),
    ("mean of the last 3 normals", "lower"),
    ("rounded to 3 sd", "higher"),
    ("accuracy 0.998 of 1,000", "higher"),
]


def sd_of(noise):
    return NOISES[noise](np.random.default_rng(0), 200_000).std()


def draws(noise, rng, size, wild=0.0, worse=1, sd=0.0):
    """A share `wild` of the values is 10 to 100 standard deviations worse."""
    return NOISES[noise](rng, size) + (rng.random(size) < wild) * rng.uniform(10, 100, size) * worse * sd


def first_night(noise, better, size, histories, wild=0.0, rule=judge):
    """The shares of false alarms, of 6 sd shifts caught, and of each after `confirm: 2`.

    The band does not depend on the value judged, so each history's band is tried on many values.
    """
    rng, sd, worse = np.random.default_rng(size), sd_of(noise), WORSE[better]
    values = draws(noise, rng, 20_000, wild, worse, sd)
    shares = []
    for _ in range(histories):
        _, low, high = rule(draws(noise, rng, size, wild, worse, sd).tolist(), 0.0, better)
        margin = high - values if worse > 0 else values - low
        shares.append([np.mean(margin < 0), np.mean(margin < 6 * sd)])
    shares = np.array(shares)
    return (*shares.mean(axis=0), *(shares * (1 - (1 - shares) ** 2)).mean(axis=0))


def gate(values, better="lower", **options):
    """Which nights are red under a history gate. Its history is kept as history/baselines.py does, with no database.

    A night with three values has `confirm: 2`.
    """
    rule, past, red = HistoryGate("x", "x", better, **options), history_gates.GateHistory(), []
    for night in values:
        failed = []
        for value in np.atleast_1d(night).tolist():
            (series := Series()).add(value)
            result = history_gates.judge(rule, gates.GateInputs({"x": series}), past)
            failed.append(result["status"] == "fail")
            if failed in ([False], [True, True]):
                break
        red.append(result["status"] == "fail")
        before, past.evidence = past.evidence, result.get("evidence", 0.0)
        past.suspects = (past.suspects if before * past.evidence > 0 else 0) + bool(past.evidence and not red[-1])
        past.regressions = [*past.regressions[-4:], value] if red[-1] else []
        past.values = past.values if red[-1] else [*past.values[-199:], value]
    return np.array(red)


def long_runs(noise, better, runs, nights):
    rng = np.random.default_rng(1)
    return np.array([gate(NOISES[noise](rng, nights).tolist(), better) for _ in range(runs)])


def shifted_runs(shift, runs, noise="normal", attempts=1):
    """The red nights after 30 good ones, as the noise is moved by `shift`, in standard deviations."""
    rng, shift = np.random.default_rng(2), np.concatenate([np.zeros(30), shift])[:, None] * sd_of(noise)
    nights = (NOISES[noise](rng, len(shift) * attempts).reshape(-1, attempts) + shift for _ in range(runs))
    return np.array([gate(values)[30:] for values in nights])


def detection(red):
    """The median first red night, and the share of red nights after each run's first."""
    firsts = [run.argmax() + 1 if run.any() else np.inf for run in red]
    after = [night for run in red if run.any() for night in run[run.argmax() + 1 :]]
    return np.median(firsts), np.mean(after) if after else 0.0


def planted(noise, size, shift, count, wild=0.0):
    """The share of series in which find_changes gives just the planted shift, to a point; with none, anything."""
    rng, sd, hits = np.random.default_rng(size), sd_of(noise), 0
    for _ in range(count):
        values, place = draws(noise, rng, size, wild, sd=sd), rng.integers(4, size - 3)
        values[place:] += shift * sd
        found = [change.index for change in find_changes(values.tolist())]
        hits += len(found) == 1 and abs(found[0] - place) <= 1 if shift else bool(found)
    return hits / count


def predict(series):
    return {one["id"]: [change.index for change in find_changes(one["values"])] for one in series}


def cross_validate(series, score):
    """Each group's predictions, by the settings that did best on the other rtt groups within the false-alarm limit."""
    grid = itertools.product([2.0, 2.8, 3.6, 4.4, 5.2], [28, 36, 44, 52, 60])
    tried = [
        {one["id"]: changes.find_cuts(np.array(one["values"], float), changes.Strictness(*long)) for one in series}
        for long in grid
    ]
    predictions = {}
    for group in sorted({one["group"] for one in series}):
        others = [one for one in series if one["source"] == "rtt" and one["group"] != group]
        scores = [score(others, cuts) for cuts in tried]
        best = tried[np.argmax([result["f1"] - (result["fa_per_1000"] > 0.25) for result in scores])]
        predictions |= {one["id"]: best[one["id"]] for one in series if one["group"] == group}
    return predictions


def table(title, head, rows):
    print(f"\n## {title}\n\n| {' | '.join(map(str, head))} |\n{'|---' * len(head)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def pair(false, caught):
    return f"{100 * false:.2f} / {100 * caught:.0f}"


def judge_tables():
    sizes = [5, 10, 20, 50, 100]
    rows = ([*case, *(pair(*first_night(*case, size, 2000)[:2]) for size in sizes)] for case in CASES)
    table("judge: % false alarms / % of 6 sd shifts caught, by history length", ["Noise", "Better", *sizes], rows)

    def three_sd(*arguments):
        return judge_by_mean(*arguments, sd=3)

    rows = []
    for noise, (name, rule) in itertools.product(["normal", "log-normal 0.25"], [("judge", judge), ("3 sd", three_sd)]):
        results = [first_night(noise, "lower", size, 2000, 0.03, rule) for size in (20, 100)]
        rows.append([noise, name, *(pair(*result[i : i + 2]) for result in results for i in (0, 2))])
    table("3% wild outliers", ["Noise", "Rule", "20", "20, confirm 2", "100", "100, confirm 2"], rows)


def gate_tables():
    def false_alarms(case):
        red = long_runs(*case, runs=100, nights=200)
        shares = red[:, 5:20].mean(), red[:, 20:50].mean(), red[:, 50:].mean(), red.mean(axis=1).max()
        return [*case, *(f"{100 * share:.2f}" for share in shares)]

    head = ["Noise", "Better", "Nights 6-20", "21-50", "51-200", "Worst run"]
    table("Gates: % false alarms", head, map(false_alarms, GATE_CASES))

    def step(size, noise, attempts=1):
        red = shifted_runs(np.repeat([size, 0], [60, 2]), 100, noise, attempts)
        first, after = detection(red[:, :60])
        shares = red[:, 0].mean(), red[:, :3].any(axis=1).mean(), after, *red[:, 60:].mean(axis=0)
        name = f"{size} sd" + ", confirm 2" * (attempts > 1)
        return [name, noise, f"{first:g}", *(f"{100 * share:.0f}" for share in shares)]

    steps = [(size, "normal") for size in (2, 3, 4, 6)] + [(3, "log-normal 0.25"), (3, "Student's t (3)")]
    steps.append((3, "normal", 3))
    head = ["Step", "Noise", "First red night", "% red on night 1", "By night 3", "Of later nights", "Fixed, night 1"]
    table("Gates: steps", [*head, "Night 2"], itertools.starmap(step, steps))

    def lasting(name, shift):
        red = shifted_runs(shift, runs=20)
        return [name, f"{detection(red)[0]:g}".replace("inf", "none"), f"{100 * red[:, -50:].mean():.0f}"]

    shifts = {"Step of 3 sd": np.full(300, 3)}
    shifts |= {f"Drift of {rate} sd a night": rate * np.arange(1, 301) for rate in (0.5, 0.1, 0.03, 0.01)}
    head = ["Shift", "First red night", "% red of nights 251-300"]
    table("Gates: lasting shifts", head, itertools.starmap(lasting, shifts.items()))


def change_tables():
    sizes, rows = [10, 20, 50, 100], []
    for noise, wild in [("normal", 0), ("log-normal 0.25", 0), ("rounded to 3 sd", 0), ("normal", 0.03)]:
        cells = [" / ".join(f"{100 * planted(noise, n, shift, 1000, wild):.1f}" for shift in (0, 3, 6)) for n in sizes]
        rows.append([noise + (", 3% wild" if wild else ""), *cells])
    table("find_changes: % with a false change / 3 sd found / 6 sd found, by length", ["Noise", *sizes], rows)


def labelled_table(path, scorer):
    tools = runpy.run_path(scorer)
    series, score = tools["load"](path), tools["score"]
    rtt, tcpd = ([one for one in series if one["source"] == source] for source in ("rtt", "tcpd"))
    start = time.perf_counter()
    found = predict(series)
    speed = sum(len(one["values"]) for one in series) / (time.perf_counter() - start)
    held_out = cross_validate(series, score)
    results = {
        "rtt, defaults": score(rtt, found),
        "rtt, cross-validated": score(rtt, held_out),
        "rtt, predicting nothing": score(rtt, {}),
        "tcpd, defaults": score(tcpd, found),
        "tcpd, cross-validated": score(tcpd, held_out),
        "tcpd, predicting nothing": score(tcpd, {}),
    }
    keys = ["f1", "precision", "recall", "fa_per_1000"]
    rows = ([name, *(f"{result[key]:.3f}" for key in keys)] for name, result in results.items())
    table("find_changes on labelled series", ["Series", "F1", "Precision", "Recall", "False in 1,000 points"], rows)
    print(f"\nfind_changes: {speed:,.0f} points a second.")


def judge_speed():
    history = (np.random.default_rng(0).normal(100, 1, 200) - 10 * (np.arange(200) // 45)).tolist()
    start = time.perf_counter()
    for _ in range(500):
        judge(history, 60.0)
    print(f"\njudge: {(time.perf_counter() - start) * 2:.1f} ms for 200 points with four shifts.")


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    if sys.argv[1:]:
        labelled_table(*sys.argv[1:])
    judge_speed()
    change_tables()
    judge_tables()
    gate_tables()
