"""Finds the two batches that `pacecar compare` means, and tells which of their differences are beyond the noise."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Literal

import sqlalchemy as sa

from pacecar.analysis import gates
from pacecar.core.errors import ConfigError
from pacecar.history import baselines, queries
from pacecar.history.database import History
from pacecar.history.model import BatchRow, Detail, Run, TaskIdentity
from pacecar.history.queries import MeasuredRun
from pacecar.history.schema import batches, runs

Noise = Literal["within", "beyond", "better", "worse"]  # the last two are beyond it too, where a gate gives a direction


def find_pair(
    history: History, a: str, b: str, name: str | None, commit_of: Callable[[str], str | None]
) -> tuple[BatchRow, BatchRow]:
    """Find a batch for each reference. A branch or a commit means its latest batch of a name that both sides have."""
    with contextlib.suppress(ConfigError):
        return queries.find_batch(history, a), queries.find_batch(history, b)
    firsts, seconds = (_candidates(history, reference, name, commit_of) for reference in (a, b))
    for second in seconds:
        if first := next((one for one in firsts if (one.name, one.smoke) == (second.name, second.smoke)), None):
            return first, second
    have = (
        f"{reference} has {', '.join(list(dict.fromkeys(one.name for one in side))[:5])}"
        for reference, side in ((a, firsts), (b, seconds))
    )
    raise ConfigError(f"No suite has run on both: {'; '.join(have)}. To run both now: pacecar run --against {a}")


def _candidates(
    history: History, reference: str, name: str | None, commit_of: Callable[[str], str | None]
) -> list[BatchRow]:
    """Return the batch, or else the branch's or commit's batches, newest first."""
    try:
        return [queries.find_batch(history, reference)]
    except ConfigError as error:
        problem = error
    commit = reference if re.fullmatch(r"[0-9a-f]{7,64}", reference) else commit_of(reference)
    conditions = [batches.c.branch == reference, *([batches.c.commit.startswith(commit)] if commit else [])]
    for condition in conditions:
        query = sa.select(batches).where(condition, batches.c.state == "finished", batches.c.own_name.is_(None))
        query = (query.filter_by(name=name) if name else query).order_by(batches.c.created.desc()).limit(1000)
        if found := history.fetch(BatchRow, query):
            return found
    if commit and commit != reference:
        raise ConfigError(
            f"History has no run of {reference}. To compare with it now: pacecar run --against {reference}"
        )
    raise ConfigError(f"{problem} No branch or commit in history has that name either.")


def against_noise(
    history: History, a: tuple[Run, Detail], b: tuple[Run, Detail], differing: Iterable[str]
) -> dict[str, Noise | None]:
    """Judge the differing metrics, and all gated ones, by the band of the baseline's runs that are like A.

    None means that there are too few of those, or that B ran on other hardware.
    """
    from pacecar.analysis import history_gates, trends  # NumPy is slow to load

    (run, _), sides = a, [MeasuredRun(run, detail.metrics, detail.measures, detail.gates) for run, detail in (a, b)]
    identity = TaskIdentity(run.name, run.task, run.variables, run.hardware, run.smoke, run.overridden)
    conditions = [runs.c.in_baseline, runs.c.batch != b[0].batch, *baselines.comparable_to(identity)]
    alike = None in (run.hardware, b[0].hardware) or run.hardware == b[0].hardware
    past = queries.runs_of_task(history, run.name, run.task, baselines.MAX_RUNS, *conditions) if alike else []
    gated = {gate["measure"]: gate["gate"] for gate in sides[1].gates if "measure" in gate}
    found: dict[str, Noise | None] = {}
    for key in dict.fromkeys([*differing, *gated]):
        measure = gates.parse_measure(key) if any(key in side.measures for side in sides) else gates.Measure(key)
        old, new = (side.finite(measure) for side in sides)
        change, share = history_gates.FLOORS.get(measure.unit, (0.0, 0.0))
        _, low, high = trends.judge(
            [row.finite(measure) for row in past], old, "either", min_change=change, min_share=share
        )
        if old is None or new is None or low is None or high is None:
            found[key] = None
        elif abs(new - old) <= (high - low) / 2:
            found[key] = "within"
        elif key not in gated:
            found[key] = "beyond"
        else:  # a gate that was learning has its direction only in its text
            found[key] = "better" if f"({'higher' if new > old else 'lower'} is better)" in gated[key] else "worse"
    return found
