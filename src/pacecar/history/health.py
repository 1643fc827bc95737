"""Whether each task is failing, flaky or stale, by its official runs. Several of those may hold at once."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise, takewhile
from typing import Any, NamedTuple

from pacecar.core.verdicts import is_own_trouble
from pacecar.history import queries
from pacecar.history.database import History
from pacecar.history.model import BATCH_GATES, NO_REASON, BatchRow, Run
from pacecar.history.schema import batches
from pacecar.history.schema import runs as table

TaskLister = Callable[[str], Collection[str] | None]  # the tasks of a suite file today, or None if it cannot be read

RECENT = 30  # runs, over which flakiness is counted
FACTS = ("failing", "stale", "flaky", "skipped", "removed", "passing")  # the first that holds is a task's status
_DAY = 86400.0
_BY_CHANCE = 0.01  # failures in a row that are more likely than this, at the task's rate of flakes, may be flakes
_HABIT_DAYS = 5  # a command that ran on fewer days is not expected to run again


class Failures(NamedTuple):
    """Failures with no pass between them."""

    first: Run
    before: Run | None
    runs: int

    def commits(self) -> dict[str, str | None]:
        return {"last_good_commit": self.before.commit if self.before else None, "first_bad_commit": self.first.commit}


@dataclass
class Health:
    last: Run  # the latest that passed or failed
    runs: int  # recent ones
    flakes: int
    flaky: bool
    stale: bool
    skipped: bool  # in its latest batch
    removed: bool = False  # from its suite
    failing: Failures | None = None  # since its last pass
    error: Failures | None = None  # those of them that have the latest one's signature
    may_be_flake: bool = False  # so that no commit is to blame

    @property
    def flaky_rate(self) -> float:
        return self.flakes / self.runs

    @property
    def facts(self) -> list[str]:
        return [fact for fact in FACTS[:-1] if getattr(self, fact)] or ["passing"]

    @property
    def status(self) -> str:
        return self.facts[0]

    def json(self) -> dict[str, Any]:
        def commits(failures: Failures | None) -> dict[str, str | None]:
            unknown = dict.fromkeys(("last_good_commit", "first_bad_commit"))
            return failures.commits() if failures and not self.may_be_flake else unknown

        failing, error = self.failing, self.error
        return {
            "status": self.status,
            "facts": self.facts,
            "last_run": self.last.created,
            "failing_since": failing.first.created if failing else None,
            "failures": failing.runs if failing else 0,
            **commits(failing),
            "error": {"since": error.first.created, "failures": error.runs, **commits(error)} if error else None,
            "may_be_flake": self.may_be_flake,
            "flaky_rate": self.flaky_rate,
        }


def counts(healths: Iterable[Health]) -> Counter[str]:
    """Count the tasks of which each fact holds."""
    found = Counter(fact for health in healths for fact in health.facts)
    return Counter({fact: found[fact] for fact in FACTS if found[fact]})


def judged(runs: Iterable[Run]) -> list[Run]:
    """Return the runs that count towards health. Runs with `--set` count only if the task has lately had no others."""
    ended = [run for run in runs if run.official and not run.smoke and run.state in ("passed", "failed")]
    if ended and all(run.overridden for run in ended[-RECENT:]):
        return [run for run in ended if run.variables == ended[-1].variables]
    return [run for run in ended if not run.overridden]


def flakes(runs: Sequence[Run]) -> list[bool]:
    """Say of each judged run whether it passed only on a retry, or failed and then passed with nothing changed."""
    flaked = [run.retried for run in runs]
    for at, (run, after) in enumerate(pairwise(runs)):
        excused = run.regressed or is_own_trouble(run.cause, run.reason)
        if run.state == "failed" and after.state == "passed" and not excused and run.setup == after.setup:
            # In a busy repository each night has a new commit, so that alone does not excuse a lone failure.
            alone = at > 0 and runs[at - 1].state == "passed"
            flaked[at] = alone or run.commit == after.commit is not None
    return flaked


def of_runs(everything: Sequence[Run], now: float) -> Health | None:
    """Compute a task's health from its runs, oldest first. Return None if none of them counts."""
    if not (runs := judged(everything)):
        return None
    recent, flaked = runs[-RECENT:], flakes(runs)[-RECENT:]
    retried = any(run.retried for run in recent)
    # A task that was skipped has had its turn, so it is not overdue.
    skips = [run.created for run in everything if run.state == "skipped" and run.official and not run.smoke]
    turns = sorted([run.created for run in recent] + skips)[-RECENT:]
    flaky = retried or sum(flaked) > 1  # one bad night may have been a real fault that was fixed
    health = Health(last := runs[-1], len(recent), sum(flaked), flaky, _overdue(turns, now), turns[-1] > last.created)
    if count := len(list(takewhile(lambda run: run.state == "failed", reversed(runs)))):
        start = len(runs) - count
        alike = [at for at in range(start, len(runs)) if runs[at].signature == last.signature]
        health.failing = Failures(runs[start], runs[start - 1] if start else None, count)
        health.error = Failures(runs[alike[0]], runs[alike[0] - 1] if alike[0] else None, len(alike))
        # A run that passed on a retry does not say how it failed at first, and an imported one may not either.
        past = compress(recent, flaked)
        familiar = retried or any(run.reason == NO_REASON or run.signature == last.signature for run in past)
        health.may_be_flake = flaky and familiar and not last.regressed and health.flaky_rate**count > _BY_CHANCE
    return health


