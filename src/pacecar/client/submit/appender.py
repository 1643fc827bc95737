"""The owner's end of an open batch: the journal in which it adds and cancels tasks."""

from __future__ import annotations

import contextlib
import functools
import pickle
import time
import types
from collections.abc import Callable
from typing import Any

from pacecar.client.submit import functions
from pacecar.client.submit.maps import params_of
from pacecar.client.submit.options import MAX_TASKS
from pacecar.core import journal, ranges
from pacecar.core.errors import PacecarError, cannot_write
from pacecar.core.folder import Folder
from pacecar.core.messages import BEAT_SECONDS
from pacecar.core.plan import APPENDED
from pacecar.core.terminal import one_line
from pacecar.store import plans
from pacecar.store.batch_view import mirror_of
from pacecar.store.plans import Input
from pacecar.supervisor import requests
from pacecar.worker import pickling


class _Pickled:
    """A function that is pickled once, and that a runner loads once, for any number of calls."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return pickle.loads(self._data)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.shared_function, (self._data,)


class Appender:
    """Each call writes at once, so a task stands even if its owner is killed right after. It is not thread-safe."""

    def __init__(self, folder: Folder, in_memory: list[Any] | None) -> None:
        self._folder, self._in_memory = folder, in_memory
        self._journal: journal.Writer | None = journal.Writer(folder.submitted(APPENDED))
        self._pickled = functions.input_pickler(folder, in_memory is None, lambda index: f"Call {index}")
        self._shared = functools.lru_cache(maxsize=256)(self._pickle_function)
        self._beaten = time.monotonic()
        self._error: OSError | None = None
        self.count = 0

    def add(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raise ConfigError if the call cannot be pickled."""
        if self.count >= MAX_TASKS:
            raise PacecarError(f"A batch has at most {MAX_TASKS:,} tasks. Start another Executor.")
        # A closure, a method or a partial carries state, which may differ at each call.
        stateless = isinstance(function, types.FunctionType) and not function.__closure__ and self._in_memory is None
        call = functools.partial(self._shared(function) if stateless else function, *args, **kwargs)
        with functions.by_value_if_unreachable(*([] if isinstance(call.func, _Pickled) else [function])):
            payload = self._pickled(self.count, call)
        if self._in_memory is not None:
            self._in_memory.append(call)
        shown = [
            *map(functions.label_of, args[:8]),
            *(f"{key}={functions.label_of(one)}" for key, one in kwargs.items()),
        ]
        label = one_line(f"{functions.title_of(function) or 'call'}({', '.join(shown)})", 120)
        params = params_of(kwargs or (args[0] if len(args) == 1 else None))
        self._write(plans.INPUT, plans.encode_input(Input(payload, label, params, b"")))
        if self._error:
            raise PacecarError(f"The batch takes no more calls: {cannot_write(self._error, self._folder.path)}.")
        self.count += 1

    def _pickle_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            with functions.by_value_if_unreachable(function):
                return _Pickled(pickling.dump(function, lambda: self._folder.path, limit=pickling.SMALL))
        except Exception:  # it is large, and goes in a file; or pickling it with its call will say what is wrong
            return function

    def cancel(self, tasks: list[int]) -> None:
        if self._journal:
            self._write(plans.CANCEL, journal.to_json(tasks))
        if self._journal:
            return
        if mirror := mirror_of(self._folder):
            mirror.update(insist=True)  # which sends the last inputs
            mirror.ask("request", action="cancel", ids=tasks)
        else:
            requests.post(self._folder, "cancel", ranges.pack(tasks))

    def beat(self) -> None:
        """Show a supervisor on another host that the owner lives."""
        if time.monotonic() - self._beaten > BEAT_SECONDS:
            self._beaten = time.monotonic()
            self._write(plans.BEAT, b"")

    def close(self) -> None:
        self._write(plans.CLOSE, b"")
        writer, self._journal = self._journal, None
        if writer:
            writer.close()

    def _write(self, kind: int, payload: bytes) -> None:
        if not (writer := self._journal):
            return
        try:
            writer.append(kind, payload)
            writer.flush()
        except OSError as error:
            self._journal, self._error = None, error
            with contextlib.suppress(OSError):
                writer.path.chmod(0o444)  # tells the supervisor that no more will come, and needs no room on the disk
                writer.close()
