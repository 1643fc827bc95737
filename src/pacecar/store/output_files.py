"""Lists and opens the files in an attempt's output folder. A task made them, so no link among them is followed."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pacecar.core.errors import ConfigError, PacecarError
from pacecar.store.task_view import TaskView


def of_attempt(task: TaskView, attempt: int) -> Iterator[tuple[str, int]]:
    """List an attempt's files as `files` does, without fetching any from its batch's host."""
    folder, mirror = task.batch.folder.output(task.id, attempt), task.batch.mirror
    if mirror:
        with contextlib.suppress(PacecarError):  # then only those that were fetched can be had
            top = f"{task.batch.folder.name_of(folder)}/"
            return iter([(entry.name.removeprefix(top), entry.size) for entry in mirror.files(folder)[0]])
    return files(folder)


def open_of_attempt(task: TaskView, attempt: int, name: str) -> BinaryIO:
    """Open one of an attempt's files, and fetch only that from its batch's host."""
    folder = task.batch.folder.output(task.id, attempt)
    if task.batch.mirror and any(name == listed for listed, _ in of_attempt(task, attempt)):
        task.batch.fetched(folder / name)
    return open_file(folder, name)


def files(folder: Path) -> Iterator[tuple[str, int]]:
    """Yield each plain file's path within the folder, and its size."""
    for above, folders, names in () if folder.is_symlink() else os.walk(folder):
        folders.sort()
        for path in (Path(above, name) for name in sorted(names)):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((found := path.lstat()).st_mode):
                    yield str(path.relative_to(folder)), found.st_size


def open_file(folder: Path, name: str) -> BinaryIO:
    """Open a file one folder at a time, so that a running task cannot swap a link in after a check."""
    missing, parts = ConfigError(f"The task's output folder has no file {name!r}."), name.split("/")
    if {"", ".", ".."} & set(parts):
        raise missing
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe would block
    try:
        with contextlib.ExitStack() as opened:
            opened.callback(os.close, fd := os.open(folder, flags))
            for part in parts:
                opened.callback(os.close, fd := os.open(part, flags, dir_fd=fd))
            if stat.S_ISREG(os.fstat(fd).st_mode):
                return os.fdopen(os.dup(fd), "rb")
    except (OSError, ValueError):
        pass
    raise missing
