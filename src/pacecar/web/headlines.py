"""Adds to batches' summaries what their states alone would hide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pacecar.automation.against import report, stored
from pacecar.automation.against.stored import Check
from pacecar.evals import steps
from pacecar.history import headlines
from pacecar.history.database import History
from pacecar.store import home
from pacecar.web.batch_source import BatchSummary, Headline, score_of
from pacecar.web.context import Dashboard

_MARKS = {"red": "failed", "yellow": "waiting", "green": "passed"}


def added(dashboard: Dashboard, batches: Sequence[BatchSummary]) -> list[BatchSummary]:
    def from_history(history: History) -> list[BatchSummary]:
        suites = [one.id for one in recorded if one.passed and one.kind != "evaluation"]
        learning = dashboard.cached(("learning", *suites), lambda: headlines.learning(history, suites))
        figures = headlines.figures(history, [one.id for one in recorded if one.kind == "evaluation"])
        return [replace(one, learning=learning[one.id], score=score_of(figures.get(one.id, {}))) for one in recorded]

    recorded = [batch for batch in batches if batch.learning is None]
    completed = {one.id: one for one in (dashboard.try_history(from_history) if recorded else None) or ()}
    return [_with_headline(completed.get(batch.id, batch)) for batch in batches]


def of_check(check: Check) -> Headline:
    if check.state != "finished":
        words = "being compared with" if check.state == "running" else "stopped in its comparison with"
        return Headline(check.state, f"{words} {check.report['against']}")
    words, _, style = report.outcome(check.report)
    return Headline(
        _MARKS[style], f"{words.removeprefix('is ')} {check.report['against']}", report.count_verdicts(check.report)
    )


def _with_headline(batch: BatchSummary) -> BatchSummary:
    if batch.kind not in ("evaluation", "comparison") or not home.has_id(batch.id):
        return batch
    folder = home.find(batch.id).folder
    if batch.kind == "comparison" and (check := stored.load(folder)):
        return replace(batch, has_check=True, headline=of_check(check) if check.is_branch(batch.id) else None)
    if batch.ended and batch.state == "finished" and steps.may_go_on(folder, batch.ended):
        return replace(batch, headline=Headline("running", "between steps"))
    if batch.state == "finished" and not batch.learning and steps.is_loop(folder):
        return replace(batch, headline=Headline(batch.mark, f"{batch.mark} at its last step"))
    return batch
