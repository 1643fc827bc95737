"""Follows a running evaluation: its counts, its score so far, and the rows that have just finished."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from pacecar.core import ranges
from pacecar.core.evals import EvalConfig, Round
from pacecar.core.state import ASSIGNED, FINAL, RUNNING, State
from pacecar.evals.samples import SampleReader, ScoredSample
from pacecar.store.kinds import StageProgress
from pacecar.store.task_view import TaskView

if TYPE_CHECKING:
    from pacecar.store.batch_view import BatchView


def stages(state: State, rounds: list[Round], config: EvalConfig) -> list[StageProgress]:
    """Count the rollouts and the scores that have ended and that run."""
    codes = state.codes
    result = []
    for name, limit, spans in (
        ("rollouts", config.max_rollouts * (config.batch_size or 1), [one.rollout_tasks for one in rounds]),
        ("evals", config.max_evals, [one.scoring_tasks for one in rounds]),
    ):
        done, assigned = (
            sum(codes.count(code, *span) for code in wanted for span in spans)
            for wanted in (FINAL, (ASSIGNED, RUNNING))
        )
        announced = sum(codes.count(RUNNING, *span) for span in spans)  # a short call is never recorded as running
        active = announced if config.per_minute and name == "rollouts" else min(assigned, limit)
        result.append(StageProgress(name, done, ranges.size(spans), active))
    return result


class EvalProgress:
    def __init__(self, view: BatchView) -> None:
        self._view = view
        self._reset()

    def _reset(self) -> None:
        self._rounds, self._ids = self._view.plan.current, self._view.plan.ids
        self._seen = bytearray(self._rounds[-1].stop - self._rounds[0].start)
        self._left = {one: [one.samples] * one.rows for one in self._rounds}  # each row's unended samples
        self._rows: dict[tuple[int, int], tuple[float, int]] = {}  # the sum and the count of each row's scores
        self._sum_of_means, self.scored, self.errors = 0.0, 0, 0

    @property
    def score(self) -> float | None:
        """The mean of the rows' mean scores so far, as the final score is."""
        return self._sum_of_means / len(self._rows) if self._rows else None

    def update(self) -> list[tuple[Round, int]]:
        """Count the samples that have ended since the last call, and return the rows that those complete."""
        if self._view.plan.ids != self._ids:  # a resume has laid it out afresh
            self._reset()
        view, first, finished = self._view, self._rounds[0].start, []
        samples = SampleReader(view.batch_state, view.endings)
        for one in self._rounds:
            for start, stop in ranges.where(view.state.codes, FINAL, [one.scoring_tasks]):
                for scorer in ranges.each(ranges.where(self._seen, [0], [(start - first, stop - first)])):
                    self._seen[scorer] = 1
                    for task in one.rollouts(scorer + first):
                        self._left[one][row := (task - one.start) // one.samples] -= 1
                        self._count((one.start, row), samples.sample(one, task))
                        finished += [] if self._left[one][row] else [(one, row)]
        return finished

    def _count(self, row: tuple[int, int], sample: ScoredSample) -> None:
        if sample.score is None:
            self.errors += sample.error is not None
        else:
            total, count = self._rows.get(row, (0.0, 0))
            self._rows[row] = total + sample.score, count + 1
            self._sum_of_means += (total + sample.score) / (count + 1) - (total / count if count else 0)
            self.scored += 1

    def text(self) -> str:
        parts = [] if self.score is None else [f"score {self.score:.4g}"]
        parts += [f"{self.errors:,} without a score"] if self.errors else []
        return ", ".join(parts + ["rate-limited"] * self._is_rate_limited())

    def _is_rate_limited(self) -> bool:
        """Look at the newest calls, which are the ones that wait, and at the latest failure."""
        view, state = self._view, self._view.state
        if any(TaskView(view, task).report.rate_limited for task in list(state.running)[-4:]):
            return True
        for task, number in state.failed_attempts[-1:] if not view.ended else ():
            if (ending := TaskView(view, task).ending(number)) and (detail := ending.details()).get("throttled"):
                return time.time() < ending.ended + detail.get("retry_after", 0) + 5
        return False
