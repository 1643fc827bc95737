"""The commands that move history in and out of files: import and export."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

import click

from pacecar.cli import arguments
from pacecar.core.errors import ConfigError, cannot_write, warn

_MAX_WARNINGS = 10


@click.command("import")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--name", metavar="NAME", help="The batch name that the runs belong to, in place of a column.")
@click.option("--task", metavar="TASK", help="Their task, in place of a column.")
@click.option("--dates", "order", type=click.Choice(["dmy", "mdy"]), help="How to read a date such as 01/02/2025.")
@click.option("--undo", is_flag=True, help="Take back the last import of this file, which need not exist any more.")
@arguments.as_json
def import_(file: Path, order: str | None, undo: bool, as_json: bool, **defaults: str | None) -> None:
    """Bring past results into history, from CSV or JSONL."""
    from pacecar.core.units import plural
    from pacecar.history import importer, recorder

    if undo:
        _undo_import(file, defaults, as_json)
        return
    if not file.exists():
        raise ConfigError(f"The file {file} does not exist.")
    with recorder.caught_up() as history:
        done = importer.load(history, file, defaults, order)
    metrics, ignored = sorted(done.metrics), sorted(done.ignored)
    for message in done.lookalikes[:_MAX_WARNINGS]:
        warn(f"{message}. If they are one, run `pacecar import --undo` on the file, and spell them alike.")
    if more := len(done.lookalikes[_MAX_WARNINGS:]):
        warn(f"{plural(more, 'more name')} like those.")
    if as_json:
        counts = {"batches": done.batches, "runs": done.runs, "known": done.known}
        counts |= {"accepted": done.accepted, "triaged": done.triaged}
        arguments.print_json({**counts, "metrics": metrics, "ignored": ignored, "lookalikes": done.lookalikes})
        return
    named = ", ".join(metrics[:10]) + f" and {len(metrics) - 10:,} more" * (len(metrics) > 10)
    arguments.say(
        f"Imported {plural(done.runs, 'run')} in {plural(done.batches, 'batch')}, with {named or 'no metrics'}."
    )
    if done.accepted or done.triaged:
        arguments.say(
            f"The file has {plural(done.accepted, 'accepted level')} and {plural(done.triaged, 'triaged failure')}."
        )
    if len(names := sorted(done.names)) > 1:  # a slip such as "Nightly" starts a history of its own
        arguments.say(f"They have {len(names):,} names: {', '.join(names[:10])}{' and more' * (len(names) > 10)}.")
    if done.known:
        arguments.say(f"Left out {plural(done.known, 'run')} that history already has.")
    if ignored:
        arguments.say(f"Left out these columns of text: {', '.join(ignored)}.")


def _undo_import(file: Path, defaults: dict[str, str | None], as_json: bool) -> None:
    from pacecar.core.units import plural
    from pacecar.history import imports, recorder

    with recorder.caught_up() as history:
        removed, restored = imports.undo(history, file, defaults)
    if as_json:
        arguments.print_json({"removed": removed, "restored": restored})
    else:
        arguments.say(
            f"Removed {plural(removed, 'batch')}" + f", and put {restored:,} back as before" * bool(restored) + "."
        )


@click.command()
@click.argument("name", required=False, shell_complete=arguments.complete_batch)
@click.argument("task", required=False)
@click.option("--csv", "as_csv", is_flag=True, help="CSV, with each metric's last value. The default for -o FILE.csv.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Default: stdout."
)
@arguments.as_json
def export(name: str | None, task: str | None, as_csv: bool, output: Path | None, as_json: bool) -> None:
    """Print history's runs as JSONL, which `import` reads.

    JSONL also has gates' verdicts, accepted levels, triage, and what has been alerted. CSV has only the runs' values.
    """
    from pacecar.analysis import row_files
    from pacecar.automation.alerts import outbox
    from pacecar.core import strict_json
    from pacecar.core.units import plural
    from pacecar.history import exporter, health, queries

    if as_csv and as_json:
        raise ConfigError("Choose one of --csv and --json.")
    with arguments.open_history(name) as history:
        batches = [queries.find_batch(history, name)] if name else queries.latest_of_each_name(history)
        names = [batch.name for batch in batches]
        if task:
            queries.find_tasks(list(health.by_task(queries.runs_of_name(history, names[0], 1000))), task, names[0])
        rows = (row for one in names for row in exporter.rows(history, one, task))
        try:
            opened = output.open("w", encoding="utf-8") if output else contextlib.nullcontext(sys.stdout)
        except OSError as error:
            raise ConfigError(f"{cannot_write(error, output)}.") from None
        with opened as out:
            if as_csv or (output and output.suffix.lower() == ".csv" and not as_json):
                row_files.write_csv(list(map(exporter.flatten_for_csv, rows)), out, ["name", "task", "date"])
            else:
                out.writelines(strict_json.dumps(row) + "\n" for row in rows)
        if count := sum(one.name in names and one.state == "waiting" for one in outbox.undelivered(history)):
            warn(f"an export leaves out the outbox, which has {plural(count, 'alert')}. `pacecar doctor` tries again.")
