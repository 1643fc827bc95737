"""Reads a stored input or result as far as it is plain data, for a process that must not unpickle.

A pickle is read as a list of instructions, of which only those that make numbers, texts and containers are followed.
Nothing that it names is imported or called.
"""

from __future__ import annotations

import json
import pickletools
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pacecar.core import checksums
from pacecar.core.folder import Folder
from pacecar.core.messages import AS_JSON, Ending
from pacecar.core.units import plural

MAX_JSON, MAX_PICKLE = 32 << 20, 1 << 20  # bytes
_MAX_ITEMS = 1 << 20  # a short pickle can hold one list many times over, or inside itself
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_NUMPY = {"b1": "?", "f2": "e", "f4": "f", "f8": "d", "i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B"}


class Stored(TypedDict):
    """Has `value` if that is plain data, and otherwise a `remark` that says what it is."""

    value: NotRequired[Any]
    remark: NotRequired[str]


class _Pairs(list[Any]):
    """A dict's keys and values, in turn."""


@dataclass
class _Object:
    """Stands for a class or a function, or for what a call of it would give."""

    name: str
    arguments: Any = ()


def result(folder: Folder, ending: Ending) -> Stored:
    return read(ending.result, None if ending.result else folder.result(ending.task, ending.attempt))


def read(data: bytes, path: Path | None = None) -> Stored:
    """Read the bytes, or else the file. In the value, any other object is a text such as `<numpy.ndarray>`."""
    size = len(data)
    if path:
        try:
            with path.open("rb") as file:
                size, data = path.stat().st_size, file.read(1)
                data += file.read() if size <= (MAX_JSON if data == AS_JSON else MAX_PICKLE) else b""
        except OSError:
            return {"remark": "it is no longer kept"}
    if not size:
        return {"remark": "it could not be stored"}
    is_json = data[:1] == AS_JSON
    try:
        value = json.loads(checksums.checked(data)[1:]) if is_json else _follow(checksums.checked(data))
        if not isinstance(value, _Object):
            return {"value": value if is_json else _as_data(value, [_MAX_ITEMS])}
    except checksums.Damaged as error:
        return {"remark": str(error)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error):
        pass
    what = f"value of {plural(size, 'byte')}"
    return {"remark": f"a {what}, too large to show" if is_json else f"a pickled {what}"}


def _follow(data: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: list[Any] = []
    for code, argument, _ in pickletools.genops(data):
        if code.name == "MARK":
            marks.append(len(stack))
        elif code.name == "MEMOIZE":
            memo.append(stack[-1])
        elif code.name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])  # type: ignore[index]
        elif code.name not in ("PROTO", "FRAME", "STOP"):
            taken = code.stack_before
            marked = pickletools.markobject in taken
            start = marks.pop() - taken.index(pickletools.markobject) if marked else len(stack) - len(taken)
            stack[start:] = [_made(code.name, argument, stack[start:])] * len(code.stack_after)
    return stack[-1]


def _made(code: str, argument: Any, taken: list[Any]) -> Any:
    """Return what one instruction leaves on the stack."""
    if code.startswith("EMPTY_"):
        return _Pairs() if code == "EMPTY_DICT" else []
    if code.startswith("TUPLE") or code == "FROZENSET":
        return taken
    if code.startswith(("APPEND", "SETITEM", "ADDITEMS")) and isinstance(taken[0], list):
        taken[0] += taken[1:]
    elif code == "STACK_GLOBAL":
        return _Object(f"{taken[0].partition('.')[0]}.{taken[1]}")
    elif code in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
        return _called(taken[0].name, taken[1])
    return taken[0] if taken else _CONSTANTS.get(code, argument)


def _called(name: str, arguments: list[Any]) -> Any:
    if name == "numpy.scalar" and arguments[0].arguments[0] in _NUMPY:  # as `loss.mean()` gives
        return struct.unpack(_NUMPY[arguments[0].arguments[0]], arguments[1])[0]
    if name in ("collections.OrderedDict", "collections.defaultdict"):
        return _Pairs()
    if name == "pacecar._own_class":
        return _Object(arguments[0])
    known = {"numpy._frombuffer": "numpy.ndarray", "numpy._reconstruct": "numpy.ndarray"}
    return _Object("torch.Tensor" if name.startswith("torch._rebuild") else known.get(name, name), arguments)


def _as_data(value: Any, left: list[int]) -> Any:
    left[0] -= 1 + (len(value) // 32 if isinstance(value, str) else 0)
    if left[0] < 0:
        raise ValueError("too many items")
    if isinstance(value, list):
        items = [_as_data(item, left) for item in value]
        return dict(zip(map(str, items[::2]), items[1::2], strict=True)) if isinstance(value, _Pairs) else items
    if isinstance(value, bytes | bytearray):
        return f"<{plural(len(value), 'byte')}>"
    if isinstance(value, int) and value.bit_length() > 1000:  # too large for a float
        return f"<a number of {value.bit_length():,} bits>"
    return f"<{value.name}>" if isinstance(value, _Object) else value
