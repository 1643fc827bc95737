"""The plan: what a batch is to run. A map, a suite and an evaluation all compile to one.

The names of these classes' fields are the stored format, and a test pins them.
"""

from __future__ import annotations

import json
import os
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypedDict

from pacecar.core import ranges
from pacecar.core.evals import EvalConfig, Round
from pacecar.core.ranges import Ranges

FORMAT = 2
MAX_RECORDED = 1000  # history has only a summary of a map with more tasks

BUNDLED_PACKAGES = "../../bundle/vendor"  # where a remote worker has cloudpickle, from its own batch folder
OUTSIDE_MODULES = ".pacecar-modules"  # in a snapshot: a map's modules from beside a script that is elsewhere
APPENDED = "appended.inputs"  # the journal in which an open batch's owner adds tasks

VARIABLE = re.compile(r"\$\{env:(\w+)\}")
EXPANDED_AT_USE = ("setup", "options")  # a pool's free text, which may hold secrets, so its variables are not stored

Command = str | list[str]  # a string runs in a shell


@dataclass(frozen=True)
class Resources:
    """What one task asks for. None means that it did not ask."""

    cpus: float | None = None
    memory: int | None = None
    gpus: float | None = None
    named: dict[str, float] = field(default_factory=dict)
    nodes: int = 1
    image: str | None = None


@dataclass(frozen=True)
class Ready:
    """A command that is polled until it succeeds, before the job's own."""

    run: Command
    timeout: float
    interval: float


@dataclass(frozen=True)
class Environment:
    """The Python that a job runs with, and the packages that uv installs for it. Paths start at the job's folder."""

    python: str | None = None  # None for the worker's own
    source: str | None = None  # of its packages: "list", "requirements" or "project"
    packages: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # first the requirements or pyproject.toml, then what that names
    path: list[str] = field(default_factory=list)  # a project's own code, which is imported from where it lies
    digest: str = ""  # at submission


@dataclass(frozen=True)
class FailureRule:
    pattern: str
    cause: str
    noise: bool = False


@dataclass(frozen=True)
class HistoryGate:
    text: str
    measure: str  # as in a threshold gate, such as `p50(speed, skip=10)`
    better: str
    min_change: float | None = None
    min_share: float | None = None
    sd: float | None = None
    percent: float | None = None
    runs: int | None = None  # the window
    seconds: float | None = None
    since: float | None = None
    min_history: int | None = None
    baseline: str | None = None


@dataclass(frozen=True)
class Search:
    """Makes a job's tasks trials, whose params are chosen as it runs."""

    space: dict[str, dict[str, Any]]  # each has `choices`; or `low`, `high`, `log`, `whole` and `step`
    objective: str  # a measure, as in a gate
    better: str
    sampler: str
    prune: str
    prune_after: int | None = None
    seed: int | None = None
    time_budget: float | None = None
    study: str | None = None  # the file of the user's own study


@dataclass(frozen=True)
class Alerting:
    """Who is notified about a job. Recipients are in their stored form, which holds no secret."""

    to: list[str] = field(default_factory=list)
    after: int = 1  # failures in a row
    snooze: float | None = None
    bisect: int = 0  # runs a day that the suite may spend on it; 0 for no bisecting


@dataclass(frozen=True)
class Source:
    """Where a batch's code came from."""

    commit: str | None = None
    dirty: bool | None = None
    branch: str | None = None
    default_branch: str | None = None
    ci_url: str | None = None
    review: str | None = None  # the pull request under test
    error: str | None = None  # why git could not read the repository

    @property
    def warnings(self) -> list[str]:
        return [f"this run enters no baseline and alerts nobody, because {self.error}"] if self.error else []


class Recipe(TypedDict, total=False):
    """How to compile a suite or a command again. It has `suite`, or else `job` and `run`."""

    suite: str  # the file's path
    job: str
    run: Command
    chosen: dict[str, Any]  # the caller's options


@dataclass(frozen=True)
class Call:
    """How a runner finds a map's function."""

    function: str | None  # its pickle's file; None when it lives only in the caller's memory
    star: bool
    python: str | None  # None for the worker's own
    version: str  # of Python: its bytecode is in the pickle
    path: list[str]
    logging: dict[str, Any] | None = None  # arguments for logging.basicConfig


@dataclass(frozen=True)
class Limits:
    log_head: int = 32 << 20
    log_tail: int = 8 << 20
    events: int = 256 << 20
    result: int = 16 << 30
    snapshot: int = 256 << 20
    metric_files: int = 1 << 30


