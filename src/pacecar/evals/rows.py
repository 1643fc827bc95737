"""Loads, checks, orders and identifies a data set's rows. A bad row is refused before anything is spent."""

from __future__ import annotations

import glob
import hashlib
import inspect
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pacecar.analysis import row_files
from pacecar.client.submit import digest, iterables
from pacecar.client.submit.functions import label_of
from pacecar.core.errors import ConfigError, warn

MAX_ROWS = 1_000_000


def load(rows: Any) -> list[Any]:
    """Return the rows of an iterable, a data frame, a file, or the files that a pattern matches."""
    if isinstance(rows, str | os.PathLike) and (matches := _matches(rows)):
        loaded, source = load_files(matches), os.fspath(rows)
    elif isinstance(rows, str | os.PathLike):
        loaded, source = [row for _, row in row_files.read(Path(rows))], os.fspath(rows)
    elif hasattr(rows, "to_pylist"):  # iterating over one of Arrow's tables gives its columns
        loaded, source = rows.to_pylist(), "The table"
    elif hasattr(rows, "columns") and hasattr(rows, "to_dict"):
        loaded, source = rows.to_dicts() if hasattr(rows, "to_dicts") else rows.to_dict("records"), "The data frame"
    elif isinstance(rows, Mapping | bytes) or not (isinstance(rows, Iterable) or hasattr(rows, "__getitem__")):
        raise ConfigError(f"The rows must be a list or a file's path, but they are {label_of(rows)}.")
    else:
        loaded, source = iterables.take(rows, MAX_ROWS + 1, "rows"), "The data set"
    if not loaded:
        raise ConfigError(f"{source} has no rows, so there is nothing to evaluate.")
    if len(loaded) > MAX_ROWS:
        raise ConfigError(f"{source} has over {MAX_ROWS:,} rows. Evaluate it in parts.")
    return list(loaded)


def _matches(pattern: str | os.PathLike[str]) -> list[str]:
    """Return the files that a pattern matches, in order. The name of a file that exists is no pattern."""
    name = os.path.expanduser(pattern)
    return [] if os.path.lexists(name) else sorted(filter(os.path.isfile, glob.glob(name, recursive=True)))


def names_files(rows: Any) -> bool:
    """Return whether this is a list of files of rows. `evaluate` does not ask, since its rows may be such names."""
    return bool(isinstance(rows, list | tuple) and rows) and all(
        isinstance(name, str | os.PathLike) and row_files.suffix_of(Path(name)) in row_files.SUFFIXES for name in rows
    )


def load_files(paths: Iterable[str | os.PathLike[str]]) -> list[Any]:
    return [row for path in paths for row in load(path)]


def warn_of_repeats(rows: list[Any]) -> None:
    ids = Counter(filter(None, map(id_of, rows)))
    if repeated := next((row_id for row_id, count in ids.items() if count > 1), None):
        effect = "Each counts as a row of its own, so the interval may be too narrow. For repeats, pass samples=N"
        warn(f"{ids[repeated]} rows have the id {repeated!r}. {effect}.")


def check_scorable(rows: list[Any], score: Any) -> None:
    """Let one of pacecar's own scorers refuse, before any rollout, a row that it could never score."""
    if inspect.isfunction(score) and (check := vars(score).get("_check_row")) and not hasattr(score, "__wrapped__"):
        for index, row in enumerate(rows):
            try:
                check(row)
            except ConfigError as error:
                raise ConfigError(f"Row {index} cannot be scored by {score.__name__}: {error}.") from None


def by_priority(rows: list[Any], given: Any, first: int) -> list[int]:
    """Return the indexes from `first` on, sorted by the `priority` option: a function, a key, or numbers."""
    indexes = list(range(first, len(rows)))
    if given is None:
        return indexes
    if not callable(given) and not isinstance(given, str) and len(given := list(given)) != len(rows):
        raise ConfigError(f"priority has {len(given)} numbers for {len(rows)} rows.")

    def sort_key(index: int) -> float:
        row = rows[index]
        try:
            value = given(row) if callable(given) else row[given] if isinstance(given, str) else given[index]
            if not math.isnan(number := float(value)):
                return -number
        except (LookupError, TypeError, ValueError) as error:
            value = error
        raise ConfigError(f"The priority of row {index} must be a number, but it is {label_of(value)}.")

    return sorted(indexes, key=sort_key)


def digest_of(row: Any, as_json: bytes | None) -> bytes:
    """Return a digest that is equal for equal rows, whatever the order of their keys."""
    if as_json is None:
        return digest.of_value(row)
    return hashlib.sha256(json.dumps(row, sort_keys=True).encode()).digest()[:16]


def id_of(row: Any) -> str | None:
    """Return a row's id as text, so that a CSV file's rows pair with a JSON file's."""
    return None if (row_id := given_id(row)) is None else str(row_id)


def given_id(row: Any) -> Any:
    if type(row) is not dict and not isinstance(row, Mapping):
        return None
    inner = row.get("input_metadata")  # where eval-protocol has it
    row_id = row.get("id", inner.get("row_id") if isinstance(inner, Mapping) else None)
    is_nan = isinstance(row_id, float) and math.isnan(row_id)  # an empty cell in pandas
    return None if is_nan or row_id in (None, "") else row_id
