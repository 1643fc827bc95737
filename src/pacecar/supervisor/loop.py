"""The supervisor's main loop: take the batch over, run it to its end, and leave."""

from __future__ import annotations

import contextlib
import importlib
import select
import time
import traceback
from collections.abc import Callable

from pacecar.core import processes
from pacecar.core.debug_log import Logger
from pacecar.core.errors import PacecarError, cannot_write, is_disk_full
from pacecar.core.folder import Folder
from pacecar.core.plan import Pool
from pacecar.core.state import OPEN, State, Worker
from pacecar.engines.base import Engine
from pacecar.store import plans, readiness
from pacecar.store.batch_state import BatchState
from pacecar.supervisor import installation, ownership, requests
from pacecar.supervisor.appends import Appends
from pacecar.supervisor.dispatch import Dispatcher
from pacecar.supervisor.ownership import Ownership, Superseded
from pacecar.supervisor.postprocessor_client import Postprocessing
from pacecar.supervisor.requests import LINGER_SECONDS, RevisionChannel
from pacecar.supervisor.searcher_client import SearcherClient
from pacecar.supervisor.workers import WorkerManager

_log = Logger(__name__)

TICK = 0.1
_TRANSFER_PAUSE = 0.01
_PAUSE_PER_WORKER = 20e-6  # seconds between turns for each polled worker, since a turn reads them all


class Supervisor:
    def __init__(
        self, ownership: Ownership, make_engine: Callable[[Pool], Engine], channel: RevisionChannel | None
    ) -> None:
        self._ownership, self._folder, self._channel = ownership, ownership.folder, channel
        ownership.take_over()
        self._batch = BatchState(self._folder, ownership.ledger.state)
        self._state = self._batch.state
        self.manager = WorkerManager(self._batch, ownership.number, make_engine)
        self._transfers = self.manager.transfers
        self._postprocessing = Postprocessing(self._batch, self.manager.ingester)
        self.postprocessor = self._postprocessing.postprocessor
        self.searcher, self._appends = SearcherClient(self._batch), Appends(self._batch)
        self._dispatcher: Dispatcher | None = None  # of the revision in force
        self._stopping = False

    def catch_up(self) -> None:
        """Accept what ended while no supervisor ran, before a new revision decides what is left to do."""
        if damaged := self._ownership.ledger.damaged:
            self._batch.record(State.on_warn, message=f"{damaged} is damaged; what it lost was run again")
        if self._ownership.number > 1:
            ownership.end_workers(self._batch)
        leftovers = self._transfers.leftovers()
        self.manager.adopt(plans.newest(self._folder), self._await_transfers)
        self.manager.ingester.reopen_lost_passes()
        self._transfers.discard([*leftovers, *ownership.stray_files(self._batch)])
        self._revise()
        self._appends.take(check_owner=False)
        self._batch.queue_ready(time.time(), thorough=True)
        self._recall_unwanted()
        self._apply_requests()
        self._postprocessing.prepare()
        self._write()

    def run(self) -> None:
        """Take turns until every task has ended."""
        woken: set[int] = set()
        ticked = 0.0
        while True:
            if tick := time.monotonic() - ticked >= TICK:
                ticked = time.monotonic()
            if self.turn(woken, tick):
                return
            woken = self._wait()

    def turn(self, woken: set[int], tick: bool) -> bool:
        """Read, decide, write the ledger, and only then send. Return True when only the batch's end is left."""
        if not processes.is_installed():
            installation.wait_until_back(self._ownership.check)
        transferred = self._finish_transfers()
        self.manager.listen(woken)
        self.postprocessor.listen()
        if self.searcher.listen() | self._appends.take(check_owner=tick):
            self._recall_unwanted()
        if tick:
            self._ownership.check()
            self._apply_requests()
        if tick or transferred or self._batch.unwritten:
            self._advance()
        changed = bool(self._batch.unwritten)
        self._write()
        for handle in self.manager.handles.values():
            handle.flush()
        if changed or tick:
            self.searcher.wake()
        if (self._stays or not self.manager.handles) and self._work_has_ended and self._postprocessing.conclude():
            return True
        self._write()
        self.postprocessor.send()
        return False

    def await_step(self) -> bool:
        """End the batch but keep its workers, and wait for an RL loop's next step. Tell whether to go on."""
        if not self._channel or not self._channel.open:
            return False
        self._end()
        deadline = time.monotonic() + LINGER_SECONDS
        while self._channel.open and not self._channel.take(TICK, time.monotonic() > deadline):
            self._ownership.check()
        self._revise()
        return True

    @property
    def _work_has_ended(self) -> bool:
        return not (self._state.any(*OPEN) or self._batch.is_open or self.searcher.busy)

    @property
    def _stays(self) -> bool:
        return bool(self._channel and self._channel.open)

    def end(self) -> None:
        """Clean up, record the batch's end, and wait for any post-processing that follows it."""
        self.searcher.close()
        self.manager.close(wait=True)
        self._await_transfers()
        self._transfers.tidy()
        self._await_transfers()
        self._write()
        self._ownership.sync()  # an inline batch's caller may exit the moment that it sees the end
        if self._state.ended is None:
            self._postprocessing.record_afterwards()
        if not self.postprocessor.busy:
            self.postprocessor.close()
        self._end()
        while self.postprocessor.busy:
            self._ownership.check()
            self.postprocessor.send()
            self._wait()
            self.postprocessor.listen()
        self._write()

    def _finish_transfers(self) -> bool:
        if self._transfers.background.unfinished:
            self._ownership.check()  # files are put in place only by the batch's owner
        return self._transfers.background.finish()

    def _await_transfers(self) -> None:
        while self._transfers.background.unfinished:
            time.sleep(_TRANSFER_PAUSE)
            self._finish_transfers()

    def _end(self) -> None:
        if self._state.ended is None:
            self._batch.record(State.on_end)
        self._write()

    def _revise(self) -> None:
        for revision in range(self._state.revision + 1, plans.newest(self._folder, max(1, self._state.revision)) + 1):
            self._batch.revise(revision)
        self._dispatcher, self._stopping = None, False

    def _advance(self) -> None:
        self._postprocessing.ask_about_attempts()
        self._batch.queue_ready(time.time())
        if (self._batch.failed_too_often or self._state.halted) and not self._stopping:
            self._stopping = True
            self.manager.recall(lambda worker: bool(worker.tasks))
        if self._dispatcher is None:
            self._dispatcher = self._new_dispatcher()
        self._dispatcher.dispatch()
        if not self._stays and self._work_has_ended:
            for handle in list(self.manager.handles.values()):
                self.manager.release(handle)

    def _new_dispatcher(self) -> Dispatcher:
        module, name = self._batch.kind.dispatcher.split(":")
        dispatcher: type[Dispatcher] = getattr(importlib.import_module(module), name)
        return dispatcher(self._batch, self.manager, self._write)

    def _recall_unwanted(self) -> None:
        self.manager.recall(lambda worker: any(self._unwanted(worker, task) for task in worker.tasks))

    def _unwanted(self, worker: Worker, task: int) -> bool:
        """Tell whether a task must be recalled from its worker: it is held, cancelled or outdated."""
        state = self._state
        reopened = worker.revision < state.opened[task] and task not in state.running
        needy = worker.revision < state.revision and readiness.unmet_needs(
            state, self._batch.plan, self._batch.plan.job(task)
        )
        return bool(state.holds[task] or task in state.cancelling or task in state.outdated or reopened or needy)

    def _apply_requests(self) -> None:
        if paths := requests.apply(self._batch):
            self._recall_unwanted()
            self._write()
            for handle in self.manager.handles.values():
                handle.flush()
            for path in paths:
                path.unlink(missing_ok=True)

    def _write(self) -> None:
        for event in self._batch.unwritten if self._batch.unwritten and _log.enabled else ():
            hidden = ("e", "t", "message") if event["e"] == "warn" else ("e", "t")  # a warning may name a recipient
            _log.debug("%s %s", event["e"], {key: value for key, value in event.items() if key not in hidden})
        self._ownership.write(self._batch.unwritten, self.manager.on_other_hosts)

    def _wait(self) -> set[int]:
        poll, seconds = select.poll(), _TRANSFER_PAUSE if self._transfers.background.unfinished else TICK
        least = max(0.005, len(self.manager.handles) * _PAUSE_PER_WORKER)
        seconds = min(seconds, self._appends.pause) if self._batch.is_open else seconds
        if self.searcher.link:
            poll.register(self.searcher.link.socket.fileno(), select.POLLIN)
        if self.postprocessor.socket:
            poll.register(self.postprocessor.socket.fileno(), select.POLLIN)
        for handle in self.manager.handles.values():
            if handle.wakeup and handle.wakeup.connected:
                poll.register(handle.wakeup.socket.fileno(), select.POLLIN)
            elif handle.wakeup:  # it is exiting
                seconds = 0.002
            else:
                seconds = min(seconds, max(least, handle.read_at - time.monotonic()))
        return {fd for fd, _ in poll.poll(seconds * 1000)}


