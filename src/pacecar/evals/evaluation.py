"""The result that `evaluate` returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pacecar.client.task import Record
from pacecar.core.errors import ConfigError
from pacecar.core.verdicts import GateResult
from pacecar.evals import files, sample_table, scores
from pacecar.evals.groups import About, Group, GroupReader, Sample
from pacecar.evals.rows import given_id
from pacecar.store.batch_view import group_failures

if TYPE_CHECKING:
    from pacecar.client.batch import Batch


_MAX_SLICES = 60  # in a summary
_HINTS: dict[Any, str] = {  # by cause, or by cause and whether it is the score's
    "code": "For errors that come and go, pass retries=N",
    "out_of_memory": "To use less memory, lower max_rollouts",
    "infrastructure": "For a server that fails now and then, raise infra_retries",
    "preempted": "For workers that are preempted, raise infra_retries",
    ("timeout", False): "For rollouts that run out of time, raise timeout, or score them with on_timeout_score=0",
    ("timeout", True): "For scores that run out of time, raise score_timeout",
}


class Evaluation:
    """The result of an evaluation. Get one from `evaluate`, `load(name).evaluation` or `read_evaluation`.

    `score` is the mean of the rows' mean scores, and `stderr` its standard error. `errors` counts the samples that got
    no score, and `metrics` has these and the other figures. `passed` says whether all the `gates` hold.
    """

    def __init__(
        self,
        name: str,
        metrics: dict[str, Any],
        gates: list[GateResult],
        groups: GroupReader | list[Group],
        batch: Batch | None = None,
        rescore: Callable[[list[Any], Any, dict[str, Any]], Evaluation] | None = None,
    ) -> None:
        self.name, self.batch, self._source, self._rescore = name, batch, groups, rescore
        self.metrics = Record({name: scores.number(value) for name, value in metrics.items()})
        self.gates = [Record(gate) for gate in gates]
        self.score: float | None = self.metrics.get("score")
        self.stderr: float | None = self.metrics.get("stderr")
        self.errors: int = self.metrics["errors"]
        self.passed = all(gate.status == "pass" for gate in self.gates)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the score, or None if there is no score."""
        return None if self.score is None else (self.metrics["interval.low"], self.metrics["interval.high"])

    @property
    def slices(self) -> dict[str, Record]:
        """The metrics of each slice that `by` makes, under names such as `subject.math`."""
        return {name: Record(own) for name, own in scores.by_slice(self.metrics).items()}

    @cached_property
    def groups(self) -> list[Group]:
        """A `Group` of samples for each row, in row order. They are read from the batch on first use."""
        return self._source if isinstance(self._source, list) else self._source.all()

    @cached_property
    def samples(self) -> list[Sample]:
        """Every `Sample`, in row order."""
        return [sample for group in self.groups for sample in group]

    def check(self) -> None:
        """Raise AssertionError, with the summary, unless the evaluation passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self.summary())

    def summary(self) -> str:
        """Return the verdict, the metrics and the failed gates, in a few lines."""
        lines = [
            f"{self.name} {'passed' if self.passed else 'failed'}: {scores.describe(self.metrics)}",
            scores.describe_others(self.metrics),
        ]
        lines += [f"{name}: {scores.describe(own)}" for name, own in islice(self.slices.items(), _MAX_SLICES)]
        for name, how in (("truncated", "cut short"), ("filtered", "cut by a content filter")):
            if share := self.metrics.get(name):
                lines.append(f"{share:.1%} of the samples had a reply that was {how}, and were scored on what came")
        lines += [gate.message for gate in self.gates if gate.status != "pass"]
        if self.batch and self.errors:
            lines.append(f"Its failures and their logs: pacecar status {self.batch.id}")
            lines.append(f"To run only those again: name={self.name!r}, resume=True")
            lines += self._hints()
        return "\n  ".join(filter(None, lines))

    def _hints(self) -> list[str]:
        """Name the option that would help with each cause of the errors."""
        if isinstance(self._source, list):
            return []
        view = self._source.view
        if view.state.halted:
            return ["For more of it, raise budget="] * view.state.halted.startswith("the budget of")
        causes = {(group.cause, view.plan.is_scoring(group.tasks[0])) for group in group_failures(view)}
        return sorted(
            {hint for cause, scoring in causes if (hint := _HINTS.get((cause, scoring)) or _HINTS.get(cause))}
        )

    def table(self) -> list[dict[str, Any]]:
        """Return a flat dict for each sample, as for `pandas.DataFrame`."""
        columns = ("index", "sample", "row", "output", "score", "error")
        return [
            {"id": given_id(sample.row)}
            | {key: sample[key] for key in columns}
            | {"attempts": len(sample.attempts)}
            | sample_table.metric_columns(sample, ("id", *columns))
            | {f"time.{part}": seconds for part, seconds in sample.times.items()}
            for sample in self.samples
        ]

    def rescore(self, score: Callable[..., Any] | Mapping[str, Callable[..., Any]], **options: Any) -> Evaluation:
        """Score the stored outputs with another function, and return the new evaluation.

        The new scores replace the old ones in the batch, but not in this object. A mapping's scorers are added to them.
        """
        if isinstance(self._source, list) or self._rescore is None:
            raise ConfigError(f"{self.name} was read from a file. To score it again, pass its samples to evaluate.")
        _ = [group.index for group in self.groups]  # read now, while the batch still has these scores
        return self._rescore(self._source.rows or self._source.stored_rows(), score, options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the samples in the format that the suffix names: JSONL, JSON, CSV, TSV or Parquet."""
        about = About(
            by=[key for key in self._row_keys() if any(name.startswith(f"{key}.") for name in self.slices)],
            scored=all(sample.score is not None or sample.error is not None for sample in self.samples),
            figures={name: value for name, value in self.metrics.items() if name.startswith(("spent.", "dropped"))},
        )
        files.write(self.groups, [gate.gate for gate in self.gates], self.metrics.get("time.total"), about, Path(path))

    def _row_keys(self) -> list[str]:
        rows = (group.row for group in self.groups if isinstance(group.row, Mapping)) if self.slices else ()
        return list(dict.fromkeys(str(key) for row in rows for key in row))

    def __repr__(self) -> str:
        return f"<Evaluation {self.name} {'passed' if self.passed else 'failed'}: {scores.describe(self.metrics)}>"
