"""The options that maps, suites and evaluations share, and the job that they describe."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pacecar.client.submit import environments, gate_options, recipients, search_options
from pacecar.client.submit.config import Config, expand
from pacecar.core import code_digests, settings
from pacecar.core.errors import working_folder
from pacecar.core.plan import Alerting, FailureRule, HistoryGate, Job, Plan, Resources
from pacecar.core.settings import Options, Parser, config_error, option
from pacecar.core.strict_json import plain
from pacecar.core.units import show_duration

MAX_TASKS = 10_000_000


def _gpus(value: Any) -> float:
    amount = settings.number(0).parse(value)
    if amount > 1 and amount != int(amount):
        raise ValueError(f"a task cannot have {amount:g} GPUs. Ask for a whole number, or a fraction of one")
    return amount


def _name(value: Any) -> str:
    name = settings.TEXT.parse(value)
    if name == "last" or len(name) > 200 or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise ValueError("a batch's name is one line of up to 200 characters, and not `last`, which means the newest")
    return name


def _params(value: Any) -> dict[str, Any]:
    params: dict[str, Any] = plain(settings.as_mapping(value))
    return params


def _resume(value: Any) -> bool | str:
    try:
        return "reuse" if value == "reuse" else settings.FLAG.parse(value)
    except ValueError:
        raise ValueError(f'expected True, False or "reuse", but it is {settings.describe(value)}') from None


def _exit_status(value: Any) -> int:
    if not 1 <= (status := settings.COUNT.parse(value)) <= 255:
        raise ValueError(f"an exit status that asks for another attempt is from 1 to 255, not {status}")
    return status


def _warning_signal(value: Any) -> tuple[str, float]:
    """Parse `USR1@120s`, which is also how sbatch's `--signal` is written."""
    name, _, lead = settings.TEXT.parse(value).removeprefix("B:").partition("@")
    name = "SIG" + name.strip().upper().removeprefix("SIG")
    if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP"):
        raise ValueError("expected a signal that a process can handle, and how long before the limit, as in USR1@120s")
    return name, settings.TIME_LIMIT.parse(lead.strip() or "60s")


_RESUME = Parser(_resume, {"type": ["boolean", "string"]}, 'bool | Literal["reuse"]')
_POOL = Parser(lambda value: value, {"type": ["string", "object"]}, "str | Mapping[str, Any]")
_IMAGE = settings.TEXT.using(lambda value: settings.TEXT.parse(expand(value)))


class ExecutionOptions(Options):
    """Where and how each task runs."""

    pool: str | Mapping[str, Any] | None = option(
        _POOL, "A pool's name, or its settings. Default: `local`, or `inline` for an evaluation."
    )
    cpus: float | None = option(settings.number(0), "CPUs for each task. May be a fraction.")
    memory: int | None = option(settings.MEMORY, "Memory for each task, such as 8G. A task that uses more is stopped.")
    gpus: float | None = option(settings.number(0).using(_gpus), "GPUs for each task, or a fraction of one.")
    resources: dict[str, float] = option(
        settings.AMOUNTS, "Named resources for each task, such as `{tpu: 1}`.", default={}
    )
    timeout: float | None = option(
        settings.TIME_LIMIT,
        "The longest that an attempt may run. Start-up has its own limit: this or 5 minutes, whichever is longer.",
    )
    stall: float | None = option(
        settings.TIME_LIMIT, "The longest that an attempt may go without output, progress or a metric."
    )
    grace: float = option(settings.DURATION, "The time between SIGTERM and SIGKILL.", default="10s")
    retries: int = option(settings.COUNT, "Further attempts after `code`, `timeout` or `out_of_memory`.", default=0)
    infra_retries: int = option(settings.COUNT, "Further attempts after `preempted` or `infrastructure`.", default=3)
    backoff: float = option(
        settings.DURATION, "The wait before the first retry. It doubles each time, up to 5 minutes.", default="1s"
    )
    env: dict[str, str] = option(
        settings.VARIABLES, "Environment variables, taken literally. They are stored.", default={}
    )
    python: str | None = option(
        settings.PATH, "The Python for the tasks: a path or a command, or with `packages` a version such as 3.12."
    )
    packages: str | list[str] | None = option(
        environments.PACKAGES,
        "What uv installs in an environment for the tasks: a list, a requirements file, or a project with a uv.lock.",
    )
    secrets: list[str] = option(
        settings.list_of(settings.VARIABLE),
        "Names of variables, which must be set where you submit. They are passed on, masked in logs, and never stored.",
        default=[],
    )
    files: list[str] = option(
        settings.list_of(settings.PATH), "Files and folders that the tasks need. They must exist.", default=[]
    )
    outputs: list[str] | None = option(settings.TEXTS, "Patterns that limit what is copied back from a cluster.")
    snapshot: bool = option(settings.FLAG, "Run in a copy of the working folder, made at submission.", default=False)
    image: str | None = option(_IMAGE, "The container image, on Kubernetes and HTCondor.")
    failure_rules: list[FailureRule] = option(
        gate_options.RULES, "Lines of a failed task's log, and the cause that each gives.", default=[]
    )


