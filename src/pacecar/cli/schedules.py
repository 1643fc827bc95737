"""The commands for nightlies: tick and snooze."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pacecar.cli import arguments
from pacecar.core.errors import ConfigError, PacecarError

if TYPE_CHECKING:
    from pacecar.automation.schedules.ticker import TickEvent

_TICK_SECONDS = 15.0  # between ticks of `serve --schedule`


def _tick(suites: Sequence[Path]) -> Iterator[TickEvent]:
    """Tick each suite, and yield what happened. An error in one suite does not keep the next from running."""
    from pacecar.automation.schedules import ticker
    from pacecar.history.database import connected

    for path in suites:
        try:
            with connected() as history:
                yield from ticker.tick(history, path, time.time())
        except PacecarError as error:
            status = 2 if isinstance(error, ConfigError) else 3
            yield {"name": str(path), "event": "problem", "message": str(error), "status": status}


def keep_ticking(suites: Sequence[Path], stopping: threading.Event) -> None:
    """Tick the suites until `stopping` is set. A line that the last tick printed is not printed again."""
    import traceback

    printed: set[str] = set()
    while not stopping.is_set():
        try:
            lines = [f"{event['name']}: {event['message']}" for event in _tick(suites)]
        except Exception:  # the server would go on looking healthy, with no schedule
            lines = [traceback.format_exc()]
        for line in (line for line in lines if line not in printed):
            arguments.note(line)
        printed = set(lines)
        stopping.wait(_TICK_SECONDS)


@click.command()
@click.argument("suite", nargs=-1, type=click.Path(dir_okay=False, path_type=Path))
@arguments.as_json
def tick(suite: tuple[Path, ...], as_json: bool) -> None:
    """Start whatever is due, and exit. For cron or a timer.

    SUITE defaults to pacecar.yaml. Without a terminal it prints nothing when nothing happened.
    """
    events = list(_tick(suite or [Path("pacecar.yaml")]))
    if as_json:
        arguments.print_json({"events": events})
    for event in () if as_json else events:
        if event["event"] != "next" or sys.stdout.isatty():
            click.echo(f"{event['name']}: {event['message']}", err=event["event"] in ("problem", "undelivered"))
    sys.exit(
        max((event.get("status", int(event["event"] == "problem" or "failed" in event)) for event in events), default=0)
    )


@click.command()
@click.argument("name", shell_complete=arguments.complete_batch)
@click.argument("job")
@click.option("--until", required=True, metavar="WHEN", help="A date, or a time from now such as 3d. 0 wakes it.")
@arguments.as_json
def snooze(name: str, job: str, until: str, as_json: bool) -> None:
    """Keep a job from alerting until a date."""
    from pacecar.automation.alerts import rules
    from pacecar.core import settings
    from pacecar.history import health, queries

    relative = until == "0" or (until[-1:].lower() in tuple("mhdw") and not set(until) & set("-/:"))
    moment = time.time() * relative + settings.parse(settings.DURATION if relative else settings.DATE, until, "--until")
    with arguments.open_history(name) as history:
        name = queries.find_batch(history, name).name
        tasks = list(health.by_task(queries.runs_of_name(history, name, health.RECENT)))
        job = rules.job_of(queries.find_tasks(tasks, job, name)[0])
        rules.snooze(history, name, job, moment)
    if as_json:
        arguments.print_json({"name": name, "job": job, "until": moment})
    else:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
        arguments.say(
            f"{job} of {name} " + (f"alerts nobody until {when}." if moment > time.time() else "alerts again.")
        )
