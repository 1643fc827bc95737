"""The public names, one a line. From tests/, `python -m released.surface` adds new ones to surface.txt."""

import dataclasses
import dis
import inspect
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import click
from ruamel.yaml import YAML

import pacecar
import pytest_pacecar
from pacecar import engines, llm, testing
from pacecar.automation.against import evidence, stored
from pacecar.cli.main import cli
from pacecar.client.executor import Future
from pacecar.client.submit import config, gate_options, maps, options, search_options
from pacecar.client.suite import keys
from pacecar.engines import registry
from pacecar.evals import options as evals
from pacecar.evals.comparison import Evaluations
from pacecar.history import model
from pacecar.llm.sandbox import PythonResult
from pacecar.testing.base import PoolUnderTest
from pacecar.web import actions, api, app, prometheus
from pacecar.worker.context import TASK_VARIABLES

PINS = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).resolve().parents[2]
_MADE_FOR_USERS = ("Batch", "Task", "Evaluation", "Evaluations", "Comparison", "Sample", "Group")
_MADE_FOR_USERS += ("Future", "PythonResult", "ClusterOptions", "PoolUnderTest")
_UNDOCUMENTED = tuple(
    f"pacecar.engines.{name}" for name in ("Capabilities.check", "ClusterOptions.given", "call(give_up")
)


def _parameters(title, function):
    """With its place and its default, since a program may rely on either."""
    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for place, one in enumerate(given):
        spelled = {one.VAR_KEYWORD: "**", one.VAR_POSITIONAL: "*", one.KEYWORD_ONLY: one.name}
        name = spelled.get(one.kind, f"{place}: {'_' if one.kind == one.POSITIONAL_ONLY else one.name}")
        yield f"{title}({name}{'' if one.default is one.empty else f'={one.default!r}'})"


def _class(title, kind):
    if issubclass(kind, Exception):
        yield f"{title} is a {kind.__base__.__name__}"
    elif kind.__name__ not in _MADE_FOR_USERS:
        yield from _parameters(title, kind)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    steps = dis.get_instructions(kind.__init__) if inspect.isfunction(kind.__init__) else ()
    fields += [step.argval for step in steps if step.opname == "STORE_ATTR" and kind.__name__ not in ("Chat", "Judge")]
    for name in dict.fromkeys([*fields, *vars(kind)]):
        if name[0] != "_" or name in ("__len__", "__iter__", "__getitem__", "__call__"):
            yield f"{title}.{name}"
            if name[0] != "_" and inspect.isfunction(member := vars(kind).get(name)):
                yield from _parameters(f"{title}.{name}", member)


def _python():
    public = {
        f"{module.__name__}.{name}": getattr(module, name) for module in (pacecar, llm) for name in module.__all__
    }
    returned = {kind.__name__: kind for kind in (Evaluations, Future, PythonResult)}
    for title, value in (public | returned).items():
        yield title
        yield from _class(title, value) if inspect.isclass(value) else _parameters(title, value)


def _plug_ins():
    """What an engine's author uses. A new abstract method would break every plug-in, so they share one line."""
    for name in engines.__all__:
        yield (title := f"pacecar.engines.{name}")
        if inspect.isclass(value := getattr(engines, name)):
            yield from _class(title, value)
        elif inspect.isfunction(value):
            yield from _parameters(title, value)
    yield from _parameters("pacecar.engines.SubmitError", engines.SubmitError)
    yield f"pacecar.engines.Scheduler needs {' '.join(sorted(engines.Scheduler.__abstractmethods__))}"
    yield from (f"pacecar.testing.{name}" for name in testing.__all__)
    yield from _class("pacecar.testing.EngineConformance", PoolUnderTest)  # its attributes and hooks, not its tests
    yield from (f"pacecar.testing.EngineConformance.{name}" for name in PoolUnderTest.__annotations__)


