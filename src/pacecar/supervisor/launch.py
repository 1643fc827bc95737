"""Starts a supervisor for a batch. One that already runs steps down."""

from __future__ import annotations

import contextlib
import os
import queue
import selectors
import signal
import subprocess
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pacecar.core import processes
from pacecar.core.errors import PacecarError
from pacecar.core.folder import Folder
from pacecar.core.plan import Plan, Pool
from pacecar.engines.registry import engine_class
from pacecar.store import plans
from pacecar.supervisor import inline_env

if TYPE_CHECKING:
    from pacecar.engines.base import Engine
    from pacecar.supervisor.requests import RevisionChannel

READY = b"ready"


def detached(folder: Folder) -> None:
    plan = plans.load(folder, 1)
    pools = list(plan.pools.values())
    for revision in range(2, plans.newest(folder) + 1):
        pools += (plan := plans.load(folder, revision, plan)).pools.values()
    with detached_after(folder, plan, pools):
        pass


@contextlib.contextmanager
def detached_after(folder: Folder, plan: Plan, pools: list[Pool]) -> Iterator[None]:
    """Start a supervisor, which loads while the `with` block fills the folder, and begins if the block succeeds.

    The supervisor outlives this process and its terminal, and its workers get this process's environment.
    `pools` are those of all revisions.
    """
    # Clusters need installed packages, and another Python borrows our cloudpickle.
    site = any(engine_class(pool.engine).CAPABILITIES.cluster or "python" in pool.settings for pool in pools)
    site = site or plan.jobs[-1].environment is not None
    with folder.own_log.open("ab") as log:
        starter = subprocess.Popen(
            processes.python_command("pacecar.supervisor.main", str(folder.path), site=site),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=inline_env.inherited() | {"PACECAR_HOME": str(folder.path.parent.parent)},
            start_new_session=True,
        )
    with starter:
        yield
        answer = _ask_to_begin(starter)
    if answer != READY:
        lines = folder.own_log.read_text(errors="replace").splitlines()
        _refuse(answer.decode(errors="replace") or (lines[-1] if lines else "it was killed"))
    for pool in reversed(pools):  # the newest pool that asks for it
        if engine_class(pool.engine).host_supervisor(folder, pool):
            break


def _ask_to_begin(starter: subprocess.Popen[bytes]) -> bytes:
    assert starter.stdin
    assert starter.stdout
    with contextlib.suppress(BrokenPipeError):  # its log says why
        starter.stdin.write(READY)
    with selectors.DefaultSelector() as selector:
        selector.register(starter.stdout, selectors.EVENT_READ)
        while not selector.select(1.0):
            with contextlib.suppress(OSError):  # one that is stopped before its claim, nobody else could find
                os.killpg(starter.pid, signal.SIGCONT)
        return starter.stdout.read()


def inline(folder: Folder, channel: RevisionChannel, env: dict[str, str]) -> None:
    """Start a supervisor on a thread of this process, which has `env` until the batch ends."""
    from pacecar.supervisor.loop import supervise

    def make_engine(pool: Pool) -> Engine:
        engine = engine_class(pool.engine)(folder, pool)
        engine.memory = channel.memory
        return engine

    restore = inline_env.lend(folder.id, env)
    answers: queue.SimpleQueue[str] = queue.SimpleQueue()
    arguments = (folder, make_engine, channel, answers.put, restore)
    threading.Thread(target=supervise, args=arguments, daemon=True, name="pacecar-supervisor").start()
    if problem := answers.get():
        _refuse(problem)


def _refuse(problem: str) -> None:
    raise PacecarError(f"The batch's supervisor could not start: {problem.removesuffix('.')}.")
