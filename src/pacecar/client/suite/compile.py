"""Reads a suite file, and compiles it, one command, or one earlier task to a submission."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pacecar.client.submit import yaml_tree
from pacecar.client.submit.config import Config
from pacecar.client.submit.options import RunOptions, make_job
from pacecar.client.submit.start import Submission
from pacecar.client.suite import alerting, jobs, keys, needs, scripts
from pacecar.client.suite.jobs import JobDefinition
from pacecar.client.suite.keys import JobOptions, Suite
from pacecar.core import code_digests, ranges, settings
from pacecar.core.errors import ConfigError, nearest, suggest, warn, working_folder
from pacecar.core.journal import to_json
from pacecar.core.messages import CommandInput
from pacecar.core.plan import PLACEHOLDER, Command, Job, Plan, Recipe
from pacecar.core.settings import config_error
from pacecar.store import home, searches
from pacecar.store.plans import Input
from pacecar.store.searches import variable_name
from pacecar.worker.context import TASK_VARIABLES

_REMEMBERED = (
    *("vars", "smoke", "env", "secrets", "files", "snapshot", "timeout", "stall"),
    *("pool", "cpus", "gpus", "memory", "resources", "nodes", "image", "python", "packages"),
)


def compile_suite(path: Path, chosen: RunOptions) -> Submission:
    """Compile a suite file. `chosen` are the caller's options, which override the file."""
    suite, absolute = read_suite(path), Path(os.path.abspath(path))
    return compile_jobs(suite, str(absolute.parent), chosen, "suite", {"suite": str(absolute)})


def read_suite(path: Path) -> Suite:
    """Read and check a suite file. The result always has a name."""
    if not path.exists():
        others = [str(other) for other in sorted(path.parent.glob("*.y*ml"))]
        close = nearest(str(path), others)
        hint = f"Did you mean {close[0]}?" if close else "Name a suite file, or give one command after `--`."
        raise ConfigError(f"There is no suite file {path}. {hint}")
    if path.suffix in (".py", ".sh"):
        runner = "python" if path.suffix == ".py" else "bash"
        raise ConfigError(f"{path} is a script, not a suite file. To run it: pacecar run -- {runner} {path}")
    tree = yaml_tree.load(path)
    if not isinstance(tree, yaml_tree.YamlMapping):
        raise config_error(tree, f"a suite is a mapping with `jobs`, but this is {settings.describe(tree)}.")
    known_keys = {key: value for key, value in tree.items() if not key.startswith("x-")}
    suite = Suite.parse(known_keys, "key", keys.SUITE_HINTS)
    if not suite.jobs:
        raise ConfigError(f"{tree.place or f'{path}:1'}: the suite has no jobs. Add `jobs:`, and a job with `run:`.")
    if len(suite.jobs) > keys.MAX_JOBS:
        raise config_error(tree["jobs"], f"the suite has {len(suite.jobs):,} jobs. The limit is {keys.MAX_JOBS:,}.")
    folder = Path(os.path.abspath(path)).parent
    name = folder.name or "suite" if path.stem == "pacecar" else path.stem
    return replace(suite, name=suite.name or name)


def compile_command(argv: Sequence[str], chosen: RunOptions) -> Submission:
    """Compile one command, as a suite with one job."""
    command: Command
    if len(argv) == 1 and re.search(r"\s", argv[0]) and not os.path.exists(argv[0]):
        command = argv[0]
    else:  # the user's shell has had its turn, so only our own variables are replaced
        command = [PLACEHOLDER.sub(lambda m: m[0] if m[2] in TASK_VARIABLES else f"${m[0]}", part) for part in argv]
    words = [word for word in " ".join(argv).split()[:3] if not word.startswith("-")]
    named = [word for word in words if word.endswith((".py", ".sh"))]
    job = re.sub(r"[^\w.-]", "_", Path((named or words or ["command"])[0]).stem).strip("._-")[:100]
    job = job if job and not job.isdigit() and job != "last" else "command"
    suite = Suite(name=job, jobs={job: JobOptions.of(run=command)})
    return compile_jobs(suite, working_folder(), chosen, "command", {"job": job, "run": command})


