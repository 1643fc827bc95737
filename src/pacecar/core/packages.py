"""Lists a Python's installed packages, and digests what a job's environment is built from."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pacecar.core.journal import to_json
from pacecar.core.plan import Environment


def installed(python_version: str, import_path: Iterable[str]) -> dict[str, str]:
    """Return the installed versions. They are read from folder names, which is far quicker than from metadata."""
    versions = {"python": python_version.split()[0]}
    for folder in (entry for entry in import_path if entry.endswith("-packages")):
        with contextlib.suppress(OSError):
            for match in filter(None, (re.fullmatch(r"(.+?)-(\d.*)\.dist-info", name) for name in os.listdir(folder))):
                versions.setdefault(match[1].lower().replace("_", "-"), match[2])
    return dict(sorted(versions.items()))


def digest(environment: Environment, cwd: str) -> str:
    """Digest the environment with its files as they are now. Where the working folder lies is no part of it."""
    contents = []
    for name in environment.files:
        with Path(cwd, name).open("rb") as file:
            contents.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashlib.sha256(to_json([environment.python, sorted(environment.packages), contents])).hexdigest()[:16]
