"""Prints styled lines and columns. All text goes through `Text`, so that no task's output is read as markup."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Span, Text

from pacecar.core.terminal import is_terminal, strip_escapes

STYLES = {
    **dict.fromkeys(("passed", "finished"), "green"),
    **dict.fromkeys(("failed", "orphaned"), "red"),
    **dict.fromkeys(("cancelled", "held"), "yellow"),
    **dict.fromkeys(("skipped", "pruned", "queued", "waiting"), "dim"),
    "running": "cyan",
}

Cell = str | Text


def console_for(stream: TextIO) -> Console:
    console = Console(
        file=stream,
        force_terminal=is_terminal(stream),
        force_jupyter=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )
    fit(console)
    return console


def fit(console: Console) -> None:
    """Size the console by asking the terminal. COLUMNS is often inherited from another one, and misses a resize."""
    with contextlib.suppress(OSError, ValueError):
        width, height = os.get_terminal_size(console.file.fileno())
        if width and height:
            console.size = (width, height)


def text(value: str, style: str = "") -> Text:
    return Text(_plain(value), style)


def _plain(value: str) -> str:
    return strip_escapes(value).replace("\n", " ").replace("\t", " ")


def state(name: str) -> Text:
    return Text(name, STYLES.get(name, ""))


def show(lines: Iterable[Text], stream: TextIO) -> None:
    """Print lines. A terminal cuts those that must not wrap, and a pipe gets them whole."""
    console = console_for(stream) if is_terminal(stream) else None
    for given in lines:
        line = given if strip_escapes(given.plain) == given.plain else Text(strip_escapes(given.plain))
        if console and line.no_wrap:
            console.print(line, no_wrap=True, overflow="ellipsis")
        elif console:
            for part in _wrapped(line, console):
                console.print(part, soft_wrap=True)
        else:
            stream.write(line.plain.rstrip() + "\n")
    stream.flush()


def _wrapped(line: Text, console: Console) -> list[Text]:
    """Wrap a line between words, under its own indent. A long path stays whole, so that it can be copied."""
    indent = len(line.plain) - len(line.plain.lstrip(" ")) + 2
    parts: list[Text] = []
    while line.cell_len > console.width and (at := _break(line.plain, indent, console.width)) != -1:
        parts.append(line[:at])
        line = Text(" " * indent) + line[at + 1 :]
    return [*parts, line]


def _break(line_text: str, indent: int, width: int) -> int:
    fitting = line_text.rfind(" ", indent + 1, len(set_cell_size(line_text, width + 1)))
    return fitting if fitting != -1 else line_text.find(" ", indent + 1)


def columns(rows: Iterable[Sequence[Cell]], header: Sequence[str] = (), indent: str = "") -> Iterator[Text]:
    """Align rows in columns. The first rows set the widths, so that a million can stream; empty columns are dropped."""
    rest = iter(rows)
    first = list(islice(rest, 500))
    count = len(first[0]) if first else 0
    used = [n for n in range(count) if len(first) == 500 or any(str(row[n]) for row in first)]
    top = [[Text(title, "bold") for title in header]] if header and first else []
    widths = {n: max(cell_len(str(row[n])) for row in (*top, *first)) for n in used}
    for row in chain(top, first, rest):
        line = indent  # as plain text and spans, since `Text.append` would take most of a long table's time
        spans: list[Span] = []
        for n in used:
            if isinstance(cell := row[n], Text):
                spans += [Span(len(line), len(line) + len(cell), cell.style)] if cell.style and cell else []
                spans += [span.move(len(line)) for span in cell.spans]
                shown = cell.plain
            else:
                shown = _plain(str(cell))
            line += shown + " " * (max(0, widths[n] - cell_len(shown)) + 2)
        yield Text(line.rstrip(), no_wrap=True, spans=spans)
