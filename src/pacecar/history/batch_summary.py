"""Turns a batch that has ended into the rows that history keeps."""

from __future__ import annotations

import contextlib
import math
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pacecar.analysis import explain, gates, statistics
from pacecar.analysis.series import Series
from pacecar.core import code_digests, ranges
from pacecar.core.plan import MAX_RECORDED, Job, Plan
from pacecar.core.state import FAILED, PASSED, PRUNED, Attempt
from pacecar.core.verdicts import is_own_trouble
from pacecar.history import baselines
from pacecar.history.model import (
    BATCH_GATES,
    EVALUATION,
    LARGE_MAP,
    WHOLE,
    BatchRecord,
    BatchRow,
    Detail,
    LogRow,
    Run,
    TaskIdentity,
    Waits,
    key_of,
)
from pacecar.store import batch_view, kinds, log_views, packages, queue_times, searches
from pacecar.store.batch_view import BatchView
from pacecar.store.logs import as_text
from pacecar.store.task_view import TaskView
from pacecar.worker.masking import Masker

MAX_METRICS, MAX_CURVES, CURVE_POINTS = 1000, 50, 200  # of a run
LOG_HEAD, LOG_TAIL, MAX_LOGS = 64 << 10, 192 << 10, 5
_MAX_FAILURES = 100  # of a map, that keep their logs. A large map keeps only those, and one of each kind, as runs


def identity(task: TaskView) -> TaskIdentity:
    """Return what a past run must share with this task to be comparable with it."""
    name, plan = task.batch.history_name, task.batch.plan
    hardware = task.hardware(len(task.attempts)) if task.attempts else None
    if task.job.command is None:
        own = {} if task.job.search else {"input": task.label}
        return TaskIdentity(name, _name_of(task), own | task.job.params, hardware, plan.smoke)
    in_name = searches.variable_name(task.name)
    searched = searches.variables(task.batch.state.trials.get(task.index, {}))
    variables = {
        key: value
        for key, value in task.variables().items()
        if key not in searched and not any(f"{mark}{key}=" in in_name for mark in "[,")
    }
    chosen = plan.recipe["chosen"].get("vars", {}) if plan.recipe else {}
    return TaskIdentity(name, _name_of(task), variables, hardware, plan.smoke, bool(variables.keys() & chosen.keys()))


def _name_of(task: TaskView) -> str:
    """A search is one run, under its job's name."""
    return task.job.name if task.job.search else task.name


def _recorded_tasks(view: BatchView) -> Iterator[int]:
    """Yield the tasks that history keeps. Of a search that is the best trial, or one that shows why it has none."""
    for job in view.plan.jobs:
        if not job.search:
            yield from range(job.start, job.stop)
        elif (best := searches.best(view.state, job)) is not None:
            yield best
        else:
            found = (view.state.codes.find(code, job.start, job.stop) for code in (PASSED, FAILED))
            yield next((task for task in found if task != -1), job.start)


def regressed(task: TaskView) -> bool:
    return task.cause == "gate" and bool(baselines.regressed(task.gates))


def retried(task: TaskView) -> bool:
    """Say whether the task failed, and then passed with nothing changed. A regression does not count as a failure."""

    def circumstances(attempt: Attempt) -> tuple[Any, ...]:
        plan, job = task.as_it_ran(attempt)
        # A retry keeps the old plan, so only a warning shows that the code was edited.
        edits = [warning for warning in attempt.warnings or () if warning.endswith(code_digests.EDITED)]
        return setup(job), edits, plan.source.commit, plan.source.dirty, plan.require_history

    return task.state == "passed" and any(
        circumstances(attempt) == circumstances(task.attempts[-1])
        for attempt in task.attempts
        if attempt.state == "failed"
        and not (attempt.suspect or attempt.outdated or attempt.resumable or attempt.requeued)
        and not (baselines.regressed(attempt.gates or []))
        and not is_own_trouble(attempt.cause, attempt.reason)
        and (attempt.ending or attempt.ended)  # or no supervisor saw it end, as when the disk was full
    )


def setup(job: Job) -> str:
    """Hash what people change to fix a job. A command's digest is left out: its paths differ between checkouts."""
    code = job.command or job.digest, job.env, sorted(job.sources.values()), job.ready
    built = (job.environment.digest,) if job.environment else ()
    judging = job.gates, job.metric_files, job.metric_patterns
    return key_of(repr((code, judging, job.pool, job.resources, job.timeout, job.stall, *built)))


