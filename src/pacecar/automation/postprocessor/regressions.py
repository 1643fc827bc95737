"""Judges an attempt against its history, and decides whether to run it again to be sure."""

from __future__ import annotations

import math
import os
import time
from itertools import takewhile

from pacecar.analysis import gates, history_gates
from pacecar.analysis.history_gates import GateHistory
from pacecar.core import database_url
from pacecar.core.debug_log import Logger
from pacecar.core.errors import PacecarError
from pacecar.core.plan import HistoryGate
from pacecar.core.verdicts import GateResult, Verdict
from pacecar.history import baselines, batch_summary, recorder
from pacecar.history.database import HistoryUnreachable, connected
from pacecar.store.ended_attempt import PASSING, EndedAttempt
from pacecar.store.task_view import TaskView

_RETRY_PAUSES = (1.0, 2.0, 4.0, 8.0)  # between lookups
_OUTAGE_SECONDS = 60.0  # after those retries have failed, later tasks try only once for this long
_log = Logger(__name__)


class _BaselineLookup:
    """Fetches baselines, with retries while history is unreachable."""

    def __init__(self) -> None:
        self._gave_up_at = -math.inf
        self._caught_up = False

    def fetch(self, task: TaskView, wanted: list[HistoryGate]) -> list[GateHistory]:
        for pause in _RETRY_PAUSES if time.monotonic() - self._gave_up_at > _OUTAGE_SECONDS else ():
            try:
                return self._fetch_once(task, wanted)
            except HistoryUnreachable:
                _log.debug("%s: history is unreachable, trying again in %gs", task.name, pause)
                time.sleep(pause)
        try:
            return self._fetch_once(task, wanted)
        except HistoryUnreachable:
            self._gave_up_at = time.monotonic()
            raise

    def _fetch_once(self, task: TaskView, wanted: list[HistoryGate]) -> list[GateHistory]:
        view = task.batch
        if view.plan.database != database_url.shown():
            raise PacecarError(f"PACECAR_DB is not what it was at submission ({view.plan.database or 'not set'}).")
        with connected() as history:
            if not self._caught_up:
                recorder.catch_up(history, view.history_name, besides=view.id)
                self._caught_up = True
            pasts = baselines.for_gates(history, batch_summary.identity(task), wanted, view.id, time.time())
        if unofficial := batch_summary.why_unofficial(view.plan):
            for past in pasts:
                past.note = "; ".join(filter(None, [unofficial.sentence, past.note]))
        return pasts


_lookup = _BaselineLookup()


def judge(task: TaskView, ended: EndedAttempt) -> Verdict:
    """Judge all the gates of a job that has a history gate. A `suspect` verdict has the task run again."""
    wanted = [gate for gate in ended.job.gates if not isinstance(gate, str)]
    problem = None
    try:
        pasts = iter(_lookup.fetch(task, wanted))
    except PacecarError as error:
        problem = gates.NoValue(str(error), "error")
    judged = []
    for gate in ended.job.gates:
        if isinstance(gate, str):
            judged.append(gates.judge(gates.parse(gate), ended.gate_inputs))
        elif problem:
            judged.append(history_gates.without_history(gate, ended.gate_inputs, problem))
        else:
            judged.append(history_gates.judge(gate, ended.gate_inputs, next(pasts)))
    again = _confirm(task, judged)
    verdict = ended.by_gates(judged)
    verdict["warnings"] = [*(verdict["warnings"] or ()), *_warnings(task, judged)] or None
    if again:
        _log.debug("%s: running it again, to confirm a regression", task.name)
        return verdict | {"suspect": True, "reason": f"{verdict['reason']}. It is run again, to be sure"}
    if problem and all(gate["status"] in PASSING or gate["message"] == str(problem) for gate in judged):
        return verdict | {"cause": "infrastructure", "reason": str(problem), "final": True}
    return verdict


def _confirm(task: TaskView, judged: list[GateResult]) -> bool:
    """Give each history gate the status of most of the runs. Return True while more runs could change the verdict."""
    runs = list(takewhile(lambda attempt: attempt.counted, reversed(task.attempts[:-1])))
    earlier = [attempt.gates or [] for attempt in runs if attempt.suspect]
    most, run_count = task.job.confirm + 1, len(earlier) + 1
    undecided = False
    settled = any(gate["status"] not in PASSING and "trend" not in gate for gate in judged)
    for place, gate in enumerate(judged):
        if "trend" not in gate or not task.job.confirm:
            continue
        votes = sum(run[place].get("trend") == "regressed" for run in (*earlier, judged) if place < len(run))
        confirmed, possible = 2 * votes > most, 2 * (votes + most - run_count) > most
        undecided |= bool(votes) and possible and not confirmed
        settled |= confirmed
        if votes and (confirmed or not possible):
            gate["status"] = "fail" if confirmed else "pass"
            gate["message"] += f" ({'' if confirmed else 'not confirmed: '}worse in {votes} of {run_count} runs)"
        elif votes and gate["status"] == "pass":
            gate["status"] = "fail"
            gate["message"] += f", but it was worse in {votes} of {run_count} runs"
    return undecided and not settled


def _warnings(task: TaskView, judged: list[GateResult]) -> list[str]:
    plan, warnings = task.batch.plan, []
    if any(gate["status"] == "learning" for gate in judged):
        warnings.append("a gate is still LEARNING: it has too little history, and cannot catch a regression yet")
        if os.environ.get("CI") and not plan.database:
            warnings.append("this CI machine keeps its own history. If it starts empty each time, set PACECAR_DB")
    if plan.source.commit and not (plan.source.branch or plan.source.review):
        warnings.append("the checkout is detached, so this run does not enter the baseline. Set PACECAR_BRANCH")
    return warnings
