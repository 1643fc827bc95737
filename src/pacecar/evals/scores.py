"""Computes an evaluation's metrics from its samples, and judges its gates."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pacecar.analysis import gates, statistics
from pacecar.analysis.series import Series
from pacecar.core.evals import ENDED_GATE, FLAGS, TOTALS
from pacecar.core.units import plural, show_duration
from pacecar.core.verdicts import GateResult, GateStatus
from pacecar.evals.samples import ScoredSample

_SUMMED = frozenset(prefix + name for name in TOTALS for prefix in ("", "eval_"))
_DESCRIBED = ("score", "interval.low", "interval.high", "rows", "samples", "errors", "time.total")
_MAX_SHOWN = 20  # an agent with prices has 16 metrics before any of the user's
_NOT_FINITE = ("nan", "inf", "-inf")  # as JSON has them
_ERRORS_GATE = re.compile(r"errors <= (\d+)")


class EvalMetrics:
    """The metrics of some rows. Every row weighs the same, however many of its samples got a score."""

    def __init__(self, rows: Iterable[Sequence[ScoredSample]], also_at: Iterable[int] = ()) -> None:
        self.per_sample: dict[str, list[float]] = defaultdict(list)  # by metric, of the samples that have it
        self.errors: Counter[str] = Counter()
        self._by_row: dict[str, list[float]] = defaultdict(list)
        self._passes: Counter[tuple[int, int]] = Counter()  # rows, by their numbers of samples and of passes
        self._rows = self._samples = 0
        for row in rows:
            self._add_row(row)
        self.metrics = self._metrics(set(also_at))

    def _add_row(self, row: Sequence[ScoredSample]) -> None:
        self._rows, self._samples = self._rows + 1, self._samples + len(row)
        by_metric: dict[str, list[float]] = defaultdict(list)
        for sample in row:
            if sample.error is not None:
                self.errors[sample.error] += 1
            elif sample.score is not None:
                by_metric["score"].append(sample.score)
            for name, value in (("time.rollout", sample.rollout_time), ("time.eval", sample.eval_time)):
                if value is not None:
                    by_metric[name].append(value)
            for name, value in sample.metrics.items():
                if name != "score" and is_number(value):
                    by_metric[name].append(float(value))
            parts = [sample.metrics.get(name) for name in ("input_tokens", "output_tokens")]
            if "tokens" not in sample.metrics and all(isinstance(part, int | float) for part in parts):
                by_metric["tokens"].append(sum(filter(None, parts)))
        for name, values in by_metric.items():
            self.per_sample[name] += values
            self._by_row[name].append(statistics.mean(values))
        # A sample in error is a try that did not pass. Leaving it out would reward a model for failing.
        self._passes[len(row), by_metric.get("score", []).count(1)] += 1

    def _metrics(self, also_at: set[int]) -> dict[str, float]:
        main: dict[str, float] = {}
        if scores := self.per_sample.get("score"):
            shares = are_shares(scores)
            estimate = statistics.estimate(self._by_row["score"], (0, 1) if shares else None)
            main = {"score": estimate.mean, **({} if estimate.stderr is None else {"stderr": estimate.stderr})}
            main |= {"interval.low": estimate.low, "interval.high": estimate.high}
            main |= self._pass_at(also_at) if shares else {}
        main |= {"rows": self._rows, "samples": self._samples, "errors": self.errors.total()}
        rest = {
            name: statistics.statistic(*(("sum", values) if name in _SUMMED else ("mean", self._by_row[name])))
            for name, values in self.per_sample.items()
        }
        return main | rest | main

    def _pass_at(self, also_at: set[int]) -> dict[str, float]:
        most = max(samples for samples, _ in self._passes)
        chances = {}
        for k in sorted({*range(1, 6), 8, 10, 16, 32, 64, 100, most, *also_at}):
            if 0 < k <= most:  # a row with fewer than k samples, as a file may have, counts with all that it has
                each = (statistics.pass_at(min(k, n), n, passes) * rows for (n, passes), rows in self._passes.items())
                chances[f"pass@{k}"] = math.fsum(each) / self._rows
        return chances


def are_shares(scores: Sequence[float]) -> bool:
    return not scores or (min(scores) >= 0 and max(scores) <= 1)


def slices_of(row: Any, by: Sequence[str]) -> list[str]:
    """Name the slices that a row is in, such as `subject.math`. A list puts it in one for each item."""
    values = {key: row.get(key) if isinstance(row, Mapping) else None for key in by}
    return [
        f"{key}.{item}" for key, value in values.items() for item in (value if isinstance(value, list) else [value])
    ]


def _by_slice(rows: Sequence[Sequence[ScoredSample]], slices: Sequence[Sequence[str]]) -> dict[str, float]:
    members = defaultdict(list)
    for row, names in zip(rows, slices, strict=True):
        for name in dict.fromkeys(names):
            members[name].append(row)
    figures = ((name, EvalMetrics(members[name]).metrics) for name in sorted(members))
    return {
        f"{name}.{key}": value for name, own in figures for key, value in own.items() if not key.startswith("time.")
    }


def judge(
    rows: Iterable[Sequence[ScoredSample]],
    texts: Sequence[str],
    max_errors: float,
    figures: Mapping[str, float],
    slices: Sequence[Sequence[str]] | None = None,
) -> tuple[dict[str, float], list[GateResult]]:
    """Return the metrics and the gate results. In a gate, a bare name is a metric, and a statistic is over samples.

    `figures` are metrics of the whole, which no sample has. `slices` names those of each row.
    """
    kept = list(rows) if slices else []
    computed = EvalMetrics(kept or rows, (int(k) for text in texts for k in re.findall(r"pass@(\d{1,9})", text)))
    metrics = computed.metrics | dict(figures) | (_by_slice(kept, slices) if slices else {})
    overall = gates.GateInputs({name: Series.of(value) for name, value in metrics.items()})
    judged = [_errors_gate(computed, max_errors)]
    for gate in map(gates.parse, texts):
        values = computed.per_sample.get(gate.measure.metric) if gate.measure.stat != "last" else None
        inputs = gates.GateInputs({gate.measure.metric: Series.of(*values)}) if values else overall
        judged.append(gates.judge(gate, inputs))
    return metrics, judged


def unfinished_gate(why: str | None = None) -> GateResult:
    return gates.NoValue(f"it stopped early: {why}" if why else "it was cancelled before its end").verdict(ENDED_GATE)


def judge_again(
    rows: Iterable[Sequence[ScoredSample]],
    texts: Sequence[str],
    figures: Mapping[str, float],
    slices: Sequence[Sequence[str]] | None = None,
) -> tuple[dict[str, float], list[GateResult]]:
    """Judge samples by the gates of an earlier verdict, of which the first is the one on errors."""
    allowed = _ERRORS_GATE.fullmatch(texts[0]) if texts else None
    own = [text for text in texts[bool(allowed) :] if text != ENDED_GATE]
    metrics, judged = judge(rows, own, int(allowed[1]) if allowed else 0, figures, slices)
    return metrics, judged + [unfinished_gate()] * (ENDED_GATE in texts)


def _errors_gate(computed: EvalMetrics, max_errors: float) -> GateResult:
    samples, errors = int(computed.metrics["samples"]), computed.errors.total()
    allowed = math.floor(max_errors * samples + 1e-9) if isinstance(max_errors, float) else max_errors
    holds = errors <= allowed and errors < samples
    message = "every sample got a score" if "score" in computed.metrics else "every sample was rolled out"
    message = message if samples else "no group was complete"
    if errors:
        from pacecar.analysis import explain

        kinds: Counter[str] = Counter()
        for reason, count in computed.errors.most_common(1000):
            kinds[explain.signature(reason)] += count
        (kind, count), *_ = kinds.most_common(1)
        example = next(reason for reason in computed.errors if explain.signature(reason) == kind)
        allowance = "" if errors == samples else f", and max_errors allows {allowed:,}"
        share = "" if count == errors else f"in {count:,} of them, "
        message = f"{errors:,} of {plural(samples, 'sample')} got no score{allowance}: {share}{example}"
    status: GateStatus = "pass" if holds else "fail"
    return {"gate": f"errors <= {allowed}", "status": status, "value": errors, "message": message, "source": None}


def is_number(value: Any) -> bool:
    """Return whether a sample's metric is a number, or the text that stands for one that is not finite."""
    return isinstance(value, int | float) or value in _NOT_FINITE


