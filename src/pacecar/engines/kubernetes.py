"""Workers as pods, reached through `kubectl exec`. Nothing of ours, and no secret, is in an image or a manifest.

Bare pods, not Jobs: a refusal is then the answer to our own request, and nothing is started again behind our back.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from pacecar.core import settings
from pacecar.core.folder import Folder
from pacecar.core.journal import write_all
from pacecar.core.plan import Job, Pool
from pacecar.core.settings import option
from pacecar.engines import bundle, cluster, relay_server
from pacecar.engines.base import THROTTLED, Capabilities, Exit, Request, Status
from pacecar.engines.scheduler import SubmitError, WorkerSpec, call

_SCRATCH = "/pacecar"
_BATCH, _WORKER = "pacecar/batch", "pacecar/worker"
_NEVER_STARTS = ("ErrImageNeverPull", "InvalidImageName")
# The kubelet keeps trying after these: a secret may be on its way, and a registry or the runtime may be slow.
_MAY_START = {
    "ErrImagePull": "pull",
    "ImagePullBackOff": "pull",
    "CreateContainerConfigError": "create",
    "CreateContainerError": "create",
}
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|access denied|unauthorized|does not exist|403 Forbidden", re.I)
_REFUSAL = re.compile(r"\((Forbidden|Invalid|BadRequest|NotFound|Unauthorized)\)|is invalid|denied the request")
_NO_ANSWER = re.compile(r"did not answer|[Tt]imeout|timed out|EOF|connection (lost|reset)|Error from server")
# An API server that has just started denies everything, until it has read the roles.
_NOT_UP = re.compile(r"connection refused|was refused|no route to host|User \S+ cannot|not yet ready")
_FORBIDDEN_SECONDS = 20.0
_CANNOT_EXECUTE = re.compile(r"exec(:| |utable)|mounting")  # any other StartError is the runtime's own trouble
_LOGGED_OUT = re.compile(r"Unauthorized|must be logged in|provide credentials|getting credentials")
_PATIENCE_SECONDS = 120.0  # with each kind of trouble in _MAY_START
# Takes the archive from its stdin, unless the worker has it already, and then joins the streams to the relay.
_BRIDGE = (
    f"import os, sys; os.chdir('{_SCRATCH}'); data, size = b'', int(sys.argv[1])\n"
    "while len(data) < size: data += os.read(0, size - len(data)) or sys.exit()\n"
    f"if not os.path.exists('{bundle.ARCHIVE}'):\n"
    f"  open('part', 'wb').write(data); os.rename('part', '{bundle.ARCHIVE}')\n"
    f"sys.path.insert(0, '{bundle.ARCHIVE}/lib'); from pacecar.worker.remote.relay import bridge; bridge()"
)


class KubernetesOptions(cluster.RemoteOptions):
    image: str | None = option(
        settings.TEXT, "The image, for jobs that name none. It needs `sh` and Python 3.11 or later, but not pacecar."
    )
    context: str | None = option(settings.TEXT, "kubectl's context. Default: the current one.")
    namespace: str | None = option(settings.TEXT, "Default: the context's.")
    service_account: str | None = option(settings.TEXT, "The pods' service account.")
    node_selector: dict[str, str] = option(
        settings.mapping_of(settings.TEXT, settings.SCALAR), "Labels that nodes must have.", default={}
    )
    tolerations: list[dict[str, Any]] = option(settings.list_of(settings.NATIVE), "As in a pod's spec.", default=[])
    volumes: list[dict[str, Any]] = option(
        settings.list_of(settings.NATIVE),
        "As in a pod's spec, each with its `mountPath`, and `readOnly` or `subPath` if wanted.",
        default=[],
    )
    shm: int | None = option(
        settings.MEMORY, "The size of `/dev/shm`. Default: up to the pod's memory, not Kubernetes' 64 MiB."
    )
    gpu_resource: str = option(settings.TEXT, "The resource that `gpus` asks for.", default="nvidia.com/gpu")
    options: dict[str, Any] = option(
        settings.NATIVE,
        "Merged into the pod's manifest; lists by their items' `name`. The container is named `worker`.",
        default={},
    )


class Kubernetes(relay_server.Relayed):
    TITLE = "Kubernetes"
    TOOLS = ("kubectl",)
    POLL = (1.0, 5.0)
    OPTIONS = KubernetesOptions
    CAPABILITIES = Capabilities(gpus=True, named_resources=True)
    options: KubernetesOptions

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
        place = {"context": self.options.context, "namespace": self.options.namespace}
        self._kubectl = ["kubectl", *(f"--{key}={value}" for key, value in place.items() if value)]
        self._reached = False  # once it has been, an outage is waited out
        self._fits: dict[str, bool] = {}
        self._troubles = cluster.Troubles()

    @classmethod
    def check(cls, pool: Pool, job: Job) -> None:
        super().check(pool, job)
        options = KubernetesOptions.of_pool(pool)
        if not (job.resources.image or options.image):
            raise ValueError("a Kubernetes pool needs an `image`, such as python:3.11")
        if not all("name" in volume and "mountPath" in volume for volume in options.volumes):
            raise ValueError("each of the pool's `volumes` needs a `name` and a `mountPath`")

    def _pod(self, worker: str) -> str:
        return f"pacecar-{self.batch}-{worker}"

    def script(self, request: Request) -> str:
        return bundle.script(self.pool, self.folder, request.worker, "relay", shlex.quote(self._python()))

    def time_limit(self, job: Job, linger: float = 0) -> float | None:
        return super().time_limit(job, self.options.linger)

    def render(self, spec: WorkerSpec) -> str:
        wants, given = spec.resources, self.options
        whole = {given.gpu_resource: wants.gpus or 0, **wants.named}
        limits = {name: str(math.ceil(amount)) for name, amount in whole.items() if amount}
        limits |= {"memory": str(wants.memory)} if wants.memory else {}
        shm = {"medium": "Memory"} | ({"sizeLimit": str(given.shm)} if given.shm else {})
        volumes = [
            {"name": "pacecar", "emptyDir": {}, "mountPath": _SCRATCH},
            {"name": "shm", "emptyDir": shm, "mountPath": "/dev/shm"},
            *given.volumes,
        ]
        per_mount = ("mountPath", "readOnly", "subPath")
        shell = 'exec "$(command -v bash || echo sh)" -ec "$1"'
        container = {
            "name": "worker",
            "image": wants.image or given.image,
            "workingDir": _SCRATCH,
            # With one `$`, Kubernetes would expand $(X).
            "command": [part.replace("$", "$$") for part in ("sh", "-c", shell, "sh", spec.script)],
            "resources": {
                "requests": {"cpu": f"{math.ceil((1 if wants.cpus is None else wants.cpus) * 1000)}m"},
                "limits": limits,
            },
            "volumeMounts": [{key: volume[key] for key in ("name", *per_mount) if key in volume} for volume in volumes],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        pod_spec = {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": spec.time_limit and math.ceil(spec.time_limit),
            "terminationGracePeriodSeconds": math.ceil(spec.grace + 60),
            "serviceAccountName": given.service_account,
            "nodeSelector": given.node_selector,
            "tolerations": given.tolerations,
            "containers": [container],
            "volumes": [{key: value for key, value in volume.items() if key not in per_mount} for volume in volumes],
        }
        metadata = {"name": self._pod(spec.worker), "labels": {_BATCH: self.batch, _WORKER: spec.worker}}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {k: v for k, v in pod_spec.items() if v},
        }
        if not _asks_for_gpus(_merged(pod, given.options), given.gpu_resource):
            # CUDA's images set this to `all`, on which NVIDIA's runtime hands over every GPU of the node.
            container["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
        return json.dumps(_merged(pod, given.options), indent=2) + "\n"

    def _python(self) -> str:
        return self.options.python or "python3"

    def submit(self, spec: WorkerSpec) -> None:
        try:
            call([*self._kubectl, "create", "--validate=false", "--filename=-"], self.render(spec))
        except SubmitError as error:
            message = error.text.replace('error when creating "STDIN": ', "")
            if "AlreadyExists" in message:
                return
            expired = self._reached and _LOGGED_OUT.search(message)  # kubectl reads renewed credentials by itself
            if expired or "TooManyRequests" in message or "Conflict" in message or _quota_will_clear(message):
                raise SubmitError(message, THROTTLED) from None
            if _NOT_UP.search(message) and (self._reached or self.has_just_taken_over):
                raise SubmitError(message, THROTTLED) from None
            if _REFUSAL.search(message) or not (self._reached or _NO_ANSWER.search(message)):
                raise SubmitError(message, "config") from None
            raise  # the pod may exist, which the next listing will show
        self._reached = True

    def query(self) -> dict[str, Status]:
        command = [*self._kubectl, "get", "pods", f"--selector={_BATCH}={self.batch}", "--output=json"]
        pods = json.loads(call(command))["items"]
        self._reached = True
        return {pod["metadata"]["labels"][_WORKER]: self._status(pod) for pod in pods}

    def _status(self, pod: dict[str, Any]) -> Status:
        worker, status = pod["metadata"]["labels"][_WORKER], pod["status"]
        conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
        scheduled = conditions.get("PodScheduled", {})
        if scheduled.get("status") != "True" and status.get("phase") == "Pending":
            why = re.split(" no new claims| preemption:", scheduled.get("message", "not scheduled yet"))[0]
            too_large = "Insufficient" in why and not self._could_fit(pod)
            never = Exit(f"no node is large enough: {why} To wait for one, set `autoscale`", "config")
            return Status(f"waiting for Kubernetes: {why}", exit=never if too_large else None)
        granted = scheduled.get("lastTransitionTime")
        queued = max(0.0, _time(granted) - _time(pod["metadata"]["creationTimestamp"])) if granted else None
        containers = (container for container in status.get("containerStatuses", ()) if container["name"] == "worker")
        state: dict[str, Any] = next((container.get("state", {}) for container in containers), {})
        if status.get("phase") in ("Succeeded", "Failed") or "terminated" in state:
            return Status(queued=queued, exit=_exit(pod, conditions, state.get("terminated", {})))
        if "running" in state:
            return self.reach(worker, Status(queued=queued, lifetime=_lifetime(pod, state["running"])))
        reason, message = (state.get("waiting", {}).get(key, "") for key in ("reason", "message"))
        why = ": ".join(filter(None, [reason, message]))
        permanent = reason in _NEVER_STARTS
        if trouble := _MAY_START.get(reason):
            absent = trouble == "pull" and bool(_NO_SUCH_IMAGE.search(message))
            permanent = absent or self._troubles.age(worker, trouble) > _PATIENCE_SECONDS
        stuck = Exit(why, "config") if permanent else None
        return Status(f"its pod is starting: {why}".removesuffix(": "), queued, exit=stuck)

    def _could_fit(self, pod: dict[str, Any]) -> bool:
        """Return whether any node is large enough, since the scheduler says the same of "busy" and of "never".

        Return True also when we may not list the nodes.
        """
        wanted = pod["spec"]["containers"][0]["resources"].get("requests", {})
        if (key := json.dumps(wanted)) not in self._fits and not self.options.autoscale:
            try:
                nodes = json.loads(call([*self._kubectl, "get", "nodes", "--output=json"]))["items"]
            except SubmitError:
                nodes = []
            sizes = [node["status"].get("allocatable", {}) for node in nodes]
            fits = (all(_amount(size.get(name, "0")) >= _amount(wanted[name]) for name in wanted) for size in sizes)
            self._fits[key] = not sizes or any(fits)
        return self._fits.get(key, True)

    @contextlib.contextmanager
    def connect(self, worker: str) -> Iterator[relay_server.Stream]:
        archive = bundle.archive()
        bridge = [self._python(), "-I", "-c", _BRIDGE, str(len(archive))]
        command = [*self._kubectl, "exec", "--stdin", "--container=worker", self._pod(worker), "--", *bridge]
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, bufsize=0
            ) as kubectl,
        ):
            assert kubectl.stdin
            assert kubectl.stdout
            write = partial(write_all, kubectl.stdin.fileno())
            try:
                write(archive)
                yield partial(os.read, kubectl.stdout.fileno(), 1 << 20), write
            except (OSError, EOFError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    kubectl.wait(2)
                errors.seek(0)
                message = errors.read().decode(errors="replace") or "kubectl exec ended"
                trouble = "forbidden" if "forbidden" in message.lower() else "cut off"
                lasting = self._troubles.age(worker, trouble) > _FORBIDDEN_SECONDS
                permanent = (trouble == "forbidden" and lasting) or "executable file not found" in message
                raise SubmitError(message, "config" if permanent else None) from None
            finally:
                kubectl.kill()

    def cancel(self, workers: list[str]) -> None:
        self._delete(1, *map(self._pod, workers))  # they have ended or not begun, or can no longer be reached

    def cancel_all(self) -> int:
        return self._delete(10, f"--selector={_BATCH}={self.batch}")

    def _delete(self, grace: int, *which: str) -> int:
        options = ("--ignore-not-found", "--wait=false", f"--grace-period={grace}", "--output=name")
        return len(call([*self._kubectl, "delete", "pods", *options, *which]).split())

    def forgotten(self, worker: str) -> Exit:
        return Exit("its pod was deleted or evicted", "preempted")


def _asks_for_gpus(pod: dict[str, Any], gpu_resource: str) -> bool:
    """Return whether the worker may be given a GPU: as `gpus`, as another resource such as a slice, or by a claim."""
    by_name = {container.get("name"): container for container in pod["spec"]["containers"]}
    resources = by_name.get("worker", {}).get("resources") or {}
    names = [*(resources.get("limits") or ()), *(resources.get("requests") or ())]
    return "claims" in resources or any(name == gpu_resource or re.search("gpu|nvidia", name) for name in names)


def _lifetime(pod: dict[str, Any], running: dict[str, Any]) -> float | None:
    """Return what was left of the pod's deadline when its container began. Pulling the image counts against it."""
    limit, accepted, began = (
        pod["spec"].get("activeDeadlineSeconds"),
        pod["status"].get("startTime"),
        running.get("startedAt"),
    )
    return max(1.0, limit - (_time(began) - _time(accepted))) if limit and accepted and began else limit


