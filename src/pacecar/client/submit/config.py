"""Reads `config.yaml` in the home, and resolves pools: its own, and those that a suite or a call defines."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

from pacecar.client.submit import yaml_tree
from pacecar.core import settings
from pacecar.core.errors import suggest
from pacecar.core.plan import EXPANDED_AT_USE, VARIABLE, Limits, Pool
from pacecar.core.settings import Options, Parser, config_error, option
from pacecar.core.units import show_size
from pacecar.engines import registry
from pacecar.store import home

POOLS = settings.mapping_of(settings.TEXT, Parser(settings.as_mapping, {}))


def _url(value: Any) -> str:
    if not re.fullmatch(r"https?://[^\s?#]+|\$\{env:\w+\}", url := settings.TEXT.parse(value)):
        raise ValueError("expected an address that starts with http:// or https://, with no ? or #")
    return str(url).rstrip("/")


_URL = settings.TEXT.using(_url)


def _limit(doc: str, default: int) -> int:
    return option(settings.SIZE, doc, default=show_size(default))


class LimitOptions(Options):
    """The keys under `limits`."""

    log_head: int = _limit("How much of the start of an attempt's output is kept.", Limits.log_head)
    log_tail: int = _limit("How much of the end of an attempt's output is kept, at least.", Limits.log_tail)
    events: int = _limit("How much an attempt may report, such as metrics.", Limits.events)
    snapshot: int = _limit("The largest snapshot of a working folder, not counting `files`.", Limits.snapshot)
    metric_files: int = _limit("How much the files that a job lists under `metrics` may hold.", Limits.metric_files)
    result: int = _limit("The largest pickled result.", Limits.result)


class SmtpOptions(Options):
    """The keys under `smtp`."""

    host: str | None = option(settings.TEXT, "The mail server.")
    port: int | None = option(settings.POSITIVE_COUNT, "Default: 587, or 465 with `tls`.")
    security: str | None = option(
        settings.one_of("starttls", "tls", "none"),
        "`starttls`, `tls` or `none`. Default: starttls, or tls on port 465.",
    )
    user: str | None = option(settings.TEXT, "The user to log in as.")
    password: str | None = option(settings.TEXT, "Best given as `${env:NAME}`.")
    from_: str | None = option(settings.TEXT, "The sender. Default: the user.")
    ca_file: str | None = option(settings.TEXT, "Certificates to trust, in place of the system's.")


class ServiceOptions(Options):
    """The keys under `github` and `slack`."""

    api_url: str | None = option(_URL, "The address of the service's API.")
    token: str | None = option(settings.TEXT, "Best given as `${env:NAME}`.")


class ConfigFile(Options):
    """The keys of `config.yaml`. Their `${env:NAME}` is expanded only when a value is used."""

    pools: dict[str, Mapping[str, Any]] = option(POOLS, "Pools for every suite and map.", default={})
    limits: LimitOptions = option(settings.section(LimitOptions, "limit"), "Size limits.", default={})
    smtp: SmtpOptions = option(settings.section(SmtpOptions, "smtp key"), "How to send mail.", default={})
    github: ServiceOptions = option(settings.section(ServiceOptions, "github key"), "How to reach GitHub.", default={})
    slack: ServiceOptions = option(settings.section(ServiceOptions, "slack key"), "How to reach Slack.", default={})
    dashboard_url: str | None = option(_URL, "Where alerts link to.")


class Config:
    """The configuration of one submission, and the pools that its jobs have used so far."""

    def __init__(self, pools: Mapping[str, Any] | None = None) -> None:
        path, parser = home.home() / "config.yaml", settings.section(ConfigFile, "key")
        file = settings.parse(parser, yaml_tree.load(path), path.name) if path.exists() else ConfigFile()
        self.limits = Limits(**file.limits.given_values())
        self.smtp, self.github, self.slack, self.dashboard_url = file.smtp, file.github, file.slack, file.dashboard_url
        self.github_token = file.github.token or "${env:GITHUB_TOKEN}"
        self.slack_token = file.slack.token or "${env:SLACK_BOT_TOKEN}"
        self.used: dict[str, Pool] = {}
        self._named: dict[str, str] = {}
        self.defined: dict[str, Any] = {name: {"engine": name} for name in registry.NAMES}
        self.defined |= file.pools | dict(pools or {})
        for name, given in self.defined.items():  # a typo should not wait for the night when that pool is used
            if len(given) > 1 and (engine := given.get("engine", name)) in registry.NAMES:
                settings.check_keys(given, registry.engine_class(engine).OPTIONS.declared(), f"{engine} pool key")

    def use(self, pool: str | Mapping[str, Any] | None, default: str = "local") -> str:
        """Add a pool, given by its name or its settings, to `used`. Return the name under which the plan has it."""
        if isinstance(pool, Mapping):
            return self._add((parsed := _parse_pool(pool, "local")).engine, parsed)
        name = default if pool is None else settings.parse(settings.TEXT, pool, "pool")
        if name not in self.defined and registry.exists(name):
            self.defined[name] = {"engine": name}
        if name not in self.defined:
            raise config_error(pool, f"unknown pool {str(name)!r}. {suggest(name, self.defined, 'pools')}")
        if name not in self._named:
            self._named[name] = self._add(str(name), _parse_pool(self.defined[name], name))
        return self._named[name]

    def keep(self, pools: Mapping[str, Pool]) -> None:
        """Start from an earlier plan's pools, which keep their names and settings."""
        self.used, self._named = dict(pools), {name: name for name in pools if name not in self.defined}
        self.defined = {name: {} for name in pools} | self.defined

    def _add(self, name: str, pool: Pool) -> str:
        names = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
        free = next(name for name in names if self.used.get(name, pool) == pool)
        self.used[free] = pool
        return free


