"""Baselines, which history gates compare a run with: comparable official runs since a level was last accepted."""

from __future__ import annotations

import getpass
import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from pacecar.analysis import gates
from pacecar.core.debug_log import Logger
from pacecar.core.plan import HistoryGate
from pacecar.core.verdicts import GateResult
from pacecar.history import queries
from pacecar.history.database import History
from pacecar.history.model import Acceptance, Run, TaskIdentity, key_of
from pacecar.history.queries import MeasuredRun
from pacecar.history.schema import acceptances, runs

if TYPE_CHECKING:  # it loads NumPy, which recording and listing do without
    from pacecar.analysis.history_gates import GateHistory

MAX_RUNS = 200  # in a baseline, unless its window says more
_MAX_REGRESSED = 5  # of the latest regressed runs, whose values show where a lasting regression lies
_YOUNG_POINTS = 30  # after which an accepted level is found as any other is
_log = Logger(__name__)


def comparable_to(identity: TaskIdentity) -> list[Any]:
    """Return the SQL conditions that pick the runs which are comparable with this identity."""
    unknown = runs.c.variables.is_(None)
    same = runs.c.variables == identity.variables if identity.variables is not None else sa.true()
    hardware = (
        sa.or_(runs.c.hardware.is_(None), runs.c.hardware == identity.hardware) if identity.hardware else sa.true()
    )
    return [runs.c.smoke == identity.smoke, hardware, same if identity.overridden else sa.or_(unknown, same)]


def for_gates(
    history: History, identity: TaskIdentity, wanted: Sequence[HistoryGate], batch: str, now: float
) -> list[GateHistory]:
    """Look up each gate's baseline. They leave out `batch`, the one being judged, which a retry may have recorded."""
    series = cache(partial(_Series, history, identity, batch))  # a task's gates mostly read the same runs
    return [_baseline(series(gate.baseline, gate.since, gate.runs or MAX_RUNS), gate, now) for gate in wanted]


class _Series:
    """The runs that gates with one `baseline`, `since` and window compare with, whatever they measure."""

    def __init__(
        self, history: History, identity: TaskIdentity, batch: str, other: str | None, since: float | None, most: int
    ) -> None:
        self.history, self.identity, self.batch = history, identity, batch
        self.task, self.most = other or identity.task, most
        alike = [runs.c.smoke == identity.smoke] if other else comparable_to(identity)
        self._conditions = [runs.c.created >= (since or 0), *alike]
        self._accepted = {acceptance.measure for acceptance in accepted(history, identity.name, self.task)}
        self.passes = self._fetch(most, runs.c.batch != batch, runs.c.in_baseline)
        self.latest = [] if other else self._fetch(_MAX_REGRESSED, runs.c.batch != batch, runs.c.official)

    def last_accepted(self, measure: str) -> list[MeasuredRun]:
        """It may be of the batch being judged: a retry after `accept` is held against the new level."""
        if measure not in self._accepted:
            return []
        same_run = acceptances.c.batch == runs.c.batch, acceptances.c.position == runs.c.position
        return self._fetch(1, sa.exists().where(*same_run, acceptances.c.measure == measure))

    def _fetch(self, most: int, *more: Any) -> list[MeasuredRun]:
        return queries.runs_of_task(self.history, self.identity.name, self.task, most, *self._conditions, *more)


def _baseline(series: _Series, gate: HistoryGate, now: float) -> GateHistory:
    from pacecar.analysis.history_gates import GateHistory

    history, identity, measure = series.history, series.identity, gates.parse_measure(gate.measure)

    def measured(rows: list[MeasuredRun]) -> list[tuple[float, float, MeasuredRun]]:
        return [(row.run.created, value, row) for row in rows if (value := row.finite(measure)) is not None]

    level, passes = measured(series.last_accepted(gate.measure)), measured(series.passes)
    acceptance = accepted_of(history, level[0][2].run).get(gate.measure) if level else None
    start, points = level[0][0] if acceptance else -1.0, [point[:2] for point in passes]
    if acceptance:
        after = [(start, value) for value in acceptance.seen] + [point for point in points if point[0] >= start]
        points = [point for point in points if point[0] < start] + at_one_level(after, acceptance)
    points = points[-series.most :]
    latest = [point for point in measured(series.latest)[::-1] if point[0] > start]
    regressions = [value for _, value, _ in takewhile(lambda run: gate.measure in regressed(run[2].gates), latest)]
    if gate.seconds and points:  # while the task fails, the window stands still: else the good runs would age out
        end = now if all(run[2].run.in_baseline for run in latest[:1]) else points[-1][0]
        points = [point for point in points if point[0] >= end - gate.seconds]
    values, earlier = [value for at, value in points if at >= start], [value for at, value in points if at < start]
    baseline = GateHistory(values, earlier, regressions)
    baseline.accepted = [value for at, value in points if at == start]
    _add_evidence(baseline, gate, [row for _, _, row in latest], [row for _, _, row in reversed(passes)])
    if len(points) < (gate.min_history or 5):
        baseline.note = _why_short(history, identity, gate, series.batch)
    since = f"the level accepted in batch {level[0][2].run.batch}" if level else "the start"
    _log.debug(
        "%s: the baseline of %s is %d values of %s since %s", identity.task, measure, len(values), series.task, since
    )
    return baseline