def compile_jobs(suite: Suite, folder: str, chosen: RunOptions, kind: str, origin: Recipe) -> Submission:
    """Compile a suite's jobs to run in `folder`. `origin` says where they can be found again."""
    config, merged = Config(suite.pools), jobs.merged(suite, chosen)
    job_defs = jobs.select(everything := jobs.expand(merged), chosen.select, chosen.tags, chosen.exactly)
    planned: list[Job] = []
    contents: dict[str, dict[str, str]] = {}
    digest, by_name = functools.cache(code_digests.content), {job_def.name: job_def for job_def in job_defs}
    finder, indexes = (
        needs.Finder(by_name),
        {task: at for at, task in enumerate(t for one in job_defs for t in one.tasks)},
    )
    for job_def in job_defs:
        start = planned[-1].stop if planned else 0
        large, job = _job(job_def, range(start, start + len(job_def.tasks)), folder, config, chosen, by_name)
        if needs.are_per_task(job_def):
            picked = ((names for _, names in finder.needed_by(job_def, task)) for task in job_def.tasks)
            job = replace(
                job, needed_tasks=[ranges.pack(indexes[name] for names in own for name in names) for own in picked]
            )
        planned.append(job)
        contents[job.name] = {path: digest(path) for path in large}
    alerted, masked = alerting.for_plan(suite, merged, chosen, [job_def.name for job_def in job_defs], config)
    plan = Plan(
        planned,
        config.used,
        folder,
        contents=contents,
        workers=chosen.workers or suite.workers,
        max_failures=chosen.max_failures or suite.max_failures,
        batch_gates=suite.batch_gates + chosen.batch_gates,
        secrets=list(dict.fromkeys(name for job_def in job_defs for name in job_def.options.secrets)),
        limits=config.limits,
        labels=chosen.labels,
        recipe=origin | {"chosen": _remembered(chosen)},
        baseline_branch=suite.baseline_branch,
        require_history=chosen.require_history,
        alerting=alerted,
        masked=masked,
        smoke=chosen.smoke,
        oneshot=chosen.oneshot,
    )
    inputs = list(_inputs(job_defs))
    return Submission(
        name=str(chosen.name or suite.name),
        build=suite.build,
        named=kind == "suite" or chosen.name is not None,
        kind=kind,
        plan=plan,
        inputs=lambda _, start: iter(inputs[start:]),
        digests=lambda: (item.digest for item in inputs),
        task_names=(names := [item.label for item in inputs]),
        unselected=frozenset(name for job_def in everything for name in job_def.tasks).difference(names),
    )


def _remembered(chosen: RunOptions) -> dict[str, Any]:
    """Return, as JSON, those of the caller's options that a task needs to run again."""
    given = chosen.given_values()
    plain = {key: given[key] for key in _REMEMBERED if isinstance(given.get(key), str | int | float | list | dict)}
    thresholds = [gate for gate in chosen.gates if isinstance(gate, str)]
    return plain | ({"gates": thresholds} if thresholds else {})


def _job(
    job_def: JobDefinition,
    tasks: range,
    folder: str,
    config: Config,
    chosen: RunOptions,
    others: dict[str, JobDefinition],
) -> tuple[list[str], Job]:
    """Return the job, after those of its paths that are too large for `sources`."""
    options, command = job_def.options, job_def.options.run
    assert command is not None
    cwd = os.path.normpath(os.path.join(folder, os.path.expanduser(options.cwd or ".")))
    if not os.path.isdir(cwd) and not options.needs:  # a needed job may make it
        raise config_error(options.cwd, f"cwd: there is no folder {cwd}.")
    for name in options.secrets:
        if name in options.vars or any(name in variables for variables in job_def.tasks.values()):
            message = f"{name} is a secret, but as a variable it would be stored. Export it in your shell."
            raise config_error(name, message)
    for mistake in jobs.lint(job_def, cwd):
        warn(mistake)
    files = [source for source in options.metrics if isinstance(source, str)]
    for part in (command, files, *([options.ready.run] if options.ready else [])):
        _check_placeholders(part, job_def, _searched(job_def, others))
    named = scripts.named_by(
        command, cwd, {**os.environ, **options.env, **options.vars}, list(map(_exported, job_def.tasks.values()))
    )
    job = make_job(job_def.name, tasks, options, config.use(options.pool), cwd, named)
    listed = (os.path.normpath(os.path.join(cwd, path)) for path in options.files)
    return [path for path in (*named, *listed) if path not in job.sources], replace(
        job,
        command=command,
        digest=hashlib.sha256(to_json([command, job.env, job.sources])).hexdigest()[:32],
        needs=job_def.needs,
        search=job_def.search,
        ready=options.ready,
        every_node=options.every_node,
        metric_files=files,
        metric_patterns=[source.pattern for source in options.metrics if not isinstance(source, str)],
        params=chosen.params,
        tags=options.tags,
    )


def _exported(variables: dict[str, str]) -> dict[str, str]:
    return {variable_name(key): value for key, value in variables.items()}


def _searched(job_def: JobDefinition, others: dict[str, JobDefinition]) -> list[str]:
    """Return the variables that the job gets from its own search, or from the best trials of those that it needs."""
    inherited = [key for need in job_def.needs if (search := others[need].search) for key in search.space]
    if twice := next((key for key in inherited if inherited.count(key) > 1), None):
        raise config_error(job_def.name, f"{job_def.name} needs two searches that both choose {twice}. Rename one.")
    return [*inherited, *(job_def.search.space if job_def.search else ())]


