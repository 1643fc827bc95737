"""The batches of one home share the CPUs and memory that their tasks ask for."""

import pytest
from helpers import await_file, go, until

import pacecar
from pacecar.engines import machine


@pytest.mark.parametrize(("resource", "words"), [("cpus", "CPU"), ("memory", "of memory")])
def test_a_batch_waits_for_what_another_holds_and_says_which(resource, words):
    everything = {resource: getattr(machine, resource)()}
    first = pacecar.map(lambda _: await_file(), [0], **everything)
    until(lambda: first[0].state == "running")
    second = pacecar.map(abs, [0], **everything)
    until(lambda: f"{words}" in second[0].reason and second[0].reason.endswith(f"held by batch {first.id}"))
    assert pacecar.map(abs, [-1]).results() == [1]  # which asks for nothing
    assert second[0].state == "queued"
    go()
    assert second.results() == [0]


def test_another_home_is_not_counted(monkeypatch, tmp_path):
    first = pacecar.map(lambda _: await_file(), [0], cpus=machine.cpus())
    until(lambda: first[0].state == "running")
    with monkeypatch.context() as patch:
        patch.setenv("PACECAR_HOME", str(tmp_path / "other"))
        assert pacecar.map(abs, [-1], cpus=machine.cpus()).results() == [1]


def test_a_task_can_start_a_batch_that_asks_for_all_that_the_task_holds():
    cpus = machine.cpus()
    assert pacecar.map(lambda x: pacecar.map(abs, [x], cpus=cpus).results(), [-1], cpus=cpus).results() == [[1]]


@pytest.mark.slow
def test_an_idle_executor_gives_way_to_a_batch_that_its_owner_waits_for():
    with pacecar.Executor(cpus=machine.cpus()) as executor:
        assert executor.submit(abs, -1).result() == 1
        assert pacecar.map(abs, [-2], cpus=machine.cpus()).results() == [2]
        assert executor.submit(abs, -3).result() == 3
