"""Runs both sides once, and then their gated tasks in pairs. Each side is one batch, and each pair an attempt."""

from __future__ import annotations

import random
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from pacecar.automation.against import stored
from pacecar.automation.against.evidence import Evidence, GateComparison
from pacecar.automation.against.sides import Sides, seed
from pacecar.automation.against.stored import Check, Report
from pacecar.automation.checkouts.signals import deferring_interruptions
from pacecar.client.display import wait
from pacecar.client.submit import control, start
from pacecar.client.submit.start import Submission
from pacecar.core.errors import PacecarError, warn
from pacecar.engines.registry import engine_class
from pacecar.store import home, kinds
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView


class Comparison:
    """`on_suite` gets the working tree's batch after its first run, and `on_pair` the gates that a pair was run for."""

    def __init__(
        self,
        sides: Sides,
        budget: int,
        seconds: float,
        on_suite: Callable[[BatchView], None],
        on_pair: Callable[[int, list[GateComparison]], None],
    ) -> None:
        self._sides, self._budget, self._deadline = sides, budget, time.monotonic() + seconds
        self._on_suite, self._on_pair = on_suite, on_pair
        plan, count = sides.branch.plan, sum(map(len, sides.gates.values()))
        jobs = {name: plan.job(task) for task, name in enumerate(sides.branch.task_names) if name in sides.gates}
        self._evidence = [
            Evidence(task, gate, jobs[task].stable, budget, count) for task in jobs for gate in sides.gates[task]
        ]
        self._on_clusters = all(engine_class(plan.pools[job.pool].engine).CAPABILITIES.cluster for job in jobs.values())
        self._views: list[BatchView] = []  # the branch's, then the base's
        self._interrupted: list[int] = []
        self._first_run: tuple[dict[str, Any], int] = {}, kinds.PASS  # the branch's status and exit status

    def run(self) -> Report:
        with (
            deferring_interruptions() as self._interrupted,
            tempfile.TemporaryDirectory(dir=home.make("bisections"), ignore_cleanup_errors=True) as top,
        ):
            worktree = Path(top).resolve() / self._sides.repository.top.name
            try:
                self._sides.prepare(worktree)
                self._compare()
                return self._store("finished")
            finally:
                for view in (view for view in self._views if not view.ended):
                    control.cancel(view, None)
                self._sides.repository.remove_worktree(worktree)

    def _compare(self) -> None:
        sides, branch = self._sides, self._begin(self._sides.branch)
        self._on_suite(branch)
        self._first_run = branch.status(), branch.exit_status()
        for evidence in self._evidence:
            evidence.measured(_task(branch, evidence.task), "failed")
            if sides.broken:
                evidence.close("broken_at_base", sides.broken)
            elif not sides.base or evidence.task not in sides.base.task_names:
                evidence.close("new", "the base has no such task")
        if sides.base and self._open:
            with sides.guarding_the_branch():
                base = self._begin(sides.base)
            self._run_pairs(base, branch)

    def _store(self, state: Literal["running", "finished"]) -> Report:
        """Leave the report so far in both batches, and return it."""
        stored.save((view.folder for view in self._views), Check(report := self._report(), state))
        return report

    def _report(self) -> Report:
        sides, (branch, *base), (suite, status) = self._sides, self._views, self._first_run
        gates = [evidence.json() for evidence in self._evidence]
        bad = any(gate["stable"] and gate["verdict"] in ("worse", "failed") for gate in gates)
        worse = any(gate["stable"] and gate["verdict"] == "worse" for gate in gates)
        status = kinds.FAIL if worse else status or branch.exit_status() or kinds.FAIL * bad
        source = branch.plan.source
        return {
            "name": sides.name,
            "against": sides.ref,
            "passed": status == kinds.PASS,
            "exit_status": status,
            "compared": sum(gate["interval"] is not None for gate in gates),
            "base": {"commit": sides.commit, "batch": base[0].id if base else None},
            "branch": {"commit": source.commit, "dirty": source.dirty, "batch": branch.id},
            "gates": gates,
            "dropped": sides.dropped,
            "suite": suite,
        }

    @property
    def _open(self) -> list[Evidence]:
        return [evidence for evidence in self._evidence if evidence.open]

    def _run_pairs(self, base: BatchView, branch: BatchView) -> None:
        orders = _orders(base, branch)
        for number in range(self._budget + 1):
            if not (gates := self._open):
                return
            tasks, order = list(dict.fromkeys(evidence.task for evidence in gates)), next(orders) if number else ()
            began = time.monotonic()
            # On this machine, tasks that ran at once would slow each other.
            for group in [tasks] if self._on_clusters else [[task] for task in tasks]:
                for view in order:
                    control.repeat(view, [_task(view, task).index for task in group], seed(number))
                    self._wait(view, show=False)
            for evidence in gates:
                evidence.add(_task(base, evidence.task), _task(branch, evidence.task), warm_up=number == 0)
            if number == 0 and (least := max((one.least_pairs for one in self._open), default=0)) > self._budget:
                warn(f"--repeat {self._budget} is too few to find a gate worse. Give it {least} or more.")
            took = time.monotonic() - began if number else 0  # the first runs also ran what is not repeated
            for evidence in self._open:
                evidence.judge(last=number == self._budget or time.monotonic() + took > self._deadline)
            self._store("running")
            if number:
                self._on_pair(number, [evidence.json() for evidence in gates])

    def _begin(self, submission: Submission) -> BatchView:
        with start.writing():
            self._views.append(view := start.begin(submission))
        self._store("running")
        self._wait(view, show=True)
        return view

    def _wait(self, view: BatchView, show: bool) -> None:
        wait.wait(view, lambda: bool(view.ended or self._interrupted), None, show=show, summary=False, eager=True)
        if self._interrupted or view.state.cancelled:
            raise KeyboardInterrupt
        if not view.ended:
            raise PacecarError(f"The comparison stopped, because batch {view.id} lost its supervisor. Run it again.")


def _task(view: BatchView, name: str) -> TaskView:
    return TaskView(view, view.select(name)[0])


def _orders(*sides: BatchView) -> Iterator[list[BatchView]]:
    """Yield each pair's order. Each side goes first once in two pairs, so that going first cannot pass for a change."""
    while True:
        yield (order := random.SystemRandom().sample(sides, 2))
        yield order[::-1]
