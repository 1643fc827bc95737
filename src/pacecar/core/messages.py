"""The worker protocol: the frames of a worker's inbox, and of the journal that it writes in answer."""

from __future__ import annotations

import json
import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

from pacecar.core.journal import Frame, to_json

Body = TypeVar("Body")


class JsonFrame(int, Generic[Body]):
    """A kind of frame whose payload is JSON of one shape, so that mypy checks both who sends it and who reads it."""

    def read(self, frame: Frame) -> Body:
        body: Body = frame.json()
        return body


class Empty(TypedDict):
    pass


class Adopt(TypedDict):
    owner: int  # the supervisor's number


class Recall(TypedDict):
    cancel: list[int]


class Lifetime(TypedDict):
    seconds: float  # from when the worker got its resources


class Hello(TypedDict):
    host: str
    born: float  # when it got its resources
    time: float
    hardware: dict[str, str]


class Begin(TypedDict):
    task: int
    attempt: int
    granted: float


class Packages(TypedDict):
    versions: dict[str, str]


class Returned(TypedDict):
    tasks: list[int]


class Adopted(Adopt, Returned):
    pass


# The inbox. Each supervisor writes a new one for a worker, which from then on ignores the older ones.
ADOPT = JsonFrame[Adopt](1)  # a successor's first message
JOB = 2  # a `JobSpec`, for the assignments that follow
ASSIGN = 3  # an `Assignment`
RECALL = JsonFrame[Recall](4)  # give back what has not begun, and stop these tasks
DISMISS = JsonFrame[Empty](5)  # leave when idle
LIFETIME = JsonFrame[Lifetime](6)  # the cluster's time limit for this worker
STOP = JsonFrame[Empty](7)  # as SIGTERM, which the cluster may have been unable to deliver

# The journal.
HELLO = JsonFrame[Hello](10)
BEGIN = JsonFrame[Begin](11)  # an attempt that is short and quiet has only its `Ending`
STDOUT = 12  # from here to RUNNING: see Piece
STDERR = 13
EVENTS = 14  # JSON lines that the task reported
PROGRESS = 15  # {done, total, message}: reported, or read from its own progress bar
RUNNING = 16  # the user's code began; the data is the start-up time, as JSON
ENDINGS = 17  # see Ending
RETURNED = JsonFrame[Returned](18)  # given back, not begun
ADOPTED = JsonFrame[Adopted](19)  # all that the worker holds as it turns to a new inbox
BEAT = 20  # a heartbeat
BYE = JsonFrame[Empty](21)  # nothing is running or will run
PACKAGES = JsonFrame[Packages](22)  # of the environment in which the worker's tasks run
PIECES = frozenset({STDOUT, STDERR, EVENTS, PROGRESS, RUNNING})
BEAT_SECONDS = 10.0
WATCHED_SECONDS = 30.0  # for how long output is sent after someone asked for it
IDLE_SECONDS = 120.0  # a cluster worker that gets no message leaves after this long
NOT_INSTALLED = "it failed while pacecar was missing from its environment"
DISK_FULL_EXIT = 28  # an agent that cannot write its journal has only its exit status to say so


def pack_blobs(blobs: Sequence[bytes]) -> bytes:
    return struct.pack(f"<I{len(blobs)}I", len(blobs), *map(len, blobs)) + b"".join(blobs)


def unpack_blobs(data: bytes) -> list[bytes]:
    (count,) = struct.unpack_from("<I", data)
    edges = accumulate(struct.unpack_from(f"<{count}I", data, 4), initial=4 + 4 * count)
    return [data[start:stop] for start, stop in pairwise(edges)]


AS_JSON = b"="  # a value that starts with this is JSON, which can be shown without unpickling
IN_FILE = b"@"  # an input that starts with this is a file's name. No pickle or JSON object starts so


class CommandInput(TypedDict):
    """The input of a task that runs a command, which is stored and sent as JSON."""

    name: str
    variables: dict[str, str]


def read_command_input(data: bytes) -> CommandInput:
    command_input: CommandInput = json.loads(data)
    return command_input


@dataclass
class Assignment:
    """Tasks of one job, which the worker runs in this order."""

    tasks: list[int]
    attempts: list[int]
    inputs: list[bytes]  # a pickle for a call; a `CommandInput` for a command

    def encode(self) -> bytes:
        return pack_blobs([to_json([self.tasks, self.attempts]), *self.inputs])

    @classmethod
    def decode(cls, data: bytes) -> Assignment:
        numbers, *inputs = unpack_blobs(data)
        tasks, attempts = json.loads(numbers)
        return cls(tasks, attempts, inputs)

    def split(self, count: int) -> tuple[Assignment, Assignment]:
        return (
            Assignment(self.tasks[:count], self.attempts[:count], self.inputs[:count]),
            Assignment(self.tasks[count:], self.attempts[count:], self.inputs[count:]),
        )


_PIECE = struct.Struct("<IdQ")


