"""The commands that control a batch: cancel, prune, hold, release and retry."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from pacecar.cli import arguments

if TYPE_CHECKING:
    from pacecar.store.batch_view import BatchView
    from pacecar.supervisor.requests import Action


def _report(view: BatchView, as_json: bool, message: str = "") -> None:
    if as_json:
        arguments.print_json(view.status())
    else:
        print(message or f"Batch {view.name} ({view.id}) is {view.phase()}: {view.kind.describe(view.state)}.")


def _send_request(action: Action, batch: str, task: tuple[str, ...], as_json: bool) -> None:
    from pacecar.cli import subjects
    from pacecar.client.submit import control

    subject = subjects.Subject.of(arguments.open_batch(batch)) if task else subjects.find(batch)
    views = subject.views
    tasks = arguments.chosen_tasks(views[0], task)
    if all(view.ended for view in views):
        arguments.note(f"pacecar: the batch has already ended, so there is nothing to {action}.")
    for view in views:
        if not view.ended:
            control.ask(view, action, tasks)
        if not as_json:
            _report(view, as_json)
    if as_json:
        arguments.print_json(subject.status())


def _command(action: Action, summary: str) -> click.Command:
    callback = arguments.batch()(
        arguments.task(nargs=-1)(arguments.as_json(lambda **given: _send_request(action, **given)))
    )
    return click.command(action, help=summary)(callback)


hold = _command("hold", "Keep tasks from starting. Those that run go on.")
prune = click.command("prune", help="Stop tasks for good, as no failure. Resume and retry leave them alone.")(
    arguments.batch()(
        arguments.task(nargs=-1, required=True)(arguments.as_json(lambda **given: _send_request("prune", **given)))
    )
)
release = _command("release", "Let held tasks start.")


@click.command()
@arguments.batch()
@arguments.task(nargs=-1)
@click.option("--pool", metavar="POOL", help="Find its jobs on this cluster by their labels, when its folder is gone.")
@arguments.as_json
def cancel(batch: str, task: tuple[str, ...], pool: str | None, as_json: bool) -> None:
    """Stop a batch, or some of its tasks. Deletes nothing."""
    from pacecar.client.submit import control
    from pacecar.core.units import plural
    from pacecar.store import home

    stored = any(header.folder.id == batch for header in home.headers())
    if pool is None or task or (stored and not arguments.open_batch(batch).ended):
        _send_request("cancel", batch, task, as_json)
    elif as_json:
        arguments.print_json({"id": batch, "removed": control.cancel_in_cluster(batch, pool)})
    else:
        print(f"Removed {plural(control.cancel_in_cluster(batch, pool), 'job')} of batch {batch} from {pool}.")


@click.command()
@arguments.batch()
@arguments.task(nargs=-1)
@click.option("--memory", metavar="SIZE", help="With this much memory.")
@click.option("--timeout", metavar="TIME", help="With this time limit.")
@click.option("--pool", metavar="POOL", help="On this pool.")
@click.option("--downstream", is_flag=True, help="Also run all that needs them, and what is outdated.")
@arguments.as_json
def retry(batch: str, task: tuple[str, ...], downstream: bool, as_json: bool, **changes: Any) -> None:
    """Run tasks again: those named, or all that did not pass.

    It returns at once. Checkpoints are kept, and secrets are read again from this environment.
    """
    from pacecar.client.submit import control
    from pacecar.core.units import plural
    from pacecar.store import outdated

    view = arguments.open_batch(batch)
    if count := control.retry(view, arguments.chosen_tasks(view, task), changes, downstream):
        for warning in outdated.warnings(view.batch_state):
            arguments.note(f"pacecar: warning: {warning}.")
        _report(view, as_json, f"Retrying {plural(count, 'task')} of {view.name}. Watch with: pacecar wait {view.id}")
    else:
        hint = f" {view.orphan_message()}" if view.orphaned else ""
        _report(view, as_json, f"No task of {view.name} ({view.id}) has failed, so there is nothing to retry.{hint}")
