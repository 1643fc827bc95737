"""Saves the triage form."""

from __future__ import annotations

import json
from typing import Any

from pacecar.core.errors import ConfigError
from pacecar.history import triage
from pacecar.history.model import WHOLE
from pacecar.web.context import Dashboard
from pacecar.web.query import Query

_TEXTS = ("label", "note", "issue")


def save(dashboard: Dashboard, fields: Query) -> dict[str, str]:
    index = fields.number("index", 0, WHOLE)
    with dashboard.batch(fields.need("batch"), whole=index == WHOLE) as source:
        run = source.task(index).as_run(source.summary())
    values: dict[str, Any] = {key: fields.text(key) for key in _TEXTS} | {"muted": fields.is_on("muted")}
    with dashboard.history() as history:
        saved = triage.put(history, run, _seen(fields), **values)
    if any(getattr(saved, key) != value for key, value in triage.tidied(values).items()):
        return {"said": "Saved, together with what someone else had saved meanwhile."}
    return {"said": "Saved, for every failure with this signature."}


def _seen(fields: Query) -> dict[str, Any] | None:
    """Return the values that the form showed before it was edited, if the request has them."""
    if not (text := fields.text("seen")):
        return None
    try:
        given = json.loads(text)
        return {key: str(given.get(key) or "") for key in _TEXTS} | {"muted": bool(given.get("muted"))}
    except (ValueError, AttributeError, RecursionError):
        raise ConfigError("`seen` is a string that holds a JSON object.") from None
