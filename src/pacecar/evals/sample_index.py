"""Keeps the states and the numbers of one evaluation's samples, to count, filter, slice, search and sort them.

A sample's place is its position among the evaluation's samples, in the order in which they were submitted.
"""

from __future__ import annotations

import math
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

from pacecar.analysis import statistics
from pacecar.analysis.statistics import Estimate
from pacecar.core import ranges
from pacecar.core.evals import FLAGS, Round
from pacecar.core.state import FINAL
from pacecar.evals import samples, scores, transcripts
from pacecar.evals.samples import SampleReader, ScoredSample
from pacecar.evals.steps import EvalStep
from pacecar.store.batch_view import BatchView

OPEN, SCORED, UNSCORED, ROLLED_OUT, DROPPED = range(5)
CUT = (*FLAGS, "timed_out", "limit_reached")  # the metrics that say that a sample was cut short
_BY_STATE = {"unscored": UNSCORED, "open": OPEN, "dropped": DROPPED}
FILTERS = ("wrong", "right", "below", "above", "cut", *_BY_STATE)
_LOOKED_AT, _MAX_VALUES = 200, 30  # rows, and a key's values among them, to tell whether the key makes slices


class SampleIndex:
    """Call `update` before anything else, and use it under the view's lock. It reads each sample once."""

    def __init__(self, view: BatchView, step: EvalStep) -> None:
        self.view, self.rounds, self._opened = view, step.rounds, self._openings(view, step)
        self._firsts = [0, *accumulate(one.middle - one.start for one in self.rounds)]
        self.states = bytearray(self._firsts[-1])
        self.columns: dict[str, array[float]] = {}  # by metric. NaN where a sample has no value
        self._slices: dict[str, dict[str, list[range]]] = {}
        self._searched: tuple[str, dict[int, bool]] = "", {}

    @staticmethod
    def _openings(view: BatchView, step: EvalStep) -> object:
        return step.rounds, view.plan.ids, view.state.opened[slice(*step.span)], view.owners, view.orphaned

    def is_of(self, view: BatchView, step: EvalStep) -> bool:
        """Tell whether it still holds. It does not once a resume or a new score has reopened tasks."""
        return view is self.view and self._opened == self._openings(view, step)

    def update(self) -> None:
        """Read the samples that have ended since the last call."""
        reader = SampleReader(self.view.batch_state, self.view.endings)
        waiting = list(ranges.each(ranges.where(self.states, [OPEN])))
        for place in waiting:
            one, task = self.task(place)
            if self.view.state.codes[transcripts.last_task(self.view, one, task)] in FINAL:
                self._add(place, reader.sample(one, task))
        if waiting and self.rounds[0].partial:
            every = [(one, row) for one in self.rounds for row in range(one.rows)]
            counted = set(reader.counted(every))
            for row in (row for key, row in zip(every, self.rows, strict=True) if key not in counted):
                self.states[row.start : row.stop] = bytes([DROPPED]) * len(row)

    def _add(self, place: int, sample: ScoredSample) -> None:
        self.states[place] = UNSCORED if sample.error is not None else ROLLED_OUT if sample.score is None else SCORED
        numbers: dict[str, Any] = sample.metrics | {"score": sample.score, "time.rollout": sample.rollout_time}
        for name, value in numbers.items():
            if scores.is_number(value):
                if name not in self.columns:
                    self.columns[name] = array("d", [math.nan]) * len(self.states)
                self.columns[name][place] = float(value)

    def task(self, place: int) -> tuple[Round, int]:
        """Return a sample's round and its rollout."""
        at = bisect_right(self._firsts, place) - 1
        return self.rounds[at], self.rounds[at].start + place - self._firsts[at]

    def place(self, rollout: int) -> int:
        one = self.view.plan.round(rollout)
        return self._firsts[self.rounds.index(one)] + rollout - one.start

    def sample(self, place: int) -> dict[str, Any]:
        """Return all that is known of a sample, with its input, output and messages."""
        one, task = self.task(place)
        return transcripts.transcript(
            self.view, one, SampleReader(self.view.batch_state, self.view.endings).sample(one, task)
        )

    @cached_property
    def rows(self) -> list[range]:
        """The places of each row's samples."""
        starts = zip(self.rounds, self._firsts, self._firsts[1:], strict=False)
        return [range(at, at + one.samples) for one, first, stop in starts for at in range(first, stop, one.samples)]

    def row_of(self, place: int) -> range:
        return self.rows[bisect_right(self.rows, place, key=lambda row: row.start) - 1]

    @cached_property
    def by_key(self) -> dict[str, list[int]]:
        """The places of each row, under the key by which it pairs. A row that comes twice has more samples."""
        places = defaultdict[str, list[int]](list)
        for key, row in zip(samples.row_keys(self.view, self.rounds), self.rows, strict=True):
            if self.states[row.start] != DROPPED:
                places[key] += row
        return dict(places)

    # Numbers

    def values(self, name: str, places: Iterable[int]) -> list[float]:
        column, states = self.columns.get(name), self.states
        return [column[at] for at in places if column[at] == column[at] and states[at] != DROPPED] if column else []

    def value(self, name: str, place: int) -> float | None:
        return next(iter(self.values(name, [place])), None)

    def are_shares(self, name: str) -> bool:
        return scores.are_shares(self.values(name, range(len(self.states))))

    def estimate(self, rows: Iterable[range], name: str = "score") -> Estimate | None:
        """Estimate the mean of the rows' means, as the final score is."""
        known = [values for row in rows if (values := self.values(name, row))]
        shares = all(map(scores.are_shares, known))
        return statistics.estimate(list(map(statistics.mean, known)), (0, 1) if shares else None) if known else None

    # Choosing samples

    def filtered(self, only: str, places: Sequence[int]) -> list[int]:
        """Return those of the places that one of `FILTERS` lets through."""
        if only in _BY_STATE:
            return [place for place in places if self.states[place] == _BY_STATE[only]]
        if only == "cut":
            flags = [self.columns[name] for name in CUT if name in self.columns]
            return [place for place in places if any(flag[place] > 0 for flag in flags)] if flags else []
        if not (column := self.columns.get("score")):
            return []
        whole = self.estimate(self.rows) if only in ("below", "above") else None
        bar, low = whole.mean if whole else 1, only in ("wrong", "below")
        return [place for place in places if self.states[place] == SCORED and (column[place] < bar) == low]

    def ordered(self, places: Sequence[int], name: str, descending: bool) -> list[int]:
        """Sort by a metric. Samples that lack it go last."""
        if not (column := self.columns.get(name)):
            return list(places)
        known = sorted((at for at in places if column[at] == column[at]), key=column.__getitem__, reverse=descending)
        return known + [at for at in places if column[at] != column[at]]

    def containing(self, words: str, places: Sequence[int]) -> list[int]:
        """Return the samples that have the words, in any case, in their row, output, messages, error or remarks."""
        wanted, (before, known) = words.lower(), self._searched
        if wanted != before:  # while someone types on, what lacked the start lacks the whole
            self._searched = wanted, {place: False for place, hit in known.items() if not hit and before in wanted}
        found, reader = self._searched[1], SampleReader(self.view.batch_state, self.view.endings)

        def has_words(place: int) -> bool:
            if (hit := found.get(place)) is None:
                one, task = self.task(place)
                texts = transcripts.texts(self.view, one, reader.sample(one, task))
                hit = any(wanted in text.lower() for text in texts)
                found.update({place: hit} if self.states[place] != OPEN else {})
            return hit

        return list(filter(has_words, places))

    def _stored_rows(self, most: int | None = None) -> Iterator[Any]:
        """Yield each row, or of one that is not plain data the fields that the evaluation's `by` names."""
        for number in range(self.rounds[0].first_row, self.rounds[0].first_row + len(self.rows))[:most]:
            row = transcripts.stored_row(self.view, number).get("value")
            yield row if isinstance(row, Mapping) else self.view.inputs.params(number).get("by")

    @cached_property
    def slice_keys(self) -> list[str]:
        """The keys of `by`, and then the rows' other keys that have a few short values, each shared by several rows."""
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        for row in self._stored_rows(_LOOKED_AT):
            for key in row or ():
                seen[key].update(scores.slices_of(row, [key]))
        fitting = (
            key
            for key, names in seen.items()
            if 1 < len(names) <= min(_MAX_VALUES, names.total() / 2) and max(map(len, names)) <= len(key) + 40
        )
        config = self.view.plan.eval_config
        return list(dict.fromkeys([*(config.by if config else ()), *fitting]))

    def slices(self, key: str) -> dict[str, list[range]]:
        """Return the rows that have each of a key's values."""
        if key not in self._slices:
            members = defaultdict(list)
            for places, row in zip(self.rows, self._stored_rows(), strict=True):
                for name in dict.fromkeys(scores.slices_of(row, [key])):
                    members[name.removeprefix(f"{key}.")].append(places)
            self._slices[key] = dict(sorted(members.items()))
        return self._slices[key]
