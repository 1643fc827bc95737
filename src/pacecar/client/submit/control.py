"""Changes a batch that exists: cancels, holds, releases, retries, resumes or removes it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pacecar.client.submit import provenance, snapshot, start
from pacecar.client.submit.config import Config
from pacecar.client.submit.options import TaskOptions
from pacecar.core import code_digests, ranges
from pacecar.core.debug_log import Logger
from pacecar.core.errors import ConfigError, HostError, PacecarError, warn
from pacecar.core.folder import Folder
from pacecar.core.plan import Override, Plan, Pool
from pacecar.core.ranges import Ranges
from pacecar.core.state import CANCELLED, FAILED, FINAL, NAMES, OPEN, SKIPPED
from pacecar.core.units import show_duration
from pacecar.engines.registry import engine_class
from pacecar.store import home, outdated, plans, readiness
from pacecar.store.batch_view import BatchView, mirror_of
from pacecar.supervisor import launch, requests

_log = Logger(__name__)

_UNPASSED = (FAILED, CANCELLED, SKIPPED)
_REQUEST_TIMEOUT_SECONDS = 10.0  # a supervisor answers within a tick, unless it is stopped
_STOP_TIMEOUT_SECONDS = 30.0  # after the grace period


def _ids(view: BatchView, tasks: list[int] | None) -> list[int] | None:
    """Return the tasks' ids. Call it before the view is refreshed, which may show that a resume has moved them."""
    return None if tasks is None else list(map(view.plan.id_of, tasks))


def request(view: BatchView, action: requests.Action, tasks: list[int] | None) -> bool:
    """Send a request to the supervisor, and return whether it was applied. An orphan's waits for a resume."""
    ids = _ids(view, tasks)
    view.refresh()
    if view.ended:
        return True
    if view.mirror:
        try:
            applied = view.mirror.ask("request", action=action, ids=ids)
        except HostError as error:
            again = f"When it can be reached, run `pacecar {action}` for batch {view.id} again"
            raise HostError(f"The {action} did not get through, so {view.name} goes on. {error} {again}.") from None
        view.refresh(insist=True)
        return bool(applied)
    with start.writing():
        _log.debug("asking the supervisor of batch %s to %s %s", view.id, action, tasks or "all its tasks")
        path = requests.post(view.folder, action, None if ids is None else ranges.pack(ids))
        with contextlib.suppress(TimeoutError):
            for _ in view.poll(lambda: view.ended or not path.exists(), _REQUEST_TIMEOUT_SECONDS):
                pass
        if view.ended:
            path.unlink(missing_ok=True)
        elif path.exists() and action == "cancel" and tasks is None:
            launch.detached(view.folder)  # only to close the batch: the request is the first thing that it applies
    view.refresh()
    return not path.exists()


def cancel(view: BatchView, tasks: list[int] | None, wait: bool = True, action: requests.Action = "cancel") -> bool:
    """Cancel or prune the tasks, or all for None, and wait until they stop. Return whether the request was applied."""
    ids = _ids(view, tasks)

    def stopped() -> bool:
        return view.ended if ids is None else all(view.state.codes[task] in FINAL for task in view.plan.tasks_of(ids))

    if not (applied := request(view, action, tasks)) or not wait:
        return applied
    seconds = max(job.grace for job in view.plan.jobs) + _STOP_TIMEOUT_SECONDS
    try:
        for _ in view.poll(stopped, seconds):
            pass
    except TimeoutError:
        advice = f"The cancel stands; to see it through: pacecar wait {view.id}"
        raise PacecarError(f"Batch {view.name} has not stopped after {show_duration(seconds)}. {advice}") from None
    if not stopped():
        raise PacecarError(view.orphan_message())
    return True


def ask(view: BatchView, action: requests.Action, tasks: list[int] | None) -> None:
    """Cancel, prune, hold or release for a user, who is warned if that has to wait."""
    if not (cancel(view, tasks, action=action) if action in ("cancel", "prune") else request(view, action, tasks)):
        warn(f"no supervisor answered; this takes effect when one does. {view.resume_hint()}.")


