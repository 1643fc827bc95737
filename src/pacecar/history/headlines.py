"""What a list of batches says beside each one's verdict: an evaluation's score, and the gates that judged nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from pacecar.core.verdicts import GateResult
from pacecar.history.database import History
from pacecar.history.model import WHOLE
from pacecar.history.schema import details, runs

_MENTIONED = sa.type_coerce(details.c.gates, sa.Text).contains('"learning"')  # spares reading the others' gates


def count_learning(gates: Iterable[GateResult]) -> int:
    return sum(gate["status"] == "learning" for gate in gates)


def learning(history: History, batches: Sequence[str]) -> Counter[str]:
    """Count, for each batch, the gates that had too little history to judge by."""
    query = sa.select(details.c.batch, details.c.gates).where(details.c.batch.in_(batches), _MENTIONED)
    counts = Counter[str]()
    with history.reading() as connection:
        for batch, gates in connection.execute(query):
            counts[batch] += count_learning(gates)
    return counts


def learning_runs(history: History, batches: Sequence[str], task: str | None = None) -> set[tuple[str, str]]:
    """Return the batch and the task of each run that passed while a gate had too little history to judge by."""
    query = sa.select(runs.c.batch, runs.c.task, details.c.gates).join_from(
        details, runs, sa.and_(runs.c.batch == details.c.batch, runs.c.position == details.c.position)
    )
    query = query.where(details.c.batch.in_(batches), _MENTIONED, runs.c.state == "passed")
    query = query if task is None else query.where(runs.c.task == task)
    with history.reading() as connection:
        return {(batch, name) for batch, name, gates in connection.execute(query) if count_learning(gates)}


def figures(history: History, batches: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the metrics of each of these evaluations."""
    query = sa.select(details.c.batch, details.c.metrics).where(
        details.c.batch.in_(batches), details.c.position == WHOLE
    )
    with history.reading() as connection:
        rows = connection.execute(query).all()
    return {batch: {name: summary.get("last") for name, summary in metrics.items()} for batch, metrics in rows}
