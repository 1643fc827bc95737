"""Works out a suite's jobs: defaults and overlays, matrices, needs and selection."""

from __future__ import annotations

import fnmatch
import graphlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pacecar.client.submit import search_options
from pacecar.client.submit.options import RunOptions, TaskOptions
from pacecar.client.suite import needs
from pacecar.client.suite.keys import MAX_TASKS, CommandOptions, JobOptions, Matrix, Suite
from pacecar.core.errors import ConfigError, nearest, suggest
from pacecar.core.plan import Search
from pacecar.core.settings import config_error
from pacecar.store.searches import variable_name

Layer = TypeVar("Layer", bound=CommandOptions)

_MERGED = ("env", "vars", "resources")
# To lose a default gate or secret silently would do harm.
_ADDED = ("gates", "metrics", "failure_rules", "notify", "secrets", "tags", "files")


@dataclass
class JobDefinition:
    """A job with its defaults and overrides applied, and its matrix expanded."""

    name: str
    options: JobOptions
    tasks: dict[str, dict[str, str]]  # by name: the task's matrix variables
    search: Search | None = None

    @property
    def needs(self) -> list[str]:
        return needs.jobs_of(self.options.needs)


def merged(suite: Suite, chosen: RunOptions) -> dict[str, JobOptions]:
    """Return each job's options, with the defaults under them, and the smoke overlay and the caller's over them."""
    jobs = {name: _merge(name, suite.defaults, job, chosen) for name, job in suite.jobs.items()}
    _check_needs(jobs)
    known = variables_of(jobs)
    for key in chosen.vars.keys() - known.keys():
        raise ConfigError(f"--set {key}: no job has {key!r} in its vars or matrix. {suggest(key, known, 'variables')}")
    return {name: _with_variables(job, chosen.vars) for name, job in jobs.items()}


def variables_of(jobs: Mapping[str, JobOptions]) -> dict[str, None]:
    """Return the names that `--set` can take."""
    known: dict[str, None] = {}
    for job in jobs.values():
        for variables in (job.vars, *(job.matrix if isinstance(job.matrix, list) else [job.matrix])):
            known |= dict.fromkeys(variables)
    return known


def _merge(name: str, defaults: JobOptions, written: JobOptions, chosen: RunOptions) -> JobOptions:
    job = _overlay(defaults, written.given_values(), add_lists=True)
    if "needs" not in written.given:  # a need in the defaults is not that job's own
        job = replace(job, needs=[need for need in job.needs if need.partition("[")[0] != name])
    job = _overlay(job, job.smoke.given_values() if chosen.smoke else {}, add_lists=False)
    job = _overlay(job, chosen.given_values(TaskOptions), add_lists=True)
    if job.run is None:
        raise config_error(name, f"job {str(name)!r} has no `run`. Give it the command to run.")
    return replace(job, retries=0, infra_retries=0, confirm=0) if chosen.oneshot else job


def _overlay(layer: Layer, top: dict[str, Any], add_lists: bool) -> Layer:
    """Lay `top` over a layer. Mappings are merged. Lists are replaced, except secrets, unless `add_lists`."""
    base = layer.given_values()
    values = base | top
    for key in base.keys() & top.keys():
        if key in _MERGED or (key == "matrix" and isinstance(base[key], dict) and isinstance(top[key], dict)):
            values[key] = base[key] | top[key]
        elif key == "search" and base[key] and top[key]:
            values[key] = base[key].with_values(**top[key].given_values())
        elif key == "smoke":
            values[key] = _overlay(base[key], top[key].given_values(), add_lists)
        elif key in _ADDED and (add_lists or key == "secrets"):
            values[key] = base[key] + [item for item in top[key] if item not in base[key]]
    return layer.of(**values) if top else layer


def _with_variables(job: JobOptions, values: Mapping[str, str]) -> JobOptions:
    """Apply `--set`, which replaces a var, or pins a matrix variable to one value."""
    if not values:
        return job
    job = replace(job, vars={key: values.get(key, value) for key, value in job.vars.items()})
    if isinstance(job.matrix, dict):
        return replace(job, matrix={key: [values[key]] if key in values else axis for key, axis in job.matrix.items()})
    pinned = ({key: values.get(key, value) for key, value in entry.items()} for entry in job.matrix)
    return replace(job, matrix=list({tuple(sorted(entry.items())): entry for entry in pinned}.values()))


