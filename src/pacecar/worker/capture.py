"""Takes an attempt's output and events to the journal: masked, collapsed and within their limits."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from operator import itemgetter
from pathlib import Path
from typing import Any

from pacecar.core import journal, ranks
from pacecar.core.messages import EVENTS, PROGRESS, RUNNING, STDERR, STDOUT, Piece
from pacecar.core.processes import TooSlow, cpu_limit
from pacecar.core.terminal import one_line, strip_escapes
from pacecar.core.units import parse_duration, show_size
from pacecar.worker.context import JobContext
from pacecar.worker.progress_bars import ProgressBarFilter
from pacecar.worker.reporting import REQUEUE_EVENT

_MAX_EVENT = 1 << 20
MAX_LINE = 1 << 16
_MAX_SECONDS = 2.0  # of CPU time that a pattern may save up
_SECONDS_PER_BYTE = 2e-6  # what a pattern earns: some fifty times what a sound one needs


def tells_of_sigterm(output: bytes) -> bool:
    """Find the line with which Lightning or the Hugging Face Trainer answers a SIGTERM, before it exits with 0."""
    return b"SIGTERM" in output and (b"] Received SIGTERM: 15" in output or b"SIGTERM received, will request" in output)


class EventsFile:
    """The file behind PACECAR_EVENTS, to which a task appends its metrics and progress."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        self._offset = 0

    def size(self) -> int:
        size = os.fstat(self._fd).st_size
        if size < self._offset:  # someone wrote `>` for `>>`
            self._offset = 0
        return size

    def has_more(self) -> bool:
        return os.lseek(self._fd, 0, os.SEEK_END) != self._offset

    def take(self, until: int) -> bytes:
        if until <= self._offset:
            return b""
        data = os.pread(self._fd, until - self._offset, self._offset)
        self._offset += len(data)
        return data

    def reset(self) -> None:
        if self._offset:
            os.ftruncate(self._fd, 0)
            self._offset = 0

    def close(self) -> None:
        os.close(self._fd)
        self._path.unlink(missing_ok=True)


