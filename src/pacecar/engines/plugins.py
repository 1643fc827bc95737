"""Finds the schedulers that other packages offer as entry points, and makes an engine of each."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import traceback
from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points

from pacecar.core.errors import ConfigError
from pacecar.core.terminal import one_line
from pacecar.engines.base import Capabilities, Exit, Status
from pacecar.engines.cluster import Cluster, last_output_line
from pacecar.engines.scheduler import ClusterOptions, Scheduler, SubmitError, WorkerSpec

GROUP = "pacecar.engines"


def installed() -> dict[str, list[EntryPoint]]:
    """Return the entry points that claim each name. This imports no plug-in."""
    claims: dict[str, list[EntryPoint]] = {}
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        claims.setdefault(point.name, []).append(point)
    return claims


def owners(claims: list[EntryPoint]) -> str:
    return " and ".join(sorted(point.dist.name if point.dist else point.module for point in claims))


def load(name: str) -> type[Cluster]:
    claims = installed().get(name, [])
    if not claims:
        raise ConfigError(f"The engine {name!r} is not installed for {sys.executable}. Install its package again.")
    if len({point.value for point in claims}) > 1:
        raise ConfigError(f"The engine {name!r} is claimed by {owners(claims)}. Uninstall all but one.")
    try:
        kind = claims[0].load()
        flaw = _flaw(kind)
    except (Exception, SystemExit) as error:
        flaw = _describe(error)
    if flaw:
        where = f"{owners(claims)} ({claims[0].value})"
        raise ConfigError(f"The engine {name!r} of {where} cannot be loaded: {flaw}. Upgrade or uninstall it.")

    class Loaded(Plugin):
        KIND = kind
        TITLE = kind.TITLE or name
        TOOLS, POLL, OPTIONS = kind.TOOLS, kind.POLL, kind.OPTIONS
        CAPABILITIES = kind.CAPABILITIES._replace(cluster=True)

    return Loaded


def _flaw(kind: object) -> str | None:
    if not (inspect.isclass(kind) and issubclass(kind, Scheduler)):
        return "it is not a subclass of pacecar.engines.Scheduler"
    if missing := sorted(kind.__abstractmethods__):
        return f"it lacks {', '.join(missing)}"
    if not (inspect.isclass(kind.OPTIONS) and issubclass(kind.OPTIONS, ClusterOptions)):
        return "its OPTIONS is not a subclass of pacecar.engines.ClusterOptions"
    if not isinstance(kind.CAPABILITIES, Capabilities):
        return "its CAPABILITIES is not a pacecar.engines.Capabilities"
    return None


def _describe(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}").removesuffix(".")


class Plugin(Cluster):
    """Drives a plug-in's scheduler. That is an object of its own, so none of its names can collide with ours."""

    KIND: type[Scheduler]

    @functools.cached_property
    def _scheduler(self) -> Scheduler:
        return self.KIND(self.batch, self.options)

    @contextlib.contextmanager
    def _guarded(self, cause: str | None = None) -> Iterator[None]:
        """Report a plug-in's bug as the scheduler's refusal, where it would otherwise end the supervisor."""
        try:
            yield
        except SubmitError:
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"the {self.pool.engine} engine raised {_describe(error)} ({place.filename}:{place.lineno})"
            raise SubmitError(message, cause) from error

    def render(self, spec: WorkerSpec) -> str:
        with self._guarded():
            return self._scheduler.render(spec)

    def submit(self, spec: WorkerSpec) -> None:
        with self._guarded("config"):
            self._scheduler.submit(spec)

    def query(self) -> dict[str, Status]:
        with self._guarded():
            return {worker: self._completed(worker, status) for worker, status in self._scheduler.query().items()}

    def cancel(self, workers: list[str]) -> None:
        with self._guarded():
            self._scheduler.cancel(workers)

    def forgotten(self, worker: str) -> Exit:
        with contextlib.suppress(SubmitError), self._guarded():
            if exit := self._scheduler.forgotten(worker):
                return self._explained(worker, exit)
        return self._explained(worker, Exit(f"{self.TITLE} no longer lists its worker"))

    def _completed(self, worker: str, status: Status) -> Status:
        exit = status.exit and self._explained(worker, status.exit)
        return status._replace(exit=exit, lifetime=status.lifetime or self.options.time_limit)

    def _explained(self, worker: str, exit: Exit) -> Exit:
        """Where the scheduler knows no cause, the job's last line may show it, as when `setup` has failed."""
        return exit if exit.cause else Exit(exit.reason + last_output_line(self.folder, worker))
