"""The dashboard's tokens, which are kept in private files so that links and open tabs outlast a restart."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import secrets
import tempfile
from pathlib import Path
from typing import NamedTuple

from pacecar.core.errors import ConfigError, cannot_write, warn
from pacecar.store import home

_FOLDER = "dashboard"
_TOKEN = re.compile(r"[\w.~-]{16,}", re.ASCII)


class Tokens(NamedTuple):
    printed: str  # it allows all that the server does
    readers: tuple[str, ...] = ()  # these allow only reading


def choose(read_only: bool, renew: bool) -> Tokens:
    """Return the tokens that a server is to accept. With `renew`, replace both of the stored ones."""
    # Taken out of the environment, which the commands that are run from here inherit.
    given = os.environ.pop("PACECAR_TOKEN", "")
    if given and not _TOKEN.fullmatch(given):
        raise ConfigError("PACECAR_TOKEN must be 16 or more letters, digits, dashes or underscores.")
    if given and renew:
        raise ConfigError("--new-token changes the stored tokens, but PACECAR_TOKEN is used in their place. Unset it.")
    if given and not read_only and not is_read_only(given):
        return Tokens(given)
    try:
        folder = home.make(_FOLDER)
        if given and read_only:
            _mark(given).touch(0o600)
            return Tokens(given)
        full = _stored(folder / "token", renew)
        full = _stored(folder / "token", True) if is_read_only(full) else full
        _mark(reader := _stored(folder / "read-only-token", renew)).touch(0o600)
    except OSError as error:
        problem = cannot_write(error, home.home() / _FOLDER)
        if renew:
            raise ConfigError(f"The tokens were not changed: {problem}.") from None
        if given and read_only:
            warn(f"{problem}, so it is not on record that PACECAR_TOKEN is read-only. Use it only with --read-only.")
            return Tokens(given)
        warn(f"{problem}, so this token lasts only until the dashboard stops.")
        return Tokens(_new())
    if given:
        warn("PACECAR_TOKEN has been used with --read-only, so it can only read. The printed link has another token.")
    return Tokens(reader, (full,)) if read_only else Tokens(full, (given or reader,))


def is_read_only(token: str) -> bool:
    """Say whether a read-only dashboard has ever handed out this token."""
    return os.path.exists(_mark(token))


def _mark(token: str) -> Path:
    return home.home() / _FOLDER / f"used-read-only-{hashlib.sha256(token.encode()).hexdigest()[:32]}"


def _new() -> str:
    return secrets.token_urlsafe(24)


def _stored(path: Path, renew: bool) -> str:
    """Return the file's token. Write a new one first if there is none, or if other users could have seen it."""
    if not renew and path.exists():
        facts, token = path.stat(), path.read_text(errors="replace").strip()
        if facts.st_uid == os.geteuid() and not facts.st_mode & 0o077 and _TOKEN.fullmatch(token):
            return token
        warn(f"{path} was damaged, or open to other users, so it has a new token.")
        renew = True
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # which only its owner can read
        print(_new(), file=draft, flush=True)
        if renew:
            path.unlink(missing_ok=True)
        with contextlib.suppress(FileExistsError):  # another dashboard is starting, and its token will do
            os.link(draft.name, path)
    return path.read_text().strip()
