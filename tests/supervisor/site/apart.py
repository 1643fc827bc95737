"""A cluster whose jobs are plain processes, which reach the batch folder through a relay as a pod does.

While TEST_CLUSTER has a file `slow.pack`, `slow.unpack` or `slow.rmtree`, the supervisor's calls of that function
last, as they would with a huge folder. They make the file `in.pack` and so on, to say that one has begun.

TEST_BUNDLE may name an unpacked bundle for all workers to share, which saves each a second of unpacking and compiling.
TEST_PATIENCE is the seconds after which a worker that does not answer is given up, in place of ten minutes.
"""

import contextlib
import os
import shlex
import shutil
import socket
import sys
import time
import zipfile

from pacecar.engines.nodes import TOP, Nodes

from pacecar.core import archives
from pacecar.engines import bundle, relay_server
from pacecar.engines.cluster import RemoteOptions
from pacecar.engines.relay_server import Relayed
from pacecar.worker.remote import relay


def _make_slow(module, name):
    function = getattr(module, name)

    def slow(*arguments, **options):
        while (TOP / f"slow.{name}").exists():
            (TOP / f"in.{name}").touch()
            time.sleep(0.01)
        return function(*arguments, **options)

    setattr(module, name, slow)


if "pacecar.supervisor.main" in sys.modules:
    _make_slow(archives, "pack")
    _make_slow(archives, "unpack")
    _make_slow(shutil, "rmtree")
    if patience := os.environ.get("TEST_PATIENCE"):
        relay_server._SILENCE_SECONDS = relay_server._UNREACHABLE_TIMEOUT_SECONDS = float(patience) / 2


class Apart(Relayed, Nodes):
    OPTIONS = RemoteOptions

    def submit(self, spec):
        (scratch := self.scratch(spec.worker)).mkdir()
        if unpacked := os.environ.get("TEST_BUNDLE"):
            (scratch / "bundle").symlink_to(unpacked)
            zipfile.ZipFile(scratch / bundle.ARCHIVE, "w").close()
        else:
            (scratch / bundle.ARCHIVE).write_bytes(bundle.archive())
        script = bundle.script(self.pool, self.folder, spec.worker, "relay", shlex.quote(sys.executable))
        self.run(spec.worker, ["sh", "-ec", script])

    def status(self, worker, job):
        status = super().status(worker, job)
        if status.exit and not (cleared := self.scratch(worker) / "cleared").exists():
            self.cancel([worker])  # as the rest of a pod goes with its first process
            cleared.touch()
        return (
            status if status.exit or not (self.scratch(worker) / relay.SOCKET).exists() else self.reach(worker, status)
        )

    @contextlib.contextmanager
    def connect(self, worker):
        with socket.socket(socket.AF_UNIX) as stream:
            scratch = os.open(self.scratch(worker), os.O_RDONLY)  # its path may be too long for a socket's address
            try:
                stream.connect(f"/proc/self/fd/{scratch}/{relay.SOCKET}")
            finally:
                os.close(scratch)
            yield lambda: stream.recv(1 << 20), stream.sendall
