"""The calls that only macOS has, against a C library with the same declarations as its headers."""

import ctypes
import fcntl
import os
import subprocess

import pytest
from helpers import write

from pacecar.core import hardware, journal, macos, processes
from pacecar.worker import attempt

LIBRARY = """
    #include <stdint.h>
    #include <string.h>
    struct usage {
        uint8_t uuid[16];
        uint64_t user, system, idle, interrupts, pageins, wired, resident, footprint, start, end;
    };
    int proc_pid_rusage(int pid, int flavor, struct usage *found) {
        *found = (struct usage) {.resident = 8000, .footprint = 300};
        return flavor;
    }
    int sysctlbyname(const char *name, void *value, size_t *size, void *new, size_t new_size) {
        const char *text = strcmp(name, "machdep.cpu.brand_string") ? "BOOT-2" : "Apple M2 Pro";
        *size = strlen(strcpy(value, text)) + 1;
        return 0;
    }
"""


@pytest.fixture
def mac(monkeypatch):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "system.so", write("system.c", LIBRARY)], check=True)
    monkeypatch.setattr(macos, "_library", lambda: ctypes.CDLL("./system.so"))

    def no_proc(*given, **options):
        raise FileNotFoundError

    monkeypatch.setattr(hardware, "open", no_proc, raising=False)
    monkeypatch.setattr(processes.Path, "read_text", no_proc)
    monkeypatch.setattr(processes.Path, "read_bytes", no_proc)
    processes.machine.cache_clear()
    yield
    monkeypatch.undo()
    processes.machine.cache_clear()


@pytest.mark.slow
def test_the_chip_the_boot_and_memory_without_mapped_files_are_known(mac):
    assert hardware.describe()["cpu"] == "Apple M2 Pro"
    host = os.uname().nodename
    assert processes.machine() == f"{host}|BOOT-2|"
    assert processes.ProcessIdentity(f"{host}|BOOT-1|", os.getpid(), "").alive() is False
    assert processes.ProcessIdentity(f"{host}||", os.getpid(), "").alive() is None  # as the first release stored it
    assert attempt._proportional_memory([processes.look_up(os.getpid())] * 2, b"Pss_Anon") == 600


def test_a_sync_reaches_past_the_drives_cache_where_the_file_system_can(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append("fsync"))
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "fcntl", lambda fd, command: calls.append(command))
        journal.sync_path(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "F_FULLFSYNC", 9999)  # which no file system knows
        journal.sync_path(tmp_path)
    assert calls == [51, "fsync"]
