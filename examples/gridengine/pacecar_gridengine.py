"""Runs pacecar's workers as Grid Engine jobs."""

import math
import re
import shlex
import time
from datetime import datetime
from xml.etree import ElementTree

from pacecar.engines import (
    TEXT,
    TEXTS,
    THROTTLED,
    Capabilities,
    ClusterOptions,
    Exit,
    Scheduler,
    Status,
    SubmitError,
    WorkerSpec,
    call,
    option,
)

_WILL_CLEAR = re.compile(r"jobs are allowed per|unable to (send message to|contact) qmaster")
_NO_ANSWER = re.compile(r"failed receiving gdi|did not answer")


class GridEngineOptions(ClusterOptions):
    queue: str | None = option(TEXT, "qsub's `-q`.")
    parallel_environment: str = option(TEXT, "The one that gives several slots on one machine.", default="smp")
    gpu_resource: str = option(TEXT, "The resource that `gpus` asks for.", default="gpu")
    memory_resource: str | None = option(TEXT, "The resource that `memory` asks for, by the slot.")
    options: list[str] = option(TEXTS, "More arguments for qsub, such as `-P vision`.", default=[])


class GridEngine(Scheduler):
    TITLE = "Grid Engine"
    TOOLS = ("qsub", "qstat", "qdel")
    OPTIONS = GridEngineOptions
    CAPABILITIES = Capabilities(gpus=True, named_resources=True)
    options: GridEngineOptions

    def __init__(self, batch: str, options: GridEngineOptions) -> None:
        super().__init__(batch, options)
        self._prefix = f"pacecar-{batch}-"  # as in `spec.name`
        self._deadlines: dict[str, float] = {}

    def _qsub(self, spec: WorkerSpec) -> list[str]:
        given, wants = self.options, spec.resources
        slots = math.ceil(wants.cpus or 1)
        amounts = {"h_rt": spec.time_limit, given.gpu_resource: wants.gpus, **wants.named}
        if given.memory_resource and wants.memory:
            amounts[given.memory_resource] = wants.memory / slots
        # `-w e` refuses a job that no queue could ever run, which would otherwise wait for ever.
        command = ["qsub", "-w", "e", "-V", "-S", "/bin/bash"]
        command += ["-q", given.queue] if given.queue else []
        command += ["-pe", given.parallel_environment, str(slots)] if slots > 1 else []
        command += [word for name, count in amounts.items() if count for word in ("-l", f"{name}={math.ceil(count)}")]
        command += [word for line in given.options for word in shlex.split(line)]
        return [*command, "-N", spec.name, "-r", "n", "-j", "y", "-o", f":{spec.output}"]

    def _script(self, spec: WorkerSpec) -> str:
        return f'export PATH="$SGE_O_PATH"\n{spec.script}'  # a login shell has replaced the submitter's

    def render(self, spec: WorkerSpec) -> str:
        return f"{shlex.join(self._qsub(spec))} <<'END'\n{self._script(spec)}END"

    def submit(self, spec: WorkerSpec) -> None:
        try:
            call(self._qsub(spec), self._script(spec))
        except SubmitError as error:
            if _NO_ANSWER.search(error.text):
                raise  # the job may exist, which the next listing will show
            raise SubmitError(error.text, THROTTLED if _WILL_CLEAR.search(error.text) else "config") from None

    def query(self) -> dict[str, Status]:
        listing = ElementTree.fromstring(call(["qstat", "-xml", "-r", "-s", "prs"]))
        jobs = {job.findtext("JB_name", ""): job for job in listing.iter("job_list")}
        ours = {name.removeprefix(self._prefix): job for name, job in jobs.items() if name.startswith(self._prefix)}
        return {worker: self._status(worker, job) for worker, job in ours.items()}

    def _status(self, worker: str, job: ElementTree.Element) -> Status:
        state = job.findtext("state", "")  # letters, as in sge_status(5)
        if "E" in state:
            why = re.search(r"error reason.*\]: (.*)", call(["qstat", "-j", self._prefix + worker]))
            return Status(exit=Exit(why[1] if why else "Grid Engine put its job in the error state", "config"))
        if "R" in state:  # despite `-r n`, as after `qmod -f -rj`. A worker must not run twice
            return Status(exit=Exit("Grid Engine rescheduled its job", "preempted"))
        if "w" in state:
            return Status(waiting="held in Grid Engine" if "h" in state else "waiting for Grid Engine")
        lifetime = float(job.findtext("hard_request[@name='h_rt']", "0")) or None
        if lifetime and (started := job.findtext("JAT_start_time")):
            self._deadlines[worker] = datetime.fromisoformat(started).timestamp() + lifetime
        return Status(lifetime=lifetime, suspended=any(letter in state for letter in "sST"))

    def forgotten(self, worker: str) -> Exit | None:
        """A job leaves qstat as it ends, and is in qacct only some time later. So a timeout is told by the clock."""
        if time.time() >= self._deadlines.pop(worker, math.inf):
            return Exit("its worker reached Grid Engine's time limit", "timeout")
        return None

    def cancel(self, workers: list[str]) -> None:
        try:
            call(["qdel", *(self._prefix + worker for worker in workers)])
        except SubmitError as error:
            if "does not exist" not in error.text:  # that one has ended, and qdel has gone on to the others
                raise