def retry(view: BatchView, tasks: list[int] | None, changes: dict[str, Any], downstream: bool = False) -> int:
    """Run ended tasks again: those given, or all that did not pass. Return how many will run.

    `downstream` adds all that needs them. With no tasks given, it also adds what an earlier retry left outdated.
    """
    ids = _ids(view, tasks)
    view.refresh(insist=True)
    options = TaskOptions.parse(changes)
    chosen = ranges.where(view.state.codes, _UNPASSED) if ids is None else ranges.pack(view.plan.tasks_of(ids))
    if unended := ranges.where(view.state.codes, OPEN, chosen):
        task = unended[0][0]
        state = NAMES[view.state.codes[task]]
        raise ConfigError(f"Task {view.task_name(task)} is {state}. To retry it, cancel it first.")
    behind = ranges.pack(outdated.behind_needs(view.batch_state)) if downstream and tasks is None else []
    if not (chosen or behind):
        return 0
    plan = _resumable_plan(view)
    if options.given:
        config = Config()
        config.keep(plan.pools)
        pool = None if options.pool is None else config.use(options.pool)
        # Tasks that were only skipped did nothing to need more memory or time.
        changed = (ranges.where(view.state.codes, (FAILED, CANCELLED)) if tasks is None else None) or chosen
        override = Override(changed, options.memory, options.timeout, pool)
        plan = replace(plan, pools=config.used, overrides=[*plan.overrides, override])
        if plan.inline:
            raise ConfigError("The inline pool runs only inside the caller of a map. Use the local pool.")
    reopen = _with_related(view, plan, chosen)
    if downstream:
        reopen = ranges.pack(ranges.each([*reopen, *behind, *plan.downstream([*reopen, *behind])]))
    _revise(view, plan, reopen)
    return ranges.size(reopen)


def repeat(view: BatchView, tasks: list[int], env: dict[str, str]) -> None:
    """Run ended tasks afresh to measure them again: with these variables, no gates and no checkpoint."""
    plan, chosen = _resumable_plan(view), ranges.pack(tasks)
    names = {plan.job(task).name for task in tasks}
    jobs = [replace(job, env=job.env | env, gates=[]) if job.name in names else job for job in plan.jobs]
    _apply(view, replace(plan, jobs=jobs, batch_gates=[], max_failures=None), chosen, chosen)


def resume(view: BatchView) -> bool:
    """Give an orphaned batch a supervisor, or reopen a cancelled one. Return False if it needs neither."""
    view.refresh(insist=True)
    if view.mirror and view.mirror.is_gone:
        raise ConfigError(view.orphan_message())
    if view.phase() == "cancelled":
        _revise(view, _resumable_plan(view), ranges.where(view.state.codes, (CANCELLED, SKIPPED)))
    elif view.orphaned or (view.ended and view.lost_passes()):
        _log.debug("batch %s gets a new supervisor, since it is %s", view.id, view.phase())
        start.check(plan := _resumable_plan(view))
        if view.mirror:
            from pacecar.client.hosts import submit as on_host

            on_host.restart(view.folder, plan)
        else:
            with start.writing():
                launch.detached(view.folder)
        view.refresh()
    else:
        return False
    return True


def _resumable_plan(view: BatchView) -> Plan:
    plan = view.plan_of(plans.newest(view.folder))
    if plan.inline:
        raise ConfigError(f"Batch {view.name} ran inside its caller, on the inline pool. {view.resume_hint()}.")
    return plan


def _with_related(view: BatchView, plan: Plan, chosen: Ranges) -> Ranges:
    """Add the unpassed tasks that these need, and the tasks that were skipped because of these or max_failures."""
    tasks = {*ranges.each(chosen), *ranges.each(view.state.cut_short())}
    for upstream in (True, False):
        size = 0
        while size != (size := len(tasks)):
            for job in plan.needs_first if plan.has_needs else ():
                # A search has met the need if it has a best trial, whatever became of the others.
                unmet = readiness.unmet_needs(view.state, plan, job)
                spans = [span for need, own in plan.needed(job) for span in own if not upstream or need.name in unmet]
                if upstream and not tasks.isdisjoint(range(job.start, job.stop)):
                    tasks.update(ranges.each(ranges.where(view.state.codes, _UNPASSED, spans)))
                elif not upstream and not tasks.isdisjoint(ranges.each(spans)):
                    tasks.update(ranges.each(ranges.where(view.state.codes, [SKIPPED], [(job.start, job.stop)])))
    return ranges.pack(tasks)


def _revise(view: BatchView, plan: Plan, reopen: Ranges) -> None:
    if plan.ids != view.plan.ids:
        raise PacecarError(f"Another process has just changed the tasks of {view.name} ({view.id}). Try again.")
    start.check(plan)
    on_old_data = {*outdated.behind_needs(view.batch_state), *ranges.each(plan.downstream(reopen))}
    stale = ranges.pack(on_old_data.intersection(ranges.each(reopen))) if on_old_data else []
    if not plan.snapshot:  # the tasks will read today's files
        contents = {job: {path: code_digests.content(path) for path in paths} for job, paths in plan.contents.items()}
        plan = replace(plan, source=provenance.source_of(plan.root, plan.source), contents=contents)
    _apply(view, plan, reopen, stale)


