"""Gets the verdicts that the supervisor cannot reach by itself, and puts them on record."""

from __future__ import annotations

import os
import time
from functools import partial
from typing import Any

from pacecar.core.plan import MOST_RECORDED
from pacecar.core.processes import Identity
from pacecar.core.state import OPEN
from pacecar.core.strict_json import plain
from pacecar.store.attempts import EndingReader
from pacecar.store.samples import Samples
from pacecar.supervisor.books import Books
from pacecar.supervisor.examining import Examiner
from pacecar.supervisor.intake import Intake
from pacecar.supervisor.judging import Verdict
from pacecar.verdicts import gates, scores


class Verdicts:
    def __init__(self, books: Books, intake: Intake) -> None:
        self._books, self._state, self._intake = books, books.state, intake
        self.examiner = Examiner(books.folder)
        self._asked: set[int] = set()
        self._recorded = 0
        self._no_answer = f"the process that judges kept dying; see {books.folder.own_log}"

    def prepare(self) -> None:
        if self._state.any(*OPEN) and self._records_now():
            self.examiner.ask(lambda answer: None, "prepare")

    def ask_about_attempts(self) -> None:
        for task in sorted(self._state.unjudged - self._asked):
            process = (self._state.workers[self._state.running[task].worker].handle or {}).get("process")
            if process and Identity(*process).before_restart:  # its files may have lost their ends
                reason = "the machine restarted before it was judged"
                self._settle(task, {"state": "failed", "cause": "infrastructure", "reason": reason, "counted": False})
                continue
            self._asked.add(task)
            self.examiner.ask(partial(self._settle, task), "attempt", task)

    def conclude(self) -> bool:
        """Once every task has ended. True when nothing is left to do before the batch's end."""
        state, plan = self._state, self._books.plan
        if self.examiner.busy or state.ended is not None:
            return not self.examiner.busy
        if (how := plan.evaluating) and state.batch_gates is None:
            rows = Samples(state, EndingReader(self._books.folder)).rows(plan.current)
            seconds = time.time() - plan.created if plan.current[0].step is not None else state.elapsed(time.time())
            metrics, judged = scores.judge(rows, how.gates, how.max_errors, seconds)
            judged += [gates.Unjudged("it was cancelled before its end").verdict("ran to its end")] * state.cancelled
            self._books.record("scored", evaluation=how.evaluation, metrics=plain(metrics), gates=plain(judged))
        if plan.batch_gates and state.batch_gates is None and not state.cancelled:
            self.examiner.ask(self._judged, "batch")
        elif self._recorded < state.revision and self._records_now():
            self._recorded = state.revision
            self.examiner.ask(self._note, "record")
        return not self.examiner.busy

    def record_afterwards(self) -> None:
        """Once the batch has ended. Should this fail, the next command that reads history does it."""
        if self._recorded < self._state.revision and self._is_recorded():
            self.examiner.ask(lambda answer: None, "record")

    def _is_recorded(self) -> bool:
        """A map on this machine's own history is recorded by whoever next reads that, which costs it no time."""
        plan = self._books.plan
        if plan.rounds and plan.rounds[0].step is not None:
            return False
        return bool(plan.database or plan.recipe or plan.alerting or any(job.has_history_gates for job in plan.jobs))

    def _records_now(self) -> bool:
        """A large suite takes seconds to record, so its end waits only if something may depend on that."""
        plan = self._books.plan
        needed = plan.database or plan.alerting or plan.inline or self._state.failures or os.environ.get("CI")
        return self._is_recorded() and bool(needed or plan.count <= MOST_RECORDED)

    def _note(self, answer: dict[str, Any] | None) -> None:
        for message in [self._no_answer] if answer is None else answer.get("warnings", ()):
            self._books.record("warn", message=message)
        if answer and answer.get("triaged"):
            self._books.record("triaged", notes=answer["triaged"])

    def _settle(self, task: int, verdict: Verdict | None) -> None:
        self._asked.discard(task)
        # Not `infrastructure`: running the job again would not help.
        verdict = verdict or {"state": "failed", "cause": "config", "reason": self._no_answer}
        self._intake.settle(task, self._state.running[task], verdict)

    def _judged(self, judged: list[dict[str, Any]] | None) -> None:
        problem = gates.Unjudged(self._no_answer, "error")
        self._books.record("judged", gates=judged or list(map(problem.verdict, self._books.plan.batch_gates)))
