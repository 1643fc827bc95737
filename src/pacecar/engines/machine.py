"""What this machine has, and how a pool's workers share it."""

from __future__ import annotations

import functools
import itertools
import os
from dataclasses import dataclass, field
from typing import NamedTuple

from pacecar.core import hardware
from pacecar.core.plan import Resources
from pacecar.core.units import show_size

EPSILON = 1e-6  # three thirds make a whole


class Gpu(NamedTuple):
    name: str  # as CUDA_VISIBLE_DEVICES spells it
    key: str  # the same for one device however it is spelled


def cpus() -> float:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, hardware.cgroup_cpu_limit() or cores)


def memory() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(total, hardware.cgroup_memory_limit() or total)


def gpus() -> list[Gpu]:
    return _gpus(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("PATH"))


@functools.cache
def _gpus(visible: str | None, path: str | None) -> list[Gpu]:
    rows = hardware.query_gpus("index", "uuid")
    if visible is None:
        return [Gpu(index, uuid) for index, uuid in rows]
    # CUDA ignores everything from the first entry that names no device, such as "-1".
    names = itertools.takewhile(
        lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), map(str.strip, visible.split(","))
    )
    return [
        Gpu(name, next((uuid for index, uuid in rows if hardware.is_gpu(name, index, uuid)), name))
        for name in dict.fromkeys(names)
    ]


@dataclass
class Capacity:
    """What a pool may use of the machine, and what its workers hold of that."""

    total: dict[str, float]
    held: dict[str, dict[str, float]] = field(default_factory=dict)

    def check(self, resources: Resources) -> None:
        for name, amount in _amounts(resources).items():
            if amount > (most := self.total.get(name, 0)) + EPSILON:
                fix = f"`{name}`" if name in ("cpus", "memory") else f"`resources: {{{name}: N}}`"
                raise ValueError(
                    f"it asks for {show(name, amount)}, but the pool has {show(name, most)}, so it could never "
                    f"start. Ask for less, or set {fix} on the pool"
                )

    def lacking(self, resources: Resources, limited: bool) -> str | None:
        """Return the resource that is not free for one more worker, in words, or None."""
        for name, amount in self._needs(resources, limited).items():
            if sum(held.get(name, 0) for held in self.held.values()) + amount > self.total.get(name, 0) + EPSILON:
                return show(name, amount)
        return None

    def hold(self, worker: str, resources: Resources, limited: bool) -> None:
        self.held[worker] = self._needs(resources, limited)

    def _needs(self, resources: Resources, limited: bool) -> dict[str, float]:
        # A task that says nothing takes a CPU, unless something else already bounds how many run.
        default = 0 if limited or resources.gpus else min(1, self.total["cpus"])
        return {name: amount for name, amount in ({"cpus": default} | _amounts(resources)).items() if amount}


def _amounts(resources: Resources) -> dict[str, float]:
    asked = {"cpus": resources.cpus, "memory": resources.memory, **resources.named}
    return {name: amount for name, amount in asked.items() if amount is not None}


def show(name: str, amount: float) -> str:
    if name == "memory":
        return f"{show_size(amount)} of memory"
    if name == "gpus":
        return f"{amount:g} GPU" + "s" * (amount > 1)
    return f"{amount:g} " + ("CPU" + "s" * (amount != 1) if name == "cpus" else name)
