"""What `load` returns for the name of an evaluation of several rollouts."""

from __future__ import annotations

import importlib
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from pacecar.client.batch import Batch
from pacecar.core import settings
from pacecar.core.settings import Duration
from pacecar.store import siblings
from pacecar.store.home import Header


class Siblings(Batch):
    """The batches of one call of `evaluate`. Its `evaluation`, `status`, `wait` and `cancel` cover them all."""

    def __init__(self, name: str, headers: Mapping[str, Header]) -> None:
        self.id = self.name = name  # the name is what loads it again
        self._headers = headers
        self._batches = {key: Batch(header) for key, header in headers.items()}

    @property
    def _view(self) -> NoReturn:
        raise siblings.NameOfSeveral(self.name, self._headers.values())

    @property
    def evaluation(self) -> Any:
        """The `Evaluations`, in the caller's order. Reading it waits for all to end."""
        evaluations = importlib.import_module("pacecar").Evaluations  # by name, since `evals` is above this package
        return evaluations({key: batch.evaluation for key, batch in self._batches.items()})

    def status(self) -> dict[str, Any]:
        """Return the `name`, `state` and `passed` of the whole, and each batch's status under `batches`.

        `removed` has the keys whose batches have been deleted. Without those, the whole cannot pass.
        """
        each = {key: batch.status() for key, batch in self._batches.items()}
        states, verdicts = ([status[key] for status in each.values()] for key in ("state", "passed"))
        state = min(states, key=("running", "held", "orphaned", "cancelled", "finished").index)
        removed = siblings.removed(next(iter(self._headers.values())).folder)
        passed = None if None in verdicts else all(verdicts) and not removed
        return {"name": self.name, "state": state, "passed": passed, "batches": each, "removed": removed}

    def wait(self, timeout: Duration | None = None) -> dict[str, Any]:
        if timeout is not None and not isinstance(timeout, int | float):
            timeout = float(settings.parse(settings.DURATION, timeout, "timeout"))
        began = time.monotonic()
        for batch in self._batches.values():
            batch.wait(None if timeout is None else max(0.0, began + timeout - time.monotonic()))
        return self.status()

    def cancel(self) -> None:
        for batch in self._batches.values():
            batch.cancel()

    def __reduce__(self) -> tuple[Any, ...]:
        return Siblings, (self.name, self._headers)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._batches.values()))

    def _repr_html_(self) -> str:
        return "".join(batch._repr_html_() for batch in self._batches.values())
