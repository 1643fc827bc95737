"""Our own code as a zip, and the script that starts a worker from it on a machine that has only Python."""

from __future__ import annotations

import functools
import importlib.util
import io
import json
import os
import shlex
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pacecar.core import debug_log, processes
from pacecar.core.folder import Folder
from pacecar.core.plan import Pool
from pacecar.engines.cluster import STAMP, RemoteOptions

if TYPE_CHECKING:
    from pacecar.worker.remote.sync_agent import SyncConfig

ARCHIVE = "worker.zip"

# One line, in syntax that any Python 3 can parse, so that an old one can say what is wrong.
# The bundle comes first on the path, since the machine may have another version of pacecar.
_START = (
    "import os, sys, time, zipfile; "
    "sys.version_info >= (3, 11) "
    "or sys.exit('pacecar needs Python 3.11 or later, but this is ' + sys.version.split()[0]); "
    f"any(os.path.exists('{ARCHIVE}') or time.sleep(0.05) for _ in range(int(sys.argv[1]) * 20)) "
    "or sys.exit('no supervisor came'); "
    f"zipfile.ZipFile('{ARCHIVE}').extractall('bundle'); sys.path.insert(0, os.path.abspath('bundle/lib')); "
    "from pacecar.worker.remote.sync_agent import main; main(*sys.argv[2:])"
)


@functools.cache
def archive() -> bytes:
    packages = {"lib/pacecar": processes.PACKAGE}
    if (spec := importlib.util.find_spec("cloudpickle")) and spec.origin:
        packages["vendor/cloudpickle"] = Path(spec.origin).parent
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as out:
        for name, package in packages.items():
            for path in package.rglob("*.py"):
                out.write(path, f"{name}/{path.relative_to(package)}")
    return buffer.getvalue()


def script(
    pool: Pool, folder: Folder, worker: str, link: Literal["chirp", "relay"], python: str, shared_cwd: str | None = None
) -> str:
    """Return the script that starts a worker. It is for `sh -e`, in a scratch folder that has or will get the zip.

    `shared_cwd` is the job's working folder, for a worker that sees the submitter's files.
    """
    options = RemoteOptions.of_pool(pool)
    config: SyncConfig = {
        "batch": folder.id,
        "worker": worker,
        "link": link,
        "shared": shared_cwd is not None,
        "linger": options.linger,
        "checkpoint_interval": options.checkpoint_interval,
    }
    if link == "chirp":
        config["folder"] = str(folder.path)
    arguments = f'{max(1, int(options.linger))} {shlex.quote(json.dumps(config))} "$pacecar_granted"'
    level = os.environ.get(debug_log.VARIABLE)  # such a worker inherits no environment
    debug = [f"export {debug_log.VARIABLE}={shlex.quote(level)}"] if level else []
    start = f'exec {python} -I -c "{_START}" {arguments}'
    enter = [f"cd {shlex.quote(shared_cwd)} || true"] if shared_cwd else []  # the agent reports a missing folder
    return "\n".join(
        [STAMP, *debug, "pacecar_scratch=$PWD", *enter, *options.setup, 'cd "$pacecar_scratch"', start, ""]
    )
