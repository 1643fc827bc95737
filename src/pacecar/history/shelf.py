"""A mapping in a temporary file, for what an import must remember of a file that is too large for memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterator
from typing import Any


class Shelf:
    """Holds values by group and key, in the order in which their keys came. A changed value must be put again.

    The standard library's `shelve` keeps no order, and on many systems has all its keys in memory.
    """

    def __init__(self) -> None:
        self._file = sqlite3.connect("")  # a private file, which goes when it is closed or the process dies
        self._file.execute("CREATE TABLE shelf (part TEXT, key TEXT, value BLOB, UNIQUE (part, key))")
        self._file.execute("CREATE INDEX in_order ON shelf (part)")

    def get(self, group: str, key: object, default: Any = None) -> Any:
        row = self._file.execute("SELECT value FROM shelf WHERE part = ? AND key = ?", (group, ascii(key))).fetchone()
        return pickle.loads(row[0]) if row else default

    def put(self, group: str, key: object, value: Any) -> None:
        statement = "INSERT INTO shelf VALUES (?, ?, ?) ON CONFLICT (part, key) DO UPDATE SET value = excluded.value"
        self._file.execute(statement, (group, ascii(key), pickle.dumps(value)))

    def values(self, group: str) -> Iterator[Any]:
        for (value,) in self._file.execute("SELECT value FROM shelf WHERE part = ? ORDER BY rowid", (group,)):
            yield pickle.loads(value)

    def close(self) -> None:
        self._file.close()
