"""What the benchmarks share: fresh processes, turns, and their tables in docs/performance.md."""

import contextlib
import ctypes
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

RELEASED, ROOT = "4a3e85f", Path(__file__).parent.parent
PAGE = ROOT / "docs/performance.md"
PACECAR = str(Path(sys.executable).with_name("pacecar"))
# Unbuffered output would slow the peers, and compiling on each start would slow everyone.
_UNUSUAL = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PACECAR_DB", "CI", "INSPECT_TELEMETRY")
_SET_CHILD_SUBREAPER = 36


@contextlib.contextmanager
def fresh():
    """Arguments for subprocess: an empty working folder, and an empty home in it."""
    with tempfile.TemporaryDirectory() as scratch:
        env = {key: value for key, value in os.environ.items() if key not in _UNUSUAL}
        yield {"cwd": scratch, "env": env | {"PACECAR_HOME": f"{scratch}/home"}}
        while processes(scratch):  # a supervisor syncs its ledger after the batch's end
            time.sleep(0.01)


def processes(scratch, module="pacecar."):
    """Of the batches in this scratch folder."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        command = " ".join(process.info["cmdline"] or ())
        with contextlib.suppress(psutil.Error):
            found += [process] if module in command and scratch in process.environ().get("PACECAR_HOME", "") else []
    return found


def seconds(command, place):
    """Of the whole process. What it prints goes to a file."""
    with open(Path(place["cwd"], "printed"), "wb+") as out:
        began = time.perf_counter()
        status = subprocess.call(list(map(str, command)), stdout=out, stderr=out, **place)
        took = time.perf_counter() - began
        if status:
            out.seek(0)
            sys.exit(f"{command} failed:\n{out.read()[-2000:].decode(errors='replace')}")
    return took


def in_turns(commands, rounds):
    """The times of each. Turns spread the machine's moods evenly, and a first one fills the caches."""

    def once(command):
        with fresh() as place:
            return seconds(command, place)

    turns = [list(map(once, commands)) for _ in range(rounds + 1)][1:]
    return list(zip(*turns, strict=True))


class Cost(NamedTuple):
    cpu: float
    megabytes: float  # of the largest process


def cost(source, folder, *arguments):
    """Run Python in the folder with the pacecar in `source`, and wait for every process that it leaves behind."""
    with fresh() as place, open(folder / "printed", "wb+") as out:
        env = place["env"] | {"PYTHONPATH": str(source), "PACECAR_HOME": str(folder / "home")}
        command = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=folder, env=env, stdout=out, stderr=out)
        usages = []
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, 0)
                command.returncode = status if pid == command.pid else command.returncode
                usages.append(usage)
        if command.returncode:
            out.seek(0)
            sys.exit(f"{arguments} failed:\n{out.read()[-2000:].decode(errors='replace')}")
    return Cost(sum(one.ru_utime + one.ru_stime for one in usages), max(one.ru_maxrss for one in usages) / 1024)


def ratio(pairs):
    """The median of second over first, and that as text with the lowest and highest."""
    ratios = sorted(second / first for first, second in pairs)
    digits = 2 if (middle := statistics.median(ratios)) >= 0.1 else 3
    return middle, f"{middle:.{digits}f} ({ratios[0]:.{digits}f} to {ratios[-1]:.{digits}f})"


@contextlib.contextmanager
def with_released():
    """The sources of the released commit and of this one, for `cost`."""
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("This needs Linux, to count the time of detached processes.")
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.run(["git", "archive", RELEASED, "src"], cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
        sources = Path(scratch, "src"), ROOT.resolve() / "src"
        subprocess.run([sys.executable, "-m", "compileall", "-q", *sources], check=True)
        yield sources


def show(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 0.1 else f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def typical(times):
    return show(statistics.median(times))


class Table:
    """Printed row by row, and then written between its markers in the page."""

    def __init__(self, name, *titles):
        self._name, self._lines, self.missed = name, [], False
        self.add(*titles)
        self.add(*["---"] * len(titles))

    def add(self, *cells):
        self._lines.append(f"| {' | '.join(cells)} |")
        print(self._lines[-1], flush=True)

    def target(self, words, met):
        self.missed |= not met
        return words if met else f"**missed:** {words}"

    def ratio(self, ours, theirs, most):
        """The cells of a ratio and its target, from the times of each round."""
        middle, text = ratio(zip(theirs, ours, strict=True))
        return text, self.target(f"at most {most:g}", middle <= most) if most else ""

    def publish(self):
        """Returns the exit status."""
        machine = (
            f"{platform.system()}, {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
        )
        page = PAGE.read_text()
        for name, text in ((self._name, "\n".join(self._lines)), ("machine", f"Measured on {machine}.")):
            old = re.search(rf"(?s)<!-- {name} -->\n(.*?)<!-- /{name} -->", page)
            page = f"{page[: old.start(1)]}\n{text}\n\n{page[old.end(1) :]}"
        PAGE.write_text(page)
        return int(self.missed)
