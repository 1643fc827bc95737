"""Compiles a map, which is a function and its inputs, to a submission."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pacecar.client.submit import digest, functions, iterables
from pacecar.client.submit.config import Config
from pacecar.client.submit.functions import label_of
from pacecar.client.submit.options import MAX_TASKS, CallerOptions, TaskOptions, make_job, make_plan
from pacecar.client.submit.search_options import SearchOptions
from pacecar.client.submit.start import Submission
from pacecar.core import settings
from pacecar.core.errors import ConfigError, working_folder
from pacecar.core.folder import Folder
from pacecar.core.plan import MAX_RECORDED
from pacecar.core.settings import option
from pacecar.core.strict_json import fields_of, plain
from pacecar.core.terminal import one_line
from pacecar.store.plans import Input
from pacecar.worker import pickling


class MapOptions(TaskOptions, CallerOptions):
    """What `map` and `starmap` take."""

    isolate: bool | None = option(settings.FLAG, "A fresh process for each task. The default when GPUs are asked for.")


class MapSearchOptions(MapOptions, SearchOptions):
    """What `search` takes."""


_SPREAD = "To spread a dict, map `lambda config: fn(**config)`."


def compile_map(function: Callable[..., Any], inputs: Iterable[Any], star: bool, options: MapOptions) -> Submission:
    """Compile a map. With `star`, each input is a tuple of arguments."""
    if not callable(function):
        raise ConfigError(f"The first argument must be a function, but it is {label_of(function)}.")
    items = _as_list(inputs, star)
    try:
        functions.check_arguments(function, "function", *["input"] * (len(items[0]) if star and items else 1))
    except ConfigError as error:
        if items:
            raise ConfigError(str(error) if star else f"{error} To spread a tuple, use starmap. {_SPREAD}") from None
    config = Config()
    pool = config.use(options.pool, "local")
    inline = config.used[pool].engine == "inline"
    title = functions.title_of(function) or "map"
    cwd, call = working_folder(), functions.call_for(inline, star)
    job = replace(
        make_job(title, range(len(items)), options, pool, cwd, [] if inline else functions.own_modules(cwd)),
        call=call,
        digest=digest.of_code(function),
        params=options.params,
        isolate=bool(options.gpus) if options.isolate is None else options.isolate,
    )
    if job.has_history_gates and len(items) > MAX_RECORDED:
        raise ConfigError(
            f"Gates against history need a map of at most {MAX_RECORDED:,} tasks. Of more, it keeps a summary."
        )
    plan = replace(make_plan([job], options, options.secrets, config), batch_gates=options.batch_gates)
    memory = None
    if inline:
        from pacecar.worker.drivers.thread import InMemory

        memory = InMemory(function, items)
    return Submission(
        name=options.name or title,
        named=options.name is not None,
        kind="map",
        plan=plan,
        inputs=lambda folder, start: _inputs(folder, items, start, function, star, must_pickle=not inline),
        digests=lambda: map(digest.of_value, items),
        store=lambda folder: functions.store(folder, function, call.function, title) if call.function else None,
        memory=memory,
    )


def _as_list(inputs: Iterable[Any], star: bool) -> list[Any]:
    if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):
        raise ConfigError('A DataFrame would give its column names. For its rows, pass frame.to_dict("records").')
    if isinstance(inputs, Mapping):
        grid = "[dict(zip(grid, values)) for values in itertools.product(*grid.values())]"
        raise ConfigError(f"A dict would give only its keys. For those, pass list(inputs). For a grid, pass {grid}.")
    try:
        iterator = inputs if isinstance(inputs, Collection) else iter(inputs)
    except TypeError:
        raise ConfigError(f"The inputs must be a list or another iterable, but they are {label_of(inputs)}.") from None
    items = iterables.take(iterator, MAX_TASKS + 1, "inputs")
    if len(items) > MAX_TASKS:
        raise ConfigError(f"A batch has at most {MAX_TASKS:,} tasks. Give each task a slice of the inputs.")
    for index, item in enumerate(items) if star else ():
        if isinstance(item, str | bytes | Mapping) or not isinstance(item, Iterable):
            raise ConfigError(
                f"starmap needs a tuple of arguments for each task, but input {index} is {label_of(item)}. {_SPREAD}"
            )
        items[index] = tuple(item)
    return items


def _labeller(items: list[Any]) -> Callable[[Any], str]:
    """Return a function that labels an input. A sweep's configs are labelled by the keys that vary."""
    sample = [fields_of(item) or {} for item in items[:: len(items) // 200 + 1] + items[:200]]
    if len(items) < 2 or not all(0 < len(item) <= 200 for item in sample):
        return label_of
    varying = [key for key in sample[0] if len({label_of(item.get(key)) for item in sample}) > 1][:8]

    def label(item: Any) -> str:
        if not varying or not (fields := fields_of(item)):
            return label_of(item)
        return one_line(", ".join(f"{key}={label_of(fields[key])}" for key in varying if key in fields), 120)

    return label


def params_of(value: Any) -> dict[str, Any] | None:
    """Return an input's fields as hyperparameters. One that is too big to compare at a glance is shortened."""

    def small(item: Any, depth: int) -> Any:
        if (fields := fields_of(item)) is not None and len(fields) <= 200 and depth < 5:
            return {str(key): small(inner, depth + 1) for key, inner in fields.items()}
        if isinstance(item, list | tuple) and len(item) <= 20 and depth < 5:
            return [small(inner, depth + 1) for inner in item]
        if isinstance(item, str):
            return item[:200]
        is_scalar = isinstance(item, int | float | None) or getattr(item, "shape", None) == ()
        return plain(item) if is_scalar else label_of(item)

    params = small(given, 0) if type(value) not in pickling.ATOMS and (given := fields_of(value)) else None
    return params if isinstance(params, dict) else None


def _inputs(
    folder: Folder, items: list[Any], start: int, function: Any, star: bool, must_pickle: bool
) -> Iterator[Input]:
    pickled = functions.input_pickler(folder, must_pickle, lambda index: f"Input {index} ({label_of(items[index])})")
    label, names = _labeller(items), functions.positional_names(function) if star else []
    with functions.by_value_if_unreachable(function):
        for index in range(start, len(items)):
            if type(item := items[index]) is int and item.bit_length() < 64:  # a fast path for the usual large map
                yield Input(pickle.dumps(item, 5), text := str(item), None, text.encode())
            else:
                payload, params = (
                    pickled(index, item),
                    params_of(dict(zip(names, item, strict=False)) if star else item),
                )
                yield Input(payload, label(item), params, digest.of_value(item))
