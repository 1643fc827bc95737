"""Writes a submission into a batch folder, as a new batch or as a revision, and starts its supervisor."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pacecar.client.submit import provenance, snapshot
from pacecar.core import database_url, journal
from pacecar.core.debug_log import Logger
from pacecar.core.errors import ConfigError, HostError, NeverStarted, PacecarError, cannot_write, warn
from pacecar.core.folder import Folder
from pacecar.core.plan import VARIABLE, Command, Host, Plan
from pacecar.core.settings import config_error
from pacecar.engines.base import Request
from pacecar.engines.registry import engine_class
from pacecar.store import home, plans
from pacecar.store.batch_view import BatchView
from pacecar.store.plans import Input
from pacecar.supervisor import launch
from pacecar.supervisor.requests import RevisionChannel
from pacecar.worker import reporting

if TYPE_CHECKING:
    from pacecar.worker.drivers.thread import InMemory

_log = Logger(__name__)


@dataclass
class Submission:
    """What a map, a suite or an evaluation compiles to."""

    name: str
    kind: str
    plan: Plan
    inputs: Callable[[Folder, int], Iterator[Input]]  # from this index on. Large ones are put in the folder
    digests: Callable[[], Iterator[bytes]]  # of the inputs, which a resume compares
    task_names: list[str] = field(default_factory=list)  # of a suite
    unselected: frozenset[str] = frozenset()  # the names of its other tasks
    build: Command | None = None  # prepares a checkout, for a bisection or a comparison
    named: bool = True  # the user chose the name
    store: Callable[[Folder], None] = lambda folder: None  # pickles the functions into the folder
    memory: InMemory | None = None  # the functions and inputs themselves, for the inline pool
    more: bool = False  # further revisions are likely to follow soon, from this process
    channel: RevisionChannel | None = None  # the way to an inline supervisor that waits for them


def check(plan: Plan, tools: bool = True) -> None:
    """Refuse a plan that could never run from this process."""
    _log.debug("checking the pools %s", list(plan.pools))
    for name in plan.secrets:
        if not os.environ.get(name):
            raise config_error(name, f"the secret {name} is not set. Export it first: its value is never stored.")
    places = {name: Host.of(name, pool).place if "host" in pool.settings else "" for name, pool in plan.pools.items()}
    if len(set(places.values())) > 1:
        listed = ", ".join(f"{name} is on {place or 'this machine'}" for name, place in places.items())
        raise ConfigError(f"A batch's pools must share one host and home, but {listed}. Use a batch for each.")
    snapshot.check(plan)
    if plan.host:
        from pacecar.client.hosts import submit as on_host  # a local map never loads this

        on_host.check(plan, tools)
    else:
        check_pools(plan, tools)


def check_pools(plan: Plan, tools: bool) -> None:
    """Refuse a plan whose workers could never be started from this machine."""
    for name in VARIABLE.findall(repr(list(plan.pools.values()))):
        if name not in os.environ:
            raise config_error(name, f"a pool uses ${{env:{name}}}, which is not set. Export it: it is never stored.")
    for job in plan.variants():
        pool = plan.pools[job.pool]
        try:
            if job.environment and pool.engine == "inline":
                raise ValueError('the inline pool runs in this process, with its packages. Use pool="local"')
            engine_class(pool.engine).check(pool, job)
            if tools:
                engine_class(pool.engine).check_tools(pool)
        except ValueError as error:
            raise config_error(job.name, f"{job.name}: {error}.") from None


def rendered(plan: Plan) -> dict[str, str]:
    """Return what this machine would submit for a task of each job. They differ only in the worker's id."""
    folder, texts = Folder(home.home() / "batches" / "batch-id"), {}
    for job in plan.jobs:
        pool = plan.pools[job.pool].expanded(lambda name: f"<{name}>")  # it may be a secret
        if text := engine_class(pool.engine)(folder, pool).preview(Request("1-1", job, plan.secrets)):
            texts[job.name] = text
    return texts


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Turn a failure to write in the home into an error that says that nothing was started."""
    try:
        yield
    except OSError as error:
        raise PacecarError(f"Nothing was started: {cannot_write(error, home.home())}.") from error


def submit(submission: Submission, resume: bool | str = False) -> BatchView:
    """Check a submission and start it. With `resume`, continue the latest batch of its name if there is one."""
    check(submission.plan)
    with writing(), home.name_locked(submission.name) if resume else contextlib.nullcontext():
        earlier = find_earlier(submission.name, submission.named, bool(resume), submission.plan.oneshot)
        if not (earlier and resume):
            report_fresh_start(submission.name, earlier, bool(resume))
            return begin(submission)
        from pacecar.client.submit.resume import MapResume
        from pacecar.client.submit.resume_suite import SuiteResume

        rules = SuiteResume if submission.task_names else MapResume
        if plan := rules(earlier, submission, reuse=resume == "reuse").next_revision():
            if plan.ids and (memory := submission.memory):  # a worker asks for an input by its task's id
                by_id = {plan.id_of(task): memory.inputs[task] for task in range(plan.count)}
                submission.memory = replace(memory, inputs=by_id)
            revise(earlier, submission, plan)
        return earlier


def find_earlier(name: str, named: bool, resume: bool, oneshot: bool = False) -> BatchView | None:
    """Return the latest batch of this name, if the user chose the name. One-shots and other runs are kept apart."""
    if resume and not named:
        raise ConfigError("resume=True needs a name, by which to find the batch. Add name=...")
    for header in (header for header in (home.headers() if named else ()) if header.name == name):
        with contextlib.suppress(NeverStarted):
            if (view := BatchView(header)).plan.oneshot == oneshot or not resume:
                view.refresh(insist=resume)
                if view.mirror and view.mirror.is_gone:
                    continue
                return view
    return None


def report_fresh_start(name: str, earlier: BatchView | None, resume: bool) -> None:
    if earlier and earlier.phase() in ("running", "held"):
        message = f"A batch named {name!r} is still running ({earlier.id}); this starts another"
        warn(f"{message}. To continue that one instead, pass resume=True or --resume.")
    if resume:
        print(f"pacecar: there is no batch named {name!r} to resume; reused 0 results.", file=sys.stderr)


def begin(submission: Submission) -> BatchView:
    """Create the batch's folder, and start its supervisor."""
    _log.debug("submitting the %s %r, of %d tasks", submission.kind, submission.name, submission.plan.count)
    folder, plan = home.new_folder(), submission.plan
    elsewhere = plan.inline or plan.host
    with contextlib.nullcontext() if elsewhere else launch.detached_after(folder, plan, [*plan.pools.values()]):
        try:
            plans.save(folder, plan := _store(folder, submission, plan))
            journal.replace(folder.packages, journal.to_json(provenance.packages()))
            home.write_header(folder, submission.name, submission.kind, reporting.CURRENT.get().batch_id())
            if plan.host:
                from pacecar.client.hosts import submit as on_host

                on_host.begin(folder, plan)
        except BaseException as error:
            if not (home.is_batch(folder) and isinstance(error, HostError | KeyboardInterrupt)):  # it may have started
                shutil.rmtree(folder.path, ignore_errors=True)
            raise
    if plan.inline:
        _launch(folder, submission)
    return BatchView(home.read_header(folder))


