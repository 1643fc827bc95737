"""A large evaluation reads a sample only when it is used, and is otherwise like a small one."""

import dataclasses
import pickle

import pytest

import pacecar
from pacecar.evals import groups

LOADED = []


class Output:
    def __init__(self, number):
        self.number = number

    def __setstate__(self, state):
        LOADED.append(state["number"])
        vars(self).update(state)


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(groups, "_FEW_ROWS", 5)
    rows = [{"n": number} for number in range(10)]
    done = pacecar.evaluate(rows, lambda row: Output(row["n"]), lambda row, out: row["n"] / 10, samples=2, name="big")
    LOADED.clear()
    return done


def test_one_sample_reads_only_its_row(large):
    samples = pacecar.load("big").evaluation.samples
    assert (type(samples), len(samples), LOADED) == (list, 20, [])
    assert (samples[7].output.number, samples[7].row, samples[7].sample, LOADED) == (3, {"n": 3}, 1, [3, 3])
    assert type(samples[7]) is pacecar.Sample
    assert dataclasses.replace(samples[0], score=5).index == 0
    assert pickle.loads(pickle.dumps(samples[2])).score == vars(samples[4])["score"] - 0.1 == 0.1
    samples[10].score = 9
    assert (samples[10].score, samples[10].index) == (9, 5)


def test_scoring_again_leaves_the_earlier_result_as_it_was(large):
    assert large.rescore(lambda row, out: 1).score == 1
    assert [group.mean for group in large.groups] == [number / 10 for number in range(10)]
