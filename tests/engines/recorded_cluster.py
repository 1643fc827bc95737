"""Plays a real cluster's recorded answers to an engine. Under tests/clusters/record.sh it records them instead.

A recording is a list of steps, one for each call that a test makes. A step is a list of turns, one for each time that
the engine was called and got a new answer. A turn holds the commands that the engine ran, with their input and output,
and what the cluster had added to the files that the engine reads.
"""

import json
import os
import re
import shlex
import socket
import sys
import time
import zlib
from pathlib import Path

from helpers import until, write
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import walk_tree

from pacecar.core.folder import Folder
from pacecar.core.plan import Job, Pool, Resources
from pacecar.engines import SubmitError
from pacecar.engines.base import Request
from pacecar.engines.registry import engine_class

HERE = Path(__file__).parent
RECORD_INTO = os.environ.get("RECORD_INTO")
PROGRAMS = (
    "sbatch",
    "squeue",
    "scancel",
    "sacct",
    "sinfo",
    "condor_submit",
    "condor_status",
    "condor_config_val",
    "condor_q",
    "condor_rm",
    "kubectl",
)
POOLS = {
    "slurm": {"partition": "main"},
    "htcondor": {},
    "kubernetes": {"image": "localhost/python:test", "namespace": "ml", "context": "restricted"},
}


def batch_id(scenario):
    """Each has its own, since a cluster goes on listing the jobs of earlier ones."""
    return f"{zlib.crc32(scenario.encode()):010x}"


def load(engine, scenario):
    return YAML(typ="safe").load(HERE / f"recordings/{engine}/{scenario}.yaml")


class StandIns:
    """The commands of every cluster, first on PATH."""

    def __init__(self, folder, monkeypatch):
        self._folder = folder
        for program in PROGRAMS:
            command = shlex.join([sys.executable, "-IS", str(HERE / "stand_in.py"), str(folder), program])
            write(folder / program, f'#!/bin/sh\nexec {command} "$@"\n').chmod(0o755)
        if RECORD_INTO:
            monkeypatch.setenv("RECORD_WITH_PATH", os.environ["PATH"])
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        self._log, self._taken = write(folder / "calls.jsonl", ""), 0

    def answer_as_in(self, *turns):
        answers = [answer for turn in turns for answer in turn.get("commands", ())]
        write(self._folder / "next.json", json.dumps(answers)).replace(self._folder / "answers.json")

    def new_calls(self):
        lines = self._log.read_text().split("\n")[self._taken : -1]
        self._taken += len(lines)
        return [json.loads(line) for line in lines]


def append_files(folder, turn):
    for name, text in turn.get("files", {}).items():
        with (folder / name).open("a") as file:
            file.write(text)


class Cluster:
    """A test's view of one batch on a cluster. A worker runs the test's shell line in place of an agent."""

    def __init__(self, name, scenario, top, stand_ins):
        self.name, self._top, self._stand_ins = name, top, stand_ins
        self._folder = Folder(top / batch_id(scenario))
        self._folder.workers.mkdir(parents=True)
        self._engine = self._make_engine()
        self._submitted = []

    def submit(self, script="sleep 1000", worker="1-1", pool=None, **resources):
        engine = self._make_engine(setup=[script], **pool or {})
        job = Job(name="job", start=0, stop=1, cwd=".", grace=2, resources=Resources(**resources))
        self._submitted.append(worker)
        self._step(lambda: engine.submit(engine.spec(Request(worker, job, []))))

    def wait_for(self, condition, worker="1-1"):
        """Returns the worker's status, which is None once the cluster no longer lists it."""
        return self._step(lambda: self._engine.query().get(worker), condition)

    def cancel(self, worker="1-1"):
        self._step(lambda: self._engine.cancel([worker]))

    def cancel_by_label(self):
        return self._step(self._make_engine().cancel_all)

    def why_forgotten(self, worker="1-1"):
        return self._step(lambda: self._make_engine().forgotten(worker))

    def use(self, **settings):
        """Asks the cluster with other pool settings from now on."""
        self._engine = self._make_engine(**settings)

    def close(self):
        for worker in self._submitted:
            self._engine.forget(worker)

    def _make_engine(self, **settings):
        return engine_class(self.name)(self._folder, Pool(self.name, settings=POOLS[self.name] | settings))

    def _calls(self):
        """What the engine has just run, without anything that differs between machines."""
        calls = [call | {"stdin": request_in(call["stdin"])} for call in self._stand_ins.new_calls()]
        for call in calls:
            if (call["stdout"] or "").startswith("{"):  # two thirds of kubectl's JSON are indentation
                call["stdout"] = json.dumps(json.loads(call["stdout"]), separators=(",", ":")) + "\n"
        return [{key: value for key, value in self._anonymous(call).items() if value} for call in calls]

    def _anonymous(self, value):
        text = json.dumps(value).replace(str(self._top), "HOME")
        text = re.sub(rf"[\w/.-]*/pacecar-\d+-(?={self._folder.id})", "PRIVATE/pacecar-UID-", text)
        return json.loads(re.sub(r"--user=\d+", "--user=UID", text))


