"""Reads the metric files of an attempt. An ended attempt's are read once, and the result is cached in the folder."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pacecar.analysis.series import Series
from pacecar.core import journal
from pacecar.core.folder import Folder
from pacecar.core.messages import Ending, pack_blobs, unpack_blobs

if TYPE_CHECKING:
    from pacecar.analysis.readers import FileMetrics
    from pacecar.store.hosts.mirror import Mirror

_FACTS, _SERIES, _NOTES = 1, 2, 3
_VERSION = 2  # of the readers. Raise it when they read any file otherwise, so that cached readings are made again
_MAX_KNOWN = 64


class FileMetricsCache:
    """Serves a viewer, which asks again and again. A running attempt's files get a twentieth of its time."""

    def __init__(self, folder: Folder, mirror: Mirror | None = None) -> None:
        self._folder, self._mirror = folder, mirror
        self._known: dict[tuple[int, int, bool], tuple[float, FileMetrics | None]] = {}

    def of(self, task: int, number: int, ending: Ending | None) -> FileMetrics | None:
        key, now = (task, number, ending is None), time.monotonic()
        if key not in self._known or now >= self._known[key][0]:
            if len(self._known) >= _MAX_KNOWN:
                del self._known[next(iter(self._known))]
            metrics = self._load(task, number, ending)
            self._known[key] = math.inf if ending else now + 20 * (time.monotonic() - now), metrics
        return self._known[key][1]

    def _load(self, task: int, number: int, ending: Ending | None) -> FileMetrics | None:
        """A hosted batch's files are read on its host, and only the reading comes here."""
        if not self._mirror:
            return load(self._folder, task, number, ending)
        if ending:
            return _cached(self._folder.reading(task, number))[0]
        so_far = self._folder.partial / f"reading-{task}.{number}"
        if data := self._mirror.peek("reading", task=task, attempt=number):
            with contextlib.suppress(OSError):
                journal.replace(so_far, data, durable=False)
        return _cached(so_far)[0]


def has_files(folder: Folder, task: int, number: int) -> bool:
    for path in (folder.output(task, number), folder.kept(task, number)):
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            if next(entries, None):
                return True
    return False


def load(folder: Folder, task: int, number: int, ending: Ending | None) -> FileMetrics | None:
    """Read an attempt's metric files, or return None if it wrote none.

    A running attempt has only its output folder, unless it is a trial that may be pruned.
    """
    path = folder.reading(task, number)
    cached, version = _cached(path) if ending and os.access(path, os.F_OK) else (None, 0)
    if version == _VERSION or not (cached or has_files(folder, task, number)):
        return cached
    from pacecar.analysis import readers
    from pacecar.worker.metric_copies import listed_so_far

    entries = ending.details().get("listed", ()) if ending else listed_so_far(folder, task, number)
    listed = [readers.MetricFile(folder.path / copy, name, True, stale) for name, copy, _, stale in entries]
    taken, output = {source.path for source in listed}, folder.output(task, number)
    found = [source for source in readers.find(output) if source.path not in taken] if output.is_dir() else []
    metrics = readers.read([*listed, *(source for source in found if not _links_to_old_file(source.path, ending))])
    if cached:
        paths = {source.name: source.path for source in listed}
        _keep_lost(metrics, cached, lambda name: not os.path.exists(paths.get(name, output / name)))
    if ending:
        with contextlib.suppress(OSError):
            if cached:
                path.unlink()
            path.parent.mkdir(exist_ok=True)
            journal.publish(path, encode(metrics), durable=False)
    return metrics


def _keep_lost(metrics: FileMetrics, outdated: FileMetrics, is_gone: Callable[[str], bool]) -> None:
    """Keep what only an outdated cache still has, to show it. Gates may not trust it."""
    metrics.params = outdated.params | metrics.params
    for metric, source in outdated.sources.items():
        if metric in outdated.series and is_gone(source):
            metrics.series[metric], metrics.sources[metric] = outdated.series[metric], source
            metrics.unreliable_metrics[metric] = (
                f"another version of pacecar read {source}, which is gone. Run it again"
            )


def _links_to_old_file(path: os.PathLike[str], ending: Ending | None) -> bool:
    with contextlib.suppress(OSError):
        return bool(ending and os.path.islink(path) and os.stat(path).st_mtime < ending.granted - 1)
    return False


def encode(metrics: FileMetrics) -> bytes:
    facts = {key: value for key, value in vars(metrics).items() if key not in ("series", "restarts")}
    facts["names"] = list(metrics.series)
    facts["doubts"] = facts.pop("unreliable_metrics")  # its name in the stored format
    columns = [column.tobytes() for one in metrics.series.values() for column in (one.steps, one.values, one.times)]
    frames = journal.encode(_FACTS, journal.to_json(facts)) + journal.encode(_SERIES, pack_blobs(columns))
    # In a frame of their own: the first version knows two, and reads the files itself when it finds three.
    notes = {"version": _VERSION, "entries": [list(one.entries) for one in metrics.series.values()]}
    numbered = (bytes(one.numbered) for one in metrics.series.values())
    return frames + journal.encode(_NOTES, pack_blobs([journal.to_json(notes), *numbered]))


def _cached(path: Path) -> tuple[FileMetrics | None, int]:
    """Return a cached reading, and the version of the readers that made it."""
    if len(frames := list(journal.Reader(path).read())) not in (2, 3):
        return None, 0
    from pacecar.analysis.readers import FileMetrics

    facts, columns = frames[0].json(), (array("d", column) for column in unpack_blobs(frames[1].payload))
    series = {name: Series(next(columns), next(columns), next(columns)) for name in facts.pop("names")}
    metrics = FileMetrics(series=series, unreliable_metrics=facts.pop("doubts"), **facts)
    if len(frames) == 2:
        return metrics, 1
    text, *numbered = unpack_blobs(frames[2].payload)
    notes = json.loads(text)
    for one, entries, flags in zip(series.values(), notes["entries"], numbered, strict=True):
        one.entries, one.numbered = dict.fromkeys(entries), bytearray(flags)
    return metrics, notes["version"]
