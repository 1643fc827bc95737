"""A metric's points in the order written, and the report that an attempt builds of them through PACECAR_EVENTS."""

from __future__ import annotations

import json
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypedDict

from pacecar.core import ranks
from pacecar.core.terminal import one_line

MAX_NAME_LENGTH = 1000
# Text under these keys says what a record measures, and under the next ones what it was measured on.
NAME_KEYS = ("name", "benchmark", "command", "scorer", "test", "case", "metric", "metric_name", "tag", "key")
GROUP_KEYS = (
    *("experiment", "run", "run_name", "model", "model_name", "method", "algorithm", "variant"),
    *("dataset", "task", "subset", "split", "phase", "stage", "mode", "type", "reducer"),
)


@dataclass
class Series:
    """The points of one metric. `times` holds each point's Unix time, or is empty if the source gives none."""

    steps: array[float] = field(default_factory=lambda: array("d"))
    values: array[float] = field(default_factory=lambda: array("d"))
    times: array[float] = field(default_factory=lambda: array("d"))
    numbered: bytearray = field(default_factory=bytearray)  # 1 for each point without a step, up to the last such
    entries: dict[str, None] = field(default_factory=dict)  # the metrics of the named entries that its points are from

    @classmethod
    def of(cls, *values: float) -> Series:
        return cls(array("d", range(len(values))), array("d", values), numbered=bytearray(b"\1" * len(values)))

    @property
    def mixed(self) -> bool:
        """Whether the points are of different things, so that their order means nothing."""
        return len(self.entries) > 1

    def has_step(self, at: int) -> bool:
        return at >= len(self.numbered) or not self.numbered[at]

    def add(self, value: float, step: float | None = None, time: float | None = None) -> None:
        """Append a point, numbered from 0 if it has no step. Times are kept only while every point has one."""
        if time is None:
            del self.times[:]
        elif len(self.times) == len(self.values):
            self.times.append(time)
        if step is None:
            step = len(self.steps)
            self.numbered += b"\1".rjust(step + 1 - len(self.numbered), b"\0")
        self.steps.append(step)
        self.values.append(value)

    def part(self, places: Iterable[int]) -> Series:
        part = Series()
        for at in places:
            part.add(
                self.values[at], self.steps[at] if self.has_step(at) else None, self.times[at] if self.times else None
            )
        return part

    def purge(self, step: float) -> None:
        """Remove the points at `step` and beyond, as a restart from there does."""
        if self.steps and max(self.steps) >= step:
            vars(self).update(vars(self.part(at for at, own in enumerate(self.steps) if own < step)))

    def thinned(self, most: int) -> list[list[float]]:
        """Return up to `most` steps and values. The ends and each interval's extremes stay, so no spike is lost."""
        count, values = len(self.values), self.values
        kept: Iterable[int] = range(count)
        if count > most:
            parts, chosen = (most - 2) // 2, {0, count - 1}
            for start, stop in pairwise(part * count // parts for part in range(parts + 1)):
                interval = values[start:stop]
                broken = (
                    [at for at, value in enumerate(interval) if not math.isfinite(value)][:1]
                    if not math.isfinite(sum(interval))
                    else []
                )
                chosen.update(
                    start + at for at in broken or (interval.index(min(interval)), interval.index(max(interval)))
                )
            kept = sorted(chosen)
        return [[self.steps[at] for at in kept], [values[at] for at in kept]]

    def points(self) -> list[tuple[float, float]]:
        return [(int(step) if step.is_integer() else step, v) for step, v in zip(self.steps, self.values, strict=True)]


def printable(name: str) -> str:
    """Remove control characters and lone surrogates from a name, since names reach terminals and JSON."""
    return name if name.isprintable() else one_line(name, MAX_NAME_LENGTH)


def flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested dicts, with their keys joined by dots."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


_KINDS = ("metrics", "progress", "params", "phase", "matched", "doubts", "rate_limited")
_LABELS = GROUP_KEYS + NAME_KEYS
_AS_THEY_ARE = ("params", "phases", "progress", "rate_limited", "ignored", "_labels")
_LARGE = 1e300
_DECODER = json.JSONDecoder()


def _decode(line: bytes) -> Any:
    """Do as `json.loads`, which is slow to guess an encoding and skip spaces."""
    if line[:2] == b'{"' and line[-1:] == b"}":
        value, end = _DECODER.raw_decode(text := line.decode(errors="surrogatepass"))
        if end == len(text):
            return value
    return json.loads(line)


def as_number(value: Any) -> float | None:
    """Return `value` as a float, or None. Text is accepted, since JSON has no other way to spell "nan" and "inf"."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _finite(value: Any) -> float | None:
    number = as_number(value)
    if number is None or not math.isfinite(number):
        return None
    return int(number) if number.is_integer() else number


class Progress(TypedDict):
    done: float
    total: float | None
    message: str


class Report:
    """The metrics, parameters, phases and progress that one attempt has reported so far."""

    def __init__(self) -> None:
        self.series: dict[str, Series] = {}  # of each metric, that of the lowest rank that has it
        self.by_rank: dict[int, dict[str, Series]] = {}
        self.params: dict[str, Any] = {}
        self.phases: dict[str, float] = {}
        self.progress: Progress = {"done": 0, "total": None, "message": ""}
        self.rate_limited = False  # it is waiting for a server's limit
        self.ignored: dict[str, str] = {}  # by metric, or "" for whole lines: the first thing that could not be used
        self._logged: set[str] = set()
        self._rank = 0  # of the event that is being taken
        self._lowest: dict[tuple[str, str], int] = {}  # by kind and name: the lowest rank that has reported it
        self._labels: dict[str, str] = {}  # like `ignored`, for text that named an entry and so deserves no warning
        self._unread: set[str] = set()  # the words of those lines

    def facts(self) -> dict[str, Any]:
        """Return all but the points, as JSON, for `restored`."""
        return {name: getattr(self, name) for name in _AS_THEY_ARE} | {
            "series": list(self.series),
            "sets": [sorted(self._logged), sorted(self._unread)],
            "lowest": list(self._lowest.items()),
        }

    @classmethod
    def restored(cls, facts: dict[str, Any], by_rank: dict[int, dict[str, Series]]) -> Report:
        report = cls()
        vars(report).update({name: facts[name] for name in _AS_THEY_ARE})
        report._logged, report._unread = map(set, facts["sets"])
        report.by_rank, report._lowest = by_rank, {(kind, name): rank for (kind, name), rank in facts["lowest"]}
        report.series = {name: by_rank[report._lowest["metric", name]][name] for name in facts["series"]}
        return report

    def feed(self, data: bytes, seen: float | None = None) -> None:
        """Add lines of events. `seen` is when the agent read them, and dates the lines that have no time."""
        for line in data.splitlines():
            if not line.strip():
                continue
            try:
                if not self._take_usual(event := _decode(line)):
                    self._take(event, seen)
            except (ValueError, TypeError, AttributeError, RecursionError):
                text = one_line(line.decode(errors="replace"), 60)
                self.ignored.setdefault("", f"a line of PACECAR_EVENTS is not an event, and was ignored: {text}")
                self._unread.update(re.findall(r"[\w/@-]+", line[:100_000].decode(errors="replace")))

    def unreliable_reason(self, metric: str) -> str | None:
        """Return why some of a metric's values may be missing, or None if none are."""
        unread = self.ignored[""] if metric.rpartition(".")[2] in self._unread else None
        return self.ignored.get(metric) or self._labels.get(metric) or unread

    def set_progress(self, progress: dict[str, Any]) -> None:
        done, total, message = (progress.get(key) for key in ("done", "total", "message"))
        self.progress = {"done": _finite(done) or 0, "total": _finite(total), "message": one_line(str(message or ""))}

    def _take_usual(self, event: dict[str, Any]) -> bool:
        """Quickly take what most of a long run's events are: finite numbers of rank 0, for metrics that it has had."""
        metrics, step, time = event.get("metrics"), event.get("step", ""), event.get("time")
        usual_step = step is None or (type(step) is int and abs(step) < _LARGE)
        if len(event) != 3 or type(metrics) is not dict or not usual_step or type(time) is not float:
            return False
        own = self.by_rank.get(0, {})
        for name, value in metrics.items():
            if not (type(value) in (float, int) and abs(value) < _LARGE and name in own and name in self._logged):
                return False
        if not 0 < time < _LARGE:
            return False
        for name, value in metrics.items():
            own[name].add(value, step, time)
        return True

    def _take(self, event: dict[str, Any], seen: float | None) -> None:
        self._rank = int(event.pop(ranks.KEY, 0))
        if not any(kind in event for kind in _KINDS):  # a bare {"loss": 0.3, "step": 7}
            event = {"step": event.pop("step", None), "metrics": event}
        step, time = _finite(event.get("step")), _finite(event.get("time"))
        if "metrics" in event:
            self._add_record(event["metrics"], step, time or seen, "logged")
        if "matched" in event:
            self._add_record(event["matched"], step, time, "printed")
        for name, why in event.get("doubts", {}).items():
            self.ignored.setdefault(name, one_line(str(why)))
        if isinstance(event.get("rate_limited"), bool):
            self.rate_limited = event["rate_limited"]
        if "progress" in event and self._is_lowest("progress", ""):
            self.set_progress(event["progress"])
        for name, value in dict(event.get("params", ())).items():
            if self._is_lowest("param", name):
                self.params[name] = value
        if "phase" in event:
            self._add_phase(printable(str(event["phase"])), as_number(event.get("seconds")))

    def _is_lowest(self, kind: str, name: str) -> bool:
        """Note that this event's rank has reported something, and tell whether no lower rank has."""
        lowest = self._lowest[kind, name] = min(self._rank, self._lowest.get((kind, name), self._rank))
        return lowest == self._rank

    def _add_phase(self, name: str, seconds: float | None) -> None:
        before = self.phases.get(name, 0.0) if self._lowest.get(("phase", name)) == self._rank else 0.0
        if seconds is None or not math.isfinite(before + seconds):
            raise ValueError("a phase needs its seconds")
        if self._is_lowest("phase", name):
            self.phases[name] = before + max(0.0, seconds)

    def _add_record(self, record: dict[str, Any], step: float | None, time: float | None, how: str) -> None:
        """Add a record's values. If it has a name, such as `split="val"`, they go under that name too."""
        labels = [key for key in _LABELS if key in record and _is_text(record[key])]
        entry = "".join(f"{record[key]}." for key in labels)
        for key, value in flatten(record):
            if key in labels:
                self._labels.setdefault(key, _no_number(key, value, how))
            elif (series := self._add(printable(key), value, step, time, how)) and entry:
                series.entries[printable(entry + key)] = None
            if entry and key not in labels:
                self._add(printable(entry + key), value, step, time, how)

    def _add(self, name: str, value: Any, step: float | None, time: float | None, how: str) -> Series | None:
        if how == "logged" and name not in self._logged:  # a logged metric overrides a log pattern's matches
            self._logged.add(name)
            self._lowest.pop(("metric", name), None)
            for printed in (self.series, *self.by_rank.values()):
                printed.pop(name, None)
            self.ignored.pop(name, None)
        elif how != "logged" and name in self._logged:
            return None
        if (number := as_number(value)) is None:
            self.ignored.setdefault(name, _no_number(name, value, how))
            return None
        own = self.by_rank.setdefault(self._rank, {})
        if (series := own.get(name)) is None:
            series = own[name] = Series()
            if self._is_lowest("metric", name):
                self.series[name] = series
        series.add(number, step, time)
        return series


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value != "" and as_number(value) is None


def _no_number(name: str, value: Any, how: str) -> str:
    return f"{name} was {how} as {one_line(repr(value), 40)}, which is no number"
