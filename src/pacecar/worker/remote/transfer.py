"""Copies between the batch folder and a remote worker's own. Every step can be repeated after any failure."""

from __future__ import annotations

import contextlib
import fnmatch
import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pacecar.core import archives, journal, messages
from pacecar.core.debug_log import Logger
from pacecar.core.folder import Folder
from pacecar.core.messages import Assignment, Endings
from pacecar.core.plan import JobSpec
from pacecar.worker.metric_copies import listed_so_far
from pacecar.worker.remote.relay import RemoteStore, StoreUnreachable

_log = Logger(__name__)
BLOCK = 1 << 20
_STRIDE = 64 * BLOCK  # an archive is synced this often, since syncing gigabytes could outlast a request's time limit
Signature = list[tuple[str, int, int]]


class Downloader:
    """Brings the inbox to a remote agent, each frame only after the files that it needs."""

    def __init__(self, store: RemoteStore, folder: Folder, worker: str) -> None:
        self._store, self._folder, self._worker = store, folder, worker
        self._inbox = journal.Writer(folder.inbox(worker, 1), durable=False)
        self._number = 1
        self._copy = journal.Reader(folder.path / "inbox.1")
        self.held: set[int] = set()
        self.outputs: list[str] | None = None
        self.trials: dict[int, int] = {}  # the attempt of each task that may be pruned
        self._prunes = False
        self.checkpoints: dict[int, Signature] = {}  # what the batch folder has, and so need not be sent

    def step(self) -> bool:
        """Download what is new, and return whether there was anything."""
        arrived = self._forward_frames()
        newer = self._folder.name_of(self._folder.inbox(self._worker, self._number + 1))
        if not arrived and self._store.read(newer, 0, 1) is not None:  # a supervisor may have died with its inbox empty
            self._forward_frames()
            self._number += 1
            self._copy = journal.Reader(self._folder.path / f"inbox.{self._number}")
            return self._forward_frames()
        return arrived

    def dismiss(self) -> None:
        self._inbox.append(messages.DISMISS, b"{}")
        self._inbox.flush()

    def _forward_frames(self) -> bool:
        self._fetch(self._folder.name_of(self._folder.inbox(self._worker, self._number)), self._copy.path)
        start = self._copy.offset
        frames = list(self._copy.read())
        end, self._copy.offset = self._copy.offset, start
        for frame in frames:
            if frame.kind == messages.JOB:
                self._download_job_files(JobSpec.from_json(frame.json()))
            elif frame.kind == messages.ASSIGN:
                self._download_task_files(Assignment.decode(frame.payload))
        for frame in frames:  # together, so that a recall is there before what it recalls can begin
            self._inbox.append(frame.kind, frame.payload)
        self._inbox.flush()
        self._copy.offset = end
        return bool(frames)

    def _download_job_files(self, spec: JobSpec) -> None:
        self.outputs, self._prunes = spec.job.outputs, spec.job.prunes
        for source, target in spec.bring:
            if not (self._folder.path / target).exists():
                self._download(source, self._folder.path / target)

    def _download_task_files(self, assignment: Assignment) -> None:
        self.held.update(assignment.tasks)
        self.trials |= zip(assignment.tasks, assignment.attempts, strict=True) if self._prunes else ()
        for task, attempt, payload in zip(assignment.tasks, assignment.attempts, assignment.inputs, strict=True):
            if payload[:1] == messages.IN_FILE:
                path = self._folder.submitted(payload[1:].decode())
                self._download(self._folder.name_of(path), path)
            if attempt > 1:
                archive = self._folder.name_of(self._folder.transfer(f"checkpoint-{task}"))
                checkpoint = self._folder.checkpoint(task)
                shutil.rmtree(checkpoint, ignore_errors=True)  # it is left if this worker once gave the task back
                self._download(archive, checkpoint)
                self.checkpoints[task] = _signature(checkpoint)

    def _download(self, source: str, target: Path) -> None:
        """Download a file, and unpack it if it is an archive. Do nothing if the batch folder has no such file."""
        part = self._folder.path / "part"
        part.unlink(missing_ok=True)
        _log.debug("the sync agent downloads %s", source)
        if not self._fetch(source, part):
            return
        if source.endswith(".zip"):
            archives.unpack(part, target)
            part.unlink()
        else:
            archives.replace(part, target)

    def _fetch(self, source: str, copy: Path) -> bool:
        with copy.open("ab") as file:
            while (data := self._store.read(source, file.tell(), BLOCK)) is not None:
                file.write(data)
                if len(data) < BLOCK and (not data or copy.name.startswith("inbox")):
                    return True
            if file.tell() and not copy.name.startswith("inbox"):
                raise StoreUnreachable(f"{source} went away while it was read")
        return False


