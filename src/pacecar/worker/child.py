"""A process that the agent starts, with everything that it starts in turn."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence

from pacecar.core import hardware, processes
from pacecar.core.messages import NOT_INSTALLED, STDERR, STDOUT, EndingDetail
from pacecar.core.processes import Process
from pacecar.worker.context import WorkerContext, record_child
from pacecar.worker.runner_protocol import RSS_UNIT

_LINGER_SECONDS = 0.3  # for a `tee` to finish, after the process that fed it has ended
_LEFTOVER_GRACE_SECONDS = 1.0
_KILL_TIMEOUT_SECONDS = 10.0  # a process stuck in the kernel must not hold the task for ever
_PIPE_SIZE = 1 << 16
_ANY_CHANGE = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
_TRANSIENT = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EIO, errno.ESTALE)


class Pipe:
    """The reading end of a pipe."""

    def __init__(self) -> None:
        self.fd, self.far_end = os.pipe()
        os.set_blocking(self.fd, False)
        self.open, self._widened = True, False

    def read(self) -> bytes:
        """Return all that is in the pipe, but stop at some point if the writer is as fast as we are."""
        parts: list[bytes] = []
        with contextlib.suppress(BlockingIOError):
            while self.open and sum(map(len, parts)) <= 16 * _PIPE_SIZE:
                parts.append(os.read(self.fd, 4 * _PIPE_SIZE if self._widened else _PIPE_SIZE))
                self.open = bool(parts[-1])
                if len(parts[-1]) < 4096:
                    break
        if len(parts) > 2 and not self._widened and sys.platform == "linux":  # its writer had to wait
            self._widened = True
            with contextlib.suppress(OSError):  # a user's pipes have a limit
                fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, 16 * _PIPE_SIZE)
        return b"".join(parts)


class Child:
    """A command or a runner, with the tree of processes below it. No method waits for them."""

    def __init__(
        self, worker: WorkerContext, argv: Sequence[str], env: Mapping[str, str], cwd: str, fds: Sequence[int] = ()
    ):
        self._worker = worker
        self.pipes = {STDOUT: Pipe(), STDERR: Pipe()}
        self.status: int | None = None  # as subprocess gives it: negative for a signal
        self.exited = 0.0
        self.stopped = False  # by a signal
        self.launches_nodes = False  # it is the launcher of nodes.py, which passes our signals on by itself
        self.cpu = 0.0
        self.memory = 0
        self._kill_at: float | None = None
        self._childless = False
        self._other_pids: set[int] = set()
        # The older count is from before any kill that we have not yet noticed.
        self._oom_kills = deque([hardware.oom_kills(max_age=0.05)], maxlen=2)
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=self.pipes[STDOUT].far_end,
                stderr=self.pipes[STDERR].far_end,
                env=env,
                cwd=cwd,
                pass_fds=(*fds, *worker.leases),
                start_new_session=True,  # so that a script's `kill 0` does not reach the agent
            )
        except BaseException:
            self.close()
            raise
        finally:
            for pipe in self.pipes.values():
                os.close(pipe.far_end)
        record_child(worker, self._process.pid)
        with contextlib.suppress(OSError), open(f"/proc/{self._process.pid}/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"500")  # the kernel should take a task before it takes an agent or the supervisor

    def fds(self) -> list[int]:
        return [pipe.fd for pipe in self.pipes.values() if pipe.open]

    def read(self) -> tuple[bytes, bytes]:
        """Return stdout and stderr.

        stderr is read first, so that no print is shown after a traceback that follows it.
        """
        stderr = self.pipes[STDERR].read()
        return self.pipes[STDOUT].read(), stderr

    @property
    def ending(self) -> bool:
        return self.status is not None or self._kill_at is not None or not self.fds()

    def poll(self, now: float) -> bool:
        """Reap the tree, and signal what is overdue. Return True once the whole tree is gone."""
        self._reap()
        if self.status is not None and (self._childless if self._worker.adopts_orphans else not self.members()):
            return True
        if self._kill_at is None:
            if self.status is not None and now - self.exited > _LINGER_SECONDS:
                self.terminate(_LEFTOVER_GRACE_SECONDS)
        elif now >= self._kill_at:
            processes.send(self.members(), signal.SIGKILL)
            return now > self._kill_at + _KILL_TIMEOUT_SECONDS
        return False

    def terminate(self, grace: float) -> None:
        """Send SIGTERM to the tree. `poll` sends SIGKILL after `grace` seconds."""
        if self._kill_at is None:
            # The command itself goes first. A shell whose child died first could exit before its trap runs.
            members = sorted(self.members(), key=lambda process: process.pid != self._process.pid)
            processes.send(self._launcher(members) or members, signal.SIGTERM)
            processes.send(members, signal.SIGCONT)
        self._kill_at = min(self._kill_at or float("inf"), time.monotonic() + grace)

    def warn(self, number: int) -> bool:
        """Signal the processes that handle this signal, and tell whether there were any. It would kill the others."""
        members = self.members()
        launcher = self._launcher(members)
        # The launcher's process group has only itself and its srun.
        own = [process for process in members if not (launcher and process.group == self._process.pid)]
        handlers = [process for process in own if processes.handles(process, number)]
        processes.send(handlers, number)
        processes.send(launcher if handlers else [], signal.SIGUSR1)
        return bool(handlers)

    def _launcher(self, members: list[Process]) -> list[Process]:
        return [process for process in members if self.launches_nodes and process.pid == self._process.pid]

    def resume(self) -> None:
        """Undo a SIGSTOP while no user code runs: nobody can have meant to pause that, and no timeout would end it."""
        if self.stopped and self.status is None:
            os.kill(self._process.pid, signal.SIGCONT)

    def members(self) -> list[Process]:
        if self._worker.adopts_orphans:
            return processes.descendants([os.getpid()], processes.all_processes())
        # A group's number is not given out again while it has members, and we stop asking once it has none.
        return processes.tagged(self._worker.tag, [self._process.pid])

    def sample(self) -> list[Process]:
        """Return the tree like `members`, but cheaply: a process that was not ours is not looked at again."""
        self._oom_kills.append(hardware.oom_kills())
        if processes.HAS_PROC:
            pids = processes.pids()
            table = [process for pid in pids - self._other_pids if (process := processes.look_up(pid))]
        else:
            pids, table = set(), processes.all_processes()
        ours = [process for process in table if process.pid == self._process.pid]
        root = os.getpid() if self._worker.adopts_orphans else self._process.pid
        ours = list({*ours, *processes.descendants([root], table)})
        self._other_pids = pids - {process.pid for process in ours}
        return ours

    def exit_detail(self) -> EndingDetail:
        """Return the exit code, and whether the kernel killed a process for memory meanwhile."""
        status = -signal.SIGKILL if self.status is None else self.status
        detail: EndingDetail = {"exit_code": status}
        if status != 0 and hardware.oom_kills() > self._oom_kills[0]:
            detail["oom_kill"] = True
        elif status != 0 and not processes.is_installed():  # so it may have failed to import us
            detail |= {"cause": "infrastructure", "reason": NOT_INSTALLED}
        return detail

    def close(self) -> None:
        for pipe in self.pipes.values():
            os.close(pipe.fd)

    def _reap(self) -> None:
        while self._worker.adopts_orphans or self.status is None:
            try:
                pid, status, usage = os.wait4(-1 if self._worker.adopts_orphans else self._process.pid, _ANY_CHANGE)
            except ChildProcessError:
                self._childless = True
                if self.status is None:  # the caller of an inline batch ignores SIGCHLD; this must not be a pass
                    self.status = self._process.returncode = 255
                    self.exited = time.monotonic()
                return
            if pid == 0:
                return
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                self.stopped = os.WIFSTOPPED(status) if pid == self._process.pid else self.stopped
                continue
            self.cpu += usage.ru_utime + usage.ru_stime
            self.memory = max(self.memory, usage.ru_maxrss * RSS_UNIT)
            if pid == self._process.pid:
                self.status = self._process.returncode = os.waitstatus_to_exitcode(status)
                self.exited = time.monotonic()


def cannot_start(error: OSError | ValueError, program: str, cwd: str) -> EndingDetail:
    """Return the ending's detail for a process that could not be started."""
    if not os.path.isdir(cwd):
        return {"cause": "config", "reason": f"the working folder {cwd} does not exist"}
    if isinstance(error, FileNotFoundError):
        hint = ". In a list, each argument is an item of its own" if " " in program else ""
        return {"cause": "config", "reason": f"{program}: command not found{hint}"}
    transient = isinstance(error, OSError) and error.errno in _TRANSIENT
    reason = f"cannot start {program}: {getattr(error, 'strerror', None) or error}"
    return {"cause": "infrastructure" if transient else "config", "reason": reason}
