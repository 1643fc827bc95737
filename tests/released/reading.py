"""What the commands say of a stored home. Asked once when it was made, and again by every later version."""

import contextlib
import io
import json
from pathlib import Path

from pacecar.cli.main import cli

BATCHES = ("sweep", "nightly", "quiz", "loop", "edited", "search", "open", "cut-off")
BATCHES += ("pruned", "agent", "two/one", "delivered", "watched", "long")
# Their answers do not depend on the day, so every value must stay.
VALUES = [
    *(f"{command} {batch}" for batch in BATCHES for command in ("status", "tasks")),
    *("logs sweep", "logs nightly", "logs edited"),
    "logs sweep 1 --attempt 1",
    "compare nightly~1 nightly",
    "compare quiz other-quiz",
    *("status two", "compare two/one two/same"),
    "triage sweep",
    "export",
]
# Of these only the keys must stay. They go in this order, since some change the home.
KEYS = [
    *("ls", "files nightly train[size=1]", "queue --days 3650", "wait sweep", "best search"),
    *("history", "history nightly", "history nightly train[size=2]", "history removed", "history quiz"),
    *("metrics numbers.csv", "explain failure.log", "import numbers.csv --name past --task job"),
    *("accept nightly", "snooze nightly train --until 3d", "tick", "run --dry-run", "run --detach", "wait last"),
    *("retry last", "hold last", "release last", "cancel last", "resume last"),
    *("gc --older-than 0 --dry-run", "rm last", "doctor"),
]


def prepare():
    """The files that those commands name."""
    Path("numbers.csv").write_text("date,loss\n2025-01-01,2\n2025-01-02,1\n")
    Path("failure.log").write_text("ValueError: no\n")
    Path("pacecar.yaml").write_text('{name: small, schedule: "0 0 29 2 *", jobs: {job: {run: "true"}}}')


def ask(command):
    """The objects that it prints."""
    with contextlib.redirect_stdout(out := io.StringIO()), contextlib.suppress(SystemExit):
        cli.main([*command.split(), "--json"])
    assert out.getvalue(), f"`pacecar {command}` printed nothing"
    return list(map(json.loads, out.getvalue().splitlines()))


def leaves(value, path=""):
    """Each value by its path. An object may gain keys, so these are compared as subsets."""
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else None
    if parts is None:
        return {path: value}
    found = {f"{path}#": len(value)} if isinstance(value, list) else {}
    return found | {
        name: leaf for key, part in parts if key != "folder" for name, leaf in leaves(part, f"{path}/{key}").items()
    }


def keys(value, path=""):
    if isinstance(value, list):
        return {name for part in value for name in keys(part, path)}
    parts = value.items() if isinstance(value, dict) else ()
    return {name for key, part in parts for name in (f"{path}/{key}", *keys(part, f"{path}/{key}"))}
