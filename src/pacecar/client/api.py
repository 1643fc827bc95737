"""The functions that start a batch, or find one again."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack

from pacecar.client.batch import Batch
from pacecar.client.keywords import MapKeywords, RunKeywords
from pacecar.client.siblings import Siblings
from pacecar.client.submit import start
from pacecar.client.submit.maps import MapOptions, compile_map
from pacecar.client.submit.options import HINTS, CallerOptions, RunOptions
from pacecar.core import settings
from pacecar.core.errors import ConfigError
from pacecar.store import home

Parsed = TypeVar("Parsed", bound=CallerOptions)


@settings.documents(MapOptions)
def map(fn: Callable[[Any], Any], inputs: Iterable[Any], **options: Unpack[MapKeywords]) -> Batch:
    """Start `fn(x)` for each input, and return at once. The batch goes on if this process ends."""
    return started(MapOptions, options, partial(compile_map, fn, inputs, False))


@settings.documents(MapOptions)
def starmap(fn: Callable[..., Any], inputs: Iterable[Iterable[Any]], **options: Unpack[MapKeywords]) -> Batch:
    """Start `fn(*x)` for each input, and return at once. The batch goes on if this process ends."""
    return started(MapOptions, options, partial(compile_map, fn, inputs, True))


@settings.documents(RunOptions)
def run(
    suite: str | os.PathLike[str] = "pacecar.yaml",
    *,
    select: str | Sequence[str] | None = None,
    **options: Unpack[RunKeywords],
) -> Batch:
    """Start a suite file's jobs, and return at once. The options override the file."""
    from pacecar.client.suite.compile import compile_suite

    return started(RunOptions, {"select": select, **options}, partial(compile_suite, Path(suite)))


def load(name_or_id: str) -> Batch:
    """Open a batch by its id, the start of its id, `"last"`, or a name, which means the latest of that name.

    The name of an evaluation of several rollouts opens all its batches as one, whose `evaluation` maps their names.
    """
    if several := home.find_several(str(name_or_id)):
        return Siblings(str(name_or_id), several)
    return Batch(home.find(str(name_or_id)))


def batches() -> list[Batch]:
    """Return every stored batch, newest first."""
    return [Batch(header) for header in home.headers()]


def started(declared: type[Parsed], given: Mapping[str, Any], compile: Callable[[Parsed], start.Submission]) -> Batch:
    """Parse the options, compile, and submit."""
    try:
        options = declared.parse(given, hints=HINTS)
        view = start.submit(compile(options), options.resume)
    except ConfigError as error:
        # Our frames would bury the message.
        raise error.with_traceback(None) from error.__cause__
    return Batch(view.header, options.display, view)
