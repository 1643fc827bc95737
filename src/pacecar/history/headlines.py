"""What a list of batches says beside each one's verdict: an evaluation's score, and the gates that judged nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from pacecar.core.verdicts import GateResult
from pacecar.history.database import History
from pacecar.history.model import WHOLE
from pacecar.history.schema import details


def count_learning(gates: Iterable[GateResult]) -> int:
    return sum(gate["status"] == "learning" for gate in gates)


def learning(history: History, batches: Sequence[str]) -> Counter[str]:
    """Count, for each batch, the gates that had too little history to judge by."""
    mentioned = sa.type_coerce(details.c.gates, sa.Text).contains('"learning"')  # spares reading the others' gates
    query = sa.select(details.c.batch, details.c.gates).where(details.c.batch.in_(batches), mentioned)
    counts = Counter[str]()
    with history.reading() as connection:
        for batch, gates in connection.execute(query):
            counts[batch] += count_learning(gates)
    return counts


def figures(history: History, batches: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the metrics of each of these evaluations."""
    query = sa.select(details.c.batch, details.c.metrics).where(
        details.c.batch.in_(batches), details.c.position == WHOLE
    )
    with history.reading() as connection:
        rows = connection.execute(query).all()
    return {batch: {name: summary.get("last") for name, summary in metrics.items()} for batch, metrics in rows}
