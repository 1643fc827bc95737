"""Workers as Slurm jobs, which share the batch folder."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from pacecar.core import journal, messages, processes, settings
from pacecar.core.errors import warn
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.core.settings import option
from pacecar.engines import cluster, sbatch
from pacecar.engines.base import THROTTLED, Capabilities, Exit, Request, Status
from pacecar.engines.cluster import Cluster
from pacecar.engines.scheduler import ClusterOptions, SubmitError, WorkerSpec, call

_ENDS = {
    "PREEMPTED": ("preempted", "Slurm preempted its worker"),
    "NODE_FAIL": ("infrastructure", "its node failed"),
    "BOOT_FAIL": ("infrastructure", "its node failed to boot"),
    "TIMEOUT": ("timeout", "its worker reached Slurm's time limit"),
    "DEADLINE": ("timeout", "its worker reached Slurm's deadline"),
    "OUT_OF_MEMORY": ("out_of_memory", "Slurm killed its worker for using too much memory"),
    "CANCELLED": ("cancelled", "its job was cancelled in Slurm"),
    "FAILED": (None, "its worker failed"),
    "COMPLETED": (None, "its worker ended"),
}
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
# Reasons for a wait. The first kind is about the request itself. The second is also given for a while to a sound one.
_NEVER_CLEARS = re.compile(r"PartitionTimeLimit|BadConstraints|DependencyNeverSatisfied|.*PerJob.*")
_MAY_CLEAR = re.compile(r"Partition(NodeLimit|Config)|Invalid(Account|QOS)")
_PATIENCE_SECONDS = 3600.0
_LAUNCH_SECONDS = 2
_UNLIMITED_SECONDS = 1e9
# At MaxJobCount sbatch says this and tries for two minutes, during which no job could be polled or cancelled.
_QUEUE_FULL = re.compile(r"(sleeping and|disabled,) retrying")
_WILL_CLEAR = re.compile(
    r"MaxSubmit|GrpSubmit|temporarily (unable|unavailable|disabled)|queue full|Unable to contact|standby mode"
    r"|Required (partition|node) not available"
)
_NO_ANSWER = re.compile(r"timed out|did not answer|Zero Bytes|Unexpected message|(receive|shutdown) failure")
_SUPERVISOR = "supervisor"


class SlurmOptions(ClusterOptions):
    partition: str | None = option(settings.TEXT, "sbatch's `--partition`.")
    account: str | None = option(settings.TEXT, "sbatch's `--account`.")
    qos: str | None = option(settings.TEXT, "sbatch's `--qos`.")
    constraint: str | None = option(settings.TEXT, "sbatch's `--constraint`.")
    options: list[str] = option(
        settings.TEXTS,
        "More sbatch options, such as `--exclusive`. They override those that pacecar derives.",
        default=[],
    )
    supervisor: list[str] | None = option(
        settings.TEXTS, "sbatch options, such as `[--partition=cpu, --time=2-0]`, for a job that runs the supervisor."
    )

    @property
    def placement(self) -> dict[str, object]:
        return {"partition": self.partition, "account": self.account, "qos": self.qos}


class _JobId(NamedTuple):
    number: str
    cluster: str = ""  # empty for the local one. Each cluster counts its jobs from 1

    @classmethod
    def parse(cls, answer: str) -> _JobId:
        """Read what `sbatch --parsable` prints. A site's wrapper may print other lines before it."""
        return cls(*answer.strip().rpartition("\n")[2].split(";")[:2])


class _Row(NamedTuple):
    """A line of squeue's. The fields have squeue's names."""

    jobid: str
    cluster: str
    state: str
    submittime: str
    starttime: str
    endtime: str
    exit_code: str
    preempttime: str
    partition: str
    numnodes: str
    numcpus: str
    nodelist: str
    reason: str
    stdout: str

    @property
    def worker(self) -> str:
        """The name of the output file tells the worker, which leaves the comment to the user and the site."""
        return Path(self.stdout).stem


