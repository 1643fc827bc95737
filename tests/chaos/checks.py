"""The promises, as assertions on what a reader of the batch folder sees."""

import time

import pacecar
from pacecar.core.state import FINAL, PASSED
from pacecar.store.batch_view import BatchView
from pacecar.store.task_view import TaskView


def outcomes(header, workload):
    """Of the tasks that have ended: a pass's number, or else the state. A pass whose record is gone is none."""
    view = BatchView(header)
    unproven, found = set(view.lost_passes()), {}
    if view.plan.rounds:  # a score stands or falls with its rollout
        unproven |= {view.plan.rounds[0].scorer(task) for task in unproven}
    for task in (TaskView(view, index) for index, code in enumerate(view.state.codes) if code in FINAL):
        passes = sum(attempt.state == "passed" for attempt in task.attempts)
        assert passes == (task.code == PASSED), f"task {task.index} is {task.state} with {passes} accepted passes"
        if task.index not in unproven:
            found[task.index] = workload.number(task) if passes else f"{task.state} ({task.cause}): {task.reason}"
    return found


def damage_is_reported(header, lost):
    """By the batch's status, or else to whoever asks for a lost result. `lost` has the outcomes as they were."""
    batch, plan = pacecar.load(header.folder.id), BatchView(header).plan
    # The score of a lost rollout will be made again, but until then it may still be read.
    scores = {plan.rounds[0].scorer(index) for index in lost if index < plan.rounds[0].middle} if plan.rounds else ()
    for index in () if "damaged" in " ".join(batch.status()["warnings"]) else lost:
        try:
            said = repr(value := batch[index].result(timeout=0))
            if index in scores and value["number"] == lost[index]:
                continue
        except (pacecar.PacecarError, TimeoutError) as error:
            said = str(error)
        assert "damaged" in said, f"the outcome of task {index} was lost in silence: {said}"


class Accepted:
    """Every outcome that has been seen, and since when."""

    def __init__(self, workload, also_sound=()):
        self._workload, self._also_sound = workload, also_sound
        self.outcomes, self.since = {}, {}

    def look(self, header):
        now, witnesses = outcomes(header, self._workload), self._workload.witnessed()
        for index, was in self.outcomes.items():
            assert now.get(index) == was, f"task {index} was accepted as {was}, and is now {now.get(index)}"
        for index, outcome in now.items():
            if isinstance(outcome, int):
                assert not self._workload.must_fail(index), f"false pass: task {index} cannot pass"
                assert (index, outcome) in witnesses, f"false pass: that try of task {index} never got to its end"
            else:
                expected = self._workload.must_fail(index) or outcome.startswith(self._also_sound)
                assert expected, f"task {index} is sound, and yet {outcome}"
            self.since.setdefault(index, time.monotonic())
        self.outcomes = now

    def keep_only(self, kept):
        """Returns since when each of the others had been known."""
        lost = [self.since.pop(index) for index in self.outcomes if kept.get(index) != self.outcomes[index]]
        self.outcomes = {index: outcome for index, outcome in self.outcomes.items() if index in self.since}
        return lost
