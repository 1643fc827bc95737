"""An evaluation's samples as users get them, in a group for each row, and as files of groups for a trainer."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import starmap
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from pacecar.analysis import statistics
from pacecar.client.task import Record
from pacecar.core import journal, strict_json
from pacecar.core.errors import ConfigError, PacecarError, cannot_write
from pacecar.core.evals import Round
from pacecar.evals.samples import SampleReader, ScoredSample, messages_of, revision_of, row_keys, sample_times
from pacecar.store.batch_view import BatchView
from pacecar.worker import invoke, pickling

_FEW_ROWS = 2000


@dataclass(repr=False)
class Sample:
    """One rollout of one row, with its `output` and its `score`. If it has no score, `error` and `cause` say why.

    `index` is the row's index, `sample` its number within the row, and `task` its rollout's index in the batch.
    `attempts` and `eval_attempts` are those of its rollout and of its scoring. `sample[key]` reads a field too.
    `messages` is its conversation with a `Chat`, and `revision` the revision of the batch that rolled it out.
    """

    row: Any
    index: int
    sample: int
    output: Any
    score: float | None
    error: str | None = None
    cause: str | None = None
    metrics: Record = field(default_factory=Record)
    times: Record = field(default_factory=Record)
    attempts: list[Record] = field(default_factory=list)
    eval_attempts: list[Record] = field(default_factory=list)
    task: int | None = None
    messages: Sequence[dict[str, Any]] = ()
    revision: int | None = None

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __repr__(self) -> str:
        outcome = f"error={self.error!r}" if self.score is None else f"score={self.score:g}"
        return f"<Sample {self.sample} of row {self.index}: {outcome}>"


class _UnreadSample(Sample):
    """Becomes a `Sample` when anything is first asked of it, so that a list of many is a real list, and cheap."""

    def __init__(self, read: Callable[[], None]) -> None:
        self._read = read

    def __getattribute__(self, name: str) -> Any:
        object.__getattribute__(self, "_read")()
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_read":
            object.__getattribute__(self, "_read")()
        object.__setattr__(self, name, value)


class About(TypedDict, total=False):
    """What else a file needs, to give the figures of the whole evaluation again."""

    by: list[str]
    scored: bool
    figures: dict[str, float]  # that no sample has


class SavedSample(NamedTuple):
    """One row of an evaluation's file. Each repeats the gates, so that no part of the file is judged without them."""

    key: str  # its group's
    sample: Sample
    gates: list[str]
    wall_time: float | None  # of the whole evaluation
    about: About | None = None


def as_data(sample: Sample, key: str) -> Any:
    """Return a sample's row or output as JSON data, with nothing shortened."""
    try:
        return strict_json.whole(sample[key])
    except (TypeError, RecursionError) as error:
        fix = "Use plain data, arrays, dataclasses or pydantic models"
        raise ConfigError(f"The {key} of row {sample.index}: {error}. {fix}.") from None


class Group(list[Sample]):
    """The list of one row's samples, in order. A sample that got no score keeps its place."""

    key: str  # by which it pairs with another evaluation's row

    @property
    def row(self) -> Any:
        """The row, as it was given."""
        return self[0].row

    @property
    def index(self) -> int:  # type: ignore[override]
        """The row's index in the data set."""
        return self[0].index

    @property
    def samples(self) -> list[Sample]:
        """The samples, as a plain list."""
        return list(self)

    @property
    def outputs(self) -> list[Any]:
        """What each rollout returned, or None if it failed."""
        return [sample.output for sample in self]

    @property
    def scores(self) -> list[float | None]:
        """Each sample's score, or None if it got none."""
        return [sample.score for sample in self]

    @property
    def mean(self) -> float | None:
        """The mean of the scores that exist, or None if there are none."""
        scores = [score for score in self.scores if score is not None]
        return statistics.mean(scores) if scores else None

    def advantages(self, scale: bool = True) -> list[float]:
        """Return each sample's advantage as GRPO defines it: `(score - mean) / (std + 1e-4)`, within this group.

        `std` is the sample standard deviation, and `scale=False` leaves the division out. A sample with no score gets
        0, and counts in neither figure. If the scores are all equal, as a single one is, every sample gets 0.
        """
        known = {at: score for at, score in enumerate(self.scores) if score is not None and math.isfinite(score)}
        if len(set(known.values())) < 2:
            return [0.0] * len(self)
        unit = max(1.0, *map(abs, known.values()))  # in which no sum or square overflows
        mean = math.fsum(score / unit for score in known.values()) / len(known)
        gaps = [known[at] / unit - mean if at in known else 0.0 for at in range(len(self))]
        std = math.hypot(*gaps) / math.sqrt(len(known) - 1)
        return [gap / (std + 1e-4 / unit) if scale else gap * unit for gap in gaps]


