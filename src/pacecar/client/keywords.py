"""The keyword arguments of `map`, `run` and `evaluate`, for editors and type checkers.

`make generate` writes this file from the options' declarations. Change those, and not this.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

import pacecar


class _Common(TypedDict, total=False):
    name: str | None
    """The batch's name. It may repeat. Default: the function's or the suite's."""
    workers: int | None
    """The most tasks that run at once."""
    max_failures: int | None
    """Start no more tasks after this many have failed."""
    params: Mapping[str, Any] | None
    """Hyperparameters of every task."""
    labels: Mapping[str, Any] | None
    """Notes to keep with the batch."""
    notify: str | Sequence[str] | None
    """Who is notified when the batch ends, such as `mailto:ml@example.com`."""
    display: bool | None
    """False: show nothing while waiting. Default: true."""
    resume: bool | Literal["reuse"] | None
    """Continue the latest batch of this name. `"reuse"` keeps its passes whatever changed."""
    pool: str | Mapping[str, Any] | None
    """A pool's name, or its settings. Default: `local`, or `inline` for an evaluation."""
    cpus: float | None
    """CPUs for each task. May be a fraction."""
    memory: str | int | None
    """Memory for each task, such as 8G. A task that uses more is stopped."""
    gpus: float | None
    """GPUs for each task, or a fraction of one."""
    resources: Mapping[str, float] | None
    """Named resources for each task, such as `{tpu: 1}`."""
    timeout: str | float | timedelta | None
    """The longest that an attempt may run. Start-up has its own limit: this or 5 minutes, whichever is longer."""
    stall: str | float | timedelta | None
    """The longest that an attempt may go without output, progress or a metric."""
    grace: str | float | timedelta | None
    """The time between SIGTERM and SIGKILL. Default: 10s."""
    retries: int | None
    """Further attempts after `code`, `timeout` or `out_of_memory`. Default: 0."""
    infra_retries: int | None
    """Further attempts after `preempted` or `infrastructure`. Default: 3."""
    backoff: str | float | timedelta | None
    """The wait before the first retry. It doubles each time, up to 5 minutes. Default: 1s."""
    env: Mapping[str, Any] | None
    """Environment variables, taken literally. They are stored."""
    python: str | os.PathLike[str] | None
    """The Python for the tasks: a path or a command, or with `packages` a version such as 3.12."""
    packages: str | os.PathLike[str] | Sequence[str] | None
    """What uv installs in an environment for the tasks: a list, a requirements file, or a project with a uv.lock."""
    secrets: str | Sequence[str] | None
    """Names of variables, which must be set where you submit. They are passed on, masked in logs, and never stored."""
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    """Files and folders that the tasks need. They must exist."""
    outputs: str | Sequence[str] | None
    """Patterns that limit what is copied back from a cluster."""
    snapshot: bool | None
    """Run in a copy of the working folder, made at submission."""
    image: str | None
    """The container image, on Kubernetes and HTCondor."""
    failure_rules: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    """Lines of a failed task's log, and the cause that each gives."""


class _Tasks(_Common, total=False):
    batch_gates: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    """Conditions that the batch as a whole must meet."""
    nodes: int | None
    """Nodes for each task, on Slurm. The other resources are for each node. Default: 1."""
    requeue_on: int | Sequence[int] | None
    """Exit statuses that ask for another attempt, from the checkpoint."""
    on_timeout: Literal["fail", "resume"] | None
    """`resume`: at `timeout` or the cluster's time limit, another attempt goes on from the checkpoint. Default:
    fail."""
    signal: str | None
    """A warning before the time limit, such as `USR1@120s`. It goes to the processes that handle it."""
    max_requeues: int | None
    """The most interrupted attempts that spend no retry, as they advanced the checkpoint. Default: 100."""
    resume_trackers: bool | None
    """A task's later attempts continue the MLflow or W&B run of its first."""
    gates: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    """Conditions that each task must meet."""
    confirm: int | None
    """How many more runs a suspected regression may get. Default: 0."""
    stable: bool | None
    """False: a failure is reported, but does not fail the batch. Default: true."""


