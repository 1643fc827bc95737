"""Keeps trouble with pacecar's own installation, as during an upgrade, from becoming a task's verdict."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from pacecar.core import processes
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder

_PATIENCE_SECONDS = 600.0
_SETTLE_SECONDS = 3.0  # for an installer to write the rest of its files


def wait_until_back(check_ownership: Callable[[], None]) -> None:
    """Start nothing while pacecar's files are gone. Running tasks go on, and are judged afterwards."""
    began = missed = time.monotonic()
    while (now := time.monotonic()) - missed < _SETTLE_SECONDS:
        if now - began > _PATIENCE_SECONDS:
            raise PacecarError(f"pacecar is no longer installed in {processes.PACKAGE.parent}. Install it again")
        check_ownership()
        missed = missed if processes.is_installed() else now
        time.sleep(0.1)


def why_helper_dies(folder: Folder, helper: str) -> str:
    """Say why a helper process keeps dying. If it lacks a package, raise that, so that the batch can be resumed."""
    lines = folder.own_log.read_text(errors="replace").splitlines()
    if lines and re.match("ModuleNotFoundError|ImportError", lines[-1]):
        raise PacecarError(f"the process that {helper} cannot load ({lines[-1][:300]}). Mend its installation")
    ending = f", which ends: {lines[-1][:300]}" if lines else ""
    return f"the process that {helper} kept dying; see {folder.own_log}{ending}"
