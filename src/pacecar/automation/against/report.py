"""Words a comparison for the terminal, for Markdown, for JUnit and for the dashboard, all from one table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement

from rich.text import Text

from pacecar.analysis import gates
from pacecar.automation.against.evidence import GateComparison
from pacecar.automation.against.stored import Report
from pacecar.client.display import console
from pacecar.core import markup
from pacecar.core.units import plural

HEADER = ("Task", "Metric", "Base", "Branch", "Change", "Interval", "Pairs", "Verdict")
_MAX_ROWS = 100
# By verdict, worst first: its words, its mark and its style.
VERDICTS = {
    "worse": ("worse", "❌", "red"),
    "failed": ("failed", "❌", "red"),
    "broken_at_base": ("broken at the base", "⚠️", "yellow"),
    "undecided": ("undecided", "⚠️", "yellow"),
    "new": ("new", "⚠️", "yellow"),
    "better": ("better", "✅", "green"),
    "no_change": ("no change", "✅", "green"),
}
_ADVICE = {
    "broken_at_base": "The base has only tracked files, a job's `files`, and what the suite's `build` makes.",
    "undecided": "More pairs (--repeat, --time-limit), or a `min_change` on the gate, make an answer likelier.",
}


def _amount(gate: GateComparison, amount: float) -> str:
    """Show a change with its sign: as a share of the base, unless that is near zero beside it."""
    base = abs(gate["base"] or 0)
    ends = gate["interval"]
    if (-base < ends[0] and ends[1] < 100 * base) if ends else abs(amount) < 100 * base:
        return f"{amount / base:+.{1 if abs(amount) >= 0.001 * base or not amount else 4}%}"
    return f"{amount:+.3g}"


def cells(gate: GateComparison) -> list[str]:
    unit, verdict = gates.parse_measure(gate["metric"]).unit, VERDICTS[gate["verdict"]][0]
    verdict += f" beyond {_amount(gate, gate['size'])[1:]}" if gate["size"] else ""
    return [
        gate["task"],
        gate["metric"],
        *("" if value is None else gates.show(value, unit) for value in (gate["base"], gate["branch"])),
        "" if gate["change"] is None else _amount(gate, gate["change"]),
        " to ".join(_amount(gate, end) for end in gate["interval"] or ()),
        f"{gate['pairs'] or ''}" + (f" ({plural(gate['rows'], 'row')})" if gate["rows"] else ""),
        verdict + ("" if gate["stable"] or gate["verdict"] not in ("worse", "failed") else ", but not stable"),
    ]


def worst_first(report: Report) -> list[GateComparison]:
    return sorted(report["gates"], key=lambda gate: list(VERDICTS).index(gate["verdict"]))


def outcome(report: Report) -> tuple[str, str, str]:
    """Return the words between the suite's name and the ref's, with their mark and style."""
    verdicts = {gate["verdict"] for gate in report["gates"] if gate["stable"]}
    if not report["passed"]:
        return "is worse than" if "worse" in verdicts else "failed in its comparison with", "❌", "red"
    if {gate["verdict"] for gate in report["gates"]} <= {"better", "no_change"} and not report["dropped"]:
        return "is no worse than", "✅", "green"
    return "is not shown to be worse than" if report["compared"] else "could not be compared with", "⚠️", "yellow"


def count_verdicts(report: Report) -> str:
    counts = Counter(
        VERDICTS[gate["verdict"]][0] + " (not stable)" * (not gate["stable"]) for gate in worst_first(report)
    )
    counts["dropped"] = len(report["dropped"])
    text = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
    explained = report["passed"] or counts["worse"] or counts["failed"]
    return text if explained else f"{text}, but the branch's own run did not pass"


def describe_commits(report: Report) -> str:
    base, branch = report["base"]["commit"], report["branch"]
    if base == branch["commit"] and not branch["dirty"]:
        return f"Both sides are commit {base:.10}, with no change to tracked files."
    return f"The base is {base:.10}, and the branch {branch['commit']:.10}{' with changes' * bool(branch['dirty'])}."


def lines(report: Report) -> Iterator[Text]:
    ordered, (words, _, style) = worst_first(report), outcome(report)
    rows: list[list[console.Cell]] = []
    for gate in ordered:  # the verdict goes first, since a narrow terminal cuts a row's end
        *rest, verdict = cells(gate)
        rows.append([Text(verdict, VERDICTS[gate["verdict"]][2]), *rest])
    yield from console.columns(rows, [HEADER[-1], *HEADER[:-1]], indent="  ")
    yield Text()
    headline = console.text(f"{report['name']} {words} {report['against']}", f"bold {style}")
    yield Text.assemble(headline, f": {count_verdicts(report)}")
    yield from (console.text(f"  {reason}") for reason in reasons(ordered, report["dropped"]))
    yield console.text(f"  {describe_commits(report)}", "dim")
    batches = " and ".join(filter(None, (report["base"]["batch"], report["branch"]["batch"])))
    yield console.text(f"  Their logs, with an attempt for each pair, are in {batches}.", "dim")


def reasons(ordered: list[GateComparison], dropped: list[dict[str, str]]) -> list[str]:
    worded = (f"{gate['task']}, {VERDICTS[gate['verdict']][0]}: {gate['reason']}" for gate in ordered if gate["reason"])
    advice = (text for verdict, text in _ADVICE.items() if any(gate["verdict"] == verdict for gate in ordered))
    gone = (f"{gate['job']}, dropped: {_why_dropped(gate)}" for gate in dropped[:20])
    return [*list(dict.fromkeys(worded))[:20], *gone, *advice]


def _why_dropped(gate: dict[str, str]) -> str:
    return f"only the base has a gate on {gate['metric']}, so that was not compared"


def markdown(report: Report) -> str:
    ordered, (words, mark, _) = worst_first(report), outcome(report)
    table = [HEADER, ["---"] * len(HEADER)]
    for gate in ordered[:_MAX_ROWS]:
        task, metric, *figures, verdict = cells(gate)
        names = (markup.code(name[:150]).replace("|", "\\|") for name in (task, metric))
        table.append([*names, *figures, f"{VERDICTS[gate['verdict']][1]} {verdict}"])
    blocks = [
        f"### {mark} {markup.code(report['name'])} {words} {markup.code(report['against'])}",
        f"{count_verdicts(report)}. {describe_commits(report)}",
        "\n".join(f"| {' | '.join(row)} |" for row in table),
        f"And {len(ordered) - _MAX_ROWS:,} more." * (len(ordered) > _MAX_ROWS),
        "\n".join(f"- {markup.code(reason)}" for reason in reasons(ordered, report["dropped"])),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n\n"


def junit_cases(report: Report) -> Iterator[Element]:
    for gate in report["gates"]:
        task, metric, *figures, verdict = cells(gate)
        shown = ", ".join(f"{title.lower()} {text}" for title, text in zip(HEADER[2:], figures, strict=False) if text)
        message = ": ".join(filter(None, (verdict, gate["reason"], shown)))
        case = Element("testcase", classname=f"{report['name']}.against", name=f"{task}: {metric}", time="0")
        if gate["verdict"] in ("better", "no_change"):
            SubElement(case, "system-out").text = message
        elif gate["verdict"] in ("worse", "failed") and gate["stable"]:
            SubElement(case, "failure", message=message, type="gate").text = message
        else:
            SubElement(case, "skipped", message=message)
        yield case
    for gone in report["dropped"]:
        name = f"{gone['job']}: {gone['metric']}"
        case = Element("testcase", classname=f"{report['name']}.against", name=name, time="0")
        SubElement(case, "skipped", message=f"dropped: {_why_dropped(gone)}")
        yield case
