"""Workers as HTCondor jobs. Their state comes from the event log, which costs the scheduler nothing."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

from pacecar.core import journal, settings
from pacecar.core.errors import is_disk_full
from pacecar.core.folder import Folder
from pacecar.core.plan import Pool, Resources
from pacecar.core.settings import option
from pacecar.engines import bundle, cluster
from pacecar.engines.base import THROTTLED, Capabilities, Exit, Request, Started, Status
from pacecar.engines.cluster import Cluster
from pacecar.engines.scheduler import SubmitError, WorkerSpec, call
from pacecar.worker.remote.sync_agent import ENVIRONMENT

_EVENT = re.compile(
    r"(?P<code>\d{3}) \((?P<job>\d+)\.\d+\.\d+\) (?P<day>\S+?)[ T](?P<clock>\d\d:\d\d:\d\d)\S* (?P<text>.*)", re.DOTALL
)
_NOTE = "pacecar worker "
_TIME_HOLDS = ("46", "47")
_OUT_OF_RESOURCES = "34"
_POLICY_HOLDS = ("21", "26", _OUT_OF_RESOURCES)  # with other codes, a subcode may be an errno
_MEMORY, _DISK = "102", "104"
# HTCondor's own defaults follow the size of our script, which gives 128 MB and 1 MB. A site's larger ones still hold.
_DEFAULT_MEMORY_MB, _DEFAULT_DISK_KB = 2048, 1 << 20
_HELD_BY_USER = "1"
# A job whose shadow is killed goes idle with no word in the log. It is removed by this, or else seen to start again.
_LOST = "JobStatus == 1 && NumJobStarts > 0"
_EVICTION_SETTLES = 1.5


class HTCondorOptions(cluster.RemoteOptions):
    shared: bool = option(
        settings.FLAG,
        "True where jobs see your files and your Python. Tasks then inherit your environment.",
        default=False,
    )
    requirements: str | None = option(settings.TEXT, "A ClassAd expression that machines must meet.")
    image: str | None = option(settings.TEXT, "The `container_image`, for jobs that name none.")
    options: list[str] = option(settings.TEXTS, "More lines for the submit description.", default=[])


class HTCondor(Cluster):
    TITLE = "HTCondor"
    TOOLS = ("condor_submit", "condor_rm")
    POLL = (0.2, 2.0)
    OPTIONS = HTCondorOptions
    CAPABILITIES = Capabilities(gpus=True, named_resources=True)
    options: HTCondorOptions

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
        self._log = EventLog(folder)
        self._fits: list[Resources] = []

    @classmethod
    def shares_files(cls, pool: Pool) -> bool:
        return HTCondorOptions.of_pool(pool).shared

    def _private(self, worker: str) -> Path:
        """Return the worker's folder for what must not be stored. It is in memory, where the machine allows."""
        top = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
        return Path(top, f"pacecar-{os.getuid()}-{self.batch}-{worker}")

    def script(self, request: Request) -> str:
        shared = self.options.shared
        python = shlex.quote(self.options.python or (sys.executable if shared else "python3"))
        cwd = request.job.cwd if shared else None
        script = bundle.script(self.pool, self.folder, request.worker, "chirp", python, cwd)
        path = shlex.quote(os.environ.get("PATH", "")) if shared else '"${PATH:-/usr/local/bin:/usr/bin:/bin}"'
        to_bash = '[ -n "$BASH_VERSION" ] || ! command -v bash >/dev/null || exec bash "$0"'
        return "\n".join(["#!/bin/sh", to_bash, "set -e", f"export PATH={path}", script])

    def _description(self, spec: WorkerSpec) -> str:
        wants, given, worker = spec.resources, self.options, spec.worker
        limit, private = spec.time_limit, self._private(worker)
        devices = {"gpus": wants.gpus or 0, **wants.named}
        lines = {
            "container_image": wants.image or given.image,
            "executable": private / "worker.sh",
            "initialdir": self.folder.path / "workers",
            "transfer_input_files": f"{private / bundle.ARCHIVE}, {private / ENVIRONMENT}",
            "should_transfer_files": "YES",
            "transfer_output_files": '""',
            "output": spec.output.name,
            "error": spec.output.name,
            "log": self._log.path.name,
            "request_cpus": math.ceil(wants.cpus or 1),
            "request_memory": wants.memory and f"{math.ceil(wants.memory / (1 << 20))}MB",
            **{f"request_{name}": math.ceil(amount) for name, amount in devices.items()},
            # A job that HTCondor started again would be a second writer of its worker's journal.
            "requirements": " && ".join(f"({part})" for part in ("NumJobStarts == 0", given.requirements) if part),
            "allowed_job_duration": limit and math.ceil(limit),
            "job_max_vacate_time": math.ceil(spec.grace + 120),
            "batch_name": f"pacecar-{self.batch}",
            "+PacecarBatch": f'"{self.batch}"',
            "+PacecarWorker": f'"{worker}"',
            "+WantIOProxy": not self.shares_files(self.pool),
        }
        commands = [f"{key} = {_literal(str(value))}" for key, value in lines.items() if value]
        least = {} if wants.memory else {"memory": _DEFAULT_MEMORY_MB}
        for name, amount in (least | {"disk": _DEFAULT_DISK_KB}).items():
            commands.append(f"request_{name} = max({{{amount}, $(JOB_DEFAULT_REQUEST{name.upper()}:0)}})")
        # The log then has the time limits, also those of `options`, for whichever supervisor reads it.
        note = f"submit_event_notes = {_NOTE}{worker} for $(allowed_job_duration:0), $(allowed_execute_duration:0)"
        theirs = any(re.match(r"\s*periodic_remove\s*=", line, re.IGNORECASE) for line in given.options)
        remove = f"periodic_remove = ($(periodic_remove)) || ({_LOST})" if theirs else f"periodic_remove = {_LOST}"
        return "\n".join([*commands, *given.options, remove, note, "queue", ""])

    def render(self, spec: WorkerSpec) -> str:
        return f"{self._description(spec)}\n# worker.sh\n{spec.script}"

    def start(self, request: Request) -> Started:
        return super().start(request)._replace(handle={"on_demand": not self.shares_files(self.pool)})

    def submit(self, spec: WorkerSpec) -> None:
        self._check_fit(spec.resources)
        private = self._private(spec.worker)
        try:
            self._stage(spec, private)
        except OSError as error:  # a container's /dev/shm is small, and other workers give theirs back as they end
            message = f"cannot write {private}: {error.strerror}"
            raise SubmitError(message, THROTTLED if is_disk_full(error) else "config") from None
        try:
            call(["condor_submit", "-terse", *self._site_defaults], self._description(spec))
        except SubmitError as error:
            if "did not answer" in (message := error.text):
                raise
            transient = re.search(r"MAX_JOBS|Failed to connect|Can't find address", message)
            raise SubmitError(message, THROTTLED if transient else "config") from None

    @cached_property
    def _site_defaults(self) -> list[str]:
        """The site's default requests, as macros for the description, which cannot read the configuration itself."""
        names = ["JOB_DEFAULT_REQUESTMEMORY", "JOB_DEFAULT_REQUESTDISK"]
        try:
            values = call(["condor_config_val", *names]).splitlines()
        except SubmitError:
            return []
        return [f"{name}={value}" for name, value in zip(names, values, strict=False) if value]

    def _stage(self, spec: WorkerSpec, private: Path) -> None:
        private.mkdir(0o700)
        (private / "worker.sh").write_text(spec.script)
        (private / "worker.sh").chmod(0o700)
        (private / bundle.ARCHIVE).write_bytes(bundle.archive())
        names = os.environ if self.shares_files(self.pool) else spec.secrets
        environment = {name: os.environ.get(name, "") for name in names}
        journal.publish(private / ENVIRONMENT, json.dumps(environment).encode(), durable=False)

    def _check_fit(self, wants: Resources) -> None:
        """Refuse a request that no machine can meet, which HTCondor would accept and leave idle for ever."""
        if wants in self._fits or self.options.autoscale:
            return
        own = any(re.match(r"\s*request_?memory\b", line, re.IGNORECASE) for line in self.options.options)
        memory = 0 if own else wants.memory >> 20 if wants.memory else _DEFAULT_MEMORY_MB
        amounts = {"Cpus": wants.cpus, "Memory": memory, "GPUs": wants.gpus, **wants.named}
        conditions = [f"Total{name} >= {math.ceil(amount)}" for name, amount in amounts.items() if amount]
        test = " && ".join(conditions) or "true"
        try:
            answers = call(["condor_status", "-af", test]).split()
        except SubmitError:
            answers = []
        if answers and "true" not in answers:
            raise SubmitError(f"no machine in the HTCondor pool has {test}. To wait for one, set `autoscale`", "config")
        self._fits.append(wants)

    def query(self) -> dict[str, Status]:
        limit = self.options.time_limit  # for a job whose log does not give it
        return {name: status._replace(lifetime=status.lifetime or limit) for name, status in self._log.read().items()}

    def cancel(self, workers: list[str]) -> None:
        listed = self._log.read()
        if jobs := [job for job, worker in self._log.workers.items() if worker in workers and not listed[worker].over]:
            call(["condor_rm", *jobs])

    def cancel_all(self) -> int:
        constraint = f'PacecarBatch == "{self.batch}"'
        if jobs := call(["condor_q", "-constraint", constraint, "-af", "ClusterId"]).split():
            call(["condor_rm", *jobs])
        for private in self._private("").parent.glob(self._private("*").name):
            shutil.rmtree(private, ignore_errors=True)
        return len(jobs)

    def forget(self, worker: str) -> None:
        shutil.rmtree(self._private(worker), ignore_errors=True)


