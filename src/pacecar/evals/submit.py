"""Starts an evaluation: as a new batch, as the next step of one, or by resuming or scoring one again."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pacecar.client.submit import control, start
from pacecar.client.submit.resume import refuse_other_kind, with_ids
from pacecar.client.submit.start import Submission
from pacecar.core import ranges
from pacecar.core.errors import ConfigError, warn
from pacecar.core.evals import Round
from pacecar.core.plan import Plan
from pacecar.core.state import PASSED
from pacecar.evals import resume, steps
from pacecar.evals.compile import EvalRequest
from pacecar.store import home, plans
from pacecar.store.batch_view import BatchView
from pacecar.supervisor.requests import RevisionChannel


@dataclass
class _Loop:
    """What this process remembers between an RL loop's steps."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    view: BatchView | None = None
    channel: RevisionChannel | None = None


_loops: dict[tuple[Path, str], _Loop] = defaultdict(_Loop)
os.register_at_fork(after_in_child=_loops.clear)


@contextlib.contextmanager
def started(request: EvalRequest) -> Iterator[BatchView]:
    """Start the request, and yield its batch. The next step of the same loop waits until this block is left."""
    loop = _Loop() if request.step is None else _loops[home.home(), request.name]
    with loop.lock:
        with start.writing(), home.name_locked(request.name) if request.options.resume else contextlib.nullcontext():
            view = _start(request, loop)
        if request.step is not None and view is not loop.view:
            steps.note_caller(view.folder)
        loop.view = view
        yield view
        if request.step is not None:
            from pacecar.history import loops  # SQLAlchemy is slow to load

            loops.record_step(view)
        if keep := request.options.keep:
            _delete_old_outputs(view, keep)


def _start(request: EvalRequest, loop: _Loop) -> BatchView:
    resuming = bool(request.options.resume)
    if known := loop.view if loop.view and loop.view.folder.header.exists() else None:
        known.refresh()
    earlier = known or start.find_earlier(request.name, request.options.name is not None, resuming)
    if earlier and resuming and request.step is None and _has_other_answers(earlier, request):
        earlier, resuming = None, False
    old = earlier and earlier.batch_state.plan_of(plans.newest(earlier.folder, earlier.plan.revision))
    if earlier and old and request.step is not None and old.rounds and (first := old.rounds[0].step) is not None:
        if earlier.phase() in ("running", "held") and (old.inline or not resuming):
            raise ConfigError(f"A step of {request.name} ({earlier.id}) is still running. Give each loop its own name.")
        if resuming and old.rounds[-1].step == request.step and not _has_other_answers(earlier, request):
            return _revise(earlier, old, loop, resume.submission(earlier, old, request))
        if resuming and not known and request.step < (last := old.rounds[-1].step or 0):
            again = f"Steps from {request.step} run again, and replace its scores"
            warn(f"{request.name} had reached step {last}. {again}.")
        if known or resuming or request.step > first:  # else the loop has been started afresh
            return _revise(earlier, old, loop, _new_round(request, old))
    elif earlier and old and resuming:
        refuse_other_kind(earlier, "evaluation")
        return _revise(earlier, old, loop, resume.submission(earlier, old, request))
    start.check((submission := _new_round(request, None)).plan)
    start.report_fresh_start(request.name, earlier, resuming)
    view = start.begin(submission)
    loop.channel = submission.channel
    return view


def _new_round(request: EvalRequest, old: Plan | None) -> Submission:
    """Compile the request as a batch's first evaluation, or as the one after those of the plan `old`."""
    one = Round(0, 0, len(request.rows), request.samples, request.mode, 0, request.step)
    if old:
        last = old.rounds[-1]
        one = replace(one, start=old.count, first_row=last.first_row + last.rows, evaluation=last.evaluation + 1)
    return request.submission(old, [one], request.order())


def _revise(view: BatchView, old: Plan, loop: _Loop, submission: Submission) -> BatchView:
    start.check(plan := submission.plan)
    submission.channel = loop.channel if plan.inline and plan.jobs[-1].env == old.jobs[-1].env else None
    start.revise(view, submission, plan, old)
    loop.channel = submission.channel
    return view


def _has_other_answers(earlier: BatchView, request: EvalRequest) -> bool:
    """Tell whether the batch's answers are of other models or settings, and say so."""
    refuse_other_kind(earlier, "evaluation")
    if request.options.resume == "reuse" or not (changed := resume.changed_settings(earlier, request)):
        return False
    what = f"the model's {', '.join(changed)} changed, so {request.name} is rolled out again"
    print(f"pacecar: {what}. The earlier answers stay in batch {earlier.id}.", file=sys.stderr)
    return True


def rescore(view: BatchView, evaluation: int, request: EvalRequest) -> None:
    """Reopen the scoring tasks of an evaluation that has ended, with the request's score function."""
    view.refresh()
    if not view.ended:
        fix = view.resume_hint() if view.orphaned else "Wait for it, or cancel it"
        raise ConfigError(f"Batch {view.name} ({view.id}) has not ended, so it cannot be scored again. {fix}.")
    old, rounds = view.plan, view.plan.rounds_of(evaluation)
    for task in ranges.each(ranges.where(view.state.codes, [PASSED], [one.rollout_tasks for one in rounds])):
        ending = view.endings.passed(view.batch_state, task)
        if ending and not ending.result and not view.folder.result(ending.task, ending.attempt).exists():
            raise ConfigError(f"Its outputs have been deleted, as by keep=, so {view.name} cannot be scored again.")
    submission = request.submission(old, rounds, resume.stored_order(view, rounds))
    submission.plan = replace(submission.plan, rounds=[_scored(one, evaluation) for one in old.rounds])
    jobs = [  # the rollouts are still the work of the function that made them
        replace(job, digest=was.digest, params=was.params) if job.name == "rollout" else job
        for job, was in zip(submission.plan.jobs, old.jobs, strict=True)
    ]
    reopen = [one.scoring_tasks for one in rounds]
    was, config = resume.config_of(old), resume.config_of(submission.plan)
    config = replace(config, settings=was.settings, code=was.code, digest=was.digest, spent=was.spent)
    if config.scorers:
        keeps_score = rounds[0].scored and config.scorers[0] not in was.scorers
        scorers = list(dict.fromkeys([*was.scorers, *config.scorers]))
        config = replace(config, adds_scores=True, keeps_score=keeps_score, scorers=scorers)
    config = replace(config, unfinished=view.state.halted or was.unfinished)
    plan = replace(with_ids(old, submission.plan, None), eval_config=config)
    submission.plan, submission.more = replace(plan, jobs=jobs, reopen=reopen, reopen_unpassed=False), False
    submission.inputs = lambda folder, start: iter(())
    with start.writing():
        _revise(view, old, _Loop(), submission)


def _scored(one: Round, evaluation: int) -> Round:
    return replace(one, scored=True) if one.evaluation == evaluation else one


def _delete_old_outputs(view: BatchView, keep: int) -> None:
    if kept := view.plan.rounds_of(view.plan.current[0].evaluation - keep + 1):
        control.delete_results(view, kept[0].start)