class Unofficial(NamedTuple):
    """Why a run stays out of baselines."""

    label: str  # for lists of runs
    sentence: str  # for a gate's message


def why_unofficial(plan: Plan) -> Unofficial | None:
    """Return None for an official run: one on the baseline branch, without `--oneshot`."""
    if plan.oneshot:
        return Unofficial("one-shot", "this run is a one-shot, which does not count")
    if plan.on_baseline_branch:
        return None
    if review := plan.source.review:
        return Unofficial(f"pull request {review}", "this run is of a pull request, which does not count")
    if plan.source.error:
        return Unofficial("unreadable repository", "git cannot read this run's repository, so it does not count")
    branch, wanted = plan.source.branch or "no branch", " or ".join(plan.baseline_branches)
    return Unofficial(f"on {branch}, not {wanted}", f"this run is on {branch}, and only runs on {wanted} count")


# A loop is summarised after every step, and its old plans are slow to load again.
_unofficial_revisions: WeakKeyDictionary[BatchView, dict[int, Unofficial | None]] = WeakKeyDictionary()


def _why_batch_unofficial(view: BatchView) -> Unofficial | None:
    """A batch as a whole is official only if all its work is. It may have begun on another branch, and been resumed."""
    known = _unofficial_revisions.setdefault(view, {})
    for revision in {worker.revision for worker in view.state.workers.values()} - known.keys():
        known[revision] = why_unofficial(view.plan_of(revision))
    return why_unofficial(view.plan) or next(filter(None, map(known.get, sorted(known))), None)


def summarise(view: BatchView, with_waits: bool = True) -> BatchRecord:
    """Make a batch's rows. An evaluation is one run; a large map is one run, plus its first failed tasks.

    Measuring its queue times, `with_waits`, takes longer than all the rest.
    """
    groups = [group for group in batch_view.group_failures(view) if group.cause][:20]
    record = BatchRecord(_batch_row(view, groups), [])
    record.waits = [Waits(view.id, *part) for part in queue_times.measured(view)] if with_waits else []
    record.packages = packages.of_batch(view)
    record.batch.packages = key_of(record.packages) if record.packages else None
    plan, count = view.plan, len(view.state.codes)
    examples, failed = [group.tasks[0] for group in groups], ranges.each(ranges.where(view.state.codes, [FAILED]))
    explained = set() if view.kind.scored else {*examples, *islice(failed, _MAX_FAILURES)}
    if view.kind.scored or (plan.recipe is None and count > MAX_RECORDED and not plan.searches):
        record.runs.append(_whole_batch_run(view, record.batch))
        indexes = sorted(explained)
    else:
        indexes = list(_recorded_tasks(view))
        record.runs += [_batch_gates_run(view, record.batch)] if record.batch.gates else []
    masker = Masker(os.environ.get(name, "") for name in plan.secrets + plan.masked)
    setups: dict[tuple[int, int], str] = {}
    for task in (TaskView(view, index) for index in indexes):
        detail = _detail(task)
        detail.params = masker.mask_values(detail.params)  # a script's own hparams file may hold a key
        record.runs.append((_run(task, record.batch, setups), detail))
        record.logs += _logs(task) if task.job.command is not None or task.index in explained else ()
    for place, index in enumerate(examples if view.kind.scored else ()):
        last = list(_logs(TaskView(view, index)))[-1:]
        record.logs += [replace(log, position=WHOLE, attempt=failure_log(place)) for log in last]
    return record


def failure_log(place: int) -> int:
    """Return the attempt under which an evaluation's run has the log of its failure at this place among the kinds.

    The most common kind has the highest number, since an alert quotes a run's last log.
    """
    return -place


def _batch_row(view: BatchView, groups: list[batch_view.FailureGroup]) -> BatchRow:
    plan, state = view.plan, view.state
    return BatchRow(
        id=view.id,
        name=view.history_name,
        kind=view.header.kind,
        state="cancelled" if state.cancelled else "finished",
        passed=view.kind.exit_status(state) == kinds.PASS,
        created=view.header.created,
        ended=state.ended or time.time(),
        revision=state.revision,
        official=not _why_batch_unofficial(view),
        smoke=plan.smoke,
        oneshot=plan.oneshot,
        commit=plan.source.commit,
        dirty=plan.source.dirty,
        branch=plan.source.branch,
        ci_url=plan.source.ci_url,
        root=plan.root,
        recipe=plan.recipe,
        labels=plan.labels,
        counts=state.counts(),
        gates=state.batch_gates or [],
        failures=[{"signature": group.signature, "cause": group.cause, "count": len(group.tasks)} for group in groups],
        warnings=view.warnings(),
        alerting={job: asdict(alerting) for job, alerting in plan.alerting.items()},
        slot=plan.slot,
        announced=not plan.alerting or view.mirror is not None,  # its host has done that
        own_name=view.name if plan.history_name else None,
    )


