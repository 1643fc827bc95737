"""Charts as plain data, which `static/charts.js` draws with Plotly and the report as SVG."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from pacecar.evals import scores
from pacecar.web.batch_source import BatchSummary, Curves, TaskSummary

COLOURS = 10  # as many as the style sheet has
GREY = 8
MAX_LINES, MAX_CHARTS = 2 * COLOURS, 12  # each colour is used for a solid line, and then for a dashed one
MAX_CURVES = 50  # charts of metrics by step. Each is drawn only as it comes into view
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)  # seconds


class ChartLine(TypedDict):
    name: str
    colour: int
    x: list[Any]
    y: list[Any]
    notes: NotRequired[list[str]]  # these three have an entry for each point
    links: NotRequired[list[str]]
    broken: NotRequired[list[bool]]
    dots: NotRequired[int]  # its points are dots of this size, and not joined
    dim: NotRequired[bool]
    dashed: NotRequired[bool]


class Chart(TypedDict):
    title: str
    axis: Literal["step", "date", "linear", "log"]
    lines: list[ChartLine]
    across: NotRequired[str]  # the name of a linear or log axis
    choices: NotRequired[list[str]]  # the labels of x = 0, 1 and so on
    unit: NotRequired[str]
    zero: NotRequired[bool]  # the y axis starts at 0
    bars: NotRequired[bool]
    band: NotRequired[dict[str, list[Any]]]  # what a gate against history allowed
    limits: NotRequired[list[dict[str, Any]]]  # thresholds
    events: NotRequired[list[dict[str, Any]]]  # lasting shifts


def date_label(created: float) -> str:
    """Format a time for a date axis, in the server's zone like every other time on a page."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(created))


def overlaid(
    sides: Sequence[tuple[str, Curves]], most: int = MAX_CHARTS, dimmed: Sequence[tuple[str, Curves]] = ()
) -> list[Chart]:
    """Return a chart for each metric, with a line for each side that has it. A side has one colour in all charts.

    Those that are `dimmed` lie behind the others, in grey.
    """
    names = list(dict.fromkeys(name for _, curves in (*sides, *dimmed) for name in curves))[:most]
    styled = [(*side, GREY, True) for side in dimmed] + [(*side, at, False) for at, side in enumerate(sides)]
    return [
        {
            "title": name,
            "axis": "step",
            "lines": [
                ChartLine(
                    name=label, colour=at % COLOURS, dashed=at >= COLOURS, dim=dim, x=own[name][0], y=own[name][1]
                )
                for label, own, at, dim in styled
                if name in own
            ],
        }
        for name in names
    ]


def style(place: int) -> str:
    """Return the CSS classes of the line at this place among `overlaid` sides."""
    return f"s{place % COLOURS}" + " dashed" * (place >= COLOURS)


def legend(charts: Sequence[Chart]) -> dict[str, str]:
    """Return the CSS classes of each line of overlaid charts that is not dimmed, by its name."""
    lines = (line for chart in charts for line in chart["lines"] if not line.get("dim"))
    places = {line["name"]: line["colour"] + COLOURS * line.get("dashed", False) for line in lines}
    return {name: style(places[name]) for name in sorted(places, key=places.__getitem__)}


def drawing(chart: Chart, width: int, height: int) -> dict[str, Any] | None:
    """Return each line's points in a box of this size, with the ranges of its edges, or None if none is finite."""
    lines = [
        (line, [(x, float(y)) for x, y in zip(line["x"], line["y"], strict=True) if math.isfinite(float(y))])
        for line in chart["lines"]
    ]
    if not (everything := [point for _, points in lines for point in points]):
        return None
    (left, right), (low, high) = ((min(values), max(values)) for values in zip(*everything, strict=True))

    left, right = (-0.5, len(chart["choices"]) - 0.5) if "choices" in chart else (left, right)
    scaled: Callable[[float], float] = math.log if chart["axis"] == "log" else float

    def place(x: float, y: float) -> str:
        across = (scaled(x) - scaled(left)) / (scaled(right) - scaled(left) or 1)
        up = (y - low) / (high - low) if high > low else 0.5
        return f"{across * width:.0f},{(1 - up) * height:.0f}"

    paths = [(line, list(dict.fromkeys(place(*point) for point in points))) for line, points in lines]
    return {"paths": paths, "x": (left, right), "y": (low, high)}


def scale(scored: Iterable[Mapping[str, Any]]) -> tuple[float, float]:
    """Return the ends of an axis for these scores' intervals: 0 and 1, if that holds them."""
    ends = [one.get(f"interval.{end}") for one in scored for end in ("low", "high")]
    known = [end for end in ends if isinstance(end, int | float) and math.isfinite(end)]
    return (0, 1) if scores.are_shares(known) else (min(known), max(known))


def placed(values: Sequence[Any], ends: tuple[float, float]) -> list[float] | None:
    """Return how far along an axis each value is, in percent, or None if one has no place on it."""
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values) or ends[0] == ends[1]:
        return None
    return [round(100 * (value - ends[0]) / (ends[1] - ends[0]), 2) for value in values]


def timeline(summary: BatchSummary, tasks: Sequence[TaskSummary]) -> dict[str, Any]:
    """Return a row of segments for each task. Their starts are in seconds since the batch was submitted."""
    rows = [
        [
            (part, max(0.0, start - summary.created), min(length, start + length - summary.created))
            for part, start, length in _segments(summary, task)
            if length and start + length > summary.created
        ]
        for task in tasks
    ]
    last = max((start + length for row in rows for _, start, length in row), default=0)
    tick = next((tick for tick in _TICKS if last <= 8 * tick), 86400 * math.ceil(last / 8 / 86400))
    return {"seconds": math.ceil(last / tick) * tick, "tick": tick, "rows": rows}


def _segments(summary: BatchSummary, task: TaskSummary) -> Iterator[tuple[str, float, float]]:
    """Yield the name, start and length of each part of the task's time."""
    end = summary.created
    for attempt in (attempt for attempt in task.attempts if attempt.get("started")):
        start, times = attempt["started"], attempt["times"]
        queued, startup, run = (times.get(part) or 0.0 for part in ("queued", "startup", "run"))
        # Only a phase's length is known. An eval usually comes last, and is drawn there.
        evaluated = min(run, times.get("phases", {}).get("eval", 0.0))
        end = start + startup + run
        yield "queued", start - queued, queued
        yield "startup", start, startup
        yield "lost" if attempt["state"] == "failed" else "run", start + startup, run - evaluated
        yield "eval", end - evaluated, evaluated
    if task.state == "queued" and summary.state != "orphaned":
        yield "queued", end, max(0.0, time.time() - end)
