"""The supervisor's end of its examiner: a process for work that is slow, or needs more than the standard library."""

from __future__ import annotations

import contextlib
import json
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pacecar.core import processes
from pacecar.core.folder import Folder
from pacecar.core.journal import to_json

_TRIES = 3


@dataclass
class _Question:
    words: list[Any]
    then: Callable[[Any], None]  # gets None when no answer could be had
    tries: int = 0


class Examiner:
    """It reads the batch folder for itself, so a question goes out only after the ledger has been written."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        with contextlib.suppress(OSError, ValueError):  # a dead supervisor's would leave by itself, unless stopped
            place, process = json.loads(folder.examiner.read_bytes())
            if place == folder.place:
                processes.Identity(*process).kill()
        self._questions: deque[_Question] = deque()
        self._process: subprocess.Popen[bytes] | None = None
        self.socket: socket.socket | None = None
        self._asked = False
        self._unread = b""

    @property
    def busy(self) -> bool:
        return bool(self._questions)

    def ask(self, then: Callable[[Any], None], *words: Any) -> None:
        self._questions.append(_Question(list(words), then))

    def send(self) -> None:
        if self._questions and not self._asked:
            self._asked = True
            self._questions[0].tries += 1
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # `listen` finds it dead
                (self.socket or self.start()).sendall(to_json(self._questions[0].words) + b"\n")

    def listen(self) -> None:
        if not self.socket or not self._process:
            return
        try:
            data = self.socket.recv(1 << 20, socket.MSG_DONTWAIT)
        except BlockingIOError:
            if self._asked:
                self._process.send_signal(signal.SIGCONT)  # the batch would wait for ever for a stopped one
            return
        except ConnectionResetError:
            data = b""
        self._unread += data
        if not data:
            self.close()
            if self._questions and self._questions[0].tries >= _TRIES:
                self._questions.popleft().then(None)
        elif data.endswith(b"\n"):
            answer, self._unread, self._asked = json.loads(self._unread), b"", False
            self._questions.popleft().then(answer)

    def start(self) -> socket.socket:
        self.socket, far = socket.socketpair()
        with far, self._folder.own_log.open("ab") as log:
            self._process = subprocess.Popen(
                processes.python_command("pacecar.examiner.main", str(self._folder.path), site=True),
                stdin=far.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,  # Ctrl-C in an inline batch's caller is not meant for it
            )
        with contextlib.suppress(OSError):
            self._folder.examiner.write_bytes(to_json([self._folder.place, processes.Identity.of(self._process.pid)]))
        return self.socket

    def close(self) -> None:
        if self.socket and self._process:
            self.socket.close()
            self._process.kill()
            self._process.wait()
        self.socket = self._process = None
        self._asked, self._unread = False, b""
