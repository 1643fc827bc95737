"""Finds, limits and ends our own processes. It reads /proc, or `ps` where there is none: a worker cannot use psutil."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from pacecar.core import macos

HAS_PROC = os.path.exists("/proc/self/stat")
PACKAGE = Path(__file__).parent.parent

# Every process of a worker inherits its tag here, by which it is found after its parent has died.
# It is a list because a task may run a batch of its own.
LINEAGE = "PACECAR_LINEAGE"

_PAGE = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    started: str  # with the pid, this names one process for good
    memory: int
    stopped: bool  # by a signal


class ProcessIdentity(NamedTuple):
    """Names one process for good, even after its pid has been used again."""

    machine: str
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> ProcessIdentity:
        process = look_up(pid)
        return cls(machine(), pid, process.started if process else "")

    def alive(self) -> bool | None:
        """Tell whether the process runs. Return None if it is on another machine."""
        if self.machine != machine():
            return False if self.before_restart else None
        return self._process() is not None

    def _process(self) -> Process | None:
        process = look_up(self.pid) if self.machine == machine() else None
        return process if process and process.started == self.started else None

    @property
    def before_restart(self) -> bool:
        """Whether the process ran on this host, and the host has booted since."""
        (host, boot, *_), (own_host, own_boot, _) = f"{self.machine}|".split("|"), machine().split("|")
        return host == own_host and boot not in (own_boot, "")

    def stopped(self) -> bool:
        return bool((process := self._process()) and process.stopped)

    def kill(self) -> None:
        if self.alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, signal.SIGKILL)


@functools.cache
def machine() -> str:
    """Name the host, its boot and the pid namespace. Pids can be compared only where all three are equal."""
    host = os.uname().nodename
    with contextlib.suppress(OSError):
        host += f" {crc32(Path('/etc/machine-id').read_bytes()):08x}"
    try:
        return (
            f"{host}|{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}|{os.readlink('/proc/self/ns/pid')}"
        )
    except OSError:
        return f"{host}|{macos.sysctl('kern.bootsessionuuid')}|"


def look_up(pid: int) -> Process | None:
    """Return the process, or None if it has ended, even if nobody has reaped it."""
    if not HAS_PROC:
        return next(iter(_from_ps("-p", str(pid))), None)
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # A leader that has exited shows as a zombie while its other threads run on.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(pid, int(fields[1]), int(fields[2]), fields[19].decode(), int(fields[21]) * _PAGE, fields[0] == b"T")


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def all_processes() -> list[Process]:
    return [process for pid in pids() if (process := look_up(pid))] if HAS_PROC else _from_ps("-A")


def _ps(*arguments: str) -> list[str]:
    env = {"PATH": "/bin:/usr/bin", "LC_ALL": "C", "TZ": "UTC"}
    return subprocess.run(["ps", *arguments], capture_output=True, env=env).stdout.decode(errors="replace").splitlines()


def _from_ps(*which: str) -> list[Process]:
    rows = [line.split(None, 5) for line in _ps(*which, "-o", "pid=,ppid=,pgid=,rss=,state=,lstart=")]
    return [
        Process(int(pid), int(parent), int(group), started.strip(), int(rss) * 1024, state.startswith("T"))
        for pid, parent, group, rss, state, started in rows
        if not state.startswith("Z")
    ]


def descendants(roots: Iterable[int], table: Iterable[Process]) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in table:
        children.setdefault(process.parent, []).append(process)
    found = [child for root in roots for child in children.pop(root, ())]
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return found


def with_tag(env: Mapping[str, str], tag: str) -> dict[str, str]:
    lineage = env.get(LINEAGE, "")
    return {**env, LINEAGE: lineage if f"[{tag}]" in lineage else f"{lineage}[{tag}]"}


def tagged(tag: str, groups: Iterable[int] = ()) -> list[Process]:
    """Return the processes with the tag, those in their process groups or in `groups`, and all their descendants."""
    table = [process for process in all_processes() if process.pid != os.getpid()]
    if HAS_PROC:
        carriers = {process.pid for process in table if f"[{tag}]" in _lineage(process.pid)}
    else:
        lines = _ps("-A", "-ww", "-E" if sys.platform == "darwin" else "e", "-o", "pid=,command=")
        carriers = {
            int(line.split()[0]) for line in lines if f"[{tag}]" in line.partition(f" {LINEAGE}=")[2].split(" ")[0]
        }
    ours = {*groups, *(process.group for process in table if process.pid in carriers)} - {os.getpgrp()}
    found = [process for process in table if process.group in ours]
    return list({*found, *descendants([process.pid for process in found], table)})


def _lineage(pid: int) -> str:
    try:
        environ = b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return ""
    return environ.partition(f"\0{LINEAGE}=".encode())[2].partition(b"\0")[0].decode(errors="replace")


def send(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def handles(process: Process, number: int) -> bool:
    """Tell whether the process has a handler for the signal, and so will not die of it."""
    if not HAS_PROC:
        return any(int(mask, 16) >> (number - 1) & 1 for mask in _ps("-p", str(process.pid), "-o", "sigcatch="))
    try:
        status = dict(
            line.partition(b":\t")[::2] for line in Path(f"/proc/{process.pid}/status").read_bytes().split(b"\n")
        )
    except OSError:
        return False
    # srun blocks a signal and waits for it, to pass it on to its tasks.
    return bool(int(status[b"SigBlk" if status[b"Name"] == b"srun" else b"SigCgt"], 16) >> (number - 1) & 1)


def signal_name(number: int) -> str:
    """Return a name such as SIGKILL. Real-time signals have none."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def kill_tagged(tag: str, groups: Sequence[int] = ()) -> None:
    deadline = time.monotonic() + 5  # one that is stuck in the kernel dies when it can
    while (found := tagged(tag, groups)) and time.monotonic() < deadline:
        send(found, signal.SIGKILL)
        time.sleep(0.005)


def is_installed() -> bool:
    """Tell whether this package's files are still where it was loaded from. An upgrade removes them for a while."""
    return os.access(__file__, os.F_OK)


def python_command(module: str, *arguments: str, site: bool = False) -> list[str]:
    """Return a command that runs `module.main` of this copy of pacecar, out of reach of the user's modules.

    Without `site` it starts sooner, and has only the standard library.
    """
    code = f"import sys; sys.path.append(sys.argv[1]); from {module} import main; main(*sys.argv[2:])"
    return [sys.executable, *(["-P"] if site else ["-I", "-S"]), "-c", code, str(PACKAGE.parent), *arguments]


class TooSlow(Exception):
    pass


@contextlib.contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Raise TooSlow after so much CPU time, as a user's regular expression can take years. Only on the main thread."""

    def give_up(number: int, frame: object) -> None:
        raise TooSlow

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