def _apply(view: BatchView, plan: Plan, reopen: Ranges, stale: Ranges) -> None:
    with start.writing():
        new = replace(snapshot.add(view.folder, plan), reopen=reopen, reopen_unpassed=False)
        new = replace(new, outdated=stale, rejudge=[], revision=plan.revision + 1, created=time.time())
        start.save_revision(view, new)
        if not view.mirror:
            launch.detached(view.folder)
    start.await_revision(view, new.revision)


def cancel_in_cluster(batch_id: str, pool_name: str) -> int:
    """Cancel a batch's cluster jobs by their labels, for when its folder is gone. Return how many there were."""
    config = Config()
    pool = config.used[config.use(pool_name)]
    if "host" not in pool.settings:
        return cancel_jobs(batch_id, pool)
    from pacecar.client.hosts import submit as on_host

    link = on_host.log_in(on_host.host_of(config.used))
    return int(link.ask("cancel_in_cluster", batch=batch_id, pool=asdict(pool)))


def cancel_jobs(batch_id: str, pool: Pool) -> int:
    from pacecar.engines.cluster import Cluster  # a local map never loads this

    engine = engine_class(pool.engine)(Folder(Path(os.devnull, batch_id)), pool)
    if not isinstance(engine, Cluster) or not re.fullmatch(r"[0-9a-f]{10}", batch_id):
        raise ConfigError("--pool takes a cluster's pool, and the batch's whole id, as in its jobs' names.")
    return engine.cancel_all()


_ABANDONED_SECONDS = 86400.0  # a folder that no supervisor has claimed after this long is from a submission that died


def remove(view: BatchView, force: bool) -> None:
    stop_for_removal(view, force)
    delete_folder(view.folder)


def stop_for_removal(view: BatchView, force: bool) -> None:
    if view.phase() in ("running", "held") and not force:
        raise ConfigError(f"Batch {view.name} ({view.id}) is {view.phase()}. Cancel it first, or pass --force.")
    if not view.ended and not (view.mirror and view.orphaned):  # its host sees to that
        try:
            cancel(view, None)  # an orphaned batch may have processes left
        except PacecarError:
            if not view.orphaned or view.state.live_workers:
                raise


def delete_folder(folder: Folder, here_only: bool = False) -> None:
    """Delete a batch's folder, and first that on its host if it has one."""
    if not here_only and home.is_batch(folder) and (mirror := mirror_of(folder)):
        mirror.ask("remove")
    hidden = folder.path
    with contextlib.suppress(OSError):  # renamed first, so that nobody reads a half-deleted batch
        hidden = folder.path.rename(folder.path.with_name(f".{folder.id}"))
    shutil.rmtree(hidden, ignore_errors=True)
    if hidden.exists():  # a task left a read-only folder
        for parent, folders, _ in os.walk(hidden):
            for path in (Path(parent, name) for name in folders):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(hidden)


def delete_results(view: BatchView, before: int) -> None:
    """Delete the result files of the tasks with lower ids, on the batch's host too."""
    if view.mirror:
        view.mirror.ask("delete_results", before=before)
    folder = view.folder.result(0, 0).parent
    for name in os.listdir(folder) if folder.exists() else ():
        task = name.partition(".")[0]  # other programs leave files here too, such as NFS's .nfs0001
        if task.isdecimal() and int(task) < before:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{folder}/{name}")


def size_of(top: Path) -> int:
    total = top.stat().st_size if top.is_file() else 0
    for parent, _, files in os.walk(top):
        for name in files:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def garbage(older_than: float, keep: int) -> Iterator[tuple[Folder, str | None]]:
    """Yield old ended batches with their names, sparing the newest `keep` of each name, and then nameless debris."""
    seen: dict[str, int] = {}
    for header in home.headers():
        seen[header.name] = seen.get(header.name, 0) + 1
        if seen[header.name] > keep and time.time() - header.created >= older_than:
            with contextlib.suppress(PacecarError):
                ended = BatchView(header).state.ended
                if ended is not None and time.time() - ended >= older_than:
                    yield header.folder, header.name
    for folder in home.folders():
        ours = folder.requests.is_dir() or (folder.id.startswith(".") and folder.id.lstrip(".").isalnum())
        unclaimed = ours and folder.path.is_dir() and not home.is_batch(folder)
        if unclaimed and (folder.id.startswith(".") or time.time() - folder.path.stat().st_mtime > _ABANDONED_SECONDS):
            yield folder, None
