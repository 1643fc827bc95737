"""The requests by which a client starts and changes a batch. Each public method is one, and is safe to repeat."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

from pacecar.automation.host_server.files import folder_of, view_of
from pacecar.client.hosts.blocks import BlockStore
from pacecar.client.submit import control, provenance, start
from pacecar.core import database_url, journal, logouts
from pacecar.core.errors import ConfigError, PacecarError, is_disk_full
from pacecar.core.folder import SUBFOLDERS, Folder
from pacecar.core.messages import unpack_blobs
from pacecar.core.plan import Plan, Pool
from pacecar.engines.registry import engine_class
from pacecar.store import home, plans
from pacecar.supervisor import launch, requests


@contextlib.contextmanager
def _exported(secrets: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(secrets)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextlib.contextmanager
def _block_store() -> Iterator[BlockStore]:
    store = BlockStore()
    try:
        yield store
    except OSError as error:
        if is_disk_full(error):  # what only saves time must not keep the user's other work from writing
            store.clear(unused_for=0)
        raise


class Actions:
    def describe(self) -> dict[str, Any]:
        return {"home": str(home.home()), "free": shutil.disk_usage(home.make("batches")).free}

    def logout_kills(self) -> bool:
        return logouts.kills_processes()

    def check(self, plan: dict[str, Any], secrets: dict[str, str], tools: bool, needed: list[str]) -> None:
        """Refuse a plan that could never run from here. `needed` are the variables that its alerts use."""
        parsed = Plan.from_json(plan)
        with _exported(secrets):
            start.check_pools(parsed, tools)
            fix = "List it under `secrets`, or export it in your login profile there"
            if parsed.database and parsed.needs_history and parsed.database != database_url.shown():
                raise ConfigError(f"its gates and alerts need PACECAR_DB to be {parsed.database} there too. {fix}.")
            for module in ["optuna"] * bool(parsed.searches) + ["sqlalchemy", "numpy"]:
                if not importlib.util.find_spec(module):
                    install = f"pacecar doctor --pool {next(iter(parsed.pools))} --install"
                    raise ConfigError(f"{sys.executable} lacks {module}. To add it, run: {install}")
            for name in (name for name in needed if name not in os.environ):
                raise ConfigError(f"its alerts need {name}, which is not set there. {fix}.")

    def check_tools(self, pool: dict[str, Any]) -> None:
        try:
            engine_class(pool["engine"]).check_tools(Pool(**pool))
        except ValueError as error:
            raise ConfigError(f"{error}.") from None

    def render(self, plan: dict[str, Any]) -> dict[str, str]:
        return start.rendered(Plan.from_json(plan))

    def missing_blocks(self, lists: list[str]) -> list[str]:
        return BlockStore().missing(lists)

    def store_blocks(self, data: bytes) -> None:
        with _block_store() as store:
            for block in unpack_blobs(data):
                store.add(block)

    def create(self, batch: str) -> None:
        if (folder := folder_of(batch)).host.exists():
            fix = "Give the pool a `home` of its own, such as ~/.pacecar-host"
            raise ConfigError(f"{home.home()} is the folder that this machine uses too. {fix}.")
        home.make("batches")
        for name in SUBFOLDERS:
            (folder.path / name).mkdir(parents=True, exist_ok=True)

    def stored(self, batch: str) -> dict[str, int]:
        if not (place := folder_of(batch).submitted("")).is_dir():
            raise PacecarError(f"batch {batch} has been deleted.")
        return {path.name: path.stat().st_size for path in place.glob("[!.]*")}

    def write(self, batch: str, spans: list[tuple[str, int, int]], data: bytes) -> None:
        for (name, offset, _), part in zip(spans, unpack_blobs(data), strict=True):
            with open(os.open(folder_of(batch).submitted(name), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(offset)
                file.write(part)
                file.flush()
                journal.sync(file.fileno())

    def store_snapshot(self, batch: str, name: str, lists: list[str]) -> None:
        with _block_store() as store:
            store.assemble(lists, folder_of(batch).submitted(name))
            store.clear()

    def store_decisions(self, sender: str, name: str, rows: dict[str, list[dict[str, Any]]]) -> int:
        """Return how many batches of the name this history has."""
        from pacecar.history import database, decisions

        with database.connected() as history:
            decisions.replace(history, sender, name, rows)
            return decisions.count_batches(history, name)

    def start(self, batch: str, header: str, plan: dict[str, Any] | None, secrets: dict[str, str]) -> None:
        """Store a revision, if one is given, and start a supervisor. This goes on if the connection is cut."""
        folder = folder_of(batch)
        with contextlib.suppress(FileExistsError):
            journal.publish(folder.header, header.encode())
        if folder.header.read_text() != header:
            raise PacecarError(f"batch {batch} was given up before it started.")
        try:
            if plan:
                _store_plan(folder, plan)
            with _exported(secrets):
                launch.detached(folder)
        except BaseException:
            if not home.is_batch(folder):
                shutil.rmtree(folder.path, ignore_errors=True)
            raise

    def request(self, batch: str, action: requests.Action, ids: list[int] | None) -> bool:
        view = view_of(batch)
        return control.request(view, action, None if ids is None else view.plan.tasks_of(ids))

    def remove(self, batch: str) -> None:
        if home.is_batch(folder := folder_of(batch)):
            control.remove(view_of(batch), force=True)
        else:
            control.delete_folder(folder)

    def delete_results(self, batch: str, before: int) -> None:
        control.delete_results(view_of(batch), before)

    def cancel_in_cluster(self, batch: str, pool: dict[str, Any]) -> int:
        return control.cancel_jobs(batch, Pool(**pool))


def _store_plan(folder: Folder, plan: dict[str, Any]) -> None:
    path = folder.plan(plan["revision"])
    try:
        journal.publish(path, journal.to_json(plan | {"created": time.time()}))  # waits are timed by this clock
    except FileExistsError:
        if json.loads(path.read_bytes()) | {"created": plan["created"]} != plan:
            raise PacecarError(f"another process has just changed batch {folder.id}. Try again.") from None
    if plans.newest(folder) == 1:
        journal.replace(folder.packages, journal.to_json(provenance.packages()))
