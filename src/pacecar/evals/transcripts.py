"""Reads samples with their inputs and outputs for the dashboard, as far as that needs no unpickling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pacecar.core.evals import Round
from pacecar.core.messages import IN_FILE
from pacecar.core.state import FINAL, NAMES, PASSED
from pacecar.evals import samples
from pacecar.evals.samples import ScoredSample
from pacecar.store import plain_values
from pacecar.store.batch_view import BatchView
from pacecar.store.plain_values import Stored


def last_task(view: BatchView, one: Round, rollout: int) -> int:
    """Return the task whose state is the sample's: its rollout until that has passed, and then its score."""
    return one.scorer(rollout) if view.state.codes[rollout] == PASSED else rollout


def stored_row(view: BatchView, row: int) -> Stored:
    payload = view.inputs.payload(row)
    return plain_values.read(payload, view.folder.submitted(payload[1:].decode()) if payload[:1] == IN_FILE else None)


def _output(view: BatchView, rollout: int) -> Stored | None:
    ending = view.endings.passed(view.batch_state, rollout)
    return plain_values.result(view.folder, ending) if ending else None


def transcript(view: BatchView, one: Round, sample: ScoredSample) -> dict[str, Any]:
    task = sample.rollout
    (row, number), code = one.place(task), view.state.codes[last_task(view, one, task)]
    times, attempts, eval_attempts = samples.sample_times(view, one, task)
    return {
        "task": task,
        "scorer": one.scorer(task),
        "row": view.inputs.label(row),
        "sample": number,
        "state": NAMES[code] if code != PASSED or sample.error is None else "failed",
        "input": stored_row(view, row),
        "output": _output(view, task),
        "messages": samples.messages_of(view, task),
        "score": sample.score,
        "error": sample.error if code in FINAL else None,
        "metrics": sample.metrics,
        "times": times,
        "attempts": attempts,
        "eval_attempts": eval_attempts,
    }


def texts(view: BatchView, one: Round, sample: ScoredSample) -> Iterator[str]:
    """Yield what a search looks through, the quickest to read first."""
    row = one.place(sample.rollout)[0]
    yield view.inputs.label(row)
    yield from (text for text in (sample.error, *sample.metrics.values()) if isinstance(text, str))
    yield from _leaves(stored_row(view, row).get("value"))
    yield from _leaves((_output(view, sample.rollout) or {}).get("value"))
    for message in samples.messages_of(view, sample.rollout):
        yield from _leaves([message.get(key) for key in ("content", "reasoning", "tool_calls", "refusal")])


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)