def _run(task: TaskView, batch: BatchRow, setups: dict[tuple[int, int], str]) -> Run:
    """Make a task's row. `setups` caches `setup`, which the tasks of a job share."""
    task_identity, last = identity(task), task.attempts[-1] if task.attempts else None
    last = (standing := _standing_failure(task)) or last
    # A retry may come from another commit, or another branch. So may the gates that judged it again.
    plan, job = task.as_it_ran(last) if last else (task.batch.plan, task.job)
    unofficial = why_unofficial(plan) or (why_unofficial(task.batch.plan) if job.gates != task.job.gates else None)
    if (key := (plan.revision, task.index if plan.overrides else task.job.start)) not in setups:
        setups[key] = setup(job)
    statuses = {gate["status"] for gate in task.gates}
    # A run that failed only for lack of history counts. Else --require-history would keep it short for ever.
    sound = task.state == "passed" or (task.cause == "gate" and statuses <= {"pass", "learning"})
    run = Run(
        batch=batch.id,
        position=task.index,
        name=batch.name,
        task=_name_of(task),
        key=key_of(batch.name, _name_of(task)),
        created=batch.created,
        state=task.state,
        official=not unofficial,
        in_baseline=not unofficial and sound,
        smoke=batch.smoke,
        stable=task.job.stable,
        commit=plan.source.commit,
        cause=task.cause,
        reason=task.reason,
        signature=task.signature,
        regressed=regressed(task),
        noise=bool(last and last.noise),
        retried=retried(task),
        seconds=task.spans[-1][1].run if last else None,
        pool=task.batch.state.workers[last.worker].pool if last else task.job.pool,
        hardware=task_identity.hardware,
        variables=task_identity.variables,
        overridden=task_identity.overridden,
        dirty=plan.source.dirty,
        setup=setups[key],
        unofficial=unofficial.label if unofficial else None,
    )
    if standing:
        run.state, run.cause, run.reason = "failed", standing.cause, standing.reason
        run.signature = explain.signature(standing.reason or "")
        run.regressed = standing.cause == "gate" and bool(baselines.regressed(standing.gates or []))
    if task.job.search and task.code in (PASSED, PRUNED) and searches.best(task.batch.state, task.job) is None:
        run.state, run.in_baseline, run.cause = "failed", False, "gate"
        run.reason = f"no best trial: {searches.why_no_best(task.batch.state, task.job)}"
        run.signature = explain.signature(run.reason)
    return run


def _standing_failure(task: TaskView) -> Attempt | None:
    """Return the attempt with which the task had failed, if a retry or a resume of it was then cancelled."""
    ended = [attempt for attempt in task.attempts if attempt.state != "cancelled"] if task.state == "cancelled" else []
    state = task.batch.state
    reopened = any(state.workers[attempt.worker].revision < state.opened[task.index] for attempt in ended)
    return ended[-1] if reopened and ended[-1].state == "failed" and not ended[-1].suspect else None


def _detail(task: TaskView) -> Detail:
    ended = task.ended_attempt()
    evidence = ended.gate_inputs if ended else gates.GateInputs(task.series)
    measures = [
        gates.parse(gate).measure if isinstance(gate, str) else gates.parse_measure(gate.measure)
        for gate in task.job.gates
    ]
    first = [*(measure.metric for measure in measures), *gates.BUILT_IN]
    names = [name for name in dict.fromkeys([*first, *evidence.series]) if name in evidence.series][:MAX_METRICS]
    values = {}
    for measure in measures:
        with contextlib.suppress(gates.NoValue):
            values[measure.key] = gates.measure(measure, evidence)
    curved = [name for name in names if len(evidence.series[name].values) > 1][:MAX_CURVES]
    return Detail(
        task.batch.id,
        task.index,
        {name: _summary(evidence.series[name]) for name in names},
        values,
        task.gates,
        task.params,
        task.times,
        [row | {"suspect": attempt.suspect} for attempt, row in zip(task.attempts, task.attempts_json(), strict=True)],
        {name: evidence.series[name].thinned(CURVE_POINTS) for name in curved},
        task.job.command,
        task.warnings,
    )


