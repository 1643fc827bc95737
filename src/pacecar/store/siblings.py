"""Remembers which batches one call of `evaluate` made for several rollouts, so that its name finds them again."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypedDict

from pacecar.core import journal
from pacecar.core.errors import ConfigError
from pacecar.core.folder import Folder
from pacecar.store import plans

if TYPE_CHECKING:
    from pacecar.store.home import Header


class EvaluateCall(TypedDict):
    name: str | None
    created: float
    batches: list[list[str]]  # each key with its batch's id, in the caller's order


class NameOfSeveral(ConfigError):
    """One batch was asked for, by a name that stands for several."""

    def __init__(self, name: str, batches: Iterable[Header]) -> None:
        names = ", ".join(header.name for header in batches)
        super().__init__(f"{name} is an evaluation with a batch for each rollout. Name one of them: {names}.")


def save(name: str | None, batches: Mapping[str, Header]) -> None:
    """Write the list into each batch's folder, so that it lasts as long as any of them."""
    call = EvaluateCall(name=name, created=time.time(), batches=[[key, one.folder.id] for key, one in batches.items()])
    for header in batches.values():
        journal.replace(header.folder.siblings, journal.to_json(call))


def call_of(folder: Folder) -> EvaluateCall | None:
    """Return the call that made this batch, if that had several rollouts."""
    try:
        call: EvaluateCall = json.loads(folder.siblings.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return call


def batches_of(call: EvaluateCall | None, headers: Iterable[Header]) -> dict[str, Header]:
    """Return the call's batches that are among `headers`, by key."""
    by_id = {header.folder.id: header for header in headers}
    return {key: by_id[batch_id] for key, batch_id in call["batches"] if batch_id in by_id} if call else {}


def removed(folder: Folder) -> list[str]:
    """Return the keys of this batch's siblings that have been deleted."""
    pairs = call["batches"] if (call := call_of(folder)) else ()
    return [key for key, batch_id in pairs if not Folder(folder.path.with_name(batch_id)).header.exists()]


def named(name: str, headers: list[Header]) -> dict[str, Header]:
    """Return the batches that are left of the latest call of this name. `headers` are the home's, newest first.

    Return none if there was no such call, or if a single batch has had the name since.
    """
    calls = filter(None, (call_of(header.folder) for header in headers if header.name.startswith(f"{name}/")))
    latest = max((call for call in calls if call["name"] == name), key=lambda call: call["created"], default=None)
    single = next((header.folder for header in headers if header.name == name), None)
    if latest and single and plans.load(single, plans.newest(single)).created > latest["created"]:
        return {}
    return batches_of(latest, headers)