def _add_evidence(
    baseline: GateHistory, gate: HistoryGate, latest: list[MeasuredRun], passes: list[MeasuredRun]
) -> None:
    """Fill in the evidence that the last judged run left, and the passes behind it. Both lists are newest first."""
    from pacecar.analysis import history_gates

    left = (history_gates.evidence_in(row.gates, gate) for row in latest)
    baseline.evidence = next((amount for amount in left if amount is not None), 0.0)
    for row in passes[: len(baseline.values)]:
        if (history_gates.evidence_in(row.gates, gate) or 0.0) * baseline.evidence <= 0:
            baseline.good_commit = row.run.commit if baseline.suspects else None
            break
        baseline.suspects += 1


def at_one_level(points: list[tuple[float, float]], acceptance: Acceptance) -> list[tuple[float, float]]:
    """Choose, from the times and values since an acceptance, those that make the level.

    A young level has too few points to tell an outlier, so a return to the old level would be averaged with it. Better
    values therefore wait until enough of them in a row make a level of their own.
    """
    from pacecar.analysis import history_gates, trends

    if not (old := acceptance.gate) or len(points) > _YOUNG_POINTS:
        return points
    reach, worse = history_gates.reach(acceptance.value, old), math.copysign(1, acceptance.value - old["level"])
    better = [
        at >= len(acceptance.seen) and (acceptance.value - point[1]) * worse > reach for at, point in enumerate(points)
    ]
    for at in range(len(points)):
        if sum(better[at : at + trends.MIN_HISTORY]) == trends.MIN_HISTORY:
            return points[at:]
    return [point for point, waits in zip(points, better, strict=True) if not waits]


def regressed(judged: list[GateResult]) -> dict[str, float]:
    """Return the values of the gates that failed against history, by measure."""
    return {gate["measure"]: gate["value"] or 0.0 for gate in judged if "trend" in gate and gate["status"] == "fail"}


def good_commit(judged: list[GateResult]) -> str | None:
    """Return the last good commit of a regression that began in runs which still passed, or else None."""
    return next((gate["good_commit"] for gate in judged if gate["status"] == "fail" and "good_commit" in gate), None)


def has_own_baseline(result: GateResult) -> bool:
    """Say whether a gate compares with its task's history. Only its text tells: else that ends "TASK's history"."""
    return "'s history" not in result["gate"]


def _why_short(history: History, identity: TaskIdentity, gate: HistoryGate, batch: str) -> str:
    """Explain a short baseline: the task that it names has no history, or this run differs from the earlier ones."""
    name, others = identity.name, [runs.c.in_baseline, runs.c.batch != batch]
    if gate.baseline:
        known = queries.runs_of_task(history, name, gate.baseline, 1, *others)
        return "" if known else f"{gate.baseline} has no history in {name}"
    unlike = queries.runs_of_task(history, name, identity.task, 1, *others, sa.not_(sa.and_(*comparable_to(identity))))
    if not unlike:
        return ""
    run = unlike[0].run
    new, old = identity.variables or {}, run.variables or {}
    changed = [key for key in new | old if new.get(key) != old.get(key)]
    changes = [f"{key} is {new.get(key)} and was {old.get(key, 'not set')}" for key in changed]
    if run.hardware not in (None, identity.hardware):
        changes.append(f"the hardware is {identity.hardware} and was {run.hardware}")
    if run.smoke != identity.smoke:
        changes.append(f"this is {'' if identity.smoke else 'not '}a smoke run")
    return f"a new series: {'; '.join(changes)}"


def accepted_of(history: History, run: Run) -> dict[str, Acceptance]:
    query = acceptances.select().filter_by(batch=run.batch, position=run.position)
    return {acceptance.measure: acceptance for acceptance in history.fetch(Acceptance, query)}


def accepted(history: History, name: str, task: str) -> list[Acceptance]:
    return history.fetch(Acceptance, acceptances.select().filter_by(key=key_of(name, task)).order_by("created"))


def accepted_under(history: History, name: str) -> list[Acceptance]:
    """Return the acceptances of all the tasks in the batches with this name."""
    is_of_name = sa.exists().where(runs.c.key == acceptances.c.key, runs.c.name == name)
    return history.fetch(Acceptance, acceptances.select().where(is_of_name).order_by(acceptances.c.created))


def accepted_in(history: History, batch: str) -> list[Acceptance]:
    """Return every acceptance, from any batch, of the tasks that this batch has."""
    of_its_tasks = acceptances.c.key.in_(sa.select(runs.c.key).where(runs.c.batch == batch))
    return history.fetch(Acceptance, sa.select(acceptances).where(of_its_tasks).order_by(acceptances.c.created))


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
