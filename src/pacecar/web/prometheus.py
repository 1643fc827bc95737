"""Serves `/metrics`, in Prometheus's text format."""

from __future__ import annotations

import time
from collections import Counter, defaultdict

from starlette.responses import Response

from pacecar.history import health
from pacecar.web.context import Dashboard
from pacecar.web.pages import overview
from pacecar.web.query import Query

_HELP = {
    "history_up": "Whether history can be read.",
    "tasks": "A suite's tasks, by health. One may be failing, flaky and stale at once.",
    "task_failing_since_timestamp_seconds": "When a failing task's present run of failures began.",
    "last_batch_timestamp_seconds": "When a suite's latest batch on the baseline branch was submitted.",
    "last_batch_passed": "Whether that batch passed.",
    "batches": "The batches here that have not ended, by state.",
    "batch_tasks": "Their tasks, by batch name and state.",
    "queued_tasks": "Tasks that wait for a pool now.",
    "oldest_queued_seconds": "How long the oldest of those has waited.",
    "queue_seconds": "Queue time today, by pool and statistic.",
}


def metrics(dashboard: Dashboard, query: Query) -> Response:
    lines: dict[str, list[str]] = defaultdict(list)

    def add(metric: str, value: float | None, /, **labels: str) -> None:
        pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in labels.items())
        lines[metric] += [] if value is None else [f"pacecar_{metric}{f'{{{pairs}}}' * bool(pairs)} {value:.15g}"]

    for suite in dashboard.try_history(lambda history: overview.suite_healths(dashboard, history, time.time())) or ():
        counts = health.counts(suite.health.values())
        for fact in health.FACTS:
            add("tasks", counts[fact], name=suite.name, health=fact)
        for task, one in suite.health.items():
            if one.failing:
                add("task_failing_since_timestamp_seconds", one.failing.first.created, name=suite.name, task=task)
        add("last_batch_timestamp_seconds", suite.outcomes[-1]["created"], name=suite.name)
        add("last_batch_passed", suite.outcomes[-1]["mark"] in ("passed", "flaky"), name=suite.name)
    add("history_up", dashboard.history_problem is None)
    unended = [summary for summary in dashboard.unrecorded() if not summary.ended]
    for state in ("running", "held", "orphaned"):
        add("batches", sum(summary.state == state for summary in unended), state=state)
    tasks: Counter[tuple[str, str]] = Counter()
    for summary in unended:
        tasks.update({(summary.name, state): count for state, count in summary.counts.items()})
    for (name, state), count in tasks.items():
        add("batch_tasks", count, name=name, state=state)
    for pool, waits in overview.pool_figures(dashboard, 1).items():
        add("queued_tasks", waits["queued_now"], pool=pool)
        add("oldest_queued_seconds", waits["oldest_queued"], pool=pool)
        for stat in ("p50", "p95", "max"):
            add("queue_seconds", waits[stat], pool=pool, stat=stat)
    text = "".join(
        "\n".join([f"# HELP pacecar_{metric} {meaning}", f"# TYPE pacecar_{metric} gauge", *lines[metric], ""])
        for metric, meaning in _HELP.items()
    )
    return Response(text.encode(errors="replace"), media_type="text/plain; version=0.0.4")


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
