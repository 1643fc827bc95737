"""The arguments that several commands share, with their completion, and the ways in which commands print."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pacecar.core.errors import ConfigError, PacecarError
from pacecar.core.terminal import strip_escapes

if TYPE_CHECKING:
    from rich.text import Text

    from pacecar.history.database import History
    from pacecar.store.batch_view import BatchView

F = TypeVar("F", bound=Callable[..., Any])


def complete_batch(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from pacecar.store import home

    headers = home.headers()
    choices = [
        "last",
        *(header.name for header in headers),
        *(header.folder.id for header in headers[: 500 if typed else 10]),
    ]
    return [choice for choice in dict.fromkeys(choices) if choice.startswith(typed)]


def _complete_task(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """Read only the plan, since a view of the batch may have to wait for its host."""
    from pacecar.store import home, kinds, plans

    try:
        folder = home.find(ctx.params.get("batch") or "last").folder
        plan = plans.load(folder, plans.newest(folder))
    except PacecarError:
        return []
    kind, inputs = kinds.of(plan), plans.Inputs(folder, plan)
    return [name for task in range(min(plan.count, 2000)) if (name := kind.task_name(inputs, task)).startswith(typed)]


def batch(**settings: Any) -> Callable[[F], F]:
    return click.argument("batch", shell_complete=complete_batch, **settings)


def task(**settings: Any) -> Callable[[F], F]:
    return click.argument("task", shell_complete=_complete_task, **settings)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")


def open_batch(reference: str) -> BatchView:
    from pacecar.store import home, siblings
    from pacecar.store.batch_view import BatchView

    view = BatchView(home.find(reference))
    if reference == "last" and (call := siblings.call_of(view.folder)):
        names = ", ".join(header.name for header in siblings.batches_of(call, home.headers()).values())
        note(f"pacecar: warning: this is only {view.name}, of the batches {names}.")
    return view


@contextlib.contextmanager
def open_history(*references: str | None) -> Iterator[History]:
    """Open history, and say so if a named batch has not ended: else an earlier batch would pass for that one."""
    from pacecar.history import queries, recorder
    from pacecar.store import home, siblings

    unended = {
        reference: message for reference in references if reference and (message := _not_ended_message(reference))
    }
    with recorder.caught_up() as history:
        for reference, message in unended.items():
            try:
                queries.find_batch(history, reference)
            except ConfigError:
                raise ConfigError(f"History takes a batch once it has ended. {message}") from None
        for message in dict.fromkeys(unended.values()):
            note(f"This leaves out what has not ended. {message}")
        for name in filter(None, references):
            if several := home.find_several(name):
                error = siblings.NameOfSeveral(name, several.values())
                if not queries.batches_of(history, name, 1):
                    raise error
                note(f"This has only the earlier batches of that name. Now {error}")
        yield history


def _not_ended_message(reference: str) -> str | None:
    from pacecar.history import recorder
    from pacecar.store import batch_view, home

    try:
        header = home.find(reference)
        if recorder.is_recorded(header.folder) and not batch_view.mirror_of(header.folder):  # spares a long ledger
            return None
        view = batch_view.BatchView(header)
    except PacecarError:  # history outlives batch folders
        return None
    if view.ended:
        return None
    if view.orphaned:
        return view.orphan_message()
    if view.kind.step is not None:
        return f"Loop {view.name} ({view.id}) is in step {view.kind.step}."
    return f"Batch {view.name} ({view.id}) is {view.phase()}. Wait for it with `pacecar wait {view.id}`."


def chosen_tasks(view: BatchView, references: Sequence[str]) -> list[int] | None:
    """Return the indexes of the tasks that the arguments name, or None for the whole batch."""
    return sorted({index for reference in references for index in view.select(reference)}) if references else None


def print_json(value: Any) -> None:
    from pacecar.core import strict_json

    print(strict_json.dumps(value))


def print_lines(lines: Iterable[Text]) -> None:
    from pacecar.client.display import console

    console.show(lines, sys.stdout)


def print_text(text: str) -> None:
    from pacecar.client.display import console

    print_lines(map(console.text, text.split("\n")))


def print_table(rows: Iterable[Sequence[Text | str]], header: Sequence[str] = (), indent: str = "") -> None:
    from pacecar.client.display import console

    console.show(console.columns(rows, header, indent), sys.stdout)


def say(text: str) -> None:
    """Print text that may quote a user's file, less what a terminal would act on."""
    print(strip_escapes(text))


def note(message: str) -> None:
    click.echo(strip_escapes(message), err=True)
