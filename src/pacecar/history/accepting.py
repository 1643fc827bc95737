"""Accepts a regression as a measure's new level, and undoes that."""

from __future__ import annotations

import shlex
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any, NamedTuple

import sqlalchemy as sa

from pacecar.analysis import gates
from pacecar.core.errors import ConfigError, suggest
from pacecar.core.verdicts import GateResult
from pacecar.history import baselines, health, queries, triage
from pacecar.history.database import History, insert, replace
from pacecar.history.model import Acceptance, Detail, Run, TaskIdentity, Triage
from pacecar.history.schema import acceptances, runs, triages

_MAX_ACCEPTED = 20  # regressed runs, whose values make an accepted level
_MAX_LATER = 10_000  # runs since an acceptance
_GONE_SECONDS = 8 * 86400.0  # a failing task that has not run for this long has left its job


class Undone(NamedTuple):
    run: Run
    acceptance: Acceptance
    removed: list[Run]  # from the baseline: they passed only because of the acceptance


def accept(
    history: History, chosen: list[Run], metric: str | None, note: str | None, shown: float | None = None
) -> list[tuple[Run, Acceptance]]:
    """Accept the levels that these runs regressed to. For a level that is already accepted, only change the note.

    `shown` is the value that the caller saw, which a retry may have replaced since.
    """
    with history.writing("acceptances") as connection:
        new, known, seen, now = [], [], set(), time.time()
        for run in chosen:
            detail = queries.detail(history, run.batch, run.position) if run.regressed else None
            for measure, value in baselines.regressed(detail.gates).items() if detail else ():
                seen.add(measure)
                if not (detail and _is_named(measure, metric)):
                    continue
                if before := baselines.accepted_of(history, run).get(measure):
                    known.append((run, before))
                    continue
                _check(history, run, measure, value, shown)
                if results := _regressed_gates(detail, measure):
                    new.append((run, _acceptance(history, run, results[-1], note, now)))
        if not (new or known):
            raise ConfigError(f"There is nothing to accept: {_why_nothing(metric, seen)}")
        if not (new or note):
            run, first = known[0]
            why = f"{first.who} has already accepted {first.measure} of {run.task} in batch {run.batch}"
            raise ConfigError(f"There is nothing to accept: {why}. To change its note, pass --note.")
        # This regression's triage is not true of the next regression, though their signatures are the same.
        failures = {triage.id_of(run): run for run, acceptance in new if acceptance.triage}
        ended = [key for key, run in failures.items() if not any(_still_red(history, run, [one for _, one in new]))]
        connection.execute(triages.delete().where(triages.c.id.in_(ended)))
        for _, acceptance in new or known:
            acceptance.note = note
            replace(connection, acceptances, acceptance)
    return new or known


def _is_named(measure: str, metric: str | None) -> bool:
    return metric in (None, measure, gates.parse_measure(measure).metric)


def _why_nothing(metric: str | None, regressed: set[str]) -> str:
    if any(_is_named(measure, metric) for measure in regressed):
        return "the gate compares with another task's history, its `baseline`. Change that task's level, or the gate."
    hint = f" in {metric}. {suggest(metric, sorted(regressed), 'regressed metrics')}" if metric and regressed else "."
    return f"no latest run has regressed{hint}"


def _same_series(run: Run) -> list[Any]:
    """Return the SQL conditions for the official runs like this one. A crash says nothing of the level."""
    identity = TaskIdentity(run.name, run.task, run.variables, run.hardware, run.smoke, run.overridden)
    judged = sa.or_(runs.c.state == "passed", runs.c.cause == "gate")
    return [runs.c.official, judged, *baselines.comparable_to(identity)]


def _later(history: History, run: Run, measure: str, *conditions: Any) -> list[tuple[Run, float]]:
    """Return the runs of the same series from this one on, with their values."""
    conditions = (runs.c.created >= run.created, *_same_series(run), *conditions)
    rows, parsed = (
        queries.runs_of_task(history, run.name, run.task, _MAX_LATER, *conditions),
        gates.parse_measure(measure),
    )
    return [(row.run, value) for row in rows if (value := row.finite(parsed)) is not None]


