"""Reads what came of each sample of an evaluation, without unpickling anything."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from pacecar.core.evals import TOTALS, Round, read_messages
from pacecar.core.messages import Ending, Score
from pacecar.core.state import ASSIGNED, CANCELLED, FINAL, PASSED
from pacecar.store import times
from pacecar.store.attempts import EndingReader

if TYPE_CHECKING:
    from pacecar.store.batch_state import BatchState
    from pacecar.store.batch_view import BatchView

TIMES = ("queued", "rollout", "eval_queued", "eval", "rate_limited", "lost", "waiting", "total")


class ScoredSample(NamedTuple):
    rollout: int  # its task
    score: float | None
    metrics: dict[str, Any]  # what its rollout logged, and what came with its score
    error: str | None = None
    cause: str | None = None
    rollout_time: float | None = None
    eval_time: float | None = None


class SampleAttempt(TypedDict):
    state: str
    cause: str | None
    reason: str | None
    times: dict[str, float | None]


Attempts = list[SampleAttempt]


class SampleReader:
    def __init__(self, batch: BatchState, endings: EndingReader) -> None:
        self._batch, self._state, self._endings = batch, batch.state, endings
        self._scorer: tuple[int, Ending | None, dict[int, Score], dict[str, float], float] = (-1, None, {}, {}, 0)

    def counted(self, rows: Iterable[tuple[Round, int]]) -> Iterator[tuple[Round, int]]:
        """Leave out the stragglers of a round that could end without them."""
        codes = self._state.codes
        for one, row in rows:
            first = one.start + row * one.samples
            tasks = range(first, first + one.samples) if one.partial and not self._state.cancelled else ()
            if not any(CANCELLED in (codes[task], codes[one.scorer(task)]) for task in tasks):
                yield one, row

    def row(self, one: Round, row: int) -> list[ScoredSample]:
        first = one.start + row * one.samples
        return [self.sample(one, task) for task in range(first, first + one.samples)]

    def sample(self, one: Round, task: int) -> ScoredSample:
        if (rollout := self._endings.passed(self._batch, task)) is None:
            sample = self._unscored(task, task, {}, None)
            if sample.cause == "timeout" and one.timeout_score is not None:
                config = self._batch.plan.eval_config
                named = dict.fromkeys(config.scorers if config else (), one.timeout_score)
                return ScoredSample(task, one.timeout_score, named | {"timed_out": 1})
            return sample
        of_rollout = rollout.details()
        metrics, paused = of_rollout.get("metrics", {}), of_rollout.get("paused", {})
        metrics |= {} if one.timeout_score is None else {"timed_out": 0}
        worked = rollout.run - sum(paused.values())
        if not one.scored:
            return ScoredSample(task, None, metrics, None, None, worked)
        scorer = one.scorer(task)
        if self._scorer[0] != scorer:
            ending = self._endings.passed(self._batch, scorer)
            detail = ending.details() if ending else {}
            waited = sum(detail.get("paused", {}).values())
            self._scorer = scorer, ending, dict(detail.get("scores", ())), detail.get("metrics", {}), waited
        _, ending, scores, logged, waited = self._scorer
        if ending is None:
            return self._unscored(task, scorer, metrics, worked)
        scoring = ending.run - waited + paused.get("scoring", 0.0)
        # What a judge spends is kept apart from what the model spends.
        for name, value in logged.items():
            if name in TOTALS:
                metrics[f"eval_{name}"] = value / len(scores)
            else:
                metrics[f"eval_{name}" if name in metrics else name] = value
        stored = scores.get((task - one.start) % one.width)
        score: Score = dict(stored or {"error": "its output was gone when it was scored"})
        if "score" not in score:
            return ScoredSample(task, None, metrics, score["error"], "code", worked, scoring)
        return ScoredSample(task, score.pop("score"), metrics | score, None, None, worked, scoring)

    def _unscored(self, task: int, unpassed: int, metrics: dict[str, Any], rollout_time: float | None) -> ScoredSample:
        code = self._state.codes[unpassed]
        cause, reason = self._state.final_outcome(unpassed) if code in FINAL else (None, "it has not ended")
        if code == PASSED:
            cause, reason = "infrastructure", "its record is damaged"
        error = reason if task == unpassed else f"scoring: {reason}"
        return ScoredSample(task, None, metrics, error, cause, rollout_time)


def row_keys(view: BatchView, rounds: list[Round]) -> list[str]:
    """Return the key by which each row pairs with another evaluation's: its id, or else a digest of its content."""
    rows = range(rounds[0].first_row, rounds[-1].first_row + rounds[-1].rows)
    pairs = zip(rows, view.inputs.digests(rows.start, rows.stop), strict=True)
    return [row_key(view.inputs.params(row)["id"], digest) for row, digest in pairs]