@dataclass(frozen=True, slots=True)
class Job:
    """Tasks `start` to `stop`, which differ only in their input. A map is one job."""

    name: str
    start: int
    stop: int
    cwd: str
    command: Command | None = None
    call: Call | None = None
    digest: str = ""  # of the code, to tell a resume whether it changed
    pool: str = "local"
    resources: Resources = field(default_factory=Resources)
    env: dict[str, str] = field(default_factory=dict)
    environment: Environment | None = None
    needs: list[str] = field(default_factory=list)
    needed_tasks: list[Ranges] = field(default_factory=list)  # by each task, unless each needs all the needs' tasks
    search: Search | None = None
    ready: Ready | None = None
    timeout: float | None = None
    stall: float | None = None
    grace: float = 10.0
    retries: int = 0
    infra_retries: int = 3
    backoff: float = 1.0
    requeue_on: list[int] = field(default_factory=list)  # exit statuses
    max_requeues: int = 100
    on_timeout: str = "fail"
    signal: str | None = None  # such as "SIGUSR1", since numbers differ between systems
    signal_lead: float = 0.0  # seconds before the time limit
    every_node: bool = False
    resume_trackers: bool = False
    gates: list[str | HistoryGate] = field(default_factory=list)
    confirm: int = 0
    metric_files: list[str] = field(default_factory=list)  # globs, which may hold ${name}
    metric_patterns: list[str] = field(default_factory=list)  # over the log
    failure_rules: list[FailureRule] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    stable: bool = True
    isolate: bool = False
    snapshot: bool = False
    files: list[str] = field(default_factory=list)
    outputs: list[str] | None = None  # patterns of what is copied back, where it must be
    sources: dict[str, str] = field(default_factory=dict)  # path: digest at submission, to report later edits

    @property
    def all_files(self) -> list[str]:
        """What must be in a snapshot, even if git ignores it."""
        return [*self.files, *(self.environment.files if self.environment else ())]

    @property
    def thresholds(self) -> list[str]:
        return [gate for gate in self.gates if isinstance(gate, str)]

    @property
    def has_history_gates(self) -> bool:
        return len(self.thresholds) < len(self.gates)

    @property
    def judges_passes(self) -> bool:
        """Whether an attempt that exits well can still fail."""
        return bool(self.gates or self.metric_files)

    @property
    def prunes(self) -> bool:
        return bool(self.search and self.search.prune != "none")

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Job:
        nested = {"call": Call, "resources": Resources, "ready": Ready, "search": Search, "environment": Environment}
        made = {key: kind(**data[key]) for key, kind in nested.items() if data.get(key) is not None}
        made["gates"] = [gate if isinstance(gate, str) else HistoryGate(**gate) for gate in data["gates"]]
        made["failure_rules"] = [FailureRule(**rule) for rule in data["failure_rules"]]
        made["needed_tasks"] = [list(map(tuple, needed)) for needed in data.get("needed_tasks", ())]
        return cls(**data | made)


@dataclass(frozen=True)
class Pool:
    engine: str
    workers: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def expanded(self, value_of: Callable[[str], str]) -> Pool:
        """Return the pool with each `${env:NAME}` replaced, and the `~` in its Python."""
        text = VARIABLE.sub(lambda match: json.dumps(value_of(match[1]))[1:-1], json.dumps(self.settings))
        python = {"python": os.path.expanduser(self.settings["python"])} if "python" in self.settings else {}
        return replace(self, settings=json.loads(text) | python)


@dataclass(frozen=True)
class Host:
    """The machine where a batch lives, if that is not the submitter's."""

    name: str
    home: str
    ssh_options: tuple[str, ...]
    python: str | None  # that has pacecar there
    pool: str = field(compare=False)  # a pool that names it, for advice

    @classmethod
    def of(cls, name: str, pool: Pool, python: str | None = None) -> Host:
        given = pool.settings
        home = given.get("home", "~/.pacecar").rstrip("/")
        return cls(given["host"], home, tuple(given.get("ssh_options", ())), python, name)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Host:
        return replace(cls(**data), ssh_options=tuple(data["ssh_options"]))

    @property
    def place(self) -> str:
        return f"{self.name}:{self.home}"


