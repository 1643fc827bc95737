"""Makes sure that one supervisor at a time decides for a batch, and clears up after the ones before it.

After a crash, the ledger may be behind the rest of the folder.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from pacecar.core import journal, nfs
from pacecar.core.debug_log import Logger
from pacecar.core.folder import Folder
from pacecar.core.processes import ProcessIdentity
from pacecar.core.state import ASSIGNED, RUNNING, Event
from pacecar.store import ledger
from pacecar.store.batch_state import BatchState
from pacecar.store.ledger import Ledger, Owner
from pacecar.worker import context

_log = Logger(__name__)

_STEP_DOWN_SECONDS = 5.0  # for a predecessor to step down, which it does within a tick unless it is stopped


class Superseded(Exception):
    """A later supervisor has claimed the batch."""


class Ownership:
    """A supervisor's claim on a batch, and the ledger that it writes."""

    def __init__(self, folder: Folder, inline: bool) -> None:
        """Claim the next number. A supervisor with an earlier number steps down on seeing it."""
        self.folder, self.ledger = folder, Ledger(folder)
        claim = {
            "process": ProcessIdentity.of(os.getpid()),
            "host": os.uname().nodename,
            "inline": inline,
            "place": folder.place,
        }
        heartbeat = folder.heartbeat(0).with_name(f".{os.urandom(6).hex()}")
        heartbeat.write_bytes(b" " * ledger.HEARTBEAT_SIZE)
        while True:
            self.ledger.find_owners()
            self.number = len(self.ledger.owners) + 1
            with contextlib.suppress(FileExistsError):
                journal.publish(folder.ledger(self.number), journal.encode(ledger.CLAIM, journal.to_json(claim)))
                break
        heartbeat.rename(folder.heartbeat(self.number))
        self._writer = journal.Writer(folder.ledger(self.number), claimed=True)
        self._last_heartbeat = time.monotonic()
        self._left = threading.Event()
        self._networked = nfs.is_networked(folder.path)

    def keep_beating(self) -> None:
        """Keep up the heartbeat until `leave`, also while the loop waits for a cluster or reads a long ledger."""

        def beat() -> None:
            while not self._left.wait(ledger.HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError):  # `check` meets the same error
                    self._beat()

        threading.Thread(target=beat, daemon=True, name="pacecar-heartbeat").start()

    def _beat(self) -> None:
        os.utime(self.folder.heartbeat(self.number))
        self._last_heartbeat = time.monotonic()

    def take_over(self) -> None:
        """Wait until no earlier supervisor can decide any more, and then seal their ledgers."""
        deadline = time.monotonic() + _STEP_DOWN_SECONDS
        for owner in self.ledger.owners:
            while owner.alive(self.folder):
                self.check()
                if time.monotonic() > deadline and not self._depose(owner):
                    break
                time.sleep(0.01)
        if self.ledger.owners:
            self.ledger.read()
            nfs.refresh_subfolders(self.folder.path)
            for owner in self.ledger.owners:  # a killed one synced nothing, and the seal must not outlast what it names
                journal.sync_path(self.folder.ledger(owner.number))
            self._writer.append(ledger.SEAL, journal.to_json(self.ledger.lengths(self.number - 1)))

    def _depose(self, owner: Owner) -> bool:
        """Kill an earlier supervisor. Return False if it is out of reach or inline: the seal makes it harmless."""
        if owner.inline or owner.process is None or not owner.process.alive():
            return False
        _log.debug("supervisor %d is killed, since it has not stepped down", owner.number)
        owner.process.kill()
        return True

    def check(self) -> None:
        """Raise Superseded if a later supervisor has claimed the batch, and otherwise keep up the heartbeat."""
        if nfs.exists(self.folder.ledger(self.number + 1)):
            raise Superseded
        if time.monotonic() - self._last_heartbeat > ledger.HEARTBEAT_SECONDS:
            self._beat()

    def write(self, events: list[Event], for_other_hosts: bool = False) -> None:
        """Append the events. Before other hosts act on them, a successor on any host must be sure to read them."""
        if not events:
            self._writer.flush()
            return
        self.check()
        self._writer.append(ledger.EVENTS, journal.to_json(events))
        # Other hosts outlive a power cut here, so the ledger must not forget a worker or what it was given.
        sync = for_other_hosts and (self._networked or any(event["e"] in ("worker", "assign") for event in events))
        events.clear()
        self._writer.flush()
        if sync:
            self._writer.sync()
            self._writer.flush()  # which raises the sync's error
            self.check()  # a successor that claims after this finds the events on the server

    def sync(self) -> None:
        self._writer.sync()

    def leave(self, message: str) -> None:
        self._left.set()
        with contextlib.suppress(OSError):
            self._writer.close()
        with contextlib.suppress(OSError), self.folder.heartbeat(self.number).open("r+b", buffering=0) as file:
            file.write(message.encode(errors="replace")[: ledger.HEARTBEAT_SIZE])


def end_workers(batch: BatchState) -> None:
    """Kill the processes of workers that are not in the ledger."""
    folder = batch.folder
    for worker in {name.partition(".")[0] for name in os.listdir(folder.workers)} - batch.state.workers.keys():
        context.kill_leftovers(folder, worker)


def stray_files(batch: BatchState) -> Iterator[Path]:
    """Yield the files of attempts that are not in the ledger. Their numbers are used again by new attempts."""
    for place in batch.folder.by_attempt:
        for name in os.listdir(place) if nfs.exists(place) else ():
            if not (match := re.fullmatch(r"(\d+)\.(\d+)(\.pickle|\.messages)?", name)):
                continue
            if not _on_record(batch, int(match[1]), int(match[2])):
                yield place / name


def _on_record(batch: BatchState, task_id: int, attempt: int) -> bool:
    """Tell whether the attempt is known. An assigned one may have begun, though the ledger does not say so yet."""
    if (task := batch.plan.task_of(task_id)) is None:
        return task_id < batch.plan.ids_used  # a removed task keeps its files
    state = batch.state
    return task < len(state.codes) and (
        attempt <= len(state.attempts(task))
        or (state.codes[task] in (ASSIGNED, RUNNING) and attempt == state.next_attempt(task))
    )
