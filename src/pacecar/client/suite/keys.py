"""The keys of a suite file, as options, and the JSON Schema that is made from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from pacecar.client.submit import config, gate_options, recipients, search_options
from pacecar.client.submit.options import BatchOptions, TaskOptions
from pacecar.client.suite import cron
from pacecar.core import settings
from pacecar.core.plan import Command, Ready
from pacecar.core.settings import Options, Parser, config_error, option
from pacecar.engines import registry

MAX_JOBS = 1000
MAX_TASKS = 100_000
Matrix = dict[str, list[str]] | list[dict[str, str]]  # every combination of the values, or just these entries


def _command(value: Any) -> Command:
    if isinstance(value, list) and value:
        settings.TEXT.parse(value[0])
    parser: Parser[Command] = settings.list_of(settings.SCALAR) if isinstance(value, list) else settings.TEXT
    command = parser.parse(value)
    if not command:
        raise ValueError("it needs a command")
    return command


_COMMAND = Parser(_command, {"anyOf": [{"type": "string"}, {"type": "array", "items": settings.SCALAR.schema}]})


class ReadyOptions(Options):
    run: Command | None = option(_COMMAND, "The command to poll.")
    timeout: float = option(settings.TIME_LIMIT, "How long to keep trying.", default="5m")
    interval: float = option(settings.TIME_LIMIT, "The wait between tries.", default="1s")


def _ready(value: Any) -> Ready:
    ready = ReadyOptions.parse(value, "ready key") if isinstance(value, Mapping) else ReadyOptions(run=_command(value))
    if ready.run is None:
        raise ValueError("it needs `run`, the command to poll")
    return Ready(ready.run, ready.timeout, ready.interval)


def _job_name(value: Any) -> str:
    name = settings.TEXT.parse(value)
    if not re.fullmatch(r"\w[\w.-]{0,99}", name) or name.isdigit():
        raise ValueError(
            "a job's name is up to 100 letters, digits, _ . and -. It starts with no . or -, and is no number"
        )
    return name


def _variable(value: Any) -> str:
    name = settings.VARIABLE.parse(value)
    if name.startswith("PACECAR_"):
        raise ValueError("names that start with PACECAR_ are set by pacecar")
    return name


_VARIABLES = settings.mapping_of(Parser(_variable, {}), settings.SCALAR)
_ENTRY = settings.mapping_of(search_options.KEY, settings.SCALAR)
_AXES = settings.mapping_of(search_options.KEY, settings.list_of(settings.SCALAR))


def _matrix(value: Any) -> Matrix:
    for key, given in value.items() if isinstance(value, Mapping) else ():
        unquoted = isinstance(given, str) and not getattr(given, "quoted", True)
        loose = unquoted and re.fullmatch(r"([\w.+-]+, )+[\w.+-]+", given)
        if loose or (given == "" and not str(key).replace(".", "_").isidentifier()):
            example = f"{key}: [{given}]" if loose else "lr: [0.1, 0.2]"
            fix = f"put the values in brackets, as in `{example}`. For one value, use quotes"
            raise config_error(key, f"matrix: {fix}.")
    matrix: Matrix = settings.list_of(_ENTRY).parse(value) if isinstance(value, list) else _AXES.parse(value)
    if isinstance(value, list) and not matrix:
        raise ValueError("it is empty, so the job would have no tasks")
    for key, values in matrix.items() if isinstance(matrix, dict) else ():
        if not values:
            raise config_error(key, f"matrix: {key} has no values, so the job would have no tasks.")
    return matrix


class LogPatternOptions(Options):
    pattern: str | None = option(gate_options.PATTERN, "A regular expression. Each named group is a metric.")


def _metric_source(value: Any) -> str | re.Pattern[str]:
    if not isinstance(value, Mapping):
        return settings.TEXT.parse(value)
    pattern = re.compile(LogPatternOptions.parse(value, "metrics key").pattern or "")
    if not pattern.groupindex.keys() - {"step"}:
        raise ValueError(r"a pattern names each metric with a group, as in 'loss: (?P<loss>\S+)'")
    return pattern


_MATRIX = Parser(_matrix, {"anyOf": [_AXES.schema, {"type": "array", "items": _VARIABLES.schema}]})
_METRIC_SOURCE = Parser(_metric_source, {"anyOf": [{"type": "string"}, LogPatternOptions.schema("pattern")]})


class CommandOptions(TaskOptions):
    """The keys of a job that its `smoke` overlay can change."""

    run: Command | None = option(
        _COMMAND, "A string runs in `bash -eo pipefail`. A list runs as it is, with `${name}` replaced as text."
    )
    every_node: bool = option(
        settings.FLAG, "Start `run` on each of the `nodes`, with the variables that `torchrun` needs.", default=False
    )
    cwd: str | None = option(settings.TEXT, "The working folder. Default: the suite file's.")
    matrix: Matrix = option(
        _MATRIX,
        "A mapping of lists gives a task for each combination; a list of mappings gives just those.",
        default={},
    )
    search: search_options.SuiteSearchOptions | None = option(
        search_options.SECTION, "Makes the tasks trials of a hyperparameter search, in place of a `matrix`."
    )
    vars: dict[str, str] = option(_VARIABLES, "Variables with defaults, which `--set` overrides.", default={})
    needs: list[str] = option(
        settings.TEXTS,
        "Jobs whose tasks must all pass first, or some tasks, as in `train[seed=${seed}]`. Otherwise this is skipped.",
        default=[],
    )
    ready: Ready | None = option(
        Parser(_ready, {"anyOf": [_COMMAND.schema, ReadyOptions.schema("run")]}),
        "A command that is polled until it succeeds, before `run`. Or `{run: ..., timeout: 5m, interval: 1s}`.",
    )
    tags: list[str] = option(settings.TEXTS, "Names by which `--tag` selects the job.", default=[])
    metrics: list[str | re.Pattern[str]] = option(
        settings.list_of(_METRIC_SOURCE),
        "Metric files outside the output folder, and patterns over the log.",
        default=[],
    )


class NightlyOptions(Options):
    """The keys that a suite can set for all its jobs, and a job for itself."""

    schedule: str | None = option(
        Parser(cron.check, {"type": ["string", "boolean"]}),
        "When `pacecar tick` starts it: five cron fields, `@hourly`, `@daily`, `@weekly` or `@monthly`. False: never.",
    )
    timezone: str | None = option(
        Parser(cron.check_zone, {"type": "string"}),
        "The schedule's zone. Default: that of the machine that first ticks it.",
    )
    alert_after: int = option(settings.POSITIVE_COUNT, "Failures in a row before anyone is notified.", default=1)
    bisect: bool = option(settings.FLAG, "True: a regression is bisected automatically.", default=False)


_JOB_HINTS = {
    **dict.fromkeys(("command", "cmd", "script"), "Did you mean 'run'?"),
    **dict.fromkeys(("depends_on", "after", "requires"), "Did you mean 'needs'?"),
    **dict.fromkeys(("workers", "max_failures", "batch_gates"), "It belongs at the top of the file, beside `jobs`."),
}


def _job_section(options: type[settings.Section], noun: str) -> Parser[settings.Section]:
    return Parser(lambda value: options.parse({} if value == "" else value, noun, _JOB_HINTS), options.schema())


class JobOptions(NightlyOptions, CommandOptions):
    """The keys of a job, and of `defaults`."""

    notify: list[str] = option(
        recipients.RECIPIENTS,
        "Who is notified when the job starts failing or recovers, in addition to the suite's recipients.",
        default=[],
    )
    snooze: float | None = option(settings.DATE, "The job sends no alerts until this date.")
    smoke: CommandOptions = option(
        _job_section(CommandOptions, "smoke key"),
        "Job keys that `--smoke` lays over the job. Mappings are merged; lists, such as `gates`, are replaced.",
        default={},
    )


_JOB = _job_section(JobOptions, "job key")
_JOBS = settings.mapping_of(Parser(_job_name, {}), _JOB)


def _jobs(value: Any) -> dict[str, JobOptions]:
    if isinstance(value, list):
        raise ValueError("give each job its name, with no dash, as in `train: {run: python train.py}`")
    for name, job in value.items() if isinstance(value, Mapping) else ():
        if isinstance(job, str | list) and job != "":
            is_key = name in JobOptions.declared()
            fix = "Indent it under its job's name" if is_key else f"Write it as `{name}: {{run: ...}}`"
            raise config_error(name, f"{name} stands where a job's name does, but has no keys. {fix}.")
    return _JOBS.parse(value)


class TagRecipients(Options):
    """An entry of a suite's `notify` that applies only to some jobs."""

    tags: list[str] = option(settings.TEXTS, "Jobs with one of these tags.", default=[])
    to: list[str] = option(recipients.RECIPIENTS, "Who is notified about those jobs.", default=[])


