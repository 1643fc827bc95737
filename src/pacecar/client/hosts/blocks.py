"""Sends a snapshot to a host, less what earlier submissions left there.

The host keeps blocks by their digests. A file is a list of blocks, and the list of files is itself cut into blocks, so
a change to one file costs that file's changed blocks and a small part of the list.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pacecar.core import journal
from pacecar.core.errors import PacecarError
from pacecar.core.messages import pack_blobs
from pacecar.store import home
from pacecar.store.hosts import wire
from pacecar.store.hosts.connection import Connection

_BLOCK, _LISTS = 256 << 10, 256
_KEPT_SECONDS = 14 * 86400.0  # since a block was last used


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def send(connection: Connection, archive: Path) -> list[str]:
    """Make sure that the host has all of the archive's blocks. Return the digests of its lists of files."""
    with zipfile.ZipFile(archive) as source:
        rows: dict[int, list[Any]] = defaultdict(list)
        for entry in source.infolist():
            digests = list(map(_digest, _blocks(source, entry)))
            row = [entry.filename, entry.external_attr, entry.comment.decode(), digests]
            rows[zlib.crc32(entry.filename.encode()) % _LISTS].append(row)
        lists = {_digest(data := zlib.compress(journal.to_json(some))): data for some in rows.values()}
        digests_of = {row[0]: row[3] for some in rows.values() for row in some}
        for _ in range(4):  # the lists, then their files, and again if the host cleared some away meanwhile
            if not (missing := set(connection.ask("missing_blocks", lists=list(lists)))):
                return list(lists)
            having = (one for one in source.infolist() if not missing.isdisjoint(digests_of[one.filename]))
            blocks = (block for entry in having for block in _blocks(source, entry))
            _upload(connection, iter(lists.values()), missing)
            _upload(connection, blocks, missing)
    raise PacecarError(f"{connection.host.name} does not keep the files that it is sent. Check the disk of its home.")


def _blocks(source: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with source.open(entry) as file:
        while block := file.read(_BLOCK):
            yield block


def _upload(connection: Connection, blocks: Iterator[bytes], missing: set[str]) -> None:
    group, size = [], 0
    for block in blocks:
        if (digest := _digest(block)) in missing:
            missing.remove(digest)
            group.append(block)
            if (size := size + len(block)) >= wire.CHUNK:
                connection.ask("store_blocks", pack_blobs(group))
                group, size = [], 0
    if group:
        connection.ask("store_blocks", pack_blobs(group))


class BlockStore:
    """The host's side."""

    def __init__(self) -> None:
        self._folder = home.make("blocks")

    def add(self, block: bytes) -> None:
        journal.replace(self._path(_digest(block)), block, durable=False)  # `_has` finds what a power cut damaged

    def missing(self, lists: list[str]) -> list[str]:
        if lacking := [digest for digest in lists if not self._has(digest)]:
            return lacking
        return list({digest for *_, digests in self._rows(lists) for digest in digests if not self._has(digest)})

    def assemble(self, lists: list[str], archive: Path) -> None:
        """Write the archive that the client has."""
        draft = archive.with_name(f".{archive.name}.{os.urandom(4).hex()}")
        try:
            with zipfile.ZipFile(draft, "w") as out:
                for name, attributes, comment, digests in sorted(self._rows(lists)):
                    entry = zipfile.ZipInfo(name)
                    entry.external_attr, entry.comment = attributes, comment.encode()
                    entry.file_size = len(digests) * _BLOCK  # at most, by which zipfile chooses its format
                    with out.open(entry, "w") as file:
                        for digest in digests:
                            file.write(self._path(digest).read_bytes())
            journal.sync_path(draft)
            draft.replace(archive)
        finally:
            draft.unlink(missing_ok=True)

    def clear(self, unused_for: float = _KEPT_SECONDS) -> None:
        for path in self._folder.iterdir():
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime >= unused_for:
                    path.unlink()

    def _rows(self, lists: list[str]) -> Iterator[list[Any]]:
        return (row for digest in lists for row in json.loads(zlib.decompress(self._path(digest).read_bytes())))

    def _has(self, digest: str) -> bool:
        """Tell whether the block is here and whole, and mark it as used."""
        try:
            os.utime(path := self._path(digest))
            return _digest(path.read_bytes()) == digest
        except FileNotFoundError:
            return False

    def _path(self, digest: str) -> Path:
        assert re.fullmatch(r"[0-9a-f]{32}", digest)
        return self._folder / digest
