"""The checks that `pacecar doctor` makes."""

from __future__ import annotations

import contextlib
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from pacecar import __version__
from pacecar.client.batch import Batch
from pacecar.client.submit import control, maps, recipients, start
from pacecar.client.submit.config import Config
from pacecar.core import logouts
from pacecar.core.errors import PacecarError, TaskFailed, cannot_write
from pacecar.core.plan import Pool
from pacecar.core.units import plural, show_duration, show_size
from pacecar.engines import machine, registry
from pacecar.engines.registry import engine_class
from pacecar.store import home
from pacecar.store.batch_view import BatchView

_TASK_TIMEOUT_SECONDS = 120.0


class Check(NamedTuple):
    name: str
    status: str  # ok, warning or problem
    message: str


def run(
    pool: str, notify: Sequence[str] = (), drop: bool = False, install: bool = False, rebuild: bool = False
) -> Iterator[Check]:
    """Make each check, and yield its result as soon as it is known."""
    checks: dict[str, Callable[[], tuple[str, str]]] = {
        "version": lambda: ("ok", f"pacecar {__version__} on Python {platform.python_version()} ({sys.executable})"),
        "home": _home,
        "config": lambda: ("ok", f"pools: {', '.join(Config().defined)}"),
        "machine": _machine,
        "batches": _batches,
        **({"logout": _logout} if logouts.kills_processes() else {}),
        **({"rebuild": _rebuild} if rebuild else {}),
        "history": _history,
    }
    yield from starmap(_make, checks.items())
    for check in starmap(_make, _pool_checks(pool, install).items()):
        yield check
        if check.status == "problem":  # each of these needs the one before it
            break
    yield from (Check("engines", "warning", problem) for problem in registry.problems())
    with contextlib.suppress(PacecarError, OSError):  # the history check has already reported it
        yield from _alerts(drop)
    yield from map(_test_message, (address for typed in notify for address in recipients.split(typed)))


def _make(name: str, check: Callable[[], tuple[str, str]]) -> Check:
    try:
        return Check(name, *check())
    except OSError as error:
        return Check(name, "problem", cannot_write(error, home.home()))
    except PacecarError as error:
        return Check(name, "problem", str(error))


def _pool_checks(name: str, install: bool) -> dict[str, Callable[[], tuple[str, str]]]:
    task = {"task": lambda: _task(name)}
    try:
        pool = _pool(name)
    except PacecarError:  # the task says why
        return task
    if "host" not in pool.settings:
        return {"install": lambda: ("problem", f"pool {name} has no `host` to install on")} if install else task
    from pacecar.cli.doctor_host import HostChecks

    return HostChecks(name, pool).in_order(install) | task


def _alerts(drop: bool) -> Iterator[Check]:
    from pacecar.automation.alerts import outbox
    from pacecar.history.database import connected

    with connected() as history:
        if drop:
            yield Check("alerts", "ok", f"gave up on {plural(outbox.drop(history), 'undelivered alert')}")
        outbox.deliver(history, None, force=True)
        undelivered = outbox.undelivered(history)
    if not undelivered:
        yield Check("alerts", "ok", "none is undelivered")
    for notification in undelivered[:20]:
        what = f"{notification.content['subject']!r} ({show_duration(time.time() - notification.created)} old)"
        problem = "was refused by" if notification.state == "refused" else "has not reached"
        why = notification.error or "it waits behind an earlier one"
        yield Check("alerts", "warning", f"{what} {problem} {notification.recipient}: {why}")
    if undelivered[20:]:
        yield Check("alerts", "warning", f"and {len(undelivered) - 20:,} more are undelivered")


def _test_message(typed: str) -> Check:
    from pacecar.automation.alerts.channels.base import Undelivered
    from pacecar.automation.alerts.delivery import send_test

    who = typed if typed.startswith(("mailto:", "github:", "${")) else f"{typed.partition(':')[0]}://…"
    try:
        return Check("notify", "ok", f"{who}: {send_test(typed)}")
    except Undelivered as problem:
        return Check("notify", "problem", f"{who}: {problem}")


def _home() -> tuple[str, str]:
    folder = home.make("batches")
    free = shutil.disk_usage(folder).free
    if folder.stat().st_mode & 0o077:
        return "warning", f"other users can read your batches. Run: chmod 700 {folder}"
    if free < 1 << 30:
        return "warning", f"{home.home()} has only {show_size(free)} free. Run `pacecar gc`, or set PACECAR_HOME"
    return "ok", f"{home.home()}, with {show_size(free)} free"


def _machine() -> tuple[str, str]:
    gpus = plural(len(machine.gpus()), "GPU")
    return "ok", f"{machine.cpus():g} CPUs, {show_size(machine.memory())} of memory, {gpus}"


def _logout() -> tuple[str, str]:
    fix = "Run `loginctl enable-linger` once, and submit with `systemd-run --user --scope pacecar run`"
    return "warning", f"systemd will end your batches when you log out (KillUserProcesses). {fix}"


def _batches() -> tuple[str, str]:
    views = [BatchView(home.read_header(folder)) for folder in filter(home.is_batch, home.folders())]
    if orphans := [view for view in views if view.orphaned]:
        return "warning", f"{len(orphans)} of {len(views)} are orphaned. {orphans[0].orphan_message()}"
    return "ok", f"{len(views)} stored, {sum(not view.ended for view in views)} running"


def _rebuild() -> tuple[str, str]:
    from pacecar.history import repair

    old, salvaged, total = repair.rebuild()
    added = f"{total - salvaged:,} more came from their folders"
    return "ok", f"{plural(salvaged, 'batch')} could be read, and {added}. The old file is {old}"


def _history() -> tuple[str, str]:
    from pacecar.history import database, queries, recorder, repair

    with database.connected() as history:
        repair.check(history)
        recorder.catch_up(history)
        return "ok", f"{history.shown}, with {plural(len(queries.latest_of_each_name(history)), 'name')}"


def _pool(name: str) -> Pool:
    """Return a pool of config.yaml, or of the suite in this folder."""
    from pacecar.client.suite import compile

    suite = Path("pacecar.yaml")
    config = Config(compile.read_suite(suite).pools if name not in Config().defined and suite.exists() else None)
    return config.used[config.use(name)]


def _task(pool: str) -> tuple[str, str]:
    began, chosen = time.monotonic(), _pool(pool)
    remote = "host" in chosen.settings or not engine_class(chosen.engine).shares_files(chosen)
    given = pool if pool in Config().defined else {"engine": chosen.engine, **chosen.settings}
    # An empty working folder keeps a remote pool's snapshot small.
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty if remote else "."):
        submission = maps.compile_map(print, ["hello"], False, maps.MapOptions(pool=given, infra_retries=0))
        submission.kind = "check"
        batch = Batch(start.submit(submission).header, display=False)
    try:
        batch[0].result(_TASK_TIMEOUT_SECONDS)
        if "hello" not in batch[0].logs():
            return "problem", f"a task ran on {pool}, but its output did not arrive"
        return "ok", f"ran on {pool} in {show_duration(time.monotonic() - began)}"
    except TaskFailed:
        return "problem", f"a task on {pool} failed ({batch[0].cause}): {batch[0].reason}"
    except TimeoutError:
        waited = show_duration(_TASK_TIMEOUT_SECONDS)
        return "problem", f"a task on {pool} is still {batch[0].state} after {waited}: {batch[0].reason}"
    finally:
        control.remove(BatchView(home.find(batch.id)), force=True)