def _exit(pod: dict[str, Any], conditions: dict[str, Any], ended: dict[str, Any]) -> Exit:
    status = pod["status"]
    disruption = conditions.get("DisruptionTarget", {})
    if disruption.get("status") == "True" and status.get("reason") != "Evicted":
        cause = "infrastructure" if disruption.get("reason", "").startswith("DeletionBy") else "preempted"
        return Exit(f"{disruption.get('reason')}: {disruption.get('message')}", cause)
    if causes := {"DeadlineExceeded": "timeout", "Evicted": "preempted"}.get(status.get("reason")):
        return Exit(f"{status['reason']}: {status.get('message')}", causes)
    if "deletionTimestamp" in pod["metadata"]:
        return Exit("its pod was deleted", "preempted")
    last_line = (ended.get("message") or status.get("message") or "").strip().rpartition("\n")[2]
    cause_of = {"OOMKilled": "out_of_memory", "StartError": "config" if _CANNOT_EXECUTE.search(last_line) else None}
    reason = ended.get("reason") or status.get("reason") or status["phase"]
    return Exit(
        f"its pod ended ({reason}, exit {ended.get('exitCode')}): {last_line}".removesuffix(": "), cause_of.get(reason)
    )


def _quota_will_clear(message: str) -> bool:
    """Return whether a quota refused the request for now. One that is over the quota all by itself never fits."""
    quota = re.search(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)", message)
    if not quota:
        return False
    requested, limited = (dict(pair.split("=") for pair in part.split(",") if "=" in pair) for part in quota.groups())
    return all(_amount(amount) <= _amount(limited.get(name, amount)) for name, amount in requested.items())


def _amount(quantity: str) -> float:
    match = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)(m|[kKMGTPE]i?)?", quantity)
    if not match:
        return math.inf
    suffix = match[2] or " "
    scale = 0.001 if suffix == "m" else (1024 if suffix.endswith("i") else 1000) ** " KMGTPE".index(suffix[0].upper())
    return float(match[1]) * float(scale)


def _time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _merged(base: Any, patch: Any) -> Any:
    """Merge mappings by key, and lists by their items' `name`, as Kubernetes does."""
    if isinstance(base, Mapping) and isinstance(patch, Mapping):
        return {**base, **{key: _merged(base.get(key), value) for key, value in patch.items()}}
    lists = isinstance(base, list) and isinstance(patch, list)
    if lists and all(isinstance(item, Mapping) and "name" in item for item in base + patch):
        return list(_merged(*({item["name"]: item for item in items} for items in (base, patch))).values())
    return patch
