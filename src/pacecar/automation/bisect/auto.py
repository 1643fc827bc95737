"""Auto-bisect: bisects regressions in a process of its own, and adds each result to the thread of its alert."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import time

from pacecar.automation.alerts import outbox, payloads, rules
from pacecar.automation.bisect import targets, trials
from pacecar.core import processes
from pacecar.core.debug_log import Logger
from pacecar.core.errors import ConfigError, PacecarError
from pacecar.history import database, leases, queries
from pacecar.history.database import History, connected
from pacecar.history.model import AutoBisect, key_of
from pacecar.history.schema import auto_bisects
from pacecar.store import home

_DAY = 86400.0
_MIN_RUNS = 12  # with fewer left, it waits for the next day: the ends and the last two commits take that many
_log = Logger(__name__)


def start(history: History, name: str) -> None:
    """Start the auto-bisect process, if a bisection is waiting and may run."""
    if _next(history, name):
        with (home.make("bisections") / "log").open("ab") as log:
            command = processes.python_command("pacecar.automation.bisect.auto", name, site=True)
            # The shell leaves us no child to reap. After a bare fork, urllib may crash on macOS.
            command = ["/bin/sh", "-c", '"$@" &', "sh", *command]
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", start_new_session=True)


def _next(history: History, name: str) -> tuple[AutoBisect, int] | None:
    """Return the oldest waiting bisection, and how many runs it may make. One bisection runs at a time."""
    known = history.fetch(AutoBisect, auto_bisects.select().filter_by(name=name).order_by("created"))
    if not (waiting := [row for row in known if row.state == "waiting"]):
        return None
    if held := [row for row in waiting if leases.is_held(row.owner, _DAY)]:
        _log.debug("%s: no auto-bisect starts, because of %s", name, leases.describe(held[0].owner))
        return None
    budget = rules.alerting(queries.find_batch(history, waiting[0].batch), waiting[0].task).bisect
    left = budget - sum(made > time.time() - _DAY for row in known for made in row.runs)
    needed = min(budget, _MIN_RUNS)
    _log.debug("%s: the auto-bisect of %s needs %d runs, and today has %d left", name, waiting[0].task, needed, left)
    return (waiting[0], left) if left >= needed else None


def main(name: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # so that its runs and worktrees are cleared away
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(PacecarError, KeyboardInterrupt), connected() as history:
        while (chosen := _next(history, name)) and _claim(history, chosen[0]):
            _bisect(history, *chosen)
            outbox.deliver(history, name, timeout=10.0)


def _claim(history: History, row: AutoBisect) -> bool:
    with history.writing("hunts", row.name) as connection:
        waiting = connection.execute(auto_bisects.select().filter_by(name=row.name, state="waiting")).all()
        if all(other.id != row.id for other in waiting) or any(leases.is_held(other.owner, _DAY) for other in waiting):
            _log.debug("%s: another process took the auto-bisect first", row.name)
            return False
        row.owner = leases.new()
        database.replace(connection, auto_bisects, row)
    return True


def _bisect(history: History, row: AutoBisect, budget: int) -> None:
    def count_and_renew(run: trials.TrialRun) -> None:
        row.runs.append(time.time())
        row.owner = leases.new()
        with history.writing("hunts", row.name) as connection:
            database.replace(connection, auto_bisects, row)

    batch = queries.find_batch(history, row.batch)
    try:
        bisection = trials.Bisection(targets.find_target(history, row.batch, row.task), count_and_renew)
        result = bisection.run(bisection.usual_width(), budget)
        row.result = {key: value for key, value in result.items() if key != "runs"}
    except ConfigError as error:
        row.result = {"status": "error", "commit": None, "message": f"It could not be bisected. {error}"}
    row.state, row.owner = "done", None
    content = payloads.for_bisection(batch, row.task, row.result["commit"], row.result["message"])
    content |= {"thread": row.thread, "job": rules.job_of(row.task), "failing": None}
    with history.writing("hunts", row.name) as connection:
        database.replace(connection, auto_bisects, row)
        to = rules.alerting(batch, row.task).to
        rules.post(connection, [rules.new_notification(batch, recipient, key_of(row.id), content) for recipient in to])
