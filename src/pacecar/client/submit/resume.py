"""Decides whether a submission may continue an earlier batch, and which of that batch's results it can reuse."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from pacecar.analysis import gates
from pacecar.core import ranges
from pacecar.core.errors import ConfigError, warn
from pacecar.core.plan import Plan
from pacecar.core.state import FAILED, FINAL, PASSED, PRUNED
from pacecar.core.units import plural, show_duration
from pacecar.store import outdated, plans
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView

if TYPE_CHECKING:
    from pacecar.client.submit.start import Submission


class MapResume:
    """Works out the revision that resumes a map. Its tasks are matched by input, and keep their passes."""

    def __init__(self, view: BatchView, submission: Submission, reuse: bool) -> None:
        refuse_other_kind(view, submission.kind)
        old = view.plan_of(plans.newest(view.folder))
        self.view, self.old, self.submission = view, old, submission
        self.stored = plans.Inputs(view.folder, old)
        self.digests, self.old_digests = list(submission.digests()), list(self.stored.digests())
        self.new = with_ids(old, replace(submission.plan, reuse=reuse), self._match())
        if old.smoke != self.new.smoke:
            raise refusal(view, f"it was {'' if old.smoke else 'not '}a smoke run")
        was, now = old.jobs[0].params, self.new.jobs[0].params
        if changed := sorted(key for key in was | now if was.get(key) != now.get(key)):
            raise refusal(view, f"params have changed ({changed[0]} was {was.get(changed[0])!r})")
        self.undone: list[int] = []  # passes that today's gates would not have let through
        self._damaged = len(view.lost_passes())

    def next_revision(self) -> Plan | None:
        """Return the revision, or None if nothing is left to do. Print what is reused."""
        view, new = self.view, self._revision()
        self._report(new)
        done = (
            view.ended
            and view.state.revision == self.old.revision
            and sum(map(view.state.codes.count, (PASSED, PRUNED))) == new.count
        )
        reopens = new.outdated or new.rejudge or self._damaged
        return None if done and not reopens and self._records_nothing(new) else new

    def _records_nothing(self, new: Plan) -> bool:
        return not new.reuse and (new.ids, new.batch_gates) == (self.old.ids, self.old.batch_gates)

    def _match(self) -> list[int | None] | None:
        """Return each task's index in the old plan. None stands for a plan that only appends."""
        if self.digests[: self.old.count] == self.old_digests:
            return None
        if len(self.digests) < self.old.count:
            raise refusal(self.view, f"it has {plural(self.old.count, 'task')}, and this has {len(self.digests):,}")
        matches = pair(self.old_digests, self.digests)
        if self.old.searches:
            raise refusal(self.view, "its space, its metric or its kind of sampler has changed")
        if missing := set(range(self.old.count)).difference(matches):
            index = min(missing)
            raise refusal(self.view, f"the input of task {index} has changed (it was {self.stored.label(index)})")
        return matches

    def earlier(self, tasks: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Yield those of the new plan's tasks that the batch has, each with its present index."""
        plan, new = self.view.plan, self.new
        return ((task, was) for task in tasks if (was := plan.task_of(new.id_of(task))) is not None)

    def _revision(self) -> Plan:
        gated = [job for job in self.new.jobs if job.gates or self._gates_changed(job.name)]
        rejudge = []
        for task, was in self.earlier(task for job in gated for task in range(job.start, job.stop)):
            if self._misses_a_threshold(task, was):
                self.undone.append(task)
            elif self._is_judged_again(task, was):
                rejudge.append(task)
        stale = self._outdated()
        # An inline batch may not have been able to store its inputs.
        appended = not self.old.inline and self.digests[: self.old.count] == self.old_digests
        return replace(
            self.new,
            revision=self.old.revision + 1,
            blocks=self.old.blocks if appended else [],
            outdated=ranges.pack(stale),
            rejudge=ranges.pack(task for task in rejudge if task not in stale),
        )

    def _outdated(self) -> set[int]:
        return set(self.undone)

    def _gates_changed(self, name: str) -> bool:
        old, job = self.old.by_name.get(name, self.old.jobs[0]), self.new.by_name[name]  # a map's job may be renamed
        return old.gates != job.gates or (
            job.has_history_gates and self.old.require_history != self.new.require_history
        )

    def _misses_a_threshold(self, task: int, was: int) -> bool:
        """Tell whether the task passed, and one of today's thresholds would not have let it."""
        if self.new.reuse or self.view.state.codes[was] != PASSED:
            return False
        passed = TaskView(self.view, was)
        added = [text for text in self.new.job(task).thresholds if text not in [gate["gate"] for gate in passed.gates]]
        if not added or not (ended := passed.ended_attempt()):
            return False
        return any(gates.judge(gates.parse(text), ended.gate_inputs)["status"] != "pass" for text in added)

    def _is_judged_again(self, task: int, was: int) -> bool:
        state, job = self.view.state, self.new.job(task)
        if state.codes[was] == PASSED:
            stale = self._gates_changed(job.name) or outdated.unmet_gates(self.new, task, state.attempts(was)[-1])
            return stale and not self.new.reuse
        # One that has not ended may yet do so, under the old gates, before this revision takes effect.
        judged = state.codes[was] not in FINAL or (state.ran_to_its_end(was) and self._same_code(task, was))
        return judged and self._gates_changed(job.name)

    def _same_code(self, task: int, was: int) -> bool:
        failed, job = TaskView(self.view, was), self.new.job(task)
        _, then = failed.as_it_ran(failed.attempts[-1])
        same_setting = (then.env, then.environment) == (job.env, job.environment)
        return same_setting and (then.digest, then.sources) == (job.digest, job.sources)

    def _report(self, new: Plan) -> None:
        made_by = {plan.jobs[0].digest for plan in plans_of_passes(self.view, self.view.plan.span)}
        kept, digest = self.view.state.codes.count(PASSED) - len(self.undone), new.jobs[0].digest
        same = (made_by or {self.old.jobs[0].digest}) == {digest}
        code = "the function is unchanged" if same else "the function has changed"
        code += " since some of them were made" if kept and not same else ""
        other = other_environments(self.view, new)
        stale = kept and kept == new.count and (digest not in made_by or other) and not new.reuse
        self._print(new, kept, [code, *other], stale="result" if stale else None)

    def _print(self, new: Plan, kept: int, changes: list[str], stale: str | None = None) -> None:
        failed = [was for _, was in self.earlier(ranges.each(new.rejudge)) if self.view.state.codes[was] == FAILED]
        changes += [f"today's gates undo {plural(len(self.undone), 'pass')}"] if self.undone else []
        changes += [f"today's gates judge {plural(len(failed), 'failure')} again"] if failed else []
        changes += [f"{plural(self._damaged, 'result')} damaged"] if self._damaged else []
        kept = max(0, kept - self._damaged)
        standing = set(range(new.count)).difference(ranges.each(new.outdated)) if self.view.state.any(PRUNED) else ()
        pruned = sum(self.view.state.codes[was] == PRUNED for _, was in self.earlier(standing))
        reused = plural(kept, "result") + (age_of_results(self.view) if kept else "")
        changes += [f"{pruned:,} pruned, and not run again"] if pruned else []
        report(self.view, reused, "; ".join(changes), f"{new.count - kept - pruned:,}", stale)


def pair(old: Iterable[Hashable], new: Iterable[Hashable]) -> list[int | None]:
    """Return where each new item is among the old. Equal items are paired in order."""
    places = defaultdict(list)
    for index, item in reversed(list(enumerate(old))):
        places[item].append(index)
    return [places[item].pop() if places.get(item) else None for item in new]


def with_ids(old: Plan, new: Plan, matches: list[int | None] | None) -> Plan:
    """Give each task the id of the old one that it matches, or else one that was never used."""
    if matches is None and not old.ids:
        return new
    if matches is None:
        matches = [*range(old.count), *[None] * (new.count - old.count)]
    unused = count(old.ids_used or old.count)
    ids = ranges.in_order(next(unused) if was is None else old.id_of(was) for was in matches)
    return replace(new, ids=ids, ids_used=next(unused))


def refusal(view: BatchView, why: str) -> ConfigError:
    fix = "Use another name, or start afresh without resume"
    return ConfigError(f"Cannot resume {view.name} ({view.id}): {why}. Its results would not match. {fix}.")


def refuse_other_kind(view: BatchView, kind: str) -> None:
    if view.header.kind != kind:
        raise refusal(view, f"it is a {view.header.kind}, and this is a {kind}".replace("a eval", "an eval"))


def report(view: BatchView, reused: str, changes: str, left: str, stale: str | None) -> None:
    """Print what a resume does. `stale` names the results, if changed code has nothing left to run on."""
    print(f"pacecar: resuming {view.name} ({view.id}): reused {reused}; {changes}; {left} to go.", file=sys.stderr)
    if stale:
        fix = "To try the change, use another name, or start afresh without resume"
        warn(f"Every {stale} of {view.name} was made before the change, and nothing is left to run. {fix}.")


def plans_of_passes(view: BatchView, span: tuple[int, int]) -> Iterator[Plan]:
    """Return the revisions under which these tasks passed. The latest may have changed the code, and run nothing."""
    return map(view.plan_of, {view.state.workers[worker].revision for worker in _first_passes(view, span)})


def other_environments(view: BatchView, new: Plan) -> list[str]:
    """Return words for a resume's report, if results that it keeps were made with another Python or other packages."""
    used = (plan.jobs[-1].environment for plan in plans_of_passes(view, view.plan.span))
    return ["some were made in another environment"] * any(one != new.jobs[-1].environment for one in used)


def age_of_results(view: BatchView) -> str:
    places = _first_passes(view, view.plan.span).items()
    stamps = [frame[0].ended for place in places if (frame := view.endings.frame(*place))]
    return f", up to {show_duration(max(0.0, time.time() - min(stamps)))} old" if stamps else ""


def _first_passes(view: BatchView, span: tuple[int, int]) -> dict[str, int]:
    """Return, for each worker, the journal offset of its earliest pass among these tasks."""
    firsts: dict[str, int] = {}
    for (worker, offset), _ in view.state.passes([span]):
        firsts[worker] = min(offset, firsts.get(worker, offset))
    return firsts
