"""The real supervisor with 2,000 simulated workers, as on a cluster with shared files.

One process plays all the workers: it reads their real inboxes and writes their real journals, and a task is a timer.
Shorter tasks offer the supervisor more work, until it cannot keep the workers busy.
"""

import heapq
import json
import os
import resource
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from random import Random

import psutil
from harness import Table, fresh, show

from pacecar.client.submit import maps
from pacecar.core import journal, messages
from pacecar.core.folder import Folder
from pacecar.core.messages import Assignment, Ending
from pacecar.engines.base import Capabilities, Engine, Started
from pacecar.store import home, plans
from pacecar.supervisor.loop import supervise

WORKERS = 2000
TASK_SECONDS = (30, 10, 3, 1, 0.3, 0.01)
WINDOW = 20


class Simulated(Engine):
    """Asks for a worker with a line on stdout."""

    CAPABILITIES = Capabilities()

    def reserve(self, request):
        return None

    def start(self, request):
        print(request.worker, flush=True)
        return Started({}, {}, None)

    def adopt(self, worker, resources, handle, secrets):
        raise NotImplementedError

    def poll(self, workers, urgent):
        return {}

    def remove(self, worker, clean):
        pass


def submit(count):
    options = maps.MapOptions(workers=WORKERS)
    submission, folder = maps.compile_map(abs, range(count), False, options), home.new_folder()
    submission.plan.blocks.extend(plans.write_inputs(folder, 0, submission.inputs(folder, 0)))
    plans.save(folder, submission.plan)
    home.write_header(folder, "simulated", "map")
    return folder


class Worker:
    def __init__(self, folder, name):
        self.inbox = journal.Reader(folder.inbox(name, 1))
        self.path, self.chunks, self.busy = str(self.inbox.path), deque(), False
        self.journal = journal.Writer(folder.journal(name), durable=False)
        self.say(messages.HELLO, host=name, born=time.time(), time=time.time(), hardware={"named": "simulated"})
        self.journal.flush()

    def say(self, kind, **fields):
        return self.journal.append(kind, journal.to_json(fields))

    def look(self):
        if os.access(self.path, os.F_OK) and os.stat(self.path).st_size > self.inbox.offset:
            self.chunks += [Assignment.decode(one.payload) for one in self.inbox.read() if one.kind == messages.ASSIGN]

    def begin(self, seconds):
        """Returns when its chunk will end. As with a real agent, only a lone task is announced."""
        self.busy, self.seconds, self.granted, chunk = True, seconds, time.time(), self.chunks[0]
        self.offset = 0
        if len(chunk.tasks) == 1:
            self.offset = self.say(messages.BEGIN, task=chunk.tasks[0], attempt=1, granted=self.granted)
            self.journal.flush()
        return time.monotonic() + seconds * len(chunk.tasks)

    def end(self):
        self.busy, times = False, (self.granted, 0, self.seconds, 0, 0)
        endings = [Ending(task, 1, messages.GOOD, self.offset, *times) for task in self.chunks.popleft().tasks]
        self.journal.append(messages.ENDINGS, messages.encode_endings(endings))
        self.journal.flush()
        return len(endings)


def play(folder, supervisor, mean):
    """The figures of a window that opens once all workers are up and have had time for a task."""
    os.set_blocking(supervisor.stdout.fileno(), False)
    chance, process, began = Random(0), psutil.Process(supervisor.pid), time.monotonic()
    workers, timers, unread = [], [], b""
    up = opened = None
    done = 0
    while not opened or time.monotonic() < opened + WINDOW:
        assert supervisor.poll() is None, "the supervisor has ended"
        turn = time.monotonic()
        *names, unread = (unread + (supervisor.stdout.read() or b"")).split(b"\n")
        workers += [Worker(folder, name.decode()) for name in names]
        while timers and timers[0][0] <= turn:
            done += workers[heapq.heappop(timers)[1]].end()
        for number, worker in enumerate(workers):
            if not worker.busy:
                worker.look()
                if worker.chunks:
                    heapq.heappush(timers, (worker.begin(mean * chance.uniform(0.5, 1.5)), number))
        up = up or (turn if len(workers) >= WORKERS else None)
        if up and not opened and turn > up + max(3, mean):
            opened, done, cpu = turn, 0, sum(process.cpu_times()[:2])
        time.sleep(max(0, turn + 0.02 - time.monotonic()))
    cpu = (sum(process.cpu_times()[:2]) - cpu) / WINDOW
    assert timers, "the tasks ran out before the window closed"
    for worker in workers:
        worker.journal.close()
    return up - began, done / WINDOW, cpu, process.memory_info().rss / 1e6


def measure(mean):
    with fresh() as place:
        count = min(8_000_000, int(WORKERS * (WINDOW + 100 + 3 * mean) / mean))
        path = json.loads(subprocess.check_output([sys.executable, __file__, "submit", str(count)], **place))
        with subprocess.Popen([sys.executable, __file__, "supervise", path], stdout=subprocess.PIPE, **place) as child:
            try:
                return play(Folder(Path(path)), child, mean)
            finally:
                child.kill()


def main(lengths):
    titles = "Mean task", "Offered a second", "Done a second", "Supervisor's CPU", "Its memory", "All launched after"
    table = Table("workers", *titles)
    for mean in lengths or TASK_SECONDS:
        up, rate, cpu, memory = measure(mean)
        done = f"{rate:,.0f} ({rate * mean / WORKERS:.0%})"
        table.add(f"{mean:g} s", f"{WORKERS / mean:,.0f}", done, f"{cpu:.0%}", f"{memory:.0f} MB", show(up))
    return 0 if lengths else table.publish()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (3 * WORKERS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    if sys.argv[1:2] == ["submit"]:
        print(json.dumps(str(submit(int(sys.argv[2])).path)))
    elif sys.argv[1:2] == ["supervise"]:
        batch = Folder(Path(sys.argv[2]))
        supervise(batch, lambda pool: Simulated(batch, pool), None, lambda problem: problem and sys.exit(problem))
    else:
        sys.exit(main(list(map(float, sys.argv[1:]))))
