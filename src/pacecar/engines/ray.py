"""Workers as detached actors on a Ray cluster that already exists.

Each has a placement group of its own, whose creation is the moment when its resources are really granted.
"""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pacecar.core import settings
from pacecar.core.folder import Folder
from pacecar.core.plan import Pool, Resources
from pacecar.core.settings import option
from pacecar.core.terminal import one_line
from pacecar.engines import bundle, cluster, relay_server
from pacecar.engines.base import THROTTLED, Capabilities, Exit, Request, Status
from pacecar.engines.scheduler import SubmitError, WorkerSpec
from pacecar.worker.remote.relay import BRIDGE_LOCK, SOCKET

_NAMESPACE = "pacecar"
_CALL_TIMEOUT_SECONDS = 60.0
_SESSION_TRIES = 5
_CRASHED_FORK = ("client server failed", "psutil.ZombieProcess", "psutil.NoSuchProcess")  # by when the head notices


def _actor_class() -> type:
    """Make the actor's class in a function, so that Ray pickles it whole: the cluster does not have pacecar."""
    socket_name, lock_name, archive_name = SOCKET, BRIDGE_LOCK, bundle.ARCHIVE

    class WorkerActor:
        def __init__(self, script: str, archive: bytes, group: Any) -> None:
            self.scratch = tempfile.mkdtemp(prefix="pacecar-ray-")
            self.lock = open(os.path.join(self.scratch, lock_name), "wb")  # noqa: SIM115
            fcntl.flock(self.lock, fcntl.LOCK_EX)  # the worker leaves when this is free
            with open(os.path.join(self.scratch, archive_name), "wb") as file:
                file.write(archive)
            self.output = tempfile.TemporaryFile()  # noqa: SIM115
            self.process = subprocess.Popen(
                [shutil.which("bash") or "sh", "-ec", script],
                cwd=self.scratch,
                env={"CUDA_VISIBLE_DEVICES": "", **os.environ, "pacecar_python": sys.executable},
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=self.output,
            )
            threading.Thread(target=self.leave, args=(group,), daemon=True).start()
            threading.Thread(target=self.sweep, daemon=True).start()

        def sweep(self) -> None:
            """Delete the folders of this node's killed workers, which may hold checkpoints."""
            for archive in Path(self.scratch).parent.glob(f"pacecar-ray-*/{archive_name}"):  # written once it is locked
                with contextlib.suppress(OSError), archive.with_name(lock_name).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(archive.parent)

        def leave(self, group: Any) -> None:
            """Free the resources once the worker has ended, even if no supervisor comes back."""
            import ray

            self.process.wait()
            shutil.rmtree(self.scratch, ignore_errors=True)
            time.sleep(30)  # for a supervisor to ask how it ended
            ray.util.remove_placement_group(group)

        def connect(self) -> str | None:
            """Connect to the worker's relay, or return how the worker ended if it has."""
            self.stream = socket.socket(socket.AF_UNIX)
            for _ in range(400):
                if (status := self.process.poll()) is not None:
                    self.output.seek(max(0, self.output.seek(0, 2) - 2000))
                    line = self.output.read().decode(errors="replace").strip().rpartition("\n")[2]
                    return f"its worker ended (exit {status}): {line}".removesuffix(": ")
                if not self.stream.connect_ex(os.path.join(self.scratch, socket_name)):
                    break
                time.sleep(0.05)
            return None

        def exchange(self, data: bytes) -> bytes | None:
            """Send data to the relay, and return what it sends, or None if nothing has come yet."""
            stream = self.stream
            try:
                stream.settimeout(30)
                stream.sendall(data)
                stream.settimeout(1)
                return bytes(stream.recv(4 << 20))
            except TimeoutError:
                return None
            except OSError:
                return b""

        def stop(self) -> None:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
            shutil.rmtree(self.scratch, ignore_errors=True)

    return WorkerActor


class RayOptions(cluster.RemoteOptions):
    address: str | None = option(
        settings.TEXT, "`ray://HEAD:10001`, or on a node of the cluster `HEAD:6379`. Default: `RAY_ADDRESS`."
    )
    options: dict[str, Any] = option(settings.NATIVE, "More options for the actor, such as `runtime_env`.", default={})


