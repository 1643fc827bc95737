"""The stored shape of an evaluation: which task rolls out or scores which sample of which row."""

from __future__ import annotations

import contextlib
import json
import marshal
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MARSHAL = 4  # a version that every Python reads
MODES = ("pointwise", "groupwise", "all")
# Logged metrics that add up, and those that stay set once a turn has set them:
TOTALS = ("tokens", "input_tokens", "output_tokens", "cost", "cached_tokens", "reasoning_tokens", "cache_hits")
FLAGS = ("truncated", "filtered")
ENDED_GATE = "ran to its end"
COMPLETENESS_GATES = ("errors <= ", ENDED_GATE)  # how the gates begin that pacecar adds to the user's


@dataclass(frozen=True, slots=True)
class Round:
    """Rows that were submitted together. Its rollouts come first, row by row, and then its scoring tasks.

    An evaluation is one round, and one more for each time that rows were appended to it.
    """

    start: int  # its first task
    first_row: int  # among the batch's inputs
    rows: int
    samples: int
    mode: str
    evaluation: int = 0  # counted within the batch
    step: int | None = None
    scored: bool = True  # else it only rolls out
    timeout_score: float | None = None  # for a rollout that runs out of time
    partial: bool = False  # it may end before its stragglers, whose rows then do not count

    @property
    def middle(self) -> int:
        """The first scoring task."""
        return self.start + self.rows * self.samples

    @property
    def width(self) -> int:
        """The number of rollouts that one scoring task takes."""
        return 1 if self.mode == "pointwise" else self.samples * (1 if self.mode == "groupwise" else self.rows)

    @property
    def stop(self) -> int:
        return self.middle + self.rows * self.samples // self.width

    @property
    def rollout_tasks(self) -> tuple[int, int]:
        return self.start, self.middle

    @property
    def scoring_tasks(self) -> tuple[int, int]:
        return self.middle, self.stop

    def place(self, task: int) -> tuple[int, int]:
        """Return a rollout's row among the batch's inputs, and its sample number. A score has its first rollout's."""
        rollout = task if task < self.middle else self.rollouts(task).start
        row, sample = divmod(rollout - self.start, self.samples)
        return self.first_row + row, sample

    def scorer(self, rollout: int) -> int:
        """Return the task that scores this rollout."""
        return self.middle + (rollout - self.start) // self.width

    def rollouts(self, scorer: int) -> range:
        """Return the rollouts that this task scores."""
        first = self.start + (scorer - self.middle) * self.width
        return range(first, first + self.width)


@dataclass(frozen=True)
class EvalConfig:
    """How a revision runs and judges its evaluation."""

    evaluation: int
    max_rollouts: int
    max_evals: int
    workers: int = 1
    batch_size: int | None = None
    per_minute: float | None = None
    max_per_row: int | None = None
    wants_earlier: bool = False  # the rollout takes its row's earlier outputs
    outputs_apart: bool = False  # each in a file, so that it can be deleted
    max_errors: float = 0
    gates: list[str] = field(default_factory=list)
    step: int | None = None
    by: list[str] = field(default_factory=list)  # keys of the rows, for figures by slice
    score_timeout: float | None = None
    wants_messages: bool = False  # the score takes its samples' transcripts
    scorers: list[str] = field(default_factory=list)  # their names, if there are several
    adds_scores: bool = False  # to those that the samples have
    keeps_score: bool = False  # and none of the added ones is the `score`
    unfinished: str = ""  # why the rollouts that are being scored again stopped early
    take: int | None = None
    deadline: float | None = None  # seconds from the revision's submission
    budget: dict[str, float] = field(default_factory=dict)
    spent: dict[str, float] = field(default_factory=dict)  # in a plan, by removed tasks; for a worker, by all so far
    # Of the rollout, as `evals/identity.py` has them. Format 1 has none.
    settings: dict[str, str] | None = None
    code: str = ""
    digest: str = ""


REPLAY = "_replay"  # in a stored reply: what a later attempt needs to use it again


def read_messages(data: bytes, for_replay: bool = False) -> list[dict[str, Any]]:
    """Read a transcript's file, as far as it is whole. It may be growing, or cut short by a crash."""
    messages = []
    with contextlib.suppress(ValueError):
        for line in data.splitlines():
            messages.append(json.loads(line))
    for message in () if for_replay else messages:
        message.pop(REPLAY, None)
    return messages


def spent_by(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the tokens and the cost among a call's metrics, its judge's included."""
    spent: dict[str, float] = {}
    for prefix in ("", "eval_") if metrics else ():
        tokens = ["tokens"] if f"{prefix}tokens" in metrics else ["input_tokens", "output_tokens"]
        for unit, name in (("cost", "cost"), *(("tokens", name) for name in tokens)):
            if isinstance(value := metrics.get(prefix + name), int | float):
                spent[unit] = spent.get(unit, 0) + value
    return spent


class TaskPayload(NamedTuple):
    """What a worker is sent for one task of an evaluation."""

    scoring: bool
    sample: int
    samples: int
    mode: str
    rows: dict[int, bytes]  # as they are stored, by their number among the inputs
    outputs: dict[int, bytes]  # by their place among the samples of those rows
    messages: dict[int, bytes] | None = (
        None  # the transcripts of those outputs; for a rollout, that of its last attempt
    )
    known: bytes = b""  # as JSON: the scores that the samples got in their context, or that new ones are added to

    def encode(self) -> bytes:
        return marshal.dumps(tuple(self), MARSHAL)

    @classmethod
    def decode(cls, data: bytes) -> TaskPayload:
        return cls._make(marshal.loads(data))