class Uploader:
    """Copies a remote agent's journal to the batch folder, byte for byte, each ending after its attempt's files."""

    def __init__(
        self, store: RemoteStore, folder: Folder, worker: str, downloader: Downloader, meanwhile: Callable[[], object]
    ) -> None:
        """`meanwhile` is called now and then during a long upload."""
        self._store, self._folder, self._worker, self._downloader = store, folder, worker, downloader
        self._journal = folder.journal(worker)
        self._sent: dict[Path, int] = {}
        self._checkpoints, self._meanwhile = downloader.checkpoints, meanwhile
        self._files_sent_to = 0  # in the journal
        self._sync_at = math.inf  # when the journal that has been sent is to be put on the disk
        self._archives_sent = 0
        self._metric_files: Signature = []

    def step(self, live_output: bool) -> bool:
        """Upload what is new, and return whether the journal had grown."""
        start = self._sent.get(self._journal, 0)
        reader = journal.Reader(self._journal, start)
        ended: set[tuple[int, int]] = set()
        for frame in reader.read(stop=reader.offset + 8 * BLOCK, skip=messages.PIECES):
            if frame.offset < self._files_sent_to:  # its tasks may be back here, with new files
                continue
            if frame.kind == messages.ENDINGS:
                ended.update((row[0], row[1]) for row in Endings(frame.payload).rows)
            elif frame.kind == messages.RETURNED:
                self._downloader.held.difference_update(frame.json()["tasks"])
        files = self._send_ended(ended) if ended else []
        self._files_sent_to = reader.offset
        self._downloader.held.difference_update(task for task, _ in ended)
        for path in files:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
        self._mirror(self._journal, reader.offset)
        if reader.offset > start:
            self._sync_at = min(self._sync_at, time.monotonic() + journal.SYNC_SECONDS)
        if time.monotonic() >= self._sync_at:
            self._store.sync(self._folder.name_of(self._journal))
            self._sync_at = math.inf
        for segments in self._listed("segments") if live_output else ():
            self._mirror_segments(segments)
        return reader.offset > start

    def finish(self) -> None:
        while self.step(live_output=True):
            pass
        self.send_checkpoints()
        if self._journal in self._sent:  # an agent that was killed as it started wrote none
            self._store.sync(self._folder.name_of(self._journal))

    def send_checkpoints(self) -> None:
        """Upload running tasks' checkpoints. One that changes while it is packed may be torn, so it waits."""
        for folder in (folder for folder in self._listed("checkpoints") if folder.name.isdigit()):
            with contextlib.suppress(FileNotFoundError):
                before = _signature(folder)
                if before and before != self._checkpoints.get(int(folder.name)):
                    archive = self._pack(archives.walk(folder, self._folder.name_of(folder)))
                    if before == _signature(folder):
                        self._send_archive(archive)
                        self._checkpoints[int(folder.name)] = before

    def send_metric_files(self) -> None:
        """Upload running trials' metric files if they have changed, unless the last archive is still not unpacked."""
        entries: list[tuple[Path, str]] = []
        downloader = self._downloader
        with contextlib.suppress(FileNotFoundError):  # a trial has just replaced one
            for task in downloader.held & downloader.trials.keys():
                attempt = downloader.trials[task]
                output, kept = self._folder.output(task, attempt), self._folder.kept(task, attempt)
                listed = [self._folder.path / copy for _, copy, _, _ in listed_so_far(self._folder, task, attempt)]
                entries += self._outputs_to_send(output, patterns=[], also=listed)
                entries += archives.walk(kept, self._folder.name_of(kept))
            signature = _signature_of(entries)
            if signature and signature != self._metric_files and self._store.read(self._archive_name, 0, 1) is None:
                self._send_archive(self._pack(entries))
                self._metric_files = signature

    def _send_ended(self, ended: set[tuple[int, int]]) -> list[Path]:
        """Upload the files of these ended attempts, and return the paths that can now be deleted here."""
        attempts, tasks = {f"{task}.{attempt}" for task, attempt in ended}, {str(task) for task, _ in ended}
        segments = [path for path in self._listed("segments") if path.name in attempts]
        outputs = [path for path in self._listed("outputs") if path.name in attempts]
        results = [path for path in self._listed("results") if path.stem in attempts]
        results += [path for path in self._listed("kept") if path.name in attempts]
        checkpoints = [path for path in self._listed("checkpoints") if path.name in tasks]
        for folder in segments:
            self._mirror_segments(folder)
        entries = [entry for folder in outputs for entry in self._outputs_to_send(folder, self._downloader.outputs)]
        changed = [path for path in checkpoints if _signature(path) != self._checkpoints.get(int(path.name))]
        entries += [entry for path in (*results, *changed) for entry in archives.walk(path, self._folder.name_of(path))]
        entries += self._note_unreadable(entries, dict(sorted(ended)))
        if entries:
            self._send_archive(self._pack(entries))
        return [*segments, *outputs, *results, *checkpoints]

    def _note_unreadable(self, entries: list[tuple[Path, str]], attempts: dict[int, int]) -> list[tuple[Path, str]]:
        """Write a note for each attempt with a file that cannot be sent, and return the notes as entries."""
        notes = {}
        for name in (name for path, name in entries if not archives.is_readable(path)):
            task = int(name.split("/")[1].partition(".")[0])
            (note := self._folder.unsent(task, attempts[task])).parent.mkdir(exist_ok=True)
            note.write_bytes(os.fsencode(name))
            notes[note] = self._folder.name_of(note)
        return list(notes.items())

    def _outputs_to_send(
        self, folder: Path, patterns: list[str] | None, also: Iterable[Path] = ()
    ) -> Iterator[tuple[Path, str]]:
        """Yield what the patterns match, and the metric files in any case."""
        from pacecar.analysis import readers
        from pacecar.analysis.readers import mlflow_stores

        always = {folder, *also, *(source.path for source in (() if patterns is None else readers.find(folder)))}
        runs = {run / part for run in always - {folder} if run.is_dir() for part in mlflow_stores.RUN_PARTS}
        for path, name in archives.walk(folder, self._folder.name_of(folder)):
            inside = path.relative_to(folder)
            names = [str(part) for part in (inside, *inside.parents[:-1])]
            matched = patterns is None or any(fnmatch.filter(names, pattern.rstrip("/")) for pattern in patterns)
            if matched or path in always or not runs.isdisjoint((path, *path.parents)):
                yield path, name

    def _pack(self, entries: Iterable[tuple[Path, str]]) -> Path:
        archive = self._folder.path / "outgoing.zip"
        archives.pack(archive, ((path, name) for path, name in entries if archives.is_readable(path)))
        return archive

    @property
    def _archive_name(self) -> str:
        return self._folder.name_of(self._folder.transfer(f"from-{self._worker}.{self._archives_sent:09}"))

    def _send_archive(self, archive: Path) -> None:
        self._archives_sent += 1
        size, name = archive.stat().st_size, self._archive_name
        _log.debug("the sync agent uploads an archive of %d bytes", size)
        for start in range(0, size, _STRIDE):
            if start:
                self._meanwhile()
            self._copy(archive, f"{name}.part", start, min(size, start + _STRIDE))
            self._store.sync(f"{name}.part")
        self._store.rename(f"{name}.part", name)
        archive.unlink()

    def _mirror_segments(self, folder: Path) -> None:
        present = sorted((path for path in folder.iterdir() if path.name.isdigit()), key=lambda path: int(path.name))
        for path in [path for path in self._sent if path.parent == folder and path not in present]:
            self._store.remove(self._folder.name_of(path))
            del self._sent[path]
        for path in present:
            with contextlib.suppress(FileNotFoundError):  # rotated away
                self._mirror(path, path.stat().st_size)

    def _mirror(self, path: Path, size: int) -> None:
        if size > (sent := self._sent.get(path, 0)):
            self._copy(path, self._folder.name_of(path), sent, size)
            self._sent[path] = size

    def _copy(self, path: Path, name: str, start: int, stop: int) -> None:
        with path.open("rb") as file:
            for offset in range(start, stop, BLOCK):
                self._store.write(name, offset, os.pread(file.fileno(), min(BLOCK, stop - offset), offset))

    def _listed(self, kind: str) -> list[Path]:
        top = self._folder.path / kind
        return [path for path in top.iterdir() if path.name[0] != "."] if top.is_dir() else []


def _signature(folder: Path) -> Signature:
    return _signature_of(archives.walk(folder, ""))


def _signature_of(entries: Iterable[tuple[Path, str]]) -> Signature:
    files = [(name, path.stat()) for path, name in entries if path.is_file()]
    return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in files)