class Ray(relay_server.Relayed):
    TITLE = "Ray"
    POLL = (0.3, 3.0)
    OPTIONS = RayOptions
    CAPABILITIES = Capabilities(gpus=True, named_resources=True)
    options: RayOptions

    def __init__(self, folder: Folder, pool: Pool) -> None:
        super().__init__(folder, pool)
        self._prefix = f"pacecar-{folder.id}-"
        self._exits: dict[str, Exit] = {}
        self._connecting = threading.Lock()
        self._reached = False  # once it has been, an outage is waited out

    @classmethod
    def check_tools(cls, pool: Pool) -> None:
        if not importlib.util.find_spec("ray"):
            raise ValueError("Ray is not installed here. Install the cluster's version of it, as with pacecar[ray]")
        if _address(pool) in ("", "local"):  # either would make Ray start a cluster
            raise ValueError("a Ray pool needs the `address` of a running cluster, or RAY_ADDRESS")

    @property
    def _ray(self) -> Any:
        with self._connecting:
            ray = _import_ray()
            if not (self._reached and ray.is_initialized()):  # Ray Client gives up after 30 seconds out of touch
                self._init(ray)
                self._reached = True
        return ray

    def _init(self, ray: Any) -> None:
        address, advice = _address(self.pool), ""
        try:
            self.check_tools(self.pool)
            if (place := urlsplit(f"//{address.rpartition('//')[2]}")).port:  # Ray would retry for minutes
                socket.create_connection((place.hostname, place.port), timeout=10).close()
            if "://" not in address:
                advice = f" Outside the cluster's own nodes, use ray://{place.hostname if place.port else 'HEAD'}:10001"
            elif self._reached:  # a dead session stays registered, and Ray Client then refuses another
                ray.util.disconnect()
            _start_session(ray, address)
        except Exception as error:
            why = str(error).strip()
            why = why.rpartition("\n")[2] if "Traceback" in why else why
            message = f"cannot connect to Ray at {address}: {why.removesuffix('.')}.{advice}"
            outage = self._reached or self.has_just_taken_over
            raise SubmitError(message, THROTTLED if outage else "config") from None

    def _bundle(self, wants: Resources) -> dict[str, float]:
        cpus = 1 if wants.cpus is None else wants.cpus
        amounts = {"CPU": cpus, "GPU": wants.gpus, "memory": wants.memory, **wants.named}
        return {name: amount for name, amount in amounts.items() if amount} or {"CPU": 0.001}

    def script(self, request: Request) -> str:
        python = shlex.quote(self.options.python) if self.options.python else '"$pacecar_python"'
        return bundle.script(self.pool, self.folder, request.worker, "relay", python)

    def _actor_options(self, spec: WorkerSpec) -> dict[str, Any]:
        named = self._bundle(spec.resources)
        sizes = {"num_cpus": named.pop("CPU", 0), "num_gpus": named.pop("GPU", 0), "memory": named.pop("memory", None)}
        ours = {"name": self._prefix + spec.worker, "lifetime": "detached", "max_restarts": 0, "max_concurrency": 4}
        return {**sizes, "resources": named, **self.options.options, **ours}

    def render(self, spec: WorkerSpec) -> str:
        asked = {"placement_group": [self._bundle(spec.resources)], "actor": self._actor_options(spec)}
        return f"{json.dumps(asked, indent=2)}\n\n# the actor runs\n{spec.script}"

    def submit(self, spec: WorkerSpec) -> None:
        ray, wanted = self._ray, self._bundle(spec.resources)
        with _ray_errors("config"):
            sizes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            fits = any(all(size.get(name, 0) >= amount for name, amount in wanted.items()) for size in sizes)
            if not fits and not self.options.autoscale:
                raise SubmitError(
                    f"no node of the Ray cluster has {wanted}. To wait for one, set `autoscale`", "config"
                )
            group = ray.util.placement_group([wanted], name=self._prefix + spec.worker, lifetime="detached")
            place = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
            try:
                actor = ray.remote(_actor_class()).options(**self._actor_options(spec), scheduling_strategy=place)
                actor.remote(spec.script, bundle.archive(), group)
            except Exception:
                ray.util.remove_placement_group(group)
                raise

    def _groups(self) -> dict[str, dict[str, Any]]:
        groups = self._ray.util.placement_group_table().values()
        ours = (group for group in groups if group["name"].startswith(self._prefix) and group["state"] != "REMOVED")
        return {group["name"].removeprefix(self._prefix): group for group in ours}

    def query(self) -> dict[str, Status]:
        with _ray_errors(None):
            return {worker: self._status(worker, group) for worker, group in self._groups().items()}

    def _status(self, worker: str, group: dict[str, Any]) -> Status:
        if group["state"] == "PENDING":
            return Status(f"waiting for Ray to have {group['bundles'][0]} free")
        queued = group["stats"]["end_to_end_creation_latency_ms"] / 1000
        if worker in self._exits:
            return Status(queued=queued, exit=self._exits[worker])
        return self.reach(worker, Status("its actor is starting", queued, self.options.time_limit))

    @contextlib.contextmanager
    def connect(self, worker: str) -> Iterator[relay_server.Stream]:
        ray, unsent = self._ray, bytearray()

        def read() -> bytes:
            while True:
                data = ray.get(actor.exchange.remote(bytes(unsent)), timeout=_CALL_TIMEOUT_SECONDS)
                unsent.clear()
                if data is not None:
                    return bytes(data)

        try:
            actor = ray.get_actor(self._prefix + worker)
            if ended := ray.get(actor.connect.remote(), timeout=_CALL_TIMEOUT_SECONDS):
                self._exits[worker] = Exit(ended)
                raise SubmitError(ended)
            yield read, unsent.extend
        except ray.exceptions.OutOfMemoryError as error:  # no ActorDiedError, though the actor is dead
            self._exits.setdefault(worker, Exit(f"Ray killed its worker: {one_line(str(error))}", "out_of_memory"))
            raise SubmitError(str(error)) from None
        except (ray.exceptions.ActorDiedError, ValueError) as error:  # ValueError: there is no such actor
            why = " ".join(line for line in str(error).splitlines() if not line.startswith("\t"))
            preempted = getattr(error, "preempted", False)
            cause = "preempted" if preempted else "out_of_memory" if "low on memory" in why else None
            self._exits.setdefault(worker, Exit(f"Ray lost its worker: {why}"[:400], cause))
            raise SubmitError(why) from None
        except Exception as error:  # Ray Client raises plain ones
            raise SubmitError(
                str(error) or "the stream ended", "config" if "RuntimeEnv" in type(error).__name__ else None
            ) from None

    def cancel(self, workers: list[str]) -> None:
        """Stop the actors. An agent whose sync agent dies with the actor ends its task as a cancel would."""
        ray, stopping = self._ray, []
        with _ray_errors(None):
            groups = {self._prefix + worker: group for worker, group in self._groups().items() if worker in workers}
            for name, group in groups.items():
                with contextlib.suppress(ValueError):  # it has died
                    stopping += [ray.get_actor(name).stop.remote()] if group["state"] == "CREATED" else []
            if stopping:
                ray.wait(stopping, num_returns=len(stopping), timeout=3)
            for name in groups:
                ray.util.remove_placement_group(ray.util.get_placement_group(name))

    def forget(self, worker: str) -> None:
        self._exits.pop(worker, None)
        super().forget(worker)


