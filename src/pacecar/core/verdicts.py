"""What is decided about a gate and about an attempt. The ledger stores both as JSON."""

from __future__ import annotations

import re
from typing import Literal, NotRequired, Required, TypedDict

from pacecar.core.messages import NOT_INSTALLED

GateStatus = Literal["pass", "fail", "error", "learning"]
# Ends the message of a regression that its run alone would not show. Signatures omit it: the failure is the same.
WITH_EARLIER_RUNS = ", and the runs before it were worse too"
_OWN_TROUBLE = re.compile(f"(?i)no space left|disk (is )?full|disk quota|{NOT_INSTALLED}")


class GateResult(TypedDict):
    """One gate, judged. Users see these keys."""

    gate: str  # its text
    status: GateStatus
    value: float | None  # once it is stored, one that is not finite is text, such as "nan"
    message: str
    source: str | None  # the file that the metric came from
    # Only for a gate against history:
    measure: NotRequired[str]
    trend: NotRequired[str]  # "pass", "regressed", "improved" or "learning"
    low: NotRequired[float]
    high: NotRequired[float]
    level: NotRequired[float]
    better: NotRequired[str]
    evidence: NotRequired[float]  # of a step, summed up to this run, if there is any. It is negative for a fall
    good_commit: NotRequired[str]  # if a regression began in runs that passed, the commit of the run before those


class Verdict(TypedDict, total=False):
    """How an attempt ended. `state.Attempt` says what the keys mean."""

    state: Required[Literal["passed", "failed", "cancelled"]]
    cause: str | None
    reason: str | None
    line: int | None
    noise: bool
    suspect: bool
    counted: bool
    ended: float
    gates: list[GateResult] | None
    warnings: list[str] | None
    host: str | None
    rank: int | None
    guess: bool
    resumable: bool
    checkpoint: str | None
    # These steer what follows, and are not stored:
    halt: str | None  # why no more work may start
    retry_after: float | None  # seconds that a server asked us to wait
    final: bool  # another attempt would not help


def is_own_trouble(cause: str | None, reason: str | None) -> bool:
    """Tell whether a failure came from a full disk or a missing pacecar, and so says nothing of the task."""
    return cause == "infrastructure" and bool(_OWN_TROUBLE.search(reason or ""))


def failure_remark(host: str | None, rank: int | None, guess: bool) -> str:
    """Return words such as "rank 5 on node07; the cause is a guess", or none if there is nothing to add."""
    place = " ".join(filter(None, ("" if rank is None else f"rank {rank}", host and f"on {host}")))
    return "; ".join(filter(None, (place, "the cause is a guess" if guess else "")))
