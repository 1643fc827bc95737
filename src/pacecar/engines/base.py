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
        settings.TEXT, "What starts the workers: `local`, `inline`, `slurm`, `kubernetes`, `htcondor` or `ray`."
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

    To add an engine:

    1. Subclass `Cluster` (cluster.py) for a scheduler, and write its `submit`, `query` and `cancel`. slurm.py is the
       shortest example. If workers cannot see the batch folder, subclass `Relayed` (relay_server.py), as kubernetes.py
       does. Subclass `Engine` itself only for workers that start at once, as in local.py.
    2. Declare the pool's keys in a subclass of `PoolOptions` or `ClusterOptions`, with no decorator. Set `OPTIONS`.
       Validation comes from that, and `make generate` writes the JSON Schema and the reference.
    3. Add the class to the table in registry.py, and its name to the description of `PoolOptions.engine`.
    4. In tests/clusters, add a script that starts the scheduler and a driver in drivers.py. Every engine must pass
       test_conformance.py there.
    """

    OPTIONS: ClassVar[type[PoolOptions]] = PoolOptions  # the keys that its pools take
    CLUSTER: ClassVar[bool] = False  # its workers queue, run on other machines, and may need installed packages
    SIGNALS_TASKS: ClassVar[bool] = False  # it may warn a task of preemption, and not the agent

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
        if job.resources.nodes > 1:
            raise ValueError(f"it asks for {job.resources.nodes} nodes, which only a Slurm pool can give")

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

    def render(self, request: Request) -> str | None:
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
