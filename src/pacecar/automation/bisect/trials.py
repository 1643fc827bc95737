"""Runs a task at the commits that the search asks for, each time as a batch of its own."""

from __future__ import annotations

import math
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from pacecar.analysis import explain, gates
from pacecar.automation.bisect.search import Outcome, Search
from pacecar.automation.bisect.targets import BisectTarget
from pacecar.automation.checkouts.checkout import Checkout
from pacecar.automation.checkouts.git import CommitInfo, Repository
from pacecar.automation.checkouts.signals import deferring_interruptions
from pacecar.client.submit import control, start
from pacecar.client.submit.start import Submission
from pacecar.client.suite import compile
from pacecar.core.debug_log import Logger
from pacecar.core.errors import ConfigError
from pacecar.core.retry import INFRA_CAUSES
from pacecar.engines import machine
from pacecar.engines.registry import engine_class
from pacecar.history.queries import job_of
from pacecar.store import home
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView

_USUAL_WIDTH = 3
_INFRASTRUCTURE_TRIES = 3
_log = Logger(__name__)


class TrialRun(TypedDict):
    commit: str
    batch: str | None
    state: str  # passed, failed, measured or skipped
    value: float | None
    reason: str | None


class BisectResult(TypedDict):
    """What `pacecar bisect --json` prints."""

    status: str  # of the search's `Outcome`
    task: str
    metric: str | None
    commit: str | None  # the first bad one
    good: str
    bad: str
    suspects: list[CommitInfo]
    before: float | None
    after: float | None
    dirty: bool
    runs: list[TrialRun]
    message: str


@dataclass
class _Trial:
    commit: int
    worktree: Path
    view: BatchView
    tries: int