def _integrations():
    """The names by which pytest, Hydra, GitHub Actions and pip reach pacecar."""
    from hydra_plugins.pacecar_launcher import launcher

    flags = []
    group = SimpleNamespace(addoption=lambda *names, **_: flags.extend(names))
    pytest_pacecar.pytest_addoption(SimpleNamespace(getgroup=lambda _: group))
    yield from (f"pytest {flag}" for flag in flags)
    yield from (f"hydra key {key}" for key in launcher._USUAL)
    action = YAML(typ="safe").load(ROOT / "action.yml")
    for kind in ("input", "output"):
        for name, one in action.get(f"{kind}s", {}).items():
            yield f"action {kind} {name}" + (f"={one['default']}" if "default" in one else "")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    yield from (f"extra {name}" for name in extras.keys() - {"test", "lint", "bench", "docs", "fuzz"})


def _variables():
    """Those that the users' pages name and the source has, beside the ones that every task gets."""

    def named(paths):
        return {name for path in paths for name in re.findall(r"\bPACECAR_[A-Z_]+", path.read_text())}

    documented = named(page for page in ROOT.glob("docs/**/*.md") if page.name != "architecture.md")
    return (f"variable {name}" for name in documented & named(Path(pacecar.__file__).parent.rglob("*.py")))


def _documents():
    """The keys of what the sample home's commands do not print."""
    kinds = {
        "webhook key": model.NotificationContent,
        "webhook group key": model.ChangeGroup,
        "against key": stored.Report,
        "against gate key": evidence.GateComparison,
    }
    yield from (f"{title} {key}" for title, kind in kinds.items() for key in kind.__annotations__)
    yield from (f"gauge pacecar_{name}" for name in prometheus._HELP)


def declarations():
    """Each class of options, by what its keys are called."""
    return {
        "map option": maps.MapOptions,
        "run option": options.RunOptions,
        "evaluate option": evals.EvalOptions,
        "suite key": keys.Suite,
        "job key": keys.JobOptions,
        "search key": search_options.SuiteSearchOptions,
        "config key": config.ConfigFile,
        "limits key": config.LimitOptions,
        "smtp key": config.SmtpOptions,
        "service key": config.ServiceOptions,
        "rule key": gate_options.RuleOptions,
    } | {f"{engine} key": registry.engine_class(engine).OPTIONS for engine in registry.NAMES}


def _settings():
    tables = {title: kind.declared() for title, kind in declarations().items()} | {
        "gate key": gate_options.ThresholdOptions.declared() | gate_options.HistoryGateOptions.declared(),
        "rescore option": evals.RESCORE,
        "variable": TASK_VARIABLES,
    }
    return (f"{title} {name}" for title, table in tables.items() for name in table if name != "PACECAR_FOLDER")


def _commands():
    for name, command in cli.commands.items():
        yield f"pacecar {name}"
        arguments = [one for one in command.params if isinstance(one, click.Argument)]
        for place, one in enumerate(arguments):
            given = f"pacecar {name} {place}: {one.name.upper()}{'...' * (one.nargs < 0)}"
            yield from [given] if one.required else [given, f"{given}?"]  # one that was required may become optional
        for one in (one for one in command.params if one not in arguments):
            yield from (
                f"pacecar {name} {flag}{' VALUE' * (not one.is_flag)}" for flag in one.opts + one.secondary_opts
            )


def _routes():
    yield from (f"route /{kind}{page}" for page in app.PAGES for kind in ("", "api/"))
    yield from (f"route /api/{page} key {key}" for page, page_keys in api.KEYS.items() for key in page_keys)
    yield from (f"route /do/{name}" for name in actions.ACTIONS)
    yield from (f"route /download/{name}" for name in app.DOWNLOADS)
    yield from (f"route {path}" for path in re.findall(r'Route\("(/\w+)"', inspect.getsource(app)))


def lines():
    kinds = (_python, _plug_ins, _integrations, _settings, _variables, _commands, _routes, _documents)
    return {line for kind in kinds for line in kind() if not line.startswith(_UNDOCUMENTED)}


def pinned():
    return set(PINS.read_text().splitlines()) if PINS.exists() else set()


if __name__ == "__main__":
    PINS.write_text("".join(f"{line}\n" for line in sorted(pinned() | lines())))
