"""Continues an evaluation, so that only what is missing or has changed is paid for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from pacecar.client.submit import resume
from pacecar.client.submit.start import Submission
from pacecar.core import ranges
from pacecar.core.errors import ConfigError
from pacecar.core.evals import EvalConfig, Round, spent_by
from pacecar.core.plan import Plan
from pacecar.core.state import FAILED, PASSED
from pacecar.core.units import plural
from pacecar.evals import spending
from pacecar.evals.compile import EvalRequest
from pacecar.evals.samples import SampleReader
from pacecar.store import plans
from pacecar.store.batch_view import BatchView

_SAME = {True: "is unchanged", False: "has changed"}


def config_of(plan: Plan) -> EvalConfig:
    assert plan.eval_config
    return plan.eval_config


def changed_settings(view: BatchView, request: EvalRequest) -> list[str]:
    """Name the settings of the request's models that differ from those which made the batch's answers."""
    now, changed = request.identity.settings, set[str]()
    for plan in _made_by(view):
        if now and (then := config_of(plan).settings):  # unknown in format 1, and for a Chat that is made on first use
            changed.update(name for name in then | now if then.get(name) != now.get(name))
    return sorted(changed)


def _made_by(view: BatchView) -> list[Plan]:
    """Return the revisions whose rollouts have passed, and that in force if the batch may yet add to them."""
    made = [plan for one in view.plan.current for plan in resume.plans_of_passes(view, one.rollout_tasks)]
    return [*{plan.revision: plan for plan in made}.values(), *([] if view.ended or view.orphaned else [view.plan])]


def stored_order(view: BatchView, rounds: list[Round]) -> list[int]:
    """Return the caller's index of each row, in the order in which the rows were stored."""
    stored = range(rounds[0].first_row, rounds[-1].first_row + rounds[-1].rows)
    return [view.inputs.params(row)["index"] for row in stored]


def submission(view: BatchView, old: Plan, request: EvalRequest) -> Submission:
    """Return the revision that resumes the batch's latest evaluation. Print what is reused."""
    rounds = old.rounds_of(old.rounds[-1].evaluation)
    order = stored_order(view, rounds)
    digests = list(plans.Inputs(view.folder, old).digests(rounds[0].first_row))
    same_rows = [request.digests[index] for index in order if index < len(request.rows)] == digests
    _refuse_changes(view, old, request, rounds, same_rows)
    if (
        same_rows
        and request.samples == rounds[0].samples
        and (request.mode != "all" or len(order) == len(request.rows))
    ):
        made = _appended(old, request, rounds, order)
    else:
        made = _rearranged(view, old, request, rounds, digests)
    new = made.plan

    def moved(tasks: Iterable[int]) -> set[int]:
        return set(new.tasks_of(map(view.plan.id_of, tasks)))

    again = moved(_incomplete(view, request))
    if new_scorer := new.jobs[-1].digest != old.jobs[-1].digest:  # the scores of two functions must not be mixed
        again.update(ranges.each([(r.start if request.score_needs_context else r.middle, r.stop) for r in new.current]))
    # A second chance for those that were scored as out of time would raise the score.
    timed_out = moved(_timed_out(view)) if request.options.on_timeout_score is not None else set()
    kept = (moved(ranges.each(ranges.where(view.state.codes, [PASSED], [view.plan.span]))) - again) | timed_out
    scored = sum(map(new.is_scoring, kept))
    _report(view, old, new, request, len(kept) - scored, scored, new_scorer)
    again.update(set(range(*new.span)) - kept if timed_out else ())
    made.plan = replace(new, reopen=ranges.pack(again), reopen_unpassed=not timed_out)
    return made


def _report(
    view: BatchView, old: Plan, new: Plan, request: EvalRequest, rolled: int, scored: int, new_scorer: bool
) -> None:
    """Say what is reused, or refuse if changed code would have nothing to run on."""
    made_by, identity = _made_by(view) or [old], request.identity
    digests = (config_of(plan).digest or plan.jobs[-2].digest for plan in made_by)
    same = [digest in (identity.digest, identity.apart_from_models) for digest in digests]
    left = len(request.rows) * request.samples - rolled
    stale = not (left or any(same) or request.options.resume == "reuse")
    # The values that a function captures can differ between two runs of one program, so they get only a warning.
    if stale and not any(config_of(plan).code in ("", identity.code) for plan in made_by):
        fix = 'To keep those answers, pass resume="reuse". To roll out again, leave resume out'
        raise ConfigError(
            f"Cannot resume {view.name}: its rollout's code has changed, and every sample is done. {fix}."
        )
    changes = f"the rollout function {_SAME[all(same)]}; the score function {_SAME[not new_scorer]}"
    if new_scorer and any(view.state.codes.count(PASSED, *one.scoring_tasks) for one in view.plan.current):
        changes += f", so everything is {'rolled out and ' * request.score_needs_context}scored again"
    if settings := changed_settings(view, request):
        changes += f"; the model's {', '.join(settings)} changed"
    elif rolled and all(same) and any(plan.jobs[-2].digest != identity.digest for plan in made_by):
        changes += "; the server's address has changed, and is taken to serve the same model"
    changes = "; ".join([changes, *resume.other_environments(view, new)])
    reused = f"{plural(rolled, 'rollout')} and {plural(scored, 'score')}{resume.age_of_results(view)}"
    resume.report(view, reused, changes, plural(left, "rollout"), "rollout" if stale else None)


