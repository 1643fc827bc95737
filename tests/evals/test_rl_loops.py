"""What a trainer needs: advantages, and a loop that reaches history while it runs."""

import math
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, go, json_of, python, until, write

import pacecar
from pacecar.history import queries
from pacecar.history.database import connected


def group(*scores):
    return pacecar.Group(pacecar.Sample(None, 0, at, None, score) for at, score in enumerate(scores))


def test_advantages_are_grpos():
    draw = random.Random(0)
    for _ in range(200):
        scores = [draw.gauss(0, 10 ** draw.randint(-5, 5)) for _ in range(draw.randint(2, 9))]
        gaps = [score - statistics.mean(scores) for score in scores]
        assert group(*scores).advantages() == pytest.approx([gap / (statistics.stdev(scores) + 1e-4) for gap in gaps])
        assert group(*scores).advantages(scale=False) == pytest.approx(gaps)


@pytest.mark.parametrize("scores", [(), (1,), (None, None), (None, 3), (0.1, 0.1, 0.1), (1e308, 1e308), (math.nan, 1)])
def test_with_nothing_to_tell_apart_every_advantage_is_zero(scores):
    assert group(*scores).advantages() == [0] * len(scores)


def test_errors_and_huge_scores_do_not_disturb_advantages():
    low, high = group(0, 1).advantages()
    assert group(0, None, 1).advantages() == [low, 0, high]
    assert group(-1.7e308, 1.7e308).advantages() == pytest.approx([-math.sqrt(0.5), math.sqrt(0.5)])


LOOP = """
import os, time, pacecar
def wait_for(name):
    open("waiting." + name, "w").close()
    while not os.path.exists(name):
        time.sleep(0.01)
for step in range(4):
    rollout = (lambda row: wait_for("go")) if step == 3 else abs
    pacecar.evaluate([0], rollout, lambda *_: step / 4, name="rl", step=step)
"""


def recorded():
    """The scores by step that the database has. A command would record them itself, if it could see the batch."""
    with connected() as history:
        loops = queries.loop_curves(history, queries.runs_of_name(history, "rl", 5))
    return [curves["score"][1] for _, curves in loops]


@pytest.fixture
def start_loop():
    started = []

    def start():
        with open("stderr", "w") as stderr:
            started.append(subprocess.Popen([sys.executable, write("loop.py", LOOP)], stderr=stderr))
        until(Path("waiting.go").exists)
        return started[-1]

    yield start
    for script in started:
        script.kill()
        script.wait()


def test_a_loop_that_is_killed_has_its_finished_steps_in_history(database, start_loop, tmp_path):
    script = start_loop()
    until(lambda: recorded() == [[0, 0.25, 0.5]])
    assert "is in step 3" in cli("history", "rl").stderr
    assert "(steps 0 to 2)" in cli("status", "rl").stdout
    script.kill()
    elsewhere = os.environ | {"PACECAR_HOME": str(tmp_path / "elsewhere")}
    (loop,) = json_of("history", "rl", env=elsewhere)["tasks"][0]["loops"]
    assert (loop["steps"], loop["values"]) == ([0, 1, 2], [0, 0.25, 0.5])
    assert "score by step 0 ▁▅█ 0.5 steps 0 to 2" in " ".join(cli("history", "rl", env=elsewhere).stdout.split())


def test_a_loop_outlasts_an_outage(database, start_loop):
    database.stop()
    try:
        script = start_loop()
        until(lambda: "cannot be used" in Path("stderr").read_text())
    finally:
        database.start()
    until(lambda: recorded() == [[0, 0.25, 0.5]])
    go()
    assert script.wait(60) == 0
    assert recorded() == [[0, 0.25, 0.5, 0.75]]
    assert Path("stderr").read_text().count("warning") == 1


@pytest.mark.slow
def test_a_loop_that_ends_in_an_outage_is_recorded_by_the_next_command(database):
    go()
    database.stop()
    try:
        assert "cannot be used" in python(LOOP).stderr
    finally:
        database.start()
    assert json_of("history", "rl")["tasks"][0]["loops"][0]["steps"] == [0, 1, 2, 3]


def test_a_loop_that_passes_names_the_earlier_steps_that_failed():
    def step(number, rollout):
        return pacecar.evaluate(
            [1], rollout, lambda row, out: out, name="rl", step=number, gates=["score > 0.5"], retries=0
        )

    for number, rollout in enumerate([lambda row: 0, abs, lambda row: 1 / 0, abs]):
        step(number, rollout)
    said = cli("wait", "rl").stdout
    assert "only step 3 is judged here, and 2 other steps failed: 0, 2" in said
    assert "resume=True" not in said
    assert json_of("status", "rl")["warnings"] == ["only step 3 is judged here, and 2 other steps failed: 0, 2"]


def test_a_killed_loop_says_from_which_step_to_go_on():
    loop = """
        import os, pacecar
        for step in range({}, 4):
            rollout = lambda row: os._exit(0) if step == 2 and not {resume} else row
            pacecar.evaluate([1], rollout, lambda row, out: out, name="rl", step=step, resume={resume})
    """
    python(loop.format(0, resume=False))
    assert "name='rl', resume=True, from step=2" in cli("wait", "rl", status=3).stdout
    assert "run again" not in python(loop.format(2, resume="'reuse'")).stderr
    assert python(loop.format(0, resume="'reuse'")).stderr.count("had reached step 3. Steps from 0 run again") == 1
