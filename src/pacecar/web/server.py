"""The dashboard's HTTP server."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import signal
import socket
import threading
from collections.abc import Callable, Sequence

import uvicorn

from pacecar.core.errors import ConfigError
from pacecar.web import app, guard, tokens
from pacecar.web.context import Dashboard

BackgroundJob = Callable[[threading.Event], None]  # runs on a thread of its own, and returns once the event is set

PORT = 8642
_PORTS_TRIED = 20


class Server:
    """Serves the dashboard. It listens as soon as it is made, so its `url` can be opened at once."""

    def __init__(
        self,
        host: str,
        port: int | None,
        hosts: Sequence[str] = (),
        prefix: str = "",
        new_token: bool = False,
        **rights: bool,
    ) -> None:
        if not all(names := tuple(map(guard.name_in, hosts))):
            raise ConfigError("--allow-host takes a host's name alone, such as dashboard.example.com.")
        if not re.fullmatch(r"(/[\w.~@:-]+)*", prefix := f"/{prefix.strip('/')}".rstrip("/"), re.ASCII):
            raise ConfigError("--prefix takes a path, such as /node/login1/8642.")
        self._socket = _listen(host, port)
        token, readers = tokens.choose(rights.get("read_only", False), new_token)
        self.access = guard.Access(token, host, self._socket.getsockname()[1], names, prefix, readers, **rights)
        self.dashboard = Dashboard()
        self.background_jobs: list[BackgroundJob] = [self.dashboard.record_in_background]

    @property
    def url(self) -> str:
        access = self.access
        host = socket.gethostname() if access.host in ("0.0.0.0", "::") else access.host
        return f"http://{f'[{host}]' if ':' in host else host}:{access.port}{access.prefix}/?token={access.token}"

    def run(self) -> None:
        """Serve until Ctrl-C or SIGTERM."""
        # No access log: it would hold the token.
        config = uvicorn.Config(
            app.make(self.dashboard, self.access),
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        stopping = threading.Event()
        threads = [threading.Thread(target=job, args=[stopping], daemon=True) for job in self.background_jobs]
        for thread in threads:
            thread.start()
        gc.freeze()  # else a large grid sets off collections that walk all the modules
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([self._socket])
        finally:
            stopping.set()
            for thread in threads:
                thread.join(2)
            self.dashboard.close()


def _listen(host: str, port: int | None) -> socket.socket:
    """Open the socket. With no port given, take the first free one from PORT, since a login node has other users."""
    problem = None
    for number in range(PORT, PORT + _PORTS_TRIED) if port is None else [port]:
        try:
            listener = socket.create_server((host, number), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, TypeError) as error:
            problem = os.strerror(code) if (code := getattr(error, "errno", 0) or 0) > 0 else "no such address"
        else:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise ConfigError(f"Cannot listen on {host}:{port or PORT}: {problem}. `--port 0` takes any free port.")
