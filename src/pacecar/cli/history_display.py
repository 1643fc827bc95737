"""Shows history in a terminal, from the JSON that `history/reports.py` makes."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import Any

from rich.text import Span, Text

from pacecar.analysis import gates
from pacecar.client.display import console
from pacecar.client.display.console import Cell
from pacecar.client.display.progress import sparkline
from pacecar.core.terminal import one_line, shorten
from pacecar.core.units import plural
from pacecar.history import accepting, short_names, triage

Report = dict[str, Any]

_STYLES = {"passing": "green", "failing": "red", "flaky": "yellow", "stale": "dim", "skipped": "dim", "removed": "dim"}
_WIDTH = 30
_MAX_LOOPS = 5
_KEY = ("✓ passed  ~ passed on a retry  ✗ failed  ▼ regressed", "○ missed  · skipped, or does not count")


def _day(moment: float, clock: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M" if clock else "%Y-%m-%d", time.localtime(moment))


def _number(value: Any, metric: str) -> str:
    return "" if value is None else gates.show(float(value), gates.parse_measure(metric).unit)


def _range(good: str | None, bad: str | None) -> str:
    return f"{good[:10]}..{bad[:10]}" if good and bad and good != bad else (bad or "")[:10]


def _why_uncounted(run: Report) -> str:
    if not run["official"]:
        return str(run["unofficial"] or "not on the baseline branch")
    return "smoke" if run["smoke"] else ""


def _health(task: Report) -> Text:
    if (health := task["health"]) is None:
        last = task["runs"][-1]
        return console.text(f"no run counts ({_why_uncounted(last) or last['state']})", "dim")
    if health["facts"] == ["passing"]:  # as nearly all of a large suite are
        return Text("passing", _STYLES["passing"])
    labels = {
        "failing": f"failing since {_day(health['failing_since'] or 0)}",
        "flaky": f"flaky ({health['flaky_rate']:.0%})",
        "stale": f"stale since {_day(health['last_run'])}",
    }
    return Text(", ").join(Text(labels.get(fact, fact), _STYLES[fact]) for fact in health["facts"])


def what_was_said(entry: Report) -> str:
    """Describe a failure's acceptance and its triage, if it has either."""
    accepted, triaged = entry["acceptance"], entry["triage"]
    return "; ".join(filter(None, [accepted and accepting.describe(accepted), triaged and triage.describe(triaged)]))


def _blame(health: Report) -> str:
    """Say since when the task has had its present error, if it failed in another way before, and in which commits."""
    if health["may_be_flake"]:
        return "this may be a flake"
    if not (error := health["error"]):
        return ""
    commits = _range(error["last_good_commit"], error["first_bad_commit"])
    if error["since"] == health["failing_since"]:
        return commits
    return f"this error since {_day(error['since'])}  {commits}".rstrip()


def _mark(run: Report) -> tuple[str, str]:
    """Return a character and its style."""
    if run["state"] == "missed":
        return "○", "yellow"
    if not run["official"] or run["smoke"] or run["state"] not in ("passed", "failed"):
        return "·", "dim"
    if run["state"] == "passed":
        return ("~", "yellow") if run["retried"] else ("✓", "green")
    return "▼" if run["regressed"] else "✗", "red"


def _marks(runs: list[Report]) -> Text:
    marks = list(map(_mark, runs))
    spans = [Span(at, at + 1, style) for at, (_, style) in enumerate(marks)]
    return Text("".join(mark for mark, _ in marks), spans=spans)


def _curve(task: Report, metric: str) -> list[Cell]:
    runs = [run for run in task["runs"] if run["official"] and not run["smoke"]] or task["runs"]
    values = [run["values"][metric] for run in runs if run["values"][metric] is not None]
    return [
        shorten(metric, 36),
        Text(sparkline(values, _WIDTH) if len(values) > 1 else "", "cyan"),
        _number(values[-1] if values else None, metric),
    ]


