"""What the parts of an agent share: the worker's context, and the context of the job that it runs."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pacecar.core import database_url, processes
from pacecar.core.folder import Folder
from pacecar.core.plan import JobSpec
from pacecar.core.processes import ProcessIdentity
from pacecar.worker import entry_points, trackers
from pacecar.worker.mailbox import Outbox
from pacecar.worker.masking import Masker

if TYPE_CHECKING:
    from pacecar.worker.attempt import LiveAttempt
    from pacecar.worker.environments import Found

# Set for each attempt. A batch that is started inside a task must not pass that task's values on.
TASK_VARIABLES = (
    "PACECAR_ATTEMPT",
    "PACECAR_BATCH",
    "PACECAR_CHECKPOINT_DIR",
    "PACECAR_EVENTS",
    "PACECAR_FOLDER",
    "PACECAR_NEEDS_DIR",
    "PACECAR_OUTPUT_DIR",
    "PACECAR_TASK",
    "TEST_OUTPUT_JSON",
)


@dataclass(frozen=True)
class WorkerContext:
    """What stays the same for a worker's whole life."""

    folder: Folder
    id: str
    outbox: Outbox
    adopts_orphans: bool = False  # this process adopts its orphaned descendants, and has no other children
    leases: tuple[int, ...] = ()  # open files, which tasks inherit so that a lease lasts as long as any user
    cluster: bool = False  # an engine may signal its tasks as well as its agent
    logs_apart: bool = False  # all output goes to segments, so that the journal can travel without it

    @property
    def tag(self) -> str:
        return worker_tag(self.folder, self.id)


def worker_tag(folder: Folder, worker: str) -> str:
    """Return the value in `PACECAR_LINEAGE` by which the worker's processes can be found."""
    return f"{folder.id}.{folder.place}/{worker}"


def record_child(worker: WorkerContext, pid: int) -> None:
    """Note the agent's newest child in the batch folder, for `kill_leftovers`."""
    with (
        contextlib.suppress(OSError),
        open(os.open(worker.folder.child(worker.id), os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file,
    ):
        file.write(json.dumps([worker.tag, ProcessIdentity.of(pid)]).ljust(400).encode())


def kill_leftovers(folder: Folder, worker: str) -> None:
    """Kill what a dead or silent agent left: its tagged processes, and its last child, which may lack the tag."""
    groups = []
    with contextlib.suppress(OSError, ValueError):
        tag, child = json.loads(folder.child(worker).read_bytes())
        groups = [child[1]] if tag == worker_tag(folder, worker) and ProcessIdentity(*child).alive() else []
    processes.kill_tagged(worker_tag(folder, worker), groups)


def _database_passwords() -> list[str]:
    """Return the passwords in PACECAR_DB, which tasks inherit. A short one is too like ordinary text to mask."""
    return [password for password in database_url.passwords() if len(password) >= 8]


class JobContext:
    """A `JobSpec` made ready for this worker: absolute paths, the tasks' environment, and the secrets to mask."""

    def __init__(self, worker: WorkerContext, spec: JobSpec) -> None:
        self.worker = worker
        root, job = worker.folder.path, spec.job
        call = job.call and replace(job.call, path=[os.path.join(root, entry) for entry in job.call.path])
        self.job = job = replace(job, cwd=os.path.join(root, job.cwd), call=call)
        self.limits, self.eval_config = spec.limits, spec.eval_config
        self.masker = Masker([*(os.environ.get(name, "") for name in spec.secrets), *_database_passwords()])
        # Bytes of a call's output that may go straight into its ending, where nothing masks or limits them.
        self.most_buffered = 0 if self.masker else min(16 << 10, spec.limits.log_head, spec.limits.events)
        env = spec.defaults | {name: value for name, value in os.environ.items() if name not in TASK_VARIABLES}
        env = {name: value for name, value in env.items() if not trackers.is_inherited(name, value)}
        env |= {"PYTHONUNBUFFERED": "1", "PWD": job.cwd} | job.env | spec.env
        env |= {"PACECAR_BATCH": worker.folder.id, "PACECAR_EVENTS": str(worker.folder.events(worker.id))}
        env["PACECAR_SECRETS"] = " ".join(spec.secrets)
        if job.resume_trackers:
            env[trackers.RESUME] = "1"
        if spec.needs:
            env["PACECAR_NEEDS_DIR"] = os.path.join(root, spec.needs)
        if own := [os.path.normpath(os.path.join(root, entry)) for entry in spec.import_path]:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*own, env.get("PYTHONPATH")]))
        if job.command is not None:
            # Both last, as fallbacks: a script can import pacecar, and `python` exists, whatever is activated.
            library = spec.library or str(processes.PACKAGE.parent)
            plugins = entry_points.wheel(Path(spec.library or root))
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), library, plugins]))
            env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), os.path.dirname(sys.executable)])
        self.env = processes.with_tag(env, worker.tag)
        self.environments = spec.environments or _own_environments()
        self.lacks_environment = job.environment is not None
        self.opened: dict[int, LiveAttempt] = {}  # by task: an attempt that began with preparing the environment

    def enter(self, found: Found) -> None:
        """Have the job's tasks run in its environment, as if that had been activated."""
        assert self.job.environment
        env, own_code = self.env, [os.path.join(self.job.cwd, entry) for entry in self.job.environment.path]
        if found["programs"]:
            env["PATH"] = os.pathsep.join([*found["programs"], env.get("PATH", os.defpath)])
            env.pop("VIRTUAL_ENV", None)
            env |= {"VIRTUAL_ENV": found["venv"]} if found["venv"] else {}
        if own_code:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*own_code, env.get("PYTHONPATH")]))
        if call := self.job.call:
            self.job = replace(self.job, call=replace(call, python=found["python"]))
        self.lacks_environment = False


def _own_environments() -> str:
    """Return where a machine that has no home of ours keeps environments. In a container, HOME may be read-only."""
    home = os.path.expanduser("~")
    if os.access(home, os.W_OK):
        return os.path.join(home, ".cache/pacecar/environments")
    return os.path.abspath("environments")
