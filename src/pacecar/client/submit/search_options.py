"""The options of a search, and the ways to write its space."""

from __future__ import annotations

import importlib.util
import math
import re
from collections.abc import Mapping
from typing import Any

from pacecar.core import settings
from pacecar.core.errors import warn
from pacecar.core.plan import Search
from pacecar.core.settings import Options, Parser, config_error, option

MAX_TRIALS = 10_000
_BUDGETED_TRIALS = 1000
_FORMS = "uniform(low, high), loguniform(low, high), int(low, high), logint(low, high), or a list of values"
_RANGE = re.compile(r"\s*(log)?(uniform|int)\s*\(([^()]*)\)\s*")


def _key(value: Any) -> str:
    if str(value).endswith(")"):
        raise ValueError('inside braces, a range needs quotes, as in {lr: "loguniform(1e-5, 1e-1)"}')
    if not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)*", key := settings.TEXT.parse(value), re.ASCII):
        raise ValueError("that cannot be a variable's name. Use letters, digits, _ and dots, and no digit first")
    if key.startswith("PACECAR_"):
        raise ValueError("names that start with PACECAR_ are set by pacecar")
    return key


def _choice(value: Any) -> Any:
    value = settings.typed(value) if hasattr(value, "quoted") else getattr(value, "item", lambda: value)()
    if not isinstance(value, str | int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"a choice is a number or a text, not {settings.describe(value)}. Choose among names instead")
    return value


def _dimension(value: Any) -> dict[str, Any]:
    if type(value).__module__.startswith("optuna."):
        if hasattr(value, "choices"):
            return _dimension(value.choices)
        whole = type(value).__name__.startswith("Int")
        return {"low": value.low, "high": value.high, "log": value.log, "whole": whole, "step": value.step}
    if isinstance(value, list | range) or (isinstance(value, tuple) and len(value) != 2):
        choices = list(map(_choice, value[: MAX_TRIALS + 1]))
        if not 0 < len(choices) <= MAX_TRIALS or len(set(choices)) < len(choices):
            raise ValueError(f"list from 1 to {MAX_TRIALS:,} values, each of them once")
        return {"choices": choices}
    if isinstance(value, str) and "(" in value and ")" not in value:
        raise ValueError('inside braces, a range needs quotes, as in {lr: "loguniform(1e-5, 1e-1)"}')
    if not isinstance(value, str) or not (form := _RANGE.fullmatch(value)):
        raise ValueError(
            f"expected {_FORMS}, but found {'a pair' if type(value) is tuple else settings.describe(value)}"
        )
    return _range(
        value.strip(), bool(form[1]), form[2] == "int", [settings.typed(n.strip()) for n in form[3].split(",")]
    )


def _range(text: str, log: bool, whole: bool, numbers: list[Any]) -> dict[str, Any]:
    if not 2 <= len(numbers) <= 3 - log or not all(type(one) in ((int,) if whole else (int, float)) for one in numbers):
        more = "" if log else ", and perhaps a step"
        raise ValueError(f"{text} needs two {'whole ' * whole}numbers, the lowest and the highest{more}")
    (low, high), step = numbers[:2], numbers[2] if numbers[2:] else 1 if whole else None
    if low >= high or (log and low <= 0):
        raise ValueError(f"in {text}, the first number must be below the second" + ", and above 0" * log)
    if step is not None and step <= 0:
        raise ValueError(f"in {text}, the step must be above 0")
    return {"low": low, "high": high, "log": log, "whole": whole, "step": step}


KEY = Parser(_key, {})
_SPACE = settings.mapping_of(KEY, Parser(_dimension, {"type": ["string", "array"]}))


class SearchOptions(Options):
    """The keys of a job's `search`, which are also keywords of `pacecar.search`."""

    trials: int | None = option(
        settings.POSITIVE_COUNT, "How many trials to run. Default: the whole grid, or 1,000 with a `time_budget`."
    )
    maximize: str | None = option(
        settings.TEXT, "The metric to raise: its last value, or a measure such as `max(acc)`."
    )
    minimize: str | None = option(settings.TEXT, "The metric to lower.")
    sampler: str = option(settings.one_of("tpe", "random", "grid"), "How params are chosen.", default="tpe")
    prune: str = option(settings.one_of("none", "asha", "median"), "How trials that lag are stopped.", default="none")
    prune_after: int | None = option(
        settings.POSITIVE_COUNT,
        "The step of the first comparison. Default: a twentieth of the first trial that passes, once one has.",
    )
    seed: int | None = option(settings.COUNT, "Seeds the sampler.")
    time_budget: float | None = option(settings.TIME_LIMIT, "No trial starts after this long. Those that run go on.")


class SuiteSearchOptions(SearchOptions):
    space: dict[str, dict[str, Any]] = option(_SPACE, "Each param's range, or a list of its values.", default={})


SECTION = settings.section(SuiteSearchOptions, "search key")


def parse_space(space: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return settings.parse(_SPACE, space, "space")


def make_search(name: str, space: dict[str, dict[str, Any]], options: SearchOptions) -> tuple[Search, int]:
    """Check the options together. Return the search and its number of trials. Errors have the place of `name`."""
    if not importlib.util.find_spec("optuna"):
        raise config_error(
            name, "a search needs Optuna, which pacecar's extra `search` installs. Or run: pip install optuna"
        )
    if not space:
        raise config_error(name, f"the search of {name} needs a `space`, such as {{lr: [0.1, 0.01]}}.")
    if (options.maximize is None) == (options.minimize is None):
        raise config_error(name, f"the search of {name} needs one metric, under either `maximize` or `minimize`.")
    trials = options.trials or (_BUDGETED_TRIALS if options.time_budget else None)
    if options.sampler == "grid":
        space = {key: {"choices": _grid_values(key, values)} for key, values in space.items()}
        size = math.prod(len(values["choices"]) for values in space.values())
        if size > MAX_TRIALS:
            raise config_error(
                name, f"the grid of {name} has {size:,} points. The limit is {MAX_TRIALS:,}: use `random`."
            )
        trials = min(size, options.trials or size)
    if trials is None or trials > MAX_TRIALS:
        raise config_error(name, f"the search of {name} needs `trials`, up to {MAX_TRIALS:,}, or a `time_budget`.")
    size = math.prod(len(values.get("choices", ())) for values in space.values())
    if options.sampler != "grid" and 1 < size <= trials:
        warn(f"the search of {name} has {size:,} points, and may miss some. `sampler: grid` tries each once.")
    search = Search(
        {str(key): values for key, values in space.items()},
        str(options.maximize or options.minimize),
        "higher" if options.maximize else "lower",
        options.sampler,
        options.prune,
        options.prune_after,
        options.seed,
        options.time_budget,
    )
    return search, trials


def _grid_values(key: str, values: dict[str, Any]) -> list[Any]:
    if "choices" in values:
        return list(values["choices"])
    if not values["whole"] or values["log"]:
        raise config_error(key, f"{key}: a grid takes a list of values, or int(low, high).")
    return list(range(values["low"], values["high"] + 1, values["step"])[: MAX_TRIALS + 1])
