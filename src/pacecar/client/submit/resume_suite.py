"""Decides which passes of a suite still stand after it has been edited."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pacecar.client.submit.resume import MapResume, pair
from pacecar.core import code_digests, ranges
from pacecar.core.errors import ConfigError
from pacecar.core.plan import Plan
from pacecar.core.state import FINAL, PASSED, PRUNED
from pacecar.core.units import plural
from pacecar.store import outdated
from pacecar.store.batch_view import BatchView
from pacecar.store.outdated import Definition, Definitions
from pacecar.store.task_view import TaskView

if TYPE_CHECKING:
    from pacecar.client.submit.start import Submission


class SuiteResume(MapResume):
    """Works out the revision that resumes a suite. Its tasks are matched by name, and run again when they change."""

    def __init__(self, view: BatchView, submission: Submission, reuse: bool) -> None:
        self._definitions = Definitions(view.batch_state)
        super().__init__(view, submission, reuse)
        self._today = Definition(self.new, submission.task_names, self.digests)
        self._present = dict(self.earlier(range(self.new.count)))
        self._changes = {task: what for task, was in self._present.items() if (what := self._change(task, was))}

    def _match(self) -> list[int | None] | None:
        before, names = self._definitions[self.old.revision].names, self.submission.task_names
        if left_out := sorted(self.submission.unselected.intersection(before)):
            fix = f"Select all that it has, or run some again with `pacecar retry {self.view.id} TASK`"
            raise ConfigError(f"Cannot resume {self.view.name}: it has {left_out[0]}, which is not selected. {fix}.")
        self._refuse_fewer_trials()
        return None if names[: len(before)] == before else pair(before, names)

    def _refuse_fewer_trials(self) -> None:
        for old in self.view.plan.searches:
            job = self.submission.plan.by_name.get(old.name)
            if not (job and job.search and old.search and job.search.space == old.search.space):
                continue  # it starts afresh
            ran = [task - old.start for task in self.view.state.trials if old.start <= task < old.stop]
            if job.stop - job.start <= max(ran, default=-1):
                lost = f"{job.name} has run {len(ran)} trials, and fewer would lose some"
                raise ConfigError(f"Cannot resume {self.view.name}: {lost}. Ask for at least as many `trials`.")

    def _change(self, task: int, was: int) -> str | None:
        """Name what has changed since the task's last attempt, or since the plan under which it may start one now."""
        state = self.view.state
        last = [attempt for attempt in state.attempts(was)[-1:] if not attempt.outdated]
        since = list(map(self._definitions.of, last))
        since += [] if state.codes[was] in FINAL else [self._definitions[self.old.revision]]
        edited = any(text.endswith(code_digests.EDITED) for attempt in last for text in attempt.warnings or ())
        changes = (self._today.change_since(earlier, task) for earlier in since)
        return next(filter(None, changes), "script" if edited else None)

    def _same_code(self, task: int, was: int) -> bool:
        return task not in self._changes

    def _records_nothing(self, new: Plan) -> bool:
        same = (new.jobs, new.contents, new.blocks) == (self.old.jobs, self.old.contents, self.old.blocks)
        return same and super()._records_nothing(new)

    def _outdated(self) -> set[int]:
        if self.new.reuse:
            return set()
        behind = set(outdated.behind_needs(self.view.batch_state))
        stale = {*self._changes, *self.undone, *(task for task, was in self._present.items() if was in behind)}
        # A search meets a need before all its trials have run, and the rest may bring another best.
        codes = self.view.state.codes
        untried = (
            task
            for task, was in self._present.items()
            if self.new.job(task).search and codes[was] not in (PASSED, PRUNED)
        )
        return stale.union(ranges.each(self.new.downstream(ranges.pack([*stale, *untried])))).intersection(
            self._present
        )

    def _report(self, new: Plan) -> None:
        stale = set(ranges.each(new.outdated))
        passed = {task for task, was in self._present.items() if self.view.state.codes[was] == PASSED}
        parts = list(dict.fromkeys(f"{new.job(task).name} ({what})" for task, what in self._changes.items()))
        changes = [f"changed: {_some(parts)}" if parts else "the commands and their scripts are unchanged"]
        if lost := passed.intersection(stale).difference(self.undone):
            changes.append(f"{plural(len(lost), 'pass')} outdated")
        if removed := self.old.count - len(self.old.tasks_of(map(new.id_of, range(new.count)))):
            changes.append(f"{plural(removed, 'task')} removed")
        unfinished = (TaskView(self.view, self._present[task]) for task in sorted(stale - passed))
        if saved := [task.name for task in unfinished if task.cause != "gate" and task.has_checkpoint]:
            changes.append(f"the checkpoint of {_some(saved)} is set aside, where `--reuse` would have kept it")
        self._print(new, len(passed - stale), changes)


def _some(items: list[str]) -> str:
    return ", ".join(items[:3]) + (f" and {len(items) - 3:,} more" if items[3:] else "")