class Slurm(Cluster):
    TITLE = "Slurm"
    TOOLS = ("sbatch", "squeue", "scancel")
    POLL = (2.0, 30.0)
    OPTIONS = SlurmOptions
    # GraceTime's SIGTERM goes to `srun` steps alone.
    CAPABILITIES = Capabilities(gpus=True, named_resources=True, multi_node=True, signals_tasks=True)
    options: SlurmOptions

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
        self._name = f"pacecar-{folder.id}"
        self._ids: dict[str, _JobId] = {}
        self._troubles = cluster.Troubles()
        self._sizes: dict[tuple[str, str], list[tuple[str, str]]] = {}  # nodes and CPUs, by cluster and partitions

    @classmethod
    def check(cls, pool: Pool, job: Job) -> None:
        super().check(pool, job)
        given = SlurmOptions.of_pool(pool)
        for key, lines in (("options", given.options), ("supervisor", given.supervisor or [])):
            if unfit := sorted(sbatch.parse(lines).keys() & {"array", "wait", "test-only"}):
                raise ValueError(f"remove --{unfit[0]} from the pool's `{key}`: each worker must be one plain job")

    def render(self, spec: WorkerSpec) -> str:
        wants, given = spec.resources, self.options
        limit, theirs = spec.time_limit, sbatch.parse(given.options)
        memory = wants.memory and f"{math.ceil(wants.memory / (1 << 20))}M"
        own_tasks = bool(theirs.keys() & sbatch.TASKS)
        derived: dict[str, object] = {
            **given.placement,
            "constraint": given.constraint,
            "nodes": wants.nodes,
            "ntasks-per-node": None if own_tasks else 1,
            "cpus-per-task": None if theirs.keys() & sbatch.CPUS else wants.cpus and math.ceil(wants.cpus),
            "mem": None if theirs.keys() & sbatch.MEMORY else memory,
            "time": limit and math.ceil(limit / 60),
        }
        joined: dict[str, object] = {"gres": _gres(wants, theirs), "export": _export(spec.secrets, theirs)}
        return self._batch_script(
            spec.worker, [*sbatch.spell(derived), *given.options, *sbatch.spell(joined)], spec.script
        )

    def script(self, request: Request) -> str:
        own_tasks = sbatch.parse(self.options.options).keys() & sbatch.TASKS
        lines = [
            cluster.STAMP,
            # Lightning takes SLURM_NTASKS to mean that srun has started its ranks. srun has SLURM_NTASKS_PER_NODE.
            *([] if own_tasks else ["unset SLURM_NTASKS SLURM_NPROCS"]),
            "unset SLURM_EXPORT_ENV SRUN_EXPORT_ENV",  # so that srun passes a task's variables on
            # srun reads only this one in 22.05 and 23.02.
            '[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK',
            *self.start_lines(request.worker),
        ]
        return "\n".join(lines)

    def _batch_script(self, worker: str, options: list[str], body: str) -> str:
        output = str(self.folder.worker_output(worker)).replace("%", "%%")
        # A job that Slurm started again would be a second writer of its worker's journal.
        ours = [*sbatch.spell({"job-name": self._name, "output": output}), "--no-requeue"]
        directives = [f"#SBATCH {option}" for option in (f"--comment={worker}", *options, *ours)]
        return "\n".join(["#!/bin/bash", *directives, "set -e", body, ""])

    def submit(self, spec: WorkerSpec) -> None:
        # The job starts where sbatch ran, which is also its SLURM_SUBMIT_DIR. The agent reports a missing folder.
        cwd = spec.cwd if os.access(spec.cwd, os.X_OK) and os.path.isdir(spec.cwd) else None
        try:
            self._sbatch(spec.worker, self.render(spec), cwd)
        except SubmitError as error:
            if _QUEUE_FULL.search(error.text):  # sbatch was killed, and its next try may have got through just before
                self.sweep([spec.worker])
            raise

    @classmethod
    def host_supervisor(cls, folder: Folder, pool: Pool) -> bool:
        given = SlurmOptions.of_pool(pool)
        if given.supervisor is None:
            return False
        options = [*sbatch.spell(given.placement), *given.supervisor, "--export=ALL"]  # it hands on the environment
        command = processes.python_command("pacecar.supervisor.main", str(folder.path), "job", site=True)
        engine = cls(folder, pool)
        try:
            engine._sbatch(_SUPERVISOR, engine._batch_script(_SUPERVISOR, options, f"exec {shlex.join(command)}"))
        except SubmitError as error:
            warn(f"the supervisor stays on this machine, since its job was refused: {error}")
        return True

    def _sbatch(self, worker: str, script: str, cwd: str | None = None) -> None:
        env = sbatch.submission_environment(sbatch.parse(re.findall(r"(?m)^#SBATCH (.*)", script)))
        try:
            answer = call(["sbatch", "--parsable"], script, env, cwd, give_up_on=_QUEUE_FULL)
        except SubmitError as error:
            if _NO_ANSWER.search(error.text):
                raise
            raise SubmitError(error.text, THROTTLED if _WILL_CLEAR.search(error.text) else "config") from None
        if (job := _JobId.parse(answer)).number:  # `--quiet` prints none
            self._ids[worker] = job
            with contextlib.suppress(OSError):  # for a later supervisor
                self._id_file(worker).write_text(answer)

    def _id_file(self, worker: str) -> Path:
        return self.folder.worker_output(worker).with_suffix(".job")

    def _recall_id(self, worker: str) -> None:
        with contextlib.suppress(OSError):
            self._ids.setdefault(worker, _JobId.parse(self._id_file(worker).read_text()))

    def adopt(self, worker: str, resources: Resources, handle: dict[str, Any] | None, secrets: list[str]) -> None:
        self._recall_id(worker)  # a variable that this process lacks may have chosen its cluster
        super().adopt(worker, resources, handle, secrets)

    def sweep(self, workers: list[str]) -> None:
        for worker in workers:
            self._recall_id(worker)
        super().sweep(workers)

    def _rows(self) -> list[_Row]:
        named = sbatch.clusters(sbatch.parse(self.options.options)).split(",")
        # Without --all, jobs in hidden partitions are left out.
        selection = ["--all", "--states=all", f"--user={os.getuid()}", f"--name={self._name}"]
        rows = []
        for name in sorted({*named, *(job.cluster for job in self._ids.copy().values())}):
            listing = _ask(name, "squeue", "--noheader", *selection, "-O", ":|,".join(_Row._fields) + ":")
            lines = (line.strip().split("|", len(_Row._fields) - 1) for line in listing.splitlines())
            found = [_Row(*fields) for fields in lines if len(fields) == len(_Row._fields)]
            rows += [row if name == "all" else row._replace(cluster=name) for row in found]
        return rows

    def query(self) -> dict[str, Status]:
        rows = self._rows()
        self._ids.update({row.worker: _JobId(row.jobid, row.cluster) for row in rows})
        return {row.worker: self._status(row) for row in rows}

    def _status(self, row: _Row) -> Status:
        queued = _between(row.submittime, row.starttime)
        if row.state in _WAITING:
            waiting = f"waiting for Slurm: {row.reason}" if row.reason != "None" else "waiting for Slurm"
            return Status(waiting, exit=self._why_never(row))
        if row.state == "CANCELLED" and row.nodelist and self._was_not_launched(row):
            reason = f"Slurm could not launch its worker on {row.nodelist} (job {row.jobid}: CANCELLED)"
            return Status(exit=Exit(reason, "infrastructure"), over=True)
        if row.state in _ENDS:  # one that was cancelled while pending shows that moment as its start
            preempted = row.preempttime.isdigit() and int(row.preempttime)
            exit = self._exit(row.worker, "PREEMPTED" if preempted else row.state, row.exit_code)
            return Status(queued=queued if row.state != "CANCELLED" else None, exit=exit, over=True)
        if row.state == "RUNNING":  # with no time limit, its end is "NONE". A suspension moves the end
            return Status(queued=queued, lifetime=_between(row.starttime, row.endtime))
        if row.state == "SUSPENDED":  # so that its agent, on waking, does not warn of the old end
            return Status(queued=queued, lifetime=_UNLIMITED_SECONDS, suspended=True)
        return Status(queued=queued, suspended=True) if row.state == "STOPPED" else Status()

    def _was_not_launched(self, row: _Row) -> bool:
        """Tell whether slurmd cancelled the job, as it does when it can neither launch nor requeue one."""
        said = cluster.last_output_line(self.folder, row.worker)
        if "Error running slurm prolog" in said or not self.folder.worker_output(row.worker).exists():
            return True
        # A controller that crashed may have forgotten a start. It starts the job again, which the node refuses.
        hello = next(journal.Reader(self.folder.journal(row.worker)).read(), None)
        if not (hello and hello.kind == messages.HELLO and row.starttime.isdigit()):
            return False
        at_once = (_between(row.starttime, row.endtime) or 0) <= _LAUNCH_SECONDS
        return at_once and messages.HELLO.read(hello)["born"] < int(row.starttime) - _LAUNCH_SECONDS

    def _why_never(self, row: _Row) -> Exit | None:
        """Return why to give up a pending job, or None to go on waiting."""
        age = self._troubles.age(row.worker, row.reason)
        lasting = _NEVER_CLEARS.fullmatch(row.reason)
        too_large = row.reason in ("PartitionNodeLimit", "PartitionConfig") and self._is_too_large(row)
        if too_large or (lasting and "," not in row.partition):  # of several partitions, a reason speaks for only one
            return Exit(f"Slurm can never start it: {row.reason}", "config")
        if (lasting or _MAY_CLEAR.fullmatch(row.reason)) and age > _PATIENCE_SECONDS:
            return Exit(f"Slurm has not started it, and has said for an hour: {row.reason}", "config")
        return None

    def _is_too_large(self, row: _Row) -> bool:
        """Return whether the job asks for more nodes or CPUs than its partitions have, up or down."""
        if (key := (row.cluster, row.partition)) not in self._sizes:
            try:
                sizes = _ask(row.cluster, "sinfo", "--noheader", f"--partition={row.partition}", "-o", "%D %C")
            except SubmitError:
                sizes = ""
            self._sizes[key] = re.findall(r"(?m)^(\d+) \d+/\d+/\d+/(\d+)$", sizes)
        wanted = (count.partition("-")[0] for count in (row.numnodes, row.numcpus))  # each may be a range
        had = (sum(map(int, column)) for column in zip(*self._sizes[key], strict=True))
        return any(least.isdigit() and int(least) > most for least, most in zip(wanted, had, strict=False))

    def _exit(self, worker: str, state: str, wait_status: str = "0") -> Exit:
        cause, reason = _ENDS[state]
        last_line = cluster.last_output_line(self.folder, worker) if cause is None else ""
        if re.search("memory limit|oom[-_]kill", last_line):  # without cgroups this is FAILED
            cause = "out_of_memory"
        status = int(wait_status) if wait_status.isdigit() else 0
        ending = f", signal {status & 0x7F}" if status & 0x7F else f", exit {status >> 8}" if status else ""
        return Exit(f"{reason} (job {self._ids[worker].number}: {state}{ending}){last_line}", cause)

    def forgotten(self, worker: str) -> Exit:
        """Ask accounting, where there is any, since Slurm drops a job some minutes after its end."""
        self._recall_id(worker)
        try:
            job = self._ids[worker]
            state = _ask(job.cluster, "sacct", "--noheader", "-X", "--parsable2", "-o", "State", f"--jobs={job.number}")
            return self._exit(worker, state.split()[0])
        except (SubmitError, KeyError, IndexError):
            return Exit(f"Slurm no longer knows its worker{cluster.last_output_line(self.folder, worker)}")

    def cancel(self, workers: list[str]) -> None:
        if not all(worker in self._ids for worker in workers):
            self.query()
        jobs = [self._ids[worker] for worker in workers if worker in self._ids]
        for name in sorted({job.cluster for job in jobs}):
            _ask(name, "scancel", "--quiet", *(job.number for job in jobs if job.cluster == name))

    def close(self, wait: bool) -> bool:
        if wait and self.options.supervisor is not None:
            selection = ["--state=PENDING", f"--user={os.getuid()}", f"--name={self._name}"]
            with contextlib.suppress(SubmitError):  # that job would only find the batch ended
                _ask(sbatch.clusters(sbatch.parse(self.options.supervisor)), "scancel", "--quiet", *selection)
        return super().close(wait)


