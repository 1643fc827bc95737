"""Pickles values of any size: small ones to bytes, large ones straight to a file."""

from __future__ import annotations

import functools
import json
import marshal
import os
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

import cloudpickle

from pacecar.core import checksums
from pacecar.core.journal import sync, sync_path, to_json
from pacecar.core.messages import AS_JSON

SMALL = 256 << 10
_AT_ONCE = 64 << 10  # a longer file is checked and unpickled in pieces
ATOMS = frozenset({type(None), bool, int, float})
_DECODER = json.JSONDecoder()


class TooLarge(Exception):
    pass


class _SpillingWriter:
    """Holds a pickle in memory until it passes SMALL, and then moves it to a file."""

    def __init__(self, path: Callable[[], Path], limit: float) -> None:
        self._path, self._limit = path, limit
        self.small = bytearray()
        self.size = self.crc = 0
        self.file: BinaryIO | None = None

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self.size += view.nbytes
        if self.size > self._limit:
            raise TooLarge
        if self.file is None and self.size <= SMALL:
            self.small += view
            return
        if self.file is None:
            self._path().parent.mkdir(exist_ok=True)
            self.file = self._path().open("wb")
            self.file.write(self.small)
            self.crc = crc32(self.small)
        self.file.write(view)
        self.crc = crc32(view, self.crc)


# A function such as `random.randint` is a method of one of these. A copy would draw the same numbers in every process.
_GLOBAL_GENERATORS = {
    "Random": ("random", "_inst"),
    "RandomState": ("numpy.random.mtrand", "_rand"),
    "Generator": ("torch", "default_generator"),
}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    on_generator: Callable[[Any], None] | None = None

    def reducer_override(self, value: Any) -> Any:
        if place := _GLOBAL_GENERATORS.get(type(value).__name__):
            if value is getattr(module := sys.modules.get(place[0]), place[1], None):
                return getattr, (module, place[1])
            if self.on_generator and type(value).__module__.partition(".")[0] in ("random", "numpy", "torch"):
                self.on_generator(value)
        if type(value) is types.CodeType:  # newer cloudpickle drops the file's name, which tracebacks need
            if lines := _unsaved_source(value):
                return _code_with_source, (marshal.dumps(value), lines)
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type | types.FunctionType) and (package := _exporting_package(value)):
            return getattr, (package, value.__name__)
        reduced = super().reducer_override(value)
        if type(value) is types.FunctionType and reduced is not NotImplemented:
            _drop_private_modules(reduced[2][1])
        return reduced


def _exporting_package(value: type | types.FunctionType) -> types.ModuleType | None:
    """Return the public package that has this class or function of ours. Its own module may move in a later release."""
    if not (module := str(value.__module__)).startswith("pacecar."):
        return None
    package = sys.modules["pacecar.llm" if module.startswith("pacecar.llm.") else "pacecar"]
    return package if getattr(package, value.__name__, None) is value else None


def _drop_private_modules(function_state: dict[str, Any]) -> None:
    """Remove our private modules from those that cloudpickle guesses a function needs, by its attributes' names."""
    modules = function_state.get("_cloudpickle_submodules", [])
    modules[:] = [mod for mod in modules if not mod.__name__.startswith("pacecar.") or mod.__name__ == "pacecar.llm"]


def _unsaved_source(code: types.CodeType) -> dict[int, str]:
    """Return the code's lines by number, if they are in no file, as in a notebook."""
    import linecache

    cell = [] if os.path.exists(code.co_filename) else linecache.getlines(code.co_filename)
    last = max((line or 0 for _, line, _, _ in code.co_positions()), default=0)
    return dict(enumerate(cell[code.co_firstlineno - 1 : last], code.co_firstlineno))


def _code_with_source(data: bytes, lines: dict[int, str]) -> Any:
    """Load code, and give its lines to tracebacks. Stored pickles name this function."""
    import linecache

    name = (code := marshal.loads(data)).co_filename
    known = dict(enumerate(linecache.getlines(name), 1)) | lines
    linecache.cache[name] = (0, None, [known.get(number + 1, "\n") for number in range(max(known))], name)
    return code


class _ToCaller(_Pickler):
    """Pickles a result so that its class is the reader's own, if the reader's script has one of that name."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__" and value.__qualname__.isidentifier():
            return _own_class, (value.__qualname__, _by_value(value))
        return super().reducer_override(value)


_by_value = functools.lru_cache(maxsize=64)(cloudpickle.dumps)


def _own_class(name: str, by_value: bytes) -> Any:
    """Return the main script's class of this name, or else the pickled copy. Stored pickles name this function."""
    local = getattr(sys.modules.get("__main__"), name, None)
    return local if isinstance(local, type) and local.__module__ == "__main__" else pickle.loads(by_value)


@functools.lru_cache(maxsize=64)
def _shared_function(data: bytes) -> Any:
    return pickle.loads(data)


def shared_function(data: bytes) -> Any:
    """Load a function that many calls of an Executor share. Stored pickles name this function."""
    return _shared_function(data)


def dump(
    value: Any,
    path: Callable[[], Path],
    limit: float = float("inf"),
    to_caller: bool = False,
    on_generator: Callable[[Any], None] | None = None,
) -> bytes:
    """Return the value's pickle, or nothing if it was large and is now safely in the file.

    `on_generator` is told of each random generator that is copied with the value.
    """
    if type(value) in ATOMS or (type(value) is str and len(value) < 256):
        return pickle.dumps(value, 5)
    spill = _SpillingWriter(path, limit)
    try:
        pickler = (_ToCaller if to_caller else _Pickler)(spill, 5)
        pickler.on_generator = on_generator
        pickler.dump(value)
        if spill.file is None:
            return bytes(spill.small)
        with spill.file:
            spill.file.write(checksums.trailer(spill.crc))
            spill.file.flush()
            sync(spill.file.fileno())
        sync_path(path().parent)
    except BaseException:
        if spill.file:
            path().unlink(missing_ok=True)
            spill.file.close()
        raise
    return b""


def functions_in(stored: Any) -> list[Any]:
    """Return a map's function, or those of an evaluation, which are in dicts."""
    return [one for item in stored.values() for one in functions_in(item)] if isinstance(stored, dict) else [stored]


def as_json(value: Any) -> bytes | None:
    """Return the value as stored JSON, or None unless JSON gives it back exactly as it is."""
    try:
        if type(value) is str:
            return AS_JSON + to_json(value)
        marshal.dumps(value)  # refuses subclasses, which JSON would flatten
        return data if load(data := AS_JSON + to_json(value)) == value else None
    except (ValueError, TypeError, RecursionError):
        return None


def load(data: bytes, path: Callable[[], Path] | None = None) -> Any:
    """Load a stored value from `data`, or from the file when `data` is empty."""
    if not data and path:
        with open(name := path(), "rb", _AT_ONCE) as file:
            if len(data := file.read(_AT_ONCE)) == _AT_ONCE:
                return _load_large(name)
    data = checksums.checked(data)  # a remote worker is sent a file's content
    return _DECODER.raw_decode(data.decode(), 1)[0] if data[:1] == AS_JSON else pickle.loads(data)


def _load_large(path: Path) -> Any:
    if not checksums.is_intact(path):
        raise checksums.Damaged
    with path.open("rb") as file:
        return load(file.read()) if file.peek(1)[:1] == AS_JSON else pickle.load(file)
