"""The batch folder's files, reached through a byte stream that the supervisor opens to the worker.

The worker asks and the supervisor answers. Every request can be repeated safely, so a broken stream, or a new
supervisor, only means asking again.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from pacecar.core.journal import to_json, write_all

SOCKET = "relay"
BRIDGE_LOCK = "bridge.lock"  # held by the one process that can connect to the socket, where there is only one
_LENGTHS = struct.Struct("<II")


class StoreUnreachable(Exception):
    """The batch folder cannot be reached now."""


class RemoteStore(Protocol):
    """The batch folder as a sync agent reaches it. Paths are relative to that folder."""

    def environment(self) -> dict[str, str]: ...
    def read(self, path: str, offset: int, size: int) -> bytes | None: ...
    def write(self, path: str, offset: int, data: bytes) -> None: ...
    def sync(self, path: str) -> None: ...
    def rename(self, path: str, to: str) -> None: ...
    def remove(self, path: str) -> None: ...


def encode(head: Any, data: bytes = b"") -> bytes:
    text = to_json(head)
    return _LENGTHS.pack(len(text), len(data)) + text + data


class Receiver:
    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read, self._buffer = read, bytearray()

    def message(self) -> tuple[Any, bytes]:
        """Return the next message's head and data. Raise EOFError when the stream ends."""
        head, data = _LENGTHS.unpack(self._take(_LENGTHS.size))
        if head + data > 64 << 20:
            raise EOFError("the stream holds something other than messages")
        return json.loads(self._take(head)), self._take(data)

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not (data := self._read()):
                raise EOFError
            self._buffer += data
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken


class Relay:
    """A `RemoteStore` that listens on a socket in the working folder. The newest connection is the one in use."""

    def __init__(self) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(SOCKET)
        self._listener.listen()
        self._connection: socket.socket | None = None
        self._receiver = Receiver(self._receive)
        self._asking = threading.Lock()

    def keep_alive(self, path: str, seconds: float) -> None:
        """Ask for `path` so often from now on, since a worker that is silent while it packs would be given up."""

        def ask() -> None:
            while True:
                time.sleep(seconds)
                with contextlib.suppress(StoreUnreachable):
                    self.read(path, 0, 0)

        threading.Thread(target=ask, daemon=True, name="pacecar-heartbeat").start()

    def _receive(self) -> bytes:
        assert self._connection
        ready = select.select([self._connection, self._listener], [], [], 60)[0]
        return self._connection.recv(1 << 20) if self._connection in ready else b""

    def _request(self, *request: Any, data: bytes = b"") -> tuple[Any, bytes]:
        with self._asking:
            return self._exchange(request, data)

    def _exchange(self, request: tuple[Any, ...], data: bytes) -> tuple[Any, bytes]:
        while select.select([self._listener], [], [], 0 if self._connection else 0.2)[0]:
            self._disconnect()
            self._connection = self._listener.accept()[0]
            self._connection.settimeout(60)
        if self._connection is None:
            raise StoreUnreachable
        try:
            self._connection.sendall(encode(request, data))
            (error, answer), data = self._receiver.message()
        except (OSError, EOFError, ValueError):
            self._disconnect()
            raise StoreUnreachable from None
        if error:
            raise StoreUnreachable(error)
        return answer, data

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._receiver = None, Receiver(self._receive)

    def environment(self) -> dict[str, str]:
        return dict(self._request("environment")[0])

    def read(self, path: str, offset: int, size: int) -> bytes | None:
        exists, data = self._request("read", path, offset, size)
        return data if exists else None

    def write(self, path: str, offset: int, data: bytes) -> None:
        self._request("write", path, offset, data=data)

    def sync(self, path: str) -> None:
        self._request("sync", path)

    def rename(self, path: str, to: str) -> None:
        self._request("rename", path, to)

    def remove(self, path: str) -> None:
        self._request("remove", path)


def bridge() -> None:
    """Join this process's stdin and stdout, which are `kubectl exec`'s, to the relay in the working folder."""
    # Either end may be killed, which is no crash of ours.
    with socket.socket(socket.AF_UNIX) as far, contextlib.suppress(ConnectionError):
        deadline = time.monotonic() + 60
        while far.connect_ex(SOCKET):
            if time.monotonic() > deadline:
                sys.exit("the worker is not listening yet")
            time.sleep(0.05)
        ends = {0: far.fileno(), far.fileno(): 1}
        while True:
            for source in select.select(list(ends), [], [])[0]:
                if not (data := os.read(source, 1 << 20)):
                    return
                write_all(ends[source], data)
