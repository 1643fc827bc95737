"""Compiles an evaluation, which is rows and two functions, to a submission."""

from __future__ import annotations

import hashlib
import inspect
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from pacecar.client.submit import digest, functions
from pacecar.client.submit.config import Config
from pacecar.client.submit.options import MAX_TASKS, make_job, make_plan
from pacecar.client.submit.start import Submission
from pacecar.core.errors import ConfigError, suggest, working_folder
from pacecar.core.evals import EvalConfig, Round
from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Plan
from pacecar.core.strict_json import plain
from pacecar.core.terminal import one_line
from pacecar.evals.identity import RolloutIdentity, is_model, models_of
from pacecar.evals.options import EvalOptions
from pacecar.evals.rows import by_priority, check_scorable, digest_of, id_of
from pacecar.evals.scores import slices_of
from pacecar.store.plans import Input
from pacecar.worker import pickling
from pacecar.worker.drivers.thread import InMemory
from pacecar.worker.evals import stages

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

MAX_SLICES = 1000
ASYNC_ROLLOUTS, ASYNC_EVALS = 32, 16  # at once, by default. A plain function gets one for each worker


def _is_async(function: Any) -> bool:
    """Return whether a function is `async`, under any decorators."""
    return stages.is_async(inspect.unwrap(function, stop=stages.is_async))


