"""Computes an attempt's state and failure cause from its exit record, its log and its gates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pacecar.analysis import gates
from pacecar.analysis.series import Series
from pacecar.core import messages
from pacecar.core.messages import Ending
from pacecar.core.plan import FailureRule
from pacecar.core.state import Attempt
from pacecar.core.strict_json import plain
from pacecar.core.terminal import one_line
from pacecar.core.verdicts import GateResult, Verdict
from pacecar.store import file_metrics, logs, resumed, times
from pacecar.store.attempts import EndingReader, ReportReader
from pacecar.store.batch_state import BatchState
from pacecar.store.resumed import Stretch

if TYPE_CHECKING:
    from pacecar.analysis.readers import FileMetrics

PASSING = ("pass", "learning")
DAMAGED = "its record was damaged"
_NOT_JOINED = (
    "an earlier attempt saved a checkpoint, but the steps began again or were not given, so its metrics were left out. "
    "If the task resumed, log with steps that go on"
)
_FOR_A_FUNCTION = "Call pacecar.log in the function: what it returns is not gated."
_FOR_A_COMMAND = "No file in $PACECAR_OUTPUT_DIR has any. Write them there, or list their path under `metrics:`."


def guarded(judge: Callable[[], Verdict]) -> Verdict:
    """Turn a bug in judging into a failed attempt. Otherwise it would stop every supervisor that read that attempt."""
    try:
        return judge()
    except (OSError, ImportError):  # the machine's trouble, which may pass
        raise
    except Exception as error:
        return {"state": "failed", "cause": "config", "reason": one_line(f"it could not be judged: {error!r}")}


class EndedAttempt:
    """An attempt that has ended, with all that is needed to judge it."""

    def __init__(
        self,
        batch: BatchState,
        endings: EndingReader,
        attempt: Attempt,
        ending: Ending,
        read_files: Callable[[], FileMetrics | None] | None = None,
    ) -> None:
        self._read_files = read_files or (lambda: file_metrics.load(batch.folder, ending.task, ending.attempt, ending))
        self._batch, self._endings, self.attempt, self.ending = batch, endings, attempt, ending
        self._files_were_read = self._points_dropped = False
        (self.task,) = batch.plan.tasks_of([ending.task])
        self.job, self.detail = batch.plan.job(self.task), ending.details()

    @property
    def needs_postprocessor(self) -> bool:
        """Whether judging could be slow, or needs more than the standard library."""
        if self.ending.outcome == messages.BAD:
            return bool(self.job.failure_rules) and not self.detail.get("cancelled")
        if self.detail.get("listed") or self.job.has_history_gates:
            return True
        numbers = [self.ending.attempt, *resumed.candidates(self._before)] if self.job.gates else []
        return any(file_metrics.has_files(self._batch.folder, self.ending.task, number) for number in numbers)

    @property
    def _before(self) -> list[Attempt]:
        return self._batch.state.attempts(self.task)[: self.ending.attempt - 1]

    def verdict(self) -> Verdict:
        """Judge the attempt by how it exited, and then by its threshold gates."""
        if self.detail.get("cancelled"):
            return self._with_warnings({"state": "cancelled", "reason": "cancelled"})
        if self.ending.outcome == messages.BAD:
            return self.failure(self.job.failure_rules)
        return self.by_gates([gates.judge(gates.parse(text), self.gate_inputs) for text in self.job.thresholds])

    def failure(self, rules: Sequence[FailureRule]) -> Verdict:
        """Find the cause and the reason of an attempt that did not exit well."""
        from pacecar.analysis import diagnosis

        found = diagnosis.diagnose(self.detail, self._log, rules)
        return self._with_warnings(
            {
                "state": "failed",
                "cause": found.cause,
                "reason": found.reason,
                "line": found.line,
                "noise": found.noise,
                "guess": found.guess,
                "host": self._own_host if found.rank is not None and found.host in (None, "localhost") else found.host,
                "rank": found.rank,
                "resumable": self.detail.get("resumable", False),
                "retry_after": self.detail.get("retry_after"),
                "halt": self.detail.get("halt"),
                "counted": not self.detail.get("throttled"),
            }
        )

    @property
    def _own_host(self) -> str | None:
        """The host of the log's lines that name none. A command's own `srun` may bring lines from any node."""
        known = self.job.resources.nodes == 1 or self.job.every_node
        return self._batch.state.workers[self.attempt.worker].host if known else None

    def by_gates(self, judged: list[GateResult]) -> Verdict:
        """Return the verdict on an attempt that exited well, given its gates' results."""
        if judged and self._reported.pieces.damaged:
            return {"state": "failed", "cause": "infrastructure", "reason": DAMAGED}
        verdict = self._with_warnings({"state": "passed", "gates": plain(judged) or None})
        holding = ("pass",) if self._batch.plan.require_history else PASSING
        if not (broken := [gate for gate in judged if gate["status"] not in holding]):
            return verdict
        reason = "; ".join(dict.fromkeys(gate["message"].removesuffix(".") for gate in broken))
        # Each missing metric ends with the same advice, which only the last needs.
        for advice in (f". {text.removesuffix('.')}" for text in (_FOR_A_COMMAND, _FOR_A_FUNCTION)):
            reason = reason.replace(advice, "", max(0, reason.count(advice) - 1))
        if any(gate["value"] is None for gate in broken):  # the script may have caught its own crash
            from pacecar.analysis import explain

            if found := explain.last_exception(self._log()):
                reason = f"{one_line(reason, 250).removesuffix('.')}. It printed a traceback: {found.reason}"
                verdict["line"] = found.line
        return verdict | {"state": "failed", "cause": "gate", "reason": one_line(reason, 1000)}

    @cached_property
    def _reported(self) -> ReportReader:
        reader = ReportReader(self._batch.folder, self.ending.task, self.ending.attempt)
        reader.read(self.attempt, self.ending)
        return reader

    @cached_property
    def gate_inputs(self) -> gates.GateInputs:
        reader, report, files = self._reported, self._reported.report, self._file_metrics
        folder, task_id, before = self._batch.folder, self.ending.task, self._before
        read: dict[int, tuple[ReportReader, Ending | None]] = {self.ending.attempt: (reader, self.ending)}

        def earlier_stretch(number: int) -> Stretch:
            read[number] = ReportReader(folder, task_id, number), self._endings.of(task_id, before[number - 1])
            read[number][0].read(before[number - 1], ending := read[number][1])
            return Stretch.of(*read[number], file_metrics.load(folder, task_id, number, ending))

        run = resumed.join(Stretch.of(reader, self.ending, files), before, earlier_stretch)
        self._points_dropped = bool(run.replaced) and run.replaced[-1] == run.earlier[-1]
        parts = [read[number] for number in (self.ending.attempt, *run.earlier)]
        built_in = self._built_in(run, parts)
        own = built_in.keys() | report.series.keys()

        def unreliable_reason(metric: str) -> str | None:
            for part, ending in parts:
                if part.pieces.damaged or (ending and ending.details().get("incomplete")):
                    return "some of its metrics were not kept"
                if why := part.report.unreliable_reason(metric):
                    return why
            in_files = self.detail.get("unkept") or (files.unreliable_metrics.get(metric) if files else None)
            return None if metric in own else in_files

        return gates.GateInputs(
            run.series | {name: series for name, series in built_in.items() if name not in report.series},
            {name: source for name, source in files.sources.items() if name not in own} if files else {},
            unreliable_reason,
            run.began,
            self._remark(),
            _FOR_A_FUNCTION if self.job.command is None else _FOR_A_COMMAND,
        )

    @cached_property
    def _file_metrics(self) -> FileMetrics | None:
        self._files_were_read = True
        return self._read_files()

    def _remark(self) -> str:
        """Say why a metric may be missing, if the attempt's files show that."""
        if self._file_metrics and self._file_metrics.warnings:
            return f"{self._file_metrics.warnings[0].removesuffix('.')}."
        if old := self.detail.get("unwritten"):
            return f"{old[0]} was not written during this attempt."
        if self.job.metric_files and not self.detail.get("listed"):
            named = any("*" not in path for path in self.job.metric_files)
            return (
                f"No file matches {' or '.join(self.job.metric_files)}." + " `metrics` lists files, not names." * named
            )
        return ""

    def _with_warnings(self, verdict: Verdict) -> Verdict:
        files = self._file_metrics if self._files_were_read else None  # reading them just for this would be slow
        own = [*self.detail.get("warnings", ()), *[_NOT_JOINED] * self._points_dropped]
        verdict["warnings"] = [*own, *(files.warnings[:10] if files else ())] or None
        return verdict

    def _log(self) -> str:
        log = logs.LogReader(self._batch.folder, self.ending.task, self.ending.attempt)
        return logs.as_text(b"".join(lines.data for lines in log.whole(self.attempt, self.ending)))

    def _built_in(self, run: resumed.Run, parts: list[tuple[ReportReader, Ending | None]]) -> dict[str, Series]:
        """Return the metrics that every attempt has: its times, its peak memory and its number.

        The work of the attempts that it resumed counts too, or a preempted run would look fast.
        """
        task, state, ending, before = self.task, self._batch.state, self.ending, self._before
        endings = [one for _, one in parts if one]
        phases: dict[str, float] = {}
        for name, seconds in (phase for reader, _ in parts for phase in reader.report.phases.items()):
            phases[name] = phases.get(name, 0.0) + seconds
        spans = []
        # A run that confirms a regression, or is of a new definition, is measured as if it were the first.
        ignored = max((number for number, one in enumerate(before, 1) if one.suspect or one.outdated), default=0)
        for earlier in before[ignored:]:
            record = self._endings.of(ending.task, earlier)
            spans.append((earlier, times.Span.of(state, earlier, record) if record else times.Span()))
        spans.append((self.attempt, times.Span.of(state, self.attempt, ending)))
        whole = times.of_task(state, self.job.name, task, spans, True, {})
        if ignored and (end := spans[-1][1].end) and whole["total"] is not None:
            whole["waiting"] -= max(0.0, whole["total"] - (end - spans[0][0].ready))
            whole["waiting"], whole["total"] = max(0.0, whole["waiting"]), end - spans[0][0].ready
        measured = {f"time.{name}": seconds for name, seconds in phases.items()} | {
            **{f"time.{part}": whole[part] for part in ("queued", "waiting", "total")},
            "time.startup": spans[-1][1].startup,
            "time.run": times.known(ending.run) and (ending.ended - run.began if run.earlier else ending.run),
            "time.cpu": times.known(ending.cpu) and sum(max(0.0, one.cpu) for one in endings),
            "memory.peak": times.known(max(one.memory for one in endings)),
            "attempts": len(spans),
        }
        return {name: Series.of(value) for name, value in measured.items() if value is not None}