class Piece(NamedTuple):
    """Something that a running attempt printed or reported."""

    kind: int
    task: int
    time: float
    position: int  # bytes of output before this, by which a reader counts what was dropped
    data: bytes

    def encode(self) -> tuple[bytes, bytes]:
        """Return the two parts of the frame's payload."""
        return _PIECE.pack(self.task, self.time, self.position), self.data

    @classmethod
    def decode(cls, kind: int, payload: bytes) -> Piece:
        task, time, position = _PIECE.unpack_from(payload)
        return cls(kind, task, time, position, payload[_PIECE.size :])


GOOD, NOTED, BAD = range(3)  # NOTED: it ended well, but its detail holds a warning
Score = dict[str, Any]  # "score" and more; without that, "error" says why
UNKNOWN = -1  # in place of a time or a size


class EndingDetail(TypedDict, total=False):
    """What an `Ending` says beside its times. A plain pass has none of it."""

    # How its process or call ended:
    exit_code: int  # negative for a signal
    oom_kill: bool  # the kernel killed some process for memory meanwhile
    no_result: bool  # its runner died before the function returned
    exception: str
    traceback: str
    status: int  # of HTTP
    retry_after: float  # seconds that a server asked us to wait
    # Why it failed, where the worker knows:
    cause: str
    reason: str
    cancelled: bool
    interrupted: bool  # its agent was signalled, and only the engine knows why
    resumable: bool  # it asked for another attempt, or reached a time limit that its job resumes from
    warned: bool  # of its time limit, by the job's `signal`
    sigterm: bool  # it printed that it got a SIGTERM, which need not have been ours
    # What it left:
    warnings: list[str]
    incomplete: bool  # some of what it reported was dropped
    result_size: int  # of a result that has a file of its own
    listed: list[tuple[str, str, str | None, int]]  # each metric file's name, copy, origin and stale bytes
    unwritten: list[str]  # metric files that it did not write
    unkept: str  # why its metric files could not be copied
    gpu_memory: float
    gpu_utilization: float
    # In an evaluation:
    metrics: dict[str, Any]
    paused: dict[str, float]  # the seconds of its run that were no work of its own: "rate_limited" and "scoring"
    throttled: bool  # a server refused it while taking others, so it spends no retry
    halt: str  # why no more rollouts may start
    scores: list[tuple[int, Score]]  # by the sample's place in the call


_DECODER = json.JSONDecoder()
_ENDING = struct.Struct("<IIBQddddq")


class Ending(NamedTuple):
    """The worker's record of how an attempt ended. One frame holds many, so that short tasks are cheap."""

    task: int
    attempt: int
    outcome: int
    begin: int  # offset of its BEGIN frame, or 0 when all that it printed and reported is in here
    granted: float  # by the worker's wall clock; the durations are by its monotonic one
    startup: float
    run: float
    cpu: float
    memory: int
    stdout: bytes = b""
    stderr: bytes = b""
    events: bytes = b""
    result: bytes = b""  # a pickle of the value or of the exception; empty when it has a file of its own
    detail: bytes = b""  # an `EndingDetail`, as JSON

    def details(self) -> EndingDetail:
        details: EndingDetail = _DECODER.raw_decode(self.detail.decode())[0] if self.detail else {}
        return details

    @property
    def ended(self) -> float:
        return self.granted + max(self.startup, 0) + max(self.run, 0)


def encode_endings(endings: Sequence[Ending]) -> bytes:
    columns = list(zip(*endings, strict=True))
    table = b"".join(map(_ENDING.pack, *columns[:9]))
    return pack_blobs([table, *(pack_blobs(column) if any(column) else b"" for column in columns[9:])])


class Endings:
    """A frame of endings, decoded only as far as it is asked for."""

    def __init__(self, payload: bytes) -> None:
        table, *self._packed = unpack_blobs(payload)
        self.rows: list[tuple[Any, ...]] = list(_ENDING.iter_unpack(table))
        self.tasks = array("I", [row[0] for row in self.rows])
        self._blobs: list[tuple[bytes, ...]] = []
        self._positions: dict[int, int] = {}

    def __getitem__(self, position: int) -> Ending:
        if not self._blobs:
            self._blobs = list(zip(*map(self._column, self._packed), strict=True))
        return Ending._make(self.rows[position] + self._blobs[position])

    def of(self, task: int) -> Ending | None:
        self._positions = self._positions or {task: position for position, task in enumerate(self.tasks)}
        return self[self._positions[task]] if task in self._positions else None

    def details_mention(self, text: bytes) -> bool:
        return text in self._packed[4]

    def with_detail(self) -> list[Ending]:
        return [self[position] for position, detail in enumerate(self._column(self._packed[4])) if detail]

    def results(self) -> Iterator[tuple[int, bytes]]:
        return zip(self.tasks, self._column(self._packed[3]), strict=True)

    def _column(self, packed: bytes) -> list[bytes]:
        return unpack_blobs(packed) if packed else [b""] * len(self.rows)
