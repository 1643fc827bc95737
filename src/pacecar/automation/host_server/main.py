"""Answers a client's requests on its host, over the stdin and stdout of an SSH login. Clients start it by this name."""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

from pacecar.automation.host_server.actions import Actions
from pacecar.automation.host_server.files import Files
from pacecar.core import plan
from pacecar.core.errors import ConfigError, PacecarError, cannot_write
from pacecar.core.journal import to_json
from pacecar.store import home
from pacecar.store.hosts import wire

_IDLE_SECONDS = 600.0  # a client that lost its network says nothing, and one that is still there logs in again


def main(facts: dict[str, Any], home_path: str) -> None:
    os.environ["PACECAR_HOME"] = os.path.abspath(os.path.expanduser(home_path))
    # With SSH_CLIENT, each task's bash would read .bashrc again, which may print or put another Python first.
    for name in ("PACECAR_PYTHON", "PACECAR_START", "SSH_CLIENT"):
        os.environ.pop(name, None)
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies, contextlib.suppress(BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # so that nothing else can print into the replies
        facts |= {"protocol": wire.PROTOCOL, "format": plan.FORMAT}
        replies.write(b"\n" + wire.GREETING + to_json(facts) + b"\n")
        replies.flush()
        _serve(requests, replies)


def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    lock, busy, services = threading.Lock(), threading.Event(), (Files(), Actions())

    def send(message: bytes) -> None:
        with lock:
            replies.write(message)
            replies.flush()

    def keep_alive() -> None:
        with contextlib.suppress(OSError, ValueError):
            while busy.wait():
                time.sleep(1)
                send(wire.KEEPALIVE * busy.is_set())

    def read(size: int) -> bytes:
        if len(data := requests.read(size)) < size:  # half a request must do nothing
            raise BrokenPipeError
        return data

    threading.Thread(target=keep_alive, daemon=True).start()
    while select.select([requests], [], [], _IDLE_SECONDS)[0]:
        head = read(wire.HEAD.size)
        busy.set()
        (name, arguments), data = wire.decode(head, read)
        method = next(getattr(service, name) for service in services if hasattr(service, name))
        reply = _answer(method, arguments | ({"data": data} if data else {}))
        busy.clear()
        send(reply)


def _answer(method: Callable[..., Any], arguments: dict[str, Any]) -> bytes:
    with warnings.catch_warnings(record=True) as caught:
        try:
            value = method(**arguments)
        except PacecarError as error:
            return wire.encode({"error": str(error), "config": isinstance(error, ConfigError)})
        except OSError as error:
            return wire.encode({"error": f"{cannot_write(error, home.home())}.", "config": False})
    reply = {"warnings": [str(one.message) for one in caught if one.category is UserWarning], "value": None}
    return wire.encode(reply, value) if isinstance(value, bytes) else wire.encode(reply | {"value": value})
