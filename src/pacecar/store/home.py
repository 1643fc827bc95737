"""Finds and creates batch folders in PACECAR_HOME."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from pacecar.core import journal, nfs, plan
from pacecar.core.errors import ConfigError, PacecarError, suggest
from pacecar.core.folder import SUBFOLDERS, Folder


class Header(NamedTuple):
    """What never changes about a batch."""

    folder: Folder
    name: str
    kind: str
    created: float


def home() -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("PACECAR_HOME") or "~/.pacecar")))


def make(name: str) -> Path:
    """Create a folder in the home. Plans hold pickles and logs hold anything, so both are private to the user."""
    home().mkdir(0o700, parents=True, exist_ok=True)
    (path := home() / name).mkdir(0o700, exist_ok=True)
    return path


@contextlib.contextmanager
def name_locked(name: str) -> Iterator[None]:
    """Take turns with other processes that look for a batch of this name, and start one if there is none."""
    with (make("locks") / f"{crc32(name.encode(errors='replace')):08x}").open("a") as file:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # a forked child may still have the file open
                fcntl.flock(file, fcntl.LOCK_UN)


def new_folder() -> Folder:
    while True:
        # A letter first, so that no tool takes an id for a number.
        folder = Folder(make("batches") / ("abcdef"[os.urandom(1)[0] % 6] + os.urandom(5).hex()[:9]))
        with contextlib.suppress(FileExistsError):
            folder.path.mkdir()
            for name in SUBFOLDERS:
                (folder.path / name).mkdir()
            return folder


def write_header(folder: Folder, name: str, kind: str, parent: str | None = None) -> None:
    """Store what never changes. `parent` is the batch whose task starts this one, which counts only in its own home."""
    parent = parent if parent and folder.path.with_name(parent).exists() else None
    header = {"format": plan.FORMAT, "name": name, "kind": kind, "created": time.time(), "parent": parent}
    journal.publish(folder.header, journal.to_json(header))
    journal.sync_path(folder.path.parent)


def read_header(folder: Folder) -> Header:
    try:
        data = json.loads(folder.header.read_bytes())
        if data["format"] > plan.FORMAT:
            raise PacecarError(f"Batch {folder.id} was written by a newer pacecar. Upgrade pacecar to open it.")
        return Header(folder, data["name"], data["kind"], data["created"])
    except FileNotFoundError:
        raise PacecarError(f"Batch {folder.id} has been removed.") from None
    except (ValueError, KeyError, TypeError):
        raise PacecarError(f"{folder.header} is damaged. Delete {folder.path} to be rid of the batch.") from None


def folders() -> list[Folder]:
    try:
        return [Folder(path) for path in (home() / "batches").iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_batch(folder: Folder) -> bool:
    """Tell whether the folder is a batch, which it is from when a supervisor claims it, or its host is asked to."""
    claimed = folder.ledger(1).exists() or nfs.exists(folder.ledger(1)) or folder.seen.exists()
    return claimed and not folder.id.startswith(".")


def headers() -> list[Header]:
    """Return every batch's header, newest first. A batch that cannot be read must not hide the others."""
    found = []
    for folder in filter(is_batch, folders()):
        with contextlib.suppress(PacecarError, OSError):
            found.append(read_header(folder))
    return sorted(found, key=lambda header: header.created, reverse=True)


def parent_of(header: Header) -> str | None:
    """Return the batch whose task started this one. `Header` lacks it, since pickles and digests hold its fields."""
    parent: str | None = json.loads(header.folder.header.read_bytes()).get("parent")
    return parent


def _started_by_a_user(header: Header) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return header.kind not in ("bisection", "comparison") and not parent_of(header)
    return False


def has_id(reference: str) -> bool:
    return reference.isalnum() and len(reference) < 64 and is_batch(Folder(home() / "batches" / reference))


def find_several(reference: str) -> dict[str, Header]:
    """Return the batches of the evaluation of several rollouts that has this name, by key. Else return none."""
    return {} if reference == "last" or has_id(reference) else _several(reference, headers())


def _several(name: str, everything: list[Header]) -> dict[str, Header]:
    from pacecar.store import siblings

    return siblings.named(name, everything)


def find(reference: str) -> Header:
    """Find a batch by its id, `last`, its name or the start of its id, in that order."""
    if has_id(reference):
        return read_header(Folder(home() / "batches" / reference))
    everything = headers()
    if not everything:
        raise ConfigError(f"There are no batches in {home()}. Start one with `pacecar run`.")
    if reference == "last":
        if own := next(filter(_started_by_a_user, everything), None):
            return own
        raise ConfigError(
            "Every batch here was started by a task, a bisection or a comparison. Name one that `pacecar ls` shows."
        )
    if several := _several(reference, everything):
        from pacecar.store.siblings import NameOfSeveral

        raise NameOfSeveral(reference, several.values())  # or an older batch of the name would pass for them
    if named := [header for header in everything if header.name == reference]:
        return named[0]
    prefixed = [header for header in everything if reference and header.folder.id.startswith(reference)]
    if len(prefixed) > 1:
        ids = ", ".join(header.folder.id for header in prefixed[:5])
        raise ConfigError(f"{reference!r} is the start of {len(prefixed)} batch ids ({ids}). Type more of it.")
    if not prefixed:
        names = dict.fromkeys(header.name for header in everything)
        raise ConfigError(f"There is no batch {reference!r}. {suggest(reference, names, 'names')}")
    return prefixed[0]
