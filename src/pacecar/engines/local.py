"""Workers as processes on this machine."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from typing import Any

from pacecar.core import messages, processes, settings
from pacecar.core.debug_log import Logger
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.processes import ProcessIdentity
from pacecar.core.settings import option
from pacecar.engines import leases, machine
from pacecar.engines.base import DISK_FULL, Blocked, Engine, Exit, PoolOptions, Request, Started, Status
from pacecar.worker import context
from pacecar.worker.mailbox import Wakeup

_log = Logger(__name__)


class LocalOptions(PoolOptions):
    cpus: float | None = option(
        settings.number(0, above=True), "CPUs that the pool may use. Default: all, within cgroup limits and affinity."
    )
    memory: int | None = option(settings.MEMORY, "Memory that the pool may use. Default: all, within cgroup limits.")
    gpus: int | None = option(settings.COUNT, "How many of the visible GPUs the pool may use. Default: all.")
    resources: dict[str, float] = option(
        settings.AMOUNTS, "Named resources that the pool has, such as `{tpu: 4}`.", default={}
    )

    def capacity(self) -> machine.Capacity:
        limits = {"cpus": self.cpus or machine.cpus(), "memory": self.memory or machine.memory()}
        return machine.Capacity(self.resources | limits)

    def usable_gpus(self) -> list[machine.Gpu]:
        return machine.gpus()[: self.gpus]


class Local(Engine):
    OPTIONS = LocalOptions

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
        self._options = LocalOptions.of_pool(pool)
        self._capacity = self._options.capacity()
        self._leases: dict[str, leases.Lease] = {}
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._adopted: dict[str, ProcessIdentity | None] = {}

    @classmethod
    def check(cls, pool: Pool, job: Job) -> None:
        super().check(pool, job)
        (options := LocalOptions.of_pool(pool)).capacity().check(job.resources)
        if (asked := job.resources.gpus) and asked > len(gpus := options.usable_gpus()):
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            source = "by nvidia-smi" if visible is None else f"CUDA_VISIBLE_DEVICES is {visible!r}"
            raise ValueError(
                f"it asks for {machine.show('gpus', asked)}, but the pool has {len(gpus)} ({source}), so it could "
                "never start"
            )

    def reserve(self, request: Request) -> Blocked | None:
        worker, resources, limited = request.worker, request.job.resources, request.limited
        if lacking := self._capacity.lacking(resources, limited):
            return Blocked(f"waiting for {lacking}")
        gpus = self._options.usable_gpus() if resources.gpus else []
        if isinstance(lease := leases.take(self.folder, resources, gpus, self._capacity.total), Blocked):
            return lease
        if lease:
            self._leases[worker] = lease
        self._capacity.hold(worker, resources, limited)
        return None

    def start(self, request: Request) -> Started:
        worker = request.worker
        lease = self._leases.pop(worker, None)
        near, far = socket.socketpair()
        fds = [far.fileno(), *([lease.fd] if lease else [])]
        arguments = (str(self.folder.path), worker, repr(time.time()), "local", *map(str, fds))
        try:
            with far, self.folder.own_log.open("ab") as log:
                child = self._children[worker] = subprocess.Popen(
                    processes.python_command("pacecar.worker.agent", *arguments),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=processes.with_tag(os.environ, context.worker_tag(self.folder, worker)),
                    pass_fds=fds,
                    start_new_session=True,
                )
        finally:
            if lease:
                os.close(lease.fd)
        gpus = lease.gpus if lease else []
        _log.debug("worker %s is process %d, with %d GPUs", worker, child.pid, len(gpus))
        env = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.name for gpu in gpus)} if gpus else {}
        if gpus and not {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"} & os.environ.keys():
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # number them as nvidia-smi does
        return Started({"process": ProcessIdentity.of(child.pid)}, env, Wakeup(near))

    def adopt(self, worker: str, resources: Resources, handle: dict[str, Any] | None, secrets: list[str]) -> None:
        self._adopted[worker] = ProcessIdentity(*handle["process"]) if handle else None
        self._capacity.hold(worker, resources, limited=False)

    def poll(self, workers: list[str], urgent: bool) -> dict[str, Status]:
        exits = {}
        for worker in workers:
            if worker in self._children:
                if (status := self._children[worker].poll()) is not None:
                    exits[worker] = self._exit(status)
            elif (process := self._adopted[worker]) is None or process.alive() is False:
                exits[worker] = Exit("its worker died")
        return {worker: Status(exit=exit) for worker, exit in exits.items()}

    def _exit(self, status: int) -> Exit:
        if status < 0:
            return Exit(f"its worker was killed by {processes.signal_name(-status)}")
        reason = f"its worker exited with status {status}; see {self.folder.own_log}"
        return Exit(reason, DISK_FULL if status == messages.DISK_FULL_EXIT else None)

    def remove(self, worker: str, clean: bool) -> None:
        if not clean:
            context.kill_leftovers(self.folder, worker)
        if child := self._children.pop(worker, None):
            child.kill()
            child.wait()
        if adopted := self._adopted.pop(worker, None):
            adopted.kill()
        self._capacity.held.pop(worker, None)
