"""Builds the spec that a worker gets before its first task of a job."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from zlib import crc32

from pacecar.core import processes, ranges
from pacecar.core.plan import BUNDLED_PACKAGES, OUTSIDE_MODULES, Environment, Job, JobSpec, Plan
from pacecar.engines import machine
from pacecar.engines.base import Engine
from pacecar.store import home, readiness, searches
from pacecar.store.batch_state import BatchState
from pacecar.store.plans import Inputs
from pacecar.supervisor.transfers import Transfers


def files_ready(batch: BatchState, inputs: Inputs, job: Job, engine: Engine, transfers: Transfers) -> bool:
    """Tell whether the job's needs are packed, or its snapshot is unpacked, as its workers require. See to it."""
    snapshot, own_copy, folder = batch.plan.snapshot, batch.plan.in_snapshot(job), batch.folder
    if not (job.needs or (snapshot and own_copy)):
        return True
    if not engine.shares_files(engine.pool):
        linked = partial(_needs_folder, batch, inputs, job)
        return not job.needs or transfers.packed(_needs_archive(batch, job), 0, linked)
    return not (snapshot and own_copy) or transfers.unpacked(folder.submitted(snapshot), folder.snapshot(snapshot))


def _needs_archive(batch: BatchState, job: Job) -> str:
    return f"needs-{batch.state.revision}.{job.start}"


def for_job(batch: BatchState, inputs: Inputs, job: Job, engine: Engine) -> JobSpec:
    """Build the job's spec for a worker of this engine, once its files are ready."""
    plan, folder = batch.plan, batch.folder
    remote = not engine.shares_files(engine.pool)
    bring, needs, env = [], None, {}
    copy_name = folder.name_of(folder.snapshot(plan.snapshot or ""))
    job = replace(job, environment=_environment(plan, job, engine))

    if job.needs:
        needs = folder.name_of(_needs_folder(batch, inputs, job))
        bring += [(folder.name_of(folder.transfer(_needs_archive(batch, job))), needs)] if remote else []
    if plan.snapshot and (remote or plan.in_snapshot(job)):
        bring.append((folder.name_of(folder.submitted(plan.snapshot)), copy_name))
        others = [BUNDLED_PACKAGES] if remote else [] if plan.host or not job.call else job.call.path
        job = _moved(job, plan.root, copy_name, others)
    if job.call and job.call.function:
        bring.append((function := folder.name_of(folder.submitted(job.call.function)), function))
    if job.call and (plan.host or job.environment):
        # Another Python has packages of its own.
        path = [entry for entry in job.call.path if not os.path.isabs(entry) or not _is_pythons(entry)]
        if not remote and (pickler := importlib.util.find_spec("cloudpickle")) and pickler.origin:
            path.append(str(_library(Path(pickler.origin).parent)))
        job = replace(job, call=replace(job.call, python=None, path=path))
    # A task that asked for no GPU must not use one that was given to another.
    shares_gpus = job.resources.gpus is not None or any(other.resources.gpus for other in plan.variants())
    if shares_gpus and not engine.CAPABILITIES.cluster and "CUDA_VISIBLE_DEVICES" not in job.env:
        env["CUDA_VISIBLE_DEVICES"] = ""
    env |= searches.variables(searches.inherited(batch.state, plan, job))
    threads = _threads(batch, job, engine)
    return JobSpec(
        job=job,
        limits=plan.limits,
        eval_config=plan.eval_config,
        secrets=plan.secrets + plan.masked,
        env=env,
        defaults={"OMP_NUM_THREADS": str(threads)} if threads else {},
        needs=needs,
        library=str(_library(processes.PACKAGE)) if job.command is not None and not remote else None,
        bring=bring,
        import_path=[os.path.join(copy_name, entry) for entry in plan.import_paths.get(job.name, ())],
        environments=None if remote else str(home.home() / "environments"),
    )


def _environment(plan: Plan, job: Job, engine: Engine) -> Environment | None:
    """Return the environment that the worker must look into, which a call has whenever it is not the submitter's."""
    environment, pool = job.environment, engine.pool.expanded(lambda name: "")
    remote, python = not engine.shares_files(pool), pool.settings.get("python")
    if job.call and (remote or python):
        environment = environment or Environment()
    if environment is None:
        return None
    if environment.python is None:
        if not engine.CAPABILITIES.cluster:  # elsewhere the agent itself runs in the pool's Python
            environment = replace(environment, python=python)
        if job.call and environment.source == "project":
            environment = replace(environment, python=environment.python or job.call.version)
    elif "/" in environment.python and environment.python[0] != "~" and not (remote or plan.host):
        environment = replace(environment, python=os.path.join(job.cwd, environment.python))  # no snapshot has it
    return environment


def _is_pythons(entry: str) -> bool:
    return "-packages" in entry or entry.startswith(os.path.dirname(os.__file__)) or entry.endswith(".zip")


def _moved(job: Job, root: str, copy: str, others: list[str]) -> Job:
    """Return the job as it runs in a snapshot, where nothing can be edited. `others` end a call's import path."""

    def move(path: str) -> str:
        return os.path.normpath(os.path.join(copy, os.path.relpath(path, root)))

    call = job.call
    if call:
        own = [move(entry) for entry in call.path if Path(entry).is_relative_to(root) and not _is_pythons(entry)]
        call = replace(call, path=[*own, os.path.join(copy, OUTSIDE_MODULES), *others])
    return replace(job, cwd=move(job.cwd), call=call, sources={})


def _threads(batch: BatchState, job: Job, engine: Engine) -> int | None:
    """Choose OMP_NUM_THREADS. Without it, each of N tasks would start a BLAS thread for every core."""
    if job.resources.cpus or engine.CAPABILITIES.cluster:
        return math.ceil(job.resources.cpus or 1)
    if job.call is None:  # a command's speed should not depend on which other jobs were selected
        return None
    if (plan := batch.plan).workers == 1 and batch.kind.scored:  # its one worker runs many calls at once
        return None
    cpus = machine.cpus()
    return max(1, int(cpus / min(math.inf if plan.owner else plan.count, plan.workers or engine.pool.workers or cpus)))


def _library(package: Path) -> Path:
    """Return a folder that holds only this package, so that nothing else of ours shadows the user's packages."""
    package = package.resolve()
    folder = home.make("lib") / f"{crc32(bytes(package)):08x}"
    folder.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / package.name).symlink_to(package)
    return folder


def link_name(task_name: str) -> str:
    """Make a task's name safe as a file's name. It starts with its job's name, so it is never `..`."""
    name = task_name.replace("%", "%25").replace("/", "%2F") if "/" in task_name else task_name
    data = os.fsencode(name)
    return name if len(data) <= 255 else f"{data[:240].decode(errors='ignore')}~{crc32(data):08x}"


def _needs_folder(batch: BatchState, inputs: Inputs, job: Job) -> Path:
    folder = batch.folder.needs(batch.state.revision, job.start)
    folder.mkdir(parents=True, exist_ok=True)
    for need, tasks in batch.plan.needed(job):
        for task in ranges.each(readiness.provided(batch.state, need, tasks)):
            output = batch.folder.output(batch.plan.id_of(task), len(batch.state.attempts(task)))
            target = os.path.relpath(output, folder)
            link = folder / link_name(need.name if need.search else inputs.label(task))
            if link.is_symlink() and os.readlink(link) == target:
                continue
            link.unlink(missing_ok=True)
            link.symlink_to(target)
    return folder
