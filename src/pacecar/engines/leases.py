"""How batches share one machine: all of them its GPUs, and those of one home its CPUs and memory.

A lease is a file that names shares. It holds while it is locked, and the lock lasts as long as any process has the file
open: so it outlives a dead supervisor, and never outlives the task.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import math
import os
import time
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from pacecar.core import processes
from pacecar.core.folder import Folder
from pacecar.core.plan import Resources
from pacecar.engines import machine
from pacecar.engines.base import Blocked
from pacecar.engines.machine import EPSILON, Gpu

_WANTED_SECONDS = 2.0  # a batch that waits says so at every turn

Shares = dict[str, float]


class Lease(NamedTuple):
    gpus: list[Gpu]
    fd: int


def _folder() -> Path:
    # Not TMPDIR, which differs between users and jobs; not the home, which may be shared by many machines.
    path = Path(os.environ.get("PACECAR_LEASE_DIR") or "/tmp/pacecar-gpu-leases")
    with contextlib.suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(0o1777)
    return path


def take(batch: Folder, wanted: Resources, gpus: list[Gpu], pool_has: dict[str, float]) -> Lease | Blocked | None:
    """Lease what a worker asks for, or say who holds it. Return None if it asks for nothing that batches share."""
    # A batch that a task has started is part of that task, and would wait for ever for what the task holds.
    asked = {} if processes.LINEAGE in os.environ else {"cpus": wanted.cpus, "memory": wanted.memory}
    amounts = {name: amount for name, amount in asked.items() if amount}
    if not (amounts or wanted.gpus):
        return None
    try:
        mutex = os.open(_folder(), os.O_RDONLY)
        try:
            fcntl.flock(mutex, fcntl.LOCK_EX | fcntl.LOCK_NB)  # never wait: its holder may be stopped
            return _take(batch, amounts, wanted.gpus or 0, gpus, pool_has)
        finally:
            os.close(mutex)
    except BlockingIOError:
        return Blocked("waiting for another batch to take its turn")
    except OSError:
        if wanted.gpus:
            raise
        return None  # with a full or read-only /tmp, it is better to run than not


def _take(batch: Folder, amounts: Shares, count: float, gpus: list[Gpu], pool_has: Shares) -> Lease | Blocked:
    held = list(filter(None, map(_read, _folder().glob("*.lease"))))
    used = {key: sum(shares.get(key, 0) for _, shares in held) for _, shares in held for key in shares}

    def holders(*keys: str) -> set[str]:
        return {holder for holder, shares in held if shares.keys() & keys}

    has, scope = {"cpus": machine.cpus(), "memory": machine.memory()}, _scope(batch)
    shares = {f"{scope} {name}": amount for name, amount in amounts.items()}
    for (name, amount), key in zip(amounts.items(), shares, strict=True):
        if holders(key) - {batch.id} and used[key] + amount > max(has[name], pool_has[name]) + EPSILON:
            return _blocked(machine.show(name, amount), holders(key), batch.id)
    chosen = _choose_gpus(gpus, used, count) if count else []
    if count and not chosen:
        return _blocked(machine.show("gpus", count), holders(*(gpu.key for gpu in gpus)), batch.id)
    fd = os.open(_folder() / f"{os.urandom(8).hex()}.lease", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.fchmod(fd, 0o644)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.write(fd, json.dumps([batch.id, shares | {gpu.key: min(count, 1) for gpu in chosen}]).encode())
    return Lease(chosen, fd)


def _scope(batch: Folder) -> str:
    """Name the batches that count together. Two allocations of a cluster on one node each have their own cores."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return f"{crc32(ascii([os.path.realpath(batch.path.parent), cores]).encode()):08x}"


def _blocked(what: str, holders: set[str], batch: str) -> Blocked:
    if not (others := sorted(holders - {batch})):
        return Blocked(f"waiting for {what}")
    with contextlib.suppress(OSError):
        _wanted().touch()
    return Blocked(f"waiting for {what}, held by batch {', '.join(others)}", outside=batch not in holders)


def _wanted() -> Path:
    return _folder() / f"wanted-by-{os.getuid()}"


def are_wanted() -> bool:
    """Tell whether one of this user's batches is waiting for what another holds."""
    try:
        return time.time() - _wanted().stat().st_mtime < _WANTED_SECONDS
    except OSError:
        return False


def _choose_gpus(gpus: list[Gpu], used: Shares, amount: float) -> list[Gpu]:
    """Return GPUs with room for the amount, or none. Fractions fill the fullest device first, to keep others whole."""
    share, count = min(amount, 1), math.ceil(amount)
    free = [gpu for gpu in gpus if used.get(gpu.key, 0) + share <= 1 + EPSILON]
    return sorted(free, key=lambda gpu: -used.get(gpu.key, 0))[:count] if len(free) >= count else []


def _read(path: Path) -> tuple[str, Shares] | None:
    """Return a lease's batch and shares. Remove a lease that has lapsed."""
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                holder, shares = json.loads(file.read(1 << 16))
                return str(holder), {key: float(share) for key, share in shares.items()}
        path.unlink()
    return None
