"""A report that is long enough to be cached reads exactly as it would afresh."""

import json
import shutil

import pytest
from helpers import await_file, folder_of, go, until
from hypothesis import given
from hypothesis import strategies as st

import pacecar
from pacecar.analysis.series import Report

VALUES = st.floats() | st.integers() | st.sampled_from([True, None, "nan", "val", 10**400, {"inner": 1}])
EVENTS = st.fixed_dictionaries(
    {"metrics": st.dictionaries(st.sampled_from(["a", "b", "split"]), VALUES, max_size=3)},
    optional={"step": VALUES, "time": VALUES, "_rank": st.integers(0, 1), "matched": st.just({"a": "1"})},
)


def described(report):
    return repr([report.facts(), report.series, report.by_rank])


@given(st.lists(EVENTS, max_size=12), st.integers(0, 12))
def test_neither_the_quick_way_nor_a_restart_changes_what_is_read(events, cut):
    usual = [{"metrics": {"a": 1.0, "b": 2}, "step": 0, "time": 1.5}] * 2
    lines = [json.dumps(usual[0] | event).encode() for event in [*usual, *events]]
    slow, quick = Report(), Report()
    slow._take_usual = lambda event: False
    slow.feed(b"\n".join(lines), 7.0)
    quick.feed(b"\n".join(lines[:cut]), 7.0)
    quick = Report.restored(json.loads(json.dumps(quick.facts())), quick.by_rank)
    quick.feed(b"\n".join(lines[cut:]), 7.0)
    assert described(quick) == described(slow)


@pytest.mark.slow
def test_a_later_reader_goes_on_from_the_cache_and_a_damaged_cache_is_ignored():
    def train(_):
        pacecar.params(lr=0.1)
        for step in range(30_000):
            pacecar.log(loss=1 / (step + 1), step=step)
            if step == 14_999:
                await_file()

    batch = pacecar.map(train, [0])
    until(lambda: len(batch[0].series("loss")) == 15_000)
    cache = folder_of(batch) / "reports/0.1"
    midway = cache.read_bytes()
    go()
    batch.wait()
    expected = [(step, 1 / (step + 1)) for step in range(30_000)]
    for content in (midway, midway[:-1000], midway[:200] + bytes(100) + midway[300:]):
        cache.write_bytes(content)
        task = pacecar.load(batch.id)[0]
        assert (task.series("loss"), task.params, task.times.startup > 0) == (expected, {"lr": 0.1}, True)
    assert cache.stat().st_size > len(midway)
    shutil.rmtree(cache.parent)
    assert pacecar.load(batch.id)[0].series("loss") == expected