def expand(jobs: Mapping[str, JobOptions]) -> list[JobDefinition]:
    """Expand each job's matrix to its tasks."""
    total = 0
    for name, job in jobs.items():  # counted first, so that a huge matrix is refused before it is made
        total += len(job.matrix) if isinstance(job.matrix, list) else math.prod(map(len, job.matrix.values()))
        if total > MAX_TASKS:
            raise config_error(
                name, f"the matrix of {name} brings the suite to {total:,} tasks. The limit is {MAX_TASKS:,}."
            )
    return [
        _search(name, job) if job.search else JobDefinition(name, job, _tasks(name, job.matrix))
        for name, job in jobs.items()
    ]


def _search(name: str, job: JobOptions) -> JobDefinition:
    assert job.search
    if job.matrix:
        raise config_error(
            name, f"{name} has both `matrix` and `search`. Put the matrix's lists in the search's space."
        )
    if not all(isinstance(gate, str) for gate in job.gates):
        fix = "Put it in a job that needs this one"
        raise config_error(name, f"in {name}, a gate against history would judge each trial by earlier bests. {fix}.")
    for key in job.search.space.keys() & job.vars.keys():
        raise config_error(name, f"in {name}, {key} is both in `vars` and in the search's space. Remove one.")
    search, trials = search_options.make_search(name, job.search.space, job.search)
    _check_names(name, job.search.space)
    return JobDefinition(name, job, {f"{name}[trial={trial}]": {} for trial in range(trials)}, search)


