"""A batch as its folder shows it now, and its failures in groups."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pacecar.core import nfs, ranges
from pacecar.core.errors import ConfigError, PacecarError, nearest
from pacecar.core.folder import Folder
from pacecar.core.plan import Plan
from pacecar.core.processes import ProcessIdentity
from pacecar.core.ranges import Ranges
from pacecar.core.state import ASSIGNED, FAILED, FINAL, HELD, QUEUED, RUNNING, SKIPPED, State
from pacecar.core.units import show_duration
from pacecar.engines.base import Exit
from pacecar.store import home, kinds, outdated, searches
from pacecar.store.attempts import EndingReader, ReportReader
from pacecar.store.batch_state import BatchState
from pacecar.store.file_metrics import FileMetricsCache
from pacecar.store.ingest import JournalIngester, lost_passes
from pacecar.store.kinds import BatchKind
from pacecar.store.ledger import HEARTBEAT_SECONDS, HEARTBEAT_STALE_SECONDS, Ledger
from pacecar.store.plans import Inputs

if TYPE_CHECKING:
    from pacecar.store.hosts.mirror import Mirror

_IS_FINAL = bytes(code in FINAL for code in range(256))
_REFRESH_SECONDS = 0.5  # on NFS, how often to look for files that the ledger does not announce, such as live output


def mirror_of(folder: Folder) -> Mirror | None:
    """Return what keeps the folder up to date, if it is the copy of a batch that lives on a host."""
    if not folder.host.exists():
        return None
    from pacecar.store.hosts import mirror

    return mirror.of(folder.path)


class BatchView:
    """Reads one batch. Its state changes only when `refresh` is called."""

    def __init__(self, header: home.Header) -> None:
        self.header, self.folder = header, header.folder
        self.id, self.name = header.folder.id, header.name
        self.endings = EndingReader(self.folder)
        self.report_reader = lru_cache(maxsize=128)(partial(ReportReader, self.folder))
        self.mirror = mirror_of(self.folder)
        self.file_metrics_cache = FileMetricsCache(self.folder, self.mirror)
        self.orphaned = self._left = False
        self.lock = threading.RLock()
        self._ledger = Ledger(self.folder)
        self.batch_state = BatchState(self.folder, self._ledger.state)
        self._preview: tuple[int, BatchState, JournalIngester] | None = None
        self._inputs: tuple[Plan, Inputs] | None = None
        self._networked = nfs.is_networked(self.folder.path)
        self._looked = self._woke = 0.0
        self._refreshed = (0, 0.0)  # how much of the ledgers had been read, and when
        self.refresh()

    @property
    def state(self) -> State:
        return self.batch_state.state

    @property
    def plan(self) -> Plan:
        return self.batch_state.plan

    @property
    def kind(self) -> BatchKind:
        return self.batch_state.kind

    @property
    def history_name(self) -> str:
        return self.plan.history_name or self.name

    def plan_of(self, revision: int) -> Plan:
        return self.batch_state.plan_of(revision)

    @property
    def inputs(self) -> Inputs:
        if self._inputs is None or self._inputs[0] is not self.plan:
            self._inputs = self.plan, Inputs(self.folder, self.plan)
        return self._inputs[1]

    @property
    def owners(self) -> int:
        """The number of supervisors that the batch has had."""
        return len(self._ledger.owners)

    @property
    def ended(self) -> bool:
        return self.state.ended is not None

    def refresh(self, insist: bool = False) -> None:
        """Read what is new in the folder. Before a change, `insist` that a host is asked, and answers."""
        with self.lock:
            ledger, self._looked = self._ledger, time.time()
            if self.mirror:
                self._refresh_copy(self.mirror, insist)
                return
            if ledger.state.ended is not None and not ledger.superseded() and self._left:
                return
            while True:
                ledger.find_owners()
                if not ledger.owners:
                    raise PacecarError(f"Batch {self.id} has been removed.")
                # Asked before reading, so that a supervisor which ends in between is not taken for dead.
                self._left = not ledger.owners[-1].alive(self.folder)
                ledger.read()
                if not ledger.superseded():
                    break
            if self._networked:
                self._refresh_files()
            last = ledger.owners[-1]
            # A heartbeat is old after everything was suspended, until the supervisor too has woken.
            doubted = self._has_just_woken() and not last.is_known_dead(self.folder)
            self._left &= not doubted
            self.orphaned = ledger.state.ended is None and (self._left or (not doubted and last.frozen(self.folder)))
            if self.orphaned and not self.folder.header.exists():
                raise PacecarError(f"Batch {self.id} has been removed.")
            # What an orphaned batch has shown must not vanish while its next supervisor starts.
            between = (decider := ledger.decider) is not ledger.owners[-1] and ledger.state.ended is None
            unattended = self.orphaned or (between and (not decider.alive(self.folder) or decider.frozen(self.folder)))
            self.batch_state.state = (
                self._previewed(unattended) if unattended or ledger.state.revision == 0 else ledger.state
            )

    def pause(self, seconds: float) -> None:
        """Wait between two refreshes."""
        time.sleep(seconds)
        self._has_just_woken()

    def _has_just_woken(self) -> bool:
        """Tell whether this process has lately been suspended for long, during a refresh or the pause after it."""
        if (now := time.time()) - self._looked > HEARTBEAT_STALE_SECONDS / 2:
            self._woke = now
        return now - self._woke < 2 * HEARTBEAT_SECONDS

    def _refresh_copy(self, mirror: Mirror, insist: bool) -> None:
        """Only the host can tell whether a supervisor lives, so without it the batch stays as it was last seen."""
        mirror.update(insist)
        (ledger := self._ledger).find_owners()
        ledger.read()
        self.orphaned = ledger.state.ended is None and mirror.seen.orphaned is not None
        self.batch_state.state = ledger.state if ledger.state.revision else self._previewed(unattended=False)

    @property
    def staleness(self) -> str | None:
        """Says how old this view is, while the batch's host is out of reach."""
        return self.mirror.staleness if self.mirror else None

    def fetched(self, path: Path) -> Path:
        """Return a path in the batch's folder, once what a host has there is here too."""
        if self.mirror:
            self.mirror.fetch(path)
        return path

    def _refresh_files(self) -> None:
        """Make this host see the plans, results and outputs that the ledger may now refer to."""
        read, now = sum(self._ledger.lengths(self.owners)), time.monotonic()
        if read != self._refreshed[0] or now - self._refreshed[1] > _REFRESH_SECONDS:
            self._refreshed = read, now
            nfs.refresh_subfolders(self.folder.path)

    def _previewed(self, unattended: bool) -> State:
        """Return the state that a new supervisor would find. It is worked out on a copy, and not written."""
        if self._preview is None or self._preview[0] != sum(self._ledger.lengths(len(self._ledger.owners))):
            copy = Ledger(self.folder)
            copy.find_owners()
            copy.read()
            batch = BatchState(self.folder, copy.state)
            self._preview = sum(copy.lengths(len(copy.owners))), batch, JournalIngester(batch)
            if copy.state.revision == 0:
                batch.revise(1)
        _, batch, ingester = self._preview
        for worker in list(batch.state.live_workers.values()) if unattended else ():
            process = (worker.handle or {}).get("process")
            dead = ProcessIdentity(*process).alive() is False if process else worker.submitted is None
            ingester.read(worker)
            status = ingester.status(worker)
            if dead or status.left or (status.reader.damaged and not self._networked):
                ingester.close(worker, Exit("its worker died"), witnessed=False)
        batch.unwritten.clear()
        return batch.state

    def phase(self) -> str:
        """Return "running", "held", "orphaned", "cancelled" or "finished"."""
        state = self.state
        if self.ended:
            return "cancelled" if state.cancelled else "finished"
        if self.orphaned:
            return "orphaned"
        stuck = not state.any(QUEUED, ASSIGNED, RUNNING) and all(state.holds[task] for task in state.retry_at)
        return "held" if state.held or (state.any(HELD) and stuck) else "running"

    def exit_status(self) -> int:
        return self.kind.exit_status(self.state) if self.ended else kinds.INFRA_FAILURE

    @property
    def failed(self) -> bool:
        """Whether the batch has ended, and neither passed nor was cancelled."""
        return self.ended and self.exit_status() not in (kinds.PASS, kinds.STOPPED)

    def status(self) -> dict[str, Any]:
        plan, kind = self.plan, self.kind
        return {
            "id": self.id,
            "name": self.name,
            "state": self.phase(),
            "passed": self.exit_status() == kinds.PASS if self.ended else None,
            "counts": self.state.counts(),
            "gates": self.state.batch_gates or [],
            **({"metrics": kind.metrics(self.state) if self.ended else {}} if kind.scored else {}),
            **(
                {"searches": {job.name: searches.status(self.state, job) for job in plan.searches}}
                if plan.searches
                else {}
            ),
            "total": plan.count,
            "created": self.header.created,
            "ended": self.state.ended,
            "commit": plan.source.commit,
            "dirty": plan.source.dirty,
            "branch": plan.source.branch,
            "labels": plan.labels,
            "reason": self.why_orphaned() if self.orphaned else None,
            "warnings": self.warnings(),
            "folder": str(self.folder.path),
            **({"host": self.mirror.host.name, "seen": self.mirror.seen.time or None} if self.mirror else {}),
        }

    def warnings(self) -> list[str]:
        damage = [f"{self._ledger.damaged} is damaged, so later results are not shown"] if self._ledger.damaged else []
        stale = [self.staleness] if self.staleness else []
        own = self.plan.source.warnings + self.state.warnings + self.kind.warnings(self.state)
        return stale + own + damage + outdated.warnings(self.batch_state)

    def lost_passes(self) -> list[int]:
        if self.mirror:
            return list(self.mirror.ask("lost_passes"))
        return lost_passes(self.batch_state, EndingReader(self.folder))

    def why_orphaned(self) -> str:
        if self.mirror:
            return self.mirror.seen.orphaned or "its supervisor has died"
        owner = self._ledger.owners[-1]
        if message := owner.exit_message(self.folder):
            return message if message != "it stopped" else "its record ends early"
        if not self._left:
            return f"{'the process that runs it' if owner.inline else 'its supervisor'} has been stopped by a signal"
        return "the process that ran it has ended" if owner.inline else "its supervisor has died"

    def resume_arguments(self) -> str:
        """Return what to add to the call that made the batch. One of several rollouts goes by the whole call's name."""
        from pacecar.store import siblings

        name = call["name"] if (call := siblings.call_of(self.folder)) else self.name
        step = "" if self.kind.step is None else f", from step={self.kind.step}"  # earlier steps would run again
        return f"name={name!r}, resume=True{step}"

    def resume_hint(self) -> str:
        if self.mirror and self.mirror.is_gone:
            return f"Delete its copy here with `pacecar rm {self.id}`"
        if self.plan.inline:
            return f"Submit it again with {self.resume_arguments()}"
        return f"Continue it with `pacecar resume {self.id}`"

    def resubmit_hint(self) -> str:
        """Say how to run the failed tasks again from Python, with changed code."""
        what = "suite" if self.header.kind == "suite" else "function"
        return f"To run only what did not pass, fix the {what} and submit it again with {self.resume_arguments()}"

    def orphan_message(self) -> str:
        return f"Batch {self.name} ({self.id}) is orphaned: {self.why_orphaned()}. {self.resume_hint()}."

    def poll(self, done: Callable[[], bool], timeout: float | None = None, eager: bool = False) -> Iterator[None]:
        """Refresh and yield, again and again, until `done` or the batch is orphaned. Raise TimeoutError."""
        began = time.monotonic()
        while True:
            self.refresh()
            if done() or self.orphaned:
                return
            yield
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"Batch {self.name} ({self.id}) is still going after {show_duration(timeout)}.")
            self.pause(min(0.02 if eager else 0.1, 0.003 + waited / 50))

    def label(self, index: int) -> str:
        """Return a command's task name; for a call, its input in a few words."""
        return self.kind.label(self.inputs, index)

    def task_name(self, index: int) -> str:
        return self.kind.task_name(self.inputs, index)

    def select(self, reference: str | int) -> list[int]:
        """Return the tasks that a user means by a task's name, an index or a job's name."""
        count, named = self.plan.count, self.kind.runs_commands
        text = str(reference)
        if named and (job := self.plan.by_name.get(text.partition("[")[0])):
            tasks = range(job.start, job.stop)
            if found := [task for task in tasks if text in (job.name, self.inputs.label(task))]:
                return found
        if text.isascii() and text.isdigit() and len(text) < 19 and int(text) < count:
            return [int(text)]
        close = nearest(text, map(self.inputs.label, range(min(count, 2000)))) if named else []
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else f"Its indexes go from 0 to {count - 1}."
        raise ConfigError(f"Batch {self.name} ({self.id}) has no task {text!r}. {hint}")


