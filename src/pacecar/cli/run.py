"""The commands whose exit status is a batch's verdict: run, wait and resume. They also write its reports for CI."""

from __future__ import annotations

import contextlib
import math
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from pacecar.cli import arguments, ci_files
from pacecar.core.errors import ConfigError

if TYPE_CHECKING:
    from pacecar.cli.subjects import Subject
    from pacecar.store.batch_view import BatchView

_PAIRS = 20
_TIMED_OUT = 124  # as `timeout` has it
_detach = click.option("--detach", "-d", is_flag=True, help="Print the batch's id and return at once.")


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:  # click drops it, and with it the difference between a suite and a command
            args, ctx.meta["command"] = args[: args.index("--")], args[args.index("--") + 1 :]
        first = args[0] if args else "-"
        if args[1:] and first[:1] != "-" and not first.endswith((".yaml", ".yml")) and not Path(first).is_file():
            raise ConfigError(f"{first} is no suite file. For a command, write: pacecar run -- {shlex.join(args)}")
        return super().parse_args(ctx, args)


def _parse_pairs(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} has no value. Write it as KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in given)


@click.command(cls=_Run)
@click.argument("suite", nargs=-1, type=click.Path(path_type=Path), metavar="[SUITE | -- COMMAND...]")
@click.option(
    "-k",
    "select",
    multiple=True,
    metavar="PATTERN",
    help="Only tasks whose name holds this or matches this glob, and the jobs that they need. May repeat.",
)
@click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Only jobs with this tag, and their needs. May repeat."
)
@click.option(
    "--set", "vars", multiple=True, metavar="K=V", callback=_parse_pairs, help="Set a var, or pin a matrix variable."
)
@click.option("--smoke", is_flag=True, help="Apply each job's `smoke` overlay.")
@click.option("--oneshot", is_flag=True, help="No retries, alerts or changes to baselines.")
@click.option("--require-history", is_flag=True, help="Fail a gate that has too little history to judge by.")
@click.option("--name", metavar="NAME", help="The batch's name.")
@click.option(
    "--label", "labels", multiple=True, metavar="K=V", callback=_parse_pairs, help="A note to keep with the batch."
)
@click.option("--pool", metavar="POOL", help="Run every job on this pool.")
@click.option("--workers", metavar="N", help="The most tasks that run at once.")
@click.option("--cpus", metavar="N", help="CPUs for each task.")
@click.option("--gpus", metavar="N", help="GPUs for each task.")
@click.option("--memory", metavar="SIZE", help="Memory for each task.")
@click.option("--timeout", metavar="TIME", help="The longest that an attempt may run.")
@click.option("--retries", metavar="N", help="Further attempts after a failure.")
@click.option("--gate", "gates", multiple=True, metavar="GATE", help="A condition for each task, such as 'loss < 0.3'.")
@click.option("--resume", is_flag=True, help="Continue the latest batch of this name, with today's suite.")
@click.option("--reuse", is_flag=True, help="With --resume: keep the passes of tasks that have changed.")
@click.option(
    "--against", metavar="REF", help="Judge gates with `better` against the merge base with REF, in pairs of runs."
)
@click.option(
    "--repeat", type=click.IntRange(1, 1000), metavar="N", help="With --against: the most pairs. Default: 20."
)
@click.option("--time-limit", metavar="TIME", help="With --against: start no pair that would end after this long.")
@click.option("--comment", is_flag=True, help="With --against: keep the report in a comment on the pull request.")
@click.option("--dry-run", is_flag=True, help="Check everything and list the tasks, but run nothing.")
@ci_files.junit_option
@_detach
@arguments.as_json
def run(suite: tuple[Path, ...], reuse: bool, dry_run: bool, detach: bool, as_json: bool, **options: Any) -> None:
    """Run a suite file (default: pacecar.yaml), or one command.

    Ctrl-C cancels the batch. Closing the terminal leaves it running.
    """
    from pacecar.client.submit import start
    from pacecar.client.submit.options import RunOptions
    from pacecar.client.suite import compile

    command = click.get_current_context().meta.get("command")
    if len(suite) > (command is None) or command == []:
        raise ConfigError("Give one suite file, or one command after `--`, as in: pacecar run -- python train.py")
    if reuse and not options["resume"]:
        raise ConfigError("--reuse says what a resume keeps. Add --resume.")
    options |= {"resume": "reuse"} if reuse else {}
    ref, repeat, time_limit, comment = map(options.pop, ("against", "repeat", "time_limit", "comment"))
    chosen = RunOptions.parse({key: value for key, value in options.items() if value})
    path = suite[0] if suite else Path("pacecar.yaml")
    if ref == "":
        raise ConfigError("--against is empty. Name a branch or a commit, such as main.")
    if ref:
        from pacecar.automation.against.sides import Sides
        from pacecar.cli import against
        from pacecar.core import settings

        others = {"a command": command, "--detach": detach, "--dry-run": dry_run, "--resume": chosen.resume}
        if clash := next(filter(others.get, others), "--require-history" * chosen.require_history):
            raise ConfigError(f"--against runs a suite file to its end, with no history. It does not go with {clash}.")
        seconds = settings.parse(settings.TIME_LIMIT, time_limit, "--time-limit") if time_limit else math.inf
        against.compare(Sides(path, chosen, ref), repeat or _PAIRS, seconds, comment, as_json)
    if repeat or time_limit or comment:
        raise ConfigError("--repeat, --time-limit and --comment belong to a comparison. Add --against main.")
    submission = compile.compile_command(command, chosen) if command else compile.compile_suite(path, chosen)
    if dry_run:
        from pacecar.cli import preview

        start.check(submission.plan, tools=False)
        preview.show(submission, as_json)
        return
    if detach and ci_files.junit_path():
        raise ConfigError("--junit is written at the end, which --detach does not wait for. Give it to `pacecar wait`.")
    if detach and submission.plan.inline:
        raise ConfigError("The inline pool ends with this command, so it cannot be detached. Use the local pool.")
    with _deferred_signals() as signals:
        view = start.submit(submission, chosen.resume)
        _run_in_foreground(view, signals, detach, as_json, echo=bool(command))


