"""Renders pages and the HTML report. Everything is escaped unless it is Markup, and Markup is made only here."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import math
import time
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any
from zlib import crc32

import jinja2
from markupsafe import Markup, escape

from pacecar import __version__
from pacecar.analysis import gates
from pacecar.analysis.series import as_number
from pacecar.core import strict_json
from pacecar.core.evals import TOTALS
from pacecar.core.terminal import strip_escapes
from pacecar.core.units import plural, show_duration, show_size
from pacecar.core.verdicts import failure_remark
from pacecar.evals.sample_index import CUT
from pacecar.history import triage
from pacecar.web import charts, conversation, logs
from pacecar.web.context import Dashboard
from pacecar.web.pages import batch, compare_evaluations, job, task
from pacecar.web.query import Query, is_web_link, task_url, url

STATIC = Path(__file__).with_name("static")
NOTHING = "\N{EN DASH}"
_MAX_VALUE = 20_000
_MAX_WHOLE = 2**64
_REPORT_COLUMNS = 50  # of each kind. A report has no way to choose others
_LEAST_DIGITS, _MOST_DIGITS = 4, 9  # past those, a difference is the noise of floating point


def page(name: str, query: Query, data: dict[str, Any]) -> str:
    helpers = {"query": query, "view": name, "same": partial(query.changed, name)}
    return _environment(False).get_template(f"{name}.html").render(data | helpers)


def report(reference: str) -> str:
    """Render a batch as one HTML file that needs nothing else: no script, and no link into the dashboard."""
    with contextlib.closing(Dashboard()) as dashboard, dashboard.batch(reference) as source:
        data = batch.page_data(dashboard, source, Query(), _REPORT_COLUMNS)
        for failure in data["failures"]:
            for first in failure["examples"][:1] if failure["cause"] else ():
                failure["log"] = task.log_window(source, first, len(first.attempts), Query(), logs.EXCERPT)
    style = Markup("".join((STATIC / name).read_text(encoding="utf-8") for name in ("base.css", "batch.css")))
    return _environment(True).get_template("report.html").render(data | {"style": style, "query": Query()})


@cache
def _environment(standalone: bool) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    env = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False)
    if standalone:  # a report is also printed, and may be shown with `cat`
        env.finalize = lambda value: strip_escapes(value) if type(value) is str else value
    own = number, digits, duration, change, when, ago, text, param, without_slices, worth_showing
    env.filters |= {one.__name__: one for one in (*own, conversation.parts, conversation.turns, conversation.abridged)}
    env.filters |= {"plural": plural, "json": strict_json.dumps, "cells": _cells, "drawing": charts.drawing}
    env.filters |= {"legend": charts.legend, "scale": charts.scale, "placed": charts.placed, "unit": unit}
    env.filters["digest"] = lambda text: f"{crc32(text.encode(errors='replace')):x}"
    env.tests["web_link"], env.tests["large"] = is_web_link, is_large
    env.globals |= {"url": url, "task_url": task_url, "static": _static, "now": time.time, "standalone": standalone}
    env.globals |= {
        "version": __version__,
        "LABELS": triage.LABELS,
        "STATS": job.STATS,
        "failure_remark": failure_remark,
    }
    return env


@cache
def _static(name: str) -> str:
    """Return a static file's URL. It holds a version, so that a browser may cache the file for long."""
    path = STATIC / name
    return url(
        f"static/{name}", v=f"{crc32(path.read_bytes()):x}" if path.exists() else importlib.metadata.version("plotly")
    )


def _cells(row: dict[str, Any], columns: list[dict[str, Any]]) -> Markup:
    """Render a grid row's cells: a template's loop is too slow for tens of thousands. `grid.js` labels one on focus."""
    cells = ["<i class=passed></i>" if mark else "<i></i>" for mark in row["marks"]]
    for place, note in row["notes"].items():
        mark, label = row["marks"][place], note["triage"]
        title = mark + f": {note['reason']}" * bool(note["reason"]) + f" [{label}]" * bool(label)
        batch = f' data-batch="{escape(note["batch"])}"' * (note["batch"] != columns[place]["id"])
        cells[place] = f'<i class="{escape(mark)}{" triaged" * bool(label)}" title="{escape(title)}"{batch}></i>'
    return Markup("".join(cells))