class TaskOptions(ExecutionOptions):
    """The options of a task that is judged by itself, as in a map or a suite."""

    nodes: int = option(
        settings.POSITIVE_COUNT, "Nodes for each task, on Slurm. The other resources are for each node.", default=1
    )
    requeue_on: list[int] = option(
        settings.list_of(settings.COUNT.using(_exit_status)),
        "Exit statuses that ask for another attempt, from the checkpoint.",
        default=[],
    )
    on_timeout: str = option(
        settings.one_of("fail", "resume"),
        "`resume`: at `timeout` or the cluster's time limit, another attempt goes on from the checkpoint.",
        default="fail",
    )
    signal: tuple[str, float] | None = option(
        Parser(_warning_signal, {"type": "string"}, "str"),
        "A warning before the time limit, such as `USR1@120s`. It goes to the processes that handle it.",
    )
    max_requeues: int = option(
        settings.COUNT,
        "The most interrupted attempts that spend no retry, as they advanced the checkpoint.",
        default=100,
    )
    resume_trackers: bool = option(
        settings.FLAG, "A task's later attempts continue the MLflow or W&B run of its first.", default=False
    )
    gates: list[str | HistoryGate] = option(gate_options.GATES, "Conditions that each task must meet.", default=[])
    confirm: int = option(settings.COUNT, "How many more runs a suspected regression may get.", default=0)
    stable: bool = option(settings.FLAG, "False: a failure is reported, but does not fail the batch.", default=True)


class BatchOptions(Options):
    """The options of a batch as a whole, which a suite file can also set."""

    name: str | None = option(
        settings.TEXT.using(_name), "The batch's name. It may repeat. Default: the function's or the suite's."
    )
    workers: int | None = option(settings.POSITIVE_COUNT, "The most tasks that run at once.")
    max_failures: int | None = option(settings.POSITIVE_COUNT, "Start no more tasks after this many have failed.")
    batch_gates: list[str] = option(
        gate_options.BATCH_GATES, "Conditions that the batch as a whole must meet.", default=[]
    )


class CallerOptions(BatchOptions):
    """The options that only the caller can set, and a suite file cannot."""

    params: dict[str, Any] = option(
        Parser(_params, {}, "Mapping[str, Any]"), "Hyperparameters of every task.", default={}
    )
    labels: dict[str, str] = option(
        settings.mapping_of(settings.TEXT, settings.SCALAR), "Notes to keep with the batch.", default={}
    )
    notify: list[str] = option(
        recipients.RECIPIENTS, "Who is notified when the batch ends, such as `mailto:ml@example.com`.", default=[]
    )
    display: bool = option(settings.FLAG, "False: show nothing while waiting.", default=True)
    resume: bool | str = option(
        _RESUME, 'Continue the latest batch of this name. `"reuse"` keeps its passes whatever changed.', default=False
    )


class RunOptions(TaskOptions, CallerOptions):
    """What `run` and `pacecar run` take. They override the suite file."""

    select: list[str] = option(settings.TEXTS, "Run only tasks that match one of these patterns, like -k.", default=[])
    tags: list[str] = option(settings.TEXTS, "Run only jobs with one of these tags.", default=[])
    vars: dict[str, str] = option(
        settings.mapping_of(search_options.KEY, settings.SCALAR),
        "Values for vars and matrix variables, like --set.",
        default={},
    )
    smoke: bool = option(settings.FLAG, "Apply each job's `smoke` overlay.", default=False)
    oneshot: bool = option(settings.FLAG, "No retries, alerts or changes to baselines.", default=False)
    require_history: bool = option(settings.FLAG, "Fail a gate that has too little history to judge by.", default=False)
    exactly: bool = False  # `select` holds whole names, not patterns. Users cannot set it


