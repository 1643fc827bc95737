"""Copies what people decided about a suite's runs, which is their acceptances and triages, to another history."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa

from pacecar.history import schema
from pacecar.history.database import History

Rows = dict[str, list[dict[str, Any]]]  # by table


def _conditions(name: str) -> dict[sa.Table, sa.ColumnElement[bool]]:
    keys = sa.select(schema.runs.c.key).where(schema.runs.c.name == name)
    return {schema.acceptances: schema.acceptances.c.key.in_(keys), schema.triages: schema.triages.c.name == name}


def of_name(history: History, name: str) -> Rows:
    with history.reading() as connection:
        return {
            table.name: list(map(dict, connection.execute(table.select().where(condition)).mappings()))
            for table, condition in _conditions(name).items()
        }


def count_batches(history: History, name: str) -> int:
    query = sa.select(sa.func.count()).select_from(schema.batches).filter_by(name=name, official=True)
    return history.fetch(int, query)[0]


def replace(history: History, sender: str, name: str, rows: Rows) -> None:
    """Replace the decisions that came from this sender before, so that an undo travels too."""
    mark = f" (from {sender})"
    with history.writing("decisions", name) as connection:
        for table, condition in _conditions(name).items():
            connection.execute(table.delete().where(condition, table.c.who.endswith(mark, autoescape=True)))
            for row in rows[table.name]:
                connection.execute(table.delete().filter_by(**{key.name: row[key.name] for key in table.primary_key}))
                connection.execute(table.insert(), row | {"who": row["who"] + mark})
