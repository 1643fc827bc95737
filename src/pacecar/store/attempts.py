"""Reads what a worker recorded of an attempt: its ending, its output and what it reported.

A task is given by its id here, as in every file that a worker writes.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from pacecar.analysis.series import Report
from pacecar.core import checksums, journal, messages
from pacecar.core.folder import Folder
from pacecar.core.messages import EVENTS, PROGRESS, RUNNING, STDERR, STDOUT, Ending, Endings, Piece
from pacecar.core.state import PASSED, Attempt
from pacecar.store import report_cache

if TYPE_CHECKING:
    from pacecar.store.batch_state import BatchState

_WORTH_SAVING = 512 << 10  # bytes of events
DROPPED = 0  # the kind of a piece that stands for output lost to the log limit


class EndingReader:
    """Reads attempts' endings, and caches the frames that hold them."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.frame = lru_cache(maxsize=64)(self._read)
        self.lost_passes = lru_cache(maxsize=8)(self._lost_passes)

    def of(self, task_id: int, attempt: Attempt) -> Ending | None:
        """Return an attempt's ending, or None if it runs, its worker was lost, or the record is damaged."""
        endings = self.frame(attempt.worker, attempt.ending) if attempt.ending else None
        return endings.of(task_id) if endings else None

    def passed(self, batch: BatchState, task: int) -> Ending | None:
        """Return the ending with which a task passed, if it has. Unlike the others, this takes the task's index."""
        endings = self.frame(*batch.state.pass_record(task)) if batch.state.codes[task] == PASSED else None
        return endings.of(batch.plan.id_of(task)) if endings else None

    def _lost_passes(self, worker: str, offset: int) -> Collection[int]:
        """Return the ids of the tasks whose record in this frame is gone, or whose result's file is not whole."""
        if (endings := self.frame(worker, offset)) is None:
            return range(1 << 32)
        lost = set()
        for ending in endings.with_detail():
            path, size = self._folder.result(ending.task, ending.attempt), ending.details().get("result_size")
            if size and not (path.exists() and path.stat().st_size == size and checksums.is_intact(path)):
                lost.add(ending.task)
        return lost

    def _read(self, worker: str, offset: int) -> Endings | None:
        frame = journal.read_at(self._folder.journal(worker), offset)
        return Endings(frame.payload) if frame and frame.kind == messages.ENDINGS else None


@lru_cache
def _all_but(kinds: tuple[int, ...]) -> frozenset[int]:
    return frozenset(range(256)) - {messages.BEGIN, *kinds}


class PieceReader:
    """Reads an attempt's pieces of some kinds. Each read goes on where the last one stopped."""

    def __init__(self, folder: Folder, task: int, number: int, kinds: tuple[int, ...]) -> None:
        self._folder, self._task, self._number, self._kinds = folder, task, number, kinds
        self._reader: journal.Reader | None = None
        self._segment: journal.Reader | None = None
        self._over = False
        self._position = 0
        self.granted: float | None = None
        self.damaged = False

    def read(self, attempt: Attempt, ending: Ending | None) -> Iterator[Piece]:
        if ending and not ending.begin:
            packed = {STDOUT: ending.stdout, STDERR: ending.stderr, EVENTS: ending.events}
            for kind in () if self._over else self._kinds:
                if packed.get(kind):
                    yield Piece(kind, self._task, ending.ended, 0, packed[kind])
            self._over = True
            return
        if not (begin := ending.begin if ending else attempt.begin):
            return
        overflowed = STDOUT in self._kinds and self._folder.segments(self._task, self._number).exists()
        self._reader = self._reader or journal.Reader(self._folder.journal(attempt.worker), begin)
        for frame in () if self._over else self._reader.read(attempt.ending or None, _all_but(self._kinds)):
            if frame.kind != messages.BEGIN:
                if (piece := Piece.decode(frame.kind, frame.payload)).task == self._task:
                    self._position = piece.position + len(piece.data)
                    yield piece
            elif frame.offset == begin:
                self.granted = messages.BEGIN.read(frame)["granted"]
            elif messages.BEGIN.read(frame)["task"] == self._task:  # its next attempt
                self._over = True
                break
        self.damaged = self._reader.damaged
        if overflowed:
            yield from self._read_segments()

    @property
    def place(self) -> list[Any]:
        """How far the journal has been read, as JSON."""
        return [self._reader.offset if self._reader else 0, self._over, self.granted]

    def go_to(self, attempt: Attempt, place: list[Any]) -> None:
        offset, self._over, self.granted = place
        self._reader = journal.Reader(self._folder.journal(attempt.worker), offset)

    def _read_segments(self) -> Iterator[Piece]:
        folder = self._folder.segments(self._task, self._number)
        for number in sorted(map(int, filter(str.isdigit, os.listdir(folder)))):
            if self._segment is None or int(self._segment.path.name) < number:
                self._segment = journal.Reader(folder / str(number))
            elif int(self._segment.path.name) > number:
                continue
            for frame in self._segment.read():
                piece = Piece.decode(frame.kind, frame.payload)
                if (gap := piece.position - self._position) > 0:
                    yield piece._replace(kind=DROPPED, data=b"[pacecar: %d bytes of output were dropped here]\n" % gap)
                self._position = piece.position + len(piece.data)
                yield piece


class ReportReader:
    """Follows what an attempt reports, and when its code began."""

    def __init__(self, folder: Folder, task: int, number: int) -> None:
        self.pieces = PieceReader(folder, task, number, (EVENTS, PROGRESS, RUNNING))
        self.report = Report()
        self.startup: float | None = None
        self._cache_of = partial(folder.report, task, number)
        self._is_new = True
        self._saved = self._unsaved = 0  # bytes of events

    def read(self, attempt: Attempt, ending: Ending | None) -> Report:
        begin = ending.begin if ending else attempt.begin
        source = [attempt.worker, begin]  # after a power cut, another attempt may get this number
        if begin and self._is_new:
            self._is_new = False
            if os.access(path := self._cache_of(), os.F_OK) and (cached := report_cache.load(path, source)):
                (place, self.startup, self._saved), self.report = cached
                self.pieces.go_to(attempt, place)
        self._parse(attempt, ending)
        # While the attempt runs, each copy is a good deal longer than the last, so that saving stays cheap.
        if self._unsaved > max(_WORTH_SAVING, 0 if ending else self._saved // 4) and begin:
            self._saved, self._unsaved = self._saved + self._unsaved, 0
            report_cache.save(self._cache_of(), source, [self.pieces.place, self.startup, self._saved], self.report)
        return self.report

    def _parse(self, attempt: Attempt, ending: Ending | None) -> None:
        for piece in self.pieces.read(attempt, ending):
            if piece.kind == EVENTS:
                self._unsaved += len(piece.data)
                self.report.feed(piece.data, piece.time)
            elif piece.kind == PROGRESS:
                self.report.set_progress(json.loads(piece.data))
            else:
                self.startup = json.loads(piece.data)
