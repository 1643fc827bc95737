"""Evaluates several rollouts at the same time, each as a batch of its own.

A thread waits for each. The caller's thread draws the one display, calls `on_group`, and stops them all together.
"""

from __future__ import annotations

import contextlib
import contextvars
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from functools import cached_property, partial
from typing import Any

from pacecar.client.display import wait
from pacecar.client.submit import control, start
from pacecar.core.errors import ConfigError, PacecarError
from pacecar.evals import session
from pacecar.evals.comparison import Evaluations
from pacecar.evals.compile import EvalRequest
from pacecar.evals.evaluation import Evaluation
from pacecar.evals.groups import Group
from pacecar.evals.options import EvalOptions
from pacecar.store import siblings
from pacecar.store.batch_view import BatchView
from pacecar.worker import api as in_task
from pacecar.worker import reporting
from pacecar.worker.routing import RoutedStream

_POLL_SECONDS = 0.02
_QUIET_SECONDS = 0.5  # a call that is shorter shows nothing


def evaluate(
    rollouts: Mapping[str, Any],
    request: Callable[[str, EvalOptions], EvalRequest],
    options: EvalOptions,
    stop: threading.Event | None,
) -> Evaluations:
    """Run an evaluation for each key of `rollouts`, and wait for all. `request` makes one from its key and options."""
    if not rollouts:
        raise ConfigError("rollout is an empty mapping. Give it a function for each model or setting.")
    call = _Call(options, stop or threading.Event())
    shared = options.with_values(display=False, on_group=call.hand_over if options.on_group else None)
    if budget := options.budget:
        shared = shared.with_values(budget=share_of(budget, len(rollouts)))
    names = {key: f"{options.name}/{key}" if options.name else str(key) for key in rollouts}
    requests = {key: request(key, shared.with_values(name=name)) for key, name in names.items()}
    with RoutedStream.installed():
        return call.run(requests)


def share_of(budget: Mapping[str, float], count: int) -> dict[str, float]:
    """Return an equal share of a budget. Tokens stay whole."""
    return {key: max(1, limit // count) if key == "tokens" else limit / count for key, limit in budget.items()}


class _Model:
    """One of the evaluations, and the thread that waits for it."""

    def __init__(self) -> None:
        self.result: futures.Future[Evaluation] = futures.Future()
        self.started = threading.Event()
        self.failures_before = 0

    def run(self, key: str, request: EvalRequest, stop: threading.Event) -> None:
        try:
            self.result.set_result(session.evaluate(request, stop, f"{key}.", self._on_start))
        except BaseException as error:
            self.result.set_exception(error)

    def _on_start(self, view: BatchView) -> None:
        self.header, self.inline = view.header, view.plan.inline
        self.failures_before = len(view.state.failed_attempts)
        self.started.set()

    @cached_property
    def view(self) -> BatchView:
        """A view for the caller's thread, since the other thread changes its own at any moment."""
        return BatchView(self.header)


class _Call:
    def __init__(self, options: EvalOptions, stop: threading.Event) -> None:
        self._options, self._stop = options, stop
        self._models: dict[str, _Model] = {}
        self._groups: queue.SimpleQueue[tuple[Group, threading.Event]] = queue.SimpleQueue()
        self._in_job = reporting.CURRENT.get().listening()
        self._began = time.monotonic()

    def hand_over(self, group: Group) -> None:
        """Have the caller's thread call `on_group`, and wait until it has."""
        self._groups.put((group, taken := threading.Event()))
        while not taken.wait(_POLL_SECONDS):
            if self._stop.is_set():
                raise KeyboardInterrupt

    def run(self, requests: Mapping[str, EvalRequest]) -> Evaluations:
        try:
            for key, request in requests.items():
                self._start(key, request)
            with start.writing():
                siblings.save(self._options.name, {str(key): model.header for key, model in self._models.items()})
            self._watch()
        except BaseException as error:
            self._stop_all(isinstance(error, KeyboardInterrupt))
            raise
        results = Evaluations({key: model.result.result() for key, model in self._models.items()})
        passed = all(result.passed for result in results.values())
        if self._options.display and (not passed or (self._options.step is None and self._slow())):
            print(*self._summary(results), sep="\n", file=sys.stderr)
        return results

    def _summary(self, results: Evaluations) -> Iterator[str]:
        yield repr(results)
        for result in results.values():
            yield from (f"{result.name}: {gate.message}" for gate in result.gates if gate.status != "pass")
        if with_errors := next((result for result in results.values() if result.errors), None):
            yield f"Failures and their logs: pacecar status {self._options.name or with_errors.name}"
            yield f"To run only those again, {self._again()}"

    def _again(self) -> str:
        name = f"name={self._options.name!r}, " if self._options.name else ""
        return f"call it again with {name}resume=True."

    def _slow(self) -> bool:
        return time.monotonic() - self._began > _QUIET_SECONDS

    def _start(self, key: str, request: EvalRequest) -> None:
        """Start one evaluation, and wait until it has a batch. So none starts after one that was refused."""
        model = _Model()
        run = partial(contextvars.copy_context().run, model.run, key, request, self._stop)
        threading.Thread(target=run, daemon=True, name="pacecar-wait").start()
        self._models[key] = model
        while not model.started.wait(_POLL_SECONDS):
            self._finished()

    def _finished(self) -> bool:
        """Return whether all have ended. Raise the error of one that has failed."""
        done = [model.result for model in self._models.values() if model.result.done()]
        return len([result.result() for result in done]) == len(self._models)

    def _watch(self) -> None:
        models, report_at = self._models.values(), 0.0
        with contextlib.ExitStack() as stack:
            displays: list[wait.Display] = []
            while True:
                finished = self._finished()
                if self._in_job and (finished or time.monotonic() >= report_at):
                    self._report_progress()
                    report_at = time.monotonic() + 0.5
                elif self._options.display and not self._in_job and self._slow():
                    self._refresh()
                    if not displays:
                        displays = wait.choose({model.view: model.failures_before for model in models})
                        for display in displays:
                            stack.callback(display.close, False)
                    for display in displays:
                        display.update()
                if finished:
                    return
                self._deliver_group()

    def _deliver_group(self) -> None:
        try:
            group, taken = self._groups.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return
        assert self._options.on_group
        self._options.on_group(group)
        taken.set()

    def _refresh(self) -> None:
        for model in self._models.values():
            model.view.refresh()

    def _report_progress(self) -> None:
        self._refresh()
        stages = {key: model.view.kind.stages(model.view.state)[0] for key, model in self._models.items()}
        text = ", ".join(f"{key} {stage.done:,}/{stage.total:,}" for key, stage in stages.items())
        in_task.progress(sum(one.done for one in stages.values()), sum(one.total for one in stages.values()), text)

    def _stop_all(self, interrupted: bool) -> None:
        """Each thread cancels its own inline batch. One on another pool outlives Ctrl-C, but not an error."""
        for model in () if interrupted else self._models.values():
            if model.started.is_set() and not model.inline and not model.result.done():
                with contextlib.suppress(PacecarError):  # the first error is the one to raise
                    model.view.refresh()
                    control.cancel(model.view, None)
        self._stop.set()
        futures.wait([model.result for model in self._models.values()])
        if interrupted:
            print(f"To go on, and repeat no finished rollout, {self._again()}", file=sys.stderr)
