"""This process's link to the server on a host. It logs in when it is first used, and again after it is lost."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from typing import Any

from pacecar import __version__
from pacecar.core.errors import ConfigError, HostError, PacecarError, warn
from pacecar.core.plan import Host
from pacecar.store.hosts import ssh, wire

_ACTION_SECONDS, _VIEW_SECONDS = 20.0, 5.0  # of silence. A busy server sends a keepalive every second
_LOGIN_SECONDS = 60.0  # in which a shared connection that is dead finds that out, and gives way to a new one
_VIEW_LOGIN_SECONDS = 15.0
_RETRY_SECONDS = 2.0

# In syntax that any Python can parse, so that an old one can say what it is.
_START = """
import json, sys
facts = {{"python": sys.version.split()[0], "executable": sys.executable}}
try:
    import pacecar
    facts["pacecar"] = pacecar.__version__
    from pacecar.automation.host_server.main import main
except Exception as error:
    facts["problem"] = str(error)
    print("\\n{greeting}" + json.dumps(facts))
else:
    main(facts, {home})
"""


class Unfit(HostError):
    """The host's Python lacks a pacecar that can work with this one."""


def unfit(host: Host, facts: dict[str, Any], what: str) -> Unfit:
    has = f"pacecar {facts['pacecar']}, which is {what}" if "pacecar" in facts else "no pacecar"
    fix = f"To install this one ({__version__}) there, run: pacecar doctor --pool {host.pool} --install"
    if tuple(map(int, facts["python"].split(".")[:2])) < (3, 11):
        has, fix = f"Python {facts['python']}", "Set the pool's `python` to a Python 3.11 or later there."
    return Unfit(f"On {host.name}, {facts['executable']} has {has}. {fix}")


class Connection:
    """Every request is safe to repeat, since one whose answer is lost is sent again."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.facts: dict[str, Any] = {}  # what the host said of itself
        self._session: ssh.Session | None = None
        self._lock = threading.Lock()
        self._failure: HostError | None = None
        self._failed_at = 0.0
        self._retry: threading.Thread | None = None

    def ask(self, request: str, data: bytes = b"", /, **arguments: Any) -> Any:
        """Make a request for a user who waits for it."""
        return self.exchange(request, arguments, data, patient=True)[0]

    def exchange(self, request: str, arguments: dict[str, Any], data: bytes, patient: bool) -> tuple[Any, bytes]:
        """Make a request. Unless it is `patient`, it fails at once while the host is known to be out of reach."""
        with self._lock:
            reply, data = self._exchange(wire.encode([request, arguments], data), patient)
        for message in reply.get("warnings", ()):
            warn(f"on {self.host.name}, {message}")
        if "error" in reply:
            raise (ConfigError if reply["config"] else PacecarError)(f"On {self.host.name}: {reply['error']}")
        return reply["value"], data

    def _exchange(self, message: bytes, patient: bool) -> tuple[Any, bytes]:
        if not patient and not self._session and self._failure:
            self._retry_in_background()
            raise self._failure.with_traceback(None)
        while True:
            new = self._session is None
            try:
                # A viewer asks for a password only at first, before it draws on the terminal.
                prompt = patient or (threading.current_thread() is threading.main_thread() and not self.facts)
                self._session = self._session or self._log_in(
                    _LOGIN_SECONDS if patient else _VIEW_LOGIN_SECONDS, prompt
                )
                answer = self._session.exchange(message, _ACTION_SECONDS if patient else _VIEW_SECONDS)
            except BaseException as error:
                self.close()  # an interrupted exchange leaves the stream out of step
                if not isinstance(error, HostError):
                    raise
                if new or (isinstance(error, ssh.Silent) and not patient):
                    self._failure, self._failed_at = error, time.monotonic()
                    raise
            else:
                self._failure = None
                return answer

    def _log_in(self, seconds: float, prompt: bool) -> ssh.Session:
        code = _START.format(greeting=wire.GREETING.decode(), home=ascii(self.host.home))
        session = ssh.Session(self.host, code, seconds, prompt)
        self.facts = facts = session.greeting
        if facts.get("protocol") == wire.PROTOCOL:
            return session
        session.close()
        if "problem" in facts and "pacecar." not in facts["problem"]:
            raise unfit(self.host, facts, f"broken ({facts['problem']})")
        raise unfit(self.host, facts, "too new" if facts.get("protocol", 0) > wire.PROTOCOL else "too old")

    def _retry_in_background(self) -> None:
        def retry() -> None:
            try:
                # After a refusal, wait until some command has logged in.
                if isinstance(self._failure, ssh.Refused) and not ssh.is_logged_in(self.host, ssh.options(self.host)):
                    return
                session = self._log_in(_LOGIN_SECONDS, prompt=False)
                with self._lock:
                    self.close()
                    self._session = session
                    if _connections.get(self.host) is not self:  # it was closed meanwhile
                        self.close()
            except HostError as error:
                self._failure = error
            finally:
                self._failed_at = time.monotonic()

        if time.monotonic() - self._failed_at > _RETRY_SECONDS and not (self._retry and self._retry.is_alive()):
            self._retry = threading.Thread(target=retry, daemon=True, name="pacecar-ssh")
            self._retry.start()

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()


_connections: dict[Host, Connection] = {}
os.register_at_fork(after_in_child=_connections.clear)


def to(host: Host) -> Connection:
    return _connections.setdefault(host, Connection(host))


@atexit.register
def close_all() -> None:
    while _connections:
        with contextlib.suppress(OSError):
            _connections.popitem()[1].close()