def _check_names(job: str, keys: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for key in keys:
        if (other := seen.setdefault(variable_name(key), key)) != key:
            raise config_error(key, f"in {job}, {other} and {key} would both be ${variable_name(key)}. Rename one.")


def _tasks(job: str, matrix: Matrix) -> dict[str, dict[str, str]]:
    entries: Iterable[dict[str, str]]
    if isinstance(matrix, dict):
        entries = (dict(zip(matrix, combination, strict=True)) for combination in itertools.product(*matrix.values()))
    else:
        entries = matrix
    tasks: dict[str, dict[str, str]] = {}
    _check_names(job, matrix if isinstance(matrix, dict) else (key for entry in matrix for key in entry))
    for entry in entries:
        inside = ",".join(f"{key}={value}" for key, value in sorted(entry.items()))
        if not inside.isprintable():
            inside = inside.encode("unicode_escape").decode()
        name = f"{job}[{inside}]" if entry else str(job)
        if len(name) > 1000:
            raise config_error(job, f"a task of {job} has a name of over 1,000 characters. Put long values in files.")
        if name in tasks:
            at = next(iter(entry.values()), job)
            raise config_error(at, f"the matrix makes the task {name} twice. Remove the repeat.")
        tasks[name] = entry
    return tasks


def _check_needs(jobs: Mapping[str, JobOptions]) -> None:
    for name, job in jobs.items():
        for need in job.needs:
            if need.partition("[")[0] not in jobs:
                hint = suggest(need.partition("[")[0], jobs, "jobs")
                raise config_error(need, f"{name} needs {str(need)!r}, which is not a job. {hint}")
    try:
        graphlib.TopologicalSorter({name: needs.jobs_of(job.needs) for name, job in jobs.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        at = next(need for need in jobs[cycle[0]].needs if need.partition("[")[0] == cycle[1])
        raise config_error(at, f"needs form a cycle: {' -> '.join(cycle)}. Remove one of them.") from None


def select(
    job_defs: list[JobDefinition], patterns: Sequence[str], tags: Sequence[str], exactly: bool = False
) -> list[JobDefinition]:
    """Keep the tasks that match a pattern and whose job has a tag, with all that they need."""
    matches = (lambda pattern, job, task: pattern in (job, task)) if exactly else _matches
    known_tags = dict.fromkeys(tag for job_def in job_defs for tag in job_def.options.tags)
    for tag in tags:
        if tag not in known_tags:
            raise ConfigError(f"No job has the tag {tag!r}. {suggest(tag, known_tags, 'tags')}")
    for pattern in patterns:
        if not any(matches(pattern, job_def.name, task) for job_def in job_defs for task in job_def.tasks):
            names = [task for job_def in job_defs for task in job_def.tasks][:2000] if "=" in pattern else None
            hint = suggest(pattern, names or [job_def.name for job_def in job_defs], "tasks" if names else "jobs")
            problem = f"The suite has no task {pattern!r} today" if exactly else f"-k {pattern!r} matches no task"
            raise ConfigError(f"{problem}. {hint}")
    chosen: dict[str, set[str]] = {}
    for job_def in job_defs:
        if not tags or set(tags) & set(job_def.options.tags):
            matching = [task for task in job_def.tasks if any(matches(p, job_def.name, task) for p in patterns or [""])]
            chosen |= {job_def.name: set(matching)} if matching else {}
    if not chosen:
        raise ConfigError(f"No task both matches -k {' or '.join(patterns)} and has the tag {' or '.join(tags)}.")
    by_name = {job_def.name: job_def for job_def in job_defs}
    order = graphlib.TopologicalSorter({name: job_def.needs for name, job_def in by_name.items()}).static_order()
    finder = needs.Finder(by_name)
    for job_def in (by_name[name] for name in reversed(list(order)) if name in chosen):
        if job_def.search:  # a trial cannot be had without the others
            chosen[job_def.name] = set(job_def.tasks)
        own = [task for task in job_def.tasks if task in chosen[job_def.name]]
        for task in own[: None if needs.are_per_task(job_def) else 1]:
            for need, tasks in finder.needed_by(job_def, task):
                chosen.setdefault(need, set()).update(tasks)
    kept = ((job_def, chosen[job_def.name]) for job_def in job_defs if job_def.name in chosen)
    return [replace(one, tasks={task: entry for task, entry in one.tasks.items() if task in its}) for one, its in kept]


def _matches(pattern: str, job: str, task: str) -> bool:
    """Match a part of the name, or else a glob in which brackets are only brackets."""
    if not re.search(r"[*?]", pattern):
        return pattern in task
    return any(fnmatch.fnmatchcase(name, pattern.replace("[", "[[]")) for name in (task, job))


def lint(job_def: JobDefinition, cwd: str) -> Iterator[str]:
    """Yield likely mistakes in a job's command. A shell can do anything, so they are only warned of."""
    job = job_def.options
    text = job.run if isinstance(job.run, str) else " ".join(job.run or ())
    space = job_def.search.space if job_def.search else {}
    for key in (key for key in [*next(iter(job_def.tasks.values())), *space] if "." in key):
        if re.search(rf"\$\{{?{re.escape(key)}\b", text):
            yield f"{job_def.name}: a variable's name cannot have dots. For {key}, write ${{{variable_name(key)}}}."
    for name in dict.fromkeys(map(variable_name, [*next(iter(job_def.tasks.values())), *job.vars, *space])):
        forms = rf"\$\{{\{{ *\w+\.{name} *\}}\}}|(?<!\$)\{{{name}\}}|\$\{{?{name.upper()}\b\}}?"
        upper_is_set = name.upper() in (*os.environ, *job.env, *job.vars) or f"{name.upper()}=" in text
        used = re.search(rf"""\$\{{?{name}\b|["']{name}["']""", text)
        if not used and not upper_is_set and (mistake := re.search(forms, text)):
            yield f"{job_def.name}: {mistake[0]} is not replaced. Write ${{{name}}}."
    script = re.match(r"(?:python[\d.]*|bash|sh) +([\w./-]+\.(?:py|sh))(?: |$)", text.strip())
    elsewhere = {"needs", "image", "ready"}.intersection(job.given)  # any of which may bring it
    if script and not elsewhere and not os.path.exists(os.path.join(cwd, script[1])):
        close = nearest(script[1], os.listdir(cwd), 1)
        yield f"{job_def.name}: there is no {script[1]} in {cwd}." + "".join(f" Did you mean {file}?" for file in close)
