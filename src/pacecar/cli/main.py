"""The entry point of `pacecar`. Each command imports what it needs when it runs, so `--help` loads only click."""

from __future__ import annotations

import atexit
import errno
import gc
import os
import sys
import warnings
from typing import Any

import click

from pacecar import __version__
from pacecar.cli import (
    arguments,
    best,
    compare,
    control,
    dashboard,
    history,
    history_files,
    logs,
    maintenance,
    read_files,
    run,
    schedules,
    status,
)
from pacecar.core.errors import ConfigError, PacecarError, cannot_write, is_disk_full
from pacecar.core.terminal import strip_escapes

_SECTIONS = {
    "Run": (run.run, run.wait, run.resume),
    "Look": (status.ls, status.status, status.tasks, best.best, logs.logs, logs.tail, status.files, status.queue),
    "History": (
        *(history.history, compare.compare, history.accept, history.triage, history.bisect),
        *(history_files.import_, history_files.export),
    ),
    "Every night": (schedules.tick, schedules.snooze),
    "Dashboard": (dashboard.serve, dashboard.report),
    "Read any file": (read_files.metrics, read_files.explain),
    "Control": (control.cancel, control.prune, control.hold, control.release, control.retry),
    "Maintenance": (maintenance.rm, maintenance.gc, maintenance.doctor, maintenance.schema, maintenance.completion),
}


class _Pacecar(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        warnings.formatwarning = lambda message, *_, **__: strip_escapes(f"pacecar: warning: {message}\n")
        for stream in (sys.stdout, sys.stderr):
            getattr(stream, "reconfigure", dict)(errors="replace")
        try:
            return super().invoke(ctx)
        except PacecarError as error:
            arguments.note(f"pacecar: {error}")
            ctx.exit(2 if isinstance(error, ConfigError) else 3)
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            ctx.exit(141)
        except OSError as error:
            if not (is_disk_full(error) or error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)):
                raise
            fix = "Check its permissions and its disk, or set PACECAR_HOME to a folder that can be written"
            where = error.filename or "a file"
            message = cannot_write(error, where) if is_disk_full(error) else f"{where}: {error.strerror}. {fix}"
            arguments.note(f"pacecar: {message}.")
            ctx.exit(3)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{command.name:10}", command.get_short_help_str(64)) for command in commands])


@click.group(
    "pacecar",
    cls=_Pacecar,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="pacecar %(version)s")
def cli() -> None:
    """Run a batch of ML jobs, watch each one live, and know whether it got worse.

    BATCH is an id, the start of one, a name, or `last`. TASK is an index, a task's name or a job's.
    """


def main() -> None:
    gc.set_threshold(50_000)  # commands make many small objects and few cycles
    atexit.register(gc.freeze)  # or the exit would walk every module
    cli(prog_name="pacecar")
