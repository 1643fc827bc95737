"""Makes a plan run the code of its own checkout, whatever is installed, or refuses it."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pacecar.automation.checkouts import pythons
from pacecar.automation.checkouts.git import Repository
from pacecar.automation.checkouts.pythons import Imports, Package
from pacecar.client.submit import snapshot
from pacecar.core import archives
from pacecar.core.errors import ConfigError
from pacecar.core.plan import Command, Job, Plan
from pacecar.engines.registry import is_remote
from pacecar.worker.drivers.command import argv_for

_DROPS_PYTHONPATH = re.compile(
    r"(?m)\bPYTHONPATH ?:?= ?(?![^\s;]*\$+[{(]?PYTHONPATH)\S*|\bpython[\d.]* +-[a-zB]*[IE]\b"
)
_UV = re.compile(r"\buv +(run|sync)\b")


class Checkout:
    """A worktree of the repository at `path`, or the user's own working tree."""

    def __init__(self, repository: Repository, path: Path) -> None:
        self._repository, self._top, self.path = repository, repository.top, Path(os.path.realpath(path))
        self._asked: dict[tuple[str, str], Imports] = {}
        self._linked: list[Path] = []
        self._written: dict[Path, int] = {}  # when each linked file was, as it was linked

    def own(self, path: str | Path) -> Path:
        """Return this checkout's counterpart of a path in the user's. Any other path stays as it is."""
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._top) and not real.is_relative_to(self.path):
            return self.path / real.relative_to(self._top)
        return Path(path)

    def in_users_terms(self, text: str) -> str:
        return text.replace(str(self.path), str(self._top))

    def link_untracked_files(self, today: Plan, built: bool) -> None:
        """Link in what git does not have of the jobs' `files`, and the virtual environments that they name."""
        if built and today.host:
            fix = "Build in the job's own command, or in a job that it needs"
            raise ConfigError(
                f"`build` runs on this machine, and what it makes does not go to {today.host.name}. {fix}."
            )
        for job in today.jobs:
            named = [] if built else pythons.environments(_script(job), job.cwd)
            listed = [Path(os.path.normpath(Path(job.cwd, name))) for name in job.files]
            for path in (path for path in (*listed, *filter(_is_venv, named)) if path.is_relative_to(self._top)):
                # uv would install this checkout into a linked environment. Without one it makes its own.
                if not (_is_venv(path) and any(_UV.search(_script(other)) for other in today.jobs)):
                    self._link(path)
        self._written = self._shared_files()

    def _link(self, path: Path) -> None:
        if not os.path.lexists(link := self.path / path.relative_to(self._top)):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
            self._linked += [] if _is_venv(path) else [path]
        elif link.is_dir() and not link.is_symlink():  # git has some of it, such as a .gitkeep
            for inside in self._repository.untracked(path):
                if inside != path and "__pycache__" not in inside.parts:
                    self._link(inside)

    def refuse_overwrite(self, build: Command | None, today: Plan) -> None:
        """Raise if a linked file has been written, by `build` or else by a job."""
        now = self._shared_files()
        if not (written := next((path for path, when in self._written.items() if now.get(path) != when), None)):
            return
        if build:  # so that the user's own is as it was
            Checkout(self._repository, self._top).build(build, today.root)
            raise ConfigError(f"`build` writes {written}, which every checkout shares. Remove it from `files`.")
        fix = "`files` is for what jobs only read. Pass results on in $PACECAR_OUTPUT_DIR"
        raise ConfigError(f"The base has overwritten your {written}, which both sides share. {fix}.")

    def _shared_files(self) -> dict[Path, int]:
        files = (file for path in self._linked for file, _ in archives.walk(path, "") if file.is_file())
        return {file: file.stat().st_mtime_ns for file in files if "__pycache__" not in file.parts}

    def build(self, command: Command, root: str) -> None:
        """Run the suite's `build` in this checkout's counterpart of the suite's folder."""
        env = os.environ | self._own_variables(" ".join(argv := argv_for(command, os.environ)), os.environ)
        if (done := pythons.run(argv, self.own(root), env, subprocess.STDOUT)).returncode:
            raise ConfigError(f"`build` exited with status {done.returncode}: {pythons.last_line(done.stdout)}")

    def refuse_shared_install(self, build: Command | None, today: Plan) -> None:
        """Raise if this checkout has been installed into one of the user's Pythons, by `build` or else by a job."""
        for python in {one for job in today.jobs for one in pythons.named_in(_script(job), job.cwd, os.environ)}:
            for package in pythons.ask(python, [self.path], os.environ, today.root).packages:
                if Path(package.site).is_relative_to(self.path):
                    continue
                if build:  # or the user's Python would be left pointing at a deleted folder
                    Checkout(self._repository, self._top).build(build, today.root)
                raise ConfigError(
                    f"{'`build`' if build else 'A job'} installed {package.name} into {package.site}, which every "
                    f"checkout shares. {'' if build else 'Install your own there again. '}Have `build` work in place, "
                    "as `python setup.py build_ext --inplace` does, or make a .venv inside the checkout."
                )

    def adopt(self, plan: Plan, built: bool) -> Plan:
        """Return the plan with its jobs' folders and import paths in this checkout."""
        jobs = [job if plan.host or is_remote(plan, job) else self._adopt(job, built) for job in plan.jobs]
        return replace(plan, jobs=jobs, import_paths=snapshot.import_paths(plan, self.own))

    def _adopt(self, job: Job, built: bool) -> Job:
        script = _script(job)
        for named in re.findall(re.escape(str(self._top)) + r"(?![\w.-])[^\s\"';:]*", script):
            if self._has_its_own(named):
                raise ConfigError(f"{job.name} names {named}, which is in your checkout. Make that path relative.")
        cwd, env = str(self.own(job.cwd)), {**os.environ, **job.env}
        env |= self._own_variables(script, env)
        used = pythons.named_in(script, cwd, env)
        if roots := list(dict.fromkeys(root for one in used for root in self._roots(self._ask(one, env, cwd), built))):
            if dropped := _DROPS_PYTHONPATH.search(script):
                raise ConfigError(
                    f"{job.name} has `{dropped[0]}`, so it would import what is installed, and not each checkout's "
                    "own code. Keep the inherited PYTHONPATH, as in PYTHONPATH=.:$PYTHONPATH, or set it under `env`."
                )
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *roots]))
        for package in (package for python in used for package in self._ask(python, env, cwd).packages):
            if self._is_foreign(package.path) and (root := self._root_of(package)):
                raise ConfigError(
                    f"{job.name} would import {package.name} from {package.path}, and not from {root}. Give the suite "
                    "a `build` that makes a .venv inside the checkout, and run the job with that."
                )
        changed = {name: value for name, value in env.items() if name in job.env or value != os.environ.get(name)}
        return replace(job, cwd=cwd, env=changed)

    def _own_variables(self, script: str, env: Mapping[str, str]) -> dict[str, str]:
        """Return this checkout's values for the variables that lead into the user's, such as GITHUB_WORKSPACE."""
        names = {"PATH", "PYTHONPATH", *re.findall(r"\$\{?(\w+)", script)}
        names.update(name for name, value in env.items() if value.rstrip("/") == str(self._top))
        own = {name: self._own_entries(env[name]) for name in (names & env.keys()) - {"HOME", "PWD", "OLDPWD"}}
        shared = self.path != self._top and os.path.isabs(env.get("UV_PROJECT_ENVIRONMENT", ""))
        return own | ({"UV_PROJECT_ENVIRONMENT": ".venv"} if shared else {})

    def _has_its_own(self, path: str) -> bool:
        """Tell whether the path is in the user's checkout, and this one has something else in its place."""
        own = self.own(path)
        return own != Path(path) and own.exists() and os.path.realpath(own) != os.path.realpath(path)

    def _is_foreign(self, path: str) -> bool:
        installed = self.path == self._top and "-packages" in os.path.relpath(path, self._top)  # a .venv inside it
        return installed or not Path(path).is_relative_to(self.path)

    def _own_entries(self, value: str) -> str:
        entries = value.split(os.pathsep)
        return os.pathsep.join(
            str(self.own(one)) if os.path.isabs(one) and self._has_its_own(one) else one for one in entries
        )

    def _roots(self, imports: Imports, built: bool) -> list[str]:
        """Return this checkout's folders that must come before what the Python has installed."""
        path, packages = imports
        roots = [str(self.own(entry)) for entry in path if self._has_its_own(entry)]
        for package in packages:
            if not self._is_foreign(package.path) or not (root := self._root_of(package)):
                continue
            if package.compiled and not built:
                raise ConfigError(
                    f"{package.name} has compiled parts, so each checkout must build its own. Give the suite a "
                    "`build`, such as `python setup.py build_ext --inplace`."
                )
            roots.append(str(root))
        return roots

    def _root_of(self, package: Package) -> Path | None:
        """Return the folder of this checkout that holds the package's source, or None if it has no such package."""
        project, path = self.own(package.project), Path(package.path)
        editable = [] if path.is_relative_to(package.site) else [self.own(path).parent]
        roots = (
            root
            for root in (*editable, project / "src", project, *sorted(project.glob("[!.]*/")))
            if not self._is_foreign(str(root))
        )
        return next((root for root in roots if (root / path.name).exists()), None)

    def _ask(self, python: str, env: Mapping[str, str], cwd: str) -> Imports:
        if (key := (python, env.get("PYTHONPATH", ""))) not in self._asked:
            self._asked[key] = pythons.ask(python, [self._top, self.path], env, cwd)
        return self._asked[key]


def _script(job: Job) -> str:
    """Return the job's command, with the shell scripts that it names."""
    command = job.command if isinstance(job.command, str) else " ".join(job.command or ())
    scripts = (Path(path) for path in job.sources if path.endswith((".sh", ".bash", "Makefile")))
    python = job.environment and job.environment.python
    return "\n".join([command, python or "", *(script.read_text(errors="replace") for script in scripts)])


def _is_venv(path: Path) -> bool:
    return (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
