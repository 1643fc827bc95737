"""The messages between a client and the server on its host. Each is some JSON and some bytes."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from pacecar.core.journal import to_json

PROTOCOL = 1  # raise it when an older server could not answer a request
CHUNK = 4 << 20  # the most bytes of files in one message
GREETING = b"pacecar-greeting:"  # starts the first line of ours. Whatever comes before it is a banner
HEAD = struct.Struct("<II")
KEEPALIVE = HEAD.pack(0, 0)  # from a server that is busy

T = TypeVar("T")


class Entry(NamedTuple):
    """A file on the host. Its name is relative to the batch folder."""

    name: str
    size: int
    modified: int  # in nanoseconds
    inode: int
    executable: bool


def encode(value: Any, data: bytes = b"") -> bytes:
    text = zlib.compress(to_json(value), 1)
    return HEAD.pack(len(text), len(data)) + text + data


def decode(head: bytes, read: Callable[[int], bytes]) -> tuple[Any, bytes]:
    text, data = map(read, HEAD.unpack(head))
    return json.loads(zlib.decompress(text)), data


def in_chunks(spans: Iterable[tuple[T, int, int]]) -> Iterator[list[tuple[T, int, int]]]:
    """Cut and group parts of files, each with its start and stop, so that every group fits in a message."""
    group: list[tuple[T, int, int]] = []
    room = CHUNK
    for file, start, stop in spans:
        while True:
            end = min(stop, start + room)
            group.append((file, start, end))
            room, start = room - (end - start) - 256, end  # a name takes room too
            if room <= 0:
                yield group
                group, room = [], CHUNK
            if start == stop:
                break
    if group:
        yield group
