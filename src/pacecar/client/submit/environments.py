"""Turns a job's `python` and `packages` into its `Environment`, with every file that the packages depend on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pacecar.core import packages, settings
from pacecar.core.plan import Environment
from pacecar.core.settings import Parser, config_error

_TYPE = "str | os.PathLike[str] | Sequence[str]"
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[ =]*(.+)")
_LOCKED_FOLDER = re.compile(r'(?m)^source = \{ (?:editable|directory) = "(.*?)"')
_LOCAL = re.compile(r"(?:(?:-e|--editable)[ =]*|[\w.\[\],-]+ *@ *)?(?:file:(?://)?|(?=[./~])|(?=[\w.-]+/))([^;\[]+)")


def _parse(value: Any) -> str | list[str]:
    return settings.TEXTS.parse(value) if isinstance(value, list | tuple) else settings.PATH.parse(value)


PACKAGES = Parser(_parse, {"type": ["string", "array"], "items": {"type": "string"}}, _TYPE)


def make(python: str | None, wanted: str | list[str] | None, cwd: str) -> Environment | None:
    """Return the environment, or None if the job asks for none. Paths are relative to `cwd`."""
    if python is None and wanted is None:
        return None
    if python and wanted is None and re.fullmatch(r"\d[\d.]*", python):
        fix = f"Write python{python} or a path, or add `packages` to have uv find that version"
        raise config_error(python, f"python: {python} is a version, and not a program. {fix}.")
    environment = Environment(python and str(python))
    if isinstance(wanted, list):
        for item in (item for item in wanted if re.search(r"^-|\.(txt|toml|lock)$", item)):
            raise config_error(item, f"packages: {str(item)!r} is no package. For a file, give its path, not a list.")
        files = [file for item in wanted for file in _files_named(item, Path(cwd), cwd, [])]
        environment = replace(environment, source="list", packages=list(map(str, wanted)), files=_names(files, cwd))
    elif wanted is not None:
        environment = _from_path(environment, wanted, cwd)
    return replace(environment, digest=packages.digest(environment, cwd))


def import_root(project: Path) -> Path:
    """Return the folder from which a project's code is imported."""
    return project / "src" if (project / "src").is_dir() else project


def _names(paths: list[Path], cwd: str) -> list[str]:
    return list(dict.fromkeys(os.path.relpath(path, cwd) for path in paths))


def _from_path(environment: Environment, wanted: str, cwd: str) -> Environment:
    if not (path := Path(cwd, os.path.expanduser(wanted))).exists():
        hint = "For packages by name, give a list, as in [numpy, 'torch==2.4']"
        raise config_error(wanted, f"packages: there is no file or folder {str(wanted)!r} in {cwd}. {hint}.")
    if path.suffix in (".yml", ".yaml") or (path.suffix == ".lock" and path.name in ("poetry.lock", "pdm.lock")):
        fix = "Export a requirements file from it, or name an environment that exists with `python`"
        raise config_error(wanted, f"packages: uv cannot build from {path.name}. {fix}.")
    if not path.is_dir() and path.name not in ("pyproject.toml", "uv.lock"):
        return replace(environment, source="requirements", files=_names(list(_with_includes(path, cwd, [])), cwd))
    project = path if path.is_dir() else path.parent
    files = [project / "pyproject.toml", project / "uv.lock"]
    if lacking := [file.name for file in files if not file.is_file()]:
        fix = "Run `uv lock` there, or name a requirements file"
        raise config_error(wanted, f"packages: {os.path.normpath(project)} has no {lacking[-1]}. {fix}.")
    files += [pin for pin in [project / ".python-version"] if pin.is_file()]
    folders = [project / name for name in _LOCKED_FOLDER.findall(_text(files[1]))]
    roots = list(map(import_root, folders))
    return replace(environment, source="project", files=_names(files, cwd), path=_names(roots, cwd))


def _text(path: Path) -> str:
    from pacecar.analysis import encoding

    try:
        return encoding.decode(path.read_bytes(), path, allow_windows_1252=True)[0]
    except OSError as error:
        raise config_error(path, f"packages: {path} cannot be read: {error.strerror}.") from None


def _with_includes(path: Path, cwd: str, seen: list[Path]) -> Iterator[Path]:
    if path.resolve() not in seen:
        seen.append(path.resolve())
        yield path
        for line in _text(path).splitlines():
            yield from _files_named(re.sub(r"(^|\s)(#|--hash).*|\\$", "", line).strip(), path.parent, cwd, seen)


def _files_named(line: str, beside: Path, cwd: str, seen: list[Path]) -> Iterator[Path]:
    """Yield the files that a requirement brings in. An include is found beside its file, and a package in `cwd`."""
    if (included := _INCLUDE.fullmatch(line)) and "://" not in line:
        yield from _with_includes(beside / included[1].strip("\"'"), cwd, seen)
    elif (local := _LOCAL.match(line)) or (local := re.fullmatch(r"([^\s:]+\.(?:whl|tar\.gz|zip))", line)):
        if (path := Path(cwd, os.path.expanduser(local[1].strip()))).is_file():
            yield path
        elif path.is_dir():
            raise config_error(
                line,
                f"packages: `{line}` installs a folder, and the environment would keep its code as it is today. Remove "
                "it and set PYTHONPATH under `env`, or name a project that has a uv.lock.",
            )
