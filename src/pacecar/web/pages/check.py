"""The page of a pull request's check: what `pacecar run --against` found, or has found so far."""

from __future__ import annotations

from typing import Any

from pacecar.analysis import gates
from pacecar.automation.against import report, stored
from pacecar.automation.against.evidence import GateComparison
from pacecar.web import charts, headlines
from pacecar.web.batch_source import FolderSource
from pacecar.web.context import Dashboard
from pacecar.web.query import Missing

_TONES = {"red": "failing", "yellow": "flaky", "green": "passing"}


def section(dashboard: Dashboard, reference: str) -> dict[str, Any]:
    with dashboard.batch(reference) as source:
        if not isinstance(source, FolderSource) or not (check := stored.load(source.view.folder)):
            raise Missing(f"Batch {reference} is no side of a comparison by `pacecar run --against`.")
        created = source.view.header.created
    found, ordered = check.report, report.worst_first(check.report)
    drawn = [gate for gate in ordered if len(gate["values"]) > 1][: charts.MAX_CHARTS]
    finished = check.state == "finished"
    return {
        "check": found | {"state": check.state},
        "wording": {
            "headline": headlines.of_check(check),
            "created": created,
            "commits": report.describe_commits(found),
            "header": report.HEADER,
            "rows": [(report.cells(gate), _TONES[report.VERDICTS[gate["verdict"]][2]], gate) for gate in ordered],
            "reasons": report.reasons([gate for gate in ordered if finished or gate["reason"]], found["dropped"]),
            "charts": list(map(_chart, drawn)),
        },
    }


def _chart(gate: GateComparison) -> charts.Chart:
    pairs = list(range(1, len(gate["values"]) + 1))
    lines = [
        charts.ChartLine(name=name, colour=side, dots=9 - 3 * side, x=pairs, y=[pair[side] for pair in gate["values"]])
        for side, name in enumerate(("base", "branch"))
    ]
    title, unit = f"{gate['task']}: {gate['metric']}", gates.parse_measure(gate["metric"]).unit
    return {"title": title, "axis": "linear", "across": "pair", "unit": unit, "lines": lines}
