"""Runs Python code on a host through the system's `ssh`, so that the user's own settings and keys apply."""

from __future__ import annotations

import hashlib
import json
import os
import re
import selectors
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from pacecar.core.debug_log import Logger
from pacecar.core.errors import HostError
from pacecar.core.plan import Host
from pacecar.core.terminal import one_line
from pacecar.store.hosts import wire

_log = Logger(__name__)

_LOGGED_IN = b"pacecar-logged-in"
_PROMPT_SECONDS = 300.0  # for a person to answer. ssh has its own limit on reaching the host
_ALWAYS = ("-T", "-x", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
# Used where the user's settings say nothing.
_DEFAULTS = {"ConnectTimeout": "10", "ServerAliveInterval": "10"}
_SHARED_SECONDS = 3600  # that an idle connection stays, to spare the user a second factor

# The login shell may be of any kind, so it gets one command that all of them read alike. It gets that on its stdin,
# which still works if a profile starts another shell, while the link waits in descriptors 3 and 4. csh would close
# those, but it has already read .cshrc.
_SCRIPT = """{{
PACECAR_PYTHON={python}
{fallback}
PACECAR_START='import os, sys; del sys.path[0]; os.dup2(3, 0); os.dup2(4, 1); import json; \
exec(json.loads(os.fdopen(3).readline()))'
export PACECAR_PYTHON PACECAR_START
case $SHELL in *csh | '') login=/bin/sh ;; *) login=$SHELL ;; esac
echo; echo {logged_in}
exec 3<&0 4>&1
echo 'exec "$PACECAR_PYTHON" -c "$PACECAR_START"' | "$login" -l >&2
exit
}}
"""


class Refused(HostError):
    """The login failed, and trying again unattended would only get the user locked out."""


class Silent(HostError):
    """The host has stopped answering."""


class NoPython(HostError):
    pass


def _path(text: str) -> str:
    """Quote a path for sh, except its `~`."""
    tilde = re.match(r"~[\w.-]*/", text)
    return tilde[0] + shlex.quote(text[tilde.end() :]) if tilde else shlex.quote(text)


def _script(host: Host) -> bytes:
    fallback = "" if host.python else '[ -x "$PACECAR_PYTHON" ] || PACECAR_PYTHON=python3'
    python = _path(host.python or f"{host.home}/venv/bin/python")
    return os.fsencode(_SCRIPT.format(python=python, fallback=fallback, logged_in=_LOGGED_IN.decode()))


def _run(host: Host, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["ssh", *arguments, "--", host.name], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise Refused(f"ssh cannot be run ({error.strerror}). Install OpenSSH's client.") from None


def options(host: Host) -> list[str]:
    """Return ssh's options for the host. They share one connection, which is the user's own if that is set up."""
    if (resolved := _run(host, *host.ssh_options, "-G")).returncode:
        said = one_line(resolved.stderr.decode(errors="replace").strip().partition("\n")[0])
        raise Refused(
            f"ssh refuses the settings for {host.name}: {said}. Check `host`, `ssh_options` and ~/.ssh/config."
        )
    given = dict(line.partition(" ")[::2] for line in resolved.stdout.decode(errors="replace").splitlines())
    added = {key: value for key, value in _DEFAULTS.items() if given.get(key.lower()) in ("0", "none")}
    if "controlpath" not in given:
        socket = _socket_folder() / hashlib.sha256(resolved.stdout).hexdigest()[:16]
        added |= {"ControlMaster": "auto", "ControlPath": str(socket), "ControlPersist": str(_SHARED_SECONDS)}
    return [*host.ssh_options, *_ALWAYS, *(f"-o{key}={value}" for key, value in added.items())]


def _socket_folder() -> Path:
    folder = Path(f"/tmp/pacecar-ssh-{os.getuid()}")  # not in the home, since a socket's path must be short
    folder.mkdir(0o700, exist_ok=True)
    if (found := folder.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise Refused(f"{folder} is not private to you. Remove it, or set ControlPath in ~/.ssh/config.")
    return folder


def is_logged_in(host: Host, chosen: list[str]) -> bool:
    """Tell whether a shared connection is open, so that ssh will ask for nothing."""
    return _run(host, *chosen, "-O", "check").returncode == 0


class Session:
    """One run of Python on the host. The code must first print a greeting, whose JSON is then in `greeting`.

    `seconds` is how long the host may be silent. With `prompt`, ssh may ask the user for a password or a code.
    """

    def __init__(self, host: Host, code: str, seconds: float, prompt: bool, start_seconds: float = 120.0) -> None:
        self._host, self._unread, self._unsent = host, bytearray(), memoryview(b"")
        chosen = options(host)
        to_log_in = seconds if is_logged_in(host, chosen) else _PROMPT_SECONDS
        command = ["ssh", *([] if prompt else ["-oBatchMode=yes"]), *chosen, "--", host.name, "/bin/sh"]
        _log.debug("running `%s`", shlex.join(command))
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  a pipe would be held open by the shared connection
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=self._errors)
        assert self._process.stdin
        assert self._process.stdout
        self._in, self._out = self._process.stdin, self._process.stdout
        os.set_blocking(self._in.fileno(), False)
        self._stage = "ssh"
        try:
            self._unsent = memoryview(_script(host))
            self._line_after(_LOGGED_IN, to_log_in)  # until then, sh might take more of its stdin for commands
            self._unsent, self._stage = memoryview(json.dumps(code).encode() + b"\n"), "python"
            self.greeting: dict[str, Any] = json.loads(self._line_after(wire.GREETING, start_seconds))
            self._stage = "server"
        except BaseException:
            self.close()
            raise

    def exchange(self, message: bytes, seconds: float) -> tuple[Any, bytes]:
        def read(size: int) -> bytes:
            while len(self._unread) < size:
                self._pump(seconds)
            data = bytes(self._unread[:size])
            del self._unread[:size]
            return data

        self._unsent = memoryview(message)
        while (head := read(wire.HEAD.size)) == wire.KEEPALIVE:
            pass
        return wire.decode(head, read)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._in, self._out, self._errors):
            file.close()

    def _line_after(self, marker: bytes, seconds: float) -> bytes:
        while not (found := re.search(re.escape(marker) + rb"(.*)\n", self._unread)):
            self._pump(seconds)
        line, self._unread = bytes(found[1]), self._unread[found.end() :]
        return line

    def _pump(self, seconds: float) -> None:
        """Send what is unsent, until something has arrived."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._out, selectors.EVENT_READ)
            if self._unsent:
                selector.register(self._in, selectors.EVENT_WRITE)
            deadline = time.monotonic() + seconds
            while ready := selector.select(max(0.0, deadline - time.monotonic())):
                if any(key.fileobj is self._out for key, _ in ready):
                    if not (data := self._out.read(1 << 20)):
                        raise self._why_ended()
                    self._unread += data
                    return
                try:
                    self._unsent = self._unsent[self._in.write(self._unsent) or 0 :]
                except BrokenPipeError:
                    raise self._why_ended() from None
                if not self._unsent:
                    selector.unregister(self._in)
        raise Silent(f"{self._host.name} does not answer. Check the network, and that `{self._by_hand}` works.")

    @property
    def _by_hand(self) -> str:
        return shlex.join(["ssh", *self._host.ssh_options, self._host.name])

    def _why_ended(self) -> HostError:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            status = 255
        self._errors.seek(0)
        said, name, by_hand = self._errors.read().decode(errors="replace"), self._host.name, self._by_hand
        # Of a command that it cannot run, fish first says why, and then quotes it and points at it.
        lines = [line for line in said.splitlines() if re.search(r"\w", line) and "$PACECAR_" not in line]
        last = one_line("".join(lines[-1:]).removeprefix("ssh: "), 300).rstrip(".")
        if self._stage == "ssh" and status == 255:
            return _login_error(said, last, name, by_hand)
        if status == 255 or status < 0:
            return HostError(f"The connection to {name} was lost. Check the network, and that `{by_hand}` works.")
        if self._stage == "python":
            fix = "Set the pool's `python` to a Python 3.11 or later there"
            return NoPython(f"{self._host.python or 'python3'} does not run on {name} ({last}). {fix}.")
        what = "The login ran no command" if self._stage == "ssh" else "pacecar stopped"
        return HostError(f"{what} on {name} ({last or f'exit status {status}'}). Check that `{by_hand} true` works.")


def _login_error(said: str, last: str, name: str, by_hand: str) -> HostError:
    if "HOST IDENTIFICATION HAS CHANGED" in said:
        remove = re.search(r"ssh-keygen -f .*", said)
        fix = f"If its administrator confirms that, run: {one_line(remove[0]) if remove else f'ssh-keygen -R {name}'}"
        return Refused(f"The host key of {name} has changed, so it may be another machine. {fix}")
    if "Host key verification failed" in said:
        return Refused(f"The host key of {name} is not known. Run `{by_hand}` once, and check its fingerprint.")
    if refusal := re.search(r"Permission denied \(.*\)|Too many authentication failures", said):
        fix = "Load your key with ssh-add, or install it there with ssh-copy-id"
        if re.search("password|keyboard", refusal[0]):
            fix = "To type a password or a code, run `pacecar status` in a terminal. For a key, use ssh-add"
        return Refused(f"{name} refused the login: {one_line(refusal[0])}. {fix}.")
    if unknown := re.search(r"Could not resolve hostname (\S+): ", said):
        fix = "Check the pool's `host`, ~/.ssh/config, and your network or VPN"
        return HostError(f"There is no host {one_line(unknown[1])}: its name cannot be resolved. {fix}.")
    return HostError(f"{name} cannot be reached ({last}). Check the network, and that `{by_hand}` works.")