def _literal(value: str) -> str:
    """Escape a value for a submit command, which is one line in which `$(` starts a macro."""
    return " ".join(value.splitlines()).replace("$(", "$(DOLLAR)(")


def _lifetime(note: str) -> float | None:
    """Return the shorter of the time limits in a submit event's note. One that is an expression is passed over."""
    limits = re.findall(r"(?:for|,) (\d+)(?=,|$| [A-Z])", note)
    return min(filter(None, map(float, limits)), default=None)


def _held(message: str, code: str, subcode: str) -> Exit:
    reason = f"HTCondor held its worker: {message}"
    if code in _POLICY_HOLDS and (subcode == _DISK or "request_disk" in message):  # 23.9 gives 34 with no subcode
        return Exit(f"{reason.removesuffix('.')}. Set `request_disk` in the pool's `options`", "config")
    if code == _OUT_OF_RESOURCES or (code in _POLICY_HOLDS and subcode == _MEMORY):
        return Exit(reason, "out_of_memory")
    return Exit(reason, "preempted" if code == _HELD_BY_USER else "timeout" if code in _TIME_HOLDS else "config")


class EventLog:
    """Follows the batch's HTCondor event log, and keeps each worker's status from it."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self.path = folder, folder.path / "workers/htcondor.log"
        self._offset = 0
        self.workers: dict[str, str] = {}  # by job
        self._submitted: dict[str, float] = {}
        self._statuses: dict[str, Status] = {}
        self._evicted: dict[str, float] = {}
        self._executing: set[str] = set()

    def read(self) -> dict[str, Status]:
        if self.path.exists():
            with self.path.open("rb") as file:
                file.seek(self._offset)
                for record in file.read().split(b"\n...\n")[:-1]:
                    self._offset += len(record) + 5
                    if event := _EVENT.match(record.decode(errors="replace")):
                        self._apply(event)
        # A hold or a removal logs an eviction first, and its own event, which says more, a moment later.
        fresh = {worker for worker, seen in self._evicted.items() if time.monotonic() - seen < _EVICTION_SETTLES}
        return {
            worker: status._replace(exit=None) if worker in fresh else status
            for worker, status in self._statuses.items()
        }

    def _apply(self, event: re.Match[str]) -> None:
        code, text = event["code"], " ".join(event["text"].split())
        day = event["day"] if "-" in event["day"] else f"{time.localtime().tm_year}-{event['day'].replace('/', '-')}"
        stamp = time.mktime(time.strptime(f"{day} {event['clock']}", "%Y-%m-%d %H:%M:%S"))
        if code == "000" and _NOTE in text:
            note = text.partition(_NOTE)[2]
            worker = self.workers[event["job"]] = note.split()[0]
            self._submitted[worker] = stamp
            self._statuses[worker] = Status("waiting for HTCondor to match it", lifetime=_lifetime(note))
        elif worker := self.workers.get(event["job"], ""):
            self._statuses[worker] = self._status_after(self._statuses[worker], worker, code, text, stamp)

    def _status_after(self, status: Status, worker: str, code: str, text: str, stamp: float) -> Status:
        if code == "001" and worker in self._executing:  # its shadow died before NumJobStarts had reached the queue
            return status._replace(exit=status.exit or Exit("HTCondor lost its worker", "infrastructure"))
        self._executing.update([worker] if code == "001" else [])
        if code in ("001", "040") and status.queued is None:  # the slot is its own from the first transfer on
            return Status(queued=max(0.0, stamp - self._submitted[worker]), lifetime=status.lifetime)
        if code in ("010", "011"):
            return status._replace(suspended=code == "010")
        if code in ("004", "007", "024") and (code == "004" or status.queued is not None):
            self._evicted[worker] = time.monotonic()
            cause, reason = ("preempted", "HTCondor evicted its worker") if code == "004" else ("infrastructure", text)
            return status._replace(exit=Exit(reason, cause))
        if code == "012":
            hold = re.search(r"Code (\d+) Subcode (-?\d+)", text)
            message = re.sub(r"^Job was held\. | Code \d+ Subcode.*", "", text)
            if hold and hold[1] == _HELD_BY_USER and status.queued is None:
                return status._replace(waiting=f"held in HTCondor: {message}")
            return status._replace(exit=_held(message, *(hold.groups() if hold else ("", ""))))
        if code == "013" and not status.exit:
            return status._replace(waiting="waiting for HTCondor to match it")
        if code == "009" and f"'{_LOST}'" in text:
            return status._replace(exit=status.exit or Exit("HTCondor lost its worker", "infrastructure"), over=True)
        if code == "009":
            message = text.removeprefix("Job was aborted. ")
            cause = "cancelled" if "condor_rm" in message else "infrastructure"
            return status._replace(exit=Exit(f"its job was removed from HTCondor: {message}", cause), over=True)
        if code == "005":
            ending = re.search(r"\((return value \d+|signal \d+)\)", text)
            last_line = cluster.last_output_line(self._folder, worker)
            reason = f"its worker ended ({ending[1] if ending else 'terminated'}){last_line}"
            return status._replace(exit=Exit(reason), over=True)
        return status
