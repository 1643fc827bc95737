"""The commands for upkeep and set-up: rm, gc, doctor, schema and completion."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from pacecar.cli import arguments
from pacecar.core.errors import ConfigError, HostError, PacecarError

if TYPE_CHECKING:
    from pacecar.core.folder import Folder


def _on_host(folder: Folder) -> str:
    from pacecar.store.batch_view import mirror_of

    return f" here, and all its files on {mirror.host.name}" if (mirror := mirror_of(folder)) else ""


class _HistoryKeeper:
    """Sees that history has each batch that is about to be deleted. With `check`, it also makes sure of the file."""

    def __init__(self, check: bool) -> None:
        self._must_check = check

    def record(self, folder: Folder) -> str | None:
        """Record the batch if history lacks it. Return why that failed, or None."""
        from pacecar.history import recorder, repair
        from pacecar.history.database import connected
        from pacecar.store import home
        from pacecar.store.batch_view import BatchView

        try:
            if not (view := BatchView(home.read_header(folder))).ended or view.header.kind in recorder.UNRECORDED:
                return None
            if not recorder.belongs(view):
                other = f"When it was submitted, PACECAR_DB was {view.plan.database or 'not set'}."
                return None if recorder.is_recorded(folder) else other
            with connected() as history:
                if self._must_check:
                    repair.check(history)
                    self._must_check = False
                if not (recorder.is_recorded(folder) and recorder.known_ids(history, [view.id])):
                    recorder.record(history, view)
        except PacecarError as error:
            return str(error)
        return None


@click.command()
@arguments.batch(nargs=-1, required=True)
@click.option("--force", "-f", is_flag=True, help="Cancel it first, if it is running.")
@click.option("--copy-only", is_flag=True, help="Of a batch on a host: delete only this machine's copy.")
@arguments.as_json
def rm(batch: tuple[str, ...], force: bool, copy_only: bool, as_json: bool) -> None:
    """Delete batches, with their logs, results and files, on their host too."""
    from pacecar.client.submit import control

    for view in {view.id: view for view in map(arguments.open_batch, batch)}.values():
        there = _on_host(view.folder)
        if copy_only and not view.mirror:
            raise ConfigError(f"Batch {view.name} ({view.id}) is on no host, so this is its only copy.")
        try:
            if not copy_only:
                control.stop_for_removal(view, force)
            if problem := _HistoryKeeper(check=False).record(view.folder):
                arguments.note(f"pacecar: warning: {problem} History will not have {view.name} ({view.id}).")
            control.delete_folder(view.folder, here_only=copy_only)
        except HostError as error:
            raise HostError(f"{error} To leave the batch there, and delete the copy here, add --copy-only.") from None
        if as_json:
            arguments.print_json({"id": view.id, "name": view.name})
        else:
            print(f"Removed {view.name} ({view.id}){'' if copy_only else there}.")


@click.command()
@click.option(
    "--older-than", default="30d", show_default=True, metavar="TIME", help="Batches that ended this long ago."
)
@click.option("--keep", type=click.IntRange(0), default=0, metavar="N", help="Keep the newest N of each name.")
@click.option("--dry-run", is_flag=True, help="Only list them.")
@arguments.as_json
def gc(older_than: str, keep: int, dry_run: bool, as_json: bool) -> None:
    """Delete old batches. Never one that runs, or is orphaned.

    It also deletes the environments and uploaded files that have been unused for as long.
    """
    from pacecar.client.submit import caches, control
    from pacecar.core import settings
    from pacecar.core.units import plural, show_size

    removed, freed, seconds = [], 0, settings.parse(settings.DURATION, older_than, "--older-than")
    keeper = _HistoryKeeper(check=True)
    for path in list(caches.unused(seconds)):
        freed += (size := control.size_of(path))
        if path.is_dir() and not as_json:
            print(f"{path.name}  (an environment)  {show_size(size)}")
        if not dry_run:
            caches.delete(path)
    for folder, name in list(control.garbage(seconds, keep)):
        if name and not dry_run and (problem := keeper.record(folder)):
            arguments.note(f"pacecar: {name} ({folder.id}) is kept until history has it. {problem}")
            continue
        size, there = control.size_of(folder.path), _on_host(folder) if name else ""
        try:
            if not dry_run:
                control.delete_folder(folder)
        except HostError as error:
            arguments.note(f"pacecar: {name} ({folder.id}) is kept until its host can delete it too. {error}")
            continue
        freed += size
        removed.append({"id": folder.id, "name": name, "size": size})
        if not as_json:
            print(f"{folder.id}  {name or '(never started)'}  {show_size(size)}{there}")
    if as_json:
        arguments.print_json({"removed": removed, "size": freed, "dry_run": dry_run})
    else:
        verb = "Would remove" if dry_run else "Removed"
        print(f"{verb} {plural(len(removed), 'batch')} older than {older_than} ({show_size(freed)}).")


@click.command()
@click.option("--pool", default="local", show_default=True, metavar="POOL", help="Run the test task on this pool.")
@click.option("--install", is_flag=True, help="First install this version of pacecar on the pool's host.")
@click.option("--rebuild-history", "rebuild", is_flag=True, help="Make a damaged SQLite history anew.")
@click.option("--notify", multiple=True, metavar="RECIPIENT", help="Send a test message there.")
@click.option("--drop-alerts", "drop", is_flag=True, help="Give up on the alerts that are undelivered.")
@arguments.as_json
def doctor(pool: str, install: bool, rebuild: bool, notify: tuple[str, ...], drop: bool, as_json: bool) -> None:
    """Check the set-up, run a tiny task, and deliver waiting alerts."""
    from pacecar.cli import doctor

    checks = []
    for check in doctor.run(pool, notify, drop, install, rebuild):
        checks.append(check._asdict())
        if not as_json:
            print(f"{check.status:8}{check.name:10}{check.message}", flush=True)
    ok = all(check["status"] != "problem" for check in checks)
    if as_json:
        arguments.print_json({"ok": ok, "checks": checks})
    sys.exit(0 if ok else 1)


@click.command()
def schema() -> None:
    """Print the suite file's JSON Schema, for editors."""
    from pacecar.client.suite import keys
    from pacecar.core import strict_json

    print(strict_json.dumps(keys.schema(), indent=2))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, batches and tasks.

    For bash, add this to ~/.bashrc: eval "$(pacecar completion bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    print(completer(ctx.find_root().command, {}, "pacecar", "_PACECAR_COMPLETE").source())
