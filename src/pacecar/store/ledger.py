"""Reads a batch's ledgers: one journal for each supervisor that it has had, folded in order into one state."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pacecar.core import journal, nfs
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder
from pacecar.core.processes import ProcessIdentity, machine
from pacecar.core.state import State

CLAIM = 1  # {process, host, inline, place}: the file appears with this frame in it, and making it is the claim
SEAL = 2  # how many bytes of each earlier ledger count. What a deposed supervisor writes later does not
EVENTS = 3  # a list of events, which stand or fall together

# The heartbeat file is touched while its supervisor runs. Its room is taken in advance, so that the
# supervisor's exit message fits even on a full disk.
HEARTBEAT_SIZE = 1024
HEARTBEAT_SECONDS = 5.0
HEARTBEAT_STALE_SECONDS = 30.0


@dataclass(frozen=True)
class Owner:
    """One of the supervisors that a batch has had."""

    number: int
    process: ProcessIdentity | None
    host: str
    inline: bool
    start: int  # offset after its claim

    def exit_message(self, folder: Folder) -> str:
        """Return why the supervisor left, or an empty string if it has not said."""
        try:
            return folder.heartbeat(self.number).read_bytes().decode(errors="replace").strip()
        except OSError:
            return ""

    def alive(self, folder: Folder) -> bool:
        if self.process is None or self.exit_message(folder):
            return False
        here = self.process.alive()
        if here is not None:
            return here
        heartbeat = folder.heartbeat(self.number)
        return file_age(heartbeat if heartbeat.exists() else folder.ledger(self.number)) < HEARTBEAT_STALE_SECONDS

    def is_known_dead(self, folder: Folder) -> bool:
        """Tell whether it has left, by better evidence than its heartbeat."""
        return self.process is None or bool(self.exit_message(folder)) or self.process.alive() is False

    def frozen(self, folder: Folder) -> bool:
        """Tell whether the supervisor is stopped by a signal, and not just for a moment."""
        return bool(
            self.process
            and self.process.stopped()
            and file_age(folder.heartbeat(self.number)) > HEARTBEAT_STALE_SECONDS
        )


def file_age(path: Path) -> float:
    """Return the seconds since the file changed, by the file server's clock alone, so that no host's skew counts."""
    probe = path.with_name(".clock")
    try:
        probe.touch()
        now = probe.stat().st_mtime
    except OSError:
        now = time.time()
    try:
        with open(path, "rb") as file:  # opening makes NFS ask the server
            return now - os.fstat(file.fileno()).st_mtime
    except OSError:
        return float("inf")


def _checked(step: Callable[[Ledger], None]) -> Callable[[Ledger], None]:
    """Turn senseless records into a clear error, so that one batch cannot break a command that reads them all."""

    @functools.wraps(step)
    def checked(ledger: Ledger) -> None:
        try:
            step(ledger)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            advice = "It may be from a newer pacecar; if not, delete that folder"
            raise PacecarError(f"The batch in {ledger.folder.path} cannot be read ({error!r}). {advice}.") from error

    return checked


class Ledger:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.owners: list[Owner] = []
        self.state = State()
        self.damaged: Path | None = None
        self._sealed: list[int] = []
        self._unsealed: Path | None = None  # a later ledger that does not count, because its start is damaged
        self._readers: list[journal.Reader] = []

    def superseded(self) -> bool:
        return nfs.exists(self.folder.ledger(len(self.owners) + 1))

    @property
    def decider(self) -> Owner:
        """The last supervisor whose events count. A later one has not sealed the earlier ledgers yet."""
        return self.owners[len(self._sealed)]

    @_checked
    def find_owners(self) -> None:
        while self.superseded():
            number = len(self.owners) + 1
            if frame := journal.read_at(self.folder.ledger(number), 0):
                claim = frame.json()
                process = ProcessIdentity(*claim["process"])
                copied = claim["place"] != self.folder.place and process.machine == machine()
                self.owners.append(
                    Owner(number, None if copied else process, claim["host"], claim["inline"], frame.end)
                )
            else:
                self.owners.append(Owner(number, None, "", False, 0))

    def lengths(self, count: int) -> list[int]:
        """Return how many bytes of each of the first `count` ledgers the state includes."""
        return [*(reader.offset for reader in self._readers), *[0] * count][:count]

    @_checked
    def read(self) -> None:
        """Apply the new events of the supervisors that have been found."""
        self._find_seal()
        for index, length in enumerate([*self._sealed, None]):
            if index == len(self._readers):
                self._readers.append(journal.Reader(self.folder.ledger(index + 1)))
            reader = self._readers[index]
            if length is not None and reader.offset >= length:
                continue
            for frame in reader.read(stop=length):
                for event in frame.json() if frame.kind == EVENTS else ():
                    self.state.apply(event)
            # Later events build on the ones that were lost, so the state ends here.
            if reader.damaged or (length is not None and reader.offset < length):
                self.damaged = reader.path
                return
        self.damaged = self._unsealed

    def _find_seal(self) -> None:
        self._unsealed = None
        for owner in reversed(self.owners[len(self._sealed) + 1 :]):
            reader = journal.Reader(self.folder.ledger(owner.number), owner.start)
            frame = next(reader.read(), None)
            self._unsealed = reader.path if reader.damaged else self._unsealed
            if frame and frame.kind == SEAL:
                self._sealed = frame.json()
                if any(reader.offset > length for reader, length in zip(self._readers, self._sealed, strict=False)):
                    self.state, self._readers = State(), []
                return
