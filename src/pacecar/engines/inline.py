"""Workers as threads of the caller, which share its objects and end with it."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, Any

from pacecar.core.errors import is_disk_full
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.processes import ProcessIdentity
from pacecar.engines.base import DISK_FULL, Blocked, Capabilities, Engine, Exit, Request, Started, Status
from pacecar.worker.context import JobContext, WorkerContext, kill_leftovers
from pacecar.worker.mailbox import Outbox, Wakeup

if TYPE_CHECKING:
    from pacecar.worker.drivers.base import Driver


class Inline(Engine):
    CAPABILITIES = Capabilities(named_resources=True, cluster=False)

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
        self._started: set[str] = set()
        self._adopted: dict[str, ProcessIdentity | None] = {}
        self._exits: dict[str, Exit] = {}

    @classmethod
    def check(cls, pool: Pool, job: Job) -> None:
        if job.resources.gpus:
            raise ValueError("the inline pool shares the caller's GPUs, and cannot assign them. Use the local pool")
        super().check(pool, job)
        if job.metric_patterns:  # only a process's main thread can interrupt a slow one
            raise ValueError("the inline pool cannot read patterns from a log. Use the local pool")
        if job.signal and job.call:
            raise ValueError("the inline pool runs inside the caller, so it cannot signal a task. Use the local pool")
        if job.isolate:
            raise ValueError("the inline pool runs inside the caller, so it cannot isolate tasks. Use the local pool")

    def reserve(self, request: Request) -> Blocked | None:
        return Blocked("waiting for the one inline worker") if self._started and not request.limited else None

    def start(self, request: Request) -> Started:
        worker = request.worker
        near, far = Wakeup.pair()
        self._started.add(worker)
        threading.Thread(target=self._work, args=(worker, far, time.time()), daemon=True, name="pacecar-agent").start()
        return Started({"process": ProcessIdentity.of(os.getpid())}, {}, near)

    def _work(self, worker: str, wakeup: Wakeup, granted: float) -> None:
        from pacecar.worker.agent import Agent
        from pacecar.worker.drivers.thread import ThreadDriver

        def call_driver(context: JobContext) -> Driver:
            assert self.memory
            if not context.eval_config:
                return ThreadDriver(context, self.memory())
            from pacecar.worker.evals.driver import InlineEvalDriver

            return InlineEvalDriver(context, self.memory())

        try:
            outbox = Outbox(self.folder, worker, wakeup)
            Agent(WorkerContext(self.folder, worker, outbox), wakeup, granted, call_driver).run()
            self._exits[worker] = Exit("its worker left")
        except BaseException as error:
            self._exits[worker] = Exit(f"its worker failed: {error!r}", DISK_FULL if is_disk_full(error) else None)
        finally:
            wakeup.socket.close()

    def adopt(self, worker: str, resources: Resources, handle: dict[str, Any] | None, secrets: list[str]) -> None:
        self._adopted[worker] = ProcessIdentity(*handle["process"]) if handle else None

    def poll(self, workers: list[str], urgent: bool) -> dict[str, Status]:
        for worker, caller in self._adopted.items():
            if caller is None or caller.alive() is False:
                self._exits[worker] = Exit("the process that ran it ended")
        return {worker: Status(exit=self._exits[worker]) for worker in workers if worker in self._exits}

    def remove(self, worker: str, clean: bool) -> None:
        if not clean:
            kill_leftovers(self.folder, worker)
        self._started.discard(worker)
        self._adopted.pop(worker, None)
        self._exits.pop(worker, None)
