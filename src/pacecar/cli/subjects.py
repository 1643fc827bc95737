"""What `status`, `wait` and `cancel` act on: one batch, or all those of an evaluation of several rollouts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from pacecar.cli import arguments
from pacecar.store import home, siblings
from pacecar.store.batch_view import BatchView

if TYPE_CHECKING:
    from pacecar.client.siblings import Siblings


class Subject(NamedTuple):
    views: list[BatchView]
    whole: Siblings | None = None
    own: BatchView | None = None  # the batch whose keys its status has, if the reference is also one batch's

    @classmethod
    def of(cls, view: BatchView) -> Subject:
        return cls([view], own=view)

    def failure(self) -> str | None:
        """Say why it has not passed, whatever its batches did."""
        if self.whole is not None and (removed := siblings.removed(self.views[0].folder)):
            return f"the batch of {', '.join(removed)} has been removed, so the whole cannot pass"
        if (view := self.views[0]).header.kind == "comparison":
            from pacecar.automation.against import report, stored

            check = stored.load(view.folder)
            if check and check.is_branch(view.id) and check.state == "finished" and not check.report["passed"]:
                return f"{check.report['name']} {report.outcome(check.report)[0]} {check.report['against']}"
        return None

    def note_failure(self) -> str | None:
        if failure := self.failure():
            arguments.note(f"pacecar: {failure}.")
        return failure

    def status(self) -> dict[str, Any]:
        own = self.own.status() if self.own else {}
        status = own if self.whole is None else own | self.whole.status() | {"name": own.get("name", self.whole.name)}
        return status | {"passed": False, "reason": failure} if (failure := self.failure()) else status


def find(reference: str) -> Subject:
    """Open what a reference stands for. `last` brings the batches that were submitted with the last one."""
    several, last = home.find_several(reference), None
    if not several:
        last = home.find(reference)
        if reference != "last" or not (call := siblings.call_of(last.folder)):
            return Subject.of(BatchView(last))
        several = siblings.batches_of(call, home.headers())
    from pacecar.client.siblings import Siblings

    views = list(map(BatchView, several.values()))
    own = next((view for view in views if last and view.id == last.folder.id), None)
    return Subject(views, Siblings(reference, several), own)