def supervise(
    folder: Folder,
    make_engine: Callable[[Pool], Engine],
    channel: RevisionChannel | None,
    ready: Callable[[str], None],
    before_end: Callable[[], None] = lambda: None,
) -> None:
    """Run a batch to its end. Only an inline batch has a `channel`.

    `ready` is called once: with an empty string when the batch has been taken over, or else with the reason.
    """
    ownership = supervisor = None
    message, answered = "it stopped", False
    try:
        ownership = Ownership(folder, inline=channel is not None)
        _log.debug("supervisor %d has claimed batch %s", ownership.number, folder.id)
        ownership.keep_beating()
        supervisor = Supervisor(ownership, make_engine, channel)
        supervisor.catch_up()
        answered = True
        ready("")
        supervisor.run()
        while supervisor.await_step():
            supervisor.run()
        before_end()
        supervisor.end()
    except Superseded:
        message = ""
    except Exception as error:
        message = _explain(error, folder)
        if supervisor and not folder.header.exists():  # the folder was deleted, so nobody could ever stop them
            supervisor.manager.kill_all()
    finally:
        if channel:
            channel.close()
        for handle in supervisor.manager.handles.values() if supervisor else ():
            with contextlib.suppress(OSError):
                handle.disconnect()
        if supervisor:
            supervisor.manager.close(wait=False)
            supervisor.postprocessor.close()
            supervisor.searcher.close()
        before_end()
        if ownership:
            ended = ownership.ledger.state.ended is not None
            why = message or "another supervisor took over"
            _log.debug("supervisor %d leaves: %s", ownership.number, "the batch has ended" if ended else why)
            ownership.leave(why)
        if not answered:
            ready(message)


def _explain(error: Exception, folder: Folder) -> str:
    if isinstance(error, OSError) and is_disk_full(error):
        return cannot_write(error, folder.path)
    if isinstance(error, PacecarError):
        return str(error)
    with contextlib.suppress(OSError), folder.own_log.open("a") as log:
        traceback.print_exc(file=log)
    return f"it failed with {error!r}; see {folder.own_log}"
