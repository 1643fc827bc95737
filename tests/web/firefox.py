"""Drives Debian's Firefox through Marionette, the WebDriver protocol that it has built in."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import pytest
from helpers import until

# With these it looks up no name and sends nothing of its own.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}


class WebDriverError(Exception):
    pass


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._read()  # its greeting
        self.send("NewSession", acceptInsecureCerts=True, timeouts={"implicit": 30_000})
        self.send("SetWindowRect", width=1280, height=900)

    def _read(self):
        size = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(size)))

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._read()
        if error:
            raise WebDriverError(f"{error['error']}: {error['message']}")
        return result.get("value") if isinstance(result, dict) else result

    def _element(self, selector):
        (found,) = self.send("FindElement", using="css selector", value=selector).values()
        return found

    def goto(self, url):
        self.send("Navigate", url=url)

    def go_back(self):
        self.send("Back")

    def click(self, selector):
        self.send("ElementClick", id=self._element(selector))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=self._element(selector), text=text)

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])


@contextlib.contextmanager
def running(profile):
    if not (program := shutil.which("firefox-esr")):
        pytest.skip("Firefox is not installed; tests/install.sh installs it")
    profile.mkdir()
    lines = (f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    # The second makes Firefox stop, if it tries to reach another machine after all.
    env = {"MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    env |= {"HOME": str(profile), "PATH": os.environ["PATH"]}
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env=env) as process:
        try:
            port = profile / "MarionetteActivePort"
            until(lambda: port.exists() and port.read_text(), "Firefox to listen")
            with (
                socket.create_connection(("127.0.0.1", int(port.read_text())), 90) as link,
                link.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()
