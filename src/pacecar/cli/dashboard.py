"""The commands that show batches in a browser: serve and report."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from pacecar.cli import arguments, schedules
from pacecar.core.errors import ConfigError, cannot_write


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="0 takes any. Default: the first free one from 8642."
)
@click.option("--read-only", is_flag=True, help="Nothing can be changed or run: for sharing.")
@click.option("--allow-commands", is_flag=True, help="Allow retry and run again on an address other than loopback.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Another name it goes by, as a proxy's.")
@click.option("--prefix", default="", metavar="PATH", help="The path that a proxy puts in front and does not strip.")
@click.option("--new-token", is_flag=True, help="Replace the stored tokens, so that earlier links stop working.")
@click.option(
    "--schedule",
    "suites",
    multiple=True,
    metavar="SUITE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also start this suite whenever it is due.",
)
@arguments.as_json
def serve(as_json: bool, suites: tuple[Path, ...], **options: Any) -> None:
    """Open the dashboard: what is red, why, and since when."""
    if options["read_only"] and options["allow_commands"]:
        raise ConfigError("--read-only and --allow-commands contradict each other. Give one.")
    from pacecar.automation.schedules import timetable
    from pacecar.web.server import Server

    for path in suites:
        timetable.required(path)
    server = Server(**options)
    access = server.access
    if as_json:
        arguments.print_json({"url": server.url})
    else:
        print(f"The dashboard is at {server.url}")
    sys.stdout.flush()
    if not access.local:
        arguments.note("pacecar: other machines can reach it, over plain HTTP. Anyone who sees the token can use it.")
    elif not as_json:
        arguments.note(f"From another machine, first: ssh -L {access.port}:localhost:{access.port} THIS_HOST")
    if options["new_token"]:
        arguments.note("The tokens are new. Any dashboard that is still running takes the old ones until you stop it.")
    if not as_json:
        arguments.note("Ctrl-C stops it. Batches go on.")
    if suites:
        server.background_jobs.append(partial(schedules.keep_ticking, suites))
    server.run()


@click.command()
@arguments.batch()
@click.option(
    "-o", "--output", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output."
)
def report(batch: str, output: Path | None) -> None:
    """Write a batch as one HTML file, for a CI artifact."""
    from pacecar.web.rendering import report

    data = report(batch).encode(errors="replace")
    if output is None:
        sys.stdout.buffer.write(data)
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(data)
    except OSError as error:
        raise ConfigError(f"No report was written: {cannot_write(error, output)}.") from None
