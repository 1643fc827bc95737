"""Packs the files that a remote worker needs, unpacks those that it sends back, and deletes what is left over.

All of that is slow, so threads do it, each in a scratch folder of its own. Only the supervisor's loop renames things
into and out of their places. So a supervisor that has stepped down changes nothing, and a crash leaves only scratch.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from pacecar.core import archives, journal
from pacecar.core.folder import Folder
from pacecar.core.verdicts import Verdict
from pacecar.supervisor.background import Background

_ENTRY = {
    **dict.fromkeys(("outputs", "kept", "unsent"), r"\d+\.\d+"),
    "checkpoints": r"\d+",
    "results": r"\d+\.\d+\.(pickle|messages)",
}
_SENT = re.compile(r"from-([\d-]+)\.\d+\.zip")
_MAX_PREPARING = 16


class Transfers:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._parcels = folder, folder.transfer("").parent
        self.background = Background()
        self._preparing: set[str] = set()
        self._packed: dict[str, int] = {}  # the version of each archive
        self.receiving: set[str] = set()  # the workers whose archives are being unpacked
        self._readable: dict[str, int] = {}

    @property
    def saturated(self) -> bool:
        return len(self._preparing) >= _MAX_PREPARING

    def packed(self, name: str, version: int, source: Callable[[], Path]) -> bool:
        """Tell whether a folder's archive is ready, and if not, see to it. An empty folder makes no archive."""
        if name in self._preparing or self._packed.get(name) == version:
            return name not in self._preparing
        archive = self._folder.transfer(name)
        if not (top := source()).exists():
            self.discard([archive] if archive.exists() else [])
            return True
        if self.saturated:
            return False
        scratch = self._new_scratch()

        def place(new: Path | None) -> None:
            with contextlib.suppress(OSError):  # with another name, the old archive is not freed on this thread
                os.link(archive, scratch / "old")
            new.replace(archive) if new else archive.unlink(missing_ok=True)
            self._preparing.remove(name)
            self._packed[name] = version
            self._delete(scratch)

        self._preparing.add(name)
        self.background.start(partial(_pack, top, scratch / "new"), place)
        return False

    def unpacked(self, archive: Path, target: Path) -> bool:
        """Tell whether a snapshot has been unpacked, and if not, see to it."""
        if target.exists():
            return True
        if archive.name not in self._preparing:
            scratch = self._new_scratch()

            def place(_: None) -> None:
                _move(scratch / "new", target, scratch / "old")
                self._preparing.remove(archive.name)
                self._delete(scratch)

            self._preparing.add(archive.name)
            self.background.start(partial(archives.unpack, archive, scratch / "new"), place)
        return False

    def senders(self) -> set[str]:
        """Return the workers that have sent archives which are still there."""
        return {sent[1] for sent in map(_SENT.fullmatch, os.listdir(self._parcels)) if sent}

    def receive(self, worker: str, thorough: bool) -> int:
        """Start unpacking what a worker has sent. Return up to where its journal tells only of files that are in place.

        Without `thorough`, archives are looked for only if the journal has grown.
        """
        if worker not in self.receiving:
            size = journal.size_of(self._folder.journal(worker))  # first, since a worker sends its files first
            look = thorough or size > self._readable.get(worker, 0)
            names = map(_SENT.fullmatch, sorted(os.listdir(self._parcels)) if look else ())
            if sent := [self._parcels / name[0] for name in names if name and name[1] == worker]:
                self.receiving.add(worker)
                scratch = self._new_scratch()
                self.background.start(partial(_unpack, sent, scratch), partial(self._place, worker, size, scratch))
            else:
                self._readable[worker] = size
        return self._readable.get(worker, 0)

    def _place(self, worker: str, size: int, scratch: Path, opened: dict[Path, Path | None]) -> None:
        """Go in the order sent, so that a later checkpoint replaces an earlier one. Doing it twice does no harm."""
        for archive, content in opened.items():
            if content is None:
                archive.replace(_damaged(self._folder, worker))
                continue
            for kind, pattern in _ENTRY.items():
                for path in list((content / kind).glob("*")):
                    if re.fullmatch(pattern, path.name):
                        _move(path, self._folder.path / kind / path.name, path.with_name(f"{path.name}.old"))
            archive.rename(scratch / archive.name)
        self.receiving.remove(worker)
        self._readable[worker] = size
        self._delete(scratch)

    def discard(self, paths: Iterable[Path]) -> None:
        """Free these names now, and delete what they held in the background."""
        scratch = None
        for number, path in enumerate(paths):
            try:
                scratch = scratch or self._new_scratch()
                path.rename(scratch / str(number))
            except OSError:  # the disk is full, or the path is on another
                with contextlib.suppress(OSError):
                    archives.remove(path)
        if scratch:
            self._delete(scratch)

    def leftovers(self) -> list[Path]:
        """Return the scratch folders. Before any work has been started, they are those of earlier supervisors."""
        return list(self._parcels.glob("scratch-*"))

    def tidy(self) -> None:
        """Delete the archives once the batch has ended. They hold only copies."""
        self.discard(list(self._parcels.glob("[!.]*")))  # NFS has files of its own, which cannot be deleted

    def _new_scratch(self) -> Path:
        self._parcels.mkdir(exist_ok=True)
        (scratch := self._parcels / f"scratch-{os.urandom(6).hex()}").mkdir()
        return scratch

    def _delete(self, scratch: Path) -> None:
        self.background.start(partial(shutil.rmtree, scratch, ignore_errors=True))


def _pack(source: Path, archive: Path) -> Path | None:
    if not (entries := list(archives.walk(source, ""))[1:]):
        return None
    archives.pack(archive, entries)
    return archive


def _unpack(sent: list[Path], scratch: Path) -> dict[Path, Path | None]:
    """Return the folder with each archive's content, or None for a damaged archive."""
    opened: dict[Path, Path | None] = dict.fromkeys(sent)
    for archive in sent:
        with contextlib.suppress(*archives.DAMAGE):
            archives.unpack(archive, scratch / archive.stem)
            opened[archive] = scratch / archive.stem
        for result in (scratch / archive.stem).glob("results/*"):  # as a runner does, before the journal tells of it
            journal.sync_path(result)
    return opened


def _move(source: Path, target: Path, aside: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        target.rename(aside)
    source.rename(target)


def _damaged(folder: Folder, worker: str) -> Path:
    return folder.transfer(f"damaged-{worker}")


def is_damaged(folder: Folder, worker: str) -> bool:
    """Tell whether one of the worker's archives could not be opened. Nobody knows whose files it held."""
    return _damaged(folder, worker).exists()


def loss(folder: Folder, worker: str, task_id: int, attempt: int) -> Verdict | None:
    """Return the verdict on a remote attempt that exited well, if some of its files did not arrive."""
    if is_damaged(folder, worker):
        return {"state": "failed", "cause": "infrastructure", "reason": "its files were damaged on their way back"}
    if (note := folder.unsent(task_id, attempt)).exists():
        fix = "Make it readable, or leave it out with `outputs`"
        reason = f"{note.read_text(errors='replace')} could not be read, so it was not copied back. {fix}"
        return {"state": "failed", "cause": "config", "reason": reason}
    return None
