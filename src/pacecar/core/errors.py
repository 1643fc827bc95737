"""The exception tree, and the wording that many errors share."""

from __future__ import annotations

import errno
import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any


class PacecarError(Exception):
    """Base of every error that pacecar raises on purpose."""


class ConfigError(PacecarError):
    """Bad usage or configuration. Nothing was run."""


class HostError(PacecarError):
    """A pool's `host` cannot be reached or used."""


class NeverStarted(PacecarError):
    """A batch's submission was cut off before its host had started it."""


class TaskFailed(PacecarError):
    """A task did not pass. It has `task`, and `traceback` as text.

    `__cause__` is the task's own exception, where that can be rebuilt.
    """

    def __init__(self, message: str, task: Any = None, traceback: str | None = None) -> None:
        super().__init__(message)
        self.task = task
        self.traceback = traceback


def warn(message: str) -> None:
    """Issue a warning that points at the user's own line, however deep the call is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("pacecar", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def nearest(word: str, known: Iterable[str], most: int = 3) -> list[str]:
    import difflib

    names = [str(name) for name in known]
    close = difflib.get_close_matches(word, names, most, 0.6)
    alike = [name for name in names if word and (word.lower() in name.lower() or name.lower() == word.lower())]
    return list(dict.fromkeys(close + alike))[:most]


def suggest(word: str, known: Iterable[str], plural: str, most: int = 30) -> str:
    """Return the sentence that follows "unknown X": the nearest names, or else the first few that exist."""
    names = list(known)
    if close := nearest(word, names):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    if not names:
        return f"There are no {plural}."
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"The {plural} are: {', '.join(names[:most])}{more}."


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise ConfigError("The working folder has been deleted. Change to one that exists.") from None


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cannot_write(error: OSError, where: object) -> str:
    if is_disk_full(error):
        return f"the disk that holds {where} is full ({error.strerror}). Free some space: `pacecar gc` may help"
    return f"cannot write to {where}: {error.strerror or error}"
