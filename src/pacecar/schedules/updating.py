"""Runs a suite's `update` command, before a scheduled run."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from typing import Any

from pacecar.core.errors import ConfigError
from pacecar.core.units import show_duration
from pacecar.schedules.timetable import Timetable
from pacecar.submit import recipients
from pacecar.submit.config import Config
from pacecar.suite import alerting, compile
from pacecar.verdicts import explain
from pacecar.worker.commands import argv_for
from pacecar.worker.masking import Masker

_TIMEOUT = 900.0


def update(table: Timetable) -> None:
    if not (command := table.suite.get("update")):
        return
    env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    with tempfile.TemporaryFile() as log:
        try:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(
                argv_for(command, env), cwd=table.path.parent, env=env, start_new_session=True, **streams
            )
        except OSError as error:
            raise ConfigError(f"`update` cannot be run: {error.strerror}") from None
        try:
            status = process.wait(_TIMEOUT)
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if isinstance(error, subprocess.TimeoutExpired):
                raise ConfigError(f"`update` had not ended after {show_duration(_TIMEOUT)}") from None
            raise
        log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 20)))
        if status:
            reason = explain.explain(_masked(table, log.read().decode(errors="replace"))).reason
            raise ConfigError(f"`update` failed with exit {status}: {reason}".removesuffix(": "))


def _masked(table: Timetable, text: str) -> str:
    """git quotes a remote's address, which may hold a token."""
    merged = compile.merged_jobs(table.suite, {})
    names = [name for values in merged.values() for name in values.get("secrets", ())]
    for typed in {one for own in alerting.typed_recipients(table.suite, merged, [], False).values() for one in own}:
        with contextlib.suppress(ConfigError):
            names += recipients.variables([typed], Config())
    return str(Masker(os.environ.get(name, "") for name in names).mask_values(re.sub(r"//[^/\s@]+@", "//***@", text)))
