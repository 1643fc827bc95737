"""Checksums for values that are stored in files of their own, outside any journal.

The checksum follows the value, which is a pickle or JSON, and neither can end like one. Files of format 1 have none.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from zlib import crc32

_TRAILER, _SIZE = re.compile(rb"\n#crc32 [0-9a-f]{8}"), 16


class Damaged(ValueError):
    def __init__(self) -> None:
        super().__init__("its file is damaged: the checksum is wrong")


def trailer(crc: int) -> bytes:
    return b"\n#crc32 %08x" % crc


def appended_to(data: bytes) -> bytes:
    return data + trailer(crc32(data))


def checked(data: bytes) -> bytes:
    """Return a file's content without its checksum. Raise Damaged if that is wrong."""
    if len(data) < _SIZE or not _TRAILER.fullmatch(data[-_SIZE:]):
        return data
    if trailer(crc32(value := data[:-_SIZE])) != data[-_SIZE:]:
        raise Damaged
    return value


def is_intact(path: Path) -> bool:
    """Check a file without holding it in memory."""
    with path.open("rb") as file:
        left, crc = os.fstat(file.fileno()).st_size - _SIZE, 0
        if not _TRAILER.fullmatch(stored := os.pread(file.fileno(), _SIZE, max(0, left))):
            return True
        while block := file.read(min(left, 1 << 20)):
            left, crc = left - len(block), crc32(block, crc)
    return stored == trailer(crc)