class Bisection:
    """One bisection of a task. `on_run` gets each run as it ends."""

    def __init__(
        self,
        target: BisectTarget,
        on_run: Callable[[TrialRun], None],
        suite: Path | None = None,
        pool: str | None = None,
    ) -> None:
        self._target, self._on_run, self._suite, self._pool = target, on_run, suite, pool
        self._root = os.path.realpath(suite.absolute().parent if suite else target.batch.root or "")
        self._repository = repository = Repository(self._root)
        good, bad = repository.resolve(target.good), repository.resolve(target.bad)
        if good == bad:
            why = f"The last good run and the first bad one are both of commit {good[:10]}, so no commit is to blame."
            raise ConfigError(why + target.caveat)
        self.commits = repository.between(good, bad)
        self._search = Search(len(self.commits), target.repeat, target.worse)
        today = self._compile(self._root)  # so that a bad suite is refused before any worktree is made
        self._today, self._build = today.plan, today.build
        self._signature: str | None = None
        self.runs: list[TrialRun] = []

    def usual_width(self) -> int:
        """Choose how many runs go at once. Runs on this machine would slow each other, and spoil a measurement."""
        job = self._today.by_name[job_of(self._target.task)]
        if engine_class(self._today.pools[job.pool].engine).CAPABILITIES.cluster:
            return _USUAL_WIDTH
        fit = int(machine.cpus() // (job.resources.cpus or 1))
        return 1 if self._target.measure else max(1, min(_USUAL_WIDTH, fit))

    def run(self, width: int, budget: float = math.inf) -> BisectResult:
        """Search to the end, or stop with the status `budget` before a round that would exceed that many runs."""
        with tempfile.TemporaryDirectory(dir=home.make("bisections"), ignore_cleanup_errors=True) as top:
            while not isinstance(wanted := self._search.next(width), Outcome):
                if len(self.runs) + len(wanted) > budget:
                    return self._result(Outcome("budget", *self._search.bounds))
                _log.debug("the search is between commits %s, and next runs %s", self._search.bounds, wanted)
                self._measure(wanted, width, Path(top))
        return self._result(wanted)

    def _measure(self, commits: list[int], width: int, top: Path) -> None:
        waiting, running = [(commit, 1) for commit in commits], list[_Trial]()
        with deferring_interruptions() as interrupted:
            try:
                while (waiting or running) and not interrupted:
                    while waiting and len(running) < width and not interrupted:
                        commit, tries = waiting.pop(0)
                        running += [] if commit in self._search.skipped else self._start(commit, tries, top)
                    time.sleep(0.05)
                    for trial in list(running):
                        trial.view.refresh()
                        if trial.view.ended or trial.view.orphaned:
                            waiting += self._collect(trial)
                            running.remove(trial)
                            self._repository.remove_worktree(trial.worktree)
            finally:
                for trial in running:
                    control.cancel(trial.view, None)
                    self._repository.remove_worktree(trial.worktree)

    def _start(self, commit: int, tries: int, top: Path) -> list[_Trial]:
        """Start a run, unless the commit is refused. It gets a new worktree, so as not to find what another left."""
        worktree = top.resolve() / f"{self.commits[commit][:10]}-{os.urandom(3).hex()}"
        checkout = Checkout(self._repository, worktree)
        try:
            self._repository.add_worktree(self.commits[commit], worktree, bool(self._build))
            checkout.link_untracked_files(self._today, bool(self._build))
            if self._build:
                checkout.build(self._build, self._root)
                checkout.refuse_shared_install(self._build, self._today)
                checkout.refuse_overwrite(self._build, self._today)
            submission = self._compile(str(checkout.own(self._root)))
            submission.plan = checkout.adopt(submission.plan, bool(self._build))
            start.check(submission.plan)
            with start.writing():
                return [_Trial(commit, checkout.path, start.begin(submission), tries)]
        except BaseException as error:
            self._repository.remove_worktree(worktree)
            if not isinstance(error, ConfigError):
                raise
            self._add_run(commit, None, None, checkout.in_users_terms(str(error)))
            return []

    def _compile(self, folder: str) -> Submission:
        batch, task = self._target.batch, self._target.task
        name = f"{batch.name[:180]} (bisect)"
        return compile.compile_rerun(
            batch.recipe, folder, task, name, kind="bisection", suite=self._suite, pool=self._pool
        )

    def _collect(self, trial: _Trial) -> list[tuple[int, int]]:
        """Add an ended run to the search. After an infrastructure failure, return the run that is to replace it."""
        view, measure = trial.view, self._target.measure
        task = TaskView(view, view.select(self._target.task)[0])
        if (view.orphaned or task.cause in INFRA_CAUSES) and trial.tries < _INFRASTRUCTURE_TRIES:
            _log.debug("running commit %d again: batch %s was orphaned or lost its worker", trial.commit, view.id)
            control.cancel(view, None)
            return [(trial.commit, trial.tries + 1)]
        reason = task.reason and task.reason.replace(str(trial.worktree), str(self._repository.top))
        value: float | None = None
        if measure and task.cause in (None, "gate") and (ended := task.ended_attempt()):
            try:
                value = measured if math.isfinite(measured := gates.measure(measure, ended.gate_inputs)) else None
                reason = None if value is not None else f"{measure} is not finite"
            except gates.NoValue as problem:
                reason = str(problem)
        elif not measure and task.state in ("passed", "failed"):
            signature = explain.signature(reason or "")
            if task.state == "failed" and trial.commit == len(self.commits) - 1:
                self._signature = self._signature or signature
            # Another failure may hide the one that is sought.
            value = 0.0 if task.state == "passed" else 1.0 if signature == self._signature else None
        self._add_run(trial.commit, view.id, value, reason)
        return []

    def _add_run(self, commit: int, batch: str | None, value: float | None, reason: str | None) -> None:
        self._search.add(commit, value)
        state = "measured" if self._target.measure else "failed" if value else "passed"
        state = "skipped" if value is None else state
        _log.debug("commit %d (%.10s) in batch %s: %s, %s", commit, self.commits[commit], batch, state, value)
        value = value if self._target.measure else None
        self.runs.append(
            {"commit": self.commits[commit], "batch": batch, "state": state, "value": value, "reason": reason}
        )
        self._on_run(self.runs[-1])

    def _result(self, outcome: Outcome) -> BisectResult:
        target, search = self._target, self._search
        suspects = [] if outcome.status == "not_reproduced" else self.commits[outcome.good + 1 : outcome.bad + 1]
        before, after = (search.level(end) if target.measure and search.values[end] else None for end in outcome[1:])
        _log.debug("the search ended with %s", outcome)
        result: BisectResult = {
            "status": outcome.status,
            "task": target.task,
            "metric": target.measure.key if target.measure else None,
            "commit": suspects[0] if outcome.status == "found" else None,
            "good": self.commits[outcome.good],
            "bad": self.commits[outcome.bad],
            "suspects": [self._repository.describe(commit) for commit in suspects[-100:]],
            "before": before,
            "after": after,
            "dirty": bool(target.edited),
            "runs": self.runs,
            "message": "",
        }
        return result | {"message": _describe(result, target) + target.caveat}


def _describe(result: BisectResult, target: BisectTarget) -> str:
    span = f"{result['good'][:10]}..{result['bad'][:10]}"
    shift = ""
    if (measure := target.measure) and result["before"] is not None and result["after"] is not None:
        before, after = (gates.show(level, measure.unit) for level in (result["before"], result["after"]))
        shift = f" {measure} goes from {before} to {after}."
    if result["status"] == "found":
        return "The first bad commit is {commit:.10}: {subject} ({author}).".format(**result["suspects"][0]) + shift
    if result["status"] == "not_reproduced":
        unjudged = [run for run in result["runs"] if run["state"] == "skipped"]
        why = "The cause may be noise, data, packages or hardware. Or the job imports your checkout."
        if unjudged:
            why = f"{unjudged[0]['commit'][:10]} cannot be judged: {unjudged[0]['reason']}."
        return f"The ends of {span} do not show the change when run today.{shift} {why}"
    why = {
        "skipped": "those between could not be judged",
        "gradual": "the change is spread over several",
        "inconsistent": "good and bad ones alternate",
        "budget": "its budget of runs is spent",
    }[result["status"]]
    return f"The evidence names no one commit: {why}. It lies in {span}.{shift}"