def _check(history: History, run: Run, measure: str, value: float, shown: float | None) -> None:
    """Refuse a run that may not set the level, or that is no longer what its viewer saw."""
    what, unit = f"{measure} of {run.task}", gates.parse_measure(measure).unit
    if not run.official:
        raise ConfigError(
            f"Nothing was accepted: batch {run.batch} does not count for baselines ({run.unofficial})."
            f" Accept {what} once it has regressed in a run that counts."
        )
    last, latest = [(run, value), *_later(history, run, measure)][-1]
    if last.batch != run.batch:
        command = shlex.join(["pacecar", "accept", last.batch, last.task])
        raise ConfigError(
            f"Nothing was accepted: {what} was {gates.show(value, unit)} in batch {run.batch}, but is"
            f" {gates.show(latest, unit)} in the later batch {last.batch}"
            + (f". To accept that, run: {command}" if last.regressed else ", which has not regressed.")
        )
    if shown not in (None, value, latest):
        raise ConfigError(f"Nothing was accepted: {what} has run again, and is {gates.show(value, unit)}. Look again.")


def _acceptance(history: History, run: Run, gate: GateResult, note: str | None, now: float) -> Acceptance:
    """Work out the new level from this run and the regressed runs just before it."""
    measure, conditions = gate["measure"], [runs.c.created < run.created, *_same_series(run)]
    earlier = queries.runs_without_metrics(history, run.name, run.task, _MAX_ACCEPTED - 1, *conditions)
    regressions: list[list[GateResult]] = []
    for other in reversed([*earlier, run]):
        detail = queries.detail(history, other.batch, other.position)
        if detail and measure in baselines.regressed(detail.gates) and (results := _regressed_gates(detail, measure)):
            regressions.insert(0, results)
        elif other.state == "passed":
            break
    from pacecar.analysis import history_gates, trends  # NumPy is slow to load

    seen = history_gates.at_new_level(regressions)
    level = trends.level(seen, "either") or 0.0
    triaged = history.first(Triage, triages.select().filter_by(id=triage.id_of(run)))
    kept = dict(gate), asdict(triaged) if triaged else None
    return Acceptance(run.batch, run.position, measure, run.key, level, now, baselines.user(), note, seen, *kept)


def _regressed_gates(detail: Detail, measure: str) -> list[GateResult]:
    """Return the results in which the measure regressed, from the last attempt and the attempts that it confirmed."""
    suspects = list(takewhile(lambda row: row.get("suspect") or row.get("cause") != "gate", detail.attempts[-2::-1]))
    results = [*(gate for attempt in reversed(suspects) for gate in attempt.get("gates", ())), *detail.gates]
    own = filter(baselines.has_own_baseline, results)
    return [gate for gate in own if gate.get("measure") == measure and gate.get("trend") == "regressed"]


def _unaccepted(history: History, run: Run, accepted: Collection[str]) -> bool:
    """Say whether the run broke a gate on some other measure than these."""
    detail = queries.detail(history, run.batch, run.position)
    broken = [gate for gate in (detail.gates if detail else ()) if gate["status"] not in ("pass", "learning")]
    return any(gate.get("measure") not in accepted for gate in broken)


def accepted_runs(history: History, chosen: Iterable[Run]) -> dict[tuple[str, int], Acceptance]:
    """Return, by batch and position, the last acceptance of each run of which every broken gate has been accepted."""
    if not (regressed := {(run.batch, run.position): run for run in chosen if run.regressed}):
        return {}
    query = acceptances.select().where(acceptances.c.batch.in_({batch for batch, _ in regressed}))
    by_run: dict[tuple[str, int], list[Acceptance]] = defaultdict(list)
    for acceptance in history.fetch(Acceptance, query.order_by("created")):
        by_run[acceptance.batch, acceptance.position].append(acceptance)
    return {
        place: own[-1]
        for place, own in by_run.items()
        if place in regressed and not _unaccepted(history, regressed[place], [one.measure for one in own])
    }