def _address(pool: Pool) -> str:
    return RayOptions.of_pool(pool).address or os.environ.get("RAY_ADDRESS", "")


def _start_session(ray: Any, address: str) -> None:
    for tries_left in reversed(range(_SESSION_TRIES)):
        try:
            ray.init(
                address, namespace=_NAMESPACE, logging_level="ERROR", log_to_driver=False, ignore_reinit_error=True
            )
            return
        except ConnectionAbortedError as error:  # the head forks for each Ray Client session, and some forks crash
            if not (tries_left and any(sign in str(error) for sign in _CRASHED_FORK)):
                raise
            ray.shutdown()


def _import_ray() -> Any:
    """Import Ray such that a call with no connection fails. By default it would start a cluster on this machine."""
    name = "RAY_ENABLE_AUTO_CONNECT"
    if ours := "ray" not in sys.modules and name not in os.environ:
        os.environ[name] = "0"
    try:
        import ray
    finally:
        if ours:  # it is read on import, and tasks must not inherit it
            del os.environ[name]
    return ray


@contextlib.contextmanager
def _ray_errors(cause: str | None) -> Iterator[None]:
    try:
        yield
    except SubmitError:
        raise
    except Exception as error:  # Ray raises built-in ones as well as its own
        lost = isinstance(error, ConnectionError)  # which says nothing against the request
        raise SubmitError(f"{type(error).__name__}: {error}", None if lost else cause) from None
