"""The engines by name: our own, and then plug-ins. Each is imported only when a pool uses it."""

from __future__ import annotations

import functools
import importlib

from pacecar.core.errors import ConfigError
from pacecar.core.plan import Job, Plan
from pacecar.engines.base import Engine

# An engine's name in a pool is also its module's name in this package. The value is its class in that module.
_CLASSES = {
    "local": "Local",
    "inline": "Inline",
    "slurm": "Slurm",
    "kubernetes": "Kubernetes",
    "htcondor": "HTCondor",
    "ray": "Ray",
}
NAMES = tuple(_CLASSES)  # our own. Looking for plug-ins reads every installed package, so it is done only for others


def names() -> tuple[str, ...]:
    """Return the names of all engines, with those of the installed plug-ins."""
    from pacecar.engines import plugins

    return tuple(dict.fromkeys([*NAMES, *plugins.installed()]))


def exists(name: object) -> bool:
    return name in NAMES or name in names()


@functools.cache
def engine_class(name: str) -> type[Engine]:
    """Return the engine of this name. Raise ConfigError for a plug-in that is missing, broken or ambiguous."""
    if name not in _CLASSES:
        from pacecar.engines import plugins

        return plugins.load(name)
    engine: type[Engine] = getattr(importlib.import_module(f"pacecar.engines.{name}"), _CLASSES[name])
    return engine


def problems() -> list[str]:
    """Load every plug-in, and return a sentence for each that cannot be used."""
    from pacecar.engines import plugins

    found = []
    for name, claims in plugins.installed().items():
        try:
            if name in NAMES:
                found.append(f"The engine {name!r} of {plugins.owners(claims)} is ignored: pacecar has its own.")
            else:
                engine_class(name)
        except ConfigError as error:
            found.append(str(error))
    return found


def is_remote(plan: Plan, job: Job) -> bool:
    """Return whether the job's workers cannot see the batch folder, so that its files must travel."""
    pool = plan.pools[job.pool]
    return not engine_class(pool.engine).shares_files(pool)
