"""The paths in a batch folder. They are made of numbers and our own ids, never of users' names."""

from __future__ import annotations

import os
from functools import cached_property, lru_cache
from pathlib import Path
from zlib import crc32

SUBFOLDERS = ("plans", "ledgers", "requests", "workers", "parcels", "segments")


@lru_cache(maxsize=1024)
def _joined(folder: Path, name: str) -> Path:
    """Join a path that is asked for again and again. Making one takes longer than opening its file."""
    return folder / name


class Folder:
    """The paths of one batch folder.

    A pickled `Batch` holds these attributes, so they are a stored format. Add a new path as a method or a property.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.header = path / "batch.json"
        self.requests = path / "requests"
        self.workers = path / "workers"
        self._results = path / "results"
        self.delivered = path / "delivered"  # the rows that have been written to an evaluation's `groups_dir`
        self.packages = path / "packages.json"
        self.recorded = path / "recorded"  # says how much of the batch history has
        self.siblings = path / "siblings.json"  # the batches that one call of `evaluate` made, this among them
        self.examiner = path / "ledgers/examiner"  # names the process of the latest postprocessor
        self.own_log = path / "pacecar.log"  # stderr of the supervisor and its agents

    @cached_property
    def place(self) -> str:
        """A digest of the real path, which tells the folder from a copy whose processes are not its own."""
        return f"{crc32(os.fsencode(os.path.realpath(self.path))):08x}"

    @property
    def host(self) -> Path:
        """Says how to reach the host where the batch lives, if this folder is only a copy."""
        return self.path / "host.json"

    @property
    def seen(self) -> Path:
        """In such a copy: what the host last said of the batch, and when."""
        return self.path / "seen.json"

    @property
    def partial(self) -> Path:
        """In such a copy: the files that are being fetched, and notes of the folders that have been."""
        return self.path / "partial"

    @property
    def by_attempt(self) -> list[Path]:
        """The folders whose entries are named by task and attempt."""
        names = ("outputs", "kept", "readings", "reports", "results", "segments", "unsent")
        return [self.path / name for name in names]

    def name_of(self, path: Path) -> str:
        """Return the path relative to the folder, which also holds in a remote worker's copy."""
        name, top = str(path), f"{self.path}/"
        return name.removeprefix(top) if name.startswith(top) else os.path.relpath(name, top)

    def plan(self, revision: int) -> Path:
        return _joined(self.path, f"plans/{revision}.json")

    def submitted(self, name: str) -> Path:
        """Return a file that a plan refers to: its function, its inputs, or one large input."""
        return self.path / "plans" / name

    def ledger(self, owner: int) -> Path:
        return _joined(self.path, f"ledgers/{owner}.journal")

    def heartbeat(self, owner: int) -> Path:
        return _joined(self.path, f"ledgers/{owner}.pulse")

    def journal(self, worker: str) -> Path:
        return _joined(self.path, f"workers/{worker}.journal")

    def inbox(self, worker: str, number: int) -> Path:
        return _joined(self.path, f"workers/{worker}.{number}.inbox")

    def events(self, worker: str) -> Path:
        return self.path / f"workers/{worker}.events"

    def child(self, worker: str) -> Path:
        """Return the file that names the agent's last child, for whoever must clean up after the agent."""
        return _joined(self.path, f"workers/{worker}.child")

    def worker_output(self, worker: str) -> Path:
        """Return the file of what a cluster job printed around its agent, such as errors of `setup`."""
        return self.path / f"workers/{worker}.out"

    def watched(self, worker: str) -> Path:
        """Return the file that a viewer rewrites to get live output from a worker that sends it on demand."""
        return self.path / f"workers/{worker}.watched"

    def transfer(self, name: str) -> Path:
        """Return an archive on its way to or from a worker that cannot see this folder."""
        return self.path / f"parcels/{name}.zip"

    def snapshot(self, archive: str) -> Path:
        return self.path / "snapshots" / archive.partition(".")[0]

    def segments(self, task: int, attempt: int) -> Path:
        return self.path / f"segments/{task}.{attempt}"

    def result(self, task: int, attempt: int) -> Path:
        return _joined(self._results, f"{task}.{attempt}.pickle")

    def messages(self, task: int, attempt: int) -> Path:
        """Return a rollout's transcript, as JSON Lines."""
        return self._results / f"{task}.{attempt}.messages"

    def output(self, task: int, attempt: int) -> Path:
        return self.path / f"outputs/{task}.{attempt}"

    def kept(self, task: int, attempt: int) -> Path:
        """Return the folder with copies of the metric files that an attempt wrote outside its output folder."""
        return self.path / f"kept/{task}.{attempt}"

    def kept_so_far(self, task: int, attempt: int) -> Path:
        """Return the list of those copies while a trial runs. Afterwards its ending has the list."""
        return self.kept(task, attempt) / ".listed"

    def unsent(self, task: int, attempt: int) -> Path:
        """Return the note of a file that a remote worker could not read, and so did not send back."""
        return self.path / f"unsent/{task}.{attempt}"

    def reading(self, task: int, attempt: int) -> Path:
        """Return the cache of what was read from an ended attempt's metric files."""
        return self.path / f"readings/{task}.{attempt}"

    def report(self, task: int, attempt: int) -> Path:
        """Return the cache of what was parsed of an attempt that reported much."""
        return self.path / f"reports/{task}.{attempt}"

    def checkpoint(self, task: int) -> Path:
        return self.path / f"checkpoints/{task}"

    def needs(self, revision: int, job_start: int) -> Path:
        return self.path / f"needs/{revision}.{job_start}"