def _appended(old: Plan, request: EvalRequest, rounds: list[Round], order: list[int]) -> Submission:
    last = rounds[-1]
    if added := request.order(len(order)):
        rounds = [*rounds, replace(last, start=last.stop, first_row=last.first_row + last.rows, rows=len(added))]
    made = request.submission(old, rounds, order + added)
    made.plan = _carrying(resume.with_ids(old, made.plan, None), config_of(old).spent)
    return made


def _rearranged(
    view: BatchView, old: Plan, request: EvalRequest, rounds: list[Round], digests: list[bytes]
) -> Submission:
    """Lay the evaluation out afresh. Each task that has the same row and sample as an old one takes its place."""
    one, order = Round(0, 0, len(request.rows), request.samples, request.mode), request.order()
    made = request.submission(replace(old, blocks=[], rounds=[], jobs=[]), [one], order)
    matches = resume.pair(_keys(rounds, digests), _keys([one], [request.digests[index] for index in order]))
    carried = Counter(config_of(old).spent)
    for task in set(range(view.plan.count)).difference(matches):
        for metrics in spending.of_task(view.batch_state, view.endings, task):
            carried.update(spent_by(metrics))
    made.plan = _carrying(resume.with_ids(old, made.plan, matches), dict(carried))
    return made


def _carrying(plan: Plan, spent: dict[str, float]) -> Plan:
    return replace(plan, eval_config=replace(config_of(plan), spent=spent))


def _keys(rounds: list[Round], digests: list[bytes]) -> Iterator[Hashable]:
    """Yield what each task works on. A scoring task works on its rollouts."""
    for one in rounds:
        rows = digests[one.first_row : one.first_row + one.rows]
        rollouts = [(digest, sample) for digest in rows for sample in range(one.samples)]
        yield from rollouts
        yield from (("score", *rollouts[at : at + one.width]) for at in range(0, len(rollouts), one.width))


def _incomplete(view: BatchView, request: EvalRequest) -> Iterator[int]:
    """Yield the passed tasks that must run again for a sample that got no score."""
    samples, codes = SampleReader(view.batch_state, view.endings), view.state.codes
    for one in view.plan.current:
        for task in range(one.start, one.middle) if one.width > 1 or request.context else ():
            if request.context and codes[one.scorer(task)] == FAILED:
                yield task  # its context is gone
            elif codes[one.scorer(task)] == PASSED and samples.sample(one, task).error:
                yield one.scorer(task)


def _timed_out(view: BatchView) -> Iterator[int]:
    failed = ranges.where(view.state.codes, [FAILED], [one.rollout_tasks for one in view.plan.current])
    return (task for task in ranges.each(failed) if view.state.final_outcome(task)[0] == "timeout")


def _refuse_changes(view: BatchView, old: Plan, request: EvalRequest, rounds: list[Round], same_rows: bool) -> None:
    first, rows, in_loop = rounds[0], sum(one.rows for one in rounds), request.step is not None
    for key in ("step", "mode", *["samples"] * (in_loop or request.samples < first.samples)):
        if (was := getattr(first, key)) != (now := getattr(request, key)):
            raise resume.refusal(view, f"it has {key}={was!r}, and this has {now!r}")
    if len(request.rows) < rows or (in_loop and first.mode == "all" and len(request.rows) > rows):
        raise resume.refusal(view, f"it has {plural(rows, 'row')}, and this has {len(request.rows):,}")
    if in_loop and not same_rows:
        raise resume.refusal(view, "the rows of this step have changed")
    if not same_rows and rows > 1 and set(request.digests).isdisjoint(plans.Inputs(view.folder, old).digests()):
        raise resume.refusal(view, "every row has changed")
    if old.job(first.start).params != request.options.params:
        raise resume.refusal(view, f"params have changed (they were {old.job(first.start).params})")
