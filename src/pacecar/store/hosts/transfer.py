"""Copies files between a batch folder on a host and its local copy. A transfer that is cut goes on where it stopped."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pacecar.core.errors import HostError
from pacecar.core.folder import Folder
from pacecar.core.journal import to_json
from pacecar.core.messages import pack_blobs, unpack_blobs
from pacecar.core.plan import APPENDED
from pacecar.core.terminal import is_terminal
from pacecar.core.units import show_size
from pacecar.store.hosts import wire
from pacecar.store.hosts.connection import Connection
from pacecar.store.hosts.wire import Entry

Span = tuple[Entry, int, int]


def entries(connection: Connection, rows: Iterable[list[object]], is_expected: Callable[[str], object]) -> list[Entry]:
    """Parse the host's list of files. Refuse a name that was not asked for, or that could leave the folder."""
    found = [Entry._make(row) for row in rows]
    for entry in found:
        if {"", ".", ".."} & set(entry.name.split("/")) or "\0" in entry.name or not is_expected(entry.name):
            raise HostError(f"{connection.host.name} named a file that is not the batch's: {entry.name[:200]!r}.")
    return found


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def is_current(folder: Folder, entry: Entry) -> bool:
    try:
        found = (folder.path / entry.name).stat()
    except OSError:
        return False
    return found.st_size == entry.size and abs(found.st_mtime_ns - entry.modified) < 1000  # some disks keep less


def download(
    connection: Connection, folder: Folder, wanted: list[Entry], patient: bool, grows: Callable[[str], object]
) -> list[Entry]:
    """Fetch files in order, and return those that were replaced or deleted meanwhile.

    A file that `grows` is continued in place. Any other appears only when it is whole.
    """
    folder.partial.mkdir(exist_ok=True)
    targets: dict[Entry, Path] = {}
    for entry in wanted:
        path = folder.path / entry.name
        in_place = grows(entry.name) and 0 < size_of(path) <= entry.size
        version = [entry.name, entry.inode] if grows(entry.name) else entry
        targets[entry] = path if in_place else folder.partial / hashlib.sha256(to_json(version)).hexdigest()[:32]
    changed: list[Entry] = []
    lacking = [(one, min(size_of(path), one.size), one.size) for one, path in targets.items()]
    for group in _with_progress(connection, lacking) if patient else wire.in_chunks(lacking):
        spans = [[entry.name, entry.inode, start, stop] for entry, start, stop in group if entry not in changed]
        _, data = connection.exchange("read", {"batch": folder.id, "spans": spans}, b"", patient)
        parts = zip([span for span in group if span[0] not in changed], unpack_blobs(data), strict=True)
        for (entry, start, stop), part in parts:
            if len(part) != stop - start:
                changed.append(entry)
                continue
            with targets[entry].open("ab") as file:
                file.write(part)
            if stop == entry.size and targets[entry] != (path := folder.path / entry.name):
                os.utime(targets[entry], ns=(entry.modified, entry.modified))
                if entry.executable:
                    targets[entry].chmod(0o755)
                path.parent.mkdir(parents=True, exist_ok=True)
                targets[entry].replace(path)
    return changed


def _with_progress(connection: Connection, lacking: list[Span]) -> Iterator[list[Span]]:
    """Yield the chunks. If they take long, show on a terminal how much is left."""
    left, began, line = sum(stop - start for _, start, stop in lacking), time.monotonic(), ""
    try:
        for group in wire.in_chunks(lacking):
            if time.monotonic() - began > 1 and is_terminal(sys.stderr):
                line = f"pacecar: fetching from {connection.host.name}, {show_size(left)} to go"
                print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
            yield group
            left -= sum(stop - start for _, start, stop in group)
    finally:
        if line:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def upload_inputs(connection: Connection, folder: Folder, patient: bool) -> None:
    """Send what the host lacks of the functions and inputs. These files never change, except by growing."""
    # The journal of an open batch is measured first and sent last, since it names other files.
    appended = size_of(folder.submitted(APPENDED))
    names = [name for name in os.listdir(folder.submitted("")) if name[0] != "." and name != APPENDED]
    sizes = {name: size_of(folder.submitted(name)) for name in names if not name.endswith((".json", ".zip"))}
    sizes |= {APPENDED: appended} if appended else {}
    stored, _ = connection.exchange("stored", {"batch": folder.id}, b"", patient)
    lacking = ((name, stored.get(name, 0), size) for name, size in sizes.items() if stored.get(name, -1) < size)
    for group in wire.in_chunks(lacking):
        parts = [read_part(folder.submitted(name), start, stop) for name, start, stop in group]
        connection.exchange("write", {"batch": folder.id, "spans": group}, pack_blobs(parts), patient)


def read_part(path: Path, start: int, stop: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(stop - start)
