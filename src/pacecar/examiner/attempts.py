"""Judges an attempt by its files, and by its job's own rules."""

from __future__ import annotations

from pacecar.core import records
from pacecar.core.patience import TooSlow, cpu_limit
from pacecar.examiner import sharing
from pacecar.supervisor import judging
from pacecar.supervisor.judging import Case, Verdict
from pacecar.view.batches import BatchView
from pacecar.view.tasks import TaskView

_RULE_SECONDS = 5.0


def judge(view: BatchView, index: int) -> Verdict:
    task = TaskView(view, index)
    if (case := task.case()) is None:
        return {"state": "failed", "cause": "infrastructure", "reason": "the record of its end was damaged"}
    return judging.guarded(lambda: _judge(task, case))


def _judge(task: TaskView, case: Case) -> Verdict:
    if case.ending.outcome == records.BAD:
        return _failure(case)
    if reason := sharing.shared_file(task, case):
        return {"state": "failed", "cause": "config", "reason": reason}
    if case.job.has_history_gates:
        from pacecar.examiner import regressions

        return regressions.judge(task, case)
    return case.verdict()


def _failure(case: Case) -> Verdict:
    try:
        with cpu_limit(_RULE_SECONDS):
            return case.verdict()
    except TooSlow:
        verdict = case.failure(rules=())
        warning = "its failure_rules were too slow on this log, and were given up. Avoid nested repeats"
        return verdict | {"warnings": [*(verdict["warnings"] or ()), warning]}
