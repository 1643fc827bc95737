"""Finds and deletes what a home keeps only to save time: built environments, and blocks of uploaded snapshots."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from pacecar.core import archives
from pacecar.core.errors import PacecarError
from pacecar.store import home
from pacecar.store.batch_view import BatchView
from pacecar.worker.environments import BUILT


def unused(seconds: float) -> Iterator[Path]:
    """Yield what has not been used for so long. Environments are spared while any batch might run in one."""
    marks = [*home.home().glob("blocks/*"), *([] if _in_use() else home.home().glob(f"environments/*/{BUILT}"))]
    for mark in marks:
        with contextlib.suppress(OSError):
            if time.time() - mark.stat().st_mtime >= seconds:
                yield mark.parent if mark.name == BUILT else mark


def _in_use() -> bool:
    for header in home.headers() if (home.home() / "environments").exists() else ():
        with contextlib.suppress(PacecarError):
            view = None if header.folder.host.exists() else BatchView(header)
            if view and not view.ended and any(job.environment for job in view.plan.jobs):
                return True
    return False


def delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            os.unlink(path / BUILT)  # first, so that half an environment is never used
        archives.remove(path)
