"""Maps behind a real SSH host, whose link and processes fail.

From tests/, as root: python -m chaos.hosts [--faults N]
"""

import argparse
import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import ssh_host
from helpers import PACECAR, until, write

import pacecar
from pacecar.core import strict_json
from pacecar.store.hosts import connection

TASKS, MAX_FAULTS = 40, 25
WEIGHTS = {"cut": 1, "hang_up": 2, "kill_server": 3, "kill_supervisor": 1, "kill_client": 3}
# It is run again whenever it ends badly, as its user would. Only our own errors may end it so.
CALLER = f"""
    import os, random, sys, time, pacecar

    def task(x):
        for line in range(5):
            print(x, line)
            time.sleep(0.05)
        data = random.Random(x).randbytes(5_000_000 if x % 10 == 0 else 100)
        (pacecar.output_dir() / "data").write_bytes(data)
        return data

    try:
        batch = pacecar.map(task, range({TASKS}), pool="box", name="chaos", resume=True, workers=3, display=False)
        for x, (task, result) in enumerate(zip(batch, batch.results(), strict=True)):
            assert result == random.Random(x).randbytes(len(result)) == (task.output_dir / "data").read_bytes()
            assert len(result) == (5_000_000 if x % 10 == 0 else 100)
            assert task.logs() == "".join(f"{{x}} {{line}}\\n" for line in range(5))
    except pacecar.PacecarError as error:
        sys.exit(str(error))
"""


class Scenario:
    def __init__(self, host, seed, top):
        self.host, self.chance, self.counts, self.mend_at = host, random.Random(seed), Counter(), 0.0
        self.home, self.there = top / "home", host.path(f"home{seed}")
        os.environ["PACECAR_HOME"] = str(self.home)
        write(self.home / "config.yaml", strict_json.dumps({"pools": {"box": host.pool(home=f"~/home{seed}")}}))
        os.chdir(write(top / "work/caller.py", CALLER).parent)
        Path("data.bin").write_bytes(self.chance.randbytes(10_000_000))
        self.log = top / "clients.log"
        self.commands = [
            [sys.executable, "caller.py"],
            [*PACECAR, "logs", "chaos", "-f"],
            [*PACECAR, "files", "chaos", "10"],
        ]
        self.clients = [None] * len(self.commands)

    def run(self):
        deadline = time.monotonic() + 400
        try:
            while not (self.clients[0] and self.clients[0].poll() == 0):
                assert time.monotonic() < deadline, "it is stuck"
                self._restart_clients()
                time.sleep(self.chance.expovariate(1 / 0.6))
                if self.mend_at and time.monotonic() > self.mend_at:
                    self.host.mend()
                    self.mend_at = 0.0
                (kind,) = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
                if self.counts["faults"] < MAX_FAULTS and self.clients[0].poll() != 0 and getattr(self, kind)():
                    self.counts.update([kind, "faults"])
        finally:
            self.host.mend()
            for client in filter(None, self.clients):
                client.kill()
                client.wait()
        self._check()
        return self.counts

    def _restart_clients(self):
        with self.log.open("ab") as log:
            for at, client in enumerate(self.clients):
                if client is None or (client.poll() is not None and (at or client.returncode)):
                    self.clients[at] = subprocess.Popen(self.commands[at], stdout=subprocess.DEVNULL, stderr=log)

    def _check(self):
        said = self.log.read_text()
        assert "Traceback" not in said, said
        assert self.counts["kill_supervisor"] or "orphaned" not in said, said
        (batch,) = pacecar.batches()
        assert [path.parts[-3] for path in self.there.glob("batches/*/ledgers/1.journal")] == [batch.id]
        assert batch.wait()["passed"]
        assert self.counts["kill_supervisor"] or all(len(task.attempts) == 1 for task in batch)
        for copy in self.home.glob("batches/*/*/*.journal"):
            assert (self.there / copy.relative_to(self.home)).read_bytes().startswith(copy.read_bytes()), copy
        connection.close_all()
        until(lambda: not (self.host.processes("supervisor") or self.host.processes("agent")), "every process to end")
        self.host.run(f"rm -rf {self.host.top}/homes/root/{self.there.name}")

    # Faults. Each tells whether it found a victim.

    def cut(self):
        if whole := not self.mend_at:
            self.host.cut()
            self.mend_at = time.monotonic() + self.chance.uniform(0.2, 7)
        return whole

    def hang_up(self):
        self.host.hang_up()
        return True

    def kill_server(self):
        return self._kill(self.host.processes("host server"))

    def kill_supervisor(self):
        return self._kill(self.host.processes("supervisor"))

    def kill_client(self):
        return self._kill([client for client in self.clients if client.poll() is None])

    def _kill(self, victims):
        with contextlib.suppress(IndexError, psutil.NoSuchProcess):
            self.chance.choice(victims).kill()
            return True
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=250)
    parser.add_argument("--seed", type=int, default=0, help="of the first scenario; each next has one more")
    options, total = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as scratch, ssh_host.running(hidden=scratch) as host:
        os.environ["PATH"] = f"{host.programs}:{os.environ['PATH']}"
        for seed in itertools.count(options.seed):
            print(f"seed {seed}:", end=" ", flush=True)
            total += Scenario(host, seed, Path(scratch, str(seed))).run() + Counter(scenarios=1)
            print(", ".join(f"{name} {count:,}" for name, count in total.items()), flush=True)
            if total["faults"] >= options.faults:
                return


if __name__ == "__main__":
    main()
