"""Packs folders into zip files for transfer, and unpacks them. Only files and folders go in; links are followed.

Files keep their times, by which scripts choose their latest checkpoint, and the supervisor tells whether it advanced.
"""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

DAMAGE = (zipfile.BadZipFile, EOFError, RuntimeError, ValueError)  # what zipfile raises, by where the bad byte is


def walk(
    top: Path, name: str, above: tuple[Path, ...] = (), follow: Callable[[Path], bool] = bool
) -> Iterator[tuple[Path, str]]:
    """Yield `top` and everything under it, each with the name that it would have under `name`.

    A folder that cannot be read is yielded without its content. `above` are the real paths that led here.
    `follow` chooses among links.
    """
    if os.path.islink(top) and not follow(top):
        return
    if os.path.isfile(top):
        yield top, name
    elif os.path.isdir(top):
        real = top.resolve()
        if any(path.is_relative_to(real) for path in above):
            return  # a link that leads round in a circle
        yield top, name
        for entry in sorted(os.listdir(top)) if is_readable(top) else ():
            yield from walk(top / entry, os.path.join(name, entry), (*above, real), follow)


def is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK if path.is_dir() else os.R_OK)


def pack(archive: Path, entries: Iterable[tuple[Path, str]]) -> None:
    draft = archive.with_name(f".{archive.name}.{os.urandom(4).hex()}")
    try:
        with zipfile.ZipFile(draft, "w", strict_timestamps=False) as out:
            for path, name in entries:
                _add(out, path, os.fsencode(name).decode(errors="backslashreplace"))  # zip has only UTF-8
        draft.replace(archive)
    finally:
        draft.unlink(missing_ok=True)


def _add(out: zipfile.ZipFile, path: Path, name: str) -> None:
    if path.is_dir():
        out.write(path, name)
        return
    with path.open("rb") as file:  # first, so that NFS tells the true size
        entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
        entry.comment = b"%d" % os.fstat(file.fileno()).st_mtime_ns  # zip's own time is local, and to two seconds
        with out.open(entry, "w") as packed:
            shutil.copyfileobj(file, packed, 1 << 20)


def unpack(archive: Path, target: Path) -> None:
    """Replace `target` atomically with the archive's content. zipfile keeps every entry inside it."""
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    draft.mkdir(parents=True)
    try:
        with zipfile.ZipFile(archive) as source:
            for entry in source.infolist():
                path = source.extract(entry, draft)
                if not entry.is_dir() and entry.external_attr >> 16 & 0o100:
                    os.chmod(path, 0o755)
                if entry.comment.isdigit():
                    os.utime(path, ns=(int(entry.comment),) * 2)
        replace(draft, target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def replace(source: Path, target: Path) -> None:
    old = target.with_name(f".{target.name}.old")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(old, ignore_errors=True)
    if target.is_dir():
        target.rename(old)
    source.replace(target)
    shutil.rmtree(old, ignore_errors=True)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
