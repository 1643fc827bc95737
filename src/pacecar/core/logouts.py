"""Finds out whether systemd will end a user's processes, and so their batches, when they log out."""

from __future__ import annotations

import getpass
import shlex
import subprocess

_MANAGER = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")


def kills_processes() -> bool:
    """Apply the three settings as logind.conf(5) describes them."""
    command = ["busctl", "get-property", *_MANAGER, "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=10, check=True)
        (_, kills), (_, _, *only), (_, _, *spared) = map(shlex.split, done.stdout.splitlines())
        user = getpass.getuser()
    except (OSError, subprocess.SubprocessError, ValueError, KeyError):  # there is no logind
        return False
    return user not in (spared or ["root"]) and (user in only if only else kills == "true")