def _loop(loop: Report) -> list[Cell]:
    metric, steps, values = loop["metric"], loop["steps"], [float(value) for value in loop["values"]]
    curve = Text(sparkline(values, _WIDTH), "cyan")
    first, last = (_number(values[at], metric) for at in (0, -1))
    return [f"{metric} by step", first, curve, last, f"steps {steps[0]:,} to {steps[-1]:,}", Text(loop["batch"], "dim")]


def names(report: Report) -> Iterator[Text]:
    def row(entry: Report) -> list[Cell]:
        counts = Text(", ").join(Text(f"{count:,} {fact}", _STYLES[fact]) for fact, count in entry["health"].items())
        return [entry["name"], entry["kind"], _day(entry["last_run"], True), counts]

    yield from console.columns(map(row, report["names"]), ("NAME", "KIND", "LAST RUN", "TASKS"))
    if not report["names"]:
        yield Text("History is empty. Run a suite, or bring past results with `pacecar import`.")


def _task_row(task: Report, name: str) -> list[Cell]:
    marks = _marks(task["runs"][-_WIDTH:])
    curve = _curve(task, task["metrics"][0]) if task["metrics"] else [Text()] * 3
    return [name, _health(task), marks, *curve, what_was_said(task)]


def tasks(report: Report) -> Iterator[Text]:
    short = short_names.shortened((task["task"] for task in report["tasks"]), 48)
    rows = (_task_row(task, short[task["task"]]) for task in report["tasks"])
    yield from console.columns(rows, ("TASK", "HEALTH", "RUNS", "METRIC", "", "LAST", "TRIAGE"))
    yield from (Text(line, "dim") for line in ("", *_KEY))


def _runs(runs: list[Report], metrics: list[str], width: float) -> Iterator[Text]:
    """Yield a table of runs. If it is too wide, drop the batch, then the commit, and put reasons under their runs."""
    header = ["", "DATE", "BATCH", "COMMIT", *(shorten(metric, 24) for metric in metrics)]
    rows: list[list[Cell]] = [
        [_marks([run]), _day(run["created"], True), run["batch"], (run["commit"] or "")[:10]]
        + [_number(run["values"][metric], metric) for metric in metrics]
        for run in runs
    ]
    for dropped in range(3):
        kept = [[*row[:2], *row[2 + dropped :]] for row in rows]
        top, *lines = console.columns(kept, header[:2] + header[2 + dropped :])
        if (used := max(line.cell_len for line in (top, *lines))) <= width:
            break
    yield top
    for run, line in zip(runs, lines, strict=True):
        reason = console.text("; ".join(filter(None, [_why_uncounted(run), run["reason"]])))
        if used + 2 + reason.cell_len <= width:
            yield line.append(" " * (used + 2 - line.cell_len)).append(reason)
        else:
            yield from [line, Text("   ").append(reason)] if reason else [line]


def task(report: Report, width: float = math.inf) -> Iterator[Text]:
    (entry,) = report["tasks"]
    blame = _blame(entry["health"]) if entry["health"] else ""
    yield Text.assemble(console.text(f"{report['name']} / {entry['task']}", "bold"), "  ", _health(entry), f"  {blame}")
    if entry["triage"]:
        yield console.text(f"triage: {triage.describe(entry['triage'])}", "yellow")
    yield Text()
    if loops := entry["loops"][-_MAX_LOOPS:]:
        yield from console.columns(map(_loop, loops), indent="  ")
        yield Text()
    yield from console.columns((_curve(entry, metric) for metric in entry["metrics"]), indent="  ")
    yield Text()
    yield from _runs(entry["runs"], entry["metrics"][:3], width)
    for change in entry["changes"]:
        before, after = (_number(change[key], change["metric"]) for key in ("before", "after"))
        where = f", in {commits}" if (commits := _range(change["good_commit"], change["commit"])) else ""
        size = _percent(change["before"], change["after"])
        yield console.text(
            f"{change['metric']} shifted on {_day(change['created'])}: {before} to {after} {size}".rstrip() + where,
            "yellow",
        )
    for bisection in entry["bisections"][-3:]:
        yield console.text(f"Bisected after batch {bisection['batch']}. {bisection['message']}")
    for acceptance in entry["accepted"]:
        why = f": {acceptance['note']}" if acceptance["note"] else ""
        value = _number(acceptance["value"], acceptance["metric"])
        yield console.text(
            f"{acceptance['who']} accepted {acceptance['metric']} at {value} on {_day(acceptance['created'])}{why}"
        )
    yield from (Text(line, "dim") for line in ("", *_KEY))


