"""The commands that print a task's output: logs and tail."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

import click

from pacecar.cli import arguments

if TYPE_CHECKING:
    from pacecar.store.batch_view import BatchView
    from pacecar.store.log_views import LogFollower
    from pacecar.store.logs import Lines

_ON_DEMAND_SECONDS = 1.5  # for a worker to notice that its output is wanted, and send it


class Printer:
    """Prints tasks' output. `form` is `text`, `raw` or `json`."""

    def __init__(
        self,
        view: BatchView,
        tasks: list[int] | None,
        out: TextIO,
        form: str = "text",
        grep: str | None = None,
        rank: int | None = None,
    ) -> None:
        from pacecar.core.terminal import is_terminal

        self._view, self._out, self._form, self._grep = view, out, form, grep
        self._rank, self.printed = rank, False
        self._prefixed = tasks is None or len(tasks) > 1
        self._redraws = form == "text" and is_terminal(out) and not self._prefixed and grep is None and not rank
        self._colours = is_terminal(out) and not os.environ.get("NO_COLOR")
        self._unfinished = ""

    def print(self, chunks: Iterable[Lines], last: int | None = None) -> None:
        from pacecar.store import logs

        chunks = chunks if self._rank is None else logs.of_rank(self._rank, chunks)
        chunks = chunks if self._grep is None else self._matching(chunks, self._grep)
        for lines in chunks if last is None else logs.last(last, chunks):
            self._draw("")
            self.printed = True
            if self._form == "raw":
                self._out.flush()
                self._out.buffer.write(
                    b"".join(self._prefix(lines).encode() + line + b"\n" for line in lines.data.split(b"\n")[:-1])
                    if self._prefixed
                    else lines.data
                )
            elif self._form == "json":
                self._print_json(lines)
            else:
                text = logs.as_text(lines.data, self._colours)
                prefix = self._prefix(lines) if self._prefixed else ""
                self._out.write(prefix + text[:-1].replace("\n", "\n" + prefix) + "\x1b[0m" * ("\x1b" in text) + "\n")
        self._out.flush()

    def follow(self, follower: LogFollower, stop: Callable[[], bool] = bool, last: int | None = None) -> None:
        """Print new output until the tasks end, `stop()` is true, or nothing runs any more in an orphaned batch."""
        from pacecar.store import logs

        stale = None
        try:
            while not stop():
                self._view.refresh()
                if self._view.staleness and not stale:
                    self._draw("")
                    arguments.note(f"pacecar: {self._view.staleness}. Still trying.")
                stale = self._view.staleness
                over = follower.over() or (
                    self._view.orphaned and not self._view.state.running.keys() - self._view.state.unjudged
                )
                self.print(follower.read(flush=over), last)
                if over:
                    return
                if self._redraws and (unfinished := follower.unfinished()):
                    self._draw(logs.as_text(max(unfinished).data))
                last = None
                self._view.pause(0.05)
        finally:
            self._draw("")

    def _prefix(self, lines: Lines) -> str:
        return f"[{self._view.task_name(*self._view.plan.tasks_of([lines.task]))}] "

    def _matching(self, chunks: Iterable[Lines], text: str) -> Iterator[Lines]:
        from pacecar.store import logs

        for lines in chunks:
            if text in (shown := logs.as_text(lines.data)):
                pairs = zip(lines.data.split(b"\n"), shown.split("\n"), strict=False)
                yield lines._replace(data=b"".join(stored + b"\n" for stored, line in list(pairs)[:-1] if text in line))

    def _print_json(self, lines: Lines) -> None:
        from pacecar.core import messages
        from pacecar.store import logs

        stream = {messages.STDOUT: "stdout", messages.STDERR: "stderr"}.get(lines.stream, "pacecar")
        (index,) = self._view.plan.tasks_of([lines.task])
        source = {"index": index, "name": self._view.task_name(index), "stream": stream}
        for line in logs.as_text(lines.data).split("\n")[:-1]:
            arguments.print_json({**source, "time": lines.time if 0 < lines.time < 1e12 else None, "text": line})

    def _draw(self, line: str) -> None:
        """Redraw in place the line that is still being written, such as a progress bar."""
        if line != self._unfinished:
            from rich.cells import set_cell_size

            from pacecar.client.display.console import console_for

            self._unfinished = line
            fitted = set_cell_size(line.expandtabs(), console_for(self._out).width - 1).rstrip()
            self._out.write(f"\r\x1b[K{fitted}")
            self._out.flush()


def _command(name: str, last: int | None, summary: str) -> click.Command:
    @click.command(name, help=f"{summary}\n\nWithout TASK, all tasks are merged, and each line names its task.")
    @arguments.batch(default="last")
    @arguments.task(required=False)
    @click.option("--follow", "-f", is_flag=True, help="Go on, across retries, until the task ends.")
    @click.option(
        "--lines", "--tail", "-n", type=click.IntRange(0), default=last, metavar="N", help="Only the last N lines."
    )
    @click.option(
        "--attempt", type=click.IntRange(1), metavar="K", help="This attempt, counted from 1. Default: the latest."
    )
    @click.option("--stderr", is_flag=True, help="Only what was written to stderr.")
    @click.option("--raw", is_flag=True, help="The bytes as stored, with escape sequences.")
    @click.option("--grep", metavar="TEXT", help="Only lines that hold this text.")
    @click.option("--rank", type=click.IntRange(0), metavar="N", help="Only the lines of this rank.")
    @arguments.as_json
    def run(batch: str, task: str | None, follow: bool, lines: int | None, attempt: int | None, **flags: Any) -> None:
        from pacecar.store.log_views import LogFollower
        from pacecar.store.task_view import TaskView

        view = arguments.open_batch(batch)
        tasks = [0] if task is None and view.plan.count == 1 else arguments.chosen_tasks(view, [task] if task else [])
        single = TaskView(view, tasks[0]) if tasks and len(tasks) == 1 else None
        if single and (single.final or not follow):
            single.number(attempt)
        if single and attempt is None and len(single.attempts) > 1:
            arguments.note(f"pacecar: this is attempt {len(single.attempts)}. For an earlier one, pass --attempt K.")
        elif single and not single.attempts:
            arguments.note(f"pacecar: task {single.name} is {single.state}, and has no log: {single.reason}.")
        form = "json" if flags["as_json"] else "raw" if flags["raw"] else "text"
        printer = Printer(view, tasks, sys.stdout, form, flags["grep"], flags["rank"])
        follower = LogFollower(view, tasks, attempt, flags["stderr"])
        if not follow:
            running = [index for index in view.state.running if tasks is None or index in tasks]
            if sum(TaskView(view, index).ask_for_output() for index in running):
                time.sleep(_ON_DEMAND_SECONDS)
                view.refresh()
            printer.print(follower.read(flush=True), lines)
            if view.staleness:
                arguments.note(f"pacecar: {view.staleness}.")
            if single and (path := view.folder.messages(single.id, attempt or len(single.attempts))).exists():
                arguments.note(f"pacecar: its transcript is in {path}. To read it as a chat, run `pacecar serve`.")
            if flags["rank"] and not printer.printed and not flags["grep"]:
                marks = "torchrun marks them by itself; srun needs --label, and mpirun --tag-output"
                arguments.note(f"pacecar: no line is marked as rank {flags['rank']}'s. {marks}.")
            return
        printer.follow(follower, last=lines)
        if view.orphaned and not follower.over():
            arguments.note(view.orphan_message())
            sys.exit(3)

    return run


logs = _command("logs", None, "Print what a task has printed so far.")
tail = _command("tail", 10, "Print the last lines of a task's log.")