def number(value: Any) -> Any:
    """Convert a stored metric back. The ledger has one that is not finite as text."""
    return float(value) if isinstance(value, str) else value


def describe(metrics: Mapping[str, Any]) -> str:
    """Describe the score, its interval and the counts in one line."""
    counts = f"{plural(metrics['rows'], 'row')}, {plural(metrics['samples'], 'sample')}"
    counts += f", {metrics['errors']:,} without a score" if metrics["errors"] else ""
    if "score" not in metrics:
        return f"no score; {counts}"
    low, high = (number(metrics[f"interval.{end}"]) for end in ("low", "high"))
    return f"score {metrics['score']:.4g} (95%: {low:.4g} to {high:.4g}); {counts}"


def describe_others(metrics: Mapping[str, Any]) -> str:
    """Describe, in one line, the metrics that `describe` leaves out."""
    chances = [name for name in metrics if name.startswith("pass@")]
    hidden = {*_DESCRIBED, *(chances[:-1] if chances[1:] else chances)}
    hidden |= {name for name in (*FLAGS, "dropped", "cached_tokens", "reasoning_tokens") if not metrics.get(name)}
    in_slices = tuple(f"{name}." for name in by_slice(metrics))
    shown = [name for name in metrics if name not in hidden and not name.startswith(in_slices)]
    shown.sort(key=lambda name: not name.startswith(("pass@", "stderr", "spent.")))
    more = [f"and {len(shown) - _MAX_SHOWN:,} more"] if shown[_MAX_SHOWN:] else []
    return "  ".join([*(_describe_metric(name, number(metrics[name])) for name in shown[:_MAX_SHOWN]), *more])


def by_slice(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each slice's metrics. A slice is known by its three counts, which follow the whole's."""
    names = (name.removesuffix(".rows") for name in metrics if name.endswith(".rows"))
    slices: dict[str, dict[str, Any]] = {
        name: {} for name in names if f"{name}.samples" in metrics and f"{name}.errors" in metrics
    }
    for key, value in metrics.items() if slices else ():
        prefix = key
        while prefix and prefix not in slices:
            prefix = prefix.rpartition(".")[0]
        if prefix:
            slices[prefix][key[len(prefix) + 1 :]] = value
    return slices


def _describe_metric(name: str, value: float) -> str:
    if name.startswith("time."):
        return f"mean {name}={show_duration(value)}"
    return f"{name}={value:,.0f}" if value >= 1e4 else f"{name}={value:.4g}"
