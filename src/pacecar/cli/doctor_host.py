"""The checks that `pacecar doctor` makes of a pool's host."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Callable
from dataclasses import asdict

from pacecar import __version__
from pacecar.client.hosts import install, submit
from pacecar.core.plan import Pool
from pacecar.core.units import show_size
from pacecar.store.hosts import connection, ssh

Result = tuple[str, str]


class HostChecks:
    def __init__(self, name: str, pool: Pool) -> None:
        self._pool, self._host = pool, submit.host_of({name: pool})

    def in_order(self, with_install: bool) -> dict[str, Callable[[], Result]]:
        first = {"login": self._login} | ({"install": self._install} if with_install else {})
        return first | {"remote": self._versions, "space": self._space, "scheduler": self._scheduler}

    def _login(self) -> Result:
        with contextlib.suppress(connection.Unfit, ssh.NoPython):  # a later check reports these
            connection.to(self._host).ask("describe")
        return "ok", f"{self._host.name} lets you in"

    def _install(self) -> Result:
        return "ok", f"pacecar {__version__} is installed for {install.install(self._host)}"

    def _versions(self) -> Result:
        facts = submit.log_in(self._host).facts
        has = f"pacecar {facts['pacecar']} on Python {facts['python']} ({facts['executable']})"
        if facts["pacecar"] != __version__:
            return "warning", f"{has}. For {__version__}, run: pacecar doctor --pool {self._host.pool} --install"
        if facts["python"].split(".")[:2] != list(platform.python_version_tuple()[:2]):
            return "warning", f"{has}. Commands can run, but a map needs this machine's minor version of Python"
        return "ok", has

    def _space(self) -> Result:
        found = connection.to(self._host).ask("describe")
        place, free = f"{self._host.name}:{found['home']}", show_size(found["free"])
        if found["free"] < 1 << 30:
            return "warning", f"{place} has only {free} free. Run `pacecar gc`, or set the pool's `home`"
        return "ok", f"{place}, with {free} free"

    def _scheduler(self) -> Result:
        connection.to(self._host).ask("check_tools", pool=asdict(self._pool))
        if "supervisor" not in self._pool.settings and connection.to(self._host).ask("logout_kills"):
            fix = "On Slurm, set the pool's `supervisor`. Else ask its administrator to add you to KillExcludeUsers"
            return "warning", f"systemd will end your batches on {self._host.name} when the login ends. {fix}"
        return "ok", f"the {self._pool.engine} engine has what it needs on {self._host.name}"