def of_runs(history: History, chosen: Sequence[Run]) -> dict[str, Any] | None:
    """Say who accepted these runs' regressions, when and why. Return None unless all have been accepted."""
    accepted = accepted_runs(history, chosen)
    if not chosen or len(accepted) < len(chosen):
        return None
    last = max(accepted.values(), key=lambda acceptance: acceptance.created)
    return {"who": last.who, "created": last.created, "note": last.note}


def describe(accepted: dict[str, Any]) -> str:
    """Put what `of_runs` returns on one line."""
    return f"accepted by {accepted['who']}" + (f": {accepted['note']}" if accepted["note"] else "")


def _still_red(history: History, run: Run, new: list[Acceptance]) -> Iterator[Run]:
    """Yield the latest runs that share this run's triage, and have a broken gate that nobody has accepted."""
    recent = runs.c.official, runs.c.created >= run.created - _GONE_SECONDS, runs.c.state.in_(("passed", "failed"))
    of_job = runs.c.task.startswith(queries.job_of(run.task), autoescape=True)
    for task_runs in health.by_task(queries.runs_of_name(history, run.name, _MAX_LATER, *recent, of_job)).values():
        for last in health.judged(task_runs)[-1:] + [other for other in task_runs if other.smoke][-1:]:
            if triage.id_of(last) != triage.id_of(run):
                continue
            just_now = [one.measure for one in new if (one.batch, one.position) == (last.batch, last.position)]
            if _unaccepted(history, last, {*baselines.accepted_of(history, last), *just_now}):
                yield last


def undo(history: History, chosen: list[Run], metric: str | None, any_batch: bool = False) -> list[Undone]:
    """Take back what was last accepted of these runs, or with `any_batch` of their tasks, and restore its triage."""
    with history.writing("acceptances") as connection:
        known = {run.key: baselines.accepted(history, run.name, run.task) for run in chosen}
        found = [
            (accepted_run, acceptance)
            for run in chosen
            for acceptance in known[run.key]
            if _is_named(acceptance.measure, metric) and (any_batch or acceptance.batch == run.batch)
            if (accepted_run := queries.get_run(history, acceptance.batch, acceptance.position))
        ]
        if not found:
            where = "" if any_batch else " in that batch. Name the suite to undo the last acceptance of any batch"
            raise ConfigError(f"There is nothing to undo: no {metric or 'level'} was accepted{where}.")
        latest = max(acceptance.created for _, acceptance in found)
        undone = [Undone(run, one, _let_in_by(history, run, one)) for run, one in found if one.created == latest]
        for run, acceptance, _ in undone:
            for other in known[run.key]:
                if other.measure == acceptance.measure and other.created > latest:
                    why = f"{other.who} has since accepted {other.measure} of {run.task} in batch {other.batch}"
                    raise ConfigError(f"Nothing was undone: {why}. Undo that first.")
        for run, acceptance, removed in undone:
            of_run = acceptances.delete().filter_by(batch=run.batch, position=run.position)
            connection.execute(of_run.filter_by(measure=acceptance.measure))
            for passed in removed:
                row = runs.update().filter_by(batch=passed.batch, position=passed.position)
                connection.execute(row.values(in_baseline=False))
            if (old := acceptance.triage) and not connection.execute(triages.select().filter_by(id=old["id"])).first():
                insert(connection, triages, [Triage(**old)])
    return undone


def _let_in_by(history: History, run: Run, acceptance: Acceptance) -> list[Run]:
    """Return the runs in the baseline which, but for this acceptance, would have regressed."""
    if not (old := acceptance.gate):
        return []
    low, high, better = float(old["low"]), float(old["high"]), old["better"]
    return [
        later
        for later, value in _later(history, run, acceptance.measure, runs.c.in_baseline)
        if (value > high and better != "higher") or (value < low and better != "lower")
    ]
