"""One task, as its batch's view last saw it."""

from __future__ import annotations

import contextlib
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacecar.analysis import statistics
from pacecar.analysis.series import Report, Series, flatten
from pacecar.core import hardware
from pacecar.core.errors import ConfigError
from pacecar.core.evals import FLAGS, TOTALS
from pacecar.core.messages import WATCHED_SECONDS, Ending, read_command_input
from pacecar.core.plan import Job, Plan
from pacecar.core.state import (
    ASSIGNED,
    CANCELLED,
    FAILED,
    FINAL,
    HELD,
    NAMES,
    PRUNED,
    QUEUED,
    RUNNING,
    SKIPPED,
    WAITING,
    Attempt,
)
from pacecar.core.terminal import shorten
from pacecar.core.units import plural, show_duration
from pacecar.core.verdicts import GateResult, failure_remark
from pacecar.store import resumed, searches, times
from pacecar.store.batch_view import BatchView
from pacecar.store.ended_attempt import EndedAttempt
from pacecar.store.resumed import Stretch

if TYPE_CHECKING:
    from pacecar.analysis.readers import FileMetrics

_TIME_COLUMNS = ("waiting", "queued", "startup", "run", "total")


class TaskView:
    """Reads one task. Make a new one after the batch's view is refreshed."""

    def __init__(self, batch: BatchView, index: int) -> None:
        self.batch, self.index = batch, index
        with batch.lock:
            self.code = batch.state.codes[index]
            self.attempts = batch.state.attempts(index)
            self.job, self.id = batch.plan.job(index), batch.plan.id_of(index)
        self.state = NAMES[self.code]
        self.final = self.code in FINAL

    @property
    def name(self) -> str:
        return self.batch.task_name(self.index)

    @property
    def label(self) -> str:
        return self.batch.label(self.index) if self.job.command or not self.trial else self.trial

    @property
    def trial(self) -> str:
        """The params that a search chose for the task, in short."""
        chosen = self.batch.state.trials.get(self.index, {}).items()
        return ", ".join(
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in chosen
        )

    @property
    def title(self) -> str:
        return self.label if self.job.command is not None else f"{self.index} ({self.label})"

    def short(self, width: int) -> str:
        """Return the title. If it is too long, leave out the variables that all of the job's tasks share."""
        title = self.title
        if len(title) > width and self.job.command is not None:
            inputs, job = self.batch.inputs, self.job
            others = [set(inputs.label(task)[len(job.name) + 1 : -1].split(",")) for task in (job.start, job.stop - 1)]
            own = [
                pair for pair in title[len(job.name) + 1 : -1].split(",") if not all(pair in other for other in others)
            ]
            title = f"{job.name}[{','.join(own)}]" if own else title
        return shorten(title, width)

    @property
    def cause(self) -> str | None:
        return self.batch.state.final_outcome(self.index)[0] if self.code == FAILED else None

    @property
    def remark(self) -> str:
        """Where the task's failure happened, and whether its cause is a guess."""
        if self.code != FAILED or self.batch.state.closed(self.index):
            return ""
        last = self.attempts[-1]
        return failure_remark(last.host, last.rank, last.guess)

    @property
    def reason(self) -> str | None:
        """Why the task did not pass, or why it waits."""
        state = self.batch.state
        if self.code in (FAILED, CANCELLED, SKIPPED, PRUNED):
            return state.final_outcome(self.index)[1]
        if self.code in (WAITING, QUEUED) and self.batch.orphaned:
            return "waiting for the batch to be resumed"
        if self.code == WAITING and self.index in state.retry_at:
            wait = show_duration(max(0.0, state.retry_at[self.index] - time.time()))
            return f"next attempt in {wait}, after: {self.attempts[-1].reason}"
        if self.code == WAITING:
            return self.batch.kind.why_waiting(state, self.index)
        if self.code == ASSIGNED:
            holders = (worker for worker in state.live_workers.values() if self.index in worker.tasks)
            return next((worker.waiting for worker in holders if not worker.host), None) or "waiting for a worker"
        if self.index in state.unjudged:
            return "it has ended, and waits to be judged" + " once the batch is resumed" * self.batch.orphaned
        if self.code == QUEUED:
            return state.blocked.get(self.job.name) or "waiting for a worker"
        return "held until it is released" if self.code == HELD else None

    def ask_for_output(self) -> bool:
        """Ask a worker that sends output only on demand to do so. Tell whether it was not doing so."""
        worker = self.batch.state.workers[self.attempts[-1].worker] if self.code == RUNNING else None
        if not worker or not (worker.handle or {}).get("on_demand"):
            return False
        path = self.batch.folder.watched(worker.id)
        age = time.time() - path.stat().st_mtime if path.exists() else WATCHED_SECONDS
        with contextlib.suppress(OSError):
            if age > WATCHED_SECONDS / 5:
                path.write_text(f"{time.time():.3f}")
                if self.batch.mirror:
                    self.batch.mirror.peek("watch", task=self.id)
        return age >= WATCHED_SECONDS / 2

    def number(self, attempt: int | None) -> int:
        """Check an attempt's number, counted from 1. None means the latest, which is 0 before the first."""
        if attempt is not None and not 1 <= attempt <= len(self.attempts):
            have = plural(len(self.attempts), "attempt")
            raise ConfigError(f"Task {self.name} has no attempt {attempt}: it has {have}, counted from 1.")
        return attempt or len(self.attempts)

    def ending(self, number: int) -> Ending | None:
        return self.batch.endings.of(self.id, self.attempts[number - 1])

    def report_of(self, number: int) -> Report:
        if number == 0:
            return Report()
        with self.batch.lock:
            return self.batch.report_reader(self.id, number).read(self.attempts[number - 1], self.ending(number))

    @cached_property
    def report(self) -> Report:
        return self.report_of(len(self.attempts))

    def _span(self, number: int) -> times.Span:
        attempt, state = self.attempts[number - 1], self.batch.state
        if ending := self.ending(number):
            return times.Span.of(state, attempt, ending)
        self.report_of(number)
        reader = self.batch.report_reader(self.id, number)
        until = time.time() if attempt.state == "running" else attempt.ended
        return times.Span.so_far(state, attempt, reader.pieces.granted, reader.startup, until)

    @cached_property
    def spans(self) -> list[tuple[Attempt, times.Span]]:
        return [(attempt, self._span(number)) for number, attempt in enumerate(self.attempts, 1)]

    @cached_property
    def times(self) -> dict[str, Any]:
        phases: dict[str, float] = {}
        for number in range(1, len(self.attempts) + 1):
            for name, seconds in self.report_of(number).phases.items():
                phases[name] = phases.get(name, 0.0) + seconds
        return times.of_task(self.batch.state, self.job.name, self.index, self.spans, self.final, phases)

    @cached_property
    def file_metrics(self) -> FileMetrics | None:
        """What the latest attempt's metric files hold."""
        number = len(self.attempts)
        with self.batch.lock:
            return self.batch.file_metrics_cache.of(self.id, number, self.ending(number)) if number else None

    def ended_attempt(self) -> EndedAttempt | None:
        """Return the latest attempt, if it has an ending."""
        ending = self.ending(len(self.attempts)) if self.attempts else None
        if ending is None:
            return None
        return EndedAttempt(
            self.batch.batch_state, self.batch.endings, self.attempts[-1], ending, lambda: self.file_metrics
        )

    def variables(self) -> dict[str, str]:
        """Return a command's matrix values and vars."""
        return read_command_input(self.payload())["variables"]

    def payload(self) -> bytes:
        stored = self.batch.inputs.payload(self.batch.kind.input_index(self.index))
        return searches.payload(self.batch.state, self.job, self.index, stored) if self.job.search else stored

    @property
    def given_params(self) -> dict[str, Any]:
        """The hyperparameters that the task was given, by its input or by a search."""
        state, own = self.batch.state, self.batch.kind.params(self.batch.inputs, self.index)
        inherited = searches.inherited(state, self.batch.plan, self.job) if self.batch.plan.searches else {}
        return inherited | own | state.trials.get(self.index, {})

    @property
    def params(self) -> dict[str, Any]:
        in_files = self.file_metrics.params if self.file_metrics else {}
        return in_files | self.job.params | self.given_params | self.report.params

    @cached_property
    def series(self) -> dict[str, Series]:
        """Each metric's values, in the latest attempt and those that it resumed."""
        return self.series_of(None)

    def series_of(self, rank: int | None) -> dict[str, Series]:
        """Return what one rank logged. None means the lowest rank of each metric, and the metric files too."""

        def stretch(number: int) -> Stretch:
            report, ending = self.report_of(number), self.ending(number)
            with self.batch.lock:
                files = self.batch.file_metrics_cache.of(self.id, number, ending) if rank is None else None
                whole = Stretch.of(self.batch.report_reader(self.id, number), ending, files)
            return whole if rank is None else whole._replace(series=report.by_rank.get(rank, {}))

        return resumed.join(stretch(len(self.attempts)), self.attempts[:-1], stretch).series if self.attempts else {}

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        return {name: statistics.summary(series.values) for name, series in self.series.items()}

    @property
    def latest(self) -> dict[str, float]:
        """Each metric's last value. In an evaluation, tokens, costs and flags are those of all the call's turns."""
        latest = {name: series.values[-1] for name, series in self.series.items() if not series.mixed}
        for name in latest if self.batch.kind.scored else ():
            if name.removeprefix("eval_") in TOTALS or name in FLAGS:
                latest[name] = (max if name in FLAGS else sum)(self.series[name].values)
        return latest

    def hardware(self, number: int) -> str | None:
        machine = self.batch.state.workers[self.attempts[number - 1].worker].hardware
        return self.job.env.get("PACECAR_HARDWARE") or (
            hardware.for_task(machine, self.job.resources.gpus) if machine else None
        )

    @property
    def signature(self) -> str | None:
        """A name for the failure that like failures share."""
        from pacecar.analysis.explain import signature

        return signature(self.reason or "") if self.code == FAILED else None

    @property
    def gates(self) -> list[GateResult]:
        return (self.attempts[-1].gates or []) if self.attempts else []

    @property
    def warnings(self) -> list[str]:
        own = (self.attempts[-1].warnings or []) if self.attempts else []
        in_files = self.file_metrics.warnings if self.file_metrics and self.final else []
        return list(dict.fromkeys([*own, *self.report.ignored.values(), *in_files]))

    def output_dir(self, attempt: int | None = None) -> Path:
        return self.batch.fetched(self.batch.folder.output(self.id, self.number(attempt) or 1))

    @property
    def checkpoint_dir(self) -> Path:
        return self.batch.fetched(self.batch.folder.checkpoint(self.id))

    @property
    def has_checkpoint(self) -> bool:
        path, mirror = self.batch.folder.checkpoint(self.id), self.batch.mirror
        return any(mirror.files(path, patient=True)[0] if mirror else path.glob("*"))

    def as_it_ran(self, attempt: Attempt) -> tuple[Plan, Job]:
        """Return the revision under which an attempt ran, and the task's job in it."""
        plan = self.batch.plan_of(self.batch.state.workers[attempt.worker].revision)
        return plan, plan.job(*plan.tasks_of([self.id]))

    def attempt_json(self, number: int) -> dict[str, Any]:
        (attempt, span), ending = self.spans[number - 1], self.ending(number)
        detail = ending.details() if ending else {}
        worker = self.batch.state.workers[attempt.worker]
        plan = self.batch.plan_of(worker.revision)
        own_times = times.of_attempt(self.batch.state, self.job.name, attempt.ready, span)
        return {
            "number": number,
            "state": attempt.state,
            "cause": attempt.cause,
            "reason": attempt.reason,
            "line": attempt.line,
            "noise": attempt.noise,
            "guess": attempt.guess,
            "reason_host": attempt.host,
            "reason_rank": attempt.rank,
            "gates": attempt.gates or [],
            "hardware": self.hardware(number),
            "exit_code": detail.get("exit_code"),
            "host": worker.host,
            "times": {**own_times, "phases": dict(self.report_of(number).phases)},
            "started": span.granted,
            "cpu_time": times.known(ending.cpu) if ending else None,
            "peak_memory": times.known(ending.memory) if ending else None,
            "gpu_memory": detail.get("gpu_memory"),
            "gpu_utilization": detail.get("gpu_utilization"),
            "pool": worker.pool,
            "commit": plan.source.commit,
            "dirty": plan.source.dirty,
        }

    def attempts_json(self) -> list[dict[str, Any]]:
        return [self.attempt_json(number) for number in range(1, len(self.attempts) + 1)]

    def json(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "name": self.name,
            "input": self.label if self.job.call else None,
            "state": self.state,
            "cause": self.cause,
            "reason": self.reason,
            "signature": self.signature,
            "progress": dict(self.report.progress),
            "times": self.times,
            "attempts": self.attempts_json(),
            "params": self.params,
            "metrics": self.metrics,
            "gates": self.gates,
            "stable": self.job.stable,
            "warnings": self.warnings,
        }

    def row(self) -> dict[str, Any]:
        """Return a flat row for a table. A param or metric goes by its own name, unless that is taken."""
        row: dict[str, Any] = {"index": self.index, "name": self.name}
        row |= {"input": self.label} if self.job.call else {}
        row |= {"state": self.state, "cause": self.cause, "reason": self.reason, "attempts": len(self.attempts)}
        for kind, values in (("params", dict(flatten(self.params))), ("metrics", self.latest)):
            for name, value in values.items():
                row[f"{kind}.{name}" if name in row or name == "result" else name] = value
        return row | {f"time.{part}": self.times[part] for part in _TIME_COLUMNS}