def _check_placeholders(command: Command, job_def: JobDefinition, searched: list[str]) -> None:
    """Refuse a `${name}` in a list that nothing sets. In a string it is left to the shell."""
    everywhere = set.intersection(*map(set, job_def.tasks.values()))
    known = [
        *map(variable_name, [*sorted(everywhere), *searched]),
        *job_def.options.vars,
        *job_def.options.env,
        *TASK_VARIABLES,
    ]
    for part in command if isinstance(command, list) else ():
        for escaped, name in PLACEHOLDER.findall(part):
            if not escaped and name not in known and name not in os.environ:
                hint = f"{suggest(name, known, 'variables')} For the text itself, write $${{{name}}}."
                raise config_error(part, f"${{{name}}} is not a variable of {job_def.name}. {hint}")


def _inputs(job_defs: list[JobDefinition]) -> Iterator[Input]:
    for job_def in job_defs:
        for name, matrix in job_def.tasks.items():
            variables = job_def.options.vars | matrix
            payload = to_json(CommandInput(name=name, variables=dict(sorted(_exported(variables).items()))))
            params = {key: settings.typed(value) for key, value in variables.items()}
            yield Input(payload, name, params, hashlib.sha256(payload).digest()[:16])


def compile_rerun(
    recipe: Recipe | None,
    folder: str,
    task: str,
    name: str,
    *,
    kind: str = "suite",
    command: Command | None = None,
    suite: Path | None = None,
    pool: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Submission:
    """Compile one task of an earlier batch and what it needs, from today's suite file, as a one-shot in `folder`.

    A bisection's runs are judged by their thresholds alone. A trial is run alone if its `params` are given.
    """
    if recipe is None:
        raise ConfigError("Only a task of a suite, or a command, can be run again from its history.")
    origin: Recipe
    if "suite" in recipe:
        if not (path := suite or Path(recipe["suite"])).exists():
            raise ConfigError(f"Its suite file was {path}, which is not on this machine.")
        parsed, origin = read_suite(path), {"suite": os.path.abspath(path)}
    else:
        parsed = Suite(jobs={recipe["job"]: JobOptions.of(run=recipe["run"])})
        origin = {"job": recipe["job"], "run": recipe["run"]}
    jobs, defaults = dict(parsed.jobs), parsed.defaults
    if command and (job := jobs.get(job_name := task.partition("[")[0])):
        jobs[job_name] = job.with_values(run=command, smoke=job.smoke.with_values(run=command))
    if params and (job := jobs.get(job_name := task.partition("[")[0])) and job.search:
        jobs[job_name] = _one_trial(job, task, params)
    if kind == "bisection":
        jobs, defaults = {name: _thresholds_only(job) for name, job in jobs.items()}, _thresholds_only(defaults)
    chosen = RunOptions.of(**recipe["chosen"] | ({"pool": pool} if pool else {}))
    chosen = replace(chosen, name=name, select=[task], exactly=True, oneshot=True)
    parsed = replace(parsed, jobs=jobs, defaults=defaults, batch_gates=[])
    return compile_jobs(parsed, folder, chosen, kind, origin)


def _one_trial(job: JobOptions, task: str, params: Mapping[str, Any]) -> JobOptions:
    """Make a search into a job of one task, which has the trial's name and variables."""
    keys = {key for layer in (job, job.smoke) if layer.search for key in layer.search.space}
    variables = job.vars | searches.variables({key: params[key] for key in keys & params.keys()})
    matrix = {"trial": number} if (number := re.findall(r"\[trial=(\d+)]", task)) else {}
    return job.with_values(search=None, smoke=job.smoke.with_values(search=None), vars=variables, matrix=matrix)


def _thresholds_only(job: JobOptions) -> JobOptions:
    main, smoke = ([gate for gate in layer.gates if isinstance(gate, str)] for layer in (job, job.smoke))
    return replace(job, gates=list(main), smoke=replace(job.smoke, gates=list(smoke)))


def _last_good_path(path: Path) -> Path:
    """Return where the copy is kept. The path's last two parts stay, since the suite's default name comes from them."""
    return home.make("schedules") / hashlib.sha256(bytes(path)).hexdigest()[:16] / path.parent.name / path.name


def read_or_last_good(path: Path) -> tuple[Suite, str | None]:
    """Read a suite file, or its last good copy if the file is broken. Also return what is wrong with the file."""
    try:
        jobs.expand(jobs.merged(suite := read_suite(path), RunOptions()))
    except ConfigError as error:
        if not _last_good_path(path).exists():
            raise
        return read_suite(_last_good_path(path)), str(error)
    return suite, None


def keep_last_good(path: Path) -> None:
    """Copy a scheduled suite's file, so that it still comes due and sends alerts after an update breaks it."""
    with contextlib.suppress(OSError):
        if not (copy := _last_good_path(path)).exists() or copy.read_bytes() != path.read_bytes():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, partial_copy := copy.with_name(f".{os.urandom(6).hex()}"))
            partial_copy.replace(copy)
