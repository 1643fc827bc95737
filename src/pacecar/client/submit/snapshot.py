"""Archives the working folder, for workers that cannot see it and for jobs that must not see later edits."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pacecar.client.submit.environments import import_root
from pacecar.core import journal
from pacecar.core.errors import ConfigError, warn
from pacecar.core.folder import Folder
from pacecar.core.plan import OUTSIDE_MODULES, Job, Plan
from pacecar.core.units import show_size
from pacecar.engines.registry import is_remote
from pacecar.store import home, plans

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_SECRETS = re.compile(r"\.env(\.(?!example|sample|template).+)?|\.envrc|\.netrc")
_NEVER = {"__pycache__", ".git"}


def _snapshot_jobs(plan: Plan) -> list[Job]:
    return [job for job in plan.variants() if plan.in_snapshot(job) or is_remote(plan, job)]


def check(plan: Plan) -> None:
    """Refuse a job whose folder or files lie outside what the snapshot will hold."""
    for job in _snapshot_jobs(plan):
        for path in (job.cwd, *(os.path.join(job.cwd, name) for name in job.all_files)):
            if not Path(os.path.normpath(path)).is_relative_to(plan.root):
                raise ConfigError(
                    f"{job.name}: {os.path.normpath(path)} is outside {plan.root}, so it cannot be in the snapshot "
                    "that the job runs in. Put a link to it inside, and name that."
                )


def import_paths(plan: Plan, own: Callable[[str], Path] = Path) -> dict[str, list[str]]:
    """Return for each job of a hosted batch the folders that hold the project's code, relative to the working folder.

    The host may have an old copy of the project installed. `own` maps a path of the user's to another checkout's.
    """
    if not plan.host:
        return {}
    root = Path(os.path.realpath(plan.root))
    layout = [import_root(root)] if _is_project(root) else []
    installed = [own(entry) for entry in sys.path[1:] if os.path.isabs(entry) and "-packages" not in entry]
    paths = {}
    for job in plan.variants():
        given = [own(os.path.join(job.cwd, one)) for one in job.env.get("PYTHONPATH", "").split(os.pathsep) if one]
        real = (Path(os.path.realpath(path)) for path in (*given, *installed, *layout))
        paths[job.name] = [*dict.fromkeys(os.path.relpath(path, root) for path in real if path.is_relative_to(root))]
    return paths


def _is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def _warn_of_project_above(plan: Plan) -> None:
    root = Path(plan.root)
    above = (parent for parent in root.parents if _is_project(parent) and (parent / ".git").exists())
    if plan.host and not _is_project(root) and (project := next(above, None)):
        fix = "If tasks import it, submit from there, with the suite file there too"
        warn(f"Only {root} goes to {plan.host.name}, and not the rest of the project in {project}. {fix}.")


def add(folder: Folder, plan: Plan) -> Plan:
    """Make a snapshot if a job needs one and the plan has none, and return the plan with it."""
    if plan.snapshot or not (jobs := _snapshot_jobs(plan)):
        return plan
    from pacecar.core import archives  # zipfile is slow to import, and most batches have no snapshot

    root, entries = Path(plan.root), dict[str, Path]()
    for job in jobs:
        entries[os.path.relpath(job.cwd, root)] = Path(job.cwd) if os.path.isdir(job.cwd) else root
        for path in (Path(os.path.normpath(Path(job.cwd, name))) for name in job.all_files):
            entries |= {name: file for file, name in archives.walk(path, os.path.relpath(path, root))}
        beside = job.call.path[0] if job.call and job.call.path else None
        for path in map(Path, job.sources) if beside else ():
            if beside and not path.is_relative_to(root) and path.is_relative_to(beside):
                entries[os.path.join(OUTSIDE_MODULES, path.relative_to(beside))] = path
    if unreadable := [path for path in entries.values() if not archives.is_readable(path)]:
        raise ConfigError(f"files: {unreadable[0]} cannot be read. Make it readable, or leave it out.")
    entered = {part for job in jobs for cwd in [Path(job.cwd).relative_to(root)] for part in (cwd, *cwd.parents)}
    entries |= dict(_within_limit(root, plan.limits.snapshot, entries, entered))
    name = plans.new_name("zip")
    archives.pack(folder.submitted(name), ((path, inside) for inside, path in entries.items() if inside != "."))
    journal.sync_path(folder.submitted(name))
    _warn_of_project_above(plan)
    return replace(plan, snapshot=name, import_paths=plan.import_paths or import_paths(plan))


def _within_limit(
    root: Path, limit: int, listed: Container[str], entered: Collection[Path] = ()
) -> Iterator[tuple[str, Path]]:
    sizes: dict[str, int] = {}
    total = 0
    for name, tracked in _not_ignored(root, listed, entered):
        if not os.path.isfile(path := root / name):
            continue
        if not os.access(path, os.R_OK):
            warn(f"{name} cannot be read, so it is not in the snapshot.")
            continue
        if not tracked and _SECRETS.fullmatch(path.name):
            warn(f"{name} may hold secrets, so it is not in the snapshot. Use `secrets`, or name it under `files`.")
            continue
        top, size = name.partition("/")[0], path.stat().st_size
        sizes[top], total = sizes.get(top, 0) + size, total + size
        if total > limit:
            largest = max(sizes, key=sizes.__getitem__)
            raise ConfigError(
                f"A snapshot of {root} would be over the limit of {show_size(limit)}; {largest} is "
                f"{show_size(sizes[largest])} or more. Add what tasks do not need to .gitignore, or raise "
                "limits.snapshot in config.yaml."
            )
        yield name, path


def _not_ignored(root: Path, listed: Container[str] = (), entered: Collection[Path] = ()) -> Iterator[tuple[str, bool]]:
    """Yield the files that git does not ignore, each with whether git tracks it. Virtual environments are left out.

    A link is followed if it is `entered` on the way to a job's folder.
    """
    tracked = _listed_by_git(root) or dict.fromkeys(_listed_without_git(root, "", []), False)
    environments = {os.path.dirname(name) for name in tracked if name.endswith("/pyvenv.cfg")}
    left_out = tuple(f"{folder}/" for folder in (*environments, os.path.relpath(home.home(), root)))
    for name in tracked:
        followed = Path(name) in entered
        if (name in listed and not followed) or name.startswith(left_out) or not _NEVER.isdisjoint(name.split("/")):
            continue
        if (root / name).is_dir() and (followed or not (root / name).is_symlink()):  # such as a submodule
            further = {path.relative_to(name) for path in entered if path.is_relative_to(name)}
            yield from ((os.path.join(name, inner), known) for inner, known in _not_ignored(root / name, (), further))
        elif (root / name).is_dir():  # a link
            target = os.path.relpath((root / name).resolve(), root.resolve()) + "/"
            inside = [other for other in tracked if other.startswith(target) and not (root / other).is_dir()]
            yield from ((f"{name}/{other.removeprefix(target)}", tracked[other]) for other in inside)
            if not inside:
                warn(f"{name} links to a folder that is not in the snapshot. If tasks need it, name it under `files`.")
        else:
            yield name, tracked[name]


def _listed_by_git(root: Path) -> dict[str, bool]:
    command = ["git", "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"]
    try:
        output = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return {}
    return {line[2:]: line[0] != "?" for line in os.fsdecode(output).split("\0") if line[2:].strip("./")}


def _listed_without_git(root: Path, folder: str, rules: list[tuple[str, GitIgnoreSpec]]) -> Iterator[str]:
    """Apply the .gitignore files where git is missing, cannot read the repository, or has none."""
    from pathspec import GitIgnoreSpec

    if (file := root / folder / ".gitignore").is_file():
        rules = [(folder, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "replace").splitlines())), *rules]
    _, folders, files = next(os.walk(root / folder), ("", [], []))
    for name in [*files, *(f"{name}/" for name in folders if name not in _NEVER)]:
        path = folder + name
        verdicts = (spec.check_file(path.removeprefix(base)).include for base, spec in rules)
        if next((ignored for ignored in verdicts if ignored is not None), False):  # the innermost file decides
            continue
        if name.endswith("/") and not (root / path).is_symlink():
            yield from _listed_without_git(root, path, rules)
        else:
            yield path.removesuffix("/")
