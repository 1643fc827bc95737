"""The sync agent: it runs an ordinary agent on a folder of its own, and stays until all that is copied back."""

from __future__ import annotations

import fcntl
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, TypeVar

from pacecar.core import messages, processes
from pacecar.core.debug_log import Logger
from pacecar.core.folder import SUBFOLDERS, Folder
from pacecar.worker.context import kill_leftovers
from pacecar.worker.mailbox import Wakeup
from pacecar.worker.remote.chirp import Chirp
from pacecar.worker.remote.relay import BRIDGE_LOCK, Relay, RemoteStore, StoreUnreachable
from pacecar.worker.remote.transfer import Downloader, Uploader

T = TypeVar("T")

_log = Logger(__name__)
ENVIRONMENT = "environment.json"  # HTCondor brings it; it is deleted as soon as it is read
_SIGTERM_TIMEOUT_SECONDS = 60.0  # after SIGTERM, when the engine is about to kill us anyway
_AGENT_SILENCE_SECONDS = 1.5 * messages.BEAT_SECONDS


class SyncConfig(TypedDict):
    """What `engines/bundle.py` passes to `main`, as JSON. Queued jobs hold these keys, so they must not change."""

    batch: str
    worker: str
    link: Literal["chirp", "relay"]
    shared: bool  # the job sees the batch folder after all, so the agent runs on that
    linger: float
    checkpoint_interval: float
    folder: NotRequired[str]  # the batch folder's path, for Chirp


