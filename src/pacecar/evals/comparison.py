"""Compares evaluations row by row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import chain, repeat
from typing import Any, NamedTuple

from pacecar.analysis import statistics
from pacecar.core.errors import ConfigError, warn
from pacecar.core.plan import Plan
from pacecar.core.units import plural
from pacecar.evals import scores
from pacecar.evals.evaluation import Evaluation
from pacecar.evals.groups import Group

HOW_ROWS_PAIR = "Rows pair by their `id`, or else by their content."


class Pair(NamedTuple):
    """A row and its mean score in each of two evaluations, or None where it has no score."""

    row: Any
    a: float | None
    b: float | None


@dataclass(repr=False)
class Comparison:
    """How evaluation b differs from evaluation a, over the `n` rows that both scored.

    `difference` is the mean of b less a, with its `stderr` and 95% `interval`. `improved` and `regressed` list the rows
    that rose and fell, largest change first, as `(row, a, b)`. `unpaired` lists those that lack a score on one side.
    """

    difference: float
    stderr: float | None
    interval: tuple[float, float]
    n: int
    improved: list[Pair] = field(default_factory=list)
    regressed: list[Pair] = field(default_factory=list)
    unpaired: list[Pair] = field(default_factory=list)

    def json(self) -> dict[str, Any]:
        """Return the comparison as a dict, in which each listed row is a dict too."""
        rows = {key: [pair._asdict() for pair in vars(self)[key]] for key in ("improved", "regressed", "unpaired")}
        return vars(self) | rows

    def __str__(self) -> str:
        counts = f"{len(self.improved):,} improved, {len(self.regressed):,} regressed, {len(self.unpaired):,} unpaired"
        return f"{_describe_difference(self)} over {plural(self.n, 'row')}: {counts}"

    def __repr__(self) -> str:
        return f"<Comparison {self}>"


def _describe_difference(result: Comparison) -> str:
    return f"{result.difference:+.4g} (95%: {result.interval[0]:+.3g} to {result.interval[1]:+.3g})"


def compare(a: Evaluation, b: Evaluation) -> Comparison:
    first, second = _by_key(a), _by_key(b)
    if (
        a.batch is not None
        and b.batch is not None
        and (unlike := unlike_scores(a.batch._view.plan, b.batch._view.plan))
    ):
        warn(f"{unlike}.")
    pairs = []
    for key in first | second:
        before, after = first.get(key), second.get(key)
        pairs.append(Pair((before or second[key]).row, before.mean if before else None, after.mean if after else None))
    shares = scores.are_shares([sample.score for sample in (*a.samples, *b.samples) if sample.score is not None])
    if not (result := of_pairs(pairs, shares)):
        raise ConfigError(f"{a.name} and {b.name} have no scored row in common. {HOW_ROWS_PAIR}")
    return result


def of_pairs(pairs: Sequence[Pair], shares: bool) -> Comparison | None:
    """Compare the rows that have a score on both sides, if any do. `shares` says that all scores are from 0 to 1."""
    changes = [(pair.b - pair.a, pair) for pair in pairs if pair.a is not None and pair.b is not None]
    if not changes:
        return None
    estimate = statistics.estimate([change for change, _ in changes], (-1, 1) if shares else None)
    moved = sorted(changes, key=lambda pair: -abs(pair[0]))
    improved, regressed = ([pair for change, pair in moved if change * sign > 0] for sign in (1, -1))
    unpaired = [pair for pair in pairs if pair.a is None or pair.b is None]
    return Comparison(
        estimate.mean, estimate.stderr, (estimate.low, estimate.high), len(changes), improved, regressed, unpaired
    )


def verdict(result: Comparison, of_score: bool = True) -> str:
    """Only of the score is it known that higher is better. Another scorer may count toxic replies."""
    (low, high), (up, down) = result.interval, ("better", "worse") if of_score else ("higher", "lower")
    return f"B is {up}" if low > 0 else f"B is {down}" if high < 0 else "That is within the noise"


def unlike_scores(a: Plan, b: Plan) -> str | None:
    """Say so if two evaluations take their scores from scorers of different names."""
    first, second = (plan.eval_config.scorers[:1] if plan.eval_config else [] for plan in (a, b))
    if first and second and first != second:
        return f"A's score is `{first[0]}` and B's is `{second[0]}`, so they may not measure the same thing"
    return None


def _by_key(evaluation: Evaluation) -> dict[str, Group]:
    """Return the groups by their keys. A row that comes twice is one row with more samples."""
    merged: dict[str, Group] = defaultdict(Group)
    for group in evaluation.groups:
        merged[group.key] += group
    return dict(merged)


def _describe_against(first: Evaluation, other: Evaluation) -> str:
    try:
        result = compare(first, other)
    except ConfigError:
        return "no scored row in common"
    left_out = f", without {plural(len(result.unpaired), 'unpaired row')}" if result.unpaired else ""
    return _describe_difference(result) + left_out


class Evaluations(dict[str, Evaluation]):
    """The evaluations of several rollouts over the same rows, by name. Printing it compares each with the first."""

    def check(self) -> None:
        """Raise AssertionError unless every evaluation passed."""
        __tracebackhide__ = True
        for evaluation in self.values():
            evaluation.check()

    def table(self) -> list[dict[str, Any]]:
        """Return a flat dict for each evaluation, with its name, verdict and metrics."""
        return [{"name": name, "passed": evaluation.passed, **evaluation.metrics} for name, evaluation in self.items()]

    def _cells(self) -> list[tuple[str, ...]]:
        """Return a header, and a row for each evaluation. A column that none of them fills is left out."""
        if not self:
            return []
        (first_name, first), *others = self.items()
        header = ("", "score", "95% interval", "samples", "errors", "tokens", "cost", "", f"against {first_name}")
        rows = [(str(first_name), *_figures(first), "")]
        rows += [(str(name), *_figures(other), _describe_against(first, other)) for name, other in others]
        return list(zip(*(column for column in zip(header, *rows, strict=True) if any(column[1:])), strict=True))

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    def _repr_html_(self) -> str:
        rows = (
            "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
            for tag, row in zip(chain(["th"], repeat("td")), self._cells(), strict=False)
        )
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"


def _figures(evaluation: Evaluation) -> tuple[str, ...]:
    metrics, interval = evaluation.metrics, evaluation.interval
    tokens, cost = (metrics.get(f"spent.{name}", metrics.get(name)) for name in ("tokens", "cost"))
    return (
        "none" if evaluation.score is None else f"{evaluation.score:.4g}",
        "{:.3g} to {:.3g}".format(*interval) if interval else "",
        f"{metrics['samples']:,}",
        f"{evaluation.errors:,}",
        "" if tokens is None else f"{tokens:,.0f}",
        "" if cost is None else f"{cost:,.2f}" if cost >= 1 else f"{cost:.3g}",
        "" if evaluation.passed else "failed",
    )