class EvalRequest:
    """What one call of `evaluate` asks for."""

    def __init__(
        self, rows: list[Any], rollout: Any, score: Any, options: EvalOptions, loop: AbstractEventLoop | None = None
    ) -> None:
        self.rows, self.options, self._loop = rows, options, loop
        self.context = options.context or (getattr(rollout, "context", None) if is_model(rollout) else None)
        self.identity = RolloutIdentity(rollout, self.context)
        self._by_stage = {"rollout": rollout, "score": score, **({"context": self.context} if self.context else {})}
        self._scorers = list(score.values()) if isinstance(score, dict) else [score] * (score is not None)
        self._functions = [function for function in (rollout, self.context, *self._scorers) if function is not None]
        self.score_needs_context = bool(self.context) and "context" in stages.score_extras(score)
        self.samples, self.mode, self.step = options.samples, options.mode, options.step
        self.name = options.name or functions.title_of(rollout) or "evaluation"
        if 2 * len(rows) * self.samples > MAX_TASKS:
            raise ConfigError(f"An evaluation has at most {MAX_TASKS // 2:,} samples. Evaluate it in parts.")
        for key, needed in (("step", "name"), ("keep", "step"), ("groups_per_file", "groups_dir")):
            if key in options.given and needed not in options.given:
                raise ConfigError(f"{key}= needs {needed}= too.")
        if "notify" in options.given and self.step is not None:
            raise ConfigError("notify= reports a batch's end, and a loop with step= has none.")
        self._check_functions(rollout)
        self._check_options()
        self._config = Config()
        self._pool = self._config.use(options.pool, "inline")
        self._inline = self._config.used[self._pool].engine == "inline"
        self._call = functions.call_for(self._inline)

    def _check_functions(self, rollout: Any) -> None:
        context = ["context"] * bool(self.context)
        if rollout is not None:
            named = dict.fromkeys(stages.extras_of(rollout, [*stages.EXTRAS, *context]))
            functions.check_arguments(rollout, "rollout", "rows" if self.options.batch_size else "row", **named)
        for score in self._scorers:
            named = dict.fromkeys(stages.extras_of(score, ["messages", *context], 2))
            functions.check_arguments(
                score, "score", "row", "output" if self.mode == "pointwise" else "outputs", **named
            )
            check_scorable(self.rows, score)

    def _check_options(self) -> None:
        options = self.options
        if self.context and (self.mode != "pointwise" or options.batch_size):
            raise ConfigError("context= is for one sample at a time, so it needs mode='pointwise' and no batch_size.")
        if (options.take or options.deadline) and self.mode == "all":
            raise ConfigError(
                "take= and deadline= keep the groups that are complete, and mode='all' has none till its end."
            )
        if options.on_timeout_score is not None and not (self._scorers and (options.timeout or options.stall)):
            raise ConfigError("on_timeout_score= needs a score, and timeout= or stall=.")
        if "cost" in (options.budget or ()):
            for chat in (getattr(model, "chat", model) for one in self._functions for model in models_of(one)):
                if not chat.prices:
                    raise ConfigError(f"A budget of cost cannot be counted, since Chat({chat.model!r}) has no prices=.")
        for key in options.by:
            having = [row for row in self.rows if isinstance(row, Mapping) and key in row]
            if self.rows and not having:
                known = list(map(str, self.rows[0])) if isinstance(self.rows[0], Mapping) else []
                raise ConfigError(f"by: no row has the key {key!r}. {suggest(key, known, 'keys')}")
            if len({name for row in having for name in slices_of(row, [key])}) > MAX_SLICES:
                raise ConfigError(f"by: {key} has over {MAX_SLICES:,} values. Choose a key that many rows share.")

    @property
    def history_name(self) -> str | None:
        """Keep apart the histories of unnamed evaluations of other rows or models."""
        if self.options.name is not None or self._by_stage["rollout"] is None:
            return None
        models = sorted({str(model._settings()["model"]) for model in self.identity.models})
        rows = hashlib.sha256(b"".join(sorted(self.digests))).hexdigest()[:6]
        return one_line(f"{self.name} ({', '.join([*models, f'rows {rows}'])})", 200)

    @cached_property
    def _json(self) -> list[bytes | None]:
        return list(map(pickling.as_json, self.rows))

    @cached_property
    def digests(self) -> list[bytes]:
        return list(map(digest_of, self.rows, self._json))

    def order(self, first: int = 0) -> list[int]:
        """Return the indexes of the rows from `first` on, the highest priority first."""
        return by_priority(self.rows, self.options.priority, first)

    def submission(self, kept: Plan | None, rounds: Sequence[Round], order: Sequence[int]) -> Submission:
        """Compile this evaluation's `rounds`, whose rows have the indexes in `order`. `kept` has the other steps."""
        options = self.options
        rules = bool(self._scorers), options.on_timeout_score, bool(options.take or options.deadline)
        rounds = [replace(one, scored=rules[0], timeout_score=rules[1], partial=rules[2]) for one in rounds]
        first, secrets = rounds[0], list(options.secrets)
        secrets += [name for function in self._functions for name in getattr(function, "secrets", ()) if name]
        old_rounds, old_jobs = (kept.rounds, kept.jobs) if kept else ([], [])
        low, high = (
            find(old_rounds, first.evaluation, key=attrgetter("evaluation")) for find in (bisect_left, bisect_right)
        )
        jobs = [*old_jobs[: 2 * low], *(job for one in rounds for job in self._jobs(one)), *old_jobs[2 * high :]]
        config = self._eval_config(first.evaluation)
        plan = replace(
            make_plan(jobs, self.options, list(dict.fromkeys(secrets)), self._config),
            rounds=[*old_rounds[:low], *rounds, *old_rounds[high:]],
            eval_config=config,
            workers=config.workers,
            history_name=kept.history_name if kept else self.history_name,
        )
        if kept:
            plan = replace(plan, revision=kept.revision + 1, blocks=kept.blocks, source=kept.source)
        in_memory = {
            first.first_row + at: self.rows[index] for at, index in enumerate(order) if self._json[index] is None
        }
        return Submission(
            name=self.name,
            named=self.options.name is not None,
            kind="evaluation",
            plan=plan,
            inputs=lambda folder, start: self._inputs(folder, order[start - first.first_row :]),
            digests=lambda: iter(self.digests),
            store=self._store,
            memory=InMemory(tuple(self._by_stage.values()), in_memory, self._loop) if self._inline else None,
            more=self.step is not None and self._inline,
        )

    def _jobs(self, one: Round) -> Iterator[Job]:
        cwd = working_folder()
        code = [] if self._inline else functions.own_modules(cwd)
        tasks = {"rollout": range(*one.rollout_tasks), "score": range(*one.scoring_tasks)}
        score = self._by_stage["score"]
        scorers = list(score.items()) if isinstance(score, dict) else score  # their order says which is the score
        for name, own in (("rollout", self.identity.digest), ("score", digest.of_code(scorers))):
            job = make_job(name, tasks[name], self.options, self._pool, cwd, code)
            yield replace(job, call=self._call, digest=own, params=self.options.params)

    def _eval_config(self, number: int) -> EvalConfig:
        options, rollout, score = self.options, self._by_stage["rollout"], self._by_stage["score"]
        workers = 1 if self._inline else options.workers or self._config.used[self._pool].workers or 1
        if self._inline and (options.workers or 1) > 1:
            message = "On the inline pool, max_rollouts and max_evals say how many calls run at once: not workers."
            raise ConfigError(message)
        return EvalConfig(
            evaluation=number,
            max_rollouts=options.max_rollouts or max(workers, ASYNC_ROLLOUTS if _is_async(rollout) else 1),
            max_evals=options.max_evals or max(workers, ASYNC_EVALS if any(map(_is_async, self._scorers)) else 1),
            workers=workers,
            batch_size=options.batch_size,
            per_minute=options.requests_per_minute,
            max_per_row=options.max_per_row,
            wants_earlier=rollout is not None and "earlier" in stages.extras_of(rollout),
            outputs_apart=options.keep is not None,
            max_errors=options.max_errors,
            gates=[*options.gates, *options.batch_gates],
            step=self.step,
            by=options.by,
            score_timeout=options.score_timeout or options.timeout,
            wants_messages="messages" in stages.score_extras(score),
            scorers=list(score) if isinstance(score, dict) else [],
            take=options.take,
            deadline=options.deadline,
            budget=options.budget or {},
            settings=self.identity.settings,
            code=self.identity.code,
            digest=self.identity.apart_from_models,
        )

    def _store(self, folder: Folder) -> None:
        if self._call.function:
            functions.store(folder, self._by_stage, self._call.function, "to roll out or score")

    def _inputs(self, folder: Folder, indexes: Sequence[int]) -> Iterator[Input]:
        pickled = functions.input_pickler(folder, not self._inline, "Row {}".format)
        with functions.by_value_if_unreachable(*[] if self._inline else self._functions):
            for index in indexes:
                payload, row_id = self._json[index] or pickled(index, self.rows[index]), id_of(self.rows[index])
                label = str(index) if row_id is None else one_line(row_id, 60)
                params: dict[str, Any] = {"index": index, "id": row_id}
                if self.options.by and not self._json[index] and isinstance(row := self.rows[index], Mapping):
                    params["by"] = plain({key: row.get(key) for key in self.options.by})
                yield Input(payload, label, params, self.digests[index])