class SyncAgent:
    def __init__(self, store: RemoteStore, folder: Folder, config: SyncConfig, granted: str) -> None:
        self._store, self._folder, self._config, self._granted = store, folder, config, granted
        self._worker = config["worker"]
        self._on_demand = isinstance(store, Chirp)
        self._downloader = Downloader(store, folder, self._worker)
        self._uploader = Uploader(store, folder, self._worker, self._downloader, meanwhile=self._forward_inbox)
        self._wakeup: Wakeup | None = None
        self._agent: subprocess.Popen[bytes] | None = None
        self._timeout = config["linger"]
        self._watch_request: bytes | None = None
        self._in_outage = self._cut_off = False
        self._watched_at = -messages.WATCHED_SECONDS

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._on_term)
        scratch = os.getcwd()
        try:
            if os.path.exists(BRIDGE_LOCK):
                threading.Thread(target=self._watch_bridge, daemon=True, name="pacecar-bridge").start()
            return self._run_agent()
        finally:
            if self._cut_off:  # the scratch folder's owner has died
                shutil.rmtree(scratch, ignore_errors=True)

    def _watch_bridge(self) -> None:
        """Stop the worker once nothing can reach it. Ray leaves a dead actor's children if its raylet died first."""
        lock = os.open(BRIDGE_LOCK, os.O_RDONLY)  # held to the end, so that no other actor deletes the folder
        fcntl.flock(lock, fcntl.LOCK_SH)
        self._cut_off = True
        os.kill(os.getpid(), signal.SIGTERM)

    def _run_agent(self) -> int:
        env = os.environ | self._retry(self._store.environment)
        near, far = socket.socketpair()
        mode = "apart" if self._on_demand else "cluster"
        arguments = (str(self._folder.path), self._worker, self._granted, mode, str(far.fileno()))
        self._retry(self._downloader.step)
        with far:
            command = processes.python_command("pacecar.worker.agent", *arguments)
            self._agent = subprocess.Popen(command, env=env, pass_fds=[far.fileno()], stdin=subprocess.DEVNULL)
        self._wakeup = Wakeup(near)
        self._sync(self._agent, self._wakeup)
        self._wakeup = None
        kill_leftovers(self._folder, self._worker)
        if _log.enabled and self._folder.own_log.exists():  # the runners' lines, in a folder that is about to go
            sys.stderr.write(self._folder.own_log.read_text(errors="replace"))
        _log.debug("the agent has ended with status %d; the sync agent uploads what is left", self._agent.returncode)
        self._retry(self._uploader.finish)
        return self._agent.returncode if self._agent.returncode >= 0 else 128 - self._agent.returncode

    def _on_term(self, number: int, frame: object) -> None:
        self._timeout = _SIGTERM_TIMEOUT_SECONDS
        if self._agent is None:
            sys.exit(128 + number)
        self._agent.terminate()

    def _sync(self, agent: subprocess.Popen[bytes], wakeup: Wakeup) -> None:
        """Copy in both directions until the agent exits."""
        busy = needed = copied = metrics_at = heard = time.monotonic()
        while agent.poll() is None:
            now = time.monotonic()
            due = now - copied > self._config["checkpoint_interval"]
            try:
                if self._forward_inbox():
                    busy = now
                holding = bool(self._downloader.held)
                if self._uploader.step(live_output=due or self._is_watched(now)):
                    heard = now
                needed = time.monotonic() if holding else needed  # a long transfer is not idleness
                if due:
                    self._uploader.send_checkpoints()
                    copied = time.monotonic()
                if (began := time.monotonic()) >= metrics_at:
                    self._uploader.send_metric_files()
                    metrics_at = began + max(0.3, 10 * (time.monotonic() - began))
                self._log_outage(None)
            except StoreUnreachable as error:
                self._log_outage(error)
                time.sleep(0.2)
            if now - heard > _AGENT_SILENCE_SECONDS:  # the batch would wait for ever for a stopped agent
                agent.send_signal(signal.SIGCONT)
                heard = now
            needed = max(needed, busy, now if self._downloader.held else 0)
            if now - needed > messages.IDLE_SECONDS:
                _log.debug("the sync agent dismisses worker %s, which has been idle for too long", self._worker)
                self._downloader.dismiss()
                needed = now
            pause = min(1.0 if self._on_demand else 0.3, 0.02 + (now - busy) / 20)
            if select.select([wakeup.socket], [], [], pause)[0]:
                wakeup.clear()
                time.sleep(0.01)

    def _forward_inbox(self) -> bool:
        """Pass new messages on to the agent, if it still runs. Tell whether there were any."""
        if self._wakeup is None or not self._downloader.step():
            return False
        self._wakeup.send()
        return True

    def _is_watched(self, now: float) -> bool:
        """Return whether to upload live output. Through Chirp that happens only after a viewer has asked for it."""
        if not self._on_demand:
            return True
        request = self._store.read(self._folder.name_of(self._folder.watched(self._worker)), 0, 64)
        if request != self._watch_request:
            self._watch_request, self._watched_at = request, now
        return now - self._watched_at < messages.WATCHED_SECONDS

    def _retry(self, action: Callable[[], T]) -> T:
        """Repeat the action while the batch folder is out of reach, and exit if that lasts too long."""
        began = time.monotonic()
        while True:
            try:
                result = action()
            except StoreUnreachable as error:
                self._log_outage(error)
                if self._cut_off:
                    sys.exit("the only connection to the batch folder is gone")
                if time.monotonic() - began > self._timeout:
                    sys.exit(f"the batch folder could not be reached for {self._timeout:g} seconds. {error}")
                time.sleep(0.2)
            else:
                self._log_outage(None)
                return result

    def _log_outage(self, error: StoreUnreachable | None) -> None:
        """Log when the batch folder goes out of reach, and when it is back."""
        if error and not self._in_outage:
            _log.debug("the sync agent waits for the batch folder: %s", str(error) or "no supervisor is connected")
        elif self._in_outage and not error:
            _log.debug("the sync agent has reached the batch folder")
        self._in_outage = error is not None


def main(config_json: str, granted: str) -> None:
    """Run a worker in a scratch folder."""
    config: SyncConfig = json.loads(config_json)
    environment = {}
    if os.path.exists(ENVIRONMENT):
        environment = json.loads(Path(ENVIRONMENT).read_bytes())
        os.unlink(ENVIRONMENT)
    if config["shared"]:
        command = processes.python_command(
            "pacecar.worker.agent", config["folder"], config["worker"], granted, "cluster"
        )
        os.execve(command[0], command, environment | dict(os.environ))
    folder = Folder(Path("batches", config["batch"]).absolute())
    for name in SUBFOLDERS:
        (folder.path / name).mkdir(parents=True)
    store = Chirp(config["folder"], environment) if config["link"] == "chirp" else Relay()
    if isinstance(store, Relay):
        store.keep_alive(folder.name_of(folder.inbox(config["worker"], 1)), messages.BEAT_SECONDS)
    sys.exit(SyncAgent(store, folder, config, granted).run())
