"""Starts a batch, or a revision of one, on its host."""

from __future__ import annotations

import contextlib
import os
from dataclasses import asdict

from pacecar.client.hosts import blocks
from pacecar.core import journal, plan
from pacecar.core.errors import ConfigError, HostError, warn
from pacecar.core.folder import Folder
from pacecar.core.plan import Host, Plan, Pool
from pacecar.engines.registry import engine_class
from pacecar.store import home
from pacecar.store.hosts import connection, mirror, transfer
from pacecar.store.hosts.connection import Connection

_SETTLED_RUNS = 10  # by then the host's own baseline has been learnt


def host_of(pools: dict[str, Pool]) -> Host:
    """Return the pools' host. Its Python is that of the first pool whose workers see the host's files."""
    for name, pool in pools.items():
        if "python" in pool.settings and engine_class(pool.engine).shares_files(pool):
            return Host.of(name, pool, pool.settings["python"])
    return Host.of(*next(iter(pools.items())))


def _secrets(batch_plan: Plan) -> dict[str, str]:
    return {name: os.environ[name] for name in batch_plan.secrets}


def log_in(host: Host) -> Connection:
    """Return a connection to a host that stores batches as this machine does."""
    link = connection.to(host)
    link.ask("describe")
    if (theirs := link.facts["format"]) != plan.FORMAT:
        raise connection.unfit(host, link.facts, f"too {'old' if theirs < plan.FORMAT else 'new'} for this batch")
    return link


def check(batch_plan: Plan, tools: bool) -> None:
    """Refuse a plan that could never run from its host."""
    if any(alerting.bisect for alerting in batch_plan.alerting.values()):
        fix = "Turn `bisect` off, and run `pacecar bisect` from here when you need it"
        raise ConfigError(f"A batch on a host cannot bisect by itself, since the repository is not there. {fix}.")
    link = log_in(host := host_of(batch_plan.pools))
    version = ".".join(link.facts["python"].split(".")[:2])
    for job in batch_plan.variants():
        pool = batch_plan.pools[job.pool]
        own = (job.environment and job.environment.python) or not engine_class(pool.engine).shares_files(pool)
        if job.call and job.call.version != version and not own and pool.settings.get("python") in (None, host.python):
            raise ConfigError(
                f"A function from Python {job.call.version} cannot run in {link.facts['executable']} on {host.name}, "
                f"which is Python {version}. Set the pool's `python` to a Python {job.call.version} there."
            )
    needed = [name for name in batch_plan.masked if name in os.environ]
    link.ask("check", plan=batch_plan.to_json(), secrets=_secrets(batch_plan), tools=tools, needed=needed)


def rendered(batch_plan: Plan) -> dict[str, str]:
    texts: dict[str, str] = connection.to(host_of(batch_plan.pools)).ask("render", plan=batch_plan.to_json())
    return texts


def begin(folder: Folder, batch_plan: Plan) -> None:
    """Start the batch whose files and header are in the folder. If this fails, the host has that batch or none.

    The folder counts as a batch only from when the host may have one, and its next viewer then finds out.
    """
    link = _send_files(folder, batch_plan)
    with (copy := mirror.of(folder.path)).locked():
        copy.expect_change()
        try:
            _start(link, folder, batch_plan, batch_plan.to_json())
        except HostError as error:
            advice = f"To see whether it did: pacecar status {folder.id}"
            raise HostError(f"{error} Batch {folder.id} may have started. {advice}") from None


def revise(folder: Folder, batch_plan: Plan, previous: Plan | None) -> None:
    link = _send_files(folder, batch_plan)
    with (copy := mirror.of(folder.path)).locked():
        copy.expect_change()
        _start(link, folder, batch_plan, batch_plan.to_json(previous))
    copy.update(insist=True)


def restart(folder: Folder, batch_plan: Plan) -> None:
    """Give the batch a new supervisor."""
    (copy := mirror.of(folder.path)).expect_change()
    _start(connection.to(copy.host), folder, batch_plan, None)
    copy.update(insist=True)


def _start(link: Connection, folder: Folder, batch_plan: Plan, revision: dict[str, object] | None) -> None:
    link.ask("start", batch=folder.id, header=folder.header.read_text(), plan=revision, secrets=_secrets(batch_plan))


def _send_files(folder: Folder, batch_plan: Plan) -> Connection:
    link, new = connection.to(host := host_of(batch_plan.pools)), not folder.host.exists()
    archive = folder.submitted(batch_plan.snapshot or "")
    try:
        journal.replace(folder.host, journal.to_json(asdict(host)))
        if new:
            link.ask("create", batch=folder.id)
        if archive.is_file():  # a retry uses the one that the host has
            link.ask("store_snapshot", batch=folder.id, name=archive.name, lists=blocks.send(link, archive))
        transfer.upload_inputs(link, folder, patient=True)
        if batch_plan.needs_history and not batch_plan.database:
            _send_decisions(link, batch_plan.history_name or home.read_header(folder).name)
    finally:
        with contextlib.suppress(OSError):
            archive.unlink()
    return link


def _send_decisions(link: Connection, name: str) -> None:
    """The host judges and alerts by a history of its own, which must know what was accepted or triaged here."""
    from pacecar.history import database, decisions

    with database.connected() as history:
        rows, here = decisions.of_name(history, name), decisions.count_batches(history, name)
    there = link.ask("store_decisions", sender=os.uname().nodename, name=name, rows=rows)
    if there < min(here, _SETTLED_RUNS):
        fix = "To bring the others, run `pacecar export` here, and `pacecar import` there"
        warn(f"{link.host.name} judges {name} by its own history, which has {there} of its {here} runs. {fix}.")
