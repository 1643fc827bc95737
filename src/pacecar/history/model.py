"""The rows of history. `schema.py` makes a table from each class, with a column for each field, in order.

So a change to a field needs a migration. A test holds the tables and the migrations equal.
"""

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, NotRequired, Required, TypedDict

from pacecar.core.plan import Recipe
from pacecar.core.verdicts import GateResult

Short = Annotated[str, "at most 64 characters"]  # an id, a key or a state
Lease = list[Any]  # a `ProcessIdentity` and a time: see `leases.py`


def key_of(*parts: Any) -> str:
    """Hash the parts into a short key, for an id or an index."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


class TaskIdentity(NamedTuple):
    """What makes runs comparable. An imported run has no variables or hardware, and matches any run without `--set`."""

    name: str
    task: str
    variables: dict[str, Any] | None
    hardware: str | None
    smoke: bool
    overridden: bool = False  # by --set


class FailureCount(TypedDict):
    signature: str
    cause: str | None
    count: int


@dataclass(slots=True)
class BatchRow:
    id: Short
    name: str
    kind: Short  # suite, command, map, evaluation or import
    state: Short  # finished, cancelled or missed
    passed: bool
    created: float
    ended: float
    revision: int = 1
    official: bool = True  # it ran on the baseline branch without --oneshot
    smoke: bool = False
    oneshot: bool = False
    commit: str | None = None
    dirty: bool | None = None
    branch: str | None = None
    ci_url: str | None = None
    root: str | None = None
    recipe: Recipe | None = None
    labels: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    gates: list[GateResult] = field(default_factory=list)
    failures: list[FailureCount] = field(default_factory=list)  # the most common first
    warnings: list[str] = field(default_factory=list)
    packages: Short | None = None  # the id of its `PackageSet`
    alerting: dict[str, dict[str, Any]] = field(default_factory=dict)  # each job's `plan.Alerting`
    slot: float | None = None  # when it was scheduled for
    announced: bool = True  # false until its alerts have been decided
    own_name: str | None = None  # of a batch that is only kept under `name`, as one from Run again is


@dataclass(slots=True)
class PackageSet:
    id: Short  # a key of the versions
    versions: dict[str, str]


@dataclass(slots=True)
class Run:
    """One task of one batch, as far as a grid needs it. An evaluation, or a large map, is one run as a whole."""

    batch: Short
    position: int  # the task's index; WHOLE for the batch as a whole
    name: str
    task: str
    key: Short  # of the name and the task, which may be too long to index
    created: float
    state: Short
    official: bool = True
    in_baseline: bool = False
    smoke: bool = False
    stable: bool = True
    commit: str | None = None
    cause: Short | None = None
    reason: str | None = None
    signature: str | None = None
    regressed: bool = False
    noise: bool = False
    retried: bool = False  # it failed, and then passed with nothing changed
    seconds: float | None = None  # of its last attempt's run
    pool: str | None = None
    hardware: str | None = None
    variables: dict[str, Any] | None = None
    overridden: bool = False  # by --set
    dirty: bool | None = None  # whether its commit had uncommitted changes on top
    setup: Short | None = None  # a key of its code, gates and resources
    unofficial: str | None = None  # why it is not official


WHOLE = -1
NO_REASON = "it failed"  # of an imported failure whose file does not say why
BATCH_GATES = "batch gates"  # a task's name that no job can have
EVALUATION, LARGE_MAP = "evaluation", "all"
WHOLE_TASKS = (BATCH_GATES, EVALUATION, LARGE_MAP)  # what a run at the position WHOLE is called


@dataclass(slots=True)
class Detail:
    """The bulky part of a run, which a grid does not read."""

    batch: Short
    position: int
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)  # summaries; of times and memory too
    measures: dict[str, Any] = field(default_factory=dict)  # what its gates measured, by `Measure.key`
    gates: list[GateResult] = field(default_factory=list)  # with the bounds then in force
    params: dict[str, Any] = field(default_factory=dict)
    times: dict[str, Any] = field(default_factory=dict)
    attempts: list[dict[str, Any]] = field(default_factory=list)
    curves: dict[str, list[list[Any]]] = field(default_factory=dict)  # thinned: steps, values
    command: str | list[str] | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(slots=True)
class LogRow:
    """An attempt's compressed log. A marker line stands for the `dropped` lines after the first `head` lines."""

    batch: Short
    position: int
    attempt: int
    data: bytes
    head: int = 0
    dropped: int = 0

    @property
    def text(self) -> str:
        return zlib.decompress(self.data).decode(errors="replace")


@dataclass(slots=True)
class Waits:
    """A batch's queue times on one pool and day. Each pair (`queued`, its cluster part) counts `weight` times."""

    batch: Short
    pool: str
    day: Short
    weight: float
    pairs: list[list[float]]
    unknown: int