def _percent(before: Any, after: Any) -> str:
    numbers = all(isinstance(value, int | float) for value in (before, after))
    return f"({(after - before) / abs(before):+.1%})" if numbers and before else ""


NO_NOISE = (
    "that takes 5 runs on the baseline branch, on the hardware of both. "
    "`pacecar run --against REF` measures it with no history."
)
_NOISE = {
    None: "",
    "within": "within the noise",
    "beyond": "beyond the noise",
    "better": "better, beyond the noise",
    "worse": "worse, beyond the noise",
}


def comparison(report: Report) -> Iterator[Text]:
    def side_row(side: str, batch: Report) -> list[Cell]:
        state = console.state("passed" if batch["passed"] else "failed")
        return [side.upper(), batch["name"], batch["id"], _day(batch["created"], True), state]

    yield from console.columns(side_row(side, report[side]) for side in "ab" if report[side])
    sections = [("batch", _text_rows(report["setting"])), ("packages", _text_rows(report["packages"]))]
    for name, pair in report["tasks"].items():
        rows = _text_rows({key: pair[key] for key in ("state",) if pair[key][0] != pair[key][1]})
        visible = {key: (a, b) for key, (a, b) in pair["metrics"].items() if _number(a, key) != _number(b, key)}
        notes = {key: _NOISE[noise] for key, noise in pair["noise"].items()}
        times = {
            key: values for key, values in pair["times"].items() if key in pair["gated"] or _is_notable(key, values)
        }
        rows += [
            [key, _number(a, key) or "-", _number(b, key) or "-", f"{_percent(a, b)}  {notes[key]}".strip()]
            for key, (a, b) in (visible | times).items()
        ]
        sections.append((name, rows + _text_rows(pair["params"]) + _text_rows(pair["setting"])))
    for title, rows in (section for section in sections if section[1]):
        yield Text()
        yield console.text(title, "bold")
        yield from console.columns(([key, a, "->", b, size] for key, a, b, size in rows), indent="  ")
        for side, reason in zip("AB", report["tasks"].get(title, {}).get("reason", (None, None)), strict=True):
            yield from [console.text(f"  {side}: {reason}", "red")] if reason else ()
    for side in "ab":
        if only := report[f"only_{side}"]:
            yield console.text(
                f"{plural(len(only), 'task')} only in {side.upper()}: {one_line(', '.join(only), 200)}", "dim"
            )
    noises = [noise for pair in report["tasks"].values() for noise in pair["noise"].values()]
    if noises and not any(noises):
        yield Text()
        yield console.text(f"The noise is not known: {NO_NOISE}", "dim")


def _is_notable(key: str, values: list[Any]) -> bool:
    """Return whether a difference in times is worth showing, since times always differ a little."""
    return key in ("time.run", "attempts") or None in values or abs(values[0] - values[1]) > max(0.5, 0.1 * values[0])


def _text_rows(differing: dict[str, list[Any]]) -> list[list[str]]:
    def shown(key: str, value: Any) -> str:
        return "-" if value is None else one_line(str(value), 60)[: 10 if key == "commit" else None]

    return [[key, shown(key, a), shown(key, b), ""] for key, (a, b) in differing.items()]
