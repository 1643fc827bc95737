"""What this machine has: its CPU and GPU models, and the limits and out-of-memory kills of this process's cgroups."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from pacecar.core import macos

_EVERY_GPU = "*"


def describe() -> dict[str, str]:
    if own := os.environ.get("PACECAR_HARDWARE"):
        return {"named": own}
    return {"cpu": _cpu(), "gpu": ", ".join(sorted(set(_gpus())))}


def for_task(machine: dict[str, str], gpus: float | None) -> str:
    """Name the hardware that matters to a task. With GPUs the CPU is left out, since a cluster's nodes differ in it."""
    if "named" in machine:
        return machine["named"]
    if gpus and machine["gpu"]:
        return f"{gpus:g} x {machine['gpu']}"
    return " + ".join(filter(None, [machine["cpu"], "" if gpus == 0 else machine["gpu"]]))


def _cpu() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        if model := re.search(r"(?m)^(?:model name|CPU part)\s*: (.+)", file.read(2048)):
            return " ".join(re.sub(r"\((R|TM)\)", "", model[1]).split())
    return macos.sysctl("machdep.cpu.brand_string") or os.uname().machine


def _gpus() -> list[str]:
    with contextlib.suppress(OSError):
        texts = [Path(path).read_text(errors="replace") for path in glob.glob("/proc/driver/nvidia/gpus/*/information")]
        if models := [model.strip() for text in texts for model in re.findall(r"(?m)^Model:(.+)", text)]:
            return models
    return [name for (name,) in query_gpus("name")] if shutil.which("nvidia-smi") else []


def query_gpus(*fields: str) -> list[list[str]]:
    """Ask nvidia-smi for a row about each GPU. Return no rows if the tool is missing, fails or hangs."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in done.stdout.decode(errors="replace").splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def granted_gpus(env: Mapping[str, str]) -> list[str]:
    """Return the names of the GPUs that a task with this environment was given."""
    if "CUDA_VISIBLE_DEVICES" in env:
        return env["CUDA_VISIBLE_DEVICES"].split(",")
    # A container sees only its own GPUs, and numbers them afresh. Some device plugins set no variable.
    named = env.get("NVIDIA_VISIBLE_DEVICES", "")
    if named.startswith("GPU-"):
        return named.split(",")
    return [_EVERY_GPU] if named or "KUBERNETES_SERVICE_HOST" in env else []


def is_gpu(name: str, index: str, uuid: str) -> bool:
    """Tell whether a name from `granted_gpus` means this GPU. CUDA accepts the start of a UUID."""
    return name in (index, _EVERY_GPU) or (name.startswith("GPU-") and uuid.startswith(name))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


@functools.cache
def _cgroup_folders(controller: str) -> list[Path]:
    """Return this process's group for the controller, then the groups above it, whose limits bind it too."""
    groups = {}
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), group))
    version_one = controller in groups
    for line in _read(Path("/proc/self/mountinfo")).splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, options = filesystem.split()[0], filesystem.split()[-1].split(",")
        if (kind == "cgroup" and controller in options) if version_one else kind == "cgroup2":
            root, top = mount.split()[3:5]
            below = os.path.relpath(groups.get(controller if version_one else "", "/"), root)
            own = Path(top) if below.startswith("..") else Path(top, below)
            return [folder for folder in (own, *own.parents) if folder.is_relative_to(top)]
    return []


def cgroup_cpu_limit() -> float | None:
    limits = []
    for folder in _cgroup_folders("cpu"):
        text = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
        with contextlib.suppress(ValueError):  # "max", or no such file
            quota, period = map(int, text.split())
            if quota > 0:
                limits.append(quota / period)
    return min(limits, default=None)


def cgroup_memory_limit() -> int | None:
    names = ("memory.max", "memory.limit_in_bytes")
    texts = [_read(folder / name).strip() for folder in _cgroup_folders("memory") for name in names]
    return min((int(text) for text in texts if text.isdigit()), default=None)


_last_count = (0, float("-inf"))


def oom_kills(max_age: float = 0.0) -> int:
    """Count the processes that the kernel has killed for memory: in this group, or else on the machine."""
    global _last_count
    if time.monotonic() - _last_count[1] >= max_age:
        _last_count = _count_kills(), time.monotonic()
    return _last_count[0]


def _count_kills() -> int:
    files = [
        folder / name for folder in _cgroup_folders("memory")[:1] for name in ("memory.events", "memory.oom_control")
    ]
    for file in (*files, Path("/proc/vmstat")):
        if match := re.search(r"^oom_kill (\d+)", _read(file), re.MULTILINE):
            return int(match[1])
    return 0
