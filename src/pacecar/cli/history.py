"""The commands that use history: history, compare, accept, triage and bisect."""

from __future__ import annotations

import math
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pacecar.cli import arguments
from pacecar.core.errors import ConfigError
from pacecar.core.terminal import is_terminal

if TYPE_CHECKING:
    from pacecar.history.database import History
    from pacecar.history.model import Run


@click.command()
@click.argument("name", required=False, shell_complete=arguments.complete_batch)
@click.argument("task", required=False)
@click.option("--metric", metavar="M", help="A metric, or a statistic such as 'p95(step_time)'.")
@click.option(
    "-n", "most", type=click.IntRange(1, 10_000), default=30, show_default=True, metavar="N", help="The last N runs."
)
@arguments.as_json
def history(name: str | None, task: str | None, metric: str | None, most: int, as_json: bool) -> None:
    """Show how each task has done over time."""
    from pacecar.cli import history_display
    from pacecar.client.display import console
    from pacecar.history import reports

    with arguments.open_history(name) as store:
        if name is None:
            report = reports.overview(store, _tasks_in_file)
        else:
            report = reports.name_report(store, name, task, metric, most, _tasks_in_file, all_changes=as_json)
    if as_json:
        arguments.print_json(report)
    elif name is None:
        arguments.print_lines(history_display.names(report))
    elif len(report["tasks"]) == 1:
        width = console.console_for(sys.stdout).width if is_terminal(sys.stdout) else math.inf
        arguments.print_lines(history_display.task(report, width))
    else:
        arguments.print_lines(history_display.tasks(report))


def _tasks_in_file(path: str) -> frozenset[str] | None:
    from pacecar.client.suite import task_names  # slow to load, and seldom needed

    return task_names.in_file(path)


def _latest_runs(store: History, reference: str, task: str | None, failed_only: bool = False) -> list[Run]:
    """Return a batch's runs. For a name, return each task's latest official run, or else its latest failure."""
    from pacecar.history import health, queries

    batch = queries.find_batch(store, reference)
    if reference == batch.name:
        by_task = health.by_task(queries.runs_of_name(store, batch.name, 2 * health.RECENT))
        wanted = [
            [run for run in task_runs if run.state == "failed"] if failed_only and task else health.judged(task_runs)
            for task_runs in by_task.values()
        ]
        runs = [(chosen or task_runs)[-1] for chosen, task_runs in zip(wanted, by_task.values(), strict=True)]
        if failed_only and not task:
            healths = health.of_name(store, batch.name, time.time(), _tasks_in_file)
            runs = [run for run in runs if run.task not in healths or healths[run.task].failing]
    else:
        runs = [run for run, _ in queries.runs_of_batch(store, batch.id)]
    if task and (by_index := [run for run in runs if str(run.position) == task]):
        return by_index
    tasks = queries.find_tasks([run.task for run in runs], task, batch.name) if task else None
    return [run for run in runs if tasks is None or run.task in tasks]


@click.command()
@click.argument("name", shell_complete=arguments.complete_batch)
@click.argument("task", required=False)
@click.option("--metric", metavar="M", help="Only this metric.")
@click.option("--note", metavar="TEXT", help="Why it is acceptable.")
@click.option("--undo", is_flag=True, help="Take back the last acceptance.")
@arguments.as_json
def accept(name: str, task: str | None, metric: str | None, note: str | None, undo: bool, as_json: bool) -> None:
    """Take the level to which a metric has regressed as the new one.

    NAME means each task's latest run on the baseline branch. It may also be a batch's id, which is refused once a
    later run has measured the metric.
    """
    from pacecar.analysis import gates
    from pacecar.history import accepting

    if undo:
        _undo_acceptance(name, task, metric, as_json)
        return
    with arguments.open_history(name) as store:
        accepted = accepting.accept(store, _latest_runs(store, name, task), metric, note)
    if as_json:
        rows = [
            {"task": run.task, "batch": run.batch, "metric": acceptance.measure, "value": acceptance.value}
            for run, acceptance in accepted
        ]
        arguments.print_json({"accepted": rows})
    for run, acceptance in () if as_json else accepted:
        value = gates.show(acceptance.value, gates.parse_measure(acceptance.measure).unit)
        source = f"{len(acceptance.seen)} values up to batch" if acceptance.seen[1:] else "batch"
        arguments.say(f"{run.task}: {acceptance.measure} is now held against {value}, from {source} {run.batch}.")


def _undo_acceptance(name: str, task: str | None, metric: str | None, as_json: bool) -> None:
    from pacecar.analysis import gates
    from pacecar.core.units import plural
    from pacecar.history import accepting

    with arguments.open_history(name) as store:
        chosen = _latest_runs(store, name, task)
        undone = accepting.undo(store, chosen, metric, any_batch=any(run.name == name for run in chosen))
    if as_json:
        rows = [
            {"task": run.task, "batch": run.batch, "metric": one.measure, "value": one.value, "removed": len(removed)}
            for run, one, removed in undone
        ]
        arguments.print_json({"undone": rows})
    for run, one, removed in () if as_json else undone:
        value = gates.show(one.value, gates.parse_measure(one.measure).unit)
        left = f" {plural(len(removed), 'run')} that passed only because of it left the baseline." * bool(removed)
        arguments.say(f"{run.task}: {one.measure} is no longer held against {value}, which {one.who} accepted.{left}")


