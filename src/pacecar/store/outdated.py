"""Finds the attempts of a suite that no longer stand for their task: its definition changed, or what it needs did."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pacecar.core import ranges
from pacecar.core.plan import Job, Plan
from pacecar.core.state import PASSED, RUNNING, Attempt
from pacecar.core.units import plural
from pacecar.store.plans import Inputs

if TYPE_CHECKING:
    from pacecar.store.batch_state import BatchState


class Definition:
    """What one revision of a suite has its tasks do. Pools, resources, limits, retries and gates are not part of it."""

    def __init__(self, plan: Plan, names: Sequence[str], digests: Sequence[bytes]) -> None:
        self.plan, self.names = plan, names
        self._variables = dict(zip(names, digests, strict=True))
        self._tasks = {name: task for task, name in enumerate(names)}
        self._changes: dict[tuple[Definition, int], str | None] = {}

    def change_since(self, earlier: Definition, task: int) -> str | None:
        """Name what has changed in the task since an earlier revision that had it, if anything has."""
        name, job = self.names[task], self.plan.job(task).name
        if self._variables[name] != earlier._variables[name]:
            return "variables"
        if (earlier, key := self.plan.job(task).start) not in self._changes:
            now, then = self._parts(self.plan.job(task)), earlier._parts(earlier.plan.job(earlier._tasks[name]))
            # A file that only the later one has was made by the suite itself, or belongs to a new task.
            # But format 1 has no `contents`, and there such a file may have changed unseen.
            parts = then if job in earlier.plan.contents or job not in self.plan.contents else then | now
            self._changes[earlier, key] = next((part for part in parts if then.get(part) != now.get(part)), None)
        return self._changes[earlier, key]

    def _parts(self, job: Job) -> dict[str, Any]:
        needed = (task for _, tasks in self.plan.needed(job) for task in ranges.each(tasks))
        files = job.sources | self.plan.contents.get(job.name, {})
        return {
            "needs": {self.names[task] for task in needed},
            "search": job.search
            and (job.search.space, job.search.objective, job.search.better, job.search.sampler == "grid"),
            "command": (job.command, job.ready and job.ready.run),
            "env": job.env,
            "environment": job.environment and job.environment.digest,
            "image": job.resources.image,
            "cwd": job.cwd,
            "files": set(job.files),
            "metrics": (job.metric_files, job.metric_patterns),  # what was not collected cannot be judged
            "outputs": job.outputs,
        } | {f"file {path.removeprefix(job.cwd + '/')}": digest for path, digest in files.items()}


class Definitions(dict[int, Definition]):
    """A suite's stored definitions, by revision."""

    def __init__(self, batch: BatchState) -> None:
        self._batch = batch

    def __missing__(self, revision: int) -> Definition:
        inputs = Inputs(self._batch.folder, plan := self._batch.plan_of(revision))
        self[revision] = Definition(plan, list(map(inputs.label, range(plan.count))), list(inputs.digests()))
        return self[revision]

    def of(self, attempt: Attempt) -> Definition:
        return self[self._batch.state.workers[attempt.worker].revision]


def behind_needs(batch: BatchState) -> list[int]:
    """Return the tasks that began before something that they need was run again. A checkpoint carries that forward."""
    state, behind = batch.state, list[int]()
    if not (plan := batch.plan).has_needs:
        return []
    renewed: list[float] = [0] * plan.count  # the last revision to change each task's outputs
    for job in plan.needs_first:
        spans = (span for _, tasks in plan.needed(job) for span in tasks)
        needs_renewed = max((max(renewed[start:stop]) for start, stop in spans), default=0)
        for task in range(job.start, job.stop):
            ran = [state.workers[one.worker].revision for one in state.attempts(task) if not one.outdated]
            stands = ran and (state.codes[task] == RUNNING or state.ran_to_its_end(task))
            own: float = ran[-1] if stands else state.opened[task]
            if ran and ran[0] < needs_renewed:
                behind.append(task)
                own = math.inf
            renewed[task] = max(needs_renewed, own)
    return behind


def unmet_gates(plan: Plan, task: int, passed: Attempt) -> bool:
    """Tell whether the plan asks more of a task than its pass has shown."""
    met = [result["gate"] for result in passed.gates or () if result["status"] == "pass" or not plan.require_history]
    return any((gate if isinstance(gate, str) else gate.text) not in met for gate in plan.job(task).gates)


def warnings(batch: BatchState) -> list[str]:
    """Say which passes a fresh run might not give."""
    if batch.state.revision < 2 or batch.kind.scored:
        return []
    found = []
    if reused := list(_reused(batch)):
        fix = "To run them again, resume without reuse"
        found.append(f"reused {_listed(batch, reused)} from before a change to the definition or the gates. {fix}")
    if behind := [task for task in behind_needs(batch) if batch.state.codes[task] == PASSED]:
        fix = f"To run them again: pacecar retry {batch.folder.id} --downstream"
        found.append(f"outdated: {_listed(batch, behind)} from before a task that they need was run again. {fix}")
    return found


def _reused(batch: BatchState) -> Iterator[int]:
    state, definitions, suite = batch.state, Definitions(batch), batch.kind.runs_commands
    for (worker, _), tasks in state.passes() if batch.plan.reuse else ():
        for task in tasks if state.workers[worker].revision < state.revision else ():
            last = state.attempts(task)[-1]
            changed = suite and definitions[state.revision].change_since(definitions.of(last), task)
            if changed or unmet_gates(batch.plan, task, last):
                yield task


def _listed(batch: BatchState, tasks: list[int]) -> str:
    inputs = Inputs(batch.folder, batch.plan)
    names = [batch.kind.task_name(inputs, task) for task in tasks[:3]] + ["..."] * (len(tasks) > 3)
    return f"{plural(len(tasks), 'pass')} ({', '.join(names)})"
