"""The requests by which a client keeps its copy of a batch folder up to date. Each public method is one."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pacecar.core import archives, journal, nfs
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder
from pacecar.core.messages import pack_blobs
from pacecar.store import file_metrics, home, ledger, plans
from pacecar.store.batch_view import BatchView
from pacecar.store.hosts import transfer
from pacecar.store.hosts.wire import Entry
from pacecar.store.task_view import TaskView

_STARTING_SECONDS = 300.0  # from a batch's header to its first ledger


def folder_of(batch: str) -> Folder:
    if not batch.isalnum():
        raise PacecarError(f"{batch!r} is no batch's id.")
    return Folder(home.home() / "batches" / batch)


def view_of(batch: str) -> BatchView:
    view = _views(batch)
    view.refresh()
    return view


@functools.lru_cache(maxsize=64)
def _views(batch: str) -> BatchView:
    return BatchView(home.read_header(folder_of(batch)))


def _entries(folder: Folder, paths: Iterator[Path]) -> Iterator[Entry]:
    networked = nfs.is_networked(folder.path)
    for path in paths:
        if networked:  # or its size may be a minute old
            nfs.refresh(path)
        with contextlib.suppress(OSError):
            if stat.S_ISREG((found := path.stat()).st_mode):
                version = found.st_size, found.st_mtime_ns, found.st_ino
                yield Entry(folder.name_of(path), *version, bool(found.st_mode & stat.S_IXUSR))


class Files:
    def __init__(self) -> None:
        self._listed: dict[str, tuple[str, set[Entry]]] = {}  # by batch: the last cursor, and what it stands for
        self._read: set[tuple[str, int, int]] = set()  # the ended attempts whose metric files have been read

    def changes(self, batch: str, cursor: str | None) -> dict[str, Any]:
        """Return the batch's state, and the files that have changed since the reply that had this cursor."""
        if not home.is_batch(folder := folder_of(batch)):
            return {"missing": not _may_yet_start(folder), "files": [], "orphaned": None, "ended": False, "cursor": ""}
        # In this order, so that each step covers all that the one before it refers to.
        view = view_of(batch)
        ended = view.ended and view.state.revision == plans.newest(folder, view.plan.revision)
        reply = {"missing": False, "orphaned": view.why_orphaned() if view.orphaned else None, "ended": ended}
        found = set(_entries(folder, folder.path.glob("ledgers/[0-9]*.journal")))
        self._read_metric_files(view_of(batch))
        patterns = ["packages.json", "plans/[!.]*", "workers/*.journal", "segments/*/[0-9]*", "readings/[!.]*"]
        patterns += ["results/[!.]*.pickle", "results/[!.]*.messages"] * view.kind.scored  # viewers show these
        paths = (path for pattern in patterns for path in folder.path.glob(pattern) if path.suffix != ".zip")
        found.update(_entries(folder, paths))
        last_cursor, known = self._listed.get(batch, ("", set()))
        self._listed[batch] = (new_cursor := os.urandom(8).hex()), set() if ended else found
        return reply | {"files": sorted(found - known if cursor == last_cursor else found), "cursor": new_cursor}

    def _read_metric_files(self, view: BatchView) -> None:
        """Cache the readings of ended attempts' metric files, which travel in place of the files."""
        for path in (path for place in ("outputs", "kept") for path in (view.folder.path / place).glob("*.*")):
            if not (match := re.fullmatch(r"(\d+)\.(\d+)", path.name)):
                continue
            task_id, number = int(match[1]), int(match[2])
            if (view.id, task_id, number) in self._read or (index := view.plan.task_of(task_id)) is None:
                continue
            task = TaskView(view, index)
            if number <= len(task.attempts) and (ending := task.ending(number)):
                file_metrics.load(view.folder, task_id, number, ending)
                self._read.add((view.id, task_id, number))

    def reading(self, batch: str, task: int, attempt: int) -> bytes:
        """Read the metric files of an attempt that has no ending."""
        metrics = file_metrics.load(folder_of(batch), task, attempt, None)
        return file_metrics.encode(metrics) if metrics else b""

    def files(self, batch: str, top: str) -> dict[str, Any]:
        """List the files at or under a path. A link is followed only as far as it stays in the batch's folder."""
        folder = folder_of(batch)
        if not home.is_batch(folder):
            raise PacecarError(f"batch {batch} has been deleted there. To delete the copy, run: pacecar rm {batch}")
        nfs.refresh((folder.path / top).parent)
        real, links = folder.path.resolve(), []

        def is_inside(path: Path) -> bool:
            if not (inside := path.resolve().is_relative_to(real)):
                links.append(folder.name_of(path))
            return inside

        paths = (path for path, _ in archives.walk(folder.path / top, top, follow=is_inside))
        return {"files": list(_entries(folder, paths)), "links": links, "is_folder": (folder.path / top).is_dir()}

    def read(self, batch: str, spans: list[tuple[str, int, int, int]]) -> bytes:
        """Return parts of files. That of a file which is gone, or is another one by now, is empty."""
        folder, parts = folder_of(batch), []
        for name, inode, start, stop in spans:
            try:
                part = transfer.read_part(path := folder.path / name, start, stop)
                parts.append(part if path.stat().st_ino == inode else b"")
            except FileNotFoundError:
                parts.append(b"")
            except OSError as error:
                raise PacecarError(f"{folder.path / name} cannot be read: {error.strerror}.") from None
        return pack_blobs(parts)

    def watch(self, batch: str, task: int) -> None:
        for index in (view := view_of(batch)).plan.tasks_of([task]):
            TaskView(view, index).ask_for_output()

    def lost_passes(self, batch: str) -> list[int]:
        return view_of(batch).lost_passes()


def _may_yet_start(folder: Folder) -> bool:
    """Tell whether the batch is starting. If it is not, make sure that a request which is still on its way fails."""
    with contextlib.suppress(FileExistsError, FileNotFoundError):
        journal.publish(folder.header, b"")
    return transfer.size_of(folder.header) > 0 and ledger.file_age(folder.header) < _STARTING_SECONDS
