"""A laptop and its host, over a real sshd in network namespaces. It needs root, and tests/install.sh."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import PACECAR, Table, show

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import ssh_host

from pacecar.core import strict_json

LINES, FILES, MB = 50, 10_000, 100
# Both machines have one clock. The pause is out of step with every poll.
TALKER = f"import time\nfor _ in range({LINES} + 10):\n    print(time.time())\n    time.sleep(0.37)"


def delays(command, env):
    """From when each line is printed there until it is read here. The first ten include the start, so they go."""
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        found = [-float(process.stdout.readline()) + time.time() for _ in range(LINES + 10)]
        process.communicate()
    return found[10:]


def main():
    if not ssh_host.is_possible():
        sys.exit("This needs root, and the programs that tests/install.sh installs.")
    with tempfile.TemporaryDirectory() as top, ssh_host.running(hidden=top) as host:
        env = os.environ | {"PACECAR_HOME": f"{top}/home", "PATH": f"{host.programs}:{os.environ['PATH']}"}
        for name in ("home", "work"):
            Path(top, name).mkdir()
        Path(top, "home/config.yaml").write_text(strict_json.dumps({"pools": {"box": host.pool()}}))
        os.chdir(f"{top}/work")
        run = [PACECAR, "run", "--pool", "box", "--"]
        ours = delays([*run, sys.executable, "-c", TALKER], env)
        host.path("talker.py").write_text(TALKER)
        host.path(".bashrc").unlink()  # which prints
        plain = delays(["ssh", *host.options, "gpubox", f"{sys.executable} -u talker.py"], env)

        for number in range(FILES):
            Path(f"folder{number % 100}").mkdir(exist_ok=True)
            Path(f"folder{number % 100}/file{number}.bin").write_bytes(os.urandom(MB * 10**6 // FILES))
        sent = []
        for _ in range(2):
            Path("folder0/file0.bin").write_bytes(os.urandom(12_345))
            before = host.traffic()[0]
            subprocess.run([*run, "true"], env=env, check=True, capture_output=True)
            sent.append(host.traffic()[0] - before)
    table = Table("hosts", "Over SSH", "pacecar", "To compare", "Target")
    measured = [f"{show(statistics.median(some))}, at most {show(max(some))}" for some in (ours, plain)]
    table.add("Until a line can be read", measured[0], f"plain ssh: {measured[1]}", table.target("2 s", max(ours) < 2))
    table.add(
        f"Sent by a second submission of {MB} MB in {FILES:,} files, one of them changed",
        f"{sent[1] / 1e6:.2f} MB",
        f"the first: {sent[0] / 1e6:.0f} MB",
        table.target("under 1 MB", sent[1] < 1e6),
    )
    return table.publish()


if __name__ == "__main__":
    sys.exit(main())
