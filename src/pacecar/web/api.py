"""Turns a page's data into the JSON of `api/PAGE`. Its keys are public, so what only serves a template is left out."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from pacecar.web.charts import Chart

Data = dict[str, Any]

_OUTCOME = ("batch", "task", "here", "repeatable", "triage")
KEYS = {
    "overview": ("suites", "failing", "flaky", "stale", "removed", "missed", "running", "latest"),
    "grid": ("name", "columns", "rows", "total", "inactive", "more"),
    "cell": _OUTCOME,
    "job": ("name", "task", "key", "health", "last", "repeatable", "metrics", "costs", "runs", "loops"),
    "batches": ("batches", "more"),
    "batch": (
        *("batch", "here", "failures", "curves", "more", "tasks", "count", "summary", "searches"),
        *("figures", "partial", "step", "stages", "samples", "filters", "slices"),
    ),
    "task": (*_OUTCOME, "attempt", "log", "metrics", "curves", "files", "more_files", "result", "ranks"),
    "again": (*_OUTCOME, "folder", "command", "run", "log"),
    "compare": (
        *("batches", "rows", "check"),
        *("sides", "params", "shared_params", "setting", "metrics", "times", "curves"),
    ),
    "triage": ("name", "failures", "days"),
    "queues": ("days", "pools", "waiting"),
}
_SEARCH = ("name", "objective", "better", "best")
_METRIC_HISTORY = ("measure", "unit", "value", "percentiles", "gates", "broken", "run", "changes", "points")


def page_json(page: str, data: Data) -> Data:
    data = data | {"curves": data["charts"]} if "charts" in data else data
    reshaped = _RESHAPED.get(page, {})
    return {key: reshaped.get(key, plain)(data[key]) for key in KEYS[page] if key in data}


def plain(value: Any) -> Any:
    """Convert dataclasses to dicts, and tuples to lists, at any depth."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _only(data: Data, keys: tuple[str, ...]) -> Data:
    return {key: plain(data[key]) for key in keys if key in data}


def _curves(charts: list[Chart]) -> list[Data]:
    return [
        {"metric": chart["title"], "of": line["name"], "steps": line["x"], "values": line["y"]}
        for chart in charts
        for line in chart["lines"]
    ]


def _log(log: Data | None) -> Data | None:
    if log is None:
        return None
    lines = [[number, "".join(text for _, text in pieces)] for number, pieces in log["lines"]]
    return _only(log, ("count", "size", "reason_line", "more", "searched", "not_kept")) | {"lines": lines}


def _metric_histories(metrics: list[Data]) -> list[Data]:
    def accepted(metric: Data) -> Data | None:
        return metric["accepted"] and _only(plain(metric["accepted"]), ("value", "batch", "created", "who", "note"))

    return [_only(metric, _METRIC_HISTORY) | {"accepted": accepted(metric)} for metric in metrics]


_RESHAPED: dict[str, dict[str, Callable[[Any], Any]]] = {
    "job": {"metrics": _metric_histories, "costs": _metric_histories, "loops": _curves},
    "batch": {"curves": _curves, "searches": lambda searches: [_only(one, _SEARCH) for one in searches]},
    "task": {"log": _log, "curves": _curves},
    "again": {"log": _log},
    "compare": {"curves": _curves},
}
