"""Describes and pickles the user's functions and inputs, and says why when one cannot be pickled."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import reprlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import cloudpickle

from pacecar.client.submit import digest
from pacecar.core import checksums, journal
from pacecar.core.errors import ConfigError, is_disk_full, warn, working_folder
from pacecar.core.folder import Folder
from pacecar.core.messages import IN_FILE
from pacecar.core.plan import Call
from pacecar.core.terminal import one_line
from pacecar.store import plans
from pacecar.worker import pickling

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxdict = 8


def call_for(inline: bool, star: bool = False) -> Call:
    """Describe how a runner is to find the function and imitate this process."""
    version = "{}.{}".format(*sys.version_info)
    if inline:
        return Call(None, star, None, version, [])
    path = [os.path.abspath(entry or working_folder()) for entry in sys.path]
    return Call(plans.new_name("function"), star, sys.executable, version, path, _logging_config())


def title_of(function: Any) -> str | None:
    """Return the function's name, if that can be a batch's name."""
    title = getattr(function.func if isinstance(function, functools.partial) else function, "__name__", "")
    return title if title.isidentifier() and title != "last" else None


def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=False)  # a decorator may supply some arguments
    except (TypeError, ValueError):
        return None


def check_arguments(function: Any, role: str, *names: str, **more: Any) -> None:
    """Refuse a function that does not take these arguments, so that it fails once and not in every task."""
    if (signature := _signature(function)) is None:
        return
    try:
        signature.bind(*names, **more)
    except TypeError as error:
        takes = f"{getattr(function, '__name__', 'it')}({', '.join(signature.parameters)})"
        message = f"The {role} is called with ({', '.join(names)}), but {takes} does not take that: {error}."
        raise ConfigError(message) from None


def positional_names(function: Any) -> list[str]:
    parameters = signature.parameters.values() if (signature := _signature(function)) else ()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def label_of(value: Any) -> str:
    """Return a short repr on one line. It never raises."""
    if type(value) is float or (type(value) is int and value.bit_length() < 200):
        return repr(value)
    try:
        return one_line(_SHORT.repr(value), 120)
    except Exception:
        return f"<{type(value).__name__}>"


def _logging_config() -> dict[str, Any] | None:
    """Return the arguments that repeat this process's `logging.basicConfig` in a runner, where that is not run."""
    root = sys.modules["logging"].root if "logging" in sys.modules else None
    consoles = [handler for handler in root.handlers if type(handler).__name__ == "StreamHandler"] if root else []
    if not root or not consoles:
        return None
    formatter = consoles[0].formatter or sys.modules["logging"].Formatter()
    style = {"StrFormatStyle": "{", "StringTemplateStyle": "$"}.get(type(formatter._style).__name__, "%")
    layout = {"format": formatter._fmt, "datefmt": formatter.datefmt, "style": style}
    return {"level": max(root.level, consoles[0].level), **(layout if type(formatter).__module__ == "logging" else {})}


def store(folder: Folder, function: Any, name: str, title: str) -> None:
    """Pickle a function, or a dict of functions, into the batch folder as the file `name`."""
    generators: list[Any] = []
    try:
        with by_value_if_unreachable(*pickling.functions_in(function)):
            small = pickling.dump(function, lambda: folder.submitted(name), on_generator=generators.append)
    except Exception as error:
        if is_disk_full(error):
            raise
        raise _unpicklable(f"The function {getattr(function, '__name__', title)}", function, error) from error
    if small:
        journal.publish(folder.submitted(name), checksums.appended_to(small))
    if generators:
        fix = "Make it inside the function, from a seed in the input"
        kind = type(generators[0]).__name__
        warn(f"{title} carries a random generator (a {kind}), so its tasks may draw the same numbers. {fix}.")


def input_pickler(folder: Folder, required: bool, describe: Callable[[int], str]) -> Callable[[int, Any], bytes]:
    """Return a function that turns an input's index and value into its payload. A large input goes into a file.

    An input that cannot be pickled is an error if it is `required`, and otherwise gets an empty payload.
    """
    prefix = plans.new_name("input")

    def payload(index: int, value: Any) -> bytes:
        name = f"{prefix}.{index}"
        try:
            return pickling.dump(value, lambda: folder.submitted(name)) or IN_FILE + name.encode()
        except Exception as error:
            if is_disk_full(error):
                raise
            if required:
                raise _unpicklable(describe(index), value, error) from error
            return b""

    return payload


def _unpicklable(what: str, value: Any, error: Exception) -> ConfigError:
    path = _culprit(value, 0)
    because = f"{' > '.join(path)} is the cause: " if path else ""
    fix = 'Make that object inside the function, or use pool="inline"'
    return ConfigError(f"{what} cannot be pickled: {because}{one_line(str(error))}. {fix}.")


def _culprit(value: Any, depth: int) -> list[str]:
    """Return the names that lead to the part of a value which cannot be pickled."""
    if isinstance(value, types.FunctionType):
        parts = digest.captured(value)
    elif isinstance(value, functools.partial):
        parts = {"func": value.func, "args": value.args, **value.keywords}
    elif isinstance(value, Mapping | list | tuple):
        parts = {str(key): part for key, part in (value.items() if isinstance(value, Mapping) else enumerate(value))}
    else:
        parts = dict(getattr(getattr(value, "__self__", value), "__dict__", {}))
    for name, part in islice(parts.items(), 1000 if depth < 4 else 0):
        try:
            cloudpickle.dumps(part)
        except Exception:
            if part is not value:
                return [f"`{name}`", *_culprit(part, depth + 1)]
    return []


@contextlib.contextmanager
def by_value_if_unreachable(*functions: Any) -> Iterator[None]:
    """Pickle by value the modules that a runner could not import, such as one that pytest loaded from a path."""
    modules = {module for function in functions if (module := _unreachable_module(function))}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _unreachable_module(function: Any) -> types.ModuleType | None:
    name = getattr(function.func if isinstance(function, functools.partial) else function, "__module__", None) or ""
    if name not in sys.modules or name == "__main__" or name in cloudpickle.list_registry_pickle_by_value():
        return None
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return None if any(finder.find_spec(name.partition(".")[0], None) for finder in finders) else sys.modules[name]


def own_modules(cwd: str) -> list[str]:
    """Return the files of the user's modules, which a runner imports. The main script travels in the pickle."""
    roots = (cwd + os.sep, os.path.abspath(sys.path[0] if sys.path else cwd) + os.sep)
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    near = {name: file for name, file in files.items() if isinstance(file, str) and file.startswith(roots)}
    return [file for name, file in near.items() if file != main and digest.is_users(name)][:200]
