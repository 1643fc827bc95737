"""Gathers one gate's pairs, until its answer is clear."""

from __future__ import annotations

from collections import Counter
from typing import Literal, TypedDict

from pacecar.analysis import gates, history_gates, paired
from pacecar.analysis.paired import Amount, Finding, PairedTest
from pacecar.analysis.trends.judgement import FLOOR
from pacecar.automation.against.measuring import Measured, measure
from pacecar.core.plan import HistoryGate
from pacecar.store.task_view import TaskView

Verdict = paired.Verdict | Literal["new", "broken_at_base", "failed"]


class GateComparison(TypedDict):
    """One gate of one task. Users see these keys."""

    task: str
    metric: str
    better: str
    stable: bool
    verdict: Verdict
    reason: str | None  # why it was not compared or is undecided, and which pairs were left out
    base: float | None
    branch: float | None  # the base with the change
    change: float | None  # like `interval` and `size`, in the metric's units
    interval: tuple[float, float] | None
    size: float | None  # beyond which there is no change
    pairs: int
    rows: int | None
    values: list[tuple[float, float]]  # the base's and the branch's, in each pair


class Evidence:
    def __init__(self, task: str, gate: HistoryGate, stable: bool, budget: int, gate_count: int) -> None:
        self.task, self._stable, self._measure = task, stable, gates.parse_measure(gate.measure)
        limits = gate.min_change, gate.min_share if gate.percent is None else gate.percent / 100
        tolerance = Amount(*(limit or 0.0 for limit in limits)) if any(limits) else None
        floor = Amount(*history_gates.FLOORS.get(self._measure.unit, (0, FLOOR)) if limits == (None, None) else ())
        self._test = PairedTest(gate.better, budget, gate_count, tolerance, floor)
        self._pairs: list[tuple[Measured, Measured]] = []
        self._by_rows, self._left_out = True, Counter[str]()
        self._finding: Finding | None = None
        self._outcome: tuple[Verdict, str | None] | None = None

    @property
    def open(self) -> bool:
        return self._outcome is None

    @property
    def least_pairs(self) -> int:
        """How many pairs a verdict needs. It is known after the warm-up, which shows whether there are rows."""
        return 1 if self._by_rows else self._test.least_pairs

    def close(self, verdict: Verdict, reason: str | None = None) -> None:
        self._outcome = self._outcome or (verdict, reason)

    def measured(self, task: TaskView, otherwise: Verdict | None) -> Measured | None:
        try:
            return measure(task, self._measure, self._by_rows)
        except gates.NoValue as problem:
            if otherwise:
                self._finding = None
                self.close(otherwise, str(problem))
            return None

    def add(self, base: TaskView, branch: TaskView, warm_up: bool) -> None:
        """Take both sides' latest runs. A warm-up filled caches and ran beside other tasks, so only its rows count."""
        if not (new := self.measured(branch, "failed")):
            return
        # A base that has once worked is flaky, which must not hide what the other pairs show.
        if not (old := self.measured(base, "broken_at_base" if warm_up else None)):
            self._left_out["failed at the base"] += 1
            return
        self._by_rows = bool(old.rows and new.rows and len(old.rows.keys() & new.rows.keys()) > 1)
        if self._by_rows or not warm_up:
            alike = self._by_rows or base.hardware(len(base.attempts)) == branch.hardware(len(branch.attempts))
            self._pairs += [(old, new)] * alike
            self._left_out["ran on unlike hardware"] += not alike

    def judge(self, last: bool) -> None:
        """Look at the pairs so far. `last` says that the budget is spent."""
        why = "its budget was spent"
        if self._by_rows:
            last |= len(self._pairs) == self._test.budget
            if self._pairs[1:] == self._pairs[:1]:
                last, why = True, "a second pair gave the same scores, so only more rows can tell"
            self._finding = self._test.by_rows([(old.rows or {}, new.rows or {}) for old, new in self._pairs], last)
        elif self._pairs:
            self._finding = self._test.by_runs(self._values, last)
        if len(self._pairs) < self.least_pairs:
            why += f" before the {self.least_pairs} pairs that a verdict needs"
        remarks = [f"{count} {what}, and did not count" for what, count in self._left_out.items() if count]
        if (found := self._finding) and found.verdict != "undecided":
            usual = max(3 * (found.size or 0), 0.1 * abs(found.base))
            old, new = max(self._values, key=lambda pair: abs(pair[1] - pair[0]))
            if found.verdict == "no_change" and not found.rows and abs(new - old) > usual:
                remarks.append(f"one pair, taken for an outlier, had {old:.4g} at the base and {new:.4g} on the branch")
            self.close(found.verdict, "; ".join(remarks) or None)
        elif last:
            self.close("undecided", "; ".join([why, *remarks]))

    @property
    def _values(self) -> list[tuple[float, float]]:
        return [(old.value, new.value) for old, new in self._pairs]

    def json(self) -> GateComparison:
        (verdict, reason), found = self._outcome or ("undecided", None), self._finding
        return {
            "task": self.task,
            "metric": self._measure.key,
            "better": self._test.better,
            "stable": self._stable,
            "verdict": verdict,
            "reason": reason,
            "base": found.base if found else None,
            "branch": found.base + found.change if found else None,
            "change": found.change if found else None,
            "interval": found.interval if found else None,
            "size": found.size if found else None,
            "pairs": len(self._pairs),
            "rows": found.rows if found else None,
            "values": self._values,
        }