class FinishedTasks:
    """Finds the tasks that have ended since it was last asked."""

    def __init__(self, view: BatchView) -> None:
        self._view, self._seen, self._plan = view, 0, view.plan

    def new(self) -> Ranges:
        old, self._plan = self._plan, self._view.plan
        if old is not self._plan and old.ids != self._plan.ids:
            seen, moved = self._seen.to_bytes(old.count, "little"), map(old.task_of, ranges.each(self._plan.ids))
            self._seen = int.from_bytes(bytes(0 if task is None else seen[task] for task in moved), "little")
        final = self._view.state.codes.translate(_IS_FINAL)
        mask = int.from_bytes(final, "little")
        fresh, self._seen = mask & ~self._seen, mask
        return ranges.where(fresh.to_bytes(len(final), "little"), [1]) if fresh else []


class FailureGroup(NamedTuple):
    signature: str
    cause: str | None  # None for tasks that were skipped
    stable: bool
    tasks: list[int]


def group_failures(view: BatchView) -> list[FailureGroup]:
    """Group the failed and skipped tasks by signature. The largest group is first, and skipped tasks last."""
    if not view.state.any(FAILED, SKIPPED):
        return []
    from pacecar.analysis import explain

    signature = lru_cache(maxsize=1024)(explain.signature)
    groups: dict[tuple[str, str | None, bool], list[int]] = {}
    for index in ranges.each(
        ranges.where(view.state.codes, [FAILED] if view.kind.scored else [FAILED, SKIPPED], [view.plan.span])
    ):
        cause, reason = view.state.final_outcome(index)
        key = signature(reason or "") if cause else reason or "", cause, view.plan.job(index).stable
        groups.setdefault(key, []).append(index)
    return sorted(
        (FailureGroup(*key, tasks) for key, tasks in groups.items()), key=lambda g: (not g.cause, -len(g.tasks))
    )