def _notify_entry(value: Any) -> str | TagRecipients:
    if not isinstance(value, Mapping):
        return recipients.check(value)
    entry = TagRecipients.parse(value, "notify key", {"tag": "Did you mean 'tags'?"})
    if set(entry.given) != {"tags", "to"}:
        raise ValueError("an entry for tags needs `tags` and `to`")
    return entry


_NOTIFY_ENTRY = Parser(_notify_entry, {"anyOf": [{"type": "string"}, TagRecipients.schema("tags", "to")]})


class Suite(NightlyOptions, BatchOptions):
    """The keys at the top of a suite file."""

    jobs: dict[str, JobOptions] = option(
        _JOBS.using(_jobs), "The jobs by name: letters, digits, `_`, `.` and `-`.", default={}
    )
    defaults: JobOptions = option(_JOB, "Keys for every job.", default={})
    pools: dict[str, Mapping[str, Any]] = option(config.POOLS, "Pools, by name.", default={})
    baseline_branch: str | None = option(
        settings.TEXT, "The branch whose runs make the baselines. Default: the repository's default branch."
    )
    notify: list[str | TagRecipients] = option(
        settings.list_of(_NOTIFY_ENTRY),
        "Who is notified about every job. An entry `{tags: [gpu], to: [...]}` is for some jobs.",
        default=[],
    )
    update: Command | None = option(_COMMAND, "A command, such as `git pull`, that runs before each scheduled run.")
    build: Command | None = option(
        _COMMAND, "A command that builds a checkout in place. `--against` and `bisect` run it in each that they use."
    )
    bisect_budget: int = option(
        settings.POSITIVE_COUNT, "The most runs in 24 hours that bisecting may take.", default=40
    )

    def nightly(self, job: JobOptions) -> NightlyOptions:
        """Return the job's own nightly keys, laid over the suite's."""
        return NightlyOptions.of(**self.given_values(NightlyOptions) | job.given_values(NightlyOptions))


