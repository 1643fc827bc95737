"""`Engine`: what the supervisor asks of whatever starts its workers."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pacecar.core import settings
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.settings import Options, option
from pacecar.worker.mailbox import Wakeup

if TYPE_CHECKING:
    from pacecar.worker.drivers.thread import InMemory


@dataclass(frozen=True)
class Request:
    """The supervisor's request for one worker."""

    worker: str
    job: Job
    secrets: list[str]
    limited: bool = False  # the user has said how many workers to run


class Blocked(NamedTuple):
    """Why a worker cannot be started yet."""

    why: str
    outside: bool = False  # it waits for others' work, not for its own batch


class Started(NamedTuple):
    handle: dict[str, Any]  # JSON by which a later supervisor finds the worker
    env: dict[str, str]  # for its tasks
    wakeup: Wakeup | None


class Capabilities(NamedTuple):
    """What an engine can do. A job that needs more is refused before anything starts."""

    gpus: bool = False  # it gives a worker the GPUs that it asks for
    named_resources: bool = False  # and likewise such resources as `{tpu: 1}`
    multi_node: bool = False  # it gives a worker several nodes, which `srun` reaches
    signals_tasks: bool = False  # it may warn a task of preemption, and not the agent
    cluster: bool = True  # its workers queue, and run on other machines. That is so for every `Scheduler`

    def check(self, wants: Resources) -> None:
        """Raise ValueError for resources that the engine could never give."""
        if wants.nodes > 1 and not self.multi_node:
            raise ValueError(f"it asks for {wants.nodes} nodes, which only a Slurm pool can give")
        if wants.gpus and not self.gpus:
            raise ValueError("it asks for GPUs, which its pool's engine cannot give")
        if (named := [name for name, amount in wants.named.items() if amount]) and not self.named_resources:
            raise ValueError(f"it asks for {named[0]}, but its pool's engine has no named resources")


class Exit(NamedTuple):
    """Why a worker ended, as far as its engine knows."""

    reason: str
    cause: str | None = None  # a cause of failure, "cancelled", or one of the two below


DISK_FULL = "disk full"
THROTTLED = "not now"  # it was never started, because of a limit that will clear


class Status(NamedTuple):
    """What an engine knows of a worker."""

    waiting: str | None = None  # why it has no resources yet
    queued: float | None = None  # seconds from submission until it got them, by the engine's own clock
    lifetime: float | None = None  # its time limit
    exit: Exit | None = None
    over: bool = False  # it is only a record now: there is nothing to cancel
    suspended: bool = False  # the cluster has stopped its processes, and will let them go on


class PoolOptions(Options):
    """The keys of any pool. An engine adds its own in a subclass."""

    engine: str | None = option(
        settings.TEXT,
        "What starts the workers: `local`, `inline`, `slurm`, `kubernetes`, `htcondor`, `ray`, or a plug-in's name.",
    )
    workers: int | None = option(settings.POSITIVE_COUNT, "The most workers at once. On a cluster the default is 100.")
    python: str | None = option(
        settings.TEXT,
        "The Python that runs the worker and a map's function. A map needs the submitter's minor version. "
        "With `host`, it is also the Python there that has pacecar.",
    )
    host: str | None = option(settings.TEXT, "A machine to submit from, as `ssh` names it. The batch lives there.")
    home: str | None = option(settings.TEXT, "pacecar's home on the `host`. Default: `~/.pacecar`.")
    ssh_options: list[str] = option(settings.TEXTS, "Arguments for `ssh`, such as `[-p, '2222']`.", default=[])

    @classmethod
    def of_pool(cls, pool: Pool) -> Self:
        """Return those of a plan's stored pool settings that this class declares, with their variables expanded."""
        pool = pool.expanded(lambda name: os.environ.get(name, ""))  # only what starts workers checks that they are set
        return cls.of(**{key: value for key, value in pool.settings.items() if key in cls.declared()})


class Engine(ABC):
    """Starts and ends the workers of one pool of one batch. A worker is `main` of worker/agent.py, run somewhere.

    For each worker the supervisor calls `reserve` and `start`, then `poll` at every turn, and at last `remove`. None
    of them may wait. Tasks, logs and results travel through the batch folder, so an engine never sees them.

    Only workers that start at once need a subclass of their own, as in local.py. For a cluster, write a `Scheduler`
    (scheduler.py), which `Cluster` (cluster.py) drives.
    """

    OPTIONS: ClassVar[type[PoolOptions]] = PoolOptions  # the keys that its pools take
    CAPABILITIES: ClassVar[Capabilities] = Capabilities(gpus=True, named_resources=True, cluster=False)

    def __init__(self, folder: Folder, pool: Pool) -> None:
        self.folder, self.pool = folder, pool
        # Set when the supervisor runs inside the caller. It returns the current revision's function and inputs.
        self.memory: Callable[[], InMemory] | None = None

    @classmethod
    def shares_files(cls, pool: Pool) -> bool:
        """Return whether the pool's workers see the batch folder and the working folder."""
        return True

    @classmethod
    def check(cls, pool: Pool, job: Job) -> None:
        """Raise ValueError for a job that could never run on this pool."""
        cls.CAPABILITIES.check(job.resources)

    @classmethod  # noqa: B027
    def check_tools(cls, pool: Pool) -> None:
        """Raise ValueError if this machine cannot reach the engine."""

    @classmethod
    def host_supervisor(cls, folder: Folder, pool: Pool) -> bool:
        """Queue a job that takes over from the supervisor on this machine. Return whether the pool asks for one."""
        return False

    def accepted(self, worker: str) -> float | None:
        """Return when the cluster took the worker's request, if this process made it."""
        return None

    def preview(self, request: Request) -> str | None:
        """Return exactly what would be submitted, for `--dry-run`. Change nothing."""
        return None

    @abstractmethod
    def reserve(self, request: Request) -> Blocked | None:
        """Set resources aside for a worker, or return why that cannot be done yet."""

    @abstractmethod
    def start(self, request: Request) -> Started:
        """Start the worker that `reserve` allowed, without waiting for it."""

    @abstractmethod
    def adopt(self, worker: str, resources: Resources, handle: dict[str, Any] | None, secrets: list[str]) -> None:
        """Take on a worker that an earlier supervisor started, or meant to start."""

    @abstractmethod
    def poll(self, workers: list[str], urgent: bool) -> dict[str, Status]:
        """Return what is known of the workers, without waiting. `urgent` means that one is ending, and why matters."""

    @abstractmethod
    def remove(self, worker: str, clean: bool) -> None:
        """Free the worker's resources. Unless it left cleanly, end it and all that it started."""

    def sweep(self, workers: list[str]) -> None:  # noqa: B027
        """Finish removing these workers, in case an earlier supervisor died before that was done."""

    def close(self, wait: bool) -> bool:
        """Return whether nothing is left of the workers that were removed. With `wait`, give that some time."""
        return True
