"""The entry point of a detached supervisor. Queued Slurm jobs name it, so it cannot move."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
from pathlib import Path

from pacecar.core.folder import Folder
from pacecar.engines.registry import engine_class
from pacecar.supervisor.launch import READY
from pacecar.supervisor.loop import supervise

_OPEN_FILES = 10240  # two for each worker. macOS may refuse more


def main(folder_path: str, role: str = "detached") -> None:
    if role == "detached":
        if not os.read(0, len(READY)) or os.fork():  # it forks so that the submitter has no child to reap
            os._exit(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard))

    def ready(problem: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # the submitter may be dead, which changes nothing
            os.write(1, problem.encode(errors="replace") or READY)
        os.dup2(2, 1)

    folder = Folder(Path(folder_path))
    os.environ["PACECAR_HOME"] = str(folder.path.parent.parent)
    supervise(folder, lambda pool: engine_class(pool.engine)(folder, pool), channel=None, ready=ready)
    os._exit(0)  # all is on record, and an engine's library may be slow to shut down
