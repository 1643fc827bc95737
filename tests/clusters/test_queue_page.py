"""The dashboard's queue page agrees with `pacecar queue`, while a cluster holds tasks back and afterwards."""

import json
import re
import subprocess
import urllib.request

import pytest
from drivers import only, sh
from helpers import PACECAR, cli, go, json_of, until
from test_conformance import pool, run  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def read():
    """Gives a function that reads a page of a dashboard."""
    with subprocess.Popen([*PACECAR, "serve", "--port", "0", "--json"], stdout=subprocess.PIPE) as server:

        def read(path):
            request = urllib.request.Request(base + path, headers={"Authorization": f"Bearer {token}"})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
                return page.read().decode()

        try:
            base, token = json.loads(server.stdout.readline())["url"].split("?token=")
            yield read
        finally:
            server.terminate()


@only("slurm")
def test_the_queue_page_agrees_with_the_command_and_with_slurm(read):
    def pools(found):  # less what grows from one moment to the next
        return {name: figures | {"oldest_queued": bool(figures["oldest_queued"])} for name, figures in found.items()}

    def agreed():
        page = json.loads(read("api/queues"))
        return page if pools(page["pools"]) == pools(json_of("queue")) else None

    # Each task takes the whole node, so two wait in Slurm's own queue.
    whole = int(sh("sinfo", "-h", "-p", "main", "-o", "%c"))
    batch = run({"train": {"run": "until [ -e go ]; do sleep 0.1; done", "cpus": whole, "matrix": {"n": [1, 2, 3]}}})
    until(lambda: batch.status()["counts"].get("running"), "the first task")
    until(lambda: len(sh("squeue", "-h", "-t", "PD", "-o", "%i").split()) == 2, "two pending jobs")
    until(lambda: "Resources" in read("queues"), "Slurm's reason on the page")
    page = until(agreed, "the page and the command to agree")
    ((waiting,), figures) = page["waiting"], page["pools"]["here"]
    assert (waiting["pool"], waiting["count"], figures["queued_now"]) == ("here", 2, 2)

    go()
    assert batch.wait()["passed"]
    page = until(agreed, "the page and the command to agree")
    assert (page["waiting"], page["pools"]["here"]["count"]) == ([], 3)
    assert page["pools"]["here"]["cluster"]["max"] > waiting["seconds"] - 1  # Slurm counts whole seconds
    day, *shown = cli("queue").stdout.splitlines()[2].split()
    row = re.search(rf'<tr data-key="{day}">(.*?)</tr>', read("queues"), re.S)[1]
    assert re.sub("<.*?>", " ", row).split() == [day, *shown]
