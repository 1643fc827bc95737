"""A task's measures over its runs: their values, the bounds then in force, and their lasting shifts."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from pacecar.analysis import gates
from pacecar.analysis.gates import Measure
from pacecar.analysis.gates.model import Bound
from pacecar.core.errors import ConfigError, suggest
from pacecar.core.verdicts import GateResult
from pacecar.history import baselines
from pacecar.history.model import Acceptance, Run
from pacecar.history.queries import MeasuredRun

_RECENT = 100  # runs. Over more, the search grows too cautious to see a small shift
_last = lru_cache(maxsize=4096)(Measure)  # a suite's tasks share their metrics, and a measure caches its key


def measures_of(runs: Sequence[MeasuredRun]) -> list[Measure]:
    """List the runs' measures: first what gates measured, then each metric's last value, then times."""
    latest = runs[::-1][:10]
    names = sorted(
        dict.fromkeys(name for row in latest for name, summary in row.metrics.items() if "last" in summary),
        key=lambda name: (name in ("step", "epoch"), name in gates.BUILT_IN),
    )
    gated = [gates.parse_measure(key) for row in latest for key in row.measures]
    gated_metrics = {measure.metric for measure in gated}
    return list(dict.fromkeys([*gated, *(_last(name) for name in names if name not in gated_metrics)]))


def choose(runs: Sequence[MeasuredRun], text: str) -> Measure:
    """Find the measure that a user named. A bare metric means what its gate measures, if it has a gate."""
    known = measures_of(runs)
    by_key = [measure for measure in known if text == measure.key]
    if matches := by_key or [measure for measure in known if text == measure.metric]:
        return matches[0]
    if any(row.value(parsed := gates.parse_measure(text)) is not None for row in runs):
        return parsed
    keys = [measure.key for measure in known]
    raise ConfigError(f"History has no {text!r} for this task. {suggest(text, keys, 'metrics')}")


def comparable(runs: Sequence[MeasuredRun]) -> list[MeasuredRun]:
    """Return the official runs that ran to their end, and have the same hardware and variables as the latest one."""
    sound = [row for row in runs if row.run.official and (row.run.state == "passed" or row.run.cause == "gate")]
    if not (full := [row for row in sound if not row.run.smoke] or sound):
        return []
    last = ([row for row in full if not row.run.overridden] or full)[-1].run
    same_hardware = [row for row in full if row.run.hardware in (None, last.hardware)]
    return [row for row in same_hardware if row.run.variables in (None, last.variables)]


class Shift(NamedTuple):
    before: float
    after: float
    last_before: Run
    first_after: Run


def shifts(runs: Sequence[MeasuredRun], measure: Measure) -> list[Shift]:
    """Find the lasting changes of level in the recent comparable runs."""
    points = [(row.run, value) for row in comparable(runs) if (value := row.finite(measure)) is not None][-_RECENT:]
    if len(points) < 2:
        return []
    from pacecar.analysis.trends import find_changes

    return [
        Shift(change.before, change.after, points[change.index - 1][0], points[change.index][0])
        for change in find_changes([value for _, value in points])
    ]


def changes(runs: Sequence[MeasuredRun], measure: Measure) -> list[dict[str, Any]]:
    """Return the shifts as JSON. Each lies between `good_commit`, the last commit before it, and `commit`."""
    return [
        {
            "metric": measure.key,
            "before": shift.before,
            "after": shift.after,
            "batch": shift.first_after.batch,
            "created": shift.first_after.created,
            "good_commit": shift.last_before.commit,
            "commit": shift.first_after.commit,
        }
        for shift in shifts(runs, measure)
    ]


def unsteadiness(runs: Sequence[MeasuredRun], measure: Measure) -> float:
    """Return the spread of the last 20 values, as a share of their level."""
    values = [value for row in comparable(runs) if (value := row.finite(measure)) is not None][-20:]
    if len(values) < 2 or not (spread := statistics.pstdev(values)):
        return 0.0
    return spread / max(abs(statistics.fmean(values)), spread / 100)


_COSTS = ("time.total", "time.run", "time.startup", "time.queued", "memory.peak")


class Point(NamedTuple):
    run: Run
    value: float
    low: float | None  # of the band that it was compared with
    high: float | None
    broken: bool


def gate_results(row: MeasuredRun, measure: Measure) -> list[GateResult]:
    """Return the results of the run's gates on this measure."""
    return [gate for gate in row.gates if _measure_of(gate) == measure.key]


def _measure_of(result: GateResult) -> str | None:
    return _key(result.get("measure"), result["gate"])


@lru_cache(maxsize=1024)
def _key(measure: str | None, gate: str) -> str | None:
    """Return the key of a gate's measure, or None for a history gate that found no value and so names no measure."""
    with contextlib.suppress(ConfigError, ValueError):
        return (gates.parse_measure(measure) if measure else gates.parse(gate).measure).key
    return None


def points(runs: Sequence[MeasuredRun], measure: Measure) -> list[Point]:
    series = []
    for row in runs:
        if (value := row.value(measure)) is not None:
            results = gate_results(row, measure)
            bands = ((float(gate["low"]), float(gate["high"])) for gate in results if "low" in gate)
            low, high = next(bands, (None, None))
            series.append(Point(row.run, value, low, high, any(gate["status"] == "fail" for gate in results)))
    return series


def thresholds(latest: MeasuredRun, measure: Measure) -> list[Bound]:
    texts = [gate["gate"] for gate in gate_results(latest, measure) if "measure" not in gate]
    return [bound for text in texts for bound in gates.parse(text).bounds]


def ranked_measures(runs: Sequence[MeasuredRun], stat: str | None) -> tuple[list[Measure], list[Measure]]:
    """Return the metrics, out of bounds first and then the least steady; and the times and memory without a gate.

    `stat` takes the place of the last value, or the gate's statistic, for each metric that has many values in a run.
    """
    if not (alike := comparable(runs) or runs):
        return [], []
    latest, known = alike[-1], measures_of(runs)
    judged = [(_measure_of(gate), gate["status"]) for gate in latest.gates]
    gated, broken = {key for key, _ in judged}, {key for key, status in judged if status == "fail"}
    costs = [measure for name in _COSTS for measure in known if measure.key == name and name not in gated]
    ranks: dict[Measure, tuple[bool, float]] = {}
    for measure in known:
        if measure.key in gated or measure.metric not in gates.BUILT_IN:
            many = latest.metrics.get(measure.metric, {}).get("count", 1) > 1 and not measure.target
            shown = replace(measure, stat=stat, skip=0) if stat and many and stat != measure.stat else measure
            ranks.setdefault(shown, (measure.key not in broken, -unsteadiness(alike[-20:], shown)))
    return sorted(ranks, key=ranks.__getitem__), costs


def unaccepted_regression(latest: MeasuredRun, measure: Measure, accepted: Sequence[Acceptance]) -> str | None:
    """Return the measure as its gate spells it, if the run regressed in it and that can be accepted."""
    run = latest.run
    known = {level.measure for level in accepted if (level.batch, level.position) == (run.batch, run.position)}
    own = list(filter(baselines.has_own_baseline, gate_results(latest, measure)))
    regressed = baselines.regressed(own) if run.regressed and run.official else {}
    return next((text for text in regressed if text not in known), None)
