"""The tasks that a suite file has today, by which health tells a removed task from one that a run left out."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path

from pacecar.client.submit.options import RunOptions
from pacecar.client.suite import compile, jobs
from pacecar.core.errors import ConfigError


def in_file(path: str) -> frozenset[str] | None:
    """Return the names as history has them, or None if the file is not on this machine or is broken."""
    try:
        return _read(path, os.stat(path).st_mtime_ns) if os.path.isfile(path) else None
    except OSError:
        return None


@lru_cache(64)
def _read(path: str, modified: int) -> frozenset[str] | None:
    try:
        defined = jobs.expand(jobs.merged(compile.read_suite(Path(path)), RunOptions()))
    except ConfigError:
        return None
    return frozenset(name for job in defined for name in ([job.name] if job.search else job.tasks))