@click.command()
@click.argument("name", shell_complete=arguments.complete_batch)
@click.argument("task", required=False)
@click.option("--label", metavar="TEXT", help="Such as 'infrastructure flake', 'regression' or 'bad config'.")
@click.option("--note", metavar="TEXT", help="What is known about it.")
@click.option("--issue", metavar="URL", help="Where it is tracked.")
@click.option("--mute/--unmute", "muted", default=None, help="Whether it alerts nobody.")
@click.option("--clear", is_flag=True, help="Forget its triage.")
@arguments.as_json
def triage(name: str, task: str | None, clear: bool, as_json: bool, **given: Any) -> None:
    """Label a failure, and every later one with its signature.

    NAME may also be a batch's id. With no option, it lists the failures and what has been said of them.
    """
    from pacecar.history import accepting
    from pacecar.history import triage as triages

    changes = {"label": "", "note": "", "issue": "", "muted": False} if clear else {}
    changes |= {key: value for key, value in given.items() if value is not None}
    with arguments.open_history(name) as store:
        groups: dict[str, list[Run]] = {}
        for run in (run for run in _latest_runs(store, name, task, failed_only=True) if run.signature):
            groups.setdefault(triages.id_of(run), []).append(run)
        if changes and len(groups) != 1:
            examples = ", ".join(runs[0].task for runs in groups.values())
            problem = f"fail in {len(groups)} ways. Name one: {examples}" if groups else "did not fail"
            raise ConfigError(f"The tasks {problem}.")
        for runs in groups.values() if changes else ():
            triages.put(store, runs[0], **changes)
        known = triages.of_name(store, next(iter(groups.values()))[0].name) if groups else {}
        failures: list[dict[str, Any]] = [
            {
                "signature": runs[0].signature,
                "reason": runs[0].reason,
                "tasks": [run.task for run in runs],
                "batch": runs[0].batch,
                "created": runs[0].created,
                "triage": triages.as_json(store, known[key]) if key in known else None,
                "acceptance": accepting.of_runs(store, runs),
            }
            for key, runs in groups.items()
        ]
    if as_json:
        arguments.print_json({"failures": failures})
    elif not failures:
        arguments.say("Nothing is failing.")
    for failure in () if as_json else failures:
        _show_failure(failure)


def _show_failure(failure: dict[str, Any]) -> None:
    from pacecar.cli import history_display
    from pacecar.client.display import console

    first, *more = failure["tasks"]
    when = time.strftime("%Y-%m-%d", time.localtime(failure["created"]))
    who = f"{first}{f' and {len(more):,} more' if more else ''} ({when})"
    why = failure["signature" if more else "reason"]
    triage_text = history_display.what_was_said(failure) or "not triaged"
    arguments.print_lines([console.text(f"{who}: {why}", "red"), console.text(f"  {triage_text}")])


@click.command()
@click.argument("name", shell_complete=arguments.complete_batch)
@click.argument("task", required=False)
@click.option("--metric", metavar="M", help="Default: the one that regressed, or else whether the task fails.")
@click.option("--good", metavar="COMMIT", help="Default: the last good run's.")
@click.option("--bad", metavar="COMMIT", help="Default: the first bad run's.")
@click.option("--workers", type=click.IntRange(1, 100), metavar="N", help="How many runs go at once.")
@click.option("--repeat", type=click.IntRange(1, 100), metavar="N", help="Runs of a commit that must be sure.")
@click.option("--pool", metavar="POOL", help="Default: the job's.")
@click.option(
    "--suite", type=click.Path(exists=True, dir_okay=False, path_type=Path), metavar="FILE", help="Where it is now."
)
@arguments.as_json
def bisect(name: str, task: str | None, workers: int | None, repeat: int | None, as_json: bool, **options: Any) -> None:
    """Find the commit that broke a task, or made a metric worse.

    It exits 0 when the evidence names one commit, and 1 when it does not.
    """
    from dataclasses import replace

    from pacecar.analysis import gates
    from pacecar.automation.bisect import targets, trials
    from pacecar.core.units import plural

    with arguments.open_history(name) as history:
        target = targets.find_target(history, name, task, options["metric"], options["good"], options["bad"])
    target = replace(target, repeat=repeat or target.repeat)

    def show_trial(run: trials.TrialRun) -> None:
        if target.measure and run["value"] is not None:
            outcome = gates.show(run["value"], target.measure.unit)
        else:
            outcome = run["state"] + (f": {run['reason']}" if run["reason"] else "")
        arguments.note(f"  {run['commit'][:10]}  {outcome}")

    bisection = trials.Bisection(target, show_trial, options["suite"], options["pool"])
    first, *rest = bisection.commits
    what = f"{target.measure} of {target.task}" if target.measure else f"the failure of {target.task}"
    span = f"{plural(len(rest), 'commit')} ({first[:10]}..{rest[-1][:10]})"
    arguments.note(f"Bisecting {what} over {span}, the ends first.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its runs and worktrees are cleared away
    result = bisection.run(workers or bisection.usual_width())
    if as_json:
        arguments.print_json(result)
    else:
        arguments.say(result["message"])
        for suspect in result["suspects"][-20:] if result["status"] != "found" else ():
            arguments.say("  {commit:.10}  {subject} ({author})".format(**suspect))
    sys.exit(0 if result["status"] == "found" else 1)