def request_in(stdin):
    """What is asked of the cluster. The worker's start-up script is left out, so that it can change freely."""
    if stdin.startswith("{"):
        pod = json.loads(stdin)
        del pod["spec"]["containers"][0]["command"]
        return json.dumps(pod, indent=2) + "\n"
    return stdin.partition("set -e\n")[0]


class Replay(Cluster):
    """Fails if the engine runs any other commands than those of the recording."""

    def __init__(self, name, scenario, top, stand_ins):
        super().__init__(name, scenario, top, stand_ins)
        self._steps = load(name, scenario)

    def from_outside(self, action):
        """What came of it is in the recording."""

    def _step(self, call, condition=None):
        *earlier, last = self._steps.pop(0)
        if condition is None:  # an order, which the cluster's files follow
            result = self._turn(last, call)
            append_files(self._folder.path, last)
            return result
        for turn in earlier:
            append_files(self._folder.path, turn)
            assert not condition(self._turn(turn, call)), "the engine reached this state too early"
        append_files(self._folder.path, last)
        # HTCondor's engine holds back an eviction for a moment, in case a better reason follows.
        (result,) = until(lambda: condition(found := self._turn(last, call)) and [found], "the recorded state", 10)
        return result

    def _turn(self, turn, call):
        self._stand_ins.answer_as_in(turn)
        try:
            return call()
        finally:
            ran, recorded = self._calls(), turn.get("commands", [])
            assert ran == recorded, f"If this is meant, run tests/clusters/record.sh.\nRan: {ran}\nRecorded: {recorded}"


class Record(Cluster):
    def __init__(self, name, scenario, top, stand_ins):
        super().__init__(name, scenario, top, stand_ins)
        self._path, self._steps, self._files = Path(RECORD_INTO, f"{scenario}.yaml"), [], {}

    def from_outside(self, action):
        """Does something to the cluster as another user would."""
        from drivers import DRIVER

        action(DRIVER)
        self._stand_ins.new_calls()

    def _step(self, call, condition=lambda _: True):
        self._steps.append(turns := [])
        deadline = time.monotonic() + 120
        while True:
            try:
                result = call()
            except SubmitError:
                turns.append(self._turn())
                raise
            if (turn := self._turn()) not in turns[-1:] and (turn or not turns):
                turns.append(turn)
            if condition(result):
                return result
            assert time.monotonic() < deadline, result
            time.sleep(0.5)

    def _turn(self):
        turn = {"commands": self._calls(), "files": {}}
        for path in sorted(self._folder.workers.iterdir()):
            if path.suffix in (".out", ".log") and (text := path.read_text()) != (known := self._files.get(path, "")):
                turn["files"][self._folder.name_of(path)] = self._anonymous(text.removeprefix(known))
                self._files[path] = text
        return {key: value for key, value in turn.items() if value}

    def _anonymous(self, value):
        text = re.sub(r"/tmp/pc\.\w+/c\b", "CLUSTER", json.dumps(super()._anonymous(value)))
        return json.loads(re.sub(rf"\b{re.escape(socket.gethostname())}\b", "HOST", text))

    def close(self):
        from drivers import DRIVER

        self._make_engine().cancel_all()
        until(lambda: not DRIVER.jobs(), "the cluster to empty")
        super().close()
        yaml = YAML()
        yaml.width, yaml.default_flow_style = 120, None
        walk_tree(self._steps)
        with self._path.open("w") as file:
            file.write(f"# Recorded from {DRIVER.version()} by tests/clusters/record.sh. Do not edit.\n")
            yaml.dump(self._steps, file)
