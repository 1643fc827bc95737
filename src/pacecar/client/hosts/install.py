"""Installs this very copy of pacecar on a host, as a wheel that is made from its files."""

from __future__ import annotations

import base64
import io
import zipfile
from importlib import metadata, util

from pacecar.core import processes
from pacecar.core.errors import HostError, PacecarError
from pacecar.core.plan import Host
from pacecar.store.hosts import connection, ssh, wire

_TIMEOUT_SECONDS = 1800.0
# The host gets those of these extras that this machine has.
_EXTRAS = {"search": "optuna", "notify": "apprise", "postgres": "psycopg", "llm": "aiohttp"}
_BESIDE = ("pytest_pacecar.py", "hydra_plugins/pacecar_launcher")

# The second install replaces a pacecar that has the same version number, and leaves the user's other packages alone.
_CODE = """
import base64, json, os, shutil, subprocess, sys, tempfile
def run(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise RuntimeError(done.stdout.decode(errors="replace"))
python, venv, facts = sys.executable, {venv}, dict()
try:
    if sys.version_info < (3, 11):
        raise RuntimeError("pacecar needs Python 3.11 or later, and this is " + sys.version.split()[0])
    if venv:
        python = os.path.join(os.path.abspath(os.path.expanduser(venv)), "bin", "python")
        if python != sys.executable:
            os.makedirs(os.path.dirname(os.path.expanduser(venv)), 0o700, exist_ok=True)
            run(sys.executable, "-m", "venv", "--system-site-packages", os.path.expanduser(venv))
    install = [python, "-m", "pip", "install", "--disable-pip-version-check"]
    if subprocess.run([python, "-c", "import pip"], stderr=subprocess.DEVNULL).returncode and shutil.which("uv"):
        install = ["uv", "pip", "install", "--python", python]
    with tempfile.TemporaryDirectory() as folder:
        wheel = os.path.join(folder, {name})
        with open(wheel, "wb") as file:
            file.write(base64.b64decode({wheel}))
        run(*(install + [wheel + {extras}]))
        run(*(install + ["--force-reinstall", "--no-deps", wheel]))
except Exception as error:
    facts["problem"] = str(error)
facts["executable"] = python
print("\\n{greeting}" + json.dumps(facts))
"""


def install(host: Host) -> str:
    """Install into the host's Python, or into a new environment in its home if none is named. Return that Python."""
    name, data = wheel()
    venv = None if host.python else f"{host.home}/venv"
    encoded = repr(base64.b64encode(data).decode())
    extras = repr(f"[{','.join(['uv', *(extra for extra, module in _EXTRAS.items() if util.find_spec(module))])}]")
    code = _CODE.format(
        venv=ascii(venv), name=repr(name), wheel=encoded, extras=extras, greeting=wire.GREETING.decode()
    )
    (session := ssh.Session(host, code, 60.0, prompt=True, start_seconds=_TIMEOUT_SECONDS)).close()
    connection.close_all()  # their servers are of the old version
    python = str(session.greeting["executable"])
    if problem := session.greeting.get("problem"):
        lines = [line.strip() for line in problem.splitlines() if line.strip()]
        why = next((line for line in lines if line.lower().startswith("error")), lines[0])
        fix = "Mend that, or set the pool's `python` to an environment of your own there"
        raise HostError(f"pacecar could not be installed for {python} on {host.name}: {why.rstrip('.')}. {fix}.")
    return python


def wheel() -> tuple[str, bytes]:
    """Return the wheel's file name and content."""
    try:
        distribution = metadata.distribution("pacecar")
    except metadata.PackageNotFoundError:
        raise PacecarError("This copy of pacecar is not installed, so it cannot install itself. Use pip.") from None
    top, stem = processes.PACKAGE.parent, f"pacecar-{distribution.version}"
    paths = (path for name in ("pacecar", *_BESIDE) for path in (top / name, *(top / name).rglob("*")))
    files = {
        str(path.relative_to(top)): path.read_bytes() for path in paths if path.is_file() and path.suffix != ".pyc"
    }
    about = {name: distribution.read_text(name) or "" for name in ("METADATA", "entry_points.txt")}
    about["WHEEL"] = "Wheel-Version: 1.0\nGenerator: pacecar\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in about.items()}
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in (*files, record)).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as out:
        for name, data in files.items():
            out.writestr(name, data)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()