def messages_of(view: BatchView, rollout: int) -> list[dict[str, Any]]:
    """Return the transcript so far of a rollout's pass, or else of its latest attempt that has one."""
    last = len(view.state.attempts(rollout)) + (view.state.codes[rollout] == ASSIGNED)
    for number in range(last, last - 1 if view.state.codes[rollout] == PASSED else 0, -1):
        with contextlib.suppress(FileNotFoundError):
            return read_messages(view.folder.messages(view.plan.id_of(rollout), number).read_bytes())
    return []


def revision_of(view: BatchView, rollout: int) -> int | None:
    """Return the revision that made a rollout. A loop's worker goes on to later ones."""
    attempts = view.state.attempts(rollout)
    return min(view.state.workers[attempts[-1].worker].revision, view.state.opened[rollout]) if attempts else None


def row_key(row_id: str | None, digest: bytes) -> str:
    return f"content:{digest.hex()}" if row_id is None else f"id:{row_id}"


def sample_times(view: BatchView, one: Round, rollout: int) -> tuple[dict[str, float | None], Attempts, Attempts]:
    """Return a sample's times, which add up to `total`; its rollout's attempts; and its scoring task's attempts."""
    state, attempts, end, lost = view.state, [], None, 0.0
    parts: dict[str, float | None] = {}
    apart: dict[str, float] = defaultdict(float)
    for task, queued, work in ((rollout, "queued", "rollout"), (one.scorer(rollout), "eval_queued", "eval")):
        tries: Attempts = []
        for attempt in state.attempts(task) if task == rollout or state.codes[rollout] == PASSED else ():
            ending = view.endings.of(view.plan.id_of(task), attempt)
            span = times.Span.of(state, attempt, ending) if ending else times.Span()
            spent = times.of_attempt(state, "", attempt.ready, span)
            if spent["queued"] is not None:  # starting a worker is part of the wait for a turn
                spent["queued"] += spent["startup"] or 0.0
            if ending and spent["run"] and (paused := ending.details().get("paused")):
                spent["run"] -= sum(paused.values())
                for why, seconds in paused.items():
                    apart[why] += seconds
            tries.append({"state": attempt.state, "cause": attempt.cause, "reason": attempt.reason, "times": spent})
            end = span.end or attempt.ended or end
        waits = [wait for attempt in tries if (wait := attempt["times"]["queued"]) is not None]
        accepted = state.codes[task] == PASSED and tries
        parts[queued], parts[work] = sum(waits) if waits else None, tries[-1]["times"]["run"] if accepted else None
        lost += sum(attempt["times"]["run"] or 0.0 for attempt in (tries[:-1] if accepted else tries))
        attempts.append(tries)
    if "scoring" in apart:
        parts["eval"] = (parts["eval"] or 0.0) + apart["scoring"]
    parts["rate_limited"] = apart["rate_limited"]
    busy = sum(seconds or 0.0 for seconds in parts.values()) + lost
    ended = state.codes[one.scorer(rollout) if state.codes[rollout] == PASSED else rollout] in FINAL
    total = max(busy, end - state.submitted(rollout)) if end is not None and ended else None
    return parts | {"lost": lost, "waiting": total and total - busy, "total": total}, attempts[0], attempts[1]
