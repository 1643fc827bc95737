"""Saves the triage form."""

from __future__ import annotations

from pacecar.history import triage
from pacecar.history.model import WHOLE
from pacecar.web.context import Dashboard
from pacecar.web.query import Query


def save(dashboard: Dashboard, fields: Query) -> dict[str, str]:
    index = fields.number("index", 0, WHOLE)
    with dashboard.batch(fields.need("batch"), whole=index == WHOLE) as source:
        run = source.task(index).as_run(source.summary())
    values = {key: fields.text(key) for key in ("label", "note", "issue")}
    with dashboard.history() as history:
        triage.put(history, run, **values, muted=fields.is_on("muted"))
    return {"said": "Saved, for every failure with this signature."}
