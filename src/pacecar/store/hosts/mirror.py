"""Keeps the local copy of a hosted batch's folder up to date, so that it is read like any other batch.

Plans, journals and readings of metric files are fetched as they change. Outputs and a map's large results wait until
they are asked for. The ledgers come last, so the copy has all that they refer to.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from zlib import crc32

from pacecar.core import journal
from pacecar.core.errors import HostError, NeverStarted, PacecarError, cannot_write, warn
from pacecar.core.folder import Folder
from pacecar.core.plan import APPENDED, Host
from pacecar.core.units import show_duration
from pacecar.store.hosts import connection, transfer
from pacecar.store.hosts.wire import Entry

_JOURNALS = re.compile(r"ledgers/\d+\.journal|workers/[\w-]+\.journal|segments/\d+\.\d+/\d+|plans/(?!\d+\.json)[\w.]+")
_OTHERS = re.compile(r"packages\.json|plans/\d+\.json|(readings|results)/\d+\.\d+(\.pickle|\.messages)?")
_PAUSE_SECONDS = 0.2
_DELETED = "has been deleted"


@dataclass(frozen=True)
class Seen:
    """What the host last said of the batch, beyond what its files say."""

    time: float = 0.0  # by this machine's clock
    orphaned: str | None = None  # why
    ended: bool = False  # and so only a new revision changes it


class Mirror:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.seen = Seen()
        self.trouble: str | None = None  # why the last look at the host failed
        self._cursor: str | None = None  # names the host's last list of files, all of which are here
        self._pause = _PAUSE_SECONDS
        self._sent = 0  # bytes of an open batch's inputs

    @property
    def host(self) -> Host:
        return Host.from_json(json.loads(self.folder.host.read_bytes()))

    def ask(self, request: str, /, **arguments: Any) -> Any:
        return connection.to(self.host).ask(request, batch=self.folder.id, **arguments)

    def peek(self, request: str, /, **arguments: Any) -> bytes | None:
        """Make a request that a viewer can do without. Return None if the host is out of reach."""
        try:
            return connection.to(self.host).exchange(request, arguments | {"batch": self.folder.id}, b"", False)[1]
        except HostError:
            return None

    @property
    def is_gone(self) -> bool:
        return (self.seen.orphaned or "").endswith(_DELETED)

    @property
    def staleness(self) -> str | None:
        """Says how old the copy is, while the host cannot be asked."""
        if not self.trouble or self.seen.ended:
            return None
        age = show_duration(max(1, round(time.time() - self.seen.time)))
        known = f"this is as last seen, {age} ago" if self.seen.time else "it is not known whether it started"
        return f"{known}. {self.trouble.removesuffix('.')}"

    def update(self, insist: bool = False) -> None:
        """Fetch what is new, if that is due. Only with `insist` is it an error that the host is out of reach."""
        self._load_seen()
        fresh = 0 <= time.time() - self.seen.time < self._pause
        if not insist and (self.seen.ended or fresh):
            self.trouble = None
            return
        try:
            with self.locked(wait=insist or not self._cursor) as ours:
                if ours:  # or else another process is fetching the same
                    self._pull(insist)
                    self.trouble = None
        except (PacecarError, OSError) as error:
            if isinstance(error, OSError) and not self.folder.header.exists():
                raise PacecarError(f"Batch {self.folder.id} has been removed.") from None
            self.trouble = cannot_write(error, self.folder.path) if isinstance(error, OSError) else str(error)
            if insist or isinstance(error, NeverStarted):
                raise (error if isinstance(error, PacecarError) else PacecarError(f"{self.trouble}.")) from None

    @contextlib.contextmanager
    def locked(self, wait: bool = True, name: str = ".lock") -> Iterator[bool]:
        with (self.folder.path / name).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                yield False
            else:
                yield True

    def expect_change(self) -> None:
        """Have every viewer ask the host again. The first call makes the folder count as a batch."""
        self._load_seen()
        self._store_seen(replace(self.seen, ended=False, time=min(self.seen.time, time.time() - self._pause)))

    def fetch(self, path: Path) -> None:
        """Fetch a file or a folder of the batch, or what has changed in it. A folder loses what the host's has lost."""
        top = self.folder.name_of(path)
        note = self.folder.partial / f"{crc32(top.encode(errors='replace')):08x}.json"
        with self.locked(name=".fetching"):
            before: dict[str, Any] = json.loads(note.read_bytes()) if note.exists() else {"names": [], "final": None}
            self._load_seen()
            final = self.seen.time if self.seen.ended else None
            if final and before["final"] == final and all((self.folder.path / one).exists() for one in before["names"]):
                return
            try:
                names = self._download(top)
                for name in set(before["names"]).difference(names):
                    (self.folder.path / name).unlink(missing_ok=True)
                journal.replace(note, journal.to_json({"names": names, "final": final}))
            except HostError as error:
                if not note.exists():
                    raise HostError(
                        f"{top} has not all been fetched; asking again goes on from there. {error}"
                    ) from None
                warn(f"{top} is as it was last fetched. {error}")
            except OSError as error:
                raise PacecarError(f"{top} cannot be fetched: {cannot_write(error, self.folder.path)}.") from None

    def files(self, path: Path, patient: bool = False) -> tuple[list[Entry], list[str]]:
        """Return the host's files at or under a path, and the links there that lead out of the batch's folder."""
        link, top = connection.to(self.host), self.folder.name_of(path)
        found, _ = link.exchange("files", {"batch": self.folder.id, "top": top}, b"", patient)
        if found["is_folder"] and patient:  # even if it is empty
            path.mkdir(parents=True, exist_ok=True)
        return transfer.entries(link, found["files"], lambda name: f"{name}/".startswith(f"{top}/")), found["links"]

    def _download(self, top: str) -> list[str]:
        for _ in range(3):  # a running task may replace a file under us
            listed, links = self.files(self.folder.path / top, patient=True)
            wanted = [entry for entry in listed if not transfer.is_current(self.folder, entry)]
            firsts = {entry[1:]: entry for entry in reversed(wanted)}  # `last.ckpt` is often a link to another
            if not transfer.download(connection.to(self.host), self.folder, [*firsts.values()], True, lambda _: False):
                for entry in (entry for entry in wanted if firsts[entry[1:]] is not entry):
                    (path := self.folder.path / entry.name).parent.mkdir(parents=True, exist_ok=True)
                    path.unlink(missing_ok=True)
                    path.hardlink_to(self.folder.path / firsts[entry[1:]].name)
                break
        else:
            warn(f"files in {top} keep changing on {self.host.name}, so some were not fetched.")
        if links:
            warn(f"{links[0]} is a link that leads out of the batch's folder, so it stays on {self.host.name}.")
        return [entry.name for entry in listed]

    def _pull(self, patient: bool) -> None:
        began, link, folder = time.monotonic(), connection.to(self.host), self.folder
        if (appended := transfer.size_of(folder.submitted(APPENDED))) > self._sent:
            transfer.upload_inputs(link, folder, patient)
            self._sent = appended
        reply, _ = link.exchange("changes", {"batch": folder.id, "cursor": self._cursor}, b"", patient)
        asked, self._cursor = time.monotonic() - began if self._cursor else 0, None  # a first look includes the login
        if reply["missing"] and not folder.ledger(1).exists():
            shutil.rmtree(folder.path, ignore_errors=True)
            raise NeverStarted(f"Batch {folder.id} never started on {link.host.name}: its submission was cut off.")
        listed = transfer.entries(
            link, reply["files"], lambda name: _JOURNALS.fullmatch(name) or _OTHERS.fullmatch(name)
        )
        wanted = sorted(filter(self._is_behind, listed), key=lambda entry: entry.name.startswith("ledgers/"))
        if transfer.download(link, folder, wanted, patient, _JOURNALS.fullmatch):  # so the next look must list them
            reply |= {"cursor": None, "ended": False}
        for place in {(folder.path / entry.name).parent for entry in wanted if entry.name.startswith("segments/")}:
            for old in sorted(int(path.name) for path in place.glob("[1-9]*"))[:-2]:  # as their writer does
                (place / str(old)).unlink()
        if reply["ended"]:  # nothing will fetch these again
            for path in (path for name in ("plans", "workers", "ledgers") for path in (folder.path / name).iterdir()):
                journal.sync_path(path)
        if reply["missing"]:
            reply["orphaned"] = f"its folder on {link.host.name} {_DELETED}"
        self._store_seen(Seen(time.time(), reply["orphaned"], reply["ended"]))
        # A large batch is slow to list, and a login node is shared.
        self._cursor, self._pause = reply["cursor"], min(10.0, max(_PAUSE_SECONDS, 3 * asked))

    def _is_behind(self, entry: Entry) -> bool:
        if not _JOURNALS.fullmatch(entry.name):
            return not transfer.is_current(self.folder, entry)
        size = transfer.size_of(self.folder.path / entry.name)
        # A journal is shorter on the host after a power cut there. Inputs are longer here until they are sent.
        return size < entry.size or (size > entry.size and not entry.name.startswith("plans/"))

    def _load_seen(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self.seen = Seen(**json.loads(self.folder.seen.read_bytes()))

    def _store_seen(self, seen: Seen) -> None:
        self.seen = seen
        journal.replace(self.folder.seen, journal.to_json(asdict(seen)), durable=False)


@functools.lru_cache(maxsize=256)
def of(path: Path) -> Mirror:
    """Return the mirror of the batch folder at this path, which all of the process's views share."""
    return Mirror(Folder(path))