class MapKeywords(_Tasks, total=False):
    isolate: bool | None
    """A fresh process for each task. The default when GPUs are asked for."""


class SearchKeywords(MapKeywords, total=False):
    trials: int | None
    """How many trials to run. Default: the whole grid, or 1,000 with a `time_budget`."""
    maximize: str | None
    """The metric to raise: its last value, or a measure such as `max(acc)`."""
    minimize: str | None
    """The metric to lower."""
    sampler: Literal["tpe", "random", "grid"] | None
    """How params are chosen. Default: tpe."""
    prune: Literal["none", "asha", "median"] | None
    """How trials that lag are stopped. Default: none."""
    prune_after: int | None
    """The step of the first comparison. Default: a twentieth of the first trial that passes, once one has."""
    seed: int | None
    """Seeds the sampler."""
    time_budget: str | float | timedelta | None
    """No trial starts after this long. Those that run go on."""


class RunKeywords(_Tasks, total=False):
    tags: str | Sequence[str] | None
    """Run only jobs with one of these tags."""
    vars: Mapping[str, Any] | None
    """Values for vars and matrix variables, like --set."""
    smoke: bool | None
    """Apply each job's `smoke` overlay."""
    oneshot: bool | None
    """No retries, alerts or changes to baselines."""
    require_history: bool | None
    """Fail a gate that has too little history to judge by."""


class EvalKeywords(_Common, total=False):
    batch_gates: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    """The same as `gates`."""
    samples: int | None
    """Rollouts for each row. Default: 1."""
    mode: Literal["pointwise", "groupwise", "all"] | None
    """What one call of the score gets: one output, a row's, or all. Default: pointwise."""
    max_rollouts: int | None
    """The most calls of the rollout at once. Default: 32 if it is `async`, else one a worker."""
    max_evals: int | None
    """The most calls of the score at once. Default: 16 if it is `async`, else one a worker."""
    requests_per_minute: float | None
    """The most calls of the rollout in a minute, retries included, evenly spaced."""
    batch_size: int | None
    """The rollout takes and returns a list, of up to so many rows. `sample` and `earlier` are then lists too."""
    max_per_row: int | None
    """The most samples of one row in flight. With 1, each sees all the ones before it."""
    priority: Callable[[Any], float] | str | Iterable[float] | None
    """A function of a row, a row's key, or a number for each row. The highest goes first."""
    max_errors: float | str | None
    """How many samples may get no score: a count such as 3, or a share such as 0.05. Default: 0."""
    budget: Mapping[str, float] | None
    """Make no more requests once this is spent: `{"cost": 20}`, `{"tokens": 1e6}` or both."""
    by: str | Sequence[str] | None
    """Keys of the rows. Each of their values gets figures of its own."""
    score_timeout: str | float | timedelta | None
    """The longest that a score may run. Default: `timeout`."""
    on_timeout_score: float | None
    """The score of a rollout that runs out of time, which is otherwise an error."""
    context: Callable[..., Any] | None
    """A function of the row that returns a context manager, which is held through the sample's rollout and score."""
    take: int | None
    """End once so many groups are complete, without the others."""
    deadline: str | float | timedelta | None
    """End after this long, without the groups that are not complete."""
    gates: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    """Conditions that the whole evaluation must meet."""
    on_group: Callable[[pacecar.Group], Any] | None
    """Called with each row's `Group` as it finishes. After a resume it also gets those that had finished."""
    groups_dir: str | os.PathLike[str] | None
    """A folder for finished groups, as files of JSON Lines that appear whole."""
    groups_per_file: int | None
    """How many groups each of those files holds. Default: 8."""
    step: int | None
    """Append to the batch of this name, as this step of an RL loop."""
    keep: int | None
    """Keep the outputs of only so many steps."""
