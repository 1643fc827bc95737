"""The supervisor's end of a relay: it answers a remote worker's requests for files of the batch folder."""

from __future__ import annotations

import math
import os
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from pacecar.core.debug_log import Logger
from pacecar.core.folder import Folder
from pacecar.core.journal import sync_path
from pacecar.core.plan import Pool
from pacecar.engines.base import Exit, Status
from pacecar.engines.cluster import Cluster
from pacecar.engines.scheduler import SubmitError
from pacecar.worker.remote import relay

Stream = tuple[Callable[[], bytes], Callable[[bytes], object]]  # read, write

_log = Logger(__name__)
_UNREACHABLE_TIMEOUT_SECONDS = 600.0
_CLUSTER_OUTAGE_SECONDS = 120.0
_SILENCE_SECONDS = 90.0  # of an open stream. One to a worker that is still in its `setup` ends sooner


class RelayServer:
    """Answers one worker, which may read what was sent to it, and write only its own journal, output and archives."""

    def __init__(self, folder: Folder, worker: str, secrets: list[str]) -> None:
        self._folder, self._secrets = folder, secrets
        escaped = re.escape(worker)
        self._readable = re.compile(rf"(plans|parcels)/\w[\w.-]*|workers/{escaped}\.\d+\.inbox")
        self._writable = re.compile(
            rf"workers/{escaped}\.journal|segments/\d+\.\d+/\d+|parcels/from-{escaped}\.\d+\.zip(\.part)?"
        )

    def answer(self, request: list[Any], data: bytes) -> bytes:
        try:
            return self._answer(request[0], request[1:], data)
        except OSError as error:
            return relay.encode([str(error), None])

    def _answer(self, verb: str, arguments: list[Any], data: bytes) -> bytes:
        if verb == "environment":
            return relay.encode([None, {name: os.environ[name] for name in self._secrets if name in os.environ}])
        names = arguments[: 2 if verb == "rename" else 1]
        if not all((self._readable if verb == "read" else self._writable).fullmatch(name) for name in names):
            raise PermissionError(f"a worker may not {verb} {names}")
        path = self._folder.path / names[0]
        if verb == "read":
            if not path.exists():
                return relay.encode([None, False])
            with path.open("rb") as file:
                return relay.encode([None, True], os.pread(file.fileno(), min(arguments[2], 1 << 24), arguments[1]))
        if verb == "write":
            path.parent.mkdir(exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(arguments[1])
                file.write(data)
        elif verb == "sync":
            sync_path(path)
        elif verb == "rename":
            path.replace(self._folder.path / names[1])
        elif verb == "remove":
            path.unlink(missing_ok=True)
        return relay.encode([None, None])


class RelayConnection(threading.Thread):
    """Keeps a stream open to one worker. `connect` raises SubmitError, with a cause if trying again is useless."""

    def __init__(self, server: RelayServer, connect: Callable[[], AbstractContextManager[Stream]]) -> None:
        super().__init__(daemon=True, name="pacecar-relay")
        self._server, self._connect = server, connect
        self._received_at = self._reported_at = self._outage_began = time.monotonic()
        self._ever_connected = False
        self._opened_at = math.inf  # while no stream is open
        self._error: SubmitError | None = None
        self.closed = False
        self.start()

    def run(self) -> None:
        while not self.closed:
            try:
                with self._connect() as (read, write):
                    receiver, self._opened_at = relay.Receiver(read), time.monotonic()
                    while not self.closed:
                        request = receiver.message()
                        self._received_at, self._error, self._ever_connected = time.monotonic(), None, True
                        write(self._server.answer(*request))
            except SubmitError as error:
                self._error = error
            except (OSError, EOFError, ValueError, IndexError, TypeError) as error:
                self._error = SubmitError(str(error) or "the stream ended")
            self._opened_at = math.inf
            _log.debug("a relay connection has ended: %s", self._error or "it was closed")
            time.sleep(min(10.0, 0.5 + (time.monotonic() - self._received_at) / 10))

    def report(self, status: Status) -> Status:
        """Add the connection's state to the engine's status of a running worker."""
        now, last_report, self._reported_at = time.monotonic(), self._reported_at, time.monotonic()
        silent = now - max(self._opened_at, self._received_at) > _SILENCE_SECONDS
        error = SubmitError("it has stopped answering") if silent else self._error
        # Time when the cluster itself did not answer, or the worker was still in its `setup`, does not count.
        if error is None or not (self._ever_connected or silent) or now - last_report > _CLUSTER_OUTAGE_SECONDS:
            self._outage_began = now
        if error is None:
            return status
        why = f"its worker cannot be reached: {error}"
        if error.cause or now - self._outage_began > _UNREACHABLE_TIMEOUT_SECONDS:
            return status._replace(exit=Exit(why, error.cause or "infrastructure"))
        return status._replace(waiting=why)


class Relayed(Cluster):
    """A cluster whose workers reach the batch folder only through a stream that the supervisor opens.

    A subclass also writes `connect`, and its `query` passes each running worker's status through `reach`.
    """

    LEAVES_BY_ITSELF = False

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
        self._connections: dict[str, RelayConnection] = {}

    @classmethod
    def shares_files(cls, pool: Pool) -> bool:
        return False

    @abstractmethod
    def connect(self, worker: str) -> AbstractContextManager[Stream]:
        """Open a byte stream to the relay socket in the worker's scratch folder."""

    def reach(self, worker: str, status: Status) -> Status:
        """Keep a connection open to a running worker, and return its status with the connection's state."""
        if worker not in self._connections:
            # A listing has other pools' workers too, and each worker takes only one connection.
            if worker not in self._expected:
                return status
            _log.debug("connecting to the relay of worker %s", worker)
            self._connections[worker] = RelayConnection(
                RelayServer(self.folder, worker, self.secrets), partial(self.connect, worker)
            )
        return self._connections[worker].report(status)

    def forget(self, worker: str) -> None:
        if connection := self._connections.pop(worker, None):
            connection.closed = True
