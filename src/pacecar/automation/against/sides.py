"""Compiles the two sides of a comparison: the working tree, and a checkout of the merge base."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pacecar.automation.checkouts.checkout import Checkout
from pacecar.automation.checkouts.git import Repository
from pacecar.client.submit import start
from pacecar.client.submit.options import RunOptions
from pacecar.client.submit.start import Submission
from pacecar.client.suite import compile, jobs
from pacecar.client.suite.keys import JobOptions, Suite
from pacecar.core.errors import ConfigError
from pacecar.core.plan import HistoryGate, Job

KIND = "comparison"


class Sides:
    """`gates` are each task's gates against history, which the comparison judges in history's place."""

    def __init__(self, path: Path, chosen: RunOptions, ref: str) -> None:
        self._path, self._chosen = Path(os.path.realpath(path.parent), path.name), chosen
        self._suite, self.ref = compile.read_suite(path), ref
        self.name = str(chosen.name or self._suite.name)
        self.branch = self._compile(self._suite, self._path, chosen, "branch")
        plan = self.branch.plan
        self.gates = {
            name: gates
            for task, name in enumerate(self.branch.task_names)
            if (gates := [gate for gate in plan.job(task).gates if isinstance(gate, HistoryGate)])
        }
        if not self.gates:
            job = "selected job" if chosen.select or chosen.tags else "job"
            example = "{metric: time.run, better: lower}"
            raise ConfigError(
                f"--against has nothing to compare. Give a {job} a gate with `better`, such as {example}."
            )
        if plan.inline:
            raise ConfigError(
                "--against runs a batch again and again, which the inline pool cannot. Use the local pool."
            )
        start.check(plan)
        self.repository = Repository(plan.root)
        self.commit = self.repository.merge_base(ref)
        self.base: Submission | None = None
        self.broken: str | None = None  # why nothing can run at the base
        self.dropped: list[dict[str, str]] = []  # the base's gates that the branch no longer has

    def prepare(self, worktree: Path) -> None:
        """Check out and build. Raise ConfigError if a side would not run its own code."""
        build, root = self._suite.build, self.branch.plan.root
        self.repository.add_worktree(self.commit, worktree, bool(build))
        checkout, own = Checkout(self.repository, worktree), Checkout(self.repository, self.repository.top)
        checkout.link_untracked_files(self.branch.plan, bool(build))
        self._checkout = checkout
        try:
            # A branch that adds the suite file can be compared too.
            suite = compile.read_suite(path) if (path := checkout.own(self._path)).exists() else self._suite
            if build:
                checkout.build(suite.build or build, root)
            self.base = self._compile_base(suite, path)
        except ConfigError as error:
            self.broken = checkout.in_users_terms(str(error))
        if build:
            checkout.refuse_shared_install(build, self.branch.plan)
            own.build(build, root)
            checkout.refuse_overwrite(build, self.branch.plan)
        if self.base:
            plan = replace(self.base.plan, jobs=[replace(job, gates=[]) for job in self.base.plan.jobs])
            self.base.plan = checkout.adopt(replace(plan, batch_gates=[], max_failures=None), bool(build))
        plan = replace(self.branch.plan, jobs=list(map(_with_thresholds_only, self.branch.plan.jobs)))
        self.branch.plan = own.adopt(plan, bool(build))

    @contextlib.contextmanager
    def guarding_the_branch(self) -> Iterator[None]:
        """Raise if the base, which runs inside the block, changes what the working tree's runs would use."""
        yield
        self._checkout.refuse_shared_install(None, self.branch.plan)
        self._checkout.refuse_overwrite(None, self.branch.plan)

    def _compile_base(self, suite: Suite, path: Path) -> Submission | None:
        """The base runs its own commands, but on today's pools, and is measured as today's suite says."""
        today, laid_over = jobs.merged(self._suite, self._chosen), dict(suite.jobs)
        for name in suite.jobs.keys() & today.keys():
            laid_over[name] = suite.jobs[name].with_values(metrics=today[name].metrics, pool=today[name].pool)
        suite = replace(suite, jobs=laid_over, pools=suite.pools | self._suite.pools)
        variables = jobs.variables_of(jobs.merged(suite, replace(self._chosen, vars={})))
        chosen = replace(
            self._chosen, vars={key: value for key, value in self._chosen.vars.items() if key in variables}
        )
        before = jobs.merged(suite, chosen)
        self.dropped = [
            {"job": name, "metric": measure}
            for name, job in before.items()
            if name in self.branch.plan.by_name or not (chosen.select or chosen.tags)
            for measure in sorted(_compared(job) - _compared(today.get(name)))
        ]
        known = {task for job in jobs.expand(before) for task in job.tasks}
        if not (tasks := [task for task in self.gates if task in known]):
            return None
        base = self._compile(suite, path, replace(chosen, select=tasks, tags=[], exactly=True), "base")
        start.check(base.plan)
        return base

    def _compile(self, suite: Suite, path: Path, chosen: RunOptions, side: str) -> Submission:
        # A pull request's run has none of the secrets that addresses take.
        silent = {name: job.with_values(notify=[]) for name, job in suite.jobs.items()}
        suite = replace(suite, notify=[], jobs=silent, defaults=suite.defaults.with_values(notify=[]))
        submission = compile.compile_jobs(suite, str(path.parent), chosen, KIND, {"suite": str(self._path)})
        seeded = [replace(job, env=job.env | seed(0)) for job in submission.plan.jobs]
        plan = replace(submission.plan, jobs=seeded, oneshot=True, alerting={})
        return replace(submission, name=f"{self.name[:180]} ({side})", plan=plan)


def seed(pair: int) -> dict[str, str]:
    return {"PACECAR_SEED": str(pair)}


def _compared(job: JobOptions | None) -> set[str]:
    return {gate.measure for gate in (job.gates if job else ()) if isinstance(gate, HistoryGate)}


def _with_thresholds_only(job: Job) -> Job:
    return replace(job, gates=list(job.thresholds))