def _ask(clusters: str, program: str, *arguments: str) -> str:
    """Run one of Slurm's commands for these clusters, or else for the local one."""
    where = [f"--clusters={clusters}"] if clusters else []
    return call([program, *where, *arguments], env=sbatch.environment())


def _between(start: str, end: str) -> float | None:
    return max(0, int(end) - int(start)) if start.isdigit() and end.isdigit() else None


def _gres(wants: Resources, theirs: dict[str, str]) -> str:
    """Return the pool's own `--gres`, with what the job asks for and the pool's options do not name."""
    entries = [entry for entry in theirs.get("gres", "").split(",") if entry]
    named = {entry.partition(":")[0] for entry in entries} | ({"gpu"} if theirs.keys() & sbatch.GPUS else set())
    amounts = {} if "none" in named else {"gpu": wants.gpus or 0, **wants.named}
    ours = {name: amount for name, amount in amounts.items() if amount and name.partition(":")[0] not in named}
    return ",".join([*entries, *(f"{name}:{math.ceil(amount)}" for name, amount in ours.items())])


def _export(secrets: tuple[str, ...], theirs: dict[str, str]) -> str:
    """Return an `--export` under which the secrets arrive. Given only a name, sbatch takes the value from us."""
    given = theirs.get("export") or "ALL"
    if not secrets or given.upper().split(",")[0] == "ALL":
        return given
    return ",".join(secrets if given.upper() in ("NONE", "NIL") else [given, *secrets])