# The templates' filters


def number(value: Any, unit: str = "", least: int = _LEAST_DIGITS) -> str:
    """Format a number with at least so many digits, and with more where it would pass for a whole one."""
    if (amount := as_number(value)) is None:
        return NOTHING
    if not math.isfinite(amount):
        return "NaN" if math.isnan(amount) else str(amount)
    if unit:
        return show_size(amount) if unit == "bytes" else show_duration(amount)
    if isinstance(value, int) and abs(value) < _MAX_WHOLE:  # such as a seed or a hash, which a float would round
        return f"{value:,}"
    if 1000 <= abs(amount) < (1e15 if amount.is_integer() else 1e12):
        return f"{amount:,.{0 if amount.is_integer() else max(0, least - len(str(int(abs(amount)))))}f}"
    texts = [f"{amount:.{count}g}" for count in range(least, _MOST_DIGITS + 1)]
    return next((text for text in texts if not float(text).is_integer()), texts[0])


def digits(values: Iterable[Any]) -> int:
    """Return how many digits tell apart the least and the greatest of the numbers, and each of those from the next."""
    known = sorted({float(f"{one:.{_MOST_DIGITS}g}") for one in map(as_number, values) if one and math.isfinite(one)})
    ends = {*known[:2], *known[-2:]}
    counts = range(_LEAST_DIGITS, _MOST_DIGITS + 1)
    return next(count for count in counts if len({f"{one:.{count}g}" for one in ends}) == len(ends))


def unit(measure: str) -> str:
    return "seconds" if measure.startswith("time.") else gates.parse_measure(measure).unit


def duration(seconds: Any) -> str:
    return number(seconds, "seconds")


def change(value: Any, base: Any) -> str:
    """Format the relative change from `base`, or return an empty string where that would say nothing."""
    new, old = as_number(value), as_number(base)
    if new is None or not old or not math.isfinite(share := (new - old) / abs(old)) or abs(share) < 0.0005:
        return ""
    return f"{share:+,.0%}" if abs(share) >= 1 else f"{share:+.1%}"


def is_large(change_shown: str) -> bool:
    return bool(change_shown) and abs(float(change_shown[:-1].replace(",", ""))) >= 5


def when(moment: float, form: str = "%b %-d, %H:%M") -> str:
    return time.strftime(form, time.localtime(moment))


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for size, noun in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size * (2 if noun == "day" else 1):
            return f"{plural(int(seconds // size), noun)} ago"
    return "just now"


def text(value: Any, indent: int | None = None) -> str:
    """Format a param, or a cell of a table."""
    if value is None:
        return NOTHING
    shown = value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    more = len(shown) - _MAX_VALUE
    return f"{shown[:_MAX_VALUE]}… ({more:,} more characters)" if more > 0 else shown


def param(value: Any) -> str:
    """Format a param for a table, where the many digits of a number that was drawn at random only hinder."""
    return number(value) if isinstance(value, float) and len(repr(value)) > 12 else text(value)


def worth_showing(metrics: dict[str, Any]) -> dict[str, Any]:
    """Leave out the flags that were never raised, and put scores and the like before what was spent on them."""

    def rank(name: str) -> tuple[bool, bool]:
        return name.startswith("time."), name.removeprefix("eval_").removeprefix("spent.") in TOTALS

    return {name: metrics[name] for name in sorted(metrics, key=rank) if metrics[name] or name not in CUT}


def without_slices(figures: dict[str, Any]) -> dict[str, Any]:
    """Return an evaluation's metrics, less those that are shown with its score and those of its slices."""
    return {name: values[0] for name, values in compare_evaluations.other_figures([figures]).items()}
