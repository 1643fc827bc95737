"""The ways to evaluate, and to compare evaluations."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from pacecar import api
from pacecar.batch import Batch, attending, awaiting, comparing
from pacecar.batch.comparing import Comparison
from pacecar.batch.evaluation import Evaluation, Evaluations
from pacecar.batch.samples import Group
from pacecar.core import settings
from pacecar.core.errors import ConfigError
from pacecar.evals import options as tables
from pacecar.evals.compile import Draft
from pacecar.evals.rows import listed, warn_of_repeats
from pacecar.worker.lanes.lanes import shared_loop
from pacecar.worker.lanes.stages import is_async

Rows = Iterable[Any] | str | os.PathLike[str]
Function = Callable[..., Any]


class EvalOptions(api.Options, total=False):
    """`docs/evaluations.md` says what each one does."""

    samples: int
    mode: Literal["pointwise", "groupwise", "all"]
    max_rollouts: int | None
    max_evals: int | None
    requests_per_minute: float | None
    batch_size: int | None
    max_per_row: int | None
    priority: Callable[[Any], float] | str | Iterable[float] | None
    max_errors: float | str
    on_group: Callable[[Group], Any] | None
    groups_dir: str | os.PathLike[str] | None
    groups_per_file: int | None
    step: int | None
    keep: int | None


@overload
def evaluate(rows: Rows, rollout: Function, score: Function, **options: Unpack[EvalOptions]) -> Evaluation: ...
@overload
def evaluate(
    rows: Rows, rollout: Mapping[str, Function], score: Function, **options: Unpack[EvalOptions]
) -> Evaluations: ...
def evaluate(rows: Rows, rollout: Any, score: Function, **options: Unpack[EvalOptions]) -> Any:
    """Runs `rollout(row)` and `score(row, output)` over the rows, and waits for the end.

    With a mapping of names to rollouts, it evaluates each in turn.
    """
    try:
        return _evaluate(rows, rollout, score, options, None, None)
    except (ConfigError, KeyboardInterrupt) as error:
        # Our frames would bury the advice.
        raise error.with_traceback(None) from error.__cause__


@overload
async def aevaluate(rows: Rows, rollout: Function, score: Function, **options: Unpack[EvalOptions]) -> Evaluation: ...
@overload
async def aevaluate(
    rows: Rows, rollout: Mapping[str, Function], score: Function, **options: Unpack[EvalOptions]
) -> Evaluations: ...
async def aevaluate(rows: Rows, rollout: Any, score: Function, **options: Unpack[EvalOptions]) -> Any:
    """Like `evaluate`, but coroutines and `on_group` run on the caller's event loop."""
    loop = asyncio.get_running_loop()
    return await awaiting.on_thread(lambda stop: _evaluate(rows, rollout, score, options, loop, stop))


def compare(
    a: Evaluation | Batch | str | os.PathLike[str], b: Evaluation | Batch | str | os.PathLike[str]
) -> Comparison:
    """Pairs two evaluations by row. Each may also be a batch, its name or id, or a file of eval-protocol's rows."""
    return comparing.compare(evaluation_of(a), evaluation_of(b))


def read_evaluation(path: str | os.PathLike[str]) -> Evaluation:
    """From a file of eval-protocol's JSONL rows."""
    from pacecar.batch import protocol

    return protocol.read(Path(path))


def evaluation_of(given: Evaluation | Batch | str | os.PathLike[str]) -> Evaluation:
    if isinstance(given, Evaluation):
        return given
    if isinstance(given, Batch):
        return given.evaluation
    is_file = isinstance(given, os.PathLike) or given.endswith((".jsonl", ".json"))
    return read_evaluation(given) if is_file else api.load(str(given)).evaluation


def _evaluate(
    rows: Rows,
    rollout: Any,
    score: Function,
    given: Mapping[str, Any],
    loop: asyncio.AbstractEventLoop | None,
    stop: threading.Event | None,
) -> Evaluation | Evaluations:
    values = settings.read(given, tables.OPTIONS, "option", tables.HINTS)
    if "on_group" in values and (loop or is_async(values["on_group"])):
        values["on_group"] = awaiting.on_loop(values["on_group"], loop or shared_loop())
    items, score = listed(rows), settings.parse(tables.FUNCTION, score, "score")
    warn_of_repeats(items)
    if not isinstance(rollout, Mapping):
        return attending.evaluate(
            Draft(items, settings.parse(tables.FUNCTION, rollout, "rollout"), score, values, loop), stop
        )
    if not rollout:
        raise ConfigError("rollout is an empty mapping. Give it a function for each model or setting.")
    drafts = {}
    for key, function in rollout.items():
        own = values | {"name": f"{values['name']}/{key}" if "name" in values else str(key)}
        drafts[key] = Draft(items, settings.parse(tables.FUNCTION, function, f"rollout {key}"), score, own, loop)
    return Evaluations({key: attending.evaluate(draft, stop, f"{key}.") for key, draft in drafts.items()})
