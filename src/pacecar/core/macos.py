"""Asks macOS what Linux tells in /proc. Elsewhere, each function returns nothing."""

from __future__ import annotations

import functools
import struct
import sys
from typing import Any

# struct rusage_info_v0 of <sys/resource.h>: a UUID and ten counters, of which the eighth is ri_phys_footprint.
_RUSAGE = struct.Struct("16s10Q")


@functools.cache
def _library() -> Any:
    if sys.platform != "darwin":
        return None
    import ctypes

    return ctypes.CDLL(None)


def sysctl(name: str) -> str:
    if not (library := _library()):
        return ""
    import ctypes

    text, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    failed = library.sysctlbyname(name.encode(), text, ctypes.byref(size), None, ctypes.c_size_t(0))
    return "" if failed else text.value.decode(errors="replace")


def footprint(pid: int) -> int:
    """Return a process's memory as Activity Monitor counts it, which leaves out the files that it has mapped."""
    if not (library := _library()):
        return 0
    import ctypes

    usage = ctypes.create_string_buffer(_RUSAGE.size)
    return 0 if library.proc_pid_rusage(pid, 0, usage) else int(_RUSAGE.unpack(usage.raw)[8])
