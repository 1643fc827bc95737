"""An evaluation as a kind of batch: the one way in which the packages below this one reach its rules.

A supervisor loads this module, so it and what it imports at the top need only the standard library.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pacecar.core import ranges
from pacecar.core.messages import AS_JSON
from pacecar.core.plan import Job, Plan
from pacecar.core.ranges import Ranges
from pacecar.core.state import PASSED, State
from pacecar.core.strict_json import plain
from pacecar.core.units import plural
from pacecar.evals import progress, readiness, scores, spending
from pacecar.evals.samples import SampleReader
from pacecar.store.attempts import EndingReader
from pacecar.store.batch_state import BatchState
from pacecar.store.kinds import FAIL, PASS, STOPPED, BatchKind, StageProgress
from pacecar.store.plans import Inputs

if TYPE_CHECKING:
    from pacecar.client.batch import Batch
    from pacecar.evals.evaluation import Evaluation
    from pacecar.store.batch_view import BatchView

_MAX_STEPS_NAMED = 10


class EvalKind(BatchKind):
    """The rules of an evaluation. `BatchKind` says what each method is for."""

    scored = True
    dispatcher = "pacecar.evals.dispatch:EvalDispatcher"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        assert plan.eval_config
        self._config, self.step = plan.eval_config, plan.current[0].step

    def label(self, inputs: Inputs, task: int) -> str:
        one = self.plan.round(task)
        (row, sample), scoring = one.place(task), task >= one.middle
        stage = ("" if one.step is None else f"step {one.step}, ") + ("score" if scoring else "rollout")
        if scoring and one.mode == "all":
            return f"{stage} of all rows"
        single = one.samples > 1 and (not scoring or one.mode == "pointwise")
        return f"{stage} of row {inputs.label(row)}" + f", sample {sample}" * single

    def params(self, inputs: Inputs, task: int) -> dict[str, Any]:
        return {}

    def input_index(self, task: int) -> int:
        return self.plan.round(task).place(task)[0]

    def queue_ready(self, batch: BatchState, now: float, thorough: bool) -> None:
        readiness.queue_ready(batch, self._config, now, thorough)

    def why_waiting(self, state: State, task: int) -> str:
        return "waiting for its rollouts" if self.plan.is_scoring(task) else "waiting for its row's earlier samples"

    def with_dependents(self, tasks: Ranges) -> Ranges:
        """Add the scoring tasks: a rollout that runs again is scored again, with the rest of its group."""
        scorers = []
        for one in self.plan.current:
            for start, stop in ((max(start, one.start), min(stop, one.middle)) for start, stop in tasks):
                scorers += [(one.scorer(start), one.scorer(stop - 1) + 1)] if start < stop else []
        return [*tasks, *scorers]

    def why_outdated(self, task: int) -> str | None:
        return "its rollouts or its function changed while it ran" if self.plan.is_scoring(task) else None

    def served_by(self, job: Job, tasks: Ranges) -> Ranges:
        """Return all the tasks, since every worker runs both rollouts and scores."""
        return tasks

    def conclude(self, batch: BatchState) -> None:
        state, config = batch.state, self._config
        if state.batch_gates is not None:
            return
        reader, rounds = SampleReader(batch, EndingReader(batch.folder)), self.plan.current
        counted = list(reader.counted((one, row) for one in rounds for row in range(one.rows)))
        figures = {f"spent.{unit}": amount for unit, amount in spending.spent(batch).items()}
        figures |= {"dropped": sum(one.rows for one in rounds) - len(counted)} if rounds[0].partial else {}
        figures["time.total"] = state.elapsed(time.time()) if self.step is None else time.time() - self.plan.created
        inputs = Inputs(batch.folder, self.plan)
        slices = [_slices(inputs, one.first_row + row, config.by) for one, row in counted] if config.by else None
        rows = (reader.row(one, row) for one, row in counted)
        metrics, judged = scores.judge(rows, config.gates, config.max_errors, figures, slices)
        all_rolled_out = all(state.codes.count(PASSED, *one.rollout_tasks) == one.middle - one.start for one in rounds)
        if (why := state.halted or ("" if all_rolled_out else config.unfinished)) or state.cancelled:
            judged.append(scores.unfinished_gate(None if state.cancelled else why))
        batch.record(State.on_scored, evaluation=config.evaluation, metrics=plain(metrics), gates=plain(judged))

    def exit_status(self, state: State) -> int:
        """Go by the gates alone. Failed tasks count only through the gate on errors."""
        if state.cancelled:
            return STOPPED
        return FAIL if any(gate["status"] != "pass" for gate in state.batch_gates or ()) else PASS

    def warnings(self, state: State) -> list[str]:
        """Name a loop's earlier steps that failed, since a policy that learns is judged by its last."""
        if self.step is None or not state.failed_evaluations:
            return []
        failed = [str(step) for step, one in self._steps() if step != self.step and one in state.failed_evaluations]
        listed = ", ".join(failed[:_MAX_STEPS_NAMED] + ["..."] * bool(failed[_MAX_STEPS_NAMED:]))
        message = f"only step {self.step} is judged here, and {plural(len(failed), 'other step')} failed: {listed}"
        return [message] if failed else []

    def metrics(self, state: State) -> dict[str, Any]:
        return state.eval_metrics(self._config.evaluation)

    def series(self, state: State, metric: str) -> list[tuple[int, float]]:
        points = ((step, state.eval_metrics(number).get(metric)) for step, number in self._steps())
        return [(step, float(value)) for step, value in points if value is not None]

    def _steps(self) -> list[tuple[int, int]]:
        """Return each step in order, with its evaluation's number. A step that was repeated has its last."""
        return sorted({one.step or 0: one.evaluation for one in self.plan.rounds}.items())

    def result(self, batch: Batch) -> Evaluation:
        from pacecar.evals import session

        return session.load(batch)

    def describe(self, state: State) -> str:
        """Count samples and not tasks, of which there are twice as many."""
        if state.ended is not None and (metrics := self.metrics(state)):
            return scores.describe(metrics)
        rounds = self.plan.current
        scored = sum(state.codes.count(PASSED, one.middle, one.stop) * one.width for one in rounds)
        return f"{scored:,} of {plural(ranges.size([one.rollout_tasks for one in rounds]), 'sample')} scored"

    def describe_metrics(self, metrics: Mapping[str, Any]) -> str:
        return scores.describe_others(metrics)

    def stages(self, state: State) -> list[StageProgress]:
        return progress.stages(state, self.plan.current, self._config)

    def running_score(self, view: BatchView) -> Callable[[], str]:
        counts = progress.EvalProgress(view)

        def text() -> str:
            counts.update()
            return counts.text()

        return text


def _slices(inputs: Inputs, row: int, by: list[str]) -> list[str]:
    """Name a row's slices. A row that is plain data is read itself, since a resume may ask for other slices."""
    payload = inputs.payload(row)
    return scores.slices_of(json.loads(payload[1:]) if payload[:1] == AS_JSON else inputs.params(row).get("by"), by)