def revise(view: BatchView, submission: Submission, plan: Plan, previous: Plan | None = None) -> None:
    """Store `plan` as the batch's next revision, with the inputs that its blocks lack, and wait until it applies."""
    save_revision(view, _store(view.folder, submission, plan), previous)
    if not (plan.host or (submission.channel and submission.channel.offer(submission.memory))):
        _launch(view.folder, submission)
    await_revision(view, plan.revision)


def _store(folder: Folder, submission: Submission, plan: Plan) -> Plan:
    """Write all that the plan refers to into the folder, and return the completed plan."""
    submission.store(folder)
    plan = snapshot.add(folder, plan)
    stored = plan.blocks[-1].stop if plan.blocks else 0
    blocks = plan.blocks + plans.write_inputs(folder, stored, submission.inputs(folder, stored))
    # A loop's later steps run the code that its process has already loaded.
    source = plan.source if submission.channel else provenance.source_of(plan.root)
    return replace(plan, blocks=blocks, source=source, database=database_url.shown(), created=time.time())


def _launch(folder: Folder, submission: Submission) -> None:
    if not submission.plan.inline:
        launch.detached(folder)
        return
    submission.channel = RevisionChannel(submission.memory, submission.more)
    launch.inline(folder, submission.channel, submission.plan.jobs[-1].env if submission.memory else {})


def save_revision(view: BatchView, plan: Plan, previous: Plan | None = None) -> None:
    """Store a revision. A host also starts its supervisor, in the same request, so that a cut link cannot part them."""
    _log.debug("batch %s gets revision %d, of %d tasks; it reopens %s", view.id, plan.revision, plan.count, plan.reopen)
    if (place := view.mirror and view.mirror.host.place) != (plan.host and plan.host.place):
        fix = "Use a pool that is there too, or start afresh"
        raise ConfigError(f"Batch {view.name} ({view.id}) lives on {place or 'this machine'}, and cannot move. {fix}.")
    if plan.host:
        from pacecar.client.hosts import submit as on_host

        on_host.revise(view.folder, plan, previous)
        return
    try:
        plans.save(view.folder, plan, previous)
    except FileExistsError:
        raise PacecarError(f"Another process has just changed batch {view.name} ({view.id}). Try again.") from None


def await_revision(view: BatchView, revision: int) -> None:
    """Wait until a supervisor has applied this revision, or a later one that overtook it."""
    for _ in view.poll(lambda: view.state.revision >= revision):
        pass
