"""Keeps a comparison's report in the folders of its two batches, for the dashboard."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypedDict

from pacecar.automation.against.evidence import GateComparison
from pacecar.core import journal
from pacecar.core.folder import Folder
from pacecar.core.processes import ProcessIdentity

_NAME = "comparison.json"


class Report(TypedDict):
    """What `pacecar run --against --json` prints."""

    name: str
    against: str
    passed: bool
    exit_status: int
    compared: int  # how many gates got an interval
    base: dict[str, Any]  # `commit` and `batch`
    branch: dict[str, Any]  # those and `dirty`
    gates: list[GateComparison]
    dropped: list[dict[str, str]]  # the `job` and `metric` of each gate that only the base has
    suite: dict[str, Any]  # the status of the working tree's first run


class Check(NamedTuple):
    """A report, which is a verdict only once its state is `finished`."""

    report: Report
    state: Literal["running", "cancelled", "finished"]

    def is_branch(self, batch: str) -> bool:
        """Tell the batch that the verdict is about from the base's."""
        return bool(self.report["branch"]["batch"] == batch)


def save(folders: Iterable[Folder], check: Check) -> None:
    data = json.dumps(check._asdict() | {"process": ProcessIdentity.of(os.getpid())}).encode()
    for folder in folders:
        with contextlib.suppress(OSError):  # the comparison does not depend on it
            journal.replace(folder.path / _NAME, data)


def load(folder: Folder) -> Check | None:
    try:
        data = json.loads((folder.path / _NAME).read_bytes())
    except (OSError, ValueError):
        return None
    died = data["state"] == "running" and ProcessIdentity(*data["process"]).alive() is False
    return Check(data["report"], "cancelled" if died else data["state"])
