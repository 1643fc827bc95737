"""`Scheduler`: all that pacecar asks of a cluster. Plug-ins rely on these names, through `pacecar.engines`."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pacecar.core import settings
from pacecar.core.debug_log import Logger
from pacecar.core.errors import PacecarError
from pacecar.core.plan import Resources
from pacecar.core.settings import option
from pacecar.core.terminal import one_line, shorten
from pacecar.engines.base import Capabilities, Exit, PoolOptions, Status

_log = Logger(__name__)
_CALL_TIMEOUT_SECONDS = 90.0
_LONGEST_ANSWER = 1 << 16


class ClusterOptions(PoolOptions):
    """The keys of any cluster's pool."""

    setup: list[str] = option(settings.TEXTS, "Shell lines to run before the worker starts.", default=[])
    time_limit: float | None = option(settings.TIME_LIMIT, "The longest that a worker may hold its resources.")
    poll: float | None = option(settings.TIME_LIMIT, "The least time between two polls of the cluster.")


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    """One job to submit. It runs a worker, which fetches its tasks by itself."""

    batch: str  # the batch's id: ten hexadecimal digits
    worker: str  # the worker's id within the batch, such as "1-12"
    script: str  # what the job runs, on one machine
    output: Path  # the file for the script's stdout and stderr
    cwd: str  # the tasks' working folder
    resources: Resources = field(default_factory=Resources)
    time_limit: float | None = None  # the seconds that the job may run
    grace: float = 0  # the seconds that a task is given between SIGTERM and SIGKILL
    secrets: tuple[str, ...] = ()  # variables of this process that must reach the job

    @property
    def name(self) -> str:
        """A name for the job, from which `query` can tell its batch and its worker."""
        return f"pacecar-{self.batch}-{self.worker}"


class Scheduler(ABC):
    """Submits, lists and cancels the jobs of one batch. Each of its methods may block, and may raise SubmitError.

    One thread makes all the calls. A supervisor may die at any moment, and its successor makes a new object, so jobs
    must be found by what the cluster knows of them, such as their names.
    """

    TITLE: ClassVar[str] = ""  # its name in messages
    TOOLS: ClassVar[tuple[str, ...]] = ()  # commands that must be on PATH
    POLL: ClassVar[tuple[float, float]] = (2.0, 30.0)  # the least and the most seconds between two calls of `query`
    OPTIONS: ClassVar[type[PoolOptions]] = ClusterOptions  # the keys that its pools take
    CAPABILITIES: ClassVar[Capabilities] = Capabilities()

    def __init__(self, batch: str, options: ClusterOptions) -> None:
        self.batch, self.options = batch, options

    @abstractmethod
    def submit(self, spec: WorkerSpec) -> None:
        """Queue a job that runs `spec.script` at most once."""

    @abstractmethod
    def query(self) -> dict[str, Status]:
        """Return the status of each of this batch's jobs that the cluster knows, by worker, in one request."""

    @abstractmethod
    def cancel(self, workers: list[str]) -> None:
        """End these workers' jobs, whether they wait or run. Some may have ended already."""

    def render(self, spec: WorkerSpec) -> str:
        """Return what `submit` would send, for `--dry-run`. Change nothing."""
        return spec.script

    def forgotten(self, worker: str) -> Exit | None:
        """Return why a job has ended that `query` no longer lists, if the cluster can tell."""
        return None


class SubmitError(PacecarError):
    """The cluster refused, or did not answer.

    From `submit`, `cause` is "config" for a request that can never succeed, THROTTLED for one to make again later, or
    None if the job may exist all the same.
    """

    def __init__(self, message: str, cause: str | None = None) -> None:
        self.text = one_line(message, _LONGEST_ANSWER)  # to classify by: a site's banner may come before the reason
        self.cause = cause
        super().__init__(shorten(self.text, 400))


def call(
    command: Sequence[str],
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    *,
    give_up_on: re.Pattern[str] | None = None,
) -> str:
    """Run one of the cluster's commands and return its output. Raise SubmitError if it fails.

    A command whose stderr matches `give_up_on` is killed at once, and counts as having failed.
    """
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd)
    except OSError as error:
        _log.debug("`%s` could not be run", shlex.join(command))
        raise SubmitError(f"{command[0]}: {error.strerror}", "config") from None
    with process:
        out, errors = (data.decode(errors="replace") for data in _communicate(process, command, stdin, give_up_on))
    _log.debug("`%s` exited with status %d", shlex.join(command), process.returncode)
    if process.returncode:
        raise SubmitError(errors.strip() or out.strip() or f"{command[0]} exited with {process.returncode}")
    return out


def _communicate(
    process: subprocess.Popen[bytes], command: Sequence[str], stdin: str, give_up_on: re.Pattern[str] | None
) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + _CALL_TIMEOUT_SECONDS
    unsent: bytes | None = os.fsencode(stdin)
    while True:
        try:
            return process.communicate(unsent, timeout=0.1 if give_up_on else _CALL_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as so_far:
            unsent, said = None, (so_far.stderr or b"").decode(errors="replace")
        if not (give_up_on and give_up_on.search(said)):
            if time.monotonic() < deadline:
                continue
            said = f"{command[0]} did not answer within {_CALL_TIMEOUT_SECONDS:g} seconds"
        process.kill()
        _log.debug("`%s` was given up", shlex.join(command))
        raise SubmitError(said)
