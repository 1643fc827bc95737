"""The versions of the packages that tasks ran with."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict

from pacecar.core import journal, messages
from pacecar.store.batch_view import BatchView


def _of_submitter(view: BatchView) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(view.folder.packages.read_bytes()))
    return {}


def of_worker(view: BatchView, worker: str) -> dict[str, str]:
    """Return what the worker found in its job's environment. Without one, that is what the submitter had."""
    if not (offset := view.state.workers[worker].packages):
        return _of_submitter(view)
    frame = journal.read_at(view.folder.journal(worker), offset)
    return messages.PACKAGES.read(frame)["versions"] if frame else {}


def of_batch(view: BatchView) -> dict[str, str]:
    """Return the batch's packages. In a suite, those of a job with an environment follow its name.

    Where a job's tasks ran with several versions, all are listed.
    """
    state, plan = view.state, view.plan
    if not any(worker.packages for worker in state.workers.values()):
        return _of_submitter(view)
    if len(plan.jobs) == 1 or plan.rounds:
        passes = {worker for (worker, _), _ in state.passes([plan.span])}
        ran = {("", worker) for worker in passes or state.workers if state.workers[worker].packages}
    else:
        last = ((task, attempt.worker) for task in range(plan.count) for attempt in state.attempts(task)[-1:])
        ran = {(f"{plan.job(task).name}: " * bool(state.workers[one].packages), one) for task, one in last}
    versions: dict[str, set[str]] = defaultdict(set)
    for prefix, worker in ran:
        for name, version in of_worker(view, worker).items():
            versions[prefix + name].add(version)
    return {name: ", ".join(sorted(found)) for name, found in sorted(versions.items())}