class GroupReader:
    """Reads groups from a view as it stands, so that a later resume does not change them.

    `rows` are the caller's own objects. Without them, the stored rows are loaded.
    """

    def __init__(self, view: BatchView, evaluation: int, rows: list[Any] | None) -> None:
        self.view, self.evaluation, self.rows = view, evaluation, rows

    @cached_property
    def _rounds(self) -> list[Round]:
        return self.view.plan.rounds_of(self.evaluation)

    @cached_property
    def _keys(self) -> list[str]:
        return row_keys(self.view, self._rounds)

    def all(self) -> list[Group]:
        with self.view.lock:
            rows = [(one, row) for one in self._rounds for row in range(one.rows)]
            if not self._may_wait(rows):
                return sorted(self.some(rows), key=lambda group: group.index)
            counted = SampleReader(self.view.batch_state, self.view.endings).counted(rows)
            return [self._unread_group(one, row) for one, row in counted]

    def _may_wait(self, rows: list[tuple[Round, int]]) -> bool:
        """Tell whether to read each row only when it is used.

        A loop may delete its outputs before then, and rows that are stored by priority are slow to read one by one.
        """
        indexes = (self.view.inputs.params(one.first_row + row)["index"] for one, row in rows)
        return len(rows) > _FEW_ROWS and self._rounds[0].step is None and all(starmap(eq, enumerate(indexes)))

    def _unread_group(self, one: Round, row: int) -> Group:
        def read() -> None:
            with self.view.lock:
                if not self.view.folder.header.exists():
                    raise PacecarError(f"Batch {self.view.id} has been removed, with the samples that were not read.")
                for unread, sample in zip(samples, next(self.some([(one, row)])), strict=True):
                    object.__setattr__(unread, "__dict__", vars(sample))
                    object.__setattr__(unread, "__class__", Sample)

        samples = [_UnreadSample(read) for _ in range(one.samples)]
        group = Group(samples)
        group.key = self._keys[one.first_row + row - self._rounds[0].first_row]
        return group

    def some(self, rows: list[tuple[Round, int]]) -> Iterator[Group]:
        view, reader = self.view, SampleReader(self.view.batch_state, self.view.endings)
        for one, row in reader.counted(rows):
            index = view.inputs.params(stored := one.first_row + row)["index"]
            data = self.rows[index] if self.rows else self._stored_row(stored)
            group = Group(self._sample(one, data, index, *pair) for pair in enumerate(reader.row(one, row)))
            group.key = self._keys[stored - self._rounds[0].first_row]
            yield group

    def stored_rows(self) -> list[Any]:
        stored = range(self._rounds[0].first_row, self._rounds[-1].first_row + self._rounds[-1].rows)
        return list(map(self._stored_row, sorted(stored, key=lambda row: self.view.inputs.params(row)["index"])))

    def _stored_row(self, stored: int) -> Any:
        payload = self.view.inputs.payload(stored)
        return invoke.load_input(self.view.folder, payload) if payload else None

    def _sample(self, one: Round, row: Any, index: int, number: int, scored: ScoredSample) -> Sample:
        times, attempts, eval_attempts = sample_times(self.view, one, scored.rollout)
        tries = list(map(Record, attempts)), list(map(Record, eval_attempts))
        outcome = self._output(scored.rollout), scored.score, scored.error, scored.cause, Record(scored.metrics)
        sample = Sample(row, index, number, *outcome, Record(times), *tries, task=scored.rollout)
        sample.messages, sample.revision = (
            messages_of(self.view, scored.rollout),
            revision_of(self.view, scored.rollout),
        )
        return sample

    def _output(self, task: int) -> Any:
        if (ending := self.view.endings.passed(self.view.batch_state, task)) is None:
            return None
        try:
            return pickling.load(ending.result, partial(self.view.folder.result, ending.task, ending.attempt))
        except FileNotFoundError:  # deleted because of `keep`
            return None
        except Exception as error:
            raise PacecarError(f"The output of task {task} cannot be loaded in this process: {error!r}") from error


def make_groups_dir(folder: str) -> None:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"groups_dir: {cannot_write(error, folder)}.") from None


class GroupFiles:
    """Writes finished groups as files of JSON Lines, each of which appears whole.

    A resumed evaluation skips the groups that it has written, since the trainer may have taken those.
    """

    def __init__(self, view: BatchView, folder: str, size: int) -> None:
        self._view, self._folder, self._size = view, Path(folder), size
        self._round: Round = view.plan.current[0]
        self._record_file = view.folder.delivered / str(self._round.evaluation)
        self._written: set[str] = set()
        self._files = 0
        with contextlib.suppress(FileNotFoundError):
            lines = self._record_file.read_text().split("\n")[:-1]
            self._written, self._files = {word for line in lines for word in line.split()}, len(lines)
        self._pending: list[Group] = []

    def add(self, group: Group) -> None:
        by_index = not self._view.plan.ids and str(group.index) in self._written  # as format 1 has it
        self._pending += [] if by_index or self._mark(group) in self._written else [group]
        if len(self._pending) >= self._size:
            self.flush()

    def _mark(self, group: Group) -> str:
        """Name a group by its last rollout's id, which is new if its row has changed or it has more samples."""
        return f"#{self._view.plan.id_of(group[-1].task or 0)}"

    def flush(self) -> None:
        groups, self._pending = self._pending, []
        if not groups:
            return
        lines = [strict_json.dumps(self._line(group)) + "\n" for group in groups]
        name = f"{self._view.id}-{self._round.evaluation:06}-{self._files:06}.jsonl"
        journal.replace(self._folder / name, "".join(lines).encode())
        self._files += 1
        self._record_file.parent.mkdir(exist_ok=True)
        complete = (group for group in groups if all(sample.error is None for sample in group))
        with self._record_file.open("a") as record_file:  # a resume may complete the others, and write them again
            print(*map(self._mark, complete), file=record_file)

    def _line(self, group: Group) -> dict[str, object]:
        keys = ("sample", "score", "error", "metrics", "times")
        samples = [{key: sample[key] for key in keys} | {"output": as_data(sample, "output")} for sample in group]
        for line, sample in zip(samples, group, strict=True):
            line |= {"messages": sample.messages} if sample.messages else {}
        return {"step": self._round.step, "index": group.index, "row": as_data(group[0], "row"), "samples": samples}