def did_you_mean(ours: str, *theirs: str) -> dict[str, str]:
    return dict.fromkeys(theirs, f"Did you mean {ours}?")


# Hints for the names that other tools give these options.
HINTS = {
    **did_you_mean("'workers'", "n_jobs", "max_workers", "num_workers", "processes", "concurrency", "parallelism"),
    **did_you_mean("'memory', as in memory='8G'", "mem", "mem_gb", "request_memory"),
    **did_you_mean("'timeout', as in timeout='90m'", "timeout_min", "time"),
    **did_you_mean("'packages', as in packages=['numpy']", "pip", "requirements", "dependencies", "runtime_env"),
    **did_you_mean("'cpus'", "cpus_per_task", "num_cpus", "request_cpus"),
    **did_you_mean("'gpus'", "gpus_per_node", "num_gpus", "request_gpus"),
    **did_you_mean("'pool', as in pool='slurm'", "engine", "backend", "cluster", "executor"),
    **did_you_mean("a pool, as in pool={'engine': 'slurm', 'partition': 'gpu'}", "partition", "slurm_partition"),
}


def make_job(name: str, tasks: range, options: ExecutionOptions, pool: str, cwd: str, code: Iterable[str]) -> Job:
    """Build a job from the options. The caller adds what it runs. `code` are files in which an edit is reported."""
    for path in options.files:
        if not os.path.exists(os.path.join(cwd, path)):
            raise config_error(path, f"files: {str(path)!r} does not exist in {cwd}.")
    for secret in options.secrets:
        if secret in options.env:
            raise config_error(
                secret, f"{secret} is a secret, but `env` would store it. Export it in your shell instead."
            )
    environment = environments.make(options.python, options.packages, cwd)
    watched = (*code, *options.files, *(environment.files if environment else ()))
    tracked = [os.path.normpath(os.path.join(cwd, path)) for path in watched]
    job = Job(
        name=name,
        start=tasks.start,
        stop=tasks.stop,
        cwd=cwd,
        pool=pool,
        resources=Resources(options.cpus, options.memory, options.gpus, options.resources, image=options.image),
        env=options.env,
        environment=environment,
        timeout=options.timeout,
        stall=options.stall,
        grace=options.grace,
        retries=options.retries,
        infra_retries=options.infra_retries,
        backoff=options.backoff,
        failure_rules=options.failure_rules,
        snapshot=options.snapshot,
        files=options.files,
        outputs=options.outputs,
        sources=code_digests.digests(tracked),
    )
    if not isinstance(options, TaskOptions):
        return job
    warning, lead = options.signal or (None, 0.0)
    if options.timeout and lead >= options.timeout:
        early, limit = show_duration(lead), show_duration(options.timeout)
        raise config_error(name, f"signal: {early} before a timeout of {limit} is before the start. Warn later.")
    return replace(
        job,
        resources=replace(job.resources, nodes=options.nodes),
        requeue_on=options.requeue_on,
        max_requeues=options.max_requeues,
        on_timeout=options.on_timeout,
        signal=warning,
        signal_lead=lead,
        resume_trackers=options.resume_trackers,
        gates=options.gates,
        confirm=options.confirm,
        stable=options.stable,
    )


def make_plan(jobs: list[Job], options: CallerOptions, secrets: list[str], config: Config) -> Plan:
    """Build the plan of a map or an evaluation. Its `notify` recipients are notified when the batch ends."""
    notify = options.notify
    return Plan(
        jobs,
        config.used,
        working_folder(),
        workers=options.workers,
        max_failures=options.max_failures,
        secrets=secrets,
        limits=config.limits,
        labels=options.labels,
        alerting={"": Alerting(recipients.to_stored(notify, in_suite=False))} if notify else {},
        masked=recipients.secret_variables(notify, config),
    )
