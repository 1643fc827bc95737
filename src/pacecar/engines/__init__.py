"""Engines start workers. They know nothing of tasks, logs, retries or gates.

The names here are the interface for plug-ins, which docs/engines/writing.md explains. The modules are private.
"""

import importlib
from typing import TYPE_CHECKING

# Names resolve on first use, since a local map imports this package and needs no scheduler.
_MODULES = {
    "core.plan": ("Resources",),
    "core.settings": ("COUNT", "FLAG", "TEXT", "TEXTS", "option"),
    "engines.base": ("THROTTLED", "Capabilities", "Exit", "Status"),
    "engines.scheduler": ("ClusterOptions", "Scheduler", "SubmitError", "WorkerSpec", "call"),
}

__all__ = [
    "COUNT",
    "FLAG",
    "TEXT",
    "TEXTS",
    "THROTTLED",
    "Capabilities",
    "ClusterOptions",
    "Exit",
    "Resources",
    "Scheduler",
    "Status",
    "SubmitError",
    "WorkerSpec",
    "call",
    "option",
]

if TYPE_CHECKING:
    from pacecar.core.plan import Resources
    from pacecar.core.settings import COUNT, FLAG, TEXT, TEXTS, option
    from pacecar.engines.base import THROTTLED, Capabilities, Exit, Status
    from pacecar.engines.scheduler import ClusterOptions, Scheduler, SubmitError, WorkerSpec, call
else:

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"pacecar.{module}"), name)
        raise AttributeError(f"module 'pacecar.engines' has no attribute {name!r}")