def _parse_pool(given: Mapping[str, Any], name: str) -> Pool:
    written, given = given, expand(given)
    engine = given.get("engine", name)
    if "engine" not in given and not registry.exists(name):
        raise config_error(given, f"pool {str(name)!r} needs an `engine`: one of {', '.join(registry.names())}.")
    if not registry.exists(engine):
        known = suggest(str(engine), registry.names(), "engines")
        raise config_error(engine, f"unknown engine {str(engine)!r}. {known}")
    declared = registry.engine_class(str(engine)).OPTIONS
    values = declared.parse(given, f"{engine} pool key").given_values()
    unexpanded = declared.parse({key: written[key] for key in EXPANDED_AT_USE if key in written}).given_values()
    values |= {key: _texts_from(value, values[key]) for key, value in unexpanded.items() if key in values}
    values.pop("engine", None)
    for key in ("host", "python") if engine == "inline" else ():
        if key in values:
            raise config_error(values[key], f"the inline pool runs in this process, so it has no `{key}`. Use `local`.")
    for key in ("home", "ssh_options") if "host" not in values else ():
        if key in values:
            raise config_error(values[key], f"`{key}` is for a pool with a `host`. Add that, or remove `{key}`.")
    return Pool(str(engine), values.pop("workers", None), values)


def _texts_from(written: Any, expanded: Any) -> Any:
    """Return `expanded` with its texts as they were written. What expanded to a number is no secret."""
    if isinstance(expanded, dict):
        return {key: _texts_from(written[key], item) for key, item in expanded.items()}
    if isinstance(expanded, list):
        return [_texts_from(*pair) for pair in zip(written, expanded, strict=True)]
    return written if isinstance(expanded, str) else expanded


def expand(value: Any) -> Any:
    """Replace `${env:NAME}` in a text, or in all the texts of a mapping or a list."""

    def from_environment(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise config_error(value, f"{match[0]} is not set. Export {match[1]}, or write its value here.")
        return os.environ[match[1]]

    expanded: yaml_tree.YamlText | yaml_tree.YamlList | yaml_tree.YamlMapping
    if isinstance(value, str):
        expanded = yaml_tree.YamlText(VARIABLE.sub(from_environment, value))
        expanded.quoted = getattr(value, "quoted", True)
    elif isinstance(value, Mapping):
        expanded = yaml_tree.YamlMapping({key: expand(item) for key, item in value.items()})
    elif isinstance(value, list):
        expanded = yaml_tree.YamlList(map(expand, value))
    else:
        return value
    expanded.place = getattr(value, "place", "")
    return expanded
