"""Append-only files of checksummed frames, each file with one writer."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import struct
import threading
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zlib import crc32

from pacecar.core import nfs
from pacecar.core.errors import PacecarError

VERSION = 1
SYNC_SECONDS = 1.0

# The mark is never zero, so a zero-filled tail cannot pass. The header has a check of its own, so a damaged
# length is not mistaken for a frame that is still being written.
_MARK = 0xA0
_START = struct.Struct("<BBI")  # mark with version, kind, payload length
_HEADER = struct.Struct("<BBIHI")  # the same, then the header's check and the payload's

_BUFFER, _LARGE = 8 << 10, 32 << 10
_ENCODER = json.JSONEncoder(separators=(",", ":"))


class Frame(NamedTuple):
    kind: int
    payload: bytes
    offset: int
    end: int

    def json(self) -> Any:
        return json.loads(self.payload)


def encode(kind: int, payload: bytes) -> bytes:
    return _header(kind, len(payload), crc32(payload)) + payload


def _header(kind: int, length: int, check: int) -> bytes:
    start = (_MARK | VERSION, kind, length)
    return _HEADER.pack(*start, crc32(_START.pack(*start)) & 0xFFFF, check)


def to_json(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def write_all(fd: int, data: bytes | bytearray) -> None:
    done = os.write(fd, data)
    while done < len(data):
        done += os.write(fd, memoryview(data)[done:])


def sync(fd: int) -> None:
    """Put a file on the disk. On macOS, fsync leaves it in the drive's cache."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        with contextlib.suppress(OSError):  # not every file system has it
            fcntl.fcntl(fd, full)
            return
    os.fsync(fd)


def sync_path(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def publish(path: Path, data: bytes, durable: bool = True) -> None:
    """Make `path` appear whole, or raise FileExistsError. A hard link is exclusive even on NFS."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        if durable:
            sync_path(draft)
        os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync_path(path.parent)


def replace(path: Path, data: bytes, durable: bool = True) -> None:
    """Make `path` appear whole, in place of what was there."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        if durable:
            sync_path(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Writer:
    """Appends to a journal. Readers see frames after `flush`, and they are on the disk about SYNC_SECONDS later."""

    def __init__(self, path: Path, durable: bool = True, claimed: bool = False) -> None:
        self.path = path
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | (0 if claimed else os.O_CREAT | os.O_EXCL), 0o666)
        self.size = os.fstat(self._fd).st_size
        self._buffer = bytearray()
        self._durable = durable
        self._timer: threading.Timer | None = None
        self._syncing = threading.Lock()
        self._named = False
        self._error: OSError | None = None

    def append(self, kind: int, payload: bytes, more: bytes = b"") -> int:
        """Add a frame, and return its offset. `more` is the rest of the payload, which is not copied if it is large."""
        offset, length = self.size, len(payload) + len(more)
        self._buffer += _header(kind, length, crc32(more, crc32(payload)))
        self._buffer += payload
        self.size += _HEADER.size + length
        if len(more) > _LARGE:
            self.flush()
            self._write(more)
        else:
            self._buffer += more
            if len(self._buffer) > 1 << 20:
                self.flush()
        return offset

    def flush(self) -> None:
        # After a failed write the file may end in a torn frame, and nothing behind that could be read.
        if self._error:
            raise self._error
        if self._buffer:
            data, self._buffer = self._buffer, bytearray()
            self._write(data)

    def _write(self, data: bytes | bytearray) -> None:
        try:
            write_all(self._fd, data)
        except OSError as error:
            self._error = error
            raise
        if self._durable and self._timer is None:
            self._sync_in(SYNC_SECONDS)

    def hurry(self) -> None:
        """Start syncing now. Until a sync, NFS may keep what has been flushed from a reader on another host."""
        if (timer := self._timer) is None or timer.interval:
            if timer:
                timer.cancel()
            self._sync_in(0)

    def _sync_in(self, seconds: float) -> None:
        # On a thread, because a slow disk must not hold up logs and timeouts.
        timer = self._timer = threading.Timer(seconds, self.sync)
        timer.daemon = True
        timer.start()

    def sync(self) -> None:
        """Put what has been flushed on the disk. A failure is raised by the next flush."""
        with self._syncing:
            if timer := self._timer:
                timer.cancel()
            self._timer = None
            try:
                if self._fd >= 0:
                    sync(self._fd)
                    if not self._named:
                        sync_path(self.path.parent)
                        self._named = True
            except OSError as error:
                self._error = error

    def close(self, sync: bool = True) -> None:
        if self._fd < 0:
            return
        try:
            self.flush()
            if timer := self._timer:
                timer.cancel()
                if sync:
                    self.sync()
        finally:
            with self._syncing:
                os.close(self._fd)
                self._fd = -1
        if self._error:
            raise self._error


class Reader:
    """Reads a journal from a byte offset. It stops at a torn last frame, and sets `damaged` at any other bad frame."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        self.damaged = False

    def read(self, stop: int | None = None, skip: Container[int] = ()) -> Iterator[Frame]:
        """Yield the frames that start before `stop`. Those of the kinds in `skip` are passed over unread."""
        try:
            yield from self._read(stop, skip)
        except OSError as error:
            if error.errno != errno.ESTALE:  # another host has deleted it under us
                raise

    def _read(self, stop: int | None, skip: Container[int]) -> Iterator[Frame]:
        if (fd := _open(self.path)) is None:
            return
        if (size := os.lseek(fd, 0, os.SEEK_END)) < self.offset + _HEADER.size:  # as at most looks
            os.close(fd)
            return
        with open(fd, "rb", buffering=_BUFFER) as file:
            file.seek(self.offset)
            while self.offset + _HEADER.size <= size and (stop is None or self.offset < stop):
                header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
                mark, kind, length, header_check, payload_check = _HEADER.unpack(header)
                if mark & 0xF0 != _MARK or crc32(header[: _START.size]) & 0xFFFF != header_check:
                    self.damaged = _more_follows(file)
                    return
                if mark & 0x0F > VERSION:
                    raise PacecarError(f"{self.path} was written by a newer pacecar. Upgrade pacecar to read it.")
                offset, end = self.offset, self.offset + _HEADER.size + length
                if end > size:
                    return
                if kind in skip:
                    self.offset = file.seek(end)
                    continue
                payload = file.read(length)
                if crc32(payload) != payload_check:
                    self.damaged = _more_follows(file) or any(payload[-1:])
                    return
                self.offset, self.damaged = end, False
                yield Frame(kind, payload, offset, end)


def _open(path: Path, again: bool = True) -> int | None:
    """Open a journal if it exists. It is opened anew for each look, which makes NFS show another host's appends."""
    try:
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return _open(path, again=False) if again and nfs.exists(path) else None


def size_of(path: Path) -> int:
    if (fd := _open(path)) is None:
        return 0
    try:
        return os.lseek(fd, 0, os.SEEK_END)
    finally:
        os.close(fd)


def _more_follows(file: BinaryIO) -> bool:
    """Tell whether anything but zeros follows. Zeros are what a power cut leaves of a torn end."""
    return any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 16), b""))


def read_at(path: Path, offset: int) -> Frame | None:
    return next(Reader(path, offset).read(), None)