class Segments:
    """Stores output outside the journal. File 0, if any, is the head; of the rest, the two newest are kept."""

    def __init__(self, folder: Path, size: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._size = folder, size
        self._number = 0
        self._writer: journal.Writer | None = None

    def write(self, piece: Piece, head: bool) -> None:
        if not head and (self._number == 0 or (self._writer and self._writer.size >= self._size)):
            self.close(sync=self._number == 0)  # a later one may be deleted within the second
            if self._number > 1:
                (self._folder / str(self._number - 1)).unlink(missing_ok=True)
            self._number += 1
        self._writer = self._writer or journal.Writer(self._folder / str(self._number))
        self._writer.append(piece.kind, *piece.encode())
        self._writer.flush()

    def close(self, sync: bool = True) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close(sync)


class Capture:
    """Masks, collapses and stores one attempt's output and events."""

    def __init__(self, context: JobContext, task: int, attempt: int) -> None:
        self._worker, self._task, self._attempt = context.worker, task, attempt
        self._masker, self._limits = context.masker, context.limits
        self._unmasked = {STDOUT: b"", STDERR: b""}
        self._bars = {STDOUT: ProgressBarFilter(), STDERR: ProgressBarFilter()}
        self._patterns = LogPatterns(context.job.metric_patterns) if context.job.metric_patterns else None
        self._segments: Segments | None = None
        self._position = 0
        self._partial_event = b""
        self._event_bytes = 0
        self._reported: Mapping[str, Any] | None = None  # once the task reports progress, its bars are no longer read
        self._shown: Mapping[str, Any] | None = None
        self._drained = self._drafted = 0.0
        self.active = self._created = time.monotonic()
        self.dropped_events: str | None = None
        self.asked_for_requeue = self.got_sigterm = False
        self._recent = {STDOUT: b"", STDERR: b""}  # a line may come in two reads
        self._progress_rank = 0
        self.silent = True  # so that readers need not look for its pieces

    def write(self, kind: int, data: bytes) -> None:
        """Take the next bytes of STDOUT, STDERR or EVENTS."""
        if not data:
            return
        self.active = time.monotonic()
        if kind == EVENTS:
            self._add_events(data)
            return
        recent = self._recent[kind]
        self.got_sigterm = self.got_sigterm or tells_of_sigterm(data) or tells_of_sigterm(recent + data[:50])
        self._recent[kind] = (recent + data[-50:])[-50:]
        if self._masker:
            data, self._unmasked[kind] = self._masker.mask_stream(self._unmasked[kind] + data)
        self._store(kind, self._bars[kind].feed(data))

    def add_note(self, note: str) -> None:
        """Add a line of our own to the attempt's log. It does not count as a sign of life."""
        self._store(STDERR, f"[pacecar: {note}]\n".encode())

    def _add_events(self, data: bytes) -> None:
        *lines, half = (self._partial_event + data).split(b"\n")
        self._partial_event = half[:_MAX_EVENT]
        kept = []
        for line in map(self._masker.mask_json_line, lines) if self._masker else lines:
            if len(line) >= _MAX_EVENT:
                self.dropped_events = f"it reported an event of over {show_size(_MAX_EVENT)}, which was dropped"
            elif line.startswith(REQUEUE_EVENT[:-1]):
                self.asked_for_requeue = True
            elif not self._take_progress(line):
                kept.append(line + b"\n")
        self._store_events(kept)

    def _store_events(self, kept: list[bytes]) -> None:
        self._event_bytes += sum(map(len, kept))
        if self._event_bytes > self._limits.events:
            self.dropped_events = f"it reported over {show_size(self._limits.events)} of metrics; the rest was dropped"
        elif kept:
            self.send_piece(EVENTS, b"".join(kept))

    def _take_progress(self, line: bytes) -> bool:
        """Return whether the line is progress. Only the latest matters, so `tick` writes it now and then."""
        if not line.startswith(b'{"progress"'):
            return False
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            return False
        rank = event.pop(ranks.KEY, 0)
        alone = len(event) == 1 and isinstance(event["progress"], dict) and isinstance(rank, int)
        if alone and (self._reported is None or rank <= self._progress_rank):
            self._reported, self._progress_rank = event["progress"], rank
        return alone

    def tick(self, now: float, final: bool = False) -> None:
        """Store the output that the progress bar filters hold back, and the latest progress."""
        if now - self._drained < 0.1 and not final:
            return
        self._drained = now
        # Ever less often, so that a bar which runs for days stays small.
        draft = final or now - self._drafted >= min(2.0, max(0.2, (now - self._created) / 100))
        for stream, bars in self._bars.items():
            if bars.held:
                self._store(stream, bars.drain(draft, quiet=final or now - self.active > 0.03))
        if draft:
            self._drafted = now
            # A bar that has finished, such as a download's, gives way to one on the other stream.
            drawn = filter(None, (self._bars[STDERR].bar, self._bars[STDOUT].bar))
            progress = self._reported or min(drawn, key=lambda bar: bar["done"] == bar["total"], default=None)
            if progress and progress != self._shown:
                self._shown = progress
                self.send_piece(PROGRESS, journal.to_json(progress))

    def close(self) -> None:
        if self._partial_event:
            self.write(EVENTS, b"\n")
        for stream, rest in self._unmasked.items():
            self._store(stream, self._bars[stream].feed(self._masker.mask(rest)))
        self.tick(time.monotonic(), final=True)
        for stream in self._unmasked:
            self._match(stream, b"\n")
        if self._segments:
            self._segments.close()

    def send_piece(self, kind: int, data: bytes) -> None:
        self.silent &= kind == RUNNING
        self._worker.outbox.send_piece(Piece(kind, self._task, time.time(), self._position, data))

    def _match(self, stream: int, data: bytes) -> None:
        if self._patterns and data:
            self._store_events([journal.to_json(event) + b"\n" for event in self._patterns.feed(stream, data)])

    def _store(self, stream: int, data: bytes) -> None:
        if not data:
            return
        self.silent = False
        self._match(stream, data)
        room = max(0, self._limits.log_head - self._position)
        for part, head in ((data[:room], True), (data[room:], False)):
            if part and head and not self._worker.logs_apart:
                self.send_piece(stream, part)
            elif part:
                if self._segments is None:
                    self._worker.outbox.flush()  # a reader that finds segments takes the journal's part to be whole
                    folder = self._worker.folder.segments(self._task, self._attempt)
                    self._segments = Segments(folder, self._limits.log_tail)
                self._segments.write(Piece(stream, self._task, time.time(), self._position, part), head)
            self._position += len(part)


class LogPatterns:
    """Reads metrics from an attempt's output as it comes, by the job's regular expressions."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._seconds = dict.fromkeys(map(re.compile, patterns), _MAX_SECONDS)
        self._unfinished: dict[int, bytes] = {}

    def feed(self, stream: int, data: bytes) -> list[dict[str, Any]]:
        """Return the events of the lines that this data finishes. Of a redrawn line, only the last version counts."""
        whole, _, rest = (self._unfinished.get(stream, b"") + data).rpartition(b"\n")
        self._unfinished[stream] = rest[max(0, rest.rstrip(b"\r").rfind(b"\r")) :][:MAX_LINE]
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in whole.decode(errors="replace").split("\n")]
        lines = [(strip_escapes(line) if "\x1b" in line else line)[:MAX_LINE] for line in lines if line]
        marked = {at: ranks.unmark(line) for at, line in enumerate(lines) if line.startswith(("[rank", "[node "))}
        patterns = list(self._seconds) if lines else []
        matches = [pair for pattern in patterns for pair in self._match(pattern, lines.copy(), marked, len(whole))]
        # By line, since two patterns may feed one metric, whose last value is the one printed last.
        return [event for _, event in sorted(matches, key=itemgetter(0))]

    def _match(
        self, pattern: re.Pattern[str], lines: list[str], marked: dict[int, tuple[int, str]], size: int
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        allowed, began = self._seconds.pop(pattern) + size * _SECONDS_PER_BYTE, time.process_time()
        try:
            with cpu_limit(allowed):
                for place, (_, unmarked) in marked.items():  # a pattern may start with `^`, or with the mark
                    lines[place] = unmarked if pattern.search(unmarked) else lines[place]
                hits = compress(enumerate(lines), map(pattern.search, lines))
                matches = [(place, match.groupdict()) for place, line in hits for match in pattern.finditer(line)]
        except TooSlow:
            why = f"the pattern `{one_line(pattern.pattern, 80)}` was too slow, and was given up. Avoid nested repeats"
            yield 0, {"doubts": dict.fromkeys(pattern.groupindex.keys() - {"step"}, why)}
            return
        self._seconds[pattern] = min(_MAX_SECONDS, allowed - (time.process_time() - began))
        for place, groups in matches:
            values = {name: _number_text(text) for name, text in groups.items() if text is not None}
            event = {"step": values.pop("step", None), "matched": values, "time": time.time()}
            yield place, event | {ranks.KEY: marked[place][0]} if place in marked else event


def _number_text(text: str) -> str:
    """Return the number in a matched group, as text. A pattern such as `\\S+` also takes a comma or a unit."""
    token = text.strip().lstrip("([").rstrip(",;.)]%")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?( ?\w+s)?", token):
        token = token.replace(",", "")
    with contextlib.suppress(ValueError):
        if (token.islower() and not re.fullmatch(r"[\d.]+ ?[mdw]", token)) or ":" in token:  # 1.5M may be millions
            return repr(parse_duration(token))
    with contextlib.suppress(ValueError):
        float(token)
        return token
    return text.strip()[:200]  # as it was printed, since it may be an entry's name