@dataclass(slots=True)
class Acceptance:
    """A regression that someone accepted as the new level of a measure."""

    batch: Short
    position: int
    measure: str
    key: Short  # the run's
    value: float  # the new level
    created: float
    who: str
    note: str | None = None
    seen: list[float] = field(default_factory=list)  # the values at that level so far, oldest first
    gate: dict[str, Any] | None = None  # the result that regressed, with the old level's band
    triage: dict[str, Any] | None = None  # that the regression had, for an undo to restore


@dataclass(slots=True)
class Import:
    """What an import changed, so that it can be undone."""

    id: Short
    file: str  # its whole path
    name: str | None  # as given in place of a column, as is `task`
    task: str | None
    created: float
    who: str
    before: dict[str, Any]  # for each batch that it wrote, the rows that were there, or None; and its changed notes


@dataclass(slots=True)
class Triage:
    """Notes on a failure signature in the batches of one name. A gate's signature says little, so it is per job."""

    id: Short
    name: str
    job: str | None
    signature: str
    created: float
    who: str
    label: str | None = None
    note: str | None = None
    issue: str | None = None
    muted: bool = False


@dataclass(slots=True)
class Slot:
    """A moment at which a schedule was due. The ticker that inserts the row has claimed the slot."""

    schedule: Short  # a key of the suite's name, the cron line and its zone
    moment: float
    name: str
    jobs: list[str]
    zone: str | None
    state: Short  # seen (it marks where the schedule began), claimed, started or missed
    created: float
    owner: Lease | None = None  # the process that claimed it
    batch: Short | None = None


@dataclass(slots=True)
class AlertState:
    """What has been alerted about a task, so that a failure alerts once."""

    id: Short
    name: str
    task: str
    smoke: bool
    batch: Short = ""  # the latest batch that counted
    created: float = 0.0  # when that batch was created
    failures: int = 0  # in a row
    told: list[str] = field(default_factory=list)  # the signatures that have alerted since it began failing
    missed: bool = False
    good_commit: str | None = None
    bad_commit: str | None = None
    thread: Short | None = None  # a key of the batch whose alert said that it began failing
    commit: str | None = None  # of the latest failure
    signature: str | None = None


class ChangeGroup(TypedDict, total=False):
    """Tasks whose status changed in the same way, in a notification."""

    change: Required[str]
    tasks: Required[list[str]]  # the first few of `count`
    count: Required[int]
    reason: Required[str | None]
    stable: bool
    lines: list[str]
    failures: int  # in a row
    command: str
    # Of the first task, if they failed:
    index: int
    signature: str | None
    cause: str | None
    gates: list[dict[str, Any]]
    good_commit: str | None
    bad_commit: str | None
    dirty: bool
    accept: str | None  # the command that accepts the regression
    log: str
    passed: bool  # of a batch that ended, as is `counts`
    counts: dict[str, int]
    commit: str | None  # that a bisection found


class NotificationContent(TypedDict):
    """What a notification says. A webhook gets it as JSON."""

    name: str
    batch: str | None
    commit: str | None
    smoke: bool
    ci_url: str | None
    subject: str
    groups: list[ChangeGroup]
    more_groups: int
    url: NotRequired[str | None]  # of the batch in the dashboard
    thread: NotRequired[str | None]  # that it replies in
    job: NotRequired[str]  # whose GitHub issue it goes to
    failing: NotRequired[bool | None]  # whether that issue should be open; None leaves the issue as it is


@dataclass(slots=True)
class Notification:
    """A message in the outbox."""

    id: Short
    name: str
    recipient: str
    created: float
    content: NotificationContent
    suite: str | None = None  # the file that has the recipient's address
    state: Short = "waiting"  # or delivered, or refused
    tries: int = 0
    refusals: int = 0
    next_try: float = 0.0
    not_before: float = 0.0  # as the service asked
    owner: Lease | None = None  # the process that is sending it
    error: str | None = None
    receipt: str | None = None  # the service's id for the message


@dataclass(slots=True)
class Snooze:
    id: Short
    name: str
    job: str
    until: float


@dataclass(slots=True)
class AutoBisect:
    """A bisection that a regression started."""

    id: Short
    name: str
    task: str
    batch: Short
    created: float
    thread: Short
    state: Short = "waiting"  # or done
    owner: Lease | None = None
    runs: list[float] = field(default_factory=list)  # when each of its runs was made
    result: dict[str, Any] | None = None


@dataclass
class BatchRecord:
    """All the rows that one batch adds to history."""

    batch: BatchRow
    runs: list[tuple[Run, Detail]]
    logs: list[LogRow] = field(default_factory=list)
    waits: list[Waits] = field(default_factory=list)
    packages: dict[str, str] = field(default_factory=dict)
