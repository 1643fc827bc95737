"""Writes JSON that is always valid. Most encoders write NaN bare or as null, which hides a diverged loss."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

_SCALARS, _MAPPINGS = (int, str), (dict, Mapping)  # built once, and with the quick check first


def plain(value: Any, depth: int = 0) -> Any:
    """Convert a value to JSON data. A number that is not finite becomes "nan", "inf" or "-inf"; other objects, text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if value is None or isinstance(value, _SCALARS):
        return value
    if depth < 20:
        if isinstance(value, _MAPPINGS):
            return {str(key): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((plain(item, depth + 1) for item in value), key=str)
        if getattr(value, "shape", None) == () and hasattr(value, "item"):  # a NumPy scalar or a 0-d tensor
            return plain(value.item(), depth + 1)
    try:
        return str(value)[:200]
    except Exception:
        return f"<{type(value).__name__}>"


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, dataclass, named tuple or namespace, and None for anything else."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.repr}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    return vars(value) if type(value).__name__ in ("Namespace", "SimpleNamespace") else None


def dumps(value: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except (ValueError, TypeError, RecursionError):  # most values are plain already, and that way is far quicker
        return json.dumps(plain(value), indent=indent, allow_nan=False)


def whole(value: Any) -> Any:
    """Convert a value to JSON data and lose nothing. Raise TypeError for what JSON cannot hold."""
    if value is None or isinstance(value, bool | int | float | str):
        return plain(value)
    if isinstance(value, Mapping):
        return {str(key): whole(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(whole, value))
    if dataclasses.is_dataclass(value):
        return {field.name: whole(getattr(value, field.name)) for field in dataclasses.fields(value)}
    for method in ("tolist", "model_dump", "isoformat", "__fspath__"):  # arrays and tensors, pydantic, dates, paths
        if hasattr(value, method):
            return whole(getattr(value, method)())
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")
