"""What an evaluation comes to."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacecar.batch.samples import Group, Groups, Sample
from pacecar.batch.task import Record
from pacecar.core.errors import ConfigError
from pacecar.display import scores
from pacecar.evals.rows import given_id

if TYPE_CHECKING:
    from pacecar.batch.batch import Batch


class Evaluation:
    """Get one from `evaluate`, `load(name).evaluation` or `read_evaluation`."""

    def __init__(
        self,
        name: str,
        metrics: dict[str, Any],
        gates: list[dict[str, Any]],
        groups: Groups | list[Group],
        batch: Batch | None = None,
    ) -> None:
        self.name, self.batch, self._source = name, batch, groups
        self.metrics = Record({name: scores.number(value) for name, value in metrics.items()})
        self.gates = [Record(gate) for gate in gates]
        self.score: float | None = self.metrics.get("score")
        self.stderr: float | None = self.metrics.get("stderr")
        self.errors: int = self.metrics["errors"]
        self.passed = all(gate.status == "pass" for gate in self.gates)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Holds the true score 95% of the time."""
        return None if self.score is None else (self.metrics["interval.low"], self.metrics["interval.high"])

    @cached_property
    def groups(self) -> list[Group]:
        """In row order."""
        return self._source if isinstance(self._source, list) else self._source.all()

    @cached_property
    def samples(self) -> list[Sample]:
        return [sample for group in self.groups for sample in group]

    def check(self) -> None:
        """Raises AssertionError unless it passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self.summary())

    def summary(self) -> str:
        """Its verdict, its figures and its broken gates, in a few lines."""
        lines = [
            f"{self.name} {'passed' if self.passed else 'failed'}: {scores.line(self.metrics)}",
            scores.others(self.metrics),
        ]
        lines += [gate.message for gate in self.gates if gate.status != "pass"]
        if self.batch and self.errors:
            lines.append(f"Its failures and their logs: pacecar status {self.batch.id}")
            lines.append(f"To run only those again: name={self.name!r}, resume=True")
            lines.append("For errors that come and go, pass retries=N")
        return "\n  ".join(filter(None, lines))

    def table(self) -> list[dict[str, Any]]:
        """A flat row for each sample."""
        own = ("index", "sample", "row", "output", "score", "error")
        return [
            {"id": given_id(sample.row)}
            | {key: sample[key] for key in own}
            | {"attempts": len(sample.attempts)}
            | {name: value for name, value in sample.metrics.items() if name not in ("id", *own)}
            | {f"time.{part}": seconds for part, seconds in sample.times.items()}
            for sample in self.samples
        ]

    def rescore(self, score: Callable[..., Any], **options: Any) -> Evaluation:
        """Scores the stored outputs with another function. This object keeps the old scores; the batch gets the new."""
        from pacecar.batch import attending

        if isinstance(self._source, list):
            raise ConfigError(f"{self.name} was read from a file. To score it again, pass its samples to evaluate.")
        return attending.rescore(self._source, [group.row for group in self.groups], score, options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """As eval-protocol's JSONL rows."""
        from pacecar.batch import protocol

        protocol.write(self, Path(path))

    def __repr__(self) -> str:
        return f"<Evaluation {self.name} {'passed' if self.passed else 'failed'}: {scores.line(self.metrics)}>"


class Evaluations(dict[str, Evaluation]):
    """Of several rollouts over the same rows, by their names."""

    def check(self) -> None:
        __tracebackhide__ = True
        for evaluation in self.values():
            evaluation.check()

    def table(self) -> list[dict[str, Any]]:
        return [{"name": name, "passed": one.passed, **one.metrics} for name, one in self.items()]

    def _cells(self) -> list[tuple[str, str, str]]:
        from pacecar.batch.comparing import brief, compare

        (first_name, first), *_ = self.items()
        return [
            (
                name,
                scores.line(one.metrics),
                "" if one is first else f"against {first_name}: {brief(compare(first, one))}",
            )
            for name, one in self.items()
        ]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(len(row[column]) for row in cells) for column in range(3)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    def _repr_html_(self) -> str:
        rows = ("".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in row) for row in self._cells())
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"
