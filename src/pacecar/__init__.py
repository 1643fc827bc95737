"""Run a batch of ML jobs, watch each one live, and know whether it got worse.

PYTEST_DONT_REWRITE: without this word, pytest warns when it starts after a plug-in's package has been imported.
"""

import sys

__version__ = "0.2.0"

if sys.platform == "win32":
    raise ImportError("pacecar needs Linux or macOS. On Windows, install and run it inside WSL 2.")

# Names resolve on first use: every worker and every task imports this package, and most need one corner of it.
# Pickles refer to these as `pacecar.NAME`, so that their modules can move. That is why some are not in `__all__`.
_MODULES = {
    "analysis.trends": ("Change", "Judgement", "find_changes", "judge"),
    "client.api": ("batches", "load", "map", "run", "starmap"),
    "client.batch": ("Batch", "_Status"),
    "client.executor": ("Executor",),
    "client.search": ("search",),
    "client.task": ("Record", "Task"),
    "core.errors": ("ConfigError", "PacecarError", "TaskFailed"),
    "core.folder": ("Folder",),
    "evals.api": ("aevaluate", "compare", "evaluate", "read_evaluation"),
    "evals.comparison": ("Comparison", "Evaluations", "Pair"),
    "evals.evaluation": ("Evaluation",),
    "evals.groups": ("Group", "Sample"),
    "evals.testing": ("evaluation_test",),
    "store.home": ("Header",),
    "worker.api": ("checkpoint_dir", "log", "output_dir", "params", "phase", "progress", "requeue", "track"),
}

__all__ = [
    "Batch",
    "Change",
    "Comparison",
    "ConfigError",
    "Evaluation",
    "Executor",
    "Group",
    "Judgement",
    "PacecarError",
    "Sample",
    "Task",
    "TaskFailed",
    "aevaluate",
    "batches",
    "checkpoint_dir",
    "compare",
    "evaluate",
    "evaluation_test",
    "find_changes",
    "judge",
    "load",
    "log",
    "map",
    "output_dir",
    "params",
    "phase",
    "progress",
    "read_evaluation",
    "requeue",
    "run",
    "search",
    "starmap",
    "track",
]

TYPE_CHECKING = False  # type checkers take this name as true; importing `typing` would double the import time
if TYPE_CHECKING:
    from pacecar.analysis.trends import Change, Judgement, find_changes, judge
    from pacecar.client.api import batches, load, map, run, starmap
    from pacecar.client.batch import Batch
    from pacecar.client.executor import Executor
    from pacecar.client.search import search
    from pacecar.client.task import Task
    from pacecar.core.errors import ConfigError, PacecarError, TaskFailed
    from pacecar.evals.api import aevaluate, compare, evaluate, read_evaluation
    from pacecar.evals.comparison import Comparison
    from pacecar.evals.evaluation import Evaluation
    from pacecar.evals.groups import Group, Sample
    from pacecar.evals.testing import evaluation_test
    from pacecar.worker.api import checkpoint_dir, log, output_dir, params, phase, progress, requeue, track
else:

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(__import__(f"pacecar.{module}", fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'pacecar' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]

    class _RetiredModules:
        """The last finder, so it is asked only for a module that does not exist. See `core/compat.py`."""

        @staticmethod
        def find_spec(name, path=None, target=None):
            if name.startswith("pacecar."):
                return __import__("pacecar.core.compat", fromlist=["find_spec"]).find_spec(name)
            return None

    sys.meta_path.append(_RetiredModules)