def _summary(series: Series) -> dict[str, float]:
    """Summarise a series. A single value stands for all its statistics, which keeps rows small."""
    values = series.values
    if len(values) == 1:
        return {"count": 1, "last": values[0]}
    summary = statistics.summary(values) | {name: statistics.statistic(name, values) for name in ("sum", "std")}
    return {name: value for name, value in summary.items() if not (series.mixed and name in ("first", "last"))}


def _whole_batch_run(view: BatchView, batch: BatchRow) -> tuple[Run, Detail]:
    plan, detail = view.plan, Detail(view.id, WHOLE, gates=batch.gates, params=view.plan.jobs[-1].params)
    if view.kind.scored:
        figures = view.kind.metrics(view.state)
        detail.metrics = {name: {"count": 1, "last": value} for name, value in figures.items()}
        if len(points := view.kind.series(view.state, "score")) > 1:
            curve = Series()
            for step, value in points:
                curve.add(value, step)
            detail.curves = {"score": curve.thinned(CURVE_POINTS)}
    else:
        detail.metrics = {name: _summary(series) for name, series in _across_tasks(view).items()}
    broken = [gate["message"] for gate in batch.gates if gate["status"] != "pass"]
    common = batch.failures[0] if batch.failures and not (broken and view.kind.scored) else None
    reason = f"{common['count']:,} failed: {common['signature']}" if common else "; ".join(broken)
    state = "cancelled" if batch.state == "cancelled" else "passed" if batch.passed else "failed"
    run = _as_one_run(view, batch, EVALUATION if view.kind.scored else LARGE_MAP, state)
    run.in_baseline, run.seconds = batch.official and batch.passed, view.state.elapsed(batch.ended)
    run.pool, run.variables = plan.jobs[-1].pool, detail.params
    if state == "failed":
        run.cause, run.reason, run.signature = common["cause"] if common else "gate", reason, explain.signature(reason)
    return run, detail


def _batch_gates_run(view: BatchView, batch: BatchRow) -> tuple[Run, Detail]:
    """Record the batch's gates as a run of their own, so that they have a health and alerts."""
    reason = "; ".join(gate["message"] for gate in batch.gates if gate["status"] != "pass")
    run = _as_one_run(view, batch, BATCH_GATES, "failed" if reason else "passed")
    if reason:
        run.cause, run.reason, run.signature = "gate", reason, explain.signature(reason)
    return run, Detail(batch.id, WHOLE, gates=batch.gates)


def _as_one_run(view: BatchView, batch: BatchRow, task: str, state: str) -> Run:
    run = Run(batch.id, WHOLE, batch.name, task, key_of(batch.name, task), batch.created, state, batch.official)
    run.smoke, run.commit, run.dirty, run.variables = batch.smoke, batch.commit, batch.dirty, {}
    jobs = view.plan.variants() if view.kind.step is None else view.plan.jobs[-2:]  # a loop has two for each step
    run.setup = key_of(sorted({setup(job) for job in jobs}), [gate["gate"] for gate in batch.gates])
    run.unofficial = unofficial.label if (unofficial := _why_batch_unofficial(view)) else None
    return run


def _across_tasks(view: BatchView) -> dict[str, Series]:
    """Collect each metric's last value from an even sample of the tasks."""
    count, series = len(view.state.codes), defaultdict[str, Series](Series)
    for index in range(0, count, math.ceil(count / MAX_RECORDED)):
        task = TaskView(view, index)
        values: dict[str, Any] = task.latest | {f"time.{part}": task.times[part] for part in ("queued", "run")}
        for name, value in values.items():
            if value is not None and (name in series or len(series) < MAX_METRICS):
                series[name].add(value)
    return series


def _logs(task: TaskView) -> Iterator[LogRow]:
    for number in range(1, len(task.attempts) + 1)[-MAX_LOGS:]:
        data, head, dropped = log_views.stored(task, number), 0, 0
        if len(data) > LOG_HEAD + LOG_TAIL:  # cut first, since making text of it all would take long
            start = data.rfind(b"\n", 0, LOG_HEAD) + 1
            stop = data.find(b"\n", -LOG_TAIL, -1) + 1 or len(data) - LOG_TAIL
            head, dropped = data.count(b"\n", 0, start), data.count(b"\n", start, stop)
            data = data[:start] + b"[pacecar: history keeps no copy of %d lines here]\n" % dropped + data[stop:]
        data = as_text(data).encode(errors="replace")
        if data:
            yield LogRow(task.batch.id, task.index, number, zlib.compress(data), head, dropped)
