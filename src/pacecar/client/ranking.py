"""Ranks a batch's tasks, or its configurations across seeds, by a metric."""

from __future__ import annotations

import math
import re
import statistics as plain_statistics
from collections import defaultdict
from typing import Any, NamedTuple

from pacecar.analysis import gates, statistics
from pacecar.analysis.series import flatten
from pacecar.client import results
from pacecar.core import ranges
from pacecar.core.errors import ConfigError, suggest, warn
from pacecar.core.state import PASSED
from pacecar.store import searches
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView


class Ranked(NamedTuple):
    """One task, or with `over` the tasks that differ only in that."""

    tasks: list[int]  # best first
    mean: float
    sd: float | None
    params: dict[str, Any]  # that they were given
    job: str


def check(better: str | None, stat: str) -> None:
    if better not in ("lower", "higher", None):
        raise ConfigError(f"better must be 'lower' or 'higher', not {better!r}.")
    if not statistics.is_statistic(stat):
        raise ConfigError(f"Unknown statistic {stat!r}. {suggest(stat, statistics.NAMES, 'statistics')}")


def objective(view: BatchView, metric: str | None, better: str | None) -> tuple[str, str]:
    """Return the metric and the direction, for which a batch with one search has defaults."""
    own = [job.search for job in view.plan.searches if job.search and metric in (None, job.search.objective)]
    if len(own) == 1:
        return metric or own[0].objective, better or own[0].better
    if metric is None or better is None:
        raise ConfigError("Name a metric, and say whether higher or lower is better.")
    return metric, better


def rank(view: BatchView, metric: str, better: str, stat: str = "last", over: str | None = None) -> list[Ranked]:
    """Rank the tasks that have passed with a finite value, best first."""
    scores, sign = _scores(view, metric, stat), 1 if better == "lower" else -1
    groups: dict[Any, list[int]] = defaultdict(list)
    params = {task: dict(flatten(TaskView(view, task).given_params)) for task in (scores if over else ())}
    for task in sorted(scores, key=lambda task: sign * scores[task]):
        if over and over not in params[task]:
            hint = suggest(over, params[task], "params") if params[task] else "It has no params."
            raise ConfigError(f"Task {view.task_name(task)} was given no {over!r}. {hint}")
        params.get(task, {}).pop(over or "", None)
        groups[(view.plan.job(task).name, repr(sorted(params[task].items()))) if over else task].append(task)
    ranked = []
    for tasks in groups.values():
        values = [scores[task] for task in tasks]
        sd = plain_statistics.stdev(values) if values[1:] else None
        ranked.append(
            Ranked(tasks, math.fsum(values) / len(values), sd, params.get(tasks[0], {}), view.plan.job(tasks[0]).name)
        )
    ranked.sort(key=lambda one: sign * one.mean)
    if (fewer := len(ranked[0].tasks)) < (most := max(len(one.tasks) for one in ranked)):
        warn(f"The best has a value for only {fewer} of {most} values of {over}. The others did not pass, or had none.")
    return ranked


def _scores(view: BatchView, metric: str, stat: str) -> dict[int, float]:
    own = [job for job in view.plan.searches if job.search and job.search.objective == metric and stat == "last"]
    if len(own) == 1:
        if scores := dict(sorted(searches.values(view.state, own[0]))):
            return scores
        raise ConfigError(f"The search has no best trial: {searches.why_no_best(view.state, own[0])}.")
    scores, known = {}, set[str]()
    for index in ranges.each(ranges.where(view.state.codes, [PASSED])):
        series = results.comparable_metrics(TaskView(view, index), metric)
        known |= series.keys()
        if metric in series and (why := gates.mixed_reason(gates.Measure(metric, stat), series[metric])):
            raise ConfigError(f"{why}.")
        if metric in series and math.isfinite(score := statistics.statistic(stat, series[metric].values)):
            scores[index] = score
    if not view.state.any(PASSED):
        counts = view.kind.describe(view.state) or "no tasks"
        raise ConfigError(f"No task passed, so none is the best: {counts}. See `pacecar status {view.id}`.")
    if not scores:
        raise ConfigError(f"No task that passed has a finite {metric!r}. {_missing_hint(metric, known)}".rstrip())
    return scores


def _missing_hint(metric: str, known: set[str]) -> str:
    if metric in known:
        return ""
    if users_own := [name for name in known if not re.match(r"(time|metrics|result)\.\D", name)]:
        return suggest(metric, sorted(known if "." in metric else users_own), "metrics")
    return f"Report it with pacecar.log({{{metric!r}: value}}), or return it in a dict."
