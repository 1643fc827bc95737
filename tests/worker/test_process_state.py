"""A task runs as the script would have, whatever ran before it."""

import logging
import os
import random
import signal
import sys
import threading
from random import random as draw

import numpy as np
import pytest
from helpers import ended, suite, write
from numpy.random import rand

import pacecar

pytestmark = pytest.mark.filterwarnings("error:.*random generator")


def test_imported_random_functions_have_a_stream_for_each_task():
    drawn = pacecar.map(lambda _: (draw(), rand()), range(3), isolate=True).results()
    assert len({number for pair in drawn for number in pair}) == 6


def test_the_samples_of_an_evaluation_differ_between_workers_and_runs():
    def outputs():
        result = pacecar.evaluate([0], lambda row: [draw(), rand()], lambda row, out: 1, samples=2, pool="local")
        return [number for group in result.groups for sample in group for number in sample.output]

    assert len({*outputs(), *outputs()}) == 8


def test_one_tasks_seed_does_not_reach_the_next():
    def work(_):
        drawn = random.random(), np.random.rand()
        random.seed(0)
        np.random.seed(0)
        return drawn, (draw(), rand())

    fresh, seeded = zip(*pacecar.map(work, range(3), workers=1).results(), strict=True)
    assert (len({*fresh, *seeded}), set(seeded)) == (4, {(random.Random(0).random(), np.random.RandomState(0).rand())})


@pytest.mark.parametrize("generator", [random.Random(0), np.random.default_rng(0), np.random.RandomState(0)])
def test_a_function_that_carries_a_generator_is_warned_of(generator):
    with pytest.warns(UserWarning, match=f"carries a random generator \\(a {type(generator).__name__}\\)"):
        pacecar.map(lambda _: generator.random(), [])


def test_each_task_gets_its_own_log_file():
    def work(index):
        if index == 0:
            logging.warning("this gives the root logger a handler, which would make basicConfig do nothing")
            return
        logging.basicConfig(filename=pacecar.output_dir() / "root.log", level=logging.INFO, format="%(message)s")
        logging.getLogger("own").addHandler(logging.FileHandler(pacecar.output_dir() / "own.log"))
        logging.getLogger("own").info("task %d", index)

    (batch := pacecar.map(work, range(4), workers=1)).results()
    for name in ("root.log", "own.log"):
        assert [(task.output_dir / name).read_text() for task in batch[1:]] == ["task 1\n", "task 2\n", "task 3\n"]


def test_logging_that_an_import_set_up_stays(monkeypatch):
    write("noisy.py", "import logging\nlogging.basicConfig(level=logging.INFO, format='set up: %(message)s')")
    monkeypatch.syspath_prepend(os.getcwd())

    def work(index):
        __import__("noisy")
        logging.info(index)
        logging.basicConfig(filename=os.devnull, level=logging.ERROR, force=True)

    (batch := pacecar.map(work, range(3), workers=1)).results()
    assert [task.logs() for task in batch] == [f"set up: {index}\n" for index in range(3)]


def test_arguments_umask_and_alarms_are_put_back():
    def work(_):
        sys.argv.append("--flag")
        return len(sys.argv), os.umask(0o777), signal.alarm(1000)

    first, second = pacecar.map(work, range(2), workers=1).results()
    assert first == second


def test_inline_batches_at_once_each_read_their_own_env(monkeypatch):
    monkeypatch.setenv("MODE", "outside")
    together = threading.Barrier(4, timeout=60)

    def work(_):
        together.wait()
        seen = os.environ["MODE"], os.getenv("ONLY"), dict(os.environ).get("ONLY")
        together.wait()
        return seen

    batches = [pacecar.map(work, [0], pool="inline", env=env) for env in ({"MODE": "a", "ONLY": "a"}, {})]
    with pytest.warns(UserWarning, match="Another inline batch has its own MODE"):
        batches.append(pacecar.map(work, [0], pool="inline", env={"MODE": "b"}))
    together.wait()
    batches.append(pacecar.map(lambda _: os.getenv("ONLY"), [0]))
    together.wait()
    expected = [("a", "a", "a"), ("outside", None, None), ("b", None, None), None]
    assert [batch.results()[0] for batch in batches] == expected
    assert (os.environ["MODE"], "ONLY" in os.environ, type(os.environ)) == ("outside", False, type(os.environb))


def test_an_inline_task_may_delete_a_variable_of_its_env(monkeypatch):
    def work(_):
        return os.environ.pop("MODE", None), os.getenv("MODE")

    assert pacecar.map(work, range(2), pool="inline", env={"MODE": "a"}).results() == [("a", None), (None, None)]
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(os.environ))
        assert pacecar.map(work, [0], pool="inline", env={"MODE": "b"}).results() == [("b", None)]


def test_a_handler_and_a_level_that_each_task_sets_do_not_add_up():
    def work(index):
        level = logging.root.level
        logging.root.setLevel(logging.DEBUG)
        logging.root.addHandler(logging.NullHandler())
        logging.getLogger("own").addHandler(logging.StreamHandler(sys.stdout))
        logging.getLogger("own").info(index)
        return level

    batch = pacecar.map(work, range(3), workers=1)
    assert (batch.results(), [task.logs() for task in batch]) == ([logging.WARNING] * 3, ["0\n", "1\n", "2\n"])


def test_a_fork_that_closes_its_files_still_logs_and_not_into_its_own():
    def task(_):
        pacecar.log(n=1)
        if not (child := os.fork()):
            os.closerange(3, 256)
            for _ in range(64):
                os.open("own", os.O_WRONLY | os.O_CREAT)
            pacecar.log(n=2)
            os._exit(0)
        os.waitpid(child, 0)
        pacecar.log(n=3)

    (batch := pacecar.map(task, [0])).results()
    assert (batch[0].series("n"), os.path.getsize("own")) == ([(0, 1), (1, 2), (2, 3)], 0)


def test_a_script_that_closes_its_files_still_logs_and_not_into_its_own():
    script = """
        import os, pacecar
        pacecar.log(n=1)
        os.closerange(3, 256)
        pacecar.log(n=2)
        os.closerange(3, 256)
        for _ in range(64):
            os.open("own", os.O_WRONLY | os.O_CREAT)
        pacecar.log(n=3)
    """
    write("closes.py", script)
    suite(f"jobs: {{job: {{run: {sys.executable} closes.py}}}}")
    (task,) = ended(pacecar.run())
    assert (task.series("n"), os.path.getsize("own")) == ([(0, 1), (1, 2), (2, 3)], 0)
