"""Summarises how a batch ended: the verdict, the reasons, and what to type next."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from pacecar.client.display import console, progress
from pacecar.client.display.progress import sparkline
from pacecar.core import ranges
from pacecar.core.evals import COMPLETENESS_GATES
from pacecar.core.state import CANCELLED, FAILED
from pacecar.core.units import plural, show_duration
from pacecar.core.verdicts import GateResult
from pacecar.store import batch_view
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView

_MAX_ROWS = 20
_MAX_REASONS = 8


def verdict(view: BatchView) -> str:
    """Return `passed`, `failed` or `cancelled` for a finished batch, and otherwise its phase."""
    phase = view.phase()
    return phase if phase != "finished" else {0: "passed", 130: "cancelled"}.get(view.exit_status(), "failed")


def learning(view: BatchView) -> str:
    """Return words to follow "passed" if gates had too little history to judge by, or else nothing."""
    state = view.state
    judged = (state.attempts(task)[-1].gates or () for task in state.eventful()) if verdict(view) == "passed" else ()
    count = sum(gate["status"] == "learning" for gates in judged for gate in gates)
    return f", but {plural(count, 'gate')} judged nothing" if count else ""


def against_command(view: BatchView) -> str:
    return _run_command(view, "--against", view.plan.baseline_branches[0])


def lines(view: BatchView, brief: bool = False) -> Iterator[Text]:
    """Yield the summary. `brief` leaves out the table of tasks, and the next steps of a batch that passed."""
    count = len(view.state.codes)
    few = 1 < count <= _MAX_ROWS or (count == 1 and view.plan.jobs[0].gates)
    if few and view.ended and not brief and not view.kind.scored:
        yield from console.columns((_row(TaskView(view, index)) for index in range(count)), indent="  ")
        yield Text()
    if view.ended or view.orphaned:
        outcome = verdict(view)
        took = f" in {show_duration(progress.elapsed(view))}" if view.ended else ""
        but = learning(view)
        headline = console.text(
            f"{view.name} {outcome}{took}{but}", f"bold {'yellow' if but else console.STYLES[outcome]}"
        )
        yield Text.assemble(headline, f": {view.kind.describe(view.state)} (batch {view.id})")
    if view.kind.scored:  # a loop has a curve while a step runs too
        yield from _eval_metrics(view, view.status()["metrics"])
    for found, line in progress.search_lines(view) if view.ended or view.orphaned else ():
        yield console.text(f"  {line}", "bold" if found else "red")
    if view.orphaned:
        yield console.text(f"  {view.why_orphaned()}")
    yield from _reasons(view)
    yield from (console.text(f"  warning: {warning}", "yellow") for warning in warnings(view))
    if steps := [] if brief and view.exit_status() == 0 else _next_steps(view):
        yield Text()
        width = max(len(command) for command, _ in steps)
        for command, purpose in steps:
            yield Text.assemble("  ", (command.ljust(width), "bold"), (f"  # {purpose}", "dim"), no_wrap=True)


def _eval_metrics(view: BatchView, metrics: dict[str, Any]) -> Iterator[Text]:
    if others := view.kind.describe_metrics(metrics):
        yield console.text(f"  {others}", "dim")
    if len(points := view.kind.series(view.state, "score")) > 1:
        (first, before), (last, after) = points[0], points[-1]
        curve = sparkline([value for _, value in points], 40)
        yield Text(f"  score by step  {before:.4g} {curve} {after:.4g}  (steps {first:,} to {last:,})")


def gate_messages(gates: list[GateResult]) -> list[str]:
    """Return the messages, failures first since a row may be cut. One that only begins another is left out."""
    ordered = sorted(gates, key=lambda gate: gate["status"] in ("pass", "learning"))
    messages = list(dict.fromkeys(gate["message"] for gate in ordered))
    return [text for text in messages if not any(other != text and other.startswith(text) for other in messages)]


def _row(task: TaskView) -> list[console.Cell]:
    gated = gate_messages([gate for gate in task.gates if gate["value"] is not None])
    run = task.times["run"]
    return [
        console.state(task.state),
        task.short(48),
        "" if run is None else show_duration(run),
        plural(len(task.attempts), "attempt") if len(task.attempts) > 1 else "",
        console.text(
            progress.join(
                "  ", ", ".join(gated) or progress.metrics_text(task), task.trial if task.job.command else ""
            ),
            "dim",
        ),
    ]


def _reasons(view: BatchView) -> Iterator[Text]:
    groups = batch_view.group_failures(view)
    for group in groups[:_MAX_REASONS]:
        task, style = TaskView(view, group.tasks[0]), "red" if group.cause and group.stable else "yellow"
        who, indent = task.short(48), "  "
        if group.tasks[1:] and group.cause:
            yield console.text(f"  {plural(len(group.tasks), 'task')}: {group.signature}", style)
            who, indent, style = f"such as {who}, which", "    ", "dim"
        elif group.tasks[1:]:
            who += f" and {len(group.tasks) - 1:,} more"
        outcome = task.state + (f" ({group.cause}{'' if group.stable else ', not stable'})" if group.cause else "")
        yield Text.assemble(indent, console.text(f"{who} {outcome}", style), console.text(f": {task.reason}"))
        if task.remark:
            yield console.text(f"{indent}  {task.remark}", "dim")
        if triage := view.state.triaged.get(group.signature):
            yield console.text(f"    triaged: {triage}", "yellow")
    if others := sum(len(group.tasks) for group in groups[_MAX_REASONS:] if group.cause):
        yield Text(f"  and {plural(others, 'task')} with other reasons: pacecar tasks {view.id} --state failed")
    for gate in view.state.batch_gates or ():
        result, style = ("holds", "dim") if gate["status"] == "pass" else ("failed", "red")
        if view.kind.scored and gate["gate"].startswith(COMPLETENESS_GATES):
            if gate["status"] != "pass" or gate["value"]:
                yield console.text(f"  {gate['message']}", style)
        else:
            title = f"{'' if view.kind.scored else 'batch '}gate {result}"
            yield Text.assemble("  ", (title, style), console.text(f": {gate['message']}"))


def warnings(view: BatchView) -> list[str]:
    state = view.state
    noted = Counter(warning for task in state.eventful() for warning in state.attempts(task)[-1].warnings or ())
    return [*view.warnings(), *(f"{text} ({plural(n, 'task')})" for text, n in noted.most_common(5))]


def _next_steps(view: BatchView) -> list[tuple[str, str]]:
    """Return the commands to suggest, each with its purpose."""
    state, steps = view.state, []
    if (failed := state.codes.find(FAILED, *view.plan.span)) != -1 and state.attempts(failed):
        place = f"; the reason is on line {line:,}" if (line := state.attempts(failed)[-1].line) else ""
        steps.append((f"pacecar logs {view.id} {failed}", f"the log of {TaskView(view, failed).short(40)}{place}"))
        if view.ended and any("trend" in gate and gate["status"] == "fail" for gate in TaskView(view, failed).gates):
            name = shlex.quote(view.name)
            steps.append((f"pacecar bisect {name}", "find the commit"))
            official = view.plan.on_baseline_branch and not view.plan.oneshot
            return steps + [(f"pacecar accept {view.id}", "take this as the new level")] * official
    if view.header.kind == "suite" and learning(view):
        steps.append((against_command(view), "judge a branch now, with no history"))
    unpassed = view.ended and ranges.where(state.codes, [FAILED, CANCELLED], [view.plan.span])  # of a loop's last step
    if view.ended and view.plan.searches and view.exit_status() == 0:
        steps.append((f"pacecar best {view.id}", "the best trial's params; with --path, its output folder"))
    elif view.plan.inline and (view.orphaned or unpassed):
        steps.append((view.resume_arguments(), "submit it again with these to run the rest"))
    elif (view.orphaned or (view.ended and state.cancelled)) and not (view.mirror and view.mirror.is_gone):
        steps.append((f"pacecar resume {view.id}", "keep what has finished, and run the rest"))
    elif unpassed:
        if retry_may_help := not _only_metrics_are_missing(view):
            steps.append((f"pacecar retry {view.id}", "run again what did not pass, as it was submitted"))
        if view.header.kind not in ("command", "executor") and not view.plan.oneshot:
            suite = view.header.kind == "suite"
            again = _run_command(view, "--resume") if suite else view.resume_arguments()
            what = "the same" if retry_may_help else "run again what did not pass"
            steps.append((again, f"{what}, with your changes to the {'suite file' if suite else 'function'}"))
    elif view.ended and state.codes:
        steps.append((f"pacecar tasks {view.id}", "times and metrics"))
    elif not view.ended:
        steps.append((f"pacecar logs {view.id} -f", "follow the output"))
    return steps


def _only_metrics_are_missing(view: BatchView) -> bool:
    """Return whether every failure is a gate's missing metric, in which case a retry would fail in the same way."""
    failed = (TaskView(view, index) for index in ranges.each(ranges.where(view.state.codes, [FAILED, CANCELLED])))
    return all(
        task.cause == "gate" and any(gate["value"] is None and " is missing." in gate["message"] for gate in task.gates)
        for task in failed
    )


def _run_command(view: BatchView, *flags: str) -> str:
    path = os.path.relpath((view.plan.recipe or {}).get("suite", "pacecar.yaml"))
    return shlex.join(["pacecar", "run", *([] if path == "pacecar.yaml" else [path]), *flags])