def _overdue(turns: Sequence[float], now: float) -> bool:
    gaps = [later - earlier for earlier, later in pairwise(turns)]
    return now - turns[-1] > (max(2 * _DAY, 2.5 * statistics.median(gaps)) if gaps else 8 * _DAY)


def by_task(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Group runs by task. The tasks of the latest batch come first, in that batch's order."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.task].append(run)
    return dict(sorted(groups.items(), key=lambda item: (-item[1][-1].created, item[1][-1].position)))


class Reader:
    """Computes the health of the tasks in the batches of one name, with what only those batches can tell."""

    def __init__(self, history: History, name: str, list_tasks: TaskLister | None = None) -> None:
        self._history, self._name, self._list_tasks = history, name, list_tasks
        self._listed: dict[str, Collection[str] | None] = {}  # by batch
        query = batches.select().filter_by(name=name, state="finished", official=True, smoke=False)
        self._latest = history.first(BatchRow, query.order_by(batches.c.created.desc()))

    def of_task(self, task: str, now: float) -> Health | None:
        runs = queries.runs_without_metrics(self._history, self._name, task, 1000, table.c.official, ~table.c.smoke)
        return self.of_runs(task, runs, now)

    def of_runs(self, task: str, runs: Sequence[Run], now: float, cut: bool = False) -> Health | None:
        """If the runs are `cut` from a longer history, look there for where a failure began."""
        if not (health := of_runs(runs, now)) or not (latest := self._latest):
            return health
        if cut and health.failing and not health.failing.before:
            return self.of_task(task, now)
        if latest.kind == "command" and len({run.created // _DAY for run in runs}) < _HABIT_DAYS:
            health.stale = False
        own = next(run for run in reversed(runs) if run.official and not run.smoke)
        if own.created >= latest.created:
            return health
        # The latest batch lacks the task. Either it ran only some of the jobs, or the task has been removed.
        listed = () if task == BATCH_GATES else self._tasks_today(own.batch)
        if listed is not None and task not in listed:
            return Health(health.last, health.runs, health.flakes, False, False, False, removed=True)
        if listed is None and (then := of_runs(runs, latest.created)) and then.stale:  # the others went on without it
            return replace(health, failing=None, error=None, may_be_flake=False, stale=True)
        return health

    def _tasks_today(self, batch: str) -> Collection[str] | None:
        if batch not in self._listed:
            row = queries.get_batch(self._history, batch)
            path = row.recipe.get("suite") if row and row.recipe else None
            self._listed[batch] = self._list_tasks(path) if path and self._list_tasks else None
        return self._listed[batch]


def of_name(history: History, name: str, now: float, list_tasks: TaskLister | None = None) -> dict[str, Health]:
    """Return the health of each task in the batches with this name."""
    tasks = by_task(queries.runs_of_name(history, name, 2 * RECENT, table.c.official, ~table.c.smoke))
    reader = Reader(history, name, list_tasks)
    healths = {task: reader.of_runs(task, runs, now, cut=len(runs) > RECENT) for task, runs in tasks.items()}
    return {task: health for task, health in healths.items() if health}