@dataclass(frozen=True)
class Override:
    """What a retry changed for some tasks."""

    tasks: Ranges
    memory: int | None = None
    timeout: float | None = None
    pool: str | None = None

    def applied_to(self, job: Job) -> Job:
        resources = replace(job.resources, memory=self.memory or job.resources.memory)
        return replace(job, resources=resources, timeout=self.timeout or job.timeout, pool=self.pool or job.pool)


@dataclass(frozen=True, slots=True)
class Block:
    """Where the inputs `start` to `stop` are stored. There is an input for each task, or each row of an evaluation."""

    start: int
    stop: int
    file: str
    offset: int


@dataclass(frozen=True)
class Plan:
    """One revision of what a batch is to run."""

    jobs: list[Job]
    pools: dict[str, Pool]
    root: str  # the working folder, whose commit is recorded and of which a snapshot is made
    snapshot: str | None = None  # its archive
    import_paths: dict[str, list[str]] = field(default_factory=dict)  # on a host, by job: the project's own code
    blocks: list[Block] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)  # of an evaluation. Round N has jobs 2N and 2N + 1
    eval_config: EvalConfig | None = None
    revision: int = 1
    created: float = 0.0
    reopen: Ranges = field(default_factory=list)  # the tasks to run again
    reopen_unpassed: bool = True  # and with them all that have not passed when the revision takes effect
    outdated: Ranges = field(default_factory=list)  # the tasks whose attempts so far, ended or not, do not count
    rejudge: Ranges = field(default_factory=list)  # the tasks whose last attempt is judged by this revision's gates
    ids: Ranges = field(default_factory=list)  # the tasks' ids in order; empty while each id is its task's index
    ids_used: int = 0  # counting those of removed tasks; 0 while `ids` is empty
    contents: dict[str, dict[str, str]] = field(default_factory=dict)  # by job: digests of its folders and large files
    overrides: list[Override] = field(default_factory=list)
    workers: int | None = None
    max_failures: int | None = None
    batch_gates: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)  # names only
    limits: Limits = field(default_factory=Limits)
    labels: dict[str, str] = field(default_factory=dict)
    source: Source = field(default_factory=Source)
    recipe: Recipe | None = None
    database: str = ""  # which history it belongs in, without the password; nothing for the home's own
    baseline_branch: str | None = None
    require_history: bool = False
    alerting: dict[str, Alerting] = field(default_factory=dict)  # by job, and under "" for the batch as a whole
    masked: list[str] = field(default_factory=list)  # variables that alerts use, and tasks may inherit
    slot: float | None = None  # the time for which it was scheduled
    smoke: bool = False
    oneshot: bool = False
    history_name: str | None = None  # the name under which history keeps the batch, if that is not its own
    reuse: bool = False  # passes are kept whatever has changed
    owner: list[Any] | None = None  # the identity of the process that appends tasks, if the batch is open

    @property
    def count(self) -> int:
        return self.jobs[-1].stop

    def grow(self, appended: Iterable[tuple[int, int, int]]) -> None:
        """Add the tasks that an open batch has been given. This is done in place, since jobs are known by identity."""
        for start, stop, offset in appended:
            self.blocks.append(Block(start, stop, APPENDED, offset))
            object.__setattr__(self.jobs[0], "stop", stop)

    @cached_property
    def searches(self) -> list[Job]:
        return [] if self.rounds else [job for job in self.jobs if job.search]

    @property
    def on_baseline_branch(self) -> bool:
        """Whether the run is on the baseline branch. Outside a repository, every run but a pull request's is."""
        source = self.source
        if source.review or source.error:
            return False
        if source.commit is None and source.branch is None:
            return True
        return source.branch in self.baseline_branches

    @property
    def baseline_branches(self) -> list[str]:
        wanted = self.baseline_branch or self.source.default_branch
        return [wanted] if wanted else ["main", "master"]

    @property
    def inline(self) -> bool:
        return any(pool.engine == "inline" for pool in self.pools.values())

    @cached_property
    def host(self) -> Host | None:
        return next((Host.of(name, pool) for name, pool in self.pools.items() if "host" in pool.settings), None)

    def in_snapshot(self, job: Job) -> bool:
        """Tell whether the job runs in a copy of the working folder, even where workers share the batch's files."""
        return job.snapshot or self.host is not None

    @property
    def needs_history(self) -> bool:
        """Whether the supervisor must read history, to judge or to alert."""
        return bool(self.alerting) or any(job.has_history_gates for job in self.jobs)

    def id_of(self, task: int) -> int:
        """Return the number by which workers and the batch's files know a task. A resume may change its index."""
        return self._ids[task] if self.ids else task

    def task_of(self, task_id: int) -> int | None:
        """Return the index of the task with this id, or None if this revision has no such task."""
        return self._tasks.get(task_id) if self.ids else task_id if task_id < self.count else None

    def tasks_of(self, ids: Iterable[int]) -> list[int]:
        return [task for task in map(self.task_of, ids) if task is not None]

    def downstream(self, tasks: Ranges) -> Ranges:
        """Return the tasks that need any of these, directly or not."""
        if not self.has_needs:
            return []
        changed, found = bytearray(self.count), []
        for task in ranges.each(tasks):
            changed[task] = 1
        for job in self.needs_first:
            if any(changed.find(1, *span) != -1 for _, spans in self.needed(job) for span in spans):
                changed[job.start : job.stop] = b"\1" * (job.stop - job.start)
                found.append((job.start, job.stop))
        return sorted(found)

    @cached_property
    def has_needs(self) -> bool:
        return any(job.needs for job in self.jobs)

    def needed(self, job: Job) -> Iterator[tuple[Job, Ranges]]:
        """Yield each job that a task's job needs, with those of its tasks that must pass first."""
        for need in map(self.by_name.__getitem__, job.needs):
            spans = job.needed_tasks[0] if job.needed_tasks else [(need.start, need.stop)]
            own = ((max(start, need.start), min(stop, need.stop)) for start, stop in spans)
            yield need, [(start, stop) for start, stop in own if start < stop]

    @cached_property
    def needs_first(self) -> list[Job]:
        """The tasks' jobs, each after all that it needs."""
        from graphlib import TopologicalSorter

        order = TopologicalSorter({job.name: job.needs for job in self.jobs}).static_order()
        jobs = (self.by_name[name] for name in order)
        spans = (range(job.start, job.stop if job.needed_tasks else job.start + 1) for job in jobs)
        return [self._job_as_planned(task) for span in spans for task in span]

    def job(self, task: int) -> Job:
        """Return the task's job, with what retries have changed. Tasks that share settings get the same object."""
        if self.overrides and task in self._overridden:
            return self._overridden[task]
        return self._job_as_planned(task)

    def round(self, task: int) -> Round:
        return self.rounds[(bisect_right(self._starts, task) - 1) // 2]

    def is_scoring(self, task: int) -> bool:
        return task >= self.round(task).middle

    def rounds_of(self, evaluation: int) -> list[Round]:
        first = bisect_left(self.rounds, evaluation, key=attrgetter("evaluation"))
        return self.rounds[first : bisect_right(self.rounds, evaluation, key=attrgetter("evaluation"))]

    @cached_property
    def current(self) -> list[Round]:
        """The rounds that this revision runs."""
        return self.rounds_of(self.eval_config.evaluation) if self.eval_config else []

    @property
    def span(self) -> tuple[int, int]:
        """The tasks that this revision runs: all of them, except for an RL loop's other steps."""
        return (self.current[0].start, self.current[-1].stop) if self.current else (0, self.count)

    def variants(self) -> list[Job]:
        """Return every job that some task runs as, with the changes that retries made."""
        changed = {id(job): job for job in self._overridden.values()}
        first, last = (bisect_left(self._starts, edge) for edge in self.span)
        jobs = self.jobs[first:last] if self.current else self.jobs
        kept = [job for job in jobs if any(task not in self._overridden for task in range(job.start, job.stop))]
        kept = jobs if self.owner else kept  # for the tasks to come
        return [*kept, *changed.values()]

    @cached_property
    def judges_passes(self) -> bool:
        return not self.rounds and any(job.judges_passes for job in self.jobs)  # a loop's jobs are too many to look at

    @cached_property
    def by_name(self) -> dict[str, Job]:
        return {job.name: job for job in self.jobs}

    @cached_property
    def _ids(self) -> array[int]:
        return array("I", ranges.each(self.ids))

    @cached_property
    def _tasks(self) -> dict[int, int]:
        return {task_id: task for task, task_id in enumerate(self._ids)}

    @cached_property
    def _starts(self) -> list[int]:
        return [job.start for job in self.jobs]

    def _job_as_planned(self, task: int) -> Job:
        job = self.jobs[bisect_right(self._starts, task) - 1]
        return self._with_own_needs[task] if job.needed_tasks else job

    @cached_property
    def _with_own_needs(self) -> dict[int, Job]:
        """A job of one task for each task that has needs of its own."""
        return {
            task: replace(job, start=task, stop=task + 1, needed_tasks=[needed])
            for job in self.jobs
            for task, needed in enumerate(job.needed_tasks, job.start)
        }

    @cached_property
    def _overridden(self) -> dict[int, Job]:
        jobs: dict[int, Job] = {}
        for override in self.overrides:
            made: dict[int, tuple[Job, Job]] = {}  # holds the old job too, so that its id is not reused
            for task in ranges.each(override.tasks):
                old = jobs.get(task) or self._job_as_planned(task)
                if id(old) not in made:
                    made[id(old)] = (old, override.applied_to(old))
                jobs[task] = made[id(old)][1]
        return jobs

    def to_json(self, previous: Plan | None = None) -> dict[str, Any]:
        """Convert to JSON. What an evaluation shares with `previous` is left out, since an RL loop has thousands."""
        shared = {
            key: _shared(getattr(previous, key), getattr(self, key)) for key in _GROWING if previous and self.rounds
        }
        data = asdict(replace(self, **{key: getattr(self, key)[count:] for key, count in shared.items()}))
        data["evaluating"] = data.pop("eval_config")
        return data | {"shared": shared}

    @classmethod
    def from_json(cls, data: dict[str, Any], previous: Plan | None = None) -> Plan:
        nested: dict[str, Any] = {
            "jobs": [Job.from_json(job) for job in data["jobs"]],
            "pools": {name: Pool(**pool) for name, pool in data["pools"].items()},
            "blocks": [Block(**block) for block in data["blocks"]],
            "rounds": [Round(**one) for one in data["rounds"]],
            "eval_config": data["evaluating"] and EvalConfig(**data["evaluating"]),
            "overrides": [Override(**override) for override in data["overrides"]],
            "limits": Limits(**data["limits"]),
            "source": Source(**data["source"]),
            "alerting": {job: Alerting(**one) for job, one in data["alerting"].items()},
        }
        for old, (at, job) in zip(
            previous.jobs[-2:] if previous and data["shared"] else (), enumerate(nested["jobs"]), strict=False
        ):
            if (moved := replace(old, start=job.start, stop=job.stop)) == job:  # a step then costs little memory
                nested["jobs"][at] = moved
        for key, count in data["shared"].items():
            nested[key][:0] = getattr(previous, key)[:count]
        return cls(**{key: value for key, value in (data | nested).items() if key not in ("shared", "evaluating")})


class JobSpec(NamedTuple):
    """What a supervisor tells a worker about a job, before its first task of it.

    A path in it may be relative to the batch folder, which lies elsewhere for a remote worker.
    """

    job: Job
    limits: Limits
    eval_config: EvalConfig | None
    secrets: list[str]  # the names of the variables to mask
    env: dict[str, str]  # these override the job's own
    defaults: dict[str, str]  # variables that hold unless they are inherited
    needs: str | None  # the folder of links to the outputs that the job needs
    library: str | None  # a folder from which a command can import pacecar
    bring: list[tuple[str, str]]  # for a remote worker: a file of the batch folder, and where to put it
    import_path: Sequence[str] = ()  # folders of the snapshot, which come before what is installed
    environments: str | None = None  # the folder in which environments are built; None for one of the machine's own

    def to_json(self) -> dict[str, Any]:
        data = self._asdict() | {"job": asdict(self.job), "limits": asdict(self.limits)}
        del data["eval_config"]
        return data | {"evaluating": self.eval_config and asdict(self.eval_config)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> JobSpec:
        config = data["evaluating"] and EvalConfig(**data["evaluating"])
        nested: dict[str, Any] = {
            "job": Job.from_json(data["job"]),
            "limits": Limits(**data["limits"]),
            "eval_config": config,
        }
        given = data | nested
        return cls(**{name: given[name] for name in cls._fields if name in given})


_GROWING = ("jobs", "blocks", "rounds")


def _shared(old: list[Any], new: list[Any]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(new))


PLACEHOLDER = re.compile(r"\$(\$*)\{([A-Za-z_]\w*)\}")  # `$${name}` stands for the text `${name}`


def fill_placeholders(text: str, values: Mapping[str, str], quote: Callable[[str], str] = str) -> str:
    """Replace each `${name}` in an item of a command's list or in a metric file's path."""
    return PLACEHOLDER.sub(lambda m: m[0][1:] if m[1] else quote(values[m[2]]) if m[2] in values else m[0], text)