@click.command()
@arguments.batch()
@ci_files.junit_option
@_detach
@arguments.as_json
def resume(batch: str, detach: bool, as_json: bool) -> None:
    """Continue an orphaned or cancelled batch.

    Finished results are kept, and tasks that still run are adopted. Ctrl-C cancels the batch.
    """
    from pacecar.client.submit import control

    view = arguments.open_batch(batch)
    with _deferred_signals() as signals:
        if not control.resume(view):
            arguments.note(f"Batch {view.name} ({view.id}) is {view.phase()}, so there is nothing to resume.")
        _run_in_foreground(view, signals, detach, as_json, echo=False)


@click.command()
@arguments.batch()
@click.option("--timeout", metavar="TIME", help=f"Stop waiting after this long, with exit status {_TIMED_OUT}.")
@ci_files.junit_option
@arguments.as_json
def wait(batch: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a batch to end. Ctrl-C only stops waiting."""
    from pacecar.cli import subjects
    from pacecar.core import settings, units

    seconds = None if timeout is None else settings.parse(settings.DURATION, timeout, "--timeout")
    subject, began = subjects.find(batch), time.monotonic()
    try:
        for view in subject.views:
            watch(view, seconds and max(0.0, began + seconds - time.monotonic()))
    except TimeoutError:  # whose own message has only the time that was left for this batch
        arguments.note(f"Batch {view.name} ({view.id}) is still going after {units.show_duration(seconds or 0)}.")
        if as_json:
            arguments.print_json(subject.status())
        sys.exit(_TIMED_OUT)
    _report_and_exit(subject, as_json)


def watch(view: BatchView, timeout: float | None = None) -> None:
    from pacecar.client.display import wait

    try:
        wait.wait(view, lambda: view.ended, timeout, show=True, summary=False)
    except KeyboardInterrupt:
        arguments.note(wait.still_running_message(view))
        raise


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Only collect SIGINT and SIGTERM, so that neither falls between starting a batch and being able to cancel it."""
    signals: list[int] = []
    before = {n: signal.signal(n, lambda number, _: signals.append(number)) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run_in_foreground(view: BatchView, signals: list[int], detach: bool, as_json: bool, echo: bool) -> None:
    """Show the batch until it ends, unless it is detached. One signal cancels it, and a second stops waiting."""
    from pacecar.cli import logs
    from pacecar.client.display import wait
    from pacecar.client.submit import control
    from pacecar.core.units import plural, show_duration
    from pacecar.store.log_views import LogFollower

    if detach and not signals:
        arguments.print_json(view.status()) if as_json else print(view.id)
        arguments.note(f"Started {view.name}. Watch it with: pacecar status {view.id} --watch")
        return
    if not view.ended:
        arguments.note(f"Running {view.name}: {plural(view.plan.count, 'task')} (batch {view.id})")

    def until(signal_count: int) -> None:
        if echo:
            out = sys.stderr if as_json else sys.stdout
            logs.Printer(view, [0], out).follow(follower, lambda: len(signals) >= signal_count)
        wait.wait(view, lambda: view.ended or len(signals) >= signal_count, None, show=not echo, summary=False)

    follower = LogFollower(view, [0], None, False)
    until(1)
    if signals and not view.ended:
        grace = show_duration(max(job.grace for job in view.plan.jobs))
        with contextlib.suppress(OSError):  # the terminal may have gone
            arguments.note(f"\nCancelling: tasks have {grace} to stop. Ctrl-C again leaves them to it.")
        control.cancel(view, None, wait=False)
        until(2)
        if not view.ended:
            sys.exit(130)
    from pacecar.cli.subjects import Subject

    _report_and_exit(Subject.of(view), as_json)


def _report_and_exit(subject: Subject, as_json: bool) -> NoReturn:
    """Show how the batches ended. The first that did not pass gives the exit status."""
    from pacecar.client.display import ci_reports, console, summary

    views = subject.views
    for view in views:
        console.show(summary.lines(view), sys.stderr if as_json else sys.stdout)
    failure = subject.note_failure()
    ci_files.write(lambda: ci_reports.junit(views, failure), lambda: "".join(map(ci_reports.markdown, views)))
    if as_json:
        arguments.print_json(subject.status())
    sys.exit(next(filter(None, (view.exit_status() for view in views)), int(bool(failure))))
