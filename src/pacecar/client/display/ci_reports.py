"""Reports a batch to CI services: as JUnit XML, which they show as tests, and as Markdown for a job's summary."""

from __future__ import annotations

import datetime
import html
import re
from collections.abc import Iterator
from itertools import islice
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pacecar.client.display import progress, summary
from pacecar.core import markup, ranges
from pacecar.core.plan import Job
from pacecar.core.retry import INFRA_CAUSES
from pacecar.core.state import NAMES, PASSED
from pacecar.core.units import plural, show_duration
from pacecar.core.verdicts import GateResult
from pacecar.store import batch_view, log_views, searches
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView

_JUNIT_LOG_LINES = 100
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(views: list[BatchView], failure: str | None = None) -> bytes:
    """Report batches that ran side by side. `failure` is one of the whole, which none of them shows."""
    name, cases = ", ".join(view.name for view in views), [case for view in views for case in junit_cases(view)]
    if failure:
        cases.append(Element("testcase", classname=name, name="as a whole", time="0"))
        SubElement(cases[-1], "failure", message=failure, type="gate")
    return junit_document(name, views[0].header.created, max(map(progress.elapsed, views)), cases)


def junit_cases(view: BatchView) -> list[Element]:
    cases = [*(_task(TaskView(view, index)) for index in range(len(view.state.codes))), *_batch_gates(view)]
    return cases + [
        _failed_search(view, job) for job in view.plan.searches if job.stable and searches.best(view.state, job) is None
    ]


def junit_document(name: str, created: float, seconds: float, cases: list[Element]) -> bytes:
    tags = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {key: str(sum(case.find(tag) is not None for case in cases)) for key, tag in tags.items()}
    facts = {"name": name, "tests": str(len(cases)), **counts, "time": f"{seconds:.3f}"}
    began = datetime.datetime.fromtimestamp(created, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S")
    top = Element("testsuites", facts)
    SubElement(top, "testsuite", facts, timestamp=began).extend(cases)
    indent(top)
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_XML.sub("\ufffd", tostring(top, "unicode")).encode()


def _task(task: TaskView) -> Element:
    seconds = f"{task.times['run'] or 0:.3f}"
    case = Element("testcase", classname=f"{task.batch.name}.{task.job.name}", name=task.title, time=seconds)
    if task.state == "passed":
        if (learning := _learning(task)) and learning == task.gates:
            SubElement(case, "skipped", message=f"passed, but was not judged: {learning[0]['message']}")
        return case
    reason = task.reason or task.state
    if task.state == "failed" and not task.job.stable:  # it must not turn the CI's page red
        SubElement(case, "skipped", message=f"failed, but is not stable: {reason}")
    elif task.state == "failed" and task.job.search and task.batch.exit_status() == 0:
        SubElement(case, "skipped", message=f"failed, in a search that passed: {reason}")
    elif task.state == "failed" and task.batch.kind.scored and task.batch.exit_status() == 0:
        SubElement(case, "skipped", message=f"failed, in an evaluation that passed: {reason}")
    elif task.state in ("skipped", "cancelled", "pruned"):
        SubElement(case, "skipped", message=reason)
    else:
        tag = "failure" if task.cause and task.cause not in INFRA_CAUSES else "error"
        broken = [f"{gate['gate']}: {gate['message']}" for gate in task.gates if gate["status"] != "pass"]
        SubElement(case, tag, message=reason, type=task.cause or task.state).text = "\n".join(broken or [reason])
    if log := log_views.text(task, _JUNIT_LOG_LINES)[-(1 << 16) :]:
        SubElement(case, "system-out").text = log
    return case


def _learning(task: TaskView) -> list[GateResult]:
    return [gate for gate in task.gates if gate["status"] == "learning"]


def _failed_search(view: BatchView, job: Job) -> Element:
    case = Element("testcase", classname=f"{view.name}.{job.name}", name="search", time="0")
    SubElement(case, "failure", message=f"no best trial: {searches.why_no_best(view.state, job)}", type="gate")
    return case


def _batch_gates(view: BatchView) -> Iterator[Element]:
    for gate in view.state.batch_gates or ():
        case = Element("testcase", classname=f"{view.name}.batch_gates", name=gate["gate"], time="0")
        if gate["status"] != "pass":
            SubElement(case, "failure", message=gate["message"], type="gate").text = gate["message"]
        yield case


# With these limits, the Markdown stays under the 1 MiB that GitHub takes from a step.
_MAX_ROWS, _MAX_GROUPS, _LOG_LINES, _LOG_SIZE = 100, 10, 20, 8000
_MARKS = {"passed": "✅", "failed": "❌"}


def markdown(view: BatchView) -> str:
    return "\n\n".join(_blocks(view)) + "\n\n"


def _blocks(view: BatchView) -> Iterator[str]:
    verdict = summary.verdict(view) + (but := summary.learning(view))
    yield f"### {_MARKS.get(verdict, '⚠️')} {markup.code(view.name)} {verdict}"
    yield f"{view.kind.describe(view.state)} in {show_duration(progress.elapsed(view))} (batch `{view.id}`)"
    if but and view.header.kind == "suite":
        yield f"To judge a branch with no history, run {markup.code(summary.against_command(view))}."
    for gate in view.state.batch_gates or ():
        yield f"Batch gate {'holds' if gate['status'] == 'pass' else '**failed**'}: {markup.code(gate['message'])}"
    for warning in summary.warnings(view):
        yield f"Warning: {markup.code(warning)}"
    for group in [group for group in batch_view.group_failures(view) if group.cause][:_MAX_GROUPS]:
        task = TaskView(view, group.tasks[0])
        why = group.signature if group.tasks[1:] else task.reason or ""
        yield f"**{plural(len(group.tasks), 'task')}** ({group.cause}): {markup.code(why)}"
        if log := log_views.text(task, _LOG_LINES)[-_LOG_SIZE:]:
            yield f"<details><summary>End of the log of {html.escape(task.short(60))}</summary>"
            yield f"{markup.block(log)}\n\n</details>"
    codes = view.state.codes
    order = [*ranges.where(codes, set(range(len(NAMES))) - {PASSED}), *ranges.where(codes, [PASSED])]
    rows = [_row(TaskView(view, index)) for index in islice(ranges.each(order), _MAX_ROWS)]
    yield "\n".join(["| Task | State | Queued | Run | Gates, or reason |", "|---|---|---|---|---|", *rows])
    if len(codes) > len(rows):
        yield f"And {len(codes) - len(rows):,} more."


def _row(task: TaskView) -> str:
    detail = task.reason or "; ".join(summary.gate_messages(task.gates)) or progress.metrics_text(task)
    mark = "⚠️" if task.state == "passed" and _learning(task) else _MARKS.get(task.state, "")
    state = f"{mark} {task.state}".strip() + (f" ({task.cause})" if task.cause else "")
    times = (show_duration(task.times[part]) for part in ("queued", "run"))
    title, detail = (markup.code(text).replace("|", "\\|") for text in (task.title, detail))
    return f"| {' | '.join([title, state, *times, detail])} |"
