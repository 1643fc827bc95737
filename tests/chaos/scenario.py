"""One batch, a run of faults, and then a fair chance to finish. The seed fixes the choices, and not the timing."""

import contextlib
import os
import random
import runpy
import shutil
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import psutil
from helpers import batch_processes, role_of, until

import pacecar
from chaos import checks, growing, remote, workloads
from chaos.disk import Disk
from pacecar.core.folder import Folder
from pacecar.store import home
from pacecar.store.batch_view import BatchView

WORKLOADS = (*workloads.ALL, *growing.ALL, *remote.ALL)
WEIGHTS = {"kill": 7, "pause": 3, "freeze": 1, "race": 2, "fill": 2, "power_cut": 3, "damage": 1}
_SIGNALS = ("kill", "pause", "freeze")
_TIMEOUT_SECONDS = 400  # a frozen worker is given up after a minute, and there may be several in turn
_WORK_SECONDS = 8


def workload_of(seed):
    return WORKLOADS[seed % len(WORKLOADS)]


class Scenario:
    """It sets this process's environment and working folder."""

    def __init__(self, seed, top, recorder, leave_out=()):
        self.chance, self.top, self.disk = random.Random(seed), top, Disk(top, recorder)
        self.workload = workload_of(seed)()
        self.accepted, self.counts = checks.Accepted(self.workload, self.workload.ALSO_SOUND), Counter()
        unable = {"fill": not self.disk.small, "power_cut": not recorder}
        self.kinds = [kind for kind in WEIGHTS if kind not in leave_out and not unable.get(kind)]
        self.callers, self.later, self.frozen, self.story, self.at_risk = [], [], [], [], []
        os.chdir(top)
        for name in ("witness", self.workload.PROGRESS):
            Path(name).touch()
        Path(".gitignore").write_text("*\n!pacecar.yaml\n")  # keeps the harness's files out of a snapshot
        self.remote = self.workload.POOL == remote.POOL
        paths = [Path(__file__).parent.parent, *([remote.ENGINES] if self.remote else [])]
        os.environ.update(self.disk.env, PACECAR_HOME=str(self.disk.path / "home"), CHAOS_TOP=str(top))
        os.environ.update(PYTHONPATH=os.pathsep.join(map(str, paths)), TEST_CLUSTER=str(top), TEST_PATIENCE="30")
        if self.remote:  # this process submits, so it needs the engine too
            runpy.run_path(str(remote.ENGINES / "sitecustomize.py"))

    def run(self, faults):
        """Returns the counts of faults and results, and for each power cut the age of the oldest result at risk."""
        try:
            self._start()
            while self.counts["faults"] < faults and not BatchView(self.header).ended:
                if self.chance.random() < 0.4:
                    self._await_work()
                self._wait(self.chance.expovariate(1 / 0.35))
                (kind,) = self.chance.choices(self.kinds, [WEIGHTS[kind] for kind in self.kinds])
                if what := getattr(self, kind)():
                    self.counts.update([kind, "faults", *([f"signals to {what}s"] if kind in _SIGNALS else [])])
                    self.story.append(f"{kind} {what}")
                self.accepted.look(self.header)
                if self.chance.random() < 0.8:
                    self._resume_if_orphaned()
            self._finish()
            return self.counts, self.at_risk
        except Exception as error:
            with contextlib.suppress(OSError):
                shutil.copytree(self.disk.path, self.top / "evidence", symlinks=True)
            error.add_note(f"{type(self.workload).__name__} in {self.top}, after: {'; '.join(self.story)}")
            raise
        finally:
            self._kill_all()
            self.disk.close()

    # Faults. Each returns what it hit, or nothing if it found no victim.

    def kill(self):
        role, victim = self._victim()
        return victim and _signal(victim.kill) and role

    def pause(self):
        role, victim = self._victim()
        if victim and _signal(victim.suspend):
            self.later.append((time.monotonic() + self.chance.uniform(0.05, 1.5), lambda: _signal(victim.resume)))
            return role
        return None

    def freeze(self):
        """It is never woken, so pacecar has to notice."""
        role, victim = self._victim()
        if victim and self.remote and remote.is_in_setup(victim):
            return None
        self.frozen += [(role, victim)] if victim else []
        return victim and _signal(victim.suspend) and role

    def race(self):
        for process in self._by_role().get("supervisor", ()):
            _signal(process.kill)
        self._call(self.workload.resume_command())
        self._call(self.workload.resume_command())
        return "of two resumes"

    def fill(self):
        self.disk.fill()
        self.later.append((time.monotonic() + self.chance.uniform(0.1, 1.5), self.disk.free))
        return "the disk"

    def power_cut(self):
        """Remote workers are on other machines, so most cuts leave them running."""
        self.accepted.look(self.header)
        moment = time.monotonic()
        self._kill_all(spare_workers := self.remote and self.chance.random() < 0.7)
        self.disk.free()
        lost = self.accepted.keep_only(self._sure_to_survive())
        self.at_risk.append(moment - min([moment, *lost]))
        for path, synced in self.disk.synced(self.header.folder.path).items():
            size = path.stat().st_size
            os.truncate(path, self.chance.randint(synced, size))
            if self.chance.random() < 0.3:  # its length reached the disk, and its data did not
                os.truncate(path, size)
            self.disk.settle(path)
        return "the submitter's machine" if spare_workers else "everything"

    def damage(self):
        """One bit of one journal. Results may be lost, but never in silence."""
        self._kill_all()
        self.disk.free()
        self.accepted.look(self.header)
        journals = [path for path in sorted(self.header.folder.path.glob("*/*.journal")) if path.stat().st_size]
        with (path := self.chance.choice(journals)).open("r+b") as file:
            at = self.chance.randrange(path.stat().st_size)
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1 << self.chance.randrange(8)]), at)
        self.story.append(f"({path.name} at {at})")
        before = self.accepted.outcomes
        lost = self.accepted.keep_only(checks.outcomes(self.header, self.workload))
        checks.damage_is_reported(
            self.header, {index: before[index] for index in before.keys() - self.accepted.outcomes}
        )
        self.counts["results lost to damage"] += len(lost)
        return path.parent.name

    # The rest

    def _start(self):
        if command := self.workload.start():
            self._call(command)
        self.header = until(lambda: next(iter(home.headers()), None), "the batch to start")

    def _finish(self):
        """With no more than a user would do: resume it when it is orphaned."""
        self._wait(max([0, *(due - time.monotonic() for due, _ in self.later)]))
        for role, process in self.frozen:  # a stopped owner may yet add tasks, so its batch rightly waits
            if role == "caller" and self.workload.OWNED:
                _signal(process.resume)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (view := BatchView(self.header)).ended or view.lost_passes() or self._resuming():
            assert time.monotonic() < deadline, f"it is stuck: {view.status()}"
            self._resume_if_orphaned()
            time.sleep(0.3)
        for role, process in self.frozen:  # nobody is left to end these
            if role in ("supervisor", "caller"):
                _signal(process.resume)
        until(lambda: not self._by_role(), "every process to end")
        self.accepted.look(self.header)
        assert len(self.accepted.outcomes) == self.workload.COUNT
        self.workload.check(pacecar.load(workloads.NAME), self.counts)
        if self.disk.env:
            assert self._sure_to_survive() == self.accepted.outcomes, "a power cut after the end would lose results"
        log = self.header.folder.own_log
        assert not log.exists() or "Traceback" not in log.read_text(), (
            f"one of our processes crashed: {log.read_text()}"
        )
        self.counts["results"] += self.workload.COUNT

    def _sure_to_survive(self):
        """The outcomes in a copy of the folder whose journals end at their last fsync."""
        folder, copy = self.header.folder.path, self.top / "copy" / self.header.folder.id
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(folder, copy, symlinks=True)
        for path, synced in self.disk.synced(folder).items():
            os.truncate(copy / path.relative_to(folder), synced)
        return checks.outcomes(home.read_header(Folder(copy)), self.workload)

    def _resuming(self):
        busy = [caller for caller in self.callers if caller.poll() is None]
        return [caller for caller in busy if all(caller.pid != process.pid for _, process in self.frozen)]

    def _resume_if_orphaned(self):
        view = BatchView(self.header)
        if (view.orphaned or (view.ended and view.lost_passes())) and len(self._resuming()) < 1 + bool(self.frozen):
            self._call(self.workload.resume_command())

    def _call(self, command):
        with open("callers.log", "ab") as log:
            self.callers.append(subprocess.Popen(command, stdout=log, stderr=log))

    def _await_work(self):
        """Let the work go on first. On a busy machine, faults would otherwise meet only processes that are starting."""
        self._resume_if_orphaned()
        before = (progress := Path(self.workload.PROGRESS)).stat().st_size
        self._wait(_WORK_SECONDS, lambda: progress.stat().st_size > before)

    def _wait(self, seconds, enough=lambda: False):
        deadline = time.monotonic() + seconds
        while True:
            now = time.monotonic()
            for entry in [entry for entry in self.later if entry[0] <= now]:
                self.later.remove(entry)
                entry[1]()
            if now > deadline or enough():
                return
            time.sleep(0.02)

    def _by_role(self):
        found = {}
        with contextlib.suppress(psutil.Error):
            for caller in (caller for caller in self.callers if caller.poll() is None):
                found.setdefault("caller", []).append(psutil.Process(caller.pid))
        for process in batch_processes(self.top):
            with contextlib.suppress(psutil.Error):
                if role := _role(process):
                    found.setdefault(role, []).append(process)
        return found

    def _victim(self):
        if not (found := self._by_role()):
            return None, None
        return (role := self.chance.choice(sorted(found))), self.chance.choice(found[role])

    def _kill_all(self, spare_workers=False):
        """All stop before any dies, so that none reacts to another's death."""
        while victims := [
            process
            for role, group in self._by_role().items()
            for process in group
            if not spare_workers or role in ("caller", "supervisor", "postprocessor", "searcher")
        ]:
            for action in ("suspend", "kill"):
                for process in victims:
                    _signal(getattr(process, action))
            time.sleep(0.02)


def play(seed, recorder, leave_out, faults):
    """The folder of a scenario that fails is kept."""
    top = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-")).resolve()
    try:
        counts, at_risk = Scenario(seed, top, recorder, leave_out).run(faults)
    except Exception:
        print(f"Seed {seed} failed:\n{traceback.format_exc()}", flush=True)
        return Counter(failed=1), []
    shutil.rmtree(top)
    return counts + Counter(scenarios=1), at_risk


def _role(process):
    if "pacecar.worker.remote.sync_agent" in " ".join(process.cmdline()):
        return "sync agent"
    return role_of(process) or ("PACECAR_LINEAGE" in process.environ() and "task")


def _signal(action):
    with contextlib.suppress(psutil.NoSuchProcess):
        action()
        return True
    return False