SUITE_HINTS = dict.fromkeys(JobOptions.declared(), "It belongs in a job, or under `defaults`.")


def schema() -> dict[str, Any]:
    """Return the JSON Schema of a suite file."""
    top = Suite.schema("jobs")
    job = {"$ref": "#/definitions/job"}
    pools = [registry.engine_class(engine).OPTIONS.schema() for engine in registry.NAMES]
    for engine, pool in zip(registry.NAMES, pools, strict=True):
        pool["properties"]["engine"]["enum"] = [engine]
        for key, kind in pool["properties"].items():
            pool["properties"][key] = {"anyOf": [kind, {"type": "string", "pattern": r"\$\{env:"}]}
    plug_in = {"engine": {"type": "string", "not": {"enum": list(registry.NAMES)}}}  # whose keys only it knows
    pools.append({"type": "object", "properties": plug_in, "required": ["engine"]})
    top["properties"]["defaults"] = {"description": Suite.declared()["defaults"].doc, "allOf": [job]}
    top["properties"]["jobs"]["additionalProperties"] = job
    top["properties"]["pools"]["additionalProperties"] = {"anyOf": pools}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "pacecar suite",
        **top,
        "patternProperties": {"^x-": {"description": "Ignored. A place for YAML anchors."}},
        "definitions": {"job": _JOB.schema},
    }
