"""The steps of an RL loop, each with its own verdict and failures, and whether the loop goes on."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

from pacecar.core import journal, ranges
from pacecar.core.evals import Round
from pacecar.core.folder import Folder
from pacecar.core.processes import ProcessIdentity
from pacecar.core.state import FAILED, Event, State
from pacecar.core.verdicts import GateResult
from pacecar.store.batch_view import BatchView, FailureGroup
from pacecar.store.ledger import Ledger

_CALLER = "caller"  # a file of the batch folder, which names the process that submits the loop's steps
_PATIENCE_SECONDS = 600  # for the next step, where that process is on another host


class EvalStep(NamedTuple):
    """An evaluation, or one step of an RL loop."""

    number: int | None
    rounds: list[Round]
    metrics: dict[str, Any]  # empty until it has been scored
    is_latest: bool

    @property
    def evaluation(self) -> int:
        return self.rounds[0].evaluation

    @property
    def span(self) -> tuple[int, int]:
        return self.rounds[0].start, self.rounds[-1].stop


def numbered(view: BatchView) -> dict[int, int]:
    """Return a loop's steps in order, each with the number of its last evaluation."""
    return dict(sorted({one.step: one.evaluation for one in view.plan.rounds if one.step is not None}.items()))


def find(view: BatchView, number: int | None) -> EvalStep | None:
    """Return the last run of this step, or None if it has none. Without a number, return the latest evaluation."""
    evaluation = view.plan.current[0].evaluation if number is None else numbered(view).get(number)
    return None if evaluation is None else of_evaluation(view, evaluation)


def of_evaluation(view: BatchView, evaluation: int) -> EvalStep:
    rounds = view.plan.rounds_of(evaluation)
    is_latest = rounds == view.plan.current
    metrics = view.state.eval_metrics(evaluation) if view.ended or not is_latest else {}
    return EvalStep(rounds[0].step, rounds, metrics, is_latest)


def budget(view: BatchView, step: EvalStep) -> dict[str, float]:
    """Return a step's budget. An old plan is slow to load, so it is read only if the latest step has one."""
    config = view.plan.eval_config
    if config and config.budget and not step.is_latest:
        config = view.plan_of(view.state.opened[step.span[1] - 1]).eval_config
    return config.budget if config else {}


def failure_groups(view: BatchView, step: EvalStep) -> list[FailureGroup]:
    """Group one step's failed tasks by signature, the largest group first."""
    from pacecar.analysis import explain

    signature, groups = lru_cache(maxsize=1024)(explain.signature), defaultdict(list)
    for task in ranges.each(ranges.where(view.state.codes, [FAILED], [step.span])):
        cause, reason = view.state.final_outcome(task)
        groups[signature(reason or ""), cause].append(task)
    return sorted((FailureGroup(*key, True, tasks) for key, tasks in groups.items()), key=lambda one: -len(one.tasks))


class _AllGates(State):
    def __init__(self) -> None:
        super().__init__()
        self.by_evaluation: dict[int, list[GateResult]] = {}

    def apply(self, event: Event) -> None:
        if event["e"] == "scored":
            self.by_evaluation[event["evaluation"]] = event["gates"]


class StepGates:
    """Follows a ledger for the gates of every step. A batch's state keeps only those of the latest."""

    def __init__(self, folder: Folder) -> None:
        self._ledger = Ledger(folder)

    def read(self) -> dict[int, list[GateResult]]:
        """Return the gates by the evaluation's number."""
        while True:
            if not isinstance(state := self._ledger.state, _AllGates):  # a ledger starts anew when it has read too far
                self._ledger = Ledger(self._ledger.folder)
                self._ledger.state = state = _AllGates()
            self._ledger.find_owners()
            self._ledger.read()
            if self._ledger.state is state:
                return state.by_evaluation


def note_caller(folder: Folder) -> None:
    """Record that this process submits the loop's steps. Only displays depend on it, so it may fail."""
    with contextlib.suppress(OSError):
        journal.replace(folder.path / _CALLER, journal.to_json(ProcessIdentity.of(os.getpid())))


def is_loop(folder: Folder) -> bool:
    return (folder.path / _CALLER).exists()


def may_go_on(folder: Folder, ended: float) -> bool:
    """Tell whether a batch that has ended is a loop whose script still runs, and so may add a step."""
    try:
        alive = ProcessIdentity(*json.loads((folder.path / _CALLER).read_bytes())).alive()
    except (OSError, ValueError, TypeError):
        return False
    return time.time() < ended + _PATIENCE_SECONDS if alive is None else alive
